//! Spelling one launch in an agent's own keys and variable syntax.

use anyhow::Result;
use serde_json::Value;

use super::descriptor::{Inherits, Remote, Timeout};
use super::references::{Position, Speller};
use super::{Agent, Scope, Target};
use crate::context::Platform;
use crate::edit::{self, Map};
use crate::model::{Launch, LocalLaunch, Options, OwnReferences, RemoteLaunch, identity, template};

/// Node installs these as batch files on Windows.
const BATCH_FILES: [&str; 5] = ["npx", "npm", "pnpm", "pnpx", "yarn"];

/// The keys that say how to reach the server, or `None` when the agent cannot express it. `own` are the
/// references that the agent answers itself.
pub fn launch(
    target: Target,
    launch: &Launch,
    own: &OwnReferences,
    platform: Platform,
) -> Option<Map> {
    let speller = Speller {
        agent: target.agent,
        own,
    };
    match launch {
        Launch::Local(launch) => local(speller, launch, platform),
        Launch::Remote(launch) => {
            let shape = target.agent.remote(launch.protocol.transport())?;
            remote(speller, target.scope, shape, launch)
        }
    }
}

fn local(speller: Speller, launch: &LocalLaunch, platform: Platform) -> Option<Map> {
    let agent = speller.agent;
    let shape = &agent.stdio;
    let variables = &agent.variables;
    let line = std::iter::once(&launch.command).chain(&launch.args);
    let mut words: Vec<String> = line
        .map(|word| speller.spell(word, Position::Line))
        .collect::<Option<_>>()?;
    if platform == Platform::Windows
        && needs_windows_shell(agent, &identity::program(&launch.command))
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

    let mut env = Map::new();
    let mut forwarded = Vec::new();
    for (name, value) in &launch.env {
        let passes_through = variables.syntax.is_none()
            && template::sole_reference(value) == Some(name)
            && !speller.own.contains_key(name);
        if variables
            .drops
            .iter()
            .any(|prefix| name.starts_with(prefix))
        {
            return None;
        } else if passes_through && variables.forward.is_some() {
            forwarded.push(name.as_str());
        } else if !(passes_through && variables.inherits == Inherits::All) {
            env.insert(name.clone(), speller.spell(value, Position::Value)?.into());
        }
    }
    if !env.is_empty() {
        entry.insert(shape.env.clone(), env.into());
    }
    if !forwarded.is_empty() {
        entry.insert(variables.forward.clone()?, forwarded.into());
    }
    if let Some(path) = &launch.env_file {
        entry.insert(
            shape.env_file.clone()?,
            speller.spell(&anchored(path), Position::Line)?.into(),
        );
    }
    if let Some(cwd) = &launch.cwd {
        entry.insert(
            shape.cwd.clone()?,
            speller.spell(cwd, Position::Line)?.into(),
        );
    }
    Some(entry)
}

fn remote(speller: Speller, scope: Scope, shape: &Remote, launch: &RemoteLaunch) -> Option<Map> {
    let url = speller.spell(&launch.url, Position::Line)?;
    if speller.agent.shared_project_file && scope == Scope::Project {
        url::Url::parse(&url).ok()?;
    }
    let mut entry = shape.fixed.clone();
    entry.insert(shape.url.clone(), url.into());

    let mut headers = Map::new();
    let mut from_variables = Map::new();
    let mut bearer = None;
    for (name, value) in &launch.headers {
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
            headers.insert(name.clone(), speller.spell(value, Position::Value)?.into());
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

/// An agent reads a relative path from wherever it was started itself, and does not expand `~`.
fn anchored(path: &str) -> String {
    match path.strip_prefix("~/") {
        Some(rest) => format!("${{userHome}}/{rest}"),
        None if identity::is_relative_path(path) => {
            format!("${{workspaceFolder}}/{}", path.trim_start_matches("./"))
        }
        None => path.to_owned(),
    }
}

/// Whether, on Windows, the agent needs `cmd /c` to start the program.
pub(super) fn needs_windows_shell(agent: &Agent, program: &str) -> bool {
    agent.windows_shell && BATCH_FILES.contains(&program)
}

/// Adds the optional settings to `entry`, and returns those that the agent has no key for.
pub fn options(
    agent: &Agent,
    name: &str,
    options: &Options,
    entry: &mut Map,
) -> Result<Vec<&'static str>> {
    let keys = &agent.options;
    let mut unsupported = Vec::new();
    for (setting, timeout, milliseconds) in [
        (
            "startupTimeoutMs",
            &keys.startup_timeout,
            options.startup_timeout_ms,
        ),
        ("toolTimeoutMs", &keys.tool_timeout, options.tool_timeout_ms),
    ] {
        match (timeout, milliseconds) {
            (Some(Timeout { key, unit, .. }), Some(milliseconds)) => {
                let amount = milliseconds.div_ceil(unit.milliseconds());
                edit::put(entry, key, Some(amount.into()))?;
            }
            (None, Some(_)) => unsupported.push(setting),
            (_, None) => {}
        }
    }
    for (key, tools) in [
        (&keys.include_tools, &options.include_tools),
        (&keys.exclude_tools, &options.exclude_tools),
    ] {
        if let (Some(key), Some(tools)) = (key, tools) {
            edit::put(entry, key, Some(tools.clone().into()))?;
        }
    }
    if let Some(off) = &keys.off
        && options.enabled == Some(false)
    {
        entry.extend(off.clone());
    }
    if let Some(key) = &agent.name_key {
        entry.insert(
            key.clone(),
            options.entry_name.as_deref().unwrap_or(name).into(),
        );
    }
    for (key, value) in options.native.clone() {
        // Hermes Agent has its tool lists in a table with other settings.
        let holds_tool_list = [&keys.include_tools, &keys.exclude_tools]
            .into_iter()
            .flatten()
            .any(|path| path.first() == Some(&key));
        match (entry.get_mut(&key), value) {
            (Some(Value::Object(ours)), Value::Object(more)) if holds_tool_list => {
                ours.extend(more)
            }
            (_, value) => _ = entry.insert(key, value),
        }
    }
    Ok(unsupported)
}

/// Whether the agent has a key for each of the tool lists in `options`.
pub fn can_filter_tools(agent: &Agent, options: &Options) -> bool {
    let keys = &agent.options;
    let can_include = options.include_tools.as_ref().is_none_or(|tools| {
        keys.include_tools.is_some() && !(tools.is_empty() && keys.empty_includes_all)
    });
    let can_exclude =
        keys.exclude_tools.is_some() || options.exclude_tools.as_ref().is_none_or(Vec::is_empty);
    can_include && can_exclude && (keys.takes_tool_patterns || !options.has_tool_patterns())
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
                agents.get(id).unwrap().target(Scope::Project),
                &Launch::local("npx", [arg]),
                &OwnReferences::new(),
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
