//! The last step of a plan: making sure that each edited file will load, then handing it to the transaction.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::Value;

use super::Planner;
use crate::agent::{self, Agent, Scope, codex, openclaw};
use crate::edit::{self, Document, Map};
use crate::error::advise;
use crate::server::Transport;
use crate::store::files;
use crate::sync::config_file::ConfigFile;
use crate::sync::{Action, Change, Note, Plan, deployments};

impl Planner<'_> {
    pub fn finish(mut self) -> Result<Plan> {
        self.check_layers()?;
        self.warn_of_shared_files();
        let (context, store) = (self.world.context, self.world.store);
        for (variable, agents) in std::mem::take(&mut self.needs) {
            let agents = Vec::from_iter(agents);
            let needs = format!(
                "{} {} `{variable}`",
                agents.join(", "),
                if agents.len() == 1 { "needs" } else { "need" }
            );
            self.plan.note(match context.var(&variable) {
                Some(_) => Note::Info(format!("{needs} in the environment")),
                None => Note::Warning(format!("{needs}, which is not exported")),
            });
        }
        for (_, mut file) in self.files {
            if file.is_edited() {
                evacuate(&mut file, &mut self.plan)?;
                if file.agent.id == "codex" {
                    set_rmcp_switch(&mut file, context, &mut self.plan)?;
                }
                for what in file
                    .intolerable()
                    .into_iter()
                    .filter(|_| !file.record.entries.is_empty())
                {
                    let (shown, agent) = (file.shown(), &file.agent.name);
                    self.plan.note(Note::Warning(format!("`{shown}` has {what}, which {agent} does not accept; it will load nothing until that is removed")));
                }
            }
            file.save(store, self.txn)?;
        }
        if let Some(project) = &self.project
            && project.save(self.txn)?
        {
            self.plan.note(Note::Info(format!(
                "{} follows this change",
                crate::sync::project::FILE
            )));
        }
        Ok(self.plan)
    }

    /// Codex merges namesakes across its files, and refuses to start when one is local and the other remote.
    fn check_layers(&self) -> Result<()> {
        let is_local = |entry: &Map| {
            agent::transport_of(entry, None).map(|transport| transport == Transport::Stdio)
        };
        let (mut layers, mut recorded) =
            (IndexMap::<(&str, Scope), Vec<(PathBuf, Map)>>::new(), None);
        for change in self
            .plan
            .changes
            .iter()
            .filter(|change| change.action.writes())
        {
            let agent = self.world.agents.get(&change.agent)?;
            let Some(ours) = change
                .after
                .as_ref()
                .and_then(is_local)
                .filter(|_| agent.merges_layers)
            else {
                continue;
            };
            if !layers.contains_key(&(agent.id.as_str(), change.scope)) {
                let mut paths = Vec::from_iter(
                    agent
                        .target(change.scope == Scope::Project)
                        .file(self.world.context),
                );
                if change.scope == Scope::Global {
                    let recorded = recorded.get_or_insert(deployments(self.world.store)?);
                    paths.extend(
                        recorded
                            .iter()
                            .filter(|found| found.agent == agent.id)
                            .map(|found| found.file.clone()),
                    );
                    paths.dedup();
                }
                let read = |path: PathBuf| Some((path.clone(), self.servers_in(agent, &path)?));
                layers.insert(
                    (&agent.id, change.scope),
                    paths.into_iter().filter_map(read).collect(),
                );
            }
            for (path, servers) in &layers[&(agent.id.as_str(), change.scope)] {
                if servers
                    .get(&change.server)
                    .and_then(Value::as_object)
                    .and_then(is_local)
                    == Some(!ours)
                {
                    let (name, other) = (&change.server, if ours { "remote" } else { "local" });
                    return Err(advise(
                        format!(
                            "`{}` has a {other} server named `{name}`; {} would merge the two and refuse to start",
                            self.world.context.show(path),
                            agent.name
                        ),
                        "Remove that entry, or add this server under another `--name`",
                    ));
                }
            }
        }
        Ok(())
    }

    /// The servers of a file as planned, or as they are if the plan does not touch it.
    fn servers_in(&self, agent: &Agent, path: &std::path::Path) -> Option<Map> {
        if let Some(file) = self.files.get(&files::resolve_links(path)) {
            return file.section(&agent.servers).cloned();
        }
        let document = Document::parse(files::read_text(path).ok()??, agent.format).ok()?;
        edit::get(document.data(), &agent.servers)?
            .as_object()
            .cloned()
    }

    /// Kimi also loads `.mcp.json`, so taking a server out of its own file may not be the end of it.
    fn warn_of_shared_files(&mut self) {
        let mut notes = Vec::new();
        let removals = self
            .plan
            .changes
            .iter()
            .filter(|change| change.action == Action::Remove && change.scope == Scope::Project);
        for Change { agent, server, .. } in removals {
            let Some(agent) = self.world.agents.find(agent) else {
                continue;
            };
            let holds = |file: &&String| {
                self.servers_in(agent, &self.world.context.project.join(file))
                    .is_some_and(|servers| servers.contains_key(server))
            };
            let still = |file| {
                Note::Warning(format!(
                    "{} still loads `{server}` from `{file}`",
                    agent.name
                ))
            };
            notes.extend(agent.files.also_reads.iter().filter(holds).map(still));
        }
        notes.into_iter().for_each(|note| self.plan.note(note));
    }
}

/// Moves every entry out of the maps that make the agent reject its file, or ours would not load either.
fn evacuate(file: &mut ConfigFile, plan: &mut Plan) -> Result<()> {
    let agent = file.agent;
    for section in &agent.obsolete_servers {
        let Some(entries) = file.section(section).cloned() else {
            continue;
        };
        for (name, entry) in entries {
            let taken = file
                .section(&agent.servers)
                .and_then(|servers| servers.get(&name));
            if taken.is_some_and(|taken| *taken != entry) {
                return Err(advise(
                    format!(
                        "`{}` has different `{name}` servers under `{}` and `{}`",
                        file.shown(),
                        section.join("."),
                        agent.servers.join(".")
                    ),
                    format!(
                        "{} rejects the first place; delete the entry that you do not want",
                        agent.name
                    ),
                ));
            }
            file.set_entry(&agent.servers, &name, Some(entry))?;
        }
        file.set(section.clone(), None)?;
        if agent.id == "openclaw" && section.len() > 1 {
            openclaw::forced_plugin(&file.data).map_or(Ok(()), |path| file.set(path, None))?;
        }
        let (from, to) = (section.join("."), agent.servers.join("."));
        plan.note(Note::Info(format!(
            "{} rejects `{from}`, so its servers move to `{to}`",
            agent.name
        )));
    }
    Ok(())
}

fn set_rmcp_switch(
    file: &mut ConfigFile,
    context: &crate::context::Context,
    plan: &mut Plan,
) -> Result<()> {
    let is_set = file.data.contains_key(codex::RMCP_SWITCH);
    let has_remote = file.record.entries.values().any(|written| {
        written
            .entry
            .as_ref()
            .is_some_and(|entry| entry.contains_key("url"))
    });
    let is_ours = file
        .record
        .switches
        .iter()
        .any(|key| key == codex::RMCP_SWITCH);
    match (has_remote || is_set)
        .then(|| codex::needs_rmcp_switch(context))
        .flatten()
    {
        Some(true) if !is_set => {
            file.set(vec![codex::RMCP_SWITCH.into()], Some(true.into()))?;
            file.record.switches.push(codex::RMCP_SWITCH.into());
        }
        Some(false) if is_ours => {
            file.set(vec![codex::RMCP_SWITCH.into()], None)?;
            file.record.switches.clear();
        }
        Some(false) if is_set => {
            plan.note(Note::Info(format!(
                "This Codex does not need `{}`; delete it from `{}` if it complains",
                codex::RMCP_SWITCH,
                file.shown()
            )));
        }
        _ => {}
    }
    Ok(())
}
