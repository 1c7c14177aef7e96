//! Private values, each for one server. The store has a set, and so has each project's personal layer.
//!
//! A name can stand for several definitions, so each value also has grants, which say which of them
//! may get it. The grants are a file of their own, and `secrets.json` holds only the values.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use once_cell::unsync::OnceCell;
use serde::{Deserialize, Serialize};

use super::{read_json, save_json};
use crate::txn::Transaction;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Secret {
    Value(String),
    /// Prints the value at each launch. Only `secret set` makes one: no file or tool can.
    Command {
        command: Vec<String>,
    },
}

impl Secret {
    /// Returns `None` for a command, whose value is known only at launch.
    pub fn value(&self) -> Option<&str> {
        match self {
            Self::Value(value) => Some(value),
            Self::Command { .. } => None,
        }
    }

    /// The key of a copy of an exported variable, which only one agent's launcher uses.
    pub fn copy_key(variable: &str, agent: &str) -> String {
        format!("{variable}@{agent}")
    }

    /// The variable that a key is for, whether the key is its name or a [`Self::copy_key`].
    pub fn variable_of(key: &str) -> &str {
        key.split_once('@').map_or(key, |(variable, _)| variable)
    }
}

/// Leave for some definitions to get a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Grant {
    /// The user's own definition of the name, however the user changes it.
    Own,
    /// Any definition with this digest of where its values go.
    Destination(String),
}

/// Things by server, and then by key.
type ByServer<T> = IndexMap<String, IndexMap<String, T>>;

#[derive(Clone, PartialEq)]
struct Contents {
    values: ByServer<Secret>,
    /// A value that is not listed here has only [`Grant::Own`].
    grants: ByServer<Vec<Grant>>,
}

/// Reads its files when first asked, and holds changes in memory until [`Self::save`].
pub struct Secrets {
    dir: PathBuf,
    saved: OnceCell<Contents>,
    changed: Option<Contents>,
}

fn remove_key<T>(table: &mut ByServer<T>, server: &str, key: &str) -> Option<T> {
    let keys = table.get_mut(server)?;
    let removed = keys.shift_remove(key);
    if keys.is_empty() {
        table.shift_remove(server);
    }
    removed
}

impl Secrets {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            saved: OnceCell::new(),
            changed: None,
        }
    }

    pub fn values_path(&self) -> PathBuf {
        self.dir.join("secrets.json")
    }

    pub fn grants_path(&self) -> PathBuf {
        self.dir.join("grants.json")
    }

    /// Where a server's OAuth tokens are kept.
    pub fn tokens_path(&self, server: &str) -> PathBuf {
        self.dir.join("oauth").join(format!("{server}.json"))
    }

    fn saved(&self) -> Result<&Contents> {
        self.saved.get_or_try_init(|| {
            Ok(Contents {
                values: read_json(&self.values_path())?,
                grants: read_json(&self.grants_path())?,
            })
        })
    }

    fn contents(&self) -> Result<&Contents> {
        match &self.changed {
            Some(changed) => Ok(changed),
            None => self.saved(),
        }
    }

    fn contents_mut(&mut self) -> Result<&mut Contents> {
        let contents = match self.changed.take() {
            Some(changed) => changed,
            None => self.saved()?.clone(),
        };
        Ok(self.changed.insert(contents))
    }

    /// Every secret, by server and then by key.
    pub fn all(&self) -> Result<&ByServer<Secret>> {
        Ok(&self.contents()?.values)
    }

    pub fn keys(&self, server: &str) -> Result<Vec<String>> {
        let secrets = self.all()?.get(server).into_iter();
        Ok(secrets.flat_map(IndexMap::keys).cloned().collect())
    }

    pub fn get(&self, server: &str, key: &str) -> Result<Option<&Secret>> {
        Ok(self.all()?.get(server).and_then(|keys| keys.get(key)))
    }

    pub fn grants(&self, server: &str, key: &str) -> Result<&[Grant]> {
        let listed = self.contents()?.grants.get(server);
        match listed.and_then(|keys| keys.get(key)) {
            Some(grants) => Ok(grants),
            None => Ok(&[Grant::Own]),
        }
    }

    /// Every value that is or was here, for masking. A file that cannot be read gives none.
    pub fn values_to_mask(&self) -> Vec<String> {
        let saved = self.saved().ok();
        saved
            .into_iter()
            .chain(&self.changed)
            .flat_map(|contents| contents.values.values())
            .flat_map(IndexMap::values)
            .filter_map(Secret::value)
            .filter(|value| !value.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// Stores a value for exactly the definitions that `grants` cover.
    pub fn put(
        &mut self,
        server: &str,
        key: &str,
        secret: Secret,
        grants: Vec<Grant>,
    ) -> Result<()> {
        let values = &mut self.contents_mut()?.values;
        let keys = values.entry(server.to_owned()).or_default();
        keys.insert(key.to_owned(), secret);
        self.set_grants(server, key, grants)
    }

    /// Lets one more definition get a value that is stored already.
    pub fn grant(&mut self, server: &str, key: &str, grant: Grant) -> Result<()> {
        let mut grants = self.grants(server, key)?.to_vec();
        if grants.contains(&grant) {
            return Ok(());
        }
        grants.push(grant);
        self.set_grants(server, key, grants)
    }

    fn set_grants(&mut self, server: &str, key: &str, grants: Vec<Grant>) -> Result<()> {
        let table = &mut self.contents_mut()?.grants;
        if grants == [Grant::Own] {
            remove_key(table, server, key);
        } else {
            let keys = table.entry(server.to_owned()).or_default();
            keys.insert(key.to_owned(), grants);
        }
        Ok(())
    }

    /// Returns whether there was such a value.
    pub fn remove(&mut self, server: &str, key: &str) -> Result<bool> {
        if self.get(server, key)?.is_none() {
            return Ok(false);
        }
        let contents = self.contents_mut()?;
        remove_key(&mut contents.values, server, key);
        remove_key(&mut contents.grants, server, key);
        Ok(true)
    }

    /// Deletes all of a server's values.
    pub fn forget(&mut self, server: &str) -> Result<()> {
        for key in self.keys(server)? {
            self.remove(server, &key)?;
        }
        Ok(())
    }

    /// Takes [`Grant::Own`] from a server's values, and deletes those that have no other grant.
    pub fn disown(&mut self, server: &str) -> Result<()> {
        for key in self.keys(server)? {
            let mut grants = self.grants(server, &key)?.to_vec();
            grants.retain(|grant| *grant != Grant::Own);
            if grants.is_empty() {
                self.remove(server, &key)?;
            } else {
                self.set_grants(server, &key, grants)?;
            }
        }
        Ok(())
    }

    /// Gives the server `to` the values of the server `from`, with their grants.
    pub fn copy(&mut self, from: &str, to: &str) -> Result<()> {
        for (key, secret) in self.all()?.get(from).cloned().unwrap_or_default() {
            let grants = self.grants(from, &key)?.to_vec();
            self.put(to, &key, secret, grants)?;
        }
        Ok(())
    }

    /// The servers whose values differ from those on the disk.
    pub fn changed_servers(&self) -> Vec<&str> {
        let (Some(saved), Some(changed)) = (self.saved.get(), &self.changed) else {
            return Vec::new();
        };
        let gone = saved
            .values
            .keys()
            .filter(|server| !changed.values.contains_key(*server));
        changed
            .values
            .keys()
            .chain(gone)
            .filter(|server| saved.values.get(*server) != changed.values.get(*server))
            .map(String::as_str)
            .collect()
    }

    /// The keys of a server whose values differ from those on the disk.
    pub fn changed_keys(&self, server: &str) -> Vec<&str> {
        let (Some(saved), Some(changed)) = (self.saved.get(), &self.changed) else {
            return Vec::new();
        };
        let before = saved.values.get(server);
        let after = changed.values.get(server);
        before
            .into_iter()
            .chain(after)
            .flat_map(IndexMap::keys)
            .filter(|key| {
                before.and_then(|keys| keys.get(*key)) != after.and_then(|keys| keys.get(*key))
            })
            .map(String::as_str)
            .collect()
    }

    pub fn is_changed(&self) -> bool {
        self.changed.is_some() && self.changed.as_ref() != self.saved.get()
    }

    pub fn save(&self, txn: &mut Transaction) -> Result<()> {
        let Some(changed) = &self.changed else {
            return Ok(());
        };
        let saved = self.saved()?;
        if changed.values != saved.values {
            save_json(txn, &self.values_path(), &changed.values)?;
        }
        if changed.grants != saved.grants {
            save_json(txn, &self.grants_path(), &changed.grants)?;
        }
        Ok(())
    }
}
