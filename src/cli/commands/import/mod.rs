//! `mcpsmgr import`.

mod choices;

use std::path::Path;

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use crate::agent::{Agent, Scope, Target};
use crate::cli::apply::Apply;
use crate::cli::gather::{self, Earlier};
use crate::cli::source_args::SecrecyArgs;
use crate::cli::targets::TargetArgs;

use crate::cli::{App, Exit, review};
use crate::deploy::Report;
use crate::error::advise;
use crate::ops::import::{self, Found, OtherProject, Wanted};
use crate::ops::{self, Amendments, secrecy};
use crate::project::{Layers, View};
use crate::source::Source;
use crate::source::bind::Bound;

/// Where Magg keeps its servers, from the project's root.
const MAGG_FILES: [&str; 2] = [".magg/config.json", "~/.magg/config.json"];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr import --dry-run
  mcpsmgr import -y
  mcpsmgr import github
  mcpsmgr import ~/mcp-store/config.json")]
pub struct Args {
    /// Config files of Magg, mcp-store or any agent; or entries to take in, with your edits
    /// [default: every agent's files, and Magg's]
    #[arg(value_name = "FILE|NAME")]
    files: Vec<String>,
    /// Leave literal secrets in the agents' files
    #[arg(long)]
    inline_secrets: bool,
    #[command(flatten)]
    secrecy: SecrecyArgs,
    #[command(flatten)]
    targets: TargetArgs,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    args.targets.check(app)?;
    let layers = app.layers()?;
    let (files, names): (Vec<String>, Vec<String>) = args
        .files
        .iter()
        .cloned()
        .partition(|word| is_file(app, word));
    let mut reading = Report::default();
    let bound = read_files(app, args, &files, &mut reading)?;
    let mut agents = Vec::new();
    if files.is_empty() || !names.is_empty() || args.targets.is_explicit() {
        agents = args.targets.agents.limit(app)?;
        if agents.is_empty() {
            agents.extend(app.agents()?.iter());
        }
    }
    let wanted = Wanted {
        includes_edited: app.options.force || !names.is_empty(),
        names,
        secrecy: args.secrecy.settle(&mut [])?,
    };
    let mut found = import::find(
        &layers,
        app.agents()?,
        &targets_of(app, &agents, args),
        &wanted,
        &mut reading,
    )?;
    let mut others = Vec::new();
    if wanted.names.is_empty() && !args.targets.global {
        // `--force` is about the hand edits that the user has in view.
        let wanted = Wanted {
            secrecy: wanted.secrecy.clone(),
            ..Wanted::default()
        };
        others =
            import::find_in_other_projects(&layers, app.agents()?, &agents, &wanted, &mut reading)?;
    }
    check_names(&layers, &wanted, &found)?;

    let proposals = import::to_review(&layers, &found)?;
    if !proposals.is_empty() {
        review::show(app, "this project's files", &proposals)?;
        review::ensure_can_confirm(app)?;
    }
    if app.ui.interactive {
        choices::choose_names(app, &mut found)?;
        choices::choose_versions(app, &mut found)?;
    }
    if !args.inline_secrets {
        choose_secrets_to_move(app, args, &mut found, &mut others)?;
    }

    let summary = format!("import {}", wanted.names.join(" "));
    let exit = Apply::new(app, summary.trim_end())
        .asking_first(true)
        .allowing_partial()
        .run(|workspace| {
            import::import(workspace, &found)?;
            import::import_other_projects(workspace, &others);
            ops::add::install(workspace, &bound, &Amendments::default())?;
            workspace.report.repeat(&reading);
            if found.is_empty()
                && others.is_empty()
                && bound.is_empty()
                && reading.failures.is_empty()
            {
                workspace.report.info("There is nothing to import");
            }
            Ok(())
        })?;
    if !app.ui.interactive || !wanted.names.is_empty() {
        return Ok(exit);
    }
    let offered = choices::offer_to_other_agents(app, &found)?;
    Ok(Exit::unless(exit != Exit::Done || offered != Exit::Done))
}

/// Fails on a word, or on a name after `--secret` or `--plain`, that stands for nothing.
fn check_names(layers: &Layers, wanted: &Wanted, found: &[Found]) -> Result<()> {
    for name in &wanted.names {
        if found.iter().all(|entry| entry.key != *name)
            && layers.find(name, View::PROJECT)?.is_none()
        {
            return Err(advise(
                format!("`{name}` is neither a file nor an entry that can be imported"),
                "See the entries with `mcpsmgr list --deployed`",
            ));
        }
    }
    for name in wanted.secrecy.secret.iter().chain(&wanted.secrecy.plain) {
        ensure!(
            found
                .iter()
                .any(|entry| secrecy::has_value(&entry.config, name, &entry.name)),
            "no entry that can be imported has a value named `{name}`"
        );
    }
    Ok(())
}

/// A word such as `acme/tool` is an entry's key, unless there is such a file.
fn is_file(app: &App, word: &str) -> bool {
    app.context.resolve(Path::new(word)).is_file()
        || word.starts_with(['/', '.', '~'])
        || matches!(Source::parse(word, &app.context), Ok(Source::Path(_)))
}

/// Reads the named files, or Magg's when nothing at all was named. One that cannot be read is a failure
/// in `reading`, and hides no other.
fn read_files(
    app: &App,
    args: &Args,
    named: &[String],
    reading: &mut Report,
) -> Result<Vec<Bound>> {
    let context = &app.context;
    let mut paths: Vec<_> = named
        .iter()
        .map(|word| context.resolve(Path::new(word)))
        .collect();
    if args.files.is_empty() && !args.targets.is_explicit() {
        for file in MAGG_FILES {
            let path = context.project.join(context.expand_home(Path::new(file)));
            if path.exists() && !paths.contains(&path) {
                paths.push(path);
            }
        }
    }
    let mut bound = Vec::new();
    for path in paths {
        let shown = context.show(&path);
        let mut resolution = match gather::resolve(app, &Source::Path(path.clone()), &shown) {
            Ok(found) => gather::choose(app, found, &Source::Path(path.clone()), &shown)?,
            Err(error) => {
                reading.fail(error);
                continue;
            }
        };
        gather::distrust_if_in_project(app, &path, &mut resolution);
        bound.push(gather::bind(
            app,
            resolution,
            &Earlier::default(),
            &IndexMap::new(),
        )?);
    }
    Ok(bound)
}

fn targets_of<'a>(app: &App, agents: &[&'a Agent], args: &Args) -> Vec<Target<'a>> {
    let scopes: &[Scope] = if args.targets.global || !app.context.is_in_project() {
        &[Scope::Global]
    } else {
        &[Scope::Project, Scope::Local, Scope::Global]
    };
    let mut targets = Vec::new();
    for &scope in scopes {
        targets.extend(
            agents
                .iter()
                .filter(|agent| agent.has(scope))
                .map(|agent| agent.target(scope)),
        );
    }
    targets
}

/// Moving a secret means rewriting its entry. Outside this project, that happens only when asked for.
fn choose_secrets_to_move<'a>(
    app: &App,
    args: &Args,
    found: &mut [Found<'a>],
    others: &mut [OtherProject<'a>],
) -> Result<()> {
    let is_explicit = args.targets.is_explicit();
    let mut exposed = Vec::new();
    let of_others = others.iter_mut().flat_map(|other| &mut other.found);
    for entry in found
        .iter_mut()
        .chain(of_others)
        .filter(|entry| entry.holds_secrets() && !entry.is_replaced && !entry.is_read_again)
    {
        let label = format!("{} in {}", entry.name, entry.place());
        let is_here = entry.target.scope != Scope::Global && entry.elsewhere.is_none();
        exposed.push((entry, label, is_here || is_explicit));
    }
    if app.ui.interactive {
        return choices::choose_secrets_to_move(app, exposed);
    }
    for (entry, _, is_asked_for) in exposed {
        entry.moves_secrets = app.can_confirm() && is_asked_for;
    }
    Ok(())
}
