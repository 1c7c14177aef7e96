//! `~/.mcps-manager/`: definitions, secrets, bundles, kits and settings.

mod bundles;
mod json;
mod kits;
mod library;
mod secrets;
pub mod settings;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use bundles::{Bundle, Bundles, Instructions, Prerequisite};
pub use json::{from_data, load_json, read_json, save_json};
pub use library::{Library, parse_definition};
pub use secrets::{Grant, Secret, Secrets};

use crate::txn::Journal;

/// The places of the store's files.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    /// Creates nothing, but rolls back a change that a killed command left half done.
    pub fn open(root: &Path) -> Self {
        let store = Self::at(root);
        store.journal().recover();
        store
    }

    /// A store that this process has opened before.
    pub fn at(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The directory of secrets and machine state, which git ignores.
    pub fn private_dir(&self) -> PathBuf {
        self.root.join("private")
    }

    pub fn private(&self, name: &str) -> PathBuf {
        self.private_dir().join(name)
    }

    /// Makes the private directory, for a file that is written outside a transaction.
    pub fn prepare_private(&self) -> Result<()> {
        self.journal().prepare()
    }

    /// Where the text of a definition waits while it is in an editor, and stays if it is rejected.
    pub fn draft_path(&self, server: &str) -> PathBuf {
        self.private("drafts").join(format!("{server}.json"))
    }

    pub fn journal(&self) -> Journal {
        Journal::new(self.private_dir())
    }

    pub fn plugins_dir(&self) -> PathBuf {
        self.root.join("plugins")
    }

    /// The user's servers.
    pub fn library(&self) -> Library {
        Library::new(&self.root).with_plugins(self.plugins_dir())
    }
}
