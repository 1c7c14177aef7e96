//! What other projects keep when a stored server goes, or starts sending its values somewhere new.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;

use super::Workspace;
use super::users::describe_places;
use crate::deploy::Owner;
use crate::model::Definition;
use crate::project::{Layer, ListKind, View, destination};
use crate::store::Grant;

/// The projects and lists that may be using the store's values without following the stored server.
type Borrowers = Vec<PathBuf>;

impl Workspace<'_, '_> {
    /// The lists and own versions that may be using the store's values for the name.
    fn borrowers(&mut self, name: &str) -> Result<Borrowers> {
        let mut places = Vec::new();
        for deployment in self.users.deployments(self.layers, name)? {
            if deployment.is_listed {
                places.extend(deployment.project);
            }
        }
        if self.is_listed(ListKind::Machine, name)? {
            places.push(self.layers.path_in(Layer::List(ListKind::Machine), name)?);
        }
        for id in self.layers.project_ids() {
            let personal = self.layers.personal_by_id(&id)?;
            let root = personal.state.root();
            let mut borrows = personal.state.listed_destinations.contains_key(name);
            let own_versions = [personal.library.find(name), personal.set_aside.find(name)];
            for own in own_versions.into_iter().flatten().flatten() {
                let borrowed = self
                    .layers
                    .secrets_for(&own, Layer::Personal, View::STORE)?;
                borrows |= !borrowed.is_empty();
            }
            if borrows {
                places.push(root);
            }
        }
        Ok(places)
    }

    /// The stored server is about to go, or to give way to another, which must not get its values.
    /// They stay for the lists and own versions that may be using them, which are returned.
    pub(super) fn retire_values(&mut self, name: &str) -> Result<Borrowers> {
        let successor = match self.layers.library.find(name) {
            Ok(Some(stored)) => Some(Grant::Destination(destination(&stored)?)),
            _ => None,
        };
        let borrowers = self.borrowers(name)?;
        if borrowers.is_empty() {
            self.layers.secrets.forget(name)?;
        } else {
            self.layers
                .secrets
                .withdraw_from_stored(name, successor.as_ref())?;
        }
        for id in self.layers.project_ids() {
            let personal = self.layers.personal_by_id(&id)?;
            let has_own_version =
                personal.library.contains(name) || personal.state.accepted.contains_key(name);
            let successor = successor.as_ref().filter(|_| has_own_version);
            personal.secrets.withdraw_from_stored(name, successor)?;
        }
        Ok(borrowers)
    }

    /// Like [`Self::retire_values`], and says which projects lose a value of their own by it.
    pub(super) fn retire_values_aloud(&mut self, name: &str) -> Result<Borrowers> {
        let borrowers = self.retire_values(name)?;
        for id in self.layers.project_ids() {
            let personal = self.layers.personal_by_id(&id)?;
            let remaining = personal.secrets.keys(name)?;
            let mut lost = personal.secrets.changed_keys(name);
            lost.retain(|key| !remaining.iter().any(|kept| kept == key));
            if lost.is_empty() {
                continue;
            }
            let keys = lost.join(", ");
            let root = personal.state.root();
            let project = self.layers.context.show_from_home(&root);
            self.report
                .warn(format!("`{project}` loses its own {keys} for `{name}`"));
        }
        Ok(borrowers)
    }

    /// Retires the values of a stored server that another replaces, which comes with `new_values`.
    pub(super) fn retire_replaced_values(
        &mut self,
        name: &str,
        new_values: &IndexMap<String, String>,
    ) -> Result<()> {
        let mut keys = self.layers.secrets.keys(name)?;
        keys.retain(|key| !new_values.contains_key(key));
        if self.retire_values_aloud(name)?.is_empty() && !keys.is_empty() {
            self.report.warn(format!(
                "The store's {} for the earlier `{name}` is deleted; `mcpsmgr undo` brings it back",
                keys.join(", ")
            ));
        }
        Ok(())
    }

    /// Says which of the store's values outlive an uninstalled server, and why.
    pub(super) fn mention_kept_values(&mut self, name: &str, borrowers: &[PathBuf]) -> Result<()> {
        let places = describe_places(self.layers, borrowers.iter().map(PathBuf::as_path));
        let mut message = format!(
            "`{name}` stays for {places}, where it is listed on some branch or has its own version"
        );
        if let Some(key) = self.layers.secrets.keys(name)?.first() {
            message += &format!(
                ". So do its values; `mcpsmgr secret remove {name} {key} --global --all` deletes one"
            );
        }
        self.report.info(message);
        Ok(())
    }

    /// The stored server is about to get another program or host. A project's own value was not given
    /// for that, and falling back to the store's value would switch accounts. So such a project keeps
    /// `stored` as its own version, unless it is this one and the change `is_for_this_project`.
    pub(super) fn keep_stored_for_own_values(
        &mut self,
        stored: &Definition,
        is_for_this_project: bool,
    ) -> Result<()> {
        let name = &stored.name;
        let successor = Grant::Destination(destination(stored)?);
        let deployments = self.users.deployments(self.layers, name)?;
        let mut ids = self.layers.project_ids();
        if let Some(here) = self.layers.checkout()
            && is_for_this_project
        {
            ids.retain(|id| *id != here.id);
        }
        for id in ids {
            let personal = self.layers.personal_by_id(&id)?;
            let own_keys = personal.secrets.keys_granted(name, &Grant::Stored)?;
            if own_keys.is_empty() {
                continue;
            }
            personal
                .secrets
                .withdraw_from_stored(name, Some(&successor))?;
            let owner = Owner::Project(id);
            let follows_store = !personal.state.accepted.contains_key(&**name)
                || deployments
                    .iter()
                    .any(|deployment| deployment.owner == owner && !deployment.is_listed);
            if personal.library.contains(name) || !follows_store {
                continue;
            }
            personal.library.put(stored.clone())?;
            let root = personal.state.root();
            for key in self.layers.secrets.keys_granted(name, &Grant::Stored)? {
                if !own_keys.contains(&key) {
                    self.layers
                        .secrets
                        .extend_grant(name, &key, &Grant::Stored, &successor)?;
                }
            }
            self.report.info(format!(
                "`{}` has its own {}, so it keeps the earlier `{name}`; `mcpsmgr remove {name} --local` there makes it follow the store again",
                self.layers.context.show_from_home(&root),
                own_keys.join(", ")
            ));
        }
        Ok(())
    }

    /// One of this project's own versions has gone. Unless another version is known to start like it, the
    /// store's values need no longer be kept for it.
    pub(super) fn release_values_of(&mut self, gone: &Definition) -> Result<()> {
        let name = &gone.name;
        if self.layers.secrets.keys(name)?.is_empty() {
            return Ok(());
        }
        let sent_to = destination(gone)?;
        let mut versions = Vec::from_iter(self.layers.library.find(name).ok().flatten());
        versions.extend(
            self.layers
                .find_listed(name, ListKind::Machine)?
                .map(|server| server.definition),
        );
        for id in self.layers.project_ids() {
            let personal = self.layers.personal_by_id(&id)?;
            if personal.state.listed_destinations.get(&**name) == Some(&sent_to) {
                return Ok(());
            }
            versions.extend(
                [&personal.library, &personal.set_aside]
                    .into_iter()
                    .flat_map(|library| library.find(name).ok().flatten()),
            );
        }
        for version in &versions {
            if destination(version)? == sent_to {
                return Ok(());
            }
        }
        let grant = Grant::Destination(sent_to);
        for held in self.layers.secrets.of(name)?.values().flatten() {
            // A value that only this version still had was replaced for all the others.
            if let Some(value) = held.secret.value()
                && held.grants == std::slice::from_ref(&grant)
            {
                self.txn.erase(value);
            }
        }
        self.layers.secrets.revoke(name, &grant)
    }

    /// The stored server is about to lose its name. A project whose local version stands in for it
    /// still needs it for the entries that others get.
    pub(super) fn set_aside_for_local_versions(&mut self, name: &str) -> Result<()> {
        let Ok(Some(stored)) = self.layers.library.find(name) else {
            return Ok(());
        };
        for deployment in self.users.deployments(self.layers, name)? {
            let Owner::Project(id) = &deployment.owner else {
                continue;
            };
            let personal = self.layers.personal_by_id(id)?;
            let is_shared =
                !deployment.is_listed && !deployment.is_local && !deployment.is_incidental;
            if is_shared && personal.has_local_version(name) && !personal.set_aside.contains(name) {
                personal.set_aside.put(stored.clone())?;
            }
        }
        Ok(())
    }
}
