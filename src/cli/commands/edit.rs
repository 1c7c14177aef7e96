//! `mcpsmgr edit`.

use std::io::IsTerminal;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::agent::Scope;
use crate::cli::apply::Apply;
use crate::cli::source_args::{SecrecyArgs, assignment, env_file_path, from_project_root, header};
use crate::cli::targets::LayerArgs;
use crate::cli::{App, Exit};
use crate::error::advise;
use crate::model::{ServerName, Share};
use crate::ops::draft::{self, Draft, Edited};
use crate::ops::edit;
use crate::ops::lock::LockRequest;
use crate::ops::{Amendments, ArgsChange};
use crate::project::{Server, View};
use crate::txn;

#[derive(clap::Args)]
#[command(
    after_help = "Without a flag that changes something, it opens $VISUAL or $EDITOR.

Examples:
  mcpsmgr edit playwright -- --headless
  mcpsmgr edit db --local --env DB_NAME=scratch
  mcpsmgr edit github --name work"
)]
pub struct Args {
    #[arg(value_name = "NAME")]
    server: String,
    /// Rename it; its secrets and entries follow
    #[arg(long = "name", value_name = "NEW")]
    new_name: Option<String>,
    /// Set a variable; repeatable
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// Read variables from this file at each launch; `--env-file=` stops that
    #[arg(long, value_name = "FILE")]
    env_file: Option<String>,
    /// Set a header; repeatable
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// Take a variable or a header out; repeatable
    #[arg(long, value_name = "NAME")]
    unset: Vec<String>,
    /// Which sessions may use one process of it, once it is locked
    #[arg(long, value_enum)]
    share: Option<Share>,
    #[command(flatten)]
    secrecy: SecrecyArgs,
    #[command(flatten)]
    layer: LayerArgs,
    /// The arguments that follow the package or script, in place of those that you gave before
    #[arg(last = true, value_name = "ARGS")]
    args: Vec<String>,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let app = &app.for_server(&args.server)?;
    let new_name: Option<ServerName> = args.new_name.as_deref().map(str::parse).transpose()?;
    let scope = if args.layer.choice() == edit::Choice::Store {
        Scope::Global
    } else {
        Scope::Project
    };
    let mut amendments = Amendments {
        env: args.env.clone(),
        headers: args.headers.clone(),
        env_file: args
            .env_file
            .as_deref()
            .map(|path| env_file_path(app, path, scope)),
        unset: args.unset.clone(),
        share: args.share,
        secrecy: args.secrecy.settle(&mut [])?,
        ..Amendments::default()
    };
    if !args.args.is_empty() {
        amendments.args = Some(ArgsChange::Replace(from_project_root(app, &args.args)));
    }
    let renaming = new_name
        .as_ref()
        .map(|name| format!(" --name {name}"))
        .unwrap_or_default();
    let apply = Apply::new(
        app,
        format!("edit {}{renaming}{}", args.server, args.layer.flag()),
    )
    .locking(LockRequest {
        names: vec![args.new_name.as_ref().unwrap_or(&args.server).clone()],
        scopes: vec![scope],
        ..LockRequest::default()
    });
    if amendments.is_empty() && new_name.is_none() {
        return in_editor(app, apply, args);
    }
    let exit = apply.run(|workspace| {
        edit::amend(
            workspace,
            &args.server,
            &amendments,
            new_name.as_ref(),
            args.layer.choice(),
        )
    })?;
    if args.share.is_some_and(|share| share != Share::None) {
        warn_unless_shareable(app, args.new_name.as_ref().unwrap_or(&args.server))?;
    }
    Ok(exit)
}

fn warn_unless_shareable(app: &App, name: &str) -> Result<()> {
    let server = app.layers()?.find(name, View::PROJECT)?;
    let is_unpinned = |server: Server| server.pin.is_none_or(|held| held.pin.trees.is_empty());
    if server.is_some_and(is_unpinned) {
        app.ui.warn(&format!(
            "`{name}` is not shared yet. Only an npx or uvx server can be, once `mcpsmgr lock {name}` has pinned its packages"
        ));
    }
    Ok(())
}

/// The editor gets a copy, so that a typo never reaches a running agent and the edit can be undone.
fn in_editor(app: &App, apply: Apply, args: &Args) -> Result<Exit> {
    let choice = args.layer.choice();
    let draft = Draft::open(&app.layers()?, &args.server, choice)?;
    let editor = editor(app)?;
    app.store.prepare_private()?;
    let copy = app.store.draft_path(&draft.name);
    txn::replace_private(&copy, &draft.text)?;
    let Some(edited) = edit_until_valid(app, &editor, &draft, &copy)? else {
        return Ok(Exit::Failed);
    };

    let mut exit = Exit::Done;
    if edited.text == draft.text {
        app.ui.say("Nothing was changed");
    } else {
        exit = apply
            .run(|workspace| draft::save(workspace, &draft, &edited, choice))
            .map_err(|error| advise(format!("{error:#}"), where_kept(app, &copy)))?;
    }
    if exit == Exit::Done {
        // The copy may hold a secret, and is of no use now.
        let _ = std::fs::remove_file(&copy);
    }
    Ok(exit)
}

fn where_kept(app: &App, copy: &Path) -> String {
    format!("Your text is kept in `{}`", app.context.show(copy))
}

/// The editor's program and its options. The list is not empty.
fn editor(app: &App) -> Result<Vec<String>> {
    let editor = match app.context.var("VISUAL").or(app.context.var("EDITOR")) {
        Some(editor) => editor,
        None if !std::io::stdin().is_terminal() => {
            return Err(advise(
                "there is no terminal and no editor",
                "Set `EDITOR`, or say what to change with a flag such as `--env`",
            ));
        }
        None if cfg!(windows) => "notepad",
        None => "vi",
    };
    if app.context.which(editor).is_some() {
        return Ok(vec![editor.to_owned()]);
    }
    match shlex::split(editor) {
        Some(words) if !words.is_empty() => Ok(words),
        _ => bail!("`EDITOR` is not a command line"),
    }
}

/// Returns `None` when the user gives up.
fn edit_until_valid(
    app: &App,
    editor: &[String],
    draft: &Draft,
    copy: &Path,
) -> Result<Option<Edited>> {
    let program = &editor[0];
    loop {
        let status = Command::new(program)
            .args(&editor[1..])
            .arg(copy)
            .status()
            .with_context(|| format!("cannot start `{program}`"))?;
        ensure!(
            status.success(),
            "the editor failed ({status}); nothing was changed"
        );
        let error = match draft.read_back(copy) {
            Ok(edited) => return Ok(Some(edited)),
            Err(error) => advise(
                format!("{error:#}; nothing was changed"),
                where_kept(app, copy),
            ),
        };
        if !app.ui.interactive {
            return Err(error);
        }
        app.ui.error(&error);
        if !app.ui.confirm("Edit it again?", true)? {
            return Ok(None);
        }
    }
}
