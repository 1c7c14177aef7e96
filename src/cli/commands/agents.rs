//! `mcpsmgr agents`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::agent::{Agent, Scope};
use crate::cli::{App, Exit};
use crate::context::Context;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr agents --json")]
pub struct Args {}

pub fn run(app: &App) -> Result<Exit> {
    let agents = app.agents()?;
    if app.ui.json {
        let items: Value = agents
            .iter()
            .map(|agent| to_json(agent, &app.context))
            .collect();
        app.ui.print_json(&json!({"agents": items}));
    } else {
        let rows: Vec<_> = agents
            .iter()
            .map(|agent| row(agent, &app.context))
            .collect();
        app.ui.table(
            &["ID", "DETECTED", "PROJECT FILE", "MACHINE-WIDE FILE"],
            &rows,
        );
    }
    Ok(Exit::Done)
}

fn to_json(agent: &Agent, context: &Context) -> Value {
    json!({
        "id": agent.id,
        "name": agent.name,
        "project": agent.target(Scope::Project).file(context),
        "global": agent.target(Scope::Global).file(context),
        "usedInProject": agent.used_in_project(context),
        "installed": agent.installed(context),
    })
}

fn row(agent: &Agent, context: &Context) -> Vec<String> {
    let detected = match (agent.used_in_project(context), agent.installed(context)) {
        (true, true) => "project,machine",
        (true, false) => "project",
        (false, true) => "machine",
        (false, false) => "-",
    };
    let mut row = vec![agent.id.clone(), detected.to_owned()];
    for scope in [Scope::Project, Scope::Global] {
        row.push(
            agent
                .target(scope)
                .file(context)
                .map_or("-".into(), |path| context.show(&path)),
        );
    }
    row
}
