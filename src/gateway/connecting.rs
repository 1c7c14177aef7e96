//! Reaching a server for an instance: through the host or by starting it, then greeting and listing it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use tokio::time::timeout;

use super::backend::Backend;
use super::instance::Instance;
use super::sharing::{self, Offer};
use super::{Gateway, lock, subscriptions, unasked};
use crate::error::with_hint;
use crate::mcp::connection::Call;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::log::{self, Log};
use crate::mcp::peer::{Dialer, Peer};
use crate::mcp::protocol::OUR_INFO;
use crate::mcp::{Link, environment, queue};
use crate::model::Launch;

/// `npx` and `uvx` may have to download the server first.
pub const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Connected {
    pub peer: Arc<Peer>,
    /// With the values that its secrets had at the start.
    pub launch: Launch<String>,
    /// The open `subscriptions/listen` of a modern server.
    pub listening: Option<Call>,
    /// The key of the shared server, if that is what was reached.
    pub shared_as: Option<String>,
}

pub async fn connect(
    instance: &Arc<Instance>,
    gateway: &Gateway,
    backend: &Backend,
) -> Result<Connected> {
    let resolved = backend
        .launch
        .as_ref()
        .map_err(|reason| anyhow!("{reason}"))?;
    let resolved = resolved.ready(&gateway.context).await?;
    let log_path = log::dir(&gateway.store).join(format!("{}.{}", backend.name, log::EXTENSION));
    let mut secrets = resolved.secrets.clone();
    secrets.extend(environment::credential_values(&gateway.context));
    let log = Arc::new(Log::new(
        gateway.store.prepare_private().is_ok().then_some(log_path),
        &secrets,
    ));
    let (key, shared_link) = attach(gateway, &resolved, &log).await.unzip();
    let shared_link = Mutex::new(shared_link);
    let open = || match lock(&shared_link).take() {
        Some(link) => Ok(link),
        None => start_own(gateway, backend, &resolved, &log),
    };

    lock(&instance.roots).restart();
    let (unasked, events) = queue::channel();
    let declared = gateway.declared();
    let dialer = Dialer {
        open: &open,
        log: log.clone(),
        unasked,
        capabilities: declared
            .as_ref()
            .map_or("{}", |declared| &declared.capabilities),
        client_info: gateway.client_info.get().map_or(OUR_INFO, String::as_str),
    };
    let greet_and_list = async {
        let peer = Arc::new(dialer.connect(backend.era_to_greet_in(gateway)).await?);
        ensure!(
            peer.greeting.info["instance"] != gateway.identity.as_str(),
            "it points back at this gateway"
        );
        if gateway.is_host() {
            peer.connection.mind_abandoned_calls();
        }
        // A server may ask for the roots before it will list anything.
        tokio::spawn(unasked::attend(
            Arc::downgrade(instance),
            Arc::downgrade(&peer),
            events,
        ));
        let listening = subscriptions::resume(instance, &peer).await;
        let catalog = peer.catalog().await?;
        Ok((peer, listening, catalog))
    };
    let limit = resolved
        .startup_timeout_ms
        .map_or(START_TIMEOUT, Duration::from_millis);
    let Ok(outcome) = timeout(limit, greet_and_list).await else {
        if let Some(cache) = backend.cache(gateway) {
            cache.note_hang();
        }
        bail!(log.explain(&format!(
            "it did not answer within {} s",
            limit.as_secs_f32()
        )));
    };
    let (peer, listening, catalog) =
        outcome.map_err(|error| anyhow!(log.mask(&with_hint(&error))))?;
    // If the host has ended during the greeting, the dialer has started a process of our own.
    let shared_as = key.filter(|_| peer.connection.process.is_none());
    instance.publish(gateway, backend, catalog, shared_as.is_some());
    Ok(Connected {
        peer,
        launch: resolved.launch.clone(),
        listening,
        shared_as,
    })
}

/// The key of the shared server and a link to it. Where that cannot be had, the server's log says why.
async fn attach(gateway: &Gateway, resolved: &ResolvedLaunch, log: &Log) -> Option<(String, Link)> {
    // A gateway with many clients does the sharing itself.
    if gateway.has_many_clients() || !gateway.options.settings.share {
        return None;
    }
    let attached = async {
        let Some(offer) = Offer::of(resolved, &gateway.context)? else {
            return Ok(None);
        };
        let link = sharing::attach(&offer, &gateway.context).await?;
        anyhow::Ok(Some((offer.key, link)))
    };
    attached.await.unwrap_or_else(|error| {
        log.write_to_file(&log.mask(&format!("mcpsmgr: not shared: {error:#}")));
        None
    })
}

fn start_own(
    gateway: &Gateway,
    backend: &Backend,
    resolved: &ResolvedLaunch,
    log: &Arc<Log>,
) -> Result<Link> {
    let inheritance = backend.inheritance(gateway);
    if !inheritance.withheld.is_empty() {
        log.write_to_file(&format!(
            "mcpsmgr: withheld, since the definition does not refer to them: {}",
            inheritance.withheld.join(", ")
        ));
    }
    resolved.open(&gateway.context, &inheritance.variables, log)
}
