//! Servers' catalogs on disk, so that a warm start spawns nothing.
//!
//! Each launch has a folder, with a file for each set of client capabilities that it was listed for, and for
//! each directory if it is told to work on that.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use crate::context::Context;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::oauth::token_path;
use crate::mcp::peer::{Catalog, Kind};
use crate::mcp::protocol::Era;
use crate::model::{Launch, LocalLaunch, Share, identity};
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
    /// What the client has declared.
    client: String,
    /// What sets this project's catalogs apart from another's, if anything does.
    directory: String,
    pinned: Option<Pinned>,
}

/// A server whose code is pinned. Its lists do not grow old, so no renewal would correct another project's.
struct Pinned {
    project: String,
    is_shared_by_all: bool,
}

pub struct Cached {
    pub catalog: Catalog,
    /// It is young, and was listed for a client like this one. Otherwise it is to be renewed.
    pub is_fresh: bool,
}

fn age(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

fn file_for(folder: &Path, client: &str, directory: &str) -> PathBuf {
    folder.join(files::digest(&format!("{client}{directory}")) + ".json")
}

fn any_client(era: Era) -> String {
    format!("{era:?}")
}

fn read(path: &Path) -> Option<Catalog> {
    serde_json::from_str(&fs::read_to_string(path).ok()?).ok()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

impl Cache {
    /// `capabilities` are those that are declared to the server, as JSON.
    pub fn new(context: &Context, resolved: &ResolvedLaunch, capabilities: &str) -> Self {
        let root = resolved.stand_in_root.as_ref().unwrap_or(&context.project);
        let mut directory = String::new();
        let place = match &resolved.launch {
            Launch::Local(local) => match dependence_on(root, local) {
                Dependence::Identity => root,
                Dependence::Data => {
                    directory = root.to_string_lossy().into_owned();
                    Path::new("")
                }
                Dependence::None => Path::new(""),
            },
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
            client: capabilities.to_owned(),
            folder,
            store,
            directory,
            pinned: resolved.locked.as_ref().map(|_| Pinned {
                project: root.to_string_lossy().into_owned(),
                is_shared_by_all: resolved.share == Share::All,
            }),
        }
    }

    /// For a launcher, which has to answer in its client's own era.
    pub fn in_era(
        context: &Context,
        resolved: &ResolvedLaunch,
        capabilities: &str,
        era: Era,
    ) -> Self {
        Self::new(context, resolved, &format!("{era:?} {capabilities}"))
    }

    /// The file that every project may read.
    fn common_file(&self, client: &str) -> PathBuf {
        file_for(&self.folder, client, &self.directory)
    }

    /// This project's own file, which only a pinned server can have.
    fn project_file(&self, client: &str) -> Option<PathBuf> {
        let pinned = self.pinned.as_ref()?;
        Some(file_for(&self.folder, client, &pinned.project))
    }

    fn load_for(&self, client: &str) -> Option<Catalog> {
        let own = self.project_file(client).and_then(|path| read(&path));
        own.or_else(|| read(&self.common_file(client)))
    }

    fn save_for(&self, client: &str, catalog: &Catalog) {
        // Prompts and resources may come from the project's files.
        let has_content = [Kind::Prompts, Kind::Resources]
            .into_iter()
            .any(|kind| catalog.items(kind).next().is_some());
        let sees_project = self
            .pinned
            .as_ref()
            .is_some_and(|pinned| !pinned.is_shared_by_all || catalog.uses_roots);
        let path = self
            .project_file(client)
            .filter(|path| (has_content && sees_project) || path.exists())
            .unwrap_or_else(|| self.common_file(client));
        if let Ok(text) = serde_json::to_string(catalog) {
            self.write(&path, &text);
        }
    }

    /// For a server that was seen to list the same whatever its client can do.
    pub fn save_for_any_client(&self, catalog: &Catalog, era: Era) {
        self.save_for(&any_client(era), catalog);
    }

    /// The catalog that the server itself would give this client, if that is known.
    pub fn load_exact(&self, era: Era) -> Option<Cached> {
        let catalog = self
            .load_for(&self.client)
            .or_else(|| self.load_for(&any_client(era)))?;
        Some(Cached {
            catalog,
            is_fresh: true,
        })
    }

    /// The catalog for this kind of client and directory, or else the tools and prompts of the newest other one.
    pub fn load(&self, max_age: Duration) -> Option<Cached> {
        if self.pinned.is_some()
            && let Some(cached) = self.load_exact(Era::Modern)
        {
            return Some(cached);
        }
        let file = self.common_file(&self.client);
        if let Some(catalog) = read(&file) {
            let is_fresh = age(&file).is_some_and(|age| age < max_age);
            return Some(Cached { catalog, is_fresh });
        }
        let newest = entries(&self.folder)
            .filter(|path| {
                path.extension()
                    .is_some_and(|extension| extension == "json")
            })
            .min_by_key(|path| age(path))?;
        Some(Cached {
            catalog: read(&newest).map(Catalog::without_resources)?,
            is_fresh: false,
        })
    }

    pub fn save(&self, catalog: &Catalog) {
        self.save_for(&self.client, catalog);
    }

    /// Saves what a server has listed for one client's roots. Its resources may be that project's files.
    pub fn save_for_roots(&self, catalog: &Catalog) {
        match self.pinned {
            Some(_) => self.save(catalog),
            None => self.save(&catalog.clone().without_resources()),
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

/// What a launch takes from the directory that it starts in.
enum Dependence {
    None,
    /// It is the same package everywhere, and is only told to work on a folder here.
    Data,
    /// Its code or its configuration is here, so elsewhere it may be another server.
    Identity,
}

fn dependence_on(root: &Path, local: &LocalLaunch<String>) -> Dependence {
    let path_here = |word: &String| {
        let path = word.rsplit('=').next().unwrap_or(word);
        let is_here =
            !path.is_empty() && identity::is_relative_path(path) && root.join(path).exists();
        is_here.then(|| root.join(path))
    };
    let mut settings = local.env_file.iter().chain(&local.cwd);
    if settings.any(|path| identity::is_relative_path(path)) {
        return Dependence::Identity;
    }
    if local.cwd.is_some() {
        return Dependence::None;
    }
    let program = identity::program(&local.command);
    let paths: Vec<PathBuf> = local.args.iter().filter_map(path_here).collect();
    if PACKAGE_RUNNERS.contains(&program.as_str()) {
        let package = local
            .args
            .iter()
            .find(|arg| !arg.starts_with('-') || arg.contains('='));
        return if paths.is_empty() {
            Dependence::None
        } else if package.and_then(path_here).is_none() && paths.iter().all(|path| path.is_dir()) {
            Dependence::Data
        } else {
            Dependence::Identity
        };
    }
    // `python -m server` and `npm run mcp` name no file, and still run the project's own code.
    let verb = local.args.first().map(String::as_str);
    let runs_code_from_here = program == "make"
        || (matches!(verb, Some("-m" | "run" | "exec" | "start"))
            && !identity::is_container(&local.command));
    let is_relative_command =
        local.command.contains(['/', '\\']) && path_here(&local.command).is_some();
    if runs_code_from_here || is_relative_command || !paths.is_empty() {
        Dependence::Identity
    } else {
        Dependence::None
    }
}
