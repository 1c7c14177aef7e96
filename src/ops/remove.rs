//! `remove`: taking entries out of agents' files.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::Workspace;
use super::users::{describe_places, place_of};
use crate::agent::{Agent, Agents, GATEWAY_ENTRY, Scope, Target};
use crate::deploy::{Inventory, Request, Usage, known_checkouts, project_targets};
use crate::error::{advise, unknown};
use crate::model::ServerName;
use crate::project::{Layers, ListKind, View};

/// The names that one target has.
pub struct Holding<'a> {
    pub target: Target<'a>,
    pub names: IndexSet<String>,
    /// The servers whose entries have another key than their name, by that key.
    pub by_key: IndexMap<String, String>,
    /// The servers behind its gateway entry, if that names them.
    pub served: Vec<String>,
}

/// Reads what the target has, or is to have by its list. What it has with `--local` is left out.
pub fn holding<'a>(
    layers: &Layers,
    inventory: &mut Inventory<'a>,
    target: Target<'a>,
) -> Result<Holding<'a>> {
    let id = &target.agent.id;
    let mut names = inventory.names(layers, target)?;
    let mut served = inventory.limited_to(layers, target)?;
    if let Some(list) = layers.list(ListKind::of(target.scope))? {
        let listed: Vec<&String> = list
            .servers
            .iter()
            .filter(|(_, listed)| listed.is_for(id))
            .map(|(name, _)| name)
            .collect();
        names.extend(listed.iter().map(|name| name.to_string()));
        if list.gateways.contains_key(id) {
            names.insert(GATEWAY_ENTRY.to_owned());
            served = listed
                .into_iter()
                .filter(|name| list.is_behind_gateway(name, id))
                .cloned()
                .collect();
        }
    }
    Ok(Holding {
        target,
        names,
        by_key: inventory.names_by_key(layers, target)?,
        served,
    })
}

/// The names that `typed` stands for among `holdings`: itself, the server that has it as its key, or the
/// members of a bundle or kit.
pub fn resolve(layers: &Layers, holdings: &[Holding], typed: &str) -> Vec<String> {
    let is_held = |name: &str| holdings.iter().any(|holding| holding.names.contains(name));
    if is_held(typed) {
        return vec![typed.to_owned()];
    }
    if let Some(name) = holdings
        .iter()
        .find_map(|holding| holding.by_key.get(typed))
    {
        return vec![name.clone()];
    }
    let members = layers
        .select(typed, View::PROJECT)
        .map(|selected| selected.servers)
        .unwrap_or_default();
    members
        .iter()
        .map(|server| server.name().to_owned())
        .filter(|name| is_held(name))
        .collect()
}

/// The error for a name that the chosen agents do not have. It says where the name is.
pub fn not_there(
    layers: &Layers,
    agents: &Agents,
    holdings: &[Holding],
    name: &str,
) -> anyhow::Error {
    let message = format!("`{name}` is not deployed here");
    if layers.is_marked_local(name) {
        return advise(
            format!("`{name}` is a local server of yours here"),
            format!("Remove it with `mcpsmgr remove {name} --local`"),
        );
    }
    let mut inventory = Inventory::default();
    for scope in [Scope::Project, Scope::Global] {
        for agent in agents.iter().filter(|agent| agent.has(scope)) {
            let target = agent.target(scope);
            if !inventory
                .names(layers, target)
                .is_ok_and(|names| names.contains(name))
            {
                continue;
            }
            let flag = ListKind::of(scope).flag();
            return advise(
                format!(
                    "`{name}` is not in the chosen files, but in the {} file of {}",
                    scope.describe(),
                    agent.name
                ),
                format!(
                    "Remove it there with `mcpsmgr remove {name} -a {}{flag}`",
                    agent.id
                ),
            );
        }
    }
    let mut elsewhere = Usage::default().of(layers, name).unwrap_or_default();
    elsewhere.retain(|deployment| !deployment.is_incidental);
    if !elsewhere.is_empty() {
        let places = describe_places(layers, elsewhere.iter().map(place_of));
        // Version 0.5.0 could write a project's file in the home directory, which no command reaches now.
        let hint = if elsewhere
            .iter()
            .all(|deployment| deployment.project.is_none())
        {
            "Take it out of that file by hand".to_owned()
        } else {
            format!("Remove it from every project with `mcpsmgr remove {name} --all`")
        };
        return advise(format!("{message}, but in {places}"), hint);
    }
    if layers.library.contains(name) {
        return advise(
            format!("{message}; it is only in the store"),
            format!("Delete it there with `mcpsmgr uninstall {name}`"),
        );
    }
    let held = holdings
        .iter()
        .flat_map(|holding| holding.names.iter().map(String::as_str));
    unknown(
        message,
        name,
        held,
        "See what is deployed with `mcpsmgr status`",
    )
}

pub struct Remove<'a> {
    pub names: Vec<String>,
    pub targets: Vec<Target<'a>>,
    /// When the gateway's entry goes, the servers behind it get their direct entries back.
    pub restores_direct_entries: bool,
}

pub fn remove<'a>(workspace: &mut Workspace<'a, '_>, remove: &Remove<'a>) -> Result<()> {
    let mut request = Request::following(&remove.names);
    let mut inventory = Inventory::default();
    for &target in &remove.targets {
        let mut taken = remove.names.clone();
        let mut restored = Vec::new();
        if taken.iter().any(|name| name == GATEWAY_ENTRY) {
            let mut served = holding(workspace.layers, &mut inventory, target)?.served;
            served.retain(|name| !taken.contains(name));
            request
                .names
                .get_or_insert_default()
                .extend(served.iter().cloned());
            if remove.restores_direct_entries {
                restored = served;
            } else {
                taken.extend(served);
            }
        }
        if let Some(list) = workspace.layers.list_mut(ListKind::of(target.scope))? {
            for name in &taken {
                list.exclude(name, &target.agent.id);
            }
        }
        let asked = request.named_target(target);
        asked.take.extend(taken);
        asked.put.extend(restored);
    }
    workspace.deploy(request)
}

/// Removes the servers that `typed` stand for from every project that has them, for `agents` or else for all.
pub fn remove_everywhere(
    workspace: &mut Workspace,
    typed: &[String],
    agents: &[String],
) -> Result<()> {
    let mut meanings = Vec::new();
    for word in typed {
        // Another project may have a server that no layer here knows.
        let members = workspace
            .layers
            .select_names(std::slice::from_ref(word), View::PROJECT);
        meanings.push(members.unwrap_or_else(|_| vec![word.clone()]));
    }
    let names = &meanings.concat();
    let mut roots = known_checkouts(workspace.layers)?;
    roots.extend(
        workspace
            .layers
            .checkout()
            .map(|checkout| checkout.root.clone()),
    );
    let mut found = IndexSet::new();
    for root in roots {
        let outcome = workspace.visit(&root, |there| {
            remove_what_is_ours(there, names, agents, &mut found)
        });
        if let Err(error) = outcome {
            let shown = workspace.layers.context.show_from_home(&root);
            workspace
                .report
                .failures
                .push(error.context(format!("`{shown}` is left as it is")));
        }
    }
    for (word, members) in typed.iter().zip(&meanings) {
        let mut machine_wide = Vec::new();
        for name in members {
            machine_wide.extend(workspace.users.deployments(workspace.layers, name)?);
        }
        machine_wide
            .retain(|deployment| deployment.scope == Scope::Global && !deployment.is_incidental);
        let advice = format!("Remove it there with `mcpsmgr remove {word} --global`");
        let is_found = members.iter().any(|name| found.contains(name))
            || !workspace.report.failures.is_empty();
        match (is_found, machine_wide.is_empty()) {
            (true, true) => {}
            (true, false) => workspace.report.info(format!(
                "`{word}` stays in the machine-wide files. {advice}"
            )),
            (false, false) => {
                return Err(advise(
                    format!("`{word}` is in no project, but in the machine-wide files"),
                    advice,
                ));
            }
            (false, true) => {
                return Err(advise(
                    format!("mcpsmgr has written `{word}` to no project"),
                    "See where a server is with `mcpsmgr info`",
                ));
            }
        }
    }
    Ok(())
}

/// In a project that the user is not looking at, an entry that somebody else wrote is not touched.
fn remove_what_is_ours(
    workspace: &mut Workspace,
    names: &[String],
    agents: &[String],
    found: &mut IndexSet<String>,
) -> Result<()> {
    let mut inventory = Inventory::default();
    let mut request = Request::following(names);
    for target in project_targets(workspace.layers, workspace.agents)? {
        let id = &target.agent.id;
        if !agents.is_empty() && !agents.contains(id) {
            continue;
        }
        let held = holding(workspace.layers, &mut inventory, target)?;
        let entries = inventory.entries(workspace.layers, target)?;
        for name in names {
            let is_listed = workspace
                .layers
                .list(ListKind::Team)?
                .and_then(|list| list.servers.get(name))
                .is_some_and(|listed| listed.is_for(id));
            let is_foreign = !is_listed
                && entries
                    .iter()
                    .any(|entry| entry.name == *name && !entry.is_recorded);
            if let Some(marks) = workspace.layers.personal_mut()?.state.local.get_mut(name)
                && marks.agents.contains(id)
            {
                marks.agents.retain(|other| other != id);
                found.insert(name.clone());
            }
            let asked = request.target(target);
            if is_foreign {
                let project = workspace
                    .layers
                    .context
                    .show_from_home(&workspace.layers.context.project);
                workspace.report.warn(format!(
                    "`{name}` stays in {} in `{project}`, where mcpsmgr did not write it",
                    target.label()
                ));
            } else if held.names.contains(name) {
                asked.take.insert(name.clone());
                found.insert(name.clone());
                if let Some(list) = workspace.layers.list_mut(ListKind::Team)? {
                    list.exclude(name, id);
                }
            }
        }
    }
    workspace.deploy(request)
}

/// The agents, among `ids` if there are any, whose personal layer has an entry that we did not write.
fn foreign_local_holders<'a>(
    layers: &Layers,
    agents: &'a Agents,
    name: &str,
    ids: &[String],
) -> Vec<&'a Agent> {
    let mut holders: Vec<&Agent> = agents
        .iter()
        .filter(|agent| agent.has(Scope::Local))
        .collect();
    holders.retain(|agent| {
        let entries = Inventory::default()
            .entries(layers, agent.target(Scope::Local))
            .unwrap_or_default();
        (ids.is_empty() || ids.contains(&agent.id))
            && entries
                .iter()
                .any(|entry| entry.name == name && !entry.is_recorded)
    });
    holders
}

/// The ids of the agents, among `ids` if there are any, that have the server for this user alone.
pub fn local_holders(layers: &Layers, agents: &Agents, name: &str, ids: &[String]) -> Vec<String> {
    let mut holders = layers
        .personal()
        .map(|personal| personal.state.marks(name).agents.clone())
        .unwrap_or_default();
    holders.retain(|id| ids.is_empty() || ids.contains(id));
    holders.extend(
        foreign_local_holders(layers, agents, name, ids)
            .iter()
            .map(|agent| agent.id.clone()),
    );
    holders
}

/// Takes a local server from `agents`. With none, it drops all that the user has for the name in this
/// project: the definition, the values, the switches and the sign-in. Where a local version or value
/// stands in for the project's own, it brings that back instead.
pub fn remove_local(workspace: &mut Workspace, names: &[String], agents: &[String]) -> Result<()> {
    workspace.layers.require_project()?;
    let mut request = Request::following(names);
    request.add_targets(project_targets(workspace.layers, workspace.agents)?);
    for name in names {
        let foreign = foreign_local_holders(workspace.layers, workspace.agents, name, agents);
        for agent in &foreign {
            request
                .target(agent.target(Scope::Project))
                .take_local
                .insert(name.clone());
        }
        let personal = workspace.layers.personal_mut()?;
        let has_it = match agents {
            [] => personal.has_anything_for(name),
            _ => agents
                .iter()
                .any(|id| personal.state.is_local_for(name, id)),
        };
        if !has_it && !foreign.is_empty() {
            continue;
        }
        let (true, Some(server_name)) = (has_it, ServerName::of_file(name)) else {
            return Err(advise(
                format!(
                    "you have no local `{name}` here{}",
                    if agents.is_empty() {
                        ""
                    } else {
                        " for that agent"
                    }
                ),
                format!("See where it comes from with `mcpsmgr info {name}`"),
            ));
        };
        if !agents.is_empty() {
            personal
                .state
                .marks_mut(name)
                .agents
                .retain(|id| !agents.contains(id));
            personal.drop_stale_marks(name)?;
            continue;
        }
        let dropped = personal.library.find(name).ok().flatten();
        let has_own = personal.has_own_beside_local(name)?;
        if has_own {
            personal.restore_set_aside(&server_name)?;
        } else {
            workspace
                .txn
                .delete(&personal.secrets.tokens_path(name), 0)?;
            personal.library.remove(&server_name);
            personal.secrets.forget(name)?;
            personal.state.forget(name);
        }
        if let Some(dropped) = dropped {
            workspace.release_values_of(&dropped)?;
        }
        if has_own {
            workspace.report.info(format!(
                "`{name}` is as this project had it before `--local`"
            ));
        } else if let Some(server) = workspace.layers.find(name, View::PROJECT)? {
            workspace.report.info(format!(
                "`{name}` now comes from {} here",
                server.layer.describe()
            ));
        }
    }
    workspace.deploy(request)
}
