//! `import`: from what agents already hold to definitions.
//!
//! Afterwards every entry that was taken in is in sync as it stands. An entry is rewritten only to move
//! a secret out, or because the user chose another agent's version.

mod definitions;
mod found;
mod naming;
mod other_projects;
mod placing;
mod read;
pub mod unify;

use std::collections::HashSet;

use anyhow::Result;
use indexmap::IndexMap;

pub use found::{Found, Standing};
pub use other_projects::{OtherProject, find_in_other_projects, import_other_projects};
pub use read::{Wanted, find};

use super::save::Saved;
use super::{Proposal, Workspace, add};
use crate::agent::{Scope, Style, Target};
use crate::deploy::{Claim, Request, project_targets};
use crate::model::{Definition, Provenance, ServerName};
use crate::project::{Layer, Layers, ListKind, View};
use definitions::is_entry_of;
use found::Warning;

/// The entries that came with the project and that no accepted server accounts for. Their secrets
/// are left in, since taking one out could hide a part of the command.
pub fn to_review(layers: &Layers, found: &[Found]) -> Result<Vec<Proposal>> {
    let mut proposals: IndexMap<&ServerName, Proposal> = IndexMap::new();
    for entry in found
        .iter()
        .filter(|entry| entry.target.scope == Scope::Project)
    {
        let current = layers
            .find(&entry.name, View::PROJECT)?
            .filter(|server| server.is_accepted);
        if current
            .as_ref()
            .is_some_and(|server| is_entry_of(server, entry))
        {
            continue;
        }
        let config = entry.secrecy.conceal(&entry.config, &entry.name);
        let proposal = proposals.entry(&entry.name).or_insert_with(|| Proposal {
            new: Definition::new(entry.name.clone(), Provenance::ByHand, config.clone()),
            old: current.map(|server| server.definition),
        });
        proposal
            .new
            .variants
            .set_for_agent(&entry.target.agent.id, config);
    }
    Ok(proposals.into_values().collect())
}

/// Makes definitions of `found`, and records the entries as ours.
pub fn import<'a>(workspace: &mut Workspace<'a, '_>, found: &[Found<'a>]) -> Result<()> {
    let mut request = Request::following([""; 0]);
    for mut entries in groups(found) {
        if entries[0].is_machine_wide()
            && let Some(former) = placing::keep_apart_from_store(workspace, &mut entries)?
        {
            release(workspace, &former, &entries, &mut request)?;
        }
        if let Some(saved) = placing::place(workspace, &Vec::from_iter(&entries))? {
            for entry in &entries {
                tell_of(workspace, entry);
            }
            entries.retain(|entry| entry.standing != Standing::Unreachable);
            claim(workspace, &saved, &entries, &mut request)?;
        }
    }
    if workspace.has_list(ListKind::Team)? {
        request.add_targets(project_targets(workspace.layers, workspace.agents)?);
    }
    workspace.deploy(request)
}

/// The entries of each name in each scope. The machine-wide ones come first, since only the store can
/// hold those, and the user's personal ones last, since they are laid over the project's.
fn groups<'a>(found: &[Found<'a>]) -> Vec<Vec<Found<'a>>> {
    let in_project: HashSet<&ServerName> = found
        .iter()
        .filter(|entry| {
            entry.target.scope == Scope::Project && entry.standing != Standing::Unreachable
        })
        .map(|entry| &entry.name)
        .collect();
    let mut groups: IndexMap<(Scope, &ServerName), Vec<Found>> = IndexMap::new();
    for entry in found {
        let mut prepared = entry.clone();
        prepared.has_project_namesake =
            entry.target.scope == Scope::Local && in_project.contains(&entry.name);
        if prepared.is_rewritten() && prepared.has_literal_secret() {
            prepared.hand_directory_to_launcher();
        }
        groups
            .entry((entry.target.scope, &entry.name))
            .or_default()
            .push(prepared);
    }
    groups.sort_by_key(|(scope, _), _| (*scope != Scope::Global, *scope));
    groups.into_values().collect()
}

/// Lets go of the machine-wide entries that we had written for the server `former`.
fn release<'a>(
    workspace: &mut Workspace,
    former: &str,
    entries: &[Found<'a>],
    request: &mut Request<'a>,
) -> Result<()> {
    for entry in entries
        .iter()
        .filter(|entry| entry.standing == Standing::Edited)
    {
        if let Some(list) = workspace.layers.list_mut(ListKind::Machine)? {
            list.exclude(former, &entry.target.agent.id);
        }
        request.target(entry.target).take.insert(former.to_owned());
    }
    Ok(())
}

/// Notes in the layers, and in `request`, that `entries` are the entries of the saved server.
fn claim<'a>(
    workspace: &mut Workspace<'a, '_>,
    saved: &Saved,
    entries: &[Found<'a>],
    request: &mut Request<'a>,
) -> Result<()> {
    let Some(first) = entries.first() else {
        return Ok(());
    };
    let name = &saved.definition.name;
    let scope = first.target.scope;
    let stored = workspace
        .layers
        .secrets_for(&saved.definition, saved.layer, View::of(scope))?;
    let mut is_portable = true;
    for entry in entries {
        let own = &entry.config.options.own_references;
        let mut references = entry.config.launch.references().into_keys();
        let style = if entry.is_rewritten() {
            (entry.standing != Standing::EditedLauncher).then_some(Style::Hidden)
        } else if entry.has_literal_secret() {
            Some(Style::Inline)
        } else if references.any(|name| stored.contains_key(name) && !own.contains_key(name)) {
            // The entry takes from the environment what another scope or project has stored.
            Some(Style::Portable)
        } else {
            None
        };
        is_portable &= style == Some(Style::Portable);
        // The agent's personal layer is surveyed with its project file.
        let target = if scope == Scope::Local {
            entry.target.agent.target(Scope::Project)
        } else {
            entry.target
        };
        let claim = Claim {
            key: Some(entry.key.clone()),
            style,
            is_rewritten: entry.is_rewritten(),
        };
        request
            .target(target)
            .claims
            .insert((scope, name.to_string()), claim);
    }
    request
        .names
        .get_or_insert_default()
        .insert(name.to_string());

    if scope == Scope::Local {
        let marks = workspace.layers.personal_mut()?.state.marks_mut(name);
        if !marks.agents.contains(&first.target.agent.id) {
            marks.agents.push(first.target.agent.id.clone());
        }
        return Ok(());
    }
    let kind = ListKind::of(scope);
    let shared = entries.iter().filter(|entry| !entry.is_personal);
    let targets: Vec<Target> = shared.map(|entry| entry.target).collect();
    if targets.is_empty() && saved.layer != Layer::List(kind) {
        return Ok(());
    }
    let style = (is_portable && !workspace.is_listed(kind, name)?).then_some(Style::Portable);
    add::share(workspace, kind, saved, &targets, style)?;
    workspace.excuse_imported_paths(kind, name)
}

/// Says what the user should know of an entry whose server has been saved.
fn tell_of(workspace: &mut Workspace, entry: &Found) {
    let Found {
        key, name, target, ..
    } = entry;
    let report = &mut workspace.report;
    let subject = format!("`{key}` in {}", target.label());
    let flag = target.scope.flag();
    let deploy = format!("mcpsmgr deploy {name} -a {}{flag}", target.agent.id);
    if **name != **key {
        report.info(format!(
            "{subject} keeps that key, and its server is named `{name}`"
        ));
    }
    for warning in &entry.warnings {
        match warning {
            Warning::Flaw(_) if entry.is_rewritten() => {}
            Warning::Flaw(cause) => report.warn(format!(
                "{subject} does not work here as it stands: {cause}; `{deploy}` rewrites it"
            )),
            Warning::Other(_) if entry.is_replaced => {}
            Warning::Other(clause) => report.warn(format!("{subject} {clause}")),
        }
    }
    if entry.is_rewritten() || !entry.has_literal_secret() {
        return;
    }
    match entry.obstacle_to_rewriting() {
        Some(obstacle) => report.warn(format!(
            "{subject} keeps a secret in clear text, since {obstacle}; take it out by hand"
        )),
        None => report.warn(format!(
            "`{name}` keeps a secret in {}; `{deploy} --hide-secrets` moves it out",
            target.label()
        )),
    }
}
