//! Serving Streamable HTTP at `/mcp`, to both eras.

mod body;
mod guard;
mod modern;
mod sessions;

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use body::{Body, CancelOnHangUp, Response, json, refusal};
pub use guard::Guard;
use sessions::Sessions;

use super::session::parse_error;
use super::{Gateway, Session};
use crate::mcp::message::{self, Fields};
use crate::mcp::protocol::{CLIENT_KEY, Era};
use crate::mcp::queue::{self, Backlog, QUEUE_BYTES};

const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_CONNECTIONS: usize = 4096;
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// In a legacy session, hanging up does not cancel a call. Nobody can get its result, though, so it is
/// given this long to finish what it does.
const ABANDONED_CALL_TIME: Duration = Duration::from_secs(30);
const SESSION_HEADER: &str = "mcp-session-id";

struct Front {
    gateway: Arc<Gateway>,
    guard: Guard,
    sessions: Sessions,
    hasher: RandomState,
}

/// Never returns.
pub async fn serve(gateway: Arc<Gateway>, listener: TcpListener, guard: Guard) {
    let front = Arc::new(Front {
        gateway,
        guard,
        sessions: Sessions::default(),
        hasher: RandomState::new(),
    });
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = connections.clone().acquire_owned().await;
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely; some will be closed soon.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        // Without it each streamed event waits 40 ms for an acknowledgement.
        let _ = stream.set_nodelay(true);
        let front = front.clone();
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| async {
                Ok::<_, Infallible>(
                    front
                        .answer(request)
                        .await
                        .unwrap_or_else(|refusal| *refusal),
                )
            });
            let mut builder = hyper::server::conn::http1::Builder::new();
            let _ = builder
                .timer(TokioTimer::new())
                .header_read_timeout(READ_TIMEOUT)
                .serve_connection(TokioIo::new(stream), service)
                .await;
            drop(permit);
        });
    }
}

impl Front {
    async fn answer(&self, request: Request<Incoming>) -> Result<Response, Box<Response>> {
        match request.uri().path() {
            "/mcp" | "/mcp/" => {}
            // A load balancer's probe has no token and any `Host`, and learns nothing here.
            "/healthz" => return Ok(json(StatusCode::OK, r#"{"status":"ok"}"#.into())),
            _ => return Err(refusal(StatusCode::NOT_FOUND, "the endpoint is /mcp")),
        }
        let subject = self.guard.admit(request.headers())?;
        let id = request
            .headers()
            .get(SESSION_HEADER)
            .map(|id| id.to_str().unwrap_or_default());
        let session = id
            .map(|id| {
                self.sessions
                    .find(id, &subject)
                    .ok_or_else(|| refusal(StatusCode::NOT_FOUND, "Session not found"))
            })
            .transpose()?;
        match (request.method(), session) {
            (&Method::POST, session) => self.post(request, &subject, session).await,
            (&Method::GET, Some(session)) => {
                let (outbox, inbox) = queue::channel();
                session.set_outbox(outbox);
                Ok(body::events(None, inbox, Vec::new()))
            }
            (&Method::DELETE, Some(_)) => {
                self.sessions.end(id.unwrap_or_default());
                Ok(Response::new(Body::Whole(None)))
            }
            _ => {
                let mut response = refusal(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "send a POST, or open a session first",
                );
                response
                    .headers_mut()
                    .insert(header::ALLOW, HeaderValue::from_static("POST"));
                Err(response)
            }
        }
    }

    async fn post(
        &self,
        request: Request<Incoming>,
        subject: &str,
        session: Option<Arc<Session>>,
    ) -> Result<Response, Box<Response>> {
        let (head, incoming) = request.into_parts();
        // A page can send other types across origins without asking first.
        if !head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| {
            kind.as_bytes()
                .get(..16)
                .is_some_and(|kind| kind.eq_ignore_ascii_case(b"application/json"))
        }) {
            return Err(refusal(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the body must be application/json",
            ));
        }
        let too_large = || {
            refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                &format!(
                    "the body is incomplete, or larger than {} MB",
                    MAX_BODY_BYTES >> 20
                ),
            )
        };
        if hyper::body::Body::size_hint(&incoming).lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let bytes = timeout(
            READ_TIMEOUT,
            Limited::new(incoming, MAX_BODY_BYTES).collect(),
        )
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(too_large)?
        .to_bytes();
        let text = message::one_line(String::from_utf8(bytes.into()).unwrap_or_default());
        let unread = match &session {
            Some(session) => session.unread(),
            None => Backlog::new(QUEUE_BYTES),
        };
        let (outbox, mut inbox) = queue::channel_within(unread.clone());
        let anonymous = |client: &str| {
            Session::owned_by(&self.gateway, self.hasher.hash_one((subject, client)), None)
        };

        let Some(message) = Fields::parse(&text) else {
            // Revision 2025-03-26 allows batches.
            let (batch, session) = (
                message::items(&text),
                session.unwrap_or_else(|| anonymous("")),
            );
            if batch.is_empty() {
                return Err(json(StatusCode::BAD_REQUEST, parse_error()).into());
            }
            let mut calls = Vec::new();
            for item in batch {
                let task = session.receive(&Fields::parse(item).unwrap_or_default(), &outbox);
                calls.extend(task.map(|task| CancelOnHangUp::new(task, ABANDONED_CALL_TIME)));
            }
            let refusal = inbox.try_recv();
            return Ok(if calls.is_empty() && refusal.is_none() {
                body::accepted()
            } else {
                body::events(refusal, inbox, calls)
            });
        };

        let params = message.object("params");
        let era = modern::check(&self.gateway, &head.headers, &message, &params)?;
        let (mut opened, has_session) = (None, session.is_some());
        let session =
            match session {
                None if era == Era::Legacy
                    && message.text("method").as_deref() == Some("initialize") =>
                {
                    let session = Session::new(&self.gateway, None);
                    opened = Some(self.sessions.open(session.clone(), subject).ok_or_else(
                        || refusal(StatusCode::SERVICE_UNAVAILABLE, "too many sessions"),
                    )?);
                    session
                }
                session => session.unwrap_or_else(|| {
                    anonymous(params.object("_meta").raw(CLIENT_KEY).unwrap_or_default())
                }),
            };
        // Without a session, hanging up is the only way that a client has to cancel.
        let grace = if era == Era::Legacy && has_session {
            ABANDONED_CALL_TIME
        } else {
            Duration::ZERO
        };
        let call = session
            .receive(&message, &outbox)
            .map(|task| CancelOnHangUp::new(task, grace));
        drop(outbox);

        // A plain reply is the cheapest; a stream is for a call that says something first, or takes long.
        let mut response = match timeout(body::KEEP_ALIVE, inbox.recv()).await {
            Ok(None) => body::accepted(),
            Ok(Some(line)) if message::is_response(&line) => {
                let status = match era {
                    Era::Modern => modern::status(&line),
                    Era::Legacy => StatusCode::OK,
                };
                body::charged_json(status, line, &unread)
            }
            first => body::events(first.ok().flatten(), inbox, Vec::from_iter(call)),
        };
        response.headers_mut().extend(
            opened
                .and_then(|id| HeaderValue::try_from(id).ok())
                .map(|id| (header::HeaderName::from_static(SESSION_HEADER), id)),
        );
        Ok(response)
    }
}
