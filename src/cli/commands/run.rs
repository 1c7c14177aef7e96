//! `mcpsmgr run`: the launcher.

use anyhow::{Result, ensure};

use crate::agent::{self, Agents};
use crate::cli::{App, Exit, serving};

use crate::gateway::{Audience, Gateway, Mount, Options, Role, Selection};
use crate::mcp::bridge;
use crate::mcp::launch::{EAGER_VARIABLE, ResolvedLaunch};

use crate::net;
use crate::ops::launch::Opened;
use crate::project::{Layers, View};
use crate::store::settings::Serve;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr run github")]
pub struct Args {
    name: String,
    /// Use this agent's variant of the definition
    #[arg(short, long, value_name = "ID")]
    agent: Option<String>,
    /// Follow the machine-wide list, and not the project's
    #[arg(short, long)]
    global: bool,
    /// Use no project's own version or values
    #[arg(long)]
    stored: bool,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let name = &args.name;
    let agent = args.agent.as_deref().map(Agents::canonical_id);
    let Opened { layers, mut view } =
        app.open_entry(name, std::slice::from_ref(name), args.global || args.stored)?;
    if args.stored {
        view = View::MACHINE;
    }
    let context = &layers.context;
    let server = layers.get(name, view)?;
    server.ensure_accepted()?;
    server.ensure_may_launch(agent)?;
    let config = server.definition.variants.for_optional_agent(agent)?;
    let selection = Selection {
        agent: agent.map(str::to_owned),
        view,
        ..Selection::of(name)
    };
    if server.definition.is_plugin() || server.definition.is_curated(&config) {
        return run_behind_gateway(app, &layers, selection);
    }
    ensure!(
        agent::launched_server(&config.launch) != Some(name),
        "the definition of `{name}` only starts itself"
    );
    let resolved = ResolvedLaunch::resolve(&server, agent, context)?;
    if let Some(locked) = &resolved.locked {
        locked.ensure_installed(name)?;
        let is_eager = context.var(EAGER_VARIABLE).is_some()
            || resolved.launch.settings().contains_key(EAGER_VARIABLE);
        if !is_eager {
            let mut definition = server.definition;
            definition.variants.default = config;
            let mount = Mount {
                definition,
                launch: Ok(resolved),
            };
            return stand_in(app, layers, selection, mount);
        }
    }
    let resolved = if resolved.runs_commands() {
        net::block_on(resolved.ready(context))?
    } else {
        resolved.with_env_file(context)?
    };
    if !resolved.launch.is_remote() {
        return resolved.exec(context).map(Exit::Code);
    }
    net::block_on(async { bridge::run(resolved.open(context, &[], &resolved.log(None))?).await })?;
    Ok(Exit::Done)
}

/// Answers for a locked server until it is called.
fn stand_in(app: &App, layers: Layers, selection: Selection, mount: Mount) -> Result<Exit> {
    let options = Options {
        role: Role::Launcher,
        report: serving::warning_printer(app.ui),
        ..Options::new(
            Audience::OneClient,
            selection,
            layers.store.settings()?.serve,
        )
    };
    let gateway = Gateway::standing_for(layers.context.clone(), options, mount);
    drop(layers);
    serving::serve(gateway, true, None)?;
    Ok(Exit::Done)
}

/// A gateway of its own reloads a plugin after an edit, and applies curation.
fn run_behind_gateway(app: &App, layers: &Layers, selection: Selection) -> Result<Exit> {
    let settings = Serve {
        max_name_length: usize::MAX,
        ..layers.store.settings()?.serve
    };
    let options = Options {
        no_prefix: true,
        report: serving::warning_printer(app.ui),
        ..Options::new(Audience::OneClient, selection, settings)
    };
    serving::serve(
        Gateway::new(layers.context.clone(), layers.store.clone(), options)?,
        true,
        None,
    )?;
    Ok(Exit::Done)
}
