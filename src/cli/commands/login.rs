use anyhow::{Result, ensure};

use crate::cli::client::Client;
use crate::cli::{App, Exit};
use crate::gateway::Selection;
use crate::mcp::oauth::INTERACTIVE_VARIABLE;
use crate::net;

#[derive(clap::Args)]
pub struct Args {
    server: String,
}

/// Connects with no token, so that the server's own refusal says where to sign in.
pub fn login(app: &App, Args { server }: Args) -> Result<Exit> {
    let config = app.store.get(&server)?.variants.default.effective();
    ensure!(
        config.is_remote(),
        "`{server}` is a local server, which has no sign-in"
    );
    ensure!(
        config.authorization().is_none(),
        "`{server}` has an `Authorization` header, which is used instead of a sign-in"
    );
    ensure!(
        !app.options.dry_run && !app.options.offline,
        "a sign-in cannot be a dry run, or offline"
    );
    let (path, mut app) = (app.store.tokens_path(&server), app.clone_settings());
    app.context
        .variables
        .insert(INTERACTIVE_VARIABLE.into(), "always".into());
    if app.options.force {
        let _ = std::fs::remove_file(&path);
    }
    net::block_on(async {
        let client = Client::connect(
            &app,
            Selection {
                only: Some(vec![server.clone()]),
                ..Selection::default()
            },
            true,
            Vec::new(),
        )?;
        for upstream in client.gateway.upstreams() {
            upstream.peer().await.map_err(anyhow::Error::msg)?;
        }
        client.gateway.shut_down().await;
        Ok(())
    })?;
    app.ui.result(&if path.exists() {
        format!("Signed in to `{server}`")
    } else {
        format!("`{server}` does not ask for a sign-in")
    });
    Ok(Exit::Done)
}

pub fn logout(app: &App, Args { server }: Args) -> Result<Exit> {
    let path = app.store.tokens_path(&app.store.get(&server)?.name);
    let was_signed_in = path.exists();
    // Not through the journal: `undo` must not be able to bring a token back.
    if was_signed_in && !app.options.dry_run {
        std::fs::remove_file(path)?;
    }
    app.ui.result(&if was_signed_in {
        format!("Signed out of `{server}`")
    } else {
        format!("You were not signed in to `{server}`")
    });
    Ok(Exit::Done)
}
