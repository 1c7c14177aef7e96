//! Who else would notice a change to a stored server.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexSet;

use crate::deploy::{Deployment, Owner, deployments, has_ever_deployed};
use crate::project::{self, Layer, Layers, View};
use crate::store::{Library, Secrets};

/// The most projects that a message names.
const NAMED_AT_MOST: usize = 5;

/// A project or a machine-wide file that has a server of some name.
pub struct User {
    pub owner: Owner,
    /// The project's root, or the file.
    pub place: PathBuf,
    /// Its entries change with the stored definition.
    pub follows_store: bool,
    /// It lists what was once the stored definition, and `deploy NAME` would take a change to that.
    pub lists_stored: bool,
    /// It has the server only behind a gateway that serves whatever there is.
    pub is_incidental: bool,
    /// No checkout is known to have it now. Another branch may, or the project may have been moved.
    pub is_dormant: bool,
}

/// Who has the name outside this project.
pub fn other_users(layers: &Layers, name: &str) -> Result<Vec<User>> {
    let mut found = deployments(layers, Some(name))?;
    found.retain(|deployment| !deployment.is_here(layers));
    let mut users = Vec::new();
    for deployment in found
        .iter()
        .filter(|deployment| !matches!(deployment.owner, Owner::Project(_)))
    {
        users.push(User {
            lists_stored: deployment.is_listed,
            ..User::of(layers, deployment)
        });
    }
    let own_id = layers.checkout().map(|checkout| &checkout.id);
    for id in layers
        .project_ids()
        .into_iter()
        .filter(|id| Some(id) != own_id)
    {
        let state = layers.saved_state_of(&id)?;
        let has_own_version = has_own_version(layers, &id, name);
        let lists_stored = state.matched_store.contains_key(name) && !has_own_version;
        let owner = Owner::Project(id.clone());
        let mut is_active = false;
        for deployment in found.iter().filter(|deployment| deployment.owner == owner) {
            is_active |= !deployment.is_incidental;
            users.push(User {
                lists_stored,
                ..User::of(layers, deployment)
            });
        }
        let has_listed_it = state.accepted.contains_key(name);
        let was_lost_with_it =
            !is_active && state.lost_root.is_some() && has_ever_deployed(layers, &id, name)?;
        if !is_active && (has_listed_it || was_lost_with_it) {
            users.push(User {
                owner,
                place: state
                    .checkouts
                    .into_values()
                    .next()
                    .or(state.lost_root)
                    .unwrap_or_default(),
                follows_store: !has_listed_it && !has_own_version,
                lists_stored,
                is_incidental: false,
                is_dormant: true,
            });
        }
    }
    Ok(users)
}

impl User {
    fn of(layers: &Layers, deployment: &Deployment) -> Self {
        Self {
            owner: deployment.owner.clone(),
            place: place_of(deployment).to_owned(),
            follows_store: uses_stored_definition(layers, deployment),
            lists_stored: false,
            is_incidental: deployment.is_incidental,
            is_dormant: false,
        }
    }

    /// Whether the store's value under `key` reaches its server `name`, or would if there were one.
    pub fn may_use_stored_value(&self, layers: &Layers, name: &str, key: &str) -> bool {
        let Owner::Project(id) = &self.owner else {
            return true;
        };
        let own_secrets = Secrets::new(&layers.personal_dir(id));
        if !own_secrets
            .values(name, key)
            .is_ok_and(|values| !values.is_empty())
        {
            return true;
        }
        // The project's own value may have been given for another version than this checkout has.
        let mut context = layers.context.clone();
        project::enter_at(&mut context, self.place.clone());
        let server = Layers::load(&context).and_then(|there| there.get(name, View::PROJECT));
        !self.is_dormant
            && server.is_ok_and(|server| {
                server
                    .secrets
                    .get(key)
                    .is_some_and(|stored| stored.layer == Layer::Store)
            })
    }
}

fn has_own_version(layers: &Layers, id: &str, name: &str) -> bool {
    Library::new(&layers.personal_dir(id)).contains(name)
}

/// Whether the entry follows the store, and neither a list nor the project's own version.
pub fn uses_stored_definition(layers: &Layers, deployment: &Deployment) -> bool {
    let is_own = matches!(&deployment.owner, Owner::Project(id) if has_own_version(layers, id, &deployment.server));
    !deployment.is_listed && !is_own
}

/// The entry's project, or else its file.
pub fn place_of(deployment: &Deployment) -> &Path {
    deployment.project.as_ref().unwrap_or(&deployment.file)
}

/// The places of `users`, as a phrase.
pub fn describe_users(layers: &Layers, users: &[User]) -> String {
    describe_places(layers, users.iter().map(|user| &*user.place))
}

/// Projects and files, as a phrase.
pub fn describe_places<'p>(layers: &Layers, places: impl Iterator<Item = &'p Path>) -> String {
    let places: IndexSet<String> = places
        .map(|path| format!("`{}`", layers.context.show_from_home(path)))
        .collect();
    let mut named: Vec<String> = places.iter().take(NAMED_AT_MOST).cloned().collect();
    if places.len() > NAMED_AT_MOST {
        named.push(format!("{} more", places.len() - NAMED_AT_MOST));
    }
    match named.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => named.concat(),
    }
}
