//! Finding the project, the store and the view for a process that an agent has started.
//!
//! An entry says only `mcpsmgr run NAME` or `mcpsmgr serve`, so that it is the same on every machine.
//! The rest follows from where the agent runs.

use anyhow::Result;

use crate::agent::{self, Agents, GATEWAY_ENTRY};
use crate::context::Context;
use crate::deploy::{Inventory, Reason, is_machine_wide, project_targets};
use crate::error::advise;
use crate::project::{self, Layers, ListKind, PersonalPart, View};
use crate::store::Store;

/// The entry that has started this process.
pub struct Entry<'a> {
    pub name: &'a str,
    /// The servers that it starts, as far as it names them.
    pub servers: &'a [String],
    /// The machine-wide list wrote it.
    pub follows_machine_list: bool,
    /// It says which project is meant, so none is searched for.
    pub names_project: bool,
    /// It says which store is meant, so the project's note is not asked.
    pub names_store: bool,
}

/// Where an entry's servers are looked up.
pub struct Opened {
    pub layers: Layers,
    pub view: View,
}

/// `context` is that of the working directory.
pub fn open(context: &Context, agents: &Agents, entry: &Entry) -> Result<Opened> {
    let mut context = context.clone();
    if !entry.names_project {
        project::enter_open_folder(&mut context, agents);
        enter_owning_project(&mut context, agents, entry.name);
    }
    let mut layers = Layers::load(&context)?;
    if !entry.names_store
        && let Some(store) = layers
            .checkout()
            .and_then(|checkout| checkout.store_for(entry.name))
    {
        context.use_store(store.to_owned());
        Store::at(&context.store).journal().recover();
        layers = Layers::load(&context)?;
    }
    let view = view_for(&layers, agents, entry)?;
    ensure_no_mere_namesake(&layers, agents, entry, view)?;
    Ok(Opened { layers, view })
}

/// A checkout without the project's list still has its entries, which must not start another server.
fn ensure_no_mere_namesake(
    layers: &Layers,
    agents: &Agents,
    entry: &Entry,
    view: View,
) -> Result<()> {
    let Some(personal) = layers.personal() else {
        return Ok(());
    };
    for name in entry
        .servers
        .iter()
        .filter(|name| personal.state.accepted.contains_key(*name))
    {
        let is_namesake =
            matches!(layers.find(name, view), Ok(Some(server)) if layers.is_mere_namesake(&server));
        if is_namesake
            && starts_mcpsmgr_here(&mut Layers::load(&layers.context)?, agents, entry.name)
        {
            let reason = Reason::ListedElsewhere;
            return Err(advise(
                format!("`{name}` cannot start: {reason}"),
                reason.remedy(name, "--force"),
            ));
        }
    }
    Ok(())
}

/// Moves the context to the project that the entry belongs to. An agent that starts in a project
/// within a project loads the outer one's entries too.
fn enter_owning_project(context: &mut Context, agents: &Agents, entry: &str) {
    let mut candidate = context.clone();
    let mut is_nearest = true;
    loop {
        let outer = project::enclosing(&candidate, agents);
        if is_nearest && outer.is_none() {
            return;
        }
        if has_entry(&candidate, agents, entry) {
            *context = candidate;
            return;
        }
        let Some(outer) = outer else { return };
        project::enter_at(&mut candidate, outer);
        is_nearest = false;
    }
}

fn has_entry(context: &Context, agents: &Agents, entry: &str) -> bool {
    let Ok(mut layers) = Layers::load(context) else {
        return false;
    };
    let is_listed =
        matches!(layers.list(ListKind::Team), Ok(Some(list)) if list.servers.contains_key(entry));
    is_listed
        || layers
            .personal()
            .is_some_and(|personal| personal.has_anything_for(entry))
        || starts_mcpsmgr_here(&mut layers, agents, entry)
}

/// Whether one of the project's files has an entry of this name that starts mcpsmgr. It leaves the
/// layers without the project's list, which may not parse.
fn starts_mcpsmgr_here(layers: &mut Layers, agents: &Agents, entry: &str) -> bool {
    layers.replace_list(ListKind::Team, None);
    let mut inventory = Inventory::default();
    project_targets(layers, agents)
        .unwrap_or_default()
        .into_iter()
        .any(|target| {
            let entries = inventory.entries(layers, target).unwrap_or_default();
            entries
                .iter()
                .filter(|found| found.name == entry)
                .any(|found| {
                    let launch = agent::decode(&found.fields, Some(target.agent))
                        .map(|config| config.launch);
                    launch.is_ok_and(|launch| {
                        agent::launched_server(&launch).is_some() || agent::is_gateway(&launch)
                    })
                })
        })
}

/// A machine-wide entry runs in every project. A clone whose list the user has not accepted, or that
/// does not parse, must not stop it; so the list is passed over if only such an entry can be asking.
fn view_for(layers: &Layers, agents: &Agents, entry: &Entry) -> Result<View> {
    if entry.follows_machine_list {
        return Ok(View {
            personal: PersonalPart::All,
            list: Some(ListKind::Machine),
        });
    }
    let entry = entry.name;
    let is_list_usable = match layers.list(ListKind::Team) {
        Ok(None) => true,
        Ok(Some(list)) => {
            let mut names = list
                .servers
                .keys()
                .filter(|name| entry == GATEWAY_ENTRY || *name == entry);
            names.all(|name| matches!(layers.find(name, View::PROJECT), Ok(Some(server)) if server.is_accepted))
        }
        Err(_) => false,
    };
    if is_list_usable
        || !is_machine_wide(layers, entry)?
        || starts_mcpsmgr_here(&mut Layers::load(&layers.context)?, agents, entry)
    {
        return Ok(View::PROJECT);
    }
    Ok(View {
        personal: PersonalPart::All,
        list: None,
    })
}
