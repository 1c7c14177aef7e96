//! Settling which agents, and which of their files, a command is about.

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::App;
use crate::agent::{Agent, Scope, Target};
use crate::error::advise;
use crate::ops::edit::Choice;
use crate::ops::refresh::Coverage;

/// The word that stands for every agent that is found.
const ALL: &str = "all";

#[derive(Args, Clone, Default)]
pub struct AgentArgs {
    /// The agent to use, or `all`; repeat it, or separate ids with commas
    #[arg(short, long = "agent", value_name = "ID", value_delimiter = ',')]
    agents: Vec<String>,
}

impl AgentArgs {
    pub fn is_given(&self) -> bool {
        !self.agents.is_empty()
    }

    /// Whether agents were named one by one, and not with `all`.
    pub fn names_single_agents(&self) -> bool {
        self.is_given() && !self.has_all()
    }

    fn has_all(&self) -> bool {
        self.agents
            .iter()
            .any(|id| id.trim().eq_ignore_ascii_case(ALL))
    }

    /// The agents that were named one by one, each once.
    fn spelled_out<'a>(&self, app: &'a App) -> Result<Vec<&'a Agent>> {
        let mut named: Vec<&Agent> = Vec::new();
        for id in self
            .agents
            .iter()
            .map(|id| id.trim())
            .filter(|id| !id.eq_ignore_ascii_case(ALL))
        {
            let agent = app.agents()?.get(id)?;
            if named.iter().all(|earlier| earlier.id != agent.id) {
                named.push(agent);
            }
        }
        Ok(named)
    }

    /// The agents that a command is limited to. There are none when it is for all of them.
    pub fn limit<'a>(&self, app: &'a App) -> Result<Vec<&'a Agent>> {
        let named = self.spelled_out(app)?;
        Ok(if self.has_all() { Vec::new() } else { named })
    }
}

#[derive(Args, Clone, Default)]
pub struct TargetArgs {
    #[command(flatten)]
    pub agents: AgentArgs,
    /// Use the agents' machine-wide files instead of the project's
    #[arg(short, long)]
    pub global: bool,
}

impl TargetArgs {
    pub fn is_explicit(&self) -> bool {
        self.global || self.agents.is_given()
    }

    fn target_of<'a>(&self, agent: &'a Agent) -> Target<'a> {
        if self.global {
            agent.target(Scope::Global)
        } else {
            agent.usual_target()
        }
    }

    fn targets_of<'a>(&self, agents: Vec<&'a Agent>) -> Result<Vec<Target<'a>>> {
        let mut targets = Vec::new();
        for agent in agents {
            let target = self.target_of(agent);
            ensure!(
                agent.has(target.scope),
                "{} has no machine-wide file",
                agent.name
            );
            targets.push(target);
        }
        Ok(targets)
    }

    /// Fails on an agent that is unknown, or that has no such file.
    pub fn check(&self, app: &App) -> Result<()> {
        self.targets_of(self.agents.spelled_out(app)?).map(drop)
    }

    /// The files to look in for entries that are there already.
    pub fn coverage<'a>(&self, app: &'a App) -> Result<Coverage<'a>> {
        let mut agents = self.agents.limit(app)?;
        if agents.is_empty() && !self.global {
            return Ok(Coverage::Usual);
        }
        if agents.is_empty() {
            agents.extend(
                app.agents()?
                    .iter()
                    .filter(|agent| agent.has(Scope::Global)),
            );
        }
        Ok(Coverage::Named(self.targets_of(agents)?))
    }

    /// Like [`Self::coverage`], for a command that changes nothing. Outside a project there are only
    /// the machine-wide files to read.
    pub fn coverage_to_read<'a>(&self, app: &'a App) -> Result<Coverage<'a>> {
        let args = Self {
            agents: self.agents.clone(),
            global: self.global || (self.agents.is_given() && !app.context.is_in_project()),
        };
        args.coverage(app)
    }

    /// The targets to write to: those named, ticked, or with `-y` detected, among the agents that `suit`.
    /// `holders` have the servers already, and are the default when there are any.
    pub fn choose<'a>(
        &self,
        app: &'a App,
        holders: &[Target<'a>],
        suits: impl Fn(&Agent) -> bool,
    ) -> Result<Vec<Target<'a>>> {
        let named = self.targets_of(self.agents.spelled_out(app)?)?;
        if self.agents.names_single_agents() {
            return Ok(named);
        }
        let mut offered = Vec::new();
        for agent in app.agents()?.iter().filter(|agent| suits(agent)) {
            let target = self.target_of(agent);
            if agent.has(target.scope) {
                offered.push(target);
            }
        }
        if self.agents.has_all() {
            return self.all_found(app, &offered, named);
        }
        if app.ui.interactive {
            return self.tick(app, offered, holders);
        }
        if !app.options.yes && !holders.is_empty() {
            return Ok(holders.to_vec());
        }
        if !app.options.yes && !app.options.dry_run {
            return Err(advise(
                "no agent was named, and there is no terminal to ask in",
                "Name one with `-a <id>`, or take the detected ones with `-y`",
            ));
        }
        let detected: Vec<Target> = offered
            .iter()
            .copied()
            .filter(|target| holders.contains(target) || self.is_detected(app, *target))
            .collect();
        if detected.is_empty() {
            if !self.global {
                app.layers()?.require_project()?;
            }
            return Err(none_found(
                if self.global {
                    "on this machine"
                } else {
                    "in this project"
                },
                &offered,
            ));
        }
        Ok(detected)
    }

    fn is_detected(&self, app: &App, target: Target) -> bool {
        match target.scope {
            Scope::Global => self.global && target.agent.installed(&app.context),
            Scope::Project | Scope::Local => target.agent.used_in_project(&app.context),
        }
    }

    /// Adds to `named` every agent that the project uses or that is installed. A machine-wide file is
    /// for every project, so it is written only with `--global` or by its agent's name.
    fn all_found<'a>(
        &self,
        app: &App,
        offered: &[Target<'a>],
        mut named: Vec<Target<'a>>,
    ) -> Result<Vec<Target<'a>>> {
        let mut left_out = Vec::new();
        for &target in offered {
            if named.contains(&target)
                || !(self.is_detected(app, target) || target.agent.installed(&app.context))
            {
                continue;
            }
            if target.scope == Scope::Global && !self.global {
                left_out.push(target.agent.id.as_str());
            } else {
                named.push(target);
            }
        }
        if !left_out.is_empty() {
            app.ui.note(&format!("The agents that have only a machine-wide file are left out; name them with `-a {}`", left_out.join(",")));
        }
        if named.is_empty() {
            return Err(none_found("on this machine", offered));
        }
        Ok(named)
    }

    fn tick<'a>(
        &self,
        app: &App,
        mut offered: Vec<Target<'a>>,
        holders: &[Target<'a>],
    ) -> Result<Vec<Target<'a>>> {
        let context = &app.context;
        let is_default = |target: &Target<'a>| match holders {
            [] => self.is_detected(app, *target),
            _ => holders.contains(target),
        };
        offered
            .sort_by_cached_key(|target| (!is_default(target), !target.agent.installed(context)));
        let mut items = Vec::new();
        for target in &offered {
            let path = target
                .file(context)
                .map(|path| context.show(&path))
                .unwrap_or_default();
            let remark = if target.scope == Scope::Global {
                " (machine-wide)"
            } else {
                ""
            };
            items.push((
                format!("{:<19} {path}{remark}", target.agent.name),
                is_default(target),
            ));
        }
        let ticked = app.ui.tick("Which agents?", &items)?;
        if ticked.is_empty() {
            bail!("no agent was ticked; nothing was changed");
        }
        Ok(ticked.into_iter().map(|index| offered[index]).collect())
    }
}

fn none_found(place: &str, offered: &[Target]) -> anyhow::Error {
    let ids: Vec<&str> = offered
        .iter()
        .map(|target| target.agent.id.as_str())
        .collect();
    advise(
        format!("no agent was detected {place}"),
        format!("Name one with `-a <id>`: {}", ids.join(", ")),
    )
}

/// The flags that choose a layer.
#[derive(Args, Clone, Copy, Default)]
pub struct LayerArgs {
    /// For you alone, in this project
    #[arg(long, global = true)]
    local: bool,
    /// For the store, even where this project has its own
    #[arg(short, long, global = true, conflicts_with = "local")]
    global: bool,
}

impl LayerArgs {
    pub fn choice(self) -> Choice {
        if self.local {
            Choice::Local
        } else if self.global {
            Choice::Store
        } else {
            Choice::InEffect
        }
    }

    /// The flag as it was given, for the end of a summary.
    pub fn flag(self) -> &'static str {
        match self.choice() {
            Choice::InEffect => "",
            Choice::Local => " --local",
            Choice::Store => " --global",
        }
    }
}
