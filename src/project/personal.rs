//! The user's own layer for one project: `private/projects/<id>/` in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use indexmap::IndexMap;
use once_cell::unsync::OnceCell;
use serde::{Deserialize, Serialize};

use super::version;
use crate::error::advise;
use crate::model::{Definition, ServerName, credentials};
use crate::packages::Pins;
use crate::store::{Library, Secret, Secrets, Store, read_json};
use crate::txn::{Access, Transaction, files};

/// The key of a switch that is for every agent.
pub const ALL_AGENTS: &str = "*";
const ACCEPTED_FILE: &str = "accepted.json";
const STATE_FILE: &str = "project.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersonalState {
    /// Where each of the project's worktrees was last seen, by its name.
    pub checkouts: BTreeMap<String, PathBuf>,
    /// Where the last checkout that has since gone was. The project may only have been moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_root: Option<PathBuf>,
    /// For each server of `mcpsmgr.toml`, every version that the user has accepted.
    pub accepted: BTreeMap<String, Vec<String>>,
    /// For each server of `mcpsmgr.toml` that has been locked, the pins that the user has accepted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub accepted_pins: BTreeMap<String, AcceptedPins>,
    /// For each server of `mcpsmgr.toml`, the last version at which the stored server was the same.
    pub matched_store: BTreeMap<String, String>,
    /// For each server of `mcpsmgr.toml` that has stored values here, where its last version sent them.
    pub listed_destinations: BTreeMap<String, String>,
    /// The servers that `--local` was used on.
    pub local: BTreeMap<String, LocalMarks>,
    /// Whether a server is on here, by server and then by agent or [`ALL_AGENTS`].
    pub switches: BTreeMap<String, BTreeMap<String, bool>>,
    /// The stored servers that the user has defined from this project's files, or deployed with an `envFile` there.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub installed: BTreeSet<String>,
    /// For each server, the keys whose values in the store are not for this project.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub not_from_store: BTreeMap<String, BTreeSet<String>>,
    /// The servers that have OAuth tokens of their own here.
    pub own_sign_in: BTreeSet<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AcceptedPins {
    pub digests: BTreeSet<String>,
    /// The ids of the last one's trees, to compare the next with.
    pub last_trees: Vec<String>,
}

/// What `--local` was used for, of one server. None of it may show in a file that others get.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalMarks {
    /// The agents that get the server for this user alone.
    pub agents: Vec<String>,
    /// The personal layer's definition was made with `--local`.
    pub has_version: bool,
    /// The keys of the values that were given with `--local`.
    pub values: BTreeSet<String>,
}

/// What version 0.5.0 noted of a server in `mcpsmgr.toml`, in a file for each project path.
#[derive(Deserialize)]
struct AcceptedByPath {
    digest: String,
    /// The stored server was the same one, and shared its secrets with the project's.
    linked: bool,
}

pub struct Personal {
    pub dir: PathBuf,
    /// The definitions that are in effect here.
    pub library: Library,
    /// The project's own definitions for which one that was made with `--local` stands in. The
    /// project's files still follow these.
    pub set_aside: Library,
    pub secrets: Secrets,
    pub state: PersonalState,
    pub(super) pins: OnceCell<Pins>,
    /// The versions that version 0.5.0 let have the stored server's secrets, by server.
    pub(super) linked_before_upgrade: BTreeMap<String, String>,
    /// The listed definitions that this command has accepted.
    newly_accepted: Vec<Definition>,
    /// The files of version 0.5.0 that were read into `state`.
    superseded: Vec<PathBuf>,
    saved: PersonalState,
    exists: bool,
}

impl Personal {
    pub(super) fn dir_of(store: &Store, id: &str) -> PathBuf {
        store.private("projects").join(id)
    }

    pub(super) fn open(store: &Store, id: &str) -> Result<Self> {
        let dir = Self::dir_of(store, id);
        let path = dir.join(STATE_FILE);
        let text = files::read_text(&path)?;
        let state: PersonalState = match &text {
            Some(text) => serde_json::from_str(text)
                .map_err(|error| advise(
                    format!("`{}` is damaged: {error}", path.display()),
                    "Restore it, or put `{}` in it; the project then keeps its own servers and values, and forgets its switches and what you accepted",
                ))?,
            None => PersonalState::default(),
        };
        Ok(Self {
            library: Library::new(&dir),
            set_aside: Library::new(&dir.join("set-aside")),
            secrets: Secrets::new(&dir),
            dir,
            pins: OnceCell::new(),
            saved: state.clone(),
            state,
            linked_before_upgrade: BTreeMap::new(),
            superseded: Vec::new(),
            newly_accepted: Vec::new(),
            exists: text.is_some(),
        })
    }

    /// The ids of all the projects that the store knows.
    pub(super) fn ids(store: &Store) -> Vec<String> {
        let Ok(entries) = std::fs::read_dir(store.private("projects")) else {
            return Vec::new();
        };
        let mut ids: Vec<String> = entries
            .flatten()
            .filter(|entry| entry.path().join(STATE_FILE).exists())
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        ids.sort();
        ids
    }

    /// Takes in what version 0.5.0 noted as accepted in the project at `root`.
    pub(super) fn read_acceptance_by_path(&mut self, store: &Store, root: &Path) -> Result<()> {
        let name = files::digest(&root.to_string_lossy()) + ".json";
        let path = store.private("projects").join(name);
        let Some(text) = files::read_text(&path)? else {
            return Ok(());
        };
        let noted: BTreeMap<String, AcceptedByPath> =
            serde_json::from_str(&text).unwrap_or_default();
        for (name, AcceptedByPath { digest, linked }) in noted {
            // Reading alone is no change, so both copies of the state get it.
            for state in [&mut self.state, &mut self.saved] {
                state.accept(&name, &digest);
                if linked {
                    state
                        .matched_store
                        .entry(name.clone())
                        .or_insert(digest.clone());
                }
            }
            if linked {
                self.linked_before_upgrade.insert(name, digest);
            }
        }
        self.superseded.push(path);
        Ok(())
    }

    /// Notes that the user has seen this version of a listed server.
    pub(super) fn accept(&mut self, definition: &Definition) {
        let listed_version = version(definition);
        if !self.state.has_accepted(&definition.name, &listed_version) {
            self.state.accept(&definition.name, &listed_version);
            self.newly_accepted.push(definition.clone());
        }
    }

    /// The newest version of each listed server that the user has accepted, to compare the next one
    /// with. A damaged file costs only that comparison.
    pub fn last_accepted(&self) -> IndexMap<String, Definition> {
        read_json(&self.dir.join(ACCEPTED_FILE)).unwrap_or_default()
    }

    /// Whether the store has anything for this project yet.
    pub fn exists(&self) -> bool {
        self.exists
    }

    pub fn state_path(&self) -> PathBuf {
        self.dir.join(STATE_FILE)
    }

    /// The state as it was read.
    pub fn saved_state(&self) -> &PersonalState {
        &self.saved
    }

    /// Whether the user has a definition, a value, a switch or a local entry for the name here.
    pub fn has_anything_for(&self, name: &str) -> bool {
        self.library.contains(name)
            || self.secrets.keys(name).is_ok_and(|keys| !keys.is_empty())
            || self.state.local.contains_key(name)
            || self.state.switches.contains_key(name)
    }

    /// Whether the definition that is in effect was made with `--local`.
    pub fn has_local_version(&self, name: &str) -> bool {
        self.state.marks(name).has_version && self.library.contains(name)
    }

    /// The library that has the project's own definition of the name, if it has one that others may get.
    pub fn shareable_library(&self, name: &str) -> &Library {
        if self.has_local_version(name) {
            &self.set_aside
        } else {
            &self.library
        }
    }

    pub fn shareable_library_mut(&mut self, name: &str) -> &mut Library {
        if self.has_local_version(name) {
            &mut self.set_aside
        } else {
            &mut self.library
        }
    }

    /// Saves a definition that was made with `--local`. The project's own one is set aside for it.
    pub fn put_local_version(&mut self, definition: Definition) -> Result<()> {
        let name = &definition.name;
        if !self.has_local_version(name)
            && let Ok(Some(own)) = self.library.find(name)
        {
            self.set_aside.put(own)?;
        }
        self.state.marks_mut(name).has_version = true;
        self.library.put(definition)
    }

    /// Notes that the value under `key` is about to be given with `--local`. The project's own one is
    /// set aside for it.
    pub fn mark_local_value(&mut self, name: &str, key: &str) -> Result<()> {
        if self.state.marks_mut(name).values.insert(key.to_owned()) {
            self.secrets
                .copy_key(name, key, &Secret::set_aside_key(key))?;
        }
        Ok(())
    }

    /// Makes a value that was given with `--local` the project's own.
    pub fn unmark_local_value(&mut self, name: &str, key: &str) -> Result<()> {
        if self.state.marks(name).values.contains(key) {
            self.state.marks_mut(name).values.remove(key);
            self.secrets.remove(name, &Secret::set_aside_key(key))?;
        }
        Ok(())
    }

    /// Deletes a value that was given with `--local`, and brings back what was set aside for it.
    pub fn drop_local_value(&mut self, name: &str, key: &str) -> Result<()> {
        self.secrets
            .copy_key(name, &Secret::set_aside_key(key), key)?;
        self.unmark_local_value(name, key)
    }

    /// Whether there is both something that was made with `--local`, and a definition or a value that
    /// the project had of its own before that.
    pub fn has_own_beside_local(&self, name: &str) -> Result<bool> {
        let local_keys = &self.state.marks(name).values;
        let has_own_value = self
            .secrets
            .keys(name)?
            .iter()
            .any(|key| !local_keys.contains(key));
        let has_own = has_own_value || self.shareable_library(name).contains(name);
        Ok(has_own && (self.has_local_version(name) || !local_keys.is_empty()))
    }

    /// Drops what was made with `--local`, and brings back what was set aside for it.
    pub fn restore_set_aside(&mut self, name: &ServerName) -> Result<()> {
        for key in self.state.marks(name).values.clone() {
            self.drop_local_value(name, &key)?;
        }
        if let Some(own) = self.set_aside.find(name)? {
            self.set_aside.remove(name);
            self.library.put(own)?;
        } else if self.has_local_version(name) {
            self.library.remove(name);
        }
        self.state.switches.remove(&**name);
        *self.state.marks_mut(name) = LocalMarks::default();
        self.drop_stale_marks(name)
    }

    /// Drops the marks of what is no longer there.
    pub fn drop_stale_marks(&mut self, name: &str) -> Result<()> {
        let keys = self.secrets.keys(name)?;
        let Some(marks) = self.state.local.get_mut(name) else {
            return Ok(());
        };
        marks.has_version &= self.library.contains(name);
        marks.values.retain(|key| keys.contains(key));
        if *marks == LocalMarks::default() && !self.state.own_sign_in.contains(name) {
            self.state.local.remove(name);
        }
        Ok(())
    }

    pub(super) fn is_changed(&self) -> bool {
        self.state != self.saved
            || !self.library.changes().is_empty()
            || !self.set_aside.changes().is_empty()
            || self.secrets.is_changed()
    }

    pub(super) fn save(&self, txn: &mut Transaction) -> Result<()> {
        if !self.is_changed() {
            return Ok(());
        }
        self.library.save(txn)?;
        self.set_aside.save(txn)?;
        self.secrets.save(txn)?;
        if !self.newly_accepted.is_empty() {
            let mut accepted = self.last_accepted();
            for definition in &self.newly_accepted {
                // A copy of a literal secret would outlive its removal from the list.
                let name = &definition.name;
                let variants = definition
                    .variants
                    .map(|config| credentials::extract(config, name, &mut IndexMap::new()))?;
                accepted.insert(
                    name.to_string(),
                    Definition {
                        variants,
                        ..definition.clone()
                    },
                );
            }
            txn.write(
                &self.dir.join(ACCEPTED_FILE),
                serde_json::to_string(&accepted)?,
                Access::Private,
            )?;
        }
        for path in &self.superseded {
            txn.delete(path, 0)?;
        }
        txn.write(
            &self.state_path(),
            serde_json::to_string(&self.state)?,
            Access::Private,
        )
    }
}

impl PersonalState {
    /// Where one of the project's checkouts is, or last was.
    pub fn root(&self) -> PathBuf {
        let root = self.checkouts.values().next().or(self.lost_root.as_ref());
        root.cloned().unwrap_or_default()
    }

    pub fn accept(&mut self, server: &str, version: &str) {
        if !self.has_accepted(server, version) {
            let versions = self.accepted.entry(server.to_owned()).or_default();
            versions.push(version.to_owned());
        }
    }

    pub fn has_accepted(&self, server: &str, version: &str) -> bool {
        self.accepted
            .get(server)
            .is_some_and(|versions| versions.iter().any(|known| known == version))
    }

    /// Whether the user has let the server load what it needs from this project's files.
    pub fn is_set_up(&self, server: &str) -> bool {
        self.accepted.contains_key(server)
            || self.local.contains_key(server)
            || self.installed.contains(server)
    }

    pub fn marks(&self, server: &str) -> &LocalMarks {
        static NONE: LazyLock<LocalMarks> = LazyLock::new(LocalMarks::default);
        self.local.get(server).unwrap_or(&NONE)
    }

    /// From now on the server counts as one that `--local` was used on.
    pub fn marks_mut(&mut self, server: &str) -> &mut LocalMarks {
        self.local.entry(server.to_owned()).or_default()
    }

    /// Makes the server count as one that `--local` was used on, without any particular mark.
    pub fn mark_as_local(&mut self, server: &str) {
        self.local.entry(server.to_owned()).or_default();
    }

    /// Whether any agent gets the server for this user alone.
    pub fn has_local_entries(&self, server: &str) -> bool {
        !self.marks(server).agents.is_empty()
    }

    /// Whether the agent gets the server for this user alone.
    pub fn is_local_for(&self, server: &str, agent: &str) -> bool {
        self.marks(server).agents.iter().any(|id| id == agent)
    }

    /// Drops a server's marks, switches and sign-in.
    pub fn forget(&mut self, name: &str) {
        self.local.remove(name);
        self.switches.remove(name);
        self.own_sign_in.remove(name);
        self.not_from_store.remove(name);
    }

    /// Gives a server's marks, switches and sign-in to another name.
    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(marks) = self.local.remove(from) {
            self.local.insert(to.to_owned(), marks);
        }
        if let Some(switches) = self.switches.remove(from) {
            self.switches.insert(to.to_owned(), switches);
        }
        if let Some(keys) = self.not_from_store.remove(from) {
            self.not_from_store.insert(to.to_owned(), keys);
        }
        if self.own_sign_in.remove(from) {
            self.own_sign_in.insert(to.to_owned());
        }
    }
}
