//! `mcpsmgr subagent`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rustyline::error::ReadlineError;
use serde_json::json;

use crate::cli::client::{self, Client};
use crate::cli::{App, Exit, serving};
use crate::gateway::{Audience, Gateway, Options};
use crate::project::View;
use crate::source::subagent::AgentFile;
use crate::subagent::Subagent;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr subagent --config orchestrator.json
  mcpsmgr subagent --config researcher.json --prompt 'Which files mention tides?'
  mcpsmgr add ./researcher.json -a claude-code")]
pub struct Args {
    /// The sub-agent's JSON file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Answer this and exit
    #[arg(long, value_name = "TEXT", conflicts_with = "server_mode")]
    prompt: Option<String>,
    /// Serve its capabilities and tools over MCP, on stdio
    #[arg(long)]
    server_mode: bool,
    /// The name that it gives to clients
    #[arg(long, value_name = "NAME")]
    server_name: Option<String>,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let file = AgentFile::read(&app.context.resolve(&args.config))?;
    let mut context = app.context.clone();
    ensure!(
        serving::mark_lineage(&mut context, &file.path),
        "sub-agents start one another in a cycle: `{}` is among its own servers",
        file.agent_name
    );
    let (stored, defined) = file.servers(&context)?;
    let mut selection = serving::selection(app, Some(&stored), View::PROJECT)?;
    selection.extra.extend(defined);
    let is_server = args.server_mode || (file.server_mode && args.prompt.is_none());
    let name = args
        .server_name
        .or(file.server_name.clone())
        .unwrap_or(file.agent_name.clone());
    let agent = Arc::new(Subagent::new(file, &context)?);
    let audience = if is_server {
        Audience::OneClient
    } else {
        Audience::Command
    };
    let options = Options {
        name,
        toolsets: vec![Box::new(agent.clone())],
        report: serving::warning_printer(app.ui),
        ..Options::new(audience, selection, app.store.settings()?.serve)
    };
    let gateway = Gateway::new(context, app.store.clone(), options)?;
    if is_server {
        return serving::serve(gateway, true, None).map(|()| Exit::Done);
    }

    let runtime = client::background_runtime()?;
    let client = runtime.block_on(async { Client::over(app, gateway) });
    let mut history = Vec::new();
    let mut answer = |prompt: &str| {
        let text = runtime.block_on(async {
            tokio::select! {
                text = agent.converse(&client.gateway, &client.caller, &mut history, prompt, 0) => text,
                _ = tokio::signal::ctrl_c() => bail!("interrupted"),
            }
        })?;
        if app.ui.json {
            app.ui.print_json(&json!({"answer": text}))
        } else {
            app.ui.print_data(&text)
        }
        Ok(())
    };
    let outcome = match args.prompt {
        Some(prompt) => answer(&prompt).map(|()| Exit::Done),
        None => chat(app, answer),
    };
    runtime.block_on(client.gateway.shut_down());
    outcome
}

fn chat(app: &App, mut answer: impl FnMut(&str) -> Result<()>) -> Result<Exit> {
    let (mut editor, mut has_failed) = (rustyline::DefaultEditor::new()?, false);
    app.ui.say("Ask away; `quit` or Ctrl-D leaves");
    loop {
        match editor.readline("> ").as_deref().map(str::trim) {
            Ok("quit" | "exit") | Err(ReadlineError::Eof) => {
                return Ok(Exit::unless(has_failed && !app.ui.interactive));
            }
            Ok("") | Err(ReadlineError::Interrupted) => {}
            Ok(line) => {
                editor.add_history_entry(line)?;
                has_failed |= answer(line)
                    .inspect_err(|error| app.ui.error(error))
                    .is_err();
            }
            Err(error) => bail!("cannot read the prompt: {error}"),
        }
    }
}
