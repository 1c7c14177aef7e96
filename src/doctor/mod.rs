//! "Will this agent load it?": what reading its files shows, then what starting each server shows.

mod entry;
mod files;
mod probe;

use anyhow::Result;
use serde::Serialize;

pub use probe::probe;

use crate::agent::{Agent, Scope, Target};
use crate::mcp::launch::Launch;
use crate::server::Config;
use crate::store::Transaction;
use crate::sync::{Planner, Settings, World};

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

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Vitals {
    pub startup_ms: u64,
    pub tools: usize,
    pub context_tokens: usize,
}

/// A server as the agent would start it.
pub struct Start {
    pub launch: Launch,
    /// With its references still in it, for showing.
    pub written: Config,
    /// All that the agent hands on besides the server's own variables.
    pub inherited: Vec<(String, String)>,
}

/// One server in one agent or, with an empty name, the agent's files themselves.
#[derive(Default, Serialize)]
pub struct Patient<'a> {
    pub server: String,
    #[serde(rename = "agent")]
    pub agent_id: Option<&'a str>,
    pub scope: Option<Scope>,
    #[serde(flatten)]
    pub vitals: Option<Vitals>,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub agent: Option<&'a Agent>,
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    pub launch: Option<Start>,
    /// It came with the project, and the user has not accepted it.
    #[serde(skip)]
    pub needs_consent: bool,
}

impl<'a> Patient<'a> {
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

    fn note(&mut self, severity: Severity, cause: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding {
            severity,
            cause: cause.into(),
            fix: fix.into(),
        });
    }

    fn fail(&mut self, error: &anyhow::Error) {
        self.note(
            Severity::Failure,
            format!("{error:#}"),
            crate::error::hint_of(error).unwrap_or("Correct the entry"),
        );
    }

    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }
}

/// Reads the files; starts nothing. With nothing deployed, the stored servers are examined as `serve` would run them.
pub fn examine<'a>(
    world: World<'a>,
    targets: &[Target<'a>],
    only: &[String],
) -> Result<Vec<Patient<'a>>> {
    let (mut scratch, settings, mut patients) =
        (Transaction::default(), Settings::default(), Vec::new());
    let mut planner = Planner::detached(world, &mut scratch, &settings)?;
    let secrets = world.store.secrets()?;
    for target in targets.iter().copied() {
        let mut whole = Patient::new(target, "");
        let held = planner
            .held(target)
            .inspect_err(|error| whole.fail(error))
            .unwrap_or_default();
        if held
            .iter()
            .any(|held| only.is_empty() || only.contains(&held.name))
        {
            files::check(world, &mut planner, target, &held, &mut whole)?;
        }
        patients.extend((!whole.findings.is_empty()).then_some(whole));
        let others = files::other_layers(world, &mut planner, target);
        for held in held
            .iter()
            .filter(|held| only.is_empty() || only.contains(&held.name))
        {
            let mut patient = Patient::new(target, &held.name);
            files::check_layers(target, held, &others, &mut patient);
            entry::check(world, &secrets, target, held, &mut patient);
            patients.extend(
                (patient.launch.is_some() || !patient.findings.is_empty()).then_some(patient),
            );
        }
    }

    let listing = world.store.list()?;
    let is_due = |name: &str| {
        if only.is_empty() {
            patients.is_empty()
        } else {
            only.iter().any(|wanted| wanted == name)
                && patients.iter().all(|patient| patient.server != name)
        }
    };
    let stored = |name: &str| Patient {
        server: name.to_owned(),
        label: "Store".into(),
        ..Patient::default()
    };
    let mut extra = Vec::new();
    for (name, error) in listing
        .broken
        .iter()
        .filter(|(name, _)| only.is_empty() || is_due(name))
    {
        extra.push(Patient {
            findings: vec![Finding {
                severity: Severity::Failure,
                cause: format!("{error:#}"),
                fix: format!("`mcpsmgr edit {name}`"),
            }],
            ..stored(name)
        });
    }
    for server in listing
        .servers
        .iter()
        .filter(|server| is_due(&server.name) && (server.is_enabled() || !only.is_empty()))
    {
        let mut patient = stored(&server.name);
        let inherited = crate::mcp::process::basic_environment(world.context)
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let launch = Launch::resolve(server, None, &secrets, world.context)
            .inspect_err(|error| patient.fail(error))
            .ok();
        extra.push(Patient {
            launch: launch.map(|launch| Start {
                launch,
                written: server.variants.default.clone(),
                inherited,
            }),
            ..patient
        });
    }
    patients.extend(extra);
    match only
        .iter()
        .find(|name| patients.iter().all(|patient| patient.server != **name))
    {
        Some(name) => Err(world.store.not_stored(name)),
        None => Ok(patients),
    }
}
