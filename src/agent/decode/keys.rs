//! The keys under which an entry says how to reach its server.
//!
//! An agent's descriptor comes first. The spellings of other agents follow, since people copy entries
//! from one file to another, and since a README's entry is for no agent in particular.

use serde_json::Value;

use crate::agent::Agent;
use crate::agent::descriptor::Remote;
use crate::edit::Map;
use crate::model::{Protocol, Transport, credentials, template};

pub(super) const TYPE_KEYS: [&str; 3] = ["type", "transport", "transportType"];
/// Older versions of Zed nest the launch under `command`, and Cline under `transport`.
const NESTING_KEYS: [&str; 2] = ["command", "transport"];
const OAUTH_KEYS: [&str; 2] = ["oauth", "auth"];

/// One part of a launch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Command,
    Args,
    Env,
    ForwardedVariables,
    EnvFile,
    Cwd,
    Url,
    Headers,
    HeaderVariables,
    BearerVariable,
    BearerToken,
}

const LOCAL_PARTS: [Part; 6] = [
    Part::Command,
    Part::Args,
    Part::Env,
    Part::ForwardedVariables,
    Part::EnvFile,
    Part::Cwd,
];
const REMOTE_PARTS: [Part; 5] = [
    Part::Url,
    Part::Headers,
    Part::HeaderVariables,
    Part::BearerVariable,
    Part::BearerToken,
];

impl Part {
    /// The keys to look under, the agent's own first.
    pub(super) fn keys(self, agent: Option<&Agent>) -> Vec<&str> {
        let mut keys = agent
            .map(|agent| self.described_keys(agent))
            .unwrap_or_default();
        // An agent that has no key for a directory or a file of variables starts its server without.
        if agent.is_none() || !matches!(self, Self::Cwd | Self::EnvFile) {
            keys.extend(self.common_keys());
        }
        keys
    }

    fn described_keys(self, agent: &Agent) -> Vec<&str> {
        let local = &agent.stdio;
        let shapes = agent.http.iter().chain(&agent.sse);
        let keys: Vec<&String> = match self {
            Self::Command => vec![&local.command],
            Self::Args => vec![&local.args],
            Self::Env => vec![&local.env],
            Self::ForwardedVariables => Vec::from_iter(&agent.variables.forward),
            Self::EnvFile => Vec::from_iter(&local.env_file),
            Self::Cwd => Vec::from_iter(&local.cwd),
            Self::Url => shapes.flat_map(url_keys).collect(),
            Self::Headers => shapes.map(|shape| &shape.headers).collect(),
            Self::HeaderVariables => shapes.flat_map(|shape| &shape.header_variables).collect(),
            Self::BearerVariable => shapes.flat_map(|shape| &shape.bearer_variable).collect(),
            Self::BearerToken => Vec::new(),
        };
        keys.into_iter().map(String::as_str).collect()
    }

    fn common_keys(self) -> &'static [&'static str] {
        match self {
            Self::Command => &["command", "cmd"],
            Self::Args => &["args"],
            Self::Env => &["env", "environment", "envs"],
            Self::ForwardedVariables => &["env_vars"],
            Self::EnvFile => &["envFile"],
            Self::Cwd => &["cwd"],
            Self::Url => &["url", "httpUrl", "serverUrl", "uri", "baseUrl"],
            Self::Headers => &["headers", "http_headers"],
            Self::HeaderVariables => &["env_http_headers"],
            Self::BearerVariable => &[
                "bearerTokenEnvVar",
                "bearer_token_env_var",
                "bearer_token_env",
            ],
            Self::BearerToken => &["bearer_token"],
        }
    }

    /// The first of the part's keys that the entry has a value for.
    pub(super) fn key_in<'a>(self, entry: &Map, agent: Option<&'a Agent>) -> Option<&'a str> {
        self.keys(agent)
            .into_iter()
            .find(|key| entry.get(*key).is_some_and(|value| !value.is_null()))
    }
}

fn url_keys(shape: &Remote) -> impl Iterator<Item = &String> {
    std::iter::once(&shape.url).chain(&shape.also_url)
}

fn is_key_of(parts: &[Part], key: &str, agent: Option<&Agent>) -> bool {
    parts.iter().any(|part| {
        part.common_keys().contains(&key)
            || agent.is_some_and(|agent| part.described_keys(agent).contains(&key))
    })
}

/// Whether the key makes sense only in an entry that starts a program.
pub fn is_local_key(key: &str, agent: Option<&Agent>) -> bool {
    is_key_of(&LOCAL_PARTS, key, agent)
}

/// Whether the key makes sense only in an entry that has a URL.
pub fn is_remote_key(key: &str, agent: Option<&Agent>) -> bool {
    is_key_of(&REMOTE_PARTS, key, agent)
}

pub fn is_launch_key(key: &str, agent: Option<&Agent>) -> bool {
    TYPE_KEYS.contains(&key) || is_local_key(key, agent) || is_remote_key(key, agent)
}

/// Whether the key has a say in how a server is reached, or would have beside another kind of launch.
pub fn is_connection_key(key: &str, agent: Option<&Agent>) -> bool {
    is_launch_key(key, agent)
        || OAUTH_KEYS.contains(&key)
        || agent.is_some_and(|agent| agent.connection_keys.iter().any(|own| own == key))
}

/// Whether the key is another agent's word for a part of a launch, and one that `agent` does not read.
pub fn is_other_agents_key(key: &str, agent: &Agent) -> bool {
    let mut parts = LOCAL_PARTS.iter().chain(&REMOTE_PARTS);
    is_launch_key(key, None)
        && !TYPE_KEYS.contains(&key)
        && parts.all(|part| !part.described_keys(agent).contains(&key))
}

/// The key of an entry's OAuth settings.
pub fn oauth_key(entry: &Map) -> Option<&'static str> {
    OAUTH_KEYS
        .into_iter()
        .find(|key| entry.get(*key).is_some_and(Value::is_object))
}

/// Whether OAuth settings hold a client's secret in clear text.
pub(super) fn has_client_secret(settings: &Map) -> bool {
    settings.iter().any(|(name, value)| {
        template::words(name) == ["client", "secret"]
            && value
                .as_str()
                .is_some_and(|text| !credentials::literals_in(Some(name), text).is_empty())
    })
}

/// The entry with a nested launch moved up among its other keys. Returns `None` if it has none, or has
/// a command or URL of its own, which is what its agent would use.
pub(super) fn flattened(entry: &Map) -> Option<Map> {
    let (key, nested) = NESTING_KEYS
        .iter()
        .filter_map(|key| Some((key, entry.get(*key)?.as_object()?)))
        .find(|(_, nested)| nested.contains_key("path") || transport_of(nested, None).is_some())?;
    let mut flat = entry.clone();
    flat.shift_remove(*key);
    if [Part::Command, Part::Url]
        .iter()
        .any(|part| part.key_in(&flat, None).is_some())
    {
        return None;
    }
    flat.extend(nested.clone());
    if let Some(path) = flat.shift_remove("path") {
        flat.insert("command".into(), path);
    }
    Some(flat)
}

/// The key under which the entry nests its launch, if it does.
pub fn nesting_key(entry: &Map) -> Option<&'static str> {
    flattened(entry)?;
    NESTING_KEYS
        .into_iter()
        .find(|key| entry.get(*key).is_some_and(Value::is_object))
}

/// Returns `None` for a partial entry, such as a lone off switch.
pub fn transport_of(entry: &Map, agent: Option<&Agent>) -> Option<Transport> {
    if let Some(flat) = flattened(entry) {
        return transport_of(&flat, agent);
    }
    let declared = TYPE_KEYS.iter().find_map(|key| entry.get(*key)?.as_str());
    let stated = declared.and_then(Transport::parse);
    let has_command = Part::Command.key_in(entry, agent).is_some();
    let Some(url_key) = Part::Url.key_in(entry, agent) else {
        return has_command.then_some(Transport::Stdio);
    };
    if has_command && stated.is_none_or(|stated| stated == Transport::Stdio) {
        return Some(Transport::Stdio);
    }
    if let Some(described) = agent.and_then(|agent| described_transport(entry, url_key, agent)) {
        return Some(described);
    }
    match stated {
        // OpenCode's `remote` stands for either protocol.
        Some(stated @ (Transport::Http | Transport::Sse)) if declared != Some("remote") => {
            Some(stated)
        }
        _ if url_key == "httpUrl" => Some(Transport::Http),
        _ => match agent.and_then(|agent| agent.bare_url) {
            Some(bare) => Some(bare),
            None => Some(Protocol::of_url(entry[url_key].as_str()?).transport()),
        },
    }
}

/// The transport, where the agent spells its two differently and the entry has one of the spellings.
fn described_transport(entry: &Map, url_key: &str, agent: &Agent) -> Option<Transport> {
    let http = agent.http.as_ref()?;
    let sse = agent.sse.as_ref()?;
    let reads_url = |shape: &Remote| url_keys(shape).any(|key| key == url_key);
    let is_marked = |shape: &Remote| {
        !shape.fixed.is_empty()
            && shape
                .fixed
                .iter()
                .all(|(key, value)| entry.get(key) == Some(value))
    };
    match (
        reads_url(http),
        reads_url(sse),
        is_marked(http),
        is_marked(sse),
    ) {
        (true, false, ..) | (true, true, true, false) => Some(Transport::Http),
        (false, true, ..) | (true, true, false, true) => Some(Transport::Sse),
        _ => None,
    }
}

/// Whether an entry starts a program. Returns `None` for a partial entry.
pub fn is_stdio(entry: &Map, agent: &Agent) -> Option<bool> {
    transport_of(entry, Some(agent)).map(|transport| transport == Transport::Stdio)
}
