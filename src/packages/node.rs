//! Finding Node.js, also for a desktop app that has no shell's `PATH`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result};
use serde::Deserialize;

use crate::context::Context;
use crate::error::advise;
use crate::model::LocalLaunch;

pub(super) const HOW_TO_GET: &str =
    "Install Node.js, which comes with npm: https://nodejs.org/en/download";

/// Where version managers keep their releases below the home directory, and where a release has its programs.
const VERSION_MANAGERS: [(&str, &str); 6] = [
    (".nvm/versions/node", "bin"),
    (".local/share/fnm/node-versions", "installation/bin"),
    (
        "Library/Application Support/fnm/node-versions",
        "installation/bin",
    ),
    (".volta/tools/image/node", "bin"),
    (".local/share/mise/installs/node", "bin"),
    (".asdf/installs/nodejs", "bin"),
];

const SYSTEM_DIRS: [&str; 3] = ["/opt/homebrew/bin", "/usr/local/bin", "/usr/bin"];

const DESCRIBE_ITSELF: &str =
    "JSON.stringify({ program: process.execPath, os: process.platform, cpu: process.arch })";

/// What a Node.js says of itself.
#[derive(Deserialize)]
pub(super) struct Node {
    /// The program itself, and not a version manager's shim for it.
    pub program: PathBuf,
    pub os: String,
    pub cpu: String,
}

impl Node {
    /// The first on `search_path`. A shim is asked in `dir`, where no project chooses its version.
    pub fn ask(search_path: &OsStr, dir: &Path) -> Result<Self> {
        let program = which::which_in("node", Some(search_path), dir).map_err(|_| not_found())?;
        let output = Command::new(&program)
            .args(["-p", DESCRIBE_ITSELF])
            .current_dir(dir)
            .env_remove("NODE_OPTIONS")
            .stdin(Stdio::null())
            .output();
        output
            .ok()
            .and_then(|output| serde_json::from_slice(&output.stdout).ok())
            .with_context(|| format!("`{}` does not run", program.display()))
    }
}

fn not_found() -> anyhow::Error {
    advise("it needs Node.js, which was not found", HOW_TO_GET)
}

/// The absolute directories of our own `PATH`. A relative one would lead into the project.
pub(super) fn dirs_on_path(context: &Context) -> Vec<PathBuf> {
    let dirs = std::env::split_paths(context.var("PATH").unwrap_or_default());
    dirs.filter(|dir| dir.is_absolute()).collect()
}

/// The directories that a launch chooses its runtime from: that of its command, and its own `PATH`.
pub(super) fn chosen_dirs(local: &LocalLaunch<String>, context: &Context) -> Vec<PathBuf> {
    let command = context.expand_home(local.command.as_ref());
    let mut dirs = Vec::from_iter(command.parent().map(Path::to_owned));
    if let Some(path) = local.env.get("PATH") {
        dirs.extend(std::env::split_paths(path));
    }
    dirs.retain(|dir| dir.is_absolute());
    dirs
}

/// The directory of the Node.js for a locked server. `installed_with` is the one that the user's shell
/// had when the server was installed, which a desktop app's `PATH` may lack, or have an older one for.
pub(super) fn dir_for(
    local: &LocalLaunch<String>,
    installed_with: Option<&Path>,
    context: &Context,
) -> Result<PathBuf> {
    let mut dirs = chosen_dirs(local, context);
    dirs.extend(installed_with.and_then(Path::parent).map(Path::to_owned));
    dirs.extend(dirs_on_path(context));
    let has_node = |dir: &PathBuf| which::which_in("node", Some(dir), dir).is_ok();
    let found = dirs.into_iter().find(has_node);
    found
        .or_else(|| usual_dirs(context).into_iter().find(has_node))
        .ok_or_else(not_found)
}

/// The version managers' releases, newest first, and then the system's places.
fn usual_dirs(context: &Context) -> Vec<PathBuf> {
    let mut releases = Vec::new();
    for (parent, programs) in VERSION_MANAGERS {
        let entries = std::fs::read_dir(context.home.join(parent));
        for entry in entries.into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let numbers = name.trim_start_matches('v').split('.');
            let version: Vec<u32> = numbers.filter_map(|number| number.parse().ok()).collect();
            releases.push((version, entry.path().join(programs)));
        }
    }
    releases.sort();
    let newest_first = releases.into_iter().rev().map(|(_, dir)| dir);
    newest_first.chain(SYSTEM_DIRS.map(PathBuf::from)).collect()
}
