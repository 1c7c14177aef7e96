//! Our two kinds of response: one JSON message, or a stream of events.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode, header};
use hyper::body::{Frame, SizeHint};
use rmcp::model::ErrorCode;
use tokio::task::AbortHandle;
use tokio::time::{Instant, Interval};

use crate::mcp::message::{self, RpcError};
use crate::mcp::queue::{self, Backlog, Charge};

/// Proxies drop a connection that has been silent for a minute.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub type Response = http::Response<Body>;

/// Cancels a call some time after its response is dropped, as it is when the client hangs up.
pub struct CancelOnHangUp {
    call: AbortHandle,
    grace: Duration,
}

impl CancelOnHangUp {
    pub fn new(call: AbortHandle, grace: Duration) -> Self {
        Self { call, grace }
    }
}

impl Drop for CancelOnHangUp {
    fn drop(&mut self) {
        if self.call.is_finished() {
            return;
        }
        let call = self.call.clone();
        let grace = self.grace;
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if !grace.is_zero() => {
                runtime.spawn(async move {
                    tokio::time::sleep(grace).await;
                    call.abort();
                });
            }
            _ => call.abort(),
        }
    }
}

pub enum Body {
    Whole(Option<Bytes>),
    Events {
        first: Option<String>,
        inbox: queue::Receiver<String>,
        keep_alive: Interval,
        _calls: Vec<CancelOnHangUp>,
    },
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take()),
            Self::Events {
                first,
                inbox,
                keep_alive,
                ..
            } => {
                match first
                    .take()
                    .map_or_else(|| inbox.poll_recv(cx), |line| Poll::Ready(Some(line)))
                {
                    Poll::Ready(line) => Poll::Ready(
                        line.map(|line| ["event: message\ndata: ", &line, "\n\n"].concat().into()),
                    ),
                    Poll::Pending => keep_alive
                        .poll_tick(cx)
                        .map(|_| Some(Bytes::from_static(b":\n\n"))),
                }
            }
        };
        bytes.map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Events { .. } => SizeHint::default(),
        }
    }
}

fn response(status: StatusCode, kind: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub fn json(status: StatusCode, text: String) -> Response {
    response(status, "application/json", Body::Whole(Some(text.into())))
}

/// Text that counts as unread until the last of it has been written to the socket.
struct Charged {
    text: String,
    _charge: Charge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

/// Like [`json`], for a result that counts against what its client has yet to read.
pub fn charged_json(status: StatusCode, text: String, unread: &Arc<Backlog>) -> Response {
    let charged = Charged {
        _charge: unread.charge(text.len()),
        text,
    };
    response(
        status,
        "application/json",
        Body::Whole(Some(Bytes::from_owner(charged))),
    )
}

pub fn accepted() -> Response {
    response(StatusCode::ACCEPTED, "text/plain", Body::Whole(None))
}

pub fn refusal(status: StatusCode, reason: &str) -> Box<Response> {
    json(
        status,
        message::refusal("null", &RpcError::new(ErrorCode::INVALID_REQUEST, reason)),
    )
    .into()
}

/// `calls` are cancelled if the client hangs up first.
pub fn events(
    first: Option<String>,
    inbox: queue::Receiver<String>,
    calls: Vec<CancelOnHangUp>,
) -> Response {
    let keep_alive = tokio::time::interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    let mut response = response(
        StatusCode::OK,
        "text/event-stream",
        Body::Events {
            first,
            inbox,
            keep_alive,
            _calls: calls,
        },
    );
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Or nginx would hold the events back.
    response
        .headers_mut()
        .insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
