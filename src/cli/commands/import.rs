//! `mcpsmgr import`.

use std::path::Path;

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use crate::agent::{Scope, Target};
use crate::cli::apply::Apply;
use crate::cli::gather::{self, Earlier};
use crate::cli::source_args::SecrecyArgs;
use crate::cli::targets::TargetArgs;
use crate::cli::ui::count;
use crate::cli::{App, Exit, review};
use crate::error::advise;
use crate::ops::import::{self, Found, Wanted};
use crate::ops::{self, Amendments, secrecy};
use crate::project::View;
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
    let (files, names): (Vec<String>, Vec<String>) = args
        .files
        .iter()
        .cloned()
        .partition(|word| is_file(app, word));
    let bound = read_files(app, args, &files)?;
    let mut targets = Vec::new();
    if files.is_empty() || !names.is_empty() || args.targets.is_explicit() {
        targets = targets_to_read(app, &args.targets)?;
    }

    let layers = app.layers()?;
    let wanted = Wanted {
        includes_edited: app.options.force || !names.is_empty(),
        names,
        secrecy: args.secrecy.settle(&mut [])?,
    };
    let (mut found, notes) = import::find(&layers, &targets, &wanted);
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
    let proposals = import::to_review(&layers, &found)?;
    if !proposals.is_empty() {
        review::show(app, "this project's files", &proposals)?;
        review::ensure_can_confirm(app)?;
    }
    if !args.inline_secrets {
        choose_secrets_to_move(app, args, &mut found)?;
    }

    let summary = std::iter::once("import")
        .chain(wanted.names.iter().map(String::as_str))
        .collect::<Vec<_>>()
        .join(" ");
    Apply::new(app, summary)
        .asking_first(true)
        .allowing_partial()
        .run(|workspace| {
            import::import(workspace, &found)?;
            ops::add::install(workspace, &bound, &Amendments::default())?;
            for note in &notes {
                workspace.report.note(note.clone());
            }
            if found.is_empty() && bound.is_empty() {
                workspace.report.info("There is nothing to import");
            }
            Ok(())
        })
}

fn is_file(app: &App, word: &str) -> bool {
    app.context.resolve(Path::new(word)).is_file()
        || word.contains(['/', '\\'])
        || matches!(Source::parse(word, &app.context), Ok(Source::Path(_)))
}

/// Reads the named files, or Magg's when nothing at all was named.
fn read_files(app: &App, args: &Args, named: &[String]) -> Result<Vec<Bound>> {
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
        let mut resolution = gather::fetch(app, &Source::Path(path.clone()), &shown)?;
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

fn targets_to_read<'a>(app: &'a App, args: &TargetArgs) -> Result<Vec<Target<'a>>> {
    args.check(app)?;
    let mut agents = args.agents.limit(app)?;
    if agents.is_empty() {
        agents.extend(app.agents()?.iter());
    }
    let scopes: &[Scope] = if args.global || !app.context.is_in_project() {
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
    Ok(targets)
}

/// Moving a secret means rewriting its entry, which happens in a machine-wide file only when asked for.
fn choose_secrets_to_move(app: &App, args: &Args, found: &mut [Found]) -> Result<()> {
    let mut exposed: Vec<&mut Found> = found
        .iter_mut()
        .filter(|entry| entry.holds_secrets())
        .collect();
    let is_asked_for =
        |entry: &Found| entry.target.scope == Scope::Project || args.targets.is_explicit();
    if !app.ui.interactive {
        for entry in exposed {
            entry.moves_secrets = app.can_confirm() && is_asked_for(entry);
        }
        return Ok(());
    }
    if exposed.is_empty() {
        return Ok(());
    }
    let items: Vec<_> = exposed
        .iter()
        .map(|entry| {
            (
                format!("{} in {}", entry.name, entry.target.label()),
                is_asked_for(entry),
            )
        })
        .collect();
    let question = format!(
        "{} a secret in clear text. Move it to the secrets file for which?",
        count(items.len(), "entry holds", "entries hold")
    );
    for index in app.ui.tick(&question, &items)? {
        exposed[index].moves_secrets = true;
    }
    Ok(())
}
