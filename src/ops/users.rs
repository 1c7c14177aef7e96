//! Who else would notice a change to a stored server.

use anyhow::Result;
use indexmap::IndexSet;

use crate::deploy::{Deployment, Owner, deployments};
use crate::project::Layers;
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

/// Whether the entry's project has no value of its own under `key`.
pub fn may_use_stored_value(layers: &Layers, deployment: &Deployment, key: &str) -> bool {
    match &deployment.owner {
        Owner::Project(id) => {
            let secrets = Secrets::new(&layers.personal_dir(id));
            !matches!(secrets.get(&deployment.server, key), Ok(Some(_)))
        }
        Owner::Machine | Owner::ProjectByPath => true,
    }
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
