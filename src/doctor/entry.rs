//! Faults of one entry, and the launch that the agent would make of it.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use super::{Patient, Severity, Start};
use crate::agent::{self, Agent, Inherits, Launcher, Rendering, Scope, Target};
use crate::context::Context;
use crate::error::advise;
use crate::mcp::launch::Launch;
use crate::mcp::process::basic_environment;
use crate::server::{Config, Definition, credentials, template};
use crate::store::Secrets;
use crate::sync::{Held, World};

/// Parts of a path that only a shell's start-up files put on `PATH`.
const VERSION_MANAGERS: [&str; 10] = [
    "nvm", "fnm", "volta", "asdf", "mise", "pyenv", "nodenv", "conda", "rbenv", "sdkman",
];

pub fn check(world: World, secrets: &Secrets, target: Target, held: &Held, patient: &mut Patient) {
    let agent = target.agent;
    let Ok(config) = agent::decode(&held.entry, Some(agent)) else {
        return;
    };
    check_shape(target, held, &config, patient);
    if config.enabled == Some(false) && agent.options.off.is_some() {
        return;
    }
    // What the store would write anyway is the user's own, whoever wrote the file.
    let is_the_stored_one = || {
        let launcher = Launcher::new(world.context);
        let rendering = Rendering {
            context: world.context,
            launcher: &launcher,
            secrets,
            inline_secrets: false,
            guarded: false,
        };
        world
            .store
            .find(&held.name)
            .ok()
            .flatten()
            .and_then(|stored| rendering.render(&stored, target).ok())
            .is_some_and(|rendered| rendered.entry == held.entry)
    };
    patient.needs_consent = target.scope == Scope::Project && !held.intact && !is_the_stored_one();
    match start(world, secrets, agent, held, config, patient) {
        Ok(start) => patient.launch = Some(start),
        Err(error) => patient.fail(&error),
    }
}

fn check_shape(
    Target { agent, scope }: Target,
    held: &Held,
    config: &Config,
    patient: &mut Patient,
) {
    let rewrite = format!(
        "Adopt it with `mcpsmgr import`, then rewrite it with `mcpsmgr deploy --refresh -a {}`",
        agent.id
    );
    let mut fail = |cause: String| patient.note(Severity::Failure, cause, &rewrite);
    if held.obsolete {
        fail(format!("it stands where {} does not read it", agent.name));
    }
    let is_direct = agent::transport_of(&held.entry, Some(agent)) == Some(config.transport);
    let fixed = agent
        .remote(config.transport)
        .map(|shape| &shape.fixed)
        .or((!config.is_remote()).then_some(&agent.stdio.fixed));
    match fixed
        .filter(|_| is_direct)
        .map(|fixed| fixed.keys().find(|key| !held.entry.contains_key(*key)))
    {
        None if is_direct => fail(format!(
            "{} cannot reach a server over {}",
            agent.name,
            config.transport.name()
        )),
        Some(Some(key)) if agent.checks.needs_type => fail(format!(
            "it has no `{key}`, without which {} skips it",
            agent.name
        )),
        _ => {}
    }
    let variables = held
        .entry
        .get(&agent.stdio.env)
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    for (name, _) in
        variables.filter(|(_, value)| agent.checks.needs_string_variables && !value.is_string())
    {
        fail(format!(
            "the value of `{name}` is not a string, and {} rejects its whole file over that",
            agent.name
        ));
    }
    if agent.shared_project_file
        && scope == Scope::Project
        && is_direct
        && config.is_remote()
        && url::Url::parse(&config.url).is_err()
    {
        patient.note(Severity::Warning, "Kimi Code reads this file too, and loads no server at all over a URL that starts with a reference", &rewrite);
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

fn start(
    world: World,
    secrets: &Secrets,
    agent: &Agent,
    held: &Held,
    written: Config,
    patient: &mut Patient,
) -> Result<Start> {
    let (context, name) = (world.context, &held.name);
    let text = Value::Object(held.entry.clone()).to_string();
    let spelled = |variable: &str| {
        agent.variables.syntax.as_ref().is_some_and(|syntax| {
            syntax.starts_with("${NAME") || text.contains(&syntax.replace("NAME", variable))
        })
    };
    for (variable, _) in written.references() {
        if text.contains(&template::reference(variable))
            && !spelled(variable)
            && !agent
                .variables
                .builtins
                .iter()
                .any(|builtin| builtin == variable)
        {
            let cause = format!(
                "{} does not expand `${{{variable}}}`, so the server gets that very text",
                agent.name
            );
            return Err(advise(
                cause,
                "Adopt it with `mcpsmgr import`, then translate it with `mcpsmgr deploy --refresh`",
            ));
        }
    }
    let as_written = Definition::new(
        name.parse().or_else(|_| "entry".parse())?,
        "",
        written.clone(),
    );
    let unset = written
        .references()
        .into_iter()
        .find(|(variable, required)| {
            *required && context.var(variable).is_none() && !agent::BUILTINS.contains(variable)
        });
    let is_forwarder = agent::launched_server(&written).is_some() || agent::is_gateway(&written);
    let forwarded = |variable: &str| is_forwarder && written.env.contains_key(variable);
    if let Some((variable, _)) = unset.filter(|(variable, _)| !forwarded(variable)) {
        return Err(advise(
            format!("the variable `{variable}` is not set"),
            format!(
                "Export it before {} starts, or store it with `mcpsmgr secret set {name} {variable}`",
                agent.name
            ),
        ));
    }
    let present = written
        .references()
        .into_keys()
        .filter(|variable| forwarded(variable) && context.var(variable).is_none())
        .fold(written.clone(), |config, variable| config.without(variable));
    let mut launch = Launch::resolve(
        &Definition {
            variants: crate::server::Variants {
                default: present,
                ..Default::default()
            },
            ..as_written
        },
        None,
        &Secrets::default(),
        context,
    )?;
    launch.secrets.extend(secrets.values());
    if agent.stdio.cwd.is_none() {
        launch.config.cwd = None;
    }
    let inherited = inherited(agent, context);

    // The launcher's own faults are those of the server behind it, in the environment that it gets.
    let stored = world
        .store
        .find(
            agent::launched_server(&written)
                .filter(|_| {
                    !written.args.contains(&"--home".into())
                        || context.store != context.default_store()
                })
                .unwrap_or(name),
        )
        .ok()
        .flatten();
    let theirs = Context {
        variables: inherited
            .clone()
            .into_iter()
            .chain(launch.config.env.clone())
            .collect(),
        ..context.clone()
    };
    let mut launches = vec![launch.clone()];
    match stored {
        Some(stored) if is_forwarder => {
            launches.push(Launch::resolve(&stored, Some(&agent.id), secrets, &theirs)?)
        }
        // An agent without references lets the server inherit what it needs, so the entry does not show it.
        Some(stored) if held.recorded && !written.is_remote() => {
            drop(Launch::resolve(&stored, Some(&agent.id), secrets, context)?)
        }
        _ => {}
    }
    for local in launches.iter().filter(|launch| !launch.config.is_remote()) {
        let program = local
            .command(&theirs)?
            .get_program()
            .to_string_lossy()
            .into_owned();
        let is_bare =
            !local.config.command.contains(['/', '\\']) && !local.config.env.contains_key("PATH");
        if agent.checks.desktop
            && is_bare
            && VERSION_MANAGERS
                .iter()
                .any(|manager| program.contains(manager))
        {
            let cause = format!(
                "`{}` comes from a version manager, which {} does not see when started from the desktop",
                local.config.command, agent.name
            );
            patient.note(
                Severity::Warning,
                cause,
                format!(
                    "Use its full path, `{program}`, and put its directory in the server's `PATH` variable"
                ),
            );
        }
    }
    let mut inherited: Vec<_> = inherited.into_iter().collect();
    inherited.sort();
    Ok(Start {
        launch,
        written,
        inherited,
    })
}
