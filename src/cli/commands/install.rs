use anyhow::Result;

use crate::cli::apply::Apply;
use crate::cli::gather::{self, SourceArgs};
use crate::cli::{App, Exit};
use crate::error::advise;
use crate::source::{Basis, Source};
use crate::sync::{Plan, stock};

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

pub fn run(
    app: &App,
    Args {
        mut sources,
        source,
    }: Args,
) -> Result<Exit> {
    if sources.is_empty() && !source.is_by_hand() {
        if !app.ui.interactive {
            return Err(advise(
                "no source was given",
                "Give one, or define a server with `--name` and `--url` or `-- COMMAND`",
            ));
        }
        sources.extend(
            Some(
                app.ui
                    .text("Source (empty to enter a server by hand)", true)?,
            )
            .filter(|typed| !typed.is_empty()),
        );
    }
    let found = if source.is_by_hand() {
        vec![source.by_hand(&sources)?]
    } else if sources.is_empty() {
        vec![gather::enter_by_hand(app)?]
    } else {
        let fetch =
            |typed: &String| gather::fetch(app, &Source::parse(typed, &app.context)?, typed);
        let mut found = sources.iter().map(fetch).collect::<Result<Vec<_>>>()?;
        source.refine(&mut found)?;
        found
    };
    let given = source.given();
    gather::check_values(&given, &found, &[])?;
    let confirm = found.iter().any(|found| found.basis != Basis::Own);
    let bound = found
        .into_iter()
        .map(|found| gather::bind(app, found, &given))
        .collect::<Result<Vec<_>>>()?;

    let names: Vec<&str> = bound
        .iter()
        .flat_map(|bound| &bound.resolution.servers)
        .map(|server| &*server.name)
        .collect();
    let (summary, world) = (format!("install {}", names.join(" ")), app.world()?);
    let extra = if app.ui.json {
        gather::describe(&bound)
    } else {
        <_>::default()
    };
    Apply {
        confirm,
        extra,
        ..Apply::new(app, &summary)
    }
    .run(app, |txn, force| {
        let mut plan = Plan::default();
        for bound in &bound {
            plan.absorb(stock(world, txn, bound, force, !app.options.force)?.1);
        }
        Ok(plan)
    })
}
