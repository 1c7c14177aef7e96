//! One copy of a project on the disk, and how we know which project it is.
//!
//! In git the id is in the repository's note. Elsewhere the store has two links to it: one by the
//! folder itself, which outlives a rename, and one by its path, which outlives a restore from a backup.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::git::Repository;
use super::note::{NOTE_FILE, Note, NotedProject, fingerprint};
use super::root::has_project_file;
use crate::agent::Agents;
use crate::context::Context;
use crate::store::Store;
use crate::txn::{Access, MadeIn, Transaction, files};

pub struct Checkout {
    pub root: PathBuf,
    pub git: Option<Repository>,
    /// The project's id. Its worktrees have the same one.
    pub id: String,
    /// Tells this checkout from the project's others.
    pub worktree: String,
    /// The id was made just now, and is kept only if something is saved for the project.
    pub is_new: bool,
    note_path: PathBuf,
    /// What the note calls the project: its path within the repository.
    note_key: String,
    noted: NotedProject,
}

fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn link_path(store: &Store, key: &str) -> PathBuf {
    store.private("folders").join(files::digest(key))
}

fn link_by_path(store: &Store, root: &Path) -> PathBuf {
    link_path(store, &root.to_string_lossy())
}

fn link_by_folder(store: &Store, root: &Path) -> Option<PathBuf> {
    Some(link_path(store, &fingerprint(root)?))
}

fn follow_link(path: &Path) -> Option<String> {
    files::read_text(path).ok().flatten()
}

impl Checkout {
    /// The checkout at the context's project, or `None` where there is no project.
    pub fn open(context: &Context) -> Option<Self> {
        context
            .is_in_project()
            .then(|| Self::at(&context.project, context))
    }

    pub fn at(root: &Path, context: &Context) -> Self {
        let git = Repository::around(root, context);
        let (note_path, note_key) = match &git {
            Some(git) => (
                git.common_dir.join(NOTE_FILE),
                git.relative(root).unwrap_or_default(),
            ),
            // The launcher has to find this note without knowing the store.
            None => {
                let notes = Store::at(&context.default_store()).private("notes");
                let name = files::digest(&root.to_string_lossy()) + ".json";
                (notes.join(name), String::new())
            }
        };
        let noted = Note::read(&note_path)
            .projects
            .remove(&note_key)
            .unwrap_or_default();
        let id = noted
            .id
            .clone()
            .or_else(|| linked_id(root, git.is_some(), &Store::at(&context.store)))
            .filter(|id| is_id(id));
        Self {
            root: root.to_owned(),
            worktree: git
                .as_ref()
                .map(Repository::worktree_name)
                .unwrap_or_default(),
            git,
            is_new: id.is_none(),
            id: id.unwrap_or_else(files::random_token),
            note_path,
            note_key,
            noted,
        }
    }

    /// Names this checkout in the history.
    pub fn made_in(&self) -> MadeIn {
        MadeIn {
            key: format!("{}/{}", self.id, self.worktree),
            root: self.root.clone(),
        }
    }

    /// Makes sure that the next command finds the same id here. `former_root` is where the checkout
    /// was last seen.
    pub(super) fn save_id(
        &self,
        txn: &mut Transaction,
        store: &Store,
        former_root: Option<&Path>,
    ) -> Result<()> {
        if let Some(former) = former_root.filter(|former| *former != self.root) {
            self.unlink(txn, &link_by_path(store, former))?;
        }
        let links = link_by_folder(store, &self.root)
            .into_iter()
            .chain([link_by_path(store, &self.root)]);
        if !self
            .git
            .as_ref()
            .is_some_and(|git| is_writable(&git.common_dir))
        {
            for link in links {
                txn.write(&link, self.id.clone(), Access::Private)?;
            }
            return Ok(());
        }
        if self.noted.id.is_none() {
            // The folder has become a repository, and a later clone here must not get its id.
            for link in links {
                self.unlink(txn, &link)?;
            }
        }
        // The note knows a project below the repository's root by its path, which a rename changes.
        if !self.note_key.is_empty()
            && let Some(link) = link_by_folder(store, &self.root)
        {
            txn.write(&link, self.id.clone(), Access::Private)?;
        }
        Note::change(txn, &self.note_path, &self.note_key, |project| {
            project.id = Some(self.id.clone());
        })
    }

    fn unlink(&self, txn: &mut Transaction, link: &Path) -> Result<()> {
        if txn.read(link)?.as_ref() == Some(&self.id) {
            txn.delete(link, 0)?;
        }
        Ok(())
    }

    /// The store behind the project's entry of this name, when that is not the default store.
    pub fn store_for(&self, entry: &str) -> Option<&Path> {
        let store = self.noted.stores.get(entry)?;
        // A repository that came as an archive must not be able to point at a store of its own,
        // as it could through `/proc/self/cwd`.
        let is_real = dunce::canonicalize(store).is_ok_and(|real| real == *store);
        is_real.then_some(store)
    }

    /// Notes that the entries of these names start servers of the context's store.
    pub fn note_store(
        &self,
        txn: &mut Transaction,
        entries: &[String],
        context: &Context,
    ) -> Result<()> {
        let is_default = context.store == context.default_store();
        if entries.is_empty() || (is_default && self.noted.stores.is_empty()) {
            return Ok(());
        }
        let store = files::resolve_links(&context.store);
        Note::change(txn, &self.note_path, &self.note_key, |project| {
            for entry in entries {
                if is_default {
                    project.stores.remove(entry);
                } else {
                    project.stores.insert(entry.clone(), store.clone());
                }
            }
        })
    }

    /// Whether git tracks the file. If git cannot be asked, any file that exists counts as tracked.
    pub fn tracks(&self, path: &Path) -> bool {
        let Some(git) = &self.git else { return false };
        git.tracks(path).unwrap_or_else(|| path.exists())
    }

    pub fn ignores(&self, path: &Path) -> bool {
        self.git.as_ref().and_then(|git| git.ignores(path)) == Some(true)
    }
}

fn linked_id(root: &Path, is_in_git: bool, store: &Store) -> Option<String> {
    let by_folder = link_by_folder(store, root);
    if let Some(id) = by_folder.as_deref().and_then(follow_link) {
        return Some(id);
    }
    if is_in_git {
        return None;
    }
    let id = follow_link(&link_by_path(store, root))?;
    // Another folder stands at the path now. It is the project only if it has the project's files.
    let is_the_project =
        by_folder.is_none() || has_project_file(root, &Agents::built_in().project_files());
    is_the_project.then_some(id)
}

/// Sandboxes and containers often mount `.git` read-only, which its mode does not show.
fn is_writable(dir: &Path) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::ffi::OsStrExt;
        let Ok(path) = std::ffi::CString::new(dir.as_os_str().as_bytes()) else {
            return false;
        };
        // SAFETY: `path` is a valid C string, and `access` only reads it.
        unsafe { libc::access(path.as_ptr(), libc::W_OK) == 0 }
    }
    #[cfg(not(unix))]
    {
        dir.is_dir()
    }
}
