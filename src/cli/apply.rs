//! The steps that every changing command shares: plan, ask, commit, report.

use anyhow::{Result, bail};

use super::ui::{count, report};
use super::{App, Exit, locking, review};
use crate::agent::Scope;
use crate::context::Purpose;
use crate::deploy::{Change, Destination, Note, Overwrite, Reason, Report};
use crate::edit::Map;
use crate::error::advise;
use crate::model::credentials::Mask;
use crate::ops::import::{self, Found};
use crate::ops::lock::{self, LockRequest, NewPin};
use crate::ops::{self, Job, Mode, Outcome, Workspace};
use crate::txn::files;

/// An operation on its way through the prompts.
pub struct Apply<'a> {
    app: &'a App,
    job: Job,
    /// On a terminal, show the plan and ask before writing.
    asks_first: bool,
    /// What a bare Enter answers to that.
    goes_ahead_by_default: bool,
    /// The entries that the user wants as this project's own versions.
    kept: Vec<Found<'a>>,
    /// The warnings that came with the plan, and need not be repeated.
    shown: Vec<Note>,
    /// What is wanted of the pins of the servers that the operation adds or changes.
    locking: LockRequest,
}

/// An operation that has run, and has not been reported yet.
pub struct Applied<'a, T> {
    apply: Apply<'a>,
    pub outcome: Outcome<T>,
}

impl<'a> Apply<'a> {
    /// `summary` is what `undo` calls the change.
    pub fn new(app: &'a App, summary: impl Into<String>) -> Self {
        let mut job = Job {
            summary: summary.into(),
            ..Job::default()
        };
        if app.options.force {
            job.consent.overwrite = Overwrite::Everything;
        }
        Self {
            app,
            job,
            asks_first: false,
            goes_ahead_by_default: true,
            kept: Vec::new(),
            shown: Vec::new(),
            locking: LockRequest::default(),
        }
    }

    /// Has a user at a terminal confirm the plan, if `asks` is set.
    pub fn asking_first(mut self, asks: bool) -> Self {
        self.asks_first = asks;
        self
    }

    /// Like [`Self::asking_first`], for a change that deletes what is elsewhere. It needs a real yes.
    pub fn asking_before_deleting(mut self) -> Self {
        self.goes_ahead_by_default = false;
        self.asking_first(true)
    }

    /// Writes the rest even when a part is blocked or fails.
    pub fn allowing_partial(mut self) -> Self {
        self.job.allows_partial = true;
        self
    }

    /// Lets `-y` replace what the command names.
    pub fn replacing_named_on_yes(mut self) -> Self {
        if self.app.options.yes && !self.app.options.force {
            self.job.consent.overwrite = Overwrite::Named;
        }
        self
    }

    /// Has the operation start from locks that hold these pins.
    pub fn with_pins(mut self, pins: Vec<NewPin>) -> Self {
        self.job.pins = pins;
        self
    }

    /// Locks servers in the same change, where `wish` makes that due.
    pub fn locking(mut self, wish: LockRequest) -> Self {
        self.locking = wish;
        self.locking.options.is_forced = self.app.options.force;
        self.job.has_tried_locking = true;
        self
    }

    /// Runs the operation and reports it.
    pub fn run(self, operation: impl Fn(&mut Workspace<'a, '_>) -> Result<()>) -> Result<Exit> {
        self.execute(operation)?.report(Map::new())
    }

    /// Plans the operation, and neither asks nor writes.
    pub fn preview<T>(
        &self,
        operation: impl Fn(&mut Workspace<'a, '_>) -> Result<T>,
    ) -> Result<Outcome<T>> {
        ops::run(
            &self.app.context,
            self.app.agents()?,
            &self.job,
            Mode::Preview,
            operation,
        )
    }

    /// No lock is held while the user thinks, so the operation runs once more, under the lock, to be
    /// committed.
    pub fn execute<T>(
        mut self,
        operation: impl Fn(&mut Workspace<'a, '_>) -> Result<T>,
    ) -> Result<Applied<'a, T>> {
        let app = self.app;
        if app.ui.interactive {
            let preview = self.settle_blocks(&operation)?;
            let will_be_refused =
                !self.job.allows_partial && self.job.open_blocks(&preview).next().is_some();
            if self.asks_first && preview.writes() && !will_be_refused {
                report::show_plan(app, &preview);
                self.shown = preview.notes;
                self.shown.retain(|note| matches!(note, Note::Warning(_)));
                if !app.ui.confirm("Go ahead?", self.goes_ahead_by_default)? {
                    bail!("cancelled; nothing was changed");
                }
            }
        }
        self.lock_servers(&operation)?;
        let outcome = ops::run(
            &app.context,
            app.agents()?,
            &self.job,
            app.mode(),
            operation,
        )?;
        Ok(Applied {
            apply: self,
            outcome,
        })
    }

    /// Finds the pins for the servers as the operation would leave them. That starts them, so it comes
    /// after the user has agreed to the plan.
    fn lock_servers<T>(
        &mut self,
        operation: &impl Fn(&mut Workspace<'a, '_>) -> Result<T>,
    ) -> Result<()> {
        let app = self.app;
        if self.locking.names.is_empty() {
            return Ok(());
        }
        let before = app.layers()?;
        if !self.locking.may_apply(&before) {
            return Ok(());
        }
        let preview = self.preview(|workspace| {
            operation(workspace)?;
            lock::due(workspace, &before, &self.locking)
        })?;
        if preview.value.is_empty() || self.job.open_blocks(&preview.report).next().is_some() {
            return Ok(());
        }
        let guarded = app.guarding_against_project(Purpose::Listing, self.locking.sets_up_here)?;
        self.job.pins = locking::lock_due(&guarded, preview.value)?;
        Ok(())
    }

    /// Asks about each thing that is in the way, and returns the plan that results.
    fn settle_blocks<T>(
        &mut self,
        operation: &impl Fn(&mut Workspace<'a, '_>) -> Result<T>,
    ) -> Result<Report> {
        // Replacing a definition can bring conflicts in agents' files to light, hence the loop.
        loop {
            let preview = self.preview(operation)?.report;
            let is_hopeless = !self.job.allows_partial
                && self
                    .job
                    .open_blocks(&preview)
                    .any(|(_, reason)| !reason.can_be_overruled());
            let next = self.job.open_blocks(&preview).find(|(change, reason)| {
                reason.can_be_overruled()
                    && !self
                        .job
                        .consent
                        .was_confirmed_at_prompt(&change.path, &change.server)
            });
            match next {
                Some((change, reason)) if !is_hopeless => {
                    self.ask_about(change, reason, &preview.mask())?
                }
                _ => return Ok(preview),
            }
        }
    }

    fn ask_about(&mut self, change: &Change, reason: &Reason, mask: &Mask) -> Result<()> {
        let ui = self.app.ui;
        ui.say(&report::line(change));
        ui.print_raw(&report::diff(self.app, change, mask));
        let key = (change.path.clone(), change.server.clone());
        let question = match reason {
            Reason::NeedsCopy(variable) => {
                format!("A copy will not follow later changes. Store a copy of `{variable}`?")
            }
            Reason::TrackedSecret => "Write the secret there all the same?".to_owned(),
            _ => format!("Replace `{}` in {}?", change.server, change.label),
        };
        if ui.confirm(&question, false)? {
            self.job.consent.confirmed.insert(key);
            return Ok(());
        }
        self.job.declined.insert(key);
        if reason.can_keep_entry()
            && let Some(entry) = self.entry_to_keep(change)?
        {
            let proposals = import::to_review(&self.app.layers()?, std::slice::from_ref(&entry))?;
            if !proposals.is_empty() {
                review::show(self.app, &change.label, &proposals)?;
            }
            let question = match entry.target.scope {
                Scope::Global => "Keep it, and take it into the store?",
                Scope::Project | Scope::Local => "Keep it as this project's own version?",
            };
            if ui.confirm(question, true)? {
                self.kept.push(entry);
            }
        }
        Ok(())
    }

    /// The entry that a change is about, if it is not another project's and could become a definition.
    fn entry_to_keep(&self, change: &Change) -> Result<Option<Found<'a>>> {
        let Destination::Agent { id, scope } = &change.destination else {
            return Ok(None);
        };
        let target = self.app.agents()?.get(id)?.target(*scope);
        let real_path = files::resolve_links(&change.path);
        let places = target.places(&self.app.context);
        if places.iter().all(|place| {
            files::resolve_links(&place.path) != real_path || place.section != change.section
        }) {
            return Ok(None);
        }
        let wanted = import::Wanted {
            names: vec![change.server.clone()],
            includes_edited: true,
            ..import::Wanted::default()
        };
        let found = import::find(
            &self.app.layers()?,
            self.app.agents()?,
            &[target],
            &wanted,
            &mut Report::default(),
        )?;
        let mut entry = found.into_iter().find(|entry| entry.key == change.key);
        if let Some(entry) = &mut entry {
            entry.moves_secrets = *scope != Scope::Global;
        }
        Ok(entry)
    }
}

impl<T> Applied<'_, T> {
    /// Prints what was done and what stood in the way. `extra` joins the JSON output.
    pub fn report(self, extra: Map) -> Result<Exit> {
        let Apply {
            app,
            job,
            kept,
            shown,
            ..
        } = self.apply;
        let Outcome {
            mut report,
            was_refused,
            ..
        } = self.outcome;
        if !app.ui.json {
            report.notes.retain(|note| !shown.contains(note));
        }
        report::show(app, &report, extra);
        for failure in &report.failures {
            app.ui.error(failure);
        }
        let open: Vec<(&Change, &Reason)> = job.open_blocks(&report).collect();
        if !open.is_empty() {
            app.ui.error(&blocked_error(app, &open, was_refused));
        }
        let mut has_failed = !open.is_empty() || !report.failures.is_empty();
        if !kept.is_empty() && !was_refused {
            let names: Vec<&str> = kept.iter().map(|entry| &*entry.name).collect();
            let keeping = Apply::new(app, format!("import {}", names.join(" ")));
            has_failed |= keeping.run(|workspace| import::import(workspace, &kept))? != Exit::Done;
        }
        Ok(Exit::unless(has_failed))
    }
}

/// `open` is not empty.
fn blocked_error(app: &App, open: &[(&Change, &Reason)], was_refused: bool) -> anyhow::Error {
    let (first, reason) = open[0];
    let subject = match open.len() {
        1 => format!(
            "`{}` in `{}` is",
            first.server,
            app.context.show(&first.path)
        ),
        several => count(several, "entry is", "entries are"),
    };
    let state = if open.iter().all(|(_, reason)| reason.is_hand_edit()) {
        "changed by hand"
    } else if open.iter().all(|(_, reason)| reason.is_about_replacing()) {
        "in the way"
    } else if open.iter().all(|(_, reason)| reason.can_be_overruled()) {
        "held back"
    } else {
        "out of step"
    };
    let mut message = format!("{subject} {state}");
    if was_refused {
        message += "; nothing was changed";
    }
    let mut hint = reason.remedy(&first.server, "--force");
    if let Some(project) = &first.elsewhere {
        hint = format!("In `{project}`: {hint}");
    }
    if reason.is_about_replacing() && !app.options.dry_run {
        hint += "; `--dry-run` shows the difference";
    }
    advise(message, hint)
}
