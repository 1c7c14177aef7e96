use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::agent::{self, Target};
use crate::cli::targets::TargetArgs;
use crate::cli::{App, Exit};
use crate::server::{Definition, credentials};
use crate::store::Transaction;
use crate::sync::{Held, Planner, Settings};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcpsmgr list\n  mcpsmgr list --deployed --json")]
pub struct Args {
    /// Show what the agents' files hold, hand-written entries included
    #[arg(short, long)]
    deployed: bool,
    #[command(flatten)]
    targets: TargetArgs,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    if args.deployed || args.targets.is_explicit() {
        deployed(app, &args.targets)
    } else {
        stored(app)
    }
}

fn stored(app: &App) -> Result<Exit> {
    let listing = app.listing()?;
    let source = |server: &Definition| credentials::mask_text(None, &server.source, &[]);
    if app.ui.json {
        let item = |server: &Definition| {
            json!({
                "name": server.name,
                "transport": server.variants.default.transport,
                "enabled": server.is_enabled(),
                "overrides": server.variants.overrides.keys().collect::<Vec<_>>(),
                "source": source(server),
            })
        };
        app.ui
            .print_json(&json!({"servers": listing.servers.iter().map(item).collect::<Value>()}));
    } else if listing.servers.is_empty() {
        app.ui
            .say("No server is stored. Add one with `mcpsmgr add <source>`");
    } else {
        let row = |server: &Definition| {
            let transport = format!(
                "{}{}",
                server.variants.default.transport.name(),
                if server.is_enabled() {
                    ""
                } else {
                    " (disabled)"
                }
            );
            vec![
                server.name.to_string(),
                transport,
                server.variants.overrides.len().to_string(),
                source(server),
            ]
        };
        app.ui.table(
            &["NAME", "TRANSPORT", "OVERRIDES", "SOURCE"],
            &listing.servers.iter().map(row).collect::<Vec<_>>(),
        );
    }
    Ok(Exit::Done)
}

fn deployed(app: &App, targets: &TargetArgs) -> Result<Exit> {
    let (mut txn, settings) = (Transaction::default(), Settings::default());
    let mut planner = Planner::detached(app.world()?, &mut txn, &settings)?;
    let (mut columns, mut failed) = (Vec::<(Target, Vec<Held>)>::new(), false);
    for target in targets.existing(app)? {
        match planner.held(target) {
            Ok(held) => columns.extend((!held.is_empty()).then_some((target, held))),
            Err(error) => {
                app.ui.error(&error);
                failed = true;
            }
        }
    }
    // The launcher always speaks stdio, but what the user wants to know is the server behind it.
    let transport = |target: Target, held: &Held| {
        let config = agent::decode(&held.entry, Some(target.agent)).ok()?;
        let launched = agent::launched_server(&config).and_then(|name| {
            app.store
                .find(name)
                .ok()??
                .variants
                .for_agent(&target.agent.id)
                .ok()
        });
        Some(launched.unwrap_or(config).transport.name())
    };

    if app.ui.json {
        let item = |target: Target, held: &Held| json!({"name": held.name, "agent": target.agent.id, "scope": target.scope, "path": held.path, "transport": transport(target, held), "managed": held.recorded});
        let items = columns
            .iter()
            .flat_map(|(target, held)| held.iter().map(|held| item(*target, held)));
        app.ui
            .print_json(&json!({"deployed": items.collect::<Value>()}));
    } else if columns.is_empty() {
        app.ui.say("No server is deployed here");
    } else {
        let mut rows = BTreeMap::new();
        for (column, (target, entries)) in columns.iter().enumerate() {
            for held in entries {
                rows.entry(held.name.as_str())
                    .or_insert_with(|| vec![None; columns.len()])[column] =
                    transport(*target, held).or(Some("?"));
            }
        }
        app.ui.matrix(
            &columns
                .iter()
                .map(|(target, _)| target.label())
                .collect::<Vec<_>>(),
            &rows,
        );
    }
    Ok(Exit::unless(failed))
}
