//! Removing the installed trees that nothing uses.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;

use crate::deploy::known_checkouts;
use crate::packages::{Installs, Pins, Removal};
use crate::project::Layers;

#[derive(Default)]
pub struct Swept {
    pub removed: usize,
    /// The trees that stay because a server is running from them.
    pub running: usize,
    /// The folder of each tree that stays because a server has written into it, and one such file.
    pub with_data: Vec<(PathBuf, PathBuf)>,
}

/// The ids of the trees in the store's lock and in those of every known project. Fails if one of them
/// cannot be read.
fn named_trees(layers: &Layers) -> Result<HashSet<String>> {
    let mut dirs = Vec::from_iter(known_checkouts(layers)?);
    dirs.push(layers.store.root().to_owned());
    dirs.extend(layers.checkout().map(|checkout| checkout.root.clone()));
    dirs.extend(
        layers
            .project_ids()
            .iter()
            .map(|id| layers.personal_dir(id)),
    );
    let mut ids = HashSet::new();
    for dir in dirs {
        for pin in Pins::read(&dir)?.saved().values() {
            ids.extend(pin.trees.iter().map(|tree| tree.id.clone()));
        }
    }
    Ok(ids)
}

pub fn sweep(layers: &Layers, removal: Removal) -> Result<Swept> {
    let installs = Installs::new(&layers.store);
    if installs.ids().is_empty() {
        return Ok(Swept::default());
    }
    remove(&installs, &installs.unused(&named_trees(layers)?, removal))
}

/// The ids of the installed trees that some lock names.
pub fn installed_and_named(layers: &Layers) -> Result<HashSet<String>> {
    let mut ids = HashSet::from_iter(Installs::new(&layers.store).ids());
    if !ids.is_empty() {
        ids = &ids & &named_trees(layers)?;
    }
    Ok(ids)
}

/// The ids of the installed trees that no lock names.
pub fn unused_trees(layers: &Layers) -> Result<Vec<String>> {
    let named = named_trees(layers)?;
    let mut ids = Installs::new(&layers.store).ids();
    ids.retain(|id| !named.contains(id));
    Ok(ids)
}

/// Removes those of the trees that some lock named `before` that none names now.
pub fn remove_released(layers: &Layers, before: &HashSet<String>) -> Result<Swept> {
    let mut ids = unused_trees(layers)?;
    ids.retain(|id| before.contains(id));
    remove(&Installs::new(&layers.store), &ids)
}

fn remove(installs: &Installs, ids: &[String]) -> Result<Swept> {
    let mut swept = Swept::default();
    for id in ids {
        if let Some(path) = installs.written_files(id).into_iter().next() {
            swept.with_data.push((installs.dir(id), path));
        } else if installs.remove(id)? {
            swept.removed += 1;
        } else {
            swept.running += 1;
        }
    }
    Ok(swept)
}
