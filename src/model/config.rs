//! A launch with its options, and how files spell the two as one map of keys.

use anyhow::{Result, bail};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::template::variable_name;
use super::{
    Launch, LocalLaunch, OwnReference, OwnReferences, RemoteLaunch, Share, Template, Transport,
};
use crate::edit::Map;

/// The keys of a launch, for either transport.
pub(super) const LAUNCH_KEYS: [&str; 9] = [
    "command",
    "args",
    "env",
    "envFile",
    "cwd",
    "url",
    "headers",
    "bearerTokenEnvVar",
    "oauth",
];

/// Everything that goes into one agent's entry for a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Map", into = "Map")]
pub struct Config {
    pub launch: Launch,
    pub options: Options,
}

/// Settings that do not change what runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub enabled: Option<bool>,
    pub startup_timeout_ms: Option<u64>,
    pub tool_timeout_ms: Option<u64>,
    pub include_tools: Option<Vec<String>>,
    pub exclude_tools: Option<Vec<String>>,
    /// Which sessions may use one process of it, once it is locked.
    pub share: Option<Share>,
    /// The variables, headers and flags whose values are no secrets, however they look. The names are
    /// spelt as variables' are. `=VALUE` stands for that value, under any name.
    pub plain: Vec<String>,
    /// Keys that are copied into the agent's entry as they are.
    pub native: Map,
    /// The key of the entry in the agent's file, where that is not the server's name.
    pub entry_name: Option<String>,
    /// The references that the agent answers in a way of its own.
    pub own_references: OwnReferences,
    /// Keys that we do not know. They are kept so that saving a definition loses nothing.
    pub unknown: Map,
}

impl Config {
    /// The same options around another launch.
    pub fn with_launch(&self, launch: Launch) -> Self {
        Self {
            launch,
            options: self.options.clone(),
        }
    }
}

/// Whether a tool's name is what `pattern` says. In a pattern, `*` stands for any text.
pub fn matches_tool(pattern: &str, tool: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == tool;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(between) = tool
        .strip_prefix(start)
        .and_then(|rest| rest.strip_suffix(end))
    else {
        return false;
    };
    middle
        .split('*')
        .try_fold(between, |rest, part| Some(rest.split_once(part)?.1))
        .is_some()
}

impl Options {
    /// Whether the lists of tools leave this one within reach.
    pub fn shows_tool(&self, tool: &str) -> bool {
        let is_among =
            |patterns: &Vec<String>| patterns.iter().any(|pattern| matches_tool(pattern, tool));
        self.include_tools.as_ref().is_none_or(is_among)
            && !self.exclude_tools.as_ref().is_some_and(is_among)
    }

    /// Whether either list of tools has a pattern.
    pub fn has_tool_patterns(&self) -> bool {
        let lists = self.include_tools.iter().chain(&self.exclude_tools);
        lists.flatten().any(|name| name.contains('*'))
    }

    /// Whether an entry can stand under this key.
    pub fn is_entry_name(key: &str) -> bool {
        !key.is_empty() && !key.contains(char::is_control)
    }

    /// The options without those that mean something to one agent only.
    pub fn for_any_agent(&self) -> Self {
        Self {
            native: Map::new(),
            entry_name: None,
            own_references: OwnReferences::new(),
            ..self.clone()
        }
    }
}

impl From<Launch> for Config {
    fn from(launch: Launch) -> Self {
        Self {
            launch,
            options: Options::default(),
        }
    }
}

/// Reads a string, a number or a boolean as text. People write all three where agents want strings.
pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Takes keys out of a map one at a time. Serde is not used because its messages quote the value,
/// which may be a secret.
struct Fields(Map);

impl Fields {
    fn take<T>(
        &mut self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = match self.0.shift_remove(key) {
            None | Some(Value::Null) => return Ok(None),
            Some(value) => value,
        };
        match read(&value) {
            Some(found) => Ok(Some(found)),
            None => bail!("`{key}` must be {expected}"),
        }
    }

    fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.take(key, "a string", |value| value.as_str().map(str::to_owned))
    }

    fn number(&mut self, key: &str) -> Result<Option<u64>> {
        self.take(key, "a whole number", Value::as_u64)
    }

    fn list(&mut self, key: &str) -> Result<Option<Vec<String>>> {
        self.take(key, "a list of strings", |value| {
            value.as_array()?.iter().map(scalar_text).collect()
        })
    }

    fn templates(&mut self, key: &str) -> Result<IndexMap<String, Template>> {
        let table = self.take(key, "a map of strings", |value| {
            let mut table = IndexMap::new();
            for (name, value) in value.as_object()? {
                if !value.is_null() {
                    table.insert(name.clone(), scalar_text(value)?.into());
                }
            }
            Some(table)
        })?;
        Ok(table.unwrap_or_default())
    }

    fn map(&mut self, key: &str) -> Result<Map> {
        let map = self.take(key, "a map", |value| value.as_object().cloned())?;
        Ok(map.unwrap_or_default())
    }

    fn own_references(&mut self) -> Result<OwnReferences> {
        let references = self.take(
            "ownReferences",
            "a map of tables, each with a `text`",
            |value| IndexMap::<String, OwnReference>::deserialize(value).ok(),
        )?;
        Ok(references.unwrap_or_default())
    }

    /// An override may switch the transport, so the other transport's keys are ignored.
    fn launch(&mut self) -> Result<Launch> {
        let implied = if self.0.contains_key("url") && !self.0.contains_key("command") {
            Transport::Http
        } else {
            Transport::Stdio
        };
        let stated = self.take("transport", "stdio, http or sse", |value| {
            Transport::parse(value.as_str()?)
        })?;
        let launch = match stated.unwrap_or(implied).protocol() {
            None => {
                let command = self.text("command")?.unwrap_or_default();
                let args = self.list("args")?.unwrap_or_default();
                Launch::Local(LocalLaunch {
                    env: self.templates("env")?,
                    cwd: self.text("cwd")?.map(Template::from),
                    env_file: self.text("envFile")?.map(Template::from),
                    ..LocalLaunch::new(command, args)
                })
            }
            Some(protocol) => Launch::Remote(RemoteLaunch {
                protocol,
                url: self.text("url")?.unwrap_or_default().into(),
                headers: self.templates("headers")?,
                bearer_variable: self.text("bearerTokenEnvVar")?,
                oauth: self.map("oauth")?,
            }),
        };
        self.0.retain(|key, _| !LAUNCH_KEYS.contains(&key.as_str()));
        launch.validate()?;
        Ok(launch)
    }
}

impl TryFrom<Map> for Config {
    type Error = anyhow::Error;

    fn try_from(map: Map) -> Result<Self> {
        let mut fields = Fields(map);
        let launch = fields.launch()?;
        let options = Options {
            enabled: fields.take("enabled", "true or false", Value::as_bool)?,
            startup_timeout_ms: fields.number("startupTimeoutMs")?,
            tool_timeout_ms: fields.number("toolTimeoutMs")?,
            include_tools: fields.list("includeTools")?,
            exclude_tools: fields.list("excludeTools")?,
            share: fields.take("share", "none, project or all", |value| {
                Share::deserialize(value).ok()
            })?,
            plain: fields
                .list("plain")?
                .unwrap_or_default()
                .iter()
                .map(|name| {
                    if name.starts_with('=') {
                        name.clone()
                    } else {
                        variable_name(name)
                    }
                })
                .collect(),
            native: fields.map("native")?,
            entry_name: fields.take("entryName", "a name on one line", |value| {
                value
                    .as_str()
                    .filter(|key| Options::is_entry_name(key))
                    .map(str::to_owned)
            })?,
            own_references: fields.own_references()?,
            unknown: fields.0,
        };
        Ok(Self { launch, options })
    }
}

fn insert_if_set(map: &mut Map, key: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        map.insert(key.to_owned(), value.into());
    }
}

impl From<Config> for Map {
    fn from(Config { launch, options }: Config) -> Self {
        let mut map = Map::new();
        map.insert("transport".into(), launch.transport().name().into());
        match launch {
            Launch::Local(local) => {
                map.insert("command".into(), local.command.into());
                map.insert("args".into(), local.args.into());
                map.insert("env".into(), local.env.into_iter().collect());
                insert_if_set(&mut map, "envFile", local.env_file);
                insert_if_set(&mut map, "cwd", local.cwd);
            }
            Launch::Remote(remote) => {
                map.insert("url".into(), remote.url.into());
                map.insert("headers".into(), remote.headers.into_iter().collect());
                insert_if_set(&mut map, "bearerTokenEnvVar", remote.bearer_variable);
                if !remote.oauth.is_empty() {
                    map.insert("oauth".into(), remote.oauth.into());
                }
            }
        }
        insert_if_set(&mut map, "enabled", options.enabled);
        insert_if_set(&mut map, "startupTimeoutMs", options.startup_timeout_ms);
        insert_if_set(&mut map, "toolTimeoutMs", options.tool_timeout_ms);
        insert_if_set(&mut map, "includeTools", options.include_tools);
        insert_if_set(&mut map, "excludeTools", options.exclude_tools);
        insert_if_set(&mut map, "share", options.share.map(Share::name));
        if !options.plain.is_empty() {
            map.insert("plain".into(), options.plain.into());
        }
        if !options.native.is_empty() {
            map.insert("native".into(), options.native.into());
        }
        insert_if_set(&mut map, "entryName", options.entry_name);
        if !options.own_references.is_empty() {
            map.insert(
                "ownReferences".into(),
                crate::edit::to_map(&options.own_references).into(),
            );
        }
        map.extend(options.unknown);
        map
    }
}
