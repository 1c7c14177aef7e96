//! OAuth to a remote server, on `rmcp`'s client: a stored token, then a refresh, then the user's browser.

mod browser;
mod tokens;

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadataResolution, AuthorizationRequest,
    AuthorizationSession, OAuthClientConfig, WWWAuthenticateParams,
};
use serde_json::Value;

use crate::context::Context;
use crate::edit::Map;
use crate::model::{RemoteLaunch, scalar_text};
use crate::project::TokenFiles;
use browser::Callback;
pub use tokens::token_path;
use tokens::{AccessToken, TokenFile};

/// `always`, `never`, or `auto`: only when the command has a terminal, for which the CLI sets it to `terminal`.
pub const INTERACTIVE_VARIABLE: &str = "MCPSMGR_OAUTH_INTERACTIVE";
pub const WANTS_SIGN_IN: &str = "it wants you to sign in";
/// A server that refuses every token it is given would otherwise open browsers for ever.
const MAX_SIGN_INS: u32 = 3;
/// After an early refresh has failed, a token that is still good is used for this long before the next try.
const REFRESH_PAUSE: Duration = Duration::from_secs(10);
const DEFAULT_CALLBACK_TIMEOUT: Duration = Duration::from_secs(120);

pub struct OAuth {
    server: String,
    url: String,
    settings: Map,
    context: Context,
    file: TokenFile,
    token: Mutex<Option<AccessToken>>,
    /// Held while a token is being renewed.
    renewals: tokio::sync::Mutex<Renewals>,
}

#[derive(Default)]
struct Renewals {
    sign_ins: u32,
    /// Why a sign-in failed. The browser is not opened again for the next request.
    failed_sign_in: Option<String>,
    failed_refresh: Option<Instant>,
}

/// What came of a refresh that reached its end.
#[derive(PartialEq)]
enum Refresh {
    Done,
    /// The provider will not renew this sign-in, or there is nothing to renew it with.
    Refused,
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
            renewals: <_>::default(),
        }
    }

    fn current(&self) -> Option<AccessToken> {
        self.token.lock().expect("no holder panics").clone()
    }

    /// Takes whatever the file has now, since another process may have renewed it.
    fn take_stored(&self) -> Option<AccessToken> {
        let stored = self.file.access_token();
        self.token
            .lock()
            .expect("no holder panics")
            .clone_from(&stored);
        stored
    }

    /// The token to send, renewed first if it is about to expire. One that has expired is never sent, since
    /// some providers then revoke the sign-in.
    pub async fn token(self: &Arc<Self>) -> Result<Option<String>> {
        match self.current() {
            Some(token) if token.expires_soon() => {
                let this = self.clone();
                super::finish_regardless(async move { this.renew_early().await }).await?
            }
            token => Ok(token.map(|token| token.text)),
        }
    }

    async fn renew_early(&self) -> Result<Option<String>> {
        let mut renewals = self.renewals.lock().await;
        // A refresh token may be good for one use, and every agent's launcher shares it.
        let _lock = self.file.lock().await;
        let Some(token) = self.take_stored() else {
            return Ok(None);
        };
        let is_pausing = renewals
            .failed_refresh
            .is_some_and(|at| at.elapsed() < REFRESH_PAUSE);
        if !token.expires_soon() || (is_pausing && !token.has_expired()) {
            return Ok(Some(token.text));
        }
        let challenge = self.file.challenge();
        let outcome = self.refresh(&token, challenge.as_deref()).await;
        if matches!(outcome, Ok(Refresh::Done)) {
            return Ok(self.take_stored().map(|token| token.text));
        }
        renewals.failed_refresh = Some(Instant::now());
        if !token.has_expired() {
            return Ok(Some(token.text));
        }
        match outcome {
            // Without a token, a server might run the call for an anonymous user.
            Err(error) if challenge.is_some() => Err(self.passing_failure(&error)),
            // The server's refusal will say where to renew the token, or to sign in.
            _ => Ok(None),
        }
    }

    fn passing_failure(&self, error: &anyhow::Error) -> anyhow::Error {
        anyhow!(
            "its sign-in could not be renewed just now ({error:#}); try again, or if this lasts, run `mcpsmgr login {} --force`",
            self.server
        )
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
    pub async fn recover(
        self: &Arc<Self>,
        refused: Option<&str>,
        challenge: Option<&str>,
    ) -> Result<()> {
        let params = challenge
            .zip(self.url.parse().ok())
            .map(|(challenge, url)| WWWAuthenticateParams::parse(challenge, &url));
        let more_scope = params
            .filter(WWWAuthenticateParams::is_insufficient_scope)
            .and_then(|params| params.scope);
        if more_scope.is_none() {
            let this = self.clone();
            let refused = refused.map(str::to_owned);
            let challenge = challenge.map(str::to_owned);
            let refreshing = async move {
                this.replace_refused(refused.as_deref(), challenge.as_deref())
                    .await
            };
            if super::finish_regardless(refreshing).await?? == Refresh::Done {
                return Ok(());
            }
        }

        let mut renewals = self.renewals.lock().await;
        if self.has_other_than(refused) {
            return Ok(());
        }
        if !self.may_sign_in() {
            bail!(
                "{WANTS_SIGN_IN}: run `mcpsmgr login {}`, or give it an `Authorization` header",
                self.server
            );
        }
        if let Some(reason) = &renewals.failed_sign_in {
            bail!("{reason}");
        }
        renewals.sign_ins += 1;
        anyhow::ensure!(
            renewals.sign_ins <= MAX_SIGN_INS,
            "it refuses every token that it is given"
        );
        if let Err(error) = self.sign_in(challenge, more_scope).await {
            renewals.failed_sign_in = Some(format!("{error:#}"));
            return Err(error);
        }
        self.take_stored();
        Ok(())
    }

    /// Whether the file has a good token that is not `refused`. If so, it is ours from now on.
    fn has_other_than(&self, refused: Option<&str>) -> bool {
        self.take_stored()
            .is_some_and(|stored| Some(&*stored.text) != refused && !stored.has_expired())
    }

    async fn replace_refused(
        &self,
        refused: Option<&str>,
        challenge: Option<&str>,
    ) -> Result<Refresh> {
        let _renewing = self.renewals.lock().await;
        let _lock = self.file.lock().await;
        if self.has_other_than(refused) {
            return Ok(Refresh::Done);
        }
        let Some(token) = self.current() else {
            return Ok(Refresh::Refused);
        };
        let outcome = self.refresh(&token, challenge).await;
        self.take_stored();
        outcome.map_err(|error| self.passing_failure(&error))
    }

    fn is_set(&self, key: &str) -> bool {
        matches!(self.setting(key).as_deref(), Some("true" | "1" | "yes"))
    }

    /// Whether the server that the user named is itself on a private network. Only then, or by a setting,
    /// may its metadata lead there, since a public server must not make us call into the user's network.
    async fn is_on_private_network(&self) -> bool {
        let Ok(url) = url::Url::parse(&self.url) else {
            return false;
        };
        let Some(url::Host::Domain(host)) = url.host() else {
            return false;
        };
        let Ok(addresses) = tokio::net::lookup_host((host, 0)).await else {
            return false;
        };
        let addresses: Vec<IpAddr> = addresses.map(|address| address.ip()).collect();
        !addresses.is_empty() && addresses.into_iter().all(is_private)
    }

    /// Finds the authorization server.
    async fn discover(
        &self,
        challenge: Option<&str>,
    ) -> Result<(AuthorizationManager, AuthorizationMetadataResolution)> {
        let manager =
            if self.is_set("allow_private_addresses") || self.is_on_private_network().await {
                AuthorizationManager::new_allowing_private_addresses(&self.url).await
            } else {
                AuthorizationManager::new(&self.url).await
            };
        let mut manager = manager.map_err(plainly)?;
        manager.set_credential_store(self.file.clone());
        manager.set_allow_missing_response_issuer(self.is_set("allow_missing_issuer"));
        let found = manager
            .resolve_metadata_from_challenge(challenge)
            .await
            .map_err(plainly)?;
        manager.set_metadata(found.metadata.clone());
        Ok((manager, found))
    }

    /// An error is a failure that may pass, and leaves the stored tokens as they were.
    async fn refresh(&self, token: &AccessToken, challenge: Option<&str>) -> Result<Refresh> {
        let (Some(client), true) = (self.file.client(), token.can_be_refreshed) else {
            return Ok(Refresh::Refused);
        };
        let (mut manager, found) = self.discover(challenge).await?;
        if !found.source.is_discovered() && !self.file.is_issued_by(&found.metadata) {
            bail!("the authorization server's metadata could not be read");
        }
        let mut config = OAuthClientConfig::new(client.id, client.redirect_uri);
        if let Some(secret) = client.secret.or(self.setting("client_secret")) {
            config = config.with_client_secret(secret);
        }
        manager.configure_client(config).map_err(plainly)?;
        match manager.refresh_token().await {
            Ok(_) => Ok(Refresh::Done),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => {
                Ok(Refresh::Refused)
            }
            // The provider has forgotten our registration, which only a sign-in makes again.
            Err(AuthError::TokenRefreshFailed(said))
                if said.contains("invalid_client") || said.contains("unauthorized_client") =>
            {
                Ok(Refresh::Refused)
            }
            Err(error) => Err(plainly(error)),
        }
    }

    /// Sends the user to the browser, and stores what comes back.
    async fn sign_in(&self, challenge: Option<&str>, more_scope: Option<String>) -> Result<()> {
        let (mut manager, found) = self.discover(challenge).await?;
        // The stored client is dropped if it belongs to an authorization server that is no longer the one.
        let is_known = manager.initialize_from_store().await.map_err(plainly)?;
        let takes_documents = found
            .metadata
            .additional_fields
            .get("client_id_metadata_document_supported")
            == Some(&true.into());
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
        session.handle_callback_url(&answer).await.map_err(|error| match error {
            AuthError::AuthorizationServerMissingIssuer { .. } => anyhow!(
                "{}; if this provider's sign-in page is on another host, set `oauth.allow_missing_issuer` to true",
                plainly(error)
            ),
            error => plainly(error),
        })?;
        let (id, _) = session.get_credentials().await.map_err(plainly)?;
        self.file.set_client(
            tokens::Client {
                id,
                secret: registered_secret,
                redirect_uri: session.redirect_uri.clone(),
            },
            challenge,
        )
    }
}

/// Whether an address belongs to a company's or a home's network, or to a VPN such as Tailscale.
fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let [first, second, ..] = address.octets();
            address.is_private() || (first == 100 && (64..128).contains(&second))
        }
        IpAddr::V6(address) => address.is_unique_local(),
    }
}
