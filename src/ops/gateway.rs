//! `deploy --gateway`: one entry for the gateway, in place of an agent's direct ones.

use anyhow::Result;
use indexmap::IndexSet;

use super::refresh::Coverage;
use super::save::Saved;
use super::{Workspace, add};
use crate::agent::{self, GATEWAY_ENTRY, Scope, Target};
use crate::deploy::{Cause, Claim, Holds, Request, Survey, Wanted, project_targets};
use crate::error::advise;
use crate::model::GatewayMode;
use crate::project::{ListKind, View};

/// What some targets have now.
#[derive(Default)]
struct Holdings {
    /// The servers that can move behind a gateway, and those that are behind one.
    servers: IndexSet<String>,
    /// Those among them whose entries we have not recorded, although they are what we would write.
    unrecorded: IndexSet<String>,
    /// The entries that cannot move.
    others: Vec<String>,
    has_gateway: bool,
}

fn holdings<'a>(workspace: &Workspace<'a, '_>, targets: Vec<Target<'a>>) -> Result<Holdings> {
    let request =
        Coverage::Named(targets.clone()).request(workspace.layers, workspace.agents, None)?;
    let mut survey = Survey::take(workspace.layers, workspace.agents, request)?;
    let mut found = Holdings::default();
    for slot in &survey.slots {
        if slot.site.holds != Holds::Entries
            || !targets
                .iter()
                .any(|target| target.scope == slot.site.target.scope)
        {
            continue;
        }
        // The gateway would not pass on what somebody has added to an entry of their own.
        let is_foreign =
            slot.is_foreign() || (slot.is_present && !slot.is_recorded && !slot.is_plain());
        // Nor would it heed the agent's own switches and lists, or authorise as the agent does.
        let agent = slot.site.target.agent;
        let entry = slot.wanted.desired().map(|desired| &desired.rendered.entry);
        let needs_agent = slot.bar.is_some()
            || entry.is_some_and(|entry| {
                agent
                    .connection_keys
                    .iter()
                    .any(|key| entry.contains_key(key))
                    || !agent::untranslated_oauth(entry).is_empty()
                    || (agent.options.off.is_none() && agent::looks_switched_off(entry))
            });
        let is_for_target = targets
            .iter()
            .any(|target| slot.agents.contains(&target.agent.id));
        match (&slot.wanted, &slot.server) {
            _ if slot.name == GATEWAY_ENTRY => {}
            (Wanted::Entry(desired), Some(server))
                if desired.cause != Cause::Local
                    && is_for_target
                    && !is_foreign
                    && !needs_agent
                    && server.definition.is_for(&slot.site.target.agent.id) =>
            {
                found.servers.insert(slot.name.clone());
                if slot.is_present && !slot.is_recorded {
                    found.unrecorded.insert(slot.name.clone());
                }
            }

            _ if slot.is_present => found.others.push(slot.name.clone()),
            _ => {}
        }
    }
    for target in survey.read_targets().collect::<Vec<_>>() {
        if targets.contains(&target)
            && let Some(served) = survey.inventory.served(workspace.layers, target)?
        {
            found.has_gateway = true;
            found.servers.extend(served);
        }
    }
    Ok(found)
}

/// With no `names`, the gateway serves what the agent has. With no `mode`, an entry keeps the one that it has.
/// Returns the servers that are behind a gateway now.
pub fn switch_to_gateway<'a>(
    workspace: &mut Workspace<'a, '_>,
    targets: &[Target<'a>],
    names: &[String],
    mode: Option<GatewayMode>,
) -> Result<IndexSet<String>> {
    let mut all_served = IndexSet::new();
    let mut request = Request::following([GATEWAY_ENTRY]);
    for &target in targets {
        let had = holdings(workspace, vec![target])?;
        let served = choose_servers(workspace, target, names, &had)?;
        for name in had
            .others
            .iter()
            .chain(&had.servers)
            .filter(|name| !served.contains(*name) && !had.has_gateway)
        {
            workspace.report.info(format!(
                "`{name}` is not served by the gateway, and stays in {}",
                target.label()
            ));
        }
        request
            .names
            .get_or_insert_default()
            .extend(served.iter().cloned());
        all_served.extend(served.iter().cloned());
        let asked = request.named_target(target);
        for name in had.unrecorded.intersection(&served) {
            asked
                .claims
                .insert((target.scope, name.clone()), Claim::default());
        }

        let kind = ListKind::of(target.scope);
        if !workspace.has_list(kind)? {
            asked.serve = Some(served.into_iter().collect());
            asked.gateway_mode = mode;
            continue;
        }
        for name in &served {
            let server = workspace.layers.get(name, View::of(target.scope))?;
            server.ensure_accepted()?;
            let server = workspace.layers.with_origin(server)?;
            let saved = Saved {
                definition: server.definition,
                layer: server.layer,
            };
            add::share(workspace, kind, &saved, &[target], None)?;
        }
        if let Some(list) = workspace.layers.list_mut(kind)? {
            if let Some(mode) = mode {
                list.gateway_modes.insert(target.agent.id.clone(), mode);
            }
            let limit = list.gateways.entry(target.agent.id.clone()).or_default();
            *limit = IndexSet::<String>::from_iter(limit.drain(..).chain(served))
                .into_iter()
                .collect();
        }
    }
    workspace.deploy(request)?;
    Ok(all_served)
}

fn choose_servers<'a>(
    workspace: &mut Workspace<'a, '_>,
    target: Target<'a>,
    names: &[String],
    had: &Holdings,
) -> Result<IndexSet<String>> {
    let view = View::of(target.scope);
    if !names.is_empty() {
        return Ok(workspace
            .layers
            .select_names(names, view)?
            .into_iter()
            .collect());
    }
    let mut served = had.servers.clone();
    if served.is_empty() && target.scope == Scope::Project {
        served = holdings(
            workspace,
            project_targets(workspace.layers, workspace.agents)?,
        )?
        .servers;
    }
    if served.is_empty() && workspace.has_list(ListKind::of(target.scope))? {
        return Err(advise(
            "nothing is deployed here for the gateway to serve",
            "Name the servers: `mcpsmgr deploy --gateway NAME...`",
        ));
    }
    if served.is_empty() {
        served = workspace
            .layers
            .names(View::STORE)?
            .iter()
            .map(ToString::to_string)
            .collect();
        if served.is_empty() {
            return Err(advise(
                "there is no server for the gateway to serve",
                "Add one with `mcpsmgr add <source>`",
            ));
        }
        workspace.report.warn(format!(
            "nothing is deployed for {}, so its gateway serves every stored server: {}",
            target.label(),
            Vec::from_iter(served.iter().cloned()).join(", ")
        ));
    }
    Ok(served)
}
