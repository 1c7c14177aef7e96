//! Choosing the trees for a server. Nothing is installed or started here.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};

use super::installing::manager_for;
use super::{Goal, Locker, Prepared, Task};
use crate::context::Context;
use crate::model::{Launch, identity};
use crate::packages::{
    LaunchKind, Manager, PackageLaunch, PinnedTree, Query, Request, Runner, Tree, Wanted,
    requests_of,
};
use crate::project::Server;

/// The packages of one release are published over some minutes.
const PUBLISHING_TIME: SignedDuration = SignedDuration::from_hours(1);

/// The words that show a launch to fetch packages.
const FETCHERS: [&str; 8] = ["npx", "npm", "uvx", "bunx", "pnpx", "dlx", "pipx", "dnx"];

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
pub(super) struct TreeChoice {
    pub variant: Variant,
    pub earlier: Option<Resolved>,
    pub chosen: Resolved,
}

impl TreeChoice {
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

/// What the user should know of how a server was locked.
#[derive(Default)]
pub struct Remarks {
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// A server with its trees chosen, which have not been installed or tried.
pub struct Candidate {
    pub task: Task,
    pub(super) choices: Vec<TreeChoice>,
    pub(super) remarks: Remarks,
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
        self.choices.iter().any(TreeChoice::is_new)
    }

    /// The pin as far as it is known without starting the server, for a dry run.
    pub fn untried(self) -> Prepared {
        let mut whole = self.task.earlier.clone().unwrap_or_default();
        whole.pin.is_copy = false;
        whole.pin.trees.clear();
        whole.trees.clear();
        for choice in &self.choices {
            whole.add_tree(choice.chosen.pinned.clone(), choice.chosen.tree.clone());
        }
        Prepared {
            package_changes: self.changes(),
            remarks: self.remarks,
            ..Prepared::new(&self.task, whole)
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
pub(super) fn variants_of<'s>(
    servers: impl IntoIterator<Item = &'s Server>,
) -> Result<Vec<Variant>> {
    let mut variants: Vec<Variant> = Vec::new();
    for server in servers {
        let definition = &server.definition.variants;
        let agents = definition.overrides.keys().cloned().map(Some);
        for agent in [None].into_iter().chain(agents) {
            let launch = definition.for_optional_agent(agent.as_deref())?.launch;
            if let Some(launch) = PackageLaunch::of(&launch.effective())
                && variants
                    .iter()
                    .all(|known| known.launch.request != launch.request)
            {
                let server = server.clone();
                variants.push(Variant {
                    server,
                    agent,
                    launch,
                });
            }
        }
    }
    Ok(variants)
}

/// Why a launch that fetches packages cannot be pinned.
fn obstacle(launch: &Launch) -> Option<String> {
    match PackageLaunch::read(launch) {
        LaunchKind::Unpinnable(reason) => Some(reason),
        LaunchKind::Packages(_) => None,
        LaunchKind::Other => {
            let local = launch.as_local()?;
            let texts = local.args.iter().chain([&local.command]);
            let mut words = texts.flat_map(|text| text.split_whitespace());
            let fetches = words.any(|word| FETCHERS.contains(&identity::program(word).as_str()));
            fetches.then(|| "its command is not npx or uvx itself".to_owned())
        }
    }
}

/// npx prefers the project's own package to the registry's, which may be a stranger's of the same name.
fn is_projects_own(launch: &Launch, context: &Context) -> bool {
    let Some(parsed) = PackageLaunch::of(launch) else {
        return false;
    };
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
    let server = &task.server;
    let name = server.name();
    let mut variants = variants_of([server].into_iter().chain(&task.twin))?;
    let mut obstacles: Vec<String> = Vec::new();
    for launch in server.definition.variants.launches()? {
        obstacles.extend(obstacle(&launch.effective()));
    }
    let is_pinned = server
        .pin
        .as_ref()
        .is_some_and(|pinned| pinned.pin.pins_code_of(&server.definition));
    if !is_pinned && is_projects_own(&server.definition.launch().effective(), locker.context) {
        obstacles.push("npx takes it from the project's `node_modules`".to_owned());
        variants.clear();
    }
    ensure!(
        variants.is_empty() || !requests_of(&server.definition).is_empty(),
        "the store and the machine-wide list have different kinds of server under its name"
    );
    ensure!(
        !variants.is_empty() || !task.options.versions.contains_key(name),
        "it is not started through npx or uvx, so it has no versions to choose from"
    );

    let mut remarks = Remarks::default();
    if let Some(reason) = obstacles.first() {
        remarks.warnings.push(format!(
            "the packages of `{name}` cannot be pinned, because {reason}"
        ));
    }
    let mut choices = Vec::new();
    for variant in variants {
        choices.push(choose(&task, variant, locker, &mut remarks)?);
    }
    Ok(Candidate {
        task,
        choices,
        remarks,
    })
}

/// Keeps the variant's tree, unless it has none or the user wants another.
fn choose(
    task: &Task,
    variant: Variant,
    locker: &Locker,
    remarks: &mut Remarks,
) -> Result<TreeChoice> {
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
    let mut kept = earlier.clone();
    if let Some(kept) = &mut kept {
        kept.tree.allow(&allowed);
        kept.pinned.id = kept.tree.id();
    }

    let version = task.options.versions.get(task.server.name());
    let chosen = match kept {
        Some(kept)
            if task.options.goal == Goal::Complete
                && version.is_none_or(|version| *version == kept.pinned.versions[0]) =>
        {
            kept
        }
        kept => {
            let query = Query {
                request: &narrow(request, version)?,
                as_of: cutoff(locker, kept.as_ref())?,
                allow_scripts: &allowed,
                python: kept.as_ref().and_then(|kept| kept.tree.python.as_deref()),
            };
            let fresh = resolve_afresh(task, &variant, &query, locker, remarks)?;
            kept.filter(|kept| fresh.tree.changes_from(&kept.tree).is_empty())
                .unwrap_or(fresh)
        }
    };
    Ok(TreeChoice {
        variant,
        earlier,
        chosen,
    })
}

fn resolve_afresh(
    task: &Task,
    variant: &Variant,
    query: &Query,
    locker: &Locker,
    remarks: &mut Remarks,
) -> Result<Resolved> {
    let name = task.server.name();
    let request = &variant.launch.request;
    (locker.progress)(name, "resolving");
    let manager = manager_for(variant, locker.context)?;
    // An update can wait. A first lock cannot, or the server would go on running unpinned.
    let may_be_young = query.as_of.is_some() && task.options.goal == Goal::Complete;
    let resolved = match resolve_as(&manager, request, query) {
        Err(error) if may_be_young && Manager::found_no_release(&error) => {
            let resolved = resolve_young(&manager, request, query)?;
            remarks.notes.push(format!(
                "`{name}` gets {}, although that is not known to be old enough, since no older release fits",
                resolved.tree.headline()
            ));
            return Ok(resolved);
        }
        outcome => outcome?,
    };

    // uv goes back to an older release where the newest needs something to be built.
    let own_query = Query {
        python: resolved.tree.python.as_deref(),
        ..query.clone()
    };
    if request.runner == Runner::Uvx
        && request.specs[0].address().is_none()
        && let Ok(newest) = manager.newest_version(&own_query)
        && newest != resolved.pinned.versions[0]
    {
        remarks.warnings.push(format!(
            "`{name}` gets {}, since the dependencies of {newest} cannot be had as wheels; `mcpsmgr lock {name}@{newest}` says more",
            resolved.tree.headline()
        ));
    }
    Ok(resolved)
}

/// What was allowed for the server stays so, whichever version of it comes next.
fn allowed_scripts(task: &Task, runner: Runner) -> BTreeSet<String> {
    let given = task.options.allow_scripts.iter();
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
    let Some(version) = version.filter(|version| *version != "latest") else {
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
    let Some(variant) = variants_of([server])?.into_iter().next() else {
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
