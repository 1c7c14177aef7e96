//! The steps that every changing command shares: plan, ask, commit, report.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::ui::{count, report};
use super::{App, Exit};
use crate::edit::Map;
use crate::error::advise;
use crate::store::Transaction;
use crate::sync::{Action, Force, Plan};

pub struct Apply<'a> {
    /// What `undo` calls this change.
    pub summary: &'a str,
    pub force: Force,
    /// On a terminal, show the plan and ask before writing.
    pub confirm: bool,
    /// Write the rest even when some entries are blocked.
    pub partial: bool,
    /// More keys for the JSON output.
    pub extra: Map,
}

#[derive(Debug)]
struct Blocked;

impl std::fmt::Display for Blocked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("blocked")
    }
}

impl<'a> Apply<'a> {
    pub fn new(app: &App, summary: &'a str) -> Self {
        let force = if app.options.force {
            Force::All
        } else {
            Force::None
        };
        Self {
            summary,
            force,
            confirm: false,
            partial: false,
            extra: Map::new(),
        }
    }

    /// No lock is held while the user thinks, so `plan` runs once more, under the lock, to be committed.
    pub fn run(
        mut self,
        app: &App,
        plan: impl Fn(&mut Transaction, &Force) -> Result<Plan>,
    ) -> Result<Exit> {
        let mut declined = HashSet::new();
        if app.ui.interactive {
            let mut allowed = HashSet::new();
            let preview = loop {
                let preview = plan(&mut Transaction::default(), &self.force)?;
                let key =
                    |change: &crate::sync::Change| (change.path.clone(), change.server.clone());
                // Replacing a stored definition can bring conflicts in agents' files to light, hence the loop.
                let Some(change) = preview
                    .blocked()
                    .find(|change| !declined.contains(&key(change)))
                else {
                    break preview;
                };
                app.ui.say(&report::line(change));
                app.ui
                    .print_raw(&report::diff(app, change, &preview.secrets));
                if allowed.contains(&key(change))
                    || !app.ui.confirm(
                        &format!("Replace `{}` in {}?", change.server, change.label),
                        false,
                    )?
                {
                    declined.insert(key(change));
                } else {
                    allowed.insert(key(change));
                    self.force = Force::These(allowed.clone());
                }
            };
            if self.confirm && preview.writes() {
                let lines: Vec<String> = preview
                    .changes
                    .iter()
                    .filter(|change| change.action.writes())
                    .map(report::line)
                    .collect();
                app.ui.say(&format!("Plan:\n{}", lines.join("\n")));
                if !app.ui.confirm("Go ahead?", true)? {
                    bail!("cancelled; nothing was changed");
                }
            }
        }

        let is_open = |change: &&crate::sync::Change| {
            !declined.contains(&(change.path.clone(), change.server.clone()))
        };
        let mut refused = None;
        let outcome = app.change(self.summary, |txn| {
            let mut planned = plan(txn, &self.force)?;
            if !self.partial
                && !app.options.dry_run
                && planned.blocked().any(|change| is_open(&change))
            {
                planned.changes.retain(|change| change.action.is_blocked());
                refused = Some(Plan {
                    notes: Vec::new(),
                    ..planned
                });
                bail!(Blocked);
            }
            Ok(planned)
        });
        let all_refused = refused.is_some();
        let planned = refused.map_or(outcome, Ok)?;
        report::show(app, &planned, self.extra);

        let open: Vec<_> = planned.blocked().filter(is_open).collect();
        if let Some(first) = open.first() {
            let what = if open.iter().all(|change| change.action == Action::Drift) {
                "changed by hand"
            } else {
                "in the way"
            };
            let subject = if open.len() == 1 {
                format!(
                    "`{}` in `{}` is",
                    first.server,
                    app.context.show(&first.path)
                )
            } else {
                count(open.len(), "entry is", "entries are")
            };
            let message = format!(
                "{subject} {what}{}",
                if all_refused {
                    "; nothing was changed"
                } else {
                    ""
                }
            );
            let hint = if app.options.dry_run {
                "Replace with `--force`"
            } else {
                "Compare with `--dry-run`, or replace with `--force`"
            };
            app.ui.error(&advise(message, hint));
        }
        Ok(Exit::unless(!open.is_empty()))
    }
}
