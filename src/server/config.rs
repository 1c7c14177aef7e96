//! How to reach one server.

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::template::{self, Piece};
use crate::edit::Map;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Stdio,
    Http,
    Sse,
}

impl Transport {
    /// Reads every agent's spelling.
    pub fn parse(text: &str) -> Option<Self> {
        match text
            .to_ascii_lowercase()
            .replace(['-', '_', ' '], "")
            .as_str()
        {
            "stdio" | "local" => Some(Self::Stdio),
            "http" | "streamablehttp" | "httpstream" | "streamable" | "remote" | "url" => {
                Some(Self::Http)
            }
            "sse" => Some(Self::Sse),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdio => "stdio",
            Self::Http => "http",
            Self::Sse => "sse",
        }
    }
}

/// Every string of the launch is a [`template`]. The fields of the other transport are empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Map", into = "Map")]
pub struct Config {
    pub transport: Transport,
    pub command: String,
    pub args: Vec<String>,
    pub env: IndexMap<String, String>,
    pub cwd: Option<String>,
    pub url: String,
    pub headers: IndexMap<String, String>,
    pub bearer_token_env_var: Option<String>,
    /// maco's settings for a sign-in. Its strings are templates too.
    pub oauth: Map,
    pub enabled: Option<bool>,
    pub startup_timeout_ms: Option<u64>,
    pub tool_timeout_ms: Option<u64>,
    pub include_tools: Option<Vec<String>>,
    pub exclude_tools: Option<Vec<String>>,
    /// Keys copied into the agent's entry as they are.
    pub native: Map,
    pub unknown: Map,
}

/// Where a string stands in a config.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot<'a> {
    Command,
    /// With the flag before it, if there is one.
    Arg(Option<&'a str>),
    Env(&'a str),
    Cwd,
    Url,
    Header(&'a str),
    Oauth(&'a str),
}

impl<'a> Slot<'a> {
    /// The flag, variable or header that the string is the value of.
    pub fn label(self) -> Option<&'a str> {
        match self {
            Self::Arg(flag) => flag,
            Self::Env(name) | Self::Header(name) | Self::Oauth(name) => Some(name),
            Self::Command | Self::Cwd | Self::Url => None,
        }
    }
    pub fn field(self) -> String {
        match self {
            Self::Command => "command".into(),
            Self::Arg(_) => "args".into(),
            Self::Env(name) => format!("env.{name}"),
            Self::Cwd => "cwd".into(),
            Self::Url => "url".into(),
            Self::Oauth(name) => format!("oauth.{name}"),
            Self::Header(name) => format!("headers.{name}"),
        }
    }
}

impl Config {
    pub fn stdio(
        command: impl Into<String>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            command: command.into(),
            args: args.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    pub fn remote(transport: Transport, url: impl Into<String>) -> Self {
        Self {
            transport,
            url: url.into(),
            ..Self::default()
        }
    }

    pub fn is_remote(&self) -> bool {
        self.transport != Transport::Stdio
    }

    /// The same options around another launch.
    pub fn with_launch(&self, launch: Self) -> Self {
        let Self {
            transport,
            command,
            args,
            env,
            cwd,
            url,
            headers,
            bearer_token_env_var,
            oauth,
            ..
        } = launch;
        Self {
            transport,
            command,
            args,
            env,
            cwd,
            url,
            headers,
            bearer_token_env_var,
            oauth,
            ..self.clone()
        }
    }

    pub fn strings(&self) -> Vec<(Slot<'_>, &str)> {
        if self.is_remote() {
            let headers = self
                .headers
                .iter()
                .map(|(name, value)| (Slot::Header(name), value.as_str()));
            let oauth = self
                .oauth
                .iter()
                .filter_map(|(name, value)| Some((Slot::Oauth(name), value.as_str()?)));
            return std::iter::once((Slot::Url, self.url.as_str()))
                .chain(headers)
                .chain(oauth)
                .collect();
        }
        let flag = |index: usize| {
            self.args[..index]
                .last()
                .map(String::as_str)
                .filter(|arg| is_bare_flag(arg))
        };
        std::iter::once((Slot::Command, self.command.as_str()))
            .chain(
                self.args
                    .iter()
                    .enumerate()
                    .map(|(index, arg)| (Slot::Arg(flag(index)), arg.as_str())),
            )
            .chain(
                self.env
                    .iter()
                    .map(|(name, value)| (Slot::Env(name), value.as_str())),
            )
            .chain(self.cwd.iter().map(|cwd| (Slot::Cwd, cwd.as_str())))
            .collect()
    }

    pub fn map_strings(&self, mut change: impl FnMut(Slot, &str) -> String) -> Self {
        let mut out = self.clone();
        let targets: Vec<&mut String> = if self.is_remote() {
            let oauth = out.oauth.values_mut().filter_map(|value| {
                if let Value::String(text) = value {
                    Some(text)
                } else {
                    None
                }
            });
            std::iter::once(&mut out.url)
                .chain(out.headers.values_mut())
                .chain(oauth)
                .collect()
        } else {
            std::iter::once(&mut out.command)
                .chain(&mut out.args)
                .chain(out.env.values_mut())
                .chain(&mut out.cwd)
                .collect()
        };
        for (target, (slot, text)) in targets.into_iter().zip(self.strings()) {
            *target = change(slot, text);
        }
        out
    }

    /// Each referenced name once, and whether it is ever used without a default.
    pub fn references(&self) -> IndexMap<&str, bool> {
        let mut names = IndexMap::new();
        for (name, default) in self
            .strings()
            .into_iter()
            .flat_map(|(_, text)| template::references(text))
        {
            *names.entry(name).or_default() |= default.is_none();
        }
        names
    }

    /// Puts values in place of references. They stay text: they cannot add a reference or a query parameter.
    pub fn fill(&self, mut value: impl FnMut(&str, Option<&str>) -> Option<String>) -> Self {
        self.map_strings(|slot, text| {
            template::replace(text, |name, default, before| {
                let in_query = slot == Slot::Url
                    && before
                        .iter()
                        .any(|piece| matches!(piece, Piece::Text(text) if text.contains('?')));
                let value = value(name, default)?;
                let encoded =
                    || url::form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>();
                Some(vec![Piece::Text(if in_query {
                    encoded().replace('+', "%20")
                } else {
                    value
                })])
            })
        })
    }

    /// Drops each setting that refers to `name`, with the flag that introduces it.
    pub fn without(&self, name: &str) -> Self {
        let uses = |text: &str| {
            template::references(text).any(|(found, default)| found == name && default.is_none())
        };
        let mut out = self.clone();
        out.env.retain(|_, value| !uses(value));
        out.headers.retain(|_, value| !uses(value));
        out.cwd.take_if(|cwd| uses(cwd));
        out.bearer_token_env_var
            .take_if(|variable| variable == name);
        out.args.clear();
        for arg in &self.args {
            let after_flag = out.args.last().is_some_and(|last| is_bare_flag(last));
            let forwards_dropped = out
                .args
                .last()
                .is_some_and(|last| last == "-e" || last == "--env")
                && self.env.get(arg).is_some_and(|value| uses(value));
            if !uses(arg) && !forwards_dropped {
                out.args.push(arg.clone());
            } else if after_flag && !arg.starts_with('-') {
                out.args.pop();
            }
        }
        if let Some((base, query)) = self.url.split_once('?') {
            let kept: Vec<&str> = query.split('&').filter(|pair| !uses(pair)).collect();
            out.url = if kept.is_empty() {
                base.to_owned()
            } else {
                format!("{base}?{}", kept.join("&"))
            };
        }
        out
    }

    /// Applies the store's two shorthands: an argument takes `${K}` from the config's own `env`, which then
    /// drops `K`; and `bearerTokenEnvVar` stands for an `Authorization` header.
    pub fn effective(&self) -> Self {
        let mut out = self.clone();
        for arg in &mut out.args {
            let source = arg.clone();
            *arg = template::replace(&source, |name, _, _| {
                let value = self
                    .env
                    .get(name)
                    .filter(|value| template::sole_reference(value) != Some(name))?;
                out.env.shift_remove(name);
                Some(template::pieces(value))
            });
        }
        if let Some(variable) = self
            .bearer_token_env_var
            .as_ref()
            .filter(|_| self.authorization().is_none())
        {
            out.headers.insert(
                "Authorization".into(),
                format!("Bearer {}", template::reference(variable)),
            );
        }
        out
    }

    pub fn authorization(&self) -> Option<(&String, &String)> {
        self.headers
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case("authorization"))
    }

    /// The command line or URL, for people to read.
    pub fn summary(&self) -> String {
        if self.is_remote() {
            return self.url.clone();
        }
        let quote =
            |word: &String| match word.is_empty() || word.contains([' ', '"', '\'', '\n', '\t']) {
                true => Value::from(word.as_str()).to_string(),
                false => word.clone(),
            };
        std::iter::once(&self.command)
            .chain(&self.args)
            .map(quote)
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn validate(&self) -> Result<()> {
        if self.is_remote() {
            let scheme = self
                .url
                .split_once("://")
                .map(|(scheme, _)| scheme.to_ascii_lowercase());
            let sound = matches!(scheme.as_deref(), Some("http" | "https"))
                && (self.url.contains("${") || url::Url::parse(&self.url).is_ok());
            ensure!(
                sound || self.url.starts_with("${"),
                "`url` must be an http:// or https:// address"
            );
        } else {
            ensure!(!self.command.trim().is_empty(), "`command` is missing");
        }
        for (name, value) in &self.headers {
            ensure!(
                http::HeaderName::from_bytes(name.as_bytes()).is_ok(),
                "`{}` is not a header name",
                name.escape_debug()
            );
            ensure!(
                !value.contains(['\r', '\n']),
                "the `{name}` header holds a line break"
            );
        }
        ensure!(
            self.env
                .keys()
                .all(|name| !name.is_empty() && !name.contains('=')),
            "`env` has an invalid name"
        );
        ensure!(
            self.strings().iter().all(|(_, text)| !text.contains('\0')),
            "a value holds a NUL character"
        );
        Ok(())
    }
}

fn is_bare_flag(arg: &str) -> bool {
    arg.starts_with('-') && !arg.contains('=') && !["--", "-y", "--yes"].contains(&arg)
}

/// People write numbers and booleans where agents want strings.
pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Read by hand because serde's messages quote the value, which may be a secret.
impl TryFrom<Map> for Config {
    type Error = anyhow::Error;

    fn try_from(mut map: Map) -> Result<Self> {
        fn take<T>(
            map: &mut Map,
            key: &str,
            kind: &str,
            read: impl Fn(&Value) -> Option<T>,
        ) -> Result<Option<T>> {
            let Some(value) = map.shift_remove(key).filter(|value| !value.is_null()) else {
                return Ok(None);
            };
            let Some(found) = read(&value) else {
                bail!("`{key}` must be {kind}")
            };
            Ok(Some(found))
        }
        let text = |map: &mut Map, key| {
            take(map, key, "a string", |value| {
                value.as_str().map(str::to_owned)
            })
        };
        let list = |map: &mut Map, key| {
            take(map, key, "a list of strings", |value| {
                value
                    .as_array()?
                    .iter()
                    .map(scalar_text)
                    .collect::<Option<Vec<_>>>()
            })
        };
        let table = |map: &mut Map, key| {
            take(map, key, "a map of strings", |value| {
                let set = value
                    .as_object()?
                    .iter()
                    .filter(|(_, value)| !value.is_null());
                set.map(|(name, value)| Some((name.clone(), scalar_text(value)?)))
                    .collect::<Option<IndexMap<_, _>>>()
            })
        };
        let map = &mut map;
        let implied = if map.contains_key("url") && !map.contains_key("command") {
            Transport::Http
        } else {
            Transport::Stdio
        };
        let transport = take(map, "transport", "stdio, http or sse", |value| {
            Transport::parse(value.as_str()?)
        })?;
        let local = Self {
            command: text(map, "command")?.unwrap_or_default(),
            args: list(map, "args")?.unwrap_or_default(),
            env: table(map, "env")?.unwrap_or_default(),
            cwd: text(map, "cwd")?,
            ..Self::default()
        };
        let remote = Self {
            transport: transport.unwrap_or(implied),
            url: text(map, "url")?.unwrap_or_default(),
            headers: table(map, "headers")?.unwrap_or_default(),
            bearer_token_env_var: text(map, "bearerTokenEnvVar")?,
            oauth: take(map, "oauth", "a map", |value| value.as_object().cloned())?
                .unwrap_or_default(),
            ..Self::default()
        };
        let config = Self {
            enabled: take(map, "enabled", "true or false", Value::as_bool)?,
            startup_timeout_ms: take(map, "startupTimeoutMs", "a whole number", Value::as_u64)?,
            tool_timeout_ms: take(map, "toolTimeoutMs", "a whole number", Value::as_u64)?,
            include_tools: list(map, "includeTools")?,
            exclude_tools: list(map, "excludeTools")?,
            native: take(map, "native", "a map", |value| value.as_object().cloned())?
                .unwrap_or_default(),
            unknown: std::mem::take(map),
            ..if remote.is_remote() { remote } else { local }
        };
        config.validate()?;
        Ok(config)
    }
}

impl From<Config> for Map {
    fn from(config: Config) -> Self {
        let (remote, local) = (config.is_remote(), !config.is_remote());
        let fields: [(&str, Option<Value>); 15] = [
            ("transport", Some(config.transport.name().into())),
            ("command", local.then(|| config.command.into())),
            ("args", local.then(|| config.args.into())),
            ("env", local.then(|| config.env.into_iter().collect())),
            ("cwd", config.cwd.map(Into::into)),
            ("url", remote.then(|| config.url.into())),
            (
                "headers",
                remote.then(|| config.headers.into_iter().collect()),
            ),
            (
                "bearerTokenEnvVar",
                config.bearer_token_env_var.map(Into::into),
            ),
            (
                "oauth",
                (!config.oauth.is_empty()).then(|| config.oauth.into()),
            ),
            ("enabled", config.enabled.map(Into::into)),
            (
                "startupTimeoutMs",
                config.startup_timeout_ms.map(Into::into),
            ),
            ("toolTimeoutMs", config.tool_timeout_ms.map(Into::into)),
            ("includeTools", config.include_tools.map(Into::into)),
            ("excludeTools", config.exclude_tools.map(Into::into)),
            (
                "native",
                (!config.native.is_empty()).then(|| config.native.into()),
            ),
        ];
        fields
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .chain(config.unknown)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unset_input_takes_its_flag_and_its_forwarding_with_it() {
        let mut config = Config::stdio(
            "docker",
            ["run", "-e", "K", "img", "--key", "${K}", "--ro", "--k=${K}"],
        );
        config.env.insert("K".into(), "${K}".into());
        assert_eq!(
            config.without("K"),
            Config::stdio("docker", ["run", "img", "--ro"])
        );
        assert_eq!(
            Config::remote(Transport::Http, "https://a/m?k=${K}&b=1")
                .without("K")
                .url,
            "https://a/m?b=1"
        );
    }

    #[test]
    fn a_value_cannot_add_a_query_parameter() {
        let filled = Config::remote(Transport::Http, "https://${H}/m?k=${K}")
            .fill(|name, _| Some(if name == "H" { "a:1" } else { "x&admin=1 y" }.into()));
        assert_eq!(filled.url, "https://a:1/m?k=x%26admin%3D1%20y");
    }
}
