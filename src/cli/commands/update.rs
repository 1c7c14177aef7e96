use anyhow::{Result, anyhow};
use indexmap::IndexMap;

use crate::cli::apply::Apply;
use crate::cli::ui::report;
use crate::cli::{App, Exit};
use crate::error::advise;
use crate::net;
use crate::server::{Definition, Input};
use crate::source::bind::{Ask, Binder, Bound};
use crate::source::{Resolution, stored};
use crate::store::Transaction;
use crate::sync::{Action, Force, Note, Plan, stock};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mcpsmgr update --dry-run\n  mcpsmgr update docs -y && mcpsmgr deploy --refresh"
)]
pub struct Args {
    /// Stored servers or bundles [default: all that have a source]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Give or change a value that the server asks for; repeatable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = crate::cli::gather::pair::<'='>)]
    vars: Vec<(String, String)>,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let (mut servers, mut failed) = (Vec::new(), 0);
    if args.names.is_empty() {
        let listing = app.listing()?;
        (servers, failed) = (listing.servers, listing.broken.len());
    }
    for name in &args.names {
        servers.extend(stored::get(&app.store, name, &app.context)?.servers);
    }
    let mut by_source: IndexMap<String, Vec<Definition>> = IndexMap::new();
    for server in servers {
        if server.has_source() {
            by_source
                .entry(server.source.clone())
                .or_default()
                .push(server);
        } else if !args.names.is_empty() {
            app.ui.note(&format!(
                "`{}` was defined here, so there is no source to update it from",
                server.name
            ));
        }
    }
    let resolver = app.resolver()?;
    let sources: Vec<&str> = by_source.keys().map(String::as_str).collect();
    let fetched = app.ui.waiting("Fetching sources", || {
        net::block_on(async { Ok(resolver.resolve_all(&sources).await) })
    })?;

    let (given, world) = (args.vars.into_iter().collect(), app.world()?);
    let (mut accepted, mut current, mut updated) = (Vec::new(), 0, 0);
    for ((source, servers), found) in by_source.iter().zip(fetched) {
        let outcome = found
            .and_then(|found| rebind(app, servers, found, &given))
            .and_then(|bound| {
                let preview = stock(
                    world,
                    &mut Transaction::default(),
                    &bound,
                    &Force::None,
                    true,
                )?
                .1;
                Ok((accept(app, &preview)?.then_some(bound), preview))
            });
        match outcome {
            Ok((Some(bound), preview)) => {
                let unchanged = preview
                    .changes
                    .iter()
                    .filter(|change| change.action == Action::Unchanged)
                    .count();
                let blocked = if app.options.force || app.ui.interactive {
                    0
                } else {
                    preview.blocked().count()
                };
                (current, updated, failed) = (
                    current + unchanged,
                    updated + preview.changes.len() - unchanged - blocked,
                    failed + blocked,
                );
                accepted.push(bound);
            }
            Ok((None, _)) => {}
            Err(error) => {
                app.ui
                    .error(&error.context(format!("cannot update from {source}")));
                failed += servers.len();
            }
        }
    }

    let exit = Apply {
        partial: true,
        ..Apply::new(app, "update")
    }
    .run(app, |txn, force| {
        let mut plan = Plan::default();
        for bound in &accepted {
            plan.absorb(stock(world, txn, bound, force, true)?.1);
        }
        if plan.writes() {
            plan.note(Note::Info(
                "`mcpsmgr deploy --refresh` carries this to the agents".into(),
            ));
        }
        Ok(plan)
    })?;
    let verb = if app.options.dry_run {
        "to update"
    } else {
        "updated"
    };
    app.ui.say(&format!(
        "{updated} {verb}, {current} up to date, {failed} failed"
    ));
    Ok(Exit::unless(exit != Exit::Done || failed > 0))
}

fn rebind(
    app: &App,
    servers: &[Definition],
    found: Vec<Resolution>,
    given: &IndexMap<String, String>,
) -> Result<Bound> {
    let (resolution, gone) = stored::successors(servers, found);
    if resolution.servers.is_empty() {
        return Err(anyhow!("it no longer defines {}", gone.join(", ")));
    }
    gone.iter().for_each(|name| {
        app.ui.warn(&format!(
            "`{name}` is no longer in its source, and stays as it is"
        ))
    });
    let secrets = app.store.secrets()?;
    let binder = Binder {
        context: &app.context,
        given,
        earlier: servers,
        secrets: &secrets,
        keep_missing: app.options.dry_run,
    };
    let mut ask = |input: &Input| app.ui.value_for(input);
    binder.bind(resolution, app.ui.interactive.then_some(&mut ask as Ask))
}

/// Shows what would change, and settles whether it may.
fn accept(app: &App, preview: &Plan) -> Result<bool> {
    let changed: Vec<_> = preview
        .changes
        .iter()
        .filter(|change| change.action.writes())
        .collect();
    if changed.is_empty() || app.options.dry_run {
        return Ok(true);
    }
    if !app.ui.json && !app.ui.verbose {
        changed.iter().for_each(|change| {
            app.ui
                .print_raw(&report::diff(app, change, &preview.secrets))
        });
    }
    match (app.ui.interactive, app.options.yes || app.options.force) {
        (_, true) => Ok(true),
        (true, false) => app.ui.confirm("Take this update?", true),
        (false, false) => Err(advise(
            "it has changed, and there is no terminal to confirm that in",
            "Accept it with `-y`",
        )),
    }
}
