//! Choosing the trees for a server. Nothing of the server's runs here.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail};
use jiff::{SignedDuration, Timestamp};

use super::installing::manager_for;
use super::{Goal, Locker, Task, Tried};
use crate::context::Context;
use crate::model::{Launch, identity};
use crate::packages::{
    Manager, PackageLaunch, PinnedTree, Query, Reading, Request, Runner, Tree, Wanted,
};
use crate::project::Server;

/// The packages of one release are published over some minutes.
const PUBLISHING_TIME: SignedDuration = SignedDuration::from_hours(1);

/// One way in which a server is launched from packages.
#[derive(Clone)]
pub(super) struct Variant {
    pub server: Server,
    /// The agent whose override it is.
    pub agent: Option<String>,
    pub launch: PackageLaunch,
}

#[derive(Clone)]
pub(super) struct Resolved {
    pub pinned: PinnedTree,
    pub tree: Tree,
}

/// The tree that one variant is to have.
pub(super) struct Choice {
    pub variant: Variant,
    pub earlier: Option<Resolved>,
    pub chosen: Resolved,
}

impl Choice {
    pub fn is_new(&self) -> bool {
        let earlier = self.earlier.as_ref();
        earlier.is_none_or(|earlier| earlier.pinned.id != self.chosen.pinned.id)
    }

    /// A line for each package that differs from the earlier pin of `task`, which may have had another request.
    pub fn changes(&self, task: &Task) -> Vec<String> {
        let tree = &self.chosen.tree;
        let mut others = task.earlier.iter().flat_map(|whole| whole.trees.values());
        let earlier = match &self.earlier {
            Some(earlier) => Some(&earlier.tree),
            None => others.find(|other| other.top[0] == tree.top[0]),
        };
        earlier.map_or(Vec::new(), |earlier| tree.changes_from(earlier))
    }
}

/// A server with its trees chosen, which have not been installed or tried.
pub struct Candidate {
    pub task: Task,
    pub(super) choices: Vec<Choice>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Candidate {
    /// A line for each package that differs from the earlier pin's.
    pub fn changes(&self) -> Vec<String> {
        self.choices
            .iter()
            .flat_map(|choice| choice.changes(&self.task))
            .collect()
    }

    pub fn has_new_code(&self) -> bool {
        self.choices.iter().any(Choice::is_new)
    }

    /// The pin as far as it is known without starting the server, for a dry run.
    pub fn untried(self) -> Tried {
        let mut whole = self.task.earlier.clone().unwrap_or_default();
        whole.pin.trees.clear();
        whole.trees.clear();
        for choice in &self.choices {
            whole.add_tree(choice.chosen.pinned.clone(), choice.chosen.tree.clone());
        }
        Tried {
            package_changes: self.changes(),
            notes: self.notes,
            warnings: self.warnings,
            ..Tried::new(&self.task, whole)
        }
    }

    /// Whether a user would call it newer. The dependencies of a tree that was held back are always
    /// newer by now, and were seen not to work.
    pub fn is_newer(&self) -> bool {
        self.choices.iter().any(|choice| match &choice.earlier {
            Some(earlier) if earlier.pinned.held_back => {
                earlier.pinned.versions != choice.chosen.pinned.versions
            }
            _ => choice.is_new(),
        })
    }
}

/// Each variant of the server that has a request of its own.
pub(super) fn variants_of(server: &Server) -> Result<Vec<Variant>> {
    let definition = &server.definition.variants;
    let agents = definition.overrides.keys().cloned().map(Some);
    let mut variants: Vec<Variant> = Vec::new();
    for agent in [None].into_iter().chain(agents) {
        let launch = definition.for_optional_agent(agent.as_deref())?.launch;
        if let Some(launch) = PackageLaunch::of(&launch.effective())
            && variants
                .iter()
                .all(|known| known.launch.request != launch.request)
        {
            variants.push(Variant {
                server: server.clone(),
                agent,
                launch,
            });
        }
    }
    Ok(variants)
}

/// Why the server's packages are not to be pinned, if it looks as though they could be.
fn obstacle(server: &Server, context: &Context) -> Option<String> {
    let launch = server.definition.launch().effective();
    match PackageLaunch::read(&launch) {
        Reading::Unpinnable(reason) => Some(reason),
        Reading::Packages(parsed) if is_projects_own(&parsed, &launch, context) => {
            Some("npx takes it from the project's `node_modules`".to_owned())
        }
        Reading::Packages(_) => None,
        Reading::Other => {
            let program = identity::program(&launch.as_local()?.command);
            let fetches = ["bunx", "pnpx", "pipx", "dnx"].contains(&program.as_str())
                || launch.args().iter().any(|arg| arg == "dlx" || arg == "npx");
            fetches.then(|| "only launches that start with npx or uvx can be".to_owned())
        }
    }
}

/// npx prefers the project's own package to the registry's, which may be a stranger's of the same name.
fn is_projects_own(parsed: &PackageLaunch, launch: &Launch, context: &Context) -> bool {
    let spec = &parsed.request.specs[0];
    let (Runner::Npx, Some(name), Some(local)) =
        (parsed.request.runner, &spec.name, launch.as_local())
    else {
        return false;
    };
    let cwd = local.cwd.as_ref().map_or("", |cwd| cwd.as_str());
    let modules = context.project.join(cwd).join("node_modules");
    local.has_arg(name) && (modules.join(name).exists() || modules.join(".bin").join(name).exists())
}

pub fn resolve(task: Task, locker: &Locker) -> Result<Candidate> {
    let name = task.server.name().to_owned();
    let mut variants = variants_of(&task.server)?;
    for variant in task
        .twin
        .iter()
        .map(variants_of)
        .collect::<Result<Vec<_>>>()?
        .concat()
    {
        if variants
            .iter()
            .all(|known| known.launch.request != variant.launch.request)
        {
            variants.push(variant);
        }
    }
    let mut candidate = Candidate {
        task,
        choices: Vec::new(),
        notes: Vec::new(),
        warnings: Vec::new(),
    };
    let task = &candidate.task;
    let is_pinned = task
        .server
        .pin
        .as_ref()
        .is_some_and(|pinned| pinned.pin.pins_code_of(&task.server.definition));
    if !is_pinned && let Some(reason) = obstacle(&task.server, locker.context) {
        candidate.warnings.push(format!(
            "`{name}` gets only its tools recorded. Its packages cannot be pinned, because {reason}"
        ));
        variants.clear();
    }
    if variants.is_empty() && task.choices.versions.contains_key(&name) {
        bail!("it is not started through npx or uvx, so it has no versions to choose from");
    }
    for variant in variants {
        let choice = choose(&mut candidate, variant, locker)?;
        candidate.choices.push(choice);
    }
    Ok(candidate)
}

fn choose(candidate: &mut Candidate, variant: Variant, locker: &Locker) -> Result<Choice> {
    let task = &candidate.task;
    let name = task.server.name().to_owned();
    let request = &variant.launch.request;
    let earlier = task
        .earlier
        .as_ref()
        .and_then(|whole| whole.tree_for(request));
    let earlier = earlier.map(|(pinned, tree)| Resolved {
        pinned: pinned.clone(),
        tree: tree.clone(),
    });
    let allowed = allowed_scripts(task, request.runner);
    let version = task.choices.versions.get(&name);

    if let Some(earlier) = &earlier
        && task.choices.goal == Goal::Complete
        && version.is_none_or(|version| *version == earlier.pinned.versions[0])
    {
        let mut chosen = earlier.clone();
        chosen.tree.allow(&allowed);
        chosen.pinned.id = chosen.tree.id();
        return Ok(Choice {
            variant,
            earlier: Some(earlier.clone()),
            chosen,
        });
    }

    (locker.progress)(&name, "resolving");
    let manager = manager_for(&variant, locker.context)?;
    let narrowed = narrow(request, version)?;
    let query = Query {
        request: &narrowed,
        as_of: cutoff(locker, earlier.as_ref())?,
        allow_scripts: &allowed,
        python: earlier
            .as_ref()
            .and_then(|earlier| earlier.tree.python.as_deref()),
    };
    let mut chosen = match resolve_as(&manager, request, &query) {
        Ok(resolved) => resolved,
        // An update can wait. A first lock cannot, or the server would go on running unpinned.
        Err(_) if query.as_of.is_some() && task.choices.goal == Goal::Complete => {
            let resolved = resolve_young(&manager, request, &query)?;
            candidate.notes.push(format!(
                "`{name}` has no release that is known to be old enough, so it gets {}",
                resolved.tree.headline()
            ));
            resolved
        }
        Err(error) => return Err(error),
    };
    if let Some(earlier) = &earlier
        && chosen.tree.changes_from(&earlier.tree).is_empty()
    {
        chosen = earlier.clone();
    } else if request.runner == Runner::Uvx
        && narrowed.specs[0].address().is_none()
        && let Ok(newest) = manager.newest_version(&Query {
            python: chosen.tree.python.as_deref(),
            ..query
        })
        && newest != chosen.pinned.versions[0]
    {
        candidate.warnings.push(format!(
            "`{name}` gets {}, since the dependencies of {newest} cannot be had as wheels; `mcpsmgr lock {name}@{newest}` says more",
            chosen.tree.headline()
        ));
    }
    Ok(Choice {
        variant,
        earlier,
        chosen,
    })
}

/// What was allowed for the server stays so, whichever version of it comes next.
fn allowed_scripts(task: &Task, runner: Runner) -> BTreeSet<String> {
    let given = task.choices.allow_scripts.iter();
    let mut allowed: BTreeSet<String> = given.map(|name| runner.normal_name(name)).collect();
    for tree in task.earlier.iter().flat_map(|whole| whole.trees.values()) {
        if tree.runner == runner {
            allowed.extend(tree.allow_scripts.iter().cloned());
        }
    }
    allowed
}

/// The request at the version that the user has named, if any.
fn narrow(request: &Request, version: Option<&String>) -> Result<Request> {
    let Some(version) = version else {
        return Ok(request.clone());
    };
    let spec = &request.specs[0];
    let narrowed = request.at(version)?;
    match &spec.wanted {
        Wanted::Newest => Ok(narrowed),
        _ if narrowed == *request && spec.address().is_none() => Ok(narrowed),
        _ => bail!(
            "its definition asks for `{}`, so change that with `mcpsmgr edit`",
            spec.to_text(request.runner)
        ),
    }
}

/// The time after which releases are too young. An update never goes back before its earlier tree.
fn cutoff(locker: &Locker, earlier: Option<&Resolved>) -> Result<Option<Timestamp>> {
    let days = locker.store().settings()?.lock.min_age_days;
    if days == 0 {
        return Ok(None);
    }
    let cutoff = now() - SignedDuration::from_hours(24 * i64::from(days));
    let earlier = earlier.map_or(cutoff, |earlier| earlier.pinned.as_of.min(now()));
    Ok(Some(cutoff.max(earlier)))
}

fn now() -> Timestamp {
    to_seconds(Timestamp::now())
}

fn to_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Resolves `query`, for the pin of `request`.
fn resolve_as(manager: &Manager, request: &Request, query: &Query) -> Result<Resolved> {
    let tree = manager.resolve(query)?;
    Ok(Resolved {
        pinned: PinnedTree::new(request, &tree, query.as_of.unwrap_or_else(now)),
        tree,
    })
}

/// A release that is too young still gets no dependency that is younger than itself, where that works.
fn resolve_young(manager: &Manager, request: &Request, query: &Query) -> Result<Resolved> {
    let unlimited = Query {
        as_of: None,
        ..query.clone()
    };
    let newest = resolve_as(manager, request, &unlimited)?;
    let released = as_released(manager, request, &newest);
    Ok(released.ok().flatten().unwrap_or(newest))
}

/// The tree of `newer`'s own package as of its release. Returns `None` if there is no earlier date to go by.
pub(super) fn as_released(
    manager: &Manager,
    request: &Request,
    newer: &Resolved,
) -> Result<Option<Resolved>> {
    let Some(released) = manager.release_date(&newer.tree)? else {
        return Ok(None);
    };
    let as_of = to_seconds(released) + PUBLISHING_TIME;
    if as_of >= newer.pinned.as_of {
        return Ok(None);
    }
    let query = Query {
        request: &request.at(&newer.pinned.versions[0])?,
        as_of: Some(as_of),
        allow_scripts: &newer.tree.allow_scripts,
        python: newer.tree.python.as_deref(),
    };
    resolve_as(manager, request, &query).map(Some)
}

/// For a server whose definition names one version of its package, a sentence on a newer one.
pub fn newer_than_named(server: &Server, locker: &Locker) -> Result<Option<String>> {
    let Some(variant) = variants_of(server)?.into_iter().next() else {
        return Ok(None);
    };
    let named = &variant.launch.request;
    let Wanted::Exact(version) = &named.specs[0].wanted else {
        return Ok(None);
    };
    (locker.progress)(server.name(), "looking for a newer release");
    let mut request = named.clone();
    request.specs.truncate(1);
    request.specs[0].wanted = Wanted::Range(format!(">{version}"));
    let query = Query {
        request: &request,
        as_of: cutoff(locker, None)?,
        allow_scripts: &BTreeSet::new(),
        python: None,
    };
    let newer = manager_for(&variant, locker.context)?
        .newest_version_if_any(&query)
        .with_context(|| format!("cannot look for a newer `{}`", server.name()))?;
    Ok(newer.map(|newer| {
        format!(
            "`{name}` asks for version {version}, and {newer} is out; take it with `mcpsmgr edit {name}`",
            name = server.name()
        )
    }))
}
