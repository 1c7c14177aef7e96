//! Who else would notice a change to a stored server.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexSet;

use crate::deploy::{Deployment, Owner, Usage};
use crate::project::{self, Layer, Layers, Server, View};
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
    /// The stored definition is what starts there. Behind a local version it does not, although the
    /// entries that others get still follow the store.
    pub starts_stored: bool,
    /// It lists what was once the stored definition, and `deploy NAME` would take a change to that.
    pub lists_stored: bool,
    /// It has the server only behind a gateway that serves whatever there is.
    pub is_incidental: bool,
    /// No checkout is known to have it now. Another branch may, or the project may have been moved.
    pub is_dormant: bool,
}

/// Answers who uses what. Each project is read at most once, as it is on the disk.
#[derive(Default)]
pub struct Users {
    usage: Usage,
    /// By the root of a checkout. There are no layers for one that cannot be read.
    checkouts: RefCell<HashMap<PathBuf, Option<Layers>>>,
    /// Projects' own values, by id.
    own_secrets: RefCell<HashMap<String, Secrets>>,
}

impl Users {
    /// Every entry that starts the server, in any project.
    pub fn deployments(&self, layers: &Layers, name: &str) -> Result<Vec<Deployment>> {
        self.usage.of(layers, name)
    }

    /// Who has the name outside this project.
    pub fn others(&self, layers: &Layers, name: &str) -> Result<Vec<User>> {
        let states = self.usage.states(layers)?;
        let mut users = Vec::new();
        let mut active = HashSet::new();
        for deployment in self.deployments(layers, name)? {
            let lists_stored = match &deployment.owner {
                _ if deployment.is_here(layers) => continue,
                Owner::Project(id) => {
                    if !deployment.is_incidental {
                        active.insert(id.clone());
                    }
                    states[id].matched_store.contains_key(name)
                        && !has_own_version(layers, id, name)
                }
                Owner::Machine | Owner::ProjectByPath => deployment.is_listed,
            };
            // Behind a local version, the entries that others get still follow the store.
            let is_behind_local_version = !deployment.is_listed
                && !deployment.is_local
                && matches!(&deployment.owner, Owner::Project(id) if stands_in_for_stored(layers, id, name));
            let starts_stored = uses_stored_definition(layers, &deployment);
            users.push(User {
                place: place_of(&deployment).to_owned(),
                follows_store: is_behind_local_version || starts_stored,
                starts_stored,
                lists_stored,
                is_incidental: deployment.is_incidental,
                is_dormant: false,
                owner: deployment.owner,
            });
        }
        active.extend(layers.checkout().map(|checkout| checkout.id.clone()));
        for (id, state) in states.iter().filter(|(id, _)| !active.contains(*id)) {
            let has_listed_it = state.accepted.contains_key(name);
            if has_listed_it || self.usage.was_deployed_in(layers, id, name)? {
                let has_own_version = has_own_version(layers, id, name);
                users.push(User {
                    owner: Owner::Project(id.clone()),
                    place: state.root(),
                    follows_store: !has_listed_it && !has_own_version,
                    starts_stored: !has_listed_it && !has_own_version,
                    lists_stored: state.matched_store.contains_key(name) && !has_own_version,
                    is_incidental: false,
                    is_dormant: true,
                });
            }
        }
        Ok(users)
    }

    /// Whether the store's value under `key` reaches the user's server `name`, or would if there were one.
    pub fn may_use_stored_value(
        &self,
        layers: &Layers,
        user: &User,
        name: &str,
        key: &str,
    ) -> bool {
        let Owner::Project(id) = &user.owner else {
            return true;
        };
        let mut own_secrets = self.own_secrets.borrow_mut();
        let own = own_secrets
            .entry(id.clone())
            .or_insert_with(|| Secrets::new(&layers.personal_dir(id)));
        if !own.values(name, key).is_ok_and(|values| !values.is_empty()) {
            return true;
        }
        // The project's shared entries ignore its `--local` value. They would change to the launcher
        // as soon as the store had one.
        let is_first = layers.secrets.values(name, key).is_ok_and(<[_]>::is_empty);
        if is_first
            && layers
                .saved_personal(id)
                .is_ok_and(|personal| personal.state.marks(name).values.contains(key))
        {
            return user.follows_store;
        }
        if user.is_dormant {
            return false;
        }
        // The project's own value may have been given for another version than this checkout has.
        self.server_of(layers, user, name).is_some_and(|server| {
            server
                .secrets
                .get(key)
                .is_some_and(|stored| stored.layer == Layer::Store)
        })
    }

    /// What the name means in the user's project, as that is on the disk.
    pub fn server_of(&self, layers: &Layers, user: &User, name: &str) -> Option<Server> {
        if user.is_dormant || user.owner == Owner::Machine {
            return None;
        }
        let mut checkouts = self.checkouts.borrow_mut();
        let there = checkouts.entry(user.place.clone()).or_insert_with(|| {
            let mut context = layers.context.clone();
            project::enter_at(&mut context, user.place.clone());
            Layers::load(&context).ok()
        });
        there.as_ref()?.find(name, View::PROJECT).ok()?
    }
}

fn has_own_version(layers: &Layers, id: &str, name: &str) -> bool {
    Library::new(&layers.personal_dir(id)).contains(name)
}

/// Whether the project's only version is one that was made with `--local`.
fn stands_in_for_stored(layers: &Layers, id: &str, name: &str) -> bool {
    layers.saved_personal(id).is_ok_and(|personal| {
        personal.has_local_version(name) && !personal.set_aside.contains(name)
    })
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
