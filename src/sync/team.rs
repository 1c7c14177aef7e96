//! Planning `init` and `sync`: from what is deployed to `mcpsmgr.toml`, and back.

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use super::project::{FILE, Project, Shared};
use super::stock::store_change;
use super::{Action, Change, Force, Note, Plan, Planner, Settings, World};
use crate::agent::{self, Launcher, Rendering, Scope, Target};
use crate::error::advise;
use crate::server::Definition;
use crate::store::{Secrets, Transaction, files};

pub fn project_targets(world: World<'_>) -> Vec<Target<'_>> {
    Planner::reach(world)
        .into_iter()
        .filter(|target| target.scope == Scope::Project)
        .collect()
}

pub fn init(world: World, txn: &mut Transaction) -> Result<(Project, Plan)> {
    let (mut project, mut plan, secrets) = (
        Project::empty(world, txn)?,
        Plan::default(),
        world.store.secrets()?,
    );
    let (mut scratch, settings) = (Transaction::default(), Settings::default());
    let mut planner = Planner::detached(world, &mut scratch, &settings)?;
    for target in project_targets(world) {
        let (id, held) = (&target.agent.id, planner.held(target)?);
        let mut next = None;
        // From the last entry back, each before its successor: `sync` then rebuilds every file in its order.
        for name in planner.names(target)?.into_iter().rev() {
            let held = held.iter().find(|held| held.name == name);
            let stored = world
                .store
                .find(&name)?
                .filter(|stored| held.is_none_or(|held| Planner::owns(target, held, stored)));
            match (
                stored,
                planner
                    .gateway_limits(target)?
                    .filter(|_| name == "mcpsmgr"),
            ) {
                (_, Some(only)) => {
                    planner
                        .served(&only)?
                        .iter()
                        .try_for_each(|server| project.include(server, id, &secrets))?;
                    project.gateways.insert(id.clone(), only);
                }
                (Some(stored), _) if stored.is_plugin() => plan.note(Note::Warning(format!(
                    "`{name}` is a plugin in your store, and is left out"
                ))),
                (Some(stored), _) => {
                    project.include(&stored, id, &secrets)?;
                    let at = project.servers.get_index_of(&name).unwrap_or_default();
                    let place = next.filter(|next| *next < at).unwrap_or(at);
                    project.servers.move_index(at, place);
                    next = Some(place);
                }
                (None, _) => plan.note(Note::Warning(format!(
                    "`{name}` in {} is not stored, and is left out; `mcpsmgr import` adopts it",
                    target.label()
                ))),
            }
        }
    }
    if project.agents.is_empty() {
        project.agents = world
            .agents
            .iter()
            .filter(|agent| agent.used_in_project(world.context))
            .map(|agent| agent.id.clone())
            .collect();
    }
    project.save(txn)?;
    Ok((project, plan))
}

pub fn load(world: World, txn: &mut Transaction) -> Result<Project> {
    Project::load(world, txn)?.ok_or_else(|| {
        advise(
            format!("there is no {FILE} here"),
            "Write one from what is deployed with `mcpsmgr init`",
        )
    })
}

/// A cloned project could link an agent's file to one in the home directory, or name an agent that has no other.
fn confined<'a>(world: World<'a>, id: &str) -> Result<Target<'a>> {
    let (context, target) = (world.context, world.agents.get(id)?.target(false));
    ensure!(
        target.scope == Scope::Project,
        "{FILE} names {id}, which has only a machine-wide file; add the servers there yourself with `-a {id}`"
    );
    let machine_wide = target
        .agent
        .target(true)
        .file(context)
        .filter(|_| target.agent.has(Scope::Global))
        .map(|path| files::resolve_links(&path));
    for place in target.places(context) {
        let real = files::resolve_links(&place.path);
        let is_inside = real.starts_with(&context.project)
            && Some(&real) != machine_wide.as_ref()
            && !real.starts_with(context.project.join(".git"));
        ensure!(
            is_inside,
            "`{}` leads outside the project, where {FILE} may not write",
            context.show(&place.path)
        );
    }
    Ok(target)
}

/// Makes the agents' files say what the project's file says.
pub fn plan_files(
    world: World,
    txn: &mut Transaction,
    project: &Project,
    force: &Force,
) -> Result<Plan> {
    let settings = Settings::forcing(force);
    let mut planner = Planner::detached(world, txn, &settings)?;
    let listed = project
        .agents
        .iter()
        .chain(project.servers.values().flat_map(|shared| &shared.agents))
        .chain(project.gateways.keys());
    let mut targets = listed
        .map(|id| confined(world, id))
        .collect::<Result<Vec<_>>>()?;
    targets.extend(
        project_targets(world)
            .into_iter()
            .filter(|target| confined(world, &target.agent.id).is_ok()),
    );
    let mut done = Vec::new();
    for target in targets {
        if done.contains(&target) {
            continue;
        }
        done.push(target);
        let (id, gateway) = (&target.agent.id, project.gateways.get(&target.agent.id));
        let mut wanted: Vec<&Shared> = project
            .servers
            .values()
            .filter(|shared| shared.agents.contains(id))
            .collect();
        if let Some(only) = gateway {
            let (served, direct): (Vec<&Shared>, _) = wanted.into_iter().partition(|shared| {
                only.is_empty() || only.contains(&shared.definition.name.to_string())
            });
            planner.put_gateway(
                target,
                only,
                &served
                    .into_iter()
                    .map(|shared| shared.definition.clone())
                    .collect::<Vec<_>>(),
            )?;
            wanted = direct;
        }
        wanted.iter().try_for_each(|shared| {
            planner.put_shared(&shared.definition, &shared.secrets, target)
        })?;
        let is_wanted = |name: &String| {
            wanted.iter().any(|shared| *shared.definition.name == *name)
                || (name == "mcpsmgr" && gateway.is_some())
        };
        planner
            .recorded(target)?
            .iter()
            .filter(|name| !is_wanted(name))
            .try_for_each(|name| planner.retire(name, target))?;
    }
    planner.finish()
}

/// Where mcpsmgr is installed is each machine's own business, and no reason for a check to fail.
pub fn differs_only_by_machine(world: World, change: &Change) -> bool {
    let portable = |entry| {
        let mut config = agent::decode(entry, world.agents.find(&change.agent)).ok()?;
        (agent::launched_server(&config).is_some() || agent::is_gateway(&config)).then_some(())?;
        config.args.truncate(
            config
                .args
                .iter()
                .position(|arg| arg == "--home")
                .unwrap_or(config.args.len()),
        );
        Some(crate::server::Config {
            command: String::new(),
            ..config
        })
    };
    change.action == Action::Update
        && change
            .before
            .as_ref()
            .and_then(portable)
            .is_some_and(|before| Some(before) == change.after.as_ref().and_then(portable))
}

/// A secret by server and name.
pub type SecretKey = (String, String);

/// Gives the store what the launcher will need, and returns the secrets that are still missing.
pub fn plan_store(
    world: World,
    txn: &mut Transaction,
    project: &mut Project,
    values: &IndexMap<SecretKey, String>,
    force: &Force,
) -> Result<(Plan, Vec<SecretKey>)> {
    let (store, mut plan, mut missing) = (world.store, Plan::default(), Vec::new());
    let mut secrets = store.secrets_in(txn)?;
    plan.secrets = secrets
        .values()
        .into_iter()
        .chain(values.values().cloned())
        .collect();
    for (name, shared) in project.servers.clone() {
        let stored = store.find_in(txn, &shared.definition.name)?;
        let stored_as = stored
            .as_ref()
            .map(|stored| Shared::of(stored, &secrets))
            .transpose()?;
        let is_same = stored_as
            .as_ref()
            .is_some_and(|stored| stored.digest() == shared.digest());
        let after = match &stored {
            Some(stored) if is_same => stored.clone(),
            // Whether a server is on is the user's choice for the store, and the project's for its files.
            _ => Definition {
                disabled: false,
                ..shared.definition.clone()
            },
        };
        let mut change = store_change(store, stored.as_ref(), &after);
        if !is_same
            && stored_as
                .as_ref()
                .is_some_and(|stored| !project.supplied(stored))
            && !force.confirms(&change.path, &name)
        {
            if needs_the_store(world, project, &shared)? {
                (change.action, change.edited) = (
                    Action::Conflict,
                    vec![format!("your stored server differs from the one in {FILE}")],
                );
                plan.changes.push(change);
            } else {
                plan.note(Note::Info(format!(
                    "Your stored `{name}` differs and stays as it is; this project uses the one in {FILE}"
                )));
                project.accept(&name, false);
            }
            continue;
        }
        if !is_same {
            // They were given for another definition, however small the difference looks.
            secrets.forget(&name);
            store.save(txn, &after)?;
            store.change_bundles(txn, |bundles| {
                bundles.release(std::slice::from_ref(&name), None)
            })?;
            plan.changes.push(change);
        }
        for secret in &shared.secrets {
            let key = (name.clone(), secret.clone());
            let is_held = is_same
                && stored_as
                    .as_ref()
                    .is_some_and(|stored| stored.secrets.contains(secret));
            match values.get(&key) {
                Some(value) => secrets.set(&name, secret, value),
                None if is_held || shared.definition.disabled => {}
                None => missing.push(key),
            }
        }
        project.accept(&name, true);
    }
    store.save_secrets(txn, &secrets)?;
    project.save(txn)?;
    Ok((plan, missing))
}

fn needs_the_store(world: World, project: &Project, shared: &Shared) -> Result<bool> {
    let (launcher, secrets) = (Launcher::new(world.context), Secrets::default());
    let rendering = Rendering {
        context: world.context,
        launcher: &launcher,
        secrets: &secrets,
        inline_secrets: false,
        guarded: false,
    };
    let mut needed = !shared.secrets.is_empty();
    for id in &shared.agents {
        needed |= project.gateways.contains_key(id)
            || rendering
                .render(&shared.definition, confined(world, id)?)?
                .is_launcher;
    }
    Ok(needed)
}
