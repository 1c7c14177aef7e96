use anyhow::Result;

use crate::cli::apply::Apply;
use crate::cli::gather::pair;
use crate::cli::{App, Exit};
use crate::server::Definition;
use crate::sync::{Plan, amend};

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
    #[arg(long, value_name = "TOOL=NAME", value_parser = pair::<'='>, group = "change")]
    rename: Vec<(String, String)>,
    /// Give a tool another description
    #[arg(long, value_name = "TOOL=TEXT", value_parser = pair::<'='>, group = "change")]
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
        let config = &mut server.variants.default;
        if self.reset {
            (
                server.prefix,
                server.tools,
                config.include_tools,
                config.exclude_tools,
            ) = Default::default();
        }
        server.prefix = self.prefix.clone().or(server.prefix.take());
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        self.rename.iter().for_each(|(tool, name)| {
            server.tools.entry(tool.clone()).or_default().name = given(name)
        });
        self.describe.iter().for_each(|(tool, text)| {
            server.tools.entry(tool.clone()).or_default().description = given(text)
        });
        server
            .tools
            .retain(|_, curation| *curation != Default::default());
        for (list, more) in [
            (&mut config.exclude_tools, &self.hide),
            (&mut config.include_tools, &self.allow),
        ] {
            for tool in more {
                let list = list.get_or_insert_default();
                list.extend((!list.contains(tool)).then(|| tool.clone()));
            }
        }
        config.exclude_tools.iter_mut().for_each(|hidden| {
            hidden.retain(|tool| !self.unhide.contains(tool) && !self.allow.contains(tool))
        });
        config.exclude_tools.take_if(|hidden| hidden.is_empty());
    }
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    Apply::new(app, &format!("curate {}", args.server)).run(app, |txn, _| {
        Ok(Plan {
            changes: vec![amend(&app.store, txn, &args.server, |server| {
                args.apply(server)
            })?],
            ..Plan::default()
        })
    })
}
