//! The clients that want notifications outside their calls, and what each wants to hear of.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::session::{Outbox, send_notification};
use super::{Caller, Session, lock};
use crate::mcp::message::{Fields, quote};
use crate::mcp::peer::Kind;
use crate::mcp::protocol::SUBSCRIPTION_KEY;

pub const LISTS: [&str; 3] = ["tools", "prompts", "resources"];
/// Each announcement makes every client list again, so those that follow within this time go as one.
const ANNOUNCEMENT_PAUSE: Duration = Duration::from_millis(250);

/// A resource of one instance of a server, by the server's own URI.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Watch {
    pub server: String,
    pub instance: u64,
    pub uri: String,
}

struct Listener {
    channel: Channel,
    lists: Vec<&'static str>,
    /// With the URI that the client used for each.
    resources: HashMap<Watch, String>,
}

enum Channel {
    Session(Weak<Session>),
    /// An open `subscriptions/listen`, and its request's id.
    Stream(Outbox, String),
}

impl Listener {
    fn send(&self, method: &str, params: &Fields) {
        match &self.channel {
            Channel::Session(session) => {
                if let Some(session) = session.upgrade() {
                    session.notify(method, &params.to_json());
                }
            }
            Channel::Stream(outbox, id) => {
                let mut meta = params.object("_meta");
                meta.set(SUBSCRIPTION_KEY, id.as_str());
                let mut tagged = params.clone();
                tagged.set("_meta", meta.to_json());
                send_notification(outbox, method, &tagged.to_json());
            }
        }
    }
}

#[derive(Default)]
pub struct Listeners {
    by_id: Mutex<HashMap<u64, Listener>>,
    /// The lists that changed during the pause after an announcement. It is `None` outside a pause.
    unannounced: Mutex<Option<BTreeSet<&'static str>>>,
}

impl Listeners {
    /// A legacy session hears of every list, from its `initialize` on. Its id is its owner.
    pub fn add_session(&self, session: &Arc<Session>) {
        self.add(
            session.owner,
            Channel::Session(Arc::downgrade(session)),
            LISTS.into(),
        );
    }

    pub fn add_stream(
        &self,
        id: u64,
        outbox: Outbox,
        request_id: String,
        lists: Vec<&'static str>,
    ) {
        self.add(id, Channel::Stream(outbox, request_id), lists);
    }

    fn add(&self, id: u64, channel: Channel, lists: Vec<&'static str>) {
        let listener = Listener {
            channel,
            lists,
            resources: HashMap::new(),
        };
        lock(&self.by_id).insert(id, listener);
    }

    pub fn remove(&self, id: u64) {
        lock(&self.by_id).remove(&id);
    }

    pub fn sessions(&self) -> Vec<Arc<Session>> {
        let mut sessions = Vec::new();
        for listener in lock(&self.by_id).values() {
            if let Channel::Session(session) = &listener.channel {
                sessions.extend(session.upgrade());
            }
        }
        sessions
    }

    /// The only legacy client, if there is exactly one and it can be reached outside a call.
    pub fn sole_client(&self) -> Option<Caller> {
        match &self.sessions()[..] {
            [session] => session.as_caller(),
            _ => None,
        }
    }

    pub fn watch(&self, id: u64, watch: Watch, shown_uri: &str) {
        if let Some(listener) = lock(&self.by_id).get_mut(&id) {
            listener.resources.insert(watch, shown_uri.to_owned());
        }
    }

    /// Drops a listener's watch of one URI, or else all. Returns those that nobody else has.
    pub fn unwatch(&self, id: u64, shown_uri: Option<&str>) -> Vec<Watch> {
        let mut listeners = lock(&self.by_id);
        let Some(listener) = listeners.get_mut(&id) else {
            return Vec::new();
        };
        let mut dropped: Vec<Watch> = listener
            .resources
            .extract_if(|_, shown| shown_uri.is_none_or(|uri| uri == shown))
            .map(|(watch, _)| watch)
            .collect();
        dropped.retain(|watch| {
            listeners
                .values()
                .all(|other| !other.resources.contains_key(watch))
        });
        dropped
    }

    /// Tells those who watch the resource in `params`, each by its own URI for it.
    pub fn send_update(&self, instance: u64, method: &str, mut params: Fields) {
        let uri = params.text("uri").unwrap_or_default().into_owned();
        for listener in lock(&self.by_id).values() {
            // A server may report a part of the resource that was subscribed to.
            let found = listener
                .resources
                .iter()
                .find(|(watch, _)| watch.instance == instance && uri.starts_with(&watch.uri));
            if let Some((watch, shown)) = found {
                params.set("uri", quote(&format!("{shown}{}", &uri[watch.uri.len()..])));
                listener.send(method, &params);
            }
        }
    }

    /// Says that lists have changed, at once unless that was just said.
    pub fn announce(self: &Arc<Self>, kinds: &[Kind]) {
        let lists: BTreeSet<&'static str> = kinds.iter().map(|kind| kind.capability()).collect();
        if lists.is_empty() {
            return;
        }
        let mut unannounced = lock(&self.unannounced);
        if let Some(waiting) = &mut *unannounced {
            waiting.extend(lists);
            return;
        }
        *unannounced = Some(BTreeSet::new());
        self.send_changes(&lists);
        let listeners = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(ANNOUNCEMENT_PAUSE).await;
            let waiting = lock(&listeners.unannounced).take().unwrap_or_default();
            let mut kinds = Kind::ALL.to_vec();
            kinds.retain(|kind| waiting.contains(kind.capability()));
            listeners.announce(&kinds);
        });
    }

    fn send_changes(&self, lists: &BTreeSet<&'static str>) {
        for listener in lock(&self.by_id).values() {
            for list in listener.lists.iter().filter(|list| lists.contains(**list)) {
                listener.send(
                    &format!("notifications/{list}/list_changed"),
                    &Fields::default(),
                );
            }
        }
    }
}
