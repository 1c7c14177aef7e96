//! `mcpsmgr search`.

use anyhow::{Result, bail};
use serde_json::json;

use super::add;
use crate::cli::targets::TargetArgs;
use crate::cli::{App, Exit};
use crate::net;
use crate::source::search::Hit;

const DESCRIPTION_WIDTH: usize = 70;

#[derive(clap::Args)]
#[command(
    after_help = "On a terminal, picking a result adds it.\n\nExample:\n  mcpsmgr search postgres"
)]
pub struct Args {
    #[arg(required = true)]
    words: Vec<String>,
    /// Show at most this many results
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    targets: TargetArgs,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let (query, resolver) = (args.words.join(" "), app.resolver()?);
    let mut found = app.ui.waiting("Searching", || {
        net::block_on(async { Ok(resolver.search(&query).await) })
    })?;
    found.hits.truncate(args.limit);
    found.failures.iter().for_each(|(directory, error)| {
        app.ui
            .warn(&format!("{directory} was not searched: {error:#}"))
    });
    if found.hits.is_empty() && found.failures.len() == crate::source::search::REMOTE_DIRECTORIES {
        bail!("the catalog has no match, and nothing else could be searched");
    }
    let short =
        |hit: &Hit| console::truncate_str(&hit.description, DESCRIPTION_WIDTH, "...").into_owned();

    if app.ui.json {
        let unavailable: Vec<&str> = found
            .failures
            .iter()
            .map(|(directory, _)| *directory)
            .collect();
        app.ui
            .print_json(&json!({"results": found.hits, "unavailable": unavailable}));
    } else if found.hits.is_empty() {
        app.ui.say(&format!("Nothing matches `{query}`"));
    } else if app.ui.interactive {
        let items: Vec<String> = found
            .hits
            .iter()
            .map(|hit| format!("{:<36} {}", hit.source, short(hit)))
            .collect();
        let sources = vec![
            found.hits[app.ui.choose("Add which one? (escape for none)", &items)?]
                .source
                .clone(),
        ];
        return add::run(
            app,
            &add::Args {
                sources,
                targets: args.targets,
                ..add::Args::default()
            },
        );
    } else {
        let row = |hit: &Hit| vec![hit.source.clone(), hit.found_in.join(","), short(hit)];
        app.ui.table(
            &["SOURCE", "FOUND IN", "DESCRIPTION"],
            &found.hits.iter().map(row).collect::<Vec<_>>(),
        );
    }
    Ok(Exit::Done)
}
