//! Starting every server as its agent would, and listing its tools.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use indexmap::IndexMap;
use serde_json::json;

use super::{Check, Measurements, Severity, Start, locked};
use crate::agent::{is_gateway, launched_server};
use crate::context::Context;
use crate::gateway::cache::Cache;
use crate::mcp::launch::KEPT_OUTSIDE;
use crate::mcp::listing::{Listed, NO_CAPABILITIES, Visitor, list_once};
use crate::mcp::message::Fields;
use crate::mcp::peer::Kind;
use crate::mcp::{self, process};
use crate::txn::files;

/// Enough that a usual run takes as long as its slowest server, and few enough not to exhaust the machine.
const AT_ONCE: usize = 16;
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
    let mut trials: IndexMap<String, Trial> = IndexMap::new();
    let mut indexes = Vec::new();
    for check in checks.iter() {
        indexes.push(check.start.as_ref().map(|start| {
            let entry = trials.entry(way_of_starting(start));
            let index = entry.index();
            let trial = entry.or_insert(Trial {
                start,
                deadline: limit,
            });
            if let Some(deadline) = deadline_ms(check) {
                trial.deadline = trial.deadline.min(Duration::from_millis(deadline));
            }
            index
        }));
    }
    let outcomes = run_trials(trials.into_values().collect(), context, limit).await;
    for (check, index) in checks.iter_mut().zip(indexes) {
        match index.map(|index| &outcomes[index]) {
            Some(Ok(listed)) => {
                assess(check, listed);
                locked::compare(check, &listed.catalog, context);
            }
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

/// One way of starting a server.
struct Trial<'a> {
    start: &'a Start,
    /// Some check fails if the start takes longer than this.
    deadline: Duration,
}

/// Returns the outcomes in the order of the trials. A local server that was too slow among the others is
/// timed again alone.
async fn run_trials(
    trials: Vec<Trial<'_>>,
    context: &Context,
    limit: Duration,
) -> Vec<Result<Listed>> {
    // Gateways go last, when the servers behind them are in the cache, as they are on any day but the first.
    let (gateways, servers): (Vec<usize>, Vec<usize>) =
        (0..trials.len()).partition(|index| is_gateway(&trials[*index].start.written));
    let mut outcomes = BTreeMap::new();
    for group in [servers, gateways] {
        let timed = async |index: usize| {
            let began = Instant::now();
            let outcome = attempt(trials[index].start, context, limit).await;
            (index, outcome, began.elapsed())
        };
        let together: Vec<_> = futures_util::stream::iter(group)
            .map(timed)
            .buffer_unordered(AT_ONCE)
            .collect()
            .await;
        let was_crowded = together.len() > 1;
        for (index, mut outcome, elapsed) in together {
            let trial = &trials[index];
            if was_crowded && elapsed >= trial.deadline && !trial.start.resolved.launch.is_remote()
            {
                mcp::wait_for_links().await;
                outcome = attempt(trial.start, context, limit).await;
            }
            outcomes.insert(index, outcome);
        }
    }
    outcomes.into_values().collect()
}

/// How long the check's agent waits for the server, if we know.
fn deadline_ms(check: &Check) -> Option<u64> {
    let usual = check
        .agent?
        .checks
        .startup_seconds
        .map(|seconds| seconds * 1000);
    check.start.as_ref()?.resolved.startup_timeout_ms.or(usual)
}

/// Equal for two starts that would go the same way.
fn way_of_starting(start: &Start) -> String {
    let launch = &start.resolved.launch;
    let inherited = (!launch.is_remote()).then_some(&start.inherited);
    files::digest_data(json!([
        launch,
        inherited,
        start.resolved.fingerprint,
        start.resolved.stand_in_root.is_some()
    ]))
}

async fn attempt(
    Start {
        resolved,
        inherited,
        written,
    }: &Start,
    context: &Context,
    limit: Duration,
) -> Result<Listed> {
    let listed = list_once(resolved, inherited, context, Visitor::PLAIN, limit).await?;
    // An entry of ours lists what curation has made of a catalog, which no gateway would look for.
    if !is_gateway(written) && launched_server(written).is_none() {
        Cache::new(context, resolved, NO_CAPABILITIES).save(&listed.catalog);
    }
    Ok(listed)
}

fn assess(
    check: &mut Check,
    Listed {
        catalog,
        elapsed,
        memory,
    }: &Listed,
) {
    let bytes: usize = catalog.items(Kind::Tools).map(str::len).sum();
    let startup_ms = elapsed.as_millis() as u64;
    check.measurements = Some(Measurements {
        startup_ms,
        memory_bytes: *memory,
        tools: catalog.items(Kind::Tools).count(),
        context_tokens: bytes.div_ceil(BYTES_PER_TOKEN),
    });
    let (Some(agent), server) = (check.agent, check.server.clone()) else {
        return;
    };

    if let Some(deadline) = deadline_ms(check).filter(|deadline| startup_ms > *deadline) {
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
