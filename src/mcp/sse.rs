//! The client side of the 2024-11-05 HTTP+SSE transport: one stream in, and a POST for each message out.

use std::sync::Arc;

use super::queue;
use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, Url};
use rmcp::transport::common::http_header::{EVENT_STREAM_MIME_TYPE, JSON_MIME_TYPE};
use tokio::task::JoinSet;

use super::events;
use super::message::{self, Fields};
use super::remote::Endpoint;
use super::{Incoming, LinkEnd};

/// `first` is a message that was already taken from the link.
pub async fn run(endpoint: Arc<Endpoint>, end: LinkEnd, first: Option<String>) {
    let incoming = end.incoming.clone();
    if let Err(error) = session(endpoint, end, first).await {
        let _ = incoming.send(Incoming::Closed(error.to_string())).await;
    }
}

async fn session(
    endpoint: Arc<Endpoint>,
    mut end: LinkEnd,
    mut first: Option<String>,
) -> Result<()> {
    let response = endpoint
        .send(
            endpoint
                .request(Method::GET, &endpoint.url)
                .header(ACCEPT, EVENT_STREAM_MIME_TYPE),
        )
        .await?;
    if !response.status().is_success() {
        return Err(endpoint.refusal(response.status()));
    }
    ensure!(
        events::is_stream(&response),
        "the URL does not serve an event stream"
    );
    let mut stream = events::events(response);
    let target = loop {
        let event = stream
            .next()
            .await
            .context("the server closed the stream before it named an endpoint")?;
        if event.event.as_deref() == Some("endpoint") {
            break endpoint.url.join(event.data.unwrap_or_default().trim())?;
        }
    };
    ensure!(
        target.origin() == endpoint.url.origin(),
        "the server wants messages sent to another host, which must not get its token"
    );

    let incoming = end.incoming;
    let read = async {
        while let Some(event) = stream.next().await {
            if let Some(data) = event.data.filter(|data| Fields::parse(data).is_some()) {
                let _ = incoming
                    .send(Incoming::Message(message::one_line(data), None))
                    .await;
            }
        }
        bail!("the server closed the stream")
    };
    let write = async {
        let mut posts = JoinSet::new();
        while let Some(line) = if first.is_some() {
            first.take()
        } else {
            end.outgoing.recv().await
        } {
            while posts.try_join_next().is_some() {}
            let id = Fields::parse(&line).and_then(|message| {
                message
                    .raw("method")
                    .and(message.raw("id"))
                    .map(str::to_owned)
            });
            // Some servers accept a request only once they have run it. Other messages keep their order.
            match id {
                Some(_) => drop(posts.spawn(post(
                    endpoint.clone(),
                    target.clone(),
                    line,
                    id,
                    incoming.clone(),
                ))),
                None => {
                    post(
                        endpoint.clone(),
                        target.clone(),
                        line,
                        None,
                        incoming.clone(),
                    )
                    .await
                }
            }
        }
        Ok(())
    };
    tokio::select! { outcome = read => outcome, outcome = write => outcome }
}

async fn post(
    endpoint: Arc<Endpoint>,
    target: Url,
    line: String,
    id: Option<String>,
    incoming: queue::Sender<Incoming>,
) {
    let request = endpoint
        .request(Method::POST, &target)
        .header(CONTENT_TYPE, JSON_MIME_TYPE)
        .body(line);
    let error = match endpoint.send(request).await {
        Ok(response) if response.status().is_success() => {
            return drop(events::body(response).await);
        }
        Ok(response) => endpoint.refusal(response.status()),
        Err(error) => error,
    };
    if let Some(id) = id {
        let _ = incoming
            .send(Incoming::Message(
                message::failure(&id, &error.to_string()),
                None,
            ))
            .await;
    }
}
