//! Loading and unloading kits.

use anyhow::Result;

use super::save::Saved;
use super::{Amendments, SaveFor, Workspace, uninstall};
use crate::agent;
use crate::error::unknown;
use crate::model::{Definition, identity};
use crate::project::Layer;
use crate::source::bind::Bound;

pub fn load(workspace: &mut Workspace, name: &str, bound: &Bound) -> Result<()> {
    for saved in save_members(workspace, name, bound, SaveFor::Store)? {
        workspace.mention(Layer::Store, &saved.definition.name)?;
    }
    Ok(())
}

/// A member that the user has already, as the same server, stays as the user has it.
pub(super) fn save_members(
    workspace: &mut Workspace,
    name: &str,
    bound: &Bound,
    save_for: SaveFor,
) -> Result<Vec<Saved>> {
    let mut brought = workspace
        .layers
        .store
        .change_kits(workspace.txn, |kits| kits.brought.clone())?;
    let mut members = Vec::new();
    let mut fresh = Bound {
        resolution: Default::default(),
        secrets: Vec::new(),
        given: bound.given.clone(),
    };
    for (server, values) in bound.resolution.servers.iter().zip(&bound.secrets) {
        match workspace.layers.find(&server.name, save_for.view())? {
            Some(known)
                if known.is_accepted
                    && !workspace.consent.is_forced()
                    && is_same_server(&known.definition, server) =>
            {
                members.push(Saved {
                    definition: known.definition,
                    layer: known.layer,
                });
            }
            known => {
                if known.is_none() && save_for != SaveFor::Local {
                    brought.insert(server.name.to_string());
                }
                fresh.resolution.servers.push(server.clone());
                fresh.secrets.push(values.clone());
            }
        }
    }
    members.extend(workspace.save_bound(&fresh, &Amendments::default(), save_for)?);
    if save_for != SaveFor::Local {
        workspace.layers.store.change_kits(workspace.txn, |kits| {
            let names = members
                .iter()
                .map(|saved| saved.definition.name.to_string());
            kits.loaded.insert(name.to_owned(), names.collect());
            kits.brought = brought;
        })?;
        workspace.report.info(format!("The kit `{name}` is loaded"));
    }
    Ok(members)
}

/// Whether some variant of `known` runs the same package, or reaches the same host, as `member`.
fn is_same_server(known: &Definition, member: &Definition) -> bool {
    let wanted = identity::of(&agent::unwrap(member.launch().effective()));
    let launches = known.variants.launches().unwrap_or_default();
    launches
        .iter()
        .any(|launch| identity::of(&agent::unwrap(launch.effective())) == wanted)
}

/// Deletes the members that neither another kit nor the user wants.
pub fn unload(workspace: &mut Workspace, name: &str) -> Result<()> {
    let store = &workspace.layers.store;
    let (members, kits) = store.change_kits(workspace.txn, |kits| {
        (kits.loaded.shift_remove(name), kits.clone())
    })?;
    let Some(members) = members else {
        let loaded = kits.loaded.keys().map(String::as_str);
        return Err(unknown(
            format!("the kit `{name}` is not loaded"),
            name,
            loaded,
            "See them with `mcpsmgr kit list`",
        ));
    };
    let mut unwanted = Vec::new();
    for member in members {
        if let Some((other, _)) = kits
            .loaded
            .iter()
            .find(|(_, members)| members.contains(&member))
        {
            workspace
                .report
                .info(format!("`{member}` stays for the kit `{other}`"));
        } else if kits.brought.contains(&member) {
            unwanted.push(member);
        } else {
            workspace
                .report
                .info(format!("`{member}` stays, as you added it yourself"));
        }
    }
    uninstall::uninstall(workspace, &unwanted)
}
