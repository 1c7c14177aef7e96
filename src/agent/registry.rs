//! The known agents: the embedded descriptors, with the user's own laid over them.

use std::sync::OnceLock;

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::Agent;
use crate::edit::{Document, Format, Map};
use crate::error::unknown;
use crate::store::Store;
use crate::txn::files;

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

/// The names that people use for some agents, each with its id.
const SHORT_NAMES: [(&str, &str); 8] = [
    ("claude", "claude-code"),
    ("copilot", "copilot-cli"),
    ("gemini", "gemini-cli"),
    ("grok", "grok-build"),
    ("hermes", "hermes-agent"),
    ("kilo", "kilo-code"),
    ("kimi", "kimi-code"),
    ("qwen", "qwen-code"),
];

/// The project files of the built-in agents. Every command looks for these to find its project, and
/// most need no descriptor otherwise, so the list is spelled out here and a test keeps it true.
const BUILT_IN_PROJECT_FILES: &[&str] = &[
    ".mcp.json",
    ".codex/config.toml",
    ".cursor/mcp.json",
    ".gemini/settings.json",
    "opencode.json",
    "opencode.jsonc",
    ".opencode/opencode.json",
    ".opencode/opencode.jsonc",
    ".agents/mcp_config.json",
    ".kimi-code/mcp.json",
    ".github/mcp.json",
    ".qwen/settings.json",
    ".vscode/mcp.json",
    ".zed/settings.json",
    ".kiro/settings/mcp.json",
    ".amp/settings.json",
    ".amp/settings.jsonc",
    "kilo.json",
    "kilo.jsonc",
    ".kilo/kilo.json",
    ".kilo/kilo.jsonc",
    ".kilocode/kilo.json",
    ".kilocode/kilo.jsonc",
    ".grok/config.toml",
    ".pi/mcp.json",
    ".mastracode/mcp.json",
    "config/mcporter.json",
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

    /// The id that a short name, or a built-in id in another letter case, stands for.
    pub fn canonical_id(typed: &str) -> &str {
        let ids = BUILT_IN.iter().map(|(id, _)| (*id, *id));
        ids.chain(SHORT_NAMES)
            .find(|(name, _)| name.eq_ignore_ascii_case(typed))
            .map_or(typed, |(_, id)| id)
    }

    /// Finds an agent by its id or its short name, in any letter case.
    pub fn find(&self, typed: &str) -> Option<&Agent> {
        self.with_id(typed)
            .or_else(|| self.with_id(Self::canonical_id(typed)))
    }

    fn with_id(&self, id: &str) -> Option<&Agent> {
        self.0
            .iter()
            .find(|known| known.id.eq_ignore_ascii_case(id))
            .map(Known::agent)
    }

    /// The place of the agent in the order of display.
    pub fn position(&self, agent: &Agent) -> Option<usize> {
        self.0.iter().position(|known| known.id == agent.id)
    }

    /// Every path, relative to a project's root, that is some agent's project file.
    pub fn project_files(&self) -> Vec<&str> {
        let mut files = BUILT_IN_PROJECT_FILES.to_vec();
        // The user's own descriptors are parsed when they are loaded, so they are all among these.
        for agent in self.0.iter().filter_map(|known| known.agent.get()) {
            for file in &agent.files.project {
                if !files.contains(&file.as_str()) {
                    files.push(file);
                }
            }
        }
        files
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
    fn the_list_of_project_files_is_that_of_the_descriptors() {
        let agents = Agents::built_in();
        let files: indexmap::IndexSet<&str> = agents
            .iter()
            .flat_map(|agent| &agent.files.project)
            .map(String::as_str)
            .collect();
        assert_eq!(Vec::from_iter(files), BUILT_IN_PROJECT_FILES);
    }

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
