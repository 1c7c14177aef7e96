//! `mcpsmgr sync`.

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::json;

use crate::cli::apply::Apply;
use crate::cli::source_args::assignment;
use crate::cli::ui::{count, report};
use crate::cli::{App, Exit, locking, review};
use crate::deploy::quoted;
use crate::edit::Map;
use crate::error::advise;
use crate::ops::check::{self, Check};
use crate::ops::sync::{self, Missing, Pending, Sync};
use crate::packages::Installs;
use crate::project::{ListKind, Server};
use crate::source::bind::check_given;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcpsmgr sync -y\n  mcpsmgr sync --check")]
pub struct Args {
    /// Write nothing; print a diff and exit 1 if the agents' files differ
    #[arg(long)]
    check: bool,
    /// Give a secret that the file asks for; repeatable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    vars: Vec<(String, String)>,
    /// Rebuild the machine-wide files from the list in the store
    #[arg(short, long)]
    global: bool,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let kind = if args.global {
        ListKind::Machine
    } else {
        ListKind::Team
    };
    if args.check {
        return check(app, kind);
    }
    let pending = sync::pending(&app.layers()?, kind)?;
    review::confirm(app, kind.label(), &pending.unaccepted)?;
    let mut request = Sync {
        kind,
        versions: pending.versions.clone(),
        values: IndexMap::new(),
        confirmed: Vec::new(),
        tolerates_missing: app.options.dry_run || app.ui.interactive,
    };
    gather_secrets(
        app,
        &pending,
        &args.vars.iter().cloned().collect(),
        &mut request,
    )?;
    let mut applied = Apply::new(app, format!("sync{}", kind.flag())).execute(|workspace| {
        sync::sync(workspace, &request)?;
        sync::servers_to_install(workspace.layers, kind)
    })?;
    let mut servers = std::mem::take(&mut applied.outcome.value);
    if applied.outcome.was_refused {
        servers.clear();
    }
    let installs = Installs::new(&app.store);
    let mut missing = Vec::new();
    for server in servers
        .iter()
        .filter(|server| server.is_on(None) && !server.is_installed(&installs))
    {
        missing.push(server.name().to_owned());
    }
    applied.outcome.report.is_partial =
        !missing.is_empty() || servers.iter().any(Server::has_stale_pin);
    let exit = applied.report(Map::from_iter([("toInstall".to_owned(), json!(missing))]))?;
    if app.options.dry_run && !missing.is_empty() {
        app.ui
            .result(&format!("Would install {}", quoted(&missing)));
    }
    if app.options.dry_run || servers.is_empty() {
        return Ok(exit);
    }

    let failures = locking::install(app, &app.layers()?, servers);
    if failures.is_empty() && !missing.is_empty() {
        app.ui.result(&format!("Installed {}", quoted(&missing)));
    }
    for failure in &failures {
        app.ui.error(failure);
    }
    locking::sweep(app);
    Ok(Exit::unless(exit != Exit::Done || !failures.is_empty()))
}

/// Finds values for the list's secrets: in `--var`, and for those that are missing, at a prompt. An exported
/// one stays in the environment, unless the user wants it stored.
fn gather_secrets(
    app: &App,
    pending: &Pending,
    given: &IndexMap<String, String>,
    request: &mut Sync,
) -> Result<()> {
    check_given(
        given,
        pending.declared.iter().map(|(_, name)| name.as_str()),
    )?;
    for key @ (_, name) in &pending.declared {
        if let Some(value) = given.get(name).filter(|value| !value.is_empty()) {
            request.values.insert(key.clone(), value.clone());
        }
    }
    for Missing {
        key,
        is_stored_for_another,
    } in &pending.missing
    {
        let (server, name) = key;
        if request.values.contains_key(key) {
            continue;
        }
        if let Some(value) = app.context.var(name) {
            let question = format!(
                "`{name}` is exported, and a copy will not follow its changes. Store a copy for `{server}`?"
            );
            if app.ui.interactive && app.ui.confirm(&question, false)? {
                request.values.insert(key.clone(), value.to_owned());
            }
            continue;
        }
        if !app.ui.interactive {
            continue;
        }
        let question = format!(
            "The stored `{name}` was given for another command or host. Hand it to this `{server}`?"
        );
        if *is_stored_for_another && app.ui.confirm(&question, false)? {
            request.confirmed.push(key.clone());
            continue;
        }
        let value = app.ui.hidden(&format!("{name} for {server}"), true)?;
        if !value.is_empty() {
            request.values.insert(key.clone(), value);
        }
    }
    Ok(())
}

fn check(app: &App, kind: ListKind) -> Result<Exit> {
    let Check { report, problems } = check::check(&app.layers()?, app.agents()?, kind)?;
    if app.ui.json {
        let mut output = report::to_json(app, &report);
        output.insert("problems".into(), json!(problems));
        app.ui.print_json(&output);
    } else {
        let mask = report.mask();
        for change in &report.changes {
            app.ui.print_raw(&report::diff(app, change, &mask));
        }
    }
    for (change, _) in report.blocked() {
        app.ui.list_problem(&report::line(change));
    }
    for problem in &problems {
        app.ui.list_problem(&format!("  ! {problem}"));
    }
    report::show_notes(app, &report.notes);

    let list = kind.label();
    let hint = format!("Bring them in line with `mcpsmgr sync{}`", kind.flag());
    if !report.changes.is_empty() {
        return Err(advise(
            format!("the agents' files differ from {list}"),
            hint,
        ));
    }
    if !problems.is_empty() {
        let found = count(problems.len(), "problem", "problems");
        return Err(advise(
            format!("the check found {found}"),
            format!("Mend that, then run `mcpsmgr sync{}`", kind.flag()),
        ));
    }
    app.ui.say(&format!("The agents' files match {list}"));
    Ok(Exit::Done)
}
