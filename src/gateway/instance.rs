//! One process of a server, or one session with a remote one: starting it when it is needed, noticing that
//! it has failed, and stopping it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use super::backend::{Backend, ListedBy};
use super::connecting::{self, Connected};
use super::roots::{Roots, RootsState};
use super::session::next_id;
use super::start_slots::Slot;
use super::{Gateway, lock};
use crate::error::with_hint;
use crate::mcp::connection::Call;
use crate::mcp::peer::{Catalog, Peer};
use crate::mcp::protocol::LogLevel;
use crate::model::Launch;

const FIRST_BACKOFF: Duration = Duration::from_millis(62);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// A call sits out a short backoff; during a longer one it fails at once.
const MAX_BACKOFF_WAIT: Duration = Duration::from_secs(2);
/// A connection that lasted this long was no part of a crash loop.
const STABLE_TIME: Duration = Duration::from_secs(30);
/// A server that was only listed runs on for this long, since some add tools just after they start.
const LISTING_LINGER: Duration = Duration::from_millis(1500);
/// After this many calls in a row without an answer, the server is asked whether it is still there.
const SUSPICIOUS_SILENCES: u32 = 2;
const MIN_CHECK_TIME: Duration = Duration::from_secs(1);
const MAX_CHECK_TIME: Duration = Duration::from_secs(30);

/// Ordered from the least to the most worth reporting.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Idle,
    Starting,
    Running,
    /// It stays so, with this reason, until a start succeeds.
    Failed(String),
}

impl Status {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Failed(_) => "failed",
        }
    }
}

/// A start that many may wait for. Its error is a sentence.
type SharedStart = Shared<BoxFuture<'static, Result<Arc<Peer>, String>>>;

#[derive(Clone, Copy, PartialEq)]
enum Urgency {
    /// Somebody is waiting to call it.
    Now,
    /// It takes its turn among the servers that are being listed.
    InTurn,
}

pub(super) struct Instance {
    /// Subscriptions know it by this, which its successor after a reload has too.
    pub id: u64,
    pub backend: Weak<Backend>,
    lifecycle: Mutex<Lifecycle>,
    /// Lets a start that is waiting for its turn go ahead.
    hurry: tokio::sync::Notify,
    pub roots: Mutex<RootsState>,
    /// The resources that clients have subscribed to, by the server's own URIs.
    pub watched: Mutex<HashSet<String>>,
}

#[derive(Default)]
struct Lifecycle {
    running: Option<Running>,
    starting: Option<(SharedStart, AbortHandle)>,
    failures_in_a_row: u32,
    /// When and why it last failed.
    failure: Option<(Instant, String)>,
}

struct Running {
    peer: Arc<Peer>,
    /// With the values that its secrets had at the start.
    launch: Launch<String>,
    since: Instant,
    last_used: Instant,
    /// A client has called it, so it may have state that the client relies on.
    has_served: bool,
    silences: u32,
    log_level: Option<LogLevel>,
    /// The open `subscriptions/listen` of a modern server.
    listening: Option<Call>,
    shared_as: Option<String>,
}

impl Running {
    fn new(connected: Connected) -> Self {
        Self {
            peer: connected.peer,
            launch: connected.launch,
            since: Instant::now(),
            last_used: Instant::now(),
            has_served: false,
            silences: 0,
            log_level: None,
            listening: connected.listening,
            shared_as: connected.shared_as,
        }
    }
}

impl Instance {
    pub fn new(backend: Weak<Backend>) -> Arc<Self> {
        Arc::new(Self::with_id(next_id(), backend))
    }

    fn with_id(id: u64, backend: Weak<Backend>) -> Self {
        Self {
            id,
            backend,
            lifecycle: Mutex::default(),
            hurry: tokio::sync::Notify::new(),
            roots: Mutex::default(),
            watched: Mutex::default(),
        }
    }

    /// An instance of another backend that takes over this one's subscriptions, if it has any.
    pub fn successor(&self, backend: Weak<Backend>) -> Option<Arc<Self>> {
        if !self.has_subscriptions() {
            return None;
        }
        Some(Arc::new(Self {
            roots: Mutex::new(lock(&self.roots).for_successor()),
            watched: Mutex::new(lock(&self.watched).clone()),
            ..Self::with_id(self.id, backend)
        }))
    }

    fn lifecycle(&self) -> MutexGuard<'_, Lifecycle> {
        lock(&self.lifecycle)
    }

    pub fn has_subscriptions(&self) -> bool {
        !lock(&self.watched).is_empty()
    }

    pub fn suits(&self, roots: Option<&Roots>) -> bool {
        lock(&self.roots).suits(roots)
    }

    pub fn give_roots(&self, roots: &Roots) {
        lock(&self.roots).give(roots);
    }

    pub fn running(&self) -> Option<Arc<Peer>> {
        self.lifecycle().live().map(|running| running.peer.clone())
    }

    pub fn status(&self) -> Status {
        let mut lifecycle = self.lifecycle();
        if lifecycle.live().is_some() {
            Status::Running
        } else if let Some((_, reason)) = &lifecycle.failure {
            Status::Failed(reason.clone())
        } else if lifecycle.starting.is_some() {
            Status::Starting
        } else {
            Status::Idle
        }
    }

    /// The connection, made now if there is none. The error is ready for the client to read.
    pub async fn peer(self: &Arc<Self>) -> Result<Arc<Peer>> {
        let start = {
            let mut lifecycle = self.lifecycle();
            if let Some(running) = lifecycle.live() {
                return Ok(running.peer.clone());
            }
            self.start(&mut lifecycle, Urgency::Now)
        };
        let outcome = match start {
            Ok(start) => start.await,
            Err(reason) => Err(reason),
        };
        outcome.map_err(|reason| {
            let backend = self.backend.upgrade();
            // Each session of a shared server puts the name before the reason itself.
            let gateway = backend
                .as_ref()
                .and_then(|backend| backend.gateway.upgrade());
            if gateway.is_some_and(|gateway| gateway.is_host()) {
                return anyhow!(reason);
            }
            let name = backend.as_ref().map_or("", |backend| &backend.name);
            anyhow!("`{name}` is not available: {reason}")
        })
    }

    /// Like [`Self::peer`], but a start that is waiting for its turn goes ahead.
    pub async fn peer_now(self: &Arc<Self>) -> Result<Arc<Peer>> {
        if self.lifecycle().starting.is_some() {
            self.hurry.notify_one();
        }
        self.peer().await
    }

    /// Like [`Self::peer_now`], for a client. The server has that client's roots by then, if it has asked.
    pub async fn peer_for_call(self: &Arc<Self>) -> Result<Arc<Peer>> {
        let mut peer = self.peer_now().await?;
        if lock(&self.roots).is_outdated() {
            if self.has_served() {
                Box::pin(super::roots::announce_change(self, &peer)).await;
            } else {
                // Not every server listens for a change, and this one has no state to lose.
                self.stop();
                peer = self.peer().await?;
            }
        }
        if let Some(running) = self.lifecycle().live() {
            running.has_served = true;
            running.last_used = Instant::now();
        }
        let ready_at = lock(&self.roots).applied_at();
        if let Some(ready_at) = ready_at {
            tokio::time::sleep_until(ready_at).await;
        }
        Ok(peer)
    }

    fn has_served(&self) -> bool {
        self.lifecycle()
            .live()
            .is_some_and(|running| running.has_served)
    }

    /// Starts it in the background, unless it runs or is waiting out a failure.
    pub fn start_to_list(self: &Arc<Self>) {
        let mut lifecycle = self.lifecycle();
        if lifecycle.live().is_none() {
            let _ = self.start(&mut lifecycle, Urgency::InTurn);
        }
    }

    /// The start that is under way, or a new one. It is a task of its own, so no caller's cancellation ends it.
    fn start(
        self: &Arc<Self>,
        lifecycle: &mut Lifecycle,
        urgency: Urgency,
    ) -> Result<SharedStart, String> {
        if let Some((start, _)) = &lifecycle.starting {
            return Ok(start.clone());
        }
        lifecycle.note_crash("it stopped");
        let wait = lifecycle.backoff_left();
        if let Some((_, reason)) = &lifecycle.failure
            && wait > MAX_BACKOFF_WAIT
        {
            return Err(format!(
                "it keeps failing, and is next tried in {} s: {reason}",
                wait.as_secs() + 1
            ));
        }
        let backend = self.backend.upgrade().ok_or("it is no longer served")?;
        let gateway = backend.gateway.upgrade().ok_or("the gateway has stopped")?;
        let this = self.clone();
        let task = tokio::spawn(async move {
            if !wait.is_zero() {
                sleep(wait).await;
            }
            let is_local = backend
                .launch
                .as_ref()
                .is_ok_and(|resolved| !resolved.launch.is_remote());
            let mut slot = None;
            if urgency == Urgency::InTurn && is_local {
                tokio::select! {
                    taken = Slot::take() => slot = Some(taken),
                    () = this.hurry.notified() => {}
                }
            }
            let outcome = connecting::connect(&this, &gateway, &backend)
                .await
                .map(Running::new);
            drop(slot);
            this.finish_start(&gateway, &backend, outcome)
        });
        let abort = task.abort_handle();
        let start = task
            .map(|outcome| outcome.unwrap_or_else(|_| Err("it was stopped".into())))
            .boxed()
            .shared();
        lifecycle.starting = Some((start.clone(), abort));
        Ok(start)
    }

    fn finish_start(
        self: &Arc<Self>,
        gateway: &Gateway,
        backend: &Backend,
        outcome: Result<Running>,
    ) -> Result<Arc<Peer>, String> {
        backend.stop_awaiting();
        let mut lifecycle = self.lifecycle();
        lifecycle.starting = None;
        match outcome {
            Ok(running) => {
                let peer = running.peer.clone();
                tokio::spawn(stop_unless_called(Arc::downgrade(self), running.since));
                if running.shared_as.is_some() {
                    let limit = Duration::from_secs(gateway.options.settings.shared_idle_seconds);
                    tokio::spawn(let_go_when_idle(Arc::downgrade(self), running.since, limit));
                }
                gateway.activity.note_start();
                lifecycle.running = Some(running);
                lifecycle.failure = None;
                Ok(peer)
            }
            Err(error) => {
                let reason = with_hint(&error);
                let is_news = lifecycle
                    .failure
                    .as_ref()
                    .is_none_or(|(_, last)| *last != reason);
                lifecycle.failures_in_a_row += 1;
                lifecycle.failure = Some((Instant::now(), reason.clone()));
                if is_news {
                    gateway.report(&format!("`{}` did not start: {reason}", backend.name));
                }
                Err(reason)
            }
        }
    }

    /// What a server lists for one client's roots may name that client's files, and is not for the others.
    pub fn publish(&self, gateway: &Gateway, backend: &Backend, catalog: Catalog, is_shared: bool) {
        let is_for_roots = !self.suits(None);
        if !(is_for_roots && gateway.has_many_clients()) {
            backend.adopt(
                gateway,
                catalog,
                ListedBy {
                    is_for_roots,
                    is_shared,
                },
            );
        }
    }

    /// The key of the shared server that it is connected to, if that is what it is.
    pub fn shared_as(&self) -> Option<String> {
        self.lifecycle().live()?.shared_as.clone()
    }

    fn note_change(&self) {
        if let Some(gateway) = self
            .backend
            .upgrade()
            .and_then(|backend| backend.gateway.upgrade())
        {
            gateway.activity.note_change();
        }
    }

    /// Notes that the server is to log at `level`. Returns false if it logs at least that much already.
    pub fn lower_log_level(&self, level: LogLevel) -> bool {
        match self.lifecycle().live() {
            Some(running) if running.log_level.is_none_or(|set| level < set) => {
                running.log_level = Some(level);
                true
            }
            _ => false,
        }
    }

    /// Replaces the open `subscriptions/listen`, which cancels the earlier one.
    pub fn set_listening(&self, call: Option<Call>) {
        if let Some(running) = self.lifecycle().live() {
            running.listening = call;
        }
    }

    /// To be called when the connection has closed.
    pub fn note_crash(self: &Arc<Self>, reason: &str) {
        self.lifecycle().note_crash(reason);
        self.note_change();
        if self.has_subscriptions() {
            self.start_to_list();
        }
    }

    pub fn note_answer(&self) {
        if let Some(running) = &mut self.lifecycle().running {
            running.silences = 0;
            running.last_used = Instant::now();
        }
    }

    /// Notes a call that timed out or was given up. After several, a server that does not even answer a
    /// check counts as failed, and the next call starts it again.
    pub fn note_silence(self: &Arc<Self>, call_limit: Option<Duration>) {
        let peer = match self.lifecycle().live() {
            Some(running) => {
                running.silences += 1;
                if running.silences != SUSPICIOUS_SILENCES {
                    return;
                }
                running.peer.clone()
            }
            None => return,
        };
        let limit = call_limit
            .unwrap_or(MAX_CHECK_TIME)
            .clamp(MIN_CHECK_TIME, MAX_CHECK_TIME);
        let instance = self.clone();
        // Calls are also dropped along with the runtime.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        runtime.spawn(async move {
            let is_alive = timeout(limit, peer.round_trip()).await.is_ok();
            let mut lifecycle = instance.lifecycle();
            match lifecycle.live() {
                Some(running) if !Arc::ptr_eq(&running.peer, &peer) => {}
                Some(running) if is_alive => running.silences = 0,
                Some(running) if running.silences > 0 => lifecycle.fail("it stopped answering"),
                _ => {}
            }
            drop(lifecycle);
            instance.note_change();
        });
    }

    /// Stops it if a password manager or its file of variables now gives other values than it started with.
    pub async fn stop_if_values_changed(self: &Arc<Self>, gateway: &Gateway) -> Result<()> {
        let Some(started) = self
            .lifecycle()
            .live()
            .map(|running| running.launch.clone())
        else {
            return Ok(());
        };
        let backend = self.backend.upgrade().context("it is no longer served")?;
        if let Ok(resolved) = &backend.launch
            && resolved.ready(&gateway.context).await?.launch != started
        {
            self.stop();
            if self.has_subscriptions() {
                self.start_to_list();
            }
        }
        Ok(())
    }

    /// How long it has had nothing to do. Returns `None` while it is in use.
    pub fn idle_for(&self) -> Option<Duration> {
        let mut lifecycle = self.lifecycle();
        if lifecycle.starting.is_some() || self.has_subscriptions() {
            return None;
        }
        match lifecycle.live() {
            Some(running) if running.peer.connection.client_calls() > 0 => None,
            Some(running) => Some(running.last_used.elapsed()),
            None => Some(Duration::MAX),
        }
    }

    pub fn stop_if_idle(&self, limit: Duration) {
        if self.running().is_some() && self.idle_for().is_some_and(|idle| idle >= limit) {
            self.stop();
        }
    }

    /// Calls in flight keep the connection until they end.
    pub fn stop(&self) {
        let stopped = std::mem::take(&mut *self.lifecycle());
        if let Some((_, start)) = stopped.starting {
            start.abort();
        }
        self.note_change();
    }
}

/// Stops the process that began at `since`, if it was started only to be listed.
async fn stop_unless_called(instance: Weak<Instance>, since: Instant) {
    sleep(LISTING_LINGER).await;
    let Some(instance) = instance.upgrade() else {
        return;
    };
    let is_unused = instance
        .lifecycle()
        .live()
        .is_some_and(|running| running.since == since && !running.has_served);
    if is_unused && !instance.has_subscriptions() {
        instance.stop();
    }
}

/// Ends the connection to a shared server that began at `since`, once it has been idle for `limit`. Only
/// this end knows that no call is on its way.
async fn let_go_when_idle(instance: Weak<Instance>, since: Instant, limit: Duration) {
    let mut wait = limit;
    loop {
        sleep(wait.max(MIN_CHECK_TIME)).await;
        let Some(instance) = instance.upgrade() else {
            return;
        };
        if instance
            .lifecycle()
            .live()
            .is_none_or(|running| running.since != since)
        {
            return;
        }
        instance.stop_if_idle(limit);
        wait = limit.saturating_sub(instance.idle_for().unwrap_or_default());
    }
}

impl Lifecycle {
    fn live(&mut self) -> Option<&mut Running> {
        self.running
            .as_mut()
            .filter(|running| !running.peer.connection.is_closed())
    }

    fn note_crash(&mut self, reason: &str) {
        if self.live().is_none() {
            self.fail(reason);
        }
    }

    fn fail(&mut self, reason: &str) {
        let Some(running) = self.running.take() else {
            return;
        };
        if running.since.elapsed() > STABLE_TIME {
            self.failures_in_a_row = 0;
        }
        self.failures_in_a_row += 1;
        self.failure = Some((Instant::now(), reason.to_owned()));
    }

    /// The first failure is tried again at once, and each further one after twice as long.
    fn backoff_left(&self) -> Duration {
        match &self.failure {
            Some((at, _)) if self.failures_in_a_row > 1 => {
                let backoff = FIRST_BACKOFF * (1 << self.failures_in_a_row.min(12));
                backoff.min(MAX_BACKOFF).saturating_sub(at.elapsed())
            }
            _ => Duration::ZERO,
        }
    }
}
