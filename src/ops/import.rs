//! `import`: from what agents already hold to definitions.

use std::collections::HashSet;

use anyhow::Result;
use indexmap::IndexMap;

use super::save::{Incoming, Lineage, Saved};
use super::values::Audience;
use super::{Proposal, SaveFor, Secrecy, Workspace, add};
use crate::agent::{self, Scope, Target};
use crate::deploy::{Entry, Inventory, Note, Request, project_targets, starts_alike};
use crate::model::{Config, Definition, Launch, Provenance, ServerName};
use crate::project::{Layer, Layers, ListKind, Server, View, redirects};

/// One entry that can be taken in.
#[derive(Clone)]
pub struct Found<'a> {
    pub target: Target<'a>,
    /// What the entry is called in the agent's file.
    pub key: String,
    pub name: ServerName,
    pub config: Config,
    /// It stands under its own name in a file that we manage, and so can become ours.
    pub is_claimable: bool,
    /// Its literal secrets are to move to the secrets file, which means rewriting it.
    pub moves_secrets: bool,
    pub secrecy: Secrecy,
}

impl Found<'_> {
    pub fn holds_secrets(&self) -> bool {
        self.can_be_rewritten() && self.has_literal_secret()
    }

    /// A switched-off entry would be taken out, where the agent has no off switch.
    fn can_be_rewritten(&self) -> bool {
        let is_withheld =
            self.config.options.enabled == Some(false) && self.target.agent.options.off.is_none();
        self.is_claimable && !is_withheld
    }

    fn has_literal_secret(&self) -> bool {
        let mut values = IndexMap::new();
        self.without_secrets(&mut values);
        !values.is_empty()
    }

    /// The entry's config, with its literal secrets moved to `values`.
    fn without_secrets(&self, values: &mut IndexMap<String, String>) -> Config {
        self.secrecy.extract(&self.config, &self.name, values)
    }

    fn is_machine_wide(&self) -> bool {
        self.target.scope == Scope::Global
    }
}

/// Which entries to take in.
#[derive(Default)]
pub struct Wanted {
    /// Only entries of these names, when there are any.
    pub names: Vec<String>,
    /// Also our own entries that were edited by hand.
    pub includes_edited: bool,
    pub secrecy: Secrecy,
}

/// Reads every target. One that cannot be read is reported, and hides no other.
pub fn find<'a>(
    layers: &Layers,
    targets: &[Target<'a>],
    wanted: &Wanted,
) -> (Vec<Found<'a>>, Vec<Note>) {
    let mut inventory = Inventory::default();
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    let mut notes = Vec::new();
    for &target in targets {
        let entries = inventory.entries(layers, target).unwrap_or_else(|error| {
            notes.push(Note::Warning(format!("{error:#}")));
            Vec::new()
        });
        for entry in entries {
            let is_wanted = (wanted.names.is_empty() || wanted.names.contains(&entry.name))
                && (!entry.is_recorded || (wanted.includes_edited && !entry.is_intact));
            let is_new = seen.insert((entry.path.clone(), target.scope, entry.name.clone()));
            if is_wanted && is_new && agent::transport_of(&entry.fields, None).is_some() {
                let Some(mut entry) = read_entry(target, &entry, &mut notes) else {
                    continue;
                };
                entry.config.options.plain = layers.plain_names(&entry.name, target.scope);
                entry.secrecy = wanted.secrecy.clone();
                found.push(entry);
            }
        }
    }
    (found, notes)
}

fn read_entry<'a>(target: Target<'a>, entry: &Entry, notes: &mut Vec<Note>) -> Option<Found<'a>> {
    let key = &entry.name;
    let label = target.label();
    let (config, name) = match (
        agent::decode_valid(&entry.fields, Some(target.agent)),
        ServerName::nearest(key),
    ) {
        (Ok(config), _)
            if agent::launched_server(&config.launch).is_some()
                || agent::is_gateway(&config.launch) =>
        {
            return None;
        }
        (Ok(config), Some(name)) => (config, name),
        (config, _) => {
            let reason = config
                .err()
                .map_or("its name cannot be stored".into(), |error| {
                    error.to_string()
                });
            notes.push(Note::Warning(format!(
                "`{key}` in {label} is skipped: {reason}"
            )));
            return None;
        }
    };
    if *name != **key {
        notes.push(Note::Info(format!(
            "`{key}` is stored as `{name}`; its entry in {label} stays unmanaged"
        )));
    }
    Some(Found {
        target,
        key: key.clone(),
        is_claimable: target.scope != Scope::Local && *name == **key,
        name,
        config,
        moves_secrets: false,
        secrecy: Secrecy::default(),
    })
}

/// The entries that came with the project and that no accepted server accounts for. Their secrets
/// are left in, since taking one out could hide a part of the command.
pub fn to_review(layers: &Layers, found: &[Found]) -> Result<Vec<Proposal>> {
    let mut proposals: IndexMap<&ServerName, Proposal> = IndexMap::new();
    for entry in found
        .iter()
        .filter(|entry| entry.target.scope == Scope::Project)
    {
        let current = layers
            .find(&entry.name, View::PROJECT)?
            .filter(|server| server.is_accepted);
        if current
            .as_ref()
            .is_some_and(|server| is_entry_of(server, entry))
        {
            continue;
        }
        let config = entry.secrecy.conceal(&entry.config, &entry.name);
        let proposal = proposals.entry(&entry.name).or_insert_with(|| Proposal {
            new: Definition::new(entry.name.clone(), Provenance::ByHand, config.clone()),
            old: current.map(|server| server.definition),
        });
        proposal
            .new
            .variants
            .set_for_agent(&entry.target.agent.id, config);
    }
    Ok(proposals.into_values().collect())
}

/// Makes definitions of `found`, and records the entries as ours.
pub fn import<'a>(workspace: &mut Workspace<'a, '_>, found: &[Found<'a>]) -> Result<()> {
    // The machine-wide entries come first, since only the store can hold those.
    let mut groups: IndexMap<(bool, &ServerName), Vec<&Found>> = IndexMap::new();
    for entry in found {
        groups
            .entry((!entry.is_machine_wide(), &entry.name))
            .or_default()
            .push(entry);
    }
    groups.sort_by_key(|(is_in_project, _), _| *is_in_project);

    let mut request = Request::following(found.iter().map(|entry| &entry.name));
    for (_, mut entries) in groups {
        drop_second_namesakes(workspace, &mut entries);
        let Some(saved) = save(workspace, &entries)? else {
            continue;
        };
        for entry in entries
            .iter()
            .filter(|entry| !entry.can_be_rewritten() && entry.has_literal_secret())
        {
            workspace.report.warn(format!(
                "`{}` in {} keeps a secret in clear text, since that entry cannot be rewritten; delete it by hand",
                entry.key,
                entry.target.label()
            ));
        }
        entries.retain(|entry| entry.is_claimable);
        let targets: Vec<Target> = entries.iter().map(|entry| entry.target).collect();
        if let Some(target) = targets.first() {
            add::share(
                workspace,
                ListKind::of(target.scope),
                &saved,
                &targets,
                None,
            )?;
        }
        for entry in entries {
            let name = entry.name.to_string();
            let asked = request.target(entry.target);
            asked.claim.insert(name.clone());
            if entry.holds_secrets() && !entry.moves_secrets {
                asked.keep_inline.insert(name);
                warn_of_secret(workspace, entry);
            } else if entry.holds_secrets()
                || workspace.has_list(ListKind::of(entry.target.scope))?
            {
                asked.put.insert(name);
            }
        }
    }
    if workspace.has_list(ListKind::Team)? {
        request.add_targets(project_targets(workspace.layers, workspace.agents)?);
    }
    workspace.deploy(request)
}

fn warn_of_secret(workspace: &mut Workspace, entry: &Found) {
    let name = &entry.name;
    let flag = ListKind::of(entry.target.scope).flag();
    workspace.report.warn(format!(
        "`{name}` keeps a secret in {}; `mcpsmgr deploy {name} -a {}{flag} --hide-secrets` moves it out",
        entry.target.label(),
        entry.target.agent.id
    ));
}

/// A definition has one variant for each agent.
fn drop_second_namesakes(workspace: &mut Workspace, entries: &mut Vec<&Found>) {
    let mut first_of_agent: IndexMap<&str, &Config> = IndexMap::new();
    entries.retain(|entry| {
        let is_first_or_equal = *first_of_agent
            .entry(&entry.target.agent.id)
            .or_insert(&entry.config)
            == &entry.config;
        if !is_first_or_equal {
            workspace.report.warn(format!(
                "{} has a second, different `{}`, which stays unmanaged",
                entry.target.label(),
                entry.name
            ));
        }
        is_first_or_equal
    });
}

/// Finds or makes the definition that all of `entries`, which have one name, are the entries of.
fn save(workspace: &mut Workspace, entries: &[&Found]) -> Result<Option<Saved>> {
    let first = entries[0];
    let name = &first.name;
    let view = View::of(first.target.scope);
    let current = workspace.layers.find(name, view)?;
    let current = current
        .map(|server| workspace.layers.with_origin(server))
        .transpose()?;
    let Some(current) = current else {
        let save_for = if first.is_machine_wide() {
            SaveFor::Store
        } else {
            SaveFor::Project
        };
        return workspace.save(None, combine(name, entries), save_for);
    };
    let differing: Vec<&Found> = entries
        .iter()
        .copied()
        .filter(|entry| !is_entry_of(&current, entry))
        .collect();
    if differing.is_empty() && current.is_accepted {
        workspace.mention(current.layer, name)?;
        return Ok(Some(Saved {
            definition: current.definition,
            layer: current.layer,
        }));
    }

    let other_holders = other_holders(workspace, entries)?;
    if !current.is_accepted && !other_holders.is_empty() {
        current.ensure_accepted()?;
    }
    let is_for_own_agents = first.is_machine_wide()
        && differing
            .iter()
            .all(|entry| !entry.target.agent.has(Scope::Project));
    let incoming = if other_holders.is_empty() && !is_for_own_agents {
        keep_bookkeeping(combine(name, entries), &current)?
    } else {
        with_variants(&current, &differing)?
    };
    if !first.is_machine_wide() {
        return keep_for_project(workspace, &current, incoming).map(Some);
    }
    let save_for = if is_for_own_agents {
        SaveFor::Store
    } else {
        SaveFor::MachineWide
    };
    workspace.save(Some(&current), incoming, save_for)
}

/// The agents that have the server here too, and whose entries are not among `entries`.
fn other_holders(workspace: &Workspace, entries: &[&Found]) -> Result<Vec<String>> {
    let first = entries[0];
    let mut agents = Vec::new();
    for deployment in workspace.users.deployments(workspace.layers, &first.name)? {
        let is_alongside = if first.is_machine_wide() {
            deployment.scope == Scope::Global
        } else {
            deployment.is_here(workspace.layers)
        };
        if is_alongside {
            agents.push(deployment.agent);
        }
    }
    if let Some(listed) = workspace
        .layers
        .list(ListKind::of(first.target.scope))?
        .and_then(|list| list.servers.get(&*first.name))
    {
        agents.extend(listed.agents.iter().cloned());
    }
    agents.retain(|id| entries.iter().all(|entry| entry.target.agent.id != *id));
    Ok(agents)
}

fn is_entry_of(server: &Server, entry: &Found) -> bool {
    let agent = entry.target.agent;
    let found = &entry.config.options;
    let has_same_options = server
        .definition
        .variants
        .for_agent(&agent.id)
        .is_ok_and(|config| {
            let ours = config.options;
            (found.startup_timeout_ms.is_none()
                || found.startup_timeout_ms == ours.startup_timeout_ms)
                && (found.tool_timeout_ms.is_none()
                    || found.tool_timeout_ms == ours.tool_timeout_ms)
                && found.include_tools == ours.include_tools
                && found.exclude_tools == ours.exclude_tools
        });
    has_same_options && starts_alike(server, agent, &entry.config.launch)
}

/// The commonest launch becomes the default, and each agent's differences its override.
fn combine(name: &ServerName, entries: &[&Found]) -> Incoming {
    let mut values = IndexMap::new();
    let mut configs: IndexMap<&str, Config> = IndexMap::new();
    for entry in entries {
        configs.insert(&entry.target.agent.id, entry.without_secrets(&mut values));
    }
    let launches: Vec<&Launch> = configs.values().map(|config| &config.launch).collect();
    let commonest = launches
        .iter()
        .rev()
        .max_by_key(|launch| launches.iter().filter(|other| other == launch).count());
    let default = match commonest {
        Some(launch) if configs.values().any(|config| *config != configs[0]) => {
            let mut default = Config::from(Launch::clone(launch));
            let same = configs.values().find(|config| config.launch == **launch);
            default.options.plain = same
                .map(|config| config.options.plain.clone())
                .unwrap_or_default();
            default
        }
        _ => configs[0].clone(),
    };
    let mut definition = Definition::new(name.clone(), Provenance::ByHand, default);
    for (agent, config) in configs {
        definition.variants.set_for_agent(agent, config);
    }
    Incoming {
        definition,
        values,
        lineage: Lineage::Unrelated,
    }
}

/// An entry that runs the same program as `current` is an edit of it, and keeps its source and curation.
fn keep_bookkeeping(mut incoming: Incoming, current: &Server) -> Result<Incoming> {
    if current.is_accepted && !redirects(&incoming.definition, &current.definition)? {
        incoming.definition = Definition {
            variants: incoming.definition.variants,
            disabled: false,
            ..current.definition.clone()
        };
    }
    Ok(incoming)
}

/// `current` with each of `entries` as its agent's variant. Other agents get what they had.
fn with_variants(current: &Server, entries: &[&Found]) -> Result<Incoming> {
    let mut incoming = Incoming::derived(current.definition.clone())?;
    // The present values are listed too, so that a different one gets a name of its own.
    let mut values = incoming.values.clone();
    for key in incoming.definition.variants.references()?.into_keys() {
        let present = current
            .secret(&key)
            .and_then(|secret| secret.value())
            .unwrap_or_default();
        values.entry(key).or_insert(present.to_owned());
    }
    let known = values.clone();
    for entry in entries {
        let config = entry.without_secrets(&mut values);
        incoming
            .definition
            .variants
            .set_for_agent(&entry.target.agent.id, config);
    }
    values.retain(|key, _| !known.contains_key(key));
    incoming.values.extend(values);
    Ok(incoming)
}

/// What a project's own files say never replaces a stored server or value, which other projects may
/// come to use. It is kept for the project.
fn keep_for_project(
    workspace: &mut Workspace,
    current: &Server,
    incoming: Incoming,
) -> Result<Saved> {
    let Incoming {
        definition,
        values,
        lineage,
    } = incoming;
    let name = definition.name.clone();
    let is_same = current.is_accepted && definition.essence() == current.definition.essence();
    let layer = match current.layer {
        layer if is_same => layer,
        Layer::Personal if workspace.layers.has_local_version(&name) => Layer::Personal,
        _ if workspace.has_list(ListKind::Team)? => Layer::TEAM,
        _ => Layer::Personal,
    };
    if lineage == Lineage::Derived {
        workspace
            .layers
            .grant_secrets(&current.secrets, &definition)?;
    }
    if !is_same && layer == Layer::Personal {
        workspace
            .layers
            .personal_mut()?
            .library
            .put(definition.clone())?;
    }
    if current.layer == Layer::Store {
        workspace.report.info(format!(
            "This project's `{name}` differs from the stored one, and is kept as its own version"
        ));
    }
    let audience = if current.layer == Layer::Store {
        Audience::Own
    } else {
        Audience::Project
    };
    workspace.give_values(&definition, layer, &values, audience)?;
    Ok(Saved { definition, layer })
}
