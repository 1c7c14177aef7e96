//! `mcpsmgr login` and `mcpsmgr logout`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cli::apply::Apply;
use crate::cli::client::Client;
use crate::cli::targets::LayerArgs;
use crate::cli::ui::report;
use crate::cli::{App, Exit};
use crate::deploy::Destination;
use crate::gateway::Selection;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::oauth::{self, INTERACTIVE_VARIABLE};
use crate::net;
use crate::ops::edit::Choice;
use crate::ops::{Workspace, sign_in};
use crate::project::{Server, TokenOwner};

#[derive(clap::Args)]
pub struct Args {
    server: String,
    #[command(flatten)]
    layer: LayerArgs,
}

#[derive(clap::Args)]
pub struct LoginArgs {
    #[command(flatten)]
    target: Args,
    /// Send the agents' entries through the launcher, so that this sign-in serves them all
    #[arg(long, conflicts_with = "local")]
    share: bool,
}

/// The file that has, or would get, the server's tokens.
fn tokens_of(app: &App, server: &Server) -> PathBuf {
    let launch = ResolvedLaunch::resolve(server, None, &app.context).map_or_else(
        |_| server.definition.launch().to_plain(),
        |resolved| resolved.launch,
    );
    let url = launch.as_remote().map_or("", |remote| &remote.url);
    oauth::token_path(&server.tokens, url).to_owned()
}

fn set_own_sign_in(app: &App, summary: String, name: &str, has_own: bool) -> Result<()> {
    let applied =
        Apply::new(app, summary).execute(|workspace| sign_in::set_own(workspace, name, has_own))?;
    if !app.ui.json && (applied.outcome.report.writes() || !applied.outcome.report.notes.is_empty())
    {
        applied.report(Default::default())?;
    }
    Ok(())
}

pub fn login(app: &App, login: &LoginArgs) -> Result<Exit> {
    let args = &login.target;
    let name = &args.server;
    let app = &app.for_server(name)?;
    let choice = args.layer.choice();
    let layers = app.layers()?;
    let server = layers.get(name, choice.view())?;
    let launch = server.definition.launch().effective();
    let Some(remote) = launch.as_remote() else {
        anyhow::bail!("`{name}` is a local server, which has no sign-in");
    };
    ensure!(
        remote.authorization().is_none(),
        "`{name}` has an `Authorization` header, which is used instead of a sign-in"
    );

    let mut needs_own = choice == Choice::Local && server.tokens.owner != TokenOwner::Project;
    let is_shared =
        tokens_of(app, &server) == server.tokens.shared && server.tokens.shared.exists();
    if app.options.force
        && choice == Choice::InEffect
        && is_shared
        && layers.checkout().is_some()
        && let Some(users) = sign_in::sharers(&layers, name)?
    {
        app.ui.note(&format!("The new sign-in is for this project alone, and the present one stays for {users}; `--global` replaces that"));
        needs_own = true;
    }
    if needs_own {
        set_own_sign_in(app, format!("login {name} --local"), name, true)?;
    }
    let outcome = sign_in(app, name, choice);
    if needs_own && !matches!(outcome, Ok(true)) {
        set_own_sign_in(app, format!("logout {name} --local"), name, false)?;
    }
    let is_signed_in = outcome?;
    if app.ui.json {
        app.ui
            .print_json(&json!({"server": name, "signedIn": is_signed_in}));
    }
    app.ui.result(&if is_signed_in {
        format!("Signed in to `{name}`")
    } else {
        format!("`{name}` does not ask for a sign-in")
    });
    // A project's own sign-in has its entries go through the launcher already.
    if is_signed_in && !needs_own && server.tokens.owner != TokenOwner::Project {
        offer_to_share(app, name, login.share)?;
    }
    Ok(Exit::Done)
}

/// An agent with a direct entry signs in by itself, and gains nothing from ours.
fn offer_to_share(app: &App, name: &str, is_asked_for: bool) -> Result<()> {
    let apply = Apply::new(app, format!("login {name} --share"));
    let share = |workspace: &mut Workspace| sign_in::share_with_agents(workspace, name);
    if !is_asked_for {
        let Ok(preview) = apply.preview(share) else {
            return Ok(());
        };
        let mut changes = preview.report.changes.iter();
        if !changes.any(|change| {
            change.action.writes() && matches!(change.destination, Destination::Agent { .. })
        }) {
            return Ok(());
        }
        if !app.ui.interactive {
            app.ui.note(&format!(
                "Each agent still signs in by itself; `mcpsmgr login {name} --share` has them use this sign-in"
            ));
            return Ok(());
        }
        report::show_plan(app, &preview.report);
        if !app.ui.confirm(
            "Have these agents use this sign-in, through the launcher?",
            true,
        )? {
            return Ok(());
        }
    }
    let applied = apply.execute(share)?;
    if !app.ui.json {
        applied.report(Default::default())?;
    }
    Ok(())
}

/// Connects, so that the server's own refusal says where to sign in. Returns whether there are tokens then.
fn sign_in(app: &App, name: &str, choice: Choice) -> Result<bool> {
    let server = app.layers()?.get(name, choice.view())?;
    let tokens = tokens_of(app, &server);
    if app.options.force && tokens.exists() {
        std::fs::remove_file(&tokens)?;
    }
    let mut context = app.context.clone();
    context
        .variables
        .insert(INTERACTIVE_VARIABLE.into(), "always".into());
    let selection = Selection {
        view: choice.view(),
        ..Selection::of(name)
    };
    net::block_on(async {
        let client = Client::connect(&app.with_context(context), selection, true, Vec::new())?;
        client.ready().await?.gateway.shut_down().await;
        Ok(())
    })?;
    Ok(tokens_of(app, &server).exists())
}

pub fn logout(app: &App, args: &Args) -> Result<Exit> {
    let name = &args.server;
    let app = &app.for_server(name)?;
    let choice = args.layer.choice();
    let layers = app.layers()?;
    let server = layers.get(name, choice.view())?;
    let tokens = match choice {
        Choice::Local => server.tokens.personal.clone(),
        Choice::InEffect | Choice::Store => Some(tokens_of(app, &server)),
    };
    let tokens = tokens.filter(|path| path.exists());
    // This does not go through the journal, since `undo` must not be able to bring a token back.
    if let Some(path) = &tokens
        && !app.options.dry_run
    {
        std::fs::remove_file(path)?;
    }
    if app.ui.json {
        app.ui.print_json(&json!({"server": name, "wasSignedIn": tokens.is_some(), "dryRun": app.options.dry_run}));
    }
    app.ui.result(&match tokens {
        Some(_) if app.options.dry_run => format!("Would sign out of `{name}`"),
        Some(_) => format!("Signed out of `{name}`"),
        None => format!("You were not signed in to `{name}`"),
    });
    if tokens.as_ref() == Some(&server.tokens.shared)
        && let Some(users) = sign_in::sharers(&layers, name)?
    {
        app.ui
            .note(&format!("That sign-in was also the one of {users}"));
    }
    if choice == Choice::Local && server.tokens.owner == TokenOwner::Project {
        set_own_sign_in(app, format!("logout {name} --local"), name, false)?;
    }
    Ok(Exit::Done)
}
