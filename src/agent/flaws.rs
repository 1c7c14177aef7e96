//! What keeps an agent from using an entry as it is spelled, though we can tell what was meant.

use serde_json::Value;

use super::decode::{
    decode_wrapped, is_empty, is_other_agents_key, nesting_key, split_command, unwrap,
};
use super::{Agent, Scope, Target, encode};
use crate::context::Platform;
use crate::edit::Map;
use crate::model::{Config, Launch, identity};

pub struct Flaw {
    /// A clause about the entry.
    pub cause: String,
    /// The server does not start, or does not get what the entry says.
    pub is_fatal: bool,
}

/// Rewriting the entry from its definition mends each of these.
pub fn flaws(target: Target, entry: &Map, platform: Platform) -> Vec<Flaw> {
    let agent = target.agent;
    let Ok(config) = decode_wrapped(entry, Some(agent)) else {
        return Vec::new();
    };
    let mut fatal = misspellings(agent, entry, &config);
    fatal.extend(wrong_shape(agent, entry, &config.launch));
    fatal.extend(wrong_wrapper(agent, &config.launch, platform));
    let fatal = fatal.into_iter().map(|cause| Flaw {
        cause,
        is_fatal: true,
    });
    let minor = nuisances(target, entry, &config.launch).into_iter();
    fatal
        .chain(minor.map(|cause| Flaw {
            cause,
            is_fatal: false,
        }))
        .collect()
}

fn misspellings(agent: &Agent, entry: &Map, config: &Config) -> Vec<String> {
    let name = &agent.name;
    let transport = config.launch.transport();
    let fixed = match (&config.launch, agent.remote(transport)) {
        (Launch::Local(_), _) => &agent.stdio.fixed,
        (Launch::Remote(_), Some(shape)) => &shape.fixed,
        (Launch::Remote(_), None) => {
            return vec![format!(
                "{name} cannot reach a server over {}",
                transport.name()
            )];
        }
    };
    let mut causes = Vec::new();
    if agent.checks.needs_type
        && let Some(key) = fixed.keys().find(|key| !entry.contains_key(*key))
    {
        causes.push(format!("it has no `{key}`, without which {name} skips it"));
    }
    for (key, value) in entry {
        if is_other_agents_key(key, agent)
            && !is_empty(value)
            && !value.is_null()
            && !config.options.native.contains_key(key)
        {
            causes.push(format!("it has `{key}`, which {name} does not read"));
        }
    }
    if agent.checks.needs_string_variables
        && let Some(Value::Object(variables)) = entry.get(&agent.stdio.env)
    {
        for (variable, _) in variables.iter().filter(|(_, value)| !value.is_string()) {
            causes.push(format!("the value of `{variable}` is not a string, and {name} rejects its whole file over that"));
        }
    }
    causes
}

fn wrong_shape(agent: &Agent, entry: &Map, launch: &Launch) -> Option<String> {
    let name = &agent.name;
    if let Some(key) = nesting_key(entry).filter(|key| agent.nests_under.as_deref() != Some(key)) {
        return Some(format!(
            "its launch is nested under `{key}`, where {name} does not look"
        ));
    }
    let shape = &agent.stdio;
    if launch.is_remote() || shape.splits_command {
        return None;
    }
    if entry.get(&shape.args).is_some_and(Value::is_string) {
        return Some(format!(
            "its `{}` is one string, and {name} needs a list",
            shape.args
        ));
    }
    let has_arguments = match entry.get(&shape.command)? {
        Value::String(line) => split_command(line).len() > 1,
        other => other.is_array() && shape.args != shape.command,
    };
    has_arguments.then(|| {
        format!(
            "its `{}` has the arguments too, and {name} takes that for one program",
            shape.command
        )
    })
}

fn wrong_wrapper(agent: &Agent, launch: &Launch, platform: Platform) -> Option<String> {
    let program = identity::program(&launch.as_local()?.command);
    let is_wrapped = || unwrap(launch.clone()) != *launch;
    match platform {
        Platform::Windows if program == "env" && is_wrapped() => {
            Some("it starts `env`, which Windows does not have".into())
        }
        Platform::Windows if encode::needs_windows_shell(agent, &program) => Some(format!(
            "on Windows, {} cannot start `{program}` without `cmd /c`",
            agent.name
        )),
        Platform::Linux | Platform::Macos if program == "cmd" && is_wrapped() => {
            Some("it starts `cmd`, which only Windows has".into())
        }
        _ => None,
    }
}

fn nuisances(Target { agent, scope }: Target, entry: &Map, launch: &Launch) -> Vec<String> {
    let mut causes = Vec::new();
    if agent.checks.warns_of_unknown_keys && entry.contains_key("type") {
        causes.push(format!(
            "it has `type`, which {} warns of at each start",
            agent.name
        ));
    }
    if agent.shared_project_file
        && scope == Scope::Project
        && launch
            .as_remote()
            .is_some_and(|remote| url::Url::parse(&remote.url).is_err())
    {
        causes.push("Kimi Code reads this file too, and loads no server at all over a URL that starts with a reference".into());
    }
    if launch.effective().args() != launch.args() && !unwrap(launch.clone()).is_remote() {
        causes.push(format!(
            "an argument refers to one of the entry's own variables, which {} does not fill in",
            agent.name
        ));
    }
    causes
}
