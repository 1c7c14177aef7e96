//! Which servers a command has to lock.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use indexmap::IndexSet;

use super::NewPin;
use crate::agent::{Agents, GATEWAY_ENTRY, Scope};
use crate::deploy::{Deployment, Inventory, Owner, project_targets};
use crate::error::advise;
use crate::mcp::environment;
use crate::model::ServerName;
use crate::ops::Workspace;
use crate::ops::add::Add;
use crate::ops::refresh::Coverage;
use crate::ops::status;
use crate::ops::update::version_in;
use crate::packages::{LOCK_FILE, Pin, Pins, WholePin, requests_of};
use crate::project::{Layer, Layers, ListKind, PersonalPart, Server, View};

/// `npx` and `uvx` have nothing left to download by then, but a first start compiles.
const START_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Goal {
    /// What is pinned stays, and only what is missing is resolved.
    #[default]
    Complete,
    /// Everything is resolved again.
    Update,
}

/// What the user has said about how to lock.
#[derive(Clone, Default)]
pub struct LockOptions {
    pub goal: Goal,
    /// The version of a server's own package, or `latest`, by the server's name.
    pub versions: BTreeMap<String, String>,
    pub allow_scripts: BTreeSet<String>,
    /// Install a server again, and pin it even if it does not start.
    pub is_forced: bool,
    pub start_time: Option<Duration>,
}

impl LockOptions {
    /// Notes the version of each word of the form `NAME@VERSION`, and returns the words without them.
    pub fn take_versions(&mut self, words: &[String]) -> Vec<String> {
        let mut names = Vec::new();
        for word in words {
            match word.split_once('@') {
                Some((name, version)) if is_server_name(name) && !version.contains([':', '/']) => {
                    self.versions.insert(name.to_owned(), version.to_owned());
                    names.push(name.to_owned());
                }
                _ => names.push(word.clone()),
            }
        }
        names
    }

    /// Fails if a package that was to run its scripts is in none of the pins, as after a typo.
    pub fn ensure_allowed_are_in(&self, pins: &[NewPin]) -> Result<()> {
        for name in &self.allow_scripts {
            let wholes = pins.iter().filter_map(|new| new.pin.as_ref());
            let mut trees = wholes.flat_map(|whole| whole.trees.values());
            ensure!(
                trees.any(|tree| tree.allow_scripts.contains(&tree.runner.normal_name(name))),
                "nothing was changed, since `{name}` is not among the packages"
            );
        }
        Ok(())
    }

    pub(super) fn start_time(&self) -> Duration {
        self.start_time.unwrap_or(START_TIME)
    }
}

fn is_server_name(word: &str) -> bool {
    !word.contains([':', '/', '\\']) && word.parse::<ServerName>().is_ok()
}

/// One server to lock.
#[derive(Clone)]
pub struct Task {
    pub server: Server,
    /// The pin that it has now.
    pub earlier: Option<WholePin>,
    /// The other server of that name that shares its lock, as the store and the machine-wide list do.
    pub(super) twin: Option<Server>,
    /// The variables that any server refers to, which this one inherits only if it does too.
    pub(super) of_servers: HashSet<String>,
    /// What its own layer's lock has for it.
    pub(super) own_pin: Option<Pin>,
    pub options: LockOptions,
    /// The command fails if the server cannot be locked. Otherwise it waits for the next `lock`.
    pub is_required: bool,
}

impl Task {
    pub fn new(layers: &Layers, server: Server, options: &LockOptions) -> Result<Self> {
        server.ensure_accepted()?;
        let name = server.name();
        if server.layer == Layer::TEAM && !layers.require_list(ListKind::Team)?.has_lock()? {
            return Err(advise(
                format!("this project has no {LOCK_FILE} yet"),
                "Write it with `mcpsmgr sync`, then try again",
            ));
        }
        let twin = match server.layer {
            Layer::Store => layers.find_listed(name, ListKind::Machine)?,
            Layer::List(ListKind::Machine) => layers.find(name, View::STORE)?,
            _ => None,
        };
        let earlier = match &server.pin {
            Some(pinned) => layers.whole_pin(name, pinned.layer)?,
            None => None,
        };
        Ok(Self {
            earlier,
            twin,
            of_servers: environment::referred_to_in(layers, View::PROJECT),
            own_pin: layers.own_pin(name, server.layer)?.cloned(),
            server,
            options: options.clone(),
            is_required: true,
        })
    }

    /// The layer whose lock gets the pin.
    pub fn layer(&self) -> Layer {
        self.server.layer.pin_holder()
    }
}

/// The versions of the named servers, or of this project's, that `lock` is about. A folder that no
/// agent has a file in stands for the store.
pub fn select(
    layers: &Layers,
    agents: &Agents,
    typed: &[String],
    view: View,
) -> Result<Vec<Server>> {
    let mut names = IndexSet::<String>::from_iter(layers.select_names(typed, view)?);
    if typed.is_empty() && view == View::PROJECT {
        if let Some(list) = layers.list(ListKind::Team)? {
            names.extend(list.servers.keys().cloned());
        }
        let coverage = Coverage::Named(project_targets(layers, agents)?);
        for (target, name) in status::deployed(layers, agents, &coverage)? {
            let mut inventory = Inventory::default();
            if name == GATEWAY_ENTRY {
                names.extend(inventory.served(layers, target)?.unwrap_or_default());
            } else {
                names.insert(name);
            }
        }
    }
    let has_agents_here = view == View::PROJECT && !project_targets(layers, agents)?.is_empty();
    if names.is_empty() && !has_agents_here {
        names.extend(layers.names(view)?.iter().map(ToString::to_string));
    }
    let mut servers = Vec::new();
    for name in &names {
        let Some(server) = layers.find(name, view)? else {
            continue;
        };
        if typed.is_empty() && !server.is_on(None) && server.layer != Layer::TEAM {
            continue;
        }
        // A local version that runs the same packages follows the pin of the server that it stands in for.
        if server.layer == Layer::Personal
            && let Some(hidden) = layers.find(
                name,
                View {
                    personal: PersonalPart::Nothing,
                    ..view
                },
            )?
        {
            let runs_alike = requests_of(&hidden.definition) == requests_of(&server.definition);
            let is_followed = match &server.pin {
                Some(pinned) => pinned.layer != Layer::Personal,
                None => runs_alike && hidden.layer == Layer::TEAM,
            };
            if is_followed || hidden.layer == Layer::TEAM {
                servers.push(hidden);
            }
            if is_followed {
                continue;
            }
        }
        servers.push(server);
    }
    Ok(servers)
}

/// Each version of a server that has a pin in its own layer's lock. Of two that share one, the first
/// stands for both, unless only the second is stale.
pub fn with_own_pins(layers: &Layers, name: &str) -> Vec<Server> {
    let mut servers: Vec<Server> = Vec::new();
    for layer in [
        Layer::Personal,
        Layer::TEAM,
        Layer::Store,
        Layer::List(ListKind::Machine),
    ] {
        let Ok(Some(server)) = version_in(layers, name, layer) else {
            continue;
        };
        if server
            .pin
            .as_ref()
            .is_none_or(|pinned| pinned.layer != layer)
        {
            continue;
        }
        match servers.last_mut() {
            Some(twin) if twin.layer == layer.pin_holder() && server.has_stale_pin() => {
                *twin = server
            }
            Some(twin) if twin.layer == layer.pin_holder() => {}
            _ => servers.push(server),
        }
    }
    servers
}

/// What a command that changes servers wants of their pins.
#[derive(Clone, Default)]
pub struct LockRequest {
    pub names: Vec<String>,
    /// The scopes of the files that the servers go to.
    pub scopes: Vec<Scope>,
    /// The command gives them to agents.
    pub adds: bool,
    /// The command gives them to this project, so they may load code from it.
    pub sets_up_here: bool,
    /// The user has asked for them to be locked.
    pub is_explicit: bool,
    pub options: LockOptions,
}

impl LockRequest {
    /// For servers that are being given to agents. They are locked if they join locked ones.
    pub fn for_added(request: &Add) -> Self {
        let mut scopes = Vec::new();
        for target in &request.targets {
            if !scopes.contains(&target.scope) {
                scopes.push(target.scope);
            }
        }
        Self {
            names: request.names(),
            adds: true,
            sets_up_here: scopes.contains(&Scope::Project),
            scopes,
            ..Self::default()
        }
    }

    /// Whether anything can come of it, which takes no plan to tell.
    pub fn may_apply(&self, layers: &Layers) -> bool {
        let has_pins =
            |layer| matches!(layers.pins(layer), Ok(Some(pins)) if !pins.saved().is_empty());
        self.is_explicit || Layer::WITH_PINS.into_iter().any(has_pins)
    }
}

/// The servers to lock, after an operation has been planned in `workspace`: those that were asked for,
/// those whose packages it has changed, and those that are new beside locked ones. `before` is the disk.
pub fn due(workspace: &Workspace, before: &Layers, wish: &LockRequest) -> Result<Vec<Task>> {
    let layers = &*workspace.layers;
    let mut tasks: Vec<Task> = Vec::new();
    for name in &wish.names {
        let mut servers = Vec::new();
        for &scope in &wish.scopes {
            let Some(server) = layers.find(name, View::of(scope))? else {
                continue;
            };
            let was_locked =
                matches!(before.find(name, View::of(scope)), Ok(Some(old)) if old.pin.is_some());
            let has_pin = match &server.pin {
                Some(pinned) => pinned.pin.covers(&server.definition) && !server.has_stale_pin(),
                None => false,
            };
            if wish.is_explicit || (was_locked && !has_pin) {
                servers.push((server, true));
            } else if !has_pin
                && wish.adds
                && joins_locked_servers(workspace, before, &server, scope)?
            {
                servers.push((server, false));
            }
        }
        for server in with_own_pins(layers, name) {
            if server.is_accepted && server.has_stale_pin() {
                servers.push((server, true));
            }
        }
        for (server, is_required) in servers {
            let layer = server.layer.pin_holder();
            if tasks
                .iter()
                .any(|task| task.server.name() == name && task.layer() == layer)
            {
                continue;
            }
            tasks.push(Task {
                is_required: is_required && (wish.is_explicit || !layers.context.is_offline),
                ..Task::new(layers, server, &wish.options)?
            });
        }
    }
    Ok(tasks)
}

/// Whether the server is new in a project, or in the machine-wide files, that has locked servers.
fn joins_locked_servers(
    workspace: &Workspace,
    before: &Layers,
    server: &Server,
    scope: Scope,
) -> Result<bool> {
    let name = server.name();
    let is_in_scope = |deployment: &Deployment| match scope {
        Scope::Global => deployment.owner == Owner::Machine,
        Scope::Project | Scope::Local => deployment.is_here(before),
    };
    let mut deployments = workspace.users.deployments(before, name)?;
    deployments.retain(|deployment| !deployment.is_incidental);
    let list = before.list(ListKind::of(scope))?;
    let was_here = deployments.iter().any(is_in_scope)
        || list.is_some_and(|list| list.servers.contains_key(name));
    // A pin in the store would change the server for whoever else uses it.
    let is_shared =
        server.layer == Layer::Store && deployments.iter().any(|deployment| !deployment.is_listed);
    if was_here || is_shared || !server.is_accepted {
        return Ok(false);
    }

    if scope != Scope::Global {
        for layer in [Layer::Personal, Layer::TEAM] {
            if before
                .pins(layer)?
                .is_some_and(|pins| !pins.saved().is_empty())
            {
                return Ok(true);
            }
        }
    }
    for locked in before
        .pins(Layer::Store)?
        .map(Pins::names)
        .unwrap_or_default()
    {
        let deployments = workspace.users.deployments(before, &locked)?;
        let follows_store =
            |deployment: &&Deployment| scope == Scope::Global || !deployment.is_listed;
        if deployments.iter().filter(follows_store).any(is_in_scope) {
            return Ok(true);
        }
    }
    Ok(false)
}
