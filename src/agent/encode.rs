//! Spelling one launch in an agent's own keys and variable syntax.

use anyhow::Result;

use super::descriptor::{Inherits, Remote, Timeout};
use super::{Agent, Scope, Target};
use crate::context::Platform;
use crate::edit::{self, Map};
use crate::model::template::{self, BUILTINS, Piece};
use crate::model::{Launch, LocalLaunch, Options, RemoteLaunch, identity};

/// Node installs these as batch files on Windows.
const BATCH_FILES: [&str; 5] = ["npx", "npm", "pnpm", "pnpx", "yarn"];

/// The keys that say how to reach the server, or `None` when the agent cannot express it.
pub fn launch(target: Target, launch: &Launch, platform: Platform) -> Option<Map> {
    match launch {
        Launch::Local(launch) => local(target.agent, launch, platform),
        Launch::Remote(launch) => {
            let shape = target.agent.remote(launch.protocol.transport())?;
            remote(target, shape, launch)
        }
    }
}

fn local(agent: &Agent, launch: &LocalLaunch, platform: Platform) -> Option<Map> {
    let shape = &agent.stdio;
    let variables = &agent.variables;
    let line = std::iter::once(&launch.command).chain(&launch.args);
    let mut words: Vec<String> = line
        .map(|word| spell_in_line(agent, word))
        .collect::<Option<_>>()?;
    if platform == Platform::Windows
        && agent.windows_shell
        && BATCH_FILES.contains(&identity::program(&launch.command).as_str())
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
    if let Some(cwd) = &launch.cwd {
        entry.insert(shape.cwd.clone()?, spell_in_line(agent, cwd)?.into());
    }
    Some(entry)
}

fn remote(Target { agent, scope }: Target, shape: &Remote, launch: &RemoteLaunch) -> Option<Map> {
    let url = spell_in_line(agent, &launch.url)?;
    if agent.shared_project_file && scope == Scope::Project {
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
    spell(agent, text).filter(|_| !agent.variables.values_only || !template::has_references(text))
}

/// Whether the text has a `${` that could begin a reference. In `${process.env.KEY}` it cannot, since
/// no shell exports a name with a dot.
fn may_name_variable(text: &str) -> bool {
    let mut bodies = text.split("${").skip(1);
    bodies.any(|body| {
        !body
            .split_once('}')
            .is_some_and(|(name, _)| name.contains('.') && !name.contains(':'))
    })
}

/// A template in the agent's syntax, or `None` when it has none for it or would expand part of the text.
pub fn spell(agent: &Agent, text: &str) -> Option<String> {
    let variables = &agent.variables;
    let expands = |text: &str| match &variables.syntax {
        Some(_) if variables.bare => text.contains('$'),
        Some(syntax) if syntax.starts_with('{') => {
            text.contains("{env:") || text.contains("{file:")
        }
        Some(_) if variables.keeps_unset => may_name_variable(text) || text.ends_with('$'),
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
            (Some(Timeout { key, unit }), Some(milliseconds)) => {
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
        entry.insert(key.clone(), name.into());
    }
    entry.extend(options.native.clone());
    Ok(unsupported)
}

/// Whether the agent has a key for each of the tool lists in `options`.
pub fn can_filter_tools(agent: &Agent, options: &Options) -> bool {
    (options.include_tools.is_none() || agent.options.include_tools.is_some())
        && (options.exclude_tools.is_none() || agent.options.exclude_tools.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::agent::Agents;

    #[test]
    fn on_windows_npx_gets_a_shell_only_where_needed_and_only_for_plain_arguments() {
        let agents = Agents::built_in();
        let entry = |id, arg, platform| {
            launch(
                agents.get(id).unwrap().target(Scope::Project),
                &Launch::local("npx", [arg]),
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
