//! `add`, `install` and `deploy NAME`: saving servers, and giving them to agents.

use anyhow::Result;
use indexmap::IndexMap;

use super::save::{Incoming, Lineage, Saved};
use super::values::Audience;
use super::{Amendments, SaveFor, Workspace, kit};
use crate::agent::{Scope, Style, Target};
use crate::deploy::{Request, machine_wide_targets, project_targets};
use crate::error::advise;
use crate::model::{Definition, Input, ServerName, credentials};
use crate::project::{Layer, Layers, Link, ListKind, LocalMarks, Selected, Server, View};
use crate::source::bind::Bound;

/// A server that some layer has already.
pub struct Known {
    pub name: String,
    /// The agents that it is meant for, when it was chosen as a member of a bundle.
    pub only_for: Option<Vec<String>>,
    /// The user asked for it by its own name.
    pub by_name: bool,
}

impl Known {
    /// The servers that a word on the command line stands for.
    pub fn of(selected: &Selected) -> Vec<Self> {
        let mut known = Vec::new();
        for server in &selected.servers {
            known.push(Self {
                name: server.name().to_owned(),
                only_for: if selected.by_name {
                    None
                } else {
                    server.definition.agents.clone()
                },
                by_name: selected.by_name,
            });
        }
        known
    }
}

/// Servers that a source gave.
pub struct Fresh {
    pub bound: Bound,
    /// The name of the kit, if the source is one.
    pub kit: Option<String>,
}

#[derive(Default)]
pub struct Add<'a> {
    pub known: Vec<Known>,
    pub fresh: Vec<Fresh>,
    /// Values for the known servers' open references.
    pub given: IndexMap<String, String>,
    pub amendments: Amendments,
    pub targets: Vec<Target<'a>>,
    pub is_local: bool,
    pub style: Option<Style>,
    /// Where a list has a known server that the store has otherwise, the list takes the stored one.
    pub prefers_stored: bool,
    /// The known server is copied to this name, and the copy is what the targets get.
    pub copy_name: Option<ServerName>,
    /// Entries to take out in the same change.
    pub dropped: Vec<(Target<'a>, String)>,
}

impl Add<'_> {
    pub fn save_for(&self) -> SaveFor {
        SaveFor::of(&self.targets, self.is_local)
    }

    /// The names that the servers get.
    pub fn names(&self) -> Vec<String> {
        let known = self
            .known
            .iter()
            .map(|known| self.copy_name.as_deref().unwrap_or(&known.name));
        let fresh = self
            .fresh
            .iter()
            .flat_map(|fresh| &fresh.bound.resolution.servers);
        known
            .chain(fresh.map(|server| &*server.name))
            .map(str::to_owned)
            .collect()
    }

    /// The values that one agent asks its user for, that a target cannot ask for, and that nothing supplies.
    pub fn unanswered_prompts(&self, layers: &Layers) -> Result<Vec<Input>> {
        let mut inputs: IndexMap<String, Input> = IndexMap::new();
        for known in &self.known {
            let Ok(Some(server)) = layers.find(&known.name, self.save_for().view()) else {
                continue;
            };
            let variants = &server.definition.variants;
            for (name, reference) in variants.own_references() {
                let is_supplied = self.given.contains_key(&name)
                    || server.secrets.contains_key(&name)
                    || layers.context.var(&name).is_some();
                for target in meant_for(&self.targets, known.only_for.as_deref()) {
                    let config = variants.for_agent(&target.agent.id)?;
                    let is_open = config.launch.references().contains_key(name.as_str())
                        && !config.options.own_references.contains_key(&name);
                    if is_open && !is_supplied && server.is_accepted {
                        inputs.insert(name.clone(), reference.as_input(&name));
                    }
                }
            }
        }
        Ok(inputs.into_values().collect())
    }
}

impl SaveFor {
    /// Whom a definition is for when it goes to `targets`.
    pub fn of(targets: &[Target], is_local: bool) -> Self {
        if is_local {
            Self::Local
        } else if targets.iter().any(|target| target.scope == Scope::Global) {
            Self::MachineWide
        } else {
            Self::Project
        }
    }
}

/// Stores what sources gave, and writes it to no agent.
pub fn install(workspace: &mut Workspace, fresh: &[Bound], amendments: &Amendments) -> Result<()> {
    for bound in fresh {
        for saved in workspace.save_bound(bound, amendments, SaveFor::Store)? {
            workspace.trust_if_from_project(&saved.definition)?;
            workspace.mention(Layer::Store, &saved.definition.name)?;
        }
    }
    Ok(())
}

pub fn add<'a>(workspace: &mut Workspace<'a, '_>, request: &Add<'a>) -> Result<()> {
    let save_for = request.save_for();
    if request
        .targets
        .iter()
        .any(|target| target.scope == Scope::Project)
    {
        workspace.layers.require_project()?;
    }
    if let Some(target) = request
        .targets
        .iter()
        .find(|target| request.is_local && target.scope == Scope::Global)
    {
        return Err(advise(
            format!(
                "{} has only a machine-wide file, so it cannot get a server for this project alone",
                target.agent.name
            ),
            "Name only the other agents with `-a`, or go without `--local`",
        ));
    }

    let mut servers: Vec<(Saved, Vec<Target>)> = Vec::new();
    for known in &request.known {
        if known.by_name {
            workspace
                .layers
                .store
                .keep_despite_kits(workspace.txn, &known.name)?;
        }
        // A name can mean one server in the machine-wide files and another in the project's.
        let targets = meant_for(&request.targets, known.only_for.as_deref());
        let (machine_wide, in_project): (Vec<Target>, Vec<Target>) = targets
            .iter()
            .partition(|target| target.scope == Scope::Global);
        for targets in [machine_wide, in_project]
            .into_iter()
            .filter(|targets| !targets.is_empty())
        {
            let saved = save_known(
                workspace,
                &known.name,
                request,
                SaveFor::of(&targets, request.is_local),
            )?;
            servers.extend(saved.map(|saved| (saved, targets)));
        }
    }
    for fresh in &request.fresh {
        let saved = match &fresh.kit {
            Some(name) => kit::save_members(workspace, name, &fresh.bound, save_for)?,
            None => workspace.save_bound(&fresh.bound, &request.amendments, save_for)?,
        };
        for saved in saved {
            let targets = meant_for(&request.targets, saved.definition.agents.as_deref());
            servers.push((saved, targets));
        }
    }

    let mut deployment =
        Request::following(servers.iter().map(|(saved, _)| &saved.definition.name));
    deployment.style = request.style;
    deployment.is_local = request.is_local;
    let mut has_changed_a_server = false;
    for (saved, targets) in &servers {
        has_changed_a_server =
            has_changed_a_server || is_changed(workspace, &saved.definition.name)?;
        give_to_agents(workspace, saved, targets, request, &mut deployment)?;
    }
    for (target, name) in &request.dropped {
        if let Some(list) = workspace.layers.list_mut(ListKind::of(target.scope))? {
            list.exclude(name, &target.agent.id);
        }
        deployment
            .names
            .get_or_insert_default()
            .insert(name.clone());
        deployment.named_target(*target).take.insert(name.clone());
    }
    // The other agents that have a changed server follow it, or the project would be out of step.
    if has_changed_a_server {
        deployment.add_targets(project_targets(workspace.layers, workspace.agents)?);
        if save_for == SaveFor::MachineWide {
            deployment.add_targets(machine_wide_targets(workspace.layers, workspace.agents)?);
        }
    }
    workspace.deploy(deployment)
}

/// The targets of `agents`, or all of them.
fn meant_for<'a>(targets: &[Target<'a>], agents: Option<&[String]>) -> Vec<Target<'a>> {
    let mut targets = targets.to_vec();
    targets.retain(|target| agents.is_none_or(|ids| ids.contains(&target.agent.id)));
    targets
}

/// Whether the name stood for something before, which this command has changed.
fn is_changed(workspace: &Workspace, name: &str) -> Result<bool> {
    let layers = &workspace.layers;
    let is_listed = workspace.is_listed(ListKind::Team, name)?
        || workspace.is_listed(ListKind::Machine, name)?;
    let is_changed_here = layers.personal().is_some_and(|personal| {
        personal.library.changes().contains_key(name)
            || !personal.secrets.changed_keys(name).is_empty()
            || personal.state.local.contains_key(name)
    });
    let is_changed_in_store = layers.library.changes().contains_key(name)
        || !layers.secrets.changed_keys(name).is_empty();
    Ok(is_listed
        || layers.has_changed_pin(name)
        || is_changed_here
        || (is_changed_in_store && !matches!(layers.library.find_saved(name), Ok(None))))
}

fn save_known(
    workspace: &mut Workspace,
    name: &str,
    request: &Add,
    save_for: SaveFor,
) -> Result<Option<Saved>> {
    let is_amended = !request.amendments.is_empty() || !request.given.is_empty();
    if is_amended {
        workspace.hide_stored_literals(name)?;
    }
    let mut server = workspace
        .layers
        .get(name, workspace.view_for(name, save_for)?)?;
    if request.prefers_stored
        && let Layer::List(kind) = server.layer
        && !request.is_local
        && takes_stored(workspace, name, kind)?
    {
        server = workspace.layers.get(name, View::STORE)?;
    }
    server.ensure_accepted()?;
    let server = workspace.layers.with_origin(server)?;
    if !is_amended && request.copy_name.is_none() {
        return Ok(Some(Saved {
            definition: server.definition,
            layer: server.layer,
        }));
    }
    let mut incoming = Incoming::unchanged(&server);
    incoming.values = fill_in(&mut incoming.definition, &server, request)?;
    request.amendments.apply(&mut incoming, Some(&server))?;
    match &request.copy_name {
        Some(name) if **name != *server.name() => {
            save_copy(workspace, &server, incoming, name, save_for)
        }
        _ => workspace.save(Some(&server), incoming, save_for),
    }
}

/// Saves what was made of `original` under another name. It gets the values that it was not given anew.
fn save_copy(
    workspace: &mut Workspace,
    original: &Server,
    mut incoming: Incoming,
    name: &ServerName,
    save_for: SaveFor,
) -> Result<Option<Saved>> {
    anyhow::ensure!(
        !original.definition.is_plugin(),
        "`{}` is a plugin, and has the name of its folder",
        original.name()
    );
    incoming.definition = incoming.definition.renamed(name.clone());
    incoming.definition.bundle_id = None;
    incoming.definition.repo_name = None;
    incoming.lineage = Lineage::Unrelated;
    let mut inherited = original.secrets.clone();
    let references = incoming.definition.variants.references()?;
    inherited.retain(|key, _| references.contains_key(key) && !incoming.values.contains_key(key));

    let current = workspace.current_for(&incoming.definition, save_for)?;
    let Some(saved) = workspace.save(current.as_ref(), incoming, save_for)? else {
        return Ok(None);
    };
    for (key, stored) in inherited {
        // What was this project's own stays so.
        let audience = if save_for == SaveFor::Local {
            Audience::Local
        } else if stored.layer == Layer::Personal {
            Audience::Own
        } else {
            Audience::Project
        };
        workspace.give(
            &saved.definition,
            saved.layer,
            &key,
            stored.secret,
            audience,
        )?;
    }
    Ok(Some(saved))
}

/// Whether `deploy NAME` puts the stored server into the list. Without `--force` it only takes a change
/// that was made in the store since the two were the same.
fn takes_stored(workspace: &mut Workspace, name: &str, kind: ListKind) -> Result<bool> {
    let own = match workspace.layers.link(name, kind)? {
        Link::None | Link::Same => return Ok(false),
        Link::StoreChanged => return Ok(true),
        _ if workspace.consent.is_forced() => return Ok(true),
        Link::ListChanged => "a newer",
        Link::Unrelated => "another",
    };
    let list = kind.label();
    workspace.report.info(format!("{list} has {own} `{name}` than the store, and keeps it; `--force` puts the stored one there"));
    Ok(false)
}

/// Answers a definition's open references with the values that were given, and returns the values that are secrets.
fn fill_in(
    definition: &mut Definition,
    server: &Server,
    request: &Add,
) -> Result<IndexMap<String, String>> {
    let references = definition.variants.references()?;
    let mut secrets = IndexMap::new();
    for (key, value) in request
        .given
        .iter()
        .filter(|(key, value)| references.contains_key(*key) && !value.is_empty())
    {
        if definition.declares_secret(key)
            || request.amendments.secrecy.secret.contains(key)
            || server.secrets.contains_key(key)
            || credentials::is_secret(key, value)
        {
            secrets.insert(key.clone(), value.clone());
            continue;
        }
        let fill = |launch: &crate::model::Launch| {
            launch.fill(|name, _| (name == key).then(|| value.clone()))
        };
        // An agent that asks for the value itself goes on doing so.
        definition.variants = definition.variants.map(|config| {
            if config.options.own_references.contains_key(key) {
                config.clone()
            } else {
                config.with_launch(fill(&config.launch))
            }
        })?;
        if let Some(origin) = &mut definition.origin {
            origin.resolved = origin
                .resolved
                .as_ref()
                .map(|resolved| resolved.map_launches(fill))
                .transpose()?;
            origin.values.insert(key.clone(), value.clone());
        }
    }
    definition.variants.validate()?;
    Ok(secrets)
}

/// Notes in the layers, and in `deployment`, that the targets get the server.
fn give_to_agents<'a>(
    workspace: &mut Workspace<'a, '_>,
    saved: &Saved,
    targets: &[Target<'a>],
    request: &Add,
    deployment: &mut Request<'a>,
) -> Result<()> {
    let name = saved.definition.name.to_string();
    if saved.layer == Layer::Store && targets.iter().any(|target| target.scope == Scope::Project) {
        workspace.layers.choose_stored(&name)?;
    }
    if request.is_local {
        let agents = &mut workspace
            .layers
            .personal_mut()?
            .state
            .marks_mut(&name)
            .agents;
        for target in targets {
            deployment.named_target(*target);
            if !agents.contains(&target.agent.id) {
                agents.push(target.agent.id.clone());
            }
        }
        return Ok(());
    }
    for kind in [ListKind::Team, ListKind::Machine] {
        let targets: Vec<Target> = targets
            .iter()
            .copied()
            .filter(|target| target.scope == kind.scope())
            .collect();
        if targets.is_empty()
            && !(saved.layer == Layer::List(kind) && workspace.is_listed(kind, &name)?)
        {
            continue;
        }
        if kind == ListKind::Team {
            stop_being_local(workspace, saved, &targets)?;
        }
        share(workspace, kind, saved, &targets, request.style)?;
        for target in targets {
            deployment.named_target(target).put.insert(name.clone());
        }
    }
    Ok(())
}

/// A server that is deployed without `--local` is for the project's files from now on.
fn stop_being_local(workspace: &mut Workspace, saved: &Saved, targets: &[Target]) -> Result<()> {
    let name = &*saved.definition.name;
    if !workspace.layers.is_marked_local(name) || targets.is_empty() {
        return Ok(());
    }
    let stands_in = workspace.layers.local_version_stands_in(name)?;
    let personal = workspace.layers.personal_mut()?;
    let marks = personal.state.marks_mut(name);
    let was_local = marks.has_version || !marks.agents.is_empty();
    marks
        .agents
        .retain(|id| targets.iter().all(|target| target.agent.id != *id));
    if stands_in {
        workspace.report.info(format!("Your local `{name}` still stands in for the shared one; `mcpsmgr remove {name} --local` drops it"));
        return Ok(());
    }
    // A local server that nothing else defines becomes the project's, with its values.
    if marks.has_version {
        for key in marks.values.clone() {
            personal.unmark_local_value(name, &key)?;
        }
        *personal.state.marks_mut(name) = LocalMarks::default();
    }
    if was_local && !personal.state.has_local_entries(name) {
        workspace.report.info(format!(
            "`{name}` is no longer local: it is now in the project's own files"
        ));
    }
    personal.drop_stale_marks(name)
}

/// Lists the server for the targets, if there is a list of this kind.
pub(super) fn share(
    workspace: &mut Workspace,
    kind: ListKind,
    saved: &Saved,
    targets: &[Target],
    style: Option<Style>,
) -> Result<()> {
    let name = &saved.definition.name;
    if !workspace.has_list(kind)? || (kind == ListKind::Machine && saved.definition.is_plugin()) {
        return Ok(());
    }
    let is_listed = workspace.is_listed(kind, name)?;
    let hides_listed_version = saved.layer == Layer::Personal && is_listed;
    if hides_listed_version {
        workspace
            .layers
            .find_listed(name, kind)?
            .as_ref()
            .map(Server::ensure_accepted)
            .transpose()?;
    } else {
        workspace.put_in_list(kind, &saved.definition, saved.layer)?;
        if saved.layer == Layer::Personal {
            workspace
                .layers
                .personal_mut()?
                .shareable_library_mut(name)
                .remove(name);
        }
    }
    let Some(list) = workspace.layers.list_mut(kind)? else {
        return Ok(());
    };
    for target in targets {
        list.include(name, &target.agent.id);
    }
    if let Some(style) = style {
        list.servers[&**name].portable = style == Style::Portable && !list.portable;
    }
    Ok(())
}
