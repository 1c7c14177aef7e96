//! `uninstall`: deleting servers from the store, and the entries that cannot work without them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexSet;

use super::Workspace;
use super::users::uses_stored_definition;
use crate::agent::Scope;
use crate::deploy::{Deployment, Inventory, Request, usual_targets};
use crate::error::advise;
use crate::model::ServerName;
use crate::project::View;

pub fn uninstall(workspace: &mut Workspace, names: &[String]) -> Result<()> {
    let mut dead: BTreeMap<Option<PathBuf>, Vec<Deployment>> = BTreeMap::new();
    let mut unrecorded = unrecorded_copies(workspace);
    for name in names {
        let name = stored_name(workspace, name)?;
        let mut remaining = unrecorded.remove(&*name).unwrap_or_default();
        for deployment in workspace.users.deployments(workspace.layers, &name)? {
            if !uses_stored_definition(workspace.layers, &deployment)
                || deployment.is_incidental
                || !deployment.file.exists()
            {
                continue;
            }
            if deployment.needs_definition || deployment.scope == Scope::Local {
                dead.entry(deployment.project.clone())
                    .or_default()
                    .push(deployment);
            } else {
                remaining.insert(deployment.file);
            }
        }
        if !remaining.is_empty() {
            let files: Vec<String> = remaining
                .iter()
                .map(|file| workspace.layers.context.show(file))
                .collect();
            workspace.report.warn(format!(
                "`{name}` is still in {}, and works there without the store; `mcpsmgr remove {name} --all` takes it out",
                files.join(", ")
            ));
        }
        delete(workspace, &name)?;
    }
    for (project, deployments) in dead {
        match project {
            Some(root) => workspace.visit(&root, |there| take_out(there, &deployments))?,
            None => take_out(workspace, &deployments)?,
        }
    }
    Ok(())
}

/// Fails unless the store has a file for the name. The file need not parse.
fn stored_name(workspace: &Workspace, typed: &str) -> Result<ServerName> {
    let layers = &workspace.layers;
    let Some(name) = ServerName::of_file(typed).filter(|name| layers.library.contains(name)) else {
        return Err(match layers.find(typed, View::PROJECT) {
            Ok(Some(server)) => {
                let flag = match server.layer {
                    crate::project::Layer::List(kind) => kind.flag(),
                    _ => " --local",
                };
                advise(
                    format!(
                        "`{typed}` is in {}, and not among the stored servers",
                        server.layer.describe()
                    ),
                    format!("Take it out with `mcpsmgr remove {typed}{flag}`"),
                )
            }
            _ => layers.not_found(typed, View::STORE),
        });
    };
    if let Some(folder) = layers.library.plugin_folder(&name) {
        return Err(advise(
            format!("`{name}` is a plugin, and its code is yours to delete"),
            format!(
                "Delete `{}`, or switch it off with `mcpsmgr disable {name}`",
                folder.display()
            ),
        ));
    }
    Ok(name)
}

/// The TypeScript mcpsmgr recorded nothing, so the files in reach are looked at too.
fn unrecorded_copies(workspace: &Workspace) -> BTreeMap<String, IndexSet<PathBuf>> {
    let mut inventory = Inventory::default();
    let mut paths: BTreeMap<String, IndexSet<PathBuf>> = BTreeMap::new();
    for target in usual_targets(workspace.layers, workspace.agents).unwrap_or_default() {
        let entries = inventory
            .entries(workspace.layers, target)
            .unwrap_or_default();
        for entry in entries.into_iter().filter(|entry| !entry.is_recorded) {
            paths.entry(entry.name).or_default().insert(entry.path);
        }
    }
    paths
}

fn delete(workspace: &mut Workspace, name: &ServerName) -> Result<()> {
    workspace.set_aside_for_local_versions(name)?;
    let borrowers = workspace.retire_values_aloud(name)?;
    if borrowers.is_empty() {
        workspace
            .txn
            .delete(&workspace.layers.secrets.tokens_path(name), 0)?;
    } else {
        workspace.mention_kept_values(name, &borrowers)?;
    }
    workspace.layers.library.remove(name);
    workspace.txn.shred(workspace.layers.store.draft_path(name));
    for id in workspace.layers.project_ids() {
        let personal = workspace.layers.personal_by_id(&id)?;
        let is_defined_there =
            personal.library.contains(name) || personal.state.accepted.contains_key(&**name);
        if !is_defined_there {
            workspace
                .txn
                .delete(&personal.secrets.tokens_path(name), 0)?;
            personal.secrets.forget(name)?;
            personal.state.forget(name);
        }
    }
    let store = &workspace.layers.store;
    store.change_kits(workspace.txn, |kits| {
        kits.brought.shift_remove(&**name);
        for members in kits.loaded.values_mut() {
            members.retain(|member| *member != **name);
        }
    })?;
    store.change_bundles(workspace.txn, |bundles| {
        bundles.release(&[name.to_string()], None)
    })
}

/// Takes out entries of one project, or machine-wide ones.
fn take_out(workspace: &mut Workspace, deployments: &[Deployment]) -> Result<()> {
    let mut request = Request::following(deployments.iter().map(|deployment| &deployment.server));
    for deployment in deployments {
        let Some(agent) = workspace.agents.find(&deployment.agent) else {
            continue;
        };
        if deployment.scope == Scope::Local {
            // The agent's personal layer is surveyed with its project file.
            request.target(agent.target(Scope::Project));
        } else {
            request
                .target(agent.target(deployment.scope))
                .take
                .insert(deployment.server.clone());
        }
    }
    workspace.deploy(request)
}
