//! Deciding which layer a secret goes to.

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use super::Workspace;
use super::users::describe_users;

use crate::deploy::Note;
use crate::model::{Definition, credentials};
use crate::project::{Layer, View};
use crate::store::Secret;

/// Linux hands a program no variable or argument of more than 128 KB.
pub const MAX_SECRET_BYTES: usize = 100_000;

/// Whom a value is meant for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    /// This user in this project. The files that others get must not show it.
    Local,
    /// This project alone.
    Own,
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
            if self
                .layers
                .secrets
                .values(&definition.name, key)?
                .is_empty()
            {
                self.mention_moved_value(definition, key);
            }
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

    /// Says that a value was taken for a secret. One that the source asked for as a secret is no news.
    pub(super) fn mention_moved_value(&mut self, definition: &Definition, key: &str) {
        if definition.declares_secret(key) {
            return;
        }
        self.report.note(moved_note(&definition.name, key));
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
        ensure!(
            secret
                .value()
                .is_none_or(|value| value.len() <= MAX_SECRET_BYTES),
            "`{key}` is larger than the limit of {} KB, and could not be handed to a server",
            MAX_SECRET_BYTES / 1000
        );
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
        self.mark_value(name, key, audience)?;

        let goes_to_store = match audience {
            Audience::Local | Audience::Own => false,
            Audience::Store => true,
            // With `--force`, the project's own value is to become every project's.
            Audience::Project if own_value == Some(&secret) && !self.consent.is_forced() => {
                return Ok(Layer::Personal);
            }
            Audience::Project if self.layers.does_without_stored(name, key) => false,
            Audience::Project if in_store.as_ref() == Some(&secret) => true,
            Audience::Project => self.suits_store(definition, layer, key, own_value.is_some())?,
        };
        if goes_to_store && audience == Audience::Project && own_value.is_some() {
            self.layers.personal_mut()?.secrets.remove(name, key)?;
        }

        let grants = self.layers.grants_for(definition, layer)?;
        let equivalent = self.layers.grants_like(definition, layer)?;
        let (holder, replaced) = if goes_to_store {
            (Layer::Store, in_store.as_ref())
        } else {
            (Layer::Personal, own_value)
        };
        let secrets = self.layers.secrets_mut(holder)?;
        // A version that starts otherwise keeps the old value, since the new one may be for another host.
        if let Some(old) = replaced {
            secrets.replace(name, key, old, &secret, &equivalent)?;
            if let Some(value) = old.value() {
                self.txn.erase(value);
            }
        }
        secrets.put(name, key, &secret, &grants)?;
        Ok(holder)
    }

    /// Notes whether the project's files may count on the value that is about to be given.
    fn mark_value(&mut self, name: &str, key: &str, audience: Audience) -> Result<()> {
        match audience {
            Audience::Local => self.layers.personal_mut()?.mark_local_value(name, key),
            Audience::Project if self.layers.is_marked_local(name) => {
                self.layers.personal_mut()?.unmark_local_value(name, key)
            }
            Audience::Project | Audience::Own | Audience::Store => Ok(()),
        }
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

/// What the user is told of a value that was taken for a secret.
pub(super) fn moved_note(name: &str, key: &str) -> Note {
    Note::Info(format!(
        "The value of `{key}` moved to the secrets file; if it is no secret, run `mcpsmgr edit {name} --plain {key}`"
    ))
}

/// Puts references in place of a definition's literal secrets, and returns those by name.
pub fn take_literals(definition: &mut Definition) -> Result<IndexMap<String, String>> {
    let mut values = IndexMap::new();
    let name = &definition.name;
    definition.variants = definition
        .variants
        .map(|config| credentials::extract(config, name, &mut values))?;
    Ok(values)
}
