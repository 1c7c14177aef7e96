//! Filling the cache from which a launcher answers, so that even a first session starts no server.

use std::time::Duration;

use crate::context::Context;
use crate::gateway::ALL_CAPABILITIES;
use crate::gateway::cache::Cache;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::listing::{NO_CAPABILITIES, Visitor, list_once};
use crate::mcp::peer::Catalog;
use crate::mcp::protocol::Era;
use crate::project::Server;

/// The server has just started once. One that takes this long is waiting for something from its client.
const SECOND_START_TIME: Duration = Duration::from_secs(15);

/// Whether there is nothing for [`prepare_lazy_start`] to do, or it could not be done.
pub(super) fn is_prepared(server: &Server, context: &Context) -> bool {
    match ResolvedLaunch::resolve(server, None, context) {
        Ok(resolved) if resolved.locked.is_some() => {
            let cache = Cache::in_era(context, &resolved, NO_CAPABILITIES, Era::Legacy);
            cache.load_exact(Era::Legacy).is_some()
        }
        _ => true,
    }
}

/// `plain` is what the server lists for a legacy client that can do nothing. If it lists the same for a
/// modern one that can do everything, that holds for any client. Otherwise each kind of client starts it once.
pub(super) async fn prepare_lazy_start(
    resolved: &ResolvedLaunch,
    inherited: &[(String, String)],
    context: &Context,
    plain: &Catalog,
) {
    let cache = Cache::in_era(context, resolved, NO_CAPABILITIES, Era::Legacy);
    cache.save(plain);
    let visitor = Visitor {
        capabilities: ALL_CAPABILITIES,
        era: Era::Modern,
    };
    // The first process may hold a port or a file.
    crate::mcp::wait_for_links().await;
    if let Ok(listed) = list_once(resolved, inherited, context, visitor, SECOND_START_TIME).await
        && listed.catalog.has_same_lists(plain)
    {
        cache.save_for_any_client(plain, Era::Legacy);
        cache.save_for_any_client(&listed.catalog, Era::Modern);
    }
}
