//! `edit --name`: giving a server another name. Its secrets, sign-ins and entries follow.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};

use super::Workspace;
use super::edit::{Choice, versions};
use super::users::uses_stored_definition;
use crate::agent::GATEWAY_ENTRY;
use crate::deploy::{Owner, Request, machine_wide_targets, project_targets};
use crate::error::advise;
use crate::model::ServerName;
use crate::project::{Layer, Layers, ListKind, Server, View, destination};
use crate::store::Grant;
use crate::txn::{Access, Transaction};

pub fn rename(
    workspace: &mut Workspace,
    from: &str,
    to: &ServerName,
    choice: Choice,
) -> Result<()> {
    let in_effect = workspace.layers.get(from, choice.view())?;
    ensure!(
        !in_effect.definition.is_plugin(),
        "`{from}` is a plugin, and has the name of its folder"
    );
    ensure!(
        choice != Choice::Local || in_effect.layer == Layer::Personal,
        "`{from}` comes from {}, so it cannot be renamed for you alone",
        in_effect.layer.describe()
    );
    ensure!(
        in_effect.layer != Layer::Personal || !workspace.is_listed(ListKind::Team, from)?,
        "your local `{from}` stands in for the one in mcpsmgr.toml, and has to keep its name"
    );
    if choice != Choice::Store && workspace.layers.local_version_stands_in(from)? {
        let deployments = workspace.users.deployments(workspace.layers, from)?;
        let is_in_shared_files = deployments.iter().any(|deployment| {
            deployment.is_here(workspace.layers)
                && !deployment.is_local
                && !deployment.is_incidental
        });
        ensure!(
            !is_in_shared_files,
            "your local `{from}` stands in for the one in the project's files, and has to keep its name"
        );
    }
    if **to == *GATEWAY_ENTRY || workspace.layers.find(to, View::PROJECT)?.is_some() {
        return Err(advise(
            format!("the name `{to}` is taken"),
            "Choose another",
        ));
    }

    if has_other_values(workspace.layers, from, to)? {
        return Err(advise(
            format!("the name `{to}` is taken: the store has another server's values under it"),
            "Choose another",
        ));
    }

    let versions = versions(workspace.layers, from, choice)?;
    let layers: Vec<Layer> = versions.iter().map(|version| version.layer).collect();
    let is_stored = layers.contains(&Layer::Store);
    // Lists come first: while they have the old name, the store keeps its values for them.
    for version in versions.iter().rev() {
        workspace.layers.copy_pin(from, to, version.layer)?;
        match version.layer {
            Layer::Store => rename_stored(workspace, version, to)?,
            Layer::List(kind) => rename_listed(workspace, version, to, kind, is_stored)?,
            Layer::Personal => rename_own(workspace, version, to)?,
        }
    }

    if let Some(key) = workspace.layers.secrets.keys(from)?.first() {
        workspace.report.info(format!(
            "The store keeps the values of `{from}` too, for other projects and branches; `mcpsmgr secret remove {from} {key} --all` deletes one"
        ));
    }
    let mut request = renaming(from, to);
    let follows_here = layers.contains(&in_effect.layer) && choice != Choice::Store;
    let is_hidden_here = workspace.layers.find(from, View::PROJECT)?.is_some();
    if follows_here || !is_hidden_here {
        request.add_targets(project_targets(workspace.layers, workspace.agents)?);
    }
    if (is_stored || layers.contains(&Layer::List(ListKind::Machine)))
        && !workspace.is_listed(ListKind::Machine, from)?
    {
        request.add_targets(machine_wide_targets(workspace.layers, workspace.agents)?);
    }
    workspace.deploy(request)?;
    if is_stored {
        rename_in_other_checkouts(workspace, from, to)?;
    }
    Ok(())
}

fn renaming<'a>(from: &str, to: &str) -> Request<'a> {
    Request {
        rename: Some((from.to_owned(), to.to_owned())),
        ..Request::about([from, to])
    }
}

fn copy_file(txn: &mut Transaction, from: &Path, to: &Path) -> Result<()> {
    match txn.read(from)? {
        Some(text) => txn.write(to, text, Access::Private),
        None => Ok(()),
    }
}

/// Gives the new name what a project's personal layer has under the old one.
fn move_personal_settings(workspace: &mut Workspace, id: &str, from: &str, to: &str) -> Result<()> {
    let personal = workspace.layers.personal_by_id(id)?;
    personal.secrets.copy(from, to)?;
    personal.state.rename(from, to);
    copy_file(
        workspace.txn,
        &personal.secrets.tokens_path(from),
        &personal.secrets.tokens_path(to),
    )
}

/// Lets a server that is not the stored one have the store's values that it had under its old name.
fn copy_borrowed_values(workspace: &mut Workspace, version: &Server, to: &str) -> Result<()> {
    let grants = [Grant::Destination(destination(&version.definition)?)];
    for (key, stored) in version
        .secrets
        .iter()
        .filter(|(_, stored)| stored.layer == Layer::Store)
    {
        workspace
            .layers
            .secrets
            .put(to, key, &stored.secret, &grants)?;
    }
    Ok(())
}

/// Whether the store has a value under the new name that is not one of the server's own.
fn has_other_values(layers: &Layers, from: &str, to: &str) -> Result<bool> {
    for (key, values) in layers.secrets.of(to)? {
        let own = layers.secrets.values(from, key)?;
        if values
            .iter()
            .any(|value| own.iter().all(|own| own.secret != value.secret))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn rename_own(workspace: &mut Workspace, version: &Server, to: &ServerName) -> Result<()> {
    let from = &version.definition.name;
    let id = workspace.layers.require_project()?.id.clone();
    copy_borrowed_values(workspace, version, to)?;
    move_personal_settings(workspace, &id, from, to)?;
    let personal = workspace.layers.personal_mut()?;
    workspace
        .txn
        .delete(&personal.secrets.tokens_path(from), 0)?;
    personal.secrets.forget(from)?;
    if let Some(own) = personal.set_aside.find(from)? {
        personal.set_aside.rename(own, to)?;
    }
    personal.library.rename(version.definition.clone(), to)
}

/// The values stay under the old name too, for the branches that still have it.
fn rename_listed(
    workspace: &mut Workspace,
    version: &Server,
    to: &ServerName,
    kind: ListKind,
    is_stored: bool,
) -> Result<()> {
    let from = version.name();
    if !is_stored || kind == ListKind::Team {
        copy_borrowed_values(workspace, version, to)?;
    }
    if kind == ListKind::Team {
        let id = workspace.layers.require_project()?.id.clone();
        move_personal_settings(workspace, &id, from, to)?;
        let state = &mut workspace.layers.personal_mut()?.state;
        if let Some(matched) = state.matched_store.get(from).cloned() {
            state.matched_store.insert(to.to_string(), matched);
        }
    }
    if let Some(list) = workspace.layers.list_mut(kind)? {
        list.rename(from, to);
    }
    workspace.put_in_list(
        kind,
        &version.definition.clone().renamed(to.clone()),
        version.layer,
    )
}

fn rename_stored(workspace: &mut Workspace, version: &Server, to: &ServerName) -> Result<()> {
    let from = &version.definition.name;
    workspace.set_aside_for_local_versions(from)?;
    let users = workspace.users.deployments(workspace.layers, from)?;
    for id in workspace.layers.project_ids() {
        let owner = Owner::Project(id.clone());
        let has_own_version = workspace.layers.personal_by_id(&id)?.library.contains(from)
            || users
                .iter()
                .any(|user| user.owner == owner && user.is_listed);
        if !has_own_version {
            move_personal_settings(workspace, &id, from, to)?;
        }
    }
    workspace.layers.secrets.copy(from, to)?;
    let old_tokens = workspace.layers.secrets.tokens_path(from);
    copy_file(
        workspace.txn,
        &old_tokens,
        &workspace.layers.secrets.tokens_path(to),
    )?;
    if workspace.retire_values(from)?.is_empty() {
        workspace.txn.delete(&old_tokens, 0)?;
    }

    let library = &mut workspace.layers.library;
    let definition = library
        .find(from)?
        .unwrap_or_else(|| version.definition.clone());
    library.rename(definition, to)?;

    let replace = |names: &mut Vec<String>| {
        for name in names.iter_mut().filter(|name| **name == **from) {
            *name = to.to_string();
        }
    };
    let store = &workspace.layers.store;
    store.change_bundles(workspace.txn, |bundles| {
        for bundle in bundles.bundles.values_mut() {
            replace(&mut bundle.members);
        }
    })?;
    store.change_kits(workspace.txn, |kits| {
        kits.brought.shift_remove(&**from);
        for members in kits.loaded.values_mut() {
            replace(members);
        }
    })
}

/// An entry that has mcpsmgr start the old name would stop working, so every project follows at once.
fn rename_in_other_checkouts(workspace: &mut Workspace, from: &str, to: &str) -> Result<()> {
    let mut users = workspace.users.deployments(workspace.layers, from)?;
    users.retain(|user| uses_stored_definition(workspace.layers, user) && !user.is_incidental);
    let mut roots: BTreeSet<_> = users.into_iter().filter_map(|user| user.project).collect();
    roots.remove(&workspace.layers.context.project);
    for root in roots {
        let shown = workspace.layers.context.show_from_home(&root);
        if !root.is_dir() {
            workspace
                .report
                .warn(format!("`{shown}` is not there, so it still has `{from}`"));
            continue;
        }
        workspace.visit(&root, |there| {
            let is_taken = there.layers.get(to, View::PROJECT)?.layer != Layer::Store;
            ensure!(
                !is_taken,
                "`{shown}` uses `{from}`, and has another server named `{to}`"
            );
            let mut request = renaming(from, to);
            request.add_targets(project_targets(there.layers, there.agents)?);
            there.deploy(request)
        })?;
    }
    Ok(())
}
