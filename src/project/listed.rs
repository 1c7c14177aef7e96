//! One server's table in `mcpsmgr.toml`.

use anyhow::{Result, bail};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::Agents;
use crate::edit::Map;
use crate::model::{Config, Curation, Definition, Provenance, ServerName, Variants};
use crate::store::from_data;

/// A server as the list has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub definition: Definition,
    pub agents: Vec<String>,
    /// The references that each user keeps as secrets. The others come from the environment.
    pub secrets: Vec<String>,
    pub portable: bool,
}

#[derive(Deserialize)]
struct ServerLayout {
    source: Option<String>,
    agents: Option<Vec<String>>,
    #[serde(default)]
    secrets: Vec<String>,
    #[serde(default)]
    disabled: bool,
    #[serde(default)]
    portable: bool,
    description: Option<String>,
    prefix: Option<String>,
    #[serde(default)]
    tools: IndexMap<String, Curation>,
    #[serde(default)]
    overrides: IndexMap<String, Map>,
    #[serde(flatten)]
    config: Config,
}

pub(super) fn canonical_ids(typed: &[String]) -> Vec<String> {
    typed
        .iter()
        .map(|id| Agents::canonical_id(id).to_owned())
        .collect()
}

impl Listed {
    pub(super) fn parse(name: &str, fields: Map, all_agents: &[String]) -> Result<Self> {
        let mut layout: ServerLayout = from_data(fields)?;
        if let Some(key) = layout.config.options.unknown.keys().next() {
            bail!("`{key}` is not a known key");
        }
        // TOML has no null, so a field that an override clears is listed by name.
        for fields in layout.overrides.values_mut() {
            let unset: Option<Vec<String>> =
                fields.shift_remove("unset").map(from_data).transpose()?;
            for key in unset.unwrap_or_default() {
                fields.insert(key, Value::Null);
            }
        }
        let provenance = match layout.source.map(Provenance::from) {
            Some(source @ Provenance::Source(_)) => source,
            _ => Provenance::ByHand,
        };
        let mut definition = Definition::new(
            ServerName::try_from(name.to_owned())?,
            provenance,
            layout.config,
        );
        definition.variants.overrides = layout.overrides;
        definition.variants.validate()?;
        definition.disabled = layout.disabled;
        definition.description = layout.description;
        definition.prefix = layout.prefix;
        definition.tools = layout.tools;
        Ok(Self {
            definition,
            agents: layout
                .agents
                .as_deref()
                .map_or_else(|| all_agents.to_vec(), canonical_ids),
            secrets: layout.secrets,
            portable: layout.portable,
        })
    }

    pub fn is_for(&self, agent: &str) -> bool {
        self.agents.iter().any(|id| id == agent)
    }

    pub(super) fn to_map(&self, all_agents: &[String]) -> Map {
        let definition = &self.definition;
        let Variants { default, overrides } = &definition.variants;
        let mut map = Map::from(default.clone());
        map.retain(|key, value| !is_implied(key, value));
        let is_for_all =
            self.agents.len() == all_agents.len() && all_agents.iter().all(|id| self.is_for(id));
        if let Some(source) = definition.source() {
            map.insert("source".into(), source.into());
        }
        if !is_for_all {
            map.insert("agents".into(), json!(self.agents));
        }
        if !self.secrets.is_empty() {
            map.insert("secrets".into(), json!(self.secrets));
        }
        for (key, is_set) in [
            ("disabled", definition.disabled),
            ("portable", self.portable),
        ] {
            if is_set {
                map.insert(key.into(), true.into());
            }
        }
        for (key, text) in [
            ("description", &definition.description),
            ("prefix", &definition.prefix),
        ] {
            if let Some(text) = text {
                map.insert(key.into(), json!(text));
            }
        }
        if !definition.tools.is_empty() {
            map.insert("tools".into(), json!(definition.tools));
        }
        if !overrides.is_empty() {
            let spelled = overrides
                .iter()
                .map(|(agent, fields)| (agent, spell_override(fields)));
            map.insert("overrides".into(), spelled.collect());
        }
        map
    }
}

/// Whether a key of a config means the same when it is left out.
fn is_implied(key: &str, value: &Value) -> bool {
    match key {
        "transport" => value == "stdio",
        "args" => *value == json!([]),
        "env" | "headers" => *value == json!({}),
        _ => false,
    }
}

fn spell_override(fields: &Map) -> Map {
    let (cleared, mut set): (Map, Map) = fields
        .clone()
        .into_iter()
        .partition(|(_, value)| value.is_null());
    if !cleared.is_empty() {
        set.insert("unset".into(), cleared.keys().cloned().collect());
    }
    set
}
