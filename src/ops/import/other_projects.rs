//! The personal layers that an agent keeps for other projects, as Claude Code does in `~/.claude.json`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::definitions::combine;
use super::placing::store_without_values;
use super::read::Reader;
use super::{Found, Wanted, import};
use crate::agent::{Agent, Agents, Scope};
use crate::deploy::{Report, quoted};
use crate::edit::Map;
use crate::ops::Workspace;
use crate::project::{self, Layers};

/// The entries that an agent has for one directory.
pub struct OtherProject<'a> {
    /// It is `None` where the directory is no project's root. Its servers can then only be stored.
    pub root: Option<PathBuf>,
    /// The directory as the user knows it.
    pub shown: String,
    pub found: Vec<Found<'a>>,
}

/// Reads the personal layer of each directory that the agents list, apart from the current project.
pub fn find_in_other_projects<'a>(
    layers: &Layers,
    all_agents: &'a Agents,
    agents: &[&'a Agent],
    wanted: &Wanted,
    report: &mut Report,
) -> Result<Vec<OtherProject<'a>>> {
    let here = &layers.context;
    let mut projects = Vec::new();
    for agent in agents.iter().filter(|agent| agent.has(Scope::Local)) {
        for (dir, entries) in agent.personal_layers(here) {
            if here.is_in_project() && dir == here.main_checkout {
                continue;
            }
            match find_in(layers, all_agents, agent, &dir, &entries, wanted, report) {
                Ok(project) if project.found.is_empty() => {}
                Ok(project) => projects.push(project),
                Err(error) => report.fail(
                    error.context(format!("`{}` is left as it is", here.show_from_home(&dir))),
                ),
            }
        }
    }
    Ok(projects)
}

fn find_in<'a>(
    layers: &Layers,
    agents: &'a Agents,
    agent: &'a Agent,
    dir: &Path,
    entries: &Map,
    wanted: &Wanted,
    report: &mut Report,
) -> Result<OtherProject<'a>> {
    let shown = layers.context.show_from_home(dir);
    let mut there = layers.context.clone();
    project::enter_at(&mut there, dir.to_owned());
    let is_root = dir.is_absolute()
        && dir.canonicalize().is_ok_and(|real| real == dir)
        && there.is_in_project()
        && there.main_checkout == dir;
    if is_root {
        let layers = Layers::load(&there)?;
        let found = Reader::new(&layers, wanted, Some(&shown), report)?
            .read_targets(agents, &[agent.target(Scope::Local)])?;
        return Ok(OtherProject {
            root: Some(dir.to_owned()),
            shown,
            found,
        });
    }

    let mut reader = Reader::new(layers, wanted, Some(&shown), report)?;
    for (key, fields) in entries {
        if let Value::Object(fields) = fields {
            reader.read_unreachable(agent.target(Scope::Local), key, fields, &[]);
        }
    }
    let found = reader.finish();
    Ok(OtherProject {
        root: None,
        shown,
        found,
    })
}

/// Each project is all or nothing by itself, so that one broken file does not hold up the others.
pub fn import_other_projects<'a>(workspace: &mut Workspace<'a, '_>, projects: &[OtherProject<'a>]) {
    for OtherProject { root, shown, found } in projects {
        let outcome = match root {
            Some(root) => workspace.visit(root, |there| import(there, found)),
            None => store_only(workspace, shown, found),
        };
        if let Err(error) = outcome {
            workspace
                .report
                .fail(error.context(format!("`{shown}` is left as it is")));
        }
    }
}

/// Stores the servers whose names are free.
fn store_only(workspace: &mut Workspace, shown: &str, found: &[Found]) -> Result<()> {
    let mut keys = Vec::new();
    for entry in found {
        if !workspace.layers.library.contains(&entry.name) {
            store_without_values(workspace, combine(&entry.name, &[entry]))?;
        }
        keys.push(entry.key.clone());
    }
    let secrets = if found.iter().any(Found::has_literal_secret) {
        ", with a secret in clear text"
    } else {
        ""
    };
    workspace.report.warn(format!(
        "{} has {} for `{shown}`, which is not the root of a project; that stays unmanaged{secrets}",
        found[0].target.agent.name,
        quoted(&keys)
    ));
    Ok(())
}
