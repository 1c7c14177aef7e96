//! Choosing what a gateway serves, and running it until its client leaves or a signal arrives.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::App;
use super::ui::Ui;
use crate::context::Context;
use crate::error::advise;
use crate::gateway::http::{self, Guard};
use crate::gateway::{ALL_CAPABILITIES, Gateway, Selection, stdio};
use crate::project::View;
use crate::source::{Basis, kit};
use crate::txn::files::digest;
use crate::{mcp, net};

pub struct Http {
    pub listener: std::net::TcpListener,
    pub guard: Guard,
}

/// Prints a gateway's warnings from a thread of its own. A client may never read our standard error, and
/// then they are dropped, where a write would stop everything.
pub fn warning_printer(ui: Ui) -> Box<dyn Fn(&str) + Send + Sync> {
    const MAX_WAITING: usize = 256;
    let printer = std::sync::OnceLock::new();
    Box::new(move |text| {
        let sender = printer.get_or_init(|| {
            let (sender, warnings) = std::sync::mpsc::sync_channel::<String>(MAX_WAITING);
            std::thread::spawn(move || {
                for warning in warnings {
                    ui.warn(&warning);
                }
            });
            sender
        });
        let _ = sender.try_send(text.to_owned());
    })
}

pub fn serve(gateway: Arc<Gateway>, on_stdio: bool, http: Option<Http>) -> Result<()> {
    mcp::process::raise_open_file_limit();
    net::block_on(async {
        if let Some(Http { listener, guard }) = http {
            listener.set_nonblocking(true)?;
            gateway.activate(ALL_CAPABILITIES);
            tokio::spawn(http::serve(
                gateway.clone(),
                tokio::net::TcpListener::from_std(listener)?,
                guard,
            ));
        }
        let shared = gateway.clone();
        // A task of its own, so that a message does not also wake the watcher and the signal handlers.
        let client = tokio::spawn(async move {
            if !on_stdio {
                return std::future::pending().await;
            }
            let (input, output) = mcp::stdio::own();
            stdio::serve(&shared, input, output).await
        });
        let outcome = tokio::select! {
            outcome = client => outcome?,
            () = crate::gateway::watch(&gateway) => Ok(()),
            () = mcp::process::interrupted() => Ok(()),
        };
        gateway.shut_down().await;
        outcome
    })
}

/// A kit of the user's own that is not loaded is served straight from its file.
pub fn selection(app: &App, only: Option<&[String]>, view: View) -> Result<Selection> {
    let mut selection = Selection {
        view,
        ..Selection::default()
    };
    let Some(only) = only else {
        return Ok(selection);
    };
    let layers = app.layers()?;
    let mut known = Vec::new();
    for name in only {
        if layers.select(name, view).is_ok() || !kit::available(&app.context)?.contains_key(name) {
            known.push(name.clone());
            continue;
        }
        let resolution = kit::read(&app.resolver()?, name)?.resolution;
        if resolution.basis == Basis::Cloned {
            return Err(advise(
                format!("the kit `{name}` came with this project, and is not loaded"),
                format!("Check it with `mcpsmgr kit load {name}`"),
            ));
        }
        selection.extra.extend(
            resolution
                .servers
                .into_iter()
                .filter(|server| server.is_enabled()),
        );
    }
    selection.only = Some(known);
    Ok(selection)
}

/// Marks what is being served in a variable that every descendant inherits, which finds a loop through any
/// wrapper script. Returns false when an ancestor serves it already.
pub fn mark_lineage(context: &mut Context, served: &Path) -> bool {
    let name = format!(
        "{}SERVES_{}",
        mcp::reaper::MARK_PREFIX,
        digest(&served.to_string_lossy())
    );
    context.variables.insert(name, "1".into()).is_none()
}
