//! Reading an entry in any agent's spelling, and seeing through the wrappers that people put around a launch.

use anyhow::{Result, bail};
use indexmap::IndexMap;
use serde_json::Value;

use super::Agent;
use super::descriptor::Timeout;
use crate::edit::{self, Map};
use crate::server::template::{self, is_identifier};
use crate::server::{Config, Transport, identity, scalar_text};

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
            .or(Some(transport_by_url(url.as_str()?))),
    }
}

pub fn transport_by_url(url: &str) -> Transport {
    let path = url.split(['?', '#']).next().unwrap_or(url);
    if path.trim_end_matches('/').ends_with("/sse") {
        Transport::Sse
    } else {
        Transport::Http
    }
}

/// `agent`, when known, settles what is ambiguous: a bare URL, `$NAME`, the unit of a timeout.
pub fn decode(entry: &Map, agent: Option<&Agent>) -> Result<Config> {
    // Zed used to nest the launch: `"command": {"path": ..., "args": ...}`; others nest it under `transport`.
    if let Some(nested) = ["command", "transport"].iter().find_map(|key| {
        entry
            .get(*key)?
            .as_object()
            .filter(|nested| nested.contains_key("path") || transport_of(nested, None).is_some())
    }) {
        let flat = nested.iter().map(|(key, value)| {
            (
                if key == "path" {
                    "command".into()
                } else {
                    key.clone()
                },
                value.clone(),
            )
        });
        return decode(&flat.collect(), agent);
    }
    let Some(transport) = transport_of(entry, agent) else {
        bail!("it has neither a command nor a URL")
    };
    let text = |value: &Value| scalar_text(value).map(|text| to_template(&text, agent));
    let list = |key: &str| match entry.get(key) {
        Some(Value::Array(items)) => match items.iter().map(text).collect::<Option<Vec<_>>>() {
            Some(items) => Ok(items),
            None => bail!("`{key}` must be a list of strings"),
        },
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(other) => Ok(text(other)
            .and_then(|line| shlex::split(&line))
            .unwrap_or_default()),
    };
    let table = |keys: &[&str]| -> IndexMap<String, String> {
        let pairs = keys
            .iter()
            .filter_map(|key| entry.get(*key)?.as_object())
            .flatten();
        pairs
            .filter_map(|(name, value)| Some((name.clone(), text(value)?)))
            .collect()
    };

    let mut config = Config {
        transport,
        ..Config::default()
    };
    if transport == Transport::Stdio {
        let mut words = match first(entry, &COMMAND_KEYS) {
            Some((key, Value::Array(_))) => list(key)?,
            Some((_, line)) => split_command(&text(line).unwrap_or_default()),
            None => Vec::new(),
        };
        words.extend(list("args")?);
        let mut words = words.into_iter();
        (config.command, config.args) = (words.next().unwrap_or_default(), words.collect());
        config.env = table(&ENV_KEYS);
        config.env.extend(
            list("env_vars")
                .unwrap_or_default()
                .into_iter()
                .map(|name| (name.clone(), template::reference(&name))),
        );
        config.cwd = entry.get("cwd").and_then(text);
    } else {
        config.url = first(entry, &URL_KEYS)
            .and_then(|(_, url)| text(url))
            .unwrap_or_default();
        config.headers = table(&HEADER_KEYS);
        // Magg keeps them among its transport's options.
        config.headers.extend(
            edit::get(entry, &["transport", "headers"])
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
                .filter_map(|(name, value)| Some((name.clone(), text(value)?))),
        );
        config.headers.extend(
            table(&["env_http_headers"])
                .into_iter()
                .map(|(header, name)| (header, template::reference(&name))),
        );
        if let Some((_, Value::String(name))) = first(entry, &BEARER_KEYS) {
            config
                .headers
                .retain(|header, _| !header.eq_ignore_ascii_case("authorization"));
            config.headers.insert(
                "Authorization".into(),
                format!("Bearer {}", template::reference(name)),
            );
        }
    }
    if entry.get("enabled") == Some(&false.into()) || entry.get("disabled") == Some(&true.into()) {
        config.enabled = Some(false);
    }
    if let Some(Agent { options, .. }) = agent {
        let timeout = |timeout: &Option<Timeout>| {
            let Timeout { key, unit } = timeout.as_ref()?;
            Some((edit::get(entry, key)?.as_f64()? * unit.milliseconds() as f64) as u64)
        };
        let names = |key: &Option<Vec<String>>| {
            edit::get(entry, key.as_ref()?)?
                .as_array()?
                .iter()
                .map(scalar_text)
                .collect::<Option<Vec<_>>>()
        };
        (config.startup_timeout_ms, config.tool_timeout_ms) = (
            timeout(&options.startup_timeout),
            timeout(&options.tool_timeout),
        );
        config.include_tools =
            names(&options.include_tools).filter(|tools: &Vec<String>| *tools != ["*"]);
        config.exclude_tools = names(&options.exclude_tools);
    }
    Ok(unwrap(config))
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
pub fn unwrap(mut config: Config) -> Config {
    loop {
        let skip = match identity::program(&config.command).as_str() {
            "cmd" => config
                .args
                .iter()
                .take_while(|arg| arg.len() == 2 && arg.starts_with('/'))
                .count(),
            "env" => config
                .args
                .iter()
                .take_while(|arg| {
                    arg.split_once('=')
                        .is_some_and(|(name, _)| is_identifier(name))
                })
                .count(),
            _ => break,
        };
        if config
            .args
            .get(skip)
            .is_none_or(|command| command.starts_with('-'))
        {
            break;
        }
        let mut args = std::mem::take(&mut config.args).into_iter();
        let assignment = |arg: String| {
            arg.split_once('=')
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
        };
        config
            .env
            .extend(args.by_ref().take(skip).filter_map(assignment));
        let mut words = split_command(&args.next().unwrap_or_default())
            .into_iter()
            .chain(args);
        (config.command, config.args) = (words.next().unwrap_or_default(), words.collect());
    }
    unwrap_bridge(&config).map_or(config.clone(), |remote| config.with_launch(remote))
}

/// `None` also when the bridge has options that a direct connection would lose.
fn unwrap_bridge(config: &Config) -> Option<Config> {
    let start = identity::target_index(config)
        .filter(|at| identity::without_version(&config.args[*at]) == "mcp-remote");
    let start = start
        .map(|at| at + 1)
        .or((identity::program(&config.command) == "mcp-remote").then_some(0))?;
    let config = config.effective();
    let (mut remote, mut stated) = (Config::default(), None);
    let mut args = config.args[start..].iter();
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--header" => {
                let (name, value) = args.next()?.split_once(':')?;
                remote
                    .headers
                    .insert(name.trim().to_owned(), value.trim().to_owned());
            }
            "--transport" => {
                stated = Some(if args.next()?.starts_with("sse") {
                    Transport::Sse
                } else {
                    Transport::Http
                })
            }
            "--allow-http" | "--debug" | "--silent" => {}
            url if url.starts_with("http") && remote.url.is_empty() => remote.url = url.to_owned(),
            _ => return None,
        }
    }
    remote.transport = stated.unwrap_or(transport_by_url(&remote.url));
    (!remote.url.is_empty()).then_some(remote)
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
