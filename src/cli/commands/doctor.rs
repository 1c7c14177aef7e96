//! `mcpsmgr doctor`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::cli::targets::TargetArgs;
use crate::cli::ui::{count, megabytes};
use crate::cli::{App, Exit, review};
use crate::context::Purpose;
use crate::deploy::quoted;
use crate::doctor::{self, Check, Savings, Severity};
use crate::model::{Definition, Provenance, ServerName};
use crate::net;
use crate::ops::Proposal;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcpsmgr doctor\n  mcpsmgr doctor github -a codex --json")]
pub struct Args {
    /// Check only these servers
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Also start what a project's file holds and mcpsmgr did not write, and let any server load code from the project
    #[arg(long)]
    trust: bool,
    /// How long to wait for each server
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u64,
    #[command(flatten)]
    targets: TargetArgs,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let app = &app.guarding_against_project(Purpose::Listing, args.trust)?;
    let ui = app.ui;
    let mut checks = doctor::examine(
        &app.layers()?,
        app.agents()?,
        &args.targets.coverage_to_read(app)?,
        &args.names,
    )?;
    let consents = args.trust || ask_for_consent(app, &checks)?;
    if !app.options.dry_run {
        let limit = Duration::from_secs(args.timeout);
        ui.waiting("Starting the servers", || {
            net::block_on(async {
                doctor::probe(&mut checks, &app.context, limit, consents).await;
                Ok(())
            })
        })?;
    }

    let failures = checks
        .iter()
        .filter(|check| check.worst() == Some(Severity::Failure))
        .count();
    let savings = doctor::savings(&app.layers()?, &checks);
    if ui.json {
        ui.print_json(&json!({"ok": failures == 0, "checks": checks, "lockWouldSave": savings}));
        return Ok(Exit::unless(failures > 0));
    }
    for group in checks.chunk_by(|a, b| a.label == b.label) {
        ui.print(&group[0].label);
        for check in group {
            print_check(app, check);
        }
    }
    if let Some(savings) = savings {
        ui.note(&describe_savings(&savings));
    }
    if checks.is_empty() {
        ui.say("No server is deployed here, or stored");
    } else if failures == 0 {
        ui.say("No failure");
    } else {
        ui.say(&count(failures, "failure", "failures"));
    }
    Ok(Exit::unless(failures > 0))
}

fn describe_savings(savings: &Savings) -> String {
    let seconds = savings.startup_ms as f64 / 1000.0;
    let memory = match savings.memory_bytes {
        Some(bytes) => format!(" and {}", megabytes(bytes)),
        None => String::new(),
    };
    format!(
        "`mcpsmgr lock` would save each session {seconds:.1} s{memory} at its start, by starting {} only when called",
        quoted(&savings.servers)
    )
}

/// Whether a terminal user wants the servers started that came with the project.
fn ask_for_consent(app: &App, checks: &[Check]) -> Result<bool> {
    if !app.ui.interactive {
        return Ok(false);
    }
    let mut proposals = Vec::new();
    for check in checks.iter().filter(|check| check.needs_consent) {
        if let Some(start) = &check.start {
            let name = ServerName::nearest(&check.server).map_or_else(|| "entry".parse(), Ok)?;
            let new = Definition::new(name, Provenance::Unstated, start.written.clone());
            proposals.push(Proposal::new(new, None));
        }
    }
    if proposals.is_empty() {
        return Ok(false);
    }
    review::show(
        app,
        "this project's files, in entries that mcpsmgr did not write",
        &proposals,
    )?;
    app.ui.confirm("Start them?", false)
}

fn print_check(app: &App, check: &Check) {
    let verdict = match check.worst() {
        Some(Severity::Failure) => "FAIL",
        Some(Severity::Warning) => "warn",
        None => "ok",
    };
    let subject = if check.server.is_empty() {
        "(the file)"
    } else {
        &check.server
    };
    let mut line = format!("  {verdict:<4} {subject}");
    if check.is_behind_gateway {
        line += " (via gateway)";
    }
    if let Some(measured) = &check.measurements {
        let tools = count(measured.tools, "tool", "tools");
        line += &format!(
            "  {} ms, {tools}, about {} tokens",
            measured.startup_ms, measured.context_tokens
        );
    }
    app.ui.print(&line);
    for finding in &check.findings {
        app.ui.print(&format!(
            "       {}\n       fix: {}",
            finding.cause.replace('\n', "\n       "),
            finding.fix
        ));
    }
}
