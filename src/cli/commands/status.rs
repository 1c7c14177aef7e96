//! `mcpsmgr status`.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use crate::cli::targets::TargetArgs;
use crate::cli::ui::{Matrix, report};
use crate::cli::{App, Exit};
use crate::ops::status::{self, Row, Sources, State};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr status --check")]
pub struct Args {
    /// Exit 1 if a refresh would change anything, or fail
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    targets: TargetArgs,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let agents = app.agents()?;
    let layers = app.layers()?;
    let mut status = status::status(&layers, agents, &args.targets.coverage_to_read(app)?, None)?;
    status
        .rows
        .sort_by_key(|row| (agents.position(row.target.agent), row.target.scope));
    let sources = status::sources(&layers, &status.rows)?;

    if app.ui.json {
        let mut entries: Vec<_> = status.rows.iter().zip(&sources).collect();
        entries.sort_by_key(|(row, _)| &row.name);
        let entries: Value = entries
            .into_iter()
            .map(|(row, sources)| row_to_json(row, sources.as_ref()))
            .collect();
        app.ui.print_json(&json!({"entries": entries}));
    } else if status.rows.is_empty() {
        app.ui.say("No server is deployed here");
    } else {
        print_table(app, &status.rows, &sources);
    }
    for failure in &status.report.failures {
        app.ui.error(failure);
    }
    report::show_notes(app, &status.report.notes);
    print_advice(app, &status.rows);
    Ok(Exit::unless(
        !status.report.failures.is_empty() || (args.check && !status.is_in_step()),
    ))
}

fn row_to_json(row: &Row, sources: Option<&Sources>) -> Value {
    json!({
        "name": row.name,
        "agent": row.target.agent.id,
        "scope": row.target.scope,
        "state": row.state,
        "reason": row.reason.as_ref().map(ToString::to_string),
        "layer": sources.map(|sources| sources.layer),
        "variables": sources.map_or(&[][..], |sources| &sources.variables),
    })
}

/// The layer of the definition, and then that of each value.
fn describe(sources: &Sources) -> String {
    let values: Vec<String> = sources
        .variables
        .iter()
        .map(|variable| format!("{}: {}", variable.name, variable.label()))
        .collect();
    if values.is_empty() {
        return sources.layer.label().to_owned();
    }
    format!("{} ({})", sources.layer.label(), values.join(", "))
}

fn print_table(app: &App, rows: &[Row], sources: &[Option<Sources>]) {
    let mut matrix = Matrix::default();
    // A name has two descriptions when the project's server is not the machine-wide one.
    let mut descriptions: IndexMap<&str, IndexSet<String>> = IndexMap::new();
    for (row, sources) in rows.iter().zip(sources) {
        matrix.set(&row.name, row.target.label(), <&str>::from(row.state));
        if let Some(sources) = sources {
            descriptions
                .entry(&row.name)
                .or_default()
                .insert(describe(sources));
        }
    }
    let is_all_stored = sources.iter().flatten().all(Sources::is_only_the_store);
    if !is_all_stored {
        for (name, descriptions) in &descriptions {
            let cell: Vec<&str> = descriptions.iter().map(String::as_str).collect();
            matrix.set(name, "FROM".into(), cell.join(" / "));
        }
    }
    matrix.print(app.ui);
    if is_all_stored && !descriptions.is_empty() {
        app.ui.say("The definitions come from the store");
    }
}

fn print_advice(app: &App, rows: &[Row]) {
    let mut remedies = IndexSet::new();
    for row in rows
        .iter()
        .filter(|row| row.state.is_out_of_step() || row.state == State::Removed)
    {
        if let Some(reason) = &row.reason {
            app.ui.say(&format!(
                "  ! {} -> {}: {reason}",
                row.name,
                row.target.label()
            ));
        }
        remedies.insert(row.remedy());
    }
    for remedy in remedies {
        app.ui.note(&remedy);
    }
}
