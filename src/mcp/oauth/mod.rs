//! OAuth to a remote server, on `rmcp`'s client: a stored token, then a refresh, then the user's browser.

mod browser;
mod tokens;

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession, OAuthClientConfig,
    WWWAuthenticateParams,
};
use serde_json::Value;

use crate::context::Context;
use crate::edit::Map;
use crate::model::{RemoteLaunch, scalar_text};
use crate::project::TokenFiles;
use browser::Callback;
use tokens::TokenFile;
pub use tokens::token_path;

/// `always`, `never`, or `auto`: only when the command has a terminal, for which the CLI sets it to `terminal`.
pub const INTERACTIVE_VARIABLE: &str = "MCPSMGR_OAUTH_INTERACTIVE";
pub const WANTS_SIGN_IN: &str = "it wants you to sign in";
/// A server that refuses every token it is given would otherwise open browsers for ever.
const MAX_SIGN_INS: u32 = 3;
const DEFAULT_CALLBACK_TIMEOUT: Duration = Duration::from_secs(120);

pub struct OAuth {
    server: String,
    url: String,
    settings: Map,
    context: Context,
    file: TokenFile,
    token: Mutex<Option<String>>,
    /// Held while a token is being renewed; counts the sign-ins.
    sign_ins: tokio::sync::Mutex<u32>,
}

fn plainly(error: AuthError) -> anyhow::Error {
    anyhow!("OAuth failed: {error}")
}

impl OAuth {
    pub fn new(
        server: &str,
        launch: &RemoteLaunch<String>,
        files: &TokenFiles,
        context: &Context,
    ) -> Self {
        let file = TokenFile::new(context, files, &launch.url);
        Self {
            token: Mutex::new(file.access_token()),
            server: server.to_owned(),
            url: launch.url.clone(),
            settings: launch.oauth.clone(),
            context: context.clone(),
            file,
            sign_ins: <_>::default(),
        }
    }

    pub fn token(&self) -> Option<String> {
        self.token.lock().expect("no holder panics").clone()
    }

    /// The environment beats the definition. maco's variables are honoured too.
    fn setting(&self, key: &str) -> Option<String> {
        let variable = |lead: &str| {
            self.context
                .var(&format!("{lead}_OAUTH_{}", key.to_uppercase()))
                .filter(|value| *value != "terminal" && !key.starts_with("client"))
        };
        variable("MCPSMGR")
            .or(variable("MACO_MCP"))
            .map(str::to_owned)
            .or_else(|| scalar_text(self.settings.get(key)?))
    }

    fn may_sign_in(&self) -> bool {
        match self.setting("interactive").as_deref() {
            Some("always" | "true") => true,
            Some("never" | "false") => false,
            _ => self.context.var(INTERACTIVE_VARIABLE) == Some("terminal"),
        }
    }

    /// Gets a better token than `refused`, which the server answered with `challenge`.
    pub async fn recover(&self, refused: Option<&str>, challenge: Option<&str>) -> Result<()> {
        let mut sign_ins = self.sign_ins.lock().await;
        // A refresh token may be good for one use, and every agent's launcher shares it.
        let guard = self.file.lock().await;
        if self
            .file
            .access_token()
            .is_none_or(|stored| Some(&*stored) == refused)
        {
            let params = challenge
                .zip(self.url.parse().ok())
                .map(|(challenge, url)| WWWAuthenticateParams::parse(challenge, &url));
            let more_scope = params
                .filter(WWWAuthenticateParams::is_insufficient_scope)
                .and_then(|params| params.scope);
            if more_scope.is_some() || refused.is_none() || self.refresh(challenge).await.is_err() {
                drop(guard);
                if !self.may_sign_in() {
                    bail!(
                        "{WANTS_SIGN_IN}: run `mcpsmgr login {}`, or give it an `Authorization` header",
                        self.server
                    );
                }
                *sign_ins += 1;
                anyhow::ensure!(
                    *sign_ins <= MAX_SIGN_INS,
                    "it refuses every token that it is given"
                );
                self.sign_in(challenge, more_scope).await?;
            }
        }
        *self.token.lock().expect("no holder panics") = self.file.access_token();
        Ok(())
    }

    /// With the stored client, unless that belongs to an authorization server that is no longer the one.
    async fn manager(&self, challenge: Option<&str>) -> Result<(AuthorizationManager, bool, bool)> {
        let mut manager = AuthorizationManager::new(&self.url)
            .await
            .map_err(plainly)?;
        manager.set_credential_store(self.file.clone());
        let metadata = manager
            .resolve_metadata_from_challenge(challenge)
            .await
            .map_err(plainly)?
            .metadata;
        let takes_documents = metadata
            .additional_fields
            .get("client_id_metadata_document_supported")
            == Some(&true.into());
        manager.set_metadata(metadata);
        let is_known = manager.initialize_from_store().await.map_err(plainly)?;
        Ok((manager, is_known, takes_documents))
    }

    async fn refresh(&self, challenge: Option<&str>) -> Result<()> {
        let (mut manager, is_known, _) = self.manager(challenge).await?;
        let client = self
            .file
            .client()
            .filter(|_| is_known)
            .context("no client is stored")?;
        let config = OAuthClientConfig::new(client.id, client.redirect_uri);
        manager
            .configure_client(
                client
                    .secret
                    .or(self.setting("client_secret"))
                    .into_iter()
                    .fold(config, OAuthClientConfig::with_client_secret),
            )
            .map_err(plainly)?;
        manager.refresh_token().await.map(drop).map_err(plainly)
    }

    /// Sends the user to the browser, and stores what comes back.
    pub async fn sign_in(&self, challenge: Option<&str>, more_scope: Option<String>) -> Result<()> {
        let (mut manager, is_known, takes_documents) = self.manager(challenge).await?;
        let callback = Callback::listen(self.setting("redirect_uri").as_deref()).await?;
        let mut scopes: Vec<String> = match self.settings.get("scopes") {
            Some(Value::Array(scopes)) => scopes.iter().filter_map(scalar_text).collect(),
            other => other
                .and_then(scalar_text)
                .iter()
                .flat_map(|scopes| scopes.split_whitespace())
                .map(str::to_owned)
                .collect(),
        };
        if scopes.is_empty() {
            scopes = manager.select_initial_scopes(&[]).await;
        }
        let granted = if is_known && more_scope.is_some() {
            self.file.scopes()
        } else {
            Vec::new()
        };
        let wanted: indexmap::IndexSet<String> = scopes
            .into_iter()
            .chain(granted)
            .chain(
                more_scope
                    .iter()
                    .flat_map(|more| more.split_whitespace())
                    .map(str::to_owned),
            )
            .collect();

        let mut request = AuthorizationRequest::new(&callback.uri)
            .with_client_name("mcpsmgr")
            .with_scopes(wanted.clone());
        let mut registered_secret = None;
        match (
            self.setting("client_id"),
            self.setting("client_metadata_url")
                .filter(|_| takes_documents),
        ) {
            (Some(id), _) => {
                (request.client_id, request.client_secret) =
                    (Some(id), self.setting("client_secret"))
            }
            (None, Some(url)) => request.client_metadata_url = Some(url),
            // Registered here and not by the session, which would not tell us the secret that a refresh needs.
            (None, None) => {
                let client = manager
                    .register_client(
                        "mcpsmgr",
                        &callback.uri,
                        &wanted.iter().map(String::as_str).collect::<Vec<_>>(),
                    )
                    .await;
                let client = client.map_err(|error| {
                    anyhow!(
                        "{error}; if the provider needs a registered client, set `oauth.client_id`"
                    )
                })?;
                registered_secret.clone_from(&client.client_secret);
                (request.client_id, request.client_secret) =
                    (Some(client.client_id), client.client_secret);
            }
        }
        let session = AuthorizationSession::new(manager, request)
            .await
            .map_err(|(_, error)| plainly(error))?;
        let timeout = self
            .setting("callback_timeout")
            .and_then(|text| browser::duration(&text))
            .unwrap_or(DEFAULT_CALLBACK_TIMEOUT);
        browser::open(
            &self.context,
            &self.server,
            session.get_authorization_url(),
            !matches!(
                self.setting("open_browser").as_deref(),
                Some("false" | "0" | "no")
            ),
        )?;
        let answer = tokio::time::timeout(timeout, callback.wait(session.get_authorization_url()))
            .await
            .context("the sign-in was not finished in time")??;
        session
            .handle_callback_url(&answer)
            .await
            .map_err(plainly)?;
        let (id, _) = session.get_credentials().await.map_err(plainly)?;
        self.file.set_client(tokens::Client {
            id,
            secret: registered_secret,
            redirect_uri: session.redirect_uri.clone(),
        })
    }
}
