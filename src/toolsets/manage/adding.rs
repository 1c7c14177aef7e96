//! Adding a server for a model. What a model writes is text, and reaches none of the user's secrets.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Manage, change};
use crate::agent;
use crate::context::Context;
use crate::error::advise;
use crate::gateway::tools::arguments;
use crate::gateway::{Caller, Gateway};
use crate::mcp::message::Fields;
use crate::mcp::protocol::Era;
use crate::model::template::BUILTINS;
use crate::model::{ServerName, template};
use crate::net;
use crate::ops::{self, Amendments};
use crate::project::View;
use crate::source::bind::{Binder, Bound};
use crate::source::{self, Resolution, Source};

const SAMPLING_METHOD: &str = "sampling/createMessage";
const SAMPLING_KEY: &str = "configuration";

/// A launch as a model spells it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct SpelledLaunch {
    command: Option<String>,
    args: Vec<String>,
    #[serde(alias = "uri")]
    url: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AddServer {
    #[serde(alias = "server_name")]
    name: Option<String>,
    source: Option<String>,
    #[serde(flatten)]
    launch: SpelledLaunch,
    env: IndexMap<String, String>,
    prefix: Option<String>,
    notes: Option<String>,
    enable: Option<bool>,
}

#[derive(Deserialize)]
struct SmartConfigure {
    #[serde(flatten)]
    server: AddServer,
    allow_add: Option<bool>,
}

impl Manage {
    pub(super) async fn add_server(
        &self,
        gateway: &Arc<Gateway>,
        request: AddServer,
    ) -> Result<Value> {
        let found = self.resolve(gateway, &request).await?;
        add(gateway, found, &request).await
    }

    /// Tries the resolver first, and asks the client's model only when that finds nothing.
    pub(super) async fn smart_configure(
        &self,
        gateway: &Arc<Gateway>,
        caller: &Caller,
        params: &Fields<'_>,
    ) -> Result<Value> {
        let SmartConfigure {
            server: request,
            allow_add,
        } = arguments(params)?;
        let source = request.source.as_deref().context("`source` is missing")?;
        let found = match self.resolve(gateway, &request).await {
            Ok(found) => found,
            Err(error) if !caller.can_answer(SAMPLING_METHOD, "{}") => return Err(error),
            Err(_) => {
                let question = question_about(source);
                let answer = if caller.era == Era::Legacy {
                    let asked = caller.ask(SAMPLING_METHOD, &question.to_string()).await;
                    asked.map_err(|error| anyhow!("{error}"))?
                } else if let Some(answer) = params.object("inputResponses").raw(SAMPLING_KEY) {
                    answer.to_owned()
                } else {
                    let requests =
                        json!({SAMPLING_KEY: {"method": SAMPLING_METHOD, "params": question}});
                    return Ok(json!({"resultType": "input_required", "inputRequests": requests}));
                };
                let name = request
                    .name
                    .clone()
                    .or(ServerName::nearest(source).map(|name| name.to_string()));
                by_hand(name.as_deref(), &launch_in(&answer)?, &request.env)?
            }
        };
        if allow_add == Some(false) {
            return Ok(json!({"servers": found.servers, "inputs": found.inputs}));
        }
        add(gateway, found, &request).await
    }

    async fn resolve(&self, gateway: &Arc<Gateway>, request: &AddServer) -> Result<Resolution> {
        let mut launch = request.launch.clone();
        if launch.command.is_none() && launch.url.is_none() {
            launch.command = request.source.clone().filter(|source| source.contains(' '));
        }
        if launch.command.is_some() || launch.url.is_some() {
            return by_hand(request.name.as_deref(), &launch, &request.env);
        }
        let typed = request
            .source
            .clone()
            .context("give `source`, or `name` with `command` or `url`")?;
        let source = Source::parse(&typed, &gateway.context)?;
        ensure!(
            !source.is_file(),
            "a file on this machine may hold secrets, so only the user can add from one"
        );
        let resolved = self.with_resolver(gateway, move |resolver| {
            net::block_on(resolver.resolve(&source, &typed))
        });
        let mut found = resolved.await?.remove(0);
        if let (Some(name), [server]) = (&request.name, &mut found.servers[..]) {
            *server = server.clone().renamed(name.parse()?);
        }
        Ok(found)
    }
}

fn by_hand(
    name: Option<&str>,
    launch: &SpelledLaunch,
    env: &IndexMap<String, String>,
) -> Result<Resolution> {
    let entry =
        json!({"command": launch.command, "args": launch.args, "url": launch.url, "env": env});
    let launch = agent::decode(&crate::edit::to_map(&entry), None)?.launch;
    // A reference would read the gateway's own variables.
    let launch = launch.map_strings(|_, text| template::escape(text));
    source::by_hand(name.context("`name` is missing")?.parse()?, launch)
}

fn question_about(source: &str) -> Value {
    let prompt = format!(
        r#"How is the MCP server at {source} started? Answer with JSON alone: {{"command": "...", "args": [...]}} or {{"url": "..."}}"#
    );
    json!({"messages": [{"role": "user", "content": {"type": "text", "text": prompt}}], "maxTokens": 500})
}

/// The launch in a model's answer, which may have words around it.
fn launch_in(answer: &str) -> Result<SpelledLaunch> {
    let answer: Value = serde_json::from_str(answer)?;
    let text = answer["content"]["text"].as_str().unwrap_or_default();
    let object = text
        .find('{')
        .zip(text.rfind('}'))
        .and_then(|(start, end)| text.get(start..=end));
    object
        .and_then(|object| serde_json::from_str(object).ok())
        .context("the model did not answer with a configuration")
}

/// Gives the inputs their values, with none of the gateway's variables and no stored secret in reach.
pub fn bind(
    gateway: &Gateway,
    resolution: Resolution,
    given: &IndexMap<String, String>,
) -> Result<Bound> {
    let context = Context {
        variables: Default::default(),
        ..gateway.context.clone()
    };
    let binder = Binder {
        context: &context,
        given,
        earlier: &[],
        secrets: &IndexMap::new(),
        keep_missing: false,
    };
    // The binder's own advice is about flags, which a tool call has none of.
    binder.bind(resolution, None).map_err(|error| {
        advise(
            format!("{error:#}"),
            "Give each missing value in this tool's `env`, or have the user run `mcpsmgr install`",
        )
    })
}

/// Fails if a server would get a value that did not come with it.
pub fn ensure_self_contained(bound: &Bound) -> Result<()> {
    for (server, own_values) in bound.resolution.servers.iter().zip(&bound.secrets) {
        let name = &server.name;
        for reference in server.variants.references()?.keys() {
            ensure!(
                own_values.contains_key(reference)
                    || BUILTINS.contains(&reference.as_str())
                    || reference == "HOME",
                "`{name}` would read `{reference}` from the gateway's environment; give its value in `env`"
            );
        }
        ensure!(
            agent::launched_server(server.launch()).is_none(),
            "`{name}` would start another server with that server's secrets"
        );
    }
    Ok(())
}

async fn add(gateway: &Arc<Gateway>, mut found: Resolution, request: &AddServer) -> Result<Value> {
    for server in &mut found.servers {
        server.prefix = request.prefix.clone();
        server.disabled = request.enable == Some(false);
        server.description = request.notes.clone().or(server.description.take());
    }
    let bound = bind(gateway, found, &request.env)?;
    ensure_self_contained(&bound)?;
    change(gateway, "add_server", move |workspace| {
        for server in &bound.resolution.servers {
            let layers = &workspace.layers;
            let is_taken = layers.find(&server.name, View::PROJECT)?.is_some()
                || !layers.secrets.keys(&server.name)?.is_empty();
            ensure!(
                !is_taken,
                "`{}` exists already; enable it, remove it, or choose another name",
                server.name
            );
        }
        ops::add::install(
            workspace,
            std::slice::from_ref(&bound),
            &Amendments::default(),
        )
    })
    .await
}
