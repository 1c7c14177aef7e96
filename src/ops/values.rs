//! Deciding which layer a secret goes to, and what becomes of secrets when their server is replaced.

use anyhow::Result;
use indexmap::IndexMap;

use super::Workspace;
use super::users::describe_users;
use crate::deploy::Owner;
use crate::model::{Definition, credentials};
use crate::project::{Layer, ListKind, View, destination};
use crate::store::{Grant, Secret};

/// Whom a value is meant for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    /// This project alone.
    Local,
    /// This project. It goes to the store where that changes nothing for any other.
    Project,
    /// Every project that has no value of its own.
    Store,
}

impl Workspace<'_, '_> {
    pub(super) fn give_values(
        &mut self,
        definition: &Definition,
        layer: Layer,
        values: &IndexMap<String, String>,
        audience: Audience,
    ) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let references = definition.variants.references()?;
        for (key, value) in values
            .iter()
            .filter(|(key, _)| references.contains_key(*key))
        {
            self.give(
                definition,
                layer,
                key,
                Secret::Value(value.clone()),
                audience,
            )?;
        }
        Ok(())
    }

    /// Stores a value so that `definition`, which is in `layer`, gets it. Returns the layer that has it.
    pub(super) fn give(
        &mut self,
        definition: &Definition,
        layer: Layer,
        key: &str,
        secret: Secret,
        audience: Audience,
    ) -> Result<Layer> {
        self.report
            .secrets
            .extend(secret.value().map(str::to_owned));
        let name = &definition.name;
        let in_effect = self
            .layers
            .secrets_for(definition, layer, View::PROJECT)?
            .shift_remove(key);
        let own_value = in_effect
            .as_ref()
            .filter(|stored| stored.layer == Layer::Personal)
            .map(|stored| &stored.secret);
        let in_store = self
            .layers
            .secrets_for(definition, layer, View::STORE)?
            .shift_remove(key)
            .map(|stored| stored.secret);
        let goes_to_store = match audience {
            Audience::Local => false,
            Audience::Store => true,
            // With `--force`, the project's own value is to become every project's.
            Audience::Project if own_value == Some(&secret) && !self.consent.is_forced() => {
                return Ok(Layer::Personal);
            }
            Audience::Project if in_store.as_ref() == Some(&secret) => true,
            Audience::Project => self.suits_store(definition, layer, key, own_value.is_some())?,
        };
        if goes_to_store && audience == Audience::Project && own_value.is_some() {
            self.layers.personal_mut()?.secrets.remove(name, key)?;
        }

        let mut grants = Vec::new();
        if layer == Layer::Store || self.layers.starts_like_stored(definition)? {
            grants.push(Grant::Stored);
        }
        if layer != Layer::Store {
            grants.push(Grant::Destination(destination(definition)?));
        }
        let (holder, replaced) = if goes_to_store {
            (Layer::Store, in_store.as_ref())
        } else {
            (Layer::Personal, own_value)
        };
        let secrets = self.layers.secrets_mut(holder)?;
        // A new value reaches all that had the old one. One that was given for another definition stays.
        if let Some(old) = replaced {
            secrets.replace(name, key, old, &secret)?;
        }
        secrets.put(name, key, &secret, &grants)?;
        Ok(holder)
    }

    /// Whether a new value that was given in this project can go to the store without surprising anyone.
    fn suits_store(
        &mut self,
        definition: &Definition,
        layer: Layer,
        key: &str,
        has_own_value: bool,
    ) -> Result<bool> {
        let name = &definition.name;
        if self.layers.checkout().is_none() {
            return Ok(true);
        }
        let belongs_to_another_definition = layer != Layer::Store
            && !self.layers.secrets.values(name, key)?.is_empty()
            && !self
                .layers
                .secrets_for(definition, layer, View::STORE)?
                .contains_key(key);
        if layer == Layer::Personal || belongs_to_another_definition {
            return Ok(false);
        }
        if self.consent.is_forced() || has_own_value {
            return Ok(self.consent.is_forced());
        }
        let mut users = self.users.others(self.layers, name)?;
        let is_new_server = self
            .layers
            .library
            .find_saved(name)
            .is_ok_and(|saved| saved.is_none());
        users.retain(|user| {
            self.users
                .may_use_stored_value(self.layers, user, name, key)
                && !(user.is_incidental && is_new_server)
        });
        if !users.is_empty() {
            let users = describe_users(self.layers, &users);
            self.report.info(format!(
                "This `{key}` is kept for this project alone, so that nothing changes for {users}; `--force` changes it for all"
            ));
        }
        Ok(users.is_empty())
    }

    /// Whether a list, or a project's own version, may be using the store's values for the name.
    fn are_values_borrowed(&mut self, name: &str) -> Result<bool> {
        let mut users = self.users.deployments(self.layers, name)?;
        users.retain(|user| user.is_listed && user.owner != Owner::Machine);
        if !users.is_empty() || self.is_listed(ListKind::Machine, name)? {
            return Ok(true);
        }
        for id in self.layers.project_ids() {
            let personal = self.layers.personal_by_id(&id)?;
            if personal.state.accepted.contains_key(name) {
                return Ok(true);
            }
            if let Ok(Some(own)) = personal.library.find(name)
                && !self
                    .layers
                    .secrets_for(&own, Layer::Personal, View::STORE)?
                    .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The stored server is about to go, or to give way to another, which must not get its values.
    /// They stay for the lists and own versions that may be using them. Returns whether there are any.
    pub(super) fn retire_values(&mut self, name: &str) -> Result<bool> {
        let stored = self.layers.library.find(name).ok().flatten();
        let successor = stored
            .map(|stored| destination(&stored))
            .transpose()?
            .map(Grant::Destination);
        let is_borrowed = self.are_values_borrowed(name)?;
        if is_borrowed {
            self.layers
                .secrets
                .withdraw_from_stored(name, successor.as_ref())?;
        } else {
            self.layers.secrets.forget(name)?;
        }
        for id in self.layers.project_ids() {
            let personal = self.layers.personal_by_id(&id)?;
            let has_own_version =
                personal.library.contains(name) || personal.state.accepted.contains_key(name);
            personal
                .secrets
                .withdraw_from_stored(name, successor.as_ref().filter(|_| has_own_version))?;
        }
        Ok(is_borrowed)
    }

    /// Like [`Self::retire_values`], and says which projects lose a value of their own by it.
    pub(super) fn retire_values_aloud(&mut self, name: &str) -> Result<bool> {
        let is_borrowed = self.retire_values(name)?;
        for id in self.layers.project_ids() {
            let personal = self.layers.personal_by_id(&id)?;
            let mut lost: Vec<String> = personal
                .secrets
                .changed_keys(name)
                .into_iter()
                .map(str::to_owned)
                .collect();
            lost.retain(|key| {
                personal
                    .secrets
                    .values(name, key)
                    .is_ok_and(<[_]>::is_empty)
            });
            if let Some(root) = personal.state.checkouts.values().next().cloned()
                && !lost.is_empty()
            {
                let project = self.layers.context.show_from_home(&root);
                self.report.warn(format!(
                    "`{project}` loses its own {} for `{name}`",
                    lost.join(", ")
                ));
            }
        }
        Ok(is_borrowed)
    }

    /// Moves the literal secrets that the TypeScript mcpsmgr kept in a stored definition to the
    /// secrets file. What the server gets stays the same.
    pub(super) fn hide_stored_literals(&mut self, name: &str) -> Result<()> {
        let Ok(Some(mut definition)) = self.layers.library.find(name) else {
            return Ok(());
        };
        let values = take_literals(&mut definition)?;
        if !values.is_empty() {
            self.layers.library.put(definition.clone())?;
            self.give_values(&definition, Layer::Store, &values, Audience::Store)?;
        }
        Ok(())
    }
}

/// Puts references in place of a definition's literal secrets, and returns those by name.
pub fn take_literals(definition: &mut Definition) -> Result<IndexMap<String, String>> {
    let mut values = IndexMap::new();
    let name = &definition.name;
    definition.variants = definition
        .variants
        .map_launches(|launch| credentials::extract(launch, name, &mut values))?;
    Ok(values)
}
