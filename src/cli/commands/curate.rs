//! `mcpsmgr curate`.

use anyhow::Result;

use crate::cli::apply::Apply;
use crate::cli::source_args::assignment;
use crate::cli::{App, Exit};
use crate::model::{Curation, Definition};
use crate::ops::edit;

#[derive(clap::Args)]
#[command(after_help = "Tools go by the names that their server gives them.

Example:
  mcpsmgr curate github --prefix gh --hide delete_repository --rename search_code=grep")]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    server: String,
    /// What the gateway puts before its tools' names; may be empty
    #[arg(long, group = "change")]
    prefix: Option<String>,
    /// Show a tool under another name
    #[arg(long, value_name = "TOOL=NAME", value_parser = assignment, group = "change")]
    rename: Vec<(String, String)>,
    /// Give a tool another description
    #[arg(long, value_name = "TOOL=TEXT", value_parser = assignment, group = "change")]
    describe: Vec<(String, String)>,
    /// Put tools out of reach
    #[arg(long, value_name = "TOOL", value_delimiter = ',', group = "change")]
    hide: Vec<String>,
    /// Undo a --hide
    #[arg(long, value_name = "TOOL", value_delimiter = ',', group = "change")]
    unhide: Vec<String>,
    /// Put all tools but the allowed ones out of reach
    #[arg(long, value_name = "TOOL", value_delimiter = ',', group = "change")]
    allow: Vec<String>,
    /// First drop all earlier curation
    #[arg(long, group = "change")]
    reset: bool,
}

impl Args {
    fn apply(&self, server: &mut Definition) {
        let options = &mut server.variants.default.options;
        if self.reset {
            server.prefix = None;
            server.tools.clear();
            options.include_tools = None;
            options.exclude_tools = None;
        }
        if self.prefix.is_some() {
            server.prefix.clone_from(&self.prefix);
        }
        for (tool, name) in &self.rename {
            server.tools.entry(tool.clone()).or_default().name = unless_empty(name);
        }
        for (tool, text) in &self.describe {
            server.tools.entry(tool.clone()).or_default().description = unless_empty(text);
        }
        server
            .tools
            .retain(|_, curation| *curation != Curation::default());

        add_tools(&mut options.exclude_tools, &self.hide);
        add_tools(&mut options.include_tools, &self.allow);
        if let Some(hidden) = &mut options.exclude_tools {
            hidden.retain(|tool| !self.unhide.contains(tool) && !self.allow.contains(tool));
        }
        options.exclude_tools.take_if(|hidden| hidden.is_empty());
    }
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn add_tools(list: &mut Option<Vec<String>>, tools: &[String]) {
    for tool in tools {
        let list = list.get_or_insert_default();
        if !list.contains(tool) {
            list.push(tool.clone());
        }
    }
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let app = &app.for_server(&args.server)?;
    Apply::new(app, format!("curate {}", args.server))
        .run(|workspace| edit::change(workspace, &args.server, |server| args.apply(server)))
}
