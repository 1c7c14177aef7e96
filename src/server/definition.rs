//! What `servers/<name>.json` holds.

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Config, ServerName};
use crate::edit::Map;

const PLUGIN_SOURCE: &str = "plugin";
/// Ids that early versions of the original wrote.
const FORMER_IDS: [(&str, &str); 2] = [("codex-cli", "codex"), ("hermes", "hermes-agent")];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    pub name: ServerName,
    /// As the user typed it; `local` or empty when there is nothing to update from.
    #[serde(default)]
    pub source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(flatten)]
    pub variants: Variants,
    /// The agents this server is meant for; all of them when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agents: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disabled: bool,
    /// What the gateway puts before its tools' names, in place of the server's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// How the gateway shows its tools, by their own names.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub tools: IndexMap<String, Curation>,
    /// What is known about the references that remain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    #[serde(flatten)]
    pub unknown: Map,
}

/// A default config, and the fields that differ for some agents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variants {
    pub default: Config,
    #[serde(default)]
    pub overrides: IndexMap<String, Map>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curation {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

/// A value that the user supplies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    #[serde(default)]
    pub required: bool,
    #[serde(default)]
    pub secret: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// A manifest's `variables`, such as `port`, are never read from the environment.
    #[serde(skip)]
    pub ignores_environment: bool,
}

/// What the source gave last time, so that an update can tell its changes from the user's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The source's name for the server, when the user chose another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<ServerName>,
    /// The values the user gave, secrets excepted.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub values: IndexMap<String, String>,
    /// Absent when only the name is known, as for a renamed server that was defined by hand.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "read_resolved"
    )]
    pub resolved: Option<Variants>,
}

/// Version 0.5.0 wrote a launch with an empty command where it had none to record.
fn read_resolved<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Variants>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    if value.is_null() || value["default"]["command"] == "" {
        return Ok(None);
    }
    serde_json::from_value(value).map_err(serde::de::Error::custom)
}

impl Definition {
    pub fn new(name: ServerName, source: &str, default: Config) -> Self {
        Self {
            name,
            source: source.to_owned(),
            repo_name: None,
            bundle_id: None,
            description: None,
            variants: Variants {
                default,
                overrides: IndexMap::new(),
            },
            agents: None,
            disabled: false,
            prefix: None,
            tools: IndexMap::new(),
            inputs: Vec::new(),
            origin: None,
            unknown: Map::new(),
        }
    }

    /// A folder in the store's `plugins/`. Its command is made at launch.
    pub fn plugin(name: ServerName) -> Self {
        Self::new(name, PLUGIN_SOURCE, Config::stdio("uv", [""; 0]))
    }

    pub fn is_plugin(&self) -> bool {
        self.source == PLUGIN_SOURCE
    }

    /// Whether there is anywhere to update it from.
    pub fn has_source(&self) -> bool {
        !["", "local", PLUGIN_SOURCE].contains(&self.source.as_str())
    }

    /// What the source gave when it was last resolved.
    pub fn as_resolved(&self) -> Option<&Variants> {
        self.origin.as_ref()?.resolved.as_ref()
    }

    pub fn is_for(&self, agent: &str) -> bool {
        self.agents
            .as_ref()
            .is_none_or(|ids| ids.iter().any(|id| id == agent))
    }

    pub fn is_enabled(&self) -> bool {
        !self.disabled && self.variants.default.enabled != Some(false)
    }

    pub fn to_map(&self) -> Map {
        to_map(self)
    }
}

pub(super) fn to_map(value: &impl Serialize) -> Map {
    match serde_json::to_value(value) {
        Ok(Value::Object(map)) => map,
        _ => unreachable!("the model's structs serialise as maps"),
    }
}

impl Variants {
    pub fn override_for(&self, agent: &str) -> Option<&Map> {
        let former = FORMER_IDS.iter().find(|(_, id)| *id == agent);
        self.overrides
            .get(agent)
            .or_else(|| self.overrides.get(former?.0))
            .filter(|fields| !fields.is_empty())
    }

    /// The merge is shallow: an override's `env`, `args` or `headers` replaces the default's whole.
    pub fn for_agent(&self, agent: &str) -> Result<Config> {
        let Some(fields) = self.override_for(agent) else {
            return Ok(self.default.clone());
        };
        let mut merged = Map::from(self.default.clone());
        merged.extend(fields.clone());
        Config::try_from(merged).with_context(|| format!("in the override for {agent}"))
    }

    /// Records `config` as the agent's variant, by what sets it apart from the default.
    pub fn set_for_agent(&mut self, agent: &str, config: Config) {
        let switches = config.is_remote() != self.default.is_remote();
        let (default, variant) = (Map::from(self.default.clone()), Map::from(config));
        let ignored = |key: &str| {
            switches
                && [
                    "command",
                    "args",
                    "env",
                    "cwd",
                    "url",
                    "headers",
                    "bearerTokenEnvVar",
                ]
                .contains(&key)
        };
        let cleared = default
            .keys()
            .filter(|key| !variant.contains_key(*key) && !ignored(key));
        let cleared: Vec<_> = cleared.map(|key| (key.clone(), Value::Null)).collect();
        let fields: Map = variant
            .into_iter()
            .filter(|(key, value)| default.get(key) != Some(value))
            .chain(cleared)
            .collect();
        if fields.is_empty() {
            self.overrides.shift_remove(agent);
        } else {
            self.overrides.insert(agent.to_owned(), fields);
        }
    }

    /// The default, then each agent's variant.
    pub fn all(&self) -> Result<Vec<Config>> {
        let variants = self.overrides.keys().map(|agent| self.for_agent(agent));
        std::iter::once(Ok(self.default.clone()))
            .chain(variants)
            .collect()
    }

    /// Changes every variant. An override that the change leaves alone keeps its spelling.
    pub fn map(&self, mut change: impl FnMut(&Config) -> Config) -> Result<Self> {
        let mut out = Self {
            default: change(&self.default),
            overrides: self.overrides.clone(),
        };
        for agent in self.overrides.keys() {
            let variant = change(&self.for_agent(agent)?);
            if out.for_agent(agent).ok().as_ref() != Some(&variant) {
                out.set_for_agent(agent, variant);
            }
        }
        Ok(out)
    }

    /// Each name that some variant needs from outside, and whether it is ever used without a default.
    pub fn references(&self) -> Result<IndexMap<String, bool>> {
        let mut names = IndexMap::new();
        for config in self.all()? {
            for (name, required) in config.effective().references() {
                *names.entry(name.to_owned()).or_default() |= required;
            }
        }
        Ok(names)
    }

    pub fn to_map(&self) -> Map {
        to_map(self)
    }
}
