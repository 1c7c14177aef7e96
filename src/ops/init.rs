//! `init`: writing a list from what is deployed.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::Workspace;
use super::refresh::Coverage;
use crate::agent::{GATEWAY_ENTRY, Scope, Style, Target};
use crate::deploy::{Cause, Extent, Holds, Request, Slot, Survey, Wanted, project_targets, quoted};
use crate::error::advise;
use crate::model::GatewayMode;
use crate::model::{self, Definition, identity, template};
use crate::project::{LIST_FILE, Layer, ListKind, Server, View};

pub struct Init {
    pub kind: ListKind,
    pub is_portable: bool,
}

/// The list that was written.
pub struct Initialised {
    pub servers: Vec<String>,
    pub agents: Vec<String>,
    pub text: String,
}

/// A server on its way into the list.
struct Member {
    server: Server,
    agents: Vec<String>,
    is_portable: bool,
    /// `import` took one of its entries in.
    is_imported: bool,
}

#[derive(Default)]
struct Deployed {
    members: IndexMap<String, Member>,
    gateways: IndexMap<String, Vec<String>>,
    gateway_modes: IndexMap<String, GatewayMode>,
}

pub fn init<'a>(workspace: &mut Workspace<'a, '_>, init: &Init) -> Result<Initialised> {
    let kind = init.kind;
    if workspace.layers.list_dir(kind)?.join(LIST_FILE).exists() && !workspace.consent.is_forced() {
        return Err(advise(
            format!("{} exists already", kind.label()),
            format!(
                "Apply it with `mcpsmgr sync{}`, or write it anew with `--force`",
                kind.flag()
            ),
        ));
    }
    if workspace.layers.list(kind).is_err() {
        workspace.layers.replace_list(kind, None);
    }
    let targets: Vec<Target<'a>> = match kind {
        ListKind::Team => project_targets(workspace.layers, workspace.agents)?,
        ListKind::Machine => {
            let context = &workspace.layers.context;
            let agents = workspace
                .agents
                .iter()
                .filter(|agent| agent.has(Scope::Global) && agent.installed(context));
            agents.map(|agent| agent.target(Scope::Global)).collect()
        }
    };
    let deployed = find_deployed(workspace, kind, &targets)?;

    let mut list = workspace.layers.new_list(kind)?;
    list.portable = init.is_portable;
    workspace.layers.replace_list(kind, Some(list));
    for member in deployed.members.values() {
        let Server {
            definition, layer, ..
        } = &member.server;
        workspace.put_in_list(kind, definition, *layer)?;
        if member.is_imported {
            workspace.excuse_imported_paths(kind, &definition.name)?;
        }
        if *layer == Layer::Personal {
            workspace
                .layers
                .personal_mut()?
                .shareable_library_mut(&definition.name)
                .remove(&definition.name);
        }
    }
    let used_here: Vec<String> = match kind {
        ListKind::Team if deployed.members.is_empty() => {
            let used = workspace
                .agents
                .iter()
                .filter(|agent| agent.used_in_project(&workspace.layers.context));
            used.map(|agent| agent.id.clone()).collect()
        }
        _ => Vec::new(),
    };
    let Some(list) = workspace.layers.list_mut(kind)? else {
        unreachable!("the list was put in place above");
    };
    list.agents = used_here;
    for target in &targets {
        for (name, member) in deployed
            .members
            .iter()
            .filter(|(_, member)| member.agents.contains(&target.agent.id))
        {
            list.include(name, &target.agent.id);
            list.servers[name].portable = member.is_portable && !init.is_portable;
        }
    }
    list.gateways = deployed.gateways;
    list.gateway_modes = deployed.gateway_modes;
    let initialised = Initialised {
        servers: list.servers.keys().cloned().collect(),
        agents: list.agents.clone(),
        text: list.to_text()?,
    };

    let literals = literal_values(list.servers.values().map(|listed| &listed.definition))?;
    if !literals.is_empty() {
        workspace.report.info(format!(
            "{} has these values in clear text. Before you commit it, move any that is secret with `mcpsmgr edit SERVER --secret NAME{}`:\n  {}",
            kind.label(),
            kind.flag(),
            literals.join("\n  ")
        ));
    }

    // From now on the files follow the list, which has no path of this machine.
    let mut request = Request {
        extent: Extent::Listed,
        tolerates_others: true,
        ..Request::default()
    };
    request.add_targets(targets);
    for id in &initialised.agents {
        request.target(workspace.agents.get(id)?.target(kind.scope()));
    }
    workspace.deploy(request)?;
    Ok(initialised)
}

/// A line for each server that has values of its own: variables, headers, a URL, and arguments other than
/// its package.
fn literal_values<'d>(definitions: impl Iterator<Item = &'d Definition>) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for definition in definitions {
        let mut values = IndexSet::new();
        for launch in definition.variants.launches()? {
            let package = identity::package(&launch);
            let mut args = Vec::new();
            for (slot, text) in launch.strings() {
                let is_own_argument =
                    matches!(slot, model::Slot::Arg(_)) && Some(text) != package && text != "-y";
                if is_own_argument || slot == model::Slot::Script {
                    args.push(text);
                }
            }
            values.extend(launch.as_remote().map(|remote| remote.url.to_string()));
            if !args.is_empty() {
                values.insert(args.join(" "));
            }
            for (name, value) in launch.settings() {
                if template::sole_reference(value.trim_start_matches("Bearer ")).is_none() {
                    values.insert(format!("{name}={value}"));
                }
            }
        }
        if !values.is_empty() {
            lines.push(format!(
                "{}: {}",
                definition.name,
                Vec::from_iter(values).join(", ")
            ));
        }
    }
    Ok(lines)
}

fn find_deployed<'a>(
    workspace: &mut Workspace<'a, '_>,
    kind: ListKind,
    targets: &[Target<'a>],
) -> Result<Deployed> {
    let request =
        Coverage::Named(targets.to_vec()).request(workspace.layers, workspace.agents, None)?;
    let mut survey = Survey::take(workspace.layers, workspace.agents, request)?;
    if !survey.unreadable.is_empty() {
        return Err(survey.unreadable.swap_remove(0).1);
    }
    let mut deployed = Deployed::default();
    for &target in targets {
        let id = &target.agent.id;
        let mut names = Vec::new();
        for slot in survey.slots.iter().filter(|slot| {
            slot.site.holds == Holds::Entries && slot.site.target.scope == kind.scope()
        }) {
            let is_targets =
                slot.agents.contains(id) || (slot.agents.is_empty() && slot.site.target == target);
            if is_targets
                && slot.name != GATEWAY_ENTRY
                && let Some(server) = shared_server(workspace, slot)?
            {
                let is_portable = slot
                    .wanted
                    .desired()
                    .is_some_and(|desired| desired.style == Style::Portable);
                let name = deployed.add(server, id, is_portable);
                deployed.members[&name].is_imported |= slot.is_imported;
                names.push(name);
            }
        }
        let is_ours = survey.slots.iter().any(|slot| {
            slot.name == GATEWAY_ENTRY
                && slot.agents.contains(id)
                && slot.site.target.scope == kind.scope()
        });
        if is_ours && let Some(served) = survey.inventory.served(workspace.layers, target)? {
            let mut limit = Vec::new();
            for name in served {
                let server = workspace.layers.get(&name, View::of(target.scope))?;
                if let Some(server) = fit_to_share(workspace, server)? {
                    limit.push(deployed.add(server, id, false));
                }
            }
            deployed.gateways.insert(id.clone(), limit);
            let mode = survey.inventory.gateway_mode(workspace.layers, target)?;
            deployed.gateway_modes.insert(id.clone(), mode);
        }
        deployed.keep_order_of(&names);
    }
    Ok(deployed)
}

/// The server that a slot contributes to the list, if any. Says why an entry is left out.
fn shared_server(workspace: &mut Workspace, slot: &Slot) -> Result<Option<Server>> {
    let is_ours = match &slot.wanted {
        Wanted::Entry(desired) if desired.cause == Cause::Local => return Ok(None),
        Wanted::Entry(_) => !slot.is_foreign() && (slot.is_present || slot.is_recorded),
        _ => false,
    };
    match &slot.server {
        Some(server) if is_ours => {
            if !slot.extra_keys.is_empty() {
                workspace.report.warn(format!("`{}` in {} has {}, which its server lacks, so a rebuilt entry will not have that", slot.name, slot.site.label(), quoted(&slot.extra_keys)));
            }
            fit_to_share(workspace, Server::clone(server))
        }
        _ => {
            if slot.is_present {
                workspace.report.warn(format!(
                    "`{}` in {} is not a stored server, and is left out; `mcpsmgr import` adopts it",
                    slot.name,
                    slot.site.label()
                ));
            }
            Ok(None)
        }
    }
}

/// The version of a server that the team may have. What the user made with `--local` is not that.
fn fit_to_share(workspace: &mut Workspace, server: Server) -> Result<Option<Server>> {
    let name = server.name().to_owned();
    let shared = if server.layer == Layer::Personal {
        workspace.layers.find(&name, View::SHARED)?
    } else {
        Some(server)
    };
    let reason = match &shared {
        None => "is a local server of yours",
        Some(server) if server.definition.is_plugin() => "is a plugin in your store",
        Some(server) if !server.is_accepted => "has not been accepted",
        Some(_) => {
            return shared
                .map(|server| workspace.layers.with_origin(server))
                .transpose();
        }
    };
    workspace
        .report
        .warn(format!("`{name}` {reason}, and is left out"));
    Ok(None)
}

impl Deployed {
    /// Returns the server's name.
    fn add(&mut self, server: Server, agent: &str, is_portable: bool) -> String {
        let name = server.name().to_owned();
        let member = self.members.entry(name.clone()).or_insert(Member {
            server,
            agents: Vec::new(),
            is_portable,
            is_imported: false,
        });
        member.is_portable &= is_portable;
        member.agents.push(agent.to_owned());
        name
    }

    /// Moves each of one file's servers before its successor in that file, so that `sync` rebuilds
    /// every file in its order.
    fn keep_order_of(&mut self, names: &[String]) {
        let mut successor = usize::MAX;
        for name in names.iter().rev() {
            let Some(index) = self.members.get_index_of(name) else {
                continue;
            };
            successor = successor.min(index);
            self.members.move_index(index, successor);
        }
    }
}
