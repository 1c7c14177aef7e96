//! The part of `update` that is about locked servers' packages and tools.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use super::agrees;
use crate::cli::{App, locking};
use crate::ops::lock::{self, Candidate, NewPin, Prepared, Task};
use crate::project::{Layer, Server};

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
    /// Every pin that was tried, changed or not.
    pub tried: Vec<NewPin>,
    pub changes: Vec<Changes>,
    pub current: Vec<String>,
    /// The servers that keep their pins because of an error.
    pub failed: Vec<String>,
    /// The servers that keep their pins because the user wants that.
    pub declined: Vec<String>,
    /// The answers so far, by server and change. A project and the store often have the same pin.
    answers: HashMap<(String, Vec<String>), bool>,
}

impl Updated {
    fn fail(&mut self, app: &App, name: &str, error: anyhow::Error) {
        app.ui
            .error(&error.context(format!("cannot update `{name}`")));
        self.failed.push(name.to_owned());
    }

    /// Shows what changes in a server, once for all its pins, and returns whether the user takes that.
    fn is_taken(&mut self, app: &App, task: &Task, changes: Vec<String>, question: &str) -> bool {
        let name = task.server.name();
        let key = (name.to_owned(), changes);
        if let Some(answer) = self.answers.get(&key) {
            return *answer;
        }
        let title = match task.server.layer {
            Layer::Store if self.answers.keys().any(|(other, _)| other == name) => {
                format!("{name}, in the store")
            }
            _ => name.to_owned(),
        };
        locking::show_changes(app, &title, &key.1);
        let answer = if app.options.dry_run {
            Ok(true)
        } else {
            agrees(app, question)
        };
        let is_taken = matches!(answer, Ok(true));
        match answer {
            Ok(true) => {}
            Ok(false) => self.declined.push(name.to_owned()),
            Err(error) => self.fail(app, name, error),
        }
        self.answers.insert(key, is_taken);
        is_taken
    }

    fn take(&mut self, tried: Prepared) {
        let server = tried.new.name.clone();
        self.tried.push(tried.new.clone());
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
        let question = "Install and start these packages?";
        if candidate.has_new_code() && !updated.is_taken(app, task, candidate.changes(), question) {
            continue;
        }
        if app.options.dry_run {
            updated.take(candidate.untried());
        } else {
            accepted.push(candidate);
        }
    }

    let shown: Vec<(Task, Vec<String>)> = accepted
        .iter()
        .map(|candidate| (candidate.task.clone(), candidate.changes()))
        .collect();
    for ((task, shown_changes), outcome) in shown.iter().zip(locking::try_all(app, accepted)) {
        let tried = match outcome {
            Ok(tried) => tried,
            Err(error) => {
                updated.fail(app, task.server.name(), error);
                continue;
            }
        };
        locking::show_remarks(app, &tried.remarks);
        let mut news = tried.tool_changes.clone();
        if tried.package_changes != *shown_changes {
            news.splice(..0, tried.package_changes.clone());
        }
        if news.is_empty() || updated.is_taken(app, task, news, "Take this update?") {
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
