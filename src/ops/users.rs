//! Who else would notice a change to a stored server.

use anyhow::Result;
use indexmap::IndexSet;

use crate::deploy::{Deployment, Owner, deployments};
use crate::project::{self, Layer, Layers, View};
use crate::store::{Library, Secrets};

/// The most projects that a message names.
const NAMED_AT_MOST: usize = 5;

/// Where the name is deployed outside this project: in other projects, and machine-wide.
pub fn other_users(layers: &Layers, name: &str) -> Result<Vec<Deployment>> {
    let mut users = deployments(layers, Some(name))?;
    users.retain(|deployment| !deployment.is_here(layers));
    Ok(users)
}

/// Whether the entry follows the store, and neither a list nor the project's own version.
pub fn uses_stored_definition(layers: &Layers, deployment: &Deployment) -> bool {
    let has_own_version = match &deployment.owner {
        Owner::Project(id) => Library::new(&layers.personal_dir(id)).contains(&deployment.server),
        Owner::Machine | Owner::ProjectByPath => false,
    };
    !deployment.is_listed && !has_own_version
}

/// Whether the store's value under `key` reaches the entry, or would if there were one.
pub fn may_use_stored_value(layers: &Layers, deployment: &Deployment, key: &str) -> bool {
    let (Owner::Project(id), Some(root)) = (&deployment.owner, &deployment.project) else {
        return true;
    };
    let own_secrets = Secrets::new(&layers.personal_dir(id));
    if !matches!(own_secrets.get(&deployment.server, key), Ok(Some(_))) {
        return true;
    }
    // The project's own value may have been given for another version than this checkout has.
    let mut context = layers.context.clone();
    project::enter_at(&mut context, root.clone());
    let server =
        Layers::load(&context).and_then(|there| there.get(&deployment.server, View::PROJECT));
    server.is_ok_and(|server| {
        server
            .secrets
            .get(key)
            .is_some_and(|stored| stored.layer == Layer::Store)
    })
}

/// The projects and machine-wide files of `deployments`, as a phrase.
pub fn describe_users(layers: &Layers, deployments: &[Deployment]) -> String {
    let places: IndexSet<String> = deployments
        .iter()
        .map(|deployment| deployment.project.as_ref().unwrap_or(&deployment.file))
        .map(|path| format!("`{}`", layers.context.show_from_home(path)))
        .collect();
    let mut named: Vec<String> = places.iter().take(NAMED_AT_MOST).cloned().collect();
    if places.len() > NAMED_AT_MOST {
        named.push(format!("{} more", places.len() - NAMED_AT_MOST));
    }
    match named.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => named.concat(),
    }
}
