//! Applying a transaction all or nothing.
//!
//! Under the lock: write `pending.json` with the way back, stage every new file, rename each into
//! place, then move `pending.json` into the history. Whoever finds a `pending.json` while the lock is
//! free rolls it back.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::history::{Entry, Reversal, Step};
use super::transaction::Planned;
use super::{Access, Transaction, files};
use crate::edit::Hunk;
use crate::error::advise;

const FLUSHES_AT_ONCE: usize = 16;
/// Agents write their files too, and do not take our lock.
const ATTEMPTS: usize = 5;

/// The lock, the change in progress and the history, which live in the store's private directory.
pub struct Journal {
    dir: PathBuf,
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

    fn pending_path(&self) -> PathBuf {
        self.dir.join("pending.json")
    }

    pub(super) fn history_dir(&self) -> PathBuf {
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
        files::replace_private(&ignore, "*\n")
    }

    /// The lock is a file of its own, since a rename would swap the locked inode of any other.
    pub fn lock(&self) -> Result<File> {
        self.prepare()?;
        let path = self.dir.join("lock");
        files::private_options()
            .create(true)
            .open(&path)
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot lock `{}`", path.display()))
    }

    /// Whether another process is in the middle of a change, or was killed in one.
    pub fn is_changing(&self) -> bool {
        self.pending_path().exists()
    }

    /// Rolls back a change that a killed command left half done.
    pub fn recover(&self) -> Result<()> {
        if self.is_changing() {
            let _lock = self.lock()?;
            self.roll_back()?;
        }
        Ok(())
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
        };
        for &(path, file, after) in &changes {
            entry.steps.push(step_for(path, file, after)?);
        }
        files::replace_private(&self.pending_path(), &serde_json::to_string(&entry)?)?;

        let mut unflushed = Vec::new();
        for (step, (_, file, after)) in entry.steps.iter().zip(&changes) {
            let Some(text) = after else { continue };
            let staging_path = files::staging_path(&step.path);
            let staged = files::stage(&step.path, &staging_path, text, step.access())
                .with_context(|| cannot_write(&step.path))?;
            // Without the flush, a power cut could leave an empty file in place of an agent's.
            let replaces_agent_file = file.before.is_some() && file.keys.is_some();
            if replaces_agent_file {
                unflushed.push((staged, step.path.as_path()));
            }
            if unflushed.len() == FLUSHES_AT_ONCE {
                files::flush(&std::mem::take(&mut unflushed))?;
            }
        }
        files::flush(&unflushed)?;

        for (Step { path, .. }, (_, file, after)) in entry.steps.iter().zip(&changes) {
            if files::read_text(path)? != file.before {
                return Ok(Commit::Contested(path.clone()));
            }
            if after.is_some() {
                fs::rename(files::staging_path(path), path).with_context(|| cannot_write(path))?;
            } else {
                fs::remove_file(path).with_context(|| cannot_write(path))?;
                files::prune_dirs(path, file.prune);
            }
        }
        self.log(entry, &self.pending_path(), txn.logging)?;
        Ok(Commit::Done)
    }

    fn roll_back(&self) -> Result<()> {
        let pending = self.pending_path();
        if !pending.exists() {
            return Ok(());
        }
        // Only a power cut before any rename leaves it unreadable, and then nothing has changed.
        let steps = Entry::read(&pending).map_or(Vec::new(), |entry| entry.steps);
        for step in steps.iter().rev() {
            roll_back_step(step).with_context(|| {
                let path = step.path.display();
                format!("cannot roll back an interrupted change to `{path}`")
            })?;
            files::prune_dirs(&step.path, step.new_dirs);
        }
        Ok(fs::remove_file(pending)?)
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write `{}`", path.display())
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

fn roll_back_step(step: &Step) -> std::io::Result<()> {
    let path = &step.path;
    let staging_path = files::staging_path(path);
    let was_never_applied = fs::remove_file(&staging_path).is_ok();
    if was_never_applied {
        return Ok(());
    }
    let Ok(current) = files::read_text(path) else {
        return Ok(());
    };
    match step.reversal(current.as_deref()) {
        Some(Reversal::Write(text)) if Some(&text) != current.as_ref() => {
            files::stage(path, &staging_path, &text, step.access())?;
            fs::rename(&staging_path, path)
        }
        Some(Reversal::Delete) if current.is_some() => fs::remove_file(path),
        _ => Ok(()),
    }
}
