//! Comparing a server's tools with those that its lock has, and telling what a lock would save.

use serde::Serialize;

use super::{Check, Severity};
use crate::agent::launched_server;
use crate::context::Context;
use crate::mcp::peer::Catalog;
use crate::ops::lock::tools::Tools;
use crate::packages::{LOCK_FILE, ToolDigests, requests_of};
use crate::project::{Layers, View};
use crate::store::Store;

/// How a check gets to hear the server's tools.
#[derive(Clone, Copy, PartialEq)]
pub enum Seen {
    Directly,
    /// Through an agent's entry, where the launcher may have curated them.
    AsEntry,
}

pub struct Recorded {
    tools: ToolDigests,
    /// Its code is pinned, so its tools can differ only by what it finds on this machine.
    is_pinned: bool,
    /// The values that the server gets, which the lock's digests leave out.
    secrets: Vec<String>,
}

/// Gives the check what the lock has for its server, if the check starts that very launch.
pub fn attach(layers: &Layers, view: View, seen: Seen, check: &mut Check) {
    let Ok(Some(server)) = layers.find(&check.server, view) else {
        return;
    };
    let definition = &server.definition;
    let Some(pinned) = server
        .pin
        .as_ref()
        .filter(|pinned| pinned.pin.has_tools_of(definition))
    else {
        return;
    };
    let Ok(config) = definition.variants.for_optional_agent(check.agent_id) else {
        return;
    };
    if config.launch != *definition.launch() {
        return;
    }
    let is_launched = check
        .start
        .as_ref()
        .is_some_and(|start| launched_server(&start.written).is_some());
    if seen == Seen::AsEntry && is_launched && definition.is_curated(&config) {
        return;
    }
    match layers.whole_pin(server.name(), pinned.layer) {
        Ok(whole) => {
            check.recorded = whole.map(|whole| Recorded {
                tools: whole.tools,
                is_pinned: pinned.pin.pins_code_of(definition),
                secrets: server.stored_values(),
            });
        }
        Err(error) => check.fail(&error),
    }
}

pub fn compare(check: &mut Check, catalog: &Catalog, context: &Context) {
    let (Some(recorded), Some(start)) = (&check.recorded, &check.start) else {
        return;
    };
    let mut resolved = start.resolved.clone();
    resolved.secrets.extend_from_slice(&recorded.secrets);
    let tools = Tools::of(catalog, &resolved, context);
    let store = Store::at(&context.store);
    let changes = tools.changes_from(&recorded.tools, &store);
    if changes.is_empty() {
        return tools.remember(&store);
    }
    let severity = if recorded.is_pinned {
        Severity::Warning
    } else {
        Severity::Failure
    };
    check.note(
        severity,
        format!(
            "its tools differ from {LOCK_FILE}:\n  {}",
            changes.join("\n  ")
        ),
        format!(
            "Read them, then record them with `mcpsmgr update {}`",
            check.server
        ),
    );
}

/// What each session spends on starting the servers that could be locked, and are not.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Savings {
    pub servers: Vec<String>,
    /// The slowest one's, since an agent starts them side by side.
    pub startup_ms: u64,
    pub memory_bytes: Option<u64>,
}

/// Returns `None` if no such server has been started.
pub fn savings(layers: &Layers, checks: &[Check]) -> Option<Savings> {
    let mut savings = Savings {
        servers: Vec::new(),
        startup_ms: 0,
        memory_bytes: None,
    };
    for check in checks.iter().filter(|check| !check.is_behind_gateway) {
        let view = check.scope.map_or(View::PROJECT, View::of);
        if let (Some(measured), Ok(Some(server))) =
            (&check.measurements, layers.find(&check.server, view))
            && server.pin.is_none()
            && !requests_of(&server.definition).is_empty()
            && !savings.servers.contains(&check.server)
        {
            savings.servers.push(check.server.clone());
            savings.startup_ms = savings.startup_ms.max(measured.startup_ms);
            if let Some(bytes) = measured.memory_bytes {
                *savings.memory_bytes.get_or_insert(0) += bytes;
            }
        }
    }
    (!savings.servers.is_empty()).then_some(savings)
}
