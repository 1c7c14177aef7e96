use anyhow::Result;

use crate::cli::{App, Exit, serving};
use crate::error::advise;
use crate::gateway::{Gateway, Options, Selection};
use crate::mcp::bridge;
use crate::mcp::launch::Launch;
use crate::store::settings::Serve;
use crate::{agent, net};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr run github")]
pub struct Args {
    name: String,
    /// Use this agent's variant of the definition
    #[arg(short, long, value_name = "ID")]
    agent: Option<String>,
}

pub fn run(app: &App, Args { name, agent }: Args) -> Result<Exit> {
    let definition = app.store.get(&name)?;
    if definition.disabled {
        return Err(advise(
            format!("`{name}` is disabled"),
            format!("Switch it on with `mcpsmgr enable {name}`"),
        ));
    }
    let config = definition
        .variants
        .for_agent(agent.as_deref().unwrap_or_default())?;
    let is_curated = !definition.tools.is_empty()
        || config.include_tools.is_some()
        || config.exclude_tools.is_some();
    if definition.is_plugin() || is_curated {
        // Behind a gateway of its own, which reloads a plugin after an edit and applies curation.
        let (ui, selection) = (
            app.ui,
            Selection {
                only: Some(vec![name]),
                extra: Vec::new(),
                agent,
            },
        );
        let settings = Serve {
            max_name_length: usize::MAX,
            ..app.store.settings()?.serve
        };
        let options = Options {
            no_prefix: true,
            report: Box::new(move |text| ui.warn(text)),
            ..Options::new(selection, settings)
        };
        return serving::serve(
            Gateway::new(app.context.clone(), app.store.clone(), options)?,
            true,
            None,
        )
        .map(|()| Exit::Done);
    }
    let launch = Launch::resolve(
        &definition,
        agent.as_deref(),
        &app.store.secrets()?,
        &app.context,
    )?;
    anyhow::ensure!(
        agent::launched_server(&launch.config) != Some(&name),
        "the definition of `{name}` only starts itself"
    );
    let launch = if launch.runs_commands() {
        net::block_on(launch.ready(&app.context))?
    } else {
        launch
    };
    if launch.config.is_remote() {
        net::block_on(async { bridge::run(launch.open(&app.context, &launch.log(None))?).await })
            .map(|()| Exit::Done)
    } else {
        launch.exec(&app.context).map(Exit::Code)
    }
}
