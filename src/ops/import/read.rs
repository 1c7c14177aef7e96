//! Finding the entries that can be imported.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use super::found::{Warning, describe_place};
use super::naming::Namer;
use super::{Found, Standing};
use crate::agent::{self, Agents, Carried, EntryInFile, Scope, Target};
use crate::deploy::{Entry, Inventory, Report, quoted};
use crate::edit::Map;
use crate::model::{Config, Launch, ServerName, credentials, template};
use crate::ops::Secrecy;
use crate::project::{Layers, View};

/// Which entries to take in.
#[derive(Default)]
pub struct Wanted {
    /// Only entries of these names or keys, when there are any.
    pub names: Vec<String>,
    /// Also our own entries that were edited by hand.
    pub includes_edited: bool,
    pub secrecy: Secrecy,
}

impl Wanted {
    fn covers(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|wanted| wanted == name)
    }
}

/// Reads every target. One that cannot be read is a failure in `report`, and hides no other.
pub fn find<'a>(
    layers: &Layers,
    agents: &'a Agents,
    targets: &[Target<'a>],
    wanted: &Wanted,
    report: &mut Report,
) -> Result<Vec<Found<'a>>> {
    Reader::new(layers, wanted, None, report)?.read_targets(agents, targets)
}

pub(super) struct Reader<'a, 'r> {
    layers: &'r Layers,
    wanted: &'r Wanted,
    report: &'r mut Report,
    /// The folder that the entries are for, if it is not the current project.
    elsewhere: Option<&'r str>,
    namer: Namer<'r>,
    found: Vec<Found<'a>>,
    /// The files that have been read, by scope. Some agents share one.
    seen: HashSet<(PathBuf, Scope)>,
}

impl<'a, 'r> Reader<'a, 'r> {
    pub(super) fn new(
        layers: &'r Layers,
        wanted: &'r Wanted,
        elsewhere: Option<&'r str>,
        report: &'r mut Report,
    ) -> Result<Self> {
        Ok(Self {
            layers,
            elsewhere,
            wanted,
            report,
            namer: Namer::new(layers)?,
            found: Vec::new(),
            seen: HashSet::new(),
        })
    }

    pub(super) fn read_targets(
        mut self,
        agents: &'a Agents,
        targets: &[Target<'a>],
    ) -> Result<Vec<Found<'a>>> {
        let mut inventory = Inventory::default();
        for &target in targets {
            if let Err(error) = self.read_target(&mut inventory, target) {
                self.report.fail(error);
            }
        }
        for agent in agents.iter().filter(|agent| agent.has(Scope::Local)) {
            if self
                .layers
                .personal()
                .is_some_and(|personal| !personal.state.local.is_empty())
            {
                self.read_local_namesakes(&mut inventory, agent.target(Scope::Local));
            }
        }
        Ok(self.finish())
    }

    /// An entry that was imported from the agent's personal layer is that agent's alone. Once the project
    /// has a server of its name, it has to become a variant of that.
    fn read_local_namesakes(&mut self, inventory: &mut Inventory<'a>, target: Target<'a>) {
        for entry in inventory.entries(self.layers, target).unwrap_or_default() {
            let mut namesakes = self
                .found
                .iter()
                .filter(|found| found.key == entry.key || *found.name == *entry.name);
            let has_new_namesake = namesakes.clone().any(|found| {
                found.target.scope == Scope::Project && found.standing == Standing::Foreign
            });
            if !entry.is_imported
                || !has_new_namesake
                || namesakes.any(|found| found.target == target)
            {
                continue;
            }
            // A value that a command prints could not be stored anew.
            let server = self.layers.find(&entry.name, View::PROJECT).ok().flatten();
            let Some(server) =
                server.filter(|server| server.stored_values().len() == server.secrets.len())
            else {
                continue;
            };
            let count = self.found.len();
            self.read_entry(target, &entry, &[]);
            let Some(found) = self.found.get_mut(count) else {
                continue;
            };
            found.is_read_again = true;
            if found.standing == Standing::EditedLauncher {
                // Its values are stored anew, beside those of the project's server.
                found.config.launch = found
                    .config
                    .launch
                    .fill(|key, _| Some(server.secret(key)?.value()?.to_owned()));
                found.secrecy.secret.extend(server.secrets.keys().cloned());
            }
        }
    }

    pub(super) fn finish(mut self) -> Vec<Found<'a>> {
        self.namer.name_all(&mut self.found);
        for entry in &mut self.found {
            let mut plain = self.layers.plain_names(&entry.name, entry.target.scope);
            plain.sort();
            plain.dedup();
            entry.config.options.plain = plain;
            if !credentials::excuse_factory_passwords(&mut entry.config).is_empty() {
                self.report.info(format!(
        "`{0}` has a password that everybody knows, which stays in the files; `mcpsmgr edit {0} --secret NAME` moves it out", entry.name
    ));
            }
        }
        self.found
    }

    fn read_target(&mut self, inventory: &mut Inventory<'a>, target: Target<'a>) -> Result<()> {
        let mut entries = inventory.entries(self.layers, target)?;
        let file = target.file(&self.layers.context).unwrap_or_default();
        let is_first_reader = !self.seen.contains(&(file.clone(), target.scope));
        entries.retain(|entry| !self.seen.contains(&(entry.path.clone(), target.scope)));
        let paths = entries.iter().map(|entry| entry.path.clone()).chain([file]);
        self.seen.extend(paths.map(|path| (path, target.scope)));

        let prompts = inventory.prompts(self.layers, target)?;
        for entry in &entries {
            self.namer.reserve(target, &entry.name, &entry.key);
            if !self.wanted.covers(&entry.name) && !self.wanted.covers(&entry.key) {
                continue;
            }
            if !entry.is_recorded || (self.wanted.includes_edited && !entry.is_intact) {
                self.read_entry(target, entry, &prompts);
            } else if entry.has_edited_launch && self.elsewhere.is_none() {
                let name = &entry.name;
                self.report.info(format!(
                    "`{name}` in {} was edited by hand; `mcpsmgr import {name}` keeps that",
                    target.label()
                ));
            }
        }
        if !is_first_reader {
            return Ok(());
        }
        for mut misplaced in inventory.misplaced(self.layers, target)? {
            misplaced.entries.retain(|(key, _)| self.wanted.covers(key));
            if misplaced.entries.is_empty() {
                continue;
            }
            let flag = target.scope.flag();
            let deploy = format!("mcpsmgr deploy NAME -a {}{flag}", target.agent.id);
            self.report
                .warn(format!("{}. `{deploy}` writes one there", misplaced.cause));
            for (key, fields) in &misplaced.entries {
                if entries.iter().all(|entry| entry.key != *key) {
                    self.read_unreachable(target, key, fields, &prompts);
                }
            }
        }
        Ok(())
    }

    /// Reads an entry of which only the server can be stored.
    pub(super) fn read_unreachable(
        &mut self,
        target: Target<'a>,
        key: &str,
        fields: &Map,
        prompts: &[Value],
    ) {
        if self.wanted.covers(key)
            && let Some(found) = self
                .read(target, key, fields, prompts)
                .filter(|found| !starts_mcpsmgr(&found.config.launch))
        {
            self.namer.reserve(target, key, key);
            self.found.push(Found {
                standing: Standing::Unreachable,
                ..found
            });
        }
    }

    fn read_entry(&mut self, target: Target<'a>, entry: &Entry, prompts: &[Value]) {
        let Some(mut found) = self.read(target, &entry.key, &entry.fields, prompts) else {
            return;
        };
        found.is_personal = entry.is_personal;
        if entry.is_recorded {
            found.standing = Standing::Edited;
        }
        // A server that is known to have this entry keeps its name.
        let is_known = entry.is_recorded || entry.name != entry.key;
        if is_known && let Ok(Some(server)) = self.layers.find(&entry.name, View::of(target.scope))
        {
            found.rename(server.definition.name);
            self.namer.settle(target, &entry.key);
        }
        if starts_mcpsmgr(&found.config.launch) {
            let Some(config) = self.behind_launcher(&found, entry) else {
                return;
            };
            found.config = config;
            found.standing = Standing::EditedLauncher;
        }
        let flaws = agent::flaws(target, &entry.fields, self.layers.context.platform);
        let fatal = flaws.into_iter().filter(|flaw| flaw.is_fatal);
        found
            .warnings
            .extend(fatal.map(|flaw| Warning::Flaw(flaw.cause)));
        if let Some(bar) = &entry.bar {
            found.looks_off = true;
            found.warnings.push(Warning::Other(format!(
                "counts as switched off: {}",
                bar.cause
            )));
        }
        self.found.push(found);
    }

    /// Warns of an entry that cannot be imported, and of secrets that stay in the file.
    fn read(
        &mut self,
        target: Target<'a>,
        key: &str,
        fields: &Map,
        prompts: &[Value],
    ) -> Option<Found<'a>> {
        let agent = target.agent;
        let name = ServerName::nearest(key).unwrap_or_else(ServerName::fallback);
        let carried = EntryInFile {
            agent,
            key,
            fields,
            prompts,
        }
        .carry(&name);
        let secret_keys = match &carried {
            Ok(carried) => carried.secret_keys.clone(),
            Err(_) => agent::secret_paths(fields),
        };
        let subject = format!("`{key}` in {}", describe_place(target, self.elsewhere));
        if !secret_keys.is_empty() {
            self.report.warn(format!(
                "{subject} keeps a secret in clear text, under {}, which only that agent reads; do not commit or share the file",
                quoted(&secret_keys)
            ));
        }
        let Carried { config, .. } = match carried {
            Ok(carried) => carried,
            // Such an entry is an extension's settings, or it changes an entry in another file.
            Err(_) if agent::transport_of(fields, Some(agent)).is_none() => {
                self.report.info(format!(
                    "{subject} has no command or URL of its own, and stays as it is"
                ));
                return None;
            }
            Err(error) => {
                self.report.warn(format!("{subject} is skipped: {error}"));
                return None;
            }
        };
        let looks_off = agent::looks_switched_off(&config.options.native);
        let mut warnings = Vec::new();
        if looks_off {
            warnings.push(Warning::Other(format!(
                "is marked as off in a way that {} is not known to read; it stays as it is there, and counts as off for other agents", agent.name
            )));
        }
        if let Some(text) = agent::unexpanded_reference(&config.launch) {
            warnings.push(Warning::Other(format!(
                "has `{text}`, which {} does not expand, so the server gets that very text",
                agent.name
            )));
        }
        let mut connection_keys = Vec::new();
        if config.launch.is_remote() {
            connection_keys = agent::untranslated_oauth(fields);
            connection_keys.extend(
                agent
                    .connection_keys
                    .iter()
                    .filter(|key| fields.contains_key(*key))
                    .cloned(),
            );
        }
        Some(Found {
            target,
            elsewhere: self.elsewhere.map(str::to_owned),
            connection_keys,
            is_read_again: false,
            key: key.to_owned(),
            name,
            config,
            standing: Standing::Foreign,
            is_personal: false,
            has_project_namesake: false,
            looks_off,
            moves_secrets: false,
            is_replaced: false,
            secrecy: self.wanted.secrecy.clone(),
            warnings,
        })
    }

    /// The server's config with what was changed by hand in our entry for its launcher.
    fn behind_launcher(&mut self, found: &Found, entry: &Entry) -> Option<Config> {
        let Target { agent, scope } = found.target;
        if !entry.is_recorded || agent::is_gateway(&found.config.launch) {
            return None;
        }
        let server = self.layers.find(&found.name, View::of(scope)).ok()??;
        let mut config = server.definition.variants.for_agent(&agent.id).ok()?;
        let mut added = found.config.launch.settings().clone();
        added.retain(|name, value| template::sole_reference(value) != Some(name));
        if !agent::is_plain_launcher(&found.config.launch, &found.name)
            || (config.launch.is_remote() && !added.is_empty())
        {
            self.report.warn(format!(
                "`{}` in {} starts mcpsmgr in a way that a definition cannot hold; change the server with `mcpsmgr edit {}`",
                found.key, found.target.label(), found.name
            ));
            return None;
        }
        config.launch.settings_mut().extend(added);
        let edited = found.config.options.clone();
        let options = &mut config.options;
        options.enabled = edited.enabled;
        options.native.extend(edited.native);
        options.startup_timeout_ms = edited.startup_timeout_ms.or(options.startup_timeout_ms);
        options.tool_timeout_ms = edited.tool_timeout_ms.or(options.tool_timeout_ms);
        options.include_tools = edited.include_tools.or(options.include_tools.take());
        options.exclude_tools = edited.exclude_tools.or(options.exclude_tools.take());
        Some(config)
    }
}

fn starts_mcpsmgr(launch: &Launch) -> bool {
    agent::launched_server(launch).is_some() || agent::is_gateway(launch)
}
