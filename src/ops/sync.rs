//! `sync`: accepting a list, getting its secrets, and rebuilding the agents' files from it.

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use super::values::Audience;
use super::{Proposal, Workspace, lock};
use crate::agent::{Agents, Inherits};
use crate::deploy::{Extent, Request, machine_wide_targets, project_targets};
use crate::error::advise;
use crate::packages::Pins;
use crate::project::{Layer, Layers, ListKind, Listed, Server, StoredSecret, View, version};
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

/// Changes with all that the user is shown of a server.
fn shown_version(server: &Server) -> String {
    let code = server
        .pin
        .as_ref()
        .and_then(|pinned| pinned.pin.code_digest());
    version(&server.definition) + &code.unwrap_or_default()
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

    let mut pending = Pending {
        versions: Vec::new(),
        unaccepted: Vec::new(),
        declared: Vec::new(),
        missing: Vec::new(),
    };
    for (listed, server) in listed_servers(layers, kind)? {
        pending.versions.push(shown_version(&server));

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
            pending.unaccepted.push(Proposal {
                pin: lock::describe_pin(layers, &server)?,
                new: server.definition,
                old: None,
            });
        }
    }
    if !pending.unaccepted.is_empty()
        && let Some(personal) = layers.personal()
    {
        let mut last_accepted = personal.last_accepted();
        for proposal in &mut pending.unaccepted {
            proposal.old = last_accepted.swap_remove(&*proposal.new.name);
        }
    }
    Ok(pending)
}

/// The listed servers that are locked, with the user's own version where that follows the list's lock.
pub fn servers_to_install(layers: &Layers, kind: ListKind) -> Result<Vec<Server>> {
    let mut servers = Vec::new();
    let pins = layers.pins(Layer::List(kind))?;
    for name in pins.map(Pins::names).unwrap_or_default() {
        let Some(listed) = layers.find_listed(&name, kind)? else {
            continue;
        };
        let in_effect = layers.get(&name, View::of(kind.scope()))?;
        let follows_lock = in_effect
            .pin
            .as_ref()
            .is_some_and(|pinned| pinned.layer == listed.layer);
        servers.push(if follows_lock { in_effect } else { listed });
    }
    Ok(servers)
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
        .map(shown_version)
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
            workspace.layers.accept_pin(server.name())?;
            lock::follow_rename(workspace.layers, server)?;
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

pub(super) fn request<'a>(
    layers: &Layers,
    agents: &'a Agents,
    kind: ListKind,
) -> Result<Request<'a>> {
    let mut request = Request {
        extent: Extent::Listed,
        installs_afterwards: true,
        ..Request::default()
    };
    request.add_targets(match kind {
        ListKind::Team => project_targets(layers, agents)?,
        ListKind::Machine => machine_wide_targets(layers, agents)?,
    });
    Ok(request)
}
