//! `secret`: storing, listing and deleting values.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Workspace;
use super::edit::{Choice, versions};
use super::save::Incoming;

use super::values::Audience;

use crate::agent::Scope;
use crate::deploy::Request;
use crate::error::{advise, unknown};
use crate::model::{Definition, Launch, Template, template};
use crate::project::{Layer, Layers, Link, ListKind, Server, View};
use crate::store::{Secret, Secrets};

/// What `secret set` did.
pub struct Stored {
    pub layer: Layer,
    /// The server had no such value before.
    pub is_new: bool,
}

/// Which of a variable's values a command is about.
#[derive(Clone, Copy)]
pub struct Selection<'s> {
    pub server: &'s str,
    pub key: &'s str,
    pub choice: Choice,
    /// It is also about the values that the layer has for other versions of the server.
    pub every_version: bool,
}

/// The server that a value is for. With `--global` that is the stored one, or else the project's, as
/// it would be without the project's own values.
pub fn server_for(layers: &Layers, name: &str, choice: Choice) -> Result<Server> {
    if choice != Choice::Store || layers.find(name, View::MACHINE)?.is_some() {
        return layers.get(name, choice.view());
    }
    let server = layers.get(name, View::PROJECT)?;
    server.ensure_accepted()?;
    layers.complete(server.definition, server.layer, View::STORE)
}

/// Stores a value, and makes sure that the server refers to it.
pub fn set(workspace: &mut Workspace, selection: Selection, secret: &Secret) -> Result<Stored> {
    let Selection {
        server: name,
        key,
        choice,
        ..
    } = selection;
    workspace.hide_stored_literals(name)?;
    let in_effect = server_for(workspace.layers, name, choice)?;
    let key = &stored_key(&in_effect, key);
    let present_layer = in_effect.secrets.get(key).map(|stored| stored.layer);
    let is_new = present_layer.is_none();
    let version = version_to_give(workspace, in_effect, key, choice)?;

    let audience = if choice == Choice::Store {
        Audience::Store
    } else if is_new && is_undeclared(workspace.layers, &version, key)? {
        // The team takes it from the environment, so storing it is this user's own business.
        Audience::Local
    } else if selection.every_version
        && choice != Choice::Local
        && present_layer == Some(Layer::Store)
    {
        Audience::Store
    } else {
        workspace.audience_for(&version.definition, version.layer, key, choice)?
    };
    let layer = workspace.give(
        &version.definition,
        version.layer,
        key,
        secret.clone(),
        audience,
    )?;
    if selection.every_version {
        erase_values(workspace, layer, name, key)?;
        workspace
            .layers
            .secrets_mut(layer)?
            .replace_all(name, key, secret)?;
    }

    if layer == Layer::Personal || version.layer != Layer::Store {
        workspace.follow(&[name.to_owned()], &[Layer::Personal], choice)?;
    }
    refresh_inline_entries(workspace, name)?;
    let is_in_store = !workspace.layers.secrets.values(name, key)?.is_empty();
    if layer == Layer::Personal && choice != Choice::Local && is_in_store {
        let reason = if present_layer == Some(Layer::Personal) {
            format!("has its own `{key}`, which is the one that changed")
        } else {
            format!("has its own version of `{name}`, so this `{key}` is for it alone")
        };
        workspace.report.info(format!(
            "This project {reason}; `--global` changes the store's"
        ));
    }
    if layer == Layer::Store && is_new {
        if workspace.layers.link(name, ListKind::Team)? == Link::StoreChanged {
            workspace.report.info(format!(
                "`mcpsmgr deploy {name}` makes mcpsmgr.toml ask for it, and the agents here use it"
            ));
        } else if version.layer == Layer::Store {
            workspace
                .report
                .info("`mcpsmgr deploy --refresh` makes the agents use it");
        }
    }
    Ok(Stored { layer, is_new })
}

/// The key of the stored value that the server's variable `name` gets. It is another when the arguments
/// had a reference to that name already, as `mcp-remote --header` lines do.
fn stored_key(server: &Server, name: &str) -> String {
    let variable = server
        .definition
        .launch()
        .as_local()
        .and_then(|local| local.env.get(name));
    let other = variable.and_then(|value| template::sole_reference(value));
    other
        .filter(|key| server.secrets.contains_key(*key))
        .unwrap_or(name)
        .to_owned()
}

/// The version of the server that a value is given to. One that does not refer to `key` is made to.
fn version_to_give(
    workspace: &mut Workspace,
    in_effect: Server,
    key: &str,
    choice: Choice,
) -> Result<Server> {
    let is_only_the_projects =
        choice == Choice::Store && matches!(in_effect.layer, Layer::Personal | Layer::TEAM);
    if is_only_the_projects {
        ensure!(
            in_effect
                .definition
                .variants
                .references()?
                .contains_key(key),
            "`{}` is only in {}, and does not use `{key}`",
            in_effect.name(),
            in_effect.layer.describe()
        );
        return Ok(in_effect);
    }
    let mut version = versions(workspace.layers, in_effect.name(), choice)?.swap_remove(0);
    if !version.definition.variants.references()?.contains_key(key) {
        let incoming = Incoming::derived(with_variable(&version, key)?)?;
        let definition = incoming.definition.clone();
        workspace.save_version(&version, incoming, choice)?;
        version.definition = definition;
        return Ok(version);
    }
    // A first value for the stored server is given to that, so that every project gets it.
    let is_first_for_stored = version.layer == Layer::Store
        && !in_effect.secrets.contains_key(key)
        && !workspace.layers.does_without_stored(in_effect.name(), key);
    Ok(if is_first_for_stored {
        version
    } else {
        in_effect
    })
}

/// Whether the server is the team's, and the list does not ask for `key` to be stored.
fn is_undeclared(layers: &Layers, server: &Server, key: &str) -> Result<bool> {
    let listed = layers
        .list(ListKind::Team)?
        .and_then(|list| list.servers.get(server.name()));
    Ok(server.layer == Layer::TEAM
        && listed.is_some_and(|listed| !listed.secrets.iter().any(|declared| declared == key)))
}

/// The definition of a local server with `key` among its variables.
fn with_variable(server: &Server, key: &str) -> Result<Definition> {
    let mut definition = server.definition.clone();
    let name = server.name();
    if definition.launch().is_remote() {
        let references = definition.variants.references()?;
        let advice = format!(
            "Refer to it in a header first: `mcpsmgr edit {name} --header 'NAME: ${{{key}}}'`"
        );
        return Err(unknown(
            format!("`{name}` does not use `{key}`"),
            key,
            references.keys().map(String::as_str),
            &advice,
        ));
    }
    definition.variants = definition.variants.map_launches(|launch| {
        let mut launch = launch.clone();
        if let Launch::Local(local) = &mut launch {
            local.env.insert(key.to_owned(), Template::reference(key));
        }
        launch
    })?;
    Ok(definition)
}

/// The value in `secrets` that is for the server of that name here, or with `--global` for the stored one.
fn value_in_effect(
    layers: &Layers,
    secrets: &Secrets,
    name: &str,
    key: &str,
    choice: Choice,
) -> Result<Option<Secret>> {
    let Ok(server) = server_for(layers, name, choice) else {
        return Ok(None);
    };
    let value = layers.granted_value(secrets, key, &server.definition, server.layer)?;
    Ok(value.cloned())
}

/// The values that `choice` stands for: this project's, and then the store's.
fn sources(layers: &Layers, choice: Choice) -> Vec<(&Secrets, Layer)> {
    let mut sources = Vec::new();
    if choice != Choice::Store
        && let Some(personal) = layers.personal()
    {
        sources.push((&personal.secrets, Layer::Personal));
    }
    if choice != Choice::Local {
        sources.push((&layers.secrets, Layer::Store));
    }
    sources
}

/// The layer to delete from, and the value. There is no one value when all of them are to go.
fn find_to_remove(layers: &Layers, selection: Selection) -> Result<(Layer, Option<Secret>)> {
    let Selection {
        server: name,
        key,
        choice,
        ..
    } = selection;
    let mut keys = Vec::new();
    for (secrets, layer) in sources(layers, choice) {
        if selection.every_version && !secrets.values(name, key)?.is_empty() {
            return Ok((layer, None));
        }
        if let Some(value) = value_in_effect(layers, secrets, name, key, choice)? {
            return Ok((layer, Some(value)));
        }
        keys.extend(secrets.keys(name)?);
    }
    if keys.iter().any(|known| known == key) {
        return Err(advise(
            format!(
                "`{key}` is stored only for other versions of `{name}`, as in another project or branch"
            ),
            "Delete it for all of them with `--all`",
        ));
    }
    let place = if choice == Choice::Local {
        Layer::Personal
    } else {
        Layer::Store
    };
    Err(unknown(
        format!("`{name}` has no secret `{key}` in {}", place.describe()),
        key,
        keys.iter().map(String::as_str),
        "See them with `mcpsmgr secret list`",
    ))
}

/// Deletes a value, and returns the layer that had it.
pub fn remove(workspace: &mut Workspace, selection: Selection) -> Result<Layer> {
    let Selection {
        server: name, key, ..
    } = selection;
    if selection.choice == Choice::Local {
        workspace.layers.require_project()?;
    }
    let (layer, value) = find_to_remove(workspace.layers, selection)?;
    erase_values(workspace, layer, name, key)?;
    let is_local = layer == Layer::Personal && workspace.layers.is_local_value(name, key);
    if is_local {
        workspace
            .layers
            .personal_mut()?
            .drop_local_value(name, key)?;
    }
    let secrets = workspace.layers.secrets_mut(layer)?;
    match &value {
        Some(_) if is_local => {}
        Some(value) => secrets.remove_value(name, key, value)?,
        None => secrets.remove(name, key)?,
    }
    if !is_local && !secrets.values(name, key)?.is_empty() {
        workspace.report.info(format!(
            "Other versions of `{name}` keep their `{key}`; `--all` deletes those too"
        ));
    }
    if layer == Layer::Personal {
        workspace.layers.personal_mut()?.drop_stale_marks(name)?;
        let server = workspace.layers.find(name, View::PROJECT)?;
        if let Some(stored) = server.and_then(|mut server| server.secrets.swap_remove(key)) {
            workspace.report.info(format!(
                "`{name}` now takes `{key}` from {}",
                stored.layer.describe()
            ));
        }
        workspace.follow(&[name.to_owned()], &[layer], Choice::InEffect)?;
    }
    refresh_inline_entries(workspace, name)?;
    Ok(layer)
}

/// Has each of the layer's values for the variable wiped from the history, if it is gone after the change.
fn erase_values(workspace: &mut Workspace, layer: Layer, name: &str, key: &str) -> Result<()> {
    for held in workspace.layers.secrets_mut(layer)?.values(name, key)? {
        if let Some(value) = held.secret.value() {
            workspace.txn.erase(value);
        }
    }
    Ok(())
}

/// An entry with `--inline-secrets` would keep the earlier value, so it follows at once, in any project.
fn refresh_inline_entries(workspace: &mut Workspace, name: &str) -> Result<()> {
    for deployment in workspace.users.deployments(workspace.layers, name)? {
        let Some(agent) = workspace.agents.find(&deployment.agent) else {
            continue;
        };
        if !deployment.is_inline
            || !deployment.file.exists()
            || workspace.txn.touches(&deployment.file)
        {
            continue;
        }
        // An agent's personal layer is surveyed with its project file.
        let scope = if deployment.scope == Scope::Global {
            Scope::Global
        } else {
            Scope::Project
        };
        let root = deployment
            .project
            .unwrap_or_else(|| workspace.layers.context.project.clone());
        let mut request = Request::following([name]);
        request.target(agent.target(scope));
        let known = workspace.report.secrets.len();
        if scope == Scope::Global {
            workspace.deploy(request)?;
        } else {
            workspace.visit(&root, |there| there.deploy(request))?;
        }
        // The entry may have kept a value that was replaced before.
        for value in &workspace.report.secrets[known..] {
            workspace.txn.erase(value);
        }
    }
    Ok(())
}

/// A stored value, without the value.
#[derive(Serialize)]
pub struct SecretName {
    pub server: String,
    pub name: String,
    pub layer: Layer,
    /// How many more values the layer has under these names, each for another version of the server.
    #[serde(rename = "otherVersions", skip_serializing_if = "is_zero")]
    pub other_versions: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// This project's values and then the store's, for one server or for all.
pub fn list(layers: &Layers, only: Option<&str>, choice: Choice) -> Result<Vec<SecretName>> {
    if let Some(name) = only
        && layers.secrets.of(name)?.is_empty()
    {
        server_for(layers, name, choice)?;
    }
    let mut names = Vec::new();
    for (secrets, layer) in sources(layers, choice) {
        for server in secrets
            .servers()?
            .filter(|server| only.is_none_or(|only| only == *server))
        {
            for (name, values) in secrets.of(server)? {
                names.push(SecretName {
                    server: server.clone(),
                    name: name.clone(),
                    layer,
                    other_versions: values.len() - 1,
                });
            }
        }
    }
    Ok(names)
}
