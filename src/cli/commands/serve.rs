//! `mcpsmgr serve`.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::agent::{Agents, GATEWAY_ENTRY};
use crate::cli::serving::{self, Http};
use crate::cli::{App, Exit};
use crate::codemode::{CodeMode, Scratch};
use crate::error::advise;
use crate::gateway::auth::Verifier;
use crate::gateway::http::Guard;
use crate::gateway::tools::{Basics, Inspect, Proxy, Search};
use crate::gateway::{Audience, Gateway, Options, Toolset};
use crate::model::GatewayMode;
use crate::ops::launch::Opened;
use crate::toolsets::Manage;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr serve
  mcpsmgr serve --http --port 8000 --only github,playwright")]
#[command(group = clap::ArgGroup::new("network").args(["http", "hybrid"]))]
pub struct Args {
    /// Serve only these servers, bundles or kits
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Option<Vec<String>>,
    /// How the tools are offered
    #[arg(long, value_enum, default_value = "direct")]
    mode: GatewayMode,
    /// Offer the tools that add, remove and switch servers
    #[arg(long)]
    manage: bool,
    /// Offer `proxy`, which calls any tool by name, past the agent's rules for single tools
    #[arg(long)]
    proxy: bool,
    /// How long a list waits for servers that are starting [default: as long as the client will]
    #[arg(long, value_name = "SECONDS")]
    wait: Option<u32>,
    /// Use this agent's variants of the definitions
    #[arg(short, long, value_name = "ID")]
    agent: Option<String>,
    /// Follow the machine-wide list, and not the project's
    #[arg(short, long)]
    global: bool,
    /// What goes between a server's name and its tool's [default: _]
    #[arg(long, value_name = "TEXT")]
    separator: Option<String>,
    /// Leave tools' and prompts' names as their servers give them
    #[arg(long)]
    no_prefix: bool,
    /// Stop a server that has had no call for this long
    #[arg(long, value_name = "SECONDS")]
    idle_timeout: Option<u64>,
    /// The sandbox: bubblewrap, docker, podman, local, or one from config.toml [default: the first of the three that works]
    #[arg(long, value_name = "NAME", help_heading = "Code mode")]
    provider: Option<String>,
    /// Keep the sandbox's files in DIR [default: a folder that is deleted at exit]
    #[arg(long, value_name = "DIR", help_heading = "Code mode")]
    workspace: Option<PathBuf>,
    /// Serve Streamable HTTP at /mcp instead of stdio
    #[arg(long, help_heading = "HTTP")]
    http: bool,
    /// Serve both stdio and HTTP
    #[arg(long, help_heading = "HTTP")]
    hybrid: bool,
    /// The address to listen on
    #[arg(
        long,
        default_value = "127.0.0.1",
        requires = "network",
        help_heading = "HTTP"
    )]
    host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(
        long,
        value_name = "N",
        default_value_t = 8000,
        requires = "network",
        help_heading = "HTTP"
    )]
    port: u16,
    /// Ask for no token; allowed on loopback only
    #[arg(long, help_heading = "HTTP")]
    no_auth: bool,
    /// Accept this name in the Host header; repeatable
    #[arg(long, value_name = "NAME", help_heading = "HTTP")]
    allow_host: Vec<String>,
    /// Accept requests from pages at this origin; repeatable
    #[arg(long, value_name = "URL", help_heading = "HTTP")]
    allow_origin: Vec<String>,
}

fn toolsets(app: &App, args: &Args, scratch: Option<&Path>) -> Result<Vec<Box<dyn Toolset>>> {
    let mut toolsets: Vec<Box<dyn Toolset>> = match (args.mode, scratch) {
        (_, Some(scratch)) => {
            let mut settings = app.store.settings()?.code;
            settings.provider = args.provider.clone().or(settings.provider);
            vec![Box::new(CodeMode::new(
                &app.context,
                &settings,
                scratch,
                args.workspace.as_deref(),
            )?)]
        }
        _ if args.provider.is_some() || args.workspace.is_some() => {
            anyhow::bail!("`--provider` and `--workspace` are for `--mode code`")
        }
        (GatewayMode::Search, _) => vec![Box::new(Search)],
        _ => vec![Box::new(Basics)],
    };
    if args.mode == GatewayMode::Direct || args.manage {
        toolsets.push(Box::new(Inspect));
    }
    if args.proxy || (args.manage && args.mode == GatewayMode::Direct) {
        toolsets.push(Box::new(Proxy));
    }
    if args.manage {
        toolsets.push(Box::new(Manage));
    }
    Ok(toolsets)
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let Opened { layers, view } = app.open_entry(
        GATEWAY_ENTRY,
        args.only.as_deref().unwrap_or_default(),
        args.global,
    )?;
    let app = &app.with_context(layers.context);
    let mut context = app.context.clone();
    anyhow::ensure!(
        serving::mark_lineage(&mut context, &app.context.store),
        "a gateway on this store started this one; it is not mounted inside itself"
    );

    let mut settings = app.store.settings()?.serve;
    settings.separator = args.separator.clone().unwrap_or(settings.separator);
    settings.idle_seconds = args.idle_timeout.unwrap_or(settings.idle_seconds);
    let scratch = (args.mode == GatewayMode::Code)
        .then(|| Scratch::new(&app.store))
        .transpose()?;
    let toolsets = toolsets(
        app,
        &args,
        scratch.as_ref().map(|scratch| scratch.path.as_path()),
    )?;
    let http = (args.http || args.hybrid)
        .then(|| listen(app, &args, &settings))
        .transpose()?;
    let audience = if http.is_some() {
        Audience::ManyClients
    } else {
        Audience::OneClient
    };
    let mut selection = serving::selection(app, args.only.as_deref(), view)?;
    selection.agent = args
        .agent
        .as_deref()
        .map(|id| Agents::canonical_id(id).to_owned());
    let options = Options {
        no_prefix: args.no_prefix,
        hides_upstream_tools: args.mode != GatewayMode::Direct,
        toolsets,
        port: http
            .as_ref()
            .map(|http| http.listener.local_addr().map(|address| address.port()))
            .transpose()?,
        report: serving::warning_printer(app.ui),
        list_wait: args.wait.map(|seconds| Duration::from_secs(seconds.into())),
        ..Options::new(audience, selection, settings)
    };
    let gateway = Gateway::new(context, app.store.clone(), options)?;
    if gateway.upstreams().is_empty() {
        app.ui
            .warn("no server is stored and enabled yet; one that is added is served at once");
    }
    serving::serve(gateway, !args.http, http).map(|()| Exit::Done)
}

fn listen(app: &App, args: &Args, settings: &crate::store::settings::Serve) -> Result<Http> {
    let host = args.host.trim_matches(['[', ']']);
    let addresses: Vec<SocketAddr> = (host, args.port)
        .to_socket_addrs()
        .with_context(|| format!("cannot resolve `{host}`"))?
        .collect();
    let is_loopback = addresses.iter().all(|address| address.ip().is_loopback());
    if args.no_auth && !is_loopback {
        return Err(advise(
            format!("`--no-auth` would let anyone who reaches {host} run your servers"),
            "Drop it, and hand out tokens from `mcpsmgr auth token`",
        ));
    }
    let verifier = (!args.no_auth)
        .then(|| Verifier::new(app.context.clone(), app.store.clone()))
        .transpose()?;
    let listener = TcpListener::bind(&addresses[..]).map_err(|error| {
        advise(
            format!("cannot listen on {host}:{}: {error}", args.port),
            "Choose another `--port`",
        )
    })?;
    let access = if args.no_auth {
        "with no token"
    } else {
        "to holders of a token from `mcpsmgr auth token`"
    };
    app.ui.say(&format!(
        "Serving http://{}/mcp {access}",
        listener.local_addr()?
    ));
    let hosts = [
        &args.allow_host[..],
        &settings.allowed_hosts,
        &[host.to_owned()],
    ]
    .concat();
    Ok(Http {
        listener,
        guard: Guard {
            verifier,
            hosts,
            origins: [&args.allow_origin[..], &settings.allowed_origins].concat(),
            is_loopback,
        },
    })
}
