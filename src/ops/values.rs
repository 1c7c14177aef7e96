//! Deciding which layer a secret goes to, and what becomes of secrets when their server is replaced.

use anyhow::Result;
use indexmap::IndexMap;

use super::Workspace;
use super::users::{describe_users, may_use_stored_value, other_users, uses_stored_definition};
use crate::deploy::{Owner, deployments};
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
        let goes_to_store = match audience {
            Audience::Local => false,
            Audience::Store => true,
            Audience::Project => {
                let in_effect = self
                    .layers
                    .secrets_for(definition, layer, View::PROJECT)?
                    .shift_remove(key);
                // With `--force`, the project's own value is to become every project's.
                if let Some(in_effect) = &in_effect
                    && in_effect.secret == secret
                    && (in_effect.layer == Layer::Store || !self.consent.is_forced())
                {
                    return Ok(in_effect.layer);
                }
                let has_own_value =
                    in_effect.is_some_and(|in_effect| in_effect.layer == Layer::Personal);
                let goes_to_store =
                    self.suits_store(definition, layer, key, &secret, has_own_value)?;
                if goes_to_store && has_own_value {
                    self.layers
                        .personal_mut()?
                        .secrets
                        .remove(&definition.name, key)?;
                }
                goes_to_store
            }
        };
        if goes_to_store {
            self.give_to_store(definition, layer, key, secret)?;
            return Ok(Layer::Store);
        }
        let mut grants = Vec::new();
        if layer != Layer::TEAM || self.layers.starts_like_stored(definition)? {
            grants.push(Grant::Own);
        }
        if layer == Layer::TEAM {
            grants.push(Grant::Destination(destination(definition)?));
        }
        self.layers
            .personal_mut()?
            .secrets
            .put(&definition.name, key, secret, grants)?;
        Ok(Layer::Personal)
    }

    /// Whether a value that was given in this project can go to the store without surprising anyone.
    fn suits_store(
        &mut self,
        definition: &Definition,
        layer: Layer,
        key: &str,
        secret: &Secret,
        has_own_value: bool,
    ) -> Result<bool> {
        let name = &definition.name;
        let stored = self.layers.secrets.get(name, key)?;
        if self.layers.checkout().is_none() || stored == Some(secret) {
            return Ok(true);
        }
        let belongs_to_another_definition = stored.is_some()
            && layer != Layer::Store
            && !self
                .layers
                .secrets_for(definition, layer, View::STORE)?
                .contains_key(key);
        if layer == Layer::Personal || belongs_to_another_definition {
            return Ok(false);
        }
        if self.consent.is_forced() {
            return Ok(true);
        }
        if has_own_value {
            return Ok(false);
        }
        let mut users = other_users(self.layers, name)?;
        let is_new_server = self
            .layers
            .library
            .find_saved(name)
            .is_ok_and(|saved| saved.is_none());
        users.retain(|user| {
            may_use_stored_value(self.layers, user, key) && !(user.is_incidental && is_new_server)
        });
        if !users.is_empty() {
            let users = describe_users(self.layers, &users);
            self.report.info(format!(
                "This `{key}` is kept for this project alone, and `{name}` stays as it is for {users}; `--force` changes it for all"
            ));
        }
        Ok(users.is_empty())
    }

    fn give_to_store(
        &mut self,
        definition: &Definition,
        layer: Layer,
        key: &str,
        secret: Secret,
    ) -> Result<()> {
        let name = &definition.name;
        let is_stored_server = matches!(layer, Layer::Store | Layer::List(ListKind::Machine))
            || self.layers.starts_like_stored(definition)?;
        let grant = if is_stored_server {
            Grant::Own
        } else {
            Grant::Destination(destination(definition)?)
        };
        let grants = match self.layers.secrets.get(name, key)? {
            None => Vec::new(),
            // A new value for the same definition reaches all that had the old one.
            Some(old)
                if *old == secret
                    || self
                        .layers
                        .secrets_for(definition, layer, View::STORE)?
                        .contains_key(key) =>
            {
                self.layers.secrets.grants(name, key)?.to_vec()
            }
            Some(_) => {
                self.hand_over(name, key)?;
                Vec::new()
            }
        };
        self.layers.secrets.put(name, key, secret, grants)?;
        self.layers.secrets.grant(name, key, grant)
    }

    /// The store's value under `key` is another definition's, and has to make room. Each project that
    /// may be using it gets it as its own.
    fn hand_over(&mut self, name: &str, key: &str) -> Result<()> {
        let Some(secret) = self.layers.secrets.get(name, key)?.cloned() else {
            return Ok(());
        };
        let mut grants = self.layers.secrets.grants(name, key)?.to_vec();
        grants.retain(|grant| *grant != Grant::Own);
        for deployment in deployments(self.layers, Some(name))? {
            if let Owner::Project(id) = &deployment.owner
                && !grants.is_empty()
                && !uses_stored_definition(self.layers, &deployment)
            {
                let secrets = &mut self.layers.personal_by_id(id)?.secrets;
                if secrets.get(name, key)?.is_none() {
                    secrets.put(name, key, secret.clone(), grants.clone())?;
                }
            }
        }
        Ok(())
    }

    /// The stored server is about to go, or to give way to another, which must not get its values.
    /// Those that a list or a project's own version also has stay for them. Returns whether any might.
    pub(super) fn retire_values(&mut self, name: &str) -> Result<bool> {
        let mut is_still_wanted = self
            .layers
            .list(ListKind::Machine)?
            .is_some_and(|list| list.servers.contains_key(name));
        for deployment in deployments(self.layers, Some(name))? {
            is_still_wanted |= !uses_stored_definition(self.layers, &deployment);
        }
        if is_still_wanted {
            if let Ok(Some(stored)) = self.layers.find(name, View::STORE) {
                self.layers
                    .grant_secrets(&stored.secrets, &stored.definition)?;
            }
            self.layers.secrets.disown(name)?;
        } else {
            self.layers.secrets.forget(name)?;
        }
        for id in self.layers.project_ids() {
            let personal = self.layers.personal_by_id(&id)?;
            if !personal.library.contains(name) {
                personal.secrets.disown(name)?;
            }
        }
        Ok(is_still_wanted)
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
