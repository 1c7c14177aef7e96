//! Which servers are served, and keeping that in step with the layers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::cache::Cache;
use super::{Gateway, Upstream};
use crate::agent;
use crate::error::with_hint;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::peer::Kind;
use crate::mcp::plugin;
use crate::model::{Definition, Launch, identity};
use crate::project::{Layers, Server, View};

/// Looking is cheap, and unlike a file watcher it sees through symlinks, bind mounts and network drives.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Clone)]
pub struct Selection {
    /// Servers, bundles and kits. Every enabled server is served when this is absent.
    pub only: Option<Vec<String>>,
    /// Servers that are in no layer.
    pub extra: Vec<Definition>,
    /// Serve what this agent would be given: its variants, and only the servers meant for it.
    pub agent: Option<String>,
    pub view: View,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            only: None,
            extra: Vec::new(),
            agent: None,
            view: View::PROJECT,
        }
    }
}

impl Selection {
    /// One server, bundle or kit.
    pub fn of(name: &str) -> Self {
        Self {
            only: Some(vec![name.to_owned()]),
            ..Self::default()
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Mount {
    /// With the selected agent's variant as its default.
    pub definition: Definition,
    /// An error says why there is none, such as a variable that is not set.
    pub launch: Result<ResolvedLaunch, String>,
}

impl Mount {
    /// Whether curation leaves the tool within reach.
    pub fn shows(&self, tool: &str) -> bool {
        let options = &self.definition.variants.default.options;
        let is_among = |list: &Vec<String>| list.iter().any(|name| name == tool);
        options.include_tools.as_ref().is_none_or(is_among)
            && !options.exclude_tools.as_ref().is_some_and(is_among)
    }

    /// Whether the running process can stay. Curation is the gateway's own business.
    pub(super) fn runs_like(&self, other: &Self) -> bool {
        match (&self.launch, &other.launch) {
            (Ok(ours), Ok(theirs)) => {
                let has_same_sign_in =
                    !ours.launch.is_remote() || ours.tokens.owner == theirs.tokens.owner;
                ours.launch == theirs.launch
                    && ours.fingerprint == theirs.fingerprint
                    && has_same_sign_in
            }
            (ours, theirs) => ours == theirs,
        }
    }
}

impl Gateway {
    /// Mounts what the layers hold now. Only what changed restarts, and calls in flight finish where they
    /// are. A definition that cannot be read keeps its last good version. Returns the names that changed.
    pub fn reload(&self) -> Result<Vec<String>> {
        let layers = Layers::load(&self.context)?;
        let current: BTreeMap<String, Arc<Upstream>> = self.state().upstreams.clone();
        let is_first = self.capabilities.get().is_none();

        let mut next = BTreeMap::new();
        let mut mounts = Vec::new();
        for name in self.selected_names(&layers, is_first)? {
            match layers.find(&name, self.options.selection.view) {
                Ok(Some(server)) => mounts.extend(self.mount_of(server)),
                Ok(None) => {}
                Err(error) => {
                    self.report(&format!("{error:#}"));
                    next.extend(current.get(&name).map(|upstream| (name, upstream.clone())));
                }
            }
        }
        for definition in &self.options.selection.extra {
            let server = Server::standalone(definition.clone(), &self.store);
            mounts.push(self.resolve(server));
        }

        let mut changed = Vec::new();
        for mount in mounts {
            let name = mount.definition.name.to_string();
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
        if changed.is_empty() {
            return Ok(changed);
        }

        let mut state = self.state();
        state.upstreams = next.clone();
        state.index = None;
        drop(state);
        if !is_first {
            for upstream in changed.iter().filter_map(|name| next.get(name)) {
                upstream.prepare(true);
            }
            self.announce(&Kind::ALL);
        }
        Ok(changed)
    }

    /// A name that stands for nothing is an error at the start. Later it may only be gone for now.
    fn selected_names(&self, layers: &Layers, is_first: bool) -> Result<BTreeSet<String>> {
        let view = self.options.selection.view;
        let Some(only) = &self.options.selection.only else {
            return Ok(layers
                .names(view)?
                .iter()
                .map(ToString::to_string)
                .collect());
        };
        let mut names: BTreeSet<String> = self.state().added.iter().cloned().collect();
        for typed in only {
            match layers.select(typed, view) {
                Ok(selected) => names.extend(
                    selected
                        .servers
                        .iter()
                        .map(|server| server.name().to_owned()),
                ),
                Err(error) if is_first => return Err(error),
                Err(_) => names.extend([typed.clone()]),
            }
        }
        Ok(names)
    }

    /// Returns `None` for a server that is not to be served.
    fn mount_of(&self, mut server: Server) -> Option<Mount> {
        let agent = self.options.selection.agent.as_deref();
        if !server.is_on(agent) || agent.is_some_and(|agent| !server.definition.is_for(agent)) {
            return None;
        }
        if let Err(error) = server.ensure_accepted() {
            self.report(&with_hint(&error));
        }
        let variants = &mut server.definition.variants;
        variants.default = variants.for_optional_agent(agent).ok()?;
        let mount = self.resolve(server);
        if mount.launch.is_ok() && self.is_ourselves(&mount) {
            self.report(&format!(
                "`{}` is not mounted: it points back at this gateway",
                mount.definition.name
            ));
            return None;
        }
        Some(mount)
    }

    fn resolve(&self, server: Server) -> Mount {
        let launch = ResolvedLaunch::resolve(
            &server,
            self.options.selection.agent.as_deref(),
            &self.context,
        );
        Mount {
            launch: launch.map_err(|error| with_hint(&error)),
            definition: server.definition,
        }
    }

    /// Serves these servers from now on, whatever the selection says.
    pub fn also_serve(&self, names: impl IntoIterator<Item = String>) {
        self.state().added.extend(names);
    }

    /// Stops serving a server until the next reload.
    pub fn unmount(&self, name: &str) {
        let mut state = self.state();
        state.upstreams.remove(name);
        state.index = None;
        drop(state);
        self.announce(&Kind::ALL);
    }

    fn is_ourselves(&self, mount: &Mount) -> bool {
        if let Ok(ResolvedLaunch {
            launch: Launch::Remote(remote),
            ..
        }) = &mount.launch
        {
            let port = url::Url::parse(&remote.url)
                .ok()
                .and_then(|url| url.port_or_known_default());
            return identity::host(&remote.url) == "localhost"
                && port.is_some()
                && port == self.options.port;
        }
        let launch = mount.definition.launch();
        agent::is_gateway(launch)
            && agent::named_store(launch)
                .is_none_or(|store| self.context.project.join(store) == self.context.store)
    }

    /// Reloads whenever a layer changes or, on Unix, at a SIGHUP. Never returns.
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
            let is_forced = tokio::select! {
                Some(()) = asked => true,
                () = tokio::time::sleep(POLL_INTERVAL) => false,
            };
            for upstream in self.upstreams() {
                upstream.stop_if_idle(self.options.settings.idle_seconds);
            }
            let now = self.stamps();
            if (is_forced || now != seen) && !self.store.journal().is_changing() {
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
        let layers = match Layers::load(&self.context) {
            Ok(layers) => layers,
            Err(error) => return vec![error.to_string()],
        };
        let mut stamps = Vec::new();
        for path in layers.watched_paths() {
            match std::fs::read_dir(&path) {
                Ok(entries) => stamps.extend(entries.flatten().map(|entry| stamp(&entry.path()))),
                Err(_) => stamps.push(stamp(&path)),
            }
        }
        for name in layers.library.plugin_names() {
            stamps.push(
                name.to_string() + &plugin::fingerprint(&self.store.plugins_dir().join(&*name)),
            );
        }
        stamps
    }
}

fn stamp(path: &Path) -> String {
    let metadata = path
        .metadata()
        .ok()
        .map(|metadata| (metadata.modified().ok(), metadata.len()));
    format!("{metadata:?} {path:?}")
}
