//! Deciding what becomes of an entry that is already in an agent's file. No I/O.

use serde_json::Value;

use crate::agent::{self, Agent, LOCAL_KEYS, REMOTE_KEYS};
use crate::context::Platform;
use crate::edit::Map;
use crate::server::merge::{Winner, three_way};
use crate::server::{Config, Definition, Transport, identity};

pub struct Outcome {
    /// What the entry becomes, if the change goes ahead.
    pub entry: Map,
    /// The managed fields that were changed by hand.
    pub edited: Vec<String>,
    /// The entry is some other server's.
    pub foreign: bool,
}

impl Outcome {
    pub fn plain(entry: Map) -> Self {
        Self {
            entry,
            edited: Vec::new(),
            foreign: false,
        }
    }
}

/// A key that an entry means the same without.
fn says_nothing(key: &str, value: &Value) -> bool {
    match value {
        Value::Array(items) => key == "args" && items.is_empty(),
        Value::Object(map) => map.is_empty() && agent::is_launch_key(key),
        _ => false,
    }
}

/// Whether rewriting `current` as `wanted` would be for looks alone.
pub fn means_the_same(agent: &Agent, current: &Map, wanted: &Map) -> bool {
    let is_idle_type = |key: &str, value: &Value| {
        key == "type"
            && value == "stdio"
            && !agent.merges_layers
            && !agent.stdio.fixed.contains_key(key)
    };
    let within = |a: &Map, b: &Map| {
        a.iter().all(|(key, value)| {
            b.get(key).map_or(
                says_nothing(key, value) || is_idle_type(key, value),
                |other| other == value,
            )
        })
    };
    within(current, wanted) && within(wanted, current)
}

/// For an entry that we wrote as `base`.
pub fn merge(base: &Map, current: &Map, wanted: &Map) -> Outcome {
    if current == wanted {
        return Outcome::plain(wanted.clone());
    }
    let mut current = current.clone();
    current.extend(
        base.iter()
            .filter(|(key, value)| says_nothing(key, value) && !current.contains_key(*key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect::<Vec<_>>(),
    );
    let merged = three_way(base, &current, wanted, Winner::Wanted);
    let mut outcome = Outcome {
        entry: merged.map,
        edited: merged.edited,
        foreign: false,
    };
    // A hand-added `env` beside a new `url` would stop Codex from starting.
    let is_local = agent::transport_of(wanted, None) == Some(Transport::Stdio);
    let misplaced: &[&[&str]] = if is_local { &REMOTE_KEYS } else { &LOCAL_KEYS };
    for key in misplaced.concat() {
        let switched = agent::transport_of(base, None)
            .is_some_and(|was| (was == Transport::Stdio) != is_local);
        if switched && !wanted.contains_key(key) && outcome.entry.shift_remove(key).is_some() {
            outcome.edited.push(key.to_owned());
        }
    }
    outcome
}

/// Whether an entry is recognisably this server, in any variant and any shape the original wrote.
pub fn is_same_server(definition: &Definition, found: &Config) -> bool {
    let earlier = definition
        .as_resolved()
        .into_iter()
        .flat_map(|resolved| resolved.all().unwrap_or_default());
    let mut variants = definition
        .variants
        .all()
        .unwrap_or_default()
        .into_iter()
        .chain(earlier);
    let identity = identity::of(found);
    agent::launched_server(found) == Some(&definition.name)
        || variants.any(|variant| identity::of(&agent::unwrap(variant.effective())) == identity)
}

/// For an entry with no record. Its launch is replaced; whatever else it holds was added by hand, and stays.
pub fn adopt(agent: &Agent, definition: &Definition, current: &Map, wanted: &Map) -> Outcome {
    let found = agent::decode(current, Some(agent)).ok();
    let is_partial = !current.keys().any(|key| agent::is_launch_key(key));
    if !is_partial
        && !found
            .as_ref()
            .is_some_and(|found| is_same_server(definition, found))
    {
        return Outcome {
            entry: wanted.clone(),
            edited: Vec::new(),
            foreign: true,
        };
    }
    let mut entry = wanted.clone();
    for (key, value) in current.iter().filter(|(key, _)| !agent::is_launch_key(key)) {
        // goose must have `enabled`, and the user's word for it beats ours.
        if agent.stdio.fixed.get(key) == entry.get(key) || !entry.contains_key(key) {
            entry.insert(key.clone(), value.clone());
        }
    }
    let mut outcome = Outcome::plain(entry);

    let (found, variants) = (
        found.unwrap_or_default(),
        definition.variants.all().unwrap_or_default(),
    );
    let references = definition.variants.references().unwrap_or_default();
    let transport = agent::transport_of(wanted, Some(agent)).unwrap_or_default();
    let mut extra = if transport == Transport::Stdio {
        Config::stdio("-", ["-"])
    } else {
        Config::remote(transport, "http://-")
    };
    for (name, value) in &found.env {
        if !references.contains_key(name)
            && variants
                .iter()
                .all(|variant| !variant.env.contains_key(name))
        {
            extra.env.insert(name.clone(), value.clone());
        }
    }
    for (name, value) in &found.headers {
        let is_ours = |variant: &Config| {
            variant
                .effective()
                .headers
                .keys()
                .any(|ours| ours.eq_ignore_ascii_case(name))
        };
        if !variants.iter().any(is_ours) {
            extra.headers.insert(name.clone(), value.clone());
        }
    }
    let (fitting, stranded) = if extra.is_remote() {
        (&extra.headers, &extra.env)
    } else {
        (&extra.env, &extra.headers)
    };
    outcome.edited.extend(stranded.keys().cloned());
    match agent::encode_launch(agent.target(true), &extra, Platform::Linux) {
        Some(spelled) => unite(&mut outcome.entry, spelled, agent),
        None => outcome.edited.extend(fitting.keys().cloned()),
    }
    if let Some((key, cwd)) = agent
        .stdio
        .cwd
        .as_ref()
        .zip(current.get("cwd"))
        .filter(|_| transport == Transport::Stdio)
    {
        outcome
            .entry
            .entry(key)
            .or_insert_with(|| Value::clone(cwd));
    }
    outcome
}

/// Adds the variables and headers of `extra` to `entry`.
fn unite(entry: &mut Map, extra: Map, agent: &Agent) {
    for (key, value) in extra
        .into_iter()
        .filter(|(key, _)| *key != agent.stdio.args)
    {
        match (entry.entry(key).or_insert_with(|| value.clone()), value) {
            (Value::Object(ours), Value::Object(more)) => ours.extend(more),
            (Value::Array(ours), Value::Array(more)) if *ours != more => ours.extend(more),
            _ => {}
        }
    }
}
