//! The last few changes, each with the way back, and planning an undo from them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{Access, Journal, KeyEdit, Logging, MadeIn, Transaction, files, replace};
use crate::edit::{self, Document, Format, Hunk};
use crate::error::advise;

const HISTORY_LENGTH: usize = 20;

/// One committed change.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_in: Option<MadeIn>,
    pub steps: Vec<Step>,
    /// A phrase for each secret that the change replaced or removed, and that has been wiped since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub erased: Vec<String>,
}

/// What a change did to one file.
#[derive(Serialize, Deserialize)]
pub(super) struct Step {
    pub path: PathBuf,
    /// The digest of what we wrote, or `None` for a deletion.
    pub written: Option<String>,
    /// The way from what we wrote back to what was there, or `None` for a new file.
    pub back: Option<Hunk>,
    pub private: bool,
    pub new_dirs: usize,
    pub keys: Option<(Format, Vec<KeyEdit>)>,
    /// It is bookkeeping that a later command added to the change, and never holds up an undo.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_incidental: bool,
}

/// What it takes to reverse a step.
#[derive(PartialEq)]
pub(super) enum Reversal {
    Write(String),
    Delete,
}

impl Entry {
    pub fn read(path: &Path) -> Result<Self> {
        serde_json::from_slice(&fs::read(path)?)
            .with_context(|| format!("`{}` is damaged", path.display()))
    }

    /// Stands for an entry that cannot be read.
    fn damaged() -> Self {
        Self {
            summary: "(a change whose record is damaged)".into(),
            made_in: None,
            steps: Vec::new(),
            erased: Vec::new(),
        }
    }

    /// Points the steps at the checkout's present place, if that is where they were made.
    fn follow_move(&mut self, here: Option<&MadeIn>) {
        let (Some(then), Some(now)) = (&mut self.made_in, here) else {
            return;
        };
        if then.key != now.key || then.root == now.root {
            return;
        }
        for step in &mut self.steps {
            if let Ok(relative) = step.path.strip_prefix(&then.root) {
                step.path = now.root.join(relative);
            }
        }
        then.root = now.root.clone();
    }
}

impl Step {
    pub fn access(&self) -> Access {
        if self.private {
            Access::Private
        } else {
            Access::Shared
        }
    }

    /// Returns `None` when somebody has changed what we wrote.
    pub fn reversal(&self, current: Option<&str>) -> Option<Reversal> {
        self.reverse_whole(current)
            .or_else(|| self.reverse_keys(current))
    }

    /// Works when the file still holds exactly what we wrote.
    fn reverse_whole(&self, current: Option<&str>) -> Option<Reversal> {
        if current.map(files::digest) != self.written {
            return None;
        }
        match &self.back {
            Some(hunk) => hunk.apply(current.unwrap_or_default()).map(Reversal::Write),
            None => Some(Reversal::Delete),
        }
    }

    /// Works when nobody has touched our keys, whatever happened to the rest of the file.
    fn reverse_keys(&self, current: Option<&str>) -> Option<Reversal> {
        let (format, edits) = self.keys.as_ref()?;
        let document = Document::parse(current.unwrap_or_default(), *format).ok()?;
        let mut data = document.data().clone();
        for change in edits.iter().rev() {
            let now = edit::get(&data, &change.path);
            if now != change.after.as_ref() && now != change.before.as_ref() {
                return None;
            }
            edit::put(&mut data, &change.path, change.before.clone()).ok()?;
        }
        let text = document.rewrite(&data).ok()?.into_text();
        if current.is_none() && text.is_empty() {
            Some(Reversal::Delete)
        } else {
            Some(Reversal::Write(text))
        }
    }
}

/// A change that can be undone.
pub struct PastChange {
    pub summary: String,
    /// The root of the project in which the command was given.
    pub project: Option<PathBuf>,
    pub paths: Vec<PathBuf>,
}

/// What an undo does.
pub struct Undone {
    /// The place of the change in the history.
    pub number: u64,
    pub summary: String,
    pub project: Option<PathBuf>,
    pub restored: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
    /// Files that were edited since, and are left as they are.
    pub skipped: Vec<PathBuf>,
    /// A phrase for each secret that does not come back, because it was erased.
    pub erased: Vec<String>,
}

impl Journal {
    /// The numbered entries, oldest first.
    pub(super) fn entry_paths(&self) -> Result<Vec<(u64, PathBuf)>> {
        let dir = self.history_dir();
        let mut entries = Vec::new();
        for stem in files::stems(&dir, "json")? {
            if let Ok(number) = stem.parse() {
                entries.push((number, dir.join(stem + ".json")));
            }
        }
        Ok(entries)
    }

    /// Moves the change that has just been applied from `pending` into the history.
    pub(super) fn log(&self, entry: Entry, pending: &Path, logging: Logging) -> Result<()> {
        let history = self.entry_paths()?;
        if logging == Logging::OwnEntry {
            if history.is_empty() {
                files::create_dirs(&self.history_dir(), Access::Private)?;
            }
            let next = history.last().map_or(0, |(number, _)| number + 1);
            fs::rename(pending, self.history_dir().join(format!("{next:012}.json")))?;
            for (_, old) in history.iter().rev().skip(HISTORY_LENGTH - 1) {
                let _ = fs::remove_file(old);
            }
            return Ok(());
        }
        if logging == Logging::WithPrevious
            && let Some((_, path)) = history.last()
            && let Ok(mut previous) = Entry::read(path)
        {
            previous.follow_move(entry.made_in.as_ref());
            previous
                .steps
                .extend(entry.steps.into_iter().map(|step| Step {
                    is_incidental: true,
                    ..step
                }));
            replace::replace_private(path, &serde_json::to_string(&previous)?)?;
        }
        Ok(fs::remove_file(pending)?)
    }

    /// The changes that can be undone, newest first. `here` is the current checkout.
    pub fn history(&self, here: Option<&MadeIn>) -> Result<Vec<PastChange>> {
        let mut changes = Vec::new();
        for (_, path) in self.entry_paths()?.iter().rev() {
            let mut entry = Entry::read(path).unwrap_or_else(|_| Entry::damaged());
            entry.follow_move(here);
            changes.push(PastChange {
                summary: entry.summary,
                project: entry.made_in.map(|checkout| checkout.root),
                paths: entry.steps.into_iter().map(|step| step.path).collect(),
            });
        }
        Ok(changes)
    }

    /// Plans the reverse of the last change. A file that was edited since is an error, unless
    /// `skip_edited` is set. `here` is the current checkout.
    pub fn undo(
        &self,
        txn: &mut Transaction,
        here: Option<&MadeIn>,
        skip_edited: bool,
    ) -> Result<Undone> {
        let Some((number, entry_path)) = self.entry_paths()?.pop() else {
            bail!("there is nothing to undo")
        };
        let mut entry = match Entry::read(&entry_path) {
            Ok(entry) => entry,
            Err(_) if skip_edited => Entry::damaged(),
            Err(error) => {
                return Err(advise(
                    format!("the last change cannot be undone: {error:#}"),
                    "Pass over it with `--force`; the next `undo` then takes back the one before",
                ));
            }
        };
        entry.follow_move(here);
        let mut undone = Undone {
            number,
            summary: entry.summary,
            project: entry.made_in.map(|checkout| checkout.root),
            restored: Vec::new(),
            deleted: Vec::new(),
            skipped: Vec::new(),
            erased: entry.erased,
        };
        for step in entry.steps.into_iter().rev() {
            match step.reversal(txn.read(&step.path)?.as_deref()) {
                Some(Reversal::Delete) => {
                    txn.delete(&step.path, step.new_dirs)?;
                    undone.deleted.push(step.path);
                }
                Some(Reversal::Write(text)) => {
                    txn.write(&step.path, text, step.access())?;
                    undone.restored.push(step.path);
                }
                None if step.is_incidental => {}
                None if skip_edited => undone.skipped.push(step.path),
                None => {
                    let path = step.path.display();
                    return Err(advise(
                        format!("`{path}` was edited after `{}`", undone.summary),
                        "Undo the rest and leave that file as it is with `--force`",
                    ));
                }
            }
        }
        txn.logging = Logging::None;
        txn.delete(&entry_path, 0)?;
        Ok(undone)
    }
}
