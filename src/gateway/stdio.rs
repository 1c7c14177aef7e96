//! Serving one client on this process's standard streams.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rmcp::model::ErrorCode;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use super::{Gateway, Session};
use crate::mcp::QUEUE_LENGTH;
use crate::mcp::message::{self, Fields};
use crate::mcp::stdio::{Lines, write_lines};

/// A script pipes its requests in and closes; an agent that closes is about to kill us anyway.
const LINGER: Duration = Duration::from_secs(2);

/// Returns when the client closes its end.
pub async fn serve(
    gateway: &Arc<Gateway>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin + Send + 'static,
) -> Result<()> {
    let (outbox, lines) = mpsc::channel(QUEUE_LENGTH);
    let writer = tokio::spawn(write_lines(lines, output));
    let (session, mut input) = (
        Session::new(gateway, Some(outbox.clone())),
        Lines::new(input),
    );
    let outcome = loop {
        let line = match input.next().await {
            Ok(Some(line)) if !outbox.is_closed() => line,
            other => break other.map(drop),
        };
        match Fields::parse(&line) {
            Some(message) => drop(session.receive(&message, &outbox)),
            None => {
                // Revision 2025-03-26 allows batches.
                let batch: Vec<Fields> = message::items(&line)
                    .into_iter()
                    .filter_map(Fields::parse)
                    .collect();
                batch
                    .iter()
                    .for_each(|message| drop(session.receive(message, &outbox)));
                if batch.is_empty() {
                    let _ = outbox.try_send(message::response(
                        "null",
                        Err(&message::error_object(
                            ErrorCode::PARSE_ERROR,
                            "Parse error",
                        )),
                    ));
                }
            }
        }
    };
    let _ = tokio::time::timeout(LINGER, async {
        while session.is_busy() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
    session.close();
    drop(outbox);
    let _ = tokio::time::timeout(LINGER, writer).await;
    Ok(outcome?)
}
