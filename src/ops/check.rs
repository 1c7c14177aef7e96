//! `sync --check`: whether a list, its lock and the agents' files agree, and are fit to commit.

use anyhow::Result;

use super::sync::request;
use crate::agent::{self, Agents, EntryInFile};
use crate::deploy::{self, Action, Change, Decision, Inventory, Report, Request, Site, Survey};
use crate::edit::Map;
use crate::error::with_hint;
use crate::model::credentials;
use crate::packages::{LOCK_FILE, requests_of};
use crate::project::{Layers, ListKind, ServerList, has_secret_among_own_keys, machine_paths_in};

/// What `sync --check` found.
pub struct Check {
    /// The changes that `sync` would make, and warnings that do not fail the check.
    pub report: Report,
    /// What else fails it.
    pub problems: Vec<String>,
}

/// Needs no store, no secret and no network.
pub fn check(layers: &Layers, agents: &Agents, kind: ListKind) -> Result<Check> {
    let list = layers.require_list(kind)?;
    let has_lock = list.saved_lock()?.is_some();
    let request = Request {
        ignores_acceptance: true,
        ..request(layers, agents, kind)?
    };
    let mut survey = Survey::take(layers, agents, request)?;
    if let Some(index) = survey
        .unreadable
        .iter()
        .position(|(target, _)| survey.depends_on(layers, *target))
    {
        return Err(survey.unreadable.swap_remove(index).1);
    }

    let mut report = Report::default();
    let mut findings = Vec::new();

    for slot in survey
        .slots
        .iter()
        .filter(|slot| slot.decision != Decision::Keep)
    {
        // What is for one user alone is no part of the list, and `status` reports it.
        if slot.site != Site::entries(slot.site.target.agent.target(kind.scope())) {
            continue;
        }
        let change = slot.change(&survey.inventory);
        if !has_lock && differs_only_by_machine(agents, &change) {
            findings.push(format!(
                "`{}` in {} has a path of one machine",
                change.server, change.label
            ));
        } else if !has_lock
            && becomes_launcher(agents, &change)
            && has_listed_secret(list, &change.server)?
        {
            findings.push(format!(
                "`{}` in {} would no longer show its secret after `mcpsmgr sync`",
                change.server, change.label
            ));
        } else {
            report.changes.push(change);
            report.secrets.extend(slot.inline_values(&survey.inventory));
        }
    }
    let is_lock_current = deploy::is_lock_current(layers, kind, &survey, agents)?;
    if kind == ListKind::Team {
        findings.extend(audit_list(layers, list, &mut report)?);
        findings.extend(audit_files(
            layers,
            survey.read_targets().collect(),
            &mut survey.inventory,
        )?);
    }

    let mut problems = Vec::new();
    if has_lock {
        problems = findings;
    } else {
        // Before there were locks these passed, and a project without one keeps passing.
        for finding in findings {
            report.warn(finding);
        }
    }
    problems.extend(audit_pins(layers, list)?);
    if !is_lock_current {
        problems.push(format!("{LOCK_FILE} is out of date"));
    }
    if !report.changes.is_empty() {
        report.secrets.extend(layers.values_to_mask());
    }
    Ok(Check { report, problems })
}

/// Finds the pins that `sync` would refuse to install.
fn audit_pins(layers: &Layers, list: &ServerList) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for name in list.servers.keys() {
        let Some(server) = layers.find_listed(name, list.kind)? else {
            continue;
        };
        let whole = layers.whole_pin(name, server.layer)?.unwrap_or_default();
        let mut outcomes = vec![server.ensure_pin_is_current()];
        for request in requests_of(&server.definition) {
            outcomes.extend(
                whole
                    .tree_for(&request)
                    .map(|(_, tree)| tree.ensure_answers(&request)),
            );
        }
        problems.extend(
            outcomes
                .iter()
                .filter_map(|outcome| outcome.as_ref().err().map(with_hint)),
        );
    }
    Ok(problems)
}

/// Whether the change would put the launcher in the place of a direct entry.
fn becomes_launcher(agents: &Agents, change: &Change) -> bool {
    let deploy::Destination::Agent { id, .. } = &change.destination else {
        return false;
    };
    let starts_launcher = |entry: &Option<Map>| {
        let config = agent::decode(entry.as_ref()?, agents.find(id)).ok()?;
        Some(agent::launched_server(&config.launch).is_some())
    };
    starts_launcher(&change.before) == Some(false) && starts_launcher(&change.after) == Some(true)
}

fn has_listed_secret(list: &ServerList, name: &str) -> Result<bool> {
    let Some(listed) = list.servers.get(name) else {
        return Ok(false);
    };
    credentials::has_literal_in_any(&listed.definition.variants)
}

fn differs_only_by_machine(agents: &Agents, change: &Change) -> bool {
    let deploy::Destination::Agent { id, .. } = &change.destination else {
        return false;
    };
    let [before, after] = [&change.before, &change.after].map(|entry| {
        let config = agent::decode(entry.as_ref()?, agents.find(id)).ok()?;
        Some((
            agent::without_machine_paths(&config.launch)?,
            config.options,
        ))
    });
    change.action != Action::Remove && before.is_some() && before == after
}

fn audit_list(layers: &Layers, list: &ServerList, report: &mut Report) -> Result<Vec<String>> {
    let mut findings = Vec::new();
    let file = list.kind.label();
    for name in list
        .gateways
        .values()
        .flatten()
        .filter(|name| !list.servers.contains_key(*name))
    {
        findings.push(format!(
            "a gateway in {file} serves `{name}`, which the file does not define"
        ));
    }
    for (name, listed) in &list.servers {
        let launches = listed.definition.variants.launches()?;
        if has_listed_secret(list, name)? || has_secret_among_own_keys(&listed.definition)? {
            findings.push(format!("`{name}` in {file} holds a secret in clear text; use a reference and name it in `secrets`, or if it is none, name it in `plain`"));
            continue;
        }
        let locked = list.saved_lock()?.and_then(|lock| lock.servers.get(name));
        let mut paths: Vec<&str> = launches
            .iter()
            .flat_map(|launch| machine_paths_in(launch, &layers.context))
            .collect();
        let is_excused = |path: &str| locked.is_some_and(|locked| locked.excuses(path));
        paths.sort_by_key(|path| is_excused(path));
        let Some(path) = paths.first() else {
            continue;
        };
        let finding = format!(
            "`{name}` in {file} has `{path}`, a path of one machine; use `${{workspaceFolder}}` or `${{userHome}}`"
        );
        if is_excused(path) {
            report.warn(finding);
        } else {
            findings.push(finding);
        }
    }
    Ok(findings)
}

/// Looks at every entry in the files that could be committed, listed or not.
fn audit_files<'a>(
    layers: &Layers,
    targets: Vec<agent::Target<'a>>,
    inventory: &mut Inventory<'a>,
) -> Result<Vec<String>> {
    let mut findings = Vec::new();
    let list = layers.require_list(ListKind::Team)?;
    for target in targets {
        let prompts = inventory.prompts(layers, target)?;
        for entry in inventory.entries(layers, target)? {
            let Ok(config) = agent::decode(&entry.fields, Some(target.agent)) else {
                continue;
            };
            // A listed entry's paths are the list's, or show in the diff.
            let has_own_paths = !list.servers.contains_key(&entry.name)
                && !list.gateways.contains_key(&target.agent.id);
            let in_file = EntryInFile {
                agent: target.agent,
                key: &entry.key,
                fields: &entry.fields,
                prompts: &prompts,
            };
            let secret_keys = in_file
                .carry(&entry.name)
                .map(|carried| carried.secret_keys)
                .unwrap_or_default();
            let fault = if layers.has_literal_secret(&entry.name, target.scope, &config.launch) {
                let command = if entry.is_recorded || list.servers.contains_key(&entry.name) {
                    format!(
                        "mcpsmgr deploy {} -a {} --hide-secrets",
                        entry.name, target.agent.id
                    )
                } else {
                    "mcpsmgr import".to_owned()
                };
                format!(
                    "holds a secret in clear text; revoke it, and move the new one out with `{command}`"
                )
            } else if !secret_keys.is_empty() {
                format!(
                    "holds a secret in clear text, under {}; revoke it, and take it out by hand",
                    deploy::quoted(&secret_keys)
                )
            } else if has_own_paths
                && !entry.is_personal
                && !machine_paths_in(&config.launch, &layers.context).is_empty()
            {
                "has a path of one machine".to_owned()
            } else {
                continue;
            };
            let finding = format!(
                "`{}` in `{}` {fault}",
                entry.name,
                layers.context.show(&entry.path)
            );
            if !findings.contains(&finding) && !layers.require_project()?.ignores(&entry.path) {
                findings.push(finding);
            }
        }
    }
    Ok(findings)
}
