//! Notifications that belong to no call: subscribed to once for each instance, and fanned out in each
//! client's era.

use serde_json::{Value, json};

use super::instance::Instance;
use super::listeners::{LISTS, Watch};
use super::session::next_id;
use super::{Caller, Gateway, lock, relay};
use crate::mcp::connection::Call;
use crate::mcp::message::{self, Fields, Outcome, RpcError};
use crate::mcp::peer::Peer;
use crate::mcp::protocol::{Era, SUBSCRIPTION_KEY};
use crate::mcp::queue;

const MAX_SUBSCRIPTIONS: usize = 10_000;
const SUBSCRIBE: &str = "resources/subscribe";

/// Passes a server's notification to the clients that it concerns.
pub fn pass_on(gateway: &Gateway, instance: &Instance, method: &str, params: &str) {
    let original = Fields::parse(params).unwrap_or_default();
    let mut fields = original.clone();
    if original.raw("_meta").is_some() {
        // The server's tag is for our own subscription.
        let mut meta = original.object("_meta");
        meta.remove(SUBSCRIPTION_KEY);
        fields.set("_meta", meta.to_json());
    }
    let mut sessions = gateway.listeners.sessions();
    let mut params = fields.to_json();
    match method {
        "notifications/resources/updated" => {
            return gateway.listeners.send_update(instance.id, method, fields);
        }
        "notifications/cancelled" | "notifications/subscriptions/acknowledged" => return,
        "notifications/message" => {
            sessions.retain(|session| session.wants_log(&fields));
            if gateway.has_many_clients() && !instance.suits(None) {
                sessions.retain(|session| instance.suits(session.known_roots().as_ref()));
            }
        }
        _ if method.starts_with("notifications/tasks") => {
            let addressee = instance
                .running()
                .and_then(|peer| gateway.tasks.addressee(&peer, &params));
            let Some((owner, renamed)) = addressee else {
                return;
            };
            sessions.retain(|session| session.owner == owner);
            params = renamed;
        }
        // Nothing says whom any other kind is for.
        _ if sessions.len() > 1 => return,
        _ => {}
    }
    for session in sessions {
        session.notify(method, &params);
    }
}

pub async fn subscribe(gateway: &Gateway, caller: &Caller, listener: u64, uri: &str) -> Outcome {
    let no_server = || RpcError::invalid_params(&format!("no server has `{uri}`"));
    let owners = gateway.owners_of(caller, uri).await;
    let (upstream, own_uri) = owners.into_iter().next().ok_or_else(no_server)?;
    let route = relay::find_route(caller, &upstream, SUBSCRIBE)
        .await?
        .ok_or_else(no_server)?;
    if lock(&route.instance.watched).len() >= MAX_SUBSCRIPTIONS {
        return Err(RpcError::internal("too many subscriptions"));
    }
    let watch = Watch {
        server: upstream.name().to_owned(),
        instance: route.instance.id,
        uri: own_uri.clone(),
    };
    // It is registered first, since an update may come before the server's reply does.
    gateway.listeners.watch(listener, watch, uri);
    let is_new = lock(&route.instance.watched).insert(own_uri.clone());
    if is_new && let Err(error) = tell(&route.instance, &route.peer, SUBSCRIBE, &own_uri).await {
        unsubscribe(gateway, listener, Some(uri));
        return Err(error);
    }
    Ok("{}".into())
}

/// Ends a listener's subscription to one URI, or else all, and tells the servers of those that nobody else has.
pub fn unsubscribe(gateway: &Gateway, listener: u64, uri: Option<&str>) {
    for watch in gateway.listeners.unwatch(listener, uri) {
        let Some(upstream) = gateway.upstream(&watch.server) else {
            continue;
        };
        let instances = upstream.backend.instances();
        let Some(instance) = instances
            .into_iter()
            .find(|instance| instance.id == watch.instance)
        else {
            continue;
        };
        lock(&instance.watched).remove(&watch.uri);
        if let Some(peer) = instance.running() {
            tokio::spawn(async move {
                tell(&instance, &peer, "resources/unsubscribe", &watch.uri).await
            });
        }
    }
}

pub fn stop_listening(gateway: &Gateway, listener: u64) {
    unsubscribe(gateway, listener, None);
    gateway.listeners.remove(listener);
}

/// Ends a stream's subscriptions when its request is cancelled.
struct Stream<'a> {
    gateway: &'a Gateway,
    id: u64,
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        stop_listening(self.gateway, self.id);
    }
}

/// A modern client's `subscriptions/listen`, which lasts until the client cancels it.
pub async fn listen(gateway: &Gateway, caller: &Caller, params: &Fields<'_>) -> Outcome {
    let wanted = params.object("notifications");
    let mut lists = LISTS.to_vec();
    lists.retain(|list| wanted.raw(&format!("{list}ListChanged")) == Some("true"));
    let mut accepted: Value = lists
        .iter()
        .map(|list| (format!("{list}ListChanged"), true))
        .collect();

    // Nothing may come before the acknowledgement, so what happens meanwhile waits here.
    let (outbox, mut queued) = queue::channel();
    let stream = Stream {
        gateway,
        id: next_id(),
    };
    gateway
        .listeners
        .add_stream(stream.id, outbox, caller.id.clone(), lists);
    let mut uris = Vec::new();
    for uri in wanted.items("resourceSubscriptions") {
        if let Ok(uri) = serde_json::from_str::<String>(uri)
            && subscribe(gateway, caller, stream.id, &uri).await.is_ok()
        {
            uris.push(uri);
        }
    }
    if !uris.is_empty() {
        accepted["resourceSubscriptions"] = uris.into();
    }
    let acknowledgement = format!(
        r#"{{"notifications":{accepted},"_meta":{{"{SUBSCRIPTION_KEY}":{}}}}}"#,
        caller.id
    );
    caller.outbox.push(message::notification(
        "notifications/subscriptions/acknowledged",
        &acknowledgement,
    ));
    while let Some(line) = queued.recv().await {
        caller.outbox.send(line).await;
    }
    Ok("{}".into())
}

/// Sends a legacy server `method` for the URI. A modern one gets a new stream for all that is watched.
async fn tell(instance: &Instance, peer: &Peer, method: &str, uri: &str) -> Outcome {
    if peer.greeting.era == Era::Legacy {
        return peer.request(method, &json!({"uri": uri}).to_string()).await;
    }
    instance.set_listening(open_stream(instance, peer));
    Ok("{}".into())
}

/// Has a modern server report changes to its lists and to the watched resources, if there can be any.
fn open_stream(instance: &Instance, peer: &Peer) -> Option<Call> {
    let mut filter = serde_json::Map::new();
    for list in LISTS {
        if peer.greeting.capabilities[list]["listChanged"] == true {
            filter.insert(format!("{list}ListChanged"), true.into());
        }
    }
    if instance.has_subscriptions() {
        filter.insert(
            "resourceSubscriptions".into(),
            json!(*lock(&instance.watched)),
        );
    }
    if filter.is_empty() {
        return None;
    }
    Some(peer.start_own(
        "subscriptions/listen",
        &json!({"notifications": filter}).to_string(),
    ))
}

/// Subscribes a new connection or session to what clients had on the last one. Returns a modern server's stream.
pub async fn resume(instance: &Instance, peer: &Peer) -> Option<Call> {
    if peer.greeting.era == Era::Modern {
        return open_stream(instance, peer);
    }
    let watched = lock(&instance.watched).clone();
    for uri in watched {
        let _ = tell(instance, peer, SUBSCRIBE, &uri).await;
    }
    None
}
