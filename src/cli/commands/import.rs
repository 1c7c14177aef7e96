use anyhow::Result;

use crate::agent::{Scope, Target};
use crate::cli::apply::Apply;
use crate::cli::targets::TargetArgs;
use crate::cli::ui::count;
use crate::cli::{App, Exit, gather};
use crate::source::Source;
use crate::sync::import::{self, Found};
use crate::sync::{Note, stock};

/// Where Magg keeps its servers.
const OTHER_TOOLS: [&str; 2] = [".magg/config.json", "~/.magg/config.json"];

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  mcpsmgr import --dry-run\n  mcpsmgr import -y\n  mcpsmgr import ~/mcp-store/config.json"
)]
pub struct Args {
    /// Config files of Magg, mcp-store or any agent [default: every agent's, and Magg's]
    #[arg(value_name = "FILE")]
    files: Vec<String>,
    /// Leave literal secrets in the agents' files
    #[arg(long)]
    inline_secrets: bool,
    #[command(flatten)]
    targets: TargetArgs,
}

pub fn run(app: &App, mut args: Args) -> Result<Exit> {
    let (world, context) = (app.world()?, &app.context);
    let mut targets = Vec::new();
    if args.files.is_empty() || args.targets.is_explicit() {
        let named = args.targets.named(app)?;
        let agents: Vec<_> = world
            .agents
            .iter()
            .filter(|agent| {
                named.is_empty() || named.iter().any(|target| target.agent.id == agent.id)
            })
            .collect();
        for scope in [Scope::Project, Scope::Global]
            .into_iter()
            .filter(|scope| !args.targets.global || *scope == Scope::Global)
        {
            targets.extend(
                agents
                    .iter()
                    .filter(|agent| agent.has(scope))
                    .map(|agent| Target { agent, scope }),
            );
        }
    }
    if args.files.is_empty() && !args.targets.is_explicit() {
        args.files.extend(
            OTHER_TOOLS
                .iter()
                .filter(|path| {
                    context
                        .project
                        .join(context.expand_home(path.as_ref()))
                        .exists()
                })
                .map(|path| path.to_string()),
        );
    }
    let from_file = |path: &String| {
        gather::bind(
            app,
            gather::fetch(app, &Source::Path(path.into()), path)?,
            &Default::default(),
        )
    };
    let bound = args
        .files
        .iter()
        .map(from_file)
        .collect::<Result<Vec<_>>>()?;
    let (found, notes) = import::survey(world, &targets)?;

    let exposed: Vec<&Found> = found
        .iter()
        .filter(|entry| entry.holds_secrets() && !args.inline_secrets)
        .collect();
    let is_asked_for =
        |entry: &Found| entry.target.scope == Scope::Project || args.targets.is_explicit();
    let chosen: Vec<&Found> = if app.ui.interactive && !exposed.is_empty() {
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
        app.ui
            .tick(&question, &items)?
            .into_iter()
            .map(|index| exposed[index])
            .collect()
    } else {
        exposed
            .into_iter()
            .filter(|entry| (app.options.yes || app.options.dry_run) && is_asked_for(entry))
            .collect()
    };

    Apply {
        confirm: true,
        partial: true,
        ..Apply::new(app, "import")
    }
    .run(app, |txn, force| {
        let mut plan = import::plan(world, txn, &found, force, |entry| {
            chosen.iter().any(|chosen| std::ptr::eq(*chosen, entry))
        })?;
        for bound in &bound {
            plan.absorb(stock(world, txn, bound, force, false)?.1);
        }
        notes.iter().for_each(|note| plan.note(note.clone()));
        if plan.changes.is_empty() {
            plan.note(Note::Info("There is nothing to import".into()));
        }
        Ok(plan)
    })
}
