//! `mcpsmgr add`.

use anyhow::{Context, Result};
use indexmap::IndexMap;

use crate::agent::{Agent, Scope, Style, Target};
use crate::cli::apply::Apply;
use crate::cli::gather::{self, Earlier};
use crate::cli::source_args::{Refinements, SourceArgs};
use crate::cli::targets::TargetArgs;
use crate::cli::{App, Exit};
use crate::error::{advise, unknown};
use crate::net;
use crate::ops::add::{self, Add, Fresh, Known};
use crate::ops::lock::{LockOptions, LockRequest};
use crate::project::{Layers, Selected, View};
use crate::source::successors::successors;
use crate::source::{Basis, Resolution, Source, catalog, kit, manifest};
use crate::store::Instructions;

#[derive(clap::Args, Default)]
#[command(after_help = "Examples:
  mcpsmgr add playwright -a claude-code -y -- --headless
  mcpsmgr add owner/repo -a codex,cursor --var API_KEY=... -y
  mcpsmgr add --name docs --url https://example.com/mcp -a gemini-cli --local")]
pub struct Args {
    /// A stored or well-known name, owner/repo, a URL or a path; NAME@VERSION locks it at that version
    #[arg(value_name = "SOURCE", required_unless_present_any = ["url", "command"])]
    pub sources: Vec<String>,
    /// Pin and install its packages, as `mcpsmgr lock` does
    #[arg(long)]
    pub lock: bool,
    /// With --lock: let this package run its install scripts, or be built; repeatable
    #[arg(long, value_name = "PACKAGE", value_delimiter = ',', requires = "lock")]
    pub allow_scripts: Vec<String>,
    #[command(flatten)]
    pub targets: TargetArgs,
    #[command(flatten)]
    pub entries: EntryArgs,
    #[command(flatten)]
    pub source: SourceArgs,
}

/// The flags that say whom entries are for, and how they get their secrets.
#[derive(clap::Args, Clone, Copy, Default)]
pub struct EntryArgs {
    /// For you alone, in this project; nothing that git tracks changes
    #[arg(long, conflicts_with = "global")]
    pub local: bool,
    /// Write entries that work without mcpsmgr, and take secrets from the environment
    #[arg(long, conflicts_with_all = ["local", "inline_secrets"])]
    pub portable: bool,
    /// Write secret values into the agents' files
    #[arg(long)]
    pub inline_secrets: bool,
}

impl EntryArgs {
    pub fn style(self) -> Option<Style> {
        if self.portable {
            Some(Style::Portable)
        } else if self.inline_secrets {
            Some(Style::Inline)
        } else {
            None
        }
    }

    /// Whether the agent has a file that such entries can go to.
    pub fn suit(self, agent: &Agent) -> bool {
        !self.local || agent.has(Scope::Project)
    }
}

/// What the words on the command line stand for.
#[derive(Default)]
struct Found {
    known: Vec<Selected>,
    /// What had to be resolved.
    fresh: Vec<Resolution>,
    /// For each of `fresh`, its name if it is a kit.
    kits: Vec<Option<String>>,
}

impl Found {
    fn push_fresh(&mut self, resolution: Resolution, kit: Option<String>) {
        self.fresh.push(resolution);
        self.kits.push(kit);
    }

    fn has_server_for(&self, agent: &str) -> bool {
        let mut fresh = self.fresh.iter().flat_map(|resolution| &resolution.servers);
        self.known
            .iter()
            .any(|selected| selected.has_server_for(agent))
            || fresh.any(|server| server.is_for(agent))
    }
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    args.targets.check(app)?;
    let layers = app.layers()?;
    let view = if args.targets.global {
        View::MACHINE
    } else {
        View::PROJECT
    };
    let named = args.targets.agents.limit(app)?;
    let is_machine_wide = args.targets.global
        || (args.targets.agents.names_single_agents()
            && named.iter().any(|agent| !agent.has(Scope::Project)));
    let scope = if is_machine_wide {
        Scope::Global
    } else {
        Scope::Project
    };
    let mut options = LockOptions {
        allow_scripts: args.allow_scripts.iter().cloned().collect(),
        ..LockOptions::default()
    };
    let mut found = Found::default();
    let Refinements { given, amendments } = if args.source.is_by_hand(&layers, &args.sources)? {
        found.push_fresh(args.source.by_hand(app, &args.sources, scope)?, None);
        args.source.refine_by_hand(&mut found.fresh)?
    } else {
        for typed in &options.take_versions(&args.sources) {
            find(app, &layers, view, typed, &args.source, &mut found)?;
        }
        let known_servers = found
            .known
            .iter()
            .map(|selected| selected.servers.len())
            .sum();
        args.source
            .refine(app, &mut found.fresh, known_servers, scope)?
    };
    let mut open_references = Vec::new();
    for selected in &found.known {
        open_references.extend(selected.references()?);
    }
    gather::check_values(&given, &found.fresh, &open_references)?;
    let targets = choose_targets(app, args, &found)?;

    let asks_first = !args.targets.agents.is_given()
        || found
            .fresh
            .iter()
            .any(|resolution| resolution.basis != Basis::Own);
    let mut request = Add {
        known: found.known.iter().flat_map(Known::of).collect(),
        copy_name: args.source.name.as_deref().map(str::parse).transpose()?,
        given,
        amendments,
        targets,
        is_local: args.entries.local,
        style: args.entries.style(),
        ..Add::default()
    };
    for (resolution, kit) in found.fresh.into_iter().zip(found.kits) {
        let earlier = Earlier::find(&layers, request.save_for().view(), &resolution)?;
        let bound = gather::bind(app, resolution, &earlier, &request.given)?;
        request.fresh.push(Fresh { bound, kit });
    }

    gather::ask_for_prompted_values(app, &mut request)?;

    let bound = request.fresh.iter().map(|fresh| &fresh.bound);
    let extra = if app.ui.json {
        gather::describe(bound.clone(), &request.amendments.secrecy)?
    } else {
        Default::default()
    };
    let summary = format!("add {}", request.names().join(" "));
    let exit = Apply::new(app, summary)
        .locking(lock_wish(args, &request, options)?)
        .asking_first(asks_first)
        .replacing_named_on_yes()
        .execute(|workspace| add::add(workspace, &request))?
        .report(extra)?;
    if exit == Exit::Done {
        let of_known = found.known.iter().map(|selected| &selected.instructions);
        for instructions in of_known.chain(bound.map(|bound| &bound.resolution.instructions)) {
            print_instructions(app, instructions, &request.targets);
        }
    }
    Ok(exit)
}

fn lock_wish(args: &Args, request: &Add, mut options: LockOptions) -> Result<LockRequest> {
    let mut wish = LockRequest::for_added(request);
    for (typed, version) in std::mem::take(&mut options.versions) {
        // The word may be in another letter case than the server's name, which `--name` replaces too.
        let name = match &wish.names[..] {
            [only] => Some(only),
            several => several
                .iter()
                .find(|name| name.eq_ignore_ascii_case(&typed)),
        };
        let name =
            name.with_context(|| format!("`{typed}` is several servers, and has no one version"))?;
        options.versions.insert(name.clone(), version);
    }
    wish.is_explicit = args.lock || !options.versions.is_empty();
    wish.options = options;
    Ok(wish)
}

fn choose_targets<'a>(app: &'a App, args: &Args, found: &Found) -> Result<Vec<Target<'a>>> {
    let targets = args.targets.choose(app, &[], |agent| {
        found.has_server_for(&agent.id) && args.entries.suit(agent)
    })?;
    if let Some(target) = targets
        .iter()
        .find(|target| !found.has_server_for(&target.agent.id))
    {
        let ids: Vec<&str> = app
            .agents()?
            .ids()
            .filter(|id| found.has_server_for(id))
            .collect();
        return Err(advise(
            format!("the manifest has no server for {}", target.agent.id),
            format!("It supports: {}", ids.join(", ")),
        ));
    }
    Ok(targets)
}

/// Adds what `typed` stands for to `found`. What the layers have comes before any source.
fn find(
    app: &App,
    layers: &Layers,
    view: View,
    typed: &str,
    flags: &SourceArgs,
    found: &mut Found,
) -> Result<()> {
    let source = Source::parse(typed, &app.context)?;
    let unlisted_name = match &source {
        Source::Name(name) if catalog::text(name).is_none() => Some(name),
        _ => None,
    };
    // Under another name, a server comes from its source if the word is one, and is copied otherwise.
    if (flags.name.is_none() || unlisted_name.is_some())
        && let Some(selected) = layers.find_selection(&source, view)?
    {
        return take_known(app, selected, flags, found);
    }
    match unlisted_name {
        Some(name) if kit::available(&app.context)?.contains_key(name) => {
            found.push_fresh(
                kit::read(&app.resolver()?, name)?.resolution,
                Some(name.clone()),
            );
        }
        Some(name) => return Err(unknown_name(layers, view, name)),
        None => found.push_fresh(gather::fetch(app, &source, typed)?, None),
    }
    Ok(())
}

fn take_known(app: &App, selected: Selected, flags: &SourceArgs, found: &mut Found) -> Result<()> {
    let mut renewed = newer_manifest(app, &selected)?;
    if renewed.is_none() {
        renewed = resolve_for_values(app, &selected, &flags.given())?;
    }
    if let Some(resolution) = renewed {
        found.push_fresh(resolution, None);
        return Ok(());
    }
    for name in &selected.missing {
        app.ui.warn(&format!(
            "`{name}` belongs to the bundle but is not stored, and is skipped"
        ));
    }
    found.known.push(selected);
    Ok(())
}

fn unknown_name(layers: &Layers, view: View, name: &str) -> anyhow::Error {
    let stored = layers.names(view).unwrap_or_default();
    let mut known: Vec<&str> = stored.iter().map(|name| &**name).collect();
    known.extend(catalog::names().collect::<Vec<_>>());
    unknown(
        format!("`{name}` is neither stored nor in the catalog"),
        name,
        known,
        &format!("Find it with `mcpsmgr search {name}`, or give its repository as `owner/repo`"),
    )
}

/// A value that is no secret is part of the definition, so only the source can put another in its place.
fn resolve_for_values(
    app: &App,
    selected: &Selected,
    given: &IndexMap<String, String>,
) -> Result<Option<Resolution>> {
    let references = selected.references()?;
    let Some(name) = given.keys().find(|name| !references.contains(name)) else {
        return Ok(None);
    };
    let Some(typed) = selected.common_source() else {
        return Ok(None);
    };
    let source = Source::parse(typed, &app.context)?;
    if source.is_file() {
        return Ok(None);
    }
    let earlier = Earlier::of(&selected.servers);
    let found = gather::resolve(app, &source, typed)
        .with_context(|| format!("a new value for `{name}` means reading {typed} again"))?;
    let (resolution, gone) = successors(&earlier.definitions, found);
    Ok(gone.is_empty().then_some(resolution))
}

/// A stored bundle follows its manifest, where the network allows and the user agrees.
fn newer_manifest(app: &App, selected: &Selected) -> Result<Option<Resolution>> {
    let (Some((repo, typed)), false) = (selected.repo(), app.options.offline) else {
        return Ok(None);
    };
    let resolver = app.resolver()?;
    let fetched = app.ui.waiting(&format!("Checking {repo}"), || {
        net::block_on(async { Ok(resolver.current_manifest(&repo, typed).await) })
    })?;
    let Some(resolution) = fetched else {
        return Ok(None);
    };
    let is_agreed = app.options.yes || app.options.force || app.options.dry_run;
    if is_agreed
        || Earlier::of(&selected.servers)
            .binder(app, &IndexMap::new())
            .gives_nothing_new(&resolution)
    {
        return Ok(Some(resolution));
    }
    let news = format!("The manifest of {repo} has changed");
    if !app.ui.interactive {
        app.ui.note(&format!("{news}; `-y` takes the new one"));
        return Ok(None);
    }
    let takes_it = app
        .ui
        .confirm(&format!("{news}. Take the new one?"), true)?;
    Ok(takes_it.then_some(resolution))
}

fn print_instructions(app: &App, instructions: &Instructions, targets: &[Target]) {
    for step in &instructions.prerequisites {
        let lead = if step.kind == "command" {
            "Run this first"
        } else {
            "Start this, and keep it running"
        };
        app.ui.say(&format!(
            "\n{}\n  $ {}",
            step.description.as_deref().unwrap_or(lead),
            step.command
        ));
        for note in &step.notes {
            app.ui.say(&format!("  {note}"));
        }
    }
    let mut sections = IndexMap::new();
    for Target { agent, .. } in targets {
        if let Some(notes) = instructions.notes.get(&agent.id) {
            sections.insert(format!("For {}:", agent.name), notes);
        } else if let Some(notes) = instructions.notes.get(manifest::ANY_AGENT) {
            sections.insert("Next:".to_owned(), notes);
        }
    }
    for (title, notes) in sections {
        app.ui.say(&format!("\n{title}\n  {}", notes.join("\n  ")));
    }
}
