//! `mcpsmgr undo`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::cli::{App, Exit, locking};
use crate::ops::Mode;
use crate::ops::undo::{self, Undo};
use crate::packages::LOCK_FILE;
use crate::txn::Undone;

#[derive(clap::Args)]
#[command(
    after_help = "Each call goes one change further back, up to 20, in whichever project that was.

Example:
  mcpsmgr undo --list"
)]
pub struct Args {
    /// Show the changes that can be taken back, newest first
    #[arg(long)]
    list: bool,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    if args.list {
        return list(app);
    }
    let mut request = Undo {
        skips_edited: app.options.force,
        agreed: None,
    };
    if app.ui.interactive {
        let plan = undo::undo(&app.context, &request, Mode::Preview)?;
        app.ui.say(&describe(app, "This takes back", &plan));
        warn_of_erased(app, &plan);
        if !app.ui.confirm("Undo it?", true)? {
            bail!("cancelled; nothing was changed");
        }
        request.agreed = Some(plan.number);
    }

    let undone = undo::undo(&app.context, &request, app.mode())?;
    if app.ui.json {
        let restored: Vec<&PathBuf> = undone.restored.iter().chain(&undone.deleted).collect();
        app.ui.print_json(&json!({
            "dryRun": app.options.dry_run,
            "undone": undone.summary,
            "project": undone.project,
            "restored": restored,
            "deleted": undone.deleted,
            "skipped": undone.skipped,
        }));
    } else if app.ui.interactive {
        app.ui.result(&format!("Undid `{}`", undone.summary));
    } else {
        app.ui.result(&describe(
            app,
            if app.options.dry_run {
                "Would undo"
            } else {
                "Undid"
            },
            &undone,
        ));
    }
    if !app.ui.interactive {
        warn_of_erased(app, &undone);
    }
    for path in &undone.skipped {
        app.ui.warn(&format!(
            "`{}` was edited since, and is left as it is",
            app.context.show(path)
        ));
    }
    if !app.options.dry_run && undone.restored.iter().any(|path| path.ends_with(LOCK_FILE)) {
        locking::install_what_came_back(app)?;
    }
    Ok(Exit::Done)
}

fn warn_of_erased(app: &App, undone: &Undone) {
    for name in &undone.erased {
        app.ui.warn(&format!("the earlier {name} was erased, and does not come back; give it again with `mcpsmgr secret set`"));
    }
}

/// The change, its project if that is another, and a line for each file.
fn describe(app: &App, lead: &str, undone: &Undone) -> String {
    let mut text = format!("{lead} `{}`", undone.summary);
    if let Some(project) = undone
        .project
        .as_ref()
        .filter(|project| **project != app.context.project)
    {
        text += &format!(", made in `{}`", app.context.show_from_home(project));
    }
    for path in &undone.restored {
        text += &format!("\n  ~ {}", app.context.show(path));
    }
    for path in &undone.deleted {
        text += &format!("\n  - {}", app.context.show(path));
    }
    text
}

fn list(app: &App) -> Result<Exit> {
    let changes = undo::history(&app.context)?;
    if app.ui.json {
        let items = changes.iter().map(|change| json!({"summary": change.summary, "project": change.project, "files": change.paths}));
        app.ui
            .print_json(&json!({"changes": items.collect::<Value>()}));
        return Ok(Exit::Done);
    }
    if changes.is_empty() {
        app.ui.say("There is nothing to undo");
        return Ok(Exit::Done);
    }
    let mut rows = Vec::new();
    for change in &changes {
        let project = change.project.as_deref();
        let files: Vec<String> = change
            .paths
            .iter()
            .map(|path| show_within(app, project, path))
            .collect();
        let project = project.map_or("-".into(), |root| app.context.show_from_home(root));
        rows.push(vec![change.summary.clone(), project, files.join(", ")]);
    }
    app.ui.table(&["CHANGE", "PROJECT", "FILES"], &rows);
    Ok(Exit::Done)
}

fn show_within(app: &App, project: Option<&Path>, path: &Path) -> String {
    match project.and_then(|root| path.strip_prefix(root).ok()) {
        Some(relative) => relative.display().to_string(),
        None => app.context.show_from_home(path),
    }
}
