//! Who may talk to the HTTP endpoint: the right `Host`, no foreign `Origin`, and a valid token.

use std::net::IpAddr;

use http::{HeaderMap, HeaderValue, StatusCode, header};

use super::body::{Response, refusal};
use crate::gateway::auth::Verifier;
use crate::model::identity;

pub struct Guard {
    /// Absent only under `--no-auth`.
    pub verifier: Option<Verifier>,
    /// Names besides loopback and bare addresses, which no DNS trick can point here.
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
    pub is_loopback: bool,
}

impl Guard {
    /// The token's subject.
    pub(super) fn admit(&self, headers: &HeaderMap) -> Result<String, Box<Response>> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = identity::host(text(header::HOST).unwrap_or_default());
        let is_address = || {
            host.trim_matches(['[', ']'])
                .parse::<IpAddr>()
                .is_ok_and(|address| !self.is_loopback || address.is_loopback())
        };
        if host != "localhost"
            && !is_address()
            && !self
                .hosts
                .iter()
                .any(|allowed| identity::host(allowed) == host)
        {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "this `Host` is not allowed; see `--allow-host`",
            ));
        }
        let is_allowed = |origin: &str| {
            identity::host(origin) == "localhost"
                || self
                    .origins
                    .iter()
                    .any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
        };
        if !text(header::ORIGIN).is_none_or(is_allowed) {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "this `Origin` is not allowed; see `--allow-origin`",
            ));
        }
        let Some(verifier) = &self.verifier else {
            return Ok(String::new());
        };
        let token = text(header::AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        token
            .and_then(|(_, token)| verifier.subject(token.trim()))
            .ok_or_else(|| {
                let mut response = refusal(
                    StatusCode::UNAUTHORIZED,
                    "a valid bearer token is required; `mcpsmgr auth token` issues one",
                );
                let challenge = if token.is_some() {
                    r#"Bearer error="invalid_token""#
                } else {
                    "Bearer"
                };
                response.headers_mut().insert(
                    header::WWW_AUTHENTICATE,
                    HeaderValue::from_static(challenge),
                );
                response
            })
    }
}
