//! One client: what it can do, its calls in flight, and the questions we have put to it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use rmcp::model::ErrorCode;
use serde_json::json;
use tokio::sync::{OnceCell, oneshot};
use tokio::task::AbortHandle;

use super::roots::{self, Roots};
use super::{Gateway, lock, subscriptions};
use crate::mcp::connection::Owner;
use crate::mcp::message::{self, Fields, Outcome, RpcError};
use crate::mcp::peer::Requester;
use crate::mcp::protocol::*;
use crate::mcp::queue::{self, Backlog, QUEUE_BYTES};

const MAX_CALLS_IN_FLIGHT: usize = 1024;

/// The messages on their way to a client.
pub type Outbox = queue::Sender<String>;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub(super) fn next_id() -> u64 {
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

pub struct Session {
    pub owner: Owner,
    gateway: Weak<Gateway>,
    /// The `name` in its `clientInfo`.
    client_name: OnceLock<String>,
    /// Over HTTP, all that waits for the client on the streams of its requests.
    unread: OnceLock<Arc<Backlog>>,
    has_called: AtomicBool,
    state: Mutex<SessionState>,
}

#[derive(Default)]
struct SessionState {
    /// As declared in `initialize`.
    capabilities: Option<Arc<str>>,
    log_level: Option<LogLevel>,
    /// Where messages that belong to no request go.
    outbox: Option<Outbox>,
    /// Asked for once, and again after the client has said that they changed.
    roots: Option<Arc<OnceCell<Roots>>>,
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

/// Keeps a request among its session's calls until it ends or is aborted.
struct InFlight {
    session: Arc<Session>,
    id: String,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.session.state().calls.remove(&self.id);
    }
}

/// A request of ours to a legacy client, which is withdrawn if it is dropped before the answer.
struct OpenQuestion<'a> {
    caller: &'a Caller,
    id: u64,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        let was_open = self
            .caller
            .session
            .state()
            .questions
            .remove(&self.id)
            .is_some();
        if was_open {
            let params = json!({"requestId": self.id}).to_string();
            self.caller.notify("notifications/cancelled", &params);
        }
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
            client_name: OnceLock::new(),
            unread: OnceLock::new(),
            has_called: AtomicBool::new(false),
            state: Mutex::new(SessionState {
                outbox,
                // Otherwise a session that sets no level would get whatever another has set.
                log_level: gateway.is_host().then_some(LogLevel::INFO),
                ..SessionState::default()
            }),
        })
    }

    fn state(&self) -> MutexGuard<'_, SessionState> {
        lock(&self.state)
    }

    pub fn is_busy(&self) -> bool {
        !self.state().calls.is_empty()
    }

    /// Whether it has as many calls in flight as it may.
    pub(super) fn is_full(&self) -> bool {
        self.state().calls.len() >= MAX_CALLS_IN_FLIGHT
    }

    /// Whether the client has a stream open for messages that belong to no request.
    pub(super) fn is_listening(&self) -> bool {
        self.state()
            .outbox
            .as_ref()
            .is_some_and(|outbox| !outbox.is_closed())
    }

    pub(super) fn unread(&self) -> Arc<Backlog> {
        self.unread
            .get_or_init(|| Backlog::new(QUEUE_BYTES))
            .clone()
    }

    pub(super) fn set_outbox(&self, outbox: Outbox) {
        self.state().outbox = Some(outbox);
    }

    /// Notes what a legacy client says of itself in `initialize`, and returns its capabilities.
    pub(super) fn take_greeting<'p>(&self, params: &'p Fields) -> &'p str {
        let declared = params
            .raw("capabilities")
            .filter(|declared| declared.starts_with('{'));
        let capabilities = declared.unwrap_or("{}");
        self.state().capabilities = Some(capabilities.into());
        self.note_client(&params.object("clientInfo"));
        capabilities
    }

    pub(super) fn note_call(&self) {
        self.has_called.store(true, Ordering::Relaxed);
    }

    /// Whether a request of the client's has gone to the server, in a gateway that stands for one.
    pub(super) fn has_called(&self) -> bool {
        self.has_called.load(Ordering::Relaxed)
    }

    pub(super) fn set_log_level(&self, level: LogLevel) {
        self.state().log_level = Some(level);
    }

    pub(super) fn wants_log(&self, params: &Fields) -> bool {
        wants_log(Era::Legacy, self.state().log_level, params)
    }

    fn note_client(&self, info: &Fields) {
        if let Some(name) = info.text("name") {
            if let Some(gateway) = self
                .gateway
                .upgrade()
                .filter(|gateway| !gateway.has_many_clients())
            {
                gateway.activity.note_client(&name);
            }
            let _ = self.client_name.set(name.into_owned());
        }
    }

    pub(super) fn client_name(&self) -> Option<&str> {
        self.client_name.get().map(String::as_str)
    }

    pub(super) fn known_roots(&self) -> Option<Roots> {
        self.state().roots.as_ref()?.get().cloned()
    }

    pub(super) fn remember_roots(&self, roots: Roots) {
        self.state().roots = Some(Arc::new(OnceCell::from(roots)));
    }

    /// Sends a notification that belongs to no request.
    pub(super) fn notify(&self, method: &str, params: &str) {
        if let Some(outbox) = &self.state().outbox {
            send_notification(outbox, method, params);
        }
    }

    /// The legacy client as it is reached outside any request, if it can be.
    pub(super) fn as_caller(self: &Arc<Self>) -> Option<Caller> {
        let outbox = self.state().outbox.clone()?;
        self.caller("0", &Fields::default(), outbox).ok()
    }

    /// Takes one message from the client. A request is answered on `outbox`, by a task whose handle is returned.
    pub fn receive(self: &Arc<Self>, message: &Fields, outbox: &Outbox) -> Option<AbortHandle> {
        let gateway = self.gateway.upgrade()?;
        match (message.raw("id"), message.text("method")) {
            (Some(id), Some(method)) if id != "null" => {
                let params = message.raw("params").unwrap_or("{}");
                match self.start_call(gateway, id, &method, params, outbox) {
                    Ok(task) => return Some(task),
                    Err(error) => _ = outbox.push(message::refusal(id, &error)),
                }
            }
            (None, Some(method)) => {
                self.take_notification(&gateway, &method, &message.object("params"))
            }
            (Some(id), None) if message.raw("result").or(message.raw("error")).is_some() => {
                let asker = self.state().questions.remove(&id.parse().ok()?)?;
                let _ = asker.send(message::outcome_of(message));
            }
            (id, _) => {
                let error = RpcError::new(ErrorCode::INVALID_REQUEST, "Invalid request");
                outbox.push(message::refusal(id.unwrap_or("null"), &error));
            }
        }
        None
    }

    fn start_call(
        self: &Arc<Self>,
        gateway: Arc<Gateway>,
        id: &str,
        method: &str,
        params: &str,
        outbox: &Outbox,
    ) -> Result<AbortHandle, RpcError> {
        if self.state().calls.contains_key(id) {
            return Err(RpcError::new(
                ErrorCode::INVALID_REQUEST,
                "a request with this id is still in flight",
            ));
        }
        if self.is_full() {
            return Err(RpcError::internal(&format!(
                "this client has {MAX_CALLS_IN_FLIGHT} calls in flight; try again"
            )));
        }
        let call = InFlight {
            session: self.clone(),
            id: id.to_owned(),
        };
        let method = method.to_owned();
        let params = params.to_owned();
        let outbox = outbox.clone();
        let task = tokio::spawn(async move {
            // A client that is not reading gets nothing more made for it.
            outbox.backlog().room().await;
            let params = Fields::parse(&params).unwrap_or_default();
            let outcome = match call.session.caller(&call.id, &params, outbox.clone()) {
                Ok(caller) => gateway.dispatch(&caller, &method, &params).await,
                Err(error) => Err(error),
            };
            outbox.push(message::response(&call.id, &outcome));
        });
        self.state()
            .calls
            .insert(id.to_owned(), task.abort_handle());
        Ok(task.abort_handle())
    }

    fn take_notification(self: &Arc<Self>, gateway: &Gateway, method: &str, params: &Fields) {
        match method {
            "notifications/cancelled" => {
                let id = params.raw("requestId").unwrap_or_default();
                let task = self.state().calls.get(id).cloned();
                if let Some(task) = task {
                    task.abort();
                }
            }
            roots::CHANGED => {
                self.state().roots = None;
                // Among many clients, its next call goes to another instance instead.
                if !gateway.has_many_clients()
                    && let Some(caller) = self.as_caller()
                {
                    for upstream in gateway
                        .upstreams()
                        .iter()
                        .filter(|upstream| upstream.backend.uses_roots())
                    {
                        for instance in upstream.backend.instances() {
                            roots::follow_client(&instance, caller.clone());
                        }
                    }
                }
            }
            _ => {}
        }
    }

    /// A request that carries any of the modern keys is modern, and must then carry them all.
    fn caller(
        self: &Arc<Self>,
        id: &str,
        params: &Fields,
        outbox: Outbox,
    ) -> Result<Caller, RpcError> {
        let meta = params.object("_meta");
        let (era, capabilities, log_level) =
            match (meta.text(VERSION_KEY), meta.raw(CAPABILITIES_KEY)) {
                (None, None) => {
                    let state = self.state();
                    let capabilities = state.capabilities.clone().unwrap_or_else(|| "{}".into());
                    (Era::Legacy, capabilities, state.log_level)
                }
                (Some(version), _) if version != MODERN.as_str() => {
                    return Err(unsupported_version(&version));
                }
                (Some(_), Some(capabilities)) if capabilities.starts_with('{') => {
                    if self.client_name().is_none() {
                        self.note_client(&meta.object(CLIENT_KEY));
                    }
                    let log_level = meta
                        .text(LOG_LEVEL_KEY)
                        .and_then(|name| LogLevel::parse(&name));
                    (Era::Modern, capabilities.into(), log_level)
                }
                _ => return Err(missing_meta()),
            };
        Ok(Caller {
            session: self.clone(),
            outbox,
            id: id.to_owned(),
            era,
            capabilities,
            log_level,
            progress_token: meta.raw("progressToken").map(str::to_owned),
        })
    }

    /// Cancels its calls, and ends its subscriptions.
    pub fn close(&self) {
        let state = std::mem::take(&mut *self.state());
        for call in state.calls.values() {
            call.abort();
        }
        if let Some(gateway) = self.gateway.upgrade() {
            subscriptions::stop_listening(&gateway, self.owner);
            gateway.tasks.forget_client(self.owner);
        }
    }
}

pub(super) fn unsupported_version(requested: &str) -> RpcError {
    RpcError::with_data(
        ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
        "Unsupported protocol version",
        json!({"supported": [MODERN], "requested": requested}),
    )
}

pub(super) fn missing_meta() -> RpcError {
    RpcError::invalid_params(&format!(
        "`_meta` must carry `{VERSION_KEY}` and `{CAPABILITIES_KEY}`"
    ))
}

/// A notification is dropped if the client has no room for it, unless it says that a list has changed.
/// Those are paced, and nothing later would make up for one.
pub(super) fn send_notification(outbox: &Outbox, method: &str, params: &str) {
    let line = message::notification(method, params);
    if method.ends_with("/list_changed") {
        outbox.push(line);
    } else {
        outbox.offer(line);
    }
}

/// The response to text that is not JSON.
pub(super) fn parse_error() -> String {
    message::refusal(
        "null",
        &RpcError::new(ErrorCode::PARSE_ERROR, "Parse error"),
    )
}

impl Caller {
    /// For calls that this program makes itself. What the server says meanwhile arrives on the receiver.
    pub fn local(gateway: &Arc<Gateway>) -> (Self, queue::Receiver<String>) {
        let (outbox, inbox) = queue::channel();
        let caller = Session::new(gateway, None)
            .caller("0", &Fields::default(), outbox)
            .expect("no `_meta`, so nothing to refuse");
        (caller, inbox)
    }

    /// For the calls that a tool of ours makes while it runs. A modern client could not be asked in the middle of one.
    pub fn nested(&self) -> Self {
        let mut nested = Self {
            era: Era::Legacy,
            progress_token: None,
            ..self.clone()
        };
        if self.era == Era::Modern {
            nested.capabilities = "{}".into();
            nested.log_level = self.log_level.or(LogLevel::parse("emergency"));
        }
        nested
    }

    pub(super) fn requester(&self) -> Requester<'_> {
        let usual_level = (self.era == Era::Legacy).then_some(LogLevel::INFO);
        Requester {
            owner: self.session.owner,
            capabilities: &self.capabilities,
            log_level: self.log_level.or(usual_level),
        }
    }

    /// Whether the client declared what a server's request needs, down to the mode of an elicitation.
    pub fn can_answer(&self, method: &str, params: &str) -> bool {
        let declared = Fields::parse(&self.capabilities).unwrap_or_default();
        let name = capability_for(method);
        if declared.raw(name).is_none_or(|value| value == "null") {
            return false;
        }
        let details = declared.object(name);
        let params = Fields::parse(params).unwrap_or_default();
        match (name, params.text("mode").as_deref().unwrap_or("form")) {
            ("elicitation", "form") => details.is_empty() || details.raw("form").is_some(),
            ("elicitation", mode) => details.raw(mode).is_some(),
            ("sampling", _) => params.raw("tools").is_none() || details.raw("tools").is_some(),
            _ => true,
        }
    }

    /// Puts a request to a legacy client, and withdraws it if the asker gives up.
    pub async fn ask(&self, method: &str, params: &str) -> Outcome {
        if !self.can_answer(method, params) {
            return Err(RpcError::method_not_found(method));
        }
        let question = OpenQuestion {
            caller: self,
            id: next_id(),
        };
        let (sender, answer) = oneshot::channel();
        self.session.state().questions.insert(question.id, sender);
        let request = message::request(&question.id.to_string(), method, params);
        if self.outbox.backlog().room_unless_stalled().await
            && self.outbox.push(request)
            && let Ok(outcome) = answer.await
        {
            return outcome;
        }
        Err(RpcError::internal("the client has gone, or is not reading"))
    }

    /// A legacy client's roots. One that has none, or does not answer, counts as having an empty list.
    pub(super) async fn roots(&self) -> Roots {
        if !self.can_answer(roots::METHOD, "{}") {
            return self.session.known_roots().unwrap_or_else(Roots::none);
        }
        let cell = self.session.state().roots.get_or_insert_default().clone();
        // A failure counts for this call alone, so the client is asked again at the next.
        let ask = async || match tokio::time::timeout(roots::TIMEOUT, self.ask(roots::METHOD, "{}"))
            .await
        {
            Ok(Ok(result)) => Ok(Roots::from_result(&result)),
            _ => Err(Roots::none()),
        };
        cell.get_or_try_init(ask)
            .await
            .cloned()
            .unwrap_or_else(|none| none)
    }

    /// Sends a notification on the request's stream, unless the client is not reading.
    pub fn notify(&self, method: &str, params: &str) {
        self.outbox.offer(message::notification(method, params));
    }

    pub fn progress(&self, step: usize, text: &str) {
        if let Some(token) = &self.progress_token {
            let text = message::quote(text);
            let params =
                format!(r#"{{"progressToken":{token},"progress":{step},"message":{text}}}"#);
            self.notify("notifications/progress", &params);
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
