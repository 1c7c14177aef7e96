//! Requests over a link: matching replies to calls, and telling which call a server's own message belongs to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rmcp::model::ErrorCode;
use tokio::sync::mpsc;

use super::log::Log;
use super::message::{self, Fields, Outcome};
use super::{Incoming, Link, QUEUE_LENGTH};

/// Room that notifications leave in a call's queue for its requests and its result.
const RESERVED: usize = 64;

/// What a server says. Ids and parameters are JSON text.
#[derive(Debug)]
pub enum Event {
    Notification {
        method: String,
        params: String,
    },
    Request {
        id: String,
        method: String,
        params: String,
    },
    /// A call's outcome; or, among the unasked events, the end of the connection.
    Done(Outcome),
}

/// Whose call it is. A server's questions and logs must never go to another client.
pub type Owner = u64;

struct Pending {
    owner: Option<Owner>,
    events: mpsc::Sender<Event>,
    has_asked: bool,
    /// It waits for its client to come back with answers, which may never happen.
    is_parked: bool,
}

#[derive(Default)]
struct State {
    last_id: u64,
    calls: BTreeMap<u64, Pending>,
    closed: Option<String>,
}

/// Dropping the last handle, calls included, ends the connection.
pub struct Connection {
    outgoing: mpsc::Sender<String>,
    state: Mutex<State>,
    pump: tokio::task::AbortHandle,
    pub log: Arc<Log>,
}

/// A request in flight. Dropping it before it is done cancels it.
pub struct Call {
    pub connection: Arc<Connection>,
    id: u64,
    events: mpsc::Receiver<Event>,
    cancellable: bool,
}

impl Connection {
    /// What belongs to no call goes to `unasked`.
    pub fn open(
        Link { outgoing, incoming }: Link,
        log: Arc<Log>,
        unasked: mpsc::Sender<Event>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|connection| {
            let pump = tokio::spawn(pump(connection.clone(), incoming, unasked)).abort_handle();
            Self {
                outgoing,
                state: Mutex::default(),
                pump,
                log,
            }
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn is_closed(&self) -> bool {
        self.state().closed.is_some()
    }

    /// Whether any client's call is in flight.
    pub fn is_busy(&self) -> bool {
        self.state().calls.values().any(|call| call.owner.is_some())
    }

    /// `params` gets the call's id, which also serves as its progress token.
    pub fn start(
        self: &Arc<Self>,
        method: &str,
        owner: Option<Owner>,
        params: impl FnOnce(u64) -> String,
    ) -> Call {
        let (sender, events) = mpsc::channel(QUEUE_LENGTH);
        let mut state = self.state();
        state.last_id += 1;
        let id = state.last_id;
        let refusal = match (
            &state.closed,
            self.outgoing
                .try_send(message::request(&id.to_string(), method, &params(id))),
        ) {
            (Some(reason), _) => Some(reason.as_str()),
            (None, Err(mpsc::error::TrySendError::Full(_))) => {
                Some("it has stopped reading its input")
            }
            // The reason is on its way, and will fail this call with the others.
            (None, _) => None,
        };
        match refusal {
            Some(reason) => {
                drop(sender.try_send(Event::Done(Err(message::internal_error(reason)))))
            }
            None => drop(state.calls.insert(
                id,
                Pending {
                    owner,
                    events: sender,
                    has_asked: false,
                    is_parked: false,
                },
            )),
        }
        Call {
            connection: self.clone(),
            id,
            events,
            cancellable: !["initialize", "server/discover"].contains(&method),
        }
    }

    pub fn notify(&self, method: &str, params: &str) {
        let _ = self
            .outgoing
            .try_send(message::notification(method, params));
    }

    pub fn respond(&self, id: &str, outcome: &Outcome) {
        let _ = self.outgoing.try_send(message::response(
            id,
            outcome.as_deref().map_err(String::as_str),
        ));
    }

    /// Hands a message to its call, or returns it when it belongs to none.
    fn dispatch(&self, line: &str, stream_of: Option<&str>) -> Option<Event> {
        let Some(message) = Fields::parse(line)
            .filter(|message| message.raw("id").or(message.raw("method")).is_some())
        else {
            self.log.write(line);
            return None;
        };
        let number = |raw: Option<&str>| raw?.trim_matches('"').parse::<u64>().ok();
        let Some(method) = message.text("method") else {
            let outcome = message
                .raw("error")
                .filter(|error| *error != "null")
                .map_or_else(
                    || Ok(message.raw("result").unwrap_or("{}").to_owned()),
                    |error| Err(error.to_owned()),
                );
            let _ = self
                .state()
                .calls
                .remove(&number(message.raw("id"))?)?
                .events
                .try_send(Event::Done(outcome));
            return None;
        };
        let (method, params) = (
            method.into_owned(),
            message.raw("params").unwrap_or("{}").to_owned(),
        );
        let (token, is_request) = (
            number(message.object("params").raw("progressToken")),
            message.raw("id").is_some(),
        );
        let (is_progress, is_log) = (
            method == "notifications/progress",
            method == "notifications/message",
        );
        let event = match message.raw("id") {
            Some(id) if method == "ping" => {
                self.respond(id, &Ok("{}".into()));
                return None;
            }
            Some(id) => Event::Request {
                id: id.to_owned(),
                method,
                params,
            },
            None => Event::Notification { method, params },
        };
        if !is_request && !is_progress && !is_log {
            return Some(event);
        }

        let mut state = self.state();
        let any_active = state
            .calls
            .values()
            .any(|call| call.owner.is_some() && !call.is_parked);
        let owned = || {
            state
                .calls
                .iter()
                .rev()
                .filter(|(_, call)| call.owner.is_some() && call.is_parked != any_active)
        };
        let id = match (
            number(stream_of)
                .filter(|id| state.calls.get(id).is_some_and(|call| call.owner.is_some())),
            owned().next(),
        ) {
            _ if is_progress => token?,
            (Some(id), _) => id,
            (None, None) => return Some(event),
            (None, Some((newest, call))) if owned().all(|(_, other)| other.owner == call.owner) => {
                *owned()
                    .find(|(_, call)| is_request && !call.has_asked)
                    .map_or(newest, |(id, _)| id)
            }
            (None, Some(_)) => {
                if let Event::Request { id, .. } = event {
                    let reason = "several clients have calls in flight, and this transport does not say whom the request is for";
                    self.respond(
                        &id,
                        &Err(message::error_object(ErrorCode::INTERNAL_ERROR, reason)),
                    );
                }
                return None;
            }
        };
        let call = state.calls.get_mut(&id)?;
        call.has_asked |= is_request;
        if call.events.capacity() > if is_request { 1 } else { RESERVED } {
            let _ = call.events.try_send(event);
        }
        None
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.pump.abort();
    }
}

async fn pump(
    connection: Weak<Connection>,
    mut incoming: mpsc::Receiver<Incoming>,
    unasked: mpsc::Sender<Event>,
) {
    let reason = loop {
        match (incoming.recv().await, connection.upgrade()) {
            (Some(Incoming::Message(line, stream_of)), Some(connection)) => {
                if let Some(event) = connection.dispatch(&line, stream_of.as_deref()) {
                    let _ = unasked.try_send(event);
                }
            }
            (Some(Incoming::Closed(reason)), _) => break reason,
            _ => break "the connection was closed".to_owned(),
        }
    };
    let Some(connection) = connection.upgrade() else {
        return;
    };
    let reason = connection.log.explain(&reason);
    let (error, mut state) = (message::internal_error(&reason), connection.state());
    state.closed = Some(reason);
    for call in std::mem::take(&mut state.calls).into_values() {
        let _ = call.events.try_send(Event::Done(Err(error.clone())));
    }
    let _ = unasked.try_send(Event::Done(Err(error)));
}

impl Call {
    pub async fn next(&mut self) -> Event {
        self.events
            .recv()
            .await
            .unwrap_or_else(|| Event::Done(Err(message::internal_error("the call has ended"))))
    }

    /// A parked call is blocked on its question, so what the server says next is taken to be about another.
    pub fn set_parked(&self, is_parked: bool) {
        self.connection
            .state()
            .calls
            .entry(self.id)
            .and_modify(|call| call.is_parked = is_parked);
    }

    /// The outcome, for a call of our own, which has nobody to pass the server's questions to.
    pub async fn outcome(&mut self) -> Outcome {
        loop {
            match self.next().await {
                Event::Done(outcome) => return outcome,
                Event::Request { id, method, .. } => self
                    .connection
                    .respond(&id, &Err(message::method_not_found(&method))),
                Event::Notification { .. } => {}
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.connection.state().calls.remove(&self.id).is_some() && self.cancellable {
            self.connection.notify(
                "notifications/cancelled",
                &format!(r#"{{"requestId":{}}}"#, self.id),
            );
        }
    }
}
