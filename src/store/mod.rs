//! `~/.mcps-manager/`: servers, bundles and secrets, and the transactions that change any file.

mod bundles;
pub mod files;
mod journal;
mod kits;
mod secrets;
pub mod settings;
mod transaction;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use bundles::{Bundle, Bundles, Instructions, Prerequisite};
pub use journal::Undone;
pub use secrets::{Secret, Secrets};
pub use transaction::{Access, KeyEdit, Transaction};

use crate::edit::{Document, Format, Map};
use crate::error::unknown;
use crate::server::{Definition, ServerName};

#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

/// Every readable definition by name, and an error for each that is not.
pub struct Listing {
    pub servers: Vec<Definition>,
    pub broken: Vec<(ServerName, anyhow::Error)>,
}

impl Store {
    /// Creates nothing, but rolls back a change that a killed command left half done.
    pub fn open(root: &Path) -> Result<Self> {
        let store = Self::at(root);
        store.recover_if_needed()?;
        Ok(store)
    }

    /// A store that this process has opened before.
    pub fn at(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
        }
    }

    pub fn plugins_dir(&self) -> PathBuf {
        self.root.join("plugins")
    }

    pub fn plugin_names(&self) -> Vec<ServerName> {
        let folders = std::fs::read_dir(self.plugins_dir())
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.path().is_dir());
        folders
            .filter_map(|entry| {
                entry
                    .file_name()
                    .to_str()
                    .filter(|name| !name.starts_with('_'))?
                    .parse()
                    .ok()
            })
            .collect()
    }

    /// A plugin needs no definition file, and gets one only when it is curated, disabled or given a secret.
    fn interpret(&self, name: &ServerName, text: Option<String>) -> Result<Option<Definition>> {
        match text {
            Some(text) => parse_definition(name, text, &self.server_path(name)).map(Some),
            None => Ok(self
                .plugins_dir()
                .join(&**name)
                .is_dir()
                .then(|| Definition::plugin(name.clone()))),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Secrets and machine state, which git ignores.
    pub fn private(&self, name: &str) -> PathBuf {
        self.root.join("private").join(name)
    }

    pub fn servers_dir(&self) -> PathBuf {
        self.root.join("servers")
    }

    pub fn server_path(&self, name: &ServerName) -> PathBuf {
        self.servers_dir().join(format!("{name}.json"))
    }

    pub fn names(&self) -> Result<Vec<ServerName>> {
        let stems = files::stems(&self.servers_dir(), "json")?;
        let names: BTreeSet<ServerName> = stems
            .iter()
            .filter_map(|stem| ServerName::of_file(stem))
            .chain(self.plugin_names())
            .collect();
        Ok(names.into_iter().collect())
    }

    pub fn find(&self, name: &str) -> Result<Option<Definition>> {
        let Some(name) = ServerName::of_file(name) else {
            return Ok(None);
        };
        self.interpret(&name, files::read_text(&self.server_path(&name))?)
    }

    pub fn get(&self, name: &str) -> Result<Definition> {
        self.find(name)?.ok_or_else(|| self.not_stored(name))
    }

    pub fn not_stored(&self, name: &str) -> anyhow::Error {
        let names = self.names().unwrap_or_default();
        let fallback = "See what is stored with `mcpsmgr list`";
        unknown(
            format!("no server named `{name}` is stored"),
            name,
            names.iter().map(|name| &**name),
            fallback,
        )
    }

    pub fn list(&self) -> Result<Listing> {
        let mut listing = Listing {
            servers: Vec::new(),
            broken: Vec::new(),
        };
        for name in self.names()? {
            match self.find(&name) {
                Ok(found) => listing.servers.extend(found),
                Err(error) => listing.broken.push((name, error)),
            }
        }
        Ok(listing)
    }

    /// The definition as `txn` would leave it. The commit fails if the file changes meanwhile.
    pub fn find_in(&self, txn: &mut Transaction, name: &ServerName) -> Result<Option<Definition>> {
        self.interpret(name, txn.read(&self.server_path(name))?)
    }

    pub fn get_in(&self, txn: &mut Transaction, name: &str) -> Result<Definition> {
        let found = ServerName::of_file(name)
            .map(|name| self.find_in(txn, &name))
            .transpose()?;
        found.flatten().ok_or_else(|| self.not_stored(name))
    }

    /// Fails on a definition that could not be read back.
    pub fn save(&self, txn: &mut Transaction, definition: &Definition) -> Result<()> {
        let name = &definition.name;
        interpret_definition(name, definition.to_map()).with_context(|| {
            format!("`{name}` was not saved, because it could not be read back")
        })?;
        save_json(txn, &self.server_path(name), definition)
    }
}

/// The file's name is the server's, whatever a copied file says inside.
pub fn parse_definition(name: &ServerName, text: String, path: &Path) -> Result<Definition> {
    parse_map(text)
        .and_then(|data| interpret_definition(name, data))
        .with_context(|| format!("cannot read `{}`", path.display()))
}

fn interpret_definition(name: &ServerName, mut data: Map) -> Result<Definition> {
    data.insert("name".into(), name.to_string().into());
    let definition: Definition = from_data(data)?;
    definition.variants.all()?;
    Ok(definition)
}

fn parse_map(text: String) -> Result<Map> {
    Ok(Document::parse(text, Format::Json)?.into_data())
}

/// Deserialises with an error that names the field and, unlike serde's own, quotes no value.
pub fn from_data<T: DeserializeOwned>(data: impl Into<Value>) -> Result<T> {
    serde_path_to_error::deserialize(data.into()).map_err(|error| {
        let reason = error.inner().to_string();
        let reason = match reason.rsplit_once(", expected ") {
            Some((_, expected)) if reason.starts_with("invalid ") => format!("expected {expected}"),
            _ => reason,
        };
        match error.path().to_string().as_str() {
            "." => anyhow::anyhow!(reason),
            field => anyhow::anyhow!("`{field}`: {reason}"),
        }
    })
}

/// An absent or empty file gives the default.
pub fn load_json<T: DeserializeOwned + Default>(text: Option<String>, path: &Path) -> Result<T> {
    let load = || match text.map(parse_map).transpose()? {
        Some(data) if !data.is_empty() => from_data(data),
        _ => Ok(T::default()),
    };
    load().with_context(|| format!("cannot read `{}`", path.display()))
}

/// Users edit these files too, so one that exists keeps its comments and layout.
pub fn save_json(txn: &mut Transaction, path: &Path, value: &impl Serialize) -> Result<()> {
    let existing = txn
        .read(path)?
        .and_then(|text| Document::parse(text, Format::Json).ok());
    let text = match (existing, serde_json::to_value(value)?) {
        (Some(document), Value::Object(data)) => document.rewrite(&data)?.text().to_owned(),
        (_, data) => serde_json::to_string_pretty(&data)?,
    };
    txn.write(path, Some(text), Access::Private)
}
