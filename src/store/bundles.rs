//! `bundles.json`: which servers came from which repository.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Store, load_json, save_json};
use crate::edit::Map;
use crate::txn::{Transaction, files};

const VERSION: &str = "1";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Bundles {
    version: String,
    pub bundles: IndexMap<String, Bundle>,
    #[serde(flatten)]
    unknown: Map,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Bundle {
    pub url: String,
    pub members: Vec<String>,
    selection_mode: String,
    installed_at: String,
    updated_at: String,
    #[serde(skip_serializing_if = "Instructions::is_empty")]
    pub instructions: Instructions,
    #[serde(flatten)]
    unknown: Map,
}

/// What a manifest wants the user to read after an add. Kept so that an offline add can print it too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instructions {
    pub prerequisites: Vec<Prerequisite>,
    /// By agent id.
    pub notes: IndexMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prerequisite {
    pub kind: String,
    pub command: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Instructions {
    pub fn is_empty(&self) -> bool {
        self.prerequisites.is_empty() && self.notes.is_empty()
    }

    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let steps = self
            .prerequisites
            .iter_mut()
            .flat_map(|step| std::iter::once(&mut step.command).chain(&mut step.notes));
        steps.chain(self.notes.values_mut().flatten())
    }
}

impl Default for Bundles {
    fn default() -> Self {
        Self {
            version: VERSION.into(),
            bundles: IndexMap::new(),
            unknown: Map::new(),
        }
    }
}

impl Bundles {
    pub fn id_for(url: &str) -> String {
        format!("git:{url}")
    }

    /// GitHub ignores letter case in owners and repositories.
    pub fn find(&self, url: &str) -> Option<(&String, &Bundle)> {
        let id = Self::id_for(url);
        self.bundles.get_key_value(&id).or_else(|| {
            self.bundles
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(&id))
        })
    }

    /// Adds `members` to the repository's bundle, taking them from any other, and returns the bundle's id.
    pub fn record(&mut self, url: &str, members: &[String], instructions: &Instructions) -> String {
        let id = self
            .find(url)
            .map_or_else(|| Self::id_for(url), |(id, _)| id.clone());
        self.release(members, Some(&id));
        let now = format!("{:.3}", jiff::Timestamp::now());
        let fresh = || Bundle {
            url: url.into(),
            selection_mode: "all".into(),
            installed_at: now.clone(),
            ..Bundle::default()
        };
        let bundle = self.bundles.entry(id.clone()).or_insert_with(fresh);
        let new: Vec<String> = members
            .iter()
            .filter(|name| !bundle.members.contains(name))
            .cloned()
            .collect();
        if !new.is_empty() || bundle.instructions != *instructions {
            bundle.members.extend(new);
            (bundle.instructions, bundle.updated_at) = (instructions.clone(), now);
        }
        id
    }

    /// Drops `members` from every bundle but `except`, and any bundle that this empties.
    pub fn release(&mut self, members: &[String], except: Option<&str>) {
        self.bundles.retain(|id, bundle| {
            let before = bundle.members.len();
            bundle
                .members
                .retain(|name| Some(id.as_str()) == except || !members.contains(name));
            before == 0 || !bundle.members.is_empty()
        });
    }
}

impl Store {
    fn bundles_path(&self) -> PathBuf {
        self.root.join("bundles.json")
    }

    fn parse_bundles(&self, text: Option<String>) -> Result<Bundles> {
        let path = self.bundles_path();
        let bundles: Bundles = load_json(text, &path)?;
        ensure!(
            bundles.version == VERSION,
            "`{}` has version {}, and only {VERSION} is known",
            path.display(),
            bundles.version
        );
        Ok(bundles)
    }

    pub fn bundles(&self) -> Result<Bundles> {
        self.parse_bundles(files::read_text(&self.bundles_path())?)
    }

    pub fn change_bundles<T>(
        &self,
        txn: &mut Transaction,
        change: impl FnOnce(&mut Bundles) -> T,
    ) -> Result<T> {
        let before = self.parse_bundles(txn.read(&self.bundles_path())?)?;
        let mut after = before.clone();
        let outcome = change(&mut after);
        if after != before {
            save_json(txn, &self.bundles_path(), &after)?;
        }
        Ok(outcome)
    }
}
