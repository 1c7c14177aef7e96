//! Giving each entry's server a name that is safe, and that no other server has.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::Found;
use crate::agent::{self, GATEWAY_ENTRY, Scope, Target};
use crate::model::{Launch, ServerName, identity};
use crate::project::{Layers, View};

/// An agent's id, a scope, and a name or key there.
type InFile = (String, Scope, String);

fn in_file(target: Target, word: &str) -> InFile {
    (target.agent.id.clone(), target.scope, word.to_owned())
}

/// Names are compared without regard to letter case, since each becomes a file's name.
pub(super) struct Namer<'l> {
    layers: &'l Layers,
    /// Each name that a layer has or that has been given, by its lower case.
    spellings: HashMap<String, ServerName>,
    /// The launch of the first entry that has been given each name.
    launches: HashMap<ServerName, Launch>,
    /// For each name in a file, the key of the entry that has it.
    holders: HashMap<InFile, String>,
    /// The entries, by key, whose servers have their names already.
    settled: HashSet<InFile>,
}

impl<'l> Namer<'l> {
    pub(super) fn new(layers: &'l Layers) -> Result<Self> {
        // A list that does not parse is reported by the work that needs it.
        let names = layers
            .names(View::PROJECT)
            .or_else(|_| layers.library.names())?;
        Ok(Self {
            layers,
            spellings: names
                .into_iter()
                .map(|name| (name.to_lowercase(), name))
                .collect(),
            launches: HashMap::new(),
            holders: HashMap::new(),
            settled: HashSet::new(),
        })
    }

    /// Notes that the target's entry under `key` goes by `name`, which no other entry there can then get.
    pub(super) fn reserve(&mut self, target: Target, name: &str, key: &str) {
        self.holders
            .entry(in_file(target, name))
            .or_insert_with(|| key.to_owned());
    }

    pub(super) fn settle(&mut self, target: Target, key: &str) {
        self.settled.insert(in_file(target, key));
    }

    /// The entries whose keys are good names come first, so that they keep them.
    pub(super) fn name_all(&mut self, found: &mut [Found]) {
        let (plain, odd): (Vec<_>, Vec<_>) = found
            .iter_mut()
            .partition(|entry| *entry.name == *entry.key);
        for entry in plain.into_iter().chain(odd) {
            if !self.settled.contains(&in_file(entry.target, &entry.key)) {
                let name = self.name_for(entry);
                self.reserve(entry.target, &name, &entry.key);
                entry.rename(name);
            }
            self.spellings
                .entry(entry.name.to_lowercase())
                .or_insert_with(|| entry.name.clone());
            self.launches
                .entry(entry.name.clone())
                .or_insert_with(|| entry.config.launch.clone());
        }
    }

    fn name_for(&self, entry: &Found) -> ServerName {
        // The TypeScript mcpsmgr stored names that we would not give.
        let stored =
            ServerName::of_file(&entry.key).filter(|name| self.layers.library.contains(name));
        let mut candidates = stored.into_iter().chain(ServerName::candidates(&entry.key));
        candidates
            .find_map(|candidate| self.fitting(candidate, entry))
            .expect("the candidates never end, and only so many names are taken")
    }

    /// The name, in the spelling that is in use, if the entry can have it.
    fn fitting(&self, candidate: ServerName, entry: &Found) -> Option<ServerName> {
        let known = self.spellings.get(&candidate.to_lowercase());
        let is_stored = self.layers.library.contains(&candidate) && *candidate == *entry.key;
        let name = known.filter(|_| !is_stored).cloned().unwrap_or(candidate);
        let holder = self.holders.get(&in_file(entry.target, &name));
        let is_own_key = *name == *entry.key;
        let is_free_in_file = holder.is_none_or(|key| *key == entry.key);
        let fits = *name != *GATEWAY_ENTRY
            && is_free_in_file
            && (is_own_key || known.is_none() || self.is_server_of(&name, entry));
        fits.then_some(name)
    }

    fn is_server_of(&self, name: &ServerName, entry: &Found) -> bool {
        let agent = &entry.target.agent.id;
        let launch = match self.layers.find(name, View::of(entry.target.scope)) {
            Ok(Some(server))
                if server.definition.variants.entry_name(agent) == Some(&entry.key) =>
            {
                return true;
            }
            Ok(Some(server)) => Some(agent::unwrap(server.definition.launch().effective())),
            _ => self.launches.get(name).cloned(),
        };
        launch.is_some_and(|launch| fingerprint(&launch) == fingerprint(&entry.config.launch))
    }
}

/// Equal for two launches of one server: the same package or program, or the same address.
pub(super) fn fingerprint(launch: &Launch) -> String {
    match launch {
        Launch::Remote(remote) => {
            let address = remote.url.split(['?', '#']).next().unwrap_or_default();
            address.trim_end_matches('/').to_lowercase()
        }
        Launch::Local(_) => identity::of(launch),
    }
}
