//! What we wrote to each agent file. It lives in the store, so that agents' files need no marker keys.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::agent::{Agent, Scope};
use crate::edit::{Hunk, Map};
use crate::store::{Access, Store, Transaction, files};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub file: PathBuf,
    /// Absent for a machine-wide file.
    pub project: Option<PathBuf>,
    pub entries: IndexMap<String, Written>,
    pub pristine: Option<Pristine>,
    /// Top-level keys that we added for the entries' sake.
    pub switches: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Written {
    pub agent: String,
    /// Absent while a disabled server is withheld from an agent that has no off switch.
    pub entry: Option<Map>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inline_secrets: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub guarded: bool,
    /// For the aggregator's entry, the servers that it is limited to; none for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Vec<String>>,
}

impl Written {
    pub fn is(&self, agent: &Agent, entry: &Map) -> bool {
        self.entry
            .as_ref()
            .is_some_and(|written| super::reconcile::means_the_same(agent, entry, written))
    }
}

/// How the file looked before its first server, which no editor could infer when the last one leaves.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pristine {
    pub absent: bool,
    pub missing_dirs: usize,
    /// How many keys of the path to the servers led to maps.
    pub depth: usize,
    /// The next key was there, and null.
    pub null: bool,
    /// The digest of the text that removing everything gives, and the way from it to the original spacing.
    pub spacing: Option<(String, Hunk)>,
}

/// One server in one agent's file.
#[derive(Debug, Serialize)]
pub struct Deployment {
    pub server: String,
    pub agent: String,
    pub scope: Scope,
    pub project: Option<PathBuf>,
    pub file: PathBuf,
}

const DIRECTORY: &str = "deployments";

/// A file each, so that a command's cost does not grow with the number of projects.
fn path_for(store: &Store, file: &Path) -> PathBuf {
    store
        .private(DIRECTORY)
        .join(format!("{}.json", files::digest(&file.to_string_lossy())))
}

pub fn exists(store: &Store, file: &Path) -> bool {
    path_for(store, &files::resolve_links(file)).exists()
}

/// A damaged record costs only the three-way merge: its entries are adopted afresh.
fn parse(text: Option<String>) -> Record {
    text.and_then(|text| serde_json::from_str(&text).ok())
        .unwrap_or_default()
}

impl Record {
    pub fn load(store: &Store, txn: &mut Transaction, file: &Path) -> Result<Self> {
        Ok(Self {
            file: file.to_owned(),
            ..parse(txn.read(&path_for(store, file))?)
        })
    }

    pub fn read(store: &Store, file: &Path) -> Self {
        parse(files::read_text(&path_for(store, file)).ok().flatten())
    }

    pub fn save(&self, store: &Store, txn: &mut Transaction) -> Result<()> {
        let needed = !self.entries.is_empty() || self.pristine.is_some();
        let text = needed.then(|| serde_json::to_string(self)).transpose()?;
        txn.write(&path_for(store, &self.file), text, Access::Private)
    }

    pub fn all(store: &Store) -> Result<Vec<Self>> {
        let dir = store.private(DIRECTORY);
        let load = |stem: String| files::read_text(&dir.join(stem + ".json")).map(parse);
        files::stems(&dir, "json")?.into_iter().map(load).collect()
    }
}

/// The projects that have had something deployed. With `forget`, those that are gone are dropped from the record.
pub fn projects(store: &Store, forget: &mut Transaction) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let (mut present, mut gone) = (BTreeSet::new(), BTreeSet::new());
    for Record { file, project, .. } in Record::all(store)? {
        match project {
            Some(project) if project.try_exists().is_ok_and(|exists| !exists) => {
                forget.delete(&path_for(store, &file), 0)?;
                gone.insert(project)
            }
            Some(project) => present.insert(project),
            None => false,
        };
    }
    Ok((present.into_iter().collect(), gone.into_iter().collect()))
}

/// Everything recorded, in every project.
pub fn deployments(store: &Store) -> Result<Vec<Deployment>> {
    let mut found = Vec::new();
    for Record {
        file,
        project,
        entries,
        ..
    } in Record::all(store)?
    {
        let scope = if project.is_some() {
            Scope::Project
        } else {
            Scope::Global
        };
        found.extend(
            entries
                .into_iter()
                .map(|(server, Written { agent, .. })| Deployment {
                    server,
                    agent,
                    scope,
                    project: project.clone(),
                    file: file.clone(),
                }),
        );
    }
    found.sort_by(|a, b| a.file.cmp(&b.file));
    Ok(found)
}
