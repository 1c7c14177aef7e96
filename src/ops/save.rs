//! Deciding which layer a definition goes to.
//!
//! The first definition of a name goes to the store. A different one replaces it only if nothing
//! else uses it; otherwise it is kept for the project that it was given in.

use anyhow::Result;
use indexmap::IndexMap;

use super::merge::merge;
use super::users::{User, describe_users};
use super::values::{Audience, take_literals};
use super::{Amendments, Workspace};
use crate::agent::GATEWAY_ENTRY;
use crate::deploy::{Action, Change, Owner, Reason};
use crate::error::advise;
use crate::model::{Definition, credentials};
use crate::project::{Layer, Link, ListKind, Server, View, redirects};
use crate::source::bind::Bound;
use crate::source::successors::have_same_source;
use crate::store::{Bundles, Secret};

/// Whom a definition is meant for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SaveFor {
    /// The store, whoever uses it. The command is about the store.
    Store,
    /// A machine-wide file. That follows the store, which must not change for other projects unasked.
    MachineWide,
    /// This project's files.
    Project,
    /// This user in this project.
    Local,
}

impl SaveFor {
    /// The view in which a name is looked up for this purpose.
    pub fn view(self) -> View {
        match self {
            Self::Store => View::STORE,
            Self::MachineWide => View::MACHINE,
            Self::Project | Self::Local => View::PROJECT,
        }
    }
}

/// How a new definition relates to the one that has its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lineage {
    Unrelated,
    /// The same source gives it now.
    SameSource,
    /// The user made it from that one.
    Derived,
}

/// A definition on its way to a layer, without literal secrets.
pub(super) struct Incoming {
    pub definition: Definition,
    /// The secrets that come with it, by key.
    pub values: IndexMap<String, String>,
    pub lineage: Lineage,
}

/// A definition and where it is. One that is bound for a list is not in it yet.
pub(super) struct Saved {
    pub definition: Definition,
    pub layer: Layer,
}

impl Incoming {
    /// The server as it is, before the user's changes.
    pub fn unchanged(server: &Server) -> Self {
        Self {
            definition: server.definition.clone(),
            values: IndexMap::new(),
            lineage: Lineage::Derived,
        }
    }

    /// What the user has made of a server. The values that it holds are taken out.
    pub fn derived(mut definition: Definition) -> Result<Self> {
        Ok(Self {
            values: take_literals(&mut definition)?,
            definition,
            lineage: Lineage::Derived,
        })
    }
}

impl Workspace<'_, '_> {
    /// Saves the servers that a source gave, and returns those that were not blocked.
    pub(super) fn save_bound(
        &mut self,
        bound: &Bound,
        amendments: &Amendments,
        save_for: SaveFor,
    ) -> Result<Vec<Saved>> {
        let mut saved = Vec::new();
        for (fresh, values) in bound.resolution.servers.iter().zip(&bound.secrets) {
            let fresh = self.with_bundle(fresh, bound)?;
            let current = self.current_for(&fresh, save_for)?;
            let mut incoming =
                self.continued(current.as_ref(), fresh, values, !self.consent.is_forced())?;
            // A value that is in effect here already may still be meant for the store.
            for (key, value) in values.iter().filter(|(key, _)| bound.given.contains(key)) {
                incoming.values.insert(key.clone(), value.clone());
            }
            if !amendments.is_empty() {
                amendments.apply(&mut incoming, current.as_ref())?;
            }
            saved.extend(self.save(current.as_ref(), incoming, save_for)?);
        }
        let stored = saved.iter().filter(|saved| saved.layer == Layer::Store);
        self.record_bundle(
            bound,
            stored
                .map(|saved| saved.definition.name.to_string())
                .collect(),
        )?;
        Ok(saved)
    }

    pub(super) fn with_bundle(&self, fresh: &Definition, bound: &Bound) -> Result<Definition> {
        let mut definition = fresh.clone();
        if let Some(repo) = &bound.resolution.repo {
            let url = repo.url();
            let known_id = self
                .layers
                .store
                .bundles()?
                .find(&url)
                .map(|(id, _)| id.clone());
            definition.bundle_id = Some(known_id.unwrap_or_else(|| Bundles::id_for(&url)));
            definition.repo_name = Some(repo.basename().to_owned());
        }
        Ok(definition)
    }

    /// Notes which repository the stored `members` came from, if any.
    pub(super) fn record_bundle(&mut self, bound: &Bound, mut members: Vec<String>) -> Result<()> {
        let resolution = &bound.resolution;
        // A stored server that a source of another kind merely equals stays in its bundle.
        members.retain(|name| {
            let stored = self.layers.library.find(name).ok().flatten();
            stored.is_some_and(|stored| stored.bundle_id.is_some() == resolution.repo.is_some())
        });
        if members.is_empty() {
            return Ok(());
        }
        self.layers
            .store
            .change_bundles(self.txn, |bundles| match &resolution.repo {
                Some(repo) => _ = bundles.record(&repo.url(), &members, &resolution.instructions),
                None => bundles.release(&members, None),
            })
    }

    /// The server that has the name now. One that cannot be read gives way only to `--force`.
    pub(super) fn current_for(
        &mut self,
        fresh: &Definition,
        save_for: SaveFor,
    ) -> Result<Option<Server>> {
        match self
            .layers
            .find(&fresh.name, self.view_for(&fresh.name, save_for)?)
        {
            Ok(Some(server)) => self.layers.with_origin(server).map(Some),
            Ok(None) if *fresh.name == *GATEWAY_ENTRY => Err(advise(
                format!("`{GATEWAY_ENTRY}` is the name of the gateway's own entry"),
                "Give the server another `--name`",
            )),
            Ok(None) => Ok(None),
            Err(_)
                if self.consent.is_forced() && self.layers.library.find(&fresh.name).is_err() =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// What a source's server comes to beside `current`. With `keeps_edits`, one from the same source
    /// is merged with it, and does not replace it.
    pub(super) fn continued(
        &mut self,
        current: Option<&Server>,
        fresh: Definition,
        values: &IndexMap<String, String>,
        keeps_edits: bool,
    ) -> Result<Incoming> {
        let mut incoming = Incoming {
            definition: fresh,
            values: values.clone(),
            lineage: Lineage::Unrelated,
        };
        let Some(current) = current.filter(|current| {
            current.is_accepted && have_same_source(&current.definition, &incoming.definition)
        }) else {
            return Ok(incoming);
        };
        incoming.lineage = Lineage::SameSource;
        incoming
            .values
            .retain(|key, value| current.secret(key).and_then(Secret::value) != Some(value));
        if keeps_edits {
            let mut cleaned = current.definition.clone();
            for (key, value) in take_literals(&mut cleaned)? {
                incoming.values.entry(key).or_insert(value);
            }
            let merged = merge(&cleaned, &incoming.definition)?;
            if !merged.kept_edits.is_empty() {
                self.report.info(format!(
                    "`{}` keeps your edit of {}",
                    cleaned.name,
                    merged.kept_edits.join(", ")
                ));
            }
            incoming.definition = merged.definition;
            let references = incoming.definition.variants.references()?;
            incoming
                .values
                .retain(|key, _| references.contains_key(key));
        }
        Ok(incoming)
    }

    /// Puts a definition in the layer that suits `save_for`. Returns `None` if that is blocked.
    pub(super) fn save(
        &mut self,
        current: Option<&Server>,
        incoming: Incoming,
        save_for: SaveFor,
    ) -> Result<Option<Saved>> {
        let name = incoming.definition.name.to_string();
        self.report
            .secrets
            .extend(incoming.values.values().cloned());
        let stored = self.layers.library.find(&name).ok().flatten();
        let stands_in = self.layers.local_version_stands_in(&name)?;
        let layer = self.choose_layer(current, stored.as_ref(), &incoming, save_for)?;
        let replaced = match layer {
            Layer::Store => stored.as_ref(),
            _ => current.map(|current| &current.definition),
        };
        if let Some(reason) = self.obstacle(current, replaced, &incoming, layer, save_for)? {
            let shown = replaced.or(current.map(|current| &current.definition));
            self.block(reason, layer, shown, &incoming.definition)?;
            return Ok(None);
        }

        let Incoming {
            mut definition,
            values,
            lineage,
        } = incoming;
        if let Some(current) = current
            && (current.layer != Layer::Store || layer != Layer::Store)
        {
            // The project's own values stay with its server for as long as that is the same program.
            let mut kept = current.secrets.clone();
            kept.retain(|key, stored| stored.layer == Layer::Personal || !values.contains_key(key));
            if lineage == Lineage::Unrelated {
                let is_same_program =
                    current.is_accepted && !redirects(&definition, &current.definition)?;
                kept.retain(|_, stored| is_same_program && stored.layer == Layer::Personal);
            }
            self.layers.grant_secrets(&kept, &definition)?;
        }
        match layer {
            Layer::Store => {
                definition = self.put_in_store(stored, definition, &values, lineage, save_for)?
            }
            Layer::Personal => self.put_in_personal(definition.clone(), save_for)?,
            Layer::List(_) => {}
        }
        if save_for == SaveFor::Project
            && layer != Layer::Personal
            && current.is_some_and(|current| current.layer == Layer::Personal)
        {
            let personal = self.layers.personal_mut()?;
            let library = if stands_in {
                &mut personal.set_aside
            } else {
                &mut personal.library
            };
            library.remove(&definition.name);
        }
        let audience = match save_for {
            SaveFor::Store => Audience::Store,
            SaveFor::MachineWide => self.machine_wide_audience(&definition, layer, &values)?,
            SaveFor::Project => Audience::Project,
            SaveFor::Local => Audience::Local,
        };
        self.give_values(&definition, layer, &values, audience)?;
        Ok(Some(Saved { definition, layer }))
    }

    /// `current` is what the name means to the command, and `stored` is the store's definition of it.
    fn choose_layer(
        &mut self,
        current: Option<&Server>,
        stored: Option<&Definition>,
        incoming: &Incoming,
        save_for: SaveFor,
    ) -> Result<Layer> {
        let name = &incoming.definition.name;
        let essence = incoming.definition.essence();
        let unchanged = current
            .filter(|current| current.is_accepted && current.definition.essence() == essence);
        let is_stored_already = stored.is_some_and(|stored| stored.essence() == essence);
        let own_layer = match save_for {
            SaveFor::Store => return Ok(Layer::Store),
            SaveFor::MachineWide if !is_stored_already && unchanged.is_some() => {
                return Ok(Layer::List(ListKind::Machine));
            }
            SaveFor::MachineWide => return Ok(Layer::Store),
            SaveFor::Local => return Ok(unchanged.map_or(Layer::Personal, |current| current.layer)),
            SaveFor::Project if self.has_list(ListKind::Team)? => Layer::TEAM,
            SaveFor::Project => Layer::Personal,
        };
        // The first definition of a name goes to the store.
        if is_stored_already || current.is_none() {
            return Ok(Layer::Store);
        }
        // Only the project has the name. What the user brings anew is stored too, and an edit is not.
        if stored.is_none() && !self.layers.library.contains(name) {
            let is_new_to_user = incoming.lineage == Lineage::Unrelated && unchanged.is_none();
            return Ok(if is_new_to_user && own_layer == Layer::TEAM {
                Layer::Store
            } else {
                own_layer
            });
        }
        if self.consent.is_forced() && (incoming.lineage != Lineage::Derived || unchanged.is_none())
        {
            return Ok(Layer::Store);
        }
        // A project that has gone its own way stays on it.
        let follows_store = match current.map(|current| current.layer) {
            Some(Layer::TEAM) => self.layers.link(name, ListKind::Team)? == Link::Same,
            layer => layer == Some(Layer::Store),
        };
        if unchanged.is_some() || !follows_store {
            return Ok(own_layer);
        }
        let users = self.users_of_stored(name, save_for)?;
        if users.is_empty() {
            return Ok(Layer::Store);
        }
        let users = describe_users(self.layers, &users);
        self.report.info(format!(
            "This `{name}` is kept for this project alone, and the stored one stays as it is for {users}; `--force` replaces that"
        ));
        Ok(own_layer)
    }

    /// The other places that follow the stored definition, or that list it.
    fn users_of_stored(&self, name: &str, save_for: SaveFor) -> Result<Vec<User>> {
        let mut users = self.users.others(self.layers, name)?;
        users.retain(|user| {
            (user.follows_store || user.lists_stored)
                && (save_for != SaveFor::MachineWide || user.owner != Owner::Machine)
        });
        Ok(users)
    }

    /// A machine-wide file has no layer of its own to keep a value in.
    fn machine_wide_audience(
        &self,
        definition: &Definition,
        layer: Layer,
        values: &IndexMap<String, String>,
    ) -> Result<Audience> {
        let name = &definition.name;
        let in_effect = self.layers.secrets_for(definition, layer, View::STORE)?;
        for (key, value) in values.iter().filter(|_| !self.consent.is_forced()) {
            if in_effect
                .get(key)
                .is_some_and(|stored| stored.secret.value() == Some(value))
            {
                continue;
            }
            let mut users = self.users.others(self.layers, name)?;
            users.retain(|user| {
                user.owner != Owner::Machine
                    && !user.is_incidental
                    && self
                        .users
                        .may_use_stored_value(self.layers, user, name, key)
            });
            users.retain(|user| in_effect.contains_key(key) || user.follows_store);
            if !users.is_empty() {
                return Err(advise(
                    format!(
                        "a machine-wide `{name}` takes `{key}` from the store, and so does {}",
                        describe_users(self.layers, &users)
                    ),
                    "Use another `--name`, or change the value for all of them with `--force`",
                ));
            }
        }
        Ok(Audience::Store)
    }

    /// Why the definition may not take the place of `replaced` without the user's word.
    fn obstacle(
        &self,
        current: Option<&Server>,
        replaced: Option<&Definition>,
        incoming: &Incoming,
        layer: Layer,
        save_for: SaveFor,
    ) -> Result<Option<Reason>> {
        let name = &incoming.definition.name;
        let path = self.layers.path_in(layer, name)?;
        if self.consent.confirms(&path, name) {
            return Ok(None);
        }
        if let Some(current) = current
            && self.would_redirect_secrets(current, incoming)?
        {
            return Ok(Some(Reason::RedirectsSecrets));
        }
        let essence = incoming.definition.essence();
        let changes_store =
            layer == Layer::Store && replaced.is_some_and(|stored| stored.essence() != essence);
        if changes_store && save_for == SaveFor::MachineWide {
            let users = self.users_of_stored(name, save_for)?;
            if !users.is_empty() {
                return Ok(Some(Reason::UsedElsewhere(describe_users(
                    self.layers,
                    &users,
                ))));
            }
        }
        if incoming.lineage != Lineage::Unrelated || self.consent.allows_named(&path, name) {
            return Ok(None);
        }
        // From here on, another server takes the place of one that the user may still want.
        let changes_project =
            match current.filter(|current| current.definition.essence() != essence) {
                Some(current) if save_for == SaveFor::Local => current.layer == Layer::Personal,
                Some(current) if current.layer != Layer::Store => true,
                Some(_) => self
                    .users
                    .deployments(self.layers, name)?
                    .iter()
                    .any(|deployment| deployment.is_here(self.layers)),
                None => false,
            };
        let changes_value = save_for == SaveFor::Store
            && current.is_some_and(|current| {
                let mut values = incoming.values.iter();
                values.any(|(key, value)| {
                    current
                        .secret(key)
                        .is_some_and(|held| held.value() != Some(value))
                })
            });
        Ok((changes_store || changes_project || changes_value)
            .then_some(Reason::DifferentDefinition))
    }

    /// A source can be taken over, so its word is not enough to send the user's secrets somewhere new.
    pub(super) fn would_redirect_secrets(
        &self,
        current: &Server,
        incoming: &Incoming,
    ) -> Result<bool> {
        if incoming.lineage != Lineage::SameSource
            || !redirects(&incoming.definition, &current.definition)?
        {
            return Ok(false);
        }
        let mut holds_secrets = !current.secrets.is_empty()
            || credentials::has_literal_in_any(&current.definition.variants)?;
        if current.layer == Layer::Store {
            for id in self.layers.project_ids() {
                let secrets = crate::store::Secrets::new(&self.layers.personal_dir(&id));
                holds_secrets |= !secrets.keys(current.name())?.is_empty();
            }
        }
        Ok(holds_secrets)
    }

    /// Reports that `after` did not take the place of `before`.
    pub(super) fn block(
        &mut self,
        reason: Reason,
        layer: Layer,
        before: Option<&Definition>,
        after: &Definition,
    ) -> Result<()> {
        for config in before
            .map(|before| before.variants.all())
            .transpose()?
            .unwrap_or_default()
        {
            self.report.secrets.extend(credentials::literals(&config));
        }
        let path = self.layers.path_in(layer, &after.name)?;
        let change = Change::in_layer(
            layer,
            &after.name,
            path,
            before.map(Definition::essence),
            Some(after.essence()),
        );
        self.report.changes.push(Change {
            action: Action::Blocked(reason),
            ..change
        });
        Ok(())
    }

    /// Reports that a server in `layer` was looked at. What changes in it is added later.
    pub(super) fn mention(&mut self, layer: Layer, name: &str) -> Result<()> {
        let change = Change::in_layer(layer, name, self.layers.path_in(layer, name)?, None, None);
        self.report.changes.push(change);
        Ok(())
    }

    /// Returns the definition that the store then has.
    fn put_in_store(
        &mut self,
        stored: Option<Definition>,
        definition: Definition,
        values: &IndexMap<String, String>,
        lineage: Lineage,
        save_for: SaveFor,
    ) -> Result<Definition> {
        self.layers
            .store
            .keep_despite_kits(self.txn, &definition.name)?;
        if let Some(stored) = stored {
            let is_same_without_source =
                stored.essence() == definition.essence() && definition.source().is_none();
            if stored == definition || is_same_without_source {
                return Ok(stored);
            }
            if redirects(&definition, &stored)? {
                if lineage != Lineage::SameSource {
                    self.keep_stored_for_own_values(&stored, save_for == SaveFor::Project)?;
                }
                if lineage != Lineage::Derived && !have_same_source(&stored, &definition) {
                    self.retire_replaced_values(&definition.name, values)?;
                }
            }
        }
        self.layers.library.put(definition.clone())?;
        Ok(definition)
    }

    fn put_in_personal(&mut self, definition: Definition, save_for: SaveFor) -> Result<()> {
        let name = &definition.name;
        let is_for_shared_version = self.view_for(name, save_for)? == View::SHARED;
        let personal = self.layers.personal_mut()?;
        if is_for_shared_version {
            return personal.set_aside.put(definition);
        }
        if personal.library.find(name).ok().flatten().as_ref() == Some(&definition) {
            return Ok(());
        }
        if save_for == SaveFor::Local {
            return personal.put_local_version(definition);
        }
        personal.library.put(definition)
    }

    /// The view in which a command finds the server that it changes. A command without `--local` is
    /// about the version that the project's files have, or may have.
    pub(super) fn view_for(&self, name: &str, save_for: SaveFor) -> Result<View> {
        if save_for == SaveFor::Project && self.layers.local_version_stands_in(name)? {
            return Ok(View::SHARED);
        }
        Ok(save_for.view())
    }
}
