//! Private values, each scoped to one server.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Store, Transaction, files, load_json, save_json};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Secret {
    Value(String),
    /// Prints the value at each launch. Only `secret set` makes one: no file or tool can.
    Command {
        command: Vec<String>,
    },
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Secrets(IndexMap<String, IndexMap<String, Secret>>);

impl Secret {
    fn value(&self) -> &str {
        if let Self::Value(value) = self {
            value
        } else {
            ""
        }
    }
}

impl Secrets {
    pub fn find(&self, server: &str, name: &str) -> Option<&Secret> {
        self.0.get(server)?.get(name)
    }

    /// Empty for a command, whose value is known only at launch.
    pub fn get(&self, server: &str, name: &str) -> Option<&str> {
        self.find(server, name).map(Secret::value)
    }

    /// The key of a value that only one agent's launcher uses.
    pub fn key_for_agent(name: &str, agent: &str) -> String {
        format!("{name}@{agent}")
    }

    pub fn names(&self, server: &str) -> impl Iterator<Item = &str> {
        self.0
            .get(server)
            .into_iter()
            .flat_map(|values| values.keys().map(String::as_str))
    }

    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Every value, for masking.
    pub fn values(&self) -> Vec<String> {
        self.0
            .values()
            .flat_map(IndexMap::values)
            .map(Secret::value)
            .filter(|value| !value.is_empty())
            .map(str::to_owned)
            .collect()
    }

    pub fn set(&mut self, server: &str, name: &str, value: &str) {
        self.put(server, name, Secret::Value(value.to_owned()));
    }

    pub fn put(&mut self, server: &str, name: &str, secret: Secret) {
        self.0
            .entry(server.to_owned())
            .or_default()
            .insert(name.to_owned(), secret);
    }

    pub fn remove(&mut self, server: &str, name: &str) -> bool {
        let removed = self
            .0
            .get_mut(server)
            .is_some_and(|values| values.shift_remove(name).is_some());
        self.0.retain(|_, values| !values.is_empty());
        removed
    }

    pub fn forget(&mut self, server: &str) {
        self.0.shift_remove(server);
    }
}

impl Store {
    pub fn secrets_path(&self) -> PathBuf {
        self.private("secrets.json")
    }

    /// Where a server's OAuth tokens are kept.
    pub fn tokens_path(&self, server: &str) -> PathBuf {
        self.private("oauth").join(format!("{server}.json"))
    }

    pub fn secrets(&self) -> Result<Secrets> {
        load_json(
            files::read_text(&self.secrets_path())?,
            &self.secrets_path(),
        )
    }

    pub fn secrets_in(&self, txn: &mut Transaction) -> Result<Secrets> {
        load_json(txn.read(&self.secrets_path())?, &self.secrets_path())
    }

    pub fn save_secrets(&self, txn: &mut Transaction, secrets: &Secrets) -> Result<()> {
        if self.secrets_in(txn)? == *secrets {
            Ok(())
        } else {
            save_json(txn, &self.secrets_path(), secrets)
        }
    }
}
