//! Faults of one entry, and the launch that the agent would make of it.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use super::{Check, Severity, Start};
use crate::agent::{self, Agent, Inherits, Scope, Target};
use crate::context::Context;
use crate::deploy::Entry;
use crate::error::advise;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::process::basic_environment;
use crate::model::template::{self, BUILTINS};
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
    check_shape(target, entry, &config.launch, check);
    if config.options.enabled == Some(false) && agent.options.off.is_some() {
        return;
    }
    // What we would write anyway is the user's own, whoever wrote the file.
    check.needs_consent = target.scope == Scope::Project && !entry.is_intact && !is_trusted;
    match start(layers, target, entry, config, check) {
        Ok(start) => check.start = Some(start),
        Err(error) => check.fail(&error),
    }
}

fn check_shape(Target { agent, scope }: Target, entry: &Entry, launch: &Launch, check: &mut Check) {
    let mut causes = Vec::new();
    if entry.is_obsolete {
        causes.push(format!("it stands where {} does not read it", agent.name));
    }
    let transport = launch.transport();
    let is_direct = agent::transport_of(&entry.fields, Some(agent)) == Some(transport);
    let fixed = match launch {
        Launch::Local(_) => Some(&agent.stdio.fixed),
        Launch::Remote(_) => agent.remote(transport).map(|shape| &shape.fixed),
    };
    if is_direct && fixed.is_none() {
        causes.push(format!(
            "{} cannot reach a server over {}",
            agent.name,
            transport.name()
        ));
    }
    let missing_key =
        fixed.and_then(|fixed| fixed.keys().find(|key| !entry.fields.contains_key(*key)));
    if let (Some(key), true) = (missing_key, is_direct && agent.checks.needs_type) {
        causes.push(format!(
            "it has no `{key}`, without which {} skips it",
            agent.name
        ));
    }
    if agent.checks.needs_string_variables
        && let Some(Value::Object(variables)) = entry.fields.get(&agent.stdio.env)
    {
        for (name, _) in variables.iter().filter(|(_, value)| !value.is_string()) {
            causes.push(format!(
                "the value of `{name}` is not a string, and {} rejects its whole file over that",
                agent.name
            ));
        }
    }
    let rewrite = format!(
        "Adopt it with `mcpsmgr import`, then rewrite it with `mcpsmgr deploy --refresh -a {}`",
        agent.id
    );
    for cause in causes {
        check.note(Severity::Failure, cause, &rewrite);
    }
    let has_odd_url = launch
        .as_remote()
        .is_some_and(|remote| url::Url::parse(&remote.url).is_err());
    if agent.shared_project_file && scope == Scope::Project && is_direct && has_odd_url {
        let cause = "Kimi Code reads this file too, and loads no server at all over a URL that starts with a reference";
        check.note(Severity::Warning, cause, &rewrite);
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
        Inherits::None => basic_environment(context).collect(),
    };
    kept.into_iter()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Fails on a reference that the agent hands on as text.
fn ensure_expanded(agent: &Agent, entry: &Entry, launch: &Launch) -> Result<()> {
    let text = Value::Object(entry.fields.clone()).to_string();
    for variable in launch.references().into_keys() {
        let is_in_own_syntax = agent.variables.syntax.as_ref().is_some_and(|syntax| {
            syntax.starts_with("${NAME") || text.contains(&syntax.replace("NAME", variable))
        });
        let is_builtin = agent
            .variables
            .builtins
            .iter()
            .any(|builtin| builtin == variable);
        if text.contains(&template::reference(variable)) && !is_in_own_syntax && !is_builtin {
            return Err(advise(
                format!(
                    "{} does not expand `${{{variable}}}`, so the server gets that very text",
                    agent.name
                ),
                "Adopt it with `mcpsmgr import`, then translate it with `mcpsmgr deploy --refresh`",
            ));
        }
    }
    Ok(())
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
    ensure_expanded(agent, entry, &written)?;
    let mut launch = with_set_variables(agent, &entry.name, &written, layers)?;
    if let (Launch::Local(local), None) = (&mut launch, &agent.stdio.cwd) {
        local.cwd = None;
    }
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
                .is_some_and(|local| local.has_arg("--global")) =>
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
        .command(context)?
        .get_program()
        .to_string_lossy()
        .into_owned();
    let is_bare = !local.command.contains(['/', '\\']) && !local.env.contains_key("PATH");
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
