//! `mcpsmgr browse`.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cli::repl::Repl;
use crate::cli::{App, Exit};
use crate::context::Purpose;
use crate::txn::files;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr browse
  mcpsmgr browse -x setup.mbro
  mcpsmgr browse 'connect time; tools'")]
pub struct Args {
    /// Run a script, and stop at its first failure; repeatable
    #[arg(short = 'x', long = "script", short_alias = 'X', value_name = "FILE")]
    scripts: Vec<PathBuf>,
    /// Go on to the prompt after the scripts and commands
    #[arg(short, long)]
    interactive: bool,
    /// Let servers that are not set up in this folder load code from it
    #[arg(long)]
    trust: bool,

    /// Commands to run, separated by semicolons
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    commands: Vec<String>,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let read = |path: &PathBuf| {
        files::read_text(&app.context.resolve(path))?
            .with_context(|| format!("there is no `{}`", path.display()))
    };
    let mut scripts = args.scripts.iter().map(read).collect::<Result<Vec<_>>>()?;
    match &args.commands[..] {
        [] if scripts.is_empty() && !std::io::stdin().is_terminal() => scripts.push(
            std::io::read_to_string(std::io::stdin().take(files::MAX_FILE_BYTES))?,
        ),
        [] => {}
        [line] => scripts.push(line.clone()),
        words => {
            scripts.push(shlex::try_join(words.iter().map(String::as_str))?.replace("';'", ";"))
        }
    }
    let app = &app.guarding_against_project(Purpose::Calling, args.trust)?;
    let mut repl = Repl::new(app)?;
    scripts
        .iter()
        .try_for_each(|script| repl.run_script(script))?;
    if (scripts.is_empty() || args.interactive) && std::io::stdin().is_terminal() {
        repl.converse()?;
    }
    Ok(Exit::Done)
}
