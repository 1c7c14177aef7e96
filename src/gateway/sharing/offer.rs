//! What a session tells the host of a server, and when two sessions mean the same one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::run_dir;
use crate::context::Context;
use crate::mcp::environment::{self, SharedEnvironment};
use crate::mcp::launch::ResolvedLaunch;
use crate::model::{Share, identity};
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
        let environment = SharedEnvironment::of(&resolved.server, context);
        let command = resolved.command(context, Some(&environment.variables()))?;
        let text = |word: &std::ffi::OsStr| word.to_str().map(str::to_owned);
        let args: Option<Vec<String>> = command.get_args().map(text).collect();
        let args = args.context("an argument is not UTF-8 text")?;

        let own_dir = command.get_current_dir().unwrap_or(&context.project);
        let mut words = args
            .iter()
            .chain(local.env.values())
            .chain(environment.decisive.values());
        let needs_own_dir = resolved.share == Share::Project
            || local.cwd.is_some()
            || words.any(|word| !resolved.secrets.contains(word) && may_be_path_in(own_dir, word));
        let cwd = if needs_own_dir {
            own_dir.to_owned()
        } else {
            neutral_dir(&resolved.server, context)?
        };

        let variables: Option<BTreeMap<String, String>> = command
            .get_envs()
            .map(|(name, value)| Some((text(name)?, text(value?)?)))
            .collect();
        let identity = json!([
            resolved.server,
            resolved.launch,
            locked.id,
            cwd.to_string_lossy(),
            environment.decisive
        ]);
        let mut secrets = resolved.secrets.clone();
        let is_inherited = |value: &String| environment.decisive.values().any(|one| one == value);
        secrets.extend(environment::credential_values(context).filter(is_inherited));
        Ok(Some(Self {
            key: files::digest_data(identity),
            name: resolved.server.clone(),
            program: command.get_program().into(),
            args,
            variables: variables.context("a variable is not UTF-8 text")?,
            cwd,
            secrets,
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

/// Whether the word may name a file in `dir`, if only one that the server is going to make. A doubt costs
/// no more than a process for each project.
fn may_be_path_in(dir: &Path, word: &str) -> bool {
    let path = word.rsplit('=').next().unwrap_or(word);
    let is_url = path.contains("://") && !path.contains(":///");
    let looks_like_path = path.contains(['.', '/']) && !is_url;
    !path.is_empty()
        && identity::is_relative_path(path)
        && (looks_like_path || dir.join(path).exists())
}

/// Where a server runs that all projects share.
fn neutral_dir(server: &str, context: &Context) -> Result<PathBuf> {
    let store = Store::at(&context.store);
    let dir = store.private("shared").join(server);
    store.prepare_private()?;
    files::create_dirs(&dir, Access::Private)?;
    Ok(dir)
}
