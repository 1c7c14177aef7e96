//! Answering a request: from the index, by one of our own tools, or by the upstream that it belongs to.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use rmcp::model::ErrorCode;
use serde_json::json;

use super::{
    Caller, Gateway, Index, Role, Upstream, gaps, instructions, mirror, names, relay, subscriptions,
};
use crate::mcp::message::{Fields, Outcome, RpcError, quote};
use crate::mcp::peer::Kind;
use crate::mcp::protocol::*;

const DEFAULT_TTL_MS: u64 = 60_000;
/// How long the greeting waits for the instructions of servers that have never been started. Claude
/// Code gives up on `server/discover` after three seconds.
const GREETING_WAIT: Duration = Duration::from_secs(2);

/// A tool or a prompt, as its own server knows it.
struct Target {
    upstream: Arc<Upstream>,
    name: String,
    needs_task: bool,
}

impl Gateway {
    pub async fn dispatch(
        self: &Arc<Self>,
        caller: &Caller,
        method: &str,
        params: &Fields<'_>,
    ) -> Outcome {
        let is_merging = self.options.role == Role::Merging;
        if is_merging && method != "initialize" && method != "ping" {
            self.activate(&caller.capabilities);
        }
        let result = match method {
            _ if !is_merging => mirror::answer(self, caller, method, params).await?,
            "tools/call" => self.call_tool(caller, params).await?,
            // The others are boxed, so that a call does not pay for their size.
            _ => Box::pin(self.answer(caller, method, params)).await?,
        };
        Ok(match caller.era {
            Era::Modern => modernize(result, method, params),
            Era::Legacy => result,
        })
    }

    pub(super) async fn answer(
        &self,
        caller: &Caller,
        method: &str,
        params: &Fields<'_>,
    ) -> Outcome {
        let uri = params
            .text("uri")
            .ok_or_else(|| RpcError::invalid_params("`uri` is missing"));
        let owner = caller.session.owner;
        match (method, caller.era) {
            ("prompts/get", _) => self.forward(caller, Kind::Prompts, method, params).await,
            ("resources/read", _) => self.read(caller, &uri?, params).await,
            ("completion/complete", _) => self.complete(caller, params).await,
            ("tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel", _) => {
                relay::about_task(self, caller, method, params).await
            }
            ("tasks/list", Era::Legacy) => Ok(self.list_tasks(caller).await),
            ("initialize", Era::Legacy) => Ok(self.initialize(caller, params).await),
            ("ping", Era::Legacy) => Ok("{}".into()),
            ("logging/setLevel", Era::Legacy) => {
                let level = params.text("level").and_then(|name| LogLevel::parse(&name));
                let level =
                    level.ok_or_else(|| RpcError::invalid_params("`level` is not a log level"))?;
                caller.session.set_log_level(level);
                Ok("{}".into())
            }
            ("resources/subscribe", Era::Legacy) => {
                subscriptions::subscribe(self, caller, owner, &uri?).await
            }
            ("resources/unsubscribe", Era::Legacy) => {
                subscriptions::unsubscribe(self, owner, Some(&uri?));
                Ok("{}".into())
            }
            ("server/discover", Era::Modern) => {
                let meta = json!({SERVER_KEY: self.info()});
                let result =
                    json!({"supportedVersions": [MODERN], "_meta": meta, "ttlMs": DEFAULT_TTL_MS});
                Ok(self.greeting(caller, result).await)
            }
            ("server/discover", Era::Legacy) => Err(super::session::missing_meta()),
            ("subscriptions/listen", Era::Modern) => {
                subscriptions::listen(self, caller, params).await
            }
            _ => match Kind::ALL.into_iter().find(|kind| kind.method() == method) {
                Some(kind) => self.list(caller, kind, params).await,
                None => Err(RpcError::method_not_found(method)),
            },
        }
    }

    fn info(&self) -> serde_json::Value {
        json!({"name": self.options.name, "version": env!("CARGO_PKG_VERSION"), "instance": self.identity})
    }

    /// Upstreams come and go, so we declare whatever any of them might bring.
    async fn greeting(&self, caller: &Caller, mut result: serde_json::Value) -> String {
        let mut capabilities = json!({
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true},
            "completions": {},
            "logging": {},
        });
        match caller.era {
            Era::Legacy => {
                capabilities["tasks"] =
                    json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}})
            }
            Era::Modern => {
                capabilities["extensions"] = json!({"io.modelcontextprotocol/tasks": {}})
            }
        }
        result["capabilities"] = capabilities;
        self.settle(GREETING_WAIT.min(gaps::list_wait(self, caller)))
            .await;
        if let Some(text) = instructions::of(self) {
            result["instructions"] = text.into();
        }
        result.to_string()
    }

    async fn initialize(&self, caller: &Caller, params: &Fields<'_>) -> String {
        self.activate(caller.session.take_greeting(params));
        let asked = params
            .text("protocolVersion")
            .filter(|version| is_legacy_version(version));
        let version = asked.as_deref().unwrap_or(NEWEST_LEGACY.as_str());
        let greeting = self
            .greeting(
                caller,
                json!({"protocolVersion": version, "serverInfo": self.info()}),
            )
            .await;
        // Until it has this answer, the client must get no notification and no request.
        self.listeners.add_session(&caller.session);
        greeting
    }

    async fn list(&self, caller: &Caller, kind: Kind, params: &Fields<'_>) -> Outcome {
        let mut items: Vec<&str> = Vec::new();
        let mut notice = None;
        let index = if kind == Kind::Tools && self.options.hides_upstream_tools {
            Arc::new(Index::default())
        } else {
            let index = self.settled_index(caller).await;
            self.has_listed.store(true, Ordering::Relaxed);
            notice = gaps::notice_tool(self);
            index
        };
        let list = index.list(kind);
        items.extend(list.values().map(|entry| entry.json.as_str()));
        if kind == Kind::Tools {
            let unshadowed = self
                .own_tools
                .iter()
                .filter(|tool| !list.contains_key(&tool.name));
            items.extend(unshadowed.map(|tool| tool.json.as_str()));
            items.extend(notice.as_deref());
        }

        let start = match params.text("cursor").map(|cursor| cursor.parse::<usize>()) {
            None => 0,
            Some(Ok(start)) => start.min(items.len()),
            Some(Err(_)) => return Err(RpcError::invalid_params("`cursor` is not one of ours")),
        };
        let end = items
            .len()
            .min(start.saturating_add(self.options.settings.page_size.max(1)));
        let mut result = format!(r#"{{"{}":[{}]"#, kind.key(), items[start..end].join(","));
        if end < items.len() {
            result += &format!(r#","nextCursor":"{end}""#);
        }
        if caller.era == Era::Modern {
            let ttl_ms = match notice {
                Some(_) => 0,
                None => index.ttl_ms.unwrap_or(DEFAULT_TTL_MS).min(DEFAULT_TTL_MS),
            };
            result += &format!(r#","ttlMs":{ttl_ms}"#);
        }
        Ok(result + "}")
    }

    /// Only the caller's own tasks, each as its server describes it now.
    async fn list_tasks(&self, caller: &Caller) -> String {
        let mut tasks = Vec::new();
        for id in self.tasks.ids_of(caller.session.owner) {
            let mut params = Fields::default();
            params.set("taskId", quote(&id));
            tasks.extend(relay::about_task(self, caller, "tasks/get", &params).await);
        }
        format!(r#"{{"tasks":[{}]}}"#, tasks.join(","))
    }

    async fn call_tool(self: &Arc<Self>, caller: &Caller, params: &Fields<'_>) -> Outcome {
        let name = params.text("name").unwrap_or_default();
        if let Some(own) = self.own_tools.iter().find(|own| own.name == name)
            && (self.options.hides_upstream_tools
                || !self.index().list(Kind::Tools).contains_key(&*name))
        {
            return self.options.toolsets[own.toolset]
                .call(self, caller, params)
                .await;
        }
        if name == gaps::NOTICE_TOOL {
            return Ok(Box::pin(gaps::wait_and_report(self)).await);
        }
        self.forward(caller, Kind::Tools, "tools/call", params)
            .await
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
            .ok_or_else(|| RpcError::invalid_params("`name` is missing"))?;
        let target = match self.look_up(kind, &name) {
            Some(target) => target,
            None => Box::pin(self.search_for(caller, kind, &name)).await?,
        };
        let mut params = params.clone();
        params.set("name", quote(&target.name));
        if target.needs_task && params.raw("task").is_none() {
            return Box::pin(relay::as_task(self, caller, &target.upstream, params)).await;
        }
        relay::relay(self, caller, &target.upstream, method, params).await
    }

    fn look_up(&self, kind: Kind, name: &str) -> Option<Target> {
        let index = self.index();
        let entry = match index.list(kind).get(name) {
            Some(entry) => entry,
            None if kind == Kind::Tools => index.tool_for_app(name)?,
            None => return None,
        };
        Some(Target {
            upstream: entry.upstream.clone(),
            name: entry.original.clone(),
            needs_task: entry.needs_task,
        })
    }

    /// For a name that the index lacks. Its server may still be starting, or know more than the cache did.
    async fn search_for(
        &self,
        caller: &Caller,
        kind: Kind,
        name: &str,
    ) -> Result<Target, RpcError> {
        let mut owners = self.upstreams();
        owners.retain(|upstream| name.starts_with(&upstream.lead(&self.options)));
        let longest = owners
            .iter()
            .map(|upstream| upstream.lead(&self.options).len())
            .max();
        owners.retain(|upstream| Some(upstream.lead(&self.options).len()) == longest);
        if let [owner] = &owners[..] {
            owner.backend.verify().await?;
        } else {
            let all_listed = join_all(owners.iter().map(|owner| owner.backend.verify()));
            let _ = tokio::time::timeout(gaps::list_wait(self, caller), all_listed).await;
        }
        if let Some(target) = self.look_up(kind, name) {
            return Ok(target);
        }
        let mut message = format!("Unknown {}: {name}", kind.key().trim_end_matches('s'));
        let index = self.index();
        if let Some(near) = crate::error::nearest(name, index.list(kind).keys().map(String::as_str))
        {
            message += &format!(". Did you mean {near}?");
        }
        Err(RpcError::invalid_params(&message))
    }

    /// The server that is known to have `uri`, and its own URI for it.
    fn owner_of(&self, uri: &str) -> Option<(Arc<Upstream>, String)> {
        if let Some((upstream, own)) = self.index().resource(uri) {
            return Some((upstream.clone(), own));
        }
        let (server, own) = names::unalias(uri)?;
        Some((self.upstream(server)?, own))
    }

    /// The server that has `uri` or, as a tool may link to a resource that no list shows, those that might.
    pub(super) async fn owners_of(
        &self,
        caller: &Caller,
        uri: &str,
    ) -> Vec<(Arc<Upstream>, String)> {
        if self.owner_of(uri).is_none() {
            self.settled_index(caller).await;
        }
        if let Some(owner) = self.owner_of(uri) {
            return vec![owner];
        }
        let mut guesses = self.upstreams();
        guesses.retain(|upstream| upstream.offers("resources"));
        if guesses.len() > 1 {
            guesses.retain(|upstream| upstream.backend.status() == super::Status::Running);
        }
        guesses
            .into_iter()
            .map(|upstream| (upstream, uri.to_owned()))
            .collect()
    }

    async fn read(&self, caller: &Caller, uri: &str, params: &Fields<'_>) -> Outcome {
        let code = match caller.era {
            Era::Modern => ErrorCode::INVALID_PARAMS,
            Era::Legacy => ErrorCode::RESOURCE_NOT_FOUND,
        };
        let mut failure = RpcError::with_data(code, "Resource not found", json!({"uri": uri}));
        for (upstream, own) in self.owners_of(caller, uri).await {
            let mut params = params.clone();
            params.set("uri", quote(&own));
            match relay::relay(self, caller, &upstream, "resources/read", params).await {
                Ok(result) if own == uri => return Ok(result),
                Ok(result) => return Ok(with_aliases(&result, upstream.name())),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn complete(&self, caller: &Caller, params: &Fields<'_>) -> Outcome {
        let mut reference = params.object("ref");
        let (key, found) = if let Some(uri) = reference.text("uri") {
            ("uri", self.owners_of(caller, &uri).await.into_iter().next())
        } else {
            let name = reference.text("name").unwrap_or_default();
            let target = match self.look_up(Kind::Prompts, &name) {
                Some(target) => target,
                None => self.search_for(caller, Kind::Prompts, &name).await?,
            };
            ("name", Some((target.upstream, target.name)))
        };
        let Some((upstream, own)) = found.filter(|(upstream, _)| upstream.offers("completions"))
        else {
            return Ok(r#"{"completion":{"values":[]}}"#.into());
        };
        reference.set(key, quote(&own));
        let mut forwarded = params.clone();
        forwarded.set("ref", reference.to_json());
        relay::relay(self, caller, &upstream, "completion/complete", forwarded).await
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
