//! Showing what a definition from outside would run and send, before the user trusts it.

use anyhow::{Result, bail};
use indexmap::IndexSet;
use serde_json::Value;
use similar::{Algorithm, ChangeTag, capture_diff_slices};

use super::App;
use crate::agent;
use crate::error::advise;
use crate::model::credentials::Mask;
use crate::model::template::BUILTINS;
use crate::model::{Config, Definition, Launch, Share};
use crate::ops::Proposal;

#[derive(Clone, Copy, PartialEq)]
enum Masking {
    None,
    /// A secret is masked only if it cannot be a part of what runs.
    Cautious,
    Full,
}

/// Shows each proposal whole, for every agent that gets its own variant, with what it replaces.
pub fn show(app: &App, origin: &str, proposals: &[Proposal]) -> Result<()> {
    // After `-y` nobody is deciding, and the text may well go to a log.
    let masking = if app.options.yes && !app.options.dry_run {
        Masking::Full
    } else {
        Masking::Cautious
    };
    let mut lines = vec![format!("From {origin}:")];
    for Proposal { new, old, pin } in proposals {
        for (sign, line) in signed_lines(old.as_ref(), new, masking)? {
            lines.push(format!("{sign} {}", line.replace('\n', "\\n")));
        }
        lines.extend(pin.iter().map(|line| format!("    {line}")));
    }
    let text = lines.join("\n");
    // `--quiet` does not hide what the user is about to be asked.
    if app.options.yes {
        app.ui.say(&text);
    } else {
        app.ui.list_problem(&text);
    }
    Ok(())
}

/// The lines that describe `new`, and those of `old` that it lacks, each with its sign in a diff.
fn signed_lines(
    old: Option<&Definition>,
    new: &Definition,
    masking: Masking,
) -> Result<Vec<(char, String)>> {
    let new_lines = describe(new, masking)?;
    let Some(old) = old else {
        return Ok(new_lines.into_iter().map(|line| (' ', line)).collect());
    };
    let old_lines = describe(old, masking)?;
    // A masked value can have changed too.
    let old_bare = describe(old, Masking::None)?;
    let new_bare = describe(new, Masking::None)?;
    let mut lines = Vec::new();
    for operation in capture_diff_slices(Algorithm::Myers, &old_bare, &new_bare) {
        for change in operation.iter_changes(&old_lines, &new_lines) {
            let sign = match change.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            lines.push((sign, change.value()));
        }
    }
    Ok(lines)
}

/// Fails if the user has not said yes, and cannot be asked.
pub fn ensure_can_confirm(app: &App) -> Result<()> {
    if app.can_confirm() {
        return Ok(());
    }
    Err(advise(
        "this has to be confirmed, and there is no terminal to do that in",
        "Check it, then accept it with `-y`",
    ))
}

/// Shows the proposals, and fails unless the user accepts them.
pub fn confirm(app: &App, origin: &str, proposals: &[Proposal]) -> Result<()> {
    if proposals.is_empty() {
        return Ok(());
    }
    show(app, origin, proposals)?;
    ensure_can_confirm(app)?;
    if app.ui.interactive && !app.ui.confirm("Accept them?", true)? {
        bail!("cancelled; nothing was changed");
    }
    Ok(())
}

/// The same lines in the same order, whatever the masking.
fn describe(definition: &Definition, masking: Masking) -> Result<Vec<String>> {
    let name = &definition.name;
    let variants = &definition.variants;
    let mut lines = describe_variant(name, &variants.default, masking);
    for agent in variants.overrides.keys() {
        let title = format!("{name} (for {agent})");
        lines.extend(describe_variant(
            &title,
            &variants.for_agent(agent)?,
            masking,
        ));
    }
    if let Some(prefix) = &definition.prefix {
        lines.push(format!("  its tools get the prefix {prefix}"));
    }
    for (tool, curation) in &definition.tools {
        lines.push(format!(
            "  the model sees {tool} as {}",
            serde_json::to_string(curation)?
        ));
    }
    Ok(lines)
}

/// One agent's version of a server, for a user who is to choose among several.
pub fn describe_version(holders: &str, config: &Config) -> Vec<String> {
    let mut lines = describe_variant(holders, config, Masking::Cautious);
    let options = &config.options;
    for (words, tools) in [
        ("only the tools", &options.include_tools),
        ("without the tools", &options.exclude_tools),
    ] {
        lines.extend(
            tools
                .iter()
                .map(|tools| format!("  {words} {}", tools.join(", "))),
        );
    }
    lines
        .iter()
        .map(|line| format!("  {}", line.replace('\n', "\\n")))
        .collect()
}

fn describe_variant(title: &str, config: &Config, masking: Masking) -> Vec<String> {
    let effective = config.with_launch(config.launch.effective());
    let launch = match masking {
        Masking::None => effective.launch.clone(),
        Masking::Cautious => Mask::default().launch_for_review(&effective),
        Masking::Full => Mask::default().launch(&effective),
    };
    let mut details = Vec::new();
    match &launch {
        Launch::Local(local) => {
            details.extend(
                local
                    .env
                    .iter()
                    .map(|(name, value)| format!("{name}={value}")),
            );
            details.extend(
                local
                    .env_file
                    .iter()
                    .map(|path| format!("the variables in {path}")),
            );
            details.extend(local.cwd.iter().map(|cwd| format!("in {cwd}")));
        }
        Launch::Remote(remote) => {
            details.extend(
                remote
                    .headers
                    .iter()
                    .map(|(name, value)| format!("{name}: {value}")),
            );
            details.extend(
                remote
                    .oauth
                    .iter()
                    .map(|(key, value)| format!("oauth {key}: {value}")),
            );
        }
    }
    if let Some(share) = config.options.share.filter(|share| *share != Share::None) {
        details.push(format!(
            "once locked, sessions share it (share = {})",
            share.name()
        ));
    }
    let mut native = Value::Object(config.options.native.clone());
    if masking == Masking::Full {
        native = Mask::default().data(&native);
    }
    for (key, value) in native.as_object().into_iter().flatten() {
        details.push(format!("{key}: {value}"));
    }

    let own = &config.options.own_references;
    for (name, reference) in own {
        let mut text = reference.text.clone();
        let mut prompt = reference.prompt.clone();
        prompt.retain(|key, value| {
            !["id", "description", "password"].contains(&key.as_str()) && value != "promptString"
        });
        let mut prompt = Value::from(prompt);
        if masking == Masking::Full {
            text = Mask::default().text(&text);
            prompt = Mask::default().data(&prompt);
        }
        if !agent::is_empty(&prompt) {
            text += &format!(", declared with {prompt}");
        }
        details.push(format!("the agent takes {name} from {text}"));
    }
    details.extend(
        config
            .options
            .entry_name
            .iter()
            .map(|key| format!("under the key {key}")),
    );

    let mut variables: IndexSet<&str> = effective.launch.references().into_keys().collect();
    // An agent with a key for it reads the bearer variable even beside an `Authorization` header.
    variables.extend(
        config
            .launch
            .as_remote()
            .and_then(|remote| remote.bearer_variable.as_deref()),
    );
    variables.retain(|name| !BUILTINS.contains(name));
    if !variables.is_empty() {
        details.push(format!(
            "gets your {}",
            Vec::from_iter(variables).join(", ")
        ));
    }

    let mut lines = vec![format!("{title}: {}", launch.summary())];
    lines.extend(details.into_iter().map(|detail| format!("  {detail}")));
    lines
}
