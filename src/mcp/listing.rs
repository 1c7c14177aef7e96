//! Starting a server only to hear what it offers.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::launch::ResolvedLaunch;
use super::peer::{Catalog, Dialer};
use super::protocol::{Era, OUR_INFO};
use super::{memory, queue};
use crate::context::Context;
use crate::error::advise;

/// What is declared to the server, as by the commands that share its cached catalog.
pub const NO_CAPABILITIES: &str = "{}";

/// The kind of client that a server is listed for.
#[derive(Clone, Copy)]
pub struct Visitor<'v> {
    pub capabilities: &'v str,
    /// The era that is tried first.
    pub era: Era,
}

impl Visitor<'_> {
    pub const PLAIN: Self = Self {
        capabilities: NO_CAPABILITIES,
        era: Era::Legacy,
    };
}

pub struct Listed {
    pub catalog: Catalog,
    pub elapsed: Duration,
    /// The bytes of a local server's processes, where the system tells.
    pub memory: Option<u64>,
}

/// A local server gets the `inherited` variables and its own.
pub async fn list_once(
    resolved: &ResolvedLaunch,
    inherited: &[(String, String)],
    context: &Context,
    visitor: Visitor<'_>,
    limit: Duration,
) -> Result<Listed> {
    let launch = resolved.ready(context).await?;
    let log = launch.log(None);
    let began = Instant::now();
    let (unasked, _ignored) = queue::channel();
    let dialer = Dialer {
        open: &|| launch.open(context, inherited, &log),
        log: log.clone(),
        unasked,
        capabilities: visitor.capabilities,
        client_info: OUR_INFO,
    };
    let greet_and_list = async {
        let peer = dialer.connect(Some(visitor.era)).await?;
        let catalog = peer.catalog().await?;
        Ok(Listed {
            catalog,
            elapsed: began.elapsed(),
            memory: peer.connection.process.and_then(memory::of_family),
        })
    };
    let Ok(listed) = tokio::time::timeout(limit, greet_and_list).await else {
        return Err(advise(
            log.explain(&format!("it did not answer within {} s", limit.as_secs())),
            "Check that it speaks MCP on this transport, or wait longer with `--timeout`",
        ));
    };
    listed
}
