//! The management tools that only look, and so are always there.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{reply, tool};
use crate::gateway::{Caller, Gateway, Index, Status, Toolset};
use crate::mcp::message::{Fields, Outcome};
use crate::mcp::peer::Kind;

use crate::project::Layers;

pub struct Inspect;

#[async_trait]
impl Toolset for Inspect {
    fn tools(&self) -> Vec<Value> {
        vec![
            tool(
                "mcpsmgr_list_servers",
                "List the stored servers and their state.",
                "",
            ),
            tool("mcpsmgr_list_tools", "List tool names by server.", ""),
            tool(
                "mcpsmgr_status",
                "Count servers, tools, prompts and resources.",
                "",
            ),
        ]
    }

    async fn call(&self, gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Outcome {
        let index = gateway.settled_index(caller).await;
        let upstreams = gateway.upstreams();
        let in_state = |state: &str| {
            upstreams
                .iter()
                .filter(|upstream| upstream.backend.status().name() == state)
                .count()
        };
        let report = match params.text("name").as_deref() {
            Some("mcpsmgr_list_servers") => servers(gateway, &index),
            Some("mcpsmgr_list_tools") => Ok(upstreams
                .iter()
                .map(|upstream| (upstream.name(), json!(tool_names(&index, upstream.name()))))
                .collect()),
            _ => Ok(json!({
                "servers": {"mounted": upstreams.len(), "running": in_state("running"), "failed": in_state("failed")},
                "tools": index.list(Kind::Tools).len(),
                "prompts": index.list(Kind::Prompts).len(),
                "resources": index.list(Kind::Resources).len(),
            })),
        };
        reply(report.map(|report| report.to_string()))
    }
}

/// The names under which the gateway offers one server's tools.
pub fn tool_names<'a>(index: &'a Index, server: &str) -> Vec<&'a String> {
    index
        .list(Kind::Tools)
        .iter()
        .filter(|(_, entry)| entry.upstream.name() == server)
        .map(|(name, _)| name)
        .collect()
}

/// What `--only` leaves out is none of the client's business.
fn servers(gateway: &Gateway, index: &Index) -> Result<Value> {
    let layers = Layers::load(&gateway.context)?;

    let selection = &gateway.options.selection;
    let mut items = Vec::new();
    for server in layers.catalog(selection.view)?.servers {
        let upstream = gateway.upstream(server.name());
        if selection.only.is_some() && upstream.is_none() {
            continue;
        }
        let status = upstream.map(|upstream| upstream.backend.status());
        let mask = server.mask();
        let mut item = json!({
            "name": server.name(),
            "enabled": server.is_on(selection.agent.as_deref()),
            "state": status.as_ref().map_or("not mounted", Status::name),
            "tools": tool_names(index, server.name()).len(),
            "launch": mask.launch(&server.definition.variants.default).summary(),
        });
        if let Some(Status::Failed(error)) = status {
            item["error"] = mask.text(&error).into();
        }
        items.push(item);
    }
    Ok(items.into())
}
