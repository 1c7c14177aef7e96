//! `mcpsmgr update`.

mod packages;

use anyhow::{Result, anyhow, bail};
use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use crate::cli::apply::Apply;
use crate::cli::gather::{self, Earlier};
use crate::cli::source_args::assignment;
use crate::cli::{App, Exit, locking, review};
use crate::context::Purpose;
use crate::edit::Map;
use crate::error::{advise, with_hint};
use crate::model::credentials::Mask;
use crate::net;
use crate::ops::Outcome;
use crate::ops::lock::{self, Goal, LockOptions, Task};
use crate::ops::update::{self, Renewal, Tally};
use crate::packages::requests_of;
use crate::project::{Layer, Layers, Server};
use crate::source::Resolution;
use crate::source::successors::successors;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mcpsmgr update --check\n  mcpsmgr update docs -y && mcpsmgr deploy --refresh"
)]
pub struct Args {
    /// Servers or bundles [default: all that have a source or are locked]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Give or change a value that the server asks for; repeatable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    vars: Vec<(String, String)>,
    /// Write and start nothing; exit 1 if a newer definition or package exists
    #[arg(long)]
    check: bool,
    /// Let this package of a locked server run its install scripts, or be built; repeatable
    #[arg(
        long,
        value_name = "PACKAGE",
        value_delimiter = ',',
        requires = "names"
    )]
    allow_scripts: Vec<String>,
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
    if args.check {
        update_all(&app.as_dry_run(), args)
    } else {
        update_all(app, args)
    }
}

fn update_all(app: &App, args: &Args) -> Result<Exit> {
    let layers = app.layers()?;
    let candidates = update::candidates(&layers, &args.names)?;
    for (_, error) in &candidates.broken {
        app.ui.warn(&with_hint(error));
    }
    let servers = candidates.servers;
    let mut names = IndexSet::new();
    for server in &servers {
        names.insert(server.name());
        let is_locked = !lock::with_own_pins(&layers, server.name()).is_empty();
        if server.definition.source().is_none() && !is_locked && !args.names.is_empty() {
            app.ui.note(&format!(
                "`{}` in {} was defined by hand or read from a file, so there is no source to update it from",
                server.name(),
                server.layer.describe()
            ));
        }
    }

    let apply = Apply::new(app, "update").allowing_partial();
    let (mut renewals, failed_sources) = renew_definitions(app, &apply, args, &layers, &servers)?;
    let (tasks, unreadable_pins) = lock_tasks(app, &apply, args, &names, &renewals)?;
    let mut packages = packages::Updated::default();
    if !tasks.is_empty() {
        let guarded = app.guarding_against_project(Purpose::Listing, false)?;
        packages = packages::update(&guarded, tasks.clone());
        if packages.failed.is_empty() && packages.declined.is_empty() {
            tasks[0].options.ensure_allowed_are_in(&packages.tried)?;
        }
        hold_back_renewals(&mut renewals, &tasks, &packages);
    }
    let mut with_named_versions = servers.clone();
    with_named_versions.retain(|server| args.check || server.pin.is_some());
    with_named_versions.retain(|server| server.is_accepted && !is_renewed(&renewals, server));
    let (newer, failed_looks) = packages::look_beyond_named_versions(app, with_named_versions);

    let mut applied = apply
        .with_pins(packages.pins.clone())
        .execute(|workspace| update::update(workspace, &renewals))?;
    let mut tally = std::mem::take(&mut applied.outcome.value);
    count_packages(&mut tally, &packages);
    let extra = Map::from_iter([
        ("locked".to_owned(), json!(packages.changes)),
        ("newer".to_owned(), json!(newer)),
    ]);
    let exit = if args.check && !app.ui.json {
        Exit::Done
    } else {
        applied.report(extra)?
    };
    locking::sweep(app);

    let failed = candidates.broken.len()
        + failed_sources
        + unreadable_pins
        + packages.failed.len()
        + failed_looks
        + tally.blocked;
    let verb = if app.options.dry_run {
        "to update"
    } else {
        "updated"
    };
    app.ui.say(&format!(
        "{} {verb}, {} up to date, {failed} failed",
        tally.updated.len(),
        tally.current.len()
    ));
    let has_newer = !tally.updated.is_empty() || !newer.is_empty();
    Ok(Exit::unless(
        exit != Exit::Done || failed > 0 || (args.check && has_newer),
    ))
}

/// What the servers' sources give now, as far as the user takes it, and the number of servers that failed.
fn renew_definitions(
    app: &App,
    apply: &Apply,
    args: &Args,
    layers: &Layers,
    servers: &[Server],
) -> Result<(Vec<Renewal>, usize)> {
    let groups = fetch(app, layers, servers)?;
    let given: IndexMap<String, String> = args.vars.iter().cloned().collect();
    if groups.iter().all(|group| group.resolution.is_ok()) {
        gather::check_values(
            &given,
            groups.iter().flat_map(|group| &group.resolution),
            &[],
        )?;
    }

    let mut failed = 0;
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

    Ok((renewals, failed))
}

/// The locked servers among `names`, as they are after the renewals, and the number that cannot be read.
fn lock_tasks(
    app: &App,
    apply: &Apply,
    args: &Args,
    names: &IndexSet<&str>,
    renewals: &[Renewal],
) -> Result<(Vec<Task>, usize)> {
    let options = LockOptions {
        goal: Goal::Update,
        is_forced: app.options.force,
        allow_scripts: args.allow_scripts.iter().cloned().collect(),
        ..LockOptions::default()
    };
    let preview = apply.preview(|workspace| {
        update::update(workspace, renewals)?;
        let layers = &*workspace.layers;
        let locked = names
            .iter()
            .flat_map(|name| lock::with_own_pins(layers, name));
        Ok(Vec::from_iter(
            locked.map(|server| Task::new(layers, server, &options)),
        ))
    })?;
    let mut tasks = Vec::new();
    let mut failed = 0;
    for outcome in preview.value {
        match outcome {
            Ok(task) => tasks.push(task),
            Err(error) => {
                app.ui.error(&error);
                failed += 1;
            }
        }
    }
    Ok((tasks, failed))
}

/// Whether a renewal changes the server's launch.
fn is_renewed(renewals: &[Renewal], server: &Server) -> bool {
    let mut fresh = renewals
        .iter()
        .flat_map(|renewal| &renewal.bound.resolution.servers);
    fresh.any(|fresh| {
        fresh.name == server.definition.name
            && requests_of(fresh) != requests_of(&server.definition)
    })
}

/// A definition that asks for new packages is taken only along with them.
fn hold_back_renewals(renewals: &mut Vec<Renewal>, tasks: &[Task], packages: &packages::Updated) {
    for task in tasks.iter().filter(|task| task.server.has_stale_pin()) {
        let name = task.server.name();
        if packages
            .failed
            .iter()
            .chain(&packages.declined)
            .any(|kept| kept == name)
        {
            renewals.retain(|renewal| {
                let mut fresh = renewal.bound.resolution.servers.iter();
                fresh.all(|server| *server.name != *name)
            });
        }
    }
}

/// A locked server counts once, whether its definition or its packages have changed.
fn count_packages(tally: &mut Tally, packages: &packages::Updated) {
    for pin in &packages.pins {
        if !tally.updated.contains(&pin.name) {
            tally.updated.push(pin.name.clone());
        }
    }
    for name in &packages.current {
        if !tally.current.contains(name) && !tally.updated.contains(name) {
            tally.current.push(name.clone());
        }
    }
    tally.current.retain(|name| {
        let is_behind = packages.failed.contains(name) || packages.declined.contains(name);
        !is_behind && packages.pins.iter().all(|pin| pin.name != *name)
    });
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
    agrees(app, "Take this update?")
}

/// Whether the user takes a change that has just been shown.
fn agrees(app: &App, question: &str) -> Result<bool> {
    if app.options.yes || app.options.force {
        return Ok(true);
    }
    if !app.ui.interactive {
        return Err(advise(
            "it has changed, and there is no terminal to confirm that in",
            "Accept it with `-y`",
        ));
    }
    app.ui.confirm(question, true)
}
