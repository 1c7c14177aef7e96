use anyhow::Result;

use crate::agent::{Scope, Target};
use crate::cli::apply::Apply;
use crate::cli::targets::TargetArgs;
use crate::cli::{App, Exit};
use crate::error::{advise, nearest};
use crate::source::stored;
use crate::store::Transaction;
use crate::sync::{Note, Planner, Settings};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mcpsmgr remove playwright -y\n  mcpsmgr remove docs -a codex --global"
)]
pub struct Args {
    /// Entries in the agents' files, or bundles
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    targets: TargetArgs,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let (world, settings, mut scratch) =
        (app.world()?, Settings::default(), Transaction::default());
    let mut planner = Planner::detached(world, &mut scratch, &settings)?;
    let is_asked_for =
        |target: &Target| args.targets.is_explicit() || target.scope == Scope::Project;
    let mut contents = Vec::new();
    for target in args.targets.existing(app)? {
        match planner.names(target) {
            Ok(names) => contents.push((target, names)),
            Err(error) if is_asked_for(&target) => return Err(error),
            Err(error) => app.ui.warn(&format!("{error:#}")),
        }
    }

    let (mut names, mut notes) = (Vec::new(), Vec::new());
    let is_held = |name: &str| contents.iter().any(|(_, held)| held.contains(name));
    for typed in &args.names {
        let members = || {
            stored::get(&app.store, typed, &app.context)
                .map(|found| found.servers)
                .unwrap_or_default()
                .into_iter()
                .map(|server| server.name.to_string())
        };
        let found: Vec<String> = if is_held(typed) {
            vec![typed.clone()]
        } else {
            members().filter(|name| is_held(name)).collect()
        };
        if found.is_empty() {
            let suggestion = nearest(
                typed,
                contents
                    .iter()
                    .flat_map(|(_, held)| held.iter().map(String::as_str)),
            );
            notes.push(format!(
                "`{typed}` is not deployed here{}",
                suggestion.map_or(String::new(), |name| format!(". Did you mean `{name}`?"))
            ));
        }
        names.extend(found);
    }
    let holders: Vec<Target> = contents
        .iter()
        .filter(|(_, held)| names.iter().any(|name| held.contains(name)))
        .map(|(target, _)| *target)
        .collect();

    let chosen: Vec<Target> = if holders.is_empty() || !args.targets.agents.is_empty() {
        holders
    } else if app.ui.interactive {
        let items: Vec<_> = holders
            .iter()
            .map(|target| (target.label(), is_asked_for(target)))
            .collect();
        app.ui
            .tick("Remove it from which agents?", &items)?
            .into_iter()
            .map(|index| holders[index])
            .collect()
    } else if app.options.yes || app.options.dry_run {
        let (chosen, left): (Vec<Target>, Vec<Target>) =
            holders.into_iter().partition(is_asked_for);
        notes.extend(left.iter().map(|target| {
            format!(
                "{} keeps it machine-wide; remove it there with `-a {} --global`",
                target.agent.name, target.agent.id
            )
        }));
        chosen
    } else {
        return Err(advise(
            "no agent was named, and there is no terminal to ask in",
            "Name one with `-a <id>`, or take all of the project's with `-y`",
        ));
    };

    Apply::new(app, &format!("remove {}", names.join(" "))).run(app, |txn, _| {
        let mut planner = Planner::new(world, txn, &settings)?;
        for target in &chosen {
            names
                .iter()
                .try_for_each(|name| planner.take(name, *target))?;
        }
        notes
            .iter()
            .for_each(|note| planner.note(Note::Info(note.clone())));
        planner.finish()
    })
}
