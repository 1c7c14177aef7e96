use std::cell::Cell;

use crate::agent::Target;
use crate::context::Context;
use anyhow::Result;
use indexmap::IndexMap;

use super::add;
use crate::cli::apply::Apply;
use crate::cli::targets::TargetArgs;
use crate::cli::{App, Exit};
use crate::error::advise;
use crate::server::Definition;
use crate::source::{kit, stored};
use crate::store::Transaction;
use crate::sync::{self, Force, Note, Planner, Settings, World, team};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr deploy
  mcpsmgr deploy playwright docs -a codex
  mcpsmgr deploy --refresh")]
pub struct Args {
    /// Stored servers or bundles; without any, tick them
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Bring the entries that are already there in line with the store
    #[arg(short, long)]
    refresh: bool,
    /// With --refresh: in every project that has had something deployed
    #[arg(long, requires = "refresh", conflicts_with = "global")]
    all: bool,
    /// Replace the agents' direct entries with one for `mcpsmgr serve`
    #[arg(long, conflicts_with_all = ["refresh", "inline_secrets"])]
    gateway: bool,
    #[command(flatten)]
    targets: TargetArgs,
    /// Write secret values into the agents' files
    #[arg(long)]
    inline_secrets: bool,
    /// Move secret values back out of the agents' files
    #[arg(long, conflicts_with = "inline_secrets")]
    hide_secrets: bool,
}

impl Args {
    fn settings(&self, force: &Force) -> Settings {
        Settings {
            force: force.clone(),
            inline_secrets: (self.inline_secrets || self.hide_secrets)
                .then_some(self.inline_secrets),
        }
    }
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    match (args.refresh, args.names.is_empty()) {
        _ if args.gateway => gateway(app, &args),
        (true, _) => refresh(app, &args),
        (false, false) => by_name(app, &args),
        (false, true) if app.ui.interactive => by_ticking(app, &args),
        (false, true) => Err(advise(
            "no server was named, and nothing can be ticked here",
            "Name the servers to deploy, or pass `--refresh`",
        )),
    }
}

fn by_name(app: &App, args: &Args) -> Result<Exit> {
    let kits = kit::available(&app.context)?;
    if args
        .names
        .iter()
        .any(|name| kits.contains_key(name) && stored::get(&app.store, name, &app.context).is_err())
    {
        let targets = TargetArgs {
            agents: args.targets.agents.clone(),
            global: args.targets.global,
        };
        return add::run(
            app,
            add::Args {
                sources: args.names.clone(),
                targets,
                inline_secrets: args.inline_secrets,
                source: <_>::default(),
            },
        );
    }
    let found = args
        .names
        .iter()
        .map(|name| stored::get(&app.store, name, &app.context))
        .collect::<Result<Vec<_>>>()?;
    let for_agent = |agent: &str| {
        let suited = found.iter().flat_map(|found| {
            found
                .servers
                .iter()
                .filter(|server| found.by_name || server.is_for(agent))
        });
        suited.collect::<Vec<_>>()
    };
    let targets = args
        .targets
        .choose(app, |agent| !for_agent(&agent.id).is_empty())?;
    let (summary, world) = (format!("deploy {}", args.names.join(" ")), app.world()?);
    Apply {
        confirm: args.targets.agents.is_empty(),
        ..Apply::new(app, &summary)
    }
    .run(app, |txn, force| {
        found
            .iter()
            .filter(|found| found.by_name)
            .try_for_each(|found| app.store.keep_despite_kits(txn, &found.servers[0].name))?;
        let settings = args.settings(force);
        let mut planner = Planner::new(world, txn, &settings)?;
        for target in &targets {
            let servers = for_agent(&target.agent.id);
            anyhow::ensure!(
                !servers.is_empty(),
                "the bundle has no server for {}",
                target.agent.id
            );
            servers
                .into_iter()
                .try_for_each(|server| planner.put(server, *target))?;
        }
        planner.finish()
    })
}

fn gateway(app: &App, args: &Args) -> Result<Exit> {
    let (targets, world) = (args.targets.choose(app, |_| true)?, app.world()?);

    Apply {
        confirm: true,
        ..Apply::new(app, "deploy --gateway")
    }
    .run(app, |txn, force| {
        let settings = args.settings(force);
        let mut planner = Planner::new(world, txn, &settings)?;
        targets
            .iter()
            .try_for_each(|target| planner.switch_to_gateway(*target, &args.names))?;
        planner.finish()
    })
}

fn by_ticking(app: &App, args: &Args) -> Result<Exit> {
    let (servers, world) = (app.listing()?.servers, app.world()?);
    if servers.is_empty() {
        return Err(advise(
            "no server is stored yet",
            "Add one with `mcpsmgr add <source>`",
        ));
    }
    let targets = args.targets.choose(app, |_| true)?;
    // A namesake written by hand is not the stored server, so it is neither pre-ticked nor removed.
    let mut holds = Vec::new();
    let (mut scratch, settings) = (Transaction::default(), Settings::default());
    let mut planner = Planner::detached(world, &mut scratch, &settings)?;
    for target in &targets {
        let held = planner.held(*target)?;
        let owns = |server: &Definition| {
            held.iter()
                .any(|held| held.name == *server.name && Planner::owns(*target, held, server))
        };
        holds.push(servers.iter().map(owns).collect::<Vec<bool>>());
    }
    let item = |(index, server): (usize, &Definition)| {
        (
            server.name.to_string(),
            holds.iter().any(|holds| holds[index]),
        )
    };
    let ticked = app.ui.tick(
        "Which servers?",
        &servers.iter().enumerate().map(item).collect::<Vec<_>>(),
    )?;

    Apply {
        confirm: true,
        ..Apply::new(app, "deploy")
    }
    .run(app, |txn, force| {
        let settings = args.settings(force);
        let mut planner = Planner::new(world, txn, &settings)?;
        for (target, holds) in targets.iter().zip(&holds) {
            for (index, server) in servers.iter().enumerate() {
                match (ticked.contains(&index), holds[index]) {
                    (true, false) if !server.is_for(&target.agent.id) => {
                        planner.note(Note::Info(format!(
                            "`{}` is not meant for {}, and is left out there",
                            server.name, target.agent.name
                        )));
                    }
                    (true, _) => planner.put(server, *target)?,
                    (false, true) => planner.take(&server.name, *target)?,
                    (false, false) => {}
                }
            }
        }
        planner.finish()
    })
}

fn refresh(app: &App, args: &Args) -> Result<Exit> {
    let (servers, broken) = if args.names.is_empty() {
        let listing = app.listing()?;
        (listing.servers, listing.broken)
    } else {
        let found = args
            .names
            .iter()
            .map(|name| stored::get(&app.store, name, &app.context))
            .collect::<Result<Vec<_>>>()?;
        (
            found.into_iter().flat_map(|found| found.servers).collect(),
            Vec::new(),
        )
    };
    let stored: IndexMap<&str, &Definition> = servers
        .iter()
        .map(|server| (&*server.name, server))
        .collect();
    let (targets, world, failed) = (args.targets.existing(app)?, app.world()?, Cell::new(false));
    let refresh = |world: World, txn: &mut Transaction, targets: &[Target], force: &Force| {
        let settings = args.settings(force);
        let mut planner = Planner::new(world, txn, &settings)?;
        for target in targets {
            planner.refresh(*target, &stored, args.targets.is_explicit())?;
            if !broken.is_empty()
                && planner
                    .names(*target)?
                    .iter()
                    .any(|held| broken.iter().any(|(name, _)| **name == *held))
            {
                failed.set(true);
            }
        }
        planner.finish()
    };
    let exit = Apply {
        confirm: true,
        partial: true,
        ..Apply::new(app, "deploy --refresh")
    }
    .run(app, |txn, force| {
        let mut plan = refresh(world, txn, &targets, force)?;
        let (present, gone) = if args.all {
            sync::projects(&app.store, txn)?
        } else {
            Default::default()
        };
        gone.iter().for_each(|project| {
            plan.note(Note::Warning(format!(
                "`{}` is gone, and is forgotten",
                app.context.show(project)
            )))
        });
        for project in present
            .into_iter()
            .filter(|project| *project != app.context.project)
        {
            let (context, mut own) = (
                Context {
                    project,
                    ..app.context.clone()
                },
                Transaction::default(),
            );
            let (world, shown) = (
                World {
                    context: &context,
                    ..world
                },
                app.context.show(&context.project),
            );
            let mut there = team::project_targets(world);
            there.retain(|target| args.targets.agents.is_empty() || targets.contains(target));
            // Each project is all or nothing by itself, so that one broken file does not hold up the others.
            match refresh(world, &mut own, &there, force) {
                Ok(mut found) => {
                    found
                        .changes
                        .iter_mut()
                        .for_each(|change| change.label += &format!(" in {shown}"));
                    plan.absorb(found);
                    txn.absorb(own);
                }
                Err(error) => {
                    plan.note(Note::Warning(format!(
                        "`{shown}` is left as it is: {error:#}"
                    )));
                    failed.set(true);
                }
            }
        }
        if plan.changes.is_empty() {
            plan.note(Note::Info("No stored server is deployed here".into()));
        }
        Ok(plan)
    })?;
    Ok(Exit::unless(exit != Exit::Done || failed.get()))
}
