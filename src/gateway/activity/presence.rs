//! A file for each running gateway, which says what it serves.
//!
//! Its owner holds a lock on it. Agents end their sessions with a kill, so a file without a lock is a
//! dead one, and whoever finds it removes it.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::gateway::sharing::run_dir;
use crate::gateway::{Gateway, Role};
use crate::mcp::process;
use crate::store::Store;
use crate::txn::{Access, files};

const EXTENSION: &str = "json";

/// A younger file without a lock may be about to get one.
const NEWBORN: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Presence {
    pub process: u32,
    /// Where its process ids mean something.
    pub id_space: String,
    /// For a gateway in the background process, the key of the server that it shares.
    pub hosts: Option<String>,
    pub client: Option<String>,
    pub project: Option<PathBuf>,
    pub servers: Vec<Served>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Served {
    pub name: String,
    pub calls: u64,
    pub is_connected: bool,
    /// The processes that this gateway has started for it. Each leads a process group.
    pub processes: Vec<u32>,
    /// The key of the shared server that it is connected to.
    pub shared_as: Option<String>,
}

impl Presence {
    pub(super) fn of(gateway: &Gateway, client: Option<String>, servers: Vec<Served>) -> Self {
        let hosts = match &gateway.options.role {
            Role::Host { key } => Some(key.clone()),
            Role::Merging | Role::Launcher => None,
        };
        let context = &gateway.context;
        let project = Some(context.project.clone()).filter(|root| root.to_str().is_some());
        Self {
            process: std::process::id(),
            id_space: process::id_space().to_owned(),
            project: project.filter(|_| hosts.is_none() && context.is_in_project()),
            hosts,
            client,
            servers,
        }
    }

    /// Whether its process ids mean the same here.
    pub fn is_in_reach(&self) -> bool {
        self.id_space == process::id_space()
    }

    /// Every gateway that is running on the store.
    pub fn all(store: &Store) -> Vec<Self> {
        let mut found = Vec::new();
        for path in paths(store).filter(|path| !remove_if_dead(path)) {
            // The owner writes in place, so a read may meet half a text.
            for _ in 0..3 {
                let text = fs::read_to_string(&path).unwrap_or_default();
                if let Ok(presence) = serde_json::from_str(&text) {
                    found.push(presence);
                    break;
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        found
    }
}

fn paths(store: &Store) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(run_dir(store)).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|found| found == EXTENSION))
}

/// Returns whether the file's owner is gone.
fn remove_if_dead(path: &Path) -> bool {
    let is_dead = File::open(path).map_or(true, |file| file.try_lock_shared().is_ok());
    if is_dead && !files::was_written_within(path, NEWBORN) {
        let _ = fs::remove_file(path);
    }
    is_dead
}

/// This gateway's own file, which goes when this is dropped.
pub(super) struct PresenceFile {
    path: PathBuf,
    file: File,
}

impl PresenceFile {
    pub fn create(store: &Store) -> Result<Self> {
        for path in paths(store).filter(|path| !files::was_written_within(path, NEWBORN)) {
            remove_if_dead(&path);
        }
        store.prepare_private()?;
        let dir = run_dir(store);
        files::create_dirs(&dir, Access::Private)?;
        let path = dir.join(files::random_token()).with_extension(EXTENSION);
        let file = files::private_options().create_new(true).open(&path)?;
        let created = Self { path, file };
        created.file.lock()?;
        Ok(created)
    }

    pub fn write(&mut self, presence: &Presence) -> Result<()> {
        let text = serde_json::to_string(presence)?;
        self.file.rewind()?;
        self.file.write_all(text.as_bytes())?;
        Ok(self.file.set_len(text.len() as u64)?)
    }
}

impl Drop for PresenceFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
