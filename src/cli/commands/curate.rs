//! `mcpsmgr curate`.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use crate::cli::apply::Apply;
use crate::cli::client::Client;
use crate::cli::source_args::assignment;
use crate::cli::{App, Exit};
use crate::context::Purpose;
use crate::error::{advise, unknown};
use crate::gateway::Selection;
use crate::mcp::message::Fields;
use crate::mcp::peer::{Catalog, Kind};
use crate::model::{Curation, Definition, matches_tool};
use crate::net;
use crate::ops::edit;
use crate::project::View;

#[derive(clap::Args)]
#[command(
    after_help = "Tools go by the names that their server gives them. In --hide and --allow, * stands for any text.

Examples:
  mcpsmgr curate github --prefix gh --hide 'delete_*' --rename search_code=grep
  mcpsmgr curate filesystem --read-only"
)]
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
    /// Allow only the tools that the server marks as read-only now, and those of --allow
    #[arg(long, group = "change")]
    read_only: bool,
    /// First drop all earlier curation
    #[arg(long, group = "change")]
    reset: bool,
}

impl Args {
    /// The names and patterns that have to stand for a tool.
    fn named_tools(&self) -> impl Iterator<Item = &String> {
        // An empty value takes a change back, which needs no tool.
        let changed = self
            .rename
            .iter()
            .chain(&self.describe)
            .filter(|(_, value)| !value.is_empty());
        changed
            .map(|(tool, _)| tool)
            .chain(&self.hide)
            .chain(&self.allow)
    }

    fn first_unmatched(&self, tools: &[Tool]) -> Option<&String> {
        self.named_tools()
            .find(|pattern| !tools.iter().any(|tool| matches_tool(pattern, &tool.name)))
    }

    fn apply(&self, server: &mut Definition, tools: &[Tool]) {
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

        if self.read_only {
            let readers = tools
                .iter()
                .filter(|tool| tool.is_read_only && options.shows_tool(&tool.name));
            options.include_tools = Some(readers.map(|tool| tool.name.clone()).collect());
        }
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

struct Tool {
    name: String,
    is_read_only: bool,
}

fn tools_in(catalog: Option<Arc<Catalog>>) -> Vec<Tool> {
    let catalog = catalog.unwrap_or_default();
    let mut tools = Vec::new();
    for tool in catalog.items(Kind::Tools).filter_map(Fields::parse) {
        tools.push(Tool {
            name: tool.text("name").unwrap_or_default().into_owned(),
            is_read_only: tool.object("annotations").raw("readOnlyHint") == Some("true"),
        });
    }
    tools
}

/// All of the server's tools, hidden or not. The cache is enough if it has every one that was named.
fn list_tools(app: &App, args: &Args) -> Result<Vec<Tool>> {
    let app = &app.guarding_against_project(Purpose::Listing, false)?;
    net::block_on(async {
        let client = Client::connect(app, Selection::of(&args.server), true, Vec::new())?;
        let upstream = client
            .gateway
            .upstream(&args.server)
            .context("it is not served")?;
        let mut outcome = Ok(());
        if args.read_only
            || args
                .first_unmatched(&tools_in(upstream.catalog()))
                .is_some()
        {
            outcome = upstream.backend.verify().await;
        }
        client.gateway.shut_down().await;
        outcome.map(|()| tools_in(upstream.catalog()))
    })
}

/// Lists the tools if the arguments need them, and refuses what would hide or allow nothing.
fn checked_tools(app: &App, args: &Args, before: &Definition) -> Result<Vec<Tool>> {
    let server = &args.server;
    let checks_names = args.named_tools().next().is_some() && !app.options.force;
    if !checks_names && !args.read_only {
        return Ok(Vec::new());
    }
    let tools = match app
        .ui
        .waiting("Listing its tools", || list_tools(app, args))
    {
        Ok(tools) => tools,
        Err(error) if args.read_only => {
            return Err(error.context("`--read-only` needs the list of tools"));
        }
        Err(error) => {
            app.ui
                .warn(&format!("the tools' names were not checked: {error:#}"));
            return Ok(Vec::new());
        }
    };
    if checks_names && let Some(pattern) = args.first_unmatched(&tools) {
        if let Some(tool) = tools
            .iter()
            .find(|tool| is_shown_as(before, &tool.name, pattern))
        {
            return Err(advise(
                format!("`{pattern}` is the name that clients see, and not the server's own"),
                format!("Call it `{}` here", tool.name),
            ));
        }
        return Err(unknown(
            format!("`{server}` has no tool `{pattern}`"),
            pattern,
            tools.iter().map(|tool| tool.name.as_str()),
            &format!(
                "List them with `mcpsmgr tools {server}`, or pass `--force` for a tool that it will have later"
            ),
        ));
    }
    if args.read_only && !tools.iter().any(|tool| tool.is_read_only) {
        return Err(advise(
            format!("`{server}` marks none of its tools as read-only"),
            "Choose them yourself, with `--allow`",
        ));
    }
    let mut after = before.clone();
    args.apply(&mut after, &tools);
    let options = &after.variants.default.options;
    let shown: Vec<&Tool> = tools
        .iter()
        .filter(|tool| options.shows_tool(&tool.name))
        .collect();
    if args.read_only && shown.is_empty() {
        return Err(advise(
            format!("earlier curation of `{server}` hides every tool that is read-only"),
            "Pass `--reset` too",
        ));
    }
    for (renamed, name) in &args.rename {
        if shown
            .iter()
            .any(|tool| tool.name != *renamed && curated_name(&after, &tool.name) == name)
        {
            bail!(
                "`{renamed}` cannot be called `{name}`, which is the name of another tool of `{server}`"
            );
        }
    }
    Ok(tools)
}

fn curated_name<'a>(server: &'a Definition, tool: &'a str) -> &'a str {
    let renamed = server
        .tools
        .get(tool)
        .and_then(|curation| curation.name.as_deref());
    renamed.unwrap_or(tool)
}

/// Whether clients see the tool as `name`, with or without the server's prefix.
fn is_shown_as(server: &Definition, tool: &str, name: &str) -> bool {
    let curated = curated_name(server, tool);
    let prefix = server.prefix.as_deref().unwrap_or(&server.name);
    name == curated || name == format!("{prefix}_{curated}")
}

/// Fails if a tool that was to come within reach would stay out of it, or if one change is for many tools.
fn check_result(args: &Args, before: &Definition) -> Result<()> {
    if let Some((pattern, _)) = args
        .rename
        .iter()
        .chain(&args.describe)
        .find(|(tool, _)| tool.contains('*'))
    {
        bail!("`{pattern}` is a pattern, and `--rename` and `--describe` are for one tool");
    }
    let mut after = before.clone();
    args.apply(&mut after, &[]);
    let hidden = before
        .variants
        .default
        .options
        .exclude_tools
        .clone()
        .unwrap_or_default();
    let still_hidden = after
        .variants
        .default
        .options
        .exclude_tools
        .unwrap_or_default();
    for tool in args.unhide.iter().chain(&args.allow) {
        if let Some(pattern) = still_hidden
            .iter()
            .find(|pattern| matches_tool(pattern, tool))
        {
            return Err(advise(
                format!("`{tool}` would stay hidden, by the pattern `{pattern}`"),
                format!("Pass `--unhide '{pattern}'`, and hide the others by name"),
            ));
        }
    }
    match args.unhide.iter().find(|tool| !hidden.contains(tool)) {
        Some(tool) => Err(unknown(
            format!("`{tool}` was not hidden with `--hide`"),
            tool,
            hidden.iter().map(String::as_str),
            "`--allow` brings a tool onto the list of allowed ones, and `--reset` drops all curation",
        )),
        None => Ok(()),
    }
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let app = &app.for_server(&args.server)?;
    let before = app.layers()?.get(&args.server, View::PROJECT)?.definition;
    check_result(args, &before)?;
    let tools = checked_tools(app, args, &before)?;
    Apply::new(app, format!("curate {}", args.server))
        .run(|workspace| edit::change(workspace, &args.server, |server| args.apply(server, &tools)))
}
