//! A client's roots, and which of them a legacy server has been given.
//!
//! Such a server asks once and remembers the answer, so an instance belongs to one set of roots from then
//! on. A modern server asks in each call, and needs none of this.

use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::instance::Instance;
use super::{Caller, lock};
use crate::mcp::connection::Connection;
use crate::mcp::peer::Peer;

pub const METHOD: &str = "roots/list";
pub const CHANGED: &str = "notifications/roots/list_changed";
/// How long a client may take to list its roots, or a server to hear that they changed.
pub const TIMEOUT: Duration = Duration::from_secs(10);
/// A server does not say when it has applied its roots. The reference one first checks each on the disk.
const TIME_TO_APPLY: Duration = Duration::from_millis(100);
const MAX_OPEN_QUESTIONS: usize = 64;

/// The result of `roots/list`, spelt so that equal roots are equal text.
#[derive(Clone, Debug, PartialEq)]
pub struct Roots(Arc<str>);

impl Roots {
    pub fn none() -> Self {
        Self::from_result("{}")
    }

    pub fn from_result(result: &str) -> Self {
        let result: Value = serde_json::from_str(result).unwrap_or_default();
        let roots = result["roots"].as_array().cloned().unwrap_or_default();
        Self(json!({"roots": roots}).to_string().into())
    }

    fn is_empty(&self) -> bool {
        &*self.0 == r#"{"roots":[]}"#
    }
}

/// Whose roots an instance is for.
#[derive(Clone, Default)]
enum Binding {
    #[default]
    Unasked,
    /// The server has asked, and a client has yet to answer.
    Awaited,
    Given(Roots),
}

#[derive(Default)]
pub struct RootsState {
    binding: Binding,
    /// What the present process was last told, and when.
    told: Option<(Roots, Instant)>,
    /// The ids of the server's requests that wait for the roots.
    open_questions: Vec<(Weak<Connection>, String)>,
}

impl RootsState {
    pub fn for_successor(&self) -> Self {
        Self {
            binding: self.binding.clone(),
            ..Self::default()
        }
    }

    /// A new process knows nothing of what the last one was told.
    pub fn restart(&mut self) {
        self.told = None;
        self.open_questions.clear();
    }

    /// Whether a client with these roots may use the instance.
    pub fn suits(&self, roots: Option<&Roots>) -> bool {
        match (&self.binding, roots) {
            (Binding::Unasked, roots) => roots.is_none_or(Roots::is_empty),
            (Binding::Awaited, _) => false,
            (Binding::Given(given), Some(roots)) => given == roots,
            (Binding::Given(given), None) => given.is_empty(),
        }
    }

    pub fn are_given(&self) -> bool {
        matches!(self.binding, Binding::Given(_))
    }

    /// Keeps other clients off the instance until [`Self::give`] is called.
    pub fn await_client(&mut self) {
        self.binding = Binding::Awaited;
    }

    /// Ties the instance to these roots, and answers the server if it is waiting for them.
    pub fn give(&mut self, roots: &Roots) {
        self.binding = Binding::Given(roots.clone());
        for (connection, id) in std::mem::take(&mut self.open_questions) {
            if let Some(connection) = connection.upgrade() {
                connection.respond(&id, &Ok(roots.0.to_string()));
                self.note_told(roots);
            }
        }
    }

    pub fn note_told(&mut self, roots: &Roots) {
        if self.told.as_ref().is_none_or(|(told, _)| told != roots) {
            self.told = Some((roots.clone(), Instant::now()));
        }
    }

    /// Whether the process has other roots than the instance is now for.
    pub fn is_outdated(&self) -> bool {
        matches!((&self.binding, &self.told), (Binding::Given(given), Some((told, _))) if given != told)
    }

    /// When a call can count on the roots, if that is still to come.
    pub fn applied_at(&self) -> Option<Instant> {
        let (_, told_at) = self.told.as_ref()?;
        Some(*told_at + TIME_TO_APPLY).filter(|at| *at > Instant::now())
    }
}

/// Answers a server's `roots/list` with the instance's roots. If it has none yet, it gets those of `client`,
/// or else an empty list.
pub fn answer(
    instance: &Arc<Instance>,
    connection: &Arc<Connection>,
    id: String,
    client: Option<Caller>,
) {
    if let Some(backend) = instance.backend.upgrade() {
        backend.note_use_of_roots();
    }
    let mut state = lock(&instance.roots);
    if state.open_questions.len() < MAX_OPEN_QUESTIONS {
        state.open_questions.push((Arc::downgrade(connection), id));
    }
    match (state.binding.clone(), client) {
        (Binding::Given(roots), _) => state.give(&roots),
        (_, Some(client)) => {
            state.await_client();
            let instance = instance.clone();
            // A task of its own, since the server must get an answer even if the call is cancelled.
            tokio::spawn(async move { instance.give_roots(&client.roots().await) });
        }
        (_, None) => state.give(&Roots::none()),
    }
}

/// Tells a running server that its roots have changed, and gives it the time to ask for them.
pub async fn announce_change(instance: &Instance, peer: &Peer) {
    peer.connection.notify(CHANGED, "{}");
    let _ = tokio::time::timeout(TIMEOUT, peer.round_trip()).await;
    // Until now it counted as outdated, so that no call overtook the change. It is not told twice.
    let mut state = lock(&instance.roots);
    if state.is_outdated() {
        state.told = None;
    }
}

/// Has a running server ask for the new roots of the gateway's only client.
pub fn follow_client(instance: &Arc<Instance>, client: Caller) {
    let instance = instance.clone();
    tokio::spawn(async move {
        instance.give_roots(&client.roots().await);
        let is_outdated = lock(&instance.roots).is_outdated();
        if is_outdated && let Some(peer) = instance.running() {
            announce_change(&instance, &peer).await;
        }
    });
}
