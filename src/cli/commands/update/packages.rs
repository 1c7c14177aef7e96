//! The part of `update` that is about locked servers' packages and tools.

use anyhow::Result;
use serde::Serialize;

use super::agrees;
use crate::cli::{App, locking};
use crate::ops::lock::{self, Candidate, NewPin, Task, Tried};
use crate::project::Server;

/// What changes, or would, in one locked server.
#[derive(Serialize)]
pub struct Changes {
    pub server: String,
    pub packages: Vec<String>,
    pub tools: Vec<String>,
}

#[derive(Default)]
pub struct Updated {
    pub pins: Vec<NewPin>,
    pub changes: Vec<Changes>,
    pub current: Vec<String>,
    /// The servers that keep their pins because of an error.
    pub failed: Vec<String>,
    /// The servers that keep their pins because the user wants that.
    pub declined: Vec<String>,
}

impl Updated {
    fn fail(&mut self, app: &App, name: &str, error: anyhow::Error) {
        app.ui
            .error(&error.context(format!("cannot update `{name}`")));
        self.failed.push(name.to_owned());
    }

    /// Returns whether the user takes what has just been shown of the server.
    fn is_taken(&mut self, app: &App, name: &str, question: &str) -> bool {
        match agrees(app, question) {
            Ok(true) => return true,
            Ok(false) => self.declined.push(name.to_owned()),
            Err(error) => self.fail(app, name, error),
        }
        false
    }

    fn take(&mut self, tried: Tried) {
        let server = tried.new.name.clone();
        if !tried.is_changed {
            return self.current.push(server);
        }
        self.pins.push(tried.new);
        self.changes.push(Changes {
            server,
            packages: tried.package_changes,
            tools: tried.tool_changes,
        });
    }
}

/// New packages are shown before any of them runs, and changed tools before the lock takes them.
pub fn update(app: &App, tasks: Vec<Task>) -> Updated {
    let mut updated = Updated::default();
    let mut accepted: Vec<Candidate> = Vec::new();
    for (task, outcome) in tasks.iter().zip(locking::resolve_all(app, tasks.clone())) {
        let name = task.server.name();
        let candidate = match outcome {
            Ok(candidate) => candidate,
            Err(error) => {
                updated.fail(app, name, error);
                continue;
            }
        };
        if app.options.dry_run && !candidate.is_newer() {
            updated.current.push(name.to_owned());
            continue;
        }
        locking::show_changes(app, name, &candidate.changes());
        if app.options.dry_run {
            updated.take(candidate.untried());
        } else if !candidate.has_new_code()
            || updated.is_taken(app, name, "Install and start these packages?")
        {
            accepted.push(candidate);
        }
    }

    let shown: Vec<(String, Vec<String>)> = accepted
        .iter()
        .map(|candidate| (candidate.task.server.name().to_owned(), candidate.changes()))
        .collect();
    for ((name, shown_changes), outcome) in shown.iter().zip(locking::try_all(app, accepted)) {
        let tried = match outcome {
            Ok(tried) => tried,
            Err(error) => {
                updated.fail(app, name, error);
                continue;
            }
        };
        locking::show_notes(app, &tried);
        let mut news = tried.tool_changes.clone();
        if tried.package_changes != *shown_changes {
            news.splice(..0, tried.package_changes.clone());
        }
        locking::show_changes(app, name, &news);
        if news.is_empty() || updated.is_taken(app, name, "Take this update?") {
            updated.take(tried);
        }
    }
    updated
}

/// Says of each server that asks for one version of its package whether a newer one is out. Returns
/// those sentences, and the number of servers for which that could not be found out.
pub fn look_beyond_named_versions(app: &App, servers: Vec<Server>) -> (Vec<String>, usize) {
    let outcomes: Vec<Result<Option<String>>> =
        locking::for_each(app, servers, Server::name, |server, locker| {
            lock::newer_than_named(&server, locker)
        });
    let mut sentences = Vec::new();
    let mut failed = 0;
    for outcome in outcomes {
        match outcome {
            Ok(Some(sentence)) if !sentences.contains(&sentence) => {
                app.ui.note(&sentence);
                sentences.push(sentence);
            }
            Ok(_) => {}
            Err(error) => {
                app.ui.error(&error);
                failed += 1;
            }
        }
    }
    (sentences, failed)
}
