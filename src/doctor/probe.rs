//! Starting every server at once, as its agent would, and listing its tools.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use indexmap::IndexMap;
use serde_json::json;
use tokio::sync::mpsc;

use super::{Check, Measurements, Severity, Start};
use crate::context::Context;
use crate::mcp::launch::KEPT_OUTSIDE;
use crate::mcp::message::Fields;
use crate::mcp::peer::{Catalog, Dialer, Kind};
use crate::mcp::protocol::Era;
use crate::mcp::{self, process};
use crate::txn::files;

/// Enough that a run takes as long as its slowest server, and few enough not to exhaust the machine.
const AT_ONCE: usize = 64;
/// The usual rule of thumb for English and JSON.
pub const BYTES_PER_TOKEN: usize = 4;

pub async fn probe(checks: &mut [Check<'_>], context: &Context, limit: Duration, consents: bool) {
    process::raise_open_file_limit();
    for check in checks.iter_mut() {
        if check
            .start
            .take_if(|_| check.needs_consent && !consents)
            .is_some()
        {
            check.note(
                Severity::Warning,
                "it was not started: it came with the project, and you have not accepted it",
                "Read the entry, then pass `--trust`",
            );
        }
        if check
            .start
            .take_if(|start| context.is_offline && start.resolved.launch.is_remote())
            .is_some()
        {
            check.note(
                Severity::Warning,
                "it was not reached, because of `--offline`",
                "Run without it",
            );
        }
    }
    // Agents that would start a server in the very same way share one try.
    let mut distinct: IndexMap<String, &Start> = IndexMap::new();
    let mut indexes = Vec::new();
    for check in checks.iter() {
        indexes.push(check.start.as_ref().map(|start| {
            let entry = distinct.entry(way_of_starting(start));
            let index = entry.index();
            entry.or_insert(start);
            index
        }));
    }
    let outcomes: Vec<_> = futures_util::stream::iter(distinct.into_values())
        .map(|start| attempt(start, context, limit))
        .buffered(AT_ONCE)
        .collect()
        .await;
    for (check, index) in checks.iter_mut().zip(indexes) {
        match index.map(|index| &outcomes[index]) {
            Some(Ok((catalog, elapsed))) => assess(check, catalog, *elapsed),
            // An agent keeps tokens of its own, which we cannot see.
            Some(Err(error))
                if check.agent.is_some()
                    && check.start.as_ref().is_some_and(|start| {
                        start
                            .written
                            .as_remote()
                            .is_some_and(|remote| remote.authorization().is_none())
                    })
                    && format!("{error:#}").contains(mcp::oauth::WANTS_SIGN_IN) =>
            {
                check.note(
                    Severity::Warning,
                    "it answers, and wants a sign-in, so its tools were not listed",
                    "Sign in from the agent, if you have not yet",
                )
            }
            Some(Err(error)) => {
                let mut fix = crate::error::hint_of(error)
                    .unwrap_or("Correct the server's definition, or what it says above")
                    .to_owned();
                if check
                    .start
                    .as_ref()
                    .is_some_and(|start| start.resolved.stand_in_root.is_some())
                {
                    fix += &format!(". It is {KEPT_OUTSIDE}");
                }
                check.note(Severity::Failure, format!("{error:#}"), fix);
            }
            None => {}
        }
    }
    mcp::wait_for_links().await;
}

/// Equal for two starts that would go the same way.
fn way_of_starting(start: &Start) -> String {
    let launch = &start.resolved.launch;
    let inherited = (!launch.is_remote()).then_some(&start.inherited);
    files::digest_data(json!([
        launch,
        inherited,
        start.resolved.stand_in_root.is_some()
    ]))
}

async fn attempt(
    Start {
        resolved,
        inherited,
        ..
    }: &Start,
    context: &Context,
    limit: Duration,
) -> Result<(Catalog, Duration)> {
    let launch = resolved.ready(context).await?;
    let (log, began, (unasked, _ignored)) = (launch.log(None), Instant::now(), mpsc::channel(1));
    let open = || {
        launch.open_with(
            context,
            inherited.iter().map(|(name, value)| (name, value)),
            &log,
        )
    };
    let greet = async {
        Dialer {
            open: &open,
            log: log.clone(),
            unasked,
            capabilities: "{}",
        }
        .connect(Some(Era::Legacy))
        .await?
        .catalog()
        .await
    };
    let late = |_| {
        crate::error::advise(
            log.explain(&format!("it did not answer within {} s", limit.as_secs())),
            "Check that it speaks MCP on this transport, or wait longer with `--timeout`",
        )
    };
    Ok((
        tokio::time::timeout(limit, greet).await.map_err(late)??,
        began.elapsed(),
    ))
}

fn assess(check: &mut Check, catalog: &Catalog, elapsed: Duration) {
    let bytes: usize = catalog.items(Kind::Tools).map(str::len).sum();
    let startup_ms = elapsed.as_millis() as u64;
    check.measurements = Some(Measurements {
        startup_ms,
        tools: catalog.items(Kind::Tools).count(),
        context_tokens: bytes.div_ceil(BYTES_PER_TOKEN),
    });
    let (Some(agent), server) = (check.agent, check.server.clone()) else {
        return;
    };

    let own_deadline = check
        .start
        .as_ref()
        .and_then(|start| start.resolved.startup_timeout_ms);
    if let Some(deadline) = own_deadline
        .or(agent.checks.startup_seconds.map(|seconds| seconds * 1000))
        .filter(|deadline| startup_ms > *deadline)
    {
        let remedy = if agent.options.startup_timeout.is_some() {
            "Raise `startupTimeoutMs` in its definition"
        } else {
            "Install it ahead of time"
        };
        let cause = format!(
            "it took {startup_ms} ms to start, slower than the {deadline} ms that {} waits",
            agent.name
        );
        check.note(
            Severity::Failure,
            cause,
            format!(
                "{remedy}, or put it behind `mcpsmgr deploy --gateway`, which lists from a cache"
            ),
        );
    }
    let Some((pattern, limit)) = agent
        .checks
        .tool_name
        .as_ref()
        .zip(agent.checks.tool_name_limit)
    else {
        return;
    };
    let names = catalog.items(Kind::Tools).filter_map(|tool| {
        Some(
            pattern
                .replace("SERVER", &server)
                .replace("TOOL", &Fields::parse(tool)?.text("name")?),
        )
    });
    let long: Vec<String> = names.filter(|name| name.len() > limit).collect();
    if let Some(example) = long.first() {
        let cause = format!(
            "{} of its tool names are longer than {limit} characters in {}, such as `{example}`",
            long.len(),
            agent.name
        );
        check.note(Severity::Warning, cause, "Give the server a shorter name, or put it behind `mcpsmgr deploy --gateway`, which shortens them");
    }
}
