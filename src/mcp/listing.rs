//! Starting a server only to hear what it offers.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::launch::ResolvedLaunch;
use super::peer::{Catalog, Dialer};
use super::protocol::Era;
use super::queue;
use crate::context::Context;
use crate::error::advise;

/// What is declared to the server, as by the commands that share its cached catalog.
pub const NO_CAPABILITIES: &str = "{}";

/// Returns the server's catalog, and how long it took to come. A local server gets the `inherited`
/// variables and its own.
pub async fn list_once(
    resolved: &ResolvedLaunch,
    inherited: &[(String, String)],
    context: &Context,
    limit: Duration,
) -> Result<(Catalog, Duration)> {
    let launch = resolved.ready(context).await?;
    let log = launch.log(None);
    let began = Instant::now();
    let (unasked, _ignored) = queue::channel();
    let dialer = Dialer {
        open: &|| launch.open(context, inherited, &log),
        log: log.clone(),
        unasked,
        capabilities: NO_CAPABILITIES,
    };
    let greet_and_list = async { dialer.connect(Some(Era::Legacy)).await?.catalog().await };
    let Ok(catalog) = tokio::time::timeout(limit, greet_and_list).await else {
        return Err(advise(
            log.explain(&format!("it did not answer within {} s", limit.as_secs())),
            "Check that it speaks MCP on this transport, or wait longer with `--timeout`",
        ));
    };
    Ok((catalog?, began.elapsed()))
}
