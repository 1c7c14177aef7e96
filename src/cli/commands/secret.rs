use std::io::{IsTerminal, Read};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::cli::{App, Exit};
use crate::error::{advise, unknown};
use crate::store::Secret;
use crate::sync::set_secret;

const MAX_SECRET_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr secret set github GITHUB_TOKEN
  gh auth token | mcpsmgr secret set github GITHUB_TOKEN
  mcpsmgr secret set github GITHUB_TOKEN -- op read op://dev/github/token")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a value, read from a prompt or from standard input
    Set {
        server: String,
        name: String,
        /// Run this at each launch, and take what it prints
        #[arg(last = true, value_name = "COMMAND")]
        command: Vec<String>,
    },
    /// List the names, never the values
    List { server: Option<String> },
    /// Delete a value
    Remove { server: String, name: String },
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    match args.action {
        Action::Set {
            server,
            name,
            command,
        } => set(app, &server, &name, command)?,
        Action::List { server } => list(app, server.as_deref())?,
        Action::Remove { server, name } => remove(app, &server, &name)?,
    }
    Ok(Exit::Done)
}

fn set(app: &App, server: &str, name: &str, command: Vec<String>) -> Result<()> {
    if !crate::server::template::is_identifier(name) {
        return Err(advise(
            "that is not a variable's name",
            "Give the name alone; the value is read from a prompt or from standard input",
        ));
    }
    app.store.get(server)?;
    let secret = if command.is_empty() {
        Secret::Value(read_value(app, name)?)
    } else {
        Secret::Command { command }
    };
    let is_new = app.change(&format!("secret set {server} {name}"), |txn| {
        set_secret(&app.store, txn, server, name, secret.clone())
    })?;
    report(app, if is_new { '+' } else { '~' }, server, name);
    if is_new {
        app.ui
            .note("`mcpsmgr deploy --refresh` makes the agents use it");
    }
    Ok(())
}

fn read_value(app: &App, name: &str) -> Result<String> {
    let text = if std::io::stdin().is_terminal() {
        ensure!(app.ui.interactive, "the value has to be typed or piped in");
        app.ui.hidden(name, false)?
    } else {
        std::io::read_to_string(std::io::stdin().take(MAX_SECRET_BYTES + 1))?
    };
    ensure!(
        text.len() as u64 <= MAX_SECRET_BYTES,
        "the value is larger than the limit of 1 MB"
    );
    let value = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    ensure!(
        !value.is_empty() && !value.contains('\0'),
        "the value is empty, or holds a NUL character"
    );
    Ok(value.to_owned())
}

fn remove(app: &App, server: &str, name: &str) -> Result<()> {
    app.change(&format!("secret remove {server} {name}"), |txn| {
        let mut secrets = app.store.secrets_in(txn)?;
        if !secrets.remove(server, name) {
            return Err(unknown(
                format!("`{server}` has no secret `{name}`"),
                name,
                secrets.names(server),
                "See them with `mcpsmgr secret list`",
            ));
        }
        app.store.save_secrets(txn, &secrets)
    })?;
    report(app, '-', server, name);
    Ok(())
}

fn report(app: &App, mark: char, server: &str, name: &str) {
    if app.ui.json {
        app.ui.print_json(
            &json!({"dryRun": app.options.dry_run, "server": server, "name": name, "stored": mark != '-'}),
        );
    }
    app.ui.result(&format!(
        "  {mark} {name} {} {server}",
        if mark == '-' { "<-" } else { "->" }
    ));
}

fn list(app: &App, only: Option<&str>) -> Result<()> {
    only.map(|server| app.store.get(server)).transpose()?;
    let secrets = app.store.secrets()?;
    let servers = secrets
        .servers()
        .filter(|server| only.is_none_or(|only| only == *server));
    let rows: Vec<Vec<String>> = servers
        .flat_map(|server| {
            secrets
                .names(server)
                .map(move |name| vec![server.into(), name.into()])
        })
        .collect();
    if app.ui.json {
        app.ui.print_json(&json!({"secrets": rows.iter().map(|row| json!({"server": row[0], "name": row[1]})).collect::<Value>()}));
    } else if rows.is_empty() {
        app.ui.say("No secret is stored");
    } else {
        app.ui.table(&["SERVER", "NAME"], &rows);
    }
    Ok(())
}
