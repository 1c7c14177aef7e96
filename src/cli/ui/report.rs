//! Showing a plan: as lines, as a diff, or as JSON. Entries are masked before anything is made of them.

use serde_json::{Value, json};
use similar::TextDiff;

use super::printable;
use crate::cli::App;
use crate::edit::{self, Map};
use crate::server::credentials;
use crate::sync::{Action, Change, Note, Plan};

pub fn line(change: &Change) -> String {
    let Change { server, label, .. } = change;
    match change.action {
        Action::Add => format!("  + {server} -> {label}"),
        Action::Update => format!("  ~ {server} -> {label}"),
        Action::Remove => format!("  - {server} <- {label}"),
        Action::Unchanged => format!("  = {server} -> {label} (up to date)"),
        Action::Drift | Action::Conflict => format!("  ! {server} -> {label}: {}", reason(change)),
    }
}

pub fn reason(change: &Change) -> String {
    match (change.action, change.edited.join(", ")) {
        (Action::Drift, fields) if fields.is_empty() => "edited by hand".into(),
        (Action::Drift, fields) => format!("edited by hand ({fields})"),
        (_, reason) if reason.is_empty() => "a different server already has that name".into(),
        (_, reason) => reason,
    }
}

fn masked(entry: Option<&Map>, secrets: &[String]) -> Option<Value> {
    entry.map(|entry| credentials::mask(&Value::Object(entry.clone()), secrets))
}

/// Only the entry is compared, so no context line can show a neighbour's secret.
pub fn diff(app: &App, change: &Change, secrets: &[String]) -> String {
    let text = |entry: Option<&Map>| {
        let mut data = Map::new();
        let path = [&change.section[..], std::slice::from_ref(&change.server)].concat();
        let is_toml = change.format == edit::Format::Toml;
        edit::put(
            &mut data,
            if is_toml {
                &path
            } else {
                &path[path.len() - 1..]
            },
            masked(entry, secrets),
        )
        .ok()?;
        let text = edit::render(&data, change.format).ok()?;
        let inner = text
            .strip_prefix("{\n")
            .and_then(|rest| rest.strip_suffix("}\n"));
        Some(inner.unwrap_or(&text).to_owned())
    };
    let (before, after) = (
        text(change.before.as_ref()).unwrap_or_default(),
        text(change.after.as_ref()).unwrap_or_default(),
    );
    let path = printable(&app.context.show(&change.path));
    let mut lines = vec![format!(
        "--- {path}\n+++ {path}\n@@ {} @@",
        printable(&change.server)
    )];
    lines.extend(
        TextDiff::from_lines(&before, &after)
            .iter_all_changes()
            .map(|line| {
                let text = console::style(printable(&format!(
                    "{}{}",
                    line.tag(),
                    line.value().trim_end()
                )));
                match line.tag() {
                    similar::ChangeTag::Insert => text.green(),
                    similar::ChangeTag::Delete => text.red(),
                    similar::ChangeTag::Equal => text,
                }
                .to_string()
            }),
    );
    lines.join("\n")
}

pub fn to_json(app: &App, plan: &Plan) -> Map {
    let change = |change: &Change| {
        json!({
            "action": change.action,
            "server": change.server,
            "agent": change.agent,
            "scope": change.scope,
            "path": change.path,
            "before": masked(change.before.as_ref(), &plan.secrets),
            "after": masked(change.after.as_ref(), &plan.secrets),
            "reason": change.action.is_blocked().then(|| reason(change)),
        })
    };
    Map::from_iter([
        ("dryRun".to_owned(), app.options.dry_run.into()),
        (
            "changes".to_owned(),
            plan.changes.iter().map(change).collect(),
        ),
        ("notes".to_owned(), json!(plan.notes)),
    ])
}

/// `extra` joins the JSON output.
pub fn show(app: &App, plan: &Plan, extra: Map) {
    let ui = app.ui;
    let visible = plan
        .changes
        .iter()
        .filter(|change| change.action != Action::Unchanged || ui.verbose);
    let lines: Vec<String> = visible
        .clone()
        .filter(|change| !change.action.is_blocked())
        .map(line)
        .collect();
    if ui.json {
        ui.print_json(&extra.into_iter().chain(to_json(app, plan)).collect::<Map>());
    } else if !lines.is_empty() {
        ui.result(&lines.join("\n"));
    }
    if !ui.json && (app.options.dry_run || ui.verbose) {
        visible
            .filter(|change| change.action != Action::Unchanged)
            .for_each(|change| ui.print_raw(&format!("\n{}", diff(app, change, &plan.secrets))));
    }
    plan.blocked()
        .for_each(|change| ui.comment("", console::Style::new(), &line(change)));
    if !plan.changes.is_empty()
        && plan
            .changes
            .iter()
            .all(|change| change.action == Action::Unchanged)
    {
        ui.say("Already up to date");
    }
    for note in &plan.notes {
        match note {
            Note::Info(text) => ui.note(text),
            Note::Warning(text) => ui.warn(text),
        }
    }
    if app.options.dry_run {
        ui.say("Dry run: nothing was written");
    }
}
