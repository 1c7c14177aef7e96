use anyhow::Result;
use serde_json::{Value, json};

use crate::agent::{Agent, Scope, Target};
use crate::cli::{App, Exit};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr agents --json")]
pub struct Args {}

pub fn run(app: &App) -> Result<Exit> {
    let (agents, context) = (app.agents()?, &app.context);
    let file = |agent: &Agent, scope| Target { agent, scope }.file(context);
    if app.ui.json {
        let item = |agent: &Agent| {
            json!({
                "id": agent.id,
                "name": agent.name,
                "project": file(agent, Scope::Project),
                "global": file(agent, Scope::Global),
                "usedInProject": agent.used_in_project(context),
                "installed": agent.installed(context),
            })
        };
        app.ui
            .print_json(&json!({"agents": agents.iter().map(item).collect::<Value>()}));
        return Ok(Exit::Done);
    }
    let row = |agent: &Agent| {
        let signs = [
            (agent.used_in_project(context), "project"),
            (agent.installed(context), "machine"),
        ];
        let detected: Vec<&str> = signs
            .into_iter()
            .filter_map(|(found, sign)| found.then_some(sign))
            .collect();
        let shown = |scope| file(agent, scope).map_or("-".into(), |path| context.show(&path));
        vec![
            agent.id.clone(),
            if detected.is_empty() {
                "-".into()
            } else {
                detected.join(",")
            },
            shown(Scope::Project),
            shown(Scope::Global),
        ]
    };
    app.ui.table(
        &["ID", "DETECTED", "PROJECT FILE", "MACHINE-WIDE FILE"],
        &agents.iter().map(row).collect::<Vec<_>>(),
    );
    Ok(Exit::Done)
}
