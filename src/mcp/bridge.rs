//! A remote server on our standard streams, for agents that cannot reach it or must not see its token.

use std::collections::HashSet;
use std::time::Duration;

use super::queue;
use anyhow::{Result, bail};

use super::message::{self, Fields};
use super::stdio::{self, Lines, Oversized};
use super::{Incoming, Link};

/// How long answers may still take once the agent has closed our input.
const LINGER: Duration = Duration::from_secs(5);

pub async fn run(
    Link {
        outgoing,
        mut incoming,
        ..
    }: Link,
) -> Result<()> {
    let (input, output) = stdio::own();
    let (to_agent, lines) = queue::channel();
    let writer = tokio::spawn(stdio::write_lines(lines, output));
    let (mut input, mut awaited, mut closed_at) = (Lines::new(input), HashSet::new(), None);

    let lost = loop {
        tokio::select! {
            // A request already written must be known before the loss of the server is, or it gets no answer.
            biased;
            line = input.next(), if closed_at.is_none() => match line {
                Ok(Some(line)) => {
                    track_request(&line, &mut awaited);
                    outgoing.send(line).await;
                }
                Ok(None) => closed_at = Some(tokio::time::Instant::now()),
                Err(error) => match Oversized::of(&error) {
                    Some(oversized) => _ = to_agent.send(oversized.refusal()).await,
                    None => return Err(error.into()),
                },
            },
            event = incoming.recv() => match event {
                Some(Incoming::Message(line, _)) => {
                    if let Some(reply) = Fields::parse(&line).filter(|message| message.raw("method").is_none()) {
                        awaited.remove(reply.raw("id").unwrap_or_default());
                    }
                    let _ = to_agent.send(line).await;
                }
                Some(Incoming::Renewed) => {
                    to_agent.push(message::notification("notifications/tools/list_changed", "{}"));
                }
                Some(Incoming::Closed(reason)) => break Some(reason),
                None => break None,
            },
            () = async { tokio::time::sleep_until(closed_at.unwrap_or_else(tokio::time::Instant::now) + LINGER).await }, if closed_at.is_some() => break None,
        }
        if closed_at.is_some() && awaited.is_empty() {
            break None;
        }
    };

    for id in awaited {
        let _ = to_agent
            .send(message::failure(
                &id,
                lost.as_deref().unwrap_or("the connection was closed"),
            ))
            .await;
    }
    drop((outgoing, to_agent));
    // The transport hangs up once it has ended the session.
    let _ = tokio::time::timeout(LINGER, async { while incoming.recv().await.is_some() {} }).await;
    super::wait_for_refreshes().await;
    let _ = writer.await;
    lost.map_or(Ok(()), |reason| bail!(reason))
}

fn track_request(line: &str, awaited: &mut HashSet<String>) {
    let Some(message) = Fields::parse(line) else {
        return;
    };
    match (message.text("method").as_deref(), message.raw("id")) {
        (Some("notifications/cancelled"), _) => awaited.remove(
            message
                .object("params")
                .raw("requestId")
                .unwrap_or_default(),
        ),
        (Some(_), Some(id)) => awaited.insert(id.to_owned()),
        _ => false,
    };
}
