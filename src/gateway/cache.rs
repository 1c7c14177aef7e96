//! Upstreams' catalogs on disk, so that a warm start spawns nothing.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::Gateway;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::oauth::token_path;
use crate::mcp::peer::Catalog;
use crate::model::Launch;
use crate::txn::{self, files};

/// Entries of definitions and projects that are no longer used go after this long.
const ABANDONED: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub struct Cache {
    path: PathBuf,
    max_age: Duration,
}

fn age(path: &std::path::Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

impl Cache {
    /// A list may differ by credential, by working directory and by what the client can do, so all are in the key.
    pub fn new(gateway: &Gateway, resolved: &ResolvedLaunch) -> Self {
        let place = match &resolved.launch {
            Launch::Local(_) => &gateway.context.project,
            Launch::Remote(remote) => token_path(&resolved.tokens, &remote.url),
        };
        let key = serde_json::json!([
            resolved.launch,
            place.to_string_lossy(),
            gateway.capabilities.get(),
            resolved.fingerprint
        ]);
        let path = gateway
            .store
            .private("catalogs")
            .join(format!("{}.json", files::digest(&key.to_string())));
        Self {
            path,
            max_age: Duration::from_secs(gateway.options.settings.cache_seconds),
        }
    }

    /// The catalog, and whether it is young enough to serve.
    pub fn load(&self) -> Option<(Catalog, bool)> {
        let catalog = serde_json::from_str(&fs::read_to_string(&self.path).ok()?).ok()?;
        Some((
            catalog,
            age(&self.path).is_some_and(|age| age < self.max_age),
        ))
    }

    /// A read-only store costs only the warm start.
    pub fn save(&self, gateway: &Gateway, catalog: &Catalog) {
        if let (Ok(()), Ok(text)) = (
            gateway.store.prepare_private(),
            serde_json::to_string(catalog),
        ) {
            let _ = txn::replace_cache(&self.path, &text);
        }
    }

    pub fn prune(gateway: &Gateway) {
        let paths = fs::read_dir(gateway.store.private("catalogs"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        paths
            .filter(|path| age(path).is_some_and(|age| age > ABANDONED))
            .for_each(|path| drop(fs::remove_file(path)));
    }
}
