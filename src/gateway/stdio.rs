//! Serving one client on this process's standard streams.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::session::{Outbox, parse_error};
use super::{Gateway, Session};
use crate::mcp::message::{self, Fields};
use crate::mcp::queue;
use crate::mcp::stdio::{Lines, Oversized, write_lines};

/// A script pipes its requests in and closes; an agent that closes is about to kill us anyway.
const LINGER: Duration = Duration::from_secs(2);

/// Returns when the client closes its end.
pub async fn serve(
    gateway: &Arc<Gateway>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin + Send + 'static,
) -> Result<()> {
    let (outbox, lines) = queue::channel();
    let writer = tokio::spawn(write_lines(lines, output));
    let session = Session::new(gateway, Some(outbox.clone()));
    let outcome = read_messages(Lines::new(input), &session, &outbox).await;
    let calls_ended = async {
        while session.is_busy() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let _ = timeout(LINGER, calls_ended).await;
    session.close();
    drop(outbox);
    let _ = timeout(LINGER, writer).await;
    outcome
}

async fn read_messages(
    mut input: Lines<impl AsyncRead + Unpin>,
    session: &Arc<Session>,
    outbox: &Outbox,
) -> Result<()> {
    while !outbox.is_closed() {
        if session.is_full() {
            // In a burst, the calls that have piled up may need no more than their turn.
            tokio::task::yield_now().await;
        }
        // A client that does not read is not read either, so that its answers cannot pile up.
        outbox.backlog().room().await;
        match input.next().await {
            Ok(Some(line)) => receive_line(&line, session, outbox),
            Ok(None) => break,
            Err(error) => match Oversized::of(&error) {
                Some(oversized) => _ = outbox.push(oversized.refusal()),
                None => return Err(error.into()),
            },
        }
    }
    Ok(())
}

fn receive_line(line: &str, session: &Arc<Session>, outbox: &Outbox) {
    if let Some(message) = Fields::parse(line) {
        session.receive(&message, outbox);
        return;
    }
    // Revision 2025-03-26 allows batches.
    let batch = message::items(line);
    if batch.is_empty() {
        outbox.push(parse_error());
    }
    for item in batch {
        session.receive(&Fields::parse(item).unwrap_or_default(), outbox);
    }
}
