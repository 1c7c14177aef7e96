//! Entries that stand in an agent's file and that the agent does not load.

use serde_json::Value;

use super::agent_file::AgentFile;
use crate::agent::{self, Agent, Scope};
use crate::context::Context;
use crate::edit::{self, Document, Map};

/// The key paths under which agents keep their servers. People copy a block from one file to another.
pub(super) const COMMON_SECTIONS: [&[&str]; 6] = [
    &["mcpServers"],
    &["servers"],
    &["mcp_servers"],
    &["context_servers"],
    &["mcp", "servers"],
    &["mcp"],
];
/// A file of nothing but entries is small. A larger one is not parsed a second time to look for them.
const MAX_BARE_FILE_BYTES: usize = 100_000;

/// Entries under a key that the agent ignores.
pub struct Misplaced {
    /// A sentence that says so, and names the file and the key.
    pub cause: String,
    pub entries: Vec<(String, Map)>,
}

/// The entries of `map` that have a launch.
fn launches_in(map: &Map) -> Vec<(String, Map)> {
    let entries = map
        .iter()
        .filter_map(|(key, entry)| Some((key.clone(), entry.as_object()?.clone())));
    entries
        .filter(|(_, entry)| agent::transport_of(entry, None).is_some())
        .collect()
}

impl AgentFile<'_> {
    pub(super) fn misplaced(&self) -> Vec<Misplaced> {
        let agent = self.site.target.agent;
        let is_known = |path: &[&str]| {
            let mut known = [&agent.servers]
                .into_iter()
                .chain(&agent.also_servers)
                .chain(&agent.obsolete_servers);
            known.any(|section| section == path)
        };
        let mut found = Vec::new();
        let mut note = |place: String, entries: Vec<(String, Map)>| {
            if !entries.is_empty() {
                let cause = format!(
                    "{} ignores the servers {place} `{}`; it reads those under `{}`",
                    agent.name,
                    self.shown,
                    agent.servers.join(".")
                );
                found.push(Misplaced { cause, entries });
            }
        };
        for path in COMMON_SECTIONS.into_iter().filter(|path| !is_known(path)) {
            if let Some(Value::Object(map)) = edit::get(self.data(), path) {
                note(format!("under `{}` in", path.join(".")), launches_in(map));
            }
        }
        // A plugin's `.mcp.json` is a map of entries with nothing around it.
        let may_be_bare = self.site.target.scope == Scope::Project
            && self
                .path
                .file_stem()
                .is_some_and(|stem| stem == "mcp" || stem == ".mcp")
            && self.text().len() <= MAX_BARE_FILE_BYTES;
        if may_be_bare && let Ok(whole) = Document::parse(self.text(), agent.format) {
            let mut top = whole.into_data();
            top.retain(|key, _| {
                !COMMON_SECTIONS.contains(&&[key.as_str()][..]) && agent.servers[0] != *key
            });
            note("at the top level of".to_owned(), launches_in(&top));
        }
        found
    }

    /// Why the agent's own lists keep it from loading the entry under `key`, if they do.
    pub(super) fn bar_on(&self, key: &str, context: &Context) -> Option<Bar> {
        let agent = self.site.target.agent;
        agent
            .allowed_servers
            .as_ref()
            .or(agent.excluded_servers.as_ref())?;
        let mut settings = vec![(self.shown.as_str(), self.data())];
        if self.site.target.scope == Scope::Project {
            let machine_wide = self.machine_wide_settings.get_or_init(|| {
                let path = agent.target(Scope::Global).file(context)?;
                Some((
                    context.show(&path),
                    agent.read_beside_global(context, None)?.into_data(),
                ))
            });
            settings.extend(
                machine_wide
                    .iter()
                    .map(|(shown, data)| (shown.as_str(), data)),
            );
        }
        bar_among(agent, key, &settings)
    }
}

/// A setting that keeps an entry from loading.
#[derive(Clone)]
pub struct Bar {
    /// The user has named the entry to switch it off, and has not merely left it out of a list.
    pub is_deliberate: bool,
    /// A clause about the entry.
    pub cause: String,
    pub fix: String,
}

/// `settings` are the agent's files by the names that are shown, with the one that wins first.
fn bar_among(agent: &Agent, key: &str, settings: &[(&str, &Map)]) -> Option<Bar> {
    let lists = |path: &[String]| -> Vec<(String, bool)> {
        let lists = settings
            .iter()
            .filter_map(|(shown, data)| Some((shown, edit::get(data, path)?.as_array()?)));
        lists
            .filter(|(_, names)| !names.is_empty())
            .map(|(shown, names)| {
                (
                    format!("`{}` in `{shown}`", path.join(".")),
                    names.iter().any(|name| name == key),
                )
            })
            .collect()
    };
    let excluded = agent
        .excluded_servers
        .as_deref()
        .map(lists)
        .unwrap_or_default();
    if let Some((list, _)) = excluded.iter().find(|(_, has_it)| *has_it) {
        return Some(Bar {
            is_deliberate: true,
            cause: format!("{} does not load it, because {list} names it", agent.name),
            fix: format!("Take `{key}` out of that list"),
        });
    }
    let allowed = lists(agent.allowed_servers.as_deref()?);
    let (list, _) = allowed.first().filter(|(_, has_it)| !has_it)?;
    Some(Bar {
        is_deliberate: false,
        cause: format!(
            "{} does not load it, because {list} does not name it",
            agent.name
        ),
        fix: format!("Add `{key}` to that list"),
    })
}
