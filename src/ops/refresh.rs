//! `deploy --refresh`: bringing the entries that are there in line with the layers.

use anyhow::Result;

use super::Workspace;
use crate::agent::{Agents, Scope, Style, Target};
use crate::deploy::{
    Extent, Report, Request, forget_gone_projects, has_shared_entries, known_checkouts,
    project_targets, usual_targets,
};
use crate::project::{Layers, Link, ListKind};

/// Which agents' files a command looks at.
#[derive(Clone, Default)]
pub enum Coverage<'a> {
    /// The project's, and the machine-wide ones that concern every project.
    #[default]
    Usual,
    /// Those that the user named.
    Named(Vec<Target<'a>>),
}

impl<'a> Coverage<'a> {
    pub fn targets(&self, layers: &Layers, agents: &'a Agents) -> Result<Vec<Target<'a>>> {
        match self {
            Self::Usual => usual_targets(layers, agents),
            Self::Named(targets) => Ok(targets.clone()),
        }
    }

    /// The request of a refresh. `status` and `doctor` make the same one.
    pub fn request(
        &self,
        layers: &Layers,
        agents: &'a Agents,
        names: Option<&[String]>,
    ) -> Result<Request<'a>> {
        let mut request = Request {
            extent: Extent::Everything,
            ..names.map(Request::about).unwrap_or_default()
        };
        for target in self.targets(layers, agents)? {
            request.target(target).is_named = matches!(self, Self::Named(_));
        }
        Ok(request)
    }
}

#[derive(Default)]
pub struct Refresh<'a> {
    pub coverage: Coverage<'a>,
    /// The only servers to refresh, when this is set.
    pub names: Option<Vec<String>>,
    pub style: Option<Style>,
    /// Also refresh every other project that has had something deployed.
    pub is_everywhere: bool,
}

pub fn refresh<'a>(workspace: &mut Workspace<'a, '_>, refresh: &Refresh<'a>) -> Result<()> {
    let mut request =
        refresh
            .coverage
            .request(workspace.layers, workspace.agents, refresh.names.as_deref())?;
    request.style = refresh.style;
    for name in workspace.layers.library.names()? {
        if request.covers(&name) {
            workspace.hide_stored_literals(&name)?;
        }
    }
    refresh_here(workspace, request)?;
    if refresh.is_everywhere {
        refresh_others(workspace, refresh)?;
    }
    if workspace.report.changes.is_empty() {
        workspace.report.info("No stored server is deployed here");
    }
    workspace.hide_from_undo_if_nothing_shows()
}

fn refresh_here<'a>(workspace: &mut Workspace<'a, '_>, request: Request<'a>) -> Result<()> {
    note_differences_from_store(workspace.layers, &request, &mut workspace.report)?;
    workspace.deploy(request)
}

/// Each project is all or nothing by itself, so that one broken file does not hold up the others.
fn refresh_others<'a>(workspace: &mut Workspace<'a, '_>, refresh: &Refresh<'a>) -> Result<()> {
    for root in forget_gone_projects(workspace.layers, workspace.txn)? {
        let shown = workspace.layers.context.show_from_home(&root);
        workspace
            .report
            .warn(format!("`{shown}` is gone, and is forgotten"));
    }
    let mut roots = known_checkouts(workspace.layers)?;
    roots.remove(&workspace.layers.context.project);
    for root in roots {
        let outcome = workspace.visit(&root, |there| {
            let mut targets = project_targets(there.layers, there.agents)?;
            if let Coverage::Named(named) = &refresh.coverage {
                targets.retain(|target| named.contains(target));
            }
            let mut request = Coverage::Named(Vec::new()).request(
                there.layers,
                there.agents,
                refresh.names.as_deref(),
            )?;
            request.style = refresh.style;
            // We know some projects only from an agent's personal layer. Their own files are not ours to adopt.
            if !has_shared_entries(there.layers, &targets) {
                request.extent = Extent::Deployed;
            }
            request.add_targets(targets);
            refresh_here(there, request)
        });
        if let Err(error) = outcome {
            let shown = workspace.layers.context.show_from_home(&root);
            workspace
                .report
                .failures
                .push(error.context(format!("`{shown}` is left as it is")));
        }
    }
    Ok(())
}

/// A refresh never changes a list, so it says where a stored server has gone another way.
pub(super) fn note_differences_from_store(
    layers: &Layers,
    request: &Request,
    report: &mut Report,
) -> Result<()> {
    for kind in [ListKind::Team, ListKind::Machine] {
        if request
            .targets
            .iter()
            .all(|asked| asked.target.scope != kind.scope())
        {
            continue;
        }
        let Some(list) = layers.list(kind)? else {
            continue;
        };
        for name in list.servers.keys().filter(|name| request.covers(name)) {
            let advice = match layers.link(name, kind)? {
                Link::StoreChanged => format!(
                    "; `mcpsmgr deploy {name}{}` puts the stored one there",
                    kind.flag()
                ),
                Link::Unrelated => String::new(),
                Link::None | Link::Same | Link::ListChanged => continue,
            };
            let place = match kind.scope() {
                Scope::Global => kind.label().to_owned(),
                _ => format!("`{}`", layers.context.show_from_home(&list.path)),
            };
            report.info(format!(
                "The stored `{name}` differs from the one in {place}, which stays in use{advice}"
            ));
        }
    }
    Ok(())
}

/// `deploy --portable` without names: every entry of the targets is to work without mcpsmgr.
pub fn make_portable<'a>(workspace: &mut Workspace<'a, '_>, coverage: &Coverage<'a>) -> Result<()> {
    let coverage = match coverage {
        Coverage::Usual => {
            workspace.layers.require_project()?;
            Coverage::Named(project_targets(workspace.layers, workspace.agents)?)
        }
        named => named.clone(),
    };
    let mut request = coverage.request(workspace.layers, workspace.agents, None)?;
    request.style = Some(Style::Portable);
    for kind in [ListKind::Team, ListKind::Machine] {
        if request
            .targets
            .iter()
            .any(|asked| asked.target.scope == kind.scope())
            && let Some(list) = workspace.layers.list_mut(kind)?
        {
            list.portable = true;
            for id in list.mentioned_agents() {
                request.target(workspace.agents.get(&id)?.target(kind.scope()));
            }
        }
    }
    workspace.deploy(request)
}
