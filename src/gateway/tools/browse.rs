//! Tools for finding and reaching other tools.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use super::{arguments, reply, text_result, tool};
use crate::gateway::instructions::first_sentence;
use crate::gateway::{Caller, Gateway, Toolset, with_notice};
use crate::mcp::message::{self, Fields, Outcome, quote};
use crate::mcp::peer::Kind;

const MAX_PAGE: usize = 1000;

/// `catalog` and `echo`.
pub struct Basics;
/// `proxy`, which reaches every tool under one name, and so past an agent's rules for single tools.
pub struct Proxy;
/// What `--mode search` lists in place of every upstream's tools.
pub struct Search;

fn catalog_tool() -> Value {
    tool(
        "catalog",
        "List the servers and what each is for, or one server's tools.",
        "server?:string",
    )
}

#[async_trait]
impl Toolset for Basics {
    fn tools(&self) -> Vec<Value> {
        vec![
            catalog_tool(),
            tool(
                "echo",
                "Return the message, to test the connection.",
                "message:string",
            ),
        ]
    }

    async fn call(&self, gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Outcome {
        let given = params.object("arguments");
        if params.text("name").as_deref() == Some("echo") {
            let message = given.text("message").or(given.text("text"));
            return reply(message.map(String::from).context("`message` is missing"));
        }
        let text = catalog(gateway, caller, given.text("server").as_deref()).await;
        Ok(with_notice(gateway, reply(text)?))
    }
}

#[async_trait]
impl Toolset for Proxy {
    fn tools(&self) -> Vec<Value> {
        vec![tool(
            "proxy",
            "List, describe or call any tool, resource or prompt, even one newer than your list. `path` is its name or URI.",
            "action:list|info|call type:tool|resource|prompt path?:string args?:object limit?:integer offset?:integer filter_server?:string",
        )]
    }

    async fn call(&self, gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Outcome {
        proxy(gateway, caller, params)
            .await
            .unwrap_or_else(|error| reply(Err(error)))
    }
}

#[async_trait]
impl Toolset for Search {
    fn tools(&self) -> Vec<Value> {
        vec![
            tool(
                "search_tools",
                "Find tools by keywords: give the server, the action and the object, and retry with other words if none fits. Returns input schemas.",
                "query:string limit?:integer",
            ),
            tool(
                "call_tool",
                "Call a tool that search_tools found.",
                "name:string arguments?:object",
            ),
            catalog_tool(),
        ]
    }

    fn instructions(&self) -> Option<String> {
        Some(
            "Tools are not listed: find them with search_tools, then run them with call_tool."
                .into(),
        )
    }

    async fn call(&self, gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Outcome {
        #[derive(Deserialize)]
        struct Query {
            query: String,
            limit: Option<usize>,
        }
        let given = params.object("arguments");
        match params.text("name").as_deref() {
            Some("call_tool") => {
                pass(
                    gateway,
                    caller,
                    params,
                    Kind::Tools,
                    &given.text("name").unwrap_or_default(),
                    given.raw("arguments"),
                )
                .await
            }
            Some("search_tools") => {
                let index = gateway.settled_index(caller).await;
                let found = arguments(params).map(|Query { query, limit }| {
                    let found = index.search(&query, limit.unwrap_or(5).clamp(1, 50));
                    let tools: Vec<&str> = found.iter().map(|entry| entry.json.as_str()).collect();
                    format!("[{}]", tools.join(","))
                });
                Ok(with_notice(gateway, reply(found)?))
            }
            _ => Basics.call(gateway, caller, params).await,
        }
    }
}

async fn catalog(gateway: &Gateway, caller: &Caller, server: Option<&str>) -> Result<String> {
    let index = gateway.settled_index(caller).await;
    let tools_of = |name: &str| {
        index
            .list(Kind::Tools)
            .iter()
            .filter(|(_, entry)| entry.upstream.name() == name)
            .collect::<Vec<_>>()
    };
    let Some(server) = server else {
        let line = |upstream: &Arc<crate::gateway::Upstream>| {
            format!(
                "{} ({} tools): {}",
                upstream.name(),
                tools_of(upstream.name()).len(),
                upstream.purpose()
            )
        };
        return Ok(gateway
            .upstreams()
            .iter()
            .map(line)
            .collect::<Vec<_>>()
            .join("\n"));
    };
    let upstream = gateway
        .upstream(server)
        .with_context(|| format!("no server `{server}` is mounted"))?;
    let summary = |json: &str| {
        first_sentence(
            &Fields::parse(json)
                .unwrap_or_default()
                .text("description")
                .unwrap_or_default(),
            160,
        )
    };
    let lines = tools_of(server)
        .into_iter()
        .map(|(name, entry)| format!("{name}: {}", summary(&entry.json)));
    Ok(upstream
        .catalog()
        .and_then(|catalog| catalog.greeting.instructions.clone())
        .into_iter()
        .chain(lines)
        .collect::<Vec<_>>()
        .join("\n"))
}

/// Makes the inner request with the outer one's `_meta` and input, so that progress and questions flow through.
async fn pass(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    outer: &Fields<'_>,
    kind: Kind,
    path: &str,
    given: Option<&str>,
) -> Outcome {
    // Models often send an object as a string of JSON.
    let unquoted = given
        .and_then(|given| serde_json::from_str::<String>(given).ok())
        .filter(|text| Fields::parse(text).is_some());
    let mut params = outer.clone();
    params.remove("name");
    params.set(kind.id_key(), quote(path));
    params.set(
        "arguments",
        unquoted.map(message::one_line).unwrap_or(
            given
                .filter(|given| *given != "null")
                .unwrap_or("{}")
                .to_owned(),
        ),
    );
    let method = ["tools/call", "prompts/get", "resources/read"][kind as usize];
    if kind == Kind::Tools
        && ["proxy", "call_tool"].contains(&path)
        && !gateway.index().list(kind).contains_key(path)
    {
        return Ok(text_result("it cannot call itself", true));
    }
    match Box::pin(gateway.dispatch(caller, method, &params)).await {
        Ok(result) if kind == Kind::Tools || result.contains("\"input_required\"") => Ok(result),
        Ok(result) => Ok(text_result(&result, false)),
        Err(error) => Ok(text_result(&error.to_string(), true)),
    }
}

async fn proxy(gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Result<Outcome> {
    #[derive(Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Action {
        List,
        Info,
        Call,
    }
    #[derive(Deserialize)]
    struct Request {
        action: Action,
        #[serde(rename = "type")]
        kind: String,
        path: Option<String>,
        limit: Option<usize>,
        offset: Option<usize>,
        #[serde(alias = "server")]
        filter_server: Option<String>,
    }
    let Request {
        action,
        kind,
        path,
        limit,
        offset,
        filter_server,
    } = arguments(params)?;
    let kinds: &[Kind] = match kind.as_str() {
        "tool" => &[Kind::Tools],
        "prompt" => &[Kind::Prompts],
        "resource" => &[Kind::Resources, Kind::Templates],
        _ => anyhow::bail!("`type` must be tool, resource or prompt"),
    };
    let path = || path.as_deref().context("`path` is missing");
    if let Action::Call = action {
        return Ok(pass(
            gateway,
            caller,
            params,
            kinds[0],
            path()?,
            params.object("arguments").raw("args"),
        )
        .await);
    }
    let index = gateway.settled_index(caller).await;
    let mut all = kinds.iter().flat_map(|kind| index.list(*kind));
    if let Action::Info = action {
        let path = path()?;
        return Ok(reply(
            all.find(|(name, _)| *name == path)
                .map(|(_, entry)| entry.json.clone())
                .with_context(|| format!("there is no {kind} `{path}`")),
        ));
    }
    let is_wanted = |name: &str, server: &str| {
        filter_server.as_deref().is_none_or(|wanted| {
            wanted == server || (wanted.ends_with('_') && name.starts_with(wanted))
        })
    };
    let items: Vec<&str> = all
        .filter(|(name, entry)| is_wanted(name, entry.upstream.name()))
        .map(|(_, entry)| entry.json.as_str())
        .collect();
    let offset = offset.unwrap_or(0);
    let page: Vec<&str> = items
        .iter()
        .copied()
        .skip(offset)
        .take(limit.unwrap_or(100).clamp(1, MAX_PAGE))
        .collect();
    Ok(reply(Ok(format!(
        r#"{{"total":{},"offset":{offset},"items":[{}]}}"#,
        items.len(),
        page.join(",")
    ))))
}
