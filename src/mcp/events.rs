//! Reading HTTP bodies with a bound on each message.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, anyhow};
use futures_util::{Stream, StreamExt};
use http_body_util::{BodyExt, Limited};
use reqwest::Response;
use rmcp::transport::common::http_header::EVENT_STREAM_MIME_TYPE;
use sse_stream::{Sse, SseStream};

use super::MAX_MESSAGE_BYTES;
use crate::net::root_cause;

pub type Events = Pin<Box<dyn Stream<Item = Sse> + Send>>;

pub fn is_stream(response: &Response) -> bool {
    response
        .headers()
        .get(http::header::CONTENT_TYPE)
        .is_some_and(|kind| {
            kind.as_bytes()
                .starts_with(EVENT_STREAM_MIME_TYPE.as_bytes())
        })
}

/// Ends when the connection does, or when one event outgrows the limit.
pub fn events(response: Response) -> Events {
    let pending = Arc::new(AtomicUsize::new(0));
    let counter = pending.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(io::Error::other)?;
        let fits = counter.fetch_add(chunk.len(), Ordering::Relaxed) <= MAX_MESSAGE_BYTES;
        // A stream may carry nothing but keep-alive comments for days.
        if chunk.starts_with(b":") && chunk.ends_with(b"\n") {
            counter.store(0, Ordering::Relaxed);
        }
        if fits {
            Ok(chunk)
        } else {
            Err(io::Error::other("event too large"))
        }
    });
    Box::pin(
        SseStream::from_bytes_stream(bytes).scan((), move |(), event| {
            pending.store(0, Ordering::Relaxed);
            std::future::ready(event.ok())
        }),
    )
}

pub async fn body(response: Response) -> Result<String> {
    let body = Limited::new(
        http::Response::from(response).into_body(),
        MAX_MESSAGE_BYTES,
    );
    let bytes = body
        .collect()
        .await
        .map_err(|error| anyhow!("the reply broke off: {}", root_cause(&*error)))?
        .to_bytes();
    Ok(String::from_utf8(bytes.into())?)
}
