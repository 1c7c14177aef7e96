//! Testing the mounted servers, and suggesting improvements to the set.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::doctor::BYTES_PER_TOKEN;
use crate::gateway::{Caller, Gateway, Status, Upstream};
use crate::mcp::peer::Kind;

const MANY_TOOLS: usize = 40;
const DEFAULT_TIMEOUT_SECONDS: f64 = 10.0;

/// What is done with a server that does not answer.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Remedy {
    #[default]
    Report,
    Remount,
    Unmount,
    Disable,
}

#[derive(Deserialize)]
pub struct Check {
    #[serde(default)]
    action: Remedy,
    timeout: Option<f64>,
}

/// Listing works in both eras of the protocol, and `ping` does not.
async fn test(upstream: &Arc<Upstream>, limit: Duration) -> Result<(), String> {
    let lists = async {
        let peer = upstream
            .backend
            .peer()
            .await
            .map_err(|error| error.to_string())?;
        peer.catalog()
            .await
            .map(drop)
            .map_err(|error| error.to_string())
    };
    tokio::time::timeout(limit, lists)
        .await
        .unwrap_or_else(|_| Err("it did not answer in time".into()))
}

pub async fn check(gateway: &Arc<Gateway>, Check { action, timeout }: Check) -> Result<Value> {
    let limit = Duration::try_from_secs_f64(timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS))
        .context("`timeout` must be a number of seconds")?;
    let upstreams = gateway.upstreams();
    let outcomes = join_all(upstreams.iter().map(|upstream| test(upstream, limit))).await;
    let mut report = serde_json::Map::new();
    for (upstream, outcome) in upstreams.iter().zip(outcomes) {
        let mut item = json!({"healthy": outcome.is_ok(), "error": outcome.as_ref().err()});
        if outcome.is_err() && action != Remedy::Report {
            upstream.backend.stop();
            item["action"] = json!(action);
            match action {
                Remedy::Report => {}
                Remedy::Remount => item["healthy"] = test(upstream, limit).await.is_ok().into(),
                Remedy::Unmount => gateway.unmount(upstream.name()),
                Remedy::Disable => {
                    _ = super::switch(gateway, "check", upstream.name(), false).await?
                }
            }
        }
        report.insert(upstream.name().to_owned(), item);
    }
    Ok(report.into())
}

pub async fn analyze(gateway: &Gateway, caller: &Caller) -> Value {
    let index = gateway.settled_index(caller).await;
    let upstreams = gateway.upstreams();
    let mut servers = Vec::new();
    let mut advice = Vec::new();
    for upstream in &upstreams {
        let name = upstream.name();
        let tools: Vec<_> = index
            .list(Kind::Tools)
            .values()
            .filter(|entry| entry.upstream.name() == name)
            .collect();
        let count = tools.len();
        let bytes: usize = tools.iter().map(|entry| entry.json.len()).sum();
        servers.push(
            json!({"name": name, "tools": count, "approximateTokens": bytes / BYTES_PER_TOKEN}),
        );
        if let Status::Failed(error) = upstream.backend.status() {
            advice.push(format!("`{name}` fails: {error}"));
        }
        if count > MANY_TOOLS {
            advice.push(format!(
                "`{name}` has {count} tools; hide the unused ones with `mcpsmgr curate`"
            ));
        }
        let launch = upstream.mount.definition.launch().summary();
        let twin = upstreams.iter().find(|other| {
            other.name() < name && other.mount.definition.launch().summary() == launch
        });
        if let Some(twin) = twin {
            advice.push(format!(
                "`{name}` and `{}` are the same server",
                twin.name()
            ));
        }
    }
    if index.list(Kind::Tools).len() > 3 * MANY_TOOLS {
        advice.push("`serve --mode search` would spare most of this context".to_owned());
    }
    json!({"servers": servers, "suggestions": advice})
}
