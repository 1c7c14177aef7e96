//! Machine-wide entries whose name the store has for another server.
//!
//! A machine-wide file has no layer of its own, so such a server gets a name of its own.

use anyhow::Result;

use super::definitions::{is_entry_of, stored_but_exported};
use super::placing::Group;
use crate::deploy::{Owner, Request};
use crate::model::ServerName;
use crate::ops::Workspace;
use crate::project::{Layer, ListKind, Server, View};

/// Renames the group's server, if it differs from a stored one that must stay as it is.
pub(super) fn keep_apart_from_store<'a>(
    workspace: &mut Workspace,
    group: &mut Group<'a>,
    request: &mut Request<'a>,
) -> Result<()> {
    let name = group.entries[0].name.clone();
    let Some(current) = workspace.layers.find(&name, View::MACHINE)? else {
        return Ok(());
    };
    // A launcher entry is the stored server's, whatever else was edited in it.
    if can_share(&current, group) || group.has_edited_launcher() {
        return Ok(());
    }
    let is_settled = if is_used_by_projects(workspace, &name)? {
        drop_own_keys_if_same(&current, group)
    } else {
        // The stored server may change, unless the user keeps it in the store for later.
        group.is_of(&current)
            || group.has_other_holders
            || group.is_ours()
            || group.is_for_machine_wide_agents()
    };
    if is_settled {
        return Ok(());
    }

    let own_name = own_name(workspace, group);
    workspace.report.info(format!(
        "The machine-wide `{name}` differs from the stored one, which stays as it is"
    ));
    for entry in &mut group.entries {
        if let Some(list) = workspace.layers.list_mut(ListKind::Machine)? {
            list.exclude(&name, &entry.target.agent.id);
        }
        // This ends our record of the entry under its former name.
        request.target(entry.target).take.insert(name.to_string());
        entry.rename(own_name.clone());
    }
    *group = Group::new(workspace, std::mem::take(&mut group.entries))?;
    Ok(())
}

/// Whether the entries are the server's, and would get no value from it that they do not have.
fn can_share(server: &Server, group: &Group) -> bool {
    group.is_of(server)
        && group
            .entries
            .iter()
            .all(|entry| stored_but_exported(server, entry).is_empty())
}

/// `NAME-global`, with a number if another server has that.
fn own_name(workspace: &Workspace, group: &Group) -> ServerName {
    let is_usable = |candidate: &ServerName| match workspace.layers.find(candidate, View::PROJECT) {
        Ok(Some(server)) if server.layer == Layer::Store => group.entries.iter().all(|entry| {
            let mut renamed = entry.clone();
            renamed.rename(candidate.clone());
            is_entry_of(&server, &renamed)
        }),
        Ok(Some(_)) => false,
        Ok(None) | Err(_) => !workspace.layers.library.contains(candidate),
    };
    ServerName::candidates(&format!("{}-global", group.entries[0].name))
        .find(is_usable)
        .expect("the candidates never end, and only so many names are taken")
}

/// Whether any project follows the stored server of this name, or lists it.
fn is_used_by_projects(workspace: &Workspace, name: &str) -> Result<bool> {
    let layers = &*workspace.layers;
    let others = workspace.users.others(layers, name)?;
    let is_used_elsewhere = others.iter().any(|user| {
        user.owner != Owner::Machine
            && !user.is_incidental
            && (user.follows_store || user.lists_stored)
    });
    let deployments = workspace.users.deployments(layers, name)?;
    let is_deployed_here = deployments
        .iter()
        .any(|deployment| deployment.is_here(layers) && !deployment.is_incidental);
    let is_stored_here = layers.lists_stored(name, ListKind::Team)?
        || layers
            .find(name, View::SHARED)?
            .is_some_and(|server| server.layer == Layer::Store);
    Ok(is_used_elsewhere || (is_deployed_here && is_stored_here))
}

/// If only the agents' own keys set the entries apart from `current`, those stay in the files as keys
/// that were added by hand. Returns whether that is so.
fn drop_own_keys_if_same(current: &Server, group: &mut Group) -> bool {
    let mut plain = Group {
        entries: group.entries.clone(),
        has_other_holders: group.has_other_holders,
    };
    for entry in &mut plain.entries {
        entry.config.options.native.clear();
        entry.config.options.entry_name = None;
    }
    let is_same = can_share(current, &plain);
    if is_same {
        *group = plain;
    }
    is_same
}
