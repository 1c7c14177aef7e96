//! Reading an entry as its agent does.

mod keys;
mod oauth;
mod options;
#[cfg(test)]
mod tests;
mod wrappers;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde_json::Value;

pub use keys::{
    is_connection_key, is_launch_key, is_local_key, is_other_agents_key, is_remote_key, is_stdio,
    nesting_key, oauth_key, transport_of,
};
pub use oauth::{translate_oauth, untranslated_oauth};
pub use options::looks_switched_off;
pub use wrappers::unwrap;

use super::Agent;
use super::references::{self, Position};
use crate::edit::Map;
use crate::model::{
    Config, Launch, LocalLaunch, Protocol, RemoteLaunch, Template, Transport, scalar_text, template,
};
use keys::{Part, TYPE_KEYS};
pub(super) use wrappers::split_command;
use wrappers::split_line;

/// Reads an entry, and takes the wrappers off its launch. The keys that mean something to `agent` alone
/// become `native`. Without an agent, as for a README, the spelling is guessed and such keys are left out.
pub fn decode(entry: &Map, agent: Option<&Agent>) -> Result<Config> {
    let mut config = decode_wrapped(entry, agent)?;
    let inner = unwrap(config.launch.clone());
    // Beside a bridge these keys say nothing, and beside its URL they would.
    let has_connection_key = config
        .options
        .native
        .keys()
        .any(|key| is_connection_key(key, agent));
    if inner.is_remote() == config.launch.is_remote() || !has_connection_key {
        config.launch = inner;
    }
    Ok(config)
}

/// Like [`decode`], for an entry that is to become a definition.
pub fn decode_valid(entry: &Map, agent: Option<&Agent>) -> Result<Config> {
    let config = decode(entry, agent)?;
    config.launch.validate()?;
    Ok(config)
}

/// Like [`decode`], with the very command that the agent runs.
pub(super) fn decode_wrapped(entry: &Map, agent: Option<&Agent>) -> Result<Config> {
    let mut unread = entry.clone();
    while let Some(flat) = keys::flattened(&unread) {
        unread = flat;
    }
    let Some(transport) = transport_of(&unread, agent) else {
        bail!("it has neither a command nor a URL")
    };
    let mut reader = EntryReader { unread, agent };
    let launch = match transport.protocol() {
        None => Launch::Local(reader.local()?),
        Some(protocol) => Launch::Remote(reader.remote(protocol)?),
    };
    let mut options = options::take_options(&mut reader.unread, agent);
    if let Some(agent) = agent {
        options.native = reader.own_keys(agent, transport);
    }
    Ok(Config { launch, options })
}

/// Takes keys out of an entry as it reads them.
struct EntryReader<'a> {
    unread: Map,
    agent: Option<&'a Agent>,
}

impl<'a> EntryReader<'a> {
    fn take(&mut self, part: Part) -> Option<(&'a str, Value)> {
        let key = part.key_in(&self.unread, self.agent)?;
        Some((key, self.unread.shift_remove(key)?))
    }

    fn template(&self, value: &Value, position: Position) -> Option<String> {
        scalar_text(value).map(|text| references::read(self.agent, &text, position))
    }

    fn text(&mut self, part: Part) -> Result<Option<String>> {
        let Some((key, value)) = self.take(part) else {
            return Ok(None);
        };
        let text = self
            .template(&value, Position::Line)
            .with_context(|| format!("`{key}` must be a string"))?;
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    /// A list of strings. One string is taken apart by `split`.
    fn words(&mut self, part: Part, split: fn(&str) -> Option<Vec<String>>) -> Result<Vec<String>> {
        let Some((key, value)) = self.take(part) else {
            return Ok(Vec::new());
        };
        let words = match &value {
            Value::Array(items) => items
                .iter()
                .map(|item| self.template(item, Position::Line))
                .collect(),
            line => self
                .template(line, Position::Line)
                .and_then(|line| split(&line)),
        };
        words.with_context(|| format!("`{key}` must be a list of strings"))
    }

    /// The strings of the maps under all of the part's keys. The agent's own key wins.
    fn table(&mut self, part: Part) -> Result<IndexMap<String, Template>> {
        let mut table = IndexMap::new();
        while let Some((key, value)) = self.take(part) {
            match (self.strings_of(&value), self.agent) {
                (Some(strings), _) => {
                    for (name, text) in strings {
                        table.entry(name).or_insert(text);
                    }
                }
                (None, Some(_)) if !is_empty(&value) => bail!("`{key}` must be a map of strings"),
                (None, _) => {}
            }
        }
        Ok(table)
    }

    /// Without an agent, a value that is no string is passed over, as a README's description of one is.
    fn strings_of(&self, table: &Value) -> Option<IndexMap<String, Template>> {
        let mut strings = IndexMap::new();
        for (name, value) in table.as_object()? {
            match self.template(value, Position::Value) {
                Some(text) => _ = strings.insert(name.clone(), text.into()),
                None if value.is_null() || self.agent.is_none() => {}
                None => return None,
            }
        }
        Some(strings)
    }

    /// The variables that the agent takes from a secret store of its own. The key stays the agent's.
    fn supplied_variables(&self) -> Vec<String> {
        let key = self
            .agent
            .and_then(|agent| agent.variables.supplies.as_ref());
        variable_names(key.and_then(|key| self.unread.get(key)))
    }

    fn local(&mut self) -> Result<LocalLaunch> {
        let mut words = self.words(Part::Command, |line| Some(split_command(line)))?;
        words.extend(self.words(Part::Args, split_line)?);
        let mut words = words.into_iter();
        let mut local = LocalLaunch::new(words.next().unwrap_or_default(), words);
        local.env = self.table(Part::Env)?;

        let mut handed_on = self.supplied_variables();
        if let Some((key, list)) = self.take(Part::ForwardedVariables) {
            handed_on.extend(variable_names(Some(&list)));
            // An item that is a table also says where Codex is to look for the variable.
            if list
                .as_array()
                .is_some_and(|items| items.iter().any(Value::is_object))
            {
                self.unread.insert(key.to_owned(), list);
            }
        }
        for name in handed_on {
            let reference = Template::reference(&name);
            local.env.entry(name).or_insert(reference);
        }
        local.cwd = self.text(Part::Cwd)?.map(Template::from);
        local.env_file = self
            .text(Part::EnvFile)?
            .map(|path| shortest_path(&path).into());
        Ok(local)
    }

    fn remote(&mut self, protocol: Protocol) -> Result<RemoteLaunch> {
        let mut remote = RemoteLaunch::new(protocol, self.text(Part::Url)?.unwrap_or_default());
        remote.headers = self.table(Part::Headers)?;
        // Magg keeps them among its transport's options.
        if let Some(headers) = crate::edit::get(&self.unread, &["transport", "headers"]) {
            remote
                .headers
                .extend(self.strings_of(headers).unwrap_or_default());
        }
        let supplied = self.supplied_variables();
        for value in remote.headers.values_mut().chain([&mut remote.url]) {
            *value = references::expand_also(value, &supplied).into();
        }
        for (header, variable) in self.table(Part::HeaderVariables)? {
            remote
                .headers
                .insert(header, Template::reference(&variable));
        }
        if let Some(token) = self.text(Part::BearerToken)? {
            remote
                .headers
                .insert("Authorization".into(), format!("Bearer {token}").into());
        }
        if let Some(variable) = self.text(Part::BearerVariable)? {
            remote.send_as_bearer(&variable);
        }
        if let Some(key) = oauth_key(&self.unread)
            && let Value::Object(settings) = &self.unread[key]
        {
            remote.oauth = translate_oauth(settings, self.agent);
            // Only the launcher can keep a client's secret out of the file, so the agent cannot keep the key.
            if keys::has_client_secret(settings) {
                self.unread.shift_remove(key);
            }
        }
        Ok(remote)
    }

    /// What is left of the entry, without the keys that say nothing or only name the transport.
    fn own_keys(self, agent: &Agent, transport: Transport) -> Map {
        let fixed = match agent.remote(transport) {
            Some(shape) => &shape.fixed,
            None => &agent.stdio.fixed,
        };
        let mut own = self.unread;
        own.retain(|key, value| {
            let names_transport = TYPE_KEYS.contains(&key.as_str())
                && value.as_str().and_then(Transport::parse).is_some();
            let says_nothing =
                value.is_null() || (is_empty(value) && is_launch_key(key, Some(agent)));
            drop_nulls(value);
            !names_transport && !says_nothing && fixed.get(key) != Some(value)
        });
        own
    }
}

/// Whether the value is an empty list, map or string.
pub fn is_empty(value: &Value) -> bool {
    value == ""
        || value.as_object().is_some_and(Map::is_empty)
        || value.as_array().is_some_and(Vec::is_empty)
}

/// A null means the same as a missing key, and `mcpsmgr.toml` has no way to write one.
pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => map.retain(|_, inner| {
            drop_nulls(inner);
            !inner.is_null()
        }),
        Value::Array(items) => items.retain_mut(|inner| {
            drop_nulls(inner);
            !inner.is_null()
        }),
        _ => {}
    }
}

/// The names in a list whose items are names, or tables with a `name`.
fn variable_names(list: Option<&Value>) -> Vec<String> {
    let items = list.and_then(Value::as_array).into_iter().flatten();
    items
        .filter_map(|item| item.get("name").unwrap_or(item).as_str())
        .filter(|name| template::is_identifier(name))
        .map(str::to_owned)
        .collect()
}

/// One spelling for a file of variables: relative if it is in the project, and from `~` if it is in the home.
pub fn shortest_path(path: &str) -> String {
    if let Some(rest) = path.strip_prefix("${userHome}/") {
        return format!("~/{rest}");
    }
    let relative = path.strip_prefix("${workspaceFolder}/").unwrap_or(path);
    relative.strip_prefix("./").unwrap_or(relative).to_owned()
}
