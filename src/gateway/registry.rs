//! The servers that are mounted, and what is derived from all of them together.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use super::{Index, Options, Upstream, lock};

pub type Upstreams = BTreeMap<String, Arc<Upstream>>;

#[derive(Default)]
pub struct Registry {
    mounted: Mutex<Mounted>,
    /// Servers that a management tool added, which are served whatever the selection says.
    added: Mutex<Vec<String>>,
    /// The variables that any server refers to, found when the first one starts.
    variables: Mutex<Option<Arc<HashSet<String>>>>,
}

#[derive(Default)]
struct Mounted {
    upstreams: Upstreams,
    /// Built on demand after any catalog changes.
    index: Option<Arc<Index>>,
}

impl Registry {
    pub(super) fn upstreams(&self) -> Vec<Arc<Upstream>> {
        lock(&self.mounted).upstreams.values().cloned().collect()
    }

    pub(super) fn upstream(&self, name: &str) -> Option<Arc<Upstream>> {
        lock(&self.mounted).upstreams.get(name).cloned()
    }

    /// The upstream of a gateway that stands for one server.
    pub(super) fn first(&self) -> Option<Arc<Upstream>> {
        lock(&self.mounted).upstreams.values().next().cloned()
    }

    pub(super) fn by_name(&self) -> Upstreams {
        lock(&self.mounted).upstreams.clone()
    }

    /// Returns those that were mounted before.
    pub(super) fn replace(&self, upstreams: Upstreams) -> Upstreams {
        let next = Mounted {
            upstreams,
            index: None,
        };
        std::mem::replace(&mut *lock(&self.mounted), next).upstreams
    }

    pub(super) fn remove(&self, name: &str) {
        let mut mounted = lock(&self.mounted);
        mounted.upstreams.remove(name);
        mounted.index = None;
    }

    pub(super) fn index(&self, options: &Options) -> Arc<Index> {
        let mounted = &mut *lock(&self.mounted);
        mounted
            .index
            .get_or_insert_with(|| Arc::new(Index::build(mounted.upstreams.values(), options)))
            .clone()
    }

    /// To be called when a catalog has changed.
    pub(super) fn forget_index(&self) {
        lock(&self.mounted).index = None;
    }

    /// Serves these servers from the next reload on, whatever the selection says.
    pub fn also_serve(&self, names: impl IntoIterator<Item = String>) {
        lock(&self.added).extend(names);
    }

    pub(super) fn added(&self) -> Vec<String> {
        lock(&self.added).clone()
    }

    pub(super) fn variables(&self, find: impl FnOnce() -> HashSet<String>) -> Arc<HashSet<String>> {
        lock(&self.variables)
            .get_or_insert_with(|| Arc::new(find()))
            .clone()
    }

    /// To be called when any definition may have changed, mounted or not.
    pub(super) fn forget_variables(&self) {
        *lock(&self.variables) = None;
    }
}
