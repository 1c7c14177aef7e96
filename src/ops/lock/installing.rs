//! Installing what a lock has.

use anyhow::{Context as _, Result};

use super::Locker;
use super::resolving::{Resolved, Variant, variants_of};
use crate::context::Context;
use crate::mcp::launch::ResolvedLaunch;
use crate::model::{Launch, Variants};
use crate::packages::{Installs, Manager, Reinstall, WholePin};
use crate::project::{Layers, Server};

/// npm or uv with the mirror, and the mirror's password, that the variant's launch has.
pub(super) fn manager_for(variant: &Variant, context: &Context) -> Result<Manager> {
    let runner = variant.launch.request.runner;
    let variants = &variant.server.definition.variants;
    let launch = variants
        .for_optional_agent(variant.agent.as_deref())?
        .launch;
    let launch = launch.effective();
    let local = launch.as_local().context("it is a remote server")?;

    // Only the settings are resolved, so a secret that the server itself lacks holds nothing up.
    let mut settings = variant.server.clone();
    let only_settings = Manager::settings_of(runner, local, &variant.launch.settings);
    settings.definition.variants = Variants::new(Launch::Local(only_settings));
    settings.pin = None;
    let resolved = ResolvedLaunch::resolve(&settings, None, context)?;
    let ready = if resolved.runs_commands() {
        crate::net::block_on(resolved.ready(context))?
    } else {
        resolved.clone().with_env_file(context).unwrap_or(resolved)
    };
    let mut local = ready
        .launch
        .as_local()
        .context("it is a remote server")?
        .clone();
    local
        .env
        .retain(|name, _| Manager::is_setting(runner, name));
    Manager::find(runner, &local, &ready.secrets, context)
}

pub(super) fn install_tree(
    variant: &Variant,
    resolved: &Resolved,
    reinstall: Reinstall,
    locker: &Locker,
) -> Result<()> {
    let installs = locker.installs();
    let request = &variant.launch.request;
    let manager = manager_for(variant, locker.context);
    if reinstall == Reinstall::IfMissing && installs.is_installed(&resolved.pinned.id, request) {
        // What is installed needs no package manager.
        return manager.map_or(Ok(()), |manager| {
            installs.follow_node(&resolved.pinned.id, &manager)
        });
    }
    let manager = manager?;
    (locker.progress)(
        variant.server.name(),
        &format!("installing {}", resolved.tree.size()),
    );
    locker.store().prepare_private()?;
    for file in installs.install(
        &manager,
        request,
        &resolved.pinned,
        &resolved.tree,
        reinstall,
    )? {
        let shown = locker.context.show_from_home(&file);
        (locker.progress)(
            variant.server.name(),
            &format!("taking over its data from `{shown}`"),
        );
    }
    Ok(())
}

/// Those of `servers` that may start and have trees, each with its whole pin if a tree is missing.
pub fn to_install(
    layers: &Layers,
    servers: Vec<Server>,
) -> Vec<(Server, Result<Option<WholePin>>)> {
    let installs = Installs::new(&layers.store);
    let mut found = Vec::new();
    for server in servers {
        let Some(pinned) = server
            .pin
            .as_ref()
            .filter(|pinned| !pinned.pin.trees.is_empty())
        else {
            continue;
        };
        if !server.is_accepted || !server.is_on(None) {
            continue;
        }
        let whole = if server.is_installed(&installs) {
            server.ensure_pin_is_current().map(|()| None)
        } else {
            layers.whole_pin(server.name(), pinned.layer)
        };
        found.push((server, whole));
    }
    found
}

/// Installs exactly the server's pin, and resolves nothing. `whole` is absent if nothing is missing.
pub fn install(server: &Server, whole: Option<&WholePin>, locker: &Locker) -> Result<()> {
    server.ensure_pin_is_current()?;
    for variant in variants_of([server])? {
        let request = &variant.launch.request;
        if let Some((pinned, tree)) = whole.and_then(|whole| whole.tree_for(request)) {
            let resolved = Resolved {
                pinned: pinned.clone(),
                tree: tree.clone(),
            };
            install_tree(&variant, &resolved, Reinstall::IfMissing, locker)?;
        } else if let Some(pinned) = server
            .pin
            .as_ref()
            .and_then(|pinned| pinned.pin.tree_for(request))
            && let Ok(manager) = manager_for(&variant, locker.context)
        {
            locker.installs().follow_node(&pinned.id, &manager)?;
        }
    }
    Ok(())
}
