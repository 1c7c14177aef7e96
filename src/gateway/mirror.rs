//! Answering as one server would, in a gateway that stands for that server alone.
//!
//! The greeting and the lists come from its catalog, so they start nothing. All else goes to the server
//! under its own names.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use super::{Caller, Declared, Gateway, Role, Upstream, following, relay, reload};
use crate::mcp::message::{Fields, Outcome, RpcError};
use crate::mcp::peer::{Catalog, Greeting, Kind};
use crate::mcp::protocol::{Era, NEWEST_LEGACY, is_legacy_version};

/// The requests that are about the session, and that the gateway answers as it does for any other.
fn is_about_session(method: &str) -> bool {
    method.starts_with("tasks/")
        || [
            "ping",
            "resources/subscribe",
            "resources/unsubscribe",
            "subscriptions/listen",
        ]
        .contains(&method)
}

pub async fn answer(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    method: &str,
    params: &Fields<'_>,
) -> Outcome {
    if method == "initialize" && caller.era == Era::Legacy {
        return Box::pin(initialize(gateway, caller, params)).await;
    }
    if method != "ping" {
        gateway.activate_for(&caller.capabilities, caller.era);
    }
    if is_about_session(method) {
        return Box::pin(gateway.answer(caller, method, params)).await;
    }
    let kind = Kind::ALL.into_iter().find(|kind| kind.method() == method);
    let is_in_catalog = match kind {
        // Once the server runs for this client, it knows its lists better.
        Some(_) => params.raw("cursor").is_none() && !is_running_for(gateway, caller)?,
        None => method == "server/discover" || method == "logging/setLevel",
    };
    if is_in_catalog {
        return Box::pin(from_catalog(gateway, caller, kind, method, params)).await;
    }
    if gateway.options.role == Role::Launcher {
        following::follow_definition(gateway);
        gateway.drop_expired();
    }
    caller.session.note_call();
    relay::relay(gateway, caller, &*sole(gateway)?, method, params.clone()).await
}

fn sole(gateway: &Gateway) -> Result<Arc<Upstream>, RpcError> {
    let upstream = gateway.registry.first();
    upstream.ok_or_else(|| RpcError::internal("the server is being stopped"))
}

fn is_running_for(gateway: &Gateway, caller: &Caller) -> Result<bool, RpcError> {
    Ok(caller.session.has_called() && sole(gateway)?.backend.status() == super::Status::Running)
}

/// The catalog, for which the server is started if there is none yet.
async fn catalog(gateway: &Gateway) -> Result<Arc<Catalog>, RpcError> {
    let upstream = sole(gateway)?;
    if upstream.catalog().is_none() {
        upstream.backend.peer().await?;
    }
    let catalog = upstream.catalog();
    catalog.ok_or_else(|| RpcError::internal("the server has listed nothing"))
}

async fn initialize(gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Outcome {
    let capabilities = caller.session.take_greeting(params);
    let declared = Declared {
        capabilities: capabilities.to_owned(),
        era: Era::Legacy,
    };
    // A client that has tried the newer era first may declare other capabilities now.
    if gateway.options.role == Role::Launcher
        && gateway
            .declared()
            .is_some_and(|earlier| *earlier != declared)
    {
        gateway.forget_declared();
        reload::remount(gateway, sole(gateway)?.mount.clone(), None);
    }
    if let Some(info) = params.raw("clientInfo") {
        gateway.note_client_info(info);
    }
    gateway.activate_for(capabilities, Era::Legacy);

    let catalog = catalog(gateway).await?;
    let asked = params.text("protocolVersion");
    let result = legacy_greeting(&catalog.greeting, asked.as_deref());
    // Until it has this answer, the client must get no notification and no request.
    gateway.listeners.add_session(&caller.session);
    Ok(result.to_string())
}

/// A server takes the revision that the client asks for if it knows that, and else its own newest.
fn legacy_greeting(greeting: &Greeting, asked: Option<&str>) -> Value {
    let mut result = greeting.result.clone();
    if greeting.era == Era::Modern || !result.is_object() {
        result = json!({
            "protocolVersion": NEWEST_LEGACY.as_str(),
            "capabilities": greeting.capabilities,
            "serverInfo": greeting.info,
        });
        if let Some(text) = &greeting.instructions {
            result["instructions"] = text.as_str().into();
        }
    }
    let newest = result["protocolVersion"].as_str().unwrap_or_default();
    if let Some(asked) = asked.filter(|asked| is_legacy_version(asked) && *asked < newest) {
        result["protocolVersion"] = asked.into();
    }
    result
}

async fn from_catalog(
    gateway: &Gateway,
    caller: &Caller,
    kind: Option<Kind>,
    method: &str,
    params: &Fields<'_>,
) -> Outcome {
    let catalog = catalog(gateway).await?;
    let greeting = &catalog.greeting;
    match (kind, method) {
        (Some(kind), _) => {
            gateway.has_listed.store(true, Ordering::Relaxed);
            list(&catalog, kind, caller.era)
        }
        (None, "server/discover") if greeting.era == Era::Modern && caller.era == Era::Modern => {
            Ok(greeting.result.to_string())
        }
        (None, "logging/setLevel") if greeting.offers("logging") => {
            gateway.answer(caller, method, params).await
        }
        (None, _) => Err(RpcError::unsupported()),
    }
}

fn list(catalog: &Catalog, kind: Kind, era: Era) -> Outcome {
    if let Some(refusal) = &catalog.refusals[kind as usize] {
        return Err(RpcError::from_json(refusal));
    }
    let items = Vec::from_iter(catalog.items(kind)).join(",");
    let ttl = match (era, catalog.ttl_ms) {
        (Era::Modern, Some(ttl_ms)) => format!(r#","ttlMs":{ttl_ms}"#),
        _ => String::new(),
    };
    Ok(format!(r#"{{"{}":[{items}]{ttl}}}"#, kind.key()))
}
