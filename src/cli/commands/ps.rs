//! `mcpsmgr ps` and `mcpsmgr stop`.

use anyhow::Result;
use serde_json::json;

use crate::cli::ui::{count, megabytes};
use crate::cli::{App, Exit};
use crate::ops::running::{self, Row, State};
use crate::project::View;

#[derive(clap::Args)]
#[command(
    after_help = "It shows locked servers, and those behind `serve`. An agent starts the others itself.

Example:
  mcpsmgr ps"
)]
pub struct Args {}

#[derive(clap::Args)]
#[command(
    after_help = "Calls in flight fail. The sessions carry on, and the next call starts the server again.

Example:
  mcpsmgr stop memory"
)]
pub struct StopArgs {
    /// A server [default: all, and the background process]
    name: Option<String>,
}

pub fn ps(app: &App) -> Result<Exit> {
    let rows = running::rows(&app.store);
    if app.ui.json {
        app.ui.print_json(&json!({"servers": rows}));
    } else if rows.is_empty() {
        app.ui.say("No session has a locked server or a gateway");
    } else {
        let header = [
            "SERVER", "STATE", "PID", "SESSIONS", "MEMORY", "CALLS", "CLIENTS", "PROJECTS",
        ];
        app.ui.table(
            &header,
            &Vec::from_iter(rows.iter().map(|row| cells(app, row))),
        );
    }
    Ok(Exit::Done)
}

fn cells(app: &App, row: &Row) -> Vec<String> {
    let projects = row
        .projects
        .iter()
        .map(|root| app.context.show_from_home(root));
    vec![
        row.server.clone(),
        row.state.name().to_owned(),
        joined(row.processes.iter().map(u32::to_string)),
        row.sessions.to_string(),
        row.memory_bytes.map_or("-".to_owned(), megabytes),
        row.calls.to_string(),
        joined(row.clients.iter().cloned()),
        joined(projects),
    ]
}

fn joined(words: impl Iterator<Item = String>) -> String {
    let text = Vec::from_iter(words).join(",");
    if text.is_empty() {
        "-".to_owned()
    } else {
        text
    }
}

pub fn stop(app: &App, args: &StopArgs) -> Result<Exit> {
    let mut rows = running::rows(&app.store);
    if let Some(name) = &args.name {
        rows.retain(|row| row.server == *name);
        if rows.is_empty() {
            app.layers()?.get(name, View::PROJECT)?;
        }
    }
    rows.retain(|row| matches!(row.state, State::Shared | State::Own));
    let (rows, out_of_reach): (Vec<Row>, Vec<Row>) =
        rows.into_iter().partition(|row| !row.processes.is_empty());
    if !app.options.dry_run {
        if args.name.is_none() {
            running::stop_hosts(&app.store);
        }
        running::stop(&rows, &app.store);
    }

    if app.ui.json {
        app.ui
            .print_json(&json!({"dryRun": app.options.dry_run, "stopped": rows}));
    } else if rows.is_empty() && out_of_reach.is_empty() {
        match &args.name {
            Some(name) => app
                .ui
                .say(&format!("No launcher or gateway is running `{name}`")),
            None => app.ui.say("Nothing is running"),
        }
    }
    let verb = if app.options.dry_run {
        "Would stop"
    } else {
        "Stopped"
    };
    for row in &rows {
        let sessions = count(row.sessions, "session", "sessions");
        app.ui.result(&format!(
            "{verb} {} ({}, {sessions}, PID {})",
            row.server,
            row.state.name(),
            joined(row.processes.iter().map(u32::to_string))
        ));
    }
    for row in &out_of_reach {
        app.ui.warn(&format!(
            "`{}` runs in another container or on another machine; stop it from there",
            row.server
        ));
    }
    Ok(Exit::unless(!out_of_reach.is_empty()))
}
