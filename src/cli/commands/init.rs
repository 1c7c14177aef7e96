//! `mcpsmgr init`.

use anyhow::Result;
use serde_json::json;

use crate::cli::apply::Apply;
use crate::cli::ui::count;
use crate::cli::{App, Exit};
use crate::deploy::{Action, Destination};
use crate::edit::Map;
use crate::ops::init::{self, Init};
use crate::project::{LIST_FILE, Layer, ListKind};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr init && git add mcpsmgr.toml mcpsmgr.lock")]
pub struct Args {
    /// List what the machine-wide files have, in the store
    #[arg(short, long)]
    global: bool,
    /// Have every entry work without mcpsmgr, and take secrets from the environment
    #[arg(long)]
    portable: bool,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let kind = if args.global {
        ListKind::Machine
    } else {
        ListKind::Team
    };
    let request = Init {
        kind,
        is_portable: args.portable,
    };
    let mut applied = Apply::new(app, format!("init{}", kind.flag()))
        .execute(|workspace| init::init(workspace, &request))?;
    let list = &applied.outcome.value;
    let extra = Map::from_iter([
        ("servers".to_owned(), json!(list.servers)),
        ("agents".to_owned(), json!(list.agents)),
    ]);
    if app.options.dry_run {
        app.ui.result(&list.text);
    } else if !applied.outcome.was_refused {
        let dir = if args.global {
            &app.context.store
        } else {
            &app.context.project
        };
        let servers = count(list.servers.len(), "server", "servers");
        let agents = count(list.agents.len(), "agent", "agents");
        app.ui.result(&format!(
            "  + {} with {servers} for {agents}",
            app.context.show(&dir.join(LIST_FILE))
        ));
    }
    // The line above stands for every server in the list.
    applied.outcome.report.changes.retain(|change| {
        change.destination != Destination::Layer(Layer::List(kind))
            && change.action != Action::Unchanged
    });
    applied.report(extra)
}
