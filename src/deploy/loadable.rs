//! Making sure that an agent will load a file after we have edited it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::Value;

use super::agent_file::AgentFile;
use super::{Action, Change, Destination, Holds, Inventory, Report, Usage};
use crate::agent::quirks::{codex, openclaw};
use crate::agent::{self, Agent, Agents, Scope};
use crate::context::Context;
use crate::edit::{self, Document, Map};
use crate::error::advise;

use crate::project::Layers;
use crate::txn::files;

fn agent_of<'a>(change: &Change, agents: &'a Agents) -> Option<(&'a Agent, Scope)> {
    match &change.destination {
        Destination::Agent { id, scope } => Some((agents.find(id)?, *scope)),
        Destination::Layer(_) => None,
    }
}

/// The servers of a file as they are planned, or as they are if the plan does not touch the file.
fn servers_in(inventory: &Inventory, agent: &Agent, path: &Path) -> Option<Map> {
    let real_path = files::resolve_links(path);
    if let Some(file) = inventory.files.iter().find(|file| file.path == real_path) {
        return file.section(&agent.servers).cloned();
    }
    let document = Document::parse(files::read_text(path).ok()??, agent.format).ok()?;
    edit::get(document.data(), &agent.servers)?
        .as_object()
        .cloned()
}

/// Codex merges namesakes across its files. It refuses to start when one is local and the other
/// remote, and when a project's entry has no launch and nothing beneath it.
pub fn check_layers(
    inventory: &Inventory,
    layers: &Layers,
    agents: &Agents,
    report: &mut Report,
) -> Result<()> {
    let mut other_layers: IndexMap<(&str, Scope), Vec<(PathBuf, Map)>> = IndexMap::new();
    let mut warnings = Vec::new();
    for change in report
        .changes
        .iter()
        .filter(|change| change.action.writes())
    {
        let Some((agent, scope)) =
            agent_of(change, agents).filter(|(agent, _)| agent.merges_layers)
        else {
            continue;
        };
        let ours_is_local = change
            .after
            .as_ref()
            .and_then(|entry| agent::is_stdio(entry, agent));
        if ours_is_local.is_none() && scope != Scope::Global {
            continue;
        }
        let key = (agent.id.as_str(), scope);
        if !other_layers.contains_key(&key) {
            let paths = other_files(layers, agent, scope)?.into_iter();
            let servers =
                paths.filter_map(|path| Some((path.clone(), servers_in(inventory, agent, &path)?)));
            other_layers.insert(key, servers.collect());
        }
        for (path, servers) in &other_layers[&key] {
            let Some(namesake) = servers.get(&change.key).and_then(Value::as_object) else {
                continue;
            };
            let shown = layers.context.show(path);
            match (ours_is_local, agent::is_stdio(namesake, agent)) {
                (Some(ours), Some(theirs)) if ours != theirs => {
                    let kind = if theirs { "local" } else { "remote" };
                    return Err(advise(
                        format!("`{shown}` has a {kind} server named `{}`; {} would merge the two and refuse to start", change.key, agent.name),
                        "Remove that entry, or add this server under another `--name`",
                    ));
                }
                (None, None) => warnings.push(format!(
                    "`{shown}` has a `{}` that only added to the machine-wide one, and {} will not start there until you delete or complete it",
                    change.key, agent.name
                )),
                _ => {}
            }
        }
    }
    for warning in warnings {
        report.warn(warning);
    }
    Ok(())
}

/// The files that the agent reads together with its file of `scope`.
fn other_files(layers: &Layers, agent: &Agent, scope: Scope) -> Result<Vec<PathBuf>> {
    let context = &layers.context;
    if scope != Scope::Global {
        return Ok(Vec::from_iter(agent.target(Scope::Global).file(context)));
    }
    let mut paths = Vec::from_iter(agent.target(Scope::Project).file(context));
    for path in Usage::default().project_files_of(layers, &agent.id)? {
        if !paths.contains(&path) {
            paths.push(path);
        }
    }
    Ok(paths)
}

/// Kimi Code also loads `.mcp.json`, so taking a server out of its own file may not be the end of it.
pub fn warn_of_shared_files(
    inventory: &Inventory,
    layers: &Layers,
    agents: &Agents,
    report: &mut Report,
) {
    let mut warnings = Vec::new();
    for change in report
        .changes
        .iter()
        .filter(|change| change.action == Action::Remove)
    {
        let Some((agent, Scope::Project)) = agent_of(change, agents) else {
            continue;
        };
        for file in &agent.files.also_reads {
            let servers = servers_in(inventory, agent, &layers.context.project.join(file));
            if servers.is_some_and(|servers| servers.contains_key(&change.key)) {
                warnings.push(format!(
                    "{} still loads `{}` from `{file}`",
                    agent.name, change.server
                ));
            }
        }
    }
    for warning in warnings {
        report.warn(warning);
    }
}

/// Makes the other changes that an edited file needs, and warns of what we leave to the user.
pub fn mend(file: &mut AgentFile, context: &Context, report: &mut Report) -> Result<()> {
    let agent = file.site.target.agent;
    if file.site.holds == Holds::Entries {
        move_obsolete_sections(file, report)?;
        super::prompts::drop_unused(file)?;
        if agent.id == "codex" {
            set_rmcp_switch(file, context, report)?;
        }
    }
    if !file.record.entries.is_empty() {
        for what in file.rejected_syntax() {
            report.warn(format!(
                "`{}` has {what}, which {} does not accept; it will load nothing until that is removed",
                file.shown, agent.name
            ));
        }
    }
    Ok(())
}

/// Moves every entry out of the maps that make the agent reject its file, or ours would not load either.
fn move_obsolete_sections(file: &mut AgentFile, report: &mut Report) -> Result<()> {
    let agent = file.site.target.agent;
    for section in &agent.obsolete_servers {
        let Some(entries) = file.section(section).cloned() else {
            continue;
        };
        let from = section.join(".");
        let to = agent.servers.join(".");
        for (name, entry) in entries {
            let taken = file
                .section(&agent.servers)
                .and_then(|servers| servers.get(&name));
            if taken.is_some_and(|taken| *taken != entry) {
                return Err(advise(
                    format!(
                        "`{}` has different `{name}` servers under `{from}` and `{to}`",
                        file.shown
                    ),
                    format!(
                        "{} rejects the first place; delete the entry that you do not want",
                        agent.name
                    ),
                ));
            }
            file.set([&agent.servers[..], &[name]].concat(), Some(entry))?;
        }
        file.set(section.clone(), None)?;
        if agent.id == "openclaw"
            && section.len() > 1
            && let Some(path) = openclaw::forced_plugin(file.data())
        {
            file.set(path, None)?;
        }
        report.info(format!(
            "{} rejects `{from}`, so its servers move to `{to}`",
            agent.name
        ));
    }
    Ok(())
}

fn set_rmcp_switch(file: &mut AgentFile, context: &Context, report: &mut Report) -> Result<()> {
    let is_set = file.data().contains_key(codex::RMCP_SWITCH);
    let mut entries = file
        .record
        .entries
        .values()
        .filter_map(|written| written.entry.as_ref());
    if !is_set && !entries.any(|entry| entry.contains_key("url")) {
        return Ok(());
    }
    let is_ours = file
        .record
        .switches
        .iter()
        .any(|key| key == codex::RMCP_SWITCH);
    match codex::needs_rmcp_switch(context) {
        Some(true) if !is_set => {
            file.set(vec![codex::RMCP_SWITCH.into()], Some(true.into()))?;
            file.record_mut().switches.push(codex::RMCP_SWITCH.into());
        }
        Some(false) if is_ours => {
            file.set(vec![codex::RMCP_SWITCH.into()], None)?;
            file.record_mut().switches.clear();
        }
        Some(false) if is_set => report.info(format!(
            "This Codex does not need `{}`; delete it from `{}` if it complains",
            codex::RMCP_SWITCH,
            file.shown
        )),
        _ => {}
    }
    Ok(())
}
