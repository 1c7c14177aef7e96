//! One client: what it can do, its calls in flight, and the questions we have put to it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rmcp::model::ErrorCode;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use super::{Gateway, lock};
use crate::mcp::connection::Owner;
use crate::mcp::message::{self, Fields, Outcome};
use crate::mcp::peer::Behalf;
use crate::mcp::protocol::*;

const MAX_CALLS_IN_FLIGHT: u64 = 1024;

pub type Outbox = mpsc::Sender<String>;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);
static CALLS_IN_FLIGHT: AtomicU64 = AtomicU64::new(0);

pub(super) fn next_id() -> u64 {
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

pub struct Session {
    pub owner: Owner,
    gateway: Weak<Gateway>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// As declared in `initialize`.
    pub capabilities: Option<Arc<str>>,
    pub log_level: Option<LogLevel>,
    /// Where messages that belong to no request go.
    pub outbox: Option<Outbox>,
    calls: HashMap<String, AbortHandle>,
    questions: HashMap<u64, oneshot::Sender<Outcome>>,
}

/// One request's view of its client.
#[derive(Clone)]
pub struct Caller {
    pub session: Arc<Session>,
    /// The request's own stream.
    pub outbox: Outbox,
    pub id: String,
    pub era: Era,
    pub capabilities: Arc<str>,
    pub log_level: Option<LogLevel>,
    pub progress_token: Option<String>,
}

/// Counts a call from its start until it ends or is aborted.
struct InFlight(Arc<Session>, String);

impl Drop for InFlight {
    fn drop(&mut self) {
        CALLS_IN_FLIGHT.fetch_sub(1, Ordering::Relaxed);
        self.0.state().calls.remove(&self.1);
    }
}

impl Session {
    pub fn new(gateway: &Arc<Gateway>, outbox: Option<Outbox>) -> Arc<Self> {
        Self::owned_by(gateway, next_id(), outbox)
    }

    pub(super) fn owned_by(
        gateway: &Arc<Gateway>,
        owner: Owner,
        outbox: Option<Outbox>,
    ) -> Arc<Self> {
        Arc::new(Self {
            owner,
            gateway: Arc::downgrade(gateway),
            state: Mutex::new(State {
                outbox,
                ..State::default()
            }),
        })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn is_busy(&self) -> bool {
        !self.state().calls.is_empty()
    }

    /// Takes one message from the client. A request is answered on `outbox`, by a task whose handle is returned.
    pub fn receive(self: &Arc<Self>, message: &Fields, outbox: &Outbox) -> Option<AbortHandle> {
        let gateway = self.gateway.upgrade()?;
        let refuse =
            |id: &str, error: String| drop(outbox.try_send(message::response(id, Err(&error))));
        match (message.raw("id"), message.text("method")) {
            (Some(id), Some(method)) if id != "null" => {
                if self.state().calls.contains_key(id) {
                    refuse(
                        id,
                        message::error_object(
                            ErrorCode::INVALID_REQUEST,
                            "a request with this id is still in flight",
                        ),
                    );
                    return None;
                }
                let (guard, session, outbox) = (
                    InFlight(self.clone(), id.to_owned()),
                    self.clone(),
                    outbox.clone(),
                );
                if CALLS_IN_FLIGHT.fetch_add(1, Ordering::Relaxed) >= MAX_CALLS_IN_FLIGHT {
                    refuse(
                        id,
                        message::internal_error(&format!(
                            "more than {MAX_CALLS_IN_FLIGHT} calls are in flight; try again"
                        )),
                    );
                    return None;
                }
                let (method, params) = (
                    method.into_owned(),
                    message.raw("params").unwrap_or("{}").to_owned(),
                );
                let task = tokio::spawn(async move {
                    let params = Fields::parse(&params).unwrap_or_default();
                    let outcome = match session.caller(&guard.1, &params, outbox.clone()) {
                        Ok(caller) => gateway.dispatch(&caller, &method, &params).await,
                        Err(error) => Err(error),
                    };
                    let _ = outbox
                        .send(message::response(
                            &guard.1,
                            outcome.as_deref().map_err(String::as_str),
                        ))
                        .await;
                });
                self.state()
                    .calls
                    .insert(id.to_owned(), task.abort_handle());
                return Some(task.abort_handle());
            }
            (None, Some(method)) => match &*method {
                "notifications/cancelled" => {
                    let task = self
                        .state()
                        .calls
                        .get(message.object("params").raw("requestId")?)
                        .cloned();
                    task?.abort();
                }
                "notifications/roots/list_changed" => {
                    let peers = gateway
                        .upstreams()
                        .into_iter()
                        .filter_map(|upstream| upstream.running());
                    peers
                        .filter(|peer| peer.greeting.era == Era::Legacy)
                        .for_each(|peer| peer.connection.notify(&method, "{}"));
                }
                _ => {}
            },
            (Some(id), None) if message.raw("result").or(message.raw("error")).is_some() => {
                let outcome = message.raw("error").map_or_else(
                    || Ok(message.raw("result").unwrap_or("{}").to_owned()),
                    |error| Err(error.to_owned()),
                );
                let _ = self
                    .state()
                    .questions
                    .remove(&id.parse().ok()?)?
                    .send(outcome);
            }
            (id, _) => refuse(
                id.unwrap_or("null"),
                message::error_object(ErrorCode::INVALID_REQUEST, "Invalid request"),
            ),
        }
        None
    }

    /// A request that carries any of the modern keys is modern, and must then carry them all.
    pub(super) fn caller(
        self: &Arc<Self>,
        id: &str,
        params: &Fields,
        outbox: Outbox,
    ) -> Result<Caller, String> {
        let meta = params.object("_meta");
        let (era, capabilities, log_level) =
            match (meta.text(VERSION_KEY), meta.raw(CAPABILITIES_KEY)) {
                (None, None) => {
                    let state = self.state();
                    (
                        Era::Legacy,
                        state.capabilities.clone().unwrap_or_else(|| "{}".into()),
                        state.log_level,
                    )
                }
                (Some(version), _) if version != MODERN.as_str() => {
                    return Err(unsupported_version(&version));
                }
                (Some(_), Some(capabilities)) if capabilities.starts_with('{') => (
                    Era::Modern,
                    relayable(capabilities).into(),
                    meta.text(LOG_LEVEL_KEY)
                        .and_then(|name| LogLevel::parse(&name)),
                ),
                _ => return Err(missing_meta()),
            };
        let progress_token = meta.raw("progressToken").map(str::to_owned);
        Ok(Caller {
            session: self.clone(),
            outbox,
            id: id.to_owned(),
            era,
            capabilities,
            log_level,
            progress_token,
        })
    }

    /// Puts a request to a legacy client, and withdraws it if the asker gives up.
    pub(super) async fn ask(&self, outbox: &Outbox, method: &str, params: &str) -> Outcome {
        struct Open<'a>(&'a Session, &'a Outbox, u64);
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                if self.0.state().questions.remove(&self.2).is_some() {
                    let _ = self.1.try_send(message::notification(
                        "notifications/cancelled",
                        &json!({"requestId": self.2}).to_string(),
                    ));
                }
            }
        }
        let (open, (sender, answer)) = (Open(self, outbox, next_id()), oneshot::channel());
        self.state().questions.insert(open.2, sender);
        let gone = || message::internal_error("the client has gone");
        outbox
            .send(message::request(&open.2.to_string(), method, params))
            .await
            .map_err(|_| gone())?;
        answer.await.unwrap_or_else(|_| Err(gone()))
    }

    /// Cancels its calls and ends its subscriptions.
    pub fn close(&self) {
        let calls = std::mem::take(&mut *self.state()).calls;
        calls.values().for_each(AbortHandle::abort);
        self.gateway
            .upgrade()
            .inspect(|gateway| gateway.stop_listening(self.owner));
    }
}

pub(super) fn unsupported_version(requested: &str) -> String {
    message::error_with_data(
        ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
        "Unsupported protocol version",
        json!({"supported": [MODERN], "requested": requested}),
    )
}

pub(super) fn missing_meta() -> String {
    message::invalid_params(&format!(
        "`_meta` must carry `{VERSION_KEY}` and `{CAPABILITIES_KEY}`"
    ))
}

/// A client's capabilities without tasks, which we do not relay.
pub(super) fn relayable(capabilities: &str) -> Cow<'_, str> {
    let Some(mut fields) = capabilities
        .contains("tasks")
        .then(|| Fields::parse(capabilities))
        .flatten()
    else {
        return capabilities.into();
    };
    let extensions = fields.raw("extensions").map(str::to_owned);
    fields.remove("tasks");
    if let Some(mut extensions) = extensions.as_deref().and_then(Fields::parse) {
        extensions.remove("io.modelcontextprotocol/tasks");
        fields.set("extensions", extensions.to_json());
    }
    fields.to_json().into()
}

impl Caller {
    /// For calls that this program makes itself. What the server says meanwhile arrives on the receiver.
    pub fn local(gateway: &Arc<Gateway>) -> (Self, mpsc::Receiver<String>) {
        let (outbox, inbox) = mpsc::channel(crate::mcp::QUEUE_LENGTH);
        let caller = Session::new(gateway, None)
            .caller("0", &Fields::default(), outbox)
            .expect("no `_meta`, so nothing to refuse");
        (caller, inbox)
    }

    /// For the calls that a tool of ours makes while it runs. A modern client could not be asked in the middle of one.
    pub fn nested(&self) -> Self {
        let capabilities = if self.era == Era::Legacy {
            self.capabilities.clone()
        } else {
            "{}".into()
        };
        let (era, log_level) = (
            Era::Legacy,
            self.log_level
                .or(LogLevel::parse("emergency").filter(|_| self.era == Era::Modern)),
        );
        Self {
            era,
            capabilities,
            log_level,
            progress_token: None,
            ..self.clone()
        }
    }

    pub(super) fn behalf(&self) -> Behalf<'_> {
        Behalf {
            owner: self.session.owner,
            capabilities: &self.capabilities,
            log_level: self
                .log_level
                .or((self.era == Era::Legacy).then_some(LogLevel::INFO)),
        }
    }

    /// Whether the client declared what a server's request needs, down to the mode of an elicitation.
    pub fn can_answer(&self, method: &str, params: &str) -> bool {
        let (declared, params) = (
            Fields::parse(&self.capabilities).unwrap_or_default(),
            Fields::parse(params).unwrap_or_default(),
        );
        let (name, mode) = (capability_for(method), params.text("mode"));
        let details = declared.object(name);
        declared.raw(name).is_some_and(|value| value != "null")
            && match (name, mode.as_deref().unwrap_or("form")) {
                ("elicitation", "form") => details.is_empty() || details.raw("form").is_some(),
                ("elicitation", mode) => details.raw(mode).is_some(),
                ("sampling", _) => params.raw("tools").is_none() || details.raw("tools").is_some(),
                _ => true,
            }
    }

    /// Asks a legacy client.
    pub async fn ask(&self, method: &str, params: &str) -> Outcome {
        if self.can_answer(method, params) {
            self.session.ask(&self.outbox, method, params).await
        } else {
            Err(message::method_not_found(method))
        }
    }

    pub async fn notify(&self, method: &str, params: &str) {
        let _ = self
            .outbox
            .send(message::notification(method, params))
            .await;
    }

    pub async fn progress(&self, step: usize, text: &str) {
        if let Some(token) = &self.progress_token {
            self.notify(
                "notifications/progress",
                &format!(
                    r#"{{"progressToken":{token},"progress":{step},"message":{}}}"#,
                    message::quote(text)
                ),
            )
            .await;
        }
    }
}

/// Whether a log message is loud enough for a client. A legacy one that set no level gets all.
pub(super) fn wants_log(era: Era, threshold: Option<LogLevel>, params: &Fields) -> bool {
    let level = params
        .text("level")
        .and_then(|name| LogLevel::parse(&name))
        .unwrap_or(LogLevel::INFO);
    threshold.map_or(era == Era::Legacy, |threshold| level >= threshold)
}
