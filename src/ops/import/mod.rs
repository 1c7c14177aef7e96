//! `import`: from what agents already hold to definitions.
//!
//! Afterwards every entry that was taken in is in sync as it stands. An entry is rewritten only to move
//! a secret out, or because the user chose another agent's version.

mod definitions;
mod found;
mod machine_wide;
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
use super::values::moved_note;
use super::{Proposal, Workspace, add};
use crate::agent::{Scope, Style, Target};
use crate::deploy::{Claim, Request, project_targets};
use crate::model::{Definition, Provenance, ServerName};
use crate::project::{Layer, Layers, ListKind, View};
use definitions::is_entry_of;
use found::Warning;
use placing::Group;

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
            pin: Vec::new(),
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
    for entry in found.iter().filter(|entry| entry.is_read_again) {
        let personal = workspace.layers.personal_mut()?;
        let switches = personal.state.switches.remove_entry(&*entry.name);
        personal.restore_set_aside(&entry.name)?;
        personal.state.switches.extend(switches);
    }
    for entries in groups(found) {
        let mut group = Group::new(workspace, entries)?;
        if group.scope() == Scope::Global && group.has_edited_launcher() {
            import_group(workspace, &mut group, &mut request)?;
        } else {
            // Here `--force` means to keep hand edits, and never to change what other projects use.
            workspace
                .without_force(|workspace| import_group(workspace, &mut group, &mut request))?;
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

fn import_group<'a>(
    workspace: &mut Workspace<'a, '_>,
    group: &mut Group<'a>,
    request: &mut Request<'a>,
) -> Result<()> {
    if group.scope() == Scope::Global {
        machine_wide::keep_apart_from_store(workspace, group, request)?;
    }
    let Some(saved) = placing::place(workspace, group)? else {
        return Ok(());
    };
    let entries = &mut group.entries;
    if entries
        .iter()
        .all(|entry| entry.is_read_again || !entry.is_rewritten())
    {
        // The store has a copy of each value, and none has left a file.
        for key in saved.definition.variants.references()?.keys() {
            let note = moved_note(&saved.definition.name, key);
            workspace.report.notes.retain(|other| *other != note);
        }
    }
    for entry in entries.iter().filter(|entry| !entry.is_read_again) {
        tell_of(workspace, entry);
    }
    entries.retain(|entry| entry.standing != Standing::Unreachable);
    claim(workspace, &saved, entries, request)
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
            // The entry takes from the environment what the server's other entries have stored.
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
            is_import: entry.standing == Standing::Foreign,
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
    let subject = format!("`{key}` in {}", entry.place());
    let mut flag = target.scope.flag().to_owned();
    if let Some(folder) = &entry.elsewhere {
        let (home, rest) = folder.split_at(if folder.starts_with("~/") { 2 } else { 0 });
        flag += &format!(" -C {home}{}", shlex::try_quote(rest).unwrap_or_default());
    }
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
            entry.place()
        )),
    }
}
