//! The known agents: the embedded descriptors, with the user's own laid over them.

use std::sync::OnceLock;

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::Agent;
use crate::edit::{Document, Format, Map};
use crate::error::unknown;
use crate::store::{Store, files};

macro_rules! embed {
    ($($id:literal),* $(,)?) => { &[$(($id, include_str!(concat!("../../agents/", $id, ".toml")))),*] };
}

/// In display order.
const BUILT_IN: &[(&str, &str)] = embed![
    "claude-code",
    "codex",
    "cursor",
    "gemini-cli",
    "opencode",
    "antigravity",
    "openclaw",
    "hermes-agent",
    "kimi-code",
    "copilot-cli",
    "qwen-code",
    "claude-desktop",
    "vscode",
    "windsurf",
    "zed",
    "cline",
    "cline-cli",
    "goose",
    "kiro",
    "amp",
    "kilo-code",
    "grok-build",
    "fx",
    "pi",
    "mastracode",
    "mcporter",
];

/// A descriptor is parsed when it is first wanted; most commands want one.
struct Known {
    id: String,
    built_in: &'static str,
    agent: OnceLock<Agent>,
}

impl Known {
    fn agent(&self) -> &Agent {
        self.agent.get_or_init(|| {
            parse(self.built_in)
                .and_then(|data| Agent::from_map(&self.id, data))
                .expect("a test parses every embedded descriptor")
        })
    }
}

fn parse(text: &str) -> Result<Map> {
    Ok(Document::parse(text, Format::Toml)?.into_data())
}

fn overlay(base: &mut Map, changes: Map) {
    for (key, value) in changes {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(base)), Value::Object(changes)) if key != "fixed" => {
                overlay(base, changes)
            }
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

pub struct Agents(Vec<Known>);

impl Agents {
    pub fn built_in() -> Self {
        Self(
            BUILT_IN
                .iter()
                .map(|(id, built_in)| Known {
                    id: id.to_string(),
                    built_in,
                    agent: OnceLock::new(),
                })
                .collect(),
        )
    }

    /// `agents/<id>.toml` in the store adds an agent, or changes those keys of a built-in one that it sets.
    pub fn load(store: &Store) -> Result<Self> {
        let (mut agents, dir) = (Self::built_in(), store.root().join("agents"));
        for id in files::stems(&dir, "toml")?
            .into_iter()
            .filter(|id| !id.starts_with('.'))
        {
            let (path, position) = (
                dir.join(format!("{id}.toml")),
                agents.0.iter().position(|known| known.id == id),
            );
            let load = || {
                let mut data = parse(position.map_or("", |at| agents.0[at].built_in))?;
                overlay(
                    &mut data,
                    parse(&files::read_text(&path)?.unwrap_or_default())?,
                );
                Agent::from_map(&id, data)
            };
            let agent = load()
                .with_context(|| format!("cannot read `{}`", path.display()))?
                .into();
            match position {
                Some(at) => agents.0[at].agent = agent,
                None => agents.0.push(Known {
                    id,
                    built_in: "",
                    agent,
                }),
            }
        }
        Ok(agents)
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|known| known.id.as_str())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Agent> {
        self.0.iter().map(Known::agent)
    }

    pub fn find(&self, id: &str) -> Option<&Agent> {
        self.0
            .iter()
            .find(|known| known.id.eq_ignore_ascii_case(id))
            .map(Known::agent)
    }

    pub fn get(&self, id: &str) -> Result<&Agent> {
        self.find(id).ok_or_else(|| {
            unknown(
                format!("unknown agent `{id}`"),
                id,
                self.ids(),
                "See the ids with `mcpsmgr agents`",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_descriptor_file_is_embedded_and_parses() {
        let agents = Agents::built_in();
        let mut ids: Vec<&str> = agents.iter().map(|agent| agent.id.as_str()).collect();
        ids.sort();
        assert_eq!(
            files::stems(
                &std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("agents"),
                "toml"
            )
            .unwrap(),
            ids
        );
    }
}
