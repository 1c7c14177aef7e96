//! A change to many files that is planned in memory first.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files;
use crate::edit::Format;

/// Who may read a file that has to be created. One that exists keeps its mode.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Access {
    #[default]
    Shared,
    Private,
}

/// How a change enters the history that `undo` works from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Logging {
    #[default]
    OwnEntry,
    /// Only our own records changed. The user saw nothing happen, so `undo` should not stop at it.
    WithPrevious,
    /// It is an undo, which takes an entry off the history.
    None,
}

/// The checkout in which a change was made, so that it can be undone after a move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MadeIn {
    /// What names the checkout wherever it is.
    pub key: String,
    pub root: PathBuf,
}

/// One changed key of a structured file. It lets `undo` work after the agent has rewritten the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyEdit {
    pub path: Vec<String>,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

#[derive(Clone, Default)]
pub(super) struct Planned {
    pub before: Option<String>,
    /// The outer `None` means that the file was only read.
    pub after: Option<Option<String>>,
    pub access: Access,
    pub keys: Option<(Format, Vec<KeyEdit>)>,
    /// How many directories above a deleted file go with it, if they are empty.
    pub prune: usize,
}

#[derive(Default)]
pub struct Transaction {
    pub logging: Logging,
    pub made_in: Option<MadeIn>,
    /// Secrets that the change removes or replaces.
    pub(super) erased: Vec<String>,
    /// Files to delete without a copy in the history.
    pub(super) shredded: Vec<PathBuf>,
    files: IndexMap<PathBuf, Planned>,
    /// During [`Self::attempt`], each file that was touched, with its plan from before that.
    savepoint: Option<IndexMap<PathBuf, Option<Planned>>>,
}

impl Transaction {
    fn file_or(
        &mut self,
        path: &Path,
        read: impl FnOnce() -> Result<Option<String>>,
    ) -> Result<&mut Planned> {
        if let Some(savepoint) = &mut self.savepoint
            && !savepoint.contains_key(path)
        {
            savepoint.insert(path.to_owned(), self.files.get(path).cloned());
        }
        if !self.files.contains_key(path) {
            let planned = Planned {
                before: read()?,
                ..Planned::default()
            };
            self.files.insert(path.to_owned(), planned);
        }
        Ok(&mut self.files[path])
    }

    fn file(&mut self, path: &Path) -> Result<&mut Planned> {
        self.file_or(path, || files::read_text(path))
    }

    /// The file as this transaction would leave it.
    pub fn read(&mut self, path: &Path) -> Result<Option<String>> {
        let file = self.file(path)?;
        Ok(file.after.as_ref().unwrap_or(&file.before).clone())
    }

    /// Says what the file held when the plan was made from it. If it holds something else by the
    /// time of the commit, the plan is made again.
    pub fn based_on(&mut self, path: &Path, text: Option<&str>) -> Result<()> {
        self.file_or(path, || Ok(text.map(str::to_owned)))?;
        Ok(())
    }

    /// Whether the transaction already writes or deletes the file.
    pub fn touches(&self, path: &Path) -> bool {
        self.files
            .get(path)
            .is_some_and(|file| file.after.is_some())
    }

    pub fn write(&mut self, path: &Path, text: String, access: Access) -> Result<()> {
        let file = self.file(path)?;
        file.after = Some(Some(text));
        file.access = access;
        Ok(())
    }

    /// Deletes the file, and up to `empty_dirs` directories above it that this leaves empty.
    pub fn delete(&mut self, path: &Path, empty_dirs: usize) -> Result<()> {
        let file = self.file(path)?;
        file.after = Some(None);
        file.prune = empty_dirs;
        Ok(())
    }

    /// Has a secret wiped from the history and the drafts, unless a secrets file still has it afterwards.
    pub fn erase(&mut self, value: &str) {
        self.erased.push(value.to_owned());
    }

    /// Deletes a file that may hold a secret. `undo` does not bring it back.
    pub fn shred(&mut self, path: PathBuf) {
        self.shredded.push(path);
    }

    /// Says which keys of the file the change is about.
    pub fn describe_keys(
        &mut self,
        path: &Path,
        format: Format,
        edits: Vec<KeyEdit>,
    ) -> Result<()> {
        let (_, known) = self.file(path)?.keys.get_or_insert((format, Vec::new()));
        known.extend(edits);
        Ok(())
    }

    /// Plans a part of the change that may fail without failing the rest. If it does, what it
    /// planned is dropped.
    pub fn attempt<T>(&mut self, plan: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.savepoint = Some(IndexMap::new());
        let outcome = plan(self);
        let touched = self.savepoint.take().unwrap_or_default();
        if outcome.is_err() {
            for (path, earlier) in touched {
                match earlier {
                    Some(planned) => self.files.insert(path, planned),
                    None => self.files.shift_remove(&path),
                };
            }
        }
        outcome
    }

    /// Each file whose content changes, with its new text unless it is deleted.
    pub(super) fn changes(&self) -> impl Iterator<Item = (&Path, &Planned, Option<&str>)> {
        self.files.iter().filter_map(|(path, file)| {
            let after = file.after.as_ref().filter(|after| **after != file.before)?;
            Some((path.as_path(), file, after.as_deref()))
        })
    }
}
