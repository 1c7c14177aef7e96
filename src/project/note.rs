//! The note that we keep in a repository's common directory. It holds the ids of the repository's
//! projects, so that an id moves with its project, is shared by its worktrees, and is not cloned.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::txn::{Access, Transaction, files};

pub(super) const NOTE_FILE: &str = "mcpsmgr.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    /// Where the note was when it was written. That tells a copied repository from a moved one.
    pub path: PathBuf,
    /// By the project's path within the repository.
    pub projects: BTreeMap<String, NotedProject>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct NotedProject {
    pub id: Option<String>,
    /// For each entry whose server is not in the default store, the store. A file that a team
    /// shares cannot say so itself.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub stores: BTreeMap<String, PathBuf>,
}

fn parse(text: Option<String>) -> Note {
    text.and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default()
}

fn read_as_written(path: &Path) -> Note {
    parse(files::read_text(path).ok().flatten())
}

impl Note {
    pub fn read(path: &Path) -> Self {
        read_as_written(path).without_copied_ids(path)
    }

    /// Changes what the note at `path` says of one project.
    pub fn change(
        txn: &mut Transaction,
        path: &Path,
        project: &str,
        change: impl FnOnce(&mut NotedProject),
    ) -> Result<()> {
        let before = parse(txn.read(path)?);
        let mut note = before.clone().without_copied_ids(path);
        note.path = path.to_owned();
        change(note.projects.entry(project.to_owned()).or_default());
        if note == before {
            return Ok(());
        }
        txn.write(path, serde_json::to_string(&note)?, Access::Private)
    }

    /// A copy of a repository is a new project, like a clone. It is known by the original still
    /// being where the note was written.
    fn without_copied_ids(mut self, path: &Path) -> Self {
        if self.projects.is_empty() || self.path == path || is_same_file(&self.path, path) {
            return self;
        }
        let original = read_as_written(&self.path);
        for (name, project) in &mut self.projects {
            let original_id = original.projects.get(name).map(|project| &project.id);
            if original_id == Some(&project.id) {
                project.id = None;
            }
        }
        self
    }
}

/// A bind mount shows one file at two paths.
fn is_same_file(a: &Path, b: &Path) -> bool {
    fingerprint(a).is_some_and(|first| Some(first) == fingerprint(b))
}

/// Tells a file or folder from every other, and stays the same when it is renamed. The time of
/// creation is part of it because file systems soon reuse an inode.
pub(super) fn fingerprint(path: &Path) -> Option<String> {
    let metadata = path.metadata().ok()?;
    let created = metadata.created().ok()?;
    let nanoseconds = created
        .duration_since(std::time::UNIX_EPOCH)
        .ok()?
        .as_nanos();
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let inode = 0;
    Some(format!("{inode}-{nanoseconds}"))
}
