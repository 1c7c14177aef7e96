//! Settling which agents, and which of their files, a command is about.

use anyhow::{Result, bail};
use clap::Args;

use super::App;
use crate::agent::{Agent, Scope, Target};
use crate::error::advise;
use crate::sync::Planner;

#[derive(Args, Default)]
pub struct TargetArgs {
    /// The agent to use; repeat it, or separate ids with commas
    #[arg(short, long = "agent", value_name = "ID", value_delimiter = ',')]
    pub agents: Vec<String>,
    /// Use the agents' machine-wide files instead of the project's
    #[arg(short, long)]
    pub global: bool,
}

impl TargetArgs {
    pub fn is_explicit(&self) -> bool {
        self.global || !self.agents.is_empty()
    }

    /// The targets named with `-a`.
    pub fn named<'a>(&self, app: &'a App) -> Result<Vec<Target<'a>>> {
        let mut targets = Vec::new();
        for id in &self.agents {
            let target = app.agents()?.get(id.trim())?.target(self.global);
            anyhow::ensure!(
                target.agent.has(target.scope),
                "{} has no machine-wide file",
                target.agent.name
            );
            targets.extend(Some(target).filter(|target| !targets.contains(target)));
        }
        Ok(targets)
    }

    /// The targets to look in for entries that are already there.
    pub fn existing<'a>(&self, app: &'a App) -> Result<Vec<Target<'a>>> {
        match (self.agents.is_empty(), self.global) {
            (false, _) => self.named(app),
            (true, true) => Ok(app
                .agents()?
                .iter()
                .filter(|agent| agent.has(Scope::Global))
                .map(|agent| agent.target(true))
                .collect()),
            (true, false) => Ok(Planner::reach(app.world()?)),
        }
    }

    /// The targets to write to: those named, ticked, or with `-y` detected, among the agents that `suit`.
    pub fn choose<'a>(
        &self,
        app: &'a App,
        suits: impl Fn(&Agent) -> bool,
    ) -> Result<Vec<Target<'a>>> {
        if !self.agents.is_empty() {
            return self.named(app);
        }
        let context = &app.context;
        let all = app
            .agents()?
            .iter()
            .filter(|agent| suits(agent))
            .map(|agent| agent.target(self.global));
        let is_detected = |target: &Target| match target.scope {
            Scope::Project => target.agent.used_in_project(context),
            Scope::Global => self.global && target.agent.installed(context),
        };
        let mut targets: Vec<Target> = all
            .filter(|target| target.agent.has(target.scope))
            .collect();
        if app.ui.interactive {
            targets.sort_by_cached_key(|target| {
                (!is_detected(target), !target.agent.installed(context))
            });
            let item = |target: &Target| {
                let path = target
                    .file(context)
                    .map(|path| context.show(&path))
                    .unwrap_or_default();
                (
                    format!(
                        "{:<19} {path}{}",
                        target.agent.name,
                        if target.scope == Scope::Global {
                            " (machine-wide)"
                        } else {
                            ""
                        }
                    ),
                    is_detected(target),
                )
            };
            let ticked = app.ui.tick(
                "Which agents?",
                &targets.iter().map(item).collect::<Vec<_>>(),
            )?;
            if ticked.is_empty() {
                bail!("no agent was ticked; nothing was changed");
            }
            return Ok(ticked.into_iter().map(|index| targets[index]).collect());
        }
        let ids = targets
            .iter()
            .map(|target| target.agent.id.as_str())
            .collect::<Vec<_>>()
            .join(", ");
        if !app.options.yes && !app.options.dry_run {
            return Err(advise(
                "no agent was named, and there is no terminal to ask in",
                "Name one with `-a <id>`, or take the detected ones with `-y`",
            ));
        }
        targets.retain(is_detected);
        if targets.is_empty() {
            let place = if self.global {
                "on this machine"
            } else {
                "in this project"
            };
            return Err(advise(
                format!("no agent was detected {place}"),
                format!("Name one with `-a <id>`: {ids}"),
            ));
        }
        Ok(targets)
    }
}
