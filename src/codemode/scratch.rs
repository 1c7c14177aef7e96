//! The folder that code mode works in while a gateway runs.
//!
//! It lies in the store, since Colima shares only the home directory with its containers. Each holds a
//! locked file, by which the next gateway knows those that a killed one left behind.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::store::Store;
use crate::txn::{Access, files};

const LOCK_FILE: &str = "lock";

/// Deleted when it is dropped.
pub struct Scratch {
    pub path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn new(store: &Store) -> Result<Self> {
        let parent = store.private("scratch");
        remove_abandoned(&parent);
        // The store may be read-only, as in a container.
        let folder = store
            .prepare_private()
            .and_then(|()| Ok(files::create_dirs(&parent, Access::Private)?))
            .and_then(|()| Ok(tempfile::TempDir::with_prefix_in("code-", &parent)?))
            .or_else(|_| tempfile::TempDir::with_prefix("mcpsmgr-"))
            .context("cannot create a folder for code mode")?;
        // It is locked before it has its name, so that no other gateway takes the folder for abandoned.
        let lock = tempfile::NamedTempFile::new_in(folder.path())?;
        lock.as_file().lock()?;
        Ok(Self {
            _lock: lock.persist(folder.path().join(LOCK_FILE))?,
            path: folder.keep(),
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if File::open(entry.path().join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            remove(&entry.path());
        }
    }
}

fn remove(folder: &Path) {
    if fs::remove_dir_all(folder).is_err() {
        make_folders_writable(folder);
        let _ = fs::remove_dir_all(folder);
    }
}

/// A script may leave read-only folders, as Go's module cache is. Links are not followed.
fn make_folders_writable(root: &Path) {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        #[cfg(unix)]
        let _ = fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            }
        }
    }
}
