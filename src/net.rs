//! HTTP plumbing: one kind of client, bounded downloads, and failures told apart.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, StatusCode};

use crate::error::advise;
use crate::model::identity;

pub const MAX_DOWNLOAD_BYTES: usize = 5 << 20;
const MAX_REDIRECTS: usize = 5;

/// Runs `work` on a runtime of its own, so that commands which touch only files never start one.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // A name lookup or a read of the terminal cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// A client for `urls`. It follows redirects only within an origin, so no header reaches another host.
pub fn client_for(urls: &[&str]) -> ClientBuilder {
    let same_origin = Policy::custom(|attempt| match attempt.previous() {
        [first, ..]
            if first.origin() == attempt.url().origin()
                && attempt.previous().len() <= MAX_REDIRECTS =>
        {
            attempt.follow()
        }
        _ => attempt.stop(),
    });
    let mut builder = Client::builder()
        .user_agent(concat!("mcpsmgr/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .redirect(same_origin);
    if urls.iter().all(|url| url.starts_with("http://")) {
        // Loading the system's roots takes longer than a whole loopback exchange.
        builder = builder.tls_certs_only([]);
    }
    if urls.iter().all(|url| identity::host(url) == "localhost") {
        builder.no_proxy()
    } else {
        builder
    }
}

/// The innermost cause, which names the problem and, unlike the outer ones, not the URL with its query.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let mut cause = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    let message = cause.to_string();
    message
        .split(" for url (")
        .next()
        .unwrap_or(&message)
        .to_owned()
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: http::HeaderMap,
    pub body: String,
}

impl Reply {
    /// The body of a success, `None` for a 404, and an error that names `host` for the rest.
    pub fn found(self, host: &str, limit_hint: &str) -> Result<Option<String>> {
        let header = |name: &str| self.headers.get(name).and_then(|value| value.to_str().ok());
        let exhausted = header("x-ratelimit-remaining") == Some("0")
            || self.body.to_lowercase().contains("rate limit");
        match self.status.as_u16() {
            200..300 => Ok(Some(self.body)),
            404 => Ok(None),
            status if status == 429 || (status == 403 && exhausted) => {
                let reset = header("x-ratelimit-reset").and_then(|at| {
                    Some(at.parse::<i64>().ok()? - jiff::Timestamp::now().as_second())
                });
                let wait = header("retry-after")
                    .and_then(|seconds| seconds.parse().ok())
                    .or(reset)
                    .filter(|seconds| *seconds > 0);
                let when = wait.map_or(String::new(), |seconds| {
                    format!("; it resets in {} min", (seconds + 59) / 60)
                });
                Err(advise(
                    format!("{host}'s rate limit is used up{when}"),
                    limit_hint,
                ))
            }
            _ => bail!("{host} answered {}", self.status),
        }
    }
}

/// How long to keep trying.
#[derive(Clone, Copy)]
pub struct Patience {
    pub attempts: u32,
    pub timeout: Duration,
}

impl Patience {
    pub const FULL: Self = Self {
        attempts: 3,
        timeout: Duration::from_secs(15),
    };
    /// For an answer that we can do without.
    pub const BRIEF: Self = Self {
        attempts: 1,
        timeout: Duration::from_secs(3),
    };

    /// Sends a request to `url`, again after a server error or a broken connection, and reads a bounded body.
    pub async fn fetch<B, E>(
        self,
        url: &str,
        send: impl AsyncFn() -> Result<http::Response<B>, E>,
    ) -> Result<Reply>
    where
        B: BodyExt<Data = Bytes, Error: std::error::Error + Send + Sync + 'static>,
        E: std::error::Error + 'static,
    {
        let host = identity::host(url);
        let exchange = async || {
            let (head, body) = send()
                .await
                .map_err(|error| root_cause(&error))?
                .into_parts();
            match Limited::new(body, MAX_DOWNLOAD_BYTES).collect().await {
                Ok(body) => Ok((head, Some(body.to_bytes()))),
                Err(error) if error.is::<LengthLimitError>() => Ok((head, None)),
                Err(error) => Err(root_cause(&*error)),
            }
        };
        let mut attempt = 1;
        loop {
            let Ok(outcome) = tokio::time::timeout(self.timeout, exchange()).await else {
                return Err(advise(
                    format!("{host} did not answer within {} s", self.timeout.as_secs()),
                    OFFLINE_HINT,
                ));
            };
            match outcome {
                Ok((head, _)) if head.status.is_server_error() && attempt < self.attempts => {}
                Ok((head, body)) => {
                    let name = url
                        .split('?')
                        .next()
                        .and_then(|path| path.rsplit('/').next())
                        .unwrap_or_default();
                    let body = body.with_context(|| {
                        format!(
                            "`{name}` is larger than the limit of {} MB",
                            MAX_DOWNLOAD_BYTES >> 20
                        )
                    })?;
                    return Ok(Reply {
                        status: head.status,
                        headers: head.headers,
                        body: String::from_utf8_lossy(&body).into_owned(),
                    });
                }
                Err(cause) if attempt == self.attempts => {
                    return Err(advise(
                        format!("cannot reach {host}: {cause}"),
                        OFFLINE_HINT,
                    ));
                }
                Err(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(100 << attempt)).await;
            attempt += 1;
        }
    }

    pub async fn get(self, client: &Client, url: &str) -> Result<Reply> {
        self.fetch(url, async || {
            client.get(url).send().await.map(http::Response::from)
        })
        .await
    }
}

const OFFLINE_HINT: &str =
    "Check your network connection and `HTTPS_PROXY`; servers that are already stored work offline";
