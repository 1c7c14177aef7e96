//! Showing a report: as lines, as a diff, or as JSON. Entries are masked before anything is made of them.

use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::{DRY_RUN, printable};
use crate::cli::App;
use crate::deploy::{Action, Change, Destination, Note, Report};
use crate::edit::{self, Format, Map};
use crate::model::credentials::Mask;

/// One change in a line.
pub fn line(change: &Change) -> String {
    let Change { server, label, .. } = change;
    match &change.action {
        Action::Add => format!("  + {server} -> {label}"),
        Action::Update => format!("  ~ {server} -> {label}"),
        Action::Remove => format!("  - {server} <- {label}"),
        Action::Unchanged => format!("  = {server} -> {label} (up to date)"),
        Action::Blocked(reason) => format!("  ! {server} -> {label}: {reason}"),
    }
}

fn masked(entry: Option<&Map>, mask: &Mask) -> Option<Value> {
    entry.map(|entry| mask.data(&Value::Object(entry.clone())))
}

/// One side of a change, as its file would spell it.
fn render_side(change: &Change, entry: Option<&Map>, mask: &Mask) -> Option<String> {
    let mut key_path = match change.format {
        Format::Toml => change.section.clone(),
        _ => Vec::new(),
    };
    key_path.push(change.key.clone());
    let mut data = Map::new();
    edit::put(&mut data, &key_path, masked(entry, mask)).ok()?;
    let text = edit::render(&data, change.format).ok()?;
    let without_braces = text
        .strip_prefix("{\n")
        .and_then(|rest| rest.strip_suffix("}\n"));
    Some(without_braces.unwrap_or(&text).to_owned())
}

/// Only the entry is compared, so no context line can show a neighbour's secret.
pub fn diff(app: &App, change: &Change, mask: &Mask) -> String {
    let before = render_side(change, change.before.as_ref(), mask).unwrap_or_default();
    let after = render_side(change, change.after.as_ref(), mask).unwrap_or_default();
    let path = printable(&app.context.show(&change.path));
    let mut lines = vec![format!(
        "--- {path}\n+++ {path}\n@@ {} @@",
        printable(&change.server)
    )];
    for line in TextDiff::from_lines(&before, &after).iter_all_changes() {
        let text = console::style(printable(&format!(
            "{}{}",
            line.tag(),
            line.value().trim_end()
        )));
        let coloured = match line.tag() {
            ChangeTag::Insert => text.green(),
            ChangeTag::Delete => text.red(),
            ChangeTag::Equal => text,
        };
        lines.push(coloured.to_string());
    }
    lines.join("\n")
}

fn change_to_json(change: &Change, mask: &Mask) -> Value {
    let (agent, scope) = match &change.destination {
        Destination::Layer(layer) => (json!(layer), None),
        Destination::Agent { id, scope } => (json!(id), Some(scope)),
    };
    json!({
        "action": change.action.name(),
        "server": change.server,
        "agent": agent,
        "scope": scope,
        "path": change.path,
        "before": masked(change.before.as_ref(), mask),
        "after": masked(change.after.as_ref(), mask),
        "reason": change.action.blocked_by().map(ToString::to_string),
    })
}

pub fn to_json(app: &App, report: &Report) -> Map {
    let mask = report.mask();
    let changes = report
        .changes
        .iter()
        .map(|change| change_to_json(change, &mask));
    Map::from_iter([
        ("dryRun".to_owned(), app.options.dry_run.into()),
        ("changes".to_owned(), changes.collect()),
        ("notes".to_owned(), json!(report.notes)),
    ])
}

pub fn show_notes(app: &App, notes: &[Note]) {
    for note in notes {
        match note {
            Note::Info(text) => app.ui.note(text),
            Note::Warning(text) => app.ui.warn(text),
        }
    }
}

/// Shows what an operation would write, and its warnings, before the user is asked.
pub fn show_plan(app: &App, report: &Report) {
    app.ui.say("Plan:");
    for change in report
        .changes
        .iter()
        .filter(|change| change.action.writes())
    {
        app.ui.say(&line(change));
    }
    for note in &report.notes {
        if let Note::Warning(text) = note {
            app.ui.warn(text);
        }
    }
}

/// Shows what an operation did. `extra` joins the JSON output.
pub fn show(app: &App, report: &Report, mut extra: Map) {
    let ui = app.ui;
    if ui.json {
        extra.extend(to_json(app, report));
        ui.print_json(&extra);
    } else {
        show_changes(app, report);
    }
    for (change, _) in report.blocked() {
        ui.list_problem(&line(change));
    }
    if !report.changes.is_empty()
        && !report.is_partial
        && report
            .changes
            .iter()
            .all(|change| change.action == Action::Unchanged)
    {
        ui.say("Already up to date");
    }
    show_notes(app, &report.notes);
    if app.options.dry_run {
        ui.say(DRY_RUN);
    }
}

fn show_changes(app: &App, report: &Report) {
    let ui = app.ui;
    let listed = report.changes.iter().filter(|change| {
        change.action.writes() || (ui.verbose && change.action == Action::Unchanged)
    });
    let lines: Vec<String> = listed.map(line).collect();
    if !lines.is_empty() {
        ui.result(&lines.join("\n"));
    }
    if app.options.dry_run || ui.verbose {
        let mask = report.mask();
        for change in report
            .changes
            .iter()
            .filter(|change| change.action != Action::Unchanged)
        {
            ui.print_raw(&format!("\n{}", diff(app, change, &mask)));
        }
    }
}
