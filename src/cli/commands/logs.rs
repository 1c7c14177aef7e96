//! `mcpsmgr logs`.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::cli::{App, Exit};
use crate::gateway::activity::calls::Call;
use crate::ops::logs::{Entry, Event, Reader};
use crate::project::View;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(
    after_help = "Times are in UTC. Arguments are recorded only with `log_arguments = true` under [serve] in config.toml.

Examples:
  mcpsmgr logs
  mcpsmgr logs memory --calls --follow"
)]
pub struct Args {
    /// A server [default: all]
    name: Option<String>,
    /// Go on showing what is added; with --json, as an object on each line
    #[arg(long)]
    follow: bool,
    /// Leave out what the servers printed
    #[arg(long)]
    calls: bool,
    /// How many of the latest lines to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
    lines: usize,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let mut reader = Reader::new(&app.store, args.name.as_deref());
    let mut read = || {
        let mut entries = reader.read();
        entries.retain(|entry| !args.calls || matches!(entry.event, Event::Call(_)));
        entries
    };
    let all = read();
    if let (Some(name), true) = (&args.name, all.is_empty()) {
        app.layers()?.get(name, View::PROJECT)?;
    }
    let latest = &all[all.len().saturating_sub(args.lines)..];
    if !args.follow && app.ui.json {
        app.ui.print_json(&json!({"entries": latest}));
        return Ok(Exit::Done);
    }
    print(app, latest)?;
    if all.is_empty() {
        app.ui.say("Nothing is logged yet. Calls are logged for locked npx and uvx servers, and for those behind `serve`");
    }
    while args.follow && app.ui.has_reader() {
        std::thread::sleep(POLL_INTERVAL);
        print(app, &read())?;
    }
    Ok(Exit::Done)
}

fn print(app: &App, entries: &[Entry]) -> Result<()> {
    for entry in entries {
        if app.ui.json {
            app.ui.print_data(&serde_json::to_string(entry)?);
            continue;
        }
        let text = match &entry.event {
            Event::Call(call) => describe(call),
            Event::Stderr { text, .. } => format!("| {text}"),
        };
        let time = entry.time().strftime("%Y-%m-%d %H:%M:%S");
        app.ui.print(&format!(
            "{time} {} {}",
            entry.server,
            text.replace('\n', " ")
        ));
    }
    Ok(())
}

fn describe(call: &Call) -> String {
    let verb = call.method.rsplit('/').next().unwrap_or_default();
    let milliseconds = call.microseconds as f64 / 1000.0;
    let mut text = format!("{verb} {}", call.target);
    if let Some(arguments) = &call.arguments {
        text += &format!(" {arguments}");
    }
    text += &format!(": {} in {milliseconds:.1} ms", call.outcome.name());
    if let Some(client) = &call.client {
        text += &format!(", for {client}");
    }
    if let Some(error) = &call.error {
        text += &format!(": {error}");
    }
    text
}
