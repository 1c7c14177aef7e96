//! One process of a locked server for many sessions.
//!
//! Each session keeps a gateway of its own. Where that would start a server that may be shared, it sends
//! an [`Offer`] to the store's background process instead, and speaks MCP to that. The background process,
//! the `host`, has a gateway for each offer, which keeps the sessions apart. If there is no host to be
//! had, the session starts the server itself.

#[cfg(unix)]
mod host;
mod offer;
#[cfg(unix)]
mod socket;

use std::path::PathBuf;

#[cfg(unix)]
pub use host::run as run_host;
pub use offer::Offer;

use crate::context::Context;
use crate::mcp::Link;
use crate::store::Store;

/// The first argument that makes this program the host.
pub const HOST_ARGUMENT: &str = "__share";

/// With this notification the host sends a session away, to start the server itself.
pub const UNSHARED: &str = "mcpsmgr/unshared";

/// The directory of the hosts' sockets, and of what `ps` reads. Only the user can enter it.
pub fn run_dir(store: &Store) -> PathBuf {
    store.private("run")
}

/// A connection to the shared server. The error says why there is none.
#[cfg(unix)]
pub async fn attach(offer: &Offer, context: &Context) -> anyhow::Result<Link> {
    let store = Store::at(&context.store);
    anyhow::ensure!(
        !offer.questions_marker(&store).exists(),
        "it asks its client questions, and does not say which client"
    );
    socket::attach(offer, &store, context).await
}

#[cfg(not(unix))]
pub async fn attach(_offer: &Offer, _context: &Context) -> anyhow::Result<Link> {
    anyhow::bail!("servers are shared only on Unix")
}

#[cfg(not(unix))]
pub fn run_host(_store: &std::path::Path, _socket: &std::path::Path) -> anyhow::Result<()> {
    anyhow::bail!("servers are shared only on Unix")
}
