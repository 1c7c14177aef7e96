//! Requests over a link: matching replies to calls, and telling which call a server's own message belongs to.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use super::log::Log;
use super::message::{self, Fields, Outcome, RpcError};
use super::queue::{self, Backlog, Charge, QUEUE_BYTES, Weigh};
use super::{Incoming, Link};

/// The limit is for each server, so that one which hangs uses up nothing of the others'.
const MAX_CALLS_IN_FLIGHT: usize = 1024;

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

impl Weigh for Event {
    fn bytes(&self) -> usize {
        match self {
            Self::Notification { method, params } => method.len() + params.len(),
            Self::Request { id, method, params } => id.len() + method.len() + params.len(),
            Self::Done(Ok(result)) => result.len(),
            Self::Done(Err(error)) => error.as_json().len(),
        }
    }
}

/// The method of the unasked event that says that a remote server lost our session, and has a new one.
pub const SESSION_RENEWED: &str = "mcpsmgr/session_renewed";

/// Whose call it is. A server's questions and logs must never go to another client.
pub type Owner = u64;

/// How long a server may still be working on a call that its client has given up.
const ABANDONED_TIME: Duration = Duration::from_secs(300);

struct PendingCall {
    owner: Option<Owner>,
    events: queue::Sender<Event>,
    has_asked: bool,
    /// It waits for its client to come back with answers, which may never happen.
    is_parked: bool,
}

#[derive(Default)]
struct Calls {
    last_id: u64,
    pending: BTreeMap<u64, PendingCall>,
    /// Why the connection has ended, if it has.
    closed: Option<String>,
    /// When each client last gave up a call, if [`Connection::mind_abandoned_calls`] has been called.
    abandoned: Option<BTreeMap<Owner, Instant>>,
}

/// Where a server's question or log message goes.
enum Addressee {
    Call(u64),
    /// No client has a call in flight.
    Nobody,
    /// Several clients have, and the transport does not say whose it is.
    Ambiguous,
}

/// Dropping the last handle, calls included, ends the connection.
pub struct Connection {
    outgoing: queue::Sender<String>,
    calls: Mutex<Calls>,
    /// The results that wait for slow clients. While there are too many, the server is not read.
    undelivered: Arc<Backlog>,
    pump: tokio::task::AbortHandle,
    pub log: Arc<Log>,
    /// The id of the server's process, if we have started that.
    pub process: Option<u32>,
    /// The server has asked its client for more than its roots.
    has_asked: AtomicBool,
}

/// A request in flight. Dropping it before it is done cancels it.
pub struct Call {
    pub connection: Arc<Connection>,
    id: u64,
    events: queue::Receiver<Event>,
    is_cancellable: bool,
}

impl Connection {
    /// What belongs to no call goes to `unasked`.
    pub fn open(link: Link, log: Arc<Log>, unasked: queue::Sender<Event>) -> Arc<Self> {
        let undelivered = Backlog::new(QUEUE_BYTES);
        Arc::new_cyclic(|connection| {
            let reading = pump(
                connection.clone(),
                link.incoming,
                undelivered.clone(),
                unasked,
            );
            Self {
                outgoing: link.outgoing,
                calls: Mutex::default(),
                undelivered,
                pump: tokio::spawn(reading).abort_handle(),
                log,
                process: link.process,
                has_asked: AtomicBool::new(false),
            }
        })
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().expect("no holder panics")
    }

    pub fn is_closed(&self) -> bool {
        self.calls().closed.is_some()
    }

    pub fn has_asked_questions(&self) -> bool {
        self.has_asked.load(Ordering::Relaxed)
    }

    /// From now on, a question or a log message that may be about a call that one client has given up
    /// goes to no other.
    pub fn mind_abandoned_calls(&self) {
        self.calls().abandoned = Some(BTreeMap::new());
    }

    /// How many calls of clients are in flight.
    pub fn client_calls(&self) -> usize {
        self.calls()
            .pending
            .values()
            .filter(|call| call.owner.is_some())
            .count()
    }

    /// Counts a result as waiting for its client, until the charge is dropped.
    pub fn hold_result(&self, bytes: usize) -> Charge {
        self.undelivered.charge(bytes)
    }

    /// `params` gets the call's id, which also serves as its progress token.
    pub fn start(
        self: &Arc<Self>,
        method: &str,
        owner: Option<Owner>,
        params: impl FnOnce(u64) -> String,
    ) -> Call {
        let (sender, events) = queue::channel();
        let mut calls = self.calls();
        calls.last_id += 1;
        let id = calls.last_id;
        if let Some(reason) = self.refusal(&calls, owner) {
            sender.push(Event::Done(Err(RpcError::internal(&reason))));
        } else {
            // If the server has just gone, the reason is on its way, and fails this call with the others.
            self.outgoing
                .push(message::request(&id.to_string(), method, &params(id)));
            let call = PendingCall {
                owner,
                events: sender,
                has_asked: false,
                is_parked: false,
            };
            calls.pending.insert(id, call);
        }
        Call {
            connection: self.clone(),
            id,
            events,
            is_cancellable: !["initialize", "server/discover"].contains(&method),
        }
    }

    /// Why no further call can be made now.
    fn refusal(&self, calls: &Calls, owner: Option<Owner>) -> Option<String> {
        if calls.closed.is_some() {
            calls.closed.clone()
        } else if self.outgoing.backlog().is_full() {
            Some("the server is not reading its input; try again".into())
        } else if owner.is_some() && calls.pending.len() >= MAX_CALLS_IN_FLIGHT {
            Some(format!(
                "the server has {MAX_CALLS_IN_FLIGHT} calls in flight; try again"
            ))
        } else {
            None
        }
    }

    pub fn notify(&self, method: &str, params: &str) {
        self.outgoing.offer(message::notification(method, params));
    }

    pub fn respond(&self, id: &str, outcome: &Outcome) {
        self.outgoing.offer(message::response(id, outcome));
    }

    /// Takes one line from the server. `stream_of` is the request on whose stream it came.
    fn receive(&self, line: &str, stream_of: Option<&str>, unasked: &queue::Sender<Event>) {
        let Some(message) = self.read(line) else {
            return;
        };
        let Some(method) = message.text("method") else {
            let call = number(message.raw("id")).and_then(|id| self.calls().pending.remove(&id));
            if let Some(call) = call {
                call.events.push(Event::Done(message::outcome_of(&message)));
            }
            return;
        };
        let method = method.into_owned();
        let params = message.raw("params").unwrap_or("{}").to_owned();
        match message.raw("id") {
            Some(id) if method == "ping" => self.respond(id, &Ok("{}".into())),
            Some(id) => {
                if method != "roots/list" {
                    self.has_asked.store(true, Ordering::Relaxed);
                }
                let question = Event::Request {
                    id: id.to_owned(),
                    method,
                    params,
                };
                if let Err(reason) = self.route_question(question, stream_of, unasked) {
                    self.respond(id, &Err(RpcError::internal(reason)));
                }
            }
            None => {
                let calls = self.calls();
                let addressee = match method.as_str() {
                    "notifications/progress" => {
                        number(message.object("params").raw("progressToken"))
                            .map_or(Addressee::Ambiguous, Addressee::Call)
                    }
                    "notifications/message" => calls.addressee(stream_of, |_| true),
                    _ => Addressee::Nobody,
                };
                let events = match addressee {
                    Addressee::Call(id) => calls.pending.get(&id).map(|call| &call.events),
                    Addressee::Nobody => Some(unasked),
                    Addressee::Ambiguous => None,
                };
                if let Some(events) = events {
                    events.offer(Event::Notification { method, params });
                }
            }
        }
    }

    /// The message on a line. Whatever else the line has goes to the log.
    fn read<'a>(&self, line: &'a str) -> Option<Fields<'a>> {
        let whole = Fields::parse(line)
            .filter(|message| message.raw("id").or(message.raw("method")).is_some());
        if whole.is_some() {
            return whole;
        }
        let found = message::find_among_text(line);
        match &found {
            Some((range, _)) => self
                .log
                .write(&[&line[..range.start], &line[range.end..]].concat()),
            None => self.log.write(line),
        }
        found.map(|(_, message)| message)
    }

    /// Fails with the reason to give the server.
    fn route_question(
        &self,
        question: Event,
        stream_of: Option<&str>,
        unasked: &queue::Sender<Event>,
    ) -> Result<(), &'static str> {
        let mut calls = self.calls();
        let is_queued = match calls.addressee(stream_of, |call| !call.has_asked) {
            Addressee::Call(id) => calls.pending.get_mut(&id).is_some_and(|call| {
                call.has_asked = true;
                call.events.offer(question)
            }),
            Addressee::Nobody => unasked.offer(question),
            Addressee::Ambiguous => {
                return Err(
                    "several clients have calls in flight, and this transport does not say whom the request is for",
                );
            }
        };
        if is_queued {
            Ok(())
        } else {
            Err("the client takes no more requests")
        }
    }

    fn close(&self, reason: &str) -> RpcError {
        let reason = self.log.explain(reason);
        let error = RpcError::internal(&reason);
        let mut calls = self.calls();
        calls.closed = Some(reason);
        for call in std::mem::take(&mut calls.pending).into_values() {
            call.events.push(Event::Done(Err(error.clone())));
        }
        error
    }
}

/// One of our ids, which some servers hand back as a string.
fn number(id: Option<&str>) -> Option<u64> {
    id?.trim_matches('"').parse().ok()
}

impl Calls {
    /// Forgets a call, and returns whether the server had yet to answer it.
    fn abandon(&mut self, id: u64) -> bool {
        let Some(call) = self.pending.remove(&id) else {
            return false;
        };
        if let (Some(abandoned), Some(owner)) = (&mut self.abandoned, call.owner) {
            abandoned.retain(|_, at| at.elapsed() < ABANDONED_TIME);
            abandoned.insert(owner, Instant::now());
        }
        true
    }

    fn has_another_abandoned(&self, owner: Option<Owner>) -> bool {
        let mut abandoned = self.abandoned.iter().flatten();
        abandoned.any(|(other, at)| Some(*other) != owner && at.elapsed() < ABANDONED_TIME)
    }

    /// Among the calls of one client, the newest that `is_preferred` is chosen, or else the newest.
    fn addressee(
        &self,
        stream_of: Option<&str>,
        is_preferred: impl Fn(&PendingCall) -> bool,
    ) -> Addressee {
        if let Some(id) = number(stream_of)
            && self
                .pending
                .get(&id)
                .is_some_and(|call| call.owner.is_some())
        {
            return Addressee::Call(id);
        }
        let mut candidates: Vec<_> = self.pending.iter().rev().collect();
        candidates.retain(|(_, call)| call.owner.is_some());
        if candidates.iter().any(|(_, call)| !call.is_parked) {
            candidates.retain(|(_, call)| !call.is_parked);
        }
        let Some(newest) = candidates.first() else {
            return Addressee::Nobody;
        };
        if candidates
            .iter()
            .any(|(_, call)| call.owner != newest.1.owner)
            || self.has_another_abandoned(newest.1.owner)
        {
            return Addressee::Ambiguous;
        }
        let preferred = candidates.iter().find(|(_, call)| is_preferred(call));
        Addressee::Call(*preferred.unwrap_or(newest).0)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.pump.abort();
    }
}

async fn pump(
    connection: Weak<Connection>,
    mut incoming: queue::Receiver<Incoming>,
    undelivered: Arc<Backlog>,
    unasked: queue::Sender<Event>,
) {
    loop {
        undelivered.room().await;
        let next = incoming.recv().await;
        let Some(connection) = connection.upgrade() else {
            return;
        };
        let reason = match next {
            Some(Incoming::Message(line, stream_of)) => {
                connection.receive(&line, stream_of.as_deref(), &unasked);
                continue;
            }
            Some(Incoming::Renewed) => {
                unasked.push(Event::Notification {
                    method: SESSION_RENEWED.into(),
                    params: "{}".into(),
                });
                continue;
            }
            Some(Incoming::Closed(reason)) => reason,
            None => "the connection was closed".to_owned(),
        };
        unasked.push(Event::Done(Err(connection.close(&reason))));
        return;
    }
}

impl Call {
    pub async fn next(&mut self) -> Event {
        self.events
            .recv()
            .await
            .unwrap_or_else(|| Event::Done(Err(RpcError::internal("the call has ended"))))
    }

    /// A parked call is blocked on its question, so what the server says next is taken to be about another.
    pub fn set_parked(&self, is_parked: bool) {
        if let Some(call) = self.connection.calls().pending.get_mut(&self.id) {
            call.is_parked = is_parked;
        }
    }

    /// The outcome, for a call of our own, which has nobody to pass the server's questions to.
    pub async fn outcome(&mut self) -> Outcome {
        loop {
            match self.next().await {
                Event::Done(outcome) => return outcome,
                Event::Request { id, method, .. } => self
                    .connection
                    .respond(&id, &Err(RpcError::method_not_found(&method))),
                Event::Notification { .. } => {}
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let was_pending = self.connection.calls().abandon(self.id);
        if was_pending && self.is_cancellable {
            self.connection.notify(
                "notifications/cancelled",
                &format!(r#"{{"requestId":{}}}"#, self.id),
            );
        }
    }
}
