//! Symbolic links that lead out of a project. A clone can bring one, and so can the user's dotfiles.

use std::path::Path;

use anyhow::Result;

use crate::agent::{Agents, Scope};
use crate::error::advise;
use crate::project::Layers;
use crate::txn::files;

/// Fails if the project's file `path` is really `real_path`, outside the project, unless the user has
/// plainly made that link for this purpose.
pub(super) fn ensure_link_is_the_users(
    layers: &Layers,
    path: &Path,
    real_path: &Path,
) -> Result<()> {
    let context = &layers.context;
    let checkout = layers.require_project()?;
    let top = checkout.git.as_ref().map_or(&checkout.root, |git| &git.top);
    let is_inside = real_path
        .strip_prefix(top)
        .is_ok_and(|within| within.iter().all(|part| part != ".git"));
    if is_inside {
        return Ok(());
    }
    let mut links = path
        .ancestors()
        .take_while(|part| *part != checkout.root)
        .filter(|part| part.is_symlink());
    let reason = if is_machine_wide(layers, real_path) {
        "which is a machine-wide file"
    } else if checkout.git.is_some() && links.any(|link| checkout.tracks(link)) {
        "and the link came with the repository"
    } else if checkout.git.is_none()
        && (!real_path.exists() || real_path.extension() != path.extension())
    {
        "which is no file of that kind"
    } else {
        return Ok(());
    };
    Err(advise(
        format!(
            "`{}` leads outside the project, to `{}`, {reason}",
            context.show(path),
            context.show_from_home(real_path)
        ),
        "Replace the link with a file; to change a machine-wide file, pass `--global`",
    ))
}

/// Whether the file is in the store, or is any agent's machine-wide file.
fn is_machine_wide(layers: &Layers, real_path: &Path) -> bool {
    let context = &layers.context;
    let [_, store] = &context.non_projects;
    let agents = Agents::load(&layers.store).unwrap_or_else(|_| Agents::built_in());
    let mut places = agents
        .iter()
        .flat_map(|agent| agent.target(Scope::Global).places(context));
    real_path.starts_with(store)
        || places.any(|place| files::resolve_links(&place.path) == real_path)
}
