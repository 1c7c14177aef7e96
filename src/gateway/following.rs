//! Having a launcher take up a changed definition, secret or lock.
//!
//! It looks before each call, and does not poll, since a machine may have a hundred launchers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::reload::{mount_of, remount, time_and_size};
use super::{Gateway, Mount, lock};
use crate::error::with_hint;
use crate::mcp::peer::Kind;
use crate::project::{Layers, Server};

/// The files that the launcher's server was read from, each with the time and size that it had then.
#[derive(Default)]
pub struct Sources(Vec<(PathBuf, Option<(SystemTime, u64)>)>);

impl Sources {
    fn of(layers: &Layers, name: &str) -> Self {
        let mut paths = layers.watched_paths();
        paths.push(layers.library.path(name));
        // Each change that a command makes shows here, even one that begins a new layer.
        paths.push(layers.store.journal().history_dir());
        let seen = Vec::from_iter(paths.iter().map(|path| time_and_size(path)));
        Self(paths.into_iter().zip(seen).collect())
    }

    fn are_unchanged(&self) -> bool {
        !self.0.is_empty()
            && self
                .0
                .iter()
                .all(|(path, seen)| time_and_size(path) == *seen)
    }
}

/// Replaces the server if it has changed. Calls in flight finish where they are.
pub(super) fn follow_definition(gateway: &Arc<Gateway>) {
    let mut sources = lock(&gateway.sources);
    if sources.are_unchanged() || !gateway.store.journal().is_settled() {
        return;
    }
    let (Some(current), Ok(layers)) = (gateway.registry.first(), Layers::load(&gateway.context))
    else {
        return;
    };
    *sources = Sources::of(&layers, current.name());
    drop(sources);
    let found = layers.get(current.name(), gateway.options.selection.view);
    let Some(mount) = found.ok().and_then(|server| successor(gateway, server)) else {
        return;
    };
    if mount.runs_like(&current.mount) {
        return;
    }
    remount(gateway, mount, Some(&current));
    for upstream in gateway.upstreams() {
        upstream.backend.prepare(gateway);
    }
    gateway.listeners.announce(&Kind::ALL);
    gateway.activity.note_change();
}

/// Returns `None` while the session is to keep what it has: after a pull, until `sync` has run.
fn successor(gateway: &Gateway, server: Server) -> Option<Mount> {
    if !server.is_accepted {
        return None;
    }
    if let Err(error) = server.ensure_may_launch(gateway.options.selection.agent.as_deref()) {
        return Some(Mount {
            launch: Err(with_hint(&error)),
            definition: server.definition,
        });
    }
    let mount = mount_of(gateway, server)?;
    let locked = mount
        .launch
        .as_ref()
        .ok()
        .and_then(|resolved| resolved.locked.as_ref());
    let is_installed =
        locked.is_none_or(|locked| locked.ensure_installed(&mount.definition.name).is_ok());
    is_installed.then_some(mount)
}
