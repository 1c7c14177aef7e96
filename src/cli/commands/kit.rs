//! `mcpsmgr kit`.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::json;

use crate::cli::apply::Apply;
use crate::cli::gather::{self, Earlier};
use crate::cli::{App, Exit};
use crate::error::advise;
use crate::model::Definition;
use crate::ops;
use crate::project::View;
use crate::source::{Basis, kit};
use crate::txn::Access;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpsmgr kit export playwright fetch --name web -o ~/.mcps-manager/kits/web.json
  mcpsmgr add web -a claude-code")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the kits in the store, in the project and in Magg's folders
    List,
    /// Show a kit's servers
    Info { kit: String },
    /// Store a kit's servers; it may be given by name or by path
    Load { kit: String },
    /// Delete the servers that no other kit, and not you, asked for
    Unload { kit: String },
    /// Print stored servers as a kit, without their secrets
    Export(Export),
}

#[derive(clap::Args)]
struct Export {
    /// Servers or loaded kits [default: all servers]
    #[arg(value_name = "NAME")]
    servers: Vec<String>,
    #[arg(long)]
    name: Option<String>,
    #[arg(long, default_value = "", hide_default_value = true)]
    description: String,
    /// Write it to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Serialize)]
struct KitSummary {
    name: String,
    loaded: bool,
    servers: Vec<String>,
    description: String,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    match &args.action {
        Action::List => list(app),
        Action::Info { kit } => info(app, kit),
        Action::Load { kit } => load(app, kit),
        Action::Unload { kit } => Apply::new(app, format!("kit unload {kit}"))
            .run(|workspace| ops::kit::unload(workspace, kit)),
        Action::Export(args) => export(app, args),
    }
}

fn load(app: &App, typed: &str) -> Result<Exit> {
    let kit::Kit {
        name,
        path,
        mut resolution,
        ..
    } = kit::read(&app.resolver()?, typed)?;
    gather::distrust_if_in_project(app, &path, &mut resolution);
    let came_with_project = resolution.basis == Basis::Cloned;
    let earlier = Earlier::find(&app.layers()?, View::STORE, &resolution)?;
    let bound = gather::bind(app, resolution, &earlier, &IndexMap::new())?;
    Apply::new(app, format!("kit load {name}"))
        .asking_first(came_with_project)
        .run(|workspace| ops::kit::load(workspace, &name, &bound))
}

fn definitions_of(app: &App, typed: &[String]) -> Result<Vec<Definition>> {
    let layers = app.layers()?;
    let servers = match typed {
        [] => app.catalog(&layers, View::PROJECT)?.servers,
        _ => layers.select_all(typed, View::PROJECT)?,
    };
    Ok(servers
        .into_iter()
        .map(|server| server.definition)
        .collect())
}

fn export(app: &App, args: &Export) -> Result<Exit> {
    let stem = args
        .output
        .as_ref()
        .and_then(|path| path.file_stem()?.to_str());
    let name = args
        .name
        .as_deref()
        .or(stem)
        .or(args.servers.first().map(String::as_str))
        .unwrap_or("servers");
    let servers = definitions_of(app, &args.servers)?;
    for plugin in servers.iter().filter(|server| server.is_plugin()) {
        app.ui.warn(&format!(
            "`{}` is a plugin, whose code a kit cannot carry, and is left out",
            plugin.name
        ));
    }
    let exit = Exit::unless(!args.servers.is_empty() && servers.iter().any(Definition::is_plugin));
    let kit = kit::export(name, &args.description, &servers);
    let Some(output) = &args.output else {
        app.ui.print(&format!("{kit:#}"));
        return Ok(exit);
    };
    let path = app.context.resolve(output);
    let shown = app.context.show(&path);
    if path.exists() && !app.options.force {
        return Err(advise(
            format!("`{shown}` exists already"),
            "Replace it with `--force`",
        ));
    }
    app.write_files("kit export", |txn| {
        txn.write(&path, format!("{kit:#}\n"), Access::Shared)
    })?;
    if app.ui.json {
        app.ui
            .print_json(&json!({"path": path, "dryRun": app.options.dry_run}));
    }
    app.ui.result(&format!("  + {shown}"));
    Ok(exit)
}

/// Every kit that has a file or is loaded. One whose file cannot be read is reported, and hides no other.
fn summaries(app: &App) -> Result<Vec<KitSummary>> {
    let loaded = app.store.kits()?.loaded;
    let resolver = app.resolver()?;
    let mut names: IndexSet<String> = kit::available(&app.context)?.into_keys().collect();
    names.extend(loaded.keys().cloned());
    let mut kits = Vec::new();
    for name in names {
        let (servers, description) = match (kit::read(&resolver, &name), loaded.get(&name)) {
            (Ok(kit), _) => (
                kit.resolution
                    .servers
                    .iter()
                    .map(|server| server.name.to_string())
                    .collect(),
                kit.description,
            ),
            (Err(_), Some(members)) => (members.clone(), String::new()),
            (Err(error), None) => {
                app.ui.warn(&format!("{error:#}"));
                continue;
            }
        };
        kits.push(KitSummary {
            loaded: loaded.contains_key(&name),
            name,
            servers,
            description,
        });
    }
    Ok(kits)
}

fn list(app: &App) -> Result<Exit> {
    let kits = summaries(app)?;
    if app.ui.json {
        app.ui.print_json(&json!({"kits": kits}));
    } else if kits.is_empty() {
        app.ui
            .say("There is no kit. Make one with `mcpsmgr kit export`");
    } else {
        let mut rows = Vec::new();
        for kit in kits {
            let loaded = if kit.loaded { "yes" } else { "no" };
            rows.push(vec![
                kit.name,
                loaded.into(),
                kit.servers.join(","),
                kit.description,
            ]);
        }
        app.ui
            .table(&["KIT", "LOADED", "SERVERS", "DESCRIPTION"], &rows);
    }
    Ok(Exit::Done)
}

fn info(app: &App, name: &str) -> Result<Exit> {
    let (description, servers) = match kit::read(&app.resolver()?, name) {
        Ok(kit) => (kit.description, kit.resolution.servers),
        Err(_) if app.store.kits()?.loaded.contains_key(name) => {
            (String::new(), definitions_of(app, &[name.to_owned()])?)
        }
        Err(error) => return Err(error),
    };
    if app.ui.json {
        app.ui
            .print_json(&kit::export(name, &description, &servers));
        return Ok(Exit::Done);
    }
    app.ui.print(format!("{name}  {description}").trim_end());
    for server in &servers {
        app.ui.print(&format!(
            "  {}: {}",
            server.name,
            gather::summary(server.launch())
        ));
    }
    Ok(Exit::Done)
}
