use anyhow::Result;

use crate::cli::apply::Apply;
use crate::cli::{App, Exit};
use crate::source::stored;
use crate::sync::{Note, Plan, set_enabled};

#[derive(clap::Args)]
pub struct Args {
    /// Stored servers or bundles
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

pub fn run(app: &App, args: Args, enabled: bool) -> Result<Exit> {
    let found = args
        .names
        .iter()
        .map(|name| stored::get(&app.store, name, &app.context))
        .collect::<Result<Vec<_>>>()?;
    let summary = format!(
        "{} {}",
        if enabled { "enable" } else { "disable" },
        args.names.join(" ")
    );
    Apply::new(app, &summary).run(app, |txn, _| {
        let mut plan = Plan::default();
        for server in found.iter().flat_map(|found| &found.servers) {
            plan.changes
                .push(set_enabled(&app.store, txn, &server.name, enabled)?);
        }
        if plan.writes() {
            plan.note(Note::Info(
                "`mcpsmgr deploy --refresh` carries this to the agents".into(),
            ));
        }
        Ok(plan)
    })
}
