//! Servers' catalogs on disk, so that a warm start spawns nothing.
//!
//! Each launch has a folder, with a file for each set of client capabilities that it was listed for.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use crate::context::Context;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::oauth::token_path;
use crate::mcp::peer::Catalog;
use crate::model::{Launch, LocalLaunch, identity};
use crate::store::Store;
use crate::txn::{self, files};

/// The catalogs of launches that are no longer used go after this long.
const ABANDONED: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// An empty file of this name says that the server's last start never ended.
const HUNG: &str = "hung";
/// These fetch a package by its name, which is the same in every directory.
const PACKAGE_RUNNERS: [&str; 5] = ["npx", "bunx", "pnpx", "uvx", "pipx"];

pub struct Cache {
    store: Store,
    folder: PathBuf,
    file: PathBuf,
}

pub struct Cached {
    pub catalog: Catalog,
    /// It is young, and was listed for a client like this one. Otherwise it is to be renewed.
    pub is_fresh: bool,
}

fn age(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

impl Cache {
    /// `capabilities` are those that are declared to the server, as JSON.
    pub fn new(context: &Context, resolved: &ResolvedLaunch, capabilities: &str) -> Self {
        let root = resolved.stand_in_root.as_ref().unwrap_or(&context.project);
        let place = match &resolved.launch {
            Launch::Local(local) if is_tied_to_directory(local, root) => root,
            Launch::Local(_) => Path::new(""),
            // Each account may have other tools.
            Launch::Remote(remote) => token_path(&resolved.tokens, &remote.url),
        };
        let key = json!([
            resolved.launch,
            place.to_string_lossy(),
            resolved.fingerprint
        ]);
        let store = Store::at(&context.store);
        let folder = store
            .private("catalogs")
            .join(files::digest(&key.to_string()));
        Self {
            file: folder.join(format!("{}.json", files::digest(capabilities))),
            folder,
            store,
        }
    }

    /// The catalog for this kind of client, or else the newest for any other.
    pub fn load(&self, max_age: Duration) -> Option<Cached> {
        let read = |path: &Path| serde_json::from_str(&fs::read_to_string(path).ok()?).ok();
        if let Some(catalog) = read(&self.file) {
            let is_fresh = age(&self.file).is_some_and(|age| age < max_age);
            return Some(Cached { catalog, is_fresh });
        }
        let newest = entries(&self.folder)
            .filter(|path| {
                path.extension()
                    .is_some_and(|extension| extension == "json")
            })
            .min_by_key(|path| age(path))?;
        Some(Cached {
            catalog: read(&newest)?,
            is_fresh: false,
        })
    }

    pub fn save(&self, catalog: &Catalog) {
        if let Ok(text) = serde_json::to_string(catalog) {
            self.write(&self.file, &text);
        }
    }

    /// Remembers that the server never answered, so that the next session does not wait for it.
    pub fn note_hang(&self) {
        self.write(&self.folder.join(HUNG), "");
    }

    /// It only matters while there is no catalog, so nothing has to take the note back.
    pub fn has_hung(&self) -> bool {
        self.folder.join(HUNG).exists()
    }

    /// A read-only store costs only the warm start.
    fn write(&self, path: &Path, text: &str) {
        if self.store.prepare_private().is_ok() {
            let _ = txn::replace_cache(path, text);
        }
    }

    pub fn prune(store: &Store) {
        for path in entries(&store.private("catalogs")) {
            if age(&path).is_some_and(|age| age > ABANDONED) {
                let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
            }
        }
    }
}

/// Whether the same launch may be another server in another directory than `root`.
fn is_tied_to_directory(local: &LocalLaunch<String>, root: &Path) -> bool {
    let names_file_here = |word: &String| {
        let path = word.rsplit('=').next().unwrap_or(word);
        !path.is_empty() && identity::is_relative_path(path) && root.join(path).exists()
    };
    if local
        .env_file
        .as_deref()
        .is_some_and(identity::is_relative_path)
    {
        return true;
    }
    if let Some(cwd) = &local.cwd {
        return identity::is_relative_path(cwd);
    }
    let program = identity::program(&local.command);
    // `python -m server` and `npm run mcp` name no file, and still run the project's own code.
    let runs_code_from_here = match local.args.first().map(String::as_str) {
        _ if PACKAGE_RUNNERS.contains(&program.as_str())
            || identity::is_container(&local.command) =>
        {
            false
        }
        first => matches!(first, Some("-m" | "run" | "exec" | "start")) || program == "make",
    };
    let is_relative_command =
        local.command.contains(['/', '\\']) && names_file_here(&local.command);
    runs_code_from_here || is_relative_command || local.args.iter().any(names_file_here)
}
