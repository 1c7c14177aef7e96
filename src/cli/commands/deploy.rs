//! `mcpsmgr deploy`.

use anyhow::{Result, ensure};

use super::add::{self, EntryArgs};
use crate::agent::{Scope, Style, Target};
use crate::cli::apply::Apply;
use crate::cli::targets::TargetArgs;
use crate::cli::{App, Exit, gather};
use crate::context::Purpose;
use crate::error::{advise, with_hint};
use crate::gateway::{Audience, Gateway, Options, Selection};
use crate::model::GatewayMode;
use crate::net;
use crate::ops::add::{Add, Known};
use crate::ops::lock::LockRequest;
use crate::ops::refresh::{self, Coverage, Refresh};
use crate::ops::{self, status};
use crate::project::{Layers, View};
use crate::source::kit;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr deploy
  mcpsmgr deploy playwright docs -a codex
  mcpsmgr deploy --refresh")]
pub struct Args {
    /// Stored servers or bundles; without any, tick them
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Bring the entries that are already there in line with their servers
    #[arg(short, long, conflicts_with = "local")]
    refresh: bool,
    /// With --refresh: in every project that has had something deployed
    #[arg(long, requires = "refresh", conflicts_with_all = ["global", "portable"])]
    all: bool,
    /// Replace the agents' direct entries with one for `mcpsmgr serve`
    #[arg(long, conflicts_with_all = ["refresh", "inline_secrets", "local", "portable"])]
    gateway: bool,
    /// With --gateway: how the tools are offered [default: as the entry has it, or direct]
    #[arg(long, value_enum, requires = "gateway")]
    mode: Option<GatewayMode>,
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    entries: EntryArgs,
    /// Have the launcher supply the secrets again, after --inline-secrets or --portable
    #[arg(long, conflicts_with_all = ["inline_secrets", "portable"])]
    hide_secrets: bool,
}

impl Args {
    fn style(&self) -> Option<Style> {
        if self.hide_secrets {
            Some(Style::Hidden)
        } else {
            self.entries.style()
        }
    }

    fn view(&self) -> View {
        if self.targets.global {
            View::MACHINE
        } else {
            View::PROJECT
        }
    }
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    if args.gateway {
        switch_to_gateway(app, args)
    } else if args.entries.portable && args.names.is_empty() {
        make_portable(app, args)
    } else if args.refresh && !args.entries.portable {
        refresh(app, args)
    } else if !args.names.is_empty() {
        by_name(app, args)
    } else if app.ui.interactive && !args.entries.local {
        by_ticking(app, args)
    } else {
        Err(advise(
            "no server was named, and nothing can be ticked here",
            "Name the servers to deploy, or pass `--refresh`",
        ))
    }
}

fn switch_to_gateway(app: &App, args: &Args) -> Result<Exit> {
    let targets = args.targets.choose(app, &[], |_| true)?;
    let applied = Apply::new(app, "deploy --gateway")
        .asking_first(true)
        .execute(|workspace| {
            ops::gateway::switch_to_gateway(workspace, &targets, &args.names, args.mode)
        })?;
    let served = applied.outcome.value.iter().cloned().collect();
    let has_written = applied.outcome.report.writes() && !app.options.dry_run;
    let exit = applied.report(Default::default())?;
    if !has_written || app.options.offline {
        return Ok(exit);
    }
    // Claude Code gives any server two seconds before its first request, which only a cached list meets.
    if app.ui.interactive {
        let listing = || list_ahead(app, served, args.view());
        for error in app.ui.waiting(
            "Listing the servers, so that the first session has their tools",
            listing,
        )? {
            app.ui.warn(&with_hint(&error));
        }
    } else {
        app.ui.note("The first session waits for the servers to start; `mcpsmgr tools` lists them ahead of it");
    }
    Ok(exit)
}

/// Fills the cache of catalogs, and returns why some servers could not be listed.
fn list_ahead(app: &App, servers: Vec<String>, view: View) -> Result<Vec<anyhow::Error>> {
    let app = app.guarding_against_project(Purpose::Listing, false)?;
    let selection = Selection {
        only: Some(servers),
        view,
        ..Selection::default()
    };
    let options = Options::new(Audience::Command, selection, app.store.settings()?.serve);
    net::block_on(async {
        let gateway = Gateway::new(app.context.clone(), app.store.clone(), options)?;
        gateway.activate("{}");
        let failures = gateway.failures().await;
        gateway.shut_down().await;
        Ok(failures)
    })
}

fn make_portable(app: &App, args: &Args) -> Result<Exit> {
    let coverage = args.targets.coverage(app)?;
    Apply::new(app, "deploy --portable")
        .asking_first(true)
        .run(|workspace| refresh::make_portable(workspace, &coverage))
}

fn refresh(app: &App, args: &Args) -> Result<Exit> {
    let mut request = Refresh {
        coverage: args.targets.coverage(app)?,
        names: None,
        style: args.style(),
        is_everywhere: args.all,
    };
    if !args.names.is_empty() {
        request.names = Some(app.layers()?.select_names(&args.names, args.view())?);
    }
    Apply::new(app, "deploy --refresh")
        .asking_first(true)
        .allowing_partial()
        .run(|workspace| refresh::refresh(workspace, &request))
}

fn by_name(app: &App, args: &Args) -> Result<Exit> {
    let layers = app.layers()?;
    let mut selections = Vec::new();
    for name in &args.names {
        match layers.select(name, args.view()) {
            Ok(selected) => selections.push(selected),
            Err(_) if kit::available(&app.context)?.contains_key(name) => {
                return add_with_kits(app, args);
            }
            Err(error) => return Err(error),
        }
    }
    let known: Vec<Known> = selections.iter().flat_map(Known::of).collect();
    let mut holders = Vec::new();
    if !args.targets.agents.is_given() && !args.entries.local {
        holders = holders_of_all(app, &layers, args, &known)?;
    }
    let has_server_for = |id: &str| {
        selections
            .iter()
            .any(|selected| selected.has_server_for(id))
    };
    let targets = args.targets.choose(app, &holders, |agent| {
        has_server_for(&agent.id) && args.entries.suit(agent)
    })?;
    for Target { agent, .. } in &targets {
        ensure!(
            has_server_for(&agent.id),
            "the bundle has no server for {}",
            agent.id
        );
    }
    let mut request = Add {
        known,
        targets,
        is_local: args.entries.local,
        style: args.style(),
        prefers_stored: true,
        ..Add::default()
    };
    gather::ask_for_prompted_values(app, &mut request)?;
    Apply::new(app, format!("deploy {}", args.names.join(" ")))
        .locking(LockRequest::for_added(&request))
        .asking_first(!args.targets.agents.is_given())
        .run(|workspace| ops::add::add(workspace, &request))
}

/// A kit that is not loaded has to be read, shown and stored first.
fn add_with_kits(app: &App, args: &Args) -> Result<Exit> {
    let args = add::Args {
        sources: args.names.clone(),
        targets: args.targets.clone(),
        entries: args.entries,
        ..add::Args::default()
    };
    add::run(app, &args)
}

/// The targets in the chosen scope that have every one of the servers.
fn holders_of_all<'a>(
    app: &'a App,
    layers: &Layers,
    args: &Args,
    servers: &[Known],
) -> Result<Vec<Target<'a>>> {
    let scope = if args.targets.global {
        Scope::Global
    } else {
        Scope::Project
    };
    let held = status::deployed(layers, app.agents()?, &Coverage::Usual)?;
    let mut holders = Vec::new();
    for &(target, _) in held.iter().filter(|(target, _)| target.scope == scope) {
        let has_all = servers
            .iter()
            .all(|server| held.contains(&(target, server.name.clone())));
        if has_all && !holders.contains(&target) {
            holders.push(target);
        }
    }
    Ok(holders)
}

fn by_ticking(app: &App, args: &Args) -> Result<Exit> {
    let layers = app.layers()?;
    let mut servers = app.catalog(&layers, args.view())?.servers;
    // Ticking a server that is deployed with `--local` would hand it to the team.
    servers.retain(|server| {
        args.targets.global
            || !layers
                .personal()
                .is_some_and(|personal| personal.state.has_local_entries(server.name()))
    });
    if servers.is_empty() {
        return Err(advise(
            "no server is stored yet",
            "Add one with `mcpsmgr add <source>`",
        ));
    }
    let targets = args.targets.choose(app, &[], |_| true)?;
    let held = status::deployed(&layers, app.agents()?, &Coverage::Named(targets.clone()))?;
    let holds = |target: &Target, name: &str| {
        held.iter()
            .any(|(holder, held)| holder == target && held == name)
    };
    let items: Vec<(String, bool)> = servers
        .iter()
        .map(|server| {
            (
                server.name().to_owned(),
                targets.iter().any(|target| holds(target, server.name())),
            )
        })
        .collect();
    let ticked = app.ui.tick("Which servers?", &items)?;

    let mut request = Add {
        targets: targets.clone(),
        style: args.style(),
        ..Add::default()
    };
    for (index, server) in servers.iter().enumerate() {
        let name = server.name();
        if !ticked.contains(&index) {
            let holders = targets.iter().filter(|target| holds(target, name));
            request
                .dropped
                .extend(holders.map(|target| (*target, name.to_owned())));
            continue;
        }
        let mut agents = Vec::new();
        for target in &targets {
            if holds(target, name) || server.definition.is_for(&target.agent.id) {
                agents.push(target.agent.id.clone());
            } else {
                app.ui.note(&format!(
                    "`{name}` is not meant for {}, and is left out there",
                    target.agent.name
                ));
            }
        }
        request.known.push(Known {
            name: name.to_owned(),
            only_for: Some(agents),
            by_name: false,
        });
    }
    gather::ask_for_prompted_values(app, &mut request)?;
    Apply::new(app, "deploy")
        .locking(LockRequest::for_added(&request))
        .asking_first(true)
        .run(|workspace| ops::add::add(workspace, &request))
}
