//! `mcpsmgr tools`.

use anyhow::Result;

use crate::agent::GATEWAY_ENTRY;
use crate::cli::client::{self, Client};
use crate::cli::{App, Exit};
use crate::context::Purpose;
use crate::gateway::Selection;
use crate::mcp::peer::Kind;
use crate::net;
use crate::project::View;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr tools playwright --json")]
pub struct Args {
    /// A server [default: all that are enabled, named as `serve` names them]
    server: Option<String>,
    /// Let servers that are not set up in this folder load code from it
    #[arg(long)]
    trust: bool,
}

pub fn run(app: &App, Args { server, trust }: Args) -> Result<Exit> {
    let app = &app
        .for_server(server.as_deref().unwrap_or(GATEWAY_ENTRY))?
        .guarding_against_project(Purpose::Listing, trust)?;
    let layers = app.layers()?;
    let is_one = server
        .as_ref()
        .is_some_and(|name| matches!(layers.find(name, View::PROJECT), Ok(Some(_))));
    net::block_on(async {
        let client = Client::connect(
            app,
            Selection {
                only: server.map(|name| vec![name]),
                ..Selection::default()
            },
            is_one,
            Vec::new(),
        )?;
        let mut failures = Vec::new();
        if is_one {
            for upstream in client.gateway.upstreams() {
                failures.extend(upstream.backend.verify().await.err());
            }
        } else {
            failures = client.gateway.failures().await;
        }
        if failures.is_empty() || !is_one {
            client::print_list(app, Kind::Tools, &client.list(Kind::Tools).await?);
        }
        for error in &failures {
            app.ui.error(error);
        }
        if !failures.is_empty() && !trust && app.context.is_in_project() {
            app.ui.note("A server that is not set up in this folder may have been started in an empty one; `--trust` starts it here");
        }
        client.gateway.shut_down().await;
        Ok(Exit::unless(!failures.is_empty()))
    })
}
