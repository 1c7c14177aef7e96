//! One mounted server: its catalog, and a connection that is made when a call needs it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::cache::Cache;
use super::{Gateway, Mount, Options, lock, names};
use crate::mcp::QUEUE_LENGTH;
use crate::mcp::connection::{Call, Event};
use crate::mcp::peer::{Catalog, Dialer, Kind, Peer};
use crate::mcp::protocol::{Era, LogLevel};
use crate::model::Transport;

/// How long a list waits for an upstream that is starting. Later ones arrive by list-changed.
const LIST_PATIENCE: Duration = Duration::from_millis(4800);
/// `npx` and `uvx` may have to download the server first.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_BACKOFF: Duration = Duration::from_millis(125);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A call sits out a short backoff; during a longer one it fails at once.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// A connection that lasted this long was no part of a crash loop.
const STABLE: Duration = Duration::from_secs(30);

type Attempt = Shared<BoxFuture<'static, Result<Arc<Peer>, String>>>;

pub struct Upstream {
    pub mount: Mount,
    gateway: Weak<Gateway>,
    /// Handed on to a successor that differs only in curation.
    runtime: Arc<Runtime>,
}

struct Runtime {
    name: String,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    catalog: Option<Arc<Catalog>>,
    era: Option<Era>,
    peer: Option<(Arc<Peer>, Instant)>,
    attempt: Option<(Attempt, tokio::task::AbortHandle)>,
    failures: u32,
    /// When and why it last failed.
    failure: Option<(Instant, String)>,
    last_used: Option<Instant>,
    /// Until when lists wait for the first catalog.
    awaited_until: Option<Instant>,
    /// Clients may have listed without it, and so must be told of its first catalog.
    is_late: bool,
    pub log_level: Option<LogLevel>,
    /// The resources that clients have subscribed to, by the server's own URIs.
    pub watched: HashSet<String>,
    /// The open `subscriptions/listen` of a modern server.
    pub listening: Option<Call>,
}

impl Upstream {
    pub(super) fn new(gateway: Weak<Gateway>, mount: Mount, earlier: Option<&Self>) -> Arc<Self> {
        let runtime = earlier
            .filter(|earlier| earlier.mount.runs_like(&mount))
            .map(|earlier| earlier.runtime.clone());
        let runtime = runtime.unwrap_or_else(|| {
            let watched = earlier
                .map(|earlier| earlier.state().watched.clone())
                .unwrap_or_default();
            Arc::new(Runtime {
                name: mount.definition.name.to_string(),
                state: Mutex::new(State {
                    watched,
                    ..State::default()
                }),
            })
        });
        Arc::new(Self {
            mount,
            gateway,
            runtime,
        })
    }

    pub fn name(&self) -> &str {
        &self.runtime.name
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.runtime.state)
    }

    /// What its tools' names start with.
    pub fn lead(&self, options: &Options) -> String {
        match self
            .mount
            .definition
            .prefix
            .as_deref()
            .unwrap_or(self.name())
        {
            prefix if prefix.is_empty() || options.no_prefix => String::new(),
            prefix => names::sanitize(prefix) + &options.settings.separator,
        }
    }

    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        self.state().catalog.clone()
    }

    pub fn running(&self) -> Option<Arc<Peer>> {
        self.state()
            .peer
            .as_ref()
            .map(|(peer, _)| peer.clone())
            .filter(|peer| !peer.connection.is_closed())
    }

    /// `running`, `starting`, `idle` or `failed`, and the last error.
    pub fn status(&self) -> (&'static str, Option<String>) {
        let (is_running, state) = (self.running().is_some(), self.state());
        let error = state.failure.as_ref().map(|(_, error)| error.clone());
        match (is_running, &state.attempt, error) {
            (true, ..) => ("running", None),
            (_, Some(_), error) => ("starting", error),
            (_, _, None) => ("idle", None),
            (_, _, error) => ("failed", error),
        }
    }

    /// Takes its catalog from the cache, or else starts it to get one.
    pub(super) fn prepare(self: &Arc<Self>, is_late: bool) {
        let Some(gateway) = self.gateway.upgrade().filter(|_| self.catalog().is_none()) else {
            return;
        };
        let cached = self
            .mount
            .launch
            .as_ref()
            .ok()
            .and_then(|launch| Cache::new(&gateway, launch).load());
        let mut state = self.state();
        (state.era, state.is_late) = (
            cached.as_ref().map(|(catalog, _)| catalog.greeting.era),
            is_late,
        );
        state.catalog = cached
            .filter(|(_, is_fresh)| *is_fresh)
            .map(|(catalog, _)| Arc::new(catalog));
        if state.catalog.is_none() || !state.watched.is_empty() {
            state.awaited_until = Some(Instant::now() + LIST_PATIENCE);
            let _ = self.attempt(&mut state);
        }
        drop(state);
        gateway.state().index = None;
    }

    /// Waits for a first catalog while there is time. One that failed is tried again, but not waited for.
    pub(super) async fn settle(self: &Arc<Self>) {
        let waiting = {
            let mut state = self.state();
            let attempt = state
                .catalog
                .is_none()
                .then(|| self.attempt(&mut state).ok())
                .flatten();
            attempt.zip(state.awaited_until)
        };
        if let Some((attempt, deadline)) = waiting {
            let _ = tokio::time::timeout_at(deadline, attempt).await;
        }
    }

    /// The connection, made now if there is none. The error is ready for the client to read.
    pub async fn peer(self: &Arc<Self>) -> Result<Arc<Peer>, String> {
        let attempt = {
            let mut state = self.state();
            state.last_used = Some(Instant::now());
            match &state.peer {
                Some((peer, _)) if !peer.connection.is_closed() => return Ok(peer.clone()),
                _ => self.attempt(&mut state),
            }
        };
        async { attempt?.await }
            .await
            .map_err(|error| format!("`{}` is not available: {error}", self.name()))
    }

    /// The start that is under way, or a new one. It is a task of its own, so no caller's cancellation ends it.
    fn attempt(self: &Arc<Self>, state: &mut State) -> Result<Attempt, String> {
        if let Some((attempt, _)) = &state.attempt {
            return Ok(attempt.clone());
        }
        state.note_crash("it stopped");
        let backoff = if state.failures < 2 {
            Duration::ZERO
        } else {
            (FIRST_BACKOFF * (1 << state.failures.min(12))).min(MAX_BACKOFF) / 2
        };
        let wait = state.failure.as_ref().map_or(Duration::ZERO, |(at, _)| {
            backoff.saturating_sub(at.elapsed())
        });
        if let Some((_, error)) = state.failure.as_ref().filter(|_| wait > MAX_WAIT) {
            return Err(format!(
                "it keeps failing, and is next tried in {} s: {error}",
                wait.as_secs() + 1
            ));
        }
        let this = self.clone();
        let task = tokio::spawn(async move {
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            let outcome = this.connect().await;
            let mut state = this.state();
            (state.attempt, state.awaited_until, state.is_late) = (None, None, true);
            match &outcome {
                Ok(peer) => {
                    (state.peer, state.failure, state.last_used) = (
                        Some((peer.clone(), Instant::now())),
                        None,
                        Some(Instant::now()),
                    )
                }
                Err(error) => {
                    let is_news = state.failure.as_ref().is_none_or(|(_, last)| last != error);
                    (state.failures, state.failure) =
                        (state.failures + 1, Some((Instant::now(), error.clone())));
                    this.gateway
                        .upgrade()
                        .filter(|_| is_news)
                        .inspect(|gateway| {
                            gateway.report(&format!("`{}` did not start: {error}", this.name()))
                        });
                }
            }
            outcome
        });
        let abort = task.abort_handle();
        let attempt = task
            .map(|outcome| outcome.unwrap_or_else(|_| Err("it was stopped".into())))
            .boxed()
            .shared();
        state.attempt = Some((attempt.clone(), abort));
        Ok(attempt)
    }

    async fn connect(self: &Arc<Self>) -> Result<Arc<Peer>, String> {
        let (launch, gateway) = (
            self.mount.launch.as_ref()?,
            self.gateway.upgrade().ok_or("the gateway has stopped")?,
        );
        let launch = launch
            .ready(&gateway.context)
            .await
            .map_err(|error| format!("{error:#}"))?;
        let log = launch.log(gateway.store.prepare_private().ok().map(|()| {
            gateway
                .store
                .private("logs")
                .join(format!("{}.log", self.name()))
        }));
        let (unasked, events) = mpsc::channel(QUEUE_LENGTH);
        let open = || launch.open(&gateway.context, &log);
        let dialer = Dialer {
            open: &open,
            log: log.clone(),
            unasked,
            capabilities: gateway.capabilities.get().map_or("{}", String::as_str),
        };
        let era = if launch.launch.transport() == Transport::Sse {
            Some(Era::Legacy)
        } else {
            self.state().era
        };
        let limit = launch
            .startup_timeout_ms
            .map_or(START_TIMEOUT, Duration::from_millis);
        let start = async {
            let peer = Arc::new(dialer.connect(era).await?);
            anyhow::ensure!(
                peer.greeting.info["instance"] != gateway.instance.as_str(),
                "it points back at this gateway"
            );
            // A server may ask for the roots before it will list anything.
            tokio::spawn(attend(
                self.gateway.clone(),
                Arc::downgrade(&self.runtime),
                Arc::downgrade(&peer),
                events,
            ));
            self.resume_subscriptions(&peer).await;
            anyhow::Ok((peer.catalog().await?, peer))
        };
        let timed_out = |_| {
            log.explain(&format!(
                "it did not answer within {} s",
                limit.as_secs_f32()
            ))
        };
        let (catalog, peer) = timeout(limit, start)
            .await
            .map_err(timed_out)?
            .map_err(|error| log.mask(&crate::error::with_hint(&error)))?;
        self.adopt(&gateway, catalog);
        Ok(peer)
    }

    /// Lists the catalog again.
    pub async fn refresh(&self, peer: &Peer) {
        if let (Ok(Ok(catalog)), Some(gateway)) = (
            timeout(START_TIMEOUT, peer.catalog()).await,
            self.gateway.upgrade(),
        ) {
            self.adopt(&gateway, catalog);
        }
    }

    fn adopt(&self, gateway: &Gateway, catalog: Catalog) {
        self.mount
            .launch
            .iter()
            .for_each(|launch| Cache::new(gateway, launch).save(gateway, &catalog));
        let mut state = self.state();
        let earlier = state.catalog.take().unwrap_or_default();
        let changed: Vec<Kind> = Kind::ALL
            .into_iter()
            .filter(|kind| !earlier.items(*kind).eq(catalog.items(*kind)))
            .collect();
        let was_awaited = !state.is_late
            && state
                .awaited_until
                .is_some_and(|deadline| Instant::now() < deadline);
        (state.era, state.catalog) = (Some(catalog.greeting.era), Some(Arc::new(catalog)));
        drop(state);
        if !changed.is_empty() {
            gateway.state().index = None;
            gateway.announce(if was_awaited { &[] } else { &changed });
        }
    }

    /// Calls in flight keep the connection until they end.
    pub fn stop(&self) {
        let mut state = self.state();
        state.attempt.take().inspect(|(_, task)| task.abort());
        (
            state.peer,
            state.listening,
            state.log_level,
            state.failures,
            state.failure,
        ) = (None, None, None, 0, None);
    }

    pub(super) fn stop_if_idle(&self, seconds: u64) {
        let Some(peer) = self.running().filter(|_| seconds > 0) else {
            return;
        };
        let mut state = self.state();
        if peer.connection.is_busy() || !state.watched.is_empty() {
            state.last_used = Some(Instant::now());
        } else if state
            .last_used
            .is_some_and(|at| at.elapsed().as_secs() >= seconds)
        {
            drop(state);
            self.stop();
        }
    }
}

impl State {
    fn note_crash(&mut self, reason: &str) {
        if let Some((_, since)) = self.peer.take_if(|(peer, _)| peer.connection.is_closed()) {
            self.failures = if since.elapsed() > STABLE {
                1
            } else {
                self.failures + 1
            };
            (self.failure, self.listening, self.log_level) =
                (Some((Instant::now(), reason.to_owned())), None, None);
        }
    }
}

/// Handles what a server says outside any call, for as long as its connection lasts.
async fn attend(
    gateway: Weak<Gateway>,
    runtime: Weak<Runtime>,
    peer: Weak<Peer>,
    mut events: mpsc::Receiver<Event>,
) {
    let mut batch = Vec::new();
    while events.recv_many(&mut batch, QUEUE_LENGTH).await > 0 {
        let (Some(gateway), Some(runtime), Some(peer)) =
            (gateway.upgrade(), runtime.upgrade(), peer.upgrade())
        else {
            return;
        };
        let Some(upstream) = gateway
            .upstream(&runtime.name)
            .filter(|upstream| Arc::ptr_eq(&upstream.runtime, &runtime))
        else {
            return;
        };
        let mut is_stale = false;
        for event in batch.drain(..) {
            match event {
                Event::Notification { method, .. } if method.ends_with("/list_changed") => {
                    is_stale = true
                }
                Event::Notification { method, params } => {
                    gateway.pass_on(&upstream, &method, &params)
                }
                Event::Request { id, method, params } => {
                    let (gateway, peer) = (gateway.clone(), Arc::downgrade(&peer));
                    tokio::spawn(async move {
                        let outcome = gateway.ask_sole_client(&method, &params).await;
                        peer.upgrade()
                            .inspect(|peer| peer.connection.respond(&id, &outcome));
                    });
                }
                // It may also be the end of a connection that the era probe killed.
                Event::Done(outcome) if peer.connection.is_closed() => {
                    let reason =
                        crate::mcp::message::error_text(&outcome.err().unwrap_or_default());
                    gateway.report(&format!("`{}` stopped: {reason}", upstream.name()));
                    upstream.state().note_crash(&reason);
                }
                Event::Done(_) => {}
            }
        }
        if is_stale {
            upstream.refresh(&peer).await;
        }
    }
}
