//! Which servers are served, and keeping that in step with the store.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::cache::Cache;
use super::{Gateway, Upstream};
use crate::mcp::launch::Launch;
use crate::mcp::peer::Kind;
use crate::mcp::plugin;
use crate::server::{Config, Definition, identity};
use crate::source::stored;
use crate::store::Secrets;

/// Looking is cheap, and unlike a file watcher it sees through symlinks, bind mounts and network drives.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Clone, Default)]
pub struct Selection {
    /// Stored servers, bundles and kits; every enabled server when absent.
    pub only: Option<Vec<String>>,
    /// Servers that are not in the store.
    pub extra: Vec<Definition>,
    /// Serve what this agent would be given: its variants, and only the servers meant for it.
    pub agent: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct Mount {
    pub definition: Definition,
    /// Or why there is none, such as a variable that is not set.
    pub launch: Result<Launch, String>,
}

impl Mount {
    pub fn shows(&self, tool: &str) -> bool {
        let Config {
            include_tools,
            exclude_tools,
            ..
        } = &self.definition.variants.default;
        let names = |list: &Vec<String>| list.iter().any(|name| name == tool);
        include_tools.as_ref().is_none_or(names) && !exclude_tools.as_ref().is_some_and(names)
    }

    /// Whether the running process can stay: curation is the gateway's own business.
    pub(super) fn runs_like(&self, other: &Self) -> bool {
        let essence = |mount: &Self| {
            mount.launch.clone().map(|launch| {
                (
                    Config::default().with_launch(launch.config),
                    launch.fingerprint,
                )
            })
        };
        essence(self) == essence(other)
    }
}

impl Gateway {
    /// Mounts what the store holds now. Only what changed restarts, and calls in flight finish where they are.
    /// A definition that cannot be read keeps its last good version. Returns the names that changed.
    pub fn reload(&self) -> Result<Vec<String>> {
        let (listing, secrets) = (self.store.list()?, self.store.secrets()?);
        let current: BTreeMap<String, Arc<Upstream>> = self.state().upstreams.clone();
        let is_first = self.capabilities.get().is_none();
        let mut wanted: HashSet<String> = self.state().added.iter().cloned().collect();
        for typed in self.options.selection.only.iter().flatten() {
            let names = match stored::get(&self.store, typed, &self.context) {
                Ok(found) => found
                    .servers
                    .iter()
                    .map(|server| server.name.to_string())
                    .collect(),
                Err(error) if is_first => return Err(error),
                Err(_) => vec![typed.clone()],
            };
            wanted.extend(names);
        }
        let is_wanted = |name: &str| self.options.selection.only.is_none() || wanted.contains(name);

        let mut next = BTreeMap::new();
        for (name, error) in listing.broken.iter().filter(|(name, _)| is_wanted(name)) {
            self.report(&format!("{error:#}"));
            next.extend(
                current
                    .get_key_value(&**name)
                    .map(|(name, upstream)| (name.clone(), upstream.clone())),
            );
        }
        let (agent, no_secrets) = (self.options.selection.agent.as_deref(), Secrets::default());
        let as_for_agent = |mut server: Definition| {
            if let Some(agent) = agent {
                server.variants.default = server
                    .variants
                    .for_agent(agent)
                    .ok()
                    .filter(|_| server.is_for(agent))?;
            }
            Some(server).filter(|server| server.is_enabled() && is_wanted(&server.name))
        };
        let stored = listing.servers.into_iter().filter_map(as_for_agent);
        let mut changed = Vec::new();
        for (definition, is_stored) in stored.map(|server| (server, true)).chain(
            self.options
                .selection
                .extra
                .iter()
                .map(|server| (server.clone(), false)),
        ) {
            let name = definition.name.to_string();
            // A stored secret is for the stored definition, and for no namesake from elsewhere.
            let launch = Launch::resolve(
                &definition,
                agent,
                if is_stored { &secrets } else { &no_secrets },
                &self.context,
            );
            let mount = Mount {
                launch: launch.map_err(|error| crate::error::with_hint(&error)),
                definition,
            };
            if is_stored
                && mount
                    .launch
                    .as_ref()
                    .is_ok_and(|launch| self.is_ourselves(&launch.config))
            {
                self.report(&format!(
                    "`{name}` is not mounted: it points back at this gateway"
                ));
                continue;
            }
            let upstream = match current.get(&name) {
                Some(upstream) if upstream.mount == mount => upstream.clone(),
                earlier => {
                    changed.push(name.clone());
                    Upstream::new(self.this.clone(), mount, earlier.map(Arc::as_ref))
                }
            };
            next.insert(name, upstream);
        }
        changed.extend(
            current
                .keys()
                .filter(|name| !next.contains_key(*name))
                .cloned(),
        );

        if !changed.is_empty() {
            let mut state = self.state();
            (state.upstreams, state.index) = (next.clone(), None);
            drop(state);
            if !is_first {
                changed
                    .iter()
                    .filter_map(|name| next.get(name))
                    .for_each(|upstream| upstream.prepare(true));
                self.announce(&Kind::ALL);
            }
        }
        Ok(changed)
    }

    /// Until the next reload.
    pub fn unmount(&self, name: &str) {
        let mut state = self.state();
        state.upstreams.remove(name);
        state.index = None;
        drop(state);
        self.announce(&Kind::ALL);
    }

    fn is_ourselves(&self, config: &Config) -> bool {
        if config.is_remote() {
            let port = url::Url::parse(&config.url)
                .ok()
                .and_then(|url| url.port_or_known_default());
            return identity::host(&config.url) == "localhost"
                && port.is_some()
                && port == self.options.port;
        }
        let elsewhere = config
            .args
            .iter()
            .skip_while(|arg| *arg != "--home")
            .nth(1)
            .or(config.env.get("MCPSMGR_HOME"));
        crate::agent::is_gateway(config)
            && elsewhere.is_none_or(|home| self.context.project.join(home) == self.context.store)
    }

    /// Reloads whenever the store changes or, on Unix, at a SIGHUP. Never returns.
    pub async fn watch(&self) {
        #[cfg(unix)]
        let mut hangup =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).ok();
        // Empty at first, so that a change made while we were starting is not missed.
        let mut seen = Vec::new();
        loop {
            #[cfg(unix)]
            let asked = async { hangup.as_mut()?.recv().await };
            #[cfg(not(unix))]
            let asked = std::future::pending::<Option<()>>();
            let forced = tokio::select! { Some(()) = asked => true, () = tokio::time::sleep(POLL_INTERVAL) => false };
            self.upstreams()
                .iter()
                .for_each(|upstream| upstream.stop_if_idle(self.options.settings.idle_seconds));
            let now = self.stamps();
            if (forced || now != seen) && !self.store.is_changing() {
                if seen.is_empty() {
                    Cache::prune(self);
                }
                seen = now;
                if let Err(error) = self.reload() {
                    self.report(&format!("{error:#}"));
                }
            }
        }
    }

    /// Changes whenever anything that a reload reads does.
    fn stamps(&self) -> Vec<String> {
        let definitions = std::fs::read_dir(self.store.servers_dir())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let stamp = |path: PathBuf| {
            format!(
                "{:?} {path:?}",
                path.metadata()
                    .map(|metadata| (metadata.modified().ok(), metadata.len()))
                    .ok()
            )
        };
        let plugins = self.store.plugin_names().into_iter().map(|name| {
            name.to_string() + &plugin::fingerprint(&self.store.plugins_dir().join(&*name))
        });
        definitions
            .chain([self.store.secrets_path(), self.store.kits_path()])
            .map(stamp)
            .chain(plugins)
            .collect()
    }
}
