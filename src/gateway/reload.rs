//! Keeping the mounted servers in step with the layers.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::cache::Cache;
use super::registry::Upstreams;
use super::{Gateway, Mount, Role, Upstream};
use crate::agent;
use crate::error::with_hint;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::peer::Kind;
use crate::mcp::plugin;
use crate::model::{Launch, identity};
use crate::project::{Layers, Server};

/// Looking is cheap, and unlike a file watcher it sees through symlinks, bind mounts and network drives.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Mounts what the layers hold now. Only what changed restarts, and calls in flight finish where they
/// are. A definition that cannot be read keeps its last good version. Returns the names that changed.
pub fn reload(gateway: &Arc<Gateway>) -> Result<Vec<String>> {
    let layers = Layers::load(&gateway.context)?;
    let selection = &gateway.options.selection;
    let current = gateway.registry.by_name();
    let is_first = gateway.declared().is_none();
    gateway.registry.forget_variables();

    let mut next = Upstreams::new();
    let mut mounts = Vec::new();
    for name in selected_names(gateway, &layers, is_first)? {
        match layers.find(&name, selection.view) {
            Ok(Some(server)) => mounts.extend(mount_of(gateway, server)),
            Ok(None) => {}
            Err(error) => {
                gateway.report(&format!("{error:#}"));
                next.extend(current.get(&name).map(|upstream| (name, upstream.clone())));
            }
        }
    }
    for definition in &selection.extra {
        mounts.push(resolve(
            gateway,
            Server::standalone(definition.clone(), &gateway.store),
        ));
    }

    let mut changed = Vec::new();
    for mount in mounts {
        let name = mount.definition.name.to_string();
        let upstream = match current.get(&name) {
            Some(upstream) if upstream.mount == mount => upstream.clone(),
            earlier => {
                changed.push(name.clone());
                Upstream::new(gateway, mount, earlier.map(Arc::as_ref))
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

    gateway.registry.replace(next.clone());
    if !is_first {
        for upstream in changed.iter().filter_map(|name| next.get(name)) {
            upstream.backend.prepare(gateway);
        }
        gateway.listeners.announce(&Kind::ALL);
        gateway.activity.note_change();
    }
    Ok(changed)
}

/// Makes `mount` the only server of a gateway that stands for one.
pub(super) fn remount(gateway: &Arc<Gateway>, mount: Mount, earlier: Option<&Upstream>) {
    let upstream = Upstream::new(gateway, mount, earlier);
    let name = upstream.name().to_owned();
    gateway
        .registry
        .replace(Upstreams::from([(name, upstream)]));
}

/// A reload that the user asked for. It also reads password managers and files of variables again, in the
/// background, and restarts the servers whose values have changed.
pub fn reload_afresh(gateway: &Arc<Gateway>) -> Result<Vec<String>> {
    let changed = reload(gateway)?;
    let gateway = gateway.clone();
    tokio::spawn(async move {
        for upstream in gateway.upstreams() {
            for instance in upstream.backend.instances() {
                if let Err(error) = instance.stop_if_values_changed(&gateway).await {
                    gateway.report(&format!(
                        "`{}` keeps its values: {error:#}",
                        upstream.name()
                    ));
                }
            }
        }
    });
    Ok(changed)
}

/// A name that stands for nothing is an error at the start. Later it may only be gone for now.
fn selected_names(gateway: &Gateway, layers: &Layers, is_first: bool) -> Result<BTreeSet<String>> {
    let view = gateway.options.selection.view;
    let Some(only) = &gateway.options.selection.only else {
        return Ok(layers
            .names(view)?
            .iter()
            .map(ToString::to_string)
            .collect());
    };
    let mut names = BTreeSet::from_iter(gateway.registry.added());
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
pub(super) fn mount_of(gateway: &Gateway, mut server: Server) -> Option<Mount> {
    let agent = gateway.options.selection.agent.as_deref();
    if !server.is_on(agent) || agent.is_some_and(|agent| !server.definition.is_for(agent)) {
        return None;
    }
    if let Err(error) = server.ensure_accepted() {
        gateway.report(&with_hint(&error));
    }
    let variants = &mut server.definition.variants;
    variants.default = variants.for_optional_agent(agent).ok()?;
    let mount = resolve(gateway, server);
    if mount.launch.is_ok() && points_back(gateway, &mount) {
        gateway.report(&format!(
            "`{}` is not mounted: it points back at this gateway",
            mount.definition.name
        ));
        return None;
    }
    Some(mount)
}

fn resolve(gateway: &Gateway, server: Server) -> Mount {
    let agent = gateway.options.selection.agent.as_deref();
    let launch = ResolvedLaunch::resolve(&server, agent, &gateway.context);
    Mount {
        launch: launch.map_err(|error| with_hint(&error)),
        definition: server.definition,
    }
}

fn points_back(gateway: &Gateway, mount: &Mount) -> bool {
    if let Ok(resolved) = &mount.launch
        && let Launch::Remote(remote) = &resolved.launch
    {
        let port = url::Url::parse(&remote.url)
            .ok()
            .and_then(|url| url.port_or_known_default());
        return identity::host(&remote.url) == "localhost"
            && port.is_some()
            && port == gateway.options.port;
    }
    let launch = mount.definition.launch();
    let context = &gateway.context;
    agent::is_gateway(launch)
        && agent::named_store(launch)
            .is_none_or(|store| context.project.join(store) == context.store)
}

/// Reloads whenever a layer changes or, on Unix, at a SIGHUP, and drops what has been idle. Never returns.
pub async fn watch(gateway: &Arc<Gateway>) {
    if gateway.options.role != Role::Merging {
        return std::future::pending().await;
    }
    #[cfg(unix)]
    let mut hangup = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).ok();
    // Empty at first, so that a change made while we were starting is not missed.
    let mut seen = Vec::new();
    let mut is_asked_for = false;
    loop {
        #[cfg(unix)]
        let asked = async { hangup.as_mut()?.recv().await };
        #[cfg(not(unix))]
        let asked = std::future::pending::<Option<()>>();
        tokio::select! {
            Some(()) = asked => is_asked_for = true,
            () = tokio::time::sleep(POLL_INTERVAL) => {}
        }
        drop_idle(gateway);
        if !gateway.store.journal().is_settled() {
            continue;
        }
        let now = stamps(gateway);
        if seen.is_empty() {
            Cache::prune(&gateway.store);
        }
        let outcome = if std::mem::take(&mut is_asked_for) {
            reload_afresh(gateway)
        } else if now != seen {
            reload(gateway)
        } else {
            continue;
        };
        seen = now;
        if let Err(error) = outcome {
            gateway.report(&format!("{error:#}"));
        }
    }
}

fn drop_idle(gateway: &Gateway) {
    gateway.drop_expired();
    let limit = Duration::from_secs(gateway.options.settings.idle_seconds);
    if !limit.is_zero() {
        gateway.stop_idle(limit);
    }
}

/// Changes whenever anything that a reload reads does.
fn stamps(gateway: &Gateway) -> Vec<String> {
    let layers = match Layers::load(&gateway.context) {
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
            name.to_string() + &plugin::fingerprint(&gateway.store.plugins_dir().join(&*name)),
        );
    }
    stamps
}

fn stamp(path: &Path) -> String {
    format!("{:?} {path:?}", time_and_size(path))
}

/// What tells one version of a file from the next. Returns `None` if there is no file.
pub(super) fn time_and_size(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}
