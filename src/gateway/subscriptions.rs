//! Notifications that belong to no call: listened for once per upstream, and fanned out in each client's era.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use serde_json::json;

use super::session::{Outbox, next_id, wants_log};
use super::{Caller, Gateway, Session, Upstream};
use crate::mcp::message::{self, Fields, Outcome, quote};
use crate::mcp::peer::{Kind, Peer};
use crate::mcp::protocol::{Era, SUBSCRIPTION_KEY};

const LISTS: [&str; 3] = ["tools", "prompts", "resources"];
const MAX_SUBSCRIPTIONS: usize = 10_000;

pub(super) struct Listener {
    channel: Channel,
    lists: Vec<&'static str>,
    /// From a server and its own URI to the URI that the client used.
    resources: HashMap<(String, String), String>,
}

enum Channel {
    Session(Weak<Session>),
    /// An open `subscriptions/listen`, and its request's id.
    Stream(Outbox, String),
}

impl Listener {
    fn send(&self, method: &str, params: &Fields) {
        let (outbox, params) = match &self.channel {
            Channel::Session(session) => (
                session
                    .upgrade()
                    .and_then(|session| session.state().outbox.clone()),
                params.to_json(),
            ),
            Channel::Stream(outbox, id) => {
                let (mut meta, mut tagged) = (params.object("_meta"), params.clone());
                meta.set(SUBSCRIPTION_KEY, id.as_str());
                tagged.set("_meta", meta.to_json());
                (Some(outbox.clone()), tagged.to_json())
            }
        };
        outbox.inspect(|outbox| drop(outbox.try_send(message::notification(method, &params))));
    }
}

impl Gateway {
    /// A legacy session hears of every list, from its `initialize` on.
    pub(super) fn enrol(&self, session: &Arc<Session>) {
        let listener = Listener {
            channel: Channel::Session(Arc::downgrade(session)),
            lists: LISTS.into(),
            resources: HashMap::new(),
        };
        self.state().listeners.insert(session.owner, listener);
    }

    fn sessions(&self) -> Vec<Arc<Session>> {
        let session = |listener: &Listener| {
            if let Channel::Session(session) = &listener.channel {
                session.upgrade()
            } else {
                None
            }
        };
        self.state()
            .listeners
            .values()
            .filter_map(session)
            .collect()
    }

    pub(super) fn announce(&self, kinds: &[Kind]) {
        for list in LISTS
            .into_iter()
            .filter(|list| kinds.iter().any(|kind| kind.capability() == *list))
        {
            let (method, state) = (format!("notifications/{list}/list_changed"), self.state());
            state
                .listeners
                .values()
                .filter(|listener| listener.lists.contains(&list))
                .for_each(|listener| listener.send(&method, &Fields::default()));
        }
    }

    pub(super) fn pass_on(&self, upstream: &Upstream, method: &str, params: &str) {
        let mut fields = Fields::parse(params).unwrap_or_default();
        let mut meta = Fields::parse(params)
            .unwrap_or_default()
            .raw("_meta")
            .map(str::to_owned);
        // The upstream's tag is for our own subscription.
        if let Some(mut own) = meta.as_deref().and_then(Fields::parse) {
            own.remove(SUBSCRIPTION_KEY);
            meta = Some(own.to_json());
        }
        meta.into_iter().for_each(|meta| fields.set("_meta", meta));

        if method == "notifications/resources/updated" {
            let uri = fields.text("uri").unwrap_or_default().into_owned();
            for listener in self.state().listeners.values() {
                // A server may report a part of the resource that was subscribed to.
                let covers = |((server, own), _): &(&(String, String), &String)| {
                    server == upstream.name() && uri.starts_with(own)
                };
                if let Some(((_, own), shown)) = listener.resources.iter().find(covers) {
                    fields.set("uri", quote(&format!("{shown}{}", &uri[own.len()..])));
                    listener.send(method, &fields);
                }
            }
        } else if ![
            "notifications/cancelled",
            "notifications/subscriptions/acknowledged",
        ]
        .contains(&method)
        {
            let sessions = self.sessions();
            let is_log = method == "notifications/message";
            for state in sessions
                .iter()
                .map(|session| session.state())
                .filter(|_| is_log || sessions.len() == 1)
            {
                if let Some(outbox) = state
                    .outbox
                    .as_ref()
                    .filter(|_| !is_log || wants_log(Era::Legacy, state.log_level, &fields))
                {
                    let _ = outbox.try_send(message::notification(method, &fields.to_json()));
                }
            }
        }
    }

    /// A question outside any call, as for the roots at start-up, has an addressee only when there is one client.
    pub(super) async fn ask_sole_client(&self, method: &str, params: &str) -> Outcome {
        let caller = match &self.sessions()[..] {
            [session] => {
                let outbox = session.state().outbox.clone();
                outbox.and_then(|outbox| session.caller("0", &Fields::default(), outbox).ok())
            }
            _ => None,
        };
        match caller.filter(|caller| caller.can_answer(method, params)) {
            Some(caller) => caller.ask(method, params).await,
            None if method == "roots/list" => Ok(r#"{"roots":[]}"#.into()),
            None => Err(message::method_not_found(method)),
        }
    }

    pub(super) async fn subscribe(&self, listener: u64, uri: &str) -> Outcome {
        let (upstream, own) = self
            .owners_of(uri)
            .await
            .into_iter()
            .next()
            .ok_or_else(|| message::invalid_params(&format!("no server has `{uri}`")))?;
        let peer = upstream
            .peer()
            .await
            .map_err(|error| message::internal_error(&error))?;
        if upstream.state().watched.len() >= MAX_SUBSCRIPTIONS {
            return Err(message::internal_error("too many subscriptions"));
        }
        let key = (upstream.name().to_owned(), own.clone());
        // Registered first, since an update may come before the server's reply does.
        self.state()
            .listeners
            .get_mut(&listener)
            .map(|listener| listener.resources.insert(key.clone(), uri.to_owned()));
        if upstream.state().watched.insert(own.clone()) {
            upstream
                .tell(&peer, "resources/subscribe", &own)
                .await
                .inspect_err(|_| self.release(listener, |other, _| *other == key))?;
        }
        Ok("{}".into())
    }

    pub(super) fn unsubscribe(&self, listener: u64, uri: &str) {
        self.release(listener, |_, shown| shown == uri);
    }

    pub(super) fn stop_listening(&self, listener: u64) {
        self.release(listener, |_, _| true);
        self.state().listeners.remove(&listener);
    }

    /// Drops some of a listener's resources, and tells the upstream of each that nobody else watches.
    fn release(&self, listener: u64, is_dropped: impl Fn(&(String, String), &str) -> bool) {
        let mut state = self.state();
        let Some(resources) = state
            .listeners
            .get_mut(&listener)
            .map(|listener| &mut listener.resources)
        else {
            return;
        };
        let dropped: Vec<_> = resources
            .extract_if(|key, shown| is_dropped(key, shown))
            .map(|(key, _)| key)
            .collect();
        for key in dropped.into_iter().filter(|key| {
            state
                .listeners
                .values()
                .all(|other| !other.resources.contains_key(key))
        }) {
            let Some(upstream) = state.upstreams.get(&key.0).cloned() else {
                continue;
            };
            upstream.state().watched.remove(&key.1);
            if let Some(peer) = upstream.running() {
                tokio::spawn(
                    async move { upstream.tell(&peer, "resources/unsubscribe", &key.1).await },
                );
            }
        }
    }

    /// A modern client's stream, which lasts until the client cancels it.
    pub(super) async fn listen(&self, caller: &Caller, params: &Fields<'_>) -> Outcome {
        struct Listening<'a>(&'a Gateway, u64);
        impl Drop for Listening<'_> {
            fn drop(&mut self) {
                self.0.stop_listening(self.1);
            }
        }
        let wanted = params.object("notifications");
        let lists: Vec<&str> = LISTS
            .into_iter()
            .filter(|list| wanted.raw(&format!("{list}ListChanged")) == Some("true"))
            .collect();
        let mut accepted: serde_json::Value = lists
            .iter()
            .map(|list| (format!("{list}ListChanged"), true))
            .collect();
        // Nothing may come before the acknowledgement, so what happens meanwhile waits here.
        let (queue, mut queued) = tokio::sync::mpsc::channel(crate::mcp::QUEUE_LENGTH);
        let listening = Listening(self, next_id());
        self.state().listeners.insert(
            listening.1,
            Listener {
                channel: Channel::Stream(queue, caller.id.clone()),
                lists,
                resources: HashMap::new(),
            },
        );
        let mut uris = Vec::new();
        for uri in wanted
            .raw("resourceSubscriptions")
            .and_then(|list| serde_json::from_str::<Vec<String>>(list).ok())
            .unwrap_or_default()
        {
            uris.extend(self.subscribe(listening.1, &uri).await.ok().map(|_| uri));
        }
        if !uris.is_empty() {
            accepted["resourceSubscriptions"] = uris.into();
        }
        let acknowledgement = format!(
            r#"{{"notifications":{accepted},"_meta":{{"{SUBSCRIPTION_KEY}":{}}}}}"#,
            caller.id
        );
        caller
            .notify("notifications/subscriptions/acknowledged", &acknowledgement)
            .await;
        while let Some(line) = queued.recv().await {
            let _ = caller.outbox.send(line).await;
        }
        Ok("{}".into())
    }
}

impl Upstream {
    /// Sends a legacy server `method` for the URI. A modern one gets a new stream for all that is watched.
    async fn tell(&self, peer: &Peer, method: &str, uri: &str) -> Outcome {
        if peer.greeting.era == Era::Legacy {
            return peer.request(method, &json!({"uri": uri}).to_string()).await;
        }
        self.listen_to(peer);
        Ok("{}".into())
    }

    fn listen_to(&self, peer: &Peer) {
        let mut state = self.state();
        let changing = LISTS
            .into_iter()
            .filter(|list| peer.greeting.capabilities[*list]["listChanged"] == true);
        let mut filter: serde_json::Map<_, _> = changing
            .map(|list| (format!("{list}ListChanged"), true.into()))
            .collect();
        filter.extend(
            (!state.watched.is_empty())
                .then(|| ("resourceSubscriptions".to_owned(), json!(state.watched))),
        );
        state.listening = (!filter.is_empty()).then(|| {
            peer.start_own(
                "subscriptions/listen",
                &json!({"notifications": filter}).to_string(),
            )
        });
    }

    /// A new connection knows nothing of what clients subscribed to on the last one.
    pub(super) async fn resume_subscriptions(&self, peer: &Peer) {
        if peer.greeting.era == Era::Modern {
            return self.listen_to(peer);
        }
        let watched = self.state().watched.clone();
        for uri in watched {
            let _ = self.tell(peer, "resources/subscribe", &uri).await;
        }
    }
}
