//! `status` and `info`: what a refresh would decide, and which layer each thing comes from.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use super::refresh::{Coverage, note_differences_from_store};
use crate::agent::{self, Agents, Scope, Target};
use crate::context::Context;
use crate::deploy::{Decision, Holds, Reason, Report, Slot, Survey, Wanted, is_lock_current};
use crate::model::template::BUILTINS;
use crate::packages::LOCK_FILE;
use crate::project::{Layer, Layers, ListKind, PersonalPart, Server, View};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum State {
    InSync,
    Off,
    /// It is behind the agent's gateway entry.
    Served,
    Unmanaged,
    /// The agent uses a different entry, from its personal layer, that is not ours.
    Shadowed,
    /// It was deleted from a machine-wide file, which a refresh leaves unless it is named.
    Removed,
    Outdated,
    Missing,
    EditedByHand,
    Conflict,
    Broken,
}

impl From<State> for &str {
    fn from(state: State) -> Self {
        match state {
            State::InSync => "in sync",
            State::Off => "off",
            State::Served => "via gateway",
            State::Unmanaged => "unmanaged",
            State::Shadowed => "shadowed",
            State::Removed => "removed",
            State::Outdated => "outdated",
            State::Missing => "missing",
            State::EditedByHand => "edited by hand",
            State::Conflict => "conflict",
            State::Broken => "broken",
        }
    }
}

impl State {
    /// Whether a refresh would change the entry, or fail over it.
    pub fn is_out_of_step(self) -> bool {
        !matches!(
            self,
            Self::InSync
                | Self::Off
                | Self::Served
                | Self::Unmanaged
                | Self::Shadowed
                | Self::Removed
        )
    }
}

/// Where one of a server's references gets its value.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Variable {
    pub name: String,
    /// `stored secret`, `environment`, `default` or `not set`.
    pub from: &'static str,
    /// The layer of a stored secret.
    pub layer: Option<Layer>,
}

impl Variable {
    /// The source in a word or two.
    pub fn label(&self) -> &'static str {
        self.layer.map_or(self.from, Layer::label)
    }
}

pub fn variables(server: &Server, context: &Context) -> Result<Vec<Variable>> {
    let mut variables = Vec::new();
    for (name, is_required) in server.definition.variants.references()? {
        if BUILTINS.contains(&name.as_str()) {
            continue;
        }
        let layer = server.secrets.get(&name).map(|stored| stored.layer);
        let from = match (layer, context.var(&name)) {
            (Some(_), _) => "stored secret",
            (None, Some(_)) => "environment",
            (None, None) if is_required => "not set",
            (None, None) => "default",
        };
        variables.push(Variable { name, from, layer });
    }
    Ok(variables)
}

/// Where a server's definition and values come from.
#[derive(Clone)]
pub struct Sources {
    pub layer: Layer,
    pub variables: Vec<Variable>,
}

impl Sources {
    /// Whether there is no more to say than that the server is the stored one.
    pub fn is_only_the_store(&self) -> bool {
        self.layer == Layer::Store && self.variables.is_empty()
    }
}

/// The sources of each row's server. An entry that is not ours has none.
pub fn sources(layers: &Layers, rows: &[Row]) -> Result<Vec<Option<Sources>>> {
    let mut known: HashMap<(&str, View), Option<Sources>> = HashMap::new();
    let mut all = Vec::new();
    for row in rows {
        if row.state == State::Unmanaged {
            all.push(None);
            continue;
        }
        let view = view_of(layers, row)?;
        let sources = match known.entry((&row.name, view)) {
            Entry::Occupied(found) => found.into_mut(),
            Entry::Vacant(place) => match layers.find(&row.name, view) {
                Ok(Some(server)) => place.insert(Some(Sources {
                    layer: server.layer,
                    variables: variables(&server, &layers.context)?,
                })),
                _ => place.insert(None),
            },
        };
        all.push(sources.clone());
    }
    Ok(all)
}

/// The view that gives the server which the row's entry starts in this project.
fn view_of(layers: &Layers, row: &Row) -> Result<View> {
    if row.target.scope != Scope::Global || !row.is_launched {
        return Ok(View::of(row.target.scope));
    }
    let is_in_machine_list = layers
        .list(ListKind::Machine)?
        .is_some_and(|list| list.servers.contains_key(&row.name));
    let is_accepted_here =
        matches!(layers.find(&row.name, View::PROJECT), Ok(Some(server)) if server.is_accepted);
    Ok(match (is_in_machine_list, is_accepted_here) {
        (true, _) => View {
            personal: PersonalPart::All,
            ..View::MACHINE
        },
        (false, true) => View::PROJECT,
        (false, false) => View {
            personal: PersonalPart::All,
            list: None,
        },
    })
}

/// Each target with each server that it has from us. A namesake that was written by hand is not one.
pub fn deployed<'a>(
    layers: &Layers,
    agents: &'a Agents,
    coverage: &Coverage<'a>,
) -> Result<Vec<(Target<'a>, String)>> {
    let mut rows = status(layers, agents, coverage, None)?.rows;
    rows.retain(|row| {
        !matches!(
            row.state,
            State::Unmanaged | State::Conflict | State::Removed
        )
    });
    Ok(rows.into_iter().map(|row| (row.target, row.name)).collect())
}

/// One server in one agent.
pub struct Row<'a> {
    pub name: String,
    pub target: Target<'a>,
    pub state: State,
    /// Why a refresh would stop at it.
    pub reason: Option<Reason>,
    /// The entry is exactly what we would write, from what the user has accepted.
    pub is_trusted: bool,
    /// mcpsmgr starts the server, and so looks it up in whichever project the agent runs.
    pub is_launched: bool,
}

impl Row<'_> {
    /// The command that brings the entry in line, or says how.
    pub fn remedy(&self) -> String {
        let refresh = format!(
            "mcpsmgr deploy --refresh{}",
            ListKind::of(self.target.scope).flag()
        );
        match &self.reason {
            Some(reason) => reason.remedy(&self.name, &format!("{refresh} --force")),
            None => format!("Bring the entries in line with `{refresh}`"),
        }
    }
}

pub struct Status<'a> {
    pub rows: Vec<Row<'a>>,
    /// Notes, and a failure for each file that cannot be read.
    pub report: Report,
    pub is_lock_current: bool,
}

impl Status<'_> {
    /// Whether a refresh would change nothing, and succeed.
    pub fn is_in_step(&self) -> bool {
        self.is_lock_current
            && self.report.failures.is_empty()
            && !self.rows.iter().any(|row| row.state.is_out_of_step())
    }
}

pub fn status<'a>(
    layers: &Layers,
    agents: &'a Agents,
    coverage: &Coverage<'a>,
    names: Option<&[String]>,
) -> Result<Status<'a>> {
    let request = coverage.request(layers, agents, names)?;
    let mut report = Report::default();
    note_differences_from_store(layers, &request, &mut report)?;
    let mut survey = Survey::take(layers, agents, request)?;
    let mut is_current = true;
    for kind in [ListKind::Team, ListKind::Machine] {
        if !is_lock_current(layers, kind, &survey, agents)? {
            is_current = false;
            report.info(format!(
                "{LOCK_FILE} is out of date; `mcpsmgr sync{}` updates it",
                kind.flag()
            ));
        }
    }

    let mut rows = Vec::new();
    for slot in &survey.slots {
        let Some(state) = state_of(slot) else {
            continue;
        };
        let reason = match &slot.decision {
            Decision::Blocked { reason, .. } => Some(reason.clone()),
            _ => slot.cannot_start.clone(),
        };
        if let Some(bar) = &slot.bar {
            report.info(format!(
                "`{}` is in the file, but {}. {}",
                slot.name, bar.cause, bar.fix
            ));
        }
        let sharers = slot
            .agents
            .iter()
            .filter(|id| **id != slot.site.target.agent.id)
            .filter_map(|id| agents.find(id));
        for agent in std::iter::once(slot.site.target.agent).chain(sharers) {
            let row = Row {
                name: slot.name.clone(),
                target: agent.target(slot.site.target.scope),
                state,
                reason: reason.clone(),
                is_trusted: slot.is_as_wanted && slot.is_accepted(),
                is_launched: slot
                    .wanted
                    .desired()
                    .is_some_and(|desired| desired.rendered.launcher_reason.is_some())
                    && !(slot.is_imported && slot.site.is_machine_wide()),
            };
            add_row(&mut rows, row, slot.site.holds);
        }
    }
    for target in survey.read_targets().collect::<Vec<_>>() {
        rows.extend(served_rows(layers, &mut survey, target, &rows)?);
    }
    for agent in agents.iter().filter(|agent| agent.has(Scope::Local)) {
        let target = agent.target(Scope::Project);
        if matches!(coverage, Coverage::Usual) || survey.read_targets().any(|read| read == target) {
            add_foreign_local_entries(layers, &mut survey, target, &mut rows, &mut report);
        }
    }

    for note in std::mem::take(&mut survey.notes) {
        report.note(note);
    }
    survey.report_unreadable(layers, &mut report);
    Ok(Status {
        rows,
        report,
        is_lock_current: is_current,
    })
}

/// An off list has no column of its own. It shows in the entry that it switches off.
fn add_row<'a>(rows: &mut Vec<Row<'a>>, row: Row<'a>, holds: Holds) {
    if holds == Holds::OffList
        && let Some(entry) = rows
            .iter_mut()
            .find(|other| other.name == row.name && other.target == row.target)
    {
        if !entry.state.is_out_of_step() {
            *entry = row;
        }
        return;
    }
    rows.push(row);
}

/// A refresh does not look at what somebody else wrote in the agent's personal layer, but the agent
/// uses it in place of the project's entry.
fn add_foreign_local_entries<'a>(
    layers: &Layers,
    survey: &mut Survey<'a>,
    target: Target<'a>,
    rows: &mut Vec<Row<'a>>,
    report: &mut Report,
) {
    let local = target.agent.target(Scope::Local);
    let mut entries = survey.inventory.entries(layers, local).unwrap_or_default();
    entries.retain(|entry| {
        !entry.is_recorded
            && !rows
                .iter()
                .any(|row| row.target == local && row.name == entry.name)
    });
    if entries.is_empty() {
        return;
    }
    let shared = survey.inventory.entries(layers, target).unwrap_or_default();
    for entry in entries {
        let shadowed = shared.iter().find(|other| {
            other.key == entry.key
                && !agent::means_the_same(target.agent, &other.fields, &entry.fields)
        });
        let row = shadowed.and_then(|other| {
            rows.iter_mut()
                .find(|row| row.target == target && row.name == other.name)
        });
        if let Some(row) = row.filter(|row| row.state == State::InSync) {
            row.state = State::Shadowed;
            report.warn(format!(
                "{} uses another `{key}`, from its local scope in `{}`, in place of the project's; `mcpsmgr import {key}` keeps that one for you",
                target.agent.name,
                layers.context.show(&entry.path),
                key = entry.key,
            ));
        }
        if survey.request.covers(&entry.name) {
            rows.push(Row {
                name: entry.name,
                target: local,
                state: State::Unmanaged,
                reason: None,
                is_trusted: false,
                is_launched: false,
            });
        }
    }
}

fn served_rows<'a>(
    layers: &Layers,
    survey: &mut Survey<'a>,
    target: Target<'a>,
    rows: &[Row],
) -> Result<Vec<Row<'a>>> {
    let with_entries: HashSet<&str> = rows
        .iter()
        .filter(|row| row.target == target)
        .map(|row| &*row.name)
        .collect();
    let mut served = Vec::new();
    for name in survey.inventory.limited_to(layers, target)? {
        if survey.request.covers(&name) && !with_entries.contains(&*name) {
            let server = layers.find(&name, View::of(target.scope)).ok().flatten();
            let is_off = server.is_some_and(|server| !server.is_on(Some(&target.agent.id)));
            served.push(Row {
                name,
                target,
                state: if is_off { State::Off } else { State::Served },
                reason: None,
                is_trusted: false,
                is_launched: true,
            });
        }
    }
    Ok(served)
}

/// Returns `None` for a slot that there is nothing to say about.
fn state_of(slot: &Slot) -> Option<State> {
    let is_off_list = slot.site.holds == Holds::OffList;
    Some(match (&slot.decision, &slot.wanted) {
        (Decision::Keep, Wanted::Entry(desired)) if is_off_list || !desired.is_on => State::Off,
        (Decision::Keep, Wanted::Entry(_))
            if slot.bar.as_ref().is_some_and(|bar| bar.is_deliberate) =>
        {
            State::Off
        }
        (Decision::Keep, Wanted::Entry(_)) if slot.cannot_start.is_some() => State::Broken,
        (Decision::Keep, Wanted::Entry(_)) => State::InSync,
        (Decision::Keep, Wanted::AnotherWorktrees) if slot.is_present => State::InSync,
        (Decision::Keep, Wanted::Gone) if slot.site.is_machine_wide() && slot.server.is_some() => {
            State::Removed
        }
        (Decision::Keep, _) if slot.is_present && !is_off_list => State::Unmanaged,
        (Decision::Keep, _) => return None,
        (Decision::Add(_), _) if !is_off_list => State::Missing,
        (Decision::Add(_) | Decision::Update(_) | Decision::Remove, _) => State::Outdated,
        (Decision::Blocked { reason, .. }, _) => match reason {
            Reason::EditedByHand(_) | Reason::HasAdditions(_) => State::EditedByHand,
            Reason::NotAccepted if slot.is_present => State::Outdated,
            Reason::NotAccepted => State::Missing,
            Reason::Undefined(_)
            | Reason::ListedElsewhere
            | Reason::BrokenDefinition(_)
            | Reason::NeedsLauncher(_) => State::Broken,
            _ => State::Conflict,
        },
    })
}
