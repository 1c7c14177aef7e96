//! What the user should know of an entry that an agent has just been given.

use serde_json::Value;

use super::Report;
use super::survey::Desired;
use crate::agent::{self, Agent, Agents};
use crate::edit::Map;
use crate::model::Definition;

/// Keys of an override that change nothing about the server.
const BOOKKEEPING: [&str; 4] = ["native", "entryName", "ownReferences", "plain"];

/// Names what other agents' variants of the server have, and `agent` does not get.
pub fn name_what_is_lacking(
    definition: &Definition,
    agent: &Agent,
    desired: &Desired,
    agents: &Agents,
    report: &mut Report,
) {
    let name = &definition.name;
    let variants = &definition.variants;
    let own = variants.override_for(&agent.id);
    for (id, fields) in variants.overrides.iter().filter(|(id, _)| **id != agent.id) {
        let Some(other) = agents.find(id) else {
            continue;
        };
        let lacking = untranslated_keys(other, fields, &desired.rendered.entry);
        if !lacking.is_empty() {
            report.warn(format!(
                "{} gets `{name}` without {}, which only {} has",
                agent.name,
                quoted(&lacking),
                other.name
            ));
        }
        // A source's own variants are meant for their agents, and are no news.
        let mut differing: Vec<String> = fields.keys().cloned().collect();
        differing.retain(|key| {
            !BOOKKEEPING.contains(&key.as_str()) && own.is_none_or(|own| !own.contains_key(key))
        });
        if !differing.is_empty() && definition.source().is_none() {
            report.info(format!(
                "{}'s `{name}` differs in {}; {} gets the usual one, which `mcpsmgr info {name}` shows",
                other.name,
                quoted(&differing),
                agent.name
            ));
        }
    }
    if !desired.is_on {
        report.info(format!(
            "`{name}` is switched off in {}; `mcpsmgr enable {name}` switches it on",
            agent.name
        ));
    }
    if let Some(text) = variants
        .for_agent(&agent.id)
        .ok()
        .and_then(|config| agent::unexpanded_reference(&config.launch))
    {
        report.info(format!("`{name}` gets `{text}` as that very text; if it was meant as a reference, change it with `mcpsmgr edit {name}`"));
    }
    for (variable, reference) in variants.own_references() {
        if desired.rendered.needs.contains(&variable) {
            report.warn(format!(
                "{} cannot answer `{}`, so `{name}` takes that value from `{variable}`; export it, or give it with `mcpsmgr add {name} -a {} --var {variable}=...`",
                agent.name, reference.text, agent.id
            ));
        }
    }
}

/// The native keys of `other`'s override that say something, and that reach no other agent.
fn untranslated_keys(other: &Agent, fields: &Map, entry: &Map) -> Vec<String> {
    let Some(Value::Object(native)) = fields.get("native") else {
        return Vec::new();
    };
    let mut keys = agent::untranslated_oauth(native);
    let translated = [
        other.variables.supplies.as_deref(),
        other.name_key.as_deref(),
        agent::oauth_key(native),
    ];
    for (key, value) in native {
        if !translated.contains(&Some(key))
            && !agent::is_empty(value)
            && entry.get(key) != Some(value)
        {
            keys.push(key.clone());
        }
    }
    keys
}

/// Each word in backquotes, with commas between.
pub fn quoted(words: &[String]) -> String {
    format!("`{}`", words.join("`, `"))
}
