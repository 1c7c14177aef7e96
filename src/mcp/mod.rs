//! Reaching a server, whatever its transport.
//!
//! Messages travel as their JSON text. `rmcp`'s transports parse into closed types, which drops unknown
//! fields and fails on unknown content, so it supplies the protocol's vocabulary and we carry the bytes.

pub mod bridge;
pub mod connection;
mod env_file;
mod events;
pub mod headers;
pub mod launch;
pub mod log;
pub mod message;
pub mod oauth;
pub mod peer;
pub mod plugin;
pub mod process;
pub mod protocol;
pub mod reaper;
mod remote;
mod sse;
pub mod stdio;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

/// Far above any real tool result, and a bound on what a broken peer can make us hold.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// How many messages may wait for a peer that is slow to read.
pub const QUEUE_LENGTH: usize = 4096;

pub enum Incoming {
    /// One line of JSON, and the id of the request on whose stream it came, where the transport tells.
    Message(String, Option<String>),
    /// The connection is gone, for this reason.
    Closed(String),
}

/// A connection to a server. Dropping `outgoing` ends it.
pub struct Link {
    pub outgoing: mpsc::Sender<String>,
    pub incoming: mpsc::Receiver<Incoming>,
}

/// The transport's side of a [`Link`].
struct LinkEnd {
    outgoing: mpsc::Receiver<String>,
    incoming: mpsc::Sender<Incoming>,
}

static RUNNING_TRANSPORTS: AtomicUsize = AtomicUsize::new(0);

/// Runs a transport until it has closed its connection in good order.
fn spawn_transport(transport: impl Future<Output = ()> + Send + 'static) {
    RUNNING_TRANSPORTS.fetch_add(1, Ordering::Relaxed);
    tokio::spawn(async {
        transport.await;
        RUNNING_TRANSPORTS.fetch_sub(1, Ordering::Relaxed);
    });
}

/// Gives the transports of dropped links a moment to end their sessions and let their processes exit.
pub async fn wait_for_links() {
    let deadline = Instant::now() + Duration::from_millis(1200);
    while RUNNING_TRANSPORTS.load(Ordering::Relaxed) > 0 && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

fn link() -> (Link, LinkEnd) {
    // A slow reader holds the server back instead of filling our memory.
    let (incoming, incoming_end) = mpsc::channel(256);
    let (outgoing, outgoing_end) = mpsc::channel(QUEUE_LENGTH);
    (
        Link {
            outgoing,
            incoming: incoming_end,
        },
        LinkEnd {
            outgoing: outgoing_end,
            incoming,
        },
    )
}
