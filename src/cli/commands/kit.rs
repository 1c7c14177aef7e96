use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cli::apply::Apply;
use crate::cli::{App, Exit, gather};
use crate::error::advise;
use crate::source::{Basis, kit, stored};
use crate::store::Access;
use crate::sync;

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
    Export {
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
    },
}

pub fn run(app: &App, Args { action }: Args) -> Result<Exit> {
    match action {
        Action::List => list(app)?,
        Action::Info { kit } => info(app, &kit)?,
        Action::Load { kit } => {
            let (kit, world) = (kit::read(&app.resolver()?, &kit)?, app.world()?);
            let (confirm, bound) = (
                kit.resolution.basis == Basis::Cloned,
                gather::bind(app, kit.resolution, &Default::default())?,
            );
            let summary = format!("kit load {}", kit.name);
            return Apply {
                confirm,
                ..Apply::new(app, &summary)
            }
            .run(app, |txn, force| {
                Ok(sync::kit::load(world, txn, &kit.name, &bound, force)?.1)
            });
        }
        Action::Unload { kit } => {
            return Apply::new(app, &format!("kit unload {kit}"))
                .run(app, |txn, _| sync::kit::unload(&app.store, txn, &kit));
        }
        Action::Export {
            servers,
            name,
            description,
            output,
        } => {
            let found = servers
                .iter()
                .map(|name| Ok(stored::get(&app.store, name, &app.context)?.servers))
                .collect::<Result<Vec<_>>>()?;
            let members = if servers.is_empty() {
                app.listing()?.servers
            } else {
                found.concat()
            };
            let stem = output
                .as_ref()
                .and_then(|path| Some(path.file_stem()?.to_str()?.to_owned()));
            let text = format!(
                "{:#}\n",
                kit::export(
                    &name
                        .or(stem)
                        .or(servers.first().cloned())
                        .unwrap_or("servers".into()),
                    &description,
                    &members
                )
            );
            match output.map(|path| app.context.project.join(app.context.expand_home(&path))) {
                Some(path) if path.exists() && !app.options.force => {
                    return Err(advise(
                        format!("`{}` exists already", app.context.show(&path)),
                        "Replace it with `--force`",
                    ));
                }
                Some(path) => {
                    app.change("kit export", |txn| {
                        txn.write(&path, Some(text.clone()), Access::Shared)
                    })?;
                    app.ui.result(&format!("  + {}", app.context.show(&path)));
                }
                None => app.ui.print(text.trim_end()),
            }
        }
    }
    Ok(Exit::Done)
}

fn list(app: &App) -> Result<()> {
    let (loaded, resolver) = (app.store.kits()?.loaded, app.resolver()?);
    let names: indexmap::IndexSet<String> = kit::available(&app.context)?
        .into_keys()
        .chain(loaded.keys().cloned())
        .collect();
    let mut rows = Vec::new();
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
        rows.push((loaded.contains_key(&name), name, servers, description));
    }
    if app.ui.json {
        let item = |(loaded, name, servers, description): &(bool, String, Vec<String>, String)| json!({"name": name, "loaded": loaded, "servers": servers, "description": description});
        app.ui
            .print_json(&json!({"kits": rows.iter().map(item).collect::<Value>()}));
    } else if rows.is_empty() {
        app.ui
            .say("There is no kit. Make one with `mcpsmgr kit export`");
    } else {
        let rows = rows
            .into_iter()
            .map(|(loaded, name, servers, description)| {
                vec![
                    name,
                    if loaded { "yes" } else { "no" }.into(),
                    servers.join(","),
                    description,
                ]
            });
        app.ui.table(
            &["KIT", "LOADED", "SERVERS", "DESCRIPTION"],
            &rows.collect::<Vec<_>>(),
        );
    }
    Ok(())
}

fn info(app: &App, name: &str) -> Result<()> {
    let (description, servers) = match kit::read(&app.resolver()?, name) {
        Ok(kit) => (kit.description, kit.resolution.servers),
        Err(_) if app.store.kits()?.loaded.contains_key(name) => (
            String::new(),
            stored::get(&app.store, name, &app.context)?.servers,
        ),
        Err(error) => return Err(error),
    };
    if app.ui.json {
        app.ui
            .print_json(&kit::export(name, &description, &servers));
    } else {
        app.ui.print(format!("{name}  {description}").trim_end());
        servers.iter().for_each(|server| {
            app.ui.print(&format!(
                "  {}: {}",
                server.name,
                gather::summary(&server.variants.default)
            ))
        });
    }
    Ok(())
}
