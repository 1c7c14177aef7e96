//! Keeping `mcpsmgr.lock` in step with what was written from `mcpsmgr.toml`.

use anyhow::Result;

use super::{Decision, Holds, Survey, Wanted};
use crate::agent::Agents;
use crate::project::{Layers, ListKind, Lock, ServerList, version};

/// Brings `lock` up to date for the entries that the survey has covered. An entry that is blocked
/// keeps what the lock says of it, and so does its server's version.
pub(super) fn update_lock(lock: &mut Lock, list: &ServerList, survey: &Survey, agents: &Agents) {
    let mut blocked = Vec::new();
    for slot in &survey.slots {
        if slot.site.holds != Holds::Entries || slot.site.target.scope != list.kind.scope() {
            continue;
        }
        if matches!(slot.decision, Decision::Blocked { .. }) {
            blocked.push(slot.name.as_str());
            continue;
        }
        if let Some(locked) = lock.servers.get_mut(&slot.name) {
            locked.agents.retain(|id, _| !slot.seen_for.contains(id));
            locked.keys.retain(|id, _| !slot.seen_for.contains(id));
        }
        if let Wanted::Entry(desired) = &slot.wanted
            && let Some(digest) = &desired.shared_digest
        {
            let locked = lock.servers.entry(slot.name.clone()).or_default();
            for id in &slot.agents {
                locked.agents.insert(id.clone(), digest.clone());
                let listed = list.servers.get(&slot.name);
                if let Some(key) =
                    listed.and_then(|listed| listed.definition.variants.entry_name(id))
                {
                    locked.keys.insert(id.clone(), key.to_owned());
                }
            }
        }
    }
    for (name, listed) in &list.servers {
        let is_covered = survey.request.covers(name)
            && listed
                .agents
                .iter()
                .all(|id| survey.has_read(id, list.kind.scope()));
        if is_covered && !blocked.contains(&name.as_str()) {
            lock.servers.entry(name.clone()).or_default().digest = version(&listed.definition);
        }
    }
    lock.servers.retain(|name, locked| {
        locked.agents.retain(|id, _| agents.find(id).is_some());
        if list
            .servers
            .get(name)
            .is_none_or(|listed| listed.definition.source().is_none())
        {
            locked.origin = None;
        }
        list.servers.contains_key(name) || !locked.agents.is_empty()
    });
}

/// Whether applying the survey would leave the list's lock as it is. Having no lock counts as current.
pub fn is_lock_current(
    layers: &Layers,
    kind: ListKind,
    survey: &Survey,
    agents: &Agents,
) -> Result<bool> {
    let Some(list) = layers.list(kind)? else {
        return Ok(true);
    };
    let (Some(saved), true) = (list.saved_lock()?, survey.has_read_any(kind.scope())) else {
        return Ok(true);
    };
    let mut updated = saved.clone();
    update_lock(&mut updated, list, survey, agents);
    Ok(updated == *saved)
}
