//! Telling whether we wrote the entry that is in a file, and as what.
//!
//! Our record of the file usually knows. But git replaces files behind its back: after a pull, on
//! another branch, in a new worktree. Then the lock or another record may vouch for the entry.

use anyhow::Result;

use super::adopt::real_launch;
use super::agent_file::AgentFile;
use super::decide::Recorded;
use super::record::{Written, entry_digest};
use super::{Site, Slot};
use crate::agent::{self, Agent, Scope, means_the_same};
use crate::edit::Map;
use crate::model::{self, Config, Launch, template};
use crate::project::{Layers, ListKind, Locked, version};

/// An owned form of [`Recorded`].
pub enum Authorship {
    WrittenAs(Map),
    Foreign(Vec<Launch>),
    Unverifiable,
}

impl Authorship {
    pub fn as_recorded(&self) -> Recorded<'_> {
        match self {
            Self::WrittenAs(entry) => Recorded::As(entry),
            Self::Foreign(launches) => Recorded::Foreign(launches),
            Self::Unverifiable => Recorded::Unverifiable,
        }
    }
}

/// What the lock says of a server, for a site that the project's list governs.
pub fn locked<'l>(layers: &'l Layers, site: Site, name: &str) -> Result<Option<&'l Locked>> {
    if site != Site::entries(site.target.agent.target(Scope::Project)) {
        return Ok(None);
    }
    let Some(list) = layers.list(ListKind::Team)? else {
        return Ok(None);
    };
    Ok(list.saved_lock()?.and_then(|lock| lock.servers.get(name)))
}

/// The keys of an entry that mean something to its agent alone.
fn native_keys(agent: &Agent, entry: &Map) -> Map {
    agent::decode(entry, Some(agent))
        .map(|config| config.options.native)
        .unwrap_or_default()
}

/// The keys of an entry that say how to reach its server.
pub fn launch_part(agent: &Agent, entry: &Map) -> Map {
    let native = native_keys(agent, entry);
    let oauth_key = agent::oauth_key(entry);
    let mut part = entry.clone();
    part.retain(|key, _| {
        !native.contains_key(key)
            && (agent::is_launch_key(key, Some(agent)) || oauth_key == Some(key))
    });
    part
}

/// The part of an entry that becomes ours when it is claimed. The rest counts as added by hand: the
/// agent's own keys that the definition lacks, and switches and lists that say nothing yet.
pub fn claimed_part(agent: &Agent, current: &Map, wanted: Option<&Map>) -> Map {
    let Ok(Config { launch, options }) = agent::decode(current, Some(agent)) else {
        return current.clone();
    };
    let signs_in = launch
        .as_remote()
        .is_some_and(|remote| !remote.oauth.is_empty());
    let mut ours = current.clone();
    ours.retain(|key, value| {
        let is_idle = (value.is_boolean() && options.enabled.is_none()) || agent::is_empty(value);
        let is_launch = agent::is_launch_key(key, Some(agent));
        wanted.is_some_and(|wanted| wanted.contains_key(key))
            || (signs_in && agent::oauth_key(current) == Some(key))
            || (!options.native.contains_key(key) && (is_launch || !is_idle))
    });
    ours
}

/// `file` holds `current`, and `written` is our record of the entry.
pub fn authorship(
    layers: &Layers,
    slot: &Slot,
    file: &AgentFile,
    current: &Map,
    written: Option<&Written>,
) -> Result<Authorship> {
    let agent = slot.site.target.agent;
    let as_written = written.and_then(|written| written.entry.as_ref());
    if let Some(entry) = as_written
        && means_the_same(agent, current, entry)
    {
        return Ok(Authorship::WrittenAs(claimed_part(
            agent,
            current,
            Some(entry),
        )));
    }

    let digest = entry_digest(agent, current);
    let locked = locked(layers, slot.site, &slot.name)?;
    let locked_digest = locked.and_then(|locked| locked.agents.get(&agent.id));
    let is_vouched_for = locked_digest == Some(&digest)
        || written.is_some_and(|written| is_from_another_branch(layers, written, &digest))
        || is_from_another_worktree(layers, file, &slot.name, &digest);
    if is_vouched_for {
        return Ok(Authorship::WrittenAs(current.clone()));
    }
    if let Some(entry) = as_written {
        return Ok(Authorship::WrittenAs(entry.clone()));
    }
    if let (Some(locked), Some(_), Some(server)) = (locked, locked_digest, &slot.server)
        && locked.digest != version(&server.definition)
    {
        return Ok(Authorship::Unverifiable);
    }
    Ok(Authorship::Foreign(equivalent_launches(
        layers, slot, current,
    )))
}

fn is_from_another_branch(layers: &Layers, written: &Written, digest: &str) -> bool {
    written.earlier.iter().any(|earlier| earlier == digest) && written.branch != layers.branch()
}

fn is_from_another_worktree(layers: &Layers, file: &AgentFile, name: &str, digest: &str) -> bool {
    let mut written = file
        .records_in_other_worktrees(layers)
        .iter()
        .filter_map(|record| record.entries.get(name));
    written.any(|written| {
        written.earlier.iter().any(|earlier| earlier == digest)
            || written
                .entry
                .as_ref()
                .is_some_and(|entry| entry_digest(file.site.target.agent, entry) == digest)
    })
}

/// The forms in which somebody else's entry would be the slot's server.
fn equivalent_launches(layers: &Layers, slot: &Slot, current: &Map) -> Vec<Launch> {
    let agent = slot.site.target.agent;
    let mut launches = Vec::new();
    if let Some(desired) = slot.wanted.desired()
        && let Ok(wanted) = agent::decode(&desired.rendered.entry, Some(agent))
    {
        launches.push(wanted.launch);
    }
    if let Some(real) = slot
        .server
        .as_ref()
        .and_then(|server| real_launch(server, agent))
    {
        // The TypeScript mcpsmgr wrote `${NAME}` for every agent, and people copy that too. To an agent
        // with another syntax it is text, which only a shell can have been meant to get.
        launches.push(real.map_strings(|slot, text| match slot {
            model::Slot::Script => text.to_owned(),
            _ => template::escape(&template::plain(text)),
        }));
        launches.push(real);
    }

    // An entry that has mcpsmgr start the server is the server, whatever path it has for mcpsmgr.
    if let Ok(found) = agent::decode(current, Some(agent)).map(|config| config.launch)
        && agent::named_store(&found).is_none_or(|store| store == layers.context.store)
    {
        let is_our_gateway = slot.server.is_none() && agent::served_by(&found).is_some();
        if is_our_gateway || agent::launched_server(&found) == Some(&slot.name) {
            let mut bare = found;
            bare.settings_mut().clear();
            launches.push(bare);
        }
    }
    launches
}
