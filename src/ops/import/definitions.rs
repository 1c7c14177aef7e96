//! Making one definition of the entries that have one name.

use anyhow::Result;
use indexmap::IndexMap;

use super::{Found, Standing};
use crate::agent::{self, Agent};
use crate::deploy::starts_alike;
use crate::model::{Config, Definition, Options, Provenance, ServerName};
use crate::ops::save::{Incoming, Lineage};
use crate::project::{Server, redirects};

/// Whether the server's entry for the agent would mean what `entry` means.
pub(super) fn is_entry_of(server: &Server, entry: &Found) -> bool {
    let agent = entry.target.agent;
    let definition = &server.definition;
    let Ok(Config { mut options, .. }) = definition.variants.for_agent(&agent.id) else {
        return false;
    };
    options.enabled = (!definition.is_on_for(&agent.id)).then_some(false);
    let is_curated = !definition.tools.is_empty() && entry.standing == Standing::Foreign;
    !is_curated
        && comparable(agent, options) == comparable(agent, entry.config.options.clone())
        && starts_alike(server, agent, &entry.config)
}

/// The keys of the server's stored values that the entry takes from the environment or from a prompt.
pub(super) fn stored_but_exported(server: &Server, entry: &Found) -> Vec<String> {
    let mut keys: Vec<String> = server.secrets.keys().cloned().collect();
    let references = entry.config.launch.references();
    keys.retain(|key| {
        references.contains_key(key.as_str()) && entry.standing != Standing::EditedLauncher
    });
    keys
}

/// The options without those that the agent's entry does not show.
fn comparable(agent: &Agent, options: Options) -> Options {
    Options {
        plain: Vec::new(),
        share: None,
        unknown: Default::default(),
        ..agent::options_meaning(agent, options)
    }
}

/// Each entry's config, with its literal secrets in `values`. A secret does not get the name of a
/// variable that another entry reads from the environment, since that entry would then get it too.
fn configs_of<'f>(
    entries: &[&'f Found],
    values: &mut IndexMap<String, String>,
) -> Vec<(&'f str, Config)> {
    let mut reserved = Vec::new();
    for entry in entries {
        let own = &entry.config.options.own_references;
        for name in entry.config.launch.references().into_keys() {
            if !own.contains_key(name) && !values.contains_key(name) {
                values.insert(name.to_owned(), String::new());
                reserved.push(name);
            }
        }
    }
    let configs = entries
        .iter()
        .map(|entry| {
            (
                entry.target.agent.id.as_str(),
                entry.without_secrets(values),
            )
        })
        .collect();
    values.retain(|name, value| !(value.is_empty() && reserved.contains(&name.as_str())));
    configs
}

/// The commonest config becomes the default, and each agent's differences its override.
pub(super) fn combine(name: &ServerName, entries: &[&Found]) -> Incoming {
    let mut values = IndexMap::new();
    let configs = configs_of(entries, &mut values);
    let mut default = commonest(configs.iter().map(|(_, config)| config));
    default.options.enabled = entries.iter().all(|entry| entry.is_off()).then_some(false);
    let mut definition = Definition::new(name.clone(), Provenance::ByHand, default);
    for (agent, config) in configs {
        definition.variants.set_for_agent(agent, config);
    }
    Incoming {
        definition,
        values,
        lineage: Lineage::Unrelated,
    }
}

/// The config for agents that have none of their own. One that works beats one with a reference that
/// its agent leaves as text; then the launch counts, and then the options. The first wins a tie.
fn commonest<'c>(configs: impl Iterator<Item = &'c Config>) -> Config {
    let shared: Vec<Config> = configs
        .map(|config| Config {
            launch: config.launch.clone(),
            options: config.options.for_any_agent(),
        })
        .collect();
    let rank = |config: &&Config| {
        (
            agent::unexpanded_reference(&config.launch).is_none(),
            shared
                .iter()
                .filter(|other| other.launch == config.launch)
                .count(),
            shared.iter().filter(|other| other == config).count(),
        )
    };
    shared
        .iter()
        .rev()
        .max_by_key(rank)
        .expect("a group has an entry")
        .clone()
}

/// Like [`combine`]. Entries that run the same program as `current` are an edit of it, and keep its
/// source, its description and the timeouts that their agents have no key for.
pub(super) fn as_edit_of(current: &Server, entries: &[&Found]) -> Result<Incoming> {
    let mut incoming = combine(&current.definition.name, entries);
    if !current.is_accepted || redirects(&incoming.definition, &current.definition)? {
        return Ok(incoming);
    }
    let mut variants = incoming.definition.variants;
    variants.default.options.share = current.definition.variants.default.options.share;
    if entries
        .iter()
        .all(|entry| entry.standing == Standing::Edited)
    {
        let earlier = &current.definition.variants.default.options;
        let options = &mut variants.default.options;
        if entries
            .iter()
            .all(|entry| entry.target.agent.options.startup_timeout.is_none())
        {
            options.startup_timeout_ms = earlier.startup_timeout_ms;
        }
        if entries
            .iter()
            .all(|entry| entry.target.agent.options.tool_timeout.is_none())
        {
            options.tool_timeout_ms = earlier.tool_timeout_ms;
        }
    }
    incoming.definition = Definition {
        variants,
        disabled: false,
        // The entries start the server directly, and so have its tools as it names them.
        tools: IndexMap::new(),
        ..current.definition.clone()
    };
    Ok(incoming)
}

/// `current` with each of `entries` as its agent's variant. Other agents get what they had.
pub(super) fn with_variants(current: &Server, entries: &[&Found]) -> Result<Incoming> {
    let mut incoming = Incoming::derived(current.definition.clone())?;
    // The present values are listed too, so that a different one gets a name of its own.
    let mut values = incoming.values.clone();
    for key in incoming.definition.variants.references()?.into_keys() {
        let present = current
            .secret(&key)
            .and_then(|secret| secret.value())
            .unwrap_or_default();
        values.entry(key).or_insert(present.to_owned());
    }
    let known = values.clone();
    for (agent, config) in configs_of(entries, &mut values) {
        incoming.definition.variants.set_for_agent(agent, config);
    }
    values.retain(|key, _| !known.contains_key(key));
    incoming.values.extend(values);
    Ok(incoming)
}
