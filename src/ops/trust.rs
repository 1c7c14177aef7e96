//! Which servers the user has set up in this project. Only those may load code from it when a command
//! merely looks at them: `npx` prefers the folder's `node_modules`, and Python its modules.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;

use super::Workspace;
use crate::agent::Agents;
use crate::deploy::{Inventory, project_targets};
use crate::model::{Definition, template};
use crate::project::Layers;

/// A file that cannot be read vouches for nothing.
pub fn servers_set_up_here(layers: &Layers, agents: &Agents) -> HashSet<String> {
    let mut names = HashSet::new();
    if let Some(personal) = layers.personal() {
        let state = &personal.state;
        names.extend(
            state
                .accepted
                .keys()
                .chain(state.local.keys())
                .chain(&state.installed)
                .cloned(),
        );
        names.extend(
            personal
                .library
                .names()
                .into_iter()
                .flatten()
                .map(|name| name.to_string()),
        );
    }
    let mut inventory = Inventory::default();
    for target in project_targets(layers, agents).unwrap_or_default() {
        for entry in inventory.entries(layers, target).unwrap_or_default() {
            if !entry.is_recorded || !entry.is_intact {
                continue;
            }
            if entry.name == crate::agent::GATEWAY_ENTRY {
                names.extend(
                    inventory
                        .served(layers, target)
                        .into_iter()
                        .flatten()
                        .flatten(),
                );
            }
            names.insert(entry.name);
        }
    }
    names
}

impl Workspace<'_, '_> {
    /// A server that the user defines from this project's own files is meant to load them.
    pub(super) fn trust_if_from_project(&mut self, definition: &Definition) -> Result<()> {
        let Some(local) = definition.launch().as_local() else {
            return Ok(());
        };
        if self.layers.checkout().is_none() || definition.source().is_some() {
            return Ok(());
        }
        let root = &self.layers.context.project;
        let mut words = local
            .args
            .iter()
            .chain([&local.command])
            .chain(&local.cwd)
            .chain(&local.env_file);
        let is_in_project = |word: &str| {
            let path = root.join(word);
            let is_there =
                !word.is_empty() && (path.exists() || path.with_extension("py").exists());
            (is_there && Path::new(word).is_relative())
                || template::references(word).any(|(name, _)| name == "workspaceFolder")
        };
        if words.any(|word| is_in_project(word)) {
            self.layers
                .personal_mut()?
                .state
                .installed
                .insert(definition.name.to_string());
        }
        Ok(())
    }
}
