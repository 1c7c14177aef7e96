//! This program as an MCP client: a private gateway over the servers that a command is about.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail};
use futures_util::future::try_join_all;
use serde_json::Value;

use super::App;
use crate::edit::Map;
use crate::error::{advise, unknown};
use crate::gateway::tools::text_of;
use crate::gateway::{Audience, Caller, Gateway, Options, Selection, Toolset};
use crate::mcp::launch::{KEPT_OUTSIDE, ResolvedLaunch};
use crate::mcp::message::Fields;
use crate::mcp::oauth::INTERACTIVE_VARIABLE;
use crate::mcp::peer::Kind;
use crate::model::identity;

pub struct Client {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
}

/// On a thread of its own, so that connections are served while a prompt blocks.
pub fn background_runtime() -> Result<tokio::runtime::Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(handle)
}

impl Client {
    /// Needs a runtime. With `no_prefix`, for one server, names are exactly the server's own.
    pub fn connect(
        app: &App,
        selection: Selection,
        no_prefix: bool,
        toolsets: Vec<Box<dyn Toolset>>,
    ) -> Result<Self> {
        if let Some([name]) = selection.only.as_deref()
            && let Some(server) = app.layers()?.find(name, selection.view)?
        {
            server.ensure_accepted()?;
            server.ensure_on(None)?;
        }
        let mut context = app.context.clone();
        if let Some(quarantine) = &mut context.quarantine {
            // The user has typed these commands here.
            Arc::make_mut(quarantine)
                .trusted
                .extend(selection.extra.iter().map(|server| server.name.to_string()));
            mention_servers_kept_outside(app, &selection)?;
        }
        let mut settings = app.store.settings()?.serve;
        if app.ui.interactive {
            context
                .variables
                .entry(INTERACTIVE_VARIABLE.into())
                .or_insert("terminal".into());
        }
        settings.page_size = usize::MAX;
        if no_prefix {
            settings.max_name_length = usize::MAX;
        }

        let gateway = Gateway::new(
            context,
            app.store.clone(),
            Options {
                no_prefix,
                toolsets,
                ..Options::new(Audience::Command, selection, settings)
            },
        )?;
        Ok(Self::over(app, gateway))
    }

    /// Needs a runtime. Progress and log messages are printed.
    pub fn over(app: &App, gateway: Arc<Gateway>) -> Self {
        gateway.activate("{}");
        let (caller, mut inbox) = Caller::local(&gateway);
        let ui = app.ui;
        tokio::spawn(async move {
            while let Some(line) = inbox.recv().await {
                let message: Value = serde_json::from_str(&line).unwrap_or_default();
                message["params"]["message"]
                    .as_str()
                    .or(message["params"]["data"].as_str())
                    .inspect(|text| ui.say(text));
            }
        });
        Self {
            gateway,
            caller: Caller {
                progress_token: Some("1".into()),
                ..caller
            },
        }
    }

    /// Starts the servers, so that their lists are as they are now, and not as the cache has them.
    pub async fn ready(self) -> Result<Self> {
        let upstreams = self.gateway.upstreams();
        try_join_all(upstreams.iter().map(|upstream| upstream.backend.verify())).await?;
        Ok(self)
    }

    /// The result as the server wrote it.
    pub async fn request(&self, method: &str, mut params: Value) -> Result<String> {
        params["_meta"] = serde_json::json!({"progressToken": 1});
        let text = params.to_string();
        let outcome = self
            .gateway
            .dispatch(
                &self.caller,
                method,
                &Fields::parse(&text).unwrap_or_default(),
            )
            .await;
        outcome.map_err(|error| anyhow!("{error}"))
    }

    pub async fn list(&self, kind: Kind) -> Result<Vec<Value>> {
        let mut page: Value =
            serde_json::from_str(&self.request(kind.method(), Map::new().into()).await?)?;
        Ok(serde_json::from_value(page[kind.key()].take())?)
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Result<Value> {
        let (items, index) = (self.list(kind).await?, self.gateway.index());
        let is_spelt_so = |(shown, entry): &(&String, &crate::gateway::Entry)| {
            entry.original == name && shown.len() == name.len()
        };
        let shown = index
            .list(kind)
            .iter()
            .find(is_spelt_so)
            .map_or(name, |(shown, _)| shown);
        let names = items.iter().filter_map(|item| item[kind.id_key()].as_str());
        let missing = || {
            unknown(
                format!("there is no {} `{name}`", kind.key().trim_end_matches('s')),
                name,
                names.clone(),
                "List them with `mcpsmgr tools SERVER`, or in `browse`",
            )
        };
        items
            .iter()
            .find(|item| item[kind.id_key()] == shown)
            .cloned()
            .ok_or_else(missing)
    }

    /// Calls a tool, prints its result, and tells whether it was an error.
    pub async fn call(&self, app: &App, tool: &str, words: &[String]) -> Result<bool> {
        let tool = self.find(Kind::Tools, tool).await?;
        let params = serde_json::json!({"name": tool["name"], "arguments": arguments(&tool["inputSchema"], words)?});
        if app.options.dry_run {
            app.ui.print_json(&params);
            return Ok(false);
        }
        let result = self.request("tools/call", params).await?;
        let (text, is_error) = text_of(&result);
        match (app.ui.json, is_error) {
            (true, _) => app.ui.print_data(&result),
            (false, false) => app.ui.print_data(&text),
            (false, true) => app.ui.error(&anyhow!(text)),
        }
        Ok(is_error)
    }
}

/// Names the servers that start in an empty folder, and could have loaded code from the project.
fn mention_servers_kept_outside(app: &App, selection: &Selection) -> Result<()> {
    let layers = app.layers()?;
    let mut names = Vec::new();
    for name in layers.names(selection.view)? {
        if selection
            .only
            .as_ref()
            .is_none_or(|only| only.iter().any(|wanted| *wanted == *name))
            && let Ok(Some(server)) = layers.find(&name, selection.view)
            && server
                .definition
                .launch()
                .as_local()
                .is_some_and(identity::depends_on_directory)
            && ResolvedLaunch::resolve(&server, None, &app.context)
                .is_ok_and(|launch| launch.stand_in_root.is_some())
        {
            names.push(format!("`{name}`"));
        }
    }
    if !names.is_empty() {
        app.ui
            .note(&format!("{}: {KEPT_OUTSIDE}", names.join(", ")));
    }
    Ok(())
}

/// `key=value` words, typed by the schema, or JSON objects.
pub fn arguments(schema: &Value, words: &[String]) -> Result<Map> {
    let mut arguments = Map::new();
    for word in words {
        if word.trim_start().starts_with('{') {
            arguments.extend(
                serde_json::from_str::<Map>(word).context("the arguments are not a JSON object")?,
            );
            continue;
        }
        let (key, text) = word.split_once('=').ok_or_else(|| {
            advise(
                format!("`{word}` is not an argument"),
                "Write `key=value`, or one JSON object",
            )
        })?;
        arguments.insert(
            key.to_owned(),
            typed(&schema["properties"][key], text).with_context(|| format!("in `{key}`"))?,
        );
    }
    Ok(arguments)
}

fn typed(schema: &Value, text: &str) -> Result<Value> {
    let alternatives = ["anyOf", "oneOf"]
        .iter()
        .flat_map(|key| schema[key].as_array())
        .flatten()
        .chain([schema]);
    let kinds = alternatives.flat_map(|schema| {
        schema["type"]
            .as_array()
            .map_or(vec![&schema["type"]], |kinds| kinds.iter().collect())
    });
    let kinds: Vec<&str> = kinds.filter_map(Value::as_str).collect();
    let fits = |value: &Value| {
        let names: &[&str] = match value {
            Value::Number(number) if number.is_f64() => &["number"],
            Value::Number(_) => &["number", "integer"],
            Value::Bool(_) => &["boolean"],
            Value::Array(_) => &["array"],
            Value::Object(_) => &["object"],
            Value::Null => &["null"],
            Value::String(_) => &[],
        };
        kinds.is_empty() || names.iter().any(|name| kinds.contains(name))
    };
    match serde_json::from_str::<Value>(text).ok().filter(fits) {
        Some(value) => Ok(value),
        None if kinds.is_empty() || kinds.contains(&"string") => Ok(text.into()),
        None if kinds.contains(&"array") && !text.starts_with('[') => text
            .split(',')
            .map(|item| typed(&schema["items"], item))
            .collect(),
        None => bail!("expected {}", kinds.join(" or ")),
    }
}

/// The first line of each item's description, under its name.
pub fn print_list(app: &App, kind: Kind, items: &[Value]) {
    if app.ui.json {
        return app.ui.print_json(&serde_json::json!({kind.key(): items}));
    }
    let text = |item: &Value, key: &str| item[key].as_str().unwrap_or_default().to_owned();
    let row = |item: &Value| {
        vec![
            text(item, kind.id_key()),
            crate::gateway::first_sentence(&text(item, "description"), 90),
        ]
    };
    app.ui.table(
        &[&kind.id_key().to_uppercase(), "DESCRIPTION"],
        &items.iter().map(row).collect::<Vec<_>>(),
    );
}
