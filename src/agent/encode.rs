//! Spelling one launch in an agent's own keys and variable syntax.

use anyhow::Result;
use serde_json::Value;

use super::descriptor::{Inherits, Remote, Timeout};
use super::{Agent, Scope, Target};
use crate::context::Platform;
use crate::edit::{self, Map};
use crate::server::template::{self, Piece};
use crate::server::{Config, identity};

/// Node installs these as batch files on Windows.
const BATCH_FILES: [&str; 5] = ["npx", "npm", "pnpm", "pnpx", "yarn"];
/// Names that editors define themselves, and that the launcher defines for every other agent.
pub const BUILTINS: [&str; 4] = [
    "userHome",
    "workspaceFolder",
    "workspaceFolderBasename",
    "pathSeparator",
];

/// The keys that say how to reach the server, or `None` when the agent cannot express it.
pub fn launch(target: Target, config: &Config, platform: Platform) -> Option<Map> {
    match target.agent.remote(config.transport) {
        Some(shape) => remote(target, shape, config),
        None if config.is_remote() => None,
        None => local(target.agent, config, platform),
    }
}

fn local(agent: &Agent, config: &Config, platform: Platform) -> Option<Map> {
    let (shape, variables) = (&agent.stdio, &agent.variables);
    let line = std::iter::once(&config.command).chain(&config.args);
    let mut words: Vec<String> = line
        .map(|word| spell_in_line(agent, word))
        .collect::<Option<_>>()?;
    if platform == Platform::Windows
        && agent.windows_shell
        && BATCH_FILES.contains(&identity::program(&config.command).as_str())
    {
        // `cmd` would read these characters, or a variable's value, as its own syntax.
        let is_text = |word: &String| !word.contains(['&', '|', '<', '>', '^', '%', '"', '$']);
        words.iter().all(is_text).then_some(())?;
        words.splice(..0, ["cmd".into(), "/c".into()]);
    }

    let mut entry = shape.fixed.clone();
    if shape.args != shape.command {
        entry.insert(shape.command.clone(), words.remove(0).into());
    }
    // Written even when empty, or an agent that merges layers would take the other layer's.
    entry.insert(shape.args.clone(), words.into());

    let (mut env, mut forwarded) = (Map::new(), Vec::new());
    for (name, value) in &config.env {
        let passes_through =
            variables.syntax.is_none() && template::sole_reference(value) == Some(name);
        if variables
            .drops
            .iter()
            .any(|prefix| name.starts_with(prefix))
        {
            return None;
        } else if passes_through && variables.forward.is_some() {
            forwarded.push(name.as_str());
        } else if !(passes_through && variables.inherits == Inherits::All) {
            env.insert(name.clone(), spell(agent, value)?.into());
        }
    }
    if !env.is_empty() {
        entry.insert(shape.env.clone(), env.into());
    }
    if !forwarded.is_empty() {
        entry.insert(variables.forward.clone()?, forwarded.into());
    }
    if let Some(cwd) = &config.cwd {
        entry.insert(shape.cwd.clone()?, spell_in_line(agent, cwd)?.into());
    }
    Some(entry)
}

fn remote(Target { agent, scope }: Target, shape: &Remote, config: &Config) -> Option<Map> {
    let url = spell_in_line(agent, &config.url)?;
    if agent.shared_project_file && scope == Scope::Project {
        url::Url::parse(&url).ok()?;
    }
    let mut entry = shape.fixed.clone();
    entry.insert(shape.url.clone(), url.into());

    let (mut headers, mut from_variables, mut bearer) = (Map::new(), Map::new(), None);
    for (name, value) in &config.headers {
        let token = value
            .strip_prefix("Bearer ")
            .filter(|_| name.eq_ignore_ascii_case("authorization"));
        if let Some(pair) = shape
            .bearer_variable
            .as_ref()
            .zip(token.and_then(template::sole_reference))
        {
            bearer = Some(pair);
        } else if let Some(variable) =
            template::sole_reference(value).filter(|_| shape.header_variables.is_some())
        {
            from_variables.insert(name.clone(), variable.into());
        } else if shape.refuses_authorization && name.eq_ignore_ascii_case("authorization") {
            return None;
        } else {
            headers.insert(name.clone(), spell(agent, value)?.into());
        }
    }
    if !headers.is_empty() {
        entry.insert(shape.headers.clone(), headers.into());
    }
    if !from_variables.is_empty() {
        entry.insert(shape.header_variables.clone()?, from_variables.into());
    }
    entry.extend(bearer.map(|(key, variable)| (key.clone(), variable.into())));
    Some(entry)
}

/// [`spell`] for a command, an argument, a directory or a URL.
fn spell_in_line(agent: &Agent, text: &str) -> Option<String> {
    spell(agent, text)
        .filter(|_| !agent.variables.values_only || template::references(text).next().is_none())
}

/// A template in the agent's syntax, or `None` when it has none for it or would expand part of the text.
pub fn spell(agent: &Agent, text: &str) -> Option<String> {
    let variables = &agent.variables;
    let expands = |text: &str| match &variables.syntax {
        Some(_) if variables.bare => text.contains('$'),
        Some(syntax) if syntax.starts_with('{') => {
            text.contains("{env:") || text.contains("{file:")
        }
        Some(_) => text.contains("${") || text.ends_with('$'),
        None => false,
    };
    let is_reserved = |text: &str| {
        variables.reserved.iter().any(|mark| {
            mark.strip_prefix('^')
                .map_or(text.contains(mark), |start| text.starts_with(start))
        })
    };
    let piece = |piece| match piece {
        Piece::Text(text) => (!expands(&text) && !is_reserved(&text)).then_some(text),
        Piece::Reference {
            name,
            default: None,
        } if BUILTINS.contains(&name) => variables
            .builtins
            .iter()
            .any(|builtin| builtin == name)
            .then(|| template::reference(name)),
        Piece::Reference { name, .. }
            if variables.uppercase_only && name != name.to_ascii_uppercase() =>
        {
            None
        }
        Piece::Reference {
            name,
            default: None,
        } => Some(variables.syntax.as_ref()?.replace("NAME", name)),
        Piece::Reference {
            name,
            default: Some(default),
        } => variables
            .defaults
            .then(|| format!("${{{name}:-{default}}}")),
    };
    template::pieces(text).into_iter().map(piece).collect()
}

/// Adds the optional settings to `entry`, and returns those that the agent has no key for.
pub fn options(
    agent: &Agent,
    name: &str,
    config: &Config,
    entry: &mut Map,
) -> Result<Vec<&'static str>> {
    let keys = &agent.options;
    let mut unsupported = Vec::new();
    let timeout = |key: &Option<Timeout>, ms: Option<u64>| {
        let in_unit = |ms: u64| {
            Value::from(ms.div_ceil(key.as_ref().map_or(1, |key| key.unit.milliseconds())))
        };
        (key.as_ref().map(|key| key.key.clone()), ms.map(in_unit))
    };
    for (setting, (key, value)) in [
        (
            "startupTimeoutMs",
            timeout(&keys.startup_timeout, config.startup_timeout_ms),
        ),
        (
            "toolTimeoutMs",
            timeout(&keys.tool_timeout, config.tool_timeout_ms),
        ),
        (
            "includeTools",
            (
                keys.include_tools.clone(),
                config.include_tools.clone().map(Value::from),
            ),
        ),
        (
            "excludeTools",
            (
                keys.exclude_tools.clone(),
                config.exclude_tools.clone().map(Value::from),
            ),
        ),
    ] {
        match (key, value) {
            (Some(key), value @ Some(_)) => edit::put(entry, &key, value)?,
            (None, Some(_)) => unsupported.push(setting),
            (_, None) => {}
        }
    }
    match (&keys.off, config.enabled) {
        (Some(off), Some(false)) => entry.extend(off.clone()),
        (None, Some(false)) => unsupported.push("enabled: false"),
        _ => {}
    }
    entry.extend(agent.name_key.iter().map(|key| (key.clone(), name.into())));
    entry.extend(config.native.clone());
    Ok(unsupported)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::agent::Agents;

    #[test]
    fn on_windows_npx_gets_a_shell_only_where_needed_and_only_for_plain_arguments() {
        let agents = Agents::built_in();
        let entry = |id, arg, platform| {
            launch(
                agents.get(id).unwrap().target(false),
                &Config::stdio("npx", [arg]),
                platform,
            )
            .map(Value::Object)
        };
        assert_eq!(
            entry("claude-code", "a", Platform::Windows),
            Some(json!({"command": "cmd", "args": ["/c", "npx", "a"]}))
        );
        assert_eq!(
            entry("claude-code", "a", Platform::Linux),
            entry("codex", "a", Platform::Windows)
        );
        assert_eq!(entry("claude-code", "a&calc", Platform::Windows), None);
    }
}
