//! What a server says outside any call: that its lists have changed, a question, a log line, or its end.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::backend::Backend;
use super::connecting::START_TIMEOUT;
use super::instance::Instance;
use super::sharing::UNSHARED;
use super::{Gateway, roots, subscriptions};
use crate::mcp::connection::{Event, SESSION_RENEWED};
use crate::mcp::message::RpcError;
use crate::mcp::peer::Peer;
use crate::mcp::queue;

/// The pause after listing a server again. It doubles for as long as the server keeps announcing changes.
const FIRST_RELIST_PAUSE: Duration = Duration::from_millis(50);
const MAX_RELIST_PAUSE: Duration = Duration::from_secs(10);

/// A connection and everything above it, for as long as one event takes. Holding them for longer would
/// keep a stopped server alive.
struct Source {
    gateway: Arc<Gateway>,
    backend: Arc<Backend>,
    instance: Arc<Instance>,
    peer: Arc<Peer>,
}

impl Source {
    fn upgrade(instance: &Weak<Instance>, peer: &Weak<Peer>) -> Option<Self> {
        let instance = instance.upgrade()?;
        let backend = instance.backend.upgrade()?;
        Some(Self {
            gateway: backend.gateway.upgrade()?,
            backend,
            instance,
            peer: peer.upgrade()?,
        })
    }

    fn handle(self, event: Event, is_stale: &Notify) {
        match event {
            Event::Notification { method, .. } if method.ends_with("/list_changed") => {
                is_stale.notify_one()
            }
            Event::Notification { method, .. } if method == SESSION_RENEWED => {
                is_stale.notify_one();
                tokio::spawn(
                    async move { subscriptions::resume(&self.instance, &self.peer).await },
                );
            }
            Event::Notification { method, .. } if method == UNSHARED => {
                if self.instance.shared_as().is_some() {
                    self.instance.stop();
                }
                if self.instance.has_subscriptions() {
                    self.instance.start_to_list();
                }
            }
            // Outside a call nothing says which session a shared server's message is about.
            Event::Notification { method, params }
                if method == "notifications/message" && self.gateway.is_host() =>
            {
                self.peer.connection.log.write(&params)
            }
            Event::Notification { method, params } => {
                subscriptions::pass_on(&self.gateway, &self.instance, &method, &params)
            }
            Event::Request { id, method, params } => self.answer(id, method, params),
            // It may also be the end of a connection that the era probe killed.
            Event::Done(Err(reason)) if self.peer.connection.is_closed() => {
                self.gateway
                    .report(&format!("`{}` stopped: {reason}", self.backend.name));
                self.instance.note_crash(&reason.to_string());
            }
            Event::Done(_) => {}
        }
    }

    /// A question outside any call has an addressee only when the gateway has one client.
    fn answer(self, id: String, method: String, params: String) {
        let mut client = None;
        // The host's only session need not be the one that has caused the question.
        if !self.gateway.has_many_clients() || (method != roots::METHOD && !self.gateway.is_host())
        {
            client = self.gateway.listeners.sole_client();
        }
        if method == roots::METHOD {
            return roots::answer(&self.instance, &self.peer.connection, id, client);
        }
        let connection = Arc::downgrade(&self.peer.connection);
        tokio::spawn(async move {
            let outcome = match client {
                Some(client) => client.ask(&method, &params).await,
                None => Err(RpcError::method_not_found(&method)),
            };
            if let Some(connection) = connection.upgrade() {
                connection.respond(&id, &outcome);
            }
        });
    }

    async fn relist(self) {
        if let Ok(Ok(catalog)) = timeout(START_TIMEOUT, self.peer.catalog()).await {
            let is_shared = self.instance.shared_as().is_some();
            self.instance
                .publish(&self.gateway, &self.backend, catalog, is_shared);
        }
    }
}

/// Runs for as long as the connection lasts. Events are handled while the server is being listed again,
/// since it may ask a question before it answers.
pub async fn attend(
    instance: Weak<Instance>,
    peer: Weak<Peer>,
    mut events: queue::Receiver<Event>,
) {
    let is_stale = Notify::new();
    let handling = async {
        while let Some(event) = events.recv().await
            && let Some(source) = Source::upgrade(&instance, &peer)
        {
            source.handle(event, &is_stale);
        }
    };
    let relisting = async {
        let mut pause = FIRST_RELIST_PAUSE;
        loop {
            let quiet_since = Instant::now();
            is_stale.notified().await;
            if quiet_since.elapsed() >= pause {
                pause = FIRST_RELIST_PAUSE;
            }
            match Source::upgrade(&instance, &peer) {
                Some(source) => source.relist().await,
                None => return,
            }
            sleep(pause).await;
            pause = MAX_RELIST_PAUSE.min(pause * 2);
        }
    };
    tokio::select! {
        biased;
        () = handling => {}
        () = relisting => {}
    }
}
