//! `mcpsmgr call`.

use anyhow::Result;

use crate::cli::client::Client;
use crate::cli::{App, Exit};
use crate::context::Purpose;
use crate::gateway::Selection;
use crate::net;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr call time get_current_time timezone=Asia/Tokyo
  mcpsmgr call memory search_nodes '{\"query\": \"tides\"}' --json")]
pub struct Args {
    server: String,
    tool: String,
    /// key=value, typed by the tool's schema; or a JSON object
    #[arg(value_name = "ARGUMENT")]
    arguments: Vec<String>,
    /// Let servers that are not set up in this folder load code from it
    #[arg(long)]
    trust: bool,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let app = &app
        .for_server(&args.server)?
        .guarding_against_project(Purpose::Calling, args.trust)?;
    net::block_on(async {
        let client = Client::connect(app, Selection::of(&args.server), true, Vec::new())?
            .ready()
            .await?;
        let outcome = client.call(app, &args.tool, &args.arguments).await;
        client.gateway.shut_down().await;
        outcome.map(Exit::unless)
    })
}
