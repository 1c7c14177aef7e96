//! Servers whose tools are not known yet: how long to wait for them, and how the model is told.

use std::time::Duration;

use super::tools::{text_result, tool};
use super::{Audience, Caller, Gateway, Status};
use crate::mcp::message::{Fields, quote};

/// Stands in the list of tools while that is incomplete.
pub const NOTICE_TOOL: &str = "mcpsmgr_missing_servers";
/// Most clients give a server 30 seconds or more.
const DEFAULT_WAIT: Duration = Duration::from_secs(25);
/// Codex gives a server ten seconds by default. An entry that raises that also passes `--wait`.
const CODEX_WAIT: Duration = Duration::from_secs(8);
const MAX_NAMES: usize = 20;

/// How long a server may be starting before the caller is answered without it.
pub fn list_wait(gateway: &Gateway, caller: &Caller) -> Duration {
    if let Some(wait) = gateway.options.list_wait {
        return wait;
    }
    let client = caller.session.client_name().unwrap_or_default();
    if client.starts_with("codex") {
        return CODEX_WAIT;
    }
    match gateway.context.var("MCP_TIMEOUT").map(str::parse) {
        Some(Ok(milliseconds)) if client == "claude-code" => {
            Duration::from_millis(milliseconds) * 5 / 6
        }
        _ => DEFAULT_WAIT,
    }
}

/// A sentence that names the servers without a catalog, if there are any.
pub fn notice(gateway: &Gateway) -> Option<String> {
    let mut gaps = Vec::new();
    for upstream in gateway.unlisted() {
        gaps.push(match upstream.backend.status() {
            Status::Failed(_) => format!("`{}` failed to start", upstream.name()),
            _ => format!("`{}` is still starting", upstream.name()),
        });
    }
    if gaps.is_empty() {
        return None;
    }
    if gaps.len() > MAX_NAMES {
        let more = gaps.split_off(MAX_NAMES).len();
        gaps.push(format!("and {more} more servers are missing"));
    }
    Some(format!(
        "The list of tools is incomplete: {}.",
        gaps.join(", ")
    ))
}

/// The definition of the [`NOTICE_TOOL`], while there is something to tell.
pub fn notice_tool(gateway: &Gateway) -> Option<String> {
    if gateway.options.audience == Audience::Command {
        return None;
    }
    let description = format!(
        "{} If you need one of these servers, call this to wait for it, or to learn why it failed.",
        notice(gateway)?
    );
    Some(tool(NOTICE_TOOL, &description, "").to_string())
}

/// The result of the [`NOTICE_TOOL`].
pub async fn wait_and_report(gateway: &Gateway) -> String {
    let missing = gateway.unlisted();
    let starts = missing.iter().map(|upstream| upstream.backend.verify());
    let _ = tokio::time::timeout(DEFAULT_WAIT, futures_util::future::join_all(starts)).await;
    let mut lines = Vec::new();
    for upstream in &missing {
        let name = upstream.name();
        lines.push(match upstream.backend.status() {
            _ if upstream.catalog().is_some() => {
                format!("`{name}` has started, and its tools are listed now.")
            }
            Status::Failed(reason) => format!("`{name}` failed to start: {reason}"),
            _ => format!("`{name}` is still starting."),
        });
    }
    if lines.is_empty() {
        lines.push("Every server's tools are listed now.".into());
    }
    text_result(&lines.join("\n"), false)
}

/// A tool's result, with the [`notice`] as one more item of its content if there is one.
pub fn with_notice(gateway: &Gateway, result: String) -> String {
    let (Some(notice), Some(fields)) = (notice(gateway), Fields::parse(&result)) else {
        return result;
    };
    let item = format!(r#"{{"type":"text","text":{}}}"#, quote(&notice));
    let mut content = fields.items("content");
    content.push(&item);
    let mut noted = fields.clone();
    noted.set("content", format!("[{}]", content.join(",")));
    noted.to_json()
}
