//! The Streamable HTTP client transport, for both eras.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::queue;
use anyhow::{Context, Result, anyhow, bail};
use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use rmcp::transport::common::http_header::*;
use tokio::task::{AbortHandle, JoinSet};

use super::events::{self, Events};
use super::headers::{self, Mirrored};
use super::message::{self, Fields, RpcError};
use super::oauth::OAuth;
use super::protocol::VERSION_KEY;
use super::{Incoming, Link, LinkEnd, sse};
use crate::model::{Protocol, RemoteLaunch};
use crate::net;

/// How long a notification or a reply may hold up the messages behind it.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_FRUITLESS_RECONNECTS: u32 = 3;
const PING: &str = r#"{"jsonrpc":"2.0","id":"mcpsmgr-session-check","method":"ping"}"#;
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

/// A server's address and what every request to it carries.
pub struct Endpoint {
    client: reqwest::Client,
    pub url: Url,
    headers: HeaderMap,
    /// Absent when the definition has an `Authorization` header of its own.
    oauth: Option<Arc<OAuth>>,
}

impl Endpoint {
    pub fn request(&self, method: Method, url: &Url) -> RequestBuilder {
        self.client
            .request(method, url.clone())
            .headers(self.headers.clone())
    }

    /// A request that was refused for its token ran nothing, so it goes again once there is a better one.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        const MAX_RECOVERIES: usize = 6;
        let host = self.url.host_str().unwrap_or_default();
        for _ in 0..=MAX_RECOVERIES {
            let token = match &self.oauth {
                Some(oauth) => oauth.token().await?,
                None => None,
            };
            let attempt = token.iter().fold(
                request.try_clone().context("the request cannot be built")?,
                RequestBuilder::bearer_auth,
            );
            let response = attempt
                .send()
                .await
                .map_err(|error| anyhow!("cannot reach {host}: {}", net::root_cause(&error)))?;
            let challenge = response
                .headers()
                .get(http::header::WWW_AUTHENTICATE)
                .and_then(|value| value.to_str().ok());
            let wants_token = response.status() == 401
                || (response.status() == 403
                    && challenge.is_some_and(|text| text.contains("insufficient_scope")));
            match &self.oauth {
                Some(oauth) if wants_token => {
                    Box::pin(oauth.recover(token.as_deref(), challenge)).await?
                }
                _ => return Ok(response),
            }
        }
        Err(self.refusal(StatusCode::UNAUTHORIZED))
    }

    pub fn refusal(&self, status: StatusCode) -> anyhow::Error {
        let advice = if matches!(status.as_u16(), 401 | 403) {
            "; check the server's token"
        } else {
            ""
        };
        anyhow!(
            "{} answered {status}{advice}",
            self.url.host_str().unwrap_or_default()
        )
    }
}

pub fn connect(launch: &RemoteLaunch<String>, oauth: Option<OAuth>) -> Result<Link> {
    let mut headers = HeaderMap::new();
    for (name, value) in &launch.headers {
        let mut value = HeaderValue::from_bytes(value.as_bytes())
            .with_context(|| format!("the `{name}` header cannot hold its value"))?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name)?, value);
    }
    let url = Url::parse(&launch.url).context("the server's URL is not valid")?;
    let endpoint = Arc::new(Endpoint {
        client: net::client_for(&[&launch.url]).build()?,
        url,
        headers,
        oauth: oauth.map(Arc::new),
    });
    let (link, end) = super::link();
    match launch.protocol {
        Protocol::Sse => super::spawn_transport(sse::run(endpoint, end, None)),
        _ => super::spawn_transport(run(endpoint, end)),
    }
    Ok(link)
}

struct Remote {
    endpoint: Arc<Endpoint>,
    incoming: queue::Sender<Incoming>,
    state: Mutex<State>,
    /// Held while a lost session is being replaced.
    renewal: tokio::sync::Mutex<()>,
    renewed: tokio::sync::Notify,
}

#[derive(Default)]
struct State {
    session: Option<HeaderValue>,
    version: Option<String>,
    /// Kept to open a new session when the server forgets ours.
    initialize: Option<String>,
    mirrored: HashMap<String, Vec<Mirrored>>,
}

async fn run(endpoint: Arc<Endpoint>, mut end: LinkEnd) {
    let incoming = end.incoming.clone();
    let remote = Arc::new(Remote {
        endpoint,
        incoming,
        state: Mutex::default(),
        renewal: <_>::default(),
        renewed: <_>::default(),
    });
    let (mut tasks, mut streams) = (
        JoinSet::new(),
        HashMap::<String, (AbortHandle, bool)>::new(),
    );
    while let Some(line) = end.outgoing.recv().await {
        while let Some(finished) = tasks.try_join_next() {
            finished
                .ok()
                .flatten()
                .and_then(|id: String| streams.remove(&id));
        }
        let Some(message) = Fields::parse(&line) else {
            continue;
        };
        let (method, params) = (
            message.text("method").unwrap_or_default().into_owned(),
            message.object("params"),
        );
        match message
            .raw("id")
            .filter(|_| !method.is_empty())
            .map(str::to_owned)
        {
            Some(id) if method == "initialize" => {
                *remote.state() = State {
                    initialize: Some(line.clone()),
                    ..State::default()
                };
                match remote.post(&line).await {
                    // The original stored SSE servers as `http`, and many READMEs do not say which they mean.
                    Ok(response) if matches!(response.status().as_u16(), 404 | 405) => {
                        return sse::run(remote.endpoint.clone(), end, Some(line)).await;
                    }
                    response => remote.answer(&id, &method, response).await,
                }
            }
            Some(id) => {
                let is_modern = params.object("_meta").raw(VERSION_KEY).is_some();
                let (remote, key) = (remote.clone(), id.clone());
                let task = tasks.spawn(async move {
                    remote
                        .answer(&id, &method, remote.post_in_session(&line).await)
                        .await;
                    Some(id)
                });
                streams.insert(key, (task, is_modern));
            }
            None => {
                let cancelled = params
                    .raw("requestId")
                    .filter(|_| method == "notifications/cancelled")
                    .and_then(|id| streams.remove(id));
                // For a modern server, closing the stream is the cancellation.
                if !cancelled.as_ref().is_some_and(|(_, is_modern)| *is_modern) {
                    let _ = tokio::time::timeout(ACCEPT_TIMEOUT, remote.post(&line)).await;
                }
                cancelled.inspect(|(task, _)| task.abort());
                if method == "notifications/initialized" {
                    tasks.spawn(remote.clone().listen());
                }
            }
        }
    }
    tasks.abort_all();
    if remote.state().session.is_some() {
        let _ = remote
            .endpoint
            .send(remote.request(Method::DELETE).timeout(RETRY_DELAY))
            .await;
    }
}

impl Remote {
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let (mut request, state) = (
            self.endpoint.request(method, &self.endpoint.url),
            self.state(),
        );
        if let Some(session) = &state.session {
            request = request.header(HEADER_SESSION_ID, session);
        }
        state.version.iter().fold(request, |request, version| {
            request.header(HEADER_MCP_PROTOCOL_VERSION, version)
        })
    }

    async fn post(&self, line: &str) -> Result<Response> {
        let message = Fields::parse(line).unwrap_or_default();
        let (method, params) = (
            message.text("method").unwrap_or_default(),
            message.object("params"),
        );
        let mut request = match params.object("_meta").text(VERSION_KEY) {
            Some(version) => {
                let name = headers::name_key(&method).and_then(|key| params.text(key));
                let mirrored = name
                    .as_ref()
                    .filter(|_| method == "tools/call")
                    .and_then(|name| self.state().mirrored.get(name.as_ref()).cloned());
                let mirrored = mirrored.into_iter().flatten().filter_map(|mirrored| {
                    Some((mirrored.header.clone(), mirrored.value(&params)?))
                });
                let named = name.map(|name| (HEADER_MCP_NAME.to_owned(), name.into_owned()));
                let request = self.endpoint.request(Method::POST, &self.endpoint.url);
                let request = request
                    .header(HEADER_MCP_PROTOCOL_VERSION, version.as_ref())
                    .header(HEADER_MCP_METHOD, method.as_ref());
                named
                    .into_iter()
                    .chain(mirrored)
                    .fold(request, |request, (header, value)| {
                        request.header(header, headers::encode(&value))
                    })
            }
            // The session that this replaces stays ours until there is a new one.
            None if method == "initialize" => {
                self.endpoint.request(Method::POST, &self.endpoint.url)
            }
            None => self.request(Method::POST),
        };
        request = request
            .header(CONTENT_TYPE, JSON_MIME_TYPE)
            .header(ACCEPT, "application/json, text/event-stream");
        let response = self.endpoint.send(request.body(line.to_owned())).await?;
        if method == "initialize" && response.status().is_success() {
            self.state().session = response.headers().get(HEADER_SESSION_ID).cloned();
        }
        Ok(response)
    }

    /// A server that has forgotten the session has run nothing, so sending again is no replay.
    async fn post_in_session(self: &Arc<Self>, line: &str) -> Result<Response> {
        // A new session takes no request before it has been initialized.
        drop(self.renewal.lock().await);
        let session = self.state().session.clone();
        let response = self.post(line).await?;
        match session {
            Some(session) if self.is_session_lost(&session, response.status()).await => {
                // A task of its own, so that cancelling this call cannot leave the new session half open.
                let remote = self.clone();
                tokio::spawn(async move { remote.renew_session(&session).await }).await??;
                self.post(line).await
            }
            _ => Ok(response),
        }
    }

    /// The protocol says 404 for a forgotten session, and many servers say 400. That may also be about
    /// the request, so a ping decides.
    async fn is_session_lost(&self, session: &HeaderValue, status: StatusCode) -> bool {
        if status != StatusCode::BAD_REQUEST {
            return status == StatusCode::NOT_FOUND;
        }
        let ping = Box::pin(self.post(PING)).await;
        self.state().session.as_ref() != Some(session)
            || ping.is_ok_and(|response| matches!(response.status().as_u16(), 400 | 404))
    }

    /// Opens a session in place of `lost`, unless another request has done that meanwhile.
    async fn renew_session(&self, lost: &HeaderValue) -> Result<()> {
        let _renewing = self.renewal.lock().await;
        let initialize = {
            let state = self.state();
            match &state.initialize {
                Some(initialize) if state.session.as_ref() == Some(lost) => initialize.clone(),
                _ => return Ok(()),
            }
        };
        let opened = self.post(&initialize).await?;
        if !opened.status().is_success() {
            return Err(self.endpoint.refusal(opened.status()));
        }
        if events::is_stream(&opened) {
            events::events(opened)
                .any(async |event| event.data.is_some_and(|data| data.contains("\"result\"")))
                .await;
        }
        self.post(INITIALIZED).await?;
        self.renewed.notify_one();
        self.incoming.push(Incoming::Renewed);
        Ok(())
    }

    /// Passes on what the server says to a request, and makes sure that it gets an answer.
    async fn answer(&self, id: &str, method: &str, response: Result<Response>) {
        if let Err(error) = async { self.relay(id, method, response?).await }.await {
            let _ = self
                .incoming
                .send(Incoming::Message(
                    message::failure(id, &error.to_string()),
                    None,
                ))
                .await;
        }
    }

    async fn relay(&self, id: &str, method: &str, response: Response) -> Result<()> {
        let status = response.status();
        if status.is_success() && events::is_stream(&response) {
            return self
                .follow(events::events(response), Some((id, method)))
                .await;
        }
        let body = events::body(response).await?;
        let error = Fields::parse(&body)
            .filter(|_| !status.is_success() && status != 401)
            .and_then(|reply| {
                // A refusal often carries a null id.
                reply
                    .raw("error")
                    .filter(|_| reply.object("error").raw("code").is_some())
                    .map(|error| message::refusal(id, &RpcError::from_json(error)))
            });
        match error {
            None if !status.is_success() => Err(self.endpoint.refusal(status)),
            // The answer will come on the session's own stream.
            None if status == StatusCode::ACCEPTED => Ok(()),
            error => match self
                .deliver(error.unwrap_or(body), Some((id, method)))
                .await
            {
                true => Ok(()),
                false => bail!(
                    "{} did not answer as an MCP server",
                    self.endpoint.url.host_str().unwrap_or_default()
                ),
            },
        }
    }

    /// Returns whether the message answers `request`.
    async fn deliver(&self, text: String, request: Option<(&str, &str)>) -> bool {
        let Some(message) = Fields::parse(&text).filter(|message| message.raw("jsonrpc").is_some())
        else {
            return false;
        };
        let answers =
            request.filter(|_| message.raw("method").is_none() && message.raw("id").is_some());
        match answers {
            Some((_, "initialize")) => {
                self.state().version = message
                    .object("result")
                    .text("protocolVersion")
                    .map(Into::into)
            }
            Some((_, "tools/list")) if text.contains("x-mcp-header") => {
                for tool in message
                    .object("result")
                    .items("tools")
                    .into_iter()
                    .filter_map(Fields::parse)
                {
                    self.state().mirrored.extend(
                        tool.text("name")
                            .map(|name| (name.into_owned(), Mirrored::of_tool(&tool))),
                    );
                }
            }
            _ => {}
        }
        let _ = self
            .incoming
            .send(Incoming::Message(
                message::one_line(text),
                request.map(|(id, _)| id.to_owned()),
            ))
            .await;
        answers.is_some()
    }

    /// Reads a stream until `request` is answered, and resumes it where the server lets us.
    async fn follow(&self, mut stream: Events, request: Option<(&str, &str)>) -> Result<()> {
        let (mut last_id, mut delay, mut fruitless) = (None, RETRY_DELAY, 0);
        loop {
            fruitless += 1;
            while let Some(event) = stream.next().await {
                (last_id, fruitless) = (event.id.or(last_id), 0);
                delay = event.retry.map_or(delay, Duration::from_millis);
                if let Some(data) = event.data
                    && self.deliver(data, request).await
                {
                    return Ok(());
                }
            }
            if request.is_some() && (last_id.is_none() || fruitless > MAX_FRUITLESS_RECONNECTS) {
                bail!("the server closed the stream before it answered");
            }
            tokio::time::sleep(delay.max(RETRY_DELAY / 20) * (1 << fruitless.min(5))).await;
            stream = self.open_stream(last_id.as_deref()).await?;
        }
    }

    async fn open_stream(&self, last_id: Option<&str>) -> Result<Events> {
        let request = self
            .request(Method::GET)
            .header(ACCEPT, EVENT_STREAM_MIME_TYPE);
        let response = self
            .endpoint
            .send(last_id.iter().fold(request, |request, id| {
                request.header(HEADER_LAST_EVENT_ID, *id)
            }))
            .await?;
        if response.status().is_success() && events::is_stream(&response) {
            Ok(events::events(response))
        } else {
            Err(self.endpoint.refusal(response.status()))
        }
    }

    /// The session's own stream, for what the server says unasked. A server need not offer one.
    async fn listen(self: Arc<Self>) -> Option<String> {
        loop {
            if let Ok(stream) = self.open_stream(None).await {
                let _ = self.follow(stream, None).await;
            }
            self.renewed.notified().await;
        }
    }
}
