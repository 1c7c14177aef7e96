//! `sync`: accepting a list, getting its secrets, and rebuilding the agents' files from it.

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use super::values::Audience;
use super::{Proposal, Workspace};
use crate::agent::{self, Agents, Inherits};
use crate::deploy::{
    self, Action, Change, Decision, Extent, Inventory, Report, Request, Site, Survey,
    machine_wide_targets, project_targets,
};
use crate::error::advise;
use crate::model::credentials;
use crate::project::{
    LOCK_FILE, Layer, Layers, ListKind, Listed, Personal, Server, ServerList, StoredSecret,
    machine_path_in, version,
};
use crate::store::{Grant, Secret};

/// A secret by the names of its server and of itself.
pub type SecretKey = (String, String);

/// What the user has to be shown or asked before a list can be applied.
pub struct Pending {
    /// The version of each listed server. The list must still have these when it is applied.
    pub versions: Vec<String>,
    pub unaccepted: Vec<Proposal>,
    /// Every secret that the list declares.
    pub declared: Vec<SecretKey>,
    pub missing: Vec<Missing>,
}

/// A secret that a listed server needs and does not get.
pub struct Missing {
    pub key: SecretKey,
    /// A value is stored under these names, but it was given for another command or host.
    pub is_stored_for_another: bool,
}

fn listed_servers(layers: &Layers, kind: ListKind) -> Result<Vec<(&Listed, Server)>> {
    let mut servers = Vec::new();
    for (name, listed) in &layers.require_list(kind)?.servers {
        servers.extend(
            layers
                .find_listed(name, kind)?
                .map(|server| (listed, server)),
        );
    }
    Ok(servers)
}

/// The value to offer to a listed server that gets none: the one that its last version here had, or
/// else the newest under these names. The personal layer comes before the store.
fn stored_under(layers: &Layers, (server, key): &SecretKey) -> Result<Option<StoredSecret>> {
    let mut sources = Vec::new();
    let mut last_grant = None;
    if let Some(personal) = layers.personal() {
        sources.push((&personal.secrets, Layer::Personal));
        let last_destination = personal.state.listed_destinations.get(server);
        last_grant = last_destination.cloned().map(Grant::Destination);
    }
    sources.push((&layers.secrets, Layer::Store));

    let mut newest = None;
    for (secrets, layer) in sources {
        if let Some(grant) = &last_grant
            && let Some(secret) = secrets.granted(server, key, grant)?.cloned()
        {
            return Ok(Some(StoredSecret { secret, layer }));
        }
        if newest.is_none()
            && let Some(value) = secrets.values(server, key)?.last()
        {
            let secret = value.secret.clone();
            newest = Some(StoredSecret { secret, layer });
        }
    }
    Ok(newest)
}

pub fn pending(layers: &Layers, kind: ListKind) -> Result<Pending> {
    let list = layers.require_list(kind)?;
    let mut last_accepted = layers
        .personal()
        .map(Personal::last_accepted)
        .unwrap_or_default();
    let mut pending = Pending {
        versions: Vec::new(),
        unaccepted: Vec::new(),
        declared: Vec::new(),
        missing: Vec::new(),
    };
    for (listed, server) in listed_servers(layers, kind)? {
        pending.versions.push(version(&server.definition));
        let is_hidden = kind == ListKind::Team
            && layers
                .personal()
                .is_some_and(|personal| personal.library.contains(server.name()));
        let is_started = listed.agents.iter().any(|id| server.is_on(Some(id))) && !is_hidden;
        let needs_secrets = is_started && !list.portable && !listed.portable;
        let references = server.definition.variants.references()?;
        for name in &listed.secrets {
            let key = (server.name().to_owned(), name.clone());
            pending.declared.push(key.clone());
            if needs_secrets && references.contains_key(name) && !server.secrets.contains_key(name)
            {
                let is_stored_for_another = stored_under(layers, &key)?.is_some();
                pending.missing.push(Missing {
                    key,
                    is_stored_for_another,
                });
            }
        }
        if !server.is_accepted {
            let old = last_accepted.swap_remove(server.name());
            pending.unaccepted.push(Proposal {
                new: server.definition,
                old,
            });
        }
    }
    Ok(pending)
}

pub struct Sync {
    pub kind: ListKind,
    /// The versions that the user was shown.
    pub versions: Vec<String>,
    pub values: IndexMap<SecretKey, String>,
    /// Stored values that the user has confirmed for a server that starts differently now.
    pub confirmed: Vec<SecretKey>,
    /// A secret that is still missing is a warning, and not an error.
    pub tolerates_missing: bool,
}

pub fn sync(workspace: &mut Workspace, sync: &Sync) -> Result<()> {
    let kind = sync.kind;
    let servers: Vec<Server> = listed_servers(workspace.layers, kind)?
        .into_iter()
        .map(|(_, server)| server)
        .collect();
    let is_as_shown = servers
        .iter()
        .map(|server| version(&server.definition))
        .eq(sync.versions.iter().cloned());
    ensure!(
        is_as_shown,
        "{} changed while it was being applied",
        kind.label()
    );
    for server in &servers {
        give_secrets(workspace, server, sync)?;
        if kind == ListKind::Team {
            mention_borrowed_values(workspace, server.name(), sync)?;
            workspace.layers.accept(server.name())?;
        }
    }
    for Missing {
        key: (server, name),
        is_stored_for_another,
    } in pending(workspace.layers, kind)?.missing
    {
        if workspace.layers.context.var(&name).is_some() {
            mention_exported_value(workspace, kind, &server, &name)?;
            continue;
        }
        let mut message = format!("`{server}` needs the secret `{name}`");
        let mut hint = format!("Pass `--var {name}=...`, or export it");
        if is_stored_for_another {
            message += ", and the stored one was given for another command or host";
            hint += "; on a terminal, you can confirm the stored one instead";
        }
        if !sync.tolerates_missing {
            return Err(advise(message, hint));
        }
        workspace.report.warn(format!(
            "{message}; store it with `mcpsmgr secret set {server} {name}`"
        ));
    }
    if let Some(list) = workspace.layers.list_mut(kind)? {
        list.start_lock()?;
    }
    workspace.deploy(request(workspace.layers, workspace.agents, kind)?)?;
    workspace.hide_from_undo_if_nothing_shows()
}

/// The launcher reads a secret from the environment when none is stored, if the agent hands that on.
fn mention_exported_value(
    workspace: &mut Workspace,
    kind: ListKind,
    server: &str,
    key: &str,
) -> Result<()> {
    let mut without_environment = Vec::new();
    for id in &workspace.layers.require_list(kind)?.servers[server].agents {
        let agent = workspace.agents.get(id)?;
        if agent.variables.inherits != Inherits::All {
            without_environment.push(agent.name.as_str());
        }
    }
    let storing = format!("`mcpsmgr secret set {server} {key}{}`", kind.flag());
    if without_environment.is_empty() {
        workspace.report.info(format!("`{server}` takes `{key}` from the environment, so keep that exported, or store it with {storing}"));
    } else {
        let agents = without_environment.join(", ");
        workspace.report.warn(format!("`{key}` is only exported, and does not reach `{server}` in {agents}; store it with {storing}"));
    }
    Ok(())
}

/// A project that is synced for the first time may want another account than the store has.
fn mention_borrowed_values(workspace: &mut Workspace, name: &str, sync: &Sync) -> Result<()> {
    let is_new_here = workspace
        .layers
        .personal()
        .is_some_and(|personal| !personal.state.accepted.contains_key(name));
    let (true, Some(server)) = (
        is_new_here,
        workspace.layers.find_listed(name, ListKind::Team)?,
    ) else {
        return Ok(());
    };
    for (key, stored) in &server.secrets {
        if stored.layer == Layer::Store
            && !sync.values.contains_key(&(name.to_owned(), key.clone()))
        {
            workspace.report.info(format!("`{name}` gets `{key}` from the store; `mcpsmgr secret set {name} {key} --local` gives this project its own"));
        }
    }
    Ok(())
}

fn give_secrets(workspace: &mut Workspace, server: &Server, sync: &Sync) -> Result<()> {
    let definition = &server.definition;
    for key in sync
        .confirmed
        .iter()
        .filter(|(name, _)| name == server.name())
    {
        if let Some(stored) = stored_under(workspace.layers, key)? {
            workspace
                .layers
                .grant_secrets(&IndexMap::from([(key.1.clone(), stored)]), definition)?;
        }
    }
    let audience = match sync.kind {
        ListKind::Team => Audience::Project,
        ListKind::Machine => Audience::Store,
    };
    for ((_, key), value) in sync
        .values
        .iter()
        .filter(|((name, _), _)| name == server.name())
    {
        workspace.give(
            definition,
            server.layer,
            key,
            Secret::Value(value.clone()),
            audience,
        )?;
    }
    Ok(())
}

fn request<'a>(layers: &Layers, agents: &'a Agents, kind: ListKind) -> Result<Request<'a>> {
    let mut request = Request {
        extent: Extent::Listed,
        ..Request::default()
    };
    request.add_targets(match kind {
        ListKind::Team => project_targets(layers, agents)?,
        ListKind::Machine => machine_wide_targets(layers, agents)?,
    });
    Ok(request)
}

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
        } else {
            report.changes.push(change);
            report.secrets.extend(slot.inline_values(&survey.inventory));
        }
    }
    let is_lock_current = deploy::is_lock_current(layers, kind, &survey, agents)?;
    if kind == ListKind::Team {
        findings.extend(audit_list(layers, list)?);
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
    if !is_lock_current {
        problems.push(format!("{LOCK_FILE} is out of date"));
    }
    if !report.changes.is_empty() {
        report.secrets.extend(layers.values_to_mask());
    }
    Ok(Check { report, problems })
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

fn audit_list(layers: &Layers, list: &ServerList) -> Result<Vec<String>> {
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
        if listed
            .definition
            .variants
            .all()?
            .iter()
            .any(credentials::has_literal)
        {
            findings.push(format!("`{name}` in {file} holds a secret in clear text; use a reference and name it in `secrets`, or if it is none, name it in `plain`"));
        } else if let Some(path) = launches
            .iter()
            .find_map(|launch| machine_path_in(launch, &layers.context))
        {
            findings.push(format!(
                "`{name}` in {file} has `{path}`, a path of one machine; use `${{workspaceFolder}}` or `${{userHome}}`"
            ));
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
        for entry in inventory.entries(layers, target)? {
            let Ok(config) = agent::decode(&entry.fields, Some(target.agent)) else {
                continue;
            };
            // A listed entry's paths are the list's, or show in the diff.
            let has_own_paths = !list.servers.contains_key(&entry.name)
                && !list.gateways.contains_key(&target.agent.id);
            let fault = if layers.has_literal_secret(&entry.name, target.scope, &config.launch) {
                "holds a secret in clear text; revoke it, and move the new one out with `mcpsmgr import`"
            } else if has_own_paths
                && !entry.is_personal
                && machine_path_in(&config.launch, &layers.context).is_some()
            {
                "has a path of one machine"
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
