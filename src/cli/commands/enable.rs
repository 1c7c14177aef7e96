//! `mcpsmgr enable` and `mcpsmgr disable`.

use anyhow::Result;

use crate::cli::apply::Apply;
use crate::cli::targets::{AgentArgs, LayerArgs};
use crate::cli::{App, Exit};
use crate::ops::switch::{self, Switch};

#[derive(clap::Args)]
pub struct Args {
    /// Servers or bundles
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    agents: AgentArgs,
    #[command(flatten)]
    layer: LayerArgs,
}

pub fn enable(app: &App, args: &Args) -> Result<Exit> {
    run(app, args, "enable", true)
}

pub fn disable(app: &App, args: &Args) -> Result<Exit> {
    run(app, args, "disable", false)
}

fn run(app: &App, args: &Args, verb: &str, is_on: bool) -> Result<Exit> {
    let choice = args.layer.choice();
    let request = Switch {
        names: app.layers()?.select_names(&args.names, choice.view())?,
        is_on,
        agents: args.agents.limit(app)?,
        choice,
    };
    let summary = format!("{verb} {}{}", args.names.join(" "), args.layer.flag());
    Apply::new(app, summary).run(|workspace| switch::switch(workspace, &request))
}
