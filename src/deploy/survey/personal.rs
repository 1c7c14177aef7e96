//! Getting what is for this user alone to an agent, without touching what git tracks.
//!
//! An agent with a personal layer of its own gets it there. For any other agent it goes into the
//! project's file, provided that git does not track that.

use std::rc::Rc;

use anyhow::Result;
use indexmap::IndexSet;

use super::entries::{Manner, has_personal_version, listed_recipe, recipe};
use super::shared::{Wish, unusable};
use super::{Desired, Perspective, Surveyor, Wanted};
use crate::agent::{GATEWAY_ENTRY, Inherits, Recipe, Rendered, Scope, Style, Target};
use crate::deploy::inventory::Places;
use crate::deploy::record::{Cause, Written};
use crate::deploy::{Decision, Note, Site, Slot, TargetRequest, Usage};
use crate::error::advise;
use crate::project::{Layer, Server, TokenOwner};
use crate::txn::files;

impl<'a, 'l> Surveyor<'a, 'l> {
    /// The servers that the agent gets for this user alone.
    pub(super) fn local_names(&self, target: Target) -> Vec<String> {
        let Some(personal) = self.layers.personal() else {
            return Vec::new();
        };
        let names = personal.state.local.keys();
        names
            .filter(|name| self.is_local(target, name))
            .cloned()
            .collect()
    }

    pub(super) fn is_local(&self, target: Target, name: &str) -> bool {
        target.scope != Scope::Global
            && self
                .layers
                .personal()
                .is_some_and(|personal| personal.state.is_local_for(name, &target.agent.id))
    }

    /// The server as this user has it here, with their own switch.
    fn personal_recipe<'s>(&self, server: &'s Server, target: Target, style: Style) -> Recipe<'s>
    where
        'l: 's,
    {
        let id = &target.agent.id;
        let mut recipe = recipe(server, id, style);
        recipe.is_on = server.is_on(Some(id));
        recipe.wants_launcher = server.tokens.owner == TokenOwner::Project;
        if server.layer == Layer::TEAM
            && let Ok(Some(list)) = self.list(target)
            && let Some(listed) = list.servers.get(server.name())
        {
            // The list says which values are stored. The user's local ones come on top of those.
            recipe
                .secrets
                .retain(|key, _| server.secrets[*key].layer == Layer::Personal);
            recipe
                .secrets
                .extend(listed_recipe(server, &listed.secrets, id, style).secrets);
        }
        recipe
    }

    fn render_personal(
        &self,
        target: Target,
        manner: Manner,
        server: &Server,
        wants_launcher: bool,
    ) -> Result<Desired> {
        let mut recipe = self.personal_recipe(server, target, manner.style);
        recipe.wants_launcher |= wants_launcher;
        self.render(
            target,
            Manner {
                is_personal: true,
                ..manner
            },
            &recipe,
        )
    }

    /// What the project's file should hold, given the entry that everybody else would get. What does
    /// not go there is noted for the agent's personal sites.
    pub(super) fn with_personal_layer(
        &mut self,
        target: Target<'a>,
        places: &Places,
        name: &str,
        mut manner: Manner,
        shared: Desired,
    ) -> Result<Desired> {
        let (Scope::Project, Some(personal)) = (target.scope, self.layers.personal()) else {
            return Ok(shared);
        };
        let is_listed = manner.cause == Cause::Listed;
        let is_guarded = is_listed && shared.rendered.guarded && manner.style != Style::Portable;
        if !personal.exists()
            && !self.layers.is_marked_local(name)
            && personal.state.switches.is_empty()
            && !is_guarded
        {
            return Ok(shared);
        }
        let Ok(Some(server)) = self.lookup(name, Perspective::User(Scope::Project)) else {
            return Ok(shared);
        };
        // A portable entry is meant to do without what mcpsmgr keeps, unless `--local` asked for it.
        let is_marked = self.layers.is_marked_local(name);
        let has_own_version = has_personal_version(&server)
            && (is_marked || (is_listed && manner.style != Style::Portable));
        let is_on = server.is_on(Some(&target.agent.id));
        if !has_own_version && !is_guarded && is_on == shared.is_on {
            return Ok(shared);
        }
        if !is_on && target.agent.has(Scope::Local) {
            if !shared.is_withheld {
                self.switched_off.insert(name.to_owned());
            }
            return Ok(shared);
        }

        if has_own_version && manner.style == Style::Portable {
            manner.style = Style::Hidden;
        }
        let starts_launcher = shared.rendered.launcher_reason.is_some();
        let mut own = self.render_personal(target, manner, &server, starts_launcher)?;
        if is_on == shared.is_on && does_the_same(&shared.rendered, &own.rendered) {
            return Ok(shared);
        }
        if self.goes_to_project_file(target, places, name)? {
            own.shared_digest = shared.shared_digest;
            return Ok(own);
        }
        Ok(shared)
    }

    /// The wish for a server that only this user has. Returns `None` if it does not go into the project's file.
    pub(super) fn local_wish(
        &mut self,
        target: Target<'a>,
        places: &Places,
        name: &str,
        written: Option<&Written>,
    ) -> Result<Option<Wish>> {
        if !self.goes_to_project_file(target, places, name)? {
            return Ok(None);
        }
        self.personal_wish(target, name, written).map(Some)
    }

    fn personal_wish(
        &mut self,
        target: Target<'a>,
        name: &str,
        written: Option<&Written>,
    ) -> Result<Wish> {
        let server = match self.lookup(name, Perspective::User(Scope::Project)) {
            Ok(Some(server)) => server,
            other => return Ok((unusable(other, name), None)),
        };
        // Worktrees share the agent's personal layer, and each may list another version.
        let depends_on_checkout = target.scope == Scope::Local
            && server.layer == Layer::TEAM
            && !self.is_imported(target, name, written);
        let site = Site::entries(target);
        let claim = self
            .request
            .part_for(site)
            .and_then(|asked| asked.claim_on(site, name));
        let desired = self.render_personal(
            target,
            self.manner_for(claim, Cause::Local, written),
            &server,
            depends_on_checkout,
        )?;
        Ok((desired.into(), Some(server)))
    }

    /// Whether `import` has taken the entry in, or is doing so now.
    fn is_imported(&self, target: Target, name: &str, written: Option<&Written>) -> bool {
        let site = Site::entries(target);
        written.is_some_and(|written| written.is_imported)
            || self
                .request
                .part_for(site)
                .is_some_and(|asked| asked.claim_on(site, name).is_some())
    }

    /// The gateway applies the personal layer itself. Its entry has to differ for this user only to say
    /// which agent is asking, or to pass on another variable.
    pub(super) fn personal_gateway(
        &mut self,
        target: Target<'a>,
        places: &Places,
        manner: Manner,
        serving: &super::gateway::Serving,
        servers: &[Rc<Server>],
        shared: Desired,
    ) -> Result<Desired> {
        let id = &target.agent.id;
        if !servers.iter().any(|server| {
            server.switches.contains_key(id) || self.layers.is_marked_local(server.name())
        }) {
            return Ok(shared);
        }
        let mut recipes = Vec::new();
        for server in servers {
            let mut recipe = self.personal_recipe(server, target, Style::Hidden);
            // A switch for every agent needs no word in the entry.
            recipe.is_on = server
                .switches
                .get(id)
                .copied()
                .unwrap_or(server.definition.is_on_for(id));
            recipes.push(recipe);
        }
        let manner = Manner {
            is_personal: true,
            ..manner
        };
        let own = self.render_gateway(target, manner, serving, &recipes)?;
        let passes_on_enough = target.agent.variables.inherits == Inherits::All
            || own
                .rendered
                .needs
                .iter()
                .all(|variable| shared.rendered.needs.contains(variable));
        if passes_on_enough && (shared.rendered.names_agent || !own.rendered.names_agent) {
            return Ok(shared);
        }
        if target.agent.has(Scope::Local) {
            let local = Manner {
                cause: Cause::Local,
                ..manner
            };
            self.local_gateway = Some(self.render_gateway(
                target.agent.target(Scope::Local),
                local,
                serving,
                &recipes,
            )?);
        } else if self.goes_to_project_file(target, places, GATEWAY_ENTRY)? {
            return Ok(Desired {
                shared_digest: shared.shared_digest,
                is_accepted: shared.is_accepted,
                ..own
            });
        }
        Ok(shared)
    }

    /// Whether a personal entry goes into the project's file. If not, it is noted for the agent's
    /// personal layer; where there is none, the user is warned, or a `--local` command fails.
    fn goes_to_project_file(
        &mut self,
        target: Target,
        places: &Places,
        name: &str,
    ) -> Result<bool> {
        if target.agent.has(Scope::Local) {
            self.local_entries.insert(name.to_owned());
            return Ok(false);
        }
        let file = self.inventory.file_of(places, name);
        if !self.is_tracked(file) {
            return Ok(true);
        }
        let agent = &target.agent.name;
        let shown = self.layers.context.show(file);
        let message = format!(
            "{agent} cannot get your local settings for `{name}`: it has no personal file for a project, and git tracks `{shown}`"
        );
        if self.request.is_local {
            let id = &target.agent.id;
            let hint = format!(
                "Go without `--local`, or leave {agent} out: with `-a` where the command has it, or with `mcpsmgr remove {name} -a {id}`"
            );
            return Err(advise(message, hint));
        }
        let is_asked_for = self
            .request
            .part_for(Site::entries(target))
            .is_some_and(|asked| asked.put.contains(name));
        if is_asked_for
            && self.list(target)?.is_none()
            && self.inventory.find(places, name).is_none()
        {
            return Err(advise(
                message,
                format!("Drop them first, with `mcpsmgr remove {name} --local`"),
            ));
        }
        self.note(Note::Warning(message));
        Ok(false)
    }

    /// A command with `--local` leaves a tracked file alone, even where a refresh would not.
    pub(super) fn spare_if_tracked(&self, slot: &mut Slot) {
        let is_shared_file =
            slot.site == Site::entries(slot.site.target.agent.target(Scope::Project));
        if self.request.is_local
            && is_shared_file
            && slot.decision != Decision::Keep
            && self.is_tracked(self.inventory.file_of(&slot.places, &slot.name))
        {
            slot.wanted = Wanted::Unmanaged;
            slot.decision = Decision::Keep;
        }
    }

    pub(super) fn is_tracked(&self, file: &std::path::Path) -> bool {
        self.layers
            .checkout()
            .is_some_and(|checkout| checkout.tracks(file))
    }

    /// Surveys the agent's personal layer and its off lists, after its project file.
    pub(super) fn survey_personal_sites(&mut self, asked: &TargetRequest<'a>) -> Result<()> {
        let agent = asked.target.agent;
        let local_entries = std::mem::take(&mut self.local_entries);
        let mut switched_off = std::mem::take(&mut self.switched_off);
        if !agent.has(Scope::Local) {
            return Ok(());
        }
        self.survey_local_entries(asked, &local_entries)?;

        let mut off_machine_wide = self.switched_off_machine_wide(asked.target)?;
        let project_list = agent.off_list(Scope::Project, &self.layers.context);
        if !switched_off.is_empty()
            && project_list.is_none_or(|place| self.is_tracked(&files::resolve_links(&place.path)))
        {
            // The list in the machine-wide file works for any server.
            off_machine_wide.append(&mut switched_off);
        }
        self.survey_off_list(Site::off_list(asked.target), &switched_off)?;
        self.survey_off_list(
            Site::off_list(agent.target(Scope::Global)),
            &off_machine_wide,
        )
    }

    /// Loads a personal site, unless nothing is wanted there and nothing was written there. The file
    /// can be megabytes of the agent's own history.
    fn open_personal_site(
        &mut self,
        site: Site<'a>,
        wanted: &IndexSet<String>,
    ) -> Result<Option<(Places, IndexSet<String>)>> {
        let is_known = self
            .layers
            .personal()
            .is_some_and(|personal| personal.exists());
        if wanted.is_empty() && !(is_known && site.has_record(self.layers)) {
            return Ok(None);
        }
        let places = self.inventory.load(self.layers, site)?;
        // A personal entry or switch applies to the project's entry that has its key.
        let shared_scope = if site.target.scope == Scope::Global {
            Scope::Global
        } else {
            Scope::Project
        };
        if let Ok(shared) = self.inventory.load(
            self.layers,
            Site::entries(site.target.agent.target(shared_scope)),
        ) {
            for name in wanted {
                let key = self.inventory.key_of(&shared, name).to_owned();
                self.inventory.prefer_key(&places, name, &key);
            }
        }
        let mut names = wanted.clone();
        names.extend(
            self.inventory
                .recorded_names(&places, &site.target.agent.id),
        );
        names.retain(|name| self.request.covers(name) || name == GATEWAY_ENTRY);
        Ok(Some((places, names)))
    }

    fn survey_local_entries(
        &mut self,
        asked: &TargetRequest<'a>,
        wanted: &IndexSet<String>,
    ) -> Result<()> {
        let target = asked.target.agent.target(Scope::Local);
        let site = Site::entries(target);
        let mut gateway = self.local_gateway.take();
        let mut wanted = wanted.clone();
        wanted.extend(gateway.as_ref().map(|_| GATEWAY_ENTRY.to_owned()));
        let claimed = asked
            .claims
            .keys()
            .filter(|(scope, _)| *scope == Scope::Local);
        wanted.extend(claimed.map(|(_, name)| name.clone()));
        wanted.extend(asked.take_local.iter().cloned());
        let Some((places, names)) = self.open_personal_site(site, &wanted)? else {
            return Ok(());
        };
        self.assign_keys(asked, site, &places);
        for name in names {
            let written = self.inventory.written(&places, &name).cloned();
            let (wish, server) = if name == GATEWAY_ENTRY {
                match gateway.take() {
                    Some(desired) => (Wanted::Entry(Box::new(desired)), None),
                    None => (Wanted::Unwanted, None),
                }
            } else if self
                .request
                .rename
                .as_ref()
                .is_some_and(|(from, _)| *from == name)
                || asked.take_local.contains(&name)
            {
                (Wanted::Removed, None)
            } else if wanted.contains(&name)
                || (self.is_local(target, &name)
                    && self.is_imported(target, &name, written.as_ref()))
            {
                self.ensure_not_another_projects(&places, &name, written.as_ref())?;
                self.personal_wish(target, &name, written.as_ref())?
            } else if self.may_be_another_worktrees(&name) {
                (Wanted::AnotherWorktrees, None)
            } else {
                (Wanted::Unwanted, None)
            };
            self.want(site, &places, &name, wish, server);
        }
        Ok(())
    }

    /// The projects of one repository share the agent's personal layer, which has one entry for a name.
    fn ensure_not_another_projects(
        &self,
        places: &Places,
        name: &str,
        written: Option<&Written>,
    ) -> Result<()> {
        if written.is_some()
            || self.inventory.find(places, name).is_none()
            || !self.request.is_local
        {
            return Ok(());
        }
        let repository = &self.layers.context.main_checkout;
        for other in Usage::default().of(self.layers, name)? {
            if let Some(root) = &other.project
                && other.scope == Scope::Local
                && root.starts_with(repository)
                && !other.is_here(self.layers)
            {
                let project = self.layers.context.show_from_home(root);
                return Err(advise(
                    format!(
                        "`{project}` has a local `{name}` too, and the agent keeps one for the whole repository"
                    ),
                    "Give this one another `--name`",
                ));
            }
        }
        Ok(())
    }

    /// Worktrees share the agent's personal layer, so an entry that this one has no use for may be
    /// there for another. It goes when the user's settings for the server do.
    fn may_be_another_worktrees(&self, name: &str) -> bool {
        self.layers.personal().is_some_and(|personal| {
            let state = &personal.state;
            let has_settings = state
                .switches
                .get(name)
                .is_some_and(|switches| switches.values().any(|is_on| *is_on))
                || personal.library.contains(name)
                || state.own_sign_in.contains(name)
                || personal
                    .secrets
                    .keys(name)
                    .is_ok_and(|keys| !keys.is_empty());
            let is_being_changed = self.request.names.is_some();
            state.checkouts.len() > 1 && has_settings && !is_being_changed
        })
    }

    /// The servers in the agent's machine-wide file that the user has switched off in this project.
    fn switched_off_machine_wide(&mut self, target: Target<'a>) -> Result<IndexSet<String>> {
        let switched = self
            .layers
            .personal()
            .into_iter()
            .flat_map(|personal| personal.state.switches.keys());
        let mut names = IndexSet::new();
        for name in switched {
            let Ok(Some(server)) = self.lookup(name, Perspective::User(Scope::Project)) else {
                continue;
            };
            if server.switch_for(&target.agent.id) == Some(false) {
                let places = self.inventory.load(
                    self.layers,
                    Site::entries(target.agent.target(Scope::Global)),
                )?;
                if self.inventory.find(&places, name).is_some() {
                    names.insert(name.clone());
                }
            }
        }
        Ok(names)
    }

    fn survey_off_list(&mut self, site: Site<'a>, wanted: &IndexSet<String>) -> Result<()> {
        let Some((places, names)) = self.open_personal_site(site, wanted)? else {
            return Ok(());
        };
        for name in names {
            let wish = if wanted.contains(&name) {
                let manner = Manner {
                    is_personal: true,
                    style: Style::Hidden,
                    ..self.manner(Cause::Local, None)
                };
                Wanted::Entry(Box::new(
                    self.render_with(site.target, manner, |_| Ok(Rendered::default()))?,
                ))
            } else {
                Wanted::Unwanted
            };
            self.want(site, &places, &name, wish, None);
        }
        Ok(())
    }
}

/// Whether the shared entry already does what the personal one would. The launcher applies the
/// personal layer itself, if the agent hands it all the variables that it needs.
fn does_the_same(shared: &Rendered, own: &Rendered) -> bool {
    let both_start_launcher = shared.launcher_reason.is_some() && own.launcher_reason.is_some();
    if !both_start_launcher {
        return shared.entry == own.entry;
    }
    own.copies.is_empty()
        && (shared.names_agent || !own.names_agent)
        && (shared.entry == own.entry
            || own
                .needs
                .iter()
                .all(|variable| shared.needs.contains(variable)))
}
