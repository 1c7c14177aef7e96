//! `mcpsmgr list`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::agent::{self, Target};
use crate::cli::targets::TargetArgs;
use crate::cli::ui::Matrix;
use crate::cli::{App, Exit};
use crate::deploy::{Entry, Inventory};
use crate::model::credentials::Mask;
use crate::project::{Layer, Layers, Server, View};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcpsmgr list\n  mcpsmgr list --deployed --json")]
pub struct Args {
    /// Show what the agents' files hold, hand-written entries included
    #[arg(short, long)]
    deployed: bool,
    #[command(flatten)]
    targets: TargetArgs,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    if args.deployed || args.targets.is_explicit() {
        return list_deployed(app, &args.targets);
    }
    let servers = app.catalog(&app.layers()?, View::PROJECT)?.servers;
    if app.ui.json {
        app.ui
            .print_json(&json!({"servers": servers.iter().map(server_to_json).collect::<Value>()}));
    } else if servers.is_empty() {
        app.ui
            .say("No server is stored. Add one with `mcpsmgr add <source>`");
    } else {
        print_servers(app, &servers);
    }
    Ok(Exit::Done)
}

fn source_of(server: &Server) -> String {
    Mask::default().text(&server.definition.provenance.to_string())
}

fn server_to_json(server: &Server) -> Value {
    let definition = &server.definition;
    json!({
        "name": definition.name,
        "transport": definition.launch().transport(),
        "enabled": server.is_on(None),
        "overrides": definition.variants.overrides.keys().collect::<Vec<_>>(),
        "source": source_of(server),
        "layer": server.layer, "locked": server.pin.is_some(),
    })
}

fn locked_version(server: &Server) -> String {
    let Some(pinned) = &server.pin else {
        return "no".to_owned();
    };
    let version = pinned
        .pin
        .trees
        .first()
        .and_then(|tree| tree.versions.first());
    version.map_or("tools".to_owned(), String::clone)
}

fn print_servers(app: &App, servers: &[Server]) {
    let shows_layers = servers.iter().any(|server| server.layer != Layer::Store);
    let mut header = vec!["NAME", "TRANSPORT", "OVERRIDES", "SOURCE"];
    if shows_layers {
        header.push("FROM");
    }
    let shows_pins = servers.iter().any(|server| server.pin.is_some());
    if shows_pins {
        header.push("LOCKED");
    }
    let mut rows = Vec::new();
    for server in servers {
        let state = if server.is_on(None) {
            ""
        } else {
            " (disabled)"
        };
        let mut row = vec![
            server.name().to_owned(),
            format!("{}{state}", server.definition.launch().transport().name()),
            server.definition.variants.overrides.len().to_string(),
            source_of(server),
        ];
        if shows_layers {
            row.push(server.layer.label().to_owned());
        }
        if shows_pins {
            row.push(locked_version(server));
        }
        rows.push(row);
    }
    app.ui.table(&header, &rows);
}

fn list_deployed(app: &App, args: &TargetArgs) -> Result<Exit> {
    let layers = app.layers()?;
    let mut inventory = Inventory::default();
    let mut found = Vec::new();
    let mut has_failed = false;
    for target in args
        .coverage_to_read(app)?
        .targets(&layers, app.agents()?)?
    {
        for target in Inventory::with_personal_layer(target) {
            match inventory.entries(&layers, target) {
                Ok(entries) => found.extend(entries.into_iter().map(|entry| (target, entry))),
                Err(error) => {
                    app.ui.error(&error);
                    has_failed = true;
                }
            }
        }
    }

    if app.ui.json {
        let items = found.iter().map(|(target, entry)| {
            json!({
                "name": entry.name,
                "agent": target.agent.id,
                "scope": target.scope,
                "path": entry.path,
                "transport": transport_of(&layers, *target, entry),
                "managed": entry.is_recorded,
            })
        });
        app.ui
            .print_json(&json!({"deployed": items.collect::<Value>()}));
    } else if found.is_empty() {
        app.ui.say("No server is deployed here");
    } else {
        let mut matrix = Matrix::default();
        for (target, entry) in &found {
            matrix.set(
                &entry.name,
                target.label(),
                transport_of(&layers, *target, entry).unwrap_or("?"),
            );
        }
        matrix.print(app.ui);
    }
    Ok(Exit::unless(has_failed))
}

/// The launcher always speaks stdio, but what the user wants to know is the server behind it.
fn transport_of(layers: &Layers, target: Target, entry: &Entry) -> Option<&'static str> {
    let mut config = agent::decode(&entry.fields, Some(target.agent)).ok()?;
    if let Some(name) = agent::launched_server(&config.launch)
        && let Ok(Some(server)) = layers.find(name, View::of(target.scope))
    {
        config = server
            .definition
            .variants
            .for_agent(&target.agent.id)
            .ok()?;
    }
    Some(config.launch.transport().name())
}
