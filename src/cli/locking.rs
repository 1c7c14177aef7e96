//! The slow steps of locking, as several commands take them: side by side, with progress.

use std::collections::HashSet;

use anyhow::Result;

use super::App;
use super::ui::{Progress, count};
use crate::error::with_hint;
use crate::ops::lock::{self, Candidate, Locker, NewPin, Prepared, Remarks, Swept, Task};
use crate::packages::Removal;
use crate::project::{Layers, Server, View};

/// Does `work` on each item, which is about the server that `name_of` says.
pub fn for_each<Item: Send, Outcome: Send>(
    app: &App,
    items: Vec<Item>,
    name_of: fn(&Item) -> &str,
    work: impl Fn(Item, &Locker) -> Result<Outcome> + Sync,
) -> Vec<Result<Outcome>> {
    let progress = Progress::new(app.ui);
    let step = |server: &str, step: &str| progress.step(server, step);
    let locker = Locker::new(&app.context, &step);
    let outcomes = lock::in_parallel(items, |item| {
        let name = name_of(&item).to_owned();
        let outcome = work(item, &locker);
        progress.finish(&name);
        outcome
    });
    locker.finish();
    outcomes
}

pub fn resolve_all(app: &App, tasks: Vec<Task>) -> Vec<Result<Candidate>> {
    for_each(app, tasks, |task| task.server.name(), lock::resolve)
}

pub fn try_all(app: &App, candidates: Vec<Candidate>) -> Vec<Result<Prepared>> {
    for_each(
        app,
        candidates,
        |candidate| candidate.task.server.name(),
        lock::try_out,
    )
}

/// Resolves, installs and starts each server. A dry run stops after the first of those.
pub fn lock_all(app: &App, tasks: Vec<Task>) -> Vec<Result<NewPin>> {
    let is_dry_run = app.options.dry_run;
    let outcomes = for_each(
        app,
        tasks,
        |task| task.server.name(),
        |task, locker| {
            let candidate = lock::resolve(task, locker)?;
            if is_dry_run {
                return Ok(candidate.untried());
            }
            lock::try_out(candidate, locker)
        },
    );
    let report = |tried: Prepared| {
        let changes = [&*tried.package_changes, &tried.tool_changes].concat();
        show_changes(app, &tried.new.name, &changes);
        show_remarks(app, &tried.remarks);
        tried.new
    };
    outcomes
        .into_iter()
        .map(|outcome| outcome.map(report))
        .collect()
}

/// Locks the servers that a command has added or changed. One that need not be locked now only warns.
pub fn lock_due(app: &App, tasks: Vec<Task>) -> Result<Vec<NewPin>> {
    let mut pins = Vec::new();
    for (task, outcome) in tasks.iter().zip(lock_all(app, tasks.clone())) {
        let name = task.server.name();
        match outcome {
            Ok(pin) => pins.push(pin),
            Err(error) if task.is_required => {
                return Err(error.context(format!(
                    "nothing was changed, since `{name}` cannot be locked"
                )));
            }
            Err(error) => {
                let until_then = if task.server.has_stale_pin() {
                    "does not start"
                } else {
                    "is not locked"
                };
                let command = task.server.layer.lock_command(name);
                app.ui.warn(&format!(
                    "`{name}` {until_then} until you run `{command}`: {error:#}"
                ));
            }
        }
    }
    if let Some(task) = tasks.first() {
        task.options.ensure_allowed_are_in(&pins)?;
    }
    Ok(pins)
}

/// Lists what changes in a server's packages or tools. `--quiet` hides it unless a question follows.
pub fn show_changes(app: &App, server: &str, changes: &[String]) {
    if changes.is_empty() {
        return;
    }
    let text = format!("{server}:\n  {}", changes.join("\n  "));
    if app.ui.interactive {
        app.ui.list_problem(&text);
    } else {
        app.ui.say(&text);
    }
}

pub fn show_remarks(app: &App, remarks: &Remarks) {
    for warning in &remarks.warnings {
        app.ui.warn(warning);
    }
    for note in &remarks.notes {
        app.ui.note(note);
    }
}

/// Installs what the servers' pins have and the store lacks. Returns an error for each that fails.
pub fn install(app: &App, layers: &Layers, servers: Vec<Server>) -> Vec<anyhow::Error> {
    let outcomes = for_each(
        app,
        lock::to_install(layers, servers),
        |(server, _)| server.name(),
        |(server, whole), locker| {
            whole
                .and_then(|whole| lock::install(&server, whole.as_ref(), locker))
                .map_err(|error| error.context(format!("cannot install `{}`", server.name())))
        },
    );
    outcomes.into_iter().filter_map(Result::err).collect()
}

/// After an undo, a lock may name a tree that has been removed.
pub fn install_what_came_back(app: &App) -> Result<()> {
    let layers = app.layers()?;
    let servers = layers.catalog(View::PROJECT).map(|catalog| catalog.servers);
    for error in install(app, &layers, servers.unwrap_or_default()) {
        app.ui.warn(&with_hint(&error));
    }
    Ok(())
}

/// Removes the trees that have been unused for long. What stands in the way of that can wait.
pub fn sweep(app: &App) {
    if !app.options.dry_run
        && let Ok(layers) = app.layers()
    {
        let _ = lock::sweep(&layers, Removal::AfterGrace);
    }
}

/// Runs a command that lets go of servers, and then removes the trees that only those used.
pub fn releasing_trees<T>(app: &App, command: impl FnOnce() -> Result<T>) -> Result<T> {
    let before: HashSet<String> = lock::installed_and_named(&app.layers()?).unwrap_or_default();
    let outcome = command()?;
    if !before.is_empty() {
        match lock::remove_released(&app.layers()?, &before) {
            Ok(swept) => show_kept(app, &swept),
            Err(error) => app.ui.warn(&format!("no packages were removed: {error:#}")),
        }
    }
    Ok(outcome)
}

/// Says why some unused trees are still there.
pub fn show_kept(app: &App, swept: &Swept) {
    if swept.running > 0 {
        let servers = count(swept.running, "server is", "servers are");
        app.ui.note(&format!("{servers} still running from unused packages, which `mcpsmgr lock --prune` removes afterwards"));
    }
    for (dir, file) in &swept.with_data {
        app.ui.note(&format!(
            "A server has written `{}` among its packages, so they are kept. Save that, then delete `{}`",
            app.context.show_from_home(file),
            app.context.show_from_home(dir)
        ));
    }
}
