use std::collections::HashMap;

use anyhow::Result;

use crate::agent::Target;
use crate::cli::apply::Apply;
use crate::cli::gather::{self, SourceArgs};
use crate::cli::targets::TargetArgs;
use crate::cli::{App, Exit};
use crate::error::{advise, unknown};
use crate::net;
use crate::server::Definition;
use crate::source::stored::{self, Stored};
use crate::source::{Basis, Resolution, Source, catalog, kit, manifest};
use crate::store::Instructions;
use crate::sync::{self, Action, Force, Plan, Planner, STORE, Settings, give_values, stock};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr add playwright -a claude-code -y
  mcpsmgr add owner/repo -a codex,cursor --var API_KEY=... -y
  mcpsmgr add --name docs --url https://example.com/mcp -a gemini-cli")]
pub struct Args {
    /// A stored or well-known name, owner/repo, a URL or a path
    #[arg(value_name = "SOURCE", required_unless_present_any = ["url", "command"])]
    pub sources: Vec<String>,
    #[command(flatten)]
    pub targets: TargetArgs,
    /// Write secret values into the agents' files
    #[arg(long)]
    pub inline_secrets: bool,
    #[command(flatten)]
    pub source: SourceArgs,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    args.targets.named(app)?;
    let Found {
        stored,
        mut fresh,
        kits,
    } = find(app, &args)?;
    let given = args.source.given();
    let mut open_references = Vec::new();
    for server in stored.iter().flat_map(|stored| &stored.servers) {
        open_references.extend(server.variants.references()?.into_keys());
    }
    gather::check_values(&given, &fresh, &open_references)?;
    if !args.source.is_by_hand() {
        args.source.refine(&mut fresh)?;
    }

    let is_for =
        |stored: &Stored, server: &Definition, agent: &str| stored.by_name || server.is_for(agent);
    let suits = |agent: &str| {
        stored.iter().any(|stored| {
            stored
                .servers
                .iter()
                .any(|server| is_for(stored, server, agent))
        }) || fresh
            .iter()
            .flat_map(|found| &found.servers)
            .any(|server| server.is_for(agent))
    };
    let targets = args.targets.choose(app, |agent| suits(&agent.id))?;
    if let Some(target) = targets.iter().find(|target| !suits(&target.agent.id)) {
        let ids: Vec<&str> = app.agents()?.ids().filter(|id| suits(id)).collect();
        return Err(advise(
            format!("the manifest has no server for {}", target.agent.id),
            format!("It supports: {}", ids.join(", ")),
        ));
    }

    let confirm =
        args.targets.agents.is_empty() || fresh.iter().any(|found| found.basis != Basis::Own);
    let bound = fresh
        .into_iter()
        .map(|found| gather::bind(app, found, &given))
        .collect::<Result<Vec<_>>>()?;
    let summary = format!(
        "add {}",
        stored
            .iter()
            .flat_map(|stored| &stored.servers)
            .chain(bound.iter().flat_map(|bound| &bound.resolution.servers))
            .map(|server| &*server.name)
            .collect::<Vec<_>>()
            .join(" ")
    );
    let mut apply = Apply {
        confirm,
        ..Apply::new(app, &summary)
    };
    if app.options.yes && !app.options.force {
        apply.force = Force::Implied;
    }
    if app.ui.json {
        apply.extra = gather::describe(&bound);
    }
    let world = app.world()?;
    let exit = apply.run(app, |txn, force| {
        let (mut plan, mut servers) = (Plan::default(), Vec::new());
        for found in &stored {
            for server in &found.servers {
                if found.by_name {
                    app.store.keep_despite_kits(txn, &server.name)?;
                }
                servers.push((
                    give_values(world, txn, &server.name, &given, &mut plan)?,
                    found.by_name,
                ));
            }
        }
        for (index, bound) in bound.iter().enumerate() {
            let (stocked, changes) = match kits.get(&index) {
                Some(kit) => sync::kit::load(world, txn, kit, bound, force)?,
                None => stock(world, txn, bound, force, !app.options.force)?,
            };
            servers.extend(stocked.into_iter().map(|server| (server, false)));
            plan.absorb(changes);
        }
        plan.changes
            .retain(|change| change.agent != STORE || change.action != Action::Unchanged);
        let settings = Settings {
            force: force.clone(),
            inline_secrets: args.inline_secrets.then_some(true),
        };
        let mut planner = Planner::new(world, txn, &settings)?;
        for target in &targets {
            for (server, _) in servers
                .iter()
                .filter(|(server, by_name)| *by_name || server.is_for(&target.agent.id))
            {
                planner.put(server, *target)?;
            }
        }
        plan.absorb(planner.finish()?);
        Ok(plan)
    })?;
    if exit == Exit::Done {
        let all = stored
            .iter()
            .map(|stored| &stored.instructions)
            .chain(bound.iter().map(|bound| &bound.resolution.instructions));
        all.for_each(|instructions| print_instructions(app, instructions, &targets));
    }
    Ok(exit)
}

#[derive(Default)]
struct Found {
    stored: Vec<Stored>,
    /// What had to be resolved.
    fresh: Vec<Resolution>,
    /// The names of those of `fresh` that are kits, by index.
    kits: HashMap<usize, String>,
}

fn find(app: &App, args: &Args) -> Result<Found> {
    if args.source.is_by_hand() {
        return Ok(Found {
            fresh: vec![args.source.by_hand(&args.sources)?],
            ..Found::default()
        });
    }
    let Found {
        mut stored,
        mut fresh,
        mut kits,
    } = Found::default();
    for typed in &args.sources {
        let source = Source::parse(typed, &app.context)?;
        let found = if args.source.name.is_some() {
            None
        } else {
            stored::find(&app.store, &source)?
        };
        match (found, &source) {
            (Some(found), _) => match newer_manifest(app, &found)? {
                Some(resolution) => fresh.push(resolution),
                None => {
                    found.missing.iter().for_each(|name| {
                        app.ui.warn(&format!(
                            "`{name}` belongs to the bundle but is not stored, and is skipped"
                        ))
                    });
                    stored.push(found);
                }
            },
            (None, Source::Name(name))
                if catalog::text(name).is_none()
                    && kit::available(&app.context)?.contains_key(name) =>
            {
                kits.insert(fresh.len(), name.clone());
                fresh.push(kit::read(&app.resolver()?, name)?.resolution);
            }
            (None, Source::Name(name)) if catalog::text(name).is_none() => {
                let names = app.store.names()?;
                let message = format!("`{name}` is neither stored nor in the catalog");
                let known = names
                    .iter()
                    .map(|name| &**name)
                    .chain(catalog::names().map(|name| name as &str));
                return Err(unknown(
                    message,
                    name,
                    known,
                    &format!(
                        "Find it with `mcpsmgr search {name}`, or give its repository as `owner/repo`"
                    ),
                ));
            }
            (None, source) => fresh.push(gather::fetch(app, source, typed)?),
        }
    }
    Ok(Found {
        stored,
        fresh,
        kits,
    })
}

/// A stored bundle follows its manifest, where the network allows and the user agrees.
fn newer_manifest(app: &App, found: &Stored) -> Result<Option<Resolution>> {
    let Some((repo, typed)) = found.repo().filter(|_| !app.options.offline) else {
        return Ok(None);
    };
    let resolver = app.resolver()?;
    let fetch = || net::block_on(async { Ok(resolver.current_manifest(&repo, typed).await) });
    let Some(resolution) = app.ui.waiting(&format!("Checking {repo}"), fetch)? else {
        return Ok(None);
    };
    if found.matches(&resolution, &app.context, &app.store.secrets()?)
        || app.options.yes
        || app.options.force
        || app.options.dry_run
    {
        return Ok(Some(resolution));
    }
    let changed = format!("The manifest of {repo} has changed");
    if !app.ui.interactive {
        app.ui.note(&format!("{changed}; `-y` takes the new one"));
    }
    Ok((app.ui.interactive
        && app
            .ui
            .confirm(&format!("{changed}. Take the new one?"), true)?)
    .then_some(resolution))
}

fn print_instructions(app: &App, instructions: &Instructions, targets: &[Target]) {
    for step in &instructions.prerequisites {
        let lead = if step.kind == "command" {
            "Run this first"
        } else {
            "Start this, and keep it running"
        };
        app.ui.say(&format!(
            "\n{}\n  $ {}",
            step.description.as_deref().unwrap_or(lead),
            step.command
        ));
        step.notes
            .iter()
            .for_each(|note| app.ui.say(&format!("  {note}")));
    }
    let mut printed = Vec::new();
    for Target { agent, .. } in targets {
        let own = instructions
            .notes
            .get(&agent.id)
            .map(|notes| (format!("For {}:", agent.name), notes));
        let notes = own.or_else(|| {
            Some((
                "Next:".to_owned(),
                instructions.notes.get(manifest::ANY_AGENT)?,
            ))
        });
        if let Some((title, notes)) = notes.filter(|(title, _)| !printed.contains(title)) {
            app.ui.say(&format!("\n{title}\n  {}", notes.join("\n  ")));
            printed.push(title);
        }
    }
}
