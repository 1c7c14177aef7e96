//! `mcpsmgr remove`.

use anyhow::{Result, bail};

use crate::agent::{GATEWAY_ENTRY, Scope, Target};
use crate::cli::apply::Apply;
use crate::cli::targets::TargetArgs;
use crate::cli::{App, Exit};
use crate::deploy::Inventory;
use crate::error::advise;
use crate::ops::remove::{self, Holding, Remove};
use crate::project::Layers;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr remove playwright -y
  mcpsmgr remove docs -a codex --global
  mcpsmgr remove docs --all")]
pub struct Args {
    /// Entries in the agents' files, or bundles
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    targets: TargetArgs,
    /// Drop what you have for it in this project alone: entries, definition, values and switches
    #[arg(long, conflicts_with = "global")]
    local: bool,
    /// From every project that has it
    #[arg(long, conflicts_with_all = ["global", "local"])]
    all: bool,
}

impl Args {
    /// A machine-wide file is changed only when the user says so.
    fn asks_for(&self, target: Target) -> bool {
        target.scope == Scope::Project
            || self.targets.global
            || self.targets.agents.names_single_agents()
    }
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let summary = format!("remove {}", args.names.join(" "));
    let agents: Vec<String> = args
        .targets
        .agents
        .limit(app)?
        .iter()
        .map(|agent| agent.id.clone())
        .collect();
    if args.local {
        return Apply::new(app, summary + " --local")
            .asking_first(agents.is_empty())
            .run(|workspace| remove::remove_local(workspace, &args.names, &agents));
    }
    if args.all {
        return Apply::new(app, summary + " --all")
            .asking_before_deleting()
            .allowing_partial()
            .run(|workspace| remove::remove_everywhere(workspace, &args.names, &agents));
    }

    let layers = app.layers()?;
    let asks_which = app.ui.interactive && !args.targets.agents.is_given();
    let (offered, passed_over): (Vec<Holding>, Vec<Holding>) = read_holdings(app, &layers, args)?
        .into_iter()
        .partition(|holding| asks_which || args.asks_for(holding.target));
    if let Some(holders) = holders_if_only_local(app, &layers, args, &offered, &agents)? {
        if !args.targets.agents.is_given() && !app.can_confirm() {
            return Err(no_agent_named());
        }
        return Apply::new(app, summary)
            .asking_first(agents.is_empty())
            .run(|workspace| remove::remove_local(workspace, &args.names, &holders));
    }
    let mut names = Vec::new();
    for typed in &args.names {
        let found = remove::resolve(&layers, &offered, typed);
        if found.is_empty() {
            return Err(remove::not_there(&layers, app.agents()?, &offered, typed));
        }
        names.extend(found);
    }
    let has_any = |holding: &&Holding| names.iter().any(|name| holding.names.contains(name));
    let holders = choose_holders(app, args, offered.iter().filter(has_any).collect())?;
    for Holding {
        target: Target { agent, .. },
        ..
    } in passed_over.iter().filter(has_any)
    {
        app.ui.note(&format!(
            "{} keeps it machine-wide; remove it there with `-a {} --global`",
            agent.name, agent.id
        ));
    }
    let request = Remove {
        restores_direct_entries: wants_direct_entries(app, &names, &holders)?,
        targets: holders.iter().map(|holding| holding.target).collect(),
        names,
    };
    Apply::new(app, summary).run(|workspace| remove::remove(workspace, &request))
}

fn no_agent_named() -> anyhow::Error {
    advise(
        "no agent was named, and there is no terminal to ask in",
        "Name one with `-a <id>`, or take all of the project's with `-y`",
    )
}

/// The agents that have the servers for this user alone, if each is here in that way and in no other.
fn holders_if_only_local(
    app: &App,
    layers: &Layers,
    args: &Args,
    offered: &[Holding],
    agents: &[String],
) -> Result<Option<Vec<String>>> {
    let mut holders = Vec::new();
    for name in &args.names {
        if args.targets.global || !remove::resolve(layers, offered, name).is_empty() {
            return Ok(None);
        }
        match remove::local_holders(layers, app.agents()?, name, agents) {
            ids if ids.is_empty() => return Ok(None),
            ids => holders.extend(ids),
        }
    }
    Ok(Some(holders))
}

fn read_holdings<'a>(app: &'a App, layers: &Layers, args: &Args) -> Result<Vec<Holding<'a>>> {
    let mut inventory = Inventory::default();
    let mut holdings = Vec::new();
    for target in args.targets.coverage(app)?.targets(layers, app.agents()?)? {
        match remove::holding(layers, &mut inventory, target) {
            Ok(holding) => holdings.push(holding),
            Err(error) if args.asks_for(target) => return Err(error),
            Err(error) => app.ui.warn(&format!("{error:#}")),
        }
    }
    Ok(holdings)
}

fn choose_holders<'h, 'a>(
    app: &App,
    args: &Args,
    holders: Vec<&'h Holding<'a>>,
) -> Result<Vec<&'h Holding<'a>>> {
    if args.targets.agents.is_given() || app.options.yes || app.options.dry_run {
        return Ok(holders);
    }
    if !app.ui.interactive {
        return Err(no_agent_named());
    }
    let items: Vec<_> = holders
        .iter()
        .map(|holding| (holding.target.label(), args.asks_for(holding.target)))
        .collect();
    let ticked = app.ui.tick("Remove it from which agents?", &items)?;
    if ticked.is_empty() {
        bail!("no agent was ticked; nothing was changed");
    }
    Ok(ticked.into_iter().map(|index| holders[index]).collect())
}

/// Whether the servers behind a gateway entry that is being removed get their own entries back.
fn wants_direct_entries(app: &App, names: &[String], holders: &[&Holding]) -> Result<bool> {
    let mut served: Vec<&str> = holders
        .iter()
        .flat_map(|holding| &holding.served)
        .map(String::as_str)
        .collect();
    served.sort_unstable();
    served.dedup();
    if !app.ui.interactive || served.is_empty() || names.iter().all(|name| name != GATEWAY_ENTRY) {
        return Ok(true);
    }
    app.ui.confirm(
        &format!(
            "The gateway serves {}. Put the direct entries back?",
            served.join(", ")
        ),
        true,
    )
}
