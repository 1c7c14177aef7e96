//! A server's definition, as `servers/<name>.json` holds it.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Config, Launch, OwnReference, ServerName, Variants};
use crate::edit::Map;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    pub name: ServerName,
    #[serde(default, rename = "source")]
    pub provenance: Provenance,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repo_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(flatten)]
    pub variants: Variants,
    /// The agents that this server is meant for. It is meant for all of them when this is absent.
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

/// Where a definition came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Provenance {
    /// The file does not say.
    #[default]
    Unstated,
    /// The user wrote it, or it was read from a file on this machine.
    ByHand,
    /// It is a folder in the store's `plugins/`, whose command is made at launch.
    Plugin,
    /// A source that `update` can resolve again, as the user typed it.
    Source(String),
}

impl From<String> for Provenance {
    fn from(text: String) -> Self {
        match text.as_str() {
            "" => Self::Unstated,
            "local" => Self::ByHand,
            "plugin" => Self::Plugin,
            _ => Self::Source(text),
        }
    }
}

impl From<Provenance> for String {
    fn from(provenance: Provenance) -> Self {
        provenance.to_string()
    }
}

impl fmt::Display for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unstated => "",
            Self::ByHand => "local",
            Self::Plugin => "plugin",
            Self::Source(typed) => typed,
        })
    }
}

/// Another name or description for one tool.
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
    /// The source itself says whether the value is a secret. Otherwise [`Self::secret`] is our guess.
    #[serde(skip)]
    pub is_secrecy_declared: bool,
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
    /// The values that the user gave, secrets excepted.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub values: IndexMap<String, String>,
    /// The source's own description, or an empty one. Version 0.5.0 recorded none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Absent when only the name is known, as for a renamed server that was defined by hand.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "read_resolved"
    )]
    pub resolved: Option<Variants>,
}

/// Version 0.5.0 wrote a launch with an empty command where it had none to record.
fn read_resolved<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Variants>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    if value.is_null() || value["default"]["command"] == "" {
        return Ok(None);
    }
    serde_json::from_value(value).map_err(serde::de::Error::custom)
}

impl Definition {
    pub fn new(name: ServerName, provenance: Provenance, default: impl Into<Config>) -> Self {
        Self {
            name,
            provenance,
            repo_name: None,
            bundle_id: None,
            description: None,
            variants: Variants::new(default),
            agents: None,
            disabled: false,
            prefix: None,
            tools: IndexMap::new(),
            inputs: Vec::new(),
            origin: None,
            unknown: Map::new(),
        }
    }

    /// The definition of a plugin that has no file of its own in `servers/`.
    pub fn plugin(name: ServerName) -> Self {
        Self::new(name, Provenance::Plugin, Launch::local("uv", [""; 0]))
    }

    /// Whether the server's source, or an agent's prompt, asks for this variable as a secret.
    pub fn declares_secret(&self, variable: &str) -> bool {
        let is_password_prompt = || {
            self.variants
                .own_references()
                .get(variable)
                .is_some_and(OwnReference::is_secret)
        };
        self.inputs
            .iter()
            .any(|input| input.name == variable && input.secret)
            || is_password_prompt()
    }

    /// Whether the launcher has to hide, rename or redescribe tools for the variant `config`.
    pub fn is_curated(&self, config: &Config) -> bool {
        let options = &config.options;
        !self.tools.is_empty() || options.include_tools.is_some() || options.exclude_tools.is_some()
    }

    pub fn is_plugin(&self) -> bool {
        self.provenance == Provenance::Plugin
    }

    /// What `update` resolves again, if there is anything.
    pub fn source(&self) -> Option<&str> {
        match &self.provenance {
            Provenance::Source(typed) => Some(typed),
            _ => None,
        }
    }

    /// The launch for agents that have no override.
    pub fn launch(&self) -> &Launch {
        &self.variants.default.launch
    }

    /// What the source gave when it was last resolved.
    pub fn as_resolved(&self) -> Option<&Variants> {
        self.origin.as_ref()?.resolved.as_ref()
    }

    /// Whether the server is meant for the agent with this id.
    pub fn is_for(&self, agent: &str) -> bool {
        self.agents
            .as_ref()
            .is_none_or(|ids| ids.iter().any(|id| id == agent))
    }

    pub fn is_enabled(&self) -> bool {
        !self.disabled && self.variants.default.options.enabled != Some(false)
    }

    /// Whether the server is on for the agent, whose override may say otherwise than the default.
    pub fn is_on_for(&self, agent: &str) -> bool {
        let overridden = self
            .variants
            .override_for(agent)
            .and_then(|fields| fields.get("enabled"));
        match overridden {
            Some(enabled) => !self.disabled && *enabled != false,
            None => self.is_enabled(),
        }
    }

    /// The same server under another name, which its entries get too. It remembers what its source calls it.
    pub fn renamed(mut self, name: ServerName) -> Self {
        let former = std::mem::replace(&mut self.name, name);
        if former != self.name {
            self.variants.forget_entry_names();
        }
        if former != self.name && self.source().is_some() {
            let origin = self.origin.get_or_insert_default();
            let source_name = origin.name.take().unwrap_or(former);
            origin.name = (source_name != self.name).then_some(source_name);
        }
        self
    }

    /// What the server runs and for whom, without the bookkeeping. Two definitions with the same
    /// essence give the same entries.
    pub fn essence(&self) -> Map {
        const BOOKKEEPING: [&str; 7] = [
            "name",
            "source",
            "repoName",
            "bundleId",
            "description",
            "inputs",
            "origin",
        ];
        let mut map = self.to_map();
        map.retain(|key, value| {
            !BOOKKEEPING.contains(&key.as_str())
                && value.as_object().is_none_or(|map| !map.is_empty())
        });
        map
    }

    pub fn to_map(&self) -> Map {
        crate::edit::to_map(self)
    }
}
