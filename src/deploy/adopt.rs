//! Taking over an entry that somebody else wrote. That is done without asking only when the server
//! would start the same way afterwards, so no argument and no value is ever dropped.

use indexmap::IndexMap;
use serde_json::Value;

use crate::agent::{self, Agent, Inherits, Scope};
use crate::context::Platform;
use crate::edit::Map;
use crate::model::{
    Config, Launch, LocalLaunch, OwnReferences, Protocol, RemoteLaunch, Template, Transport,
    scalar_text, template,
};
use crate::project::Server;

/// The usual keys for where a server starts, and for where its variables are kept.
const PLACE_KEYS: [&str; 2] = ["cwd", "envFile"];

pub enum Adoption {
    /// The entry becomes this: ours, with whatever else it held.
    Possible(Map),
    /// It is not the same server, or not with the same values, in these fields.
    Differs(Vec<String>),
}

/// The launches that a hand-written entry for the server may have: with its references, and with the
/// stored values in their place.
fn real_launches(server: &Server, agent: &Agent) -> Option<[Launch; 2]> {
    let config = server.definition.variants.for_agent(&agent.id).ok()?;
    let launch = config.with_own_text(&config.launch.effective());
    let filled = launch.fill(|name, _| Some(server.secret(name)?.value()?.to_owned()));
    Some([launch, filled].map(agent::unwrap))
}

/// The launch that the agent's entry for the server comes down to, with its stored values in place.
pub fn real_launch(server: &Server, agent: &Agent) -> Option<Launch> {
    real_launches(server, agent).map(|[_, filled]| filled)
}

/// Whether `found`, read from one of the agent's entries, starts exactly the server.
pub fn starts_alike(server: &Server, agent: &Agent, found: &Config) -> bool {
    let found = agent::launch_meaning(agent, &found.with_own_text(&found.launch));
    real_launches(server, agent)
        .into_iter()
        .flatten()
        .any(|real| {
            // An agent without references has no entry for a variable that its servers inherit.
            let as_written =
                || agent::meaning(agent, &encode(agent, &real)?).map(|config| config.launch);
            agent::launch_meaning(agent, &real) == found
                || (!real.is_remote() && as_written().as_ref() == Some(&found))
        })
}

fn encode(agent: &Agent, launch: &Launch) -> Option<Map> {
    agent::encode_launch(
        agent.target(Scope::Global),
        launch,
        &OwnReferences::new(),
        Platform::Linux,
    )
}

/// `launches` are the forms in which an entry would be the wanted server.
pub fn adopt(agent: &Agent, launches: &[Launch], current: &Map, wanted: &Map) -> Adoption {
    let mut entry = wanted.clone();
    let mut differing = keep_other_keys(agent, current, &mut entry);
    // A lone off switch has no launch to compare.
    if current
        .keys()
        .any(|key| agent::is_launch_key(key, Some(agent)))
    {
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
    for (key, value) in current
        .iter()
        .filter(|(key, _)| !agent::is_launch_key(key, Some(agent)))
    {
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

/// Whether the values are equal, or are one number in two spellings, such as `90.0` and `"90"`.
pub(super) fn is_same_value(a: &Value, b: &Value) -> bool {
    let number = |value: &Value| scalar_text(value)?.parse::<f64>().ok();
    a == b || ((a.is_number() || b.is_number()) && number(a) == number(b))
}

/// Adds to `entry` what the current launch has beyond the server's, and returns the fields in which
/// the two differ or that `entry` has no place for.
fn keep_launch(agent: &Agent, launches: &[Launch], current: &Map, entry: &mut Map) -> Vec<String> {
    let Some(Config {
        launch: found,
        options,
    }) = agent::meaning(agent, current)
    else {
        return vec!["command".into()];
    };
    let launches: Vec<Launch> = launches
        .iter()
        .map(|launch| agent::launch_meaning(agent, launch))
        .collect();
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
    // A launch key that means nothing where it stands has no place in our entry, unless we have it too.
    for (key, value) in &options.native {
        let is_place = PLACE_KEYS.contains(&key.as_str()) && !found.is_remote();
        if agent::is_launch_key(key, Some(agent)) && !is_place && entry.get(key) != Some(value) {
            differing.push(key.clone());
        }
    }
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
    differing.extend(keep_surroundings(agent, &found, matched, current, entry));
    differing
}

/// Keeps the directory, the file of variables and the sign-in that only the current entry has. Returns
/// them instead if `entry` starts the launcher, which would not apply them.
fn keep_surroundings(
    agent: &Agent,
    found: &Launch,
    matched: &Launch,
    current: &Map,
    entry: &mut Map,
) -> Vec<String> {
    let mut kept = Map::new();
    let is_set = match matched {
        Launch::Local(local) => [local.cwd.is_some(), local.env_file.is_some()],
        Launch::Remote(_) => [true, true],
    };
    let keys = [&agent.stdio.cwd, &agent.stdio.env_file];
    for ((own_key, common_key), is_set) in keys.into_iter().zip(PLACE_KEYS).zip(is_set) {
        let key = own_key.as_deref().unwrap_or(common_key);
        if let Some(value) = current
            .get(key)
            .filter(|value| !is_set && entry.get(key) != Some(value))
        {
            kept.insert(key.to_owned(), value.clone());
        }
    }
    if let (Some(key), Some(found), Some(matched)) = (
        agent::oauth_key(current),
        found.as_remote(),
        matched.as_remote(),
    ) && !found.oauth.is_empty()
        && matched.oauth.is_empty()
    {
        kept.insert(key.to_owned(), current[key].clone());
    }
    if kept.is_empty() {
        return Vec::new();
    }
    let is_direct = agent::meaning(agent, entry)
        .is_some_and(|ours| differences(agent, found, &ours.launch).is_empty());
    if !is_direct {
        return kept.keys().cloned().collect();
    }
    entry.extend(kept);
    Vec::new()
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
            if expected.env_file.is_some() && found.env_file != expected.env_file {
                fields.push("envFile".into());
            }
        }
        (Launch::Remote(found), Launch::Remote(expected)) => {
            if found.url != expected.url {
                fields.push("url".into());
            }
            if !found.oauth.is_empty()
                && !expected.oauth.is_empty()
                && found.oauth != expected.oauth
            {
                fields.push("oauth".into());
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
    encode(agent, &launch)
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
