//! What a user at a terminal can choose, to make one list of what the agents have.

use indexmap::{IndexMap, IndexSet};

use super::naming::fingerprint;
use super::{Found, Standing};
use crate::agent::Scope;
use crate::model::{Config, Options, ServerName, credentials};

/// Entries of one scope, by their indexes, that run one server under several names.
pub struct Namesakes {
    pub entries: Vec<usize>,
    /// The commonest first.
    pub names: Vec<ServerName>,
}

/// Finds the servers that go by several names. Two entries in one file, or with different secrets,
/// are two servers, such as one for each of two accounts.
pub fn namesakes(found: &[Found]) -> Vec<Namesakes> {
    let mut by_server: IndexMap<(Scope, String), IndexSet<&ServerName>> = IndexMap::new();
    for entry in found
        .iter()
        .filter(|entry| entry.standing == Standing::Foreign)
    {
        by_server
            .entry((entry.target.scope, fingerprint(&entry.config.launch)))
            .or_default()
            .insert(&entry.name);
    }
    let mut groups: Vec<Namesakes> = Vec::new();
    for ((scope, _), names) in by_server.into_iter().filter(|(_, names)| names.len() > 1) {
        let mut entries: Vec<usize> = (0..found.len()).collect();
        entries.retain(|&index| {
            found[index].target.scope == scope && names.contains(&found[index].name)
        });
        let agents: IndexSet<&str> = entries
            .iter()
            .map(|&index| found[index].target.agent.id.as_str())
            .collect();
        let is_in_another_group = groups
            .iter()
            .any(|group| group.entries.iter().any(|index| entries.contains(index)));
        let secrets: IndexSet<Vec<String>> = entries
            .iter()
            .map(|&index| credentials::literals(&found[index].config))
            .filter(|secrets| !secrets.is_empty())
            .collect();
        if agents.len() < entries.len() || secrets.len() > 1 || is_in_another_group {
            continue;
        }
        let mut names: Vec<ServerName> = names.into_iter().cloned().collect();
        names.sort_by_key(|name| {
            std::cmp::Reverse(
                entries
                    .iter()
                    .filter(|&&index| found[index].name == *name)
                    .count(),
            )
        });
        groups.push(Namesakes { entries, names });
    }
    groups
}

/// One way in which some agents have a server.
pub struct Version {
    pub config: Config,
    /// The indexes of the entries.
    pub entries: Vec<usize>,
}

/// The versions of each server that the agents of one scope do not agree on.
pub fn disagreements(found: &[Found]) -> Vec<Vec<Version>> {
    let mut servers: IndexMap<(Scope, &ServerName), Vec<Version>> = IndexMap::new();
    for (index, entry) in found.iter().enumerate() {
        if matches!(
            entry.standing,
            Standing::Unreachable | Standing::EditedLauncher
        ) {
            continue;
        }
        let config = shared_part(&entry.config);
        let versions = servers
            .entry((entry.target.scope, &entry.name))
            .or_default();
        match versions.iter_mut().find(|version| version.config == config) {
            Some(version) => version.entries.push(index),
            None => versions.push(Version {
                config,
                entries: vec![index],
            }),
        }
    }
    servers
        .into_values()
        .filter(|versions| versions.len() > 1)
        .collect()
}

/// What decides which server an agent gets, and which of its tools. Timeouts and switches stay each agent's.
fn shared_part(config: &Config) -> Config {
    Config {
        launch: config.launch.clone(),
        options: Options {
            include_tools: config.options.include_tools.clone(),
            exclude_tools: config.options.exclude_tools.clone(),
            plain: config.options.plain.clone(),
            ..Options::default()
        },
    }
}

/// Gives the entries of all other `versions` the chosen one.
pub fn choose(found: &mut [Found], versions: &[Version], chosen: usize) {
    let Config { launch, options } = &versions[chosen].config;
    let references = launch.references();
    for (_, version) in versions
        .iter()
        .enumerate()
        .filter(|(index, _)| *index != chosen)
    {
        for &index in &version.entries {
            let entry = &mut found[index];
            let own = &mut entry.config.options;
            own.include_tools.clone_from(&options.include_tools);
            own.exclude_tools.clone_from(&options.exclude_tools);
            own.own_references
                .retain(|name, _| references.contains_key(name.as_str()));
            entry.config.launch = launch.clone();
            entry.is_replaced = true;
        }
    }
}
