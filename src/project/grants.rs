//! Which stored values a definition gets. A value goes only where the user has let it go.

use anyhow::Result;
use indexmap::IndexMap;

use super::{
    Layer, Layers, ListKind, PersonalPart, StoredSecret, View, destination, recipients, shareable,
    version,
};
use crate::model::{Definition, credentials};
use crate::store::{Grant, Secret, Secrets};

/// A definition of the user's own, with its literal secrets taken out.
struct OwnDefinition {
    definition: Definition,
    literals: IndexMap<String, String>,
}

impl Layers {
    /// The stored values that `definition` may have, were it in `layer`. The personal layer's come first.
    pub fn secrets_for(
        &self,
        definition: &Definition,
        layer: Layer,
        view: View,
    ) -> Result<IndexMap<String, StoredSecret>> {
        let mut found = self.granted_secrets(definition, layer, view)?;
        if view.personal != PersonalPart::Nothing {
            found.retain(|key, stored| {
                stored.layer != Layer::Store || !self.does_without_stored(&definition.name, key)
            });
        }
        Ok(found)
    }

    /// Whether the store's value under `key` is not for this project, whose entries brought their own source for it.
    pub fn does_without_stored(&self, name: &str, key: &str) -> bool {
        let keys = self
            .personal()
            .and_then(|personal| personal.state.not_from_store.get(name));
        keys.is_some_and(|keys| keys.contains(key))
    }

    fn granted_secrets(
        &self,
        definition: &Definition,
        layer: Layer,
        view: View,
    ) -> Result<IndexMap<String, StoredSecret>> {
        let name = &definition.name;
        let mut found = IndexMap::new();
        let references = definition.variants.references()?;
        if references.is_empty() {
            return Ok(found);
        }

        let mut sources = Vec::new();
        if view.personal != PersonalPart::Nothing
            && let Some(personal) = self.personal()
        {
            sources.push((&personal.secrets, Layer::Personal));
        }
        sources.push((&self.secrets, Layer::Store));

        for (secrets, source) in sources {
            let mut keys = secrets.keys(name)?;
            keys.retain(|key| {
                references.contains_key(Secret::variable_of(key)) && !found.contains_key(key)
            });
            keys.retain(|key| *key != Secret::set_aside_key(Secret::variable_of(key)));
            for key in keys {
                let is_hidden = source == Layer::Personal
                    && view.personal == PersonalPart::Shareable
                    && self.is_local_value(name, &key);
                let held_under = if is_hidden {
                    Secret::set_aside_key(&key)
                } else {
                    key.clone()
                };
                if let Some(secret) = self.granted_value(secrets, &held_under, definition, layer)? {
                    found.insert(
                        key,
                        StoredSecret {
                            secret: secret.clone(),
                            layer: source,
                        },
                    );
                }
            }
        }
        if layer == Layer::Store || references.keys().all(|key| found.contains_key(key)) {
            return Ok(found);
        }
        // The TypeScript mcpsmgr kept secrets in the definition itself.
        for (key, value) in self
            .stored_twin(definition)?
            .map(|twin| twin.literals)
            .unwrap_or_default()
        {
            found.entry(key).or_insert(StoredSecret {
                secret: Secret::Value(value),
                layer: Layer::Store,
            });
        }
        Ok(found)
    }

    /// The value in `secrets` that has the most particular of the grants that cover `definition`.
    pub fn granted_value<'s>(
        &self,
        secrets: &'s Secrets,
        key: &str,
        definition: &Definition,
        layer: Layer,
    ) -> Result<Option<&'s Secret>> {
        let name = &definition.name;
        let for_stored = secrets.granted(name, key, &Grant::Stored)?;
        if layer == Layer::Store && for_stored.is_some() {
            return Ok(for_stored);
        }
        let mut value =
            secrets.granted(name, key, &Grant::Destination(destination(definition)?))?;
        if value.is_none() && for_stored.is_some() && self.starts_like_stored(definition)? {
            value = for_stored;
        }
        if value.is_none() && self.was_linked_before_upgrade(definition, layer) {
            value = self.linked_value(secrets, key, definition)?;
        }
        Ok(value)
    }

    /// Whether the store has a server of this name that sends its values where `definition` does.
    pub fn starts_like_stored(&self, definition: &Definition) -> Result<bool> {
        Ok(self.stored_twin(definition)?.is_some())
    }

    fn stored_twin(&self, definition: &Definition) -> Result<Option<OwnDefinition>> {
        let Ok(Some(stored)) = self.library.find(&definition.name) else {
            return Ok(None);
        };
        let mut own = OwnDefinition {
            definition: stored.clone(),
            literals: IndexMap::new(),
        };
        own.definition.variants = stored
            .variants
            .map(|config| credentials::extract(config, &stored.name, &mut own.literals))?;
        let wanted = destination(definition)?;
        let is_twin = destination(&own.definition)? == wanted
            || destination(&shareable(&stored, ListKind::Team, &self.context)?)? == wanted;
        Ok(is_twin.then_some(own))
    }

    fn was_linked_before_upgrade(&self, definition: &Definition, layer: Layer) -> bool {
        let linked = self
            .personal()
            .and_then(|personal| personal.linked_before_upgrade.get(&*definition.name));
        layer == Layer::TEAM && linked.is_some_and(|linked| *linked == version(definition))
    }

    /// Lets `definition` have `secrets` from now on, whatever becomes of the stored server.
    pub fn grant_secrets(
        &mut self,
        secrets: &IndexMap<String, StoredSecret>,
        definition: &Definition,
    ) -> Result<()> {
        if secrets.is_empty() {
            return Ok(());
        }
        let name = &definition.name;
        let grant = Grant::Destination(destination(definition)?);
        for (key, StoredSecret { secret, layer }) in secrets {
            // In the store, the same destination may have another project's value.
            let is_taken = *layer == Layer::Store
                && self
                    .secrets
                    .granted(name, key, &grant)?
                    .is_some_and(|other| other != secret);
            if is_taken && self.checkout().is_some() {
                self.personal_mut()?.secrets.put(
                    name,
                    key,
                    secret,
                    std::slice::from_ref(&grant),
                )?;
                continue;
            }
            let holder = self.secrets_mut(*layer)?;
            if !is_taken
                && holder
                    .values(name, key)?
                    .iter()
                    .any(|value| value.secret == *secret)
            {
                holder.put(name, key, secret, std::slice::from_ref(&grant))?;
            }
        }
        Ok(())
    }

    /// The grants that a value needs so that `definition`, which is in `layer`, gets it.
    pub fn grants_for(&self, definition: &Definition, layer: Layer) -> Result<Vec<Grant>> {
        let mut grants = Vec::new();
        if layer == Layer::Store || self.starts_like_stored(definition)? {
            grants.push(Grant::Stored);
        }
        if layer != Layer::Store {
            grants.push(Grant::Destination(destination(definition)?));
        }
        Ok(grants)
    }

    /// The grants of every version that starts exactly as `definition` does.
    pub fn grants_like(&self, definition: &Definition, layer: Layer) -> Result<Vec<Grant>> {
        let mut grants = self.grants_for(definition, layer)?;
        if grants.contains(&Grant::Stored)
            && let Ok(Some(stored)) = self.library.find(&definition.name)
        {
            grants.push(Grant::Destination(destination(&stored)?));
            for kind in [ListKind::Team, ListKind::Machine] {
                let listed = shareable(&stored, kind, &self.context)?;
                grants.push(Grant::Destination(destination(&listed)?));
            }
        }
        Ok(grants)
    }

    /// Version 0.5.0 let a linked project have whatever value the stored server had, even after another
    /// program had taken that one's name. The project gets it only for the programs and hosts that it
    /// was given for.
    fn linked_value<'s>(
        &self,
        secrets: &'s Secrets,
        key: &str,
        definition: &Definition,
    ) -> Result<Option<&'s Secret>> {
        let name = &definition.name;
        let as_listed = recipients(definition)?;
        let mut with_folders_filled = as_listed.clone();
        for recipient in &mut with_folders_filled {
            *recipient = recipient
                .replace(
                    "${workspaceFolder}",
                    &self.context.project.to_string_lossy(),
                )
                .replace("${userHome}", &self.context.home.to_string_lossy());
        }
        for value in secrets.values(name, key)? {
            for grant in &value.grants {
                let allowed = match grant {
                    Grant::Linked => self.saved_recipients(name)?,
                    Grant::LinkedTo(allowed) => allowed.clone(),
                    Grant::Stored | Grant::Destination(_) => continue,
                };
                let is_allowed =
                    |recipients: &[String]| recipients.iter().all(|one| allowed.contains(one));
                if is_allowed(&with_folders_filled) || is_allowed(&as_listed) {
                    return Ok(Some(&value.secret));
                }
            }
        }
        Ok(None)
    }

    /// The programs and hosts of the stored server, as it is on the disk.
    fn saved_recipients(&self, name: &str) -> Result<Vec<String>> {
        match self.library.find_saved(name) {
            Ok(Some(stored)) => recipients(&stored),
            _ => Ok(Vec::new()),
        }
    }

    /// Keeps each [`Grant::Linked`] to what it means now, for the stored servers that are about to change.
    pub(super) fn settle_linked_grants(&mut self) -> Result<()> {
        let names: Vec<_> = self.library.changes().keys().cloned().collect();
        for name in names {
            let saved = self.library.find_saved(&name).ok().flatten();
            if saved.is_none_or(|saved| {
                saved
                    .variants
                    .references()
                    .is_ok_and(|names| names.is_empty())
            }) {
                continue;
            }
            let keys = self.secrets.keys_granted(&name, &Grant::Linked)?;
            if keys.is_empty() {
                continue;
            }
            let settled = Grant::LinkedTo(self.saved_recipients(&name)?);
            for key in keys {
                self.secrets
                    .extend_grant(&name, &key, &Grant::Linked, &settled)?;
            }
            self.secrets.revoke(&name, &Grant::Linked)?;
        }
        Ok(())
    }
}
