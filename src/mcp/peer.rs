//! A server that has been greeted, in whichever era it speaks.

use std::sync::Arc;
use std::time::Duration;

use super::queue;
use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::connection::{Call, Connection, Event, Owner};
use super::log::Log;
use super::message::{Fields, Outcome, RpcError, quote};
use super::protocol::*;
use super::{Link, repair};

/// A legacy server may ignore the probe, but a slow starter is silent too, so the probe stays open after this.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_PAGES: usize = 10_000;
const MAX_ITEMS: usize = 100_000;

/// The four lists, in the order that [`Catalog::lists`] holds them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn method(self) -> &'static str {
        [
            "tools/list",
            "prompts/list",
            "resources/list",
            "resources/templates/list",
        ][self as usize]
    }

    /// The key of the list in a result.
    pub fn key(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    /// The key that identifies an item.
    pub fn id_key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self as usize]
    }

    pub fn capability(self) -> &'static str {
        capability_for(self.method())
    }
}

/// What a server said of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Greeting {
    pub era: Era,
    pub capabilities: serde_json::Value,
    pub info: serde_json::Value,
    pub instructions: Option<String>,
    /// The whole result of `initialize` or `server/discover`.
    #[serde(default)]
    pub result: serde_json::Value,
}

impl Greeting {
    pub fn offers(&self, capability: &str) -> bool {
        !self.capabilities[capability].is_null()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub greeting: Greeting,
    /// Each item as the server wrote it, unless it had to be mended.
    pub lists: [Vec<Box<RawValue>>; 4],
    /// For each list that the server does not have, the error that it answers with.
    #[serde(default)]
    pub refusals: [Option<String>; 4],
    /// The shortest time for which a modern server said that its lists hold.
    pub ttl_ms: Option<u64>,
    /// The server has been seen to ask for its client's roots.
    pub uses_roots: bool,
}

impl Catalog {
    /// Only its tools and prompts. Resources are often one project's files.
    pub fn without_resources(mut self) -> Self {
        self.lists[Kind::Resources as usize].clear();
        self.lists[Kind::Templates as usize].clear();
        self
    }

    pub fn has_same_lists(&self, other: &Self) -> bool {
        Kind::ALL
            .into_iter()
            .all(|kind| self.items(kind).eq(other.items(kind)))
    }

    pub fn items(&self, kind: Kind) -> impl Iterator<Item = &str> {
        self.lists[kind as usize].iter().map(|item| item.get())
    }
}

/// The client that a request is made for.
pub struct Requester<'a> {
    pub owner: Owner,
    pub capabilities: &'a str,
    pub log_level: Option<LogLevel>,
}

pub struct Peer {
    pub connection: Arc<Connection>,
    pub greeting: Greeting,
    /// What we declared for requests of our own.
    capabilities: String,
}

pub struct Dialer<'a> {
    pub open: &'a (dyn Fn() -> Result<Link> + Sync),
    pub log: Arc<Log>,
    pub unasked: queue::Sender<Event>,
    /// The client capabilities to declare, as JSON.
    pub capabilities: &'a str,
    /// Who a legacy server is told that its client is, as JSON.
    pub client_info: &'a str,
}

impl Dialer<'_> {
    /// `known` is the era of last time, which spares a legacy server the probe.
    pub async fn connect(&self, known: Option<Era>) -> Result<Peer> {
        let open = || {
            (self.open)().map(|link| Connection::open(link, self.log.clone(), self.unasked.clone()))
        };
        let mut connection = open()?;
        let outcome = if known == Some(Era::Legacy) {
            match self.initialize(&connection).await {
                Err(error) if !connection.is_closed() => {
                    self.discover(&connection).await.map_err(|_| error)
                }
                outcome => outcome,
            }
        } else {
            match self.probe(&connection).await {
                // Servers on early SDKs die of a request that they do not know.
                Err(_) if connection.is_closed() => {
                    self.log.forget_tail();
                    connection = open()?;
                    self.initialize(&connection).await
                }
                outcome => outcome,
            }
        };
        let greeting = outcome.map_err(|error| anyhow!(self.log.mask(&error.to_string())))?;
        if greeting.era == Era::Legacy {
            connection.notify("notifications/initialized", "{}");
        }
        Ok(Peer {
            connection,
            greeting,
            capabilities: self.capabilities.to_owned(),
        })
    }

    async fn probe(&self, connection: &Arc<Connection>) -> Result<Greeting, RpcError> {
        let mut discover = std::pin::pin!(self.discover(connection));
        match tokio::time::timeout(PROBE_TIMEOUT, &mut discover).await {
            Ok(Ok(greeting)) => Ok(greeting),
            Ok(Err(_)) => self.initialize(connection).await,
            Err(_) => {
                tokio::select! { biased; Ok(greeting) = discover => Ok(greeting), outcome = self.initialize(connection) => outcome }
            }
        }
    }

    async fn discover(&self, connection: &Arc<Connection>) -> Result<Greeting, RpcError> {
        let requester = Requester {
            owner: 0,
            capabilities: self.capabilities,
            log_level: None,
        };
        let result = connection
            .start("server/discover", None, |id| {
                with_meta(Era::Modern, &Fields::default(), &requester, id)
            })
            .outcome()
            .await?;
        let result: serde_json::Value = serde_json::from_str(&result).unwrap_or_default();
        match result["supportedVersions"].as_array() {
            Some(versions) if versions.iter().any(|version| version == MODERN.as_str()) => {
                Ok(greeting(Era::Modern, &result, &result["_meta"][SERVER_KEY]))
            }
            _ => Err(RpcError::internal(
                "it speaks no protocol revision that we know",
            )),
        }
    }

    async fn initialize(&self, connection: &Arc<Connection>) -> Result<Greeting, RpcError> {
        let params = format!(
            r#"{{"protocolVersion":"{NEWEST_LEGACY}","capabilities":{},"clientInfo":{}}}"#,
            self.capabilities, self.client_info
        );
        let result: serde_json::Value = serde_json::from_str(
            &connection
                .start("initialize", None, |_| params)
                .outcome()
                .await?,
        )
        .unwrap_or_default();
        Ok(greeting(Era::Legacy, &result, &result["serverInfo"]))
    }
}

fn greeting(era: Era, result: &serde_json::Value, info: &serde_json::Value) -> Greeting {
    let instructions = result["instructions"].as_str().map(str::to_owned);
    Greeting {
        era,
        capabilities: result["capabilities"].clone(),
        info: info.clone(),
        instructions,
        result: result.clone(),
    }
}

/// The parameters with the keys of this hop rewritten, and every other key of `_meta` as it came.
fn with_meta(era: Era, params: &Fields, requester: &Requester, id: u64) -> String {
    if era == Era::Legacy && params.raw("_meta").is_none() {
        return params.to_json();
    }
    let (mut meta, mut out) = (params.object("_meta"), params.clone());
    if meta.raw("progressToken").is_some() {
        meta.set("progressToken", id.to_string());
    }
    if era == Era::Modern {
        meta.set(VERSION_KEY, quote(MODERN.as_str()));
        meta.set(CAPABILITIES_KEY, requester.capabilities);
        meta.set_default(CLIENT_KEY, OUR_INFO);
        requester
            .log_level
            .inspect(|level| meta.set(LOG_LEVEL_KEY, quote(level.name())));
    } else {
        [VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY]
            .iter()
            .for_each(|key| meta.remove(key));
    }
    if meta.is_empty() {
        out.remove("_meta")
    } else {
        out.set("_meta", meta.to_json())
    }
    out.to_json()
}

impl Peer {
    pub fn start(&self, method: &str, params: &Fields, requester: &Requester) -> Call {
        self.connection.start(method, Some(requester.owner), |id| {
            with_meta(self.greeting.era, params, requester, id)
        })
    }

    /// A request that is no client's.
    pub fn start_own(&self, method: &str, params: &str) -> Call {
        let requester = Requester {
            owner: 0,
            capabilities: &self.capabilities,
            log_level: None,
        };
        self.connection.start(method, None, |id| {
            with_meta(
                self.greeting.era,
                &Fields::parse(params).unwrap_or_default(),
                &requester,
                id,
            )
        })
    }

    pub async fn request(&self, method: &str, params: &str) -> Outcome {
        self.start_own(method, params).outcome().await
    }

    /// Waits until the server has answered a cheap request, even if with an error.
    pub async fn round_trip(&self) {
        let method = match self.greeting.era {
            Era::Legacy => "ping",
            Era::Modern => "server/discover",
        };
        let _ = self.request(method, "{}").await;
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.greeting.offers(capability)
    }

    pub async fn catalog(&self) -> Result<Catalog> {
        let mut catalog = Catalog {
            greeting: self.greeting.clone(),
            ..Catalog::default()
        };
        for (kind, outcome) in Kind::ALL
            .into_iter()
            .zip(futures_util::future::join_all(Kind::ALL.map(|kind| self.list(kind))).await)
        {
            match outcome {
                Ok((items, ttl)) => {
                    (catalog.lists[kind as usize], catalog.ttl_ms) =
                        (items, ttl.into_iter().chain(catalog.ttl_ms).min())
                }
                Err(error)
                    if (kind == Kind::Tools && self.offers("tools"))
                        || self.connection.is_closed() =>
                {
                    bail!(
                        "{} failed: {}",
                        kind.method(),
                        self.connection.log.mask(&error.to_string())
                    );
                }
                // Many servers declare resources and then have no templates to list.
                Err(error) => {
                    catalog.refusals[kind as usize] =
                        Some(self.connection.log.mask(error.as_json()))
                }
            }
        }
        Ok(catalog)
    }

    async fn list(&self, kind: Kind) -> Result<(Vec<Box<RawValue>>, Option<u64>), RpcError> {
        let (mut items, mut ttl, mut cursor) = (Vec::new(), None, None::<String>);
        let declares_nothing = self
            .greeting
            .capabilities
            .as_object()
            .is_none_or(|declared| declared.is_empty());
        if !(self.offers(kind.capability()) || (kind == Kind::Tools && declares_nothing)) {
            return Err(RpcError::unsupported());
        }
        for _ in 0..MAX_PAGES {
            let params = cursor.as_ref().map_or("{}".to_owned(), |cursor| {
                format!(r#"{{"cursor":{cursor}}}"#)
            });
            let result = self.request(kind.method(), &params).await?;
            let page = Fields::parse(&result).unwrap_or_default();
            let written: Vec<Box<RawValue>> = page
                .raw(kind.key())
                .and_then(|list| serde_json::from_str(list).ok())
                .unwrap_or_default();
            items.extend(
                written
                    .into_iter()
                    .filter_map(|item| repair::item(kind, item)),
            );
            ttl = page
                .raw("ttlMs")
                .and_then(|ttl| ttl.parse().ok())
                .into_iter()
                .chain(ttl)
                .min();
            let next = page
                .raw("nextCursor")
                .filter(|next| !["null", "\"\""].contains(next))
                .map(str::to_owned);
            match next {
                _ if items.len() > MAX_ITEMS => break,
                Some(_) if next != cursor => cursor = next,
                _ => return Ok((items, ttl)),
            }
        }
        Err(RpcError::internal(&format!(
            "it has more than {MAX_ITEMS} items or {MAX_PAGES} pages"
        )))
    }
}
