//! What we wrote to each agent file. It lives in the store, so that agents' files need no marker keys.
//!
//! There is a record for each file, so that a command's cost does not grow with the number of
//! projects. A project's records are kept under its id, and so follow it when it moves.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::prompts::AddedPrompts;
use super::{Holds, Site};
use crate::agent::{self, Agent, Scope, Style};
use crate::edit::{Hunk, Map};
use crate::project::Layers;
use crate::txn::{Access, Transaction, files};

pub(super) const RECORDS_DIR: &str = "deployments";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The agent's file, from the project's root if it is in the project.
    pub file: PathBuf,
    /// The project's root, in a record that version 0.5.0 kept by path.
    #[serde(skip_serializing)]
    pub project: Option<PathBuf>,
    /// The checkout that the file is in. It is absent for a file that all of them share.
    #[serde(skip_serializing_if = "is_default")]
    pub worktree: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_off_list: bool,
    /// For an agent's personal layer, the key path that the entries were written under.
    #[serde(skip_serializing_if = "is_default")]
    pub section: Vec<String>,
    pub entries: IndexMap<String, Written>,
    pub pristine: Option<Pristine>,
    /// Top-level keys that we added for the entries' sake.
    pub switches: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub prompts: AddedPrompts,
    /// We put the file in `.git/info/exclude`.
    #[serde(skip_serializing_if = "is_default")]
    pub is_excluded: bool,
}

/// Why an entry is in a file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// The user deployed it by name, or we adopted it.
    Deployed,
    /// `mcpsmgr.toml` listed it.
    Listed,
    /// The user's personal layer asked for it.
    Local,
}

/// One entry that we wrote.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Written {
    /// The agent whose spelling it has.
    pub agent: String,
    /// Other agents that read the same file, and that it is for too.
    #[serde(skip_serializing_if = "is_default")]
    pub also_for: Vec<String>,
    /// Its key in the file, where that is not the server's name.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// `import` took it in, and a refresh leaves its spelling alone.
    #[serde(skip_serializing_if = "is_default")]
    pub is_imported: bool,
    /// Absent while a disabled server is withheld from an agent that has no off switch.
    pub entry: Option<Map>,
    /// Absent in a record of version 0.5.0.
    pub cause: Option<Cause>,
    /// The entry holds something of the user's personal layer.
    #[serde(skip_serializing_if = "is_default")]
    pub is_personal: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub inline_secrets: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub portable: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub guarded: bool,
    /// For the gateway's entry, the servers that it is limited to. No servers means no limit.
    #[serde(skip_serializing_if = "is_default")]
    pub gateway: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub gateway_mode: crate::model::GatewayMode,
    /// The git branch on which the entry was last seen.
    #[serde(skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    /// Digests of what we wrote before, which other branches may still have.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier: Vec<String>,
}

impl Written {
    pub fn agents(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.agent).chain(&self.also_for)
    }

    pub fn is_for(&self, agent: &str) -> bool {
        self.agents().any(|id| id == agent)
    }

    pub fn style(&self) -> Style {
        if self.portable {
            Style::Portable
        } else if self.inline_secrets {
            Style::Inline
        } else {
            Style::Hidden
        }
    }
}

/// How the file looked before its first server, which no editor could infer when the last one leaves.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pristine {
    pub absent: bool,
    pub missing_dirs: usize,
    /// How many keys of the path to the servers were there.
    pub depth: usize,
    /// The next key was there, and null.
    pub null: bool,
    /// The digest of the text that removing everything gives, and the way from it to the original spacing.
    pub spacing: Option<(String, Hunk)>,
}

/// A short hash of what an entry means to the agent.
pub fn entry_digest(agent: &Agent, entry: &Map) -> String {
    let meaning = agent::meaning(agent, entry).map_or_else(|| entry.clone(), Map::from);
    files::digest_data(meaning.into())[..16].to_owned()
}

/// A damaged record costs only the three-way merge: its entries are adopted afresh.
pub(super) fn parse_record(text: &str) -> Record {
    serde_json::from_str(text).unwrap_or_default()
}

/// Where the record of one agent file is kept.
#[derive(Clone, PartialEq)]
pub struct RecordPlace {
    pub path: PathBuf,
    /// Where version 0.5.0 kept it, if that is elsewhere.
    former_path: Option<PathBuf>,
    blank: Record,
}

impl RecordPlace {
    /// `file` has its links resolved.
    pub fn of(layers: &Layers, site: Site, file: &Path) -> Self {
        let worktree = layers.checkout().map(|checkout| checkout.worktree.as_str());
        Self::in_worktree(layers, site, file, worktree.unwrap_or_default())
    }

    /// The place that the same file's record has in any of the project's checkouts.
    pub fn in_worktree(layers: &Layers, site: Site, file: &Path, worktree: &str) -> Self {
        let by_path = record_path(&layers.store.private_dir(), &file.to_string_lossy());
        let mut blank = Record {
            file: file.to_owned(),
            is_off_list: site.holds == Holds::OffList,
            ..Record::default()
        };
        let (false, Some(personal)) = (site.is_machine_wide(), layers.personal()) else {
            return Self {
                path: by_path,
                former_path: None,
                blank,
            };
        };
        let is_in_checkout = site.target.scope == Scope::Project;
        if is_in_checkout {
            blank.worktree = Some(worktree.to_owned());
            blank.file = file
                .strip_prefix(&layers.context.project)
                .unwrap_or(file)
                .to_owned();
        }
        let key = serde_json::json!([
            blank.worktree,
            blank.is_off_list,
            blank.file.to_string_lossy()
        ]);
        Self {
            path: record_path(&personal.dir, &key.to_string()),
            former_path: (is_in_checkout && !blank.is_off_list).then_some(by_path),
            blank,
        }
    }

    /// Returns `None` when we have written nothing to the file.
    pub fn read(&self) -> Option<Record> {
        let mut paths = std::iter::once(&self.path).chain(&self.former_path);
        let text = paths.find_map(|path| files::read_text(path).ok().flatten())?;
        Some(Record {
            file: self.blank.file.clone(),
            worktree: self.blank.worktree.clone(),
            ..parse_record(&text)
        })
    }

    pub fn read_or_blank(&self) -> Record {
        self.read().unwrap_or_else(|| self.blank.clone())
    }

    pub fn save(&self, txn: &mut Transaction, record: &Record) -> Result<()> {
        if let Some(former_path) = &self.former_path {
            txn.delete(former_path, 0)?;
        }
        if record.entries.is_empty() && record.pristine.is_none() && !record.is_excluded {
            return txn.delete(&self.path, 0);
        }
        txn.write(&self.path, serde_json::to_string(record)?, Access::Private)
    }
}

fn record_path(parent: &Path, key: &str) -> PathBuf {
    parent.join(RECORDS_DIR).join(files::digest(key) + ".json")
}
