//! One file for each command.

mod add;
mod agents;
mod auth;
mod browse;
mod call;
mod curate;
mod deploy;
mod doctor;
mod edit;
mod enable;
mod import;
mod info;
mod init;
mod install;
mod kit;
mod list;
mod lock;
mod login;
mod logs;
mod manifest;
mod new_plugin;
mod ps;
mod remove;
mod run;
mod search;
mod secret;
mod serve;
mod status;
mod subagent;
mod sync;
mod tools;
mod undo;
mod uninstall;
mod update;

use anyhow::Result;
use clap::Subcommand;

use super::{App, Exit, Options};

#[derive(Subcommand)]
pub enum Command {
    /// Store a server and write it to agents
    Add(add::Args),
    /// Write stored servers to agents, or refresh what is there
    Deploy(deploy::Args),
    /// List the servers, or what the agents hold
    #[command(visible_alias = "ls")]
    List(list::Args),
    /// Take a server out of agents' files
    #[command(visible_alias = "rm")]
    Remove(remove::Args),
    /// Take newer definitions from servers' sources, and newer packages for locked ones
    Update(update::Args),
    /// Serve the stored servers as one MCP endpoint
    Serve(serve::Args),
    /// Pin servers' packages, and install them to start without npx or uvx
    Lock(lock::Args),
    /// Take the last change back
    Undo(undo::Args),
    /// Find servers in the catalog, the MCP Registry, GitHub, npm and Glama
    Search(search::Args),
    /// Store a server without writing it to any agent
    Install(install::Args),
    /// Delete a server from the store
    Uninstall(uninstall::Args),
    /// Show a server, the layers that it comes from, and where it is deployed
    Info(info::Args),
    /// Change or rename a server
    Edit(edit::Args),
    /// Switch a server on
    #[command(after_help = "Example:\n  mcpsmgr enable playwright && mcpsmgr deploy --refresh")]
    Enable(enable::Args),
    /// Switch a server off
    #[command(
        after_help = "Examples:\n  mcpsmgr disable playwright && mcpsmgr deploy --refresh\n  mcpsmgr disable playwright --local -a claude-code"
    )]
    Disable(enable::Args),
    /// Work with named groups of servers
    Kit(kit::Args),
    /// Write mcpsmgr.toml from what this project has deployed
    Init(init::Args),
    /// Rebuild the agents' files from mcpsmgr.toml, and install what is locked
    Sync(sync::Args),
    /// Adopt the servers that agents, Magg or mcp-store already hold
    Import(import::Args),
    /// Show each server's state in each agent
    Status(status::Args),
    /// Find out whether the agents will load their servers
    Doctor(doctor::Args),
    /// List the agents, their files, and which are in use
    Agents(agents::Args),
    /// Keep a server's private values
    Secret(secret::Args),
    /// Sign in to a remote server with OAuth
    #[command(
        after_help = "With --force it signs in afresh.\n\nExamples:\n  mcpsmgr login linear\n  mcpsmgr login linear --local"
    )]
    Login(login::LoginArgs),
    /// Delete a remote server's OAuth tokens
    #[command(after_help = "Example:\n  mcpsmgr logout linear")]
    Logout(login::Args),
    /// Manage the keys and tokens of `serve --http`
    Auth(auth::Args),
    /// List the servers' tools
    Tools(tools::Args),
    /// Call one tool
    Call(call::Args),
    /// Explore servers at a prompt, or from a script
    Browse(browse::Args),
    /// Rename, redescribe or hide a server's tools
    Curate(curate::Args),
    /// Start a server on standard input and output, as agents do
    Run(run::Args),
    /// Show the servers that sessions are using, with their memory and calls
    Ps(ps::Args),
    /// Show servers' calls, and what they printed
    Logs(logs::Args),
    /// End running servers; the next call starts them again
    Stop(ps::StopArgs),
    /// Chat with a sub-agent, or serve it over MCP
    Subagent(subagent::Args),
    /// Write or check an mcpsmgr.json, for server authors
    Manifest(manifest::Args),
    /// Start a folder of Python tools
    NewPlugin(new_plugin::Args),
    /// Print the man page
    #[command(after_help = "Example:\n  mcpsmgr man > mcpsmgr.1")]
    Man,
}

impl Command {
    /// Says why, if one of the global options is one that the command could not honour.
    pub fn refuses(&self, options: &Options) -> Option<&'static str> {
        let starts_servers = matches!(
            self,
            Self::Run(_)
                | Self::Serve(_)
                | Self::Tools(_)
                | Self::Browse(_)
                | Self::Subagent(_)
                | Self::Login(_)
        );
        if options.dry_run && starts_servers {
            return Some("this command starts or reaches a server, so it has no `--dry-run`");
        }
        if options.json && matches!(self, Self::Run(_) | Self::Serve(_) | Self::Man) {
            return Some("this command's output has a format of its own, so it has no `--json`");
        }
        if options.offline && matches!(self, Self::Subagent(_) | Self::Login(_)) {
            return Some("this command needs the network, so it has no `--offline`");
        }
        None
    }

    pub fn run(self, app: &App) -> Result<Exit> {
        match self {
            Self::Add(args) => add::run(app, &args),
            Self::Deploy(args) => deploy::run(app, &args),
            Self::List(args) => list::run(app, &args),
            Self::Remove(args) => remove::run(app, &args),
            Self::Lock(args) => lock::run(app, &args),
            Self::Update(args) => update::run(app, &args),
            Self::Undo(args) => undo::run(app, &args),
            Self::Install(args) => install::run(app, &args),
            Self::Uninstall(args) => uninstall::run(app, &args),
            Self::Info(args) => info::run(app, &args),
            Self::Edit(args) => edit::run(app, &args),
            Self::Enable(args) => enable::enable(app, &args),
            Self::Disable(args) => enable::disable(app, &args),
            Self::Secret(args) => secret::run(app, &args),
            Self::Run(args) => run::run(app, &args),
            Self::Ps(_) => ps::ps(app),
            Self::Logs(args) => logs::run(app, &args),
            Self::Stop(args) => ps::stop(app, &args),
            Self::Tools(args) => tools::run(app, args),
            Self::Call(args) => call::run(app, args),
            Self::Browse(args) => browse::run(app, args),
            Self::Curate(args) => curate::run(app, &args),
            Self::Kit(args) => kit::run(app, &args),
            Self::Login(args) => login::login(app, &args),
            Self::Logout(args) => login::logout(app, &args),
            Self::NewPlugin(args) => new_plugin::run(app, args),
            Self::Init(args) => init::run(app, &args),
            Self::Sync(args) => sync::run(app, &args),
            Self::Import(args) => import::run(app, &args),
            Self::Status(args) => status::run(app, &args),
            Self::Doctor(args) => doctor::run(app, &args),
            Self::Agents(_) => agents::run(app),
            Self::Serve(args) => serve::run(app, args),
            Self::Subagent(args) => subagent::run(app, args),
            Self::Auth(args) => auth::run(app, args),
            Self::Search(args) => search::run(app, args),
            Self::Man => {
                let mut page = Vec::new();
                super::help::write_man_page(&mut page)?;
                app.ui.print_raw(String::from_utf8(page)?.trim_end());
                Ok(Exit::Done)
            }
            Self::Manifest(args) => manifest::run(app, args),
        }
    }
}
