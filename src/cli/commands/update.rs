//! `mcpsmgr update`.

use anyhow::{Result, anyhow, bail};
use indexmap::{IndexMap, IndexSet};

use crate::cli::apply::Apply;
use crate::cli::gather::{self, Earlier};
use crate::cli::source_args::assignment;
use crate::cli::{App, Exit, review};
use crate::error::{advise, with_hint};
use crate::model::credentials::Mask;
use crate::net;
use crate::ops::Outcome;
use crate::ops::update::{self, Renewal, Tally};
use crate::project::{Layer, Layers, Server};
use crate::source::Resolution;
use crate::source::successors::successors;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mcpsmgr update --dry-run\n  mcpsmgr update docs -y && mcpsmgr deploy --refresh"
)]
pub struct Args {
    /// Servers or bundles [default: all that have a source]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Give or change a value that the server asks for; repeatable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    vars: Vec<(String, String)>,
}

/// The servers of one layer that have one source, and what that gives now.
struct Group {
    source: String,
    layer: Layer,
    /// The values of `--var` are for these.
    takes_values: bool,
    earlier: Earlier,
    resolution: Result<Resolution>,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let layers = app.layers()?;
    let candidates = update::candidates(&layers, &args.names)?;
    let mut failed = candidates.broken.len();
    for (_, error) in &candidates.broken {
        app.ui.warn(&with_hint(error));
    }
    for server in &candidates.servers {
        if server.definition.source().is_none() && !args.names.is_empty() {
            app.ui.note(&format!(
                "`{}` in {} was defined by hand or read from a file, so there is no source to update it from",
                server.name(),
                server.layer.describe()
            ));
        }
    }
    let groups = fetch(app, &layers, &candidates.servers)?;
    let given: IndexMap<String, String> = args.vars.iter().cloned().collect();
    if groups.iter().all(|group| group.resolution.is_ok()) {
        gather::check_values(
            &given,
            groups.iter().flat_map(|group| &group.resolution),
            &[],
        )?;
    }

    let apply = Apply::new(app, "update").allowing_partial();
    let mut renewals = Vec::new();
    let no_values = IndexMap::new();
    for Group {
        source,
        layer,
        takes_values,
        earlier,
        resolution,
    } in groups
    {
        let reviewed = resolution.and_then(|resolution| {
            let binder = earlier.binder(app, if takes_values { &given } else { &no_values });
            let bound = gather::ask_and_bind(app, &binder, resolution)?;
            let renewal = [Renewal { layer, bound }];
            let preview = apply.preview(|workspace| update::update(workspace, &renewal))?;
            Ok(accept(app, &source, &preview)?.then_some(renewal))
        });
        match reviewed {
            Ok(renewal) => renewals.extend(renewal.into_iter().flatten()),
            Err(error) => {
                app.ui
                    .error(&error.context(format!("cannot update from {source}")));
                failed += earlier.definitions.len();
            }
        }
    }

    let mut applied = apply.execute(|workspace| update::update(workspace, &renewals))?;
    let tally = std::mem::take(&mut applied.outcome.value);
    let exit = applied.report(Default::default())?;
    let verb = if app.options.dry_run {
        "to update"
    } else {
        "updated"
    };
    app.ui.say(&format!(
        "{} {verb}, {} up to date, {} failed",
        tally.updated,
        tally.current,
        failed + tally.blocked
    ));
    Ok(Exit::unless(exit != Exit::Done || failed > 0))
}

/// Resolves each source once, however many layers have a server from it.
fn fetch(app: &App, layers: &Layers, servers: &[Server]) -> Result<Vec<Group>> {
    let mut members: IndexMap<(&str, Layer), Vec<&Server>> = IndexMap::new();
    for server in servers {
        if let Some(source) = server.definition.source() {
            members
                .entry((source, server.layer))
                .or_default()
                .push(server);
        }
    }
    let sources: IndexSet<&str> = members.keys().map(|(source, _)| *source).collect();
    let sources = Vec::from_iter(sources);
    let resolver = app.resolver()?;
    let fetched = app.ui.waiting("Fetching sources", || {
        net::block_on(async { Ok(resolver.resolve_all(&sources).await) })
    })?;
    let fetched: IndexMap<&str, _> = sources.into_iter().zip(fetched).collect();

    let mut groups = Vec::new();
    for ((source, layer), servers) in members {
        let takes_values = servers
            .iter()
            .all(|server| update::takes_values(layers, server));
        let earlier = Earlier::of(servers);
        let resolution = match &fetched[source] {
            Ok(found) => renewed(app, &earlier, found.clone()),
            Err(error) => Err(anyhow!(with_hint(error))),
        };
        groups.push(Group {
            source: source.to_owned(),
            layer,
            takes_values,
            earlier,
            resolution,
        });
    }
    Ok(groups)
}

/// What the earlier servers become.
fn renewed(app: &App, earlier: &Earlier, found: Vec<Resolution>) -> Result<Resolution> {
    let (resolution, gone) = successors(&earlier.definitions, found);
    if resolution.servers.is_empty() {
        bail!("it no longer defines {}", gone.join(", "));
    }
    for name in gone {
        app.ui.warn(&format!(
            "`{name}` is no longer in its source, and stays as it is"
        ));
    }
    Ok(resolution)
}

/// Shows what would change, and settles whether it may.
fn accept(app: &App, source: &str, preview: &Outcome<Tally>) -> Result<bool> {
    let proposals = &preview.value.proposals;
    if !proposals.is_empty() {
        review::show(app, &Mask::default().text(source), proposals)?;
    }
    if !preview.report.writes() || app.options.dry_run {
        return Ok(true);
    }
    if app.options.yes || app.options.force {
        return Ok(true);
    }
    if !app.ui.interactive {
        return Err(advise(
            "it has changed, and there is no terminal to confirm that in",
            "Accept it with `-y`",
        ));
    }
    app.ui.confirm("Take this update?", true)
}
