//! `kits.json`: which kits are loaded, and which servers are here only because of one.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::{Store, load_json, save_json};
use crate::txn::{Transaction, files};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kits {
    /// Each loaded kit's members.
    pub loaded: IndexMap<String, Vec<String>>,
    /// The servers that a kit brought and that the user has not asked for by name.
    pub brought: IndexSet<String>,
}

impl Store {
    pub fn kits_path(&self) -> PathBuf {
        self.root.join("kits.json")
    }

    pub fn kits(&self) -> Result<Kits> {
        load_json(files::read_text(&self.kits_path())?, &self.kits_path())
    }

    pub fn change_kits<T>(
        &self,
        txn: &mut Transaction,
        change: impl FnOnce(&mut Kits) -> T,
    ) -> Result<T> {
        let before: Kits = load_json(txn.read(&self.kits_path())?, &self.kits_path())?;
        let mut after = before.clone();
        let outcome = change(&mut after);
        if after != before {
            save_json(txn, &self.kits_path(), &after)?;
        }
        Ok(outcome)
    }

    /// The user has asked for this server by name, so no unload takes it away.
    pub fn keep_despite_kits(&self, txn: &mut Transaction, name: &str) -> Result<()> {
        self.change_kits(txn, |kits| _ = kits.brought.shift_remove(name))
    }
}
