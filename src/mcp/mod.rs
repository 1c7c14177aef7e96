//! Reaching a server, whatever its transport.
//!
//! Messages travel as their JSON text. `rmcp`'s transports parse into closed types, which drops unknown
//! fields and fails on unknown content, so it supplies the protocol's vocabulary and we carry the bytes.

pub mod bridge;
pub mod connection;
mod env_file;
pub mod environment;
mod events;
pub mod headers;
pub mod launch;
pub mod listing;
pub mod log;
pub mod memory;
pub mod message;
pub mod oauth;
pub mod peer;
pub mod plugin;
pub mod process;
pub mod protocol;
pub mod queue;
pub mod reaper;
mod remote;
mod repair;
mod sse;
pub mod stdio;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use queue::Weigh;
use tokio::io::{AsyncRead, AsyncWrite};

/// Far above any real tool result, and a bound on what a broken peer can make us hold.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// How much of a server's output is read ahead. Beyond it, a slow reader holds the server back.
const INCOMING_BYTES: usize = 1 << 20;
/// How much may wait for a server to read it. Beyond it, calls are refused.
const OUTGOING_BYTES: usize = 32 << 20;

pub enum Incoming {
    /// One line of JSON, and the id of the request on whose stream it came, where the transport tells.
    Message(String, Option<String>),
    /// A remote server had lost our session and has a new one, so all that we know of it may be old.
    Renewed,
    /// The connection is gone, for this reason.
    Closed(String),
}

impl Weigh for Incoming {
    fn bytes(&self) -> usize {
        match self {
            Self::Message(text, _) | Self::Closed(text) => text.len(),
            Self::Renewed => 0,
        }
    }
}

/// A connection to a server. Dropping `outgoing` ends it.
pub struct Link {
    pub outgoing: queue::Sender<String>,
    pub incoming: queue::Receiver<Incoming>,
    /// The id of the process that was started for it, if one was.
    pub process: Option<u32>,
}

/// The transport's side of a [`Link`].
struct LinkEnd {
    outgoing: queue::Receiver<String>,
    incoming: queue::Sender<Incoming>,
}

static RUNNING_REFRESHES: AtomicUsize = AtomicUsize::new(0);
static RUNNING_TRANSPORTS: AtomicUsize = AtomicUsize::new(0);

/// Runs a transport until it has closed its connection in good order.
fn spawn_transport(transport: impl Future<Output = ()> + Send + 'static) {
    RUNNING_TRANSPORTS.fetch_add(1, Ordering::Relaxed);
    tokio::spawn(async {
        transport.await;
        RUNNING_TRANSPORTS.fetch_sub(1, Ordering::Relaxed);
    });
}

/// Runs a token's refresh to its end even if the caller is cancelled, and has [`wait_for_refreshes`] wait
/// for it. One that is cut short loses a token that cannot be had again.
async fn finish_regardless<T: Send + 'static>(
    refresh: impl Future<Output = T> + Send + 'static,
) -> anyhow::Result<T> {
    RUNNING_REFRESHES.fetch_add(1, Ordering::Relaxed);
    let task = tokio::spawn(async {
        let outcome = refresh.await;
        RUNNING_REFRESHES.fetch_sub(1, Ordering::Relaxed);
        outcome
    });
    Ok(task.await?)
}

/// To be called before the runtime ends.
async fn wait_for_refreshes() {
    wait_for_none(&RUNNING_REFRESHES, Duration::from_secs(30)).await;
}

/// Gives the transports of dropped links a moment to end their sessions and let their processes exit.
pub async fn wait_for_links() {
    wait_for_none(&RUNNING_TRANSPORTS, Duration::from_millis(1200)).await;
    wait_for_refreshes().await;
}

async fn wait_for_none(running: &AtomicUsize, limit: Duration) {
    let deadline = Instant::now() + limit;
    while running.load(Ordering::Relaxed) > 0 && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

fn link() -> (Link, LinkEnd) {
    let (incoming, incoming_end) = queue::channel_of(INCOMING_BYTES);
    let (outgoing, outgoing_end) = queue::channel_of(OUTGOING_BYTES);
    (
        Link {
            outgoing,
            incoming: incoming_end,
            process: None,
        },
        LinkEnd {
            outgoing: outgoing_end,
            incoming,
        },
    )
}

/// A link over two streams of lines. `why_closed` is what calls are told if the other side ends them.
pub fn link_over(
    input: impl AsyncRead + Unpin + Send + 'static,
    output: impl AsyncWrite + Unpin + Send + 'static,
    why_closed: &'static str,
) -> Link {
    let (link, LinkEnd { outgoing, incoming }) = link();
    spawn_transport(async move {
        tokio::select! {
            _ = stdio::read_lines(input, &incoming) => {}
            _ = stdio::write_lines(outgoing, output) => {}
            () = incoming.closed() => {}
        }
        incoming.push(Incoming::Closed(why_closed.to_owned()));
    });
    link
}
