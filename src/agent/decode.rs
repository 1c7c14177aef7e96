//! Reading an entry in any agent's spelling, and seeing through the wrappers that people put around a launch.

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde_json::Value;

use super::Agent;
use super::descriptor::Timeout;
use crate::edit::{self, Map};
use crate::model::template::{self, is_identifier};
use crate::model::{
    Config, Launch, LocalLaunch, Options, Protocol, RemoteLaunch, Template, Transport, credentials,
    identity, scalar_text,
};

const TYPE_KEYS: [&str; 3] = ["type", "transport", "transportType"];
const COMMAND_KEYS: [&str; 2] = ["command", "cmd"];
const ENV_KEYS: [&str; 3] = ["env", "environment", "envs"];
const URL_KEYS: [&str; 5] = ["url", "httpUrl", "serverUrl", "uri", "baseUrl"];
const HEADER_KEYS: [&str; 2] = ["headers", "http_headers"];
const BEARER_KEYS: [&str; 3] = [
    "bearerTokenEnvVar",
    "bearer_token_env_var",
    "bearer_token_env",
];

/// Keys that only make sense on a local entry, and only on a remote one.
pub const LOCAL_KEYS: [&[&str]; 3] = [&COMMAND_KEYS, &ENV_KEYS, &["args", "env_vars", "cwd"]];
pub const REMOTE_KEYS: [&[&str]; 4] =
    [&URL_KEYS, &HEADER_KEYS, &BEARER_KEYS, &["env_http_headers"]];

pub fn is_launch_key(key: &str) -> bool {
    TYPE_KEYS.contains(&key)
        || LOCAL_KEYS
            .iter()
            .chain(&REMOTE_KEYS)
            .any(|keys| keys.contains(&key))
}

/// The key of an entry's OAuth settings, if they hold a client's secret in clear text. Only the launcher
/// can keep that out of the file, so those settings count as part of the launch.
pub fn confidential_client_key(entry: &Map) -> Option<&'static str> {
    ["oauth", "auth"].into_iter().find(|key| {
        let mut settings = entry
            .get(*key)
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        settings.any(|(name, value)| {
            template::words(name) == ["client", "secret"]
                && value
                    .as_str()
                    .is_some_and(|text| !credentials::literals_in(Some(name), text).is_empty())
        })
    })
}

fn first<'a>(entry: &'a Map, keys: &[&'a str]) -> Option<(&'a str, &'a Value)> {
    keys.iter()
        .find_map(|key| Some((*key, entry.get(*key).filter(|value| !value.is_null())?)))
}

/// `None` for a partial entry, such as a lone off switch.
pub fn transport_of(entry: &Map, agent: Option<&Agent>) -> Option<Transport> {
    let declared = TYPE_KEYS.iter().find_map(|key| entry.get(*key)?.as_str());
    let stated = declared
        .filter(|name| *name != "remote")
        .and_then(Transport::parse);
    match (first(entry, &URL_KEYS), first(entry, &COMMAND_KEYS), stated) {
        (None, None, _) => None,
        (None, Some(_), _) | (_, Some(_), None | Some(Transport::Stdio)) => Some(Transport::Stdio),
        (Some(_), _, Some(stated @ (Transport::Http | Transport::Sse))) => Some(stated),
        (Some(("httpUrl", _)), ..) => Some(Transport::Http),
        (Some((_, url)), ..) => agent
            .and_then(|agent| agent.bare_url)
            .or(Some(Protocol::of_url(url.as_str()?).transport())),
    }
}

/// Whether an entry starts a program. Returns `None` for a partial entry.
pub fn is_stdio(entry: &Map) -> Option<bool> {
    transport_of(entry, None).map(|transport| transport == Transport::Stdio)
}

/// The launch keys of an entry whose content [`decode`] has no place for.
pub fn unread_keys(entry: &Map, launch: &Launch) -> Vec<String> {
    let foreign_keys = match is_stdio(entry) {
        Some(true) => REMOTE_KEYS.concat(),
        _ => LOCAL_KEYS.concat(),
    };
    let mut unread = Vec::new();
    for (key, value) in entry {
        let is_empty = value.is_null()
            || value.as_object().is_some_and(Map::is_empty)
            || value.as_array().is_some_and(Vec::is_empty);
        let has_tables = key == "env_vars"
            && value
                .as_array()
                .is_some_and(|items| items.iter().any(Value::is_object));
        let is_lost_directory = key == "cwd" && launch.is_remote();
        if !is_empty && (foreign_keys.contains(&key.as_str()) || has_tables || is_lost_directory) {
            unread.push(key.clone());
        }
    }
    unread
}

/// Reads an entry. `agent`, when it is known, settles what is ambiguous: a bare URL, `$NAME`, and
/// the unit of a timeout.
pub fn decode(entry: &Map, agent: Option<&Agent>) -> Result<Config> {
    if let Some(flat) = nested_launch(entry) {
        return decode(&flat, agent);
    }
    let Some(transport) = transport_of(entry, agent) else {
        bail!("it has neither a command nor a URL")
    };
    let reader = EntryReader { entry, agent };
    let launch = match transport.protocol() {
        None => Launch::Local(reader.local()?),
        Some(protocol) => Launch::Remote(reader.remote(protocol)),
    };
    Ok(Config {
        launch: unwrap(launch),
        options: reader.options(),
    })
}

/// Like [`decode`], for an entry that is to become a definition.
pub fn decode_valid(entry: &Map, agent: Option<&Agent>) -> Result<Config> {
    let config = decode(entry, agent)?;
    config.launch.validate()?;
    Ok(config)
}

/// Older versions of Zed nest the launch as `"command": {"path": ...}`, and others under `transport`.
fn nested_launch(entry: &Map) -> Option<Map> {
    let nested = ["command", "transport"]
        .iter()
        .filter_map(|key| entry.get(*key)?.as_object())
        .find(|nested| nested.contains_key("path") || transport_of(nested, None).is_some())?;
    let mut flat = nested.clone();
    if let Some(path) = flat.shift_remove("path") {
        flat.insert("command".into(), path);
    }
    Some(flat)
}

struct EntryReader<'a> {
    entry: &'a Map,
    agent: Option<&'a Agent>,
}

impl EntryReader<'_> {
    fn text(&self, value: &Value) -> Option<String> {
        scalar_text(value).map(|text| to_template(&text, self.agent))
    }

    /// A list of strings. One string is split as a shell would split it.
    fn list(&self, key: &str) -> Result<Vec<String>> {
        match self.entry.get(key) {
            Some(Value::Array(items)) => {
                let texts: Option<Vec<String>> = items.iter().map(|item| self.text(item)).collect();
                texts.with_context(|| format!("`{key}` must be a list of strings"))
            }
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(line) => Ok(self
                .text(line)
                .and_then(|line| shlex::split(&line))
                .unwrap_or_default()),
        }
    }

    /// Adds the strings of the map at `path` to `table`.
    fn read_table(&self, path: &[&str], table: &mut IndexMap<String, Template>) {
        let Some(Value::Object(map)) = edit::get(self.entry, path) else {
            return;
        };
        for (name, value) in map {
            if let Some(text) = self.text(value) {
                table.insert(name.clone(), text.into());
            }
        }
    }

    fn local(&self) -> Result<LocalLaunch> {
        let mut words = match first(self.entry, &COMMAND_KEYS) {
            Some((key, Value::Array(_))) => self.list(key)?,
            Some((_, line)) => split_command(&self.text(line).unwrap_or_default()),
            None => Vec::new(),
        };
        words.extend(self.list("args")?);
        let mut words = words.into_iter();
        let mut local = LocalLaunch::new(words.next().unwrap_or_default(), words);
        for key in ENV_KEYS {
            self.read_table(&[key], &mut local.env);
        }
        for name in self.list("env_vars").unwrap_or_default() {
            local.env.insert(name.clone(), Template::reference(&name));
        }
        local.cwd = self
            .entry
            .get("cwd")
            .and_then(|cwd| self.text(cwd))
            .map(Template::from);
        Ok(local)
    }

    fn remote(&self, protocol: Protocol) -> RemoteLaunch {
        let url = first(self.entry, &URL_KEYS).and_then(|(_, url)| self.text(url));
        let mut remote = RemoteLaunch::new(protocol, url.unwrap_or_default());
        for key in HEADER_KEYS {
            self.read_table(&[key], &mut remote.headers);
        }
        // Magg keeps them among its transport's options.
        self.read_table(&["transport", "headers"], &mut remote.headers);
        let mut from_variables = IndexMap::new();
        self.read_table(&["env_http_headers"], &mut from_variables);
        for (header, variable) in from_variables {
            remote
                .headers
                .insert(header, Template::reference(&variable));
        }
        if let Some((_, Value::String(variable))) = first(self.entry, &BEARER_KEYS) {
            remote.send_as_bearer(variable);
        }
        if let Some(Value::Object(settings)) =
            confidential_client_key(self.entry).map(|key| &self.entry[key])
        {
            remote.oauth = self.oauth(settings);
        }
        remote
    }

    /// An agent's settings for a registered client, under the keys that a definition has for them.
    fn oauth(&self, settings: &Map) -> Map {
        let mut oauth = Map::new();
        for (key, value) in settings {
            match template::words(key).join("_").as_str() {
                "scope" | "scopes" => oauth.insert("scopes".into(), value.clone()),
                "callback_port" => oauth.insert(
                    "redirect_uri".into(),
                    format!("http://localhost:{value}/callback").into(),
                ),
                key @ ("client_id" | "client_secret" | "redirect_uri") => {
                    oauth.insert(key.into(), self.text(value).into())
                }
                _ => None,
            };
        }
        oauth
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        if self.entry.get("enabled") == Some(&false.into())
            || self.entry.get("disabled") == Some(&true.into())
        {
            options.enabled = Some(false);
        }
        if let Some(agent) = self.agent {
            let keys = &agent.options;
            options.startup_timeout_ms = self.milliseconds(keys.startup_timeout.as_ref());
            options.tool_timeout_ms = self.milliseconds(keys.tool_timeout.as_ref());
            options.include_tools = self
                .names(keys.include_tools.as_deref())
                .filter(|tools| *tools != ["*"]);
            options.exclude_tools = self.names(keys.exclude_tools.as_deref());
        }
        options
    }

    fn milliseconds(&self, timeout: Option<&Timeout>) -> Option<u64> {
        let Timeout { key, unit } = timeout?;
        let amount = edit::get(self.entry, key)?.as_f64()?;
        Some((amount * unit.milliseconds() as f64) as u64)
    }

    fn names(&self, path: Option<&[String]>) -> Option<Vec<String>> {
        let items = edit::get(self.entry, path?)?.as_array()?;
        items.iter().map(scalar_text).collect()
    }
}

/// `"command": "npx -y x"` is a whole line, but `C:\Program Files\x` is one path.
fn split_command(command: &str) -> Vec<String> {
    // A path may hold spaces, but no part of one looks like an option.
    let is_option =
        |word: &str| word.starts_with('-') && word.len() > 1 && !word.contains(['/', '\\']);
    let is_line = command.split_once(' ').is_some_and(|(head, rest)| {
        identity::is_runner(head)
            || !head.contains(['/', '\\', '<', '{', '['])
            || (head.starts_with(['/', '.'])
                && !head.contains('\\')
                && rest.split(' ').next().is_some_and(is_option))
    });
    is_line
        .then(|| shlex::split(command))
        .flatten()
        .unwrap_or_else(|| vec![command.to_owned()])
}

/// Rewrites `{env:V}`, `${env:V}` and, for agents that expand it, `$V` as `${V}`.
fn to_template(text: &str, agent: Option<&Agent>) -> String {
    let text = text.replace("${env:", "${").replace("{env:", "${");
    if agent.is_some_and(|agent| agent.variables.bare) {
        brace_bare_references(&text)
    } else {
        text
    }
}

/// `$NAME` as `${NAME}`. A backslash keeps the dollar as text.
pub fn brace_bare_references(text: &str) -> String {
    let mut parts = text.split('$');
    let lead = parts.next().unwrap_or_default().to_owned();
    parts.fold(lead, |out, part| {
        let (name, rest) = part.split_at(
            part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .unwrap_or(part.len()),
        );
        match out.strip_suffix('\\') {
            Some(before) => format!("{before}${part}"),
            None if is_identifier(name) => format!("{out}${{{name}}}{rest}"),
            None => format!("{out}${part}"),
        }
    })
}

/// The launch inside `env K=V ...`, `cmd /c ...` and `npx mcp-remote URL`.
pub fn unwrap(launch: Launch) -> Launch {
    let Launch::Local(mut local) = launch else {
        return launch;
    };
    while let Some(skipped) = wrapper_length(&local) {
        let mut args = std::mem::take(&mut local.args).into_iter();
        for arg in args.by_ref().take(skipped) {
            if let Some((name, value)) = arg.split_once('=') {
                local.env.insert(name.to_owned(), value.into());
            }
        }
        let line = split_command(args.next().as_deref().unwrap_or_default());
        let mut words = line.into_iter().map(Template::from).chain(args);
        local.command = words.next().unwrap_or_else(|| "".into());
        local.args = words.collect();
    }
    match unwrap_bridge(&local) {
        Some(remote) => Launch::Remote(remote),
        None => Launch::Local(local),
    }
}

/// How many arguments belong to a wrapper, if the command is one and a command follows them.
fn wrapper_length(local: &LocalLaunch) -> Option<usize> {
    let args = local.args.iter();
    let length = match identity::program(&local.command).as_str() {
        "cmd" => args
            .take_while(|arg| arg.len() == 2 && arg.starts_with('/'))
            .count(),
        "env" => args
            .take_while(|arg| {
                arg.split_once('=')
                    .is_some_and(|(name, _)| is_identifier(name))
            })
            .count(),
        _ => return None,
    };
    let command = local.args.get(length)?;
    (!command.starts_with('-')).then_some(length)
}

/// Also returns `None` when the bridge has options or variables that a direct connection would lose.
fn unwrap_bridge(local: &LocalLaunch) -> Option<RemoteLaunch> {
    let start = match identity::target_index(local) {
        Some(at) if identity::without_version(&local.args[at]) == "mcp-remote" => at + 1,
        _ if identity::program(&local.command) == "mcp-remote" => 0,
        _ => return None,
    };
    let effective = Launch::Local(local.clone()).effective();
    if !effective.settings().is_empty() {
        return None;
    }
    let mut args = effective.args()[start..].iter();
    let mut url = None;
    let mut protocol = None;
    let mut headers = IndexMap::new();
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--header" => {
                let (name, value) = args.next()?.split_once(':')?;
                headers.insert(name.trim().to_owned(), value.trim().into());
            }
            "--transport" => {
                let is_sse = args.next()?.starts_with("sse");
                protocol = Some(if is_sse {
                    Protocol::Sse
                } else {
                    Protocol::Http
                });
            }
            "--allow-http" | "--debug" | "--silent" => {}
            address if address.starts_with("http") && url.is_none() => url = Some(address),
            _ => return None,
        }
    }
    let url = url?;
    Some(RemoteLaunch {
        headers,
        ..RemoteLaunch::new(protocol.unwrap_or(Protocol::of_url(url)), url)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(entry: Value) -> Config {
        decode(entry.as_object().unwrap(), None).unwrap()
    }

    #[test]
    fn every_shape_of_a_local_launch_reads_alike() {
        let plain =
            read(json!({"command": "npx", "args": ["-y", "x"], "env": {"N": "4", "K": "${K}"}}));
        for entry in [
            json!({"type": "stdio", "command": "env", "args": ["N=4", "K=${env:K}", "npx", "-y", "x"]}),
            json!({"type": "local", "command": ["npx", "-y", "x"], "environment": {"N": 4, "K": "{env:K}"}}),
            json!({"command": "cmd", "args": ["/c", "npx -y x"], "env": {"N": "4"}, "env_vars": ["K"]}),
            json!({"command": {"path": "npx", "args": ["-y", "x"], "env": {"N": "4", "K": "${K}"}}}),
        ] {
            assert_eq!(read(entry), plain);
        }
    }

    #[test]
    fn every_shape_of_a_remote_launch_reads_alike() {
        let plain = read(
            json!({"type": "http", "url": "https://h/mcp", "headers": {"Authorization": "Bearer ${T}"}}),
        );
        for entry in [
            json!({"type": "streamable-http", "url": "https://h/mcp", "http_headers": {}, "bearer_token_env_var": "T"}),
            json!({"serverUrl": "https://h/mcp", "headers": {"Authorization": "Bearer ${env:T}"}}),
            json!({"command": "npx", "args": ["-y", "mcp-remote@latest", "https://h/mcp", "--header", "Authorization:${A}"], "env": {"A": "Bearer ${T}"}}),
        ] {
            assert_eq!(read(entry), plain);
        }
    }
}
