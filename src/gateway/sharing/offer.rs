//! What a session tells the host of a server, and when two sessions mean the same one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::run_dir;
use crate::context::Context;
use crate::gateway::cache;
use crate::mcp::environment;
use crate::mcp::launch::ResolvedLaunch;
use crate::model::Share;
use crate::store::Store;
use crate::txn::{Access, files};

/// A server's whole command. The host reads no definition and no secret itself.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    /// Sessions whose offers have the same key get the same process.
    pub key: String,
    pub(super) name: String,
    pub(super) program: PathBuf,
    pub(super) args: Vec<String>,
    pub(super) variables: BTreeMap<String, String>,
    pub(super) cwd: PathBuf,
    /// The values to mask in its log.
    pub(super) secrets: Vec<String>,
    pub(super) startup_timeout_ms: Option<u64>,
    /// The installed tree that it runs from.
    pub(super) tree: PathBuf,
}

impl Offer {
    /// Returns `None` for a server that is not to be shared. `resolved` is ready.
    pub fn of(resolved: &ResolvedLaunch, context: &Context) -> Result<Option<Self>> {
        let (Some(locked), Some(local)) = (&resolved.locked, resolved.launch.as_local()) else {
            return Ok(None);
        };
        if resolved.share == Share::None {
            return Ok(None);
        }
        let store = Store::at(&context.store);
        let empty = store.private("empty");
        store.prepare_private()?;
        files::create_dirs(&empty, Access::Private)?;

        let (inherited, selectors) = environment::for_shared_server(context);
        let command = resolved.command(context, Some(&inherited))?;
        let own_dir = command.get_current_dir().unwrap_or(&context.project);
        let needs_own_dir = resolved.share == Share::Project
            || local.cwd.is_some()
            || cache::takes_from(own_dir, local);
        let cwd = if needs_own_dir { own_dir } else { &empty };

        let text = |word: &std::ffi::OsStr| word.to_str().map(str::to_owned);
        let args: Option<Vec<String>> = command.get_args().map(text).collect();
        let variables: Option<BTreeMap<String, String>> = command
            .get_envs()
            .map(|(name, value)| Some((text(name)?, text(value?)?)))
            .collect();
        let identity = json!([
            resolved.server,
            resolved.launch,
            locked.id,
            cwd.to_string_lossy(),
            selectors
        ]);
        Ok(Some(Self {
            key: files::digest_data(identity),
            name: resolved.server.clone(),
            program: command.get_program().into(),
            args: args.context("an argument is not UTF-8 text")?,
            variables: variables.context("a variable is not UTF-8 text")?,
            cwd: cwd.to_owned(),
            secrets: resolved.secrets.clone(),
            startup_timeout_ms: resolved.startup_timeout_ms,
            tree: locked.installs.dir(&locked.id),
        }))
    }

    /// An empty file here says that the server has been seen to ask its client a question in the legacy
    /// way, which does not say whose call it is about.
    pub(super) fn questions_marker(&self, store: &Store) -> PathBuf {
        let program = files::digest_data(json!([self.program.to_string_lossy(), self.args]));
        run_dir(store).join(format!("{program}.asks"))
    }
}
