//! Putting a server into `mcpsmgr.toml`.

use anyhow::Result;

use super::Workspace;
use crate::error::advise;
use crate::model::Definition;
use crate::packages::launch_digest;
use crate::project::{Layer, ListKind, View, machine_paths_in, shareable};

impl Workspace<'_, '_> {
    /// Makes the list hold `definition`, which is in `layer`, with the values that it has there. The
    /// server's agents stay as they are. The user asked for this, so it counts as accepted.
    pub(super) fn put_in_list(
        &mut self,
        kind: ListKind,
        definition: &Definition,
        layer: Layer,
    ) -> Result<()> {
        let name = &definition.name;
        if definition.is_plugin() {
            return Err(advise(
                format!(
                    "`{name}` is a plugin in your store, which {} cannot carry",
                    kind.label()
                ),
                "Deploy it for yourself alone, with `--local`",
            ));
        }
        let mut shared = shareable(definition, kind, &self.layers.context)?;
        if layer == Layer::Store {
            self.hide_stored_literals(name)?;
        }
        let cleaned = self
            .layers
            .library
            .find(name)
            .ok()
            .flatten()
            .filter(|_| layer == Layer::Store);
        let holder = cleaned.as_ref().unwrap_or(definition);
        let own_secrets = self
            .layers
            .secrets_for(holder, layer, View::of(kind.scope()))?;
        // What the user keeps with `--local` is no reason to ask the team for it.
        let secrets = match kind {
            ListKind::Team => self.layers.secrets_for(holder, layer, View::SHARED)?,
            ListKind::Machine => own_secrets.clone(),
        };
        self.layers.grant_secrets(&secrets, &shared)?;
        self.layers.grant_secrets(&own_secrets, &shared)?;
        for launch in shared.variants.launches()? {
            if let Some(path) = machine_paths_in(&launch, &self.layers.context).first() {
                self.report.warn(format!(
                    "`{name}` has the path `{path}`, which other machines will not have"
                ));
            }
        }

        let Some(list) = self.layers.list_mut(kind)? else {
            return Ok(());
        };
        let earlier = list.servers.get(&**name);
        let mut declared: Vec<String> = shared.variants.references()?.into_keys().collect();
        declared.retain(|key| {
            secrets.contains_key(key) || earlier.is_some_and(|listed| listed.secrets.contains(key))
        });
        shared.description = match layer {
            Layer::List(_)
                if definition
                    .origin
                    .as_ref()
                    .is_none_or(|origin| origin.description != definition.description) =>
            {
                definition.description.clone()
            }
            _ => earlier.and_then(|listed| listed.definition.description.clone()),
        };
        let is_new = earlier.is_none();
        list.put(shared.clone(), declared)?;
        if kind == ListKind::Team {
            self.layers.accept(name)?;
            self.bring_pin(definition, layer, &shared, is_new)?;
        }
        Ok(())
    }

    /// A locked server stays locked when it goes from `layer` into the team's list, as `shared`.
    fn bring_pin(
        &mut self,
        definition: &Definition,
        layer: Layer,
        shared: &Definition,
        is_new: bool,
    ) -> Result<()> {
        let name = &definition.name;
        if is_new && !self.layers.is_pin_accepted(name)? {
            // The lock came with a pin for a server that the list did not have.
            self.layers.set_pin(name, Layer::TEAM, None)?;
        }
        let team_pin = self.layers.own_pin(name, Layer::TEAM)?;
        let needs_pin = team_pin.map_or(is_new, |pin| pin.is_stale_for(shared));
        if !needs_pin
            || layer == Layer::TEAM
            || !self.layers.require_list(ListKind::Team)?.has_lock()?
        {
            return Ok(());
        }
        let server = self
            .layers
            .complete(definition.clone(), layer, View::PROJECT)?;
        if let Some(own) = server
            .pin
            .filter(|own| own.layer != Layer::TEAM && own.pin.covers(shared))
            && let Some(mut whole) = self.layers.whole_pin(name, own.layer)?
        {
            if whole.pin.has_tools_of(definition) {
                whole.pin.tools_of = Some(launch_digest(shared));
            }
            self.layers.set_pin(name, Layer::TEAM, Some(whole))?;
        }
        Ok(())
    }

    /// Notes in the lock the paths of one machine that an imported server has. The project had them
    /// before it had a list, so `sync --check` only warns of those.
    pub(super) fn excuse_imported_paths(&mut self, kind: ListKind, name: &str) -> Result<()> {
        let context = self.layers.context.clone();
        let (ListKind::Team, Some(list)) = (kind, self.layers.list_mut(kind)?) else {
            return Ok(());
        };
        let Some(listed) = list.servers.get(name) else {
            return Ok(());
        };
        for launch in listed.definition.variants.launches()? {
            for path in machine_paths_in(&launch, &context) {
                if let Some(lock) = list.lock_mut()? {
                    lock.servers
                        .entry(name.to_owned())
                        .or_default()
                        .excuse(path);
                }
            }
        }
        Ok(())
    }

    pub(super) fn has_list(&self, kind: ListKind) -> Result<bool> {
        Ok(self.layers.list(kind)?.is_some())
    }

    pub(super) fn is_listed(&self, kind: ListKind, name: &str) -> Result<bool> {
        Ok(self
            .layers
            .list(kind)?
            .is_some_and(|list| list.servers.contains_key(name)))
    }
}
