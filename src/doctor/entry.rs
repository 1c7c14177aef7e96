//! Faults of one entry, and the launch that the agent would make of it.

use std::collections::HashMap;

use anyhow::Result;

use super::{Check, Severity, Start};
use crate::agent::{self, Agent, Inherits, Scope, Target};
use crate::context::Context;
use crate::deploy::Entry;
use crate::error::advise;
use crate::mcp::environment;
use crate::mcp::launch::{EAGER_VARIABLE, ResolvedLaunch};
use crate::model::template::BUILTINS;
use crate::model::{Config, Definition, Launch, Provenance, credentials};

use crate::project::{Layers, Server, View};

/// Parts of a path that only a shell's start-up files put on `PATH`.
const VERSION_MANAGERS: [&str; 10] = [
    "nvm", "fnm", "volta", "asdf", "mise", "pyenv", "nodenv", "conda", "rbenv", "sdkman",
];

/// `is_trusted` says that the entry is exactly what we would write.
pub fn check(layers: &Layers, target: Target, entry: &Entry, is_trusted: bool, check: &mut Check) {
    let agent = target.agent;
    let Ok(config) = agent::decode(&entry.fields, Some(agent)) else {
        return;
    };
    check_shape(layers, target, entry, check);
    if config.options.enabled == Some(false) || entry.bar.is_some() {
        return;
    }
    if let Some(text) = own_reference_in(agent, &config.launch) {
        let cause = format!(
            "it was not started, since only {} can answer `{text}`",
            agent.name
        );
        check.note(
            Severity::Warning,
            cause,
            format!("Try it in {}", agent.name),
        );
        return;
    }
    // What we would write anyway is the user's own, whoever wrote the file.
    check.needs_consent = target.scope == Scope::Project && !entry.is_intact && !is_trusted;
    match start(layers, target, entry, config, check) {
        Ok(start) => check.start = Some(start),
        Err(error) => check.fail(&error),
    }
}

fn check_shape(layers: &Layers, target: Target, entry: &Entry, check: &mut Check) {
    let agent = target.agent;
    let flag = target.scope.flag();
    let rewrite = if entry.is_recorded {
        format!(
            "Rewrite it with `mcpsmgr deploy {} -a {}{flag}`",
            entry.name, agent.id
        )
    } else {
        "Adopt it with `mcpsmgr import`, then rewrite it with `mcpsmgr deploy NAME`".to_owned()
    };
    if entry.is_obsolete {
        check.note(
            Severity::Failure,
            format!("it stands where {} does not read it", agent.name),
            &rewrite,
        );
    }
    for flaw in agent::flaws(target, &entry.fields, layers.context.platform) {
        let severity = if flaw.is_fatal {
            Severity::Failure
        } else {
            Severity::Warning
        };
        check.note(severity, flaw.cause, &rewrite);
    }
    if let Some(bar) = entry.bar.as_ref().filter(|bar| !bar.is_deliberate) {
        check.note(Severity::Failure, &bar.cause, &bar.fix);
    }
}

/// What the agent hands a server of its own environment.
fn inherited(agent: &Agent, context: &Context) -> HashMap<String, String> {
    let all = context.variables.iter();
    let kept: Vec<_> = match agent.variables.inherits {
        Inherits::All | Inherits::Unknown => all.collect(),
        Inherits::Public => all
            .filter(|(name, _)| !credentials::is_secret_name(name))
            .collect(),
        Inherits::None => environment::basic(context).collect(),
    };
    kept.into_iter()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// The first reference in a launch that only the agent can answer.
fn own_reference_in(agent: &Agent, launch: &Launch) -> Option<String> {
    launch
        .to_plain()
        .strings()
        .into_iter()
        .find_map(|(_, text)| Some(text[agent::find_own_reference(agent, text, true)?].to_owned()))
}

/// Fails on a reference that the agent hands on as text.
fn ensure_expanded(agent: &Agent, launch: &Launch) -> Result<()> {
    let Some(text) = agent::unexpanded_reference(launch) else {
        return Ok(());
    };
    let hint = match &agent.variables.syntax {
        Some(syntax) => format!(
            "Write a variable as `{syntax}` there, or give the server its value with `mcpsmgr edit`"
        ),
        None => "Take it in with `mcpsmgr import`, then make that a reference with `mcpsmgr edit`"
            .to_owned(),
    };
    Err(advise(
        format!(
            "{} does not expand `{text}`, so the server gets that very text",
            agent.name
        ),
        hint,
    ))
}

/// The launch without the variables that it only forwards to mcpsmgr and that are not set. Fails on any
/// other variable that is not set.
fn with_set_variables(
    agent: &Agent,
    name: &str,
    written: &Launch,
    layers: &Layers,
) -> Result<Launch> {
    let context = &layers.context;
    let starts_mcpsmgr = agent::launched_server(written).is_some() || agent::is_gateway(written);
    let mut launch = written.clone();
    for (variable, is_required) in written.references() {
        if context.var(variable).is_some() || BUILTINS.contains(&variable) {
            continue;
        }
        if starts_mcpsmgr && written.settings().contains_key(variable) {
            launch = launch.without(variable);
        } else if is_required {
            let mut hint = format!("Export it before {} starts", agent.name);
            // A portable entry reads the environment even when a value is stored.
            let is_stored = matches!(layers.find(name, View::PROJECT), Ok(Some(server)) if server.secrets.contains_key(variable));
            if !is_stored {
                hint += &format!(", or store it with `mcpsmgr secret set {name} {variable}`");
            }
            return Err(advise(
                format!("the variable `{variable}` is not set"),
                hint,
            ));
        }
    }
    Ok(launch)
}

fn start(
    layers: &Layers,
    target: Target,
    entry: &Entry,
    config: Config,
    check: &mut Check,
) -> Result<Start> {
    let agent = target.agent;
    let context = &layers.context;
    let written = config.launch.clone();
    ensure_expanded(agent, &written)?;
    let launch = with_set_variables(agent, &entry.name, &written, layers)?;
    let name = entry.name.parse().or_else(|_| "entry".parse())?;
    let as_written = Server::standalone(
        Definition::new(name, Provenance::Unstated, config.with_launch(launch)),
        &layers.store,
    );
    let mut theirs = context.clone();
    if check.needs_consent {
        // It is started only if the user vouches for it.
        theirs.quarantine = None;
    }
    let mut resolved = ResolvedLaunch::resolve(&as_written, None, &theirs)?;
    if agent::is_gateway(&written) {
        resolved.secrets.extend(layers.values_to_mask());
    }

    let inherited = inherited(agent, context);
    theirs.variables = inherited.clone();
    if let Launch::Local(local) = &resolved.launch {
        theirs.variables.extend(local.env.clone());
    }
    check_program(agent, &resolved, &theirs, check)?;
    let is_from_this_store =
        agent::named_store(&written).is_none_or(|store| store == context.store);
    let view = match target.scope {
        Scope::Global
            if written
                .as_local()
                .is_some_and(|local| local.has_arg("--global") || local.has_arg("--stored")) =>
        {
            View::MACHINE
        }
        _ => View::PROJECT,
    };
    match agent::launched_server(&written) {
        // The launcher's own faults are those of the server behind it, in the environment that it gets.
        Some(launched) if is_from_this_store => {
            let server = layers.find(launched, view).ok().flatten();
            if let Some(server) =
                server.filter(|server| server.is_accepted || target.scope != Scope::Global)
            {
                let behind = ResolvedLaunch::resolve(&server, Some(&agent.id), &theirs)?;
                check_program(agent, &behind, &theirs, check)?;
                resolved.secrets.extend(behind.secrets);
            }
        }
        // An agent without references lets the server inherit what it needs, so the entry does not show it.
        None if entry.is_recorded && !written.is_remote() => {
            if let Ok(Some(server)) = layers.find(&entry.name, View::of(target.scope))
                && server.is_accepted
            {
                ResolvedLaunch::resolve(&server, Some(&agent.id), context)?;
            }
        }
        _ => {}
    }
    // An entry with inline secrets has these, under names that may not give them away.
    if let Ok(Some(server)) = layers.find(&entry.name, view) {
        resolved.secrets.extend(server.stored_values());
    }
    let mut inherited: Vec<_> = inherited.into_iter().collect();
    if agent::launched_server(&written).is_some() {
        // Otherwise the launcher would answer for a locked server that cannot start.
        inherited.push((EAGER_VARIABLE.to_owned(), "1".to_owned()));
    }
    inherited.sort();
    Ok(Start {
        resolved,
        written,
        inherited,
    })
}

/// Fails if a local launch's command is not found, and warns if a desktop app would not find it.
fn check_program(
    agent: &Agent,
    resolved: &ResolvedLaunch,
    context: &Context,
    check: &mut Check,
) -> Result<()> {
    let Launch::Local(local) = &resolved.launch else {
        return Ok(());
    };
    let program = resolved
        .command(context, None)?
        .get_program()
        .to_string_lossy()
        .into_owned();
    let is_bare = resolved.locked.is_none()
        && !local.command.contains(['/', '\\'])
        && !local.env.contains_key("PATH");
    if agent.checks.desktop
        && is_bare
        && VERSION_MANAGERS
            .iter()
            .any(|manager| program.contains(manager))
    {
        check.note(
            Severity::Warning,
            format!("`{}` comes from a version manager, which {} does not see when started from the desktop", local.command, agent.name),
            format!("Use its full path, `{program}`, and put its directory in the server's `PATH` variable"),
        );
    }
    Ok(())
}
