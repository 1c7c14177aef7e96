//! `mcpsmgr secret`.

use std::io::{IsTerminal, Read};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cli::apply::{Applied, Apply};
use crate::cli::targets::LayerArgs;
use crate::cli::{App, Exit};
use crate::deploy::{Action as ChangeAction, Destination};
use crate::edit::Map;
use crate::error::advise;
use crate::model::template::is_identifier;
use crate::ops::MAX_SECRET_BYTES;
use crate::ops::secret::{self, Selection};
use crate::project::Layer;
use crate::store::Secret;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr secret set github GITHUB_TOKEN
  gh auth token | mcpsmgr secret set github GITHUB_TOKEN --local
  mcpsmgr secret set github GITHUB_TOKEN -- op read op://dev/github/token")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    layer: LayerArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a value, read from a prompt or from standard input
    Set {
        #[command(flatten)]
        value: ValueArgs,
        /// Run this at each launch, and take what it prints
        #[arg(last = true, value_name = "COMMAND")]
        command: Vec<String>,
    },
    /// List the names, never the values
    List { server: Option<String> },
    /// Delete a value
    Remove {
        #[command(flatten)]
        value: ValueArgs,
    },
}

#[derive(clap::Args)]
struct ValueArgs {
    server: String,
    name: String,
    /// Also for the server's other versions, unless their projects have their own value
    #[arg(long)]
    all: bool,
}

impl ValueArgs {
    fn selection(&self, flags: LayerArgs) -> Selection<'_> {
        Selection {
            server: &self.server,
            key: &self.name,
            choice: flags.choice(),
            every_version: self.all,
        }
    }
}

/// What became of one value.
struct Outcome<'a> {
    server: &'a str,
    name: &'a str,
    layer: Layer,
    action: ChangeAction,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    match &args.action {
        Action::Set { value, command } => {
            set(&app.for_server(&value.server)?, value, command, args.layer)
        }
        Action::List { server } => list(app, server.as_deref(), args.layer),
        Action::Remove { value } => remove(&app.for_server(&value.server)?, value, args.layer),
    }
}

fn set(app: &App, value: &ValueArgs, command: &[String], flags: LayerArgs) -> Result<Exit> {
    let ValueArgs { server, name, .. } = value;
    if !is_identifier(name) {
        return Err(advise(
            "that is not a variable's name",
            "Give the name alone; the value is read from a prompt or from standard input",
        ));
    }
    secret::server_for(&app.layers()?, server, flags.choice())?;
    let secret = match command {
        [] => Secret::Value(read_value(app, name)?),
        _ => Secret::Command {
            command: command.to_vec(),
        },
    };
    let summary = format!("secret set {server} {name}{}", flags.flag());
    let applied = Apply::new(app, summary)
        .execute(|workspace| secret::set(workspace, value.selection(flags), &secret))?;
    let stored = &applied.outcome.value;
    let outcome = Outcome {
        server,
        name,
        layer: stored.layer,
        action: if stored.is_new {
            ChangeAction::Add
        } else {
            ChangeAction::Update
        },
    };
    report(app, applied, &outcome)
}

fn read_value(app: &App, name: &str) -> Result<String> {
    let text = if std::io::stdin().is_terminal() {
        ensure!(app.ui.interactive, "the value has to be typed or piped in");
        app.ui.hidden(name, false)?
    } else {
        // Anything longer is refused later, and a line break may follow.
        std::io::read_to_string(std::io::stdin().take(2 * MAX_SECRET_BYTES as u64))?
    };
    let value = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    ensure!(
        !value.is_empty() && !value.contains('\0'),
        "the value is empty, or holds a NUL character"
    );
    Ok(value.to_owned())
}

fn remove(app: &App, value: &ValueArgs, flags: LayerArgs) -> Result<Exit> {
    let ValueArgs { server, name, .. } = value;
    let summary = format!("secret remove {server} {name}{}", flags.flag());
    let applied = Apply::new(app, summary)
        .execute(|workspace| secret::remove(workspace, value.selection(flags)))?;
    let outcome = Outcome {
        server,
        name,
        layer: applied.outcome.value,
        action: ChangeAction::Remove,
    };
    report(app, applied, &outcome)
}

/// Prints a line for the value, and then what followed from it.
fn report<T>(app: &App, mut applied: Applied<T>, outcome: &Outcome) -> Result<Exit> {
    let Outcome {
        server,
        name,
        layer,
        action,
    } = outcome;
    let place = if *layer == Layer::Personal {
        " (local)"
    } else {
        ""
    };
    if !applied.outcome.was_refused {
        app.ui.result(&match action {
            ChangeAction::Add => format!("  + {name} -> {server}{place}"),
            ChangeAction::Remove => format!("  - {name} <- {server}{place}"),
            _ => format!("  ~ {name} -> {server}{place}"),
        });
    }
    applied.outcome.report.changes.retain(|change| {
        change.action != ChangeAction::Unchanged
            && !matches!(
                change.destination,
                Destination::Layer(Layer::Store | Layer::Personal)
            )
    });
    applied.report(Map::from_iter([
        ("server".to_owned(), json!(server)),
        ("name".to_owned(), json!(name)),
        ("stored".to_owned(), json!(*action != ChangeAction::Remove)),
        ("layer".to_owned(), json!(layer)),
    ]))
}

fn list(app: &App, only: Option<&str>, flags: LayerArgs) -> Result<Exit> {
    let secrets = secret::list(&app.layers()?, only, flags.choice())?;
    if app.ui.json {
        app.ui.print_json(&json!({"secrets": secrets}));
        return Ok(Exit::Done);
    }
    if secrets.is_empty() {
        app.ui.say("No secret is stored");
        return Ok(Exit::Done);
    }
    let shows_layers = secrets.iter().any(|secret| secret.layer != Layer::Store);
    let mut header = vec!["SERVER", "NAME"];
    if shows_layers {
        header.push("FROM");
    }
    let mut rows = Vec::new();
    for secret in secrets {
        let mut name = secret.name;
        if secret.other_versions > 0 {
            name += &format!(
                " ({} values, for different versions)",
                secret.other_versions + 1
            );
        }
        let mut row = vec![secret.server, name, secret.layer.label().to_owned()];
        row.truncate(header.len());
        rows.push(row);
    }
    app.ui.table(&header, &rows);
    Ok(Exit::Done)
}
