//! The management tools of `serve --manage`. Adding a server runs code, so they exist only when asked for.

mod adding;
mod health;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::Agents;
use crate::deploy::{Action, Destination};
use crate::gateway::tools::{arguments, reply, tool, tool_names};
use crate::gateway::{Caller, Gateway, Toolset};
use crate::mcp::message::{Fields, Outcome};
use crate::model::credentials::Mask;
use crate::net;
use crate::ops::edit::Choice;
use crate::ops::switch::Switch;
use crate::ops::{self, Job, Mode, Workspace};
use crate::project::{Layer, Layers, View};
use crate::source::kit::{self, Kit};
use crate::source::{Basis, Resolver};

const PREFIX: &str = "mcpsmgr_";

/// Each tool's name, description and parameters.
const TOOLS: [(&str, &str, &str); 13] = [
    (
        "add_server",
        "Add a server by `source` (a known name, owner/repo, npm:pkg, a URL), or by `name` with `command` or `url`. `env` gives its values.",
        "source?:string name?:string command?:string args?:strings url?:string env?:object prefix?:string",
    ),
    (
        "smart_configure",
        "Work out how to run `source`, asking you if need be, and add it.",
        "source:string server_name?:string env?:object allow_add?:boolean",
    ),
    ("remove_server", "Delete a stored server.", "name:string"),
    ("enable_server", "Switch a server on.", "name:string"),
    ("disable_server", "Switch a server off.", "name:string"),
    (
        "search_servers",
        "Search public directories for servers.",
        "query:string limit?:integer",
    ),
    (
        "check",
        "Test each server, and act on those that do not answer.",
        "action?:report|remount|unmount|disable timeout?:number",
    ),
    (
        "analyze_servers",
        "Suggest improvements to the set of servers.",
        "",
    ),
    ("reload_config", "Read the store again.", ""),
    (
        "list_kits",
        "List the kits, which are named groups of servers.",
        "",
    ),
    ("kit_info", "Show a kit's servers.", "name:string"),
    ("load_kit", "Add a kit's servers.", "name:string"),
    (
        "unload_kit",
        "Remove the servers that only this kit wants.",
        "name:string",
    ),
];

pub struct Manage;

#[derive(Deserialize)]
struct Named {
    #[serde(alias = "server_name")]
    name: String,
}

#[derive(Deserialize)]
struct Search {
    query: String,
    limit: Option<usize>,
}

#[async_trait]
impl Toolset for Manage {
    fn tools(&self) -> Vec<Value> {
        TOOLS
            .iter()
            .map(|(name, description, parameters)| {
                tool(&format!("{PREFIX}{name}"), description, parameters)
            })
            .collect()
    }

    async fn call(&self, gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Outcome {
        let known = Layers::load(&gateway.context)
            .map(|layers| layers.values_to_mask())
            .unwrap_or_default();
        match self.run(gateway, caller, params).await {
            Ok(question) if question.get("inputRequests").is_some() => Ok(question.to_string()),
            outcome => reply(outcome.map(|report| Mask::new(&known).data(&report).to_string())),
        }
    }
}

impl Manage {
    async fn run(
        &self,
        gateway: &Arc<Gateway>,
        caller: &Caller,
        params: &Fields<'_>,
    ) -> Result<Value> {
        let full_name = params.text("name").unwrap_or_default();
        let tool = full_name.trim_start_matches(PREFIX);
        match tool {
            "add_server" => self.add_server(gateway, arguments(params)?).await,
            "smart_configure" => self.smart_configure(gateway, caller, params).await,
            "remove_server" => {
                let Named { name } = arguments(params)?;
                change(gateway, tool, move |workspace| {
                    ops::uninstall::uninstall(workspace, std::slice::from_ref(&name))
                })
                .await
            }
            "enable_server" | "disable_server" => {
                let Named { name } = arguments(params)?;
                switch(gateway, tool, &name, tool == "enable_server").await
            }
            "search_servers" => {
                let Search { query, limit } = arguments(params)?;
                let search = move |resolver: Resolver| {
                    net::block_on(async { Ok(resolver.search(&query).await) })
                };
                let mut hits = self.with_resolver(gateway, search).await?.hits;
                hits.truncate(limit.unwrap_or(10));
                Ok(json!(hits))
            }
            "check" => health::check(gateway, arguments(params)?).await,
            "analyze_servers" => Ok(health::analyze(gateway, caller).await),
            "reload_config" => Ok(json!({"changed": crate::gateway::reload_afresh(gateway)?})),
            "list_kits" => list_kits(gateway),
            "kit_info" => {
                let kit = self.read_kit(gateway, arguments(params)?).await?;
                Ok(kit::export(
                    &kit.name,
                    &kit.description,
                    &kit.resolution.servers,
                ))
            }
            "load_kit" => {
                let kit = self.read_kit(gateway, arguments(params)?).await?;
                // The user's own kits may use the user's variables; one that came with a project may not.
                let is_users_own = kit.resolution.basis == Basis::Own;
                let bound = adding::bind(gateway, kit.resolution, &IndexMap::new())?;
                if !is_users_own {
                    adding::ensure_self_contained(&bound)?;
                }
                change(gateway, tool, move |workspace| {
                    ops::kit::load(workspace, &kit.name, &bound)
                })
                .await
            }
            "unload_kit" => {
                let Named { name } = arguments(params)?;
                change(gateway, tool, move |workspace| {
                    ops::kit::unload(workspace, &name)
                })
                .await
            }
            _ => bail!("there is no tool `{full_name}`"),
        }
    }

    async fn read_kit(&self, gateway: &Arc<Gateway>, Named { name }: Named) -> Result<Kit> {
        ensure!(
            kit::available(&gateway.context)?.contains_key(&name),
            "there is no kit `{name}`"
        );
        self.with_resolver(gateway, move |resolver| kit::read(&resolver, &name))
            .await
    }

    /// Runs `work` off the gateway's own thread, which has calls to relay meanwhile.
    async fn with_resolver<T: Send + 'static>(
        &self,
        gateway: &Arc<Gateway>,
        work: impl FnOnce(Resolver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let gateway = gateway.clone();

        tokio::task::spawn_blocking(move || {
            work(Resolver {
                context: &gateway.context,
                agents: &Agents::load(&gateway.store)?,
            })
        })
        .await?
    }
}

fn list_kits(gateway: &Gateway) -> Result<Value> {
    let loaded = gateway.store.kits()?.loaded;
    let mut names: IndexSet<String> = kit::available(&gateway.context)?.into_keys().collect();
    names.extend(loaded.keys().cloned());
    Ok(names
        .iter()
        .map(|name| json!({"name": name, "loaded": loaded.contains_key(name)}))
        .collect())
}

async fn switch(gateway: &Arc<Gateway>, tool: &str, name: &str, is_on: bool) -> Result<Value> {
    let name = name.to_owned();
    change(gateway, tool, move |workspace| {
        // A model does not speak for the team.
        let is_teams = workspace.layers.get(&name, View::PROJECT)?.layer == Layer::TEAM;
        let choice = if is_teams {
            Choice::Local
        } else {
            Choice::InEffect
        };
        let request = Switch {
            names: vec![name.clone()],
            is_on,
            agents: Vec::new(),
            choice,
        };
        ops::switch::switch(workspace, &request)
    })
    .await
}

/// Commits an operation, and returns once the servers that it touched can be called.
async fn change(
    gateway: &Arc<Gateway>,
    tool: &str,
    operation: impl Fn(&mut Workspace) -> Result<()> + Send + 'static,
) -> Result<Value> {
    let job = Job {
        summary: format!("{PREFIX}{tool}"),
        ..Job::default()
    };
    let shared = gateway.clone();
    // It may wait for the store's lock, and the gateway's own thread has calls to relay meanwhile.
    let committing = tokio::task::spawn_blocking(move || {
        let agents = Agents::load(&shared.store)?;
        let outcome = ops::run(&shared.context, &agents, &job, Mode::Commit, |workspace| {
            operation(workspace)
        })?;
        anyhow::Ok(outcome.report)
    });
    let report = committing.await??;
    if let Some((change, reason)) = report.blocked().next() {
        bail!("`{}` was left as it is: {reason}", change.server);
    }
    let mut touched: IndexMap<&str, &Action> = IndexMap::new();
    for change in report
        .changes
        .iter()
        .filter(|change| matches!(change.destination, Destination::Layer(_)))
    {
        touched.entry(&change.server).or_insert(&change.action);
    }
    let added = touched
        .iter()
        .filter(|(_, action)| ***action == Action::Add);
    gateway
        .registry
        .also_serve(added.map(|(name, _)| name.to_string()));
    crate::gateway::reload(gateway)?;

    let mut changes = Vec::new();
    for (name, action) in touched {
        let error = match gateway.upstream(name) {
            Some(upstream) => upstream
                .backend
                .verify()
                .await
                .err()
                .map(|error| error.to_string()),
            None => None,
        };
        let index = gateway.index();
        changes.push(json!({"server": name, "action": action.name(), "tools": tool_names(&index, name), "error": error}));
    }
    let written = report.changes.iter().filter(|change| {
        change.action.writes() && matches!(change.destination, Destination::Agent { .. })
    });
    let files: IndexSet<_> = written.map(|change| &change.path).collect();
    Ok(json!({"changes": changes, "agentFiles": files, "notes": report.notes}))
}
