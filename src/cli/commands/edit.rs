use std::io::IsTerminal;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::{App, Exit};
use crate::error::advise;
use crate::server::ServerName;
use crate::store::{Access, files, parse_definition};
use crate::sync::hide_literals;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr edit playwright && mcpsmgr deploy --refresh")]
pub struct Args {
    name: String,
}

/// The editor gets a copy, so that a typo never reaches a running agent and the edit can be undone.
pub fn run(app: &App, args: Args) -> Result<Exit> {
    let name = ServerName::of_file(&args.name).ok_or_else(|| app.store.not_stored(&args.name))?;
    let path = app.store.server_path(&name);
    let original = files::read_text(&path)?.ok_or_else(|| app.store.not_stored(&name))?;
    let chosen = app.context.var("VISUAL").or(app.context.var("EDITOR"));
    let fallback =
        std::io::stdin()
            .is_terminal()
            .then_some(if cfg!(windows) { "notepad" } else { "vi" });
    let Some(editor) = chosen.or(fallback) else {
        return Err(advise(
            "there is no terminal and no editor",
            format!(
                "Set `EDITOR`, or change `{}` directly",
                app.context.show(&path)
            ),
        ));
    };
    let words = if app.context.which(editor).is_some() {
        Some(vec![editor.to_owned()])
    } else {
        shlex::split(editor)
    };
    let Some([program, options @ ..]) = words.as_deref() else {
        bail!("`EDITOR` is not a command line")
    };

    app.store.prepare_private()?;
    let draft = app.store.private("drafts").join(format!("{name}.json"));
    files::replace_private(&draft, &original)?;
    let kept = || format!("Your text is kept in `{}`", app.context.show(&draft));
    let text = loop {
        let status = Command::new(program)
            .args(options)
            .arg(&draft)
            .status()
            .with_context(|| format!("cannot start `{program}`"))?;
        ensure!(
            status.success(),
            "the editor failed ({status}); nothing was changed"
        );
        let text = files::read_text(&draft)?.unwrap_or_default();
        let error = match parse_definition(&name, text.clone(), &draft) {
            Ok(_) => break text,
            Err(error) => advise(format!("{error:#}; nothing was changed"), kept()),
        };
        if !app.ui.interactive {
            return Err(error);
        }
        app.ui.error(&error);
        if !app.ui.confirm("Edit it again?", true)? {
            return Ok(Exit::Failed);
        }
    };

    let moved = app.change(&format!("edit {name}"), |txn| {
        if txn.read(&path)?.as_ref() != Some(&original) {
            return Err(advise(
                format!("`{name}` was changed while you were editing it"),
                kept(),
            ));
        }
        txn.write(&path, Some(text.clone()), Access::Private)?;
        if text == original {
            Ok(Vec::new())
        } else {
            hide_literals(&app.store, txn, &name)
        }
    })?;
    let _ = std::fs::remove_file(&draft);
    if text == original {
        app.ui.say("Nothing was changed");
    } else {
        app.ui.result(&format!("  ~ {name} -> store"));
        moved.iter().for_each(|secret| {
            app.ui.note(&format!(
                "The value of `{secret}` moved to the secrets file"
            ))
        });
        app.ui
            .note("`mcpsmgr deploy --refresh` carries this to the agents");
    }
    Ok(Exit::Done)
}
