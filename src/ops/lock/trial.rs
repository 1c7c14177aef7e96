//! Installing a server's trees, starting it once, and recording its tools.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::installing::{install_tree, manager_for};
use super::lazy_start::{is_prepared, prepare_lazy_start};
use super::resolving::{Candidate, Remarks, Resolved, TreeChoice, Variant, as_released};
use super::tools::Tools;
use super::{Goal, Locker, NewPin, Task};
use crate::error::{advise, hint_of};
use crate::gateway::cache::Cache;
use crate::mcp::environment::Inheritance;
use crate::mcp::launch::{KEPT_OUTSIDE, ResolvedLaunch};
use crate::mcp::listing::{Listed, NO_CAPABILITIES, Visitor, list_once};
use crate::mcp::{self, oauth};
use crate::net;
use crate::packages::{Pin, Reinstall, Runner, WholePin, launch_digest};
use crate::project::{Server, ServerPin};

/// A server that is ready to be locked.
pub struct Prepared {
    pub new: NewPin,
    /// A line for each package that differs from the earlier pin's.
    pub package_changes: Vec<String>,
    /// A line for each tool that differs from the earlier pin's, with its description.
    pub tool_changes: Vec<String>,
    pub remarks: Remarks,
    /// It differs from the earlier pin.
    pub is_changed: bool,
}

impl Prepared {
    pub(super) fn new(task: &Task, whole: WholePin) -> Self {
        Self {
            is_changed: task.earlier.as_ref() != Some(&whole),
            new: NewPin {
                name: task.server.name().to_owned(),
                layer: task.layer(),
                pin: Some(whole),
                replaces: task.own_pin.clone(),
            },
            package_changes: Vec::new(),
            tool_changes: Vec::new(),
            remarks: Remarks::default(),
        }
    }
}

/// What starting a server came to.
enum Listing {
    Done(Tools),
    /// It could not be tried. The text completes "its tools are not recorded, because".
    Skipped(String),
}

struct Trial<'t> {
    task: &'t Task,
    locker: &'t Locker<'t>,
    remarks: Remarks,
}

pub fn try_out(candidate: Candidate, locker: &Locker) -> Result<Prepared> {
    let Candidate {
        task,
        mut choices,
        remarks,
    } = candidate;
    let mut trial = Trial {
        task: &task,
        locker,
        remarks,
    };
    let mut whole = WholePin::default();
    let mut own_start = None;
    for choice in &mut choices {
        let start = trial.settle(choice)?;
        let variant = &choice.variant;
        if variant.agent.is_none() && variant.server.layer == task.server.layer {
            own_start = start;
        }
        whole.add_tree(choice.chosen.pinned.clone(), choice.chosen.tree.clone());
    }
    let tool_changes = trial.record_tools(&mut whole, own_start)?;
    for id in whole.trees.keys() {
        locker.note_trial(id, true);
    }
    Ok(Prepared {
        package_changes: choices
            .iter()
            .flat_map(|choice| choice.changes(&task))
            .collect(),
        tool_changes,
        remarks: trial.remarks,
        ..Prepared::new(&task, whole)
    })
}

impl Trial<'_> {
    fn name(&self) -> &str {
        self.task.server.name()
    }

    /// Installs the chosen tree. A new one is started too, and may give way to another that works.
    fn settle(&mut self, choice: &mut TreeChoice) -> Result<Option<Listing>> {
        let options = &self.task.options;
        let reinstall = if options.is_forced && options.goal == Goal::Complete && !choice.is_new() {
            Reinstall::Always
        } else {
            Reinstall::IfMissing
        };
        self.install(&choice.variant, &choice.chosen, reinstall)?;
        if !choice.is_new() {
            return Ok(None);
        }
        let start = match self.start_with(&choice.variant, &choice.chosen) {
            Ok(Listing::Skipped(reason)) if self.needs_proof() => {
                return Err(advise(
                    format!(
                        "its new packages cannot be tried, so it keeps those that it has: {reason}"
                    ),
                    "Give it what it needs, or take them untried with `--force`",
                ));
            }
            Ok(start) => Some(start),
            Err(error) => self.fall_back(choice, error)?,
        };
        if choice.is_new() {
            self.mention_unrun_scripts(choice);
            self.mention_written_files(choice);
        }
        Ok(start)
    }

    /// Whether the server has been seen to work, and so gets no update that has not.
    fn needs_proof(&self) -> bool {
        let Task {
            earlier, options, ..
        } = self.task;
        let has_worked = earlier
            .as_ref()
            .is_some_and(|whole| whole.pin.tools_of.is_some());
        has_worked && options.goal == Goal::Update && !options.is_forced
    }

    fn install(&self, variant: &Variant, resolved: &Resolved, reinstall: Reinstall) -> Result<()> {
        self.locker.note_trial(&resolved.pinned.id, false);
        install_tree(variant, resolved, reinstall, self.locker)
    }

    fn start_with(&self, variant: &Variant, resolved: &Resolved) -> Result<Listing> {
        let pin = Pin {
            trees: vec![resolved.pinned.clone()],
            ..Pin::default()
        };
        self.start(&variant.server, variant.agent.as_deref(), pin)
    }

    /// Finds something to pin in place of a tree that has failed to start with `error`.
    fn fall_back(
        &mut self,
        choice: &mut TreeChoice,
        error: anyhow::Error,
    ) -> Result<Option<Listing>> {
        let name = self.name().to_owned();
        let failed = choice.chosen.clone();
        let earlier = choice.earlier.clone();
        let earlier = earlier.filter(|earlier| earlier.pinned.versions == failed.pinned.versions);
        if let Some(earlier) = earlier.as_ref().filter(|earlier| earlier.pinned.held_back)
            && self.task.options.goal == Goal::Update
        {
            self.remarks.notes.push(format!(
                "`{name}` still does not start with newer dependencies, and keeps those that it has"
            ));

            choice.chosen = earlier.clone();
            return self.settle(choice);
        }
        // The same release has a tree already, which is newer than that of its release date.
        if earlier.is_none()
            && let Some((older, start)) = self.try_as_released(&choice.variant, &failed)
        {
            self.remarks.warnings.push(format!(
                "`{name}` does not start with today's dependencies, so it gets those of {}, when {} was released",
                older.pinned.as_of.strftime("%Y-%m-%d"),
                older.tree.headline()
            ));

            choice.chosen = older;
            return Ok(Some(start));
        }
        if self.task.options.is_forced && self.task.options.goal == Goal::Complete {
            return Ok(Some(Listing::Skipped(format!(
                "it did not start: {error:#}"
            ))));
        }
        Err(self.explain(choice, &error))
    }

    /// Returns `None` unless the server starts with the dependencies that it was released with.
    fn try_as_released(&self, variant: &Variant, failed: &Resolved) -> Option<(Resolved, Listing)> {
        (self.locker.progress)(self.name(), "resolving as of its release");
        let manager = manager_for(variant, self.locker.context).ok()?;
        let mut older = as_released(&manager, &variant.launch.request, failed).ok()??;
        if older.pinned.id == failed.pinned.id {
            return None;
        }
        older.pinned.held_back = true;
        self.install(variant, &older, Reinstall::IfMissing).ok()?;
        let start = self.start_with(variant, &older).ok()?;
        Some((older, start))
    }

    fn explain(&self, choice: &TreeChoice, error: &anyhow::Error) -> anyhow::Error {
        let Resolved { pinned, tree } = &choice.chosen;
        let unrun = self
            .locker
            .installs()
            .unrun_scripts(&pinned.id, tree.runner);
        let mut message = format!("it does not start with {}", tree.headline());
        if choice.earlier.is_some() {
            message += ", so it keeps the packages that it has";
        }
        let hint = match hint_of(error) {
            _ if !unrun.is_empty() => format!(
                "It may need install scripts, which were not run. If you trust them, lock it with `--allow-scripts {}`",
                unrun.join(",")
            ),
            Some(hint) => hint.to_owned(),
            None if self.task.options.goal == Goal::Update => {
                "Try again after its next release".to_owned()
            }
            None => "Correct what it says above, or pin it all the same with `--force`".to_owned(),
        };
        advise(format!("{message}: {error:#}"), hint)
    }

    fn mention_unrun_scripts(&mut self, choice: &TreeChoice) {
        let Resolved { pinned, tree } = &choice.chosen;
        let unrun = self
            .locker
            .installs()
            .unrun_scripts(&pinned.id, tree.runner);
        if !unrun.is_empty() {
            self.remarks.notes.push(format!(
                "The install scripts of {} were not run. If `{name}` needs them, run `mcpsmgr lock {name} --allow-scripts {}`",
                unrun.join(", "),
                unrun.join(","),
                name = self.name()
            ));
        }
    }

    fn mention_written_files(&mut self, choice: &TreeChoice) {
        // A Node server's new tree has got a copy.
        let Some(earlier) = choice
            .earlier
            .as_ref()
            .filter(|earlier| earlier.tree.runner == Runner::Uvx)
        else {
            return;
        };
        if let Some(path) = self
            .locker
            .installs()
            .written_files(&earlier.pinned.id)
            .first()
        {
            self.remarks.warnings.push(format!(
                "`{}` has written `{}` among its old packages. That is kept, but the new ones start without it",
                self.name(),
                self.locker.context.show_from_home(path)
            ));
        }
    }

    /// Gives the pin its tools, and returns a line for each that has changed. `start` is what came of
    /// the server's start, if it has been started already.
    fn record_tools(
        &mut self,
        whole: &mut WholePin,
        start: Option<Listing>,
    ) -> Result<Vec<String>> {
        let Task {
            server,
            earlier,
            options,
            ..
        } = self.task;
        let earlier = earlier.clone().unwrap_or_default();
        let is_same_code = start.is_none() && earlier.pin.has_tools_of(&server.definition);
        let start = match start {
            Some(start) => start,
            None if is_same_code && options.goal == Goal::Complete => {
                if !is_prepared(server, self.locker.context) {
                    // A teammate has locked it. Its tools are compared by `doctor` and `update`, and not here.
                    let _ = self.start(server, None, whole.pin.clone());
                }
                whole.pin.tools_of = earlier.pin.tools_of;
                whole.tools = earlier.tools;
                return Ok(Vec::new());
            }
            None => match self.start(server, None, whole.pin.clone()) {
                Ok(start) => start,
                Err(error)
                    if options.is_forced
                        || !earlier.pin.has_tools_of(&server.definition)
                            && !whole.trees.is_empty() =>
                {
                    Listing::Skipped(format!("it did not start: {error:#}"))
                }
                Err(error) if !whole.trees.is_empty() => {
                    return Err(advise(
                        format!("it no longer starts: {error:#}"),
                        format!(
                            "Install it again with `{} --force`",
                            server.layer.lock_command(server.name())
                        ),
                    ));
                }
                Err(error) => return Err(error.context("its tools cannot be listed")),
            },
        };
        match start {
            Listing::Done(tools) => {
                whole.pin.tools_of = Some(launch_digest(&server.definition));
                whole.tools = tools.digests();
                let store = self.locker.store();
                tools.remember(&store);
                if earlier.pin.tools_of.is_some() {
                    return Ok(tools.changes_from(&earlier.tools, &store));
                }
            }
            Listing::Skipped(reason) if is_same_code => {
                self.remarks.notes.push(format!(
                    "The tools of `{}` were not compared, because {reason}",
                    server.name()
                ));
                whole.pin.tools_of = earlier.pin.tools_of;
                whole.tools = earlier.tools;
            }
            Listing::Skipped(reason) => self.remarks.warnings.push(format!(
                "`{}` is locked without its tools, because {reason}; a `mcpsmgr lock` that can start it records them",
                server.name()
            )),
        }
        Ok(Vec::new())
    }

    /// Starts a variant of the server with `pin`, and lists its tools.
    fn start(&self, server: &Server, agent: Option<&str>, pin: Pin) -> Result<Listing> {
        let context = self.locker.context;
        let mut server = server.clone();
        server.pin = Some(ServerPin {
            pin,
            layer: server.layer,
        });
        // This fails for what the user has yet to give, and never for the server's own faults.
        let resolved = ResolvedLaunch::resolve(&server, agent, context).and_then(|resolved| {
            resolved.clone().with_env_file(context)?;
            Ok(resolved)
        });
        let resolved = match resolved {
            Ok(resolved) if resolved.launch.is_remote() && context.is_offline => {
                return Ok(Listing::Skipped("`--offline` was given".to_owned()));
            }
            Ok(resolved) => resolved,
            Err(error) => return Ok(Listing::Skipped(format!("{error:#}"))),
        };
        let written = server.definition.variants.for_optional_agent(agent)?.launch;
        let inherited = Inheritance::of(&written.effective(), &self.task.of_servers, context);

        (self.locker.progress)(server.name(), "starting");
        let own_limit = resolved.startup_timeout_ms.map(Duration::from_millis);
        let limit = self
            .task
            .options
            .start_time()
            .max(own_limit.unwrap_or_default());
        let outcome = net::block_on(async {
            let outcome = list_once(
                &resolved,
                &inherited.variables,
                context,
                Visitor::PLAIN,
                limit,
            )
            .await;
            if let (Ok(listed), Some(_)) = (&outcome, &resolved.locked) {
                prepare_lazy_start(&resolved, &inherited.variables, context, &listed.catalog).await;
            }
            mcp::wait_for_links().await;
            outcome
        });
        match outcome {
            Ok(Listed { catalog, .. }) => {
                Cache::new(context, &resolved, NO_CAPABILITIES).save(&catalog);
                Ok(Listing::Done(Tools::of(&catalog, &resolved, context)))
            }
            Err(error) if format!("{error:#}").contains(oauth::WANTS_SIGN_IN) => {
                Ok(Listing::Skipped(format!(
                    "it wants a sign-in, which `mcpsmgr login {}` does",
                    server.name()
                )))
            }
            Err(error) if resolved.stand_in_root.is_some() && hint_of(&error).is_none() => {
                Err(anyhow!("{error:#}\nIt is {KEPT_OUTSIDE}"))
            }
            Err(error) => Err(error),
        }
    }
}
