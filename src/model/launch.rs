//! How a server is started or reached.
//!
//! A [`Launch`] in a definition holds [`Template`]s. Once every reference has its value it is a
//! `Launch<String>`, and only that kind can be started.

use std::ops::Deref;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::credentials::password_flag;
use super::shell::{self, Quoting};
use super::template::{self, Piece, Template};
use crate::edit::Map;

/// What would end the password in a URL.
const ENDS_PASSWORD: &AsciiSet = &CONTROLS.add(b'/').add(b'?').add(b'#').add(b'@').add(b' ');

/// The three ways to talk to a server, as config files name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Stdio,
    Http,
    Sse,
}

impl Transport {
    /// Reads every agent's spelling.
    pub fn parse(text: &str) -> Option<Self> {
        let word = text.to_ascii_lowercase().replace(['-', '_', ' '], "");
        match word.as_str() {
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

    /// Returns `None` for stdio.
    pub fn protocol(self) -> Option<Protocol> {
        match self {
            Self::Stdio => None,
            Self::Http => Some(Protocol::Http),
            Self::Sse => Some(Protocol::Sse),
        }
    }
}

/// The transport of a remote server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Protocol {
    /// Streamable HTTP.
    Http,
    Sse,
}

impl Protocol {
    /// Guesses from the address, for a server whose transport nobody has stated.
    pub fn of_url(url: &str) -> Self {
        let path = url.split(['?', '#']).next().unwrap_or(url);
        if path.trim_end_matches('/').ends_with("/sse") {
            Self::Sse
        } else {
            Self::Http
        }
    }

    pub fn transport(self) -> Transport {
        match self {
            Self::Http => Transport::Http,
            Self::Sse => Transport::Sse,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Launch<Text = Template> {
    Local(LocalLaunch<Text>),
    Remote(RemoteLaunch<Text>),
}

/// A program that speaks MCP on its standard input and output.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LocalLaunch<Text = Template> {
    pub command: Text,
    pub args: Vec<Text>,
    pub env: IndexMap<String, Text>,
    pub cwd: Option<Text>,
    /// A file of variables that is read at each start. Those in `env` beat it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env_file: Option<Text>,
}

/// A server at a URL.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RemoteLaunch<Text = Template> {
    pub protocol: Protocol,
    pub url: Text,
    pub headers: IndexMap<String, Text>,
    /// The variable that holds the bearer token. It stands for an `Authorization` header.
    pub bearer_variable: Option<String>,
    /// Settings for a sign-in. Those that are strings may hold references too.
    pub oauth: Map,
}

/// Where a string stands in a launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot<'a> {
    Command,
    /// An argument, with the flag before it if there is one.
    Arg(Option<&'a str>),
    /// The argument after `sh -c`.
    Script,
    Env(&'a str),
    EnvFile,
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
            Self::Script => Some("-c"),
            Self::Env(name) | Self::Header(name) | Self::Oauth(name) => Some(name),
            Self::Command | Self::EnvFile | Self::Cwd | Self::Url => None,
        }
    }

    /// The key of a definition that holds the string.
    pub fn field(self) -> String {
        match self {
            Self::Command => "command".into(),
            Self::Arg(_) | Self::Script => "args".into(),
            Self::Env(name) => format!("env.{name}"),
            Self::EnvFile => "envFile".into(),
            Self::Cwd => "cwd".into(),
            Self::Url => "url".into(),
            Self::Oauth(name) => format!("oauth.{name}"),
            Self::Header(name) => format!("headers.{name}"),
        }
    }
}

impl LocalLaunch {
    /// The command and the arguments are read as templates.
    pub fn new(
        command: impl Into<Template>,
        args: impl IntoIterator<Item = impl Into<Template>>,
    ) -> Self {
        Self {
            command: command.into(),
            args: args.into_iter().map(Into::into).collect(),
            env: IndexMap::new(),
            cwd: None,
            env_file: None,
        }
    }
}

impl<Text: Deref<Target = str>> LocalLaunch<Text> {
    pub fn has_arg(&self, wanted: &str) -> bool {
        self.args.iter().any(|arg| **arg == *wanted)
    }

    fn slot_of_argument(&self, index: usize) -> Slot<'_> {
        let earlier = &self.args[..index];
        let Some(label) = label_of_argument(earlier) else {
            return Slot::Arg(None);
        };
        let before_label: &str = earlier.iter().nth_back(1).unwrap_or(&self.command);
        if shell::takes_script(before_label, label) {
            Slot::Script
        } else if password_flag(before_label) == Some(label) {
            Slot::Arg(Some("--password"))
        } else {
            Slot::Arg(Some(label))
        }
    }
}

impl RemoteLaunch {
    /// The URL is read as a template.
    pub fn new(protocol: Protocol, url: impl Into<Template>) -> Self {
        Self {
            protocol,
            url: url.into(),
            headers: IndexMap::new(),
            bearer_variable: None,
            oauth: Map::new(),
        }
    }

    /// Replaces the `Authorization` header, in any letter case, with one that sends `variable`.
    pub fn send_as_bearer(&mut self, variable: &str) {
        self.headers
            .retain(|name, _| !name.eq_ignore_ascii_case("authorization"));
        let value = format!("Bearer {}", Template::reference(variable));
        self.headers.insert("Authorization".into(), value.into());
    }
}

impl<Text> RemoteLaunch<Text> {
    /// The value of the `Authorization` header.
    pub fn authorization(&self) -> Option<&Text> {
        self.headers
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case("authorization"))
            .map(|(_, value)| value)
    }
}

impl<Text: Deref<Target = str>> Launch<Text> {
    pub fn as_local(&self) -> Option<&LocalLaunch<Text>> {
        match self {
            Self::Local(local) => Some(local),
            Self::Remote(_) => None,
        }
    }

    pub fn as_remote(&self) -> Option<&RemoteLaunch<Text>> {
        match self {
            Self::Local(_) => None,
            Self::Remote(remote) => Some(remote),
        }
    }

    pub fn is_remote(&self) -> bool {
        self.as_remote().is_some()
    }

    pub fn transport(&self) -> Transport {
        match self {
            Self::Local(_) => Transport::Stdio,
            Self::Remote(remote) => remote.protocol.transport(),
        }
    }

    /// The arguments of a local server. A remote one has none.
    pub fn args(&self) -> &[Text] {
        self.as_local().map_or(&[], |local| &local.args)
    }

    /// The variables of a local server, or the headers of a remote one.
    pub fn settings(&self) -> &IndexMap<String, Text> {
        match self {
            Self::Local(local) => &local.env,
            Self::Remote(remote) => &remote.headers,
        }
    }

    /// The variables of a local server, or the headers of a remote one.
    pub fn settings_mut(&mut self) -> &mut IndexMap<String, Text> {
        match self {
            Self::Local(local) => &mut local.env,
            Self::Remote(remote) => &mut remote.headers,
        }
    }

    /// Every string of the launch, with its place.
    pub fn strings(&self) -> Vec<(Slot<'_>, &str)> {
        let mut strings: Vec<(Slot, &str)> = Vec::new();
        match self {
            Self::Local(local) => {
                strings.push((Slot::Command, &local.command));
                for (index, arg) in local.args.iter().enumerate() {
                    strings.push((local.slot_of_argument(index), arg));
                }
                for (name, value) in &local.env {
                    strings.push((Slot::Env(name), value));
                }
                if let Some(cwd) = &local.cwd {
                    strings.push((Slot::Cwd, cwd));
                }
                if let Some(path) = &local.env_file {
                    strings.push((Slot::EnvFile, path));
                }
            }
            Self::Remote(remote) => {
                strings.push((Slot::Url, &remote.url));
                for (name, value) in &remote.headers {
                    strings.push((Slot::Header(name), value));
                }
                for (name, value) in &remote.oauth {
                    if let Value::String(text) = value {
                        strings.push((Slot::Oauth(name), text));
                    }
                }
            }
        }
        strings
    }

    /// The same launch with each string changed, in the order of [`Self::strings`].
    pub fn map_strings(&self, change: impl FnMut(Slot, &str) -> String) -> Self
    where
        Text: From<String>,
    {
        self.convert(change)
    }

    fn convert<Other: From<String>>(
        &self,
        mut change: impl FnMut(Slot, &str) -> String,
    ) -> Launch<Other> {
        match self {
            Self::Local(local) => {
                let command = change(Slot::Command, &local.command).into();
                let mut args = Vec::with_capacity(local.args.len());
                for (index, arg) in local.args.iter().enumerate() {
                    args.push(change(local.slot_of_argument(index), arg).into());
                }
                let mut env = IndexMap::new();
                for (name, value) in &local.env {
                    env.insert(name.clone(), change(Slot::Env(name), value).into());
                }
                let cwd = local.cwd.as_ref().map(|cwd| change(Slot::Cwd, cwd).into());
                let env_file = local
                    .env_file
                    .as_ref()
                    .map(|path| change(Slot::EnvFile, path).into());
                Launch::Local(LocalLaunch {
                    command,
                    args,
                    env,
                    cwd,
                    env_file,
                })
            }
            Self::Remote(remote) => {
                let url = change(Slot::Url, &remote.url).into();
                let mut headers = IndexMap::new();
                for (name, value) in &remote.headers {
                    headers.insert(name.clone(), change(Slot::Header(name), value).into());
                }
                let mut oauth = remote.oauth.clone();
                for (name, value) in &mut oauth {
                    if let Value::String(text) = value {
                        *text = change(Slot::Oauth(name), text);
                    }
                }
                Launch::Remote(RemoteLaunch {
                    protocol: remote.protocol,
                    url,
                    headers,
                    bearer_variable: remote.bearer_variable.clone(),
                    oauth,
                })
            }
        }
    }

    /// The command line or URL, for people to read.
    pub fn summary(&self) -> String {
        match self {
            Self::Remote(remote) => remote.url.to_string(),
            Self::Local(local) => {
                let mut words = vec![quote_for_display(&local.command)];
                words.extend(local.args.iter().map(|arg| quote_for_display(arg)));
                words.join(" ")
            }
        }
    }
}

impl Launch {
    /// A local launch with no variables. The words are read as templates.
    pub fn local(
        command: impl Into<Template>,
        args: impl IntoIterator<Item = impl Into<Template>>,
    ) -> Self {
        Self::Local(LocalLaunch::new(command, args))
    }

    /// A remote launch with no headers, whose transport is guessed from the URL.
    pub fn at_url(url: &str) -> Self {
        Self::Remote(RemoteLaunch::new(Protocol::of_url(url), url))
    }

    /// Each referenced name once, and whether it is ever used without a default.
    pub fn references(&self) -> IndexMap<&str, bool> {
        let mut names = IndexMap::new();
        for (_, text) in self.strings() {
            for (name, default) in template::references(text) {
                *names.entry(name).or_default() |= default.is_none();
            }
        }
        names
    }

    /// Puts values in place of references. `value` gets a reference's name and default, and returns
    /// `None` to keep it. A value stays text: it cannot add a reference, a query parameter or a
    /// shell command, or end a URL's password.
    pub fn fill(&self, mut value: impl FnMut(&str, Option<&str>) -> Option<String>) -> Self {
        self.map_strings(|slot, text| {
            template::replace(text, |name, default, before| {
                let mut value = value(name, default)?;
                if slot == Slot::Url && before.iter().any(starts_query) {
                    value = encode_for_query(&value);
                } else if text.contains("://") && text.contains(&format!(":${{{name}}}@")) {
                    value = encode_for_password(&value);
                }
                if slot == Slot::Script && !is_whole_script(text) {
                    value = quoting_after(before).escape(&value);
                }
                Some(vec![Piece::Text(value)])
            })
        })
    }

    /// The launch as plain text. A reference that is still open stays as it is written.
    pub fn to_plain(&self) -> Launch<String> {
        self.convert(|_, text| template::plain(text))
    }

    /// Applies the store's two shorthands. An argument takes `${K}` from the launch's own `env`,
    /// which then drops `K`; and a bearer variable becomes an `Authorization` header.
    pub fn effective(&self) -> Self {
        let mut effective = self.clone();
        match &mut effective {
            Self::Local(local) => {
                for arg in local.args.iter_mut().filter(|arg| arg.contains("${")) {
                    let replaced = template::replace(arg, |name, _, _| {
                        let value = self.settings().get(name)?;
                        if template::sole_reference(value) == Some(name) {
                            return None;
                        }
                        local.env.shift_remove(name);
                        Some(template::pieces(value))
                    });
                    *arg = replaced.into();
                }
            }
            Self::Remote(remote) => {
                if let Some(variable) = remote.bearer_variable.clone()
                    && remote.authorization().is_none()
                {
                    remote.send_as_bearer(&variable);
                }
            }
        }
        effective
    }

    /// Fails on a launch that no agent could use. The message quotes no value.
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Local(local) => {
                ensure!(!local.command.trim().is_empty(), "`command` is missing");
                for name in local.env.keys() {
                    ensure!(
                        !name.is_empty() && !name.contains('='),
                        "`env` has an invalid name"
                    );
                }
                ensure!(
                    local.env_file.as_ref().is_none_or(|path| !path.is_empty()),
                    "`envFile` is empty"
                );
            }
            Self::Remote(remote) => {
                ensure!(
                    is_http_address(&remote.url),
                    "`url` must be an http:// or https:// address"
                );
                for (name, value) in &remote.headers {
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
            }
        }
        for (_, text) in self.strings() {
            ensure!(!text.contains('\0'), "a value holds a NUL character");
        }
        Ok(())
    }
}

/// Whether the argument is a flag that the next argument could be the value of.
pub(super) fn is_bare_flag(arg: &str) -> bool {
    arg.starts_with('-') && !arg.contains('=') && !["--", "-y", "--yes"].contains(&arg)
}

/// The flag that the argument after `earlier` is the value of, or the header in `--headers NAME VALUE`.
pub(super) fn label_of_argument<Text: Deref<Target = str>>(earlier: &[Text]) -> Option<&str> {
    let (previous, rest) = earlier.split_last()?;
    let is_header = rest.last().is_some_and(|flag| **flag == *"--headers")
        && previous
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-');
    (is_header || is_bare_flag(previous)).then_some(previous)
}

fn is_http_address(url: &str) -> bool {
    if url.starts_with("${") {
        return true;
    }
    let Some((scheme, _)) = url.split_once("://") else {
        return false;
    };
    let is_http = scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    is_http && (url.contains("${") || url::Url::parse(url).is_ok())
}

/// Whether one value is all of a script. Version 0.5.0 stored the whole line after a leading `NAME=` so.
fn is_whole_script(script: &str) -> bool {
    let after_name = script
        .split_once('=')
        .filter(|(name, _)| template::is_identifier(name));
    template::sole_reference(after_name.map_or(script, |(_, rest)| rest)).is_some()
}

fn quoting_after(pieces: &[Piece]) -> Quoting {
    let mut quoting = Quoting::Bare;
    for piece in pieces {
        if let Piece::Text(text) = piece {
            quoting = quoting.after(text);
        }
    }
    quoting
}

fn starts_query(piece: &Piece) -> bool {
    matches!(piece, Piece::Text(text) if text.contains('?'))
}

/// A password that was taken from a URL is encoded already, so a `%` before two hexadecimal digits stays.
fn encode_for_password(value: &str) -> String {
    let mut encoded = String::new();
    for (index, part) in value.split('%').enumerate() {
        if index > 0 {
            let is_escape = part
                .get(..2)
                .is_some_and(|digits| digits.chars().all(|c| c.is_ascii_hexdigit()));
            encoded += if is_escape { "%" } else { "%25" };
        }
        encoded.extend(utf8_percent_encode(part, ENDS_PASSWORD));
    }
    encoded
}

fn encode_for_query(value: &str) -> String {
    let encoded: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
    encoded.replace('+', "%20")
}

fn quote_for_display(word: &str) -> String {
    if word.is_empty() || word.contains([' ', '"', '\'', '\n', '\t']) {
        Value::from(word).to_string()
    } else {
        word.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_cannot_end_early_and_is_encoded_once() {
        let filled =
            Launch::at_url("https://me:${P}@h/m").fill(|_, _| Some("a@b/50%off%2F".into()));
        assert_eq!(filled.summary(), "https://me:a%40b%2F50%25off%2F@h/m");
    }

    #[test]
    fn a_value_cannot_add_a_query_parameter() {
        let filled = Launch::at_url("https://${H}/m?k=${K}")
            .fill(|name, _| Some(if name == "H" { "a:1" } else { "x&admin=1 y" }.into()));
        assert_eq!(filled.summary(), "https://a:1/m?k=x%26admin%3D1%20y");
    }
}
