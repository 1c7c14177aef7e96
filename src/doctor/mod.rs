//! "Will this agent load it?": what reading its files shows, then what starting each server shows.

mod entry;
mod files;
mod locked;
mod probe;

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

pub use locked::{Savings, savings};
pub use probe::{BYTES_PER_TOKEN, probe};

use crate::agent::{self, Agent, Agents, Scope, Target};
use crate::context::Context;
use crate::deploy::{Inventory, served_names};
use crate::mcp::environment::{self, Inheritance};
use crate::mcp::launch::ResolvedLaunch;
use crate::model::Launch;
use crate::ops::refresh::Coverage;
use crate::ops::status::{self, Status};
use crate::project::{Layers, Server, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub cause: String,
    pub fix: String,
}

/// What starting a server showed.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Measurements {
    pub startup_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    pub tools: usize,
    pub context_tokens: usize,
}

/// A server as the agent would start it.
pub struct Start {
    pub resolved: ResolvedLaunch,
    /// The launch with its references still in it, for showing.
    pub written: Launch,
    /// All that the agent hands on besides the server's own variables.
    pub inherited: Vec<(String, String)>,
}

impl Start {
    /// A server as a gateway would start it, in the environment that `context` has.
    fn behind_gateway(
        server: &Server,
        agent: Option<&str>,
        context: &Context,
        of_servers: &HashSet<String>,
    ) -> Result<Self> {
        let written = server.definition.variants.for_optional_agent(agent)?.launch;
        Ok(Self {
            resolved: ResolvedLaunch::resolve(server, agent, context)?,
            inherited: Inheritance::of(&written.effective(), of_servers, context).variables,
            written,
        })
    }
}

/// The check of one server in one agent or, with an empty name, of the agent's files themselves.
#[derive(Default, Serialize)]
pub struct Check<'a> {
    pub server: String,
    #[serde(rename = "agent")]
    pub agent_id: Option<&'a str>,
    pub scope: Option<Scope>,
    #[serde(flatten)]
    pub measurements: Option<Measurements>,
    pub findings: Vec<Finding>,
    /// The agent gets the server through its gateway entry.
    #[serde(rename = "viaGateway", skip_serializing_if = "std::ops::Not::not")]
    pub is_behind_gateway: bool,
    #[serde(skip)]
    pub agent: Option<&'a Agent>,
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    pub start: Option<Start>,
    /// The tools that the server is locked to.
    #[serde(skip)]
    recorded: Option<locked::Recorded>,
    /// It came with the project, and the user has not accepted it.
    #[serde(skip)]
    pub needs_consent: bool,
}

impl<'a> Check<'a> {
    fn new(target: Target<'a>, server: &str) -> Self {
        Self {
            server: server.to_owned(),
            agent_id: Some(&target.agent.id),
            scope: Some(target.scope),
            agent: Some(target.agent),
            label: target.label(),
            ..Self::default()
        }
    }

    /// The check of something that belongs to no agent.
    fn without_agent(label: &str, server: &str) -> Self {
        Self {
            server: server.to_owned(),
            label: label.to_owned(),
            ..Self::default()
        }
    }

    fn note(&mut self, severity: Severity, cause: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding {
            severity,
            cause: cause.into(),
            fix: fix.into(),
        });
    }

    fn fail(&mut self, error: &anyhow::Error) {
        let fix = crate::error::hint_of(error).unwrap_or("Correct the entry");
        self.note(Severity::Failure, format!("{error:#}"), fix);
    }

    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }
}

/// Reads the files, and starts nothing. With nothing deployed, the servers are examined as `serve`
/// would run them.
pub fn examine<'a>(
    layers: &Layers,
    agents: &'a Agents,
    coverage: &Coverage<'a>,
    only: &[String],
) -> Result<Vec<Check<'a>>> {
    let status = status::status(layers, agents, coverage, (!only.is_empty()).then_some(only))?;
    let mut targets = coverage.targets(layers, agents)?;
    for row in &status.rows {
        if !targets.contains(&row.target) {
            targets.push(row.target);
        }
    }
    let mut inventory = Inventory::default();
    let mut checks = Vec::new();
    for target in targets {
        checks.extend(examine_target(
            layers,
            &mut inventory,
            target,
            &status,
            only,
        )?);
    }
    for failure in &status.report.failures {
        let cause = format!("{failure:#}");
        if checks
            .iter()
            .flat_map(|check| &check.findings)
            .all(|finding| finding.cause != cause)
        {
            let mut check = Check::without_agent("Project", "");
            check.fail(failure);
            checks.push(check);
        }
    }
    if !status.is_lock_current {
        let mut check = Check::without_agent("mcpsmgr.lock", "");
        check.note(Severity::Failure, "it is out of date", "Run `mcpsmgr sync`");
        checks.push(check);
    }
    checks.extend(examine_undeployed(layers, &checks, only)?);
    match only
        .iter()
        .find(|name| checks.iter().all(|check| check.server != **name))
    {
        Some(name) => Err(layers.not_found(name, View::PROJECT)),
        None => Ok(checks),
    }
}

fn examine_target<'a>(
    layers: &Layers,
    inventory: &mut Inventory<'a>,
    target: Target<'a>,
    status: &Status,
    only: &[String],
) -> Result<Vec<Check<'a>>> {
    let mut of_files = Check::new(target, "");
    let mut entries = match inventory.entries(layers, target) {
        Ok(entries) => entries,
        Err(error) => {
            of_files.fail(&error);
            return Ok(vec![of_files]);
        }
    };
    entries.retain(|entry| only.is_empty() || only.contains(&entry.name));
    let mut checks = Vec::new();
    let mut other_layers = Vec::new();
    if !entries.is_empty() {
        files::check(layers, inventory, target, &entries, &mut of_files)?;
        other_layers = files::other_layers(layers, inventory, target);
    }
    if only.is_empty() {
        for misplaced in inventory.misplaced(layers, target)? {
            let fix = format!(
                "Move them there, or store them with `mcpsmgr import` and run `mcpsmgr deploy NAME -a {}`",
                target.agent.id
            );
            let is_all_loaded = misplaced
                .entries
                .iter()
                .all(|(key, _)| entries.iter().any(|entry| entry.key == *key));
            if !is_all_loaded {
                of_files.note(Severity::Warning, misplaced.cause, fix);
            }
        }
    }
    if !of_files.findings.is_empty() {
        checks.push(of_files);
    }

    let mut rows: indexmap::IndexMap<&str, &status::Row> = status
        .rows
        .iter()
        .filter(|row| row.target == target)
        .map(|row| (row.name.as_str(), row))
        .collect();
    for entry in &entries {
        let mut check = Check::new(target, &entry.name);
        let row = rows.swap_remove(entry.name.as_str());
        let state = row.map(|row| note_state(row, &mut check));
        let is_replaced = files::check_layers(target, entry, &other_layers, &mut check);
        if state != Some(status::State::Off) && !is_replaced {
            entry::check(
                layers,
                target,
                entry,
                row.is_some_and(|row| row.is_trusted),
                &mut check,
            );
        }
        if row.is_some_and(|row| row.is_trusted) {
            locked::attach(
                layers,
                View::of(target.scope),
                locked::Seen::AsEntry,
                &mut check,
            );
        }
        let behind = examine_served(layers, inventory, target, &check)?;
        if check.start.is_some() || !check.findings.is_empty() {
            checks.push(check);
        }
        checks.extend(behind);
    }
    for row in rows.into_values().filter(|row| row.state.is_out_of_step()) {
        let mut check = Check::new(target, &row.name);
        note_state(row, &mut check);
        checks.push(check);
    }
    Ok(checks)
}

/// Checks the servers behind an entry, if it starts our gateway. The gateway itself answers without them.
fn examine_served<'a>(
    layers: &Layers,
    inventory: &mut Inventory<'a>,
    target: Target<'a>,
    entry: &Check,
) -> Result<Vec<Check<'a>>> {
    let Some(start) = entry
        .start
        .as_ref()
        .filter(|start| agent::is_gateway(&start.written))
    else {
        return Ok(Vec::new());
    };
    if agent::named_store(&start.written).is_some_and(|store| store != layers.context.store) {
        return Ok(Vec::new());
    }
    let view = View::of(target.scope);
    let names = match inventory.served(layers, target)? {
        Some(names) if entry.server == agent::GATEWAY_ENTRY => names,
        _ => served_names(layers, target, &agent::limit_of(&start.written))?,
    };
    let mut theirs = layers.context.clone();
    theirs.variables = start.inherited.iter().cloned().collect();
    theirs
        .variables
        .extend(start.resolved.launch.settings().clone());
    let of_servers = environment::referred_to_in(layers, view);
    let id = &target.agent.id;

    let mut checks = Vec::new();
    for name in names {
        let mut check = Check::new(target, &name);
        // The agent's own deadline and limits are for the gateway, not for this server.
        check.agent = None;
        check.is_behind_gateway = true;
        check.needs_consent = entry.needs_consent;
        let start = match layers.get(&name, view) {
            Ok(server) if !server.is_on(Some(id)) || !server.definition.is_for(id) => continue,
            Ok(server) if agent::is_gateway(server.definition.launch()) => continue,
            Ok(server) => Start::behind_gateway(&server, Some(id), &theirs, &of_servers),
            Err(error) => Err(error),
        };
        match start {
            Ok(start) => check.start = Some(start),
            Err(error) => check.fail(&error),
        }
        locked::attach(layers, view, locked::Seen::Directly, &mut check);
        checks.push(check);
    }
    Ok(checks)
}

/// What fails `status --check` fails here too.
fn note_state(row: &status::Row, check: &mut Check) -> status::State {
    if row.state.is_out_of_step() {
        let cause = match &row.reason {
            Some(reason) => reason.to_string(),
            None => format!("it is {}", <&str>::from(row.state)),
        };
        check.note(Severity::Failure, cause, row.remedy());
    }
    row.state
}

/// Checks the servers that were named and are not deployed, or all of them if none is deployed.
fn examine_undeployed<'a>(
    layers: &Layers,
    deployed: &[Check],
    only: &[String],
) -> Result<Vec<Check<'a>>> {
    let catalog = layers.catalog(View::PROJECT)?;
    let is_due = |name: &str| match only {
        [] => deployed.is_empty(),
        _ => {
            only.iter().any(|wanted| wanted == name)
                && deployed.iter().all(|check| check.server != name)
        }
    };
    let mut checks = Vec::new();
    for (name, error) in catalog
        .broken
        .iter()
        .filter(|(name, _)| only.is_empty() || is_due(name))
    {
        let mut check = Check::without_agent("Store", name);
        check.note(
            Severity::Failure,
            format!("{error:#}"),
            format!("`mcpsmgr edit {name}`"),
        );
        checks.push(check);
    }
    let of_servers = environment::referred_to_in(layers, View::PROJECT);
    for server in &catalog.servers {
        if is_due(server.name()) && (server.is_on(None) || !only.is_empty()) {
            let mut check = Check::without_agent("Store", server.name());
            match Start::behind_gateway(server, None, &layers.context, &of_servers) {
                Ok(start) => check.start = Some(start),
                Err(error) => check.fail(&error),
            }
            locked::attach(layers, View::PROJECT, locked::Seen::Directly, &mut check);
            checks.push(check);
        }
    }
    Ok(checks)
}
