use anyhow::Result;
use serde_json::json;

use crate::cli::{App, Exit};

#[derive(clap::Args)]
#[command(
    after_help = "Each call goes one change further back, up to 20.\n\nExample:\n  mcpsmgr undo"
)]
pub struct Args {}

pub fn run(app: &App) -> Result<Exit> {
    let mut undone = app.change("undo", |txn| app.store.undo(txn, app.options.force))?;
    let private = crate::store::files::resolve_links(&app.store.private("lock"));
    undone
        .restored
        .retain(|path| !private.parent().is_some_and(|dir| path.starts_with(dir)));
    if app.ui.json {
        app.ui.print_json(&json!({"dryRun": app.options.dry_run, "undone": undone.summary, "restored": undone.restored, "skipped": undone.skipped}));
    }
    app.ui.result(&format!(
        "{} `{}`",
        if app.options.dry_run {
            "Would undo"
        } else {
            "Undid"
        },
        undone.summary
    ));
    undone
        .restored
        .iter()
        .for_each(|path| app.ui.result(&format!("  {}", app.context.show(path))));
    undone.skipped.iter().for_each(|path| {
        app.ui.warn(&format!(
            "`{}` was edited since, and is left as it is",
            app.context.show(path)
        ))
    });
    Ok(Exit::Done)
}
