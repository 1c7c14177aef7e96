//! Finding the project that a directory belongs to.

use std::path::{Path, PathBuf};

use super::LIST_FILE;
use super::git::Repository;
use crate::agent::Agents;
use crate::context::Context;

/// Cursor starts servers in the home directory, and names the open folders in this variable.
const OPEN_FOLDERS_VARIABLE: &str = "WORKSPACE_FOLDER_PATHS";

/// Makes the project around the working directory the context's.
pub fn enter(context: &mut Context, agents: &Agents) {
    let start = context.directory.clone();
    let root = search_up(&start, context, agents).unwrap_or(start);
    enter_at(context, root);
}

/// If an editor has started us outside any project, enters the folder that it has open.
pub fn enter_open_folder(context: &mut Context, agents: &Agents) {
    if let Some(folders) = context.var(OPEN_FOLDERS_VARIABLE)
        && context.non_projects.contains(&context.directory)
        && let Some(Ok(folder)) = folders.split(',').next().map(dunce::canonicalize)
    {
        context.directory = folder;
        enter(context, agents);
    }
}

/// Makes exactly `root` the context's project.
pub fn enter_at(context: &mut Context, root: PathBuf) {
    context.main_checkout = match Repository::around(&root, context) {
        Some(repository) => repository.main_checkout(),
        None => root.clone(),
    };
    context.project = root;
}

/// The root of the nearest project around the context's. Agents look beyond a repository's root for
/// their files, as from a submodule, and so does this.
pub fn enclosing(context: &Context, agents: &Agents) -> Option<PathBuf> {
    if !context.is_in_project() {
        return None;
    }
    search_up(context.project.parent()?, context, agents)
}

fn search_up(start: &Path, context: &Context, agents: &Agents) -> Option<PathBuf> {
    let non_projects = &context.non_projects;
    let project_files = agents.project_files();
    for dir in start.ancestors() {
        if non_projects.iter().any(|other| other == dir) {
            return None;
        }
        if is_git_root(dir) {
            return Some(dir.to_owned());
        }
        if has_project_file(dir, &project_files) && (dir == start || !is_public(dir)) {
            return Some(dir.to_owned());
        }
    }
    None
}

fn is_git_root(dir: &Path) -> bool {
    dir.join(".git").exists()
}

/// Whether `dir` has an `mcpsmgr.toml`, or one of the agents' `project_files`.
pub(super) fn has_project_file(dir: &Path, project_files: &[&str]) -> bool {
    if dir.join(LIST_FILE).exists() {
        return true;
    }
    project_files.iter().any(|file| {
        let path = dir.join(file);
        // `.opencode/opencode.json` belongs to the directory above, and makes no project of `.opencode`.
        path.exists()
            && !project_files
                .iter()
                .any(|longer| longer.len() > file.len() && path.ends_with(longer))
    })
}

/// Anyone can leave a file in a directory such as `/tmp`, so one there claims nothing below it.
fn is_public(dir: &Path) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        const STICKY_AND_WORLD_WRITABLE: u32 = 0o1002;
        dir.metadata().is_ok_and(|metadata| {
            metadata.mode() & STICKY_AND_WORLD_WRITABLE == STICKY_AND_WORLD_WRITABLE
        })
    }
    #[cfg(not(unix))]
    {
        dir.parent().is_none()
    }
}
