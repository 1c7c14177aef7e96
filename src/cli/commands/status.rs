use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde_json::{Value, json};

use crate::agent::Scope;
use crate::cli::targets::TargetArgs;
use crate::cli::{App, Exit};
use crate::store::Transaction;
use crate::sync::project::Project;
use crate::sync::{Action, Planner, Settings};

const IN_SYNC: &str = "in sync";
const UNMANAGED: &str = "unmanaged";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr status --check")]
pub struct Args {
    /// Exit 1 if an entry is outdated, edited by hand or missing
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    targets: TargetArgs,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let (world, servers, settings, mut txn) = (
        app.world()?,
        app.listing()?.servers,
        Settings::default(),
        Transaction::default(),
    );
    let stored = servers
        .iter()
        .map(|server| (&*server.name, server))
        .collect();
    let project = Project::load(world, &mut txn)?;
    let mut targets = args.targets.existing(app)?;
    for id in project
        .iter()
        .filter(|_| !args.targets.is_explicit())
        .flat_map(|project| &project.agents)
    {
        targets.extend(
            world
                .agents
                .find(id)
                .map(|agent| agent.target(false))
                .filter(|target| !targets.contains(target)),
        );
    }

    let mut planner = Planner::new(world, &mut txn, &settings)?;
    let (mut columns, mut failed) = (Vec::new(), false);
    for target in targets {
        let mut survey = || {
            let names = planner.present(target)?;
            planner.refresh(target, &stored, args.targets.is_explicit())?;
            anyhow::Ok((names, planner.recorded(target)?))
        };
        match survey() {
            Ok((present, recorded)) => columns.push((target, present, recorded)),
            Err(error) => {
                app.ui.error(&error);
                failed = true;
            }
        }
    }
    let changes = planner.into_changes();
    let actions: HashMap<_, _> = changes
        .iter()
        .map(|change| {
            (
                (change.agent.as_str(), change.scope, change.server.as_str()),
                change.action,
            )
        })
        .collect();

    let mut rows: BTreeMap<&str, Vec<Option<&str>>> = BTreeMap::new();
    for (column, (target, present, recorded)) in columns.iter().enumerate() {
        let id = &target.agent.id;
        let shared = project
            .iter()
            .filter(|project| target.scope == Scope::Project && !project.gateways.contains_key(id))
            .flat_map(|project| &project.servers);
        let listed: Vec<&String> = shared
            .filter(|(_, shared)| shared.agents.contains(id) && !shared.definition.disabled)
            .map(|(name, _)| name)
            .collect();
        for name in present.iter().chain(recorded).chain(listed.iter().copied()) {
            let state = match (
                actions.get(&(id.as_str(), target.scope, name.as_str())),
                present.contains(name),
            ) {
                (Some(Action::Unchanged), true) => IN_SYNC,
                (Some(Action::Unchanged), false) => continue,
                (Some(Action::Drift), _) => "edited by hand",
                (Some(Action::Update | Action::Remove), _) => "outdated",
                (None, true) if listed.contains(&name) => "outdated",
                (_, true) => UNMANAGED,
                (_, false) if stored.contains_key(name.as_str()) || listed.contains(&name) => {
                    "missing"
                }
                (_, false) => continue,
            };
            rows.entry(name)
                .or_insert_with(|| vec![None; columns.len()])[column] = Some(state);
        }
    }

    if app.ui.json {
        let cells = rows.iter().flat_map(|(name, states)| {
            states
                .iter()
                .zip(&columns)
                .filter_map(move |(state, (target, ..))| Some((name, (*state)?, target)))
        });
        let entries = cells.map(|(name, state, target)| json!({"name": name, "agent": target.agent.id, "scope": target.scope, "state": state}));
        app.ui
            .print_json(&json!({"entries": entries.collect::<Value>()}));
    } else if rows.is_empty() {
        app.ui.say("No server is deployed here");
    } else {
        app.ui.matrix(
            &columns
                .iter()
                .map(|(target, ..)| target.label())
                .collect::<Vec<_>>(),
            &rows,
        );
    }
    let drifts = rows
        .values()
        .flatten()
        .flatten()
        .any(|state| ![IN_SYNC, UNMANAGED].contains(state));
    if drifts {
        app.ui.note(&format!(
            "`mcpsmgr {}` brings the entries in line{}",
            if project.is_some() {
                "sync` or `mcpsmgr deploy --refresh"
            } else {
                "deploy --refresh"
            },
            if rows
                .values()
                .flatten()
                .any(|state| *state == Some("edited by hand"))
            {
                "; `--force` replaces hand edits"
            } else {
                ""
            }
        ));
    }
    Ok(Exit::unless(failed || (args.check && drifts)))
}
