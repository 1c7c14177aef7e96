//! One server's tokens, in a private file. They are good only for the URL that they were issued for.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rmcp::transport::auth::{AuthError, AuthorizationMetadata, CredentialStore, StoredCredentials};
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::project::{TokenFiles, TokenOwner};
use crate::store::Store;
use crate::txn::{self, files};

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub secret: Option<String>,
    pub redirect_uri: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Content {
    /// The digest of the server's URL.
    resource: String,
    credentials: Option<StoredCredentials>,
    client: Option<Client>,
    /// The server's `WWW-Authenticate` at the sign-in, which says where its authorization server is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    challenge: Option<String>,
}

/// A token is renewed this long before it expires, or when a quarter of its life is left if that is less.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct AccessToken {
    pub text: String,
    /// Absent when the provider did not say.
    expires: Option<SystemTime>,
    margin: Duration,
    pub can_be_refreshed: bool,
}

impl AccessToken {
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|at| SystemTime::now() >= at)
    }

    pub fn expires_soon(&self) -> bool {
        self.expires
            .is_some_and(|at| SystemTime::now() + self.margin >= at)
    }
}

#[derive(Clone)]
pub struct TokenFile {
    store: Store,
    path: PathBuf,
    resource: String,
}

fn read_content(path: &Path, resource: &str) -> Option<Content> {
    let content: Content = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
    (content.resource == resource).then_some(content)
}

/// The file that has, or will have, the tokens for the server at `url`. A project never writes tokens
/// for another URL over the store's.
pub fn token_path<'a>(files: &'a TokenFiles, url: &str) -> &'a Path {
    let Some(personal) = &files.personal else {
        return &files.shared;
    };
    let resource = files::digest(url);
    let is_shared = match files.owner {
        TokenOwner::Store => true,
        TokenOwner::Project => false,
        TokenOwner::ProjectUnlessSameUrl => {
            read_content(personal, &resource).is_none()
                && read_content(&files.shared, &resource).is_some()
        }
    };
    if is_shared { &files.shared } else { personal }
}

impl TokenFile {
    pub fn new(context: &Context, files: &TokenFiles, url: &str) -> Self {
        Self {
            path: token_path(files, url).to_owned(),
            store: Store::at(&context.store),
            resource: files::digest(url),
        }
    }

    fn read(&self) -> Content {
        read_content(&self.path, &self.resource).unwrap_or_default()
    }

    fn write(&self, content: Content) -> Result<()> {
        self.store.prepare_private()?;
        txn::replace_private(
            &self.path,
            &serde_json::to_string(&Content {
                resource: self.resource.clone(),
                ..content
            })?,
        )
    }

    pub fn access_token(&self) -> Option<AccessToken> {
        let credentials = self.read().credentials?;
        let response = serde_json::to_value(credentials.token_response?).ok()?;
        let lifetime = response["expires_in"].as_u64();
        let expires =
            lifetime
                .zip(credentials.token_received_at)
                .and_then(|(lifetime, received)| {
                    SystemTime::UNIX_EPOCH
                        .checked_add(Duration::from_secs(received.checked_add(lifetime)?))
                });
        Some(AccessToken {
            text: response["access_token"].as_str()?.to_owned(),
            expires,
            margin: RENEWAL_MARGIN.min(Duration::from_secs(lifetime.unwrap_or(0)) / 4),
            can_be_refreshed: response["refresh_token"].is_string(),
        })
    }

    pub fn challenge(&self) -> Option<String> {
        self.read().challenge
    }

    /// Whether the stored tokens come from the authorization server that `metadata` describes.
    pub fn is_issued_by(&self, metadata: &AuthorizationMetadata) -> bool {
        let issuer = self
            .read()
            .credentials
            .and_then(|credentials| credentials.issuer);
        issuer.is_some_and(|issuer| {
            Some(&issuer) == metadata.issuer.as_ref() || issuer == metadata.token_endpoint
        })
    }

    pub fn scopes(&self) -> Vec<String> {
        self.read()
            .credentials
            .map(|credentials| credentials.granted_scopes)
            .unwrap_or_default()
    }

    pub fn client(&self) -> Option<Client> {
        self.read().client
    }

    pub fn set_client(&self, client: Client, challenge: Option<&str>) -> Result<()> {
        self.write(Content {
            client: Some(client),
            challenge: challenge.map(str::to_owned),
            ..self.read()
        })
    }

    /// `None` when there are no tokens yet, and so nothing to contend for.
    pub async fn lock(&self) -> Option<File> {
        let file = files::private_options()
            .create(true)
            .open(self.path.with_extension("lock"))
            .ok()?;
        tokio::task::spawn_blocking(move || file.lock().ok().map(|()| file))
            .await
            .ok()?
    }
}

#[async_trait::async_trait]
impl CredentialStore for TokenFile {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.write(Content {
            credentials: Some(credentials),
            ..self.read()
        })
        .map_err(|error| AuthError::InternalError(format!("{error:#}")))
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.write(Content::default())
            .map_err(|error| AuthError::InternalError(format!("{error:#}")))
    }
}
