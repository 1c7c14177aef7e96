//! Changing a server that exists: finding the versions of it that a command is about, and saving them.

use anyhow::Result;

use super::rename::rename;
use super::save::{Incoming, Lineage};
use super::values::Audience;
use super::{Amendments, Workspace};
use crate::deploy::{Request, machine_wide_targets, project_targets};
use crate::error::advise;
use crate::model::{Definition, ServerName};
use crate::project::{Layer, Layers, ListKind, Server, View, redirects};

/// Which layer a change is for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Choice {
    /// The one that the name comes from here. A listed server that is also the stored one counts as stored.
    #[default]
    InEffect,
    /// The personal layer, which gets a copy if it has no version yet.
    Local,
    /// The store, even where something hides it.
    Store,
}

impl Choice {
    pub fn view(self) -> View {
        match self {
            Self::InEffect | Self::Local => View::PROJECT,
            Self::Store => View::MACHINE,
        }
    }
}

/// The versions of a server that a change is for. The first is the one that the others follow.
pub fn versions(layers: &Layers, name: &str, choice: Choice) -> Result<Vec<Server>> {
    let server = layers.with_origin(layers.get(name, choice.view())?)?;
    server.ensure_accepted()?;
    if choice == Choice::Local {
        layers.require_project()?;
        return Ok(vec![Server {
            layer: Layer::Personal,
            ..server
        }]);
    }
    let is_stored = match server.layer {
        Layer::Personal => false,
        Layer::List(kind) => layers.lists_stored(name, kind)?,
        Layer::Store => true,
    };
    if !is_stored {
        return Ok(vec![server]);
    }
    let mut versions = vec![layers.get(name, View::STORE)?];
    if server.layer == Layer::TEAM {
        versions.push(server);
    }
    if layers.lists_stored(name, ListKind::Machine)?
        && let Some(listed) = layers.find_listed(name, ListKind::Machine)?
    {
        versions.push(layers.with_origin(listed)?);
    }
    Ok(versions)
}

impl Workspace<'_, '_> {
    /// Applies `change` to each version that `choice` stands for, and returns their layers.
    pub(super) fn change_versions(
        &mut self,
        name: &str,
        choice: Choice,
        change: impl Fn(&mut Definition) -> Result<()>,
    ) -> Result<Vec<Layer>> {
        self.derive_versions(name, choice, |version| {
            let mut definition = version.definition.clone();
            change(&mut definition)?;
            if definition == version.definition {
                return Ok(Incoming::unchanged(version));
            }
            Incoming::derived(definition)
        })
    }

    /// Replaces each version that `choice` stands for with what `derive` makes of it.
    fn derive_versions(
        &mut self,
        name: &str,
        choice: Choice,
        derive: impl Fn(&Server) -> Result<Incoming>,
    ) -> Result<Vec<Layer>> {
        let mut layers = Vec::new();
        for version in versions(self.layers, name, choice)? {
            let incoming = derive(&version)?;
            layers.push(version.layer);
            self.mention(version.layer, name)?;
            if incoming.definition != version.definition || !incoming.values.is_empty() {
                self.save_version(&version, incoming, choice)?;
            }
        }
        Ok(layers)
    }

    /// Puts a changed definition in the place of `version`. It keeps that one's secrets.
    pub(super) fn save_version(
        &mut self,
        version: &Server,
        incoming: Incoming,
        choice: Choice,
    ) -> Result<()> {
        let Incoming {
            definition,
            values,
            lineage,
        } = incoming;
        let layer = version.layer;
        if layer != Layer::Store {
            self.layers.grant_secrets(&version.secrets, &definition)?;
        }
        match layer {
            Layer::Store if definition != version.definition => {
                let was_plain = &version.definition.variants.default.options.plain;
                let plain = &definition.variants.default.options.plain;
                let overrides_own_values = plain.iter().any(|name| !was_plain.contains(name));
                // An update that redirects values has been confirmed for all projects already.
                let is_update = lineage == Lineage::SameSource;
                if overrides_own_values
                    || (!is_update && redirects(&definition, &version.definition)?)
                {
                    self.keep_stored_for_own_values(&version.definition, choice != Choice::Store)?;
                }
                self.layers.library.put(definition.clone())?;
            }
            Layer::Personal if choice == Choice::Local => self
                .layers
                .personal_mut()?
                .put_local_version(definition.clone())?,
            Layer::Personal => self
                .layers
                .personal_mut()?
                .library
                .put(definition.clone())?,
            Layer::Store | Layer::List(_) => {}
        }

        let references = definition.variants.references()?;
        for (key, value) in values
            .into_iter()
            .filter(|(key, _)| references.contains_key(key))
        {
            if !version.secrets.contains_key(&key) {
                self.mention_moved_value(&definition, &key);
            }
            let audience = self.audience_for(&definition, layer, &key, choice)?;
            self.give(
                &definition,
                layer,
                &key,
                crate::store::Secret::Value(value),
                audience,
            )?;
        }
        if layer == Layer::Personal {
            self.release_values_of(&version.definition)?;
        }
        if let Layer::List(kind) = layer {
            self.put_in_list(kind, &definition, layer)?;
        }
        Ok(())
    }

    /// Whom a new value is for, when a command changes a server and does not add it: whoever has the
    /// present one.
    pub(super) fn audience_for(
        &self,
        definition: &Definition,
        layer: Layer,
        key: &str,
        choice: Choice,
    ) -> Result<Audience> {
        let present = self
            .layers
            .secrets_for(definition, layer, choice.view())?
            .get(key)
            .map(|stored| stored.layer);
        Ok(match (choice, present, layer) {
            (Choice::Local, ..) => Audience::Local,
            (_, Some(Layer::Personal), _) => Audience::Own,
            (Choice::InEffect, ..) if self.layers.does_without_stored(&definition.name, key) => {
                Audience::Own
            }
            (_, _, Layer::Store | Layer::List(ListKind::Machine))
            | (_, Some(Layer::Store), Layer::TEAM) => Audience::Store,
            _ => Audience::Project,
        })
    }

    /// Brings the entries of `names` in line after their versions in `changed` layers have changed.
    pub(super) fn follow(
        &mut self,
        names: &[String],
        changed: &[Layer],
        choice: Choice,
    ) -> Result<()> {
        let mut request = Request::following(names);
        request.is_local = choice == Choice::Local;
        request.add_targets(project_targets(self.layers, self.agents)?);
        if changed
            .iter()
            .any(|layer| matches!(layer, Layer::Store | Layer::List(ListKind::Machine)))
        {
            request.add_targets(machine_wide_targets(self.layers, self.agents)?);
        }
        self.deploy(request)
    }

    /// A change to the store alone waits for a refresh. Any other is carried to the entries at once,
    /// since a list and its files must not be out of step.
    pub(super) fn follow_unless_only_stored(
        &mut self,
        names: &[String],
        changed: &[Layer],
        choice: Choice,
    ) -> Result<()> {
        if changed.iter().any(|layer| *layer != Layer::Store) {
            return self.follow(names, changed, choice);
        }
        if !self.layers.library.changes().is_empty() {
            self.report
                .info("`mcpsmgr deploy --refresh` carries this to the agents");
        }
        Ok(())
    }
}

/// `--plain` writes a value into a definition. That must be the value in effect here, and not one that
/// is kept from those who get the definition.
fn ensure_plain_values_are_shared(
    layers: &Layers,
    name: &str,
    amendments: &Amendments,
    choice: Choice,
) -> Result<()> {
    if choice != Choice::InEffect || amendments.secrecy.plain.is_empty() {
        return Ok(());
    }
    let in_effect = layers.get(name, View::PROJECT)?;
    let changes_store = versions(layers, name, choice)?[0].layer == Layer::Store;
    for key in amendments.secrecy.plain_keys(name) {
        let is_own = in_effect
            .secrets
            .get(&key)
            .is_some_and(|stored| stored.layer == Layer::Personal);
        let is_hidden = layers.is_local_value(name, &key) && !layers.has_local_version(name);
        if is_own && (changes_store || is_hidden) {
            return Err(advise(
                format!(
                    "this project has its own `{key}`, and others share the definition of `{name}`"
                ),
                "Pass `--local` for this project's value, or `--global` for the store's",
            ));
        }
    }
    Ok(())
}

/// `edit` with flags. The entries here follow at once.
pub fn amend(
    workspace: &mut Workspace,
    name: &str,
    amendments: &Amendments,
    new_name: Option<&ServerName>,
    choice: Choice,
) -> Result<()> {
    ensure_plain_values_are_shared(workspace.layers, name, amendments, choice)?;
    let amended = |version: &Server| {
        let mut incoming = Incoming::unchanged(version);
        amendments.apply(&mut incoming, Some(version))?;
        Ok(incoming)
    };
    let new_name = new_name.filter(|new_name| ***new_name != *name);
    if let Some(new_name) = new_name {
        if !amendments.is_empty() {
            workspace.derive_versions(name, choice, amended)?;
        }
        return rename(workspace, name, new_name, choice);
    }
    let changed = workspace.derive_versions(name, choice, amended)?;
    workspace.follow(&[name.to_owned()], &changed, choice)
}

/// `curate`, and any other change that leaves the launch alone.
pub fn change(
    workspace: &mut Workspace,
    name: &str,
    change: impl Fn(&mut Definition),
) -> Result<()> {
    let changed = workspace.change_versions(name, Choice::InEffect, |definition| {
        change(definition);
        Ok(())
    })?;
    workspace.follow_unless_only_stored(&[name.to_owned()], &changed, Choice::InEffect)
}
