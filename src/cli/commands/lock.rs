//! `mcpsmgr lock`.

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexSet;
use serde_json::json;

use crate::cli::apply::Apply;
use crate::cli::ui::count;
use crate::cli::{App, Exit, locking};
use crate::context::Purpose;
use crate::error::advise;
use crate::ops::lock::{self, LockOptions, NewPin, Task};
use crate::packages::Removal;
use crate::project::View;

#[derive(clap::Args)]
#[command(
    after_help = "A server that is locked already keeps its packages; `update` takes newer ones.
With --force it is installed again, and pinned even if it does not start.

Examples:
  mcpsmgr lock
  mcpsmgr lock playwright@0.0.41
  mcpsmgr lock sqlite --allow-scripts better-sqlite3"
)]
pub struct Args {
    /// Servers, each with a version if you want one [default: this project's; outside one, all]
    #[arg(value_name = "NAME[@VERSION]")]
    names: Vec<String>,
    /// Let this package run its install scripts, or be built; repeatable
    #[arg(
        long,
        value_name = "PACKAGE",
        value_delimiter = ',',
        requires = "names"
    )]
    allow_scripts: Vec<String>,
    /// Unlock the servers, so that they start through npx or uvx again
    #[arg(long, requires = "names", conflicts_with = "allow_scripts")]
    remove: bool,
    /// Remove the installed packages that no lock names, which otherwise stay for 14 days
    #[arg(long, conflicts_with = "names")]
    prune: bool,
    /// Lock the stored servers, even where this project has its own
    #[arg(short, long)]
    global: bool,
    /// Let a server that is not set up here load code from the project
    #[arg(long)]
    trust: bool,
    /// How long to wait for each server to start [default: 60]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
}

impl Args {
    fn view(&self) -> View {
        if self.global {
            View::MACHINE
        } else {
            View::PROJECT
        }
    }

    fn summary(&self) -> String {
        let mut words = vec!["lock"];
        if self.remove {
            words.push("--remove");
        }
        words.extend(self.names.iter().map(String::as_str));
        words.join(" ")
    }
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    if args.prune {
        prune(app)
    } else if args.remove {
        locking::releasing_trees(app, || unlock(app, args))
    } else {
        pin(app, args)
    }
}

fn pin(app: &App, args: &Args) -> Result<Exit> {
    let layers = app.layers()?;
    let mut options = LockOptions {
        allow_scripts: args.allow_scripts.iter().cloned().collect(),
        is_forced: app.options.force,
        start_time: args.timeout.map(Duration::from_secs),
        ..LockOptions::default()
    };
    let names = options.take_versions(&args.names);
    let servers = lock::select(&layers, app.agents()?, &names, args.view())?;
    if servers.is_empty() {
        return Err(advise(
            "there is no server to lock",
            "Add one with `mcpsmgr add SOURCE --lock`, or take in those that the agents have with `mcpsmgr import`",
        ));
    }

    let mut failures = Vec::new();
    let mut tasks = Vec::new();
    for server in servers {
        match Task::new(&layers, server, &options) {
            Ok(task) => tasks.push(task),
            Err(error) => failures.push(error),
        }
    }
    let guarded = app.guarding_against_project(Purpose::Listing, args.trust)?;
    let mut pins = Vec::new();
    for (task, outcome) in tasks.iter().zip(locking::lock_all(&guarded, tasks.clone())) {
        match outcome {
            Ok(pin) => pins.push(pin),
            Err(error) => {
                failures.push(error.context(format!("cannot lock `{}`", task.server.name())))
            }
        }
    }
    if failures.is_empty() {
        options.ensure_allowed_are_in(&pins)?;
    }

    let exit = commit(app, args, pins, &failures)?;
    locking::sweep(app);
    Ok(exit)
}

fn unlock(app: &App, args: &Args) -> Result<Exit> {
    let layers = app.layers()?;
    let servers = layers.select_all(&args.names, args.view())?;
    let mut pins = Vec::new();
    for server in &servers {
        let name = server.name();
        let Some(pinned) = &server.pin else {
            app.ui.note(&format!("`{name}` is not locked"));
            continue;
        };
        // A local version that follows another's pin has a copy of that too.
        for layer in IndexSet::from([pinned.layer.pin_holder(), server.layer.pin_holder()]) {
            pins.push(NewPin {
                name: name.to_owned(),
                layer,
                pin: None,
                replaces: layers.own_pin(name, layer)?.cloned(),
            });
        }
    }
    let exit = commit(app, args, pins, &[])?;
    for server in app.layers()?.select_all(&args.names, args.view())? {
        if let Some(pinned) = server.pin.as_ref().filter(|_| !app.options.dry_run) {
            app.ui.note(&format!(
                "Your `{}` now follows the pin that it has in {}; the same command removes that too",
                server.name(),
                pinned.layer.describe()
            ));
        }
    }
    Ok(exit)
}

/// Writes the pins and the entries that follow them. The servers that could not be locked stop no other.
fn commit(app: &App, args: &Args, pins: Vec<NewPin>, failures: &[anyhow::Error]) -> Result<Exit> {
    let mut exit = Exit::Done;
    if !pins.is_empty() || app.ui.json {
        let failed: Vec<String> = failures.iter().map(|error| format!("{error:#}")).collect();
        let extra = [("failures".to_owned(), json!(failed))]
            .into_iter()
            .collect();
        let mut applied = Apply::new(app, args.summary())
            .with_pins(pins.clone())
            .execute(|workspace| lock::follow(workspace, &pins))?;
        applied.outcome.report.is_partial = !failures.is_empty() || app.options.force;
        exit = applied.report(extra)?;
    }
    for failure in failures {
        app.ui.error(failure);
    }
    Ok(Exit::unless(exit != Exit::Done || !failures.is_empty()))
}

fn prune(app: &App) -> Result<Exit> {
    let layers = app.layers()?;
    let (verb, number) = if app.options.dry_run {
        ("Would remove", lock::unused_trees(&layers)?.len())
    } else {
        let swept = lock::sweep(&layers, Removal::Now)?;
        locking::show_kept(app, &swept);
        ("Removed", swept.removed)
    };
    if app.ui.json {
        app.ui
            .print_json(&json!({"dryRun": app.options.dry_run, "removed": number}));
    }
    let trees = count(number, "unused tree", "unused trees");
    app.ui.result(&format!("{verb} {trees} of packages"));
    Ok(Exit::Done)
}
