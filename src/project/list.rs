//! `mcpsmgr.toml`: a list of servers without their secrets, and the agents that get them.
//!
//! A project's list is the team's. It comes with the clone, so it is not trusted. The store may have
//! one too, for the machine-wide files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use once_cell::unsync::OnceCell;
use serde::Deserialize;
use serde_json::{Value, json};

use super::listed::canonical_ids;
use super::{Listed, Lock, share};
use crate::agent::{GATEWAY_ENTRY, Scope};
use crate::edit::{self, Document, Format, Map};
use crate::error::advise;
use crate::model::{Definition, GatewayMode, Origin, ServerName};
use crate::packages::LOCK_FILE;
use crate::store::from_data;
use crate::txn::{Access, Transaction, files};

pub const LIST_FILE: &str = "mcpsmgr.toml";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ListKind {
    /// The project's list.
    Team,
    /// The store's list, for the machine-wide files.
    Machine,
}

impl ListKind {
    /// The list that governs files of this scope.
    pub fn of(scope: Scope) -> Self {
        match scope {
            Scope::Project | Scope::Local => Self::Team,
            Scope::Global => Self::Machine,
        }
    }

    pub fn scope(self) -> Scope {
        match self {
            Self::Team => Scope::Project,
            Self::Machine => Scope::Global,
        }
    }

    /// What the output calls the list.
    pub fn label(self) -> &'static str {
        match self {
            Self::Team => LIST_FILE,
            Self::Machine => "the machine-wide list",
        }
    }

    /// What a command needs after it to be about this list.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Team => "",
            Self::Machine => " --global",
        }
    }

    fn header(self) -> &'static str {
        match self {
            Self::Team => {
                "# This project's MCP servers. `mcpsmgr sync` writes them to the agents' files.\n"
            }
            Self::Machine => {
                "# My machine-wide MCP servers. `mcpsmgr sync --global` writes them to the agents' files.\n"
            }
        }
    }
}

pub struct ServerList {
    pub kind: ListKind,
    pub agents: Vec<String>,
    /// Every entry is to work without mcpsmgr.
    pub portable: bool,
    pub servers: IndexMap<String, Listed>,
    /// The agents that get one entry for the gateway, each with the servers that it is limited to.
    /// No servers means no limit.
    pub gateways: IndexMap<String, Vec<String>>,
    /// The modes of those entries, by agent.
    pub gateway_modes: IndexMap<String, GatewayMode>,
    pub path: PathBuf,
    document: Document,
    /// The text on the disk, which `init --force` does not start from.
    saved_text: Option<String>,
    /// The file's meaning as it was read, so that what did not change keeps its spelling.
    read_as: Map,
    saved_lock: OnceCell<Option<Lock>>,
    changed_lock: Option<Lock>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileLayout {
    #[serde(default)]
    agents: Vec<String>,
    #[serde(default)]
    portable: bool,
    #[serde(default)]
    gateway: IndexMap<String, Vec<String>>,
    #[serde(default)]
    gateway_mode: IndexMap<String, GatewayMode>,
    #[serde(default)]
    servers: IndexMap<String, Map>,
}

fn push_if_absent(names: &mut Vec<String>, name: &str) {
    if !names.iter().any(|known| known == name) {
        names.push(name.to_owned());
    }
}

impl ServerList {
    /// The list in `dir`, if there is one.
    pub(super) fn read(dir: &Path, kind: ListKind) -> Result<Option<Self>> {
        let path = dir.join(LIST_FILE);
        let Some(text) = files::read_text(&path)? else {
            return Ok(None);
        };
        let mut list = Self::parse(text.clone(), &path, kind)
            .with_context(|| format!("cannot read `{}`", path.display()))?;
        list.saved_text = Some(text);
        Ok(Some(list))
    }

    /// A list without servers, to stand in place of whatever `dir` has.
    pub(super) fn start(dir: &Path, kind: ListKind) -> Result<Self> {
        let path = dir.join(LIST_FILE);
        let mut list = Self::parse(format!("{}agents = []\n", kind.header()), &path, kind)?;
        list.saved_text = files::read_text(&path)?;
        list.changed_lock = Some(Lock::default());
        Ok(list)
    }

    fn parse(text: String, path: &Path, kind: ListKind) -> Result<Self> {
        let document = Document::parse(text, Format::Toml)?;
        let layout: FileLayout = from_data(document.data().clone())?;
        let agents = canonical_ids(&layout.agents);
        let mut servers = IndexMap::new();
        for (name, fields) in layout.servers {
            let listed = Listed::parse(&name, fields, &agents)
                .with_context(|| format!("in `servers.{name}`"))?;
            servers.insert(name, listed);
        }
        let mut list = Self {
            kind,
            agents,
            portable: layout.portable,
            servers,
            gateways: layout.gateway,
            gateway_modes: layout.gateway_mode,
            path: path.to_owned(),
            document,
            saved_text: None,
            read_as: Map::new(),
            saved_lock: OnceCell::new(),
            changed_lock: None,
        };
        list.read_as = list.to_map();
        Ok(list)
    }

    fn to_map(&self) -> Map {
        let mut map = Map::from_iter([("agents".to_owned(), json!(self.agents))]);
        if self.portable {
            map.insert("portable".into(), true.into());
        }
        if !self.gateways.is_empty() {
            map.insert("gateway".into(), json!(self.gateways));
        }
        let mut modes = self.gateway_modes.clone();
        modes.retain(|agent, mode| {
            *mode != GatewayMode::Direct && self.gateways.contains_key(agent)
        });
        if !modes.is_empty() {
            map.insert("gateway_mode".into(), json!(modes));
        }
        if !self.servers.is_empty() {
            let servers = self
                .servers
                .iter()
                .map(|(name, listed)| (name, listed.to_map(&self.agents)));
            map.insert("servers".into(), servers.collect());
        }
        map
    }

    /// The id of every agent that the list mentions.
    pub fn mentioned_agents(&self) -> Vec<String> {
        let mut ids = self.agents.clone();
        let by_server = self.servers.values().flat_map(|listed| &listed.agents);
        for id in by_server.chain(self.gateways.keys()) {
            push_if_absent(&mut ids, id);
        }
        ids
    }

    /// Whether the agent gets the server through its gateway entry.
    pub fn is_behind_gateway(&self, name: &str, agent: &str) -> bool {
        self.gateways
            .get(agent)
            .is_some_and(|only| only.is_empty() || only.iter().any(|served| served == name))
    }

    /// Sets a server's definition, which has been made shareable. Its agents stay.
    pub fn put(&mut self, mut definition: Definition, secrets: Vec<String>) -> Result<()> {
        let name = definition.name.to_string();
        ensure!(
            !share::has_secret_among_own_keys(&definition)?,
            "`{name}` has a secret among its `native` keys or `ownReferences`, which cannot go into {LIST_FILE}"
        );
        if let Some(origin) = definition.origin.take()
            && let Some(lock) = self.lock_mut()?
        {
            lock.servers.entry(name.clone()).or_default().origin =
                Some(serde_json::to_string(&origin)?);
        }
        let earlier = self.servers.get(&name);
        let listed = Listed {
            definition,
            secrets,
            agents: earlier
                .map(|listed| listed.agents.clone())
                .unwrap_or_default(),
            portable: earlier.is_some_and(|listed| listed.portable),
        };
        Listed::parse(&name, listed.to_map(&self.agents), &self.agents).with_context(|| {
            format!("`{name}` was not listed, because it could not be read back")
        })?;
        self.servers.insert(name, listed);
        Ok(())
    }

    /// Gives a listed server to an agent, through its gateway if it has one.
    pub fn include(&mut self, name: &str, agent: &str) {
        let Some(listed) = self.servers.get_mut(name) else {
            return;
        };
        let is_new = !listed.is_for(agent);
        push_if_absent(&mut listed.agents, agent);
        push_if_absent(&mut self.agents, agent);
        if let Some(only) = self.gateways.get_mut(agent)
            && !only.is_empty()
            && is_new
        {
            push_if_absent(only, name);
        }
    }

    /// Takes a server, or the gateway, from an agent. A server that no agent gets leaves the list.
    pub fn exclude(&mut self, name: &str, agent: &str) {
        if name == GATEWAY_ENTRY && self.gateways.shift_remove(agent).is_some() {
            return;
        }
        if self.is_behind_gateway(name, agent) {
            let mut served: Vec<String> = self.servers.keys().cloned().collect();
            served.retain(|other| {
                other != name
                    && self.servers[other].is_for(agent)
                    && self.is_behind_gateway(other, agent)
            });
            if served.is_empty() {
                self.gateways.shift_remove(agent);
            } else {
                self.gateways.insert(agent.to_owned(), served);
            }
        }
        if let Some(listed) = self.servers.get_mut(name) {
            listed.agents.retain(|id| id != agent);
            if listed.agents.is_empty() {
                self.servers.shift_remove(name);
            }
        }
    }

    /// Gives a server another name, in the same place.
    pub fn rename(&mut self, from: &str, to: &ServerName) {
        let Some((index, _, mut listed)) = self.servers.shift_remove_full(from) else {
            return;
        };
        listed.definition.name = to.clone();
        self.servers.shift_insert(index, to.to_string(), listed);
        for served in self
            .gateways
            .values_mut()
            .flatten()
            .filter(|served| *served == from)
        {
            *served = to.to_string();
        }
    }

    /// Each server whose table differs from the file's, with the old table and the new.
    pub fn changed_servers(&self) -> Vec<(String, Option<Map>, Option<Map>)> {
        let now = self.to_map();
        let before = servers_of(&self.read_as);
        let after = servers_of(&now);
        let gone = before.keys().filter(|name| !after.contains_key(*name));
        let mut changed = Vec::new();
        for name in after.keys().chain(gone) {
            let old = before
                .get(name)
                .map(|table| with_agents(table, &self.read_as));
            let new = after.get(name).map(|table| with_agents(table, &now));
            if old != new {
                changed.push((name.clone(), old, new));
            }
        }
        changed
    }

    pub fn is_changed(&self) -> bool {
        self.saved_text.as_deref() != Some(self.document.text()) || self.to_map() != self.read_as
    }

    /// The file as it would be saved.
    pub fn to_text(&self) -> Result<String> {
        let mut data = self.document.data().clone();
        apply_difference(&mut data, &mut Vec::new(), &self.read_as, &self.to_map())?;
        let edited = self
            .document
            .rewrite(&data)
            .with_context(|| format!("cannot edit `{LIST_FILE}`"))?;
        Ok(edited.into_text())
    }

    pub fn lock_path(&self) -> PathBuf {
        self.path.with_file_name(LOCK_FILE)
    }

    /// The lock as it is on the disk.
    pub fn saved_lock(&self) -> Result<Option<&Lock>> {
        let saved = self.saved_lock.get_or_try_init(|| {
            let text = files::read_text(&self.lock_path())?;
            text.as_deref().map(Lock::parse).transpose()
        })?;
        Ok(saved.as_ref())
    }

    /// Returns `None` when the list has no lock. Only [`Self::start_lock`] makes one.
    pub fn lock_mut(&mut self) -> Result<Option<&mut Lock>> {
        if self.changed_lock.is_none() {
            self.changed_lock = self.saved_lock()?.cloned();
        }
        Ok(self.changed_lock.as_mut())
    }

    pub fn set_lock(&mut self, lock: Lock) {
        self.changed_lock = Some(lock);
    }

    pub fn has_lock(&self) -> Result<bool> {
        Ok(self.changed_lock.is_some() || self.saved_lock()?.is_some())
    }

    pub fn start_lock(&mut self) -> Result<()> {
        if self.lock_mut()?.is_none() {
            self.changed_lock = Some(Lock::default());
        }
        Ok(())
    }

    pub fn is_lock_changed(&self) -> Result<bool> {
        Ok(self.changed_lock.is_some() && self.changed_lock.as_ref() != self.saved_lock()?)
    }

    /// What the server's source gave last time, as the lock has it.
    pub(super) fn origin_of(&self, name: &str) -> Result<Option<Origin>> {
        let lock = match &self.changed_lock {
            Some(changed) => Some(changed),
            None => self.saved_lock()?,
        };
        let text = lock.and_then(|lock| lock.servers.get(name)?.origin.as_deref());
        Ok(text.and_then(|text| serde_json::from_str(text).ok()))
    }

    pub(super) fn save(&self, txn: &mut Transaction) -> Result<()> {
        if self.is_changed() {
            txn.based_on(&self.path, self.saved_text.as_deref())?;
            self.write(txn, &self.path, self.to_text()?)?;
        }
        if let Some(lock) = &self.changed_lock
            && self.is_lock_changed()?
        {
            let earlier = txn.read(&self.lock_path())?.unwrap_or_default();
            self.write(txn, &self.lock_path(), lock.splice(&earlier)?)?;
        }
        Ok(())
    }

    /// A clone could have made either file a link to one of the user's own.
    pub(super) fn write(&self, txn: &mut Transaction, path: &Path, text: String) -> Result<()> {
        let root = self.path.parent().unwrap_or(&self.path);
        let real = files::resolve_links(path);
        let is_inside = real.starts_with(root) && !real.starts_with(root.join(".git"));
        if self.kind == ListKind::Team && !is_inside {
            return Err(advise(
                format!(
                    "`{}` is a link that leads outside the project",
                    path.display()
                ),
                "Replace the link with a file",
            ));
        }
        txn.write(path, text, Access::Shared)
    }
}

fn servers_of(list: &Map) -> Map {
    list.get("servers")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default()
}

/// A server's table with its agents spelled out. Adding an agent to the list changes how the other
/// servers' agents are written, and not what they mean.
fn with_agents(table: &Value, list: &Map) -> Map {
    let mut table = table.as_object().cloned().unwrap_or_default();
    let mut agents = table
        .shift_remove("agents")
        .unwrap_or_else(|| list["agents"].clone());
    if let Value::Array(ids) = &mut agents {
        ids.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
    }
    table.insert("agents".into(), agents);
    table
}

/// Changes in `data` just those keys that differ between `old` and `new`.
fn apply_difference(data: &mut Map, path: &mut Vec<String>, old: &Map, new: &Map) -> Result<()> {
    let gone = old.keys().filter(|key| !new.contains_key(*key));
    for key in new.keys().chain(gone) {
        path.push(key.clone());
        match (old.get(key), new.get(key)) {
            (Some(Value::Object(old)), Some(Value::Object(new))) => {
                apply_difference(data, path, old, new)?
            }
            (old, new) if old != new => edit::put(data, path, new.cloned())?,
            _ => {}
        }
        path.pop();
    }
    Ok(())
}
