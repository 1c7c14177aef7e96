//! Deciding which layer an imported server goes to. No scope's entries change what another scope has.

use anyhow::Result;

use super::definitions::{as_edit_of, combine, is_entry_of, with_variants};
use super::{Found, Standing};
use crate::agent::Scope;
use crate::deploy::Owner;
use crate::model::ServerName;
use crate::ops::save::{Incoming, Lineage, Saved};
use crate::ops::values::Audience;
use crate::ops::{SaveFor, Workspace};
use crate::project::{Layer, ListKind, Server, View};

/// Finds or makes the definition that all of `entries` are the entries of. They have one name and one
/// scope. Returns `None` if saving it is blocked.
pub(super) fn place(workspace: &mut Workspace, entries: &[&Found]) -> Result<Option<Saved>> {
    let first = entries[0];
    let name = &first.name;
    let is_personal =
        first.target.scope == Scope::Local || entries.iter().any(|entry| entry.is_personal);
    let view = match first.target.scope {
        Scope::Global => View::MACHINE,
        _ if is_personal => View::PROJECT,
        _ => View::SHARED,
    };
    let Some(current) = workspace.layers.find(name, view)? else {
        let save_for = if first.is_machine_wide() {
            SaveFor::Store
        } else {
            SaveFor::Project
        };
        return workspace.save(None, combine(name, entries), save_for);
    };
    let current = workspace.layers.with_origin(current)?;
    let mut differing = entries.to_vec();
    differing.retain(|entry| !is_entry_of(&current, entry));
    let has_other_holders = has_other_holders(workspace, entries)?;
    let is_for_the_team = first.target.scope == Scope::Project && !has_other_holders;
    if differing.is_empty()
        && current.is_accepted
        && !(is_for_the_team && brings_more(&current, entries)?)
    {
        workspace.mention(current.layer, name)?;
        return Ok(Some(Saved {
            definition: current.definition,
            layer: current.layer,
        }));
    }

    if has_other_holders {
        current.ensure_accepted()?;
    }
    let is_for_own_agents = first.is_machine_wide()
        && differing
            .iter()
            .all(|entry| !entry.target.agent.has(Scope::Project));
    let has_launcher = entries
        .iter()
        .any(|entry| entry.standing == Standing::EditedLauncher);
    let is_sole_edit = !has_other_holders
        && entries
            .iter()
            .all(|entry| entry.standing == Standing::Edited);
    let mut incoming = if has_other_holders || has_launcher || (is_for_own_agents && !is_sole_edit)
    {
        with_variants(&current, &differing)?
    } else {
        as_edit_of(&current, entries)?
    };
    if !first.is_machine_wide() {
        let is_local = first.target.scope == Scope::Local
            || (is_personal && workspace.layers.has_local_version(name));
        return if is_local {
            keep_for_user(workspace, &current, incoming).map(Some)
        } else {
            keep_for_project(workspace, &current, incoming).map(Some)
        };
    }
    if is_sole_edit {
        incoming.lineage = Lineage::Derived;
    }
    workspace.save(Some(&current), incoming, SaveFor::MachineWide)
}

/// Whether the stored server has a variant that none of the entries has. It came from a machine-wide
/// file or from another project, and must not reach this project's list.
fn brings_more(current: &Server, entries: &[&Found]) -> Result<bool> {
    let variants = &current.definition.variants;
    if current.layer != Layer::Store || current.definition.source().is_some() {
        return Ok(false);
    }
    let mut has_default = false;
    for entry in entries {
        has_default |=
            variants.for_agent(&entry.target.agent.id)?.launch == variants.default.launch;
    }
    let is_among_entries = |id: &String| entries.iter().any(|entry| entry.target.agent.id == *id);
    Ok(!has_default || !variants.overrides.keys().all(is_among_entries))
}

/// Whether the server has more entries beside `entries`, which must stay as they are.
fn has_other_holders(workspace: &Workspace, entries: &[&Found]) -> Result<bool> {
    let first = entries[0];
    let scope = first.target.scope;
    let mut holders = Vec::new();
    for deployment in workspace.users.deployments(workspace.layers, &first.name)? {
        let is_alongside = match scope {
            Scope::Global => deployment.scope == Scope::Global,
            Scope::Project => {
                deployment.is_here(workspace.layers) && deployment.scope == Scope::Project
            }
            Scope::Local => deployment.is_here(workspace.layers),
        };
        if is_alongside {
            holders.push((deployment.agent, deployment.scope));
        }
    }
    let kind = ListKind::of(scope);
    if let Some(listed) = workspace
        .layers
        .list(kind)?
        .and_then(|list| list.servers.get(&*first.name))
    {
        holders.extend(listed.agents.iter().map(|id| (id.clone(), kind.scope())));
    }
    holders.retain(|(id, held_in)| {
        *held_in != scope || entries.iter().all(|entry| entry.target.agent.id != *id)
    });
    Ok(!holders.is_empty() || first.has_project_namesake)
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
            .shareable_library_mut(&name)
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

/// Keeps the server as `--local` would: for this user, in this project.
fn keep_for_user(workspace: &mut Workspace, current: &Server, incoming: Incoming) -> Result<Saved> {
    let Incoming {
        definition,
        values,
        lineage,
    } = incoming;
    if lineage == Lineage::Derived {
        workspace
            .layers
            .grant_secrets(&current.secrets, &definition)?;
    }
    workspace
        .layers
        .personal_mut()?
        .put_local_version(definition.clone())?;
    workspace.give_values(&definition, Layer::Personal, &values, Audience::Local)?;
    Ok(Saved {
        definition,
        layer: Layer::Personal,
    })
}

/// A machine-wide file has no layer of its own. So where its entries differ from a stored server that
/// must stay as it is, this gives their server another name, and returns the former one.
pub(super) fn keep_apart_from_store(
    workspace: &mut Workspace,
    entries: &mut [Found],
) -> Result<Option<ServerName>> {
    let name = entries[0].name.clone();
    let Some(current) = workspace.layers.find(&name, View::MACHINE)? else {
        return Ok(None);
    };
    if workspace.consent.is_forced() || entries.iter().all(|entry| is_entry_of(&current, entry)) {
        return Ok(None);
    }
    let has_projects = has_projects(workspace, &name)?;
    if has_projects && drop_own_keys_if_same(&current, entries) {
        return Ok(None);
    }
    let is_machine_wide_already = has_other_holders(workspace, &Vec::from_iter(&*entries))?
        || entries.iter().all(|entry| {
            entry.standing != Standing::Foreign && entry.standing != Standing::Unreachable
        });
    let is_for_own_agents = entries
        .iter()
        .all(|entry| !entry.target.agent.has(Scope::Project));
    let has_launcher = entries
        .iter()
        .any(|entry| entry.standing == Standing::EditedLauncher);
    if has_launcher || (!has_projects && (is_machine_wide_already || is_for_own_agents)) {
        return Ok(None);
    }
    let wanted = format!("{name}-global");
    let mut candidates = ServerName::candidates(&wanted);
    let is_free = |candidate: &ServerName| match workspace.layers.find(candidate, View::PROJECT) {
        Ok(Some(server)) => {
            server.layer == Layer::Store
                && entries.iter().all(|entry| {
                    let mut renamed = entry.clone();
                    renamed.rename(candidate.clone());
                    is_entry_of(&server, &renamed)
                })
        }
        Ok(None) => true,
        Err(_) => !workspace.layers.library.contains(candidate),
    };
    let own_name = candidates
        .find(is_free)
        .expect("the candidates never end, and only so many names are taken");
    workspace.report.info(format!(
        "The machine-wide `{name}` differs from the stored one, which stays as it is"
    ));
    for entry in entries {
        entry.rename(own_name.clone());
    }
    Ok(Some(name))
}

/// Whether any project follows the stored server of this name, or lists it.
fn has_projects(workspace: &Workspace, name: &str) -> Result<bool> {
    let layers = &*workspace.layers;
    let others = workspace.users.others(layers, name)?;
    let is_used_elsewhere = others.iter().any(|user| {
        user.owner != Owner::Machine
            && !user.is_incidental
            && (user.follows_store || user.lists_stored)
    });
    let deployments = workspace.users.deployments(layers, name)?;
    let is_used_here = deployments
        .iter()
        .any(|deployment| deployment.is_here(layers) && !deployment.is_incidental)
        && (layers.lists_stored(name, ListKind::Team)?
            || layers
                .find(name, View::SHARED)?
                .is_some_and(|server| server.layer == Layer::Store));
    Ok(is_used_elsewhere || is_used_here)
}

/// If only the agents' own keys set the entries apart from `current`, those stay in the files as keys
/// that were added by hand. Returns whether that is so.
fn drop_own_keys_if_same(current: &Server, entries: &mut [Found]) -> bool {
    let mut plain = entries.to_vec();
    for entry in &mut plain {
        entry.config.options.native.clear();
        entry.config.options.entry_name = None;
    }
    let is_same = plain.iter().all(|entry| is_entry_of(current, entry));
    if is_same {
        entries.clone_from_slice(&plain);
    }
    is_same
}
