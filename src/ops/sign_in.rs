//! What `login` and `logout` change in the layers.

use anyhow::Result;

use super::Workspace;
use super::edit::Choice;
use super::users::{Users, describe_users};
use crate::deploy::Owner;
use crate::model::Launch;
use crate::project::{Layer, Layers};

/// Gives the project a sign-in of its own for the server, or ends that. The entries follow, since only
/// the launcher can use the project's tokens.
pub fn set_own(workspace: &mut Workspace, name: &str, has_own: bool) -> Result<()> {
    let personal = workspace.layers.personal_mut()?;
    if has_own {
        personal.state.own_sign_in.insert(name.to_owned());
        personal.state.mark_as_local(name);
    } else {
        personal.state.own_sign_in.remove(name);
        personal.drop_stale_marks(name)?;
    }
    workspace.follow(&[name.to_owned()], &[Layer::Personal], Choice::InEffect)
}

/// Sends every agent's entry for the server through the launcher, so that our one sign-in serves them all.
/// Any OAuth setting has that effect, and `shared` is the one that says nothing else.
pub fn share_with_agents(workspace: &mut Workspace, name: &str) -> Result<()> {
    let changed = workspace.change_versions(name, Choice::InEffect, |definition| {
        if let Launch::Remote(remote) = &mut definition.variants.default.launch {
            remote.oauth.insert("shared".into(), true.into());
        }
        Ok(())
    })?;
    workspace.follow(&[name.to_owned()], &changed, Choice::InEffect)
}

/// The other places that use the store's sign-in for the server, as a phrase, if there are any.
pub fn sharers(layers: &Layers, name: &str) -> Result<Option<String>> {
    let mut sharers = Vec::new();
    for user in Users::default().others(layers, name)? {
        let has_own = match &user.owner {
            Owner::Project(id) => layers.saved_personal(id)?.state.own_sign_in.contains(name),
            Owner::Machine | Owner::ProjectByPath => false,
        };
        if !has_own {
            sharers.push(user);
        }
    }
    Ok((!sharers.is_empty()).then(|| describe_users(layers, &sharers)))
}
