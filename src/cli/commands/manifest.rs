//! `mcpsmgr manifest`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use crate::cli::{App, Exit};
use crate::error::advise;
use crate::model::{Launch, ServerName};
use crate::source::{self, Source, authoring, manifest};
use crate::txn::{Access, files};

const FILE: &str = "mcpsmgr.json";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr manifest init && mcpsmgr manifest check")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Draft mcpsmgr.json from this directory's README and package files
    Init,
    /// Check a manifest, and name each field that is wrong
    Check {
        #[arg(default_value = FILE)]
        file: PathBuf,
    },
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    match args.action {
        Action::Init => init(app),
        Action::Check { file } => check(app, &app.context.resolve(&file)),
    }
}

fn init(app: &App) -> Result<Exit> {
    let directory = &app.context.directory;
    let resolver = app.resolver()?;
    let read = |file: &str| {
        resolver
            .resolve_local(&Source::Path(file.into()), file)
            .ok()?
            .into_iter()
            .next()
    };
    let (resolution, advice) = match ["README.md", "readme.md", "server.json"]
        .into_iter()
        .find_map(read)
    {
        Some(found) => (
            found.clone(),
            format!(
                "Drafted from {}; check it",
                found.evidence.unwrap_or_default()
            ),
        ),
        None => {
            let name = directory
                .file_name()
                .and_then(|name| ServerName::nearest(&name.to_string_lossy()))
                .map_or_else(|| "server".parse(), Ok)?;
            (
                source::by_hand(name.clone(), Launch::local("npx", ["-y", &name]))?,
                "No launch was found here, so the command is a guess; edit it".into(),
            )
        }
    };
    let path = directory.join(FILE);
    let text = format!("{:#}\n", authoring::draft(&resolution));
    app.write_files("manifest init", |txn| {
        if txn.read(&path)?.is_some() && !app.options.force {
            return Err(advise(
                format!("`{FILE}` exists already"),
                "Replace it with `--force`",
            ));
        }
        txn.write(&path, text.clone(), Access::Shared)
    })?;
    if app.options.dry_run || app.ui.json {
        app.ui.print(text.trim_end())
    } else {
        app.ui.result(&format!("  + {FILE}"))
    }
    app.ui.note(&advice);
    Ok(Exit::Done)
}

fn check(app: &App, path: &std::path::Path) -> Result<Exit> {
    let path = if path.is_dir() {
        &path.join(FILE)
    } else {
        path
    };
    let shown = app.context.show(path);
    let text = files::read_text(path)?.ok_or_else(|| {
        advise(
            format!("there is no `{shown}`"),
            "Draft one with `mcpsmgr manifest init`",
        )
    })?;
    let found =
        manifest::resolve(&text, app.agents()?).with_context(|| format!("`{shown}` is invalid"))?;
    let problems: Vec<String> = found
        .warnings
        .into_iter()
        .chain(authoring::lint(&text)?)
        .collect();
    let servers: Vec<&str> = found.servers.iter().map(|server| &*server.name).collect();
    if app.ui.json {
        app.ui
            .print_json(&json!({"servers": servers, "problems": problems}));
    } else if problems.is_empty() {
        app.ui.result(&format!(
            "`{shown}` is valid and defines {}",
            servers.join(", ")
        ));
    }
    problems.iter().for_each(|problem| app.ui.warn(problem));
    Ok(Exit::unless(!problems.is_empty()))
}
