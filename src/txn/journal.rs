//! Applying a transaction all or nothing.
//!
//! Under the lock: write `pending.json` with the way back, stage every new file, and flush all of those.
//! Then put each file in place, flush their directories, and move `pending.json` into the history.
//! Whoever finds a `pending.json` while the lock is free rolls it back.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indexmap::IndexSet;

use super::history::{Entry, Step};
use super::replace::{self, Unflushed, cannot_write};
use super::transaction::Planned;
use super::{Access, Transaction, files};
use crate::edit::Hunk;
use crate::error::{advise, warn_now};

/// A wait for the lock that is shorter than this goes unmentioned.
const QUIET_WAIT: Duration = Duration::from_millis(500);
/// Agents write their files too, and do not take our lock.
const ATTEMPTS: usize = 5;

/// The lock, the change in progress and the history, which live in the store's private directory.
pub struct Journal {
    pub(super) dir: PathBuf,
}

enum Commit {
    Done,
    /// Somebody else wrote this file after the plan had read it.
    Contested(PathBuf),
}

impl Journal {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub(super) fn pending_path(&self) -> PathBuf {
        self.dir.join("pending.json")
    }

    pub fn history_dir(&self) -> PathBuf {
        self.dir.join("history")
    }

    /// Plans under the lock and commits. `plan` runs again if an agent rewrites a file in between.
    pub fn change<T>(
        &self,
        summary: &str,
        mut plan: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        let _lock = self.lock()?;
        self.roll_back()?;
        let mut contested = PathBuf::new();
        for _ in 0..ATTEMPTS {
            let mut txn = Transaction::default();
            let outcome = plan(&mut txn)?;
            match self.commit(summary, &txn) {
                Ok(Commit::Done) => return Ok(outcome),
                Ok(Commit::Contested(path)) => {
                    self.roll_back()?;
                    contested = path;
                }
                Err(error) => {
                    // If this fails too, the journal stays and the next command tries again.
                    let _ = self.roll_back();
                    return Err(error.context("nothing was changed"));
                }
            }
        }
        Err(advise(
            format!("`{}` keeps changing", contested.display()),
            "Close the agent that writes it and try again",
        ))
    }

    /// Makes the private directory, and hides it from git.
    pub fn prepare(&self) -> Result<()> {
        let ignore = self.dir.join(".gitignore");
        if fs::metadata(&ignore).is_ok_and(|metadata| metadata.len() > 0) {
            return Ok(());
        }
        replace::replace_cache(&ignore, "*\n")
    }

    /// The lock is a file of its own, since a rename would swap the locked inode of any other.
    pub fn lock(&self) -> Result<File> {
        self.prepare()?;
        let path = self.dir.join("lock");
        let lock = || {
            let file = files::private_options().create(true).open(&path)?;
            let start = Instant::now();
            while start.elapsed() < QUIET_WAIT {
                match file.try_lock() {
                    Ok(()) => return Ok(file),
                    Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
                    Err(TryLockError::Error(error)) => return Err(error),
                }
            }
            warn_now(&format!(
                "waiting for another mcpsmgr command, which holds `{}`",
                path.display()
            ));
            file.lock().map(|()| file)
        };
        lock().with_context(|| format!("cannot lock `{}`", path.display()))
    }

    /// Whether the files can be read as a whole. They cannot while another process is in the middle of a
    /// change. One that a killed process left is rolled back first, as the next command would do. It never waits.
    pub fn is_settled(&self) -> bool {
        if !self.pending_path().exists() {
            return true;
        }
        let Ok(lock) = files::private_options().open(self.dir.join("lock")) else {
            return true;
        };
        if lock.try_lock().is_err() {
            return false;
        }
        // If this fails, the files stay as they are until a command says why.
        let _ = self.roll_back();
        true
    }

    fn commit(&self, summary: &str, txn: &Transaction) -> Result<Commit> {
        let changes: Vec<_> = txn.changes().collect();
        if changes.is_empty() {
            return Ok(Commit::Done);
        }
        let mut entry = Entry {
            summary: summary.to_owned(),
            made_in: txn.made_in.clone(),
            steps: Vec::new(),
            erased: Vec::new(),
        };
        for &(path, file, after) in &changes {
            entry.steps.push(step_for(path, file, after)?);
        }
        self.plan_erasure(txn)
            .with_context(|| cannot_write(&self.erasure_path()))?;
        self.stage(&entry, &changes)?;

        let mut directories = IndexSet::new();
        for (step, (_, file, after)) in entry.steps.iter().zip(&changes) {
            let path = &step.path;
            if files::read_text(path)? != file.before {
                return Ok(Commit::Contested(path.clone()));
            }
            if after.is_some() {
                replace::put_in_place(&replace::staging_path(path), path)
                    .with_context(|| cannot_write(path))?;
            } else {
                fs::remove_file(path).with_context(|| cannot_write(path))?;
                files::prune_dirs(path, file.prune);
            }
            directories.extend(path.ancestors().skip(1).take(step.new_dirs + 1));
        }
        let mut unflushed = Unflushed::default();
        for dir in directories {
            unflushed.add_directory(dir)?;
        }
        unflushed.flush()?;
        self.log(entry, &self.pending_path(), txn.logging)?;
        // The change is made. If this flush fails, only a power cut in the next seconds would take it back.
        let _ = unflushed
            .add_directory(&self.dir)
            .and_then(|()| unflushed.flush());
        self.finish_erasure();
        for path in &txn.shredded {
            let _ = fs::remove_file(path);
        }
        Ok(Commit::Done)
    }

    /// Gets the way back and every new text onto the disk, before any file is touched.
    fn stage(&self, entry: &Entry, changes: &[(&Path, &Planned, Option<&str>)]) -> Result<()> {
        let mut unflushed = Unflushed::default();
        let pending = self.pending_path();
        let text = serde_json::to_string(entry)?;
        let journal = files::private_options()
            .create_new(true)
            .open(&pending)
            .and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file))
            .with_context(|| cannot_write(&pending))?;
        unflushed.add(journal, &pending)?;
        unflushed.add_directory(&self.dir)?;
        for (step, (_, _, after)) in entry.steps.iter().zip(changes) {
            let Some(text) = after else { continue };
            let path = &step.path;
            let staged = replace::stage(path, &replace::staging_path(path), text, step.access())
                .with_context(|| cannot_write(path))?;
            unflushed.add(staged, path)?;
        }
        unflushed.flush()
    }
}

fn step_for(path: &Path, file: &Planned, after: Option<&str>) -> Result<Step> {
    let path = files::resolve_links(path);
    // A rename would get past the mode, but the mode is the user's word.
    if fs::metadata(&path).is_ok_and(|metadata| metadata.permissions().readonly()) {
        return Err(advise(
            format!("`{}` is read-only", path.display()),
            "Make it writable and try again",
        ));
    }
    ensure!(
        after.is_none_or(|text| text.len() as u64 <= files::MAX_FILE_BYTES),
        "`{}` would grow past the limit of {} MB",
        path.display(),
        files::MAX_FILE_BYTES >> 20
    );
    ensure!(
        path.to_str().is_some(),
        "the path `{}` is not UTF-8 text",
        path.display()
    );
    let before = file.before.as_ref();
    Ok(Step {
        written: after.map(files::digest),
        back: before.map(|before| Hunk::between(after.unwrap_or_default(), before)),
        private: match after {
            Some(_) => file.access == Access::Private,
            None => files::is_private(&path),
        },
        new_dirs: files::missing_dirs(&path),
        keys: file.keys.clone(),
        is_incidental: false,
        path,
    })
}
