//! The installed trees, in `private/packages/<id>/` of the store.
//!
//! A tree is installed in its final place, since a virtual environment cannot be moved. It counts only
//! once its receipt is there, which is written after all else has reached the disk. So whatever a kill or
//! a full disk leaves is passed over, and the next install clears it away.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::data::{self, Folder};
use super::node::Node;
use super::{Manager, PinnedTree, Request, Runner, Tree, npm, uv};
use crate::error::warn_now;
use crate::store::Store;
use crate::txn::{self, Access, files};

const RECEIPT_FILE: &str = "receipt.json";

/// A copy of the tree, to show a later one beside.
const TREE_FILE: &str = "tree.json";

/// An empty file from the time when no lock was first seen to name the tree.
const UNUSED_FILE: &str = "unused-since";

/// How long a tree that no lock names is kept, for `undo` and for other branches.
const GRACE: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// One install, as npm or uv is to do it.
#[derive(Clone, Copy)]
pub(super) struct Install<'j> {
    pub manager: &'j Manager,
    pub dir: &'j Path,
    pub lock: &'j File,
    pub request: &'j Request,
    pub tree: &'j Tree,
    pub as_of: Timestamp,
}

/// What an install has found out.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Contents {
    /// The program of the server's own package.
    pub program: Option<String>,
    pub node: Option<PathBuf>,
    /// The packages that have install scripts which were not run.
    pub unrun_scripts: Vec<String>,
}

/// Says that a tree is whole.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Receipt {
    /// The requests that the tree has been checked to answer. No lock can have another start it.
    pub requests: Vec<String>,
    /// Where it was installed.
    pub dir: PathBuf,
    #[serde(flatten)]
    pub contents: Contents,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reinstall {
    IfMissing,
    /// Also one that is there, and may be damaged.
    Always,
}

/// When a tree that no lock names is removed.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    Now,
    AfterGrace,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Installs {
    root: PathBuf,
}

impl Installs {
    pub fn new(store: &Store) -> Self {
        Self {
            root: store.private("packages"),
        }
    }

    pub fn dir(&self, id: &str) -> PathBuf {
        self.root.join(id)
    }

    /// The ids of the trees that are there, whole or not.
    pub fn ids(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| !name.starts_with('.')).collect()
    }

    /// Returns `None` unless the tree is whole, and can still run.
    pub(super) fn receipt(&self, id: &str, runner: Runner) -> Option<Receipt> {
        let dir = self.dir(id);
        let text = fs::read_to_string(dir.join(RECEIPT_FILE)).ok()?;
        let receipt: Receipt = serde_json::from_str(&text).ok()?;
        let can_run = match runner {
            Runner::Npx => dir.join("node_modules").exists(),
            // A virtual environment has its own path in it, and links to a Python that may be gone.
            Runner::Uvx => {
                let python = format!("python{}", std::env::consts::EXE_SUFFIX);
                programs_dir(&receipt.dir, runner).join(python).exists()
                    && files::resolve_links(&receipt.dir) == files::resolve_links(&dir)
            }
        };
        can_run.then_some(receipt)
    }

    pub fn is_installed(&self, id: &str, request: &Request) -> bool {
        self.receipt(id, request.runner)
            .is_some_and(|receipt| receipt.requests.contains(&request.to_string()))
    }

    /// The packages of an installed tree whose install scripts were not run.
    pub fn unrun_scripts(&self, id: &str, runner: Runner) -> Vec<String> {
        let receipt = self.receipt(id, runner);
        receipt.map_or(Vec::new(), |receipt| receipt.contents.unrun_scripts)
    }

    pub fn tree(&self, id: &str) -> Option<Tree> {
        serde_json::from_str(&fs::read_to_string(self.dir(id).join(TREE_FILE)).ok()?).ok()
    }

    /// Waits until nobody else is installing or removing the tree. Trees share the files, so that none
    /// ever has to be deleted.
    fn lock(&self, id: &str) -> Result<File> {
        let dir = self.root.join(".locks");
        let path = dir.join(id.get(..2).unwrap_or_default());
        let open = || {
            files::create_dirs(&dir, Access::Private)?;
            let mut options = files::private_options();
            let file = options.read(true).create(true).open(&path)?;
            file.lock().map(|()| file)
        };
        open().with_context(|| format!("cannot lock `{}`", path.display()))
    }

    /// Installs exactly `tree`. Returns the files of the server's own that it has got a copy of.
    pub fn install(
        &self,
        manager: &Manager,
        request: &Request,
        pinned: &PinnedTree,
        tree: &Tree,
        reinstall: Reinstall,
    ) -> Result<Vec<PathBuf>> {
        tree.ensure_answers(request)?;
        let lock = self.lock(&pinned.id)?;
        let install = Install {
            manager,
            dir: &self.dir(&pinned.id),
            lock: &lock,
            request,
            tree,
            as_of: pinned.as_of,
        };
        let outcome = match self.receipt(&pinned.id, request.runner) {
            Some(receipt) if reinstall == Reinstall::IfMissing => {
                add_request(&install, receipt).map(|()| Vec::new())
            }
            _ => install_afresh(&install).and_then(|()| self.take_over_data(&install)),
        };
        // A script may have left a process that shares the lock.
        let _ = lock.unlock();
        outcome
    }

    /// Has an installed tree start with the Node.js that the user's shell has now. One whose scripts have
    /// run may have been compiled for the earlier one, and stays with that.
    pub fn follow_node(&self, id: &str, manager: &Manager) -> Result<()> {
        let dir = self.dir(id);
        let Some(mut receipt) = self.receipt(id, manager.runner) else {
            return Ok(());
        };
        let Some(recorded) = &receipt.contents.node else {
            return Ok(());
        };
        let on_path = which::which_in("node", Some(&manager.search_path), &dir);
        let is_same = on_path.is_ok_and(|path| files::resolve_links(&path) == *recorded);
        let may_be_compiled = || {
            self.tree(id)
                .is_none_or(|tree| !tree.allow_scripts.is_empty())
        };
        if is_same || (recorded.exists() && may_be_compiled()) {
            return Ok(());
        }
        let program = Node::ask(&manager.search_path, &dir)?.program;
        if program != *recorded {
            let _lock = self.lock(id)?;
            receipt.contents.node = Some(program);
            write_receipt(&dir, &receipt)?;
        }
        Ok(())
    }

    /// The files that a server has written into its own tree, as some do with their data.
    pub fn written_files(&self, id: &str) -> Vec<PathBuf> {
        written_files(&self.dir(id))
    }

    /// A Node server may keep its data in its own package. A new tree gets a copy of what the server has
    /// written in its other trees, or in npx's cache. Returns the files that were copied from.
    fn take_over_data(&self, install: &Install) -> Result<Vec<PathBuf>> {
        let package = Path::new("node_modules").join(&install.tree.top[0]);
        let Some(own) =
            folder(install.dir, &package).filter(|_| install.tree.runner == Runner::Npx)
        else {
            return Ok(Vec::new());
        };
        let mut others = npm::npx_folders(install.manager, install.dir, &package);
        for id in self.ids() {
            others.extend(folder(&self.dir(&id), &package));
        }
        own.take_data_of(&others)
    }

    /// Notes which trees the locks name, and returns the others that are due for removal.
    pub fn unused(&self, named: &HashSet<String>, removal: Removal) -> Vec<String> {
        let mut due = Vec::new();
        for id in self.ids() {
            let stamp = self.dir(&id).join(UNUSED_FILE);
            if named.contains(&id) {
                let _ = fs::remove_file(stamp);
            } else if removal == Removal::Now
                || (stamp.exists() && !files::was_written_within(&stamp, GRACE))
            {
                due.push(id);
            } else {
                let _ = File::create_new(stamp);
            }
        }
        due
    }

    /// Removes a tree, and returns false if a server is running from it.
    pub fn remove(&self, id: &str) -> Result<bool> {
        let _lock = self.lock(id)?;
        let dir = self.dir(id);
        let use_lock = File::open(&dir);
        if let Ok(folder) = &use_lock
            && matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock))
        {
            return Ok(false);
        }
        clear(&dir)?;
        Ok(true)
    }
}

/// Where an installed tree has its programs.
pub(super) fn programs_dir(dir: &Path, runner: Runner) -> PathBuf {
    match runner {
        Runner::Npx => dir.join("node_modules").join(".bin"),
        Runner::Uvx if cfg!(windows) => dir.join(uv::VENV).join("Scripts"),
        Runner::Uvx => dir.join(uv::VENV).join("bin"),
    }
}

/// A folder within the installed tree at `dir`.
fn folder(dir: &Path, within: &Path) -> Option<Folder> {
    Some(Folder {
        dir: dir.join(within),
        installed_at: data::modified(&dir.join(TREE_FILE))?,
    })
}

fn written_files(dir: &Path) -> Vec<PathBuf> {
    let folders = ["node_modules", uv::VENV]
        .into_iter()
        .filter_map(|name| folder(dir, name.as_ref()));
    folders.flat_map(|folder| folder.written_files()).collect()
}

/// Makes room for a tree that has to be installed again. One that a server has written into is moved aside.
fn make_room(dir: &Path) -> Result<()> {
    let Some(file) = written_files(dir).into_iter().next() else {
        return clear(dir);
    };
    let aside = dir.with_extension(&files::random_token()[..8]);
    let _ = fs::remove_file(dir.join(RECEIPT_FILE));
    fs::rename(dir, &aside)?;
    warn_now(&format!(
        "a server has written among its packages, so those are kept, as in `{}`",
        aside.join(file.strip_prefix(dir)?).display()
    ));
    Ok(())
}

fn write_receipt(dir: &Path, receipt: &Receipt) -> Result<()> {
    txn::replace_private(&dir.join(RECEIPT_FILE), &serde_json::to_string(receipt)?)
}

/// The receipt goes first, so that half a tree is never taken for a whole one.
fn clear(dir: &Path) -> Result<()> {
    let _ = fs::remove_file(dir.join(RECEIPT_FILE));
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot remove `{}`", dir.display())),
    }
}

fn run_manager(install: &Install) -> Result<Contents> {
    files::create_dirs(install.dir, Access::Private)?;
    match install.request.runner {
        Runner::Npx => npm::install(install),
        Runner::Uvx => uv::install(install),
    }
}

/// Another request has come to the same tree. Only installing shows whether the tree answers an address
/// or a range, so that is done once more, beside it.
fn add_request(install: &Install, mut receipt: Receipt) -> Result<()> {
    let request = install.request.to_string();
    if receipt.requests.contains(&request) {
        return Ok(());
    }
    let trial = install.dir.join("trial");
    clear(&trial)?;
    let outcome = run_manager(&Install {
        dir: &trial,
        ..*install
    });
    clear(&trial)?;
    outcome?;
    receipt.requests.push(request);
    write_receipt(install.dir, &receipt)
}

fn install_afresh(install: &Install) -> Result<()> {
    make_room(install.dir)?;
    let attempt = || {
        let receipt = Receipt {
            requests: vec![install.request.to_string()],
            dir: install.dir.to_owned(),
            contents: run_manager(install)?,
        };
        fs::write(
            install.dir.join(TREE_FILE),
            serde_json::to_string(install.tree)?,
        )?;
        flush_all(install.lock)?;
        write_receipt(install.dir, &receipt)
    };
    attempt().inspect_err(|_| drop(clear(install.dir)))
}

/// Flushes the file system that `file` is on. A tree has too many files to flush one by one.
fn flush_all(file: &File) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open for as long as `file` is borrowed.
    if unsafe { libc::syncfs(std::os::fd::AsRawFd::as_raw_fd(file)) } != 0 {
        return Err(std::io::Error::last_os_error());
    }
    #[cfg(all(unix, not(target_os = "linux")))]
    // SAFETY: `sync` has no preconditions.
    unsafe {
        libc::sync();
    }
    file.sync_all()
}
