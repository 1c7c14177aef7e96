use anyhow::Result;
use indexmap::IndexMap;

use crate::cli::apply::Apply;
use crate::cli::ui::report;
use crate::cli::{App, Exit, gather};
use crate::error::advise;
use crate::source::Resolution;
use crate::source::bind::check_given;
use crate::store::Transaction;
use crate::sync::project::{FILE, Project, Shared, Standing};
use crate::sync::team::{self, SecretKey};
use crate::sync::{Action, Force, Note};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcpsmgr sync -y\n  mcpsmgr sync --check")]
pub struct Args {
    /// Write nothing; print a diff and exit 1 if the agents' files differ
    #[arg(long)]
    check: bool,
    /// Give a secret that the file asks for; repeatable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = gather::pair::<'='>)]
    vars: Vec<(String, String)>,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let world = app.world()?;
    let project = team::load(world, &mut Transaction::default())?;
    if args.check {
        return check(app, &project);
    }
    let seen: Vec<Shared> = project.servers.values().cloned().collect();
    let is_news = review(app, &project)?;
    let values = secrets(app, project, args.vars.into_iter().collect())?;
    Apply {
        confirm: is_news,
        ..Apply::new(app, "sync")
    }
    .run(app, |txn, force| {
        let mut project = team::load(world, txn)?;
        anyhow::ensure!(
            project.servers.values().eq(&seen),
            "{FILE} changed while it was being applied"
        );
        let (mut plan, missing) = team::plan_store(world, txn, &mut project, &values, force)?;
        if let Some((server, name)) = missing.first() {
            let error = advise(
                format!("`{server}` needs the secret `{name}`"),
                format!("Pass `--var {name}=...`, or export it"),
            );
            if !app.options.dry_run && !app.ui.interactive {
                return Err(error);
            }
            plan.note(Note::Warning(format!(
                "{error}; store it with `mcpsmgr secret set {server} {name}`"
            )));
        }
        plan.absorb(team::plan_files(world, txn, &project, force)?);
        Ok(plan)
    })
}

/// Shows what the user has not seen before, and tells whether there was any.
fn review(app: &App, project: &Project) -> Result<bool> {
    let secrets = app.store.secrets()?;
    let is_stored = |shared: &Shared| {
        app.store
            .find(&shared.definition.name)
            .ok()
            .flatten()
            .and_then(|stored| Shared::of(&stored, &secrets).ok())
            .is_some_and(|stored| stored.digest() == shared.digest())
    };
    let unseen = project.servers.iter().filter(|(name, shared)| {
        matches!(project.standing(name), Some(Standing::Unaccepted)) && !is_stored(shared)
    });
    let servers: Vec<_> = unseen
        .map(|(_, shared)| shared.definition.clone())
        .collect();
    if servers.is_empty() {
        return Ok(false);
    }
    gather::present(
        app,
        &Resolution {
            servers,
            evidence: Some(FILE.into()),
            ..Resolution::default()
        },
    )?;
    if !(app.ui.interactive || app.options.yes || app.options.dry_run) {
        return Err(advise(
            "these commands are new here, and there is no terminal to confirm them in",
            "Check them, then accept them with `-y`",
        ));
    }
    Ok(true)
}

/// The values of the secrets that the store lacks: from `--var`, the environment, or a prompt.
fn secrets(
    app: &App,
    mut project: Project,
    given: IndexMap<String, String>,
) -> Result<IndexMap<SecretKey, String>> {
    let wanted: Vec<SecretKey> = project
        .servers
        .iter()
        .flat_map(|(server, shared)| {
            shared
                .secrets
                .iter()
                .map(|name| (server.clone(), name.clone()))
        })
        .collect();
    check_given(&given, wanted.iter().map(|(_, name)| name.as_str()))?;
    let mut values: IndexMap<SecretKey, String> = wanted
        .into_iter()
        .filter_map(|key| given.get(&key.1).map(|value| (key, value.clone())))
        .collect();
    let force = if app.options.force {
        Force::All
    } else {
        Force::None
    };
    for (server, name) in team::plan_store(
        app.world()?,
        &mut Transaction::default(),
        &mut project,
        &values,
        &force,
    )?
    .1
    {
        let value = match app.context.var(&name) {
            Some(value) => {
                app.ui.note(&format!(
                    "`{name}` is taken from the environment and stored for `{server}`"
                ));
                value.to_owned()
            }
            None if app.ui.interactive => app.ui.hidden(&format!("{name} for {server}"), true)?,
            None => continue,
        };
        values.extend((!value.is_empty()).then_some(((server, name), value)));
    }
    Ok(values)
}

fn check(app: &App, project: &Project) -> Result<Exit> {
    let world = app.world()?;
    let mut plan = team::plan_files(world, &mut Transaction::default(), project, &Force::None)?;
    plan.changes.retain(|change| {
        change.action != Action::Unchanged && !team::differs_only_by_machine(world, change)
    });
    plan.notes.clear();
    if app.ui.json {
        app.ui.print_json(&report::to_json(app, &plan));
    } else {
        plan.changes
            .iter()
            .for_each(|change| app.ui.print_raw(&report::diff(app, change, &plan.secrets)));
    }
    if plan.changes.is_empty() {
        app.ui.say(&format!("The agents' files match {FILE}"));
        return Ok(Exit::Done);
    }
    Err(advise(
        format!("the agents' files differ from {FILE}"),
        "Bring them in line with `mcpsmgr sync`",
    ))
}
