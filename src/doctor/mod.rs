//! "Will this agent load it?": what reading its files shows, then what starting each server shows.

mod entry;
mod files;
mod probe;

use anyhow::Result;
use serde::Serialize;

pub use probe::{BYTES_PER_TOKEN, probe};

use crate::agent::{Agent, Agents, Scope, Target};
use crate::deploy::Inventory;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::process::basic_environment;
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
    #[serde(skip)]
    pub agent: Option<&'a Agent>,
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    pub start: Option<Start>,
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
        if check.start.is_some() || !check.findings.is_empty() {
            checks.push(check);
        }
    }
    for row in rows.into_values().filter(|row| row.state.is_out_of_step()) {
        let mut check = Check::new(target, &row.name);
        note_state(row, &mut check);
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
    for server in &catalog.servers {
        if is_due(server.name()) && (server.is_on(None) || !only.is_empty()) {
            checks.push(examine_server(layers, server));
        }
    }
    Ok(checks)
}

fn examine_server<'a>(layers: &Layers, server: &Server) -> Check<'a> {
    let mut check = Check::without_agent("Store", server.name());
    match ResolvedLaunch::resolve(server, None, &layers.context) {
        Ok(resolved) => {
            let inherited = basic_environment(&layers.context)
                .map(|(name, value)| (name.clone(), value.clone()));
            check.start = Some(Start {
                resolved,
                written: server.definition.launch().clone(),
                inherited: inherited.collect(),
            });
        }
        Err(error) => check.fail(&error),
    }
    check
}
