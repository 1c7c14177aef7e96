//! Taking over an entry that somebody else wrote. That is done without asking only when the server
//! would start the same way afterwards, so no argument and no value is ever dropped.

use indexmap::IndexMap;
use serde_json::Value;

use crate::agent::{self, Agent, Inherits, Scope};
use crate::context::Platform;
use crate::edit::Map;
use crate::model::{Launch, LocalLaunch, Protocol, RemoteLaunch, Template, Transport, template};
use crate::project::Server;

pub enum Adoption {
    /// The entry becomes this: ours, with whatever else it held.
    Possible(Map),
    /// It is not the same server, or not with the same values, in these fields.
    Differs(Vec<String>),
}

/// The launch that the agent's entry for the server comes down to, with its stored values in place.
pub fn real_launch(server: &Server, agent: &Agent) -> Option<Launch> {
    let launch = server.definition.variants.for_agent(&agent.id).ok()?.launch;
    let filled = launch
        .effective()
        .fill(|name, _| Some(server.secret(name)?.value()?.to_owned()));
    Some(agent::unwrap(filled))
}

/// Whether `found`, read from one of the agent's entries, is exactly the server.
pub fn starts_alike(server: &Server, agent: &Agent, found: &Launch) -> bool {
    real_launch(server, agent).is_some_and(|real| {
        differences(agent, found, &real).is_empty()
            && extra_settings(found, &real).is_empty()
            && cwd(found) == cwd(&real)
    })
}

/// `launches` are the forms in which an entry would be the wanted server.
pub fn adopt(agent: &Agent, launches: &[Launch], current: &Map, wanted: &Map) -> Adoption {
    let mut entry = wanted.clone();
    let mut differing = keep_other_keys(agent, current, &mut entry);
    // A lone off switch has no launch to compare.
    if current.keys().any(|key| agent::is_launch_key(key)) {
        differing.extend(keep_launch(agent, launches, current, &mut entry));
    }
    if differing.is_empty() {
        Adoption::Possible(entry)
    } else {
        Adoption::Differs(differing)
    }
}

/// Copies the keys that are no part of the launch, and returns those that `entry` has another value for.
fn keep_other_keys(agent: &Agent, current: &Map, entry: &mut Map) -> Vec<String> {
    let mut differing = Vec::new();
    for (key, value) in current.iter().filter(|(key, _)| !agent::is_launch_key(key)) {
        let is_off_switch = agent
            .options
            .off
            .as_ref()
            .is_some_and(|off| off.contains_key(key));
        match entry.get(key) {
            // goose must have `enabled`, and the user's word for it beats ours.
            ours if ours.is_none() || ours == agent.stdio.fixed.get(key) => {
                entry.insert(key.clone(), value.clone());
            }
            Some(ours) if !is_same_value(ours, value) && !is_off_switch => {
                differing.push(key.clone())
            }
            _ => {}
        }
    }
    differing
}

fn is_same_value(a: &Value, b: &Value) -> bool {
    a == b || (a.is_number() && a.as_f64() == b.as_f64())
}

/// Adds to `entry` what the current launch has beyond the server's, and returns the fields in which
/// the two differ or that `entry` has no place for.
fn keep_launch(agent: &Agent, launches: &[Launch], current: &Map, entry: &mut Map) -> Vec<String> {
    let Ok(found) = agent::decode(current, Some(agent)).map(|config| config.launch) else {
        return vec!["command".into()];
    };
    let comparisons = launches
        .iter()
        .map(|launch| (launch, differences(agent, &found, launch)));
    let Some((matched, mut differing)) = comparisons.rev().min_by_key(|(_, fields)| fields.len())
    else {
        return vec!["command".into()];
    };
    // Without a `type` the protocol is only our guess.
    if current.contains_key("type")
        && found.is_remote()
        && matched.is_remote()
        && found.transport() != matched.transport()
    {
        differing.push("type".into());
    }
    differing.extend(agent::unread_keys(current, &found));
    if !differing.is_empty() {
        return differing;
    }

    let extra = extra_settings(&found, matched);
    let transport = agent::transport_of(entry, Some(agent)).unwrap_or(Transport::Stdio);
    if !extra.is_empty() {
        match spell_settings(agent, transport.protocol(), &extra) {
            Some(spelled) if found.is_remote() == transport.protocol().is_some() => {
                unite(entry, spelled, agent)
            }
            _ => differing.extend(extra.into_keys()),
        }
    }
    if let (Some(directory), None) = (current.get("cwd"), cwd(matched)) {
        // The launcher starts its server in the project's root, wherever it was started itself.
        let is_direct = agent::decode(entry, Some(agent))
            .is_ok_and(|ours| differences(agent, &found, &ours.launch).is_empty());
        if is_direct {
            entry.insert("cwd".into(), directory.clone());
        } else {
            differing.push("cwd".into());
        }
    }
    differing
}

fn cwd(launch: &Launch) -> Option<&Template> {
    launch.as_local()?.cwd.as_ref()
}

/// Headers' names ignore letter case, and variables' names do not.
fn setting<'a>(launch: &'a Launch, name: &str) -> Option<&'a Template> {
    match launch {
        Launch::Local(local) => local.env.get(name),
        Launch::Remote(remote) => {
            let mut headers = remote.headers.iter();
            headers
                .find(|(header, _)| header.eq_ignore_ascii_case(name))
                .map(|(_, value)| value)
        }
    }
}

/// The fields of `expected` that `found` lacks or has another value for.
fn differences(agent: &Agent, found: &Launch, expected: &Launch) -> Vec<String> {
    let mut fields = Vec::new();
    match (found, expected) {
        (Launch::Local(found), Launch::Local(expected)) => {
            if found.command != expected.command {
                fields.push("command".into());
            }
            if found.args != expected.args {
                fields.push("args".into());
            }
            if expected.cwd.is_some() && found.cwd != expected.cwd {
                fields.push("cwd".into());
            }
        }
        (Launch::Remote(found), Launch::Remote(expected)) => {
            if found.url != expected.url {
                fields.push("url".into());
            }
        }
        _ => return vec!["command".into(), "args".into(), "url".into()],
    }
    for (name, value) in expected.settings() {
        let is_inherited = !expected.is_remote()
            && agent.variables.inherits == Inherits::All
            && template::sole_reference(value) == Some(name);
        match setting(found, name) {
            Some(own) if own == value => {}
            None if is_inherited => {}
            _ => fields.push(name.clone()),
        }
    }
    fields
}

/// The variables or headers that only `found` has.
fn extra_settings(found: &Launch, expected: &Launch) -> IndexMap<String, Template> {
    let mut extra = found.settings().clone();
    extra.retain(|name, _| setting(expected, name).is_none());
    extra
}

/// An entry that has `settings` in the agent's spelling, around a launch that does not matter.
fn spell_settings(
    agent: &Agent,
    protocol: Option<Protocol>,
    settings: &IndexMap<String, Template>,
) -> Option<Map> {
    let mut launch = match protocol {
        Some(protocol) => Launch::Remote(RemoteLaunch::new(protocol, "http://unused")),
        None => Launch::Local(LocalLaunch::new("unused", ["unused"])),
    };
    launch.settings_mut().clone_from(settings);
    agent::encode_launch(agent.target(Scope::Global), &launch, Platform::Linux)
}

/// Adds the variables and headers of `extra` to `entry`.
fn unite(entry: &mut Map, extra: Map, agent: &Agent) {
    for (key, value) in extra {
        if key == agent.stdio.args {
            continue;
        }
        match (entry.entry(key).or_insert_with(|| value.clone()), value) {
            (Value::Object(ours), Value::Object(more)) => ours.extend(more),
            (Value::Array(ours), Value::Array(more)) => {
                for item in more {
                    if !ours.contains(&item) {
                        ours.push(item);
                    }
                }
            }
            _ => {}
        }
    }
}
