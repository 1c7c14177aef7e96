//! Deciding which layer an imported server goes to. No scope's entries change what another scope has.

use anyhow::Result;

use super::definitions::{as_edit_of, combine, is_entry_of, stored_but_exported, with_variants};
use super::{Found, Standing};
use crate::agent::Scope;
use crate::ops::save::{Incoming, Lineage, Saved};
use crate::ops::values::Audience;
use crate::ops::{SaveFor, Workspace};
use crate::project::{Layer, ListKind, Server, View};

/// The entries of one name in one scope. There is at least one.
pub(super) struct Group<'a> {
    pub entries: Vec<Found<'a>>,
    /// The server has more entries beside these, which must stay as they are.
    pub has_other_holders: bool,
}

impl<'a> Group<'a> {
    pub(super) fn new(workspace: &Workspace, entries: Vec<Found<'a>>) -> Result<Self> {
        Ok(Self {
            has_other_holders: has_other_holders(workspace, &entries)?,
            entries,
        })
    }

    pub(super) fn scope(&self) -> Scope {
        self.entries[0].target.scope
    }

    pub(super) fn has_edited_launcher(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.standing == Standing::EditedLauncher)
    }

    /// Whether we wrote all of the entries.
    pub(super) fn is_ours(&self) -> bool {
        self.entries
            .iter()
            .all(|entry| matches!(entry.standing, Standing::Edited | Standing::EditedLauncher))
    }

    /// Whether the agents have only machine-wide files, so that a variant for them reaches no project.
    pub(super) fn is_for_machine_wide_agents(&self) -> bool {
        self.entries
            .iter()
            .all(|entry| !entry.target.agent.has(Scope::Project))
    }

    pub(super) fn is_of(&self, server: &Server) -> bool {
        server.is_accepted && self.entries.iter().all(|entry| is_entry_of(server, entry))
    }

    fn all(&self) -> Vec<&Found<'a>> {
        self.entries.iter().collect()
    }

    fn combined(&self) -> Incoming {
        combine(&self.entries[0].name, &self.all())
    }

    /// `current` as the entries have it. It keeps its default where others depend on that.
    fn laid_over(&self, current: &Server) -> Result<Incoming> {
        if self.has_other_holders {
            current.ensure_accepted()?;
        }
        let keeps_default = self.has_other_holders
            || self.has_edited_launcher()
            || (self.is_for_machine_wide_agents() && !self.is_ours());
        if !keeps_default {
            return as_edit_of(current, &self.all());
        }
        let mut differing = self.all();
        differing.retain(|entry| !is_entry_of(current, entry));
        with_variants(current, &differing)
    }
}

/// Finds or makes the definition that the group's entries are the entries of. Returns `None` if saving
/// it is blocked.
pub(super) fn place(workspace: &mut Workspace, group: &Group) -> Result<Option<Saved>> {
    let is_personal = group.entries.iter().any(|entry| entry.is_personal)
        && workspace.layers.has_local_version(&group.entries[0].name);
    match group.scope() {
        Scope::Global => place_machine_wide(workspace, group),
        Scope::Project if !is_personal => place_for_project(workspace, group),
        Scope::Project | Scope::Local => place_for_user(workspace, group).map(Some),
    }
}

fn find(workspace: &Workspace, group: &Group, view: View) -> Result<Option<Server>> {
    let current = workspace.layers.find(&group.entries[0].name, view)?;
    current
        .map(|server| workspace.layers.with_origin(server))
        .transpose()
}

fn unchanged(workspace: &mut Workspace, current: Server) -> Result<Saved> {
    workspace.mention(current.layer, current.name())?;
    Ok(Saved {
        definition: current.definition,
        layer: current.layer,
    })
}

fn place_machine_wide(workspace: &mut Workspace, group: &Group) -> Result<Option<Saved>> {
    let Some(current) = find(workspace, group, View::MACHINE)? else {
        return workspace.save(None, group.combined(), SaveFor::Store);
    };
    if group.is_of(&current) {
        return unchanged(workspace, current).map(Some);
    }
    let mut incoming = group.laid_over(&current)?;
    if group.is_ours() {
        incoming.lineage = Lineage::Derived;
    }
    workspace.save(Some(&current), incoming, SaveFor::MachineWide)
}

/// What a project's own files say never replaces a stored server or value, which other projects may
/// come to use. It is kept for the project.
fn place_for_project(workspace: &mut Workspace, group: &Group) -> Result<Option<Saved>> {
    let is_personal = group.entries.iter().any(|entry| entry.is_personal);
    let view = if is_personal {
        View::PROJECT
    } else {
        View::SHARED
    };
    let Some(current) = find(workspace, group, view)? else {
        return workspace.save(None, group.combined(), SaveFor::Project);
    };
    if !group.has_other_holders {
        keep_out_stored_values(workspace, group, &current)?;
    }
    if group.is_of(&current) && (group.has_other_holders || !brings_more(&current, group)?) {
        return unchanged(workspace, current).map(Some);
    }

    let Incoming {
        definition,
        values,
        lineage,
    } = group.laid_over(&current)?;
    let name = definition.name.clone();
    let is_same = current.is_accepted && definition.essence() == current.definition.essence();
    let layer = match current.layer {
        layer if is_same => layer,
        _ if workspace.has_list(ListKind::Team)? => Layer::TEAM,
        _ => Layer::Personal,
    };
    if lineage == Lineage::Derived {
        workspace
            .layers
            .grant_secrets(&current.secrets, &definition)?;
    }
    if !is_same && layer == Layer::Personal {
        workspace
            .layers
            .personal_mut()?
            .shareable_library_mut(&name)
            .put(definition.clone())?;
    }
    let mut audience = Audience::Project;
    if current.layer == Layer::Store {
        audience = Audience::Own;
        workspace.report.info(format!(
            "This project's `{name}` differs from the stored one, and is kept as its own version"
        ));
    }
    workspace.give_values(&definition, layer, &values, audience)?;
    Ok(Some(Saved { definition, layer }))
}

/// What the entries take from the environment or from a prompt, the project goes on taking from there,
/// although the store has a value for it. That value may be another account's.
fn keep_out_stored_values(
    workspace: &mut Workspace,
    group: &Group,
    current: &Server,
) -> Result<()> {
    for entry in &group.entries {
        let mut keys = stored_but_exported(current, entry);
        keys.retain(|key| current.secrets[key].layer == Layer::Store);
        if !keys.is_empty() {
            let state = &mut workspace.layers.personal_mut()?.state;
            state
                .not_from_store
                .entry(current.name().to_owned())
                .or_default()
                .extend(keys);
        }
    }
    Ok(())
}

/// Keeps the server as `--local` would: for this user, in this project. It is a version of its own
/// unless the project has the same, so that no later server of that name takes its place.
fn place_for_user(workspace: &mut Workspace, group: &Group) -> Result<Saved> {
    let Incoming {
        definition, values, ..
    } = match find(workspace, group, View::PROJECT)? {
        Some(current) if group.has_other_holders && group.is_of(&current) => {
            return unchanged(workspace, current);
        }
        Some(current) => {
            if !group.has_other_holders {
                keep_out_stored_values(workspace, group, &current)?;
            }
            let incoming = group.laid_over(&current)?;
            if incoming.lineage == Lineage::Derived {
                workspace
                    .layers
                    .grant_secrets(&current.secrets, &incoming.definition)?;
            }
            incoming
        }
        None => {
            store_without_values(workspace, group.combined())?;
            group.combined()
        }
    };
    workspace
        .layers
        .personal_mut()?
        .put_local_version(definition.clone())?;
    workspace.give_values(&definition, Layer::Personal, &values, Audience::Local)?;
    Ok(Saved {
        definition,
        layer: Layer::Personal,
    })
}

/// Lets other projects have the server too, with values of their own.
pub(super) fn store_without_values(
    workspace: &mut Workspace,
    mut incoming: Incoming,
) -> Result<()> {
    workspace
        .report
        .secrets
        .extend(std::mem::take(&mut incoming.values).into_values());
    workspace.save(None, incoming, SaveFor::Store)?;
    Ok(())
}

/// Whether the stored server has a variant that none of the entries has. It came from a machine-wide
/// file or from another project, and must not reach this project's list.
fn brings_more(current: &Server, group: &Group) -> Result<bool> {
    let variants = &current.definition.variants;
    if current.layer != Layer::Store || current.definition.source().is_some() {
        return Ok(false);
    }
    let mut has_default = false;
    for entry in &group.entries {
        has_default |=
            variants.for_agent(&entry.target.agent.id)?.launch == variants.default.launch;
    }
    let is_among_entries = |id: &String| {
        group
            .entries
            .iter()
            .any(|entry| entry.target.agent.id == *id)
    };
    Ok(!has_default || !variants.overrides.keys().all(is_among_entries))
}

fn has_other_holders(workspace: &Workspace, entries: &[Found]) -> Result<bool> {
    let first = &entries[0];
    let scope = first.target.scope;
    let mut holders = Vec::new();
    for deployment in workspace.users.deployments(workspace.layers, &first.name)? {
        let is_alongside = match scope {
            Scope::Global => deployment.scope == Scope::Global,
            Scope::Project => {
                deployment.is_here(workspace.layers) && deployment.scope == Scope::Project
            }
            Scope::Local => deployment.is_here(workspace.layers),
        };
        if is_alongside {
            holders.push((deployment.agent, deployment.scope));
        }
    }
    let kind = ListKind::of(scope);
    if let Some(listed) = workspace
        .layers
        .list(kind)?
        .and_then(|list| list.servers.get(&*first.name))
    {
        holders.extend(listed.agents.iter().map(|id| (id.clone(), kind.scope())));
    }
    holders.retain(|(id, held_in)| {
        *held_in != scope || entries.iter().all(|entry| entry.target.agent.id != *id)
    });
    Ok(!holders.is_empty() || first.has_project_namesake)
}
