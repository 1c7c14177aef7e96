//! `mcpsmgr uninstall`.

use anyhow::Result;

use crate::cli::apply::Apply;
use crate::cli::{App, Exit, locking};
use crate::ops::uninstall::uninstall;

#[derive(clap::Args)]
#[command(
    after_help = "Its secrets go too, and so do the entries that cannot start without it.

Example:
  mcpsmgr remove docs --all -y && mcpsmgr uninstall docs"
)]
pub struct Args {
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    locking::releasing_trees(app, || {
        Apply::new(app, format!("uninstall {}", args.names.join(" ")))
            .asking_before_deleting()
            .run(|workspace| uninstall(workspace, &args.names))
    })
}
