//! Rolling back a change that failed, or whose command was killed.
//!
//! A file that cannot be put back now, as on a full disk, holds up nothing else. Its step waits in
//! `unfinished.json`, and each later command tries it again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::history::{Entry, Reversal, Step};
use super::{Journal, files, replace};
use crate::error::warn_now;

impl Journal {
    fn unfinished_path(&self) -> PathBuf {
        self.dir.join("unfinished.json")
    }

    /// Rolls back what an earlier command left half done, and warns if that is not possible.
    pub fn recover(&self) {
        if !self.pending_path().exists()
            && !self.unfinished_path().exists()
            && !self.erasure_path().exists()
        {
            return;
        }
        if let Err(error) = self.lock().and_then(|_lock| self.roll_back()) {
            warn_now(&format!(
                "an interrupted change cannot be rolled back yet: {error:#}"
            ));
        }
    }

    /// The caller holds the lock. Afterwards there is no `pending.json`, unless this fails.
    pub(super) fn roll_back(&self) -> Result<()> {
        let pending = self.pending_path();
        let unfinished = self.unfinished_path();
        let mut steps: Vec<Step> = Vec::new();
        if let Ok(bytes) = fs::read(&unfinished) {
            steps = serde_json::from_slice(&bytes).unwrap_or_default();
        }
        let waiting = steps.len();
        // It is flushed before any file is touched, so if it is cut short, nothing has changed.
        if let Ok(entry) = Entry::read(&pending) {
            steps.extend(entry.steps);
        }

        let tried = steps.len();
        let mut failed = Vec::new();
        for step in steps.into_iter().rev() {
            if let Err(error) = roll_back_step(&step) {
                warn_now(&format!(
                    "`{}` still has a part of an interrupted change: {error:#}. Each command tries again; to leave the file as it is, delete `{}`",
                    step.path.display(),
                    unfinished.display()
                ));
                failed.insert(0, step);
            }
        }
        if failed.is_empty() {
            remove_if_there(&unfinished)?;
        } else if failed.len() != waiting || tried != waiting {
            // Otherwise the same steps wait as before, and the disk may be too full to write them again.

            replace::replace_private(&unfinished, &serde_json::to_string(&failed)?)?;
        }
        remove_if_there(&pending)?;
        self.finish_erasure();
        Ok(())
    }
}

fn remove_if_there(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_file(path).with_context(|| replace::cannot_write(path))?;
    }
    Ok(())
}

/// Can be repeated after it has been cut off at any point.
fn roll_back_step(step: &Step) -> Result<()> {
    let path = &step.path;
    let staged = replace::staging_path(path);
    if staged.exists() {
        // The step was never applied.
        fs::remove_file(&staged)?;
    } else {
        restore(step)?;
    }
    remove_if_there(&replace::sibling(path, "copy"))?;
    files::prune_dirs(path, step.new_dirs);
    Ok(())
}

fn restore(step: &Step) -> Result<()> {
    let path = &step.path;
    let interrupted = replace::interrupted_text(path);
    let is_cut_short = interrupted.is_some();
    let current = match interrupted {
        Some(text) => Some(text),
        None => files::read_text(path)?,
    };
    let text = match step.reversal(current.as_deref()) {
        Some(Reversal::Write(text)) if is_cut_short || Some(&text) != current.as_ref() => text,
        Some(Reversal::Delete) if current.is_some() => return Ok(fs::remove_file(path)?),
        // It was an earlier rollback that was cut off, so this is the text from before the change.
        None if is_cut_short => current.unwrap_or_default(),
        _ => return Ok(()),
    };
    let staged = replace::sibling(path, "old");
    replace::stage(path, &staged, &text, step.access())
        .and_then(|file| file.sync_data())
        .and_then(|()| replace::put_in_place(&staged, path))
        .inspect_err(|_| drop(fs::remove_file(&staged)))?;
    Ok(())
}
