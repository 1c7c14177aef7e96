//! What a repository's package files say it publishes, and what it calls itself.

use serde_json::Value;

use super::{Repo, github::Files};
use crate::edit::{Document, Format};
use crate::model::ServerName;
use crate::model::template::words;

/// Words that half of all MCP projects have in their names.
const COMMON_WORDS: [&str; 26] = [
    "mcp",
    "server",
    "servers",
    "model",
    "context",
    "protocol",
    "modelcontextprotocol",
    "the",
    "for",
    "and",
    "api",
    "com",
    "www",
    "app",
    "dev",
    "labs",
    "tool",
    "tools",
    "community",
    "official",
    "src",
    "main",
    "python",
    "node",
    "latest",
    "agent",
];

#[derive(Debug, Default)]
pub struct Package {
    pub name: String,
    /// The commands that it installs.
    pub commands: Vec<String>,
    pub description: String,
    /// It depends on an MCP SDK.
    pub uses_mcp: bool,
    pub is_private: bool,
}

impl Package {
    /// The command that most likely starts the server.
    pub fn command(&self) -> &str {
        let by_name = self
            .commands
            .iter()
            .find(|command| same_name(command, &self.name));
        let by_topic = || {
            self.commands
                .iter()
                .find(|command| command.contains("mcp"))
                .or(self.commands.first())
        };
        by_name.or_else(by_topic).unwrap_or(&self.name)
    }
}

#[derive(Debug, Default)]
pub struct Metadata {
    pub repo: Repo,
    pub npm: Option<Package>,
    pub pypi: Option<Package>,
    /// The user pointed at this very README, whose folder's name may say nothing.
    pub is_vouched_for: bool,
}

impl Metadata {
    /// A package file that does not parse says nothing; it is not ours to refuse.
    pub fn new(repo: &Repo, files: &Files) -> Self {
        let parse = |text: &Option<String>, format| {
            Some(Value::Object(
                Document::parse(text.as_deref()?, format).ok()?.into_data(),
            ))
        };
        let keys = |value: &Value| {
            value
                .as_object()
                .map(|map| map.keys().cloned().collect::<Vec<_>>())
        };
        let text = |value: &Value| value.as_str().map(str::to_owned);

        let npm = parse(&files.package_json, Format::Json).and_then(|data| {
            let name = text(&data["name"])?;
            let own_command = data["bin"]
                .as_str()
                .map(|_| vec![name.rsplit('/').next().unwrap_or(&name).to_owned()]);
            let dependencies = format!("{}{}", data["dependencies"], data["devDependencies"]);
            Some(Package {
                commands: own_command.or(keys(&data["bin"])).unwrap_or_default(),
                description: text(&data["description"]).unwrap_or_default(),
                uses_mcp: dependencies.contains("@modelcontextprotocol/")
                    || dependencies.contains("fastmcp"),
                is_private: data["private"] == true,
                name,
            })
        });
        let pypi = parse(&files.pyproject, Format::Toml).and_then(|data| {
            let project = [&data["project"], &data["tool"]["poetry"]]
                .into_iter()
                .find(|table| table["name"].is_string())?;
            let dependencies = project["dependencies"].to_string();
            Some(Package {
                name: text(&project["name"])?,
                commands: keys(&project["scripts"]).unwrap_or_default(),
                description: text(&project["description"]).unwrap_or_default(),
                uses_mcp: dependencies.contains("\"mcp") || dependencies.contains("fastmcp"),
                is_private: false,
            })
        });
        Self {
            repo: repo.clone(),
            npm,
            pypi,
            is_vouched_for: false,
        }
    }

    pub fn packages(&self) -> impl Iterator<Item = &Package> {
        self.npm.iter().chain(&self.pypi)
    }
}

pub fn distinctive_words(name: &str) -> Vec<String> {
    let stem = |word: String| {
        word.strip_suffix("mcp")
            .or(word.strip_prefix("mcp"))
            .map_or(word.clone(), str::to_owned)
    };
    words(name)
        .into_iter()
        .filter(|word| !COMMON_WORDS.contains(&word.as_str()))
        .map(stem)
        .filter(|word| word.len() >= 2)
        .collect()
}

/// `@acme/mcp-server-notes` gives `notes`, and `@acme/mcp` gives `acme`.
pub fn short_name(name: &str) -> Option<ServerName> {
    name.rsplit('/')
        .find_map(|part| ServerName::nearest(&distinctive_words(&part.to_lowercase()).join("-")))
}

/// Package indexes ignore case and the choice of separator.
pub fn same_name(a: &str, b: &str) -> bool {
    let normal = |name: &str| name.to_ascii_lowercase().replace(['_', '.'], "-");
    normal(a) == normal(b)
}
