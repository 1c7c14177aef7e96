//! A server as the lookup finds it: a definition, and what the layers add to it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::{ALL_AGENTS, LIST_FILE, ListKind, ServerPin};
use crate::error::advise;
use crate::model::credentials::Mask;
use crate::model::{Definition, Launch, identity};
use crate::packages::{Installs, LOCK_FILE, LockedStart, PackageLaunch, requests_of};
use crate::store::{Secret, Secrets, Store};
use crate::txn::files;

/// Where a definition or a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layer {
    /// The user's own, in this project.
    Personal,
    List(ListKind),
    Store,
}

impl Layer {
    pub const TEAM: Self = Self::List(ListKind::Team);

    /// What the output calls the layer.
    pub fn label(self) -> &'static str {
        match self {
            Self::Personal => "local",
            Self::List(kind) => kind.label(),
            Self::Store => "store",
        }
    }

    /// The layer as a phrase that can follow "in" or "from".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Personal => "your local layer for this project",
            Self::List(kind) => kind.label(),
            Self::Store => "the store",
        }
    }
}

impl Serialize for Layer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(match self {
            Self::List(ListKind::Machine) => "machine-wide list",
            other => other.label(),
        })
    }
}

#[derive(Clone, PartialEq)]
pub struct StoredSecret {
    pub secret: Secret,
    /// The personal layer or the store.
    pub layer: Layer,
}

/// The files that may hold a server's OAuth tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenFiles {
    pub shared: PathBuf,
    /// Absent outside a project that the store knows.
    pub personal: Option<PathBuf>,
    pub owner: TokenOwner,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenOwner {
    /// The server is the stored one, and its sign-in is every project's.
    Store,
    /// The user asked for a sign-in for this project alone.
    Project,
    /// The server is the project's, and borrows the store's sign-in if that is for the same URL.
    ProjectUnlessSameUrl,
}

#[derive(Clone, PartialEq)]
pub struct Server {
    pub definition: Definition,
    pub layer: Layer,
    /// False for a version in `mcpsmgr.toml` that the user has not seen. Nothing starts it.
    pub is_accepted: bool,
    /// False where the user has not added, synced or imported the server. It reads no `envFile` from such a project.
    pub is_set_up_here: bool,
    /// The stored values that this definition may have, by key.
    pub secrets: IndexMap<String, StoredSecret>,
    /// The user's switches in this project, by agent or [`ALL_AGENTS`].
    pub switches: BTreeMap<String, bool>,
    pub tokens: TokenFiles,
    /// A locked server has one.
    pub pin: Option<ServerPin>,
}

impl Server {
    /// A server that is in no layer, such as one from a kit's file. It gets no stored secret.
    pub fn standalone(definition: Definition, store: &Store) -> Self {
        Self {
            tokens: TokenFiles {
                shared: Secrets::new(&store.private_dir()).tokens_path(&definition.name),
                personal: None,
                owner: TokenOwner::Store,
            },
            definition,
            layer: Layer::Store,
            is_accepted: true,
            is_set_up_here: true,
            secrets: IndexMap::new(),
            switches: BTreeMap::new(),
            pin: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn secret(&self, key: &str) -> Option<&Secret> {
        self.secrets.get(key).map(|stored| &stored.secret)
    }

    /// Hides the server's own stored values. Other servers' have no business in what is shown of it.
    pub fn mask(&self) -> Mask {
        Mask::new(&self.stored_values())
    }

    /// The values that are stored for the server, as far as they are known before a launch.
    pub fn stored_values(&self) -> Vec<String> {
        let values = self
            .secrets
            .values()
            .filter_map(|stored| stored.secret.value());
        values.map(str::to_owned).collect()
    }

    /// The user's own switch for the agent in this project, if there is one.
    pub fn switch_for(&self, agent: &str) -> Option<bool> {
        self.switches
            .get(agent)
            .or(self.switches.get(ALL_AGENTS))
            .copied()
    }

    /// Whether the server is on for the agent. For a caller that does not say which agent it is,
    /// the server is on if the user has switched it on for any.
    pub fn is_on(&self, agent: Option<&str>) -> bool {
        match agent {
            Some(agent) => self
                .switch_for(agent)
                .unwrap_or_else(|| self.definition.is_on_for(agent)),
            None if self.switches.values().any(|is_on| *is_on) => true,
            None => self
                .switch_for(ALL_AGENTS)
                .unwrap_or(self.definition.is_enabled()),
        }
    }

    /// Fails on a definition that came with the project and that the user has not seen.
    pub fn ensure_accepted(&self) -> Result<()> {
        if self.is_accepted {
            return Ok(());
        }
        Err(advise(
            format!(
                "`{}` is new or changed in {LIST_FILE} or {LOCK_FILE}, and you have not accepted it",
                self.name()
            ),
            "Review and accept it with `mcpsmgr sync`",
        ))
    }

    /// Whether the server is locked, and its definition has come to ask for other packages.
    pub fn has_stale_pin(&self) -> bool {
        self.pin
            .as_ref()
            .is_some_and(|pinned| pinned.pin.is_stale_for(&self.definition))
    }

    pub fn ensure_pin_is_current(&self) -> Result<()> {
        if self.has_stale_pin() {
            return Err(self.stale_pin_error());
        }
        Ok(())
    }

    fn stale_pin_error(&self) -> anyhow::Error {
        let name = self.name();
        advise(
            format!("`{name}` asks for other packages than {LOCK_FILE} has for it"),
            format!("Lock them with `{}`", self.layer.lock_command(name)),
        )
    }

    /// Whether every tree that the server's pin has for it is installed.
    pub fn is_installed(&self, installs: &Installs) -> bool {
        let Some(ServerPin { pin, .. }) = &self.pin else {
            return true;
        };
        requests_of(&self.definition).iter().all(|request| {
            pin.tree_for(request)
                .is_none_or(|tree| installs.is_installed(&tree.id, request))
        })
    }

    /// What starts `launch`, an effective one of this server's, if its packages are pinned. A locked
    /// server never falls back to `npx` or `uvx`.
    pub fn locked_start(&self, launch: &Launch, store: &Store) -> Result<Option<LockedStart>> {
        let Some(ServerPin { pin, layer }) = self
            .pin
            .as_ref()
            .filter(|pinned| !pinned.pin.trees.is_empty())
        else {
            return Ok(None);
        };
        self.ensure_pin_is_current()?;
        let Some(launch) = PackageLaunch::of(launch) else {
            return Ok(None);
        };
        let tree = pin
            .tree_for(&launch.request)
            .ok_or_else(|| self.stale_pin_error())?;
        Ok(Some(LockedStart {
            installs: Installs::new(store),
            id: tree.id.clone(),
            launch,
            remedy: layer.install_command(self.name()),
        }))
    }

    /// Fails on a server that is off, and says how to switch it on.
    pub fn ensure_on(&self, agent: Option<&str>) -> Result<()> {
        if self.is_on(agent) {
            return Ok(());
        }
        let name = self.name();
        let flag = if self.switches.is_empty() {
            ""
        } else {
            " --local"
        };
        Err(advise(
            format!("`{name}` is disabled"),
            format!("Switch it on with `mcpsmgr enable {name}{flag}`"),
        ))
    }

    /// Like [`Self::ensure_on`], for the launcher. An agent's own off switch is in its file, where the user
    /// may have turned it on again.
    pub fn ensure_may_launch(&self, agent: Option<&str>) -> Result<()> {
        if self.definition.disabled || !self.switches.is_empty() {
            self.ensure_on(agent)?;
        }
        Ok(())
    }
}

/// A hash of where a definition sends its values: the origin of a remote server, and the whole
/// launch of a local one, since any argument or variable can change what a program does with a secret.
pub fn destination(definition: &Definition) -> Result<String> {
    let mut destinations = BTreeSet::new();
    for launch in definition.variants.launches()? {
        destinations.insert(match launch.effective() {
            Launch::Remote(remote) => identity::origin(&remote.url),
            Launch::Local(local) => {
                let mut parts = vec![
                    json!(local.command),
                    json!(local.args),
                    json!(local.env),
                    json!(local.cwd),
                ];
                parts.extend(local.env_file.map(Value::from));
                files::digest_data(parts.into())
            }
        });
    }
    destinations.extend(native_settings(definition)?);
    Ok(files::digest_data(json!(destinations)))
}

/// The programs and hosts that get a definition's values. Unlike its [`destination`], they stay the
/// same through a new version or flag.
pub fn recipients(definition: &Definition) -> Result<Vec<String>> {
    let mut recipients = Vec::new();
    for launch in definition.variants.launches()? {
        recipients.extend(identity::recipients(&launch.effective()));
    }
    recipients.extend(native_settings(definition)?);
    Ok(recipients)
}

/// A hash of each `native` key that is more than a switch or a number. An agent's own keys can add a
/// variable to a launch, or name a program that is run for it.
fn native_settings(definition: &Definition) -> Result<Vec<String>> {
    let mut digests = Vec::new();
    for config in definition.variants.all()? {
        for (key, value) in config.options.native {
            if !value.is_boolean() && !value.is_number() {
                digests.push(files::digest_data(json!([key, value])));
            }
        }
    }
    Ok(digests)
}

/// Whether a secret of `old` would go to a program or a host that it has not gone to.
pub fn redirects(new: &Definition, old: &Definition) -> Result<bool> {
    let known = recipients(old)?;
    Ok(recipients(new)?
        .iter()
        .any(|recipient| !known.contains(recipient)))
}
