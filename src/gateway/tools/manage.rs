//! The management tools of `serve --manage`. Adding a server runs code, so they exist only when asked for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use futures_util::future::join_all;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::inspect::tool_names;
use super::{arguments, reply, tool};
use crate::agent::{self, Agents, BUILTINS};
use crate::context::Context;
use crate::gateway::{Caller, Gateway, Toolset, Upstream};
use crate::mcp::message::{self, Fields, Outcome};
use crate::mcp::peer::Kind;
use crate::mcp::protocol::Era;
use crate::net;
use crate::server::{credentials, template};
use crate::source::bind::{Binder, Bound};
use crate::source::{self, Resolution, Resolver, Source, kit};
use crate::store::{Secrets, Transaction};
use crate::sync::{self, Force, Plan, World};

const SAMPLING_KEY: &str = "configuration";
const MANY_TOOLS: usize = 40;

pub struct Manage {
    pub offline: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Request {
    #[serde(alias = "server_name")]
    name: Option<String>,
    source: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    #[serde(alias = "uri")]
    url: Option<String>,
    env: IndexMap<String, String>,
    prefix: Option<String>,
    notes: Option<String>,
    enable: Option<bool>,
    allow_add: Option<bool>,
    query: String,
    limit: Option<usize>,
    action: Option<String>,
    timeout: Option<f64>,
}

#[async_trait]
impl Toolset for Manage {
    fn tools(&self) -> Vec<Value> {
        let add = "source?:string name?:string command?:string args?:strings url?:string env?:object prefix?:string";
        [
            ("add_server", "Add a server by `source` (a known name, owner/repo, npm:pkg, a URL), or by `name` with `command` or `url`. `env` gives its values.", add),
            ("smart_configure", "Work out how to run `source`, asking you if need be, and add it.", "source:string server_name?:string env?:object allow_add?:boolean"),
            ("remove_server", "Delete a stored server.", "name:string"),
            ("enable_server", "Switch a server on.", "name:string"),
            ("disable_server", "Switch a server off.", "name:string"),
            ("search_servers", "Search public directories for servers.", "query:string limit?:integer"),
            ("check", "Test each server, and act on those that do not answer.", "action?:report|remount|unmount|disable timeout?:number"),
            ("analyze_servers", "Suggest improvements to the set of servers.", ""),
            ("reload_config", "Read the store again.", ""),
            ("list_kits", "List the kits, which are named groups of servers.", ""),
            ("kit_info", "Show a kit's servers.", "name:string"),
            ("load_kit", "Add a kit's servers.", "name:string"),
            ("unload_kit", "Remove the servers that only this kit wants.", "name:string"),
        ]
        .map(|(name, description, parameters)| tool(&format!("mcpsmgr_{name}"), description, parameters))
        .into()
    }

    async fn call(&self, gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Outcome {
        let name = params.text("name").unwrap_or_default();
        let run = async {
            self.run(
                gateway,
                caller,
                params,
                name.trim_start_matches("mcpsmgr_"),
                arguments(params)?,
            )
            .await
        };
        let known = gateway
            .store
            .secrets()
            .map(|secrets| secrets.values())
            .unwrap_or_default();
        match run.await {
            Ok(question) if question.get("inputRequests").is_some() => Ok(question.to_string()),
            outcome => reply(outcome.map(|report| credentials::mask(&report, &known).to_string())),
        }
    }
}

impl Manage {
    async fn run(
        &self,
        gateway: &Arc<Gateway>,
        caller: &Caller,
        params: &Fields<'_>,
        tool: &str,
        request: Request,
    ) -> Result<Value> {
        let name = || request.name.clone().context("`name` is missing");
        match tool {
            "add_server" => {
                add(
                    gateway,
                    self.resolve(gateway, request.clone()).await?,
                    &request,
                )
                .await
            }
            "smart_configure" => self.configure(gateway, caller, params, request).await,
            "remove_server" => {
                change(gateway, tool, |world, txn| {
                    sync::unstock(world.store, txn, &name()?)
                })
                .await
            }
            "enable_server" | "disable_server" => {
                let switch = |world: World, txn: &mut Transaction| {
                    sync::set_enabled(world.store, txn, &name()?, tool == "enable_server")
                };
                change(gateway, tool, |world, txn| {
                    Ok(Plan {
                        changes: vec![switch(world, txn)?],
                        ..Plan::default()
                    })
                })
                .await
            }
            "search_servers" => {
                let found = self
                    .with_resolver(gateway, move |resolver| {
                        net::block_on(async { Ok(resolver.search(&request.query).await) })
                    })
                    .await?;
                Ok(json!(
                    found
                        .hits
                        .iter()
                        .take(request.limit.unwrap_or(10))
                        .collect::<Vec<_>>()
                ))
            }
            "check" => {
                check(
                    gateway,
                    request.action.as_deref().unwrap_or("report"),
                    request.timeout.unwrap_or(10.0),
                )
                .await
            }
            "analyze_servers" => Ok(analyze(gateway).await),
            "reload_config" => Ok(json!({"changed": gateway.reload()?})),
            "list_kits" => {
                let (loaded, mut names) = (
                    gateway.store.kits()?.loaded,
                    kit::available(&gateway.context)?,
                );
                names.extend(loaded.keys().map(|name| (name.clone(), Default::default())));
                Ok(names
                    .keys()
                    .map(|name| json!({"name": name, "loaded": loaded.contains_key(name)}))
                    .collect())
            }
            "unload_kit" => {
                change(gateway, tool, |world, txn| {
                    sync::kit::unload(world.store, txn, &name()?)
                })
                .await
            }
            _ => {
                let name = name()?;
                ensure!(
                    kit::available(&gateway.context)?.contains_key(&name),
                    "there is no kit `{name}`"
                );
                let kit = self
                    .with_resolver(gateway, move |resolver| kit::read(&resolver, &name))
                    .await?;
                if tool == "kit_info" {
                    return Ok(kit::export(
                        &kit.name,
                        &kit.description,
                        &kit.resolution.servers,
                    ));
                }
                // The user's own kits may use the user's variables; one that came with a project may not.
                let is_users = kit.resolution.basis == source::Basis::Own;
                let bound = bind(gateway, kit.resolution, &IndexMap::new(), is_users)?;
                change(gateway, tool, |world, txn| {
                    Ok(sync::kit::load(world, txn, &kit.name, &bound, &Force::None)?.1)
                })
                .await
            }
        }
    }

    /// Off the gateway's own thread, which has calls to relay meanwhile.
    async fn with_resolver<T: Send + 'static>(
        &self,
        gateway: &Arc<Gateway>,
        work: impl FnOnce(Resolver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (gateway, offline) = (gateway.clone(), self.offline);
        tokio::task::spawn_blocking(move || {
            work(Resolver {
                context: &gateway.context,
                agents: &Agents::load(&gateway.store)?,
                offline,
            })
        })
        .await?
    }

    async fn resolve(
        &self,
        gateway: &Arc<Gateway>,
        Request {
            name,
            source,
            command,
            args,
            url,
            env,
            ..
        }: Request,
    ) -> Result<Resolution> {
        let command = command.or(source
            .clone()
            .filter(|source| source.contains(' ') && url.is_none()));
        if command.is_some() || url.is_some() {
            let entry = json!({"command": command, "args": args, "url": url, "env": env});
            // What a model writes is text: a reference would read the gateway's own variables.
            let config = agent::decode(entry.as_object().context("an object")?, None)?
                .map_strings(|_, text| template::escape(text));
            return source::by_hand(name.context("`name` is missing")?.parse()?, config);
        }
        let typed = source.context("give `source`, or `name` with `command` or `url`")?;
        let source = Source::parse(&typed, &gateway.context)?;
        ensure!(
            !matches!(source, Source::Path(_) | Source::Stdin),
            "a file on this machine may hold secrets, so only the user can add from one"
        );
        let mut found = self
            .with_resolver(gateway, move |resolver| {
                net::block_on(resolver.resolve(&source, &typed))
            })
            .await?
            .remove(0);
        if let (Some(name), [server]) = (name, &mut found.servers[..]) {
            server.origin.get_or_insert_default().name =
                Some(std::mem::replace(&mut server.name, name.parse()?));
        }
        Ok(found)
    }

    /// The resolver first, and the client's model only when that finds nothing.
    async fn configure(
        &self,
        gateway: &Arc<Gateway>,
        caller: &Caller,
        params: &Fields<'_>,
        request: Request,
    ) -> Result<Value> {
        let source = request.source.clone().context("`source` is missing")?;
        let found = match self.resolve(gateway, request.clone()).await {
            Ok(found) => found,
            Err(error) => {
                let prompt = format!(
                    r#"How is the MCP server at {source} started? Answer with JSON alone: {{"command": "...", "args": [...]}} or {{"url": "..."}}"#
                );
                let question = json!({"messages": [{"role": "user", "content": {"type": "text", "text": prompt}}], "maxTokens": 500});
                let (method, responses) =
                    ("sampling/createMessage", params.object("inputResponses"));
                let answer = match responses.raw(SAMPLING_KEY) {
                    _ if !caller.can_answer(method, "{}") => return Err(error),
                    _ if caller.era == Era::Legacy => caller
                        .ask(method, &question.to_string())
                        .await
                        .map_err(|error| anyhow!(message::error_text(&error)))?,
                    Some(answer) => answer.to_owned(),
                    None => {
                        return Ok(
                            json!({"resultType": "input_required", "inputRequests": {SAMPLING_KEY: {"method": method, "params": question}}}),
                        );
                    }
                };
                let text = serde_json::from_str::<Value>(&answer)?["content"]["text"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned();
                let object = text
                    .find('{')
                    .zip(text.rfind('}'))
                    .and_then(|(start, end)| {
                        serde_json::from_str::<Request>(text.get(start..=end)?).ok()
                    });
                let Request {
                    command, args, url, ..
                } = object.context("the model did not answer with a configuration")?;
                let name = request
                    .name
                    .clone()
                    .or(crate::server::ServerName::nearest(&source).map(|name| name.to_string()));
                self.resolve(
                    gateway,
                    Request {
                        name,
                        command,
                        args,
                        url,
                        env: request.env.clone(),
                        ..Request::default()
                    },
                )
                .await?
            }
        };
        if request.allow_add == Some(false) {
            return Ok(json!({"servers": found.servers, "inputs": found.inputs}));
        }
        add(gateway, found, &request).await
    }
}

/// Binds with none of the gateway's variables and no stored secret in reach, unless `may_refer`.
fn bind(
    gateway: &Gateway,
    resolution: Resolution,
    given: &IndexMap<String, String>,
    may_refer: bool,
) -> Result<Bound> {
    let context = Context {
        variables: Default::default(),
        ..gateway.context.clone()
    };
    let bound = Binder {
        context: &context,
        given,
        earlier: &[],
        secrets: &Secrets::default(),
        keep_missing: false,
    }
    .bind(resolution, None)?;
    for (server, own) in bound
        .resolution
        .servers
        .iter()
        .zip(&bound.secrets)
        .filter(|_| !may_refer)
    {
        if let Some(name) = server.variants.references()?.keys().find(|name| {
            !own.contains_key(*name) && !BUILTINS.contains(&name.as_str()) && *name != "HOME"
        }) {
            bail!(
                "`{}` would read `{name}` from the gateway's environment; give its value in `env`",
                server.name
            );
        }
        ensure!(
            agent::launched_server(&server.variants.default).is_none(),
            "`{}` would start another server with that server's secrets",
            server.name
        );
    }
    Ok(bound)
}

async fn add(gateway: &Arc<Gateway>, mut found: Resolution, request: &Request) -> Result<Value> {
    for server in &mut found.servers {
        (server.prefix, server.disabled) = (request.prefix.clone(), request.enable == Some(false));
        server.description = request.notes.clone().or(server.description.take());
    }
    let bound = bind(gateway, found, &request.env, false)?;
    change(gateway, "add_server", |world, txn| {
        for server in &bound.resolution.servers {
            let is_taken = world.store.find_in(txn, &server.name)?.is_some()
                || world
                    .store
                    .secrets_in(txn)?
                    .names(&server.name)
                    .next()
                    .is_some();
            ensure!(
                !is_taken,
                "`{}` exists already; enable it, remove it, or choose another name",
                server.name
            );
        }
        Ok(sync::stock(world, txn, &bound, &Force::None, false)?.1)
    })
    .await
}

/// Commits a change to the store, and returns once the servers that it touched can be called.
async fn change(
    gateway: &Arc<Gateway>,
    summary: &str,
    plan: impl Fn(World, &mut Transaction) -> Result<Plan>,
) -> Result<Value> {
    let plan = {
        let agents = Agents::load(&gateway.store)?;
        gateway.store.change(&format!("mcpsmgr_{summary}"), |txn| {
            let plan = plan(
                World {
                    context: &gateway.context,
                    store: &gateway.store,
                    agents: &agents,
                },
                txn,
            )?;
            plan.blocked().next().map_or(Ok(()), |change| {
                Err(anyhow!("a different `{}` is stored already", change.server))
            })?;
            Ok(plan)
        })?
    };
    let added = plan
        .changes
        .iter()
        .filter(|change| change.action == sync::Action::Add);
    gateway
        .state()
        .added
        .extend(added.map(|change| change.server.clone()));
    gateway.reload()?;
    let report = async |change: &sync::Change| {
        let error = match gateway.upstream(&change.server) {
            Some(upstream) => upstream.peer().await.err(),
            None => None,
        };
        json!({"server": change.server, "action": change.action, "tools": tool_names(&gateway.index(), &change.server), "error": error})
    };
    let mut changes = Vec::new();
    for change in &plan.changes {
        changes.push(report(change).await);
    }
    Ok(json!({"changes": changes, "notes": plan.notes}))
}

async fn check(gateway: &Arc<Gateway>, action: &str, seconds: f64) -> Result<Value> {
    ensure!(
        ["report", "remount", "unmount", "disable"].contains(&action),
        "`action` must be report, remount, unmount or disable"
    );
    let limit =
        Duration::try_from_secs_f64(seconds).context("`timeout` must be a number of seconds")?;
    let test = |upstream: Arc<Upstream>| async move {
        // Listing works in both eras, as `ping` does not.
        let answers = async {
            upstream
                .peer()
                .await?
                .catalog()
                .await
                .map(drop)
                .map_err(|error| error.to_string())
        };
        let outcome = tokio::time::timeout(limit, answers)
            .await
            .unwrap_or_else(|_| Err("it did not answer in time".into()));
        (upstream, outcome)
    };
    let mut report = serde_json::Map::new();
    for (upstream, outcome) in join_all(gateway.upstreams().into_iter().map(test)).await {
        let mut item = json!({"healthy": outcome.is_ok(), "error": outcome.as_ref().err()});
        if outcome.is_err() && action != "report" {
            upstream.stop();
            match action {
                "remount" => item["healthy"] = test(upstream.clone()).await.1.is_ok().into(),
                "unmount" => gateway.unmount(upstream.name()),
                _ => drop(
                    change(gateway, "check", |world, txn| {
                        sync::set_enabled(world.store, txn, upstream.name(), false)
                            .map(|_| Plan::default())
                    })
                    .await?,
                ),
            }
            item["action"] = action.into();
        }
        report.insert(upstream.name().to_owned(), item);
    }
    Ok(report.into())
}

async fn analyze(gateway: &Gateway) -> Value {
    let (index, upstreams) = (gateway.settled_index().await, gateway.upstreams());
    let identity = |upstream: &Upstream| {
        credentials::mask_config(&upstream.mount.definition.variants.default, &[]).summary()
    };
    let (mut servers, mut advice) = (Vec::new(), Vec::new());
    for upstream in &upstreams {
        let (name, tools) = (
            upstream.name(),
            index
                .list(Kind::Tools)
                .values()
                .filter(|entry| entry.upstream.name() == upstream.name()),
        );
        let (count, bytes) = tools.fold((0, 0), |(count, bytes), entry| {
            (count + 1, bytes + entry.json.len())
        });
        servers.push(json!({"name": name, "tools": count, "approximateTokens": bytes / 4}));
        advice.extend(
            upstream
                .status()
                .1
                .map(|error| format!("`{name}` fails: {error}")),
        );
        advice.extend((count > MANY_TOOLS).then(|| {
            format!("`{name}` has {count} tools; hide the unused ones with `mcpsmgr curate`")
        }));
        advice.extend(
            upstreams
                .iter()
                .find(|other| other.name() < name && identity(other) == identity(upstream))
                .map(|twin| format!("`{name}` and `{}` are the same server", twin.name())),
        );
    }
    advice.extend(
        (index.list(Kind::Tools).len() > 3 * MANY_TOOLS)
            .then(|| "`serve --mode search` would spare most of this context".to_owned()),
    );
    json!({"servers": servers, "suggestions": advice})
}
