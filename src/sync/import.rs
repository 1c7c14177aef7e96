//! Planning `import`: from what agents already hold to stored servers.

use anyhow::Result;
use indexmap::IndexMap;

use super::{Force, Note, Plan, Planner, Settings, World, stock};
use crate::agent::{self, Scope, Target};
use crate::edit::Map;
use crate::server::{Config, Definition, ServerName, credentials};
use crate::source::Resolution;
use crate::source::bind::Bound;
use crate::store::Transaction;

/// One unmanaged entry.
pub struct Found<'a> {
    pub target: Target<'a>,
    pub name: ServerName,
    pub config: Config,
    /// It stands under its stored name in a map that we edit, and so can become ours.
    pub is_claimable: bool,
}

impl Found<'_> {
    pub fn holds_secrets(&self) -> bool {
        self.is_claimable && credentials::has_literal(&self.config)
    }
}

/// Reads every target. One that cannot be read is reported, and hides no other.
pub fn survey<'a>(world: World<'a>, targets: &[Target<'a>]) -> Result<(Vec<Found<'a>>, Vec<Note>)> {
    let (mut scratch, settings, mut found, mut notes) = (
        Transaction::default(),
        Settings::default(),
        Vec::<Found>::new(),
        Vec::new(),
    );
    let mut planner = Planner::detached(world, &mut scratch, &settings)?;
    let mut seen = std::collections::HashSet::new();
    for target in targets {
        let held = planner.held(*target).unwrap_or_else(|error| {
            notes.push(Note::Warning(format!("{error:#}")));
            Vec::new()
        });
        let held = held
            .into_iter()
            .filter(|held| !held.recorded && seen.insert((held.path.clone(), held.name.clone())));
        let local = if target.scope == Scope::Global {
            target.agent.local_servers(world.context)
        } else {
            Default::default()
        };
        let entries: Vec<(String, Map, bool)> = local
            .into_iter()
            .map(|(name, entry)| (name, entry, false))
            .chain(held.map(|held| (held.name, held.entry, true)))
            .collect();
        for (key, entry, is_editable) in entries
            .into_iter()
            .filter(|(_, entry, _)| agent::transport_of(entry, None).is_some())
        {
            let config = agent::decode(&entry, Some(target.agent))
                .and_then(|config| config.validate().map(|()| config));
            match (config, ServerName::nearest(&key)) {
                (Ok(config), _)
                    if agent::launched_server(&config).is_some() || agent::is_gateway(&config) => {}
                (Ok(config), Some(name)) => {
                    notes.extend((*name != *key).then(|| {
                        Note::Info(format!(
                            "`{key}` is stored as `{name}`; its entry in {} stays unmanaged",
                            target.label()
                        ))
                    }));
                    found.push(Found {
                        target: *target,
                        is_claimable: is_editable && *name == *key,
                        name,
                        config,
                    });
                }
                (config, _) => {
                    let reason = config
                        .err()
                        .map_or("its name cannot be stored".into(), |error| {
                            error.to_string()
                        });
                    notes.push(Note::Warning(format!(
                        "`{key}` in {} is skipped: {reason}",
                        target.label()
                    )));
                }
            }
        }
    }
    Ok((found, notes))
}

/// The commonest launch becomes the default, and each agent's differences its override.
fn combine(
    entries: &mut Vec<&Found>,
    plan: &mut Plan,
) -> Result<(Definition, IndexMap<String, String>)> {
    let (name, mut configs, mut values) = (
        entries[0].name.clone(),
        IndexMap::<&str, Config>::new(),
        IndexMap::new(),
    );
    entries.retain(|entry| {
        let config = credentials::extract(&entry.config, &name, &mut values);
        let is_first_or_equal = *configs
            .entry(&entry.target.agent.id)
            .or_insert(config.clone())
            == config;
        if !is_first_or_equal {
            plan.note(Note::Warning(format!(
                "{} has a second, different `{name}`, which stays unmanaged",
                entry.target.label()
            )));
        }
        is_first_or_equal
    });
    let launches: Vec<Config> = configs
        .values()
        .map(|config| Config::default().with_launch(config.clone()))
        .collect();
    let commonest = launches
        .iter()
        .rev()
        .max_by_key(|launch| launches.iter().filter(|other| other == launch).count());
    let unanimous = configs
        .values()
        .all(|config| *config == configs[0])
        .then(|| configs[0].clone());
    let mut definition = Definition::new(
        name,
        "local",
        unanimous.or(commonest.cloned()).unwrap_or_default(),
    );
    configs
        .into_iter()
        .for_each(|(agent, config)| definition.variants.set_for_agent(agent, config));
    Ok((definition, values))
}

/// Stores what was found and records the entries as ours. Only those for which `moves_secrets` holds are rewritten.
pub fn plan(
    world: World,
    txn: &mut Transaction,
    found: &[Found],
    force: &Force,
    moves_secrets: impl Fn(&Found) -> bool,
) -> Result<Plan> {
    let mut groups: IndexMap<&ServerName, Vec<&Found>> = IndexMap::new();
    found
        .iter()
        .for_each(|entry| groups.entry(&entry.name).or_default().push(entry));
    let (mut plan, mut bound) = (
        Plan::default(),
        Bound {
            resolution: Resolution::default(),
            secrets: Vec::new(),
        },
    );
    for (name, entries) in &mut groups {
        let is_stored_server = |stored: &Definition| {
            entries
                .iter()
                .all(|entry| super::reconcile::is_same_server(stored, &entry.config))
        };
        if world
            .store
            .find_in(txn, name)?
            .is_some_and(|stored| is_stored_server(&stored))
            && !force.confirms(&world.store.server_path(name), name)
        {
            plan.note(Note::Info(format!(
                "`{name}` is stored already; `mcpsmgr deploy --refresh` adopts its entries"
            )));
            continue;
        }
        let (definition, values) = combine(entries, &mut plan)?;
        bound.resolution.servers.push(definition);
        bound.secrets.push(values);
    }
    let (stored, stocked) = stock(world, txn, &bound, force, false)?;
    plan.absorb(stocked);

    let settings = Settings::default();
    let mut planner = Planner::detached(world, txn, &settings)?;
    for definition in &stored {
        for entry in groups[&definition.name]
            .iter()
            .filter(|entry| entry.is_claimable)
        {
            let moves = entry.holds_secrets() && moves_secrets(entry);
            planner.claim(definition, entry.target, entry.holds_secrets() && !moves)?;
            if moves {
                planner.put(definition, entry.target)?;
            } else if entry.holds_secrets() {
                let (name, id, scope) = (
                    &entry.name,
                    &entry.target.agent.id,
                    if entry.target.scope == Scope::Global {
                        " --global"
                    } else {
                        ""
                    },
                );
                planner.note(Note::Warning(format!("`{name}` keeps a secret in {}; `mcpsmgr deploy {name} -a {id}{scope} --hide-secrets` moves it out", entry.target.label())));
            }
        }
    }
    plan.absorb(planner.finish()?);
    Ok(plan)
}
