//! Running an operation: the layers that it changes, its transaction, and its report.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::lock::{self, NewPin};
use super::summary;
use super::users::Users;
use crate::agent::Agents;
use crate::context::Context;
use crate::deploy::{self, Consent, Report, Request, Survey};
use crate::programs::Programs;
use crate::project::Layers;
use crate::store::Store;
use crate::txn::{Logging, Transaction};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Plan and report, and write nothing.
    Preview,
    Commit,
}

/// How an operation is to be run.
#[derive(Clone, Default)]
pub struct Job {
    /// What `undo` calls the change.
    pub summary: String,
    pub consent: Consent,
    /// What the user chose to leave as it is, by file and server name. It stops nothing else.
    pub declined: HashSet<(PathBuf, String)>,
    /// Write the rest even when a part is blocked or has failed.
    pub allows_partial: bool,
    /// What goes into the locks before the operation is planned.
    pub pins: Vec<NewPin>,
    /// The command has seen to the locking of its servers, and said what came of it.
    pub has_tried_locking: bool,
}

pub struct Outcome<T> {
    pub value: T,
    pub report: Report,
    /// A part was blocked, so nothing was written. The report then has only the blocked changes.
    pub was_refused: bool,
}

/// What an operation works with.
pub struct Workspace<'a, 'w> {
    pub layers: &'w mut Layers,
    pub agents: &'a Agents,
    pub txn: &'w mut Transaction,
    pub consent: &'w Consent,
    pub(super) users: &'w Users,
    pub report: Report,
}

impl<'a> Workspace<'a, '_> {
    /// Plans the agents' files as `request` asks, from the layers as they stand now.
    pub fn deploy(&mut self, request: Request<'a>) -> Result<()> {
        let survey = Survey::take(self.layers, self.agents, request)?;
        let report = deploy::apply(survey, self.layers, self.agents, self.txn, self.consent)?;
        self.report.absorb(report);
        Ok(())
    }

    /// Runs `work` in another checkout. If it fails, that checkout is left as it is.
    pub fn visit(
        &mut self,
        root: &Path,
        work: impl FnOnce(&mut Workspace<'a, '_>) -> Result<()>,
    ) -> Result<()> {
        if self
            .layers
            .checkout()
            .is_some_and(|checkout| checkout.root == root)
        {
            return work(self);
        }
        let shown = self.layers.context.show_from_home(root);
        let mut report = self.layers.visit(root, self.txn, |layers, txn| {
            let mut there = Workspace {
                layers,
                agents: self.agents,
                txn,
                consent: self.consent,
                users: self.users,
                report: Report::default(),
            };
            work(&mut there)?;
            let mut report = there.report;
            if !report.failures.is_empty() {
                return Err(report.failures.swap_remove(0));
            }
            report
                .changes
                .splice(..0, summary::team_list_changes(layers));
            Ok(report)
        })?;
        for change in &mut report.changes {
            change.label += &format!(" in {shown}");
            change.elsewhere = Some(shown.clone());
        }
        self.report.absorb(report);
        Ok(())
    }

    /// Runs `work` as if `--force` had not been given.
    pub(super) fn without_force<T>(
        &mut self,
        work: impl FnOnce(&mut Workspace<'a, '_>) -> Result<T>,
    ) -> Result<T> {
        let consent = Consent {
            confirmed: self.consent.confirmed.clone(),
            ..Consent::default()
        };
        let mut unforced = Workspace {
            layers: self.layers,
            agents: self.agents,
            txn: self.txn,
            consent: &consent,
            users: self.users,
            report: std::mem::take(&mut self.report),
        };
        let outcome = work(&mut unforced);
        self.report = unforced.report;
        outcome
    }

    /// For an operation that users repeat: if it changed nothing that they can see, `undo` passes over it.
    pub(super) fn hide_from_undo_if_nothing_shows(&mut self) -> Result<()> {
        if !self.report.writes() && !summary::has_changed_layers(self.layers)? {
            self.txn.logging = Logging::WithPrevious;
        }
        Ok(())
    }
}

/// Runs `operation`. To commit, it is run under the store's lock, and again if an agent rewrites a
/// file in the meantime or another program had to be asked.
pub fn run<'a, T>(
    context: &Context,
    agents: &'a Agents,
    job: &Job,
    mode: Mode,
    operation: impl Fn(&mut Workspace<'a, '_>) -> Result<T>,
) -> Result<Outcome<T>> {
    if mode == Mode::Preview {
        return plan(
            context,
            agents,
            job,
            &mut Transaction::default(),
            &operation,
        );
    }
    let context = &Context {
        programs: Programs::deferring(),
        ..context.clone()
    };
    let journal = Store::at(&context.store).journal();
    loop {
        let mut refused = None;
        let committed = journal.change(&job.summary, |txn| {
            let outcome = plan(context, agents, job, txn, &operation);
            ensure!(
                !context.programs.has_open_questions(),
                "the plan needs another program's answer"
            );
            let mut outcome = outcome?;
            if job.allows_partial || job.open_blocks(&outcome.report).next().is_none() {
                return Ok(outcome);
            }
            outcome
                .report
                .changes
                .retain(|change| change.action.blocked_by().is_some());
            outcome.report.notes.clear();
            outcome.was_refused = true;
            refused = Some(outcome);
            bail!("a part of the change is blocked")
        });
        if !context.programs.has_open_questions() {
            return refused.map_or(committed, Ok);
        }
        context.programs.ask_open_questions();
    }
}

fn plan<'a, T>(
    context: &Context,
    agents: &'a Agents,
    job: &Job,
    txn: &mut Transaction,
    operation: &impl Fn(&mut Workspace<'a, '_>) -> Result<T>,
) -> Result<Outcome<T>> {
    let mut layers = Layers::load(context)?;
    lock::set_pins(&mut layers, &job.pins)?;
    let users = Users::default();
    let mut workspace = Workspace {
        layers: &mut layers,
        agents,
        txn,
        consent: &job.consent,
        users: &users,
        report: Report::default(),
    };
    let value = operation(&mut workspace)?;
    let mut report = workspace.report;
    if !job.allows_partial && !report.failures.is_empty() {
        return Err(report.failures.swap_remove(0));
    }
    summary::add_layer_changes(&layers, &users, &mut report)?;
    if !job.has_tried_locking {
        lock::mention_unlocked(&layers, &mut report)?;
    }
    layers.save(txn)?;
    Ok(Outcome {
        value,
        report,
        was_refused: false,
    })
}

impl Job {
    /// The blocked changes that the user has not chosen to leave.
    pub fn open_blocks<'r>(
        &self,
        report: &'r Report,
    ) -> impl Iterator<Item = (&'r deploy::Change, &'r deploy::Reason)> {
        report.blocked().filter(|(change, _)| {
            !self
                .declined
                .contains(&(change.path.clone(), change.server.clone()))
        })
    }
}
