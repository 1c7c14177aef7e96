//! The command line: arguments, prompts and printing.

mod app;
mod apply;
mod client;
mod commands;
mod gather;
mod help;
mod locking;
mod repl;
mod review;
mod serving;
mod source_args;
mod targets;
mod ui;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Args, Parser};

use crate::gateway::sharing;
use crate::mcp::reaper;
use app::App;
use commands::Command;
use ui::Ui;

/// Define an MCP server once and have it work in every coding agent
#[derive(Parser)]
#[command(
    name = "mcpsmgr",
    version,
    arg_required_else_help = true,
    max_term_width = 110
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
struct Options {
    /// Ask nothing, and fail when something is missing
    #[arg(short, long, global = true)]
    yes: bool,
    /// Replace what was stored or written by hand
    #[arg(short, long, global = true)]
    force: bool,
    /// Show the change as a diff and write nothing
    #[arg(long, global = true)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Use no network
    #[arg(long, global = true)]
    offline: bool,
    /// Use exactly DIR as the project [default: found by searching upward]
    #[arg(short = 'C', value_name = "DIR", global = true)]
    directory: Option<PathBuf>,
    /// Use DIR as the store [default: $MCPSMGR_HOME, else ~/.mcps-manager]
    #[arg(long, value_name = "DIR", global = true)]
    home: Option<PathBuf>,
    /// Print only data, warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    quiet: bool,
    /// Print paths and diffs too
    #[arg(short, long, global = true)]
    verbose: bool,
}

/// How a command that ran to its end went.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done,
    /// It has already said what is wrong.
    Failed,
    Code(u8),
}

impl Exit {
    fn unless(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Done }
    }
}

/// Does the work of a process that another of ours has started, if this is one.
fn run_as_helper() -> Option<ExitCode> {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    match &words[..] {
        [job, mark] if job == reaper::ARGUMENT => {
            reaper::run(&mark.to_string_lossy());
            Some(ExitCode::SUCCESS)
        }
        [job, store, socket] if job == sharing::HOST_ARGUMENT => {
            let outcome = sharing::run_host(store.as_ref(), socket.as_ref());
            reaper::finish();
            Some(outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
        }
        _ => None,
    }
}

pub fn main() -> ExitCode {
    if let Some(exit) = run_as_helper() {
        return exit;
    }
    help::complete();
    // The grouped help is only worth building when something is going to be printed.
    let Cli { command, options } = Cli::try_parse().unwrap_or_else(|error| {
        help::grouped()
            .try_get_matches()
            .err()
            .unwrap_or(error)
            .exit()
    });
    if let Some(message) = command.refuses(&options) {
        clap::Error::raw(ErrorKind::ArgumentConflict, format!("{message}\n")).exit();
    }
    let ui = Ui::new(&options);
    let outcome = App::new(options, ui).and_then(|app| command.run(&app));
    reaper::finish();
    match outcome.and_then(|exit| ui.finish().map(|()| exit)) {
        Ok(Exit::Done) => ExitCode::SUCCESS,
        Ok(Exit::Failed) => ExitCode::FAILURE,
        Ok(Exit::Code(code)) => code.into(),
        Err(error) => {
            ui.error(&error);
            ExitCode::FAILURE
        }
    }
}
