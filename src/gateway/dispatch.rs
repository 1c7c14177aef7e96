//! Answering a request: from the index, by one of our own tools, or by the upstream that it belongs to.

use std::sync::Arc;

use futures_util::future::join_all;
use rmcp::model::ErrorCode;
use serde_json::json;

use super::session::relayable;
use super::{Caller, Gateway, Upstream, names};
use crate::mcp::message::{self, Fields, Outcome, quote};
use crate::mcp::peer::Kind;
use crate::mcp::protocol::*;

/// Upstreams come and go, so we declare whatever any of them might bring.
const CAPABILITIES: &str = r#"{"tools":{"listChanged":true},"prompts":{"listChanged":true},"resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}"#;
const DEFAULT_TTL_MS: u64 = 60_000;

impl Gateway {
    pub async fn dispatch(
        self: &Arc<Self>,
        caller: &Caller,
        method: &str,
        params: &Fields<'_>,
    ) -> Outcome {
        if method != "initialize" && method != "ping" {
            self.activate(&caller.capabilities);
        }
        let uri = || {
            params
                .text("uri")
                .ok_or_else(|| message::invalid_params("`uri` is missing"))
        };
        let result = match (method, caller.era) {
            ("tools/call", _) => self.call_tool(caller, params).await?,
            ("prompts/get", _) => self.forward(caller, Kind::Prompts, method, params).await?,
            ("resources/read", _) => Box::pin(self.read(caller, &uri()?, params)).await?,
            ("completion/complete", _) => Box::pin(self.complete(caller, params)).await?,
            ("initialize", Era::Legacy) => self.initialize(caller, params),
            ("ping", Era::Legacy) => "{}".into(),
            ("logging/setLevel", Era::Legacy) => {
                let level = params.text("level").and_then(|name| LogLevel::parse(&name));
                caller.session.state().log_level = Some(level.ok_or_else(|| message::invalid_params("`level` is not a log level"))?);
                "{}".into()
            }
            ("resources/subscribe", Era::Legacy) => Box::pin(self.subscribe(caller.session.owner, &uri()?)).await?,
            ("resources/unsubscribe", Era::Legacy) => {
                self.unsubscribe(caller.session.owner, &uri()?);
                "{}".into()
            }
            ("server/discover", Era::Modern) => self.greeting(json!({"supportedVersions": [MODERN], "_meta": {SERVER_KEY: self.info()}, "ttlMs": DEFAULT_TTL_MS})),
            ("server/discover", Era::Legacy) => return Err(super::session::missing_meta()),
            ("subscriptions/listen", Era::Modern) => Box::pin(self.listen(caller, params)).await?,
            _ => match Kind::ALL.into_iter().find(|kind| kind.method() == method) {
                Some(kind) => Box::pin(self.list(caller, kind, params)).await?,
                None => return Err(message::method_not_found(method)),
            },
        };
        Ok(if caller.era == Era::Modern {
            modernize(result, method, params)
        } else {
            result
        })
    }

    fn info(&self) -> serde_json::Value {
        json!({"name": self.options.name, "version": env!("CARGO_PKG_VERSION"), "instance": self.instance})
    }

    fn greeting(&self, mut result: serde_json::Value) -> String {
        result["capabilities"] = serde_json::from_str(CAPABILITIES).expect("it is valid JSON");
        result["instructions"] = self.instructions().into();
        result.to_string()
    }

    fn initialize(&self, caller: &Caller, params: &Fields) -> String {
        let capabilities = relayable(
            params
                .raw("capabilities")
                .filter(|declared| declared.starts_with('{'))
                .unwrap_or("{}"),
        );
        caller.session.state().capabilities = Some(capabilities.as_ref().into());
        self.activate(&capabilities);
        self.enrol(&caller.session);
        let version = params
            .text("protocolVersion")
            .filter(|version| is_legacy_version(version));
        self.greeting(json!({"protocolVersion": version.as_deref().unwrap_or(NEWEST_LEGACY.as_str()), "serverInfo": self.info()}))
    }

    async fn list(&self, caller: &Caller, kind: Kind, params: &Fields<'_>) -> Outcome {
        let is_hidden = kind == Kind::Tools && self.options.hides_upstream_tools;
        let index = if is_hidden {
            self.index()
        } else {
            self.settled_index().await
        };
        let list = index.list(kind);
        let own = self
            .own_tools
            .iter()
            .filter(|(name, ..)| kind == Kind::Tools && (is_hidden || !list.contains_key(name)));
        let items: Vec<&str> = list
            .values()
            .filter(|_| !is_hidden)
            .map(|entry| entry.json.as_str())
            .chain(own.map(|(.., json)| json.as_str()))
            .collect();

        let start = params
            .text("cursor")
            .map_or(Some(0), |cursor| cursor.parse::<usize>().ok());
        let start = start
            .ok_or_else(|| message::invalid_params("`cursor` is not one of ours"))?
            .min(items.len());
        let end = items
            .len()
            .min(start.saturating_add(self.options.settings.page_size.max(1)));
        let mut result = format!(r#"{{"{}":[{}]"#, kind.key(), items[start..end].join(","));
        if end < items.len() {
            result += &format!(r#","nextCursor":"{end}""#);
        }
        if caller.era == Era::Modern {
            let is_whole = self
                .upstreams()
                .iter()
                .all(|upstream| upstream.catalog().is_some());
            result += &format!(
                r#","ttlMs":{}"#,
                if is_whole {
                    index.ttl_ms.unwrap_or(DEFAULT_TTL_MS).min(DEFAULT_TTL_MS)
                } else {
                    0
                }
            );
        }
        Ok(result + "}")
    }

    async fn call_tool(self: &Arc<Self>, caller: &Caller, params: &Fields<'_>) -> Outcome {
        let name = params.text("name").unwrap_or_default();
        let own = self.own_tools.iter().find(|(own, ..)| *own == name);
        match own.filter(|_| {
            self.options.hides_upstream_tools
                || !self.index().list(Kind::Tools).contains_key(&*name)
        }) {
            Some((_, set, _)) => self.options.toolsets[*set].call(self, caller, params).await,
            None => {
                self.forward(caller, Kind::Tools, "tools/call", params)
                    .await
            }
        }
    }

    /// Calls an upstream's tool, or gets its prompt, by the name that clients see.
    pub async fn forward(
        &self,
        caller: &Caller,
        kind: Kind,
        method: &str,
        params: &Fields<'_>,
    ) -> Outcome {
        let name = params
            .text("name")
            .ok_or_else(|| message::invalid_params("`name` is missing"))?;
        let (upstream, original) = self.route(kind, &name).await?;
        let mut params = params.clone();
        params.set("name", quote(&original));
        params.remove("task");
        self.relay(caller, &upstream, method, &params).await
    }

    async fn route(&self, kind: Kind, name: &str) -> Result<(Arc<Upstream>, String), String> {
        let look = || {
            self.index()
                .list(kind)
                .get(name)
                .map(|entry| (entry.upstream.clone(), entry.original.clone()))
        };
        if let Some(found) = look() {
            return Ok(found);
        }
        // Its server may still be starting, or know more than the cache did.
        let upstreams = self.upstreams();
        let longest = upstreams
            .iter()
            .map(|upstream| upstream.lead(&self.options))
            .filter(|lead| name.starts_with(lead))
            .max_by_key(String::len);
        let owners: Vec<_> = upstreams
            .iter()
            .filter(|upstream| Some(upstream.lead(&self.options)) == longest)
            .collect();
        if let [owner] = owners[..] {
            owner
                .peer()
                .await
                .map_err(|error| message::internal_error(&error))?;
        } else {
            Box::pin(join_all(owners.iter().map(|owner| owner.settle()))).await;
        }
        look().ok_or_else(|| {
            let (index, what) = (self.index(), kind.key().trim_end_matches('s'));
            let suggestion =
                crate::error::nearest(name, index.list(kind).keys().map(String::as_str));
            message::invalid_params(&format!(
                "Unknown {what}: {name}{}",
                suggestion.map_or(String::new(), |near| format!(". Did you mean {near}?"))
            ))
        })
    }

    /// The server that has `uri` or, as a tool may link to a resource that no list shows, those that might.
    pub(super) async fn owners_of(&self, uri: &str) -> Vec<(Arc<Upstream>, String)> {
        let look = || {
            let aliased = || {
                names::unalias(uri)
                    .and_then(|(server, own)| Some((self.upstream(server)?, own.to_owned())))
            };
            self.index()
                .resource(uri)
                .map(|(upstream, own)| (upstream.clone(), own.to_owned()))
                .or_else(aliased)
        };
        if look().is_none() {
            self.settled_index().await;
        }
        let mut able = self.upstreams();
        able.retain(|upstream| {
            upstream
                .catalog()
                .is_some_and(|catalog| !catalog.greeting.capabilities["resources"].is_null())
        });
        let is_alone = able.len() == 1;
        let guesses = able
            .into_iter()
            .filter(|upstream| is_alone || upstream.running().is_some())
            .map(|upstream| (upstream, uri.to_owned()));
        look().map_or_else(|| guesses.collect(), |found| vec![found])
    }

    async fn read(&self, caller: &Caller, uri: &str, params: &Fields<'_>) -> Outcome {
        let code = if caller.era == Era::Modern {
            ErrorCode::INVALID_PARAMS
        } else {
            ErrorCode::RESOURCE_NOT_FOUND
        };
        let mut outcome = Err(message::error_with_data(
            code,
            "Resource not found",
            json!({"uri": uri}),
        ));
        for (upstream, own) in self.owners_of(uri).await {
            let mut params = params.clone();
            params.set("uri", quote(&own));
            outcome = self
                .relay(caller, &upstream, "resources/read", &params)
                .await;
            if let Ok(result) = &outcome {
                return if own == uri {
                    outcome
                } else {
                    Ok(with_aliases(result, upstream.name()))
                };
            }
        }
        outcome
    }

    async fn complete(&self, caller: &Caller, params: &Fields<'_>) -> Outcome {
        let mut reference = params.object("ref");
        let (key, found) = match (reference.text("name"), reference.text("uri")) {
            (_, Some(uri)) => ("uri", self.owners_of(&uri).await.into_iter().next()),
            (name, None) => (
                "name",
                Some(self.route(Kind::Prompts, &name.unwrap_or_default()).await?),
            ),
        };
        let completes = |(upstream, _): &(Arc<Upstream>, String)| {
            upstream
                .catalog()
                .is_some_and(|catalog| !catalog.greeting.capabilities["completions"].is_null())
        };
        let Some((upstream, own)) = found.filter(completes) else {
            return Ok(r#"{"completion":{"values":[]}}"#.into());
        };
        reference.set(key, quote(&own));
        let mut params = params.clone();
        params.set("ref", reference.to_json());
        self.relay(caller, &upstream, "completion/complete", &params)
            .await
    }
}

fn with_aliases(result: &str, server: &str) -> String {
    let original = Fields::parse(result).unwrap_or_default();
    let aliased = |mut content: Fields| {
        content.set(
            "uri",
            quote(&names::alias(
                server,
                &content.text("uri").unwrap_or_default(),
            )),
        );
        content.to_json()
    };
    let contents: Vec<String> = original
        .items("contents")
        .into_iter()
        .filter_map(Fields::parse)
        .map(aliased)
        .collect();
    let mut out = original.clone();
    if !contents.is_empty() {
        out.set("contents", format!("[{}]", contents.join(",")));
    }
    out.to_json()
}

/// Adds what every modern result must have. One that depended on the client's input is never cacheable.
fn modernize(text: String, method: &str, params: &Fields) -> String {
    let Some(mut result) = Fields::parse(&text) else {
        return text;
    };
    result.set_default("resultType", r#""complete""#);
    if (method.ends_with("/list") || ["resources/read", "server/discover"].contains(&method))
        && result.raw("resultType") == Some(r#""complete""#)
    {
        if params.raw("inputResponses").is_some() {
            result.set("ttlMs", "0")
        } else {
            result.set_default("ttlMs", "0")
        }
        result.set("cacheScope", r#""private""#);
    }
    result.to_json()
}
