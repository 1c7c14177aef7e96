//! Bearer tokens for our HTTP endpoint: RS256 JWTs, so that a replica needs only the public key.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::KeyPair as _;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::lock;
use crate::context::Context;
use crate::error::advise;
use crate::store::Store;
use crate::txn::{self, files};

pub const PUBLIC_KEY_VARIABLE: &str = "MCPSMGR_PUBLIC_KEY";
pub const PRIVATE_KEY_VARIABLE: &str = "MCPSMGR_PRIVATE_KEY";
const AUDIENCE: &str = "mcpsmgr";
const KEY_CHECK_INTERVAL: std::time::Duration = std::time::Duration::from_millis(400);
const MAX_REMEMBERED: usize = 4096;

#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    aud: String,
    sub: String,
    iat: i64,
    exp: i64,
}

/// In PEM.
pub struct Keys {
    pub public: String,
    /// Absent on a replica.
    pub private: Option<String>,
    /// Where they came from.
    pub source: String,
}

fn paths(store: &Store) -> [PathBuf; 2] {
    ["private.pem", "public.pem"].map(|name| store.private("keys").join(name))
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: Vec<String> = der.chunks(48).map(|chunk| STANDARD.encode(chunk)).collect();
    format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
        lines.join("\n")
    )
}

impl Keys {
    /// From the environment, else from the store. A key that is there but unreadable is an error, never "no key".
    pub fn load(context: &Context, store: &Store) -> Result<Option<Self>> {
        let [private_path, public_path] = paths(store);
        let variable = |name| context.var(name).map(|text| text.replace("\\n", "\n"));
        let (private, public, source) = match (
            variable(PRIVATE_KEY_VARIABLE),
            variable(PUBLIC_KEY_VARIABLE),
        ) {
            (None, None) => (
                files::read_text(&private_path)?,
                files::read_text(&public_path)?,
                context.show(&store.private("keys")),
            ),
            (private, public) => (private, public, "the environment".to_owned()),
        };
        let public = match &private {
            Some(private) => Some(public_half(private).with_context(|| {
                format!("the private key in {source} is not an RSA key in PEM")
            })?),
            None => public,
        };
        Ok(public.map(|public| Self {
            public,
            private,
            source,
        }))
    }

    /// Makes a pair unless there is one, or `replace` says to revoke every token. Tells whether it did.
    pub fn ensure(context: &Context, store: &Store, replace: bool) -> Result<(Self, bool)> {
        let existing = || {
            if replace {
                Ok(None)
            } else {
                Self::load(context, store)
            }
        };
        if let Some(keys) = existing()? {
            return Ok((keys, false));
        }
        let _lock = store.journal().lock()?;
        if let Some(keys) = existing()? {
            return Ok((keys, false));
        }
        let pair =
            KeyPair::generate(KeySize::Rsa2048).map_err(|_| anyhow!("cannot generate a key"))?;
        let private = pem(
            "PRIVATE KEY",
            pair.as_der()
                .map_err(|_| anyhow!("cannot encode the key"))?
                .as_ref(),
        );
        let (public, [private_path, public_path]) = (public_half(&private)?, paths(store));
        txn::replace_private(&private_path, &private)?;
        txn::replace_private(&public_path, &public)?;
        Ok((
            Self {
                public,
                private: Some(private),
                source: context.show(&store.private("keys")),
            },
            true,
        ))
    }

    pub fn private(&self) -> Result<&str> {
        self.private.as_deref().ok_or_else(|| {
            advise(
                format!("there is only a public key in {}", self.source),
                "Do this on the machine that holds the private key",
            )
        })
    }

    /// The token, and when it expires.
    pub fn issue(&self, subject: &str, seconds: i64) -> Result<(String, jiff::Timestamp)> {
        let now = jiff::Timestamp::now().as_second();
        let claims = Claims {
            iss: AUDIENCE.into(),
            aud: AUDIENCE.into(),
            sub: subject.into(),
            iat: now,
            exp: now.saturating_add(seconds),
        };
        let token = jsonwebtoken::encode(
            &Header::new(Algorithm::RS256),
            &claims,
            &EncodingKey::from_rsa_pem(self.private()?.as_bytes())?,
        )?;
        Ok((
            token,
            jiff::Timestamp::from_second(claims.exp).context("that is too far in the future")?,
        ))
    }
}

fn public_half(private: &str) -> Result<String> {
    let der = STANDARD
        .decode(
            private
                .lines()
                .map(str::trim)
                .filter(|line| !line.contains("-----"))
                .collect::<String>(),
        )
        .map_err(|_| anyhow!("bad Base64"))?;
    let pair = KeyPair::from_pkcs8(&der).or_else(|_| KeyPair::from_der(&der))?;
    Ok(pem(
        "PUBLIC KEY",
        pair.public_key()
            .as_der()
            .map_err(|_| anyhow!("cannot encode the key"))?
            .as_ref(),
    ))
}

pub struct Verifier {
    /// Gives the keys as they are now, so that replacing them revokes the old tokens at once.
    load: Box<dyn Fn() -> Result<Option<Keys>> + Send + Sync>,
    validation: Validation,
    trusted: Mutex<Trusted>,
}

struct Trusted {
    public: String,
    key: DecodingKey,
    read_at: Instant,
    /// Checking a signature costs as much as the rest of a call, so each token is checked once.
    verified: HashMap<String, (String, i64)>,
}

impl Trusted {
    fn new(keys: Keys) -> Result<Self> {
        let key = DecodingKey::from_rsa_pem(keys.public.as_bytes()).with_context(|| {
            format!("the public key in {} is not an RSA key in PEM", keys.source)
        })?;
        Ok(Self {
            public: keys.public,
            key,
            read_at: Instant::now(),
            verified: HashMap::new(),
        })
    }
}

impl Verifier {
    /// Creates the keys if there are none.
    pub fn new(context: Context, store: Store) -> Result<Self> {
        let trusted = Trusted::new(Keys::ensure(&context, &store, false)?.0)?.into();
        let mut validation = Validation::new(Algorithm::RS256);
        validation.set_audience(&[AUDIENCE]);
        Ok(Self {
            load: Box::new(move || Keys::load(&context, &store)),
            validation,
            trusted,
        })
    }

    /// Whom a valid token was issued to.
    pub fn subject(&self, token: &str) -> Option<String> {
        let mut trusted = lock(&self.trusted);
        if trusted.read_at.elapsed() > KEY_CHECK_INTERVAL {
            match (self.load)().ok().flatten()? {
                keys if keys.public == trusted.public => trusted.read_at = Instant::now(),
                keys => *trusted = Trusted::new(keys).ok()?,
            }
        }
        let Trusted { key, verified, .. } = &mut *trusted;
        if !verified.contains_key(token) {
            let Claims { sub, exp, .. } = jsonwebtoken::decode(token, key, &self.validation)
                .ok()?
                .claims;
            if verified.len() >= MAX_REMEMBERED {
                verified.clear();
            }
            verified.insert(token.to_owned(), (sub, exp));
        }
        verified
            .get(token)
            .filter(|(_, expires)| jiff::Timestamp::now().as_second() < *expires)
            .map(|(subject, _)| subject.clone())
    }
}
