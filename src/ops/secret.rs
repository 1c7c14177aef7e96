//! `secret`, and what `login` and `logout` change in the layers.

use anyhow::Result;
use serde::Serialize;

use super::Workspace;
use super::edit::{Choice, versions};
use super::save::Incoming;
use super::users::{Users, describe_users};
use super::values::Audience;
use crate::deploy::Owner;
use crate::error::unknown;
use crate::model::{Launch, Template};
use crate::project::{Layer, Layers, Link, ListKind, Server, View};
use crate::store::Secret;

/// What `secret set` did.
pub struct Stored {
    pub layer: Layer,
    /// The server had no such value before.
    pub is_new: bool,
}

/// Stores a value, and makes sure that the server refers to it.
pub fn set(
    workspace: &mut Workspace,
    name: &str,
    key: &str,
    secret: &Secret,
    choice: Choice,
) -> Result<Stored> {
    workspace.hide_stored_literals(name)?;
    let mut version = versions(workspace.layers, name, choice)?.swap_remove(0);
    let in_effect = workspace.layers.get(name, choice.view())?;
    let is_new = !in_effect.secrets.contains_key(key);
    if version.definition.variants.references()?.contains_key(key) {
        // The value is for the definition that is in effect, which stays where it is. Only a first value
        // for the stored server is given to that, so that every project gets it.
        if choice == Choice::Local || !is_new || version.layer != Layer::Store {
            version = in_effect;
        }
    } else {
        let incoming = Incoming::derived(with_variable(&version, key)?)?;
        let definition = incoming.definition.clone();
        workspace.save_version(&version, incoming, choice)?;
        version.definition = definition;
    }

    let mut audience = workspace.audience_for(&version.definition, version.layer, key, choice)?;
    let is_undeclared = version.layer == Layer::TEAM
        && workspace.layers.list(ListKind::Team)?.is_some_and(|list| {
            !list.servers[name]
                .secrets
                .iter()
                .any(|declared| declared == key)
        });
    if is_undeclared && is_new {
        // The team takes it from the environment, so storing it is this user's own business.
        audience = Audience::Local;
    }
    let layer = workspace.give(
        &version.definition,
        version.layer,
        key,
        secret.clone(),
        audience,
    )?;
    if choice == Choice::Local {
        workspace.mark_local(name)?;
    }

    if layer == Layer::Personal || version.layer != Layer::Store {
        workspace.follow(&[name.to_owned()], &[Layer::Personal], choice)?;
    }
    if layer == Layer::Personal
        && choice != Choice::Local
        && !workspace.layers.secrets.values(name, key)?.is_empty()
    {
        workspace.report.info(format!("This project has its own `{key}`, which is the one that changed; `--global` changes the store's"));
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

/// The definition of a local server with `key` among its variables.
fn with_variable(server: &Server, key: &str) -> Result<crate::model::Definition> {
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

/// Deletes a value, and returns the layer that had it.
pub fn remove(workspace: &mut Workspace, name: &str, key: &str, choice: Choice) -> Result<Layer> {
    let has_own = match workspace.layers.personal() {
        Some(personal) => !personal.secrets.values(name, key)?.is_empty(),
        None => false,
    };
    let layer = match choice {
        Choice::Local => Layer::Personal,
        Choice::InEffect if has_own => Layer::Personal,
        Choice::InEffect | Choice::Store => Layer::Store,
    };
    let secrets = workspace.layers.secrets_mut(layer)?;
    if !secrets.remove(name, key)? {
        let keys = secrets.keys(name)?;
        let message = format!("`{name}` has no secret `{key}` in {}", layer.describe());
        return Err(unknown(
            message,
            key,
            keys.iter().map(String::as_str),
            "See them with `mcpsmgr secret list`",
        ));
    }
    if layer == Layer::Personal {
        workspace.layers.personal_mut()?.unmark_if_empty(name)?;
        let server = workspace.layers.find(name, View::PROJECT)?;
        if server.is_some_and(|server| server.secrets.contains_key(key)) {
            workspace
                .report
                .info(format!("`{name}` now takes `{key}` from the store here"));
        }
        workspace.follow(&[name.to_owned()], &[layer], Choice::InEffect)?;
    }
    Ok(layer)
}

/// A stored value, without the value.
#[derive(Serialize)]
pub struct SecretName {
    pub server: String,
    pub name: String,
    pub layer: Layer,
}

/// This project's values and then the store's, for one server or for all.
pub fn list(layers: &Layers, only: Option<&str>, choice: Choice) -> Result<Vec<SecretName>> {
    if let Some(name) = only {
        layers.get(name, choice.view())?;
    }
    let mut sources = Vec::new();
    if choice != Choice::Store
        && let Some(personal) = layers.personal()
    {
        sources.push((&personal.secrets, Layer::Personal));
    }
    if choice != Choice::Local {
        sources.push((&layers.secrets, Layer::Store));
    }
    let mut names = Vec::new();
    for (secrets, layer) in sources {
        for server in secrets
            .servers()?
            .filter(|server| only.is_none_or(|only| only == *server))
        {
            for name in secrets.keys(server)? {
                names.push(SecretName {
                    server: server.clone(),
                    name,
                    layer,
                });
            }
        }
    }
    Ok(names)
}

/// Gives the project a sign-in of its own for the server, or ends that. The entries follow, since only
/// the launcher can use the project's tokens.
pub fn set_own_sign_in(workspace: &mut Workspace, name: &str, has_own: bool) -> Result<()> {
    let personal = workspace.layers.personal_mut()?;
    if has_own {
        personal.state.own_sign_in.insert(name.to_owned());
        workspace.mark_local(name)?;
    } else {
        personal.state.own_sign_in.remove(name);
        personal.unmark_if_empty(name)?;
    }
    workspace.follow(&[name.to_owned()], &[Layer::Personal], Choice::InEffect)
}

/// The other places that use the store's sign-in for the server, as a phrase, if there are any.
pub fn sharers_of_sign_in(layers: &Layers, name: &str) -> Result<Option<String>> {
    let mut sharers = Vec::new();
    for user in Users::default().others(layers, name)? {
        let has_own = match &user.owner {
            Owner::Project(id) => layers.saved_state_of(id)?.own_sign_in.contains(name),
            Owner::Machine | Owner::ProjectByPath => false,
        };
        if !has_own {
            sharers.push(user);
        }
    }
    Ok((!sharers.is_empty()).then(|| describe_users(layers, &sharers)))
}
