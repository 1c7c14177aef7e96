//! The MCP Registry's API, version 0.1.

use anyhow::{Context as _, Result};
use serde_json::Value;
use url::Url;

use super::{Resolution, server_json};
use crate::context::Context;
use crate::error::advise;
use crate::net::{self, Patience};

const OFFICIAL: &str = "https://registry.modelcontextprotocol.io";
const NAME: &str = "the MCP Registry";
/// The most that the official registry gives in one page.
const PAGE_SIZE: &str = "100";
const MAX_PAGES: usize = 3;

struct Registry {
    client: reqwest::Client,
    servers: Url,
}

impl Registry {
    fn new(context: &Context) -> Result<Self> {
        let base = context
            .var("MCPSMGR_REGISTRY_URL")
            .unwrap_or(OFFICIAL)
            .trim_end_matches('/')
            .trim_end_matches("/v0.1");
        let servers = Url::parse(&format!("{base}/v0.1/servers"))
            .ok()
            .filter(|url| url.has_host());
        Ok(Self {
            client: net::client_for(&[base]).build()?,
            servers: servers.context("`MCPSMGR_REGISTRY_URL` is not a URL")?,
        })
    }

    async fn get(&self, url: &Url, patience: Patience) -> Result<Option<Value>> {
        let body = patience
            .get(&self.client, url.as_str())
            .await?
            .found(NAME, "Wait a little and try again")?;
        body.map(|body| {
            serde_json::from_str(&body).with_context(|| format!("{NAME} did not answer with JSON"))
        })
        .transpose()
    }
}

fn status(item: &Value) -> &str {
    item["_meta"]["io.modelcontextprotocol.registry/official"]["status"]
        .as_str()
        .unwrap_or("active")
}

pub async fn resolve(
    context: &Context,
    name: &str,
    version: Option<&str>,
) -> Result<Vec<Resolution>> {
    let registry = Registry::new(context)?;
    let mut url = registry.servers.clone();
    url.path_segments_mut().expect("it has a host").extend([
        name,
        "versions",
        version.unwrap_or("latest"),
    ]);
    let Some(item) = registry
        .get(&url, Patience::FULL)
        .await?
        .filter(|item| status(item) != "deleted")
    else {
        let word = name.rsplit('/').next().unwrap_or(name);
        return Err(advise(
            format!("`{name}` is not in {NAME}"),
            format!("Look for it with `mcpsmgr search {word}`"),
        ));
    };
    let data = item["server"]
        .as_object()
        .with_context(|| format!("{NAME} gave no `server`"))?;
    let mut found =
        server_json::resolve(data, context).with_context(|| format!("cannot use `{name}`"))?;
    for resolution in &mut found {
        resolution.evidence = Some(NAME.into());
        resolution
            .warnings
            .extend((status(&item) == "deprecated").then(|| format!("`{name}` is deprecated")));
    }
    Ok(found)
}

/// The `server.json` of each active server whose name holds `word`; the registry searches nothing else.
pub async fn search(context: &Context, word: &str, patience: Patience) -> Result<Vec<Value>> {
    let registry = Registry::new(context)?;
    let (mut found, mut cursor) = (Vec::new(), None::<String>);
    for _ in 0..MAX_PAGES {
        let mut url = registry.servers.clone();
        url.query_pairs_mut()
            .extend_pairs([
                ("search", word),
                ("version", "latest"),
                ("limit", PAGE_SIZE),
            ])
            .extend_pairs(cursor.iter().map(|cursor| ("cursor", cursor)));
        let page = registry
            .get(&url, patience)
            .await?
            .with_context(|| format!("{NAME} has no list of servers at that address"))?;
        found.extend(
            page["servers"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|item| status(item) == "active")
                .map(|item| item["server"].clone()),
        );
        cursor = page["metadata"]["nextCursor"]
            .as_str()
            .filter(|cursor| !cursor.is_empty())
            .map(str::to_owned);
        if cursor.is_none() {
            break;
        }
    }
    Ok(found)
}
