use anyhow::Result;

use crate::cli::apply::Apply;
use crate::cli::{App, Exit};
use crate::store::Transaction;
use crate::sync::{self, Note, Plan, Planner, Settings, unstock};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr remove docs -y && mcpsmgr uninstall docs")]
pub struct Args {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let world = app.world()?;
    let recorded = sync::deployments(&app.store)?
        .into_iter()
        .map(|found| (found.server, found.file));
    // The original recorded nothing, so this project's files are looked at too.
    let (mut scratch, settings) = (Transaction::default(), Settings::default());
    let mut planner = Planner::detached(world, &mut scratch, &settings)?;
    let held = Planner::reach(world)
        .into_iter()
        .flat_map(|target| planner.held(target).unwrap_or_default());
    let copies: Vec<_> = recorded
        .filter(|(_, file)| file.exists())
        .chain(
            held.filter(|held| !held.recorded)
                .map(|held| (held.name, held.path)),
        )
        .collect();

    Apply::new(app, &format!("uninstall {}", args.names.join(" "))).run(app, |txn, _| {
        let mut plan = Plan::default();
        for name in &args.names {
            plan.absorb(unstock(&app.store, txn, name)?);
            let files: Vec<String> = copies
                .iter()
                .filter(|(server, _)| server == name)
                .map(|(_, file)| app.context.show(file))
                .collect();
            if !files.is_empty() {
                plan.note(Note::Warning(format!(
                    "`{name}` is still in {}; `mcpsmgr remove {name}` takes it out",
                    files.join(", ")
                )));
            }
        }
        Ok(plan)
    })
}
