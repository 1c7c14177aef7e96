use anyhow::Result;
use serde_json::json;

use crate::cli::ui::{count, report};
use crate::cli::{App, Exit};
use crate::error::advise;
use crate::sync::project::FILE;
use crate::sync::team;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr init && git add mcpsmgr.toml")]
pub struct Args {}

pub fn run(app: &App) -> Result<Exit> {
    let (world, path) = (app.world()?, app.context.project.join(FILE));
    let (project, plan, text) = app.change("init", |txn| {
        if txn.read(&path)?.is_some() && !app.options.force {
            return Err(advise(
                format!("{FILE} exists already"),
                "Apply it with `mcpsmgr sync`, or write it anew with `--force`",
            ));
        }
        let (project, plan) = team::init(world, txn)?;
        Ok((project, plan, txn.read(&path)?.unwrap_or_default()))
    })?;
    let (servers, agents) = (
        count(project.servers.len(), "server", "servers"),
        count(project.agents.len(), "agent", "agents"),
    );
    app.ui.result(&if app.options.dry_run {
        text
    } else {
        format!("  + {FILE} with {servers} for {agents}")
    });
    let extra = [
        ("servers", json!(project.servers.keys().collect::<Vec<_>>())),
        ("agents", json!(project.agents)),
    ];
    report::show(
        app,
        &plan,
        extra
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value))
            .collect(),
    );
    Ok(Exit::Done)
}
