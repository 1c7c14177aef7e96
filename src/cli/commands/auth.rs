//! `mcpsmgr auth`.

use anyhow::Result;
use serde_json::json;

use crate::cli::{App, Exit};
use crate::gateway::auth::{Keys, Verifier};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  export MCPSMGR_TOKEN=$(mcpsmgr auth token -q)")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make the key pair; with --force, a new one, which revokes every token
    Init,
    /// Say which keys there are
    Status,
    /// Issue a token
    Token {
        /// Whom it is for
        #[arg(long, default_value = "user")]
        subject: String,
        /// How long it is valid
        #[arg(long, default_value_t = 24.0)]
        hours: f64,
    },
    /// Print the key that verifies tokens, for a replica's MCPSMGR_PUBLIC_KEY
    PublicKey,
    /// Print the key that signs tokens, for a backup
    PrivateKey,
}

pub fn run(app: &App, Args { action }: Args) -> Result<Exit> {
    let (context, store, ui) = (&app.context, &app.store, app.ui);
    let keys = || match app.options.dry_run {
        true => Keys::load(context, store)?
            .ok_or_else(|| anyhow::anyhow!("there are no keys yet, and a dry run makes none")),
        false => Keys::ensure(context, store, false).map(|(keys, _)| keys),
    };
    match action {
        Action::Init => init(app)?,
        Action::Status => {
            let keys = Keys::load(context, store)?;
            keys.as_ref()
                .map(|_| Verifier::new(app.context.clone(), app.store.clone()))
                .transpose()?;
            match keys {
                _ if ui.json => ui.print_json(&json!({"verifies": keys.is_some(), "issues": keys.as_ref().is_some_and(|keys| keys.private.is_some())})),
                Some(Keys { private: Some(_), source, .. }) => ui.print(&format!("A key pair in {source} issues and verifies RS256 tokens")),
                Some(Keys { source, .. }) => ui.print(&format!("A public key in {source} verifies RS256 tokens; none can be issued here")),
                None => ui.print("There are no keys yet; the first `serve --http` or `auth token` makes them"),
            }
        }
        Action::Token { subject, hours } => {
            anyhow::ensure!(hours > 0.0, "`--hours` must be above zero");
            let (token, expires) = keys()?.issue(&subject, (hours * 3600.0).ceil() as i64)?;
            if ui.json {
                ui.print_json(
                    &json!({"token": token, "subject": subject, "expires": expires.to_string()}),
                )
            } else {
                ui.print(&token)
            }
            ui.say(&format!(
                "Send it as `Authorization: Bearer <token>`. It expires at {expires}"
            ));
        }
        Action::PublicKey => print_key(app, &keys()?.public),
        Action::PrivateKey => print_key(app, keys()?.private()?),
    }
    Ok(Exit::Done)
}

fn init(app: &App) -> Result<()> {
    let is_dry_run = app.options.dry_run;
    let (is_new, line) = if is_dry_run {
        match Keys::load(&app.context, &app.store)? {
            Some(keys) if !app.options.force => {
                (false, format!("There already are keys in {}", keys.source))
            }
            _ => (true, "Would make new keys".to_owned()),
        }
    } else {
        let (keys, is_new) = Keys::ensure(&app.context, &app.store, app.options.force)?;
        let lead = if is_new {
            "Made new"
        } else {
            "There already are"
        };
        (is_new, format!("{lead} keys in {}", keys.source))
    };
    if app.ui.json {
        app.ui
            .print_json(&json!({"new": is_new, "dryRun": is_dry_run}));
    }
    app.ui.result(&line);
    Ok(())
}

fn print_key(app: &App, key: &str) {
    if app.ui.json {
        app.ui.print_json(&json!({"key": key}));
    } else {
        app.ui.print(key.trim_end());
    }
}
