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

/// One changed key of a structured file. It lets `undo` work after the agent has rewritten the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyEdit {
    pub path: Vec<String>,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

#[derive(Default)]
pub(super) struct Planned {
    pub before: Option<String>,
    /// The outer `None` means that the file was only read.
    pub after: Option<Option<String>>,
    pub access: Access,
    pub keys: Option<(Format, Vec<KeyEdit>)>,
    /// Directories above a deleted file that go with it when empty.
    pub prune: usize,
}

#[derive(Default)]
pub struct Transaction {
    pub(super) files: IndexMap<PathBuf, Planned>,
    /// An undo takes an entry off the history instead of adding one.
    pub(super) unlogged: bool,
}

impl Transaction {
    fn file(&mut self, path: &Path) -> Result<&mut Planned> {
        if !self.files.contains_key(path) {
            self.files.insert(
                path.to_owned(),
                Planned {
                    before: files::read_text(path)?,
                    ..Planned::default()
                },
            );
        }
        Ok(&mut self.files[path])
    }

    /// The file as this transaction would leave it.
    pub fn read(&mut self, path: &Path) -> Result<Option<String>> {
        let file = self.file(path)?;
        Ok(file.after.as_ref().unwrap_or(&file.before).clone())
    }

    /// `None` deletes the file.
    pub fn write(&mut self, path: &Path, text: Option<String>, access: Access) -> Result<()> {
        let file = self.file(path)?;
        (file.after, file.access) = (Some(text), access);
        Ok(())
    }

    pub fn delete(&mut self, path: &Path, empty_dirs: usize) -> Result<()> {
        let file = self.file(path)?;
        (file.after, file.prune) = (Some(None), empty_dirs);
        Ok(())
    }

    pub fn describe_keys(
        &mut self,
        path: &Path,
        format: Format,
        edits: Vec<KeyEdit>,
    ) -> Result<()> {
        self.file(path)?
            .keys
            .get_or_insert((format, Vec::new()))
            .1
            .extend(edits);
        Ok(())
    }

    /// Takes on what `other` planned, for parts of a change that may fail without failing the rest.
    pub fn absorb(&mut self, other: Self) {
        self.files.extend(
            other
                .files
                .into_iter()
                .filter(|(_, file)| file.after.is_some()),
        );
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = (&Path, &Planned, Option<&str>)> {
        self.files.iter().filter_map(|(path, file)| {
            let after = file.after.as_ref().filter(|after| **after != file.before)?;
            Some((path.as_path(), file, after.as_deref()))
        })
    }
}
