//! `mcpsmgr install`.

use anyhow::Result;

use crate::agent::Scope;
use crate::cli::apply::Apply;
use crate::cli::gather::{self, Earlier};
use crate::cli::source_args::{Refinements, SourceArgs};
use crate::cli::{App, Exit};
use crate::error::advise;
use crate::ops;
use crate::project::{Layers, View};
use crate::source::{Basis, Resolution, Source};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr install owner/repo -y
  mcpsmgr install ./servers.json
  mcpsmgr install --name db --env 'DB_URL=${DB_URL}' -- uvx db-mcp --read-only")]
pub struct Args {
    /// A well-known name, owner/repo, a URL or a path; asked for when absent
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let layers = app.layers()?;
    let (found, Refinements { given, amendments }) = find(app, &layers, args)?;
    gather::check_values(&given, &found, &[])?;
    let asks_first = found
        .iter()
        .any(|resolution| resolution.basis != Basis::Own);
    let mut summary = "install".to_owned();
    let mut bound = Vec::new();
    for resolution in found {
        for server in &resolution.servers {
            summary += &format!(" {}", server.name);
        }
        let earlier = Earlier::find(&layers, View::STORE, &resolution)?;
        bound.push(gather::bind(app, resolution, &earlier, &given)?);
    }
    let extra = if app.ui.json {
        gather::describe(&bound, &amendments.secrecy)?
    } else {
        Default::default()
    };
    Apply::new(app, summary)
        .asking_first(asks_first)
        .execute(|workspace| ops::add::install(workspace, &bound, &amendments))?
        .report(extra)
}

fn find(app: &App, layers: &Layers, args: &Args) -> Result<(Vec<Resolution>, Refinements)> {
    let by_hand = |resolution| {
        let mut found = vec![resolution];
        let refinements = args.source.refine_by_hand(&mut found)?;
        Ok((found, refinements))
    };
    if args.source.is_by_hand(layers, &args.sources)? {
        return by_hand(args.source.by_hand(app, &args.sources, Scope::Project)?);
    }
    let mut sources = args.sources.clone();
    if sources.is_empty() {
        if !app.ui.interactive {
            return Err(advise(
                "no source was given",
                "Give one, or define a server with `--name` and `--url` or `-- COMMAND`",
            ));
        }
        let typed = app
            .ui
            .text("Source (empty to enter a server by hand)", true)?;
        if typed.is_empty() {
            return by_hand(gather::enter_by_hand(app)?);
        }
        sources.push(typed);
    }
    let mut found = Vec::new();
    for typed in &sources {
        found.push(gather::fetch(
            app,
            &Source::parse(typed, &app.context)?,
            typed,
        )?);
    }
    let refinements = args.source.refine(app, &mut found, 0, Scope::Project)?;
    Ok((found, refinements))
}
