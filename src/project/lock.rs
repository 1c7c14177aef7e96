//! The first section of `mcpsmgr.lock`: what was last written to the agents' files from `mcpsmgr.toml`.
//!
//! A store knows that from its own records. The lock lets a machine without them, such as CI, see
//! that a server or a key was removed. It names no machine and holds no secret.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::packages::{LOCK_FILE, Sections};
const VERSION: u32 = 1;
const HEADER: &str = "# Written by mcpsmgr. Commit it, and do not edit it.\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    version: u32,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub servers: BTreeMap<String, Locked>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Locked {
    /// The version of the definition.
    pub digest: String,
    /// What its source gave last time, as JSON. `update` tells the team's edits by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The agents that have an entry for the server, each with a digest of that entry.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub agents: BTreeMap<String, String>,
    /// The keys of those entries, by agent, where they are not the server's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, String>,
    /// A digest of each path of one machine that the project's files had before they were imported.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub imported_paths: Vec<String>,
}

impl Locked {
    /// Whether the project's files had this path of one machine before they were imported.
    pub fn excuses(&self, path: &str) -> bool {
        self.imported_paths.contains(&path_digest(path))
    }

    pub fn excuse(&mut self, path: &str) {
        if !self.excuses(path) {
            self.imported_paths.push(path_digest(path));
        }
    }
}

fn path_digest(path: &str) -> String {
    crate::txn::files::digest(path)[..16].to_owned()
}

impl Default for Lock {
    fn default() -> Self {
        Self {
            version: VERSION,
            servers: BTreeMap::new(),
        }
    }
}

impl Lock {
    /// A lock that does not parse, as after a merge conflict, reads as empty. That makes it out of
    /// date, and `sync` writes it anew.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let text = Sections::of(text).entries;
        crate::edit::check_toml_limits(text).with_context(|| format!("cannot read {LOCK_FILE}"))?;
        let lock: Self = toml_edit::de::from_str(text).unwrap_or_default();
        ensure!(
            lock.version <= VERSION,
            "{LOCK_FILE} was written by a newer mcpsmgr; upgrade this one"
        );
        Ok(lock)
    }

    /// The text of a lock that has this in place of the first section of `earlier`.
    pub(super) fn splice(&self, earlier: &str) -> Result<String> {
        let entries = format!("{HEADER}{}", toml_edit::ser::to_string_pretty(self)?);
        let sections = Sections {
            entries: &entries,
            ..Sections::of(earlier)
        };
        Ok(sections.to_text())
    }
}

/// The first section of a lock that is kept only for its pins.
pub(super) fn empty_section() -> Result<String> {
    Lock::default().splice("")
}
