//! The targets that a command covers when the user names none.

use std::collections::HashSet;

use anyhow::Result;

use super::Site;
use super::inventory::is_machine_wide_file;
use crate::agent::{Agents, Scope, Target};
use crate::project::{Layers, ListKind};
use crate::txn::files;

/// The project's targets, and then the machine-wide ones that concern every project.
pub fn usual_targets<'a>(layers: &Layers, agents: &'a Agents) -> Result<Vec<Target<'a>>> {
    let mut targets = project_targets(layers, agents)?;
    targets.extend(machine_wide_targets(layers, agents)?);
    targets.sort_by_key(|target| agents.position(target.agent));
    Ok(targets)
}

/// The agents that have a file in the project, that we have written to, or that the project's list or
/// the user's personal layer mentions.
pub fn project_targets<'a>(layers: &Layers, agents: &'a Agents) -> Result<Vec<Target<'a>>> {
    let Some(personal) = layers.personal() else {
        return Ok(Vec::new());
    };
    let mut mentioned = listed_agents(layers, agents, ListKind::Team)?;
    for marks in personal.state.local.values() {
        mentioned.extend(marks.agents.iter().cloned());
    }

    let mut seen = HashSet::new();
    let mut targets = Vec::new();
    for agent in agents.iter().filter(|agent| agent.has(Scope::Project)) {
        let target = agent.target(Scope::Project);
        let mut has_own_file = false;
        for place in target.places(&layers.context) {
            // Of two agents that share a file, the second counts only for what was written for it.
            if place.path.exists() && !target.borrows(&place.path) {
                let real_path = files::resolve_links(&place.path);
                has_own_file |= !is_machine_wide_file(target, &real_path, &layers.context)
                    && seen.insert(real_path);
            }
        }
        let has_personal_sites = agent.has(Scope::Local)
            && personal.exists()
            && (Site::entries(agent.target(Scope::Local)).has_record(layers)
                || Site::off_list(target).has_record(layers)
                || Site::off_list(agent.target(Scope::Global)).has_record(layers));
        let may_need_off_list = agent.has(Scope::Local) && !personal.state.switches.is_empty();
        if has_own_file
            || mentioned.contains(&agent.id)
            || has_personal_sites
            || may_need_off_list
            || Site::entries(target).has_record(layers)
        {
            targets.push(target);
        }
    }
    Ok(targets)
}

/// Whether we have written to, or taken in, an entry in the file of any of the targets.
pub fn has_shared_entries(layers: &Layers, targets: &[Target]) -> bool {
    targets
        .iter()
        .any(|target| Site::entries(*target).has_record(layers))
}

/// The machine-wide files that are an agent's only ones, that the agent has left behind, that we have
/// written to, or that the machine-wide list mentions.
pub fn machine_wide_targets<'a>(layers: &Layers, agents: &'a Agents) -> Result<Vec<Target<'a>>> {
    let listed = listed_agents(layers, agents, ListKind::Machine)?;
    let mut seen = HashSet::new();
    let mut targets = Vec::new();
    for agent in agents.iter().filter(|agent| agent.has(Scope::Global)) {
        let target = agent.target(Scope::Global);
        let mut places = target.places(&layers.context);
        places.retain(|place| place.path.exists());
        let is_only_home = places.iter().any(|place| {
            (place.obsolete || !agent.has(Scope::Project))
                && seen.insert(files::resolve_links(&place.path))
        });
        if is_only_home
            || listed.contains(&agent.id)
            || (!places.is_empty() && Site::entries(target).has_record(layers))
        {
            targets.push(target);
        }
    }
    Ok(targets)
}

/// The agents in a list and in its lock. Fails on one that cannot have the list's kind of file.
fn listed_agents(layers: &Layers, agents: &Agents, kind: ListKind) -> Result<Vec<String>> {
    let Some(list) = layers.list(kind)? else {
        return Ok(Vec::new());
    };
    let mut ids = list.mentioned_agents();
    for id in &ids {
        let agent = agents
            .get(id)
            .map_err(|error| error.context(format!("in {}", kind.label())))?;
        match kind {
            ListKind::Team => anyhow::ensure!(
                agent.has(Scope::Project),
                "{} names {id}, which has only a machine-wide file; add the servers there yourself with `-a {id}`",
                kind.label()
            ),
            ListKind::Machine => {
                anyhow::ensure!(
                    agent.has(Scope::Global),
                    "{} names {id}, which has no machine-wide file",
                    kind.label()
                )
            }
        }
    }
    for locked in list
        .saved_lock()?
        .into_iter()
        .flat_map(|lock| lock.servers.values())
    {
        for id in locked.agents.keys() {
            if !ids.contains(id) {
                ids.push(id.clone());
            }
        }
    }
    Ok(ids)
}
