//! Applying a transaction all or nothing, and taking it back.
//!
//! Under the lock: write `pending.json` with the way back, stage every new file, rename each into place,
//! then move `pending.json` into the history. Whoever finds a `pending.json` with the lock free rolls it back.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{Access, KeyEdit, Store, Transaction, files};
use crate::edit::{self, Document, Format, Hunk};
use crate::error::advise;

const HISTORY_LENGTH: usize = 20;
const FLUSHES_AT_ONCE: usize = 16;
/// Agents write their files too, and do not take our lock.
const ATTEMPTS: usize = 5;

#[derive(Serialize, Deserialize)]
struct Entry {
    summary: String,
    steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
struct Step {
    path: PathBuf,
    /// The digest of what we wrote; `None` for a deletion.
    written: Option<String>,
    /// From what we wrote back to what was there; `None` for a new file.
    back: Option<Hunk>,
    private: bool,
    new_dirs: usize,
    keys: Option<(Format, Vec<KeyEdit>)>,
}

impl Step {
    /// What the file held before, provided that it still holds exactly what we wrote.
    fn previous(&self, current: Option<&str>) -> Option<Option<String>> {
        if current.map(files::digest) != self.written {
            return None;
        }
        self.back.as_ref().map_or(Some(None), |hunk| {
            hunk.apply(current.unwrap_or_default()).map(Some)
        })
    }

    /// The file with only our keys put back, provided that nobody has touched those.
    fn previous_by_key(&self, current: Option<&str>) -> Option<Option<String>> {
        let (format, edits) = self.keys.as_ref()?;
        let document = Document::parse(current.unwrap_or_default(), *format).ok()?;
        let mut data = document.data().clone();
        for KeyEdit {
            path,
            before,
            after,
        } in edits.iter().rev()
        {
            let now = edit::get(&data, path);
            if now != after.as_ref() && now != before.as_ref() {
                return None;
            }
            edit::put(&mut data, path, before.clone()).ok()?;
        }
        let text = document.rewrite(&data).ok()?.text().to_owned();
        Some((current.is_some() || !text.is_empty()).then_some(text))
    }
}

pub struct Undone {
    pub summary: String,
    pub restored: Vec<PathBuf>,
    pub skipped: Vec<PathBuf>,
}

impl Store {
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
                Ok(None) => return Ok(outcome),
                Ok(Some(path)) => {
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

    /// Makes the private directory, hidden from git.
    pub fn prepare_private(&self) -> Result<()> {
        let ignore = self.private(".gitignore");
        if fs::metadata(&ignore).is_ok_and(|metadata| metadata.len() > 0) {
            Ok(())
        } else {
            files::replace_private(&ignore, "*\n")
        }
    }

    /// A file of its own, since a rename would swap the locked inode of any other.
    pub fn lock(&self) -> Result<File> {
        self.prepare_private()?;
        let path = self.private("lock");
        let file = files::private_options().create(true).open(&path);
        file.and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot lock `{}`", path.display()))
    }

    /// Whether another process is in the middle of a change, or was killed in one.
    pub fn is_changing(&self) -> bool {
        self.pending_path().exists()
    }

    fn pending_path(&self) -> PathBuf {
        self.private("pending.json")
    }

    /// The numbered entries, oldest first.
    fn history(&self) -> Result<Vec<(u64, PathBuf)>> {
        let dir = self.private("history");
        let entry = |stem: String| Some((stem.parse().ok()?, dir.join(stem + ".json")));
        Ok(files::stems(&dir, "json")?
            .into_iter()
            .filter_map(entry)
            .collect())
    }

    /// Returns the file that changed under us, if one did.
    fn commit(&self, summary: &str, txn: &Transaction) -> Result<Option<PathBuf>> {
        let changes: Vec<_> = txn.changes().collect();
        if changes.is_empty() {
            return Ok(None);
        }
        let mut entry = Entry {
            summary: summary.to_owned(),
            steps: Vec::new(),
        };
        for &(path, file, after) in &changes {
            let path = files::resolve_links(path);
            // A rename would get past the mode, but the mode is the user's word.
            if fs::metadata(&path).is_ok_and(|metadata| metadata.permissions().readonly()) {
                return Err(advise(
                    format!("`{}` is read-only", path.display()),
                    "Make it writable and try again",
                ));
            }
            entry.steps.push(Step {
                written: after.map(files::digest),
                back: file
                    .before
                    .as_ref()
                    .map(|before| Hunk::between(after.unwrap_or_default(), before)),
                private: match after {
                    Some(_) => file.access == Access::Private,
                    None => files::is_private(&path),
                },
                new_dirs: files::missing_dirs(&path),
                keys: file.keys.clone(),
                path,
            });
        }
        files::replace_private(&self.pending_path(), &serde_json::to_string(&entry)?)?;

        let failed = |path: &Path| format!("cannot write `{}`", path.display());
        let mut unflushed = Vec::new();
        for (step, (_, file, after)) in entry.steps.iter().zip(&changes) {
            let Some(text) = after else { continue };
            let staged = files::stage(
                &step.path,
                &files::staging_path(&step.path),
                text,
                step.private,
            )
            .with_context(|| failed(&step.path))?;
            // Without the flush, a power cut could leave an empty file in place of the user's.
            unflushed.extend(
                (file.before.is_some() && file.keys.is_some()).then_some((staged, &*step.path)),
            );
            if unflushed.len() == FLUSHES_AT_ONCE {
                files::flush(&std::mem::take(&mut unflushed))?;
            }
        }
        files::flush(&unflushed)?;
        for (Step { path, .. }, (_, file, after)) in entry.steps.iter().zip(&changes) {
            if files::read_text(path)? != file.before {
                return Ok(Some(path.clone()));
            }
            match after {
                Some(_) => fs::rename(files::staging_path(path), path),
                None => fs::remove_file(path).map(|()| files::prune_dirs(path, file.prune)),
            }
            .with_context(|| failed(path))?;
        }

        if txn.unlogged {
            fs::remove_file(self.pending_path())?;
            return Ok(None);
        }
        let history = self.history()?;
        if history.is_empty() {
            files::create_dirs(&self.private("history"), true)?;
        }
        let next = history.last().map_or(0, |(number, _)| number + 1);
        fs::rename(
            self.pending_path(),
            self.private("history").join(format!("{next:012}.json")),
        )?;
        for (_, old) in history.iter().rev().skip(HISTORY_LENGTH - 1) {
            let _ = fs::remove_file(old);
        }
        Ok(None)
    }

    pub(super) fn recover_if_needed(&self) -> Result<()> {
        if self.pending_path().exists() {
            let _lock = self.lock()?;
            self.roll_back()?;
        }
        Ok(())
    }

    fn roll_back(&self) -> Result<()> {
        let pending = self.pending_path();
        if !pending.exists() {
            return Ok(());
        }
        // Only a power cut before any rename leaves it unreadable, and then there is nothing to roll back.
        let steps = read_entry(&pending)
            .map(|entry| entry.steps)
            .unwrap_or_default();
        for step in steps.iter().rev() {
            let (path, staged) = (&step.path, files::staging_path(&step.path));
            let never_applied = fs::remove_file(&staged).is_ok();
            let current = files::read_text(path).ok().filter(|_| !never_applied);
            let previous = |now: Option<String>| {
                step.previous(now.as_deref())
                    .or_else(|| step.previous_by_key(now.as_deref()))
                    .filter(|was| *was != now)
            };
            match current.and_then(previous) {
                Some(Some(text)) => files::stage(path, &staged, &text, step.private)
                    .and_then(|_| fs::rename(&staged, path)),
                Some(None) => fs::remove_file(path),
                None => Ok(()),
            }
            .with_context(|| {
                format!(
                    "cannot roll back an interrupted change to `{}`",
                    path.display()
                )
            })?;
            files::prune_dirs(path, step.new_dirs);
        }
        Ok(fs::remove_file(pending)?)
    }

    /// Plans the reverse of the last change. With `force`, files edited since are left as they are.
    pub fn undo(&self, txn: &mut Transaction, force: bool) -> Result<Undone> {
        let Some((_, entry_path)) = self.history()?.pop() else {
            bail!("there is nothing to undo")
        };
        let Entry { summary, steps } = read_entry(&entry_path)?;
        let mut undone = Undone {
            summary,
            restored: Vec::new(),
            skipped: Vec::new(),
        };
        for step in steps.into_iter().rev() {
            let current = txn.read(&step.path)?;
            match step
                .previous(current.as_deref())
                .or_else(|| step.previous_by_key(current.as_deref()))
            {
                Some(None) => txn.delete(&step.path, step.new_dirs)?,
                Some(text) => txn.write(
                    &step.path,
                    text,
                    if step.private {
                        Access::Private
                    } else {
                        Access::Shared
                    },
                )?,
                None if force => {
                    undone.skipped.push(step.path);
                    continue;
                }
                None => {
                    return Err(advise(
                        format!(
                            "`{}` was edited after `{}`",
                            step.path.display(),
                            undone.summary
                        ),
                        "Undo the rest and leave that file as it is with `--force`",
                    ));
                }
            }
            undone.restored.push(step.path);
        }
        txn.unlogged = true;
        txn.delete(&entry_path, 0)?;
        Ok(undone)
    }
}

fn read_entry(path: &Path) -> Result<Entry> {
    serde_json::from_slice(&fs::read(path)?)
        .with_context(|| format!("`{}` is damaged", path.display()))
}
