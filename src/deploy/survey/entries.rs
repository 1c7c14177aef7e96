//! Rendering the entry that a server should have in one file.

use std::cell::Cell;

use anyhow::Result;

use super::{Desired, Surveyor, Wanted};
use crate::agent::{Readers, Recipe, Rendered, Renderer, Scope, Style, Target};

use crate::deploy::record::Cause;
use crate::project::{Layer, ListKind, Server, TokenOwner};
use crate::txn::files;

/// How an entry is to be rendered, apart from what its server says.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    pub cause: Cause,
    pub style: Style,
    pub is_personal: bool,
    /// The entry is the one that every machine writes, so nothing of this one has a say.
    pub is_canonical: bool,
    pub was_guarded: bool,
    /// `import` took the entry in.
    pub is_imported: bool,
}

/// The server with the secrets that are stored for it, as the agent is to have it by default.
pub(super) fn recipe<'s>(server: &'s Server, agent: &str, style: Style) -> Recipe<'s> {
    Recipe {
        definition: &server.definition,
        secrets: server
            .secrets
            .iter()
            .map(|(key, stored)| (key.as_str(), stored.secret.value()))
            .collect(),
        style,
        is_on: server.definition.is_on_for(agent),
        wants_launcher: false,
        pin: server.pin.as_ref().map(|pinned| &pinned.pin),
    }
}

/// A listed server with exactly the secrets that the list declares, so that every clone gets the same bytes.
pub(super) fn listed_recipe<'s>(
    server: &'s Server,
    declared: &'s [String],
    agent: &str,
    style: Style,
) -> Recipe<'s> {
    let mut recipe = recipe(server, agent, style);
    recipe.secrets = declared
        .iter()
        .map(|key| {
            (
                key.as_str(),
                recipe.secrets.get(key.as_str()).copied().flatten(),
            )
        })
        .collect();
    recipe
}

/// Whether the project has a definition, a value or a sign-in of its own for the server.
pub(super) fn has_personal_version(server: &Server) -> bool {
    server.layer == Layer::Personal
        || server.tokens.owner == TokenOwner::Project
        || server
            .secrets
            .values()
            .any(|stored| stored.layer == Layer::Personal)
}

impl Surveyor<'_, '_> {
    /// The entry for one server.
    pub(super) fn render(
        &self,
        target: Target,
        manner: Manner,
        recipe: &Recipe,
    ) -> Result<Desired> {
        let mut desired = self.render_with(target, manner, |renderer| renderer.render(recipe))?;
        desired.is_on = recipe.is_on;
        desired.is_withheld = !recipe.is_on && target.agent.options.off.is_none();
        Ok(desired)
    }

    pub(super) fn render_with(
        &self,
        target: Target,
        manner: Manner,
        render: impl FnOnce(&Renderer) -> Result<Rendered>,
    ) -> Result<Desired> {
        let readers = Cell::new(None);
        let own_command = |args: &[&str]| {
            let chosen = self.readers(target, manner);
            readers.set(Some(chosen));
            let project = self.local_project_argument(target);
            let mut args = args.to_vec();
            if target.scope == Scope::Global && manner.cause == Cause::Listed {
                args.push("--global");
            }
            // Such an entry started its own server in every project, and goes on doing so.
            if target.scope == Scope::Global && manner.is_imported && args.first() == Some(&"run") {
                args.push("--stored");
            }
            if let Some(project) = &project {
                args.extend(["-C", project]);
            }
            self.launcher.command(chosen, &args)
        };
        let is_for_team =
            manner.cause == Cause::Listed && target.scope == Scope::Project && !manner.is_personal;
        let rendered = render(&Renderer {
            context: &self.layers.context,
            target,
            own_command: &own_command,
            reads_environment: !is_for_team,
            was_guarded: manner.was_guarded,
        })?;
        Ok(Desired {
            rendered,
            is_withheld: false,
            is_on: true,
            cause: manner.cause,
            style: manner.style,
            is_personal: manner.is_personal,
            readers: readers.get(),
            gateway: None,
            gateway_mode: Default::default(),
            is_accepted: true,
            shared_digest: None,
        })
    }

    /// Git is asked only when the answer changes the entry.
    fn readers(&self, target: Target, manner: Manner) -> Readers {
        if target.scope != Scope::Project {
            return Readers::Machine;
        }
        if manner.is_personal {
            return Readers::Project;
        }
        if manner.is_canonical || self.launcher.is_same_for_team() || self.may_be_committed(target)
        {
            Readers::Team
        } else {
            Readers::Project
        }
    }

    fn may_be_committed(&self, target: Target) -> bool {
        match self.layers.checkout() {
            Some(checkout) if checkout.git.is_some() => {
                let mut places = target.places(&self.layers.context);
                let first = places.first().cloned();
                places.retain(|place| place.path.exists() || Some(place) == first.as_ref());
                places
                    .iter()
                    .any(|place| !checkout.ignores(&files::resolve_links(&place.path)))
            }
            _ => matches!(self.layers.list(ListKind::Team), Ok(Some(_))),
        }
    }

    /// An agent has one personal layer for a whole repository. An entry there for a project in a
    /// subdirectory has to say which project it means.
    fn local_project_argument(&self, target: Target) -> Option<String> {
        if target.scope != Scope::Local {
            return None;
        }
        let checkout = self.layers.checkout()?;
        let within = checkout
            .root
            .strip_prefix(&checkout.git.as_ref()?.top)
            .ok()?;
        let root = self.layers.context.main_checkout.join(within);
        (!within.as_os_str().is_empty()).then(|| root.to_string_lossy().into_owned())
    }
}

impl From<Desired> for Wanted {
    fn from(desired: Desired) -> Self {
        Self::Entry(Box::new(desired))
    }
}
