//! References that one agent answers itself, such as VS Code's `${input:key}`.
//!
//! A definition has an ordinary reference in the place of one, so that every other agent can be given
//! the value. The agent's variant says how that agent spells it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::credentials::{self, Mask};
use super::template::{self, Piece};
use super::{Config, Input, Launch, scalar_text};
use crate::edit::Map;

/// By the name that the definition's reference has.
pub type OwnReferences = IndexMap<String, OwnReference>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OwnReference {
    /// What stands in the agent's entry.
    pub text: String,
    /// How the agent's file declares the question to the user, if there is one.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub prompt: Map,
}

impl OwnReference {
    pub fn is_secret(&self) -> bool {
        self.prompt.get("password") == Some(&true.into())
    }

    pub fn default_value(&self) -> Option<&str> {
        self.prompt
            .get("default")?
            .as_str()
            .filter(|value| !value.is_empty())
    }

    /// Whether the reference has a secret written into it, as a command that prints one may.
    pub fn has_secret_text(&self) -> bool {
        self.text.contains(char::is_whitespace)
            && !credentials::literals_in(None, &template::escape(&self.text)).is_empty()
    }

    /// The keys of the prompt that hold a secret. `name` is that of the reference.
    pub fn secret_prompt_keys(&self, name: &str) -> Vec<String> {
        // A default or an option is a value for the reference, and is judged under its name.
        let label = if self.is_secret() { "password" } else { name };
        let holds_secret = |key: &str, value: &Value| match (key, value) {
            ("id" | "description", _) => false,
            ("default", Value::String(text)) => credentials::is_secret(label, text),
            _ => Mask::default().data(value) != *value,
        };
        let keys = self
            .prompt
            .iter()
            .filter(|(key, value)| holds_secret(key, value));
        keys.map(|(key, _)| key.clone()).collect()
    }

    /// The question to ask for an agent that cannot answer the reference `name` itself.
    pub fn as_input(&self, name: &str) -> Input {
        let default = self.default_value().map(str::to_owned);
        Input {
            name: name.to_owned(),
            required: default.is_none(),
            secret: self.is_secret()
                || (self.prompt.is_empty() && credentials::is_secret_name(name)),
            description: self.prompt.get("description").and_then(scalar_text),
            default,
            ..Input::default()
        }
    }
}

impl Config {
    /// The launch as the agent's entry reads: each of its own references is its text there.
    pub fn with_own_text(&self, launch: &Launch) -> Launch {
        let own = &self.options.own_references;
        if own.is_empty() {
            return launch.clone();
        }
        launch.map_strings(|_, text| {
            template::replace(text, |name, _, _| {
                Some(vec![Piece::Text(own.get(name)?.text.clone())])
            })
        })
    }
}
