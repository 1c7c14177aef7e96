//! `mcpsmgr new-plugin`.

use anyhow::Result;

use crate::agent::GATEWAY_ENTRY;
use crate::cli::{App, Exit};
use crate::error::advise;
use crate::model::ServerName;
use crate::project::View;
use crate::txn::Access;

const TEMPLATE: &str = include_str!("../../../python/plugin_template.py");

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr new-plugin notes && mcpsmgr call notes greet name=Ada")]
pub struct Args {
    name: String,
}

pub fn run(app: &App, Args { name }: Args) -> Result<Exit> {
    let name: ServerName = name.parse()?;
    let path = app.store.plugins_dir().join(&*name).join("tools.py");
    if app.layers()?.find(&name, View::PROJECT)?.is_some() || *name == *GATEWAY_ENTRY {
        return Err(advise(
            format!("there already is a server named `{name}`"),
            "Choose another name",
        ));
    }
    app.write_files(&format!("new-plugin {name}"), |txn| {
        txn.write(&path, TEMPLATE.into(), Access::Private)
    })?;
    if app.ui.json {
        app.ui.print_json(
            &serde_json::json!({"name": name, "path": path, "dryRun": app.options.dry_run}),
        );
    }
    app.ui.result(&format!("  + {}", app.context.show(&path)));
    app.ui
        .note(&format!("Try it with `mcpsmgr call {name} greet name=Ada`"));
    if app.context.which("uv").is_none() {
        app.ui
            .warn("plugins run through `uv`, which is not installed: https://docs.astral.sh/uv/");
    }
    Ok(Exit::Done)
}
