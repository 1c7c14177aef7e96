//! What a project's files and the machine-wide files should hold.

use std::rc::Rc;

use anyhow::{Result, ensure};
use indexmap::IndexSet;

use super::entries::{Manner, listed_recipe, recipe};
use super::{Desired, Perspective, Surveyor, Wanted};
use crate::agent::{self, GATEWAY_ENTRY, Readers, Scope, Style, Target};
use crate::deploy::authorship::locked;
use crate::deploy::inventory::Places;
use crate::deploy::record::{Cause, Written, entry_digest};
use crate::deploy::{Claim, Extent, Reason, Site, TargetRequest};
use crate::project::{LIST_FILE, ListKind, Listed, Server, ServerList};
use crate::txn::files;

/// A wish, with the server that it is for.
pub(super) type Wish = (Wanted, Option<Rc<Server>>);

impl<'a, 'l> Surveyor<'a, 'l> {
    pub(super) fn list(&self, target: Target) -> Result<Option<&'l ServerList>> {
        self.layers.list(ListKind::of(target.scope))
    }

    /// Reads the target's files. A clone could link one to a file of the user's, so a file that the
    /// project's list speaks for has to be in the project.
    pub(super) fn open(&mut self, asked: &TargetRequest<'a>) -> Result<Places> {
        let target = asked.target;
        let places = self.inventory.load(self.layers, Site::entries(target))?;
        let is_listed = self
            .list(target)?
            .is_some_and(|list| list.mentioned_agents().contains(&target.agent.id));
        if target.scope == Scope::Project && is_listed {
            let context = &self.layers.context;
            for at in places.iter() {
                let real_path = files::resolve_links(&at.place.path);
                ensure!(
                    real_path.starts_with(&context.project)
                        && !real_path.starts_with(context.project.join(".git")),
                    "`{}` leads outside the project, where {LIST_FILE} may not write",
                    context.show(&at.place.path)
                );
            }
        }
        Ok(places)
    }

    pub(super) fn survey_target(
        &mut self,
        asked: &TargetRequest<'a>,
        places: &Places,
    ) -> Result<()> {
        let asked = &self.with_rename(asked, places);
        let site = Site::entries(asked.target);
        self.assign_keys(asked, site, places);
        let served = self.survey_gateway(asked, places)?;
        for name in self.candidates(asked, places)? {
            if served.as_ref().is_some_and(|_| name == GATEWAY_ENTRY)
                || !self.request.covers(&name) && !asked.names(&name)
            {
                continue;
            }
            let is_served = served.as_ref().is_some_and(|served| served.contains(&name));
            let (wanted, server) = self.wish(asked, places, &name, is_served)?;
            self.want(site, places, &name, wanted, server);
        }
        if asked.target.scope == Scope::Project {
            self.survey_personal_sites(asked)?;
        }
        Ok(())
    }

    /// Tells the inventory the keys of the entries that are claimed, or that may be new.
    pub(super) fn assign_keys(&mut self, asked: &TargetRequest, site: Site, places: &Places) {
        let target = site.target;
        for ((scope, name), claim) in &asked.claims {
            if let (Some(key), true) = (&claim.key, *scope == target.scope) {
                self.inventory.set_key(places, name, key);
            }
        }
        for name in asked.put.iter().cloned().chain(self.local_names(target)) {
            if let Ok(Some(server)) = self.lookup(&name, Perspective::User(target.scope))
                && let Some(key) = server.definition.variants.entry_name(&target.agent.id)
            {
                self.inventory.prefer_key(places, &name, key);
            }
        }
    }

    /// A rename is a removal and a deployment, wherever the old name was deployed.
    fn with_rename(&self, asked: &TargetRequest<'a>, places: &Places) -> TargetRequest<'a> {
        let mut asked = asked.clone();
        let Some((from, to)) = &self.request.rename else {
            return asked;
        };
        let written = self
            .inventory
            .written(places, from)
            .filter(|written| written.is_for(&asked.target.agent.id));
        let is_served = self
            .inventory
            .gateway_limit(places, asked.target)
            .is_some_and(|limit| limit.contains(from));
        // An entry that only another branch has is not brought to this one.
        let is_here = self.inventory.find(places, from).is_some()
            || written.is_some_and(|written| self.is_to_be_restored(&asked, places, written));
        if (written.is_some() && is_here) || is_served {
            asked.take.insert(from.clone());
            if written.is_none_or(|written| written.cause != Some(Cause::Local)) {
                asked.put.insert(to.clone());
            }
        }
        asked
    }

    /// Every name that may need a decision. The list's come first, so that each clone gets its order.
    fn candidates(&self, asked: &TargetRequest, places: &Places) -> Result<IndexSet<String>> {
        let target = asked.target;
        let id = &target.agent.id;
        let mut names = IndexSet::new();
        if let Some(list) = self.list(target)? {
            let listed = list.servers.iter().filter(|(_, listed)| listed.is_for(id));
            names.extend(listed.map(|(name, _)| name.clone()));
            let locked = list
                .saved_lock()?
                .into_iter()
                .flat_map(|lock| &lock.servers);
            names.extend(
                locked
                    .filter(|(_, locked)| locked.agents.contains_key(id))
                    .map(|(name, _)| name.clone()),
            );
        }
        names.extend(self.inventory.present_names(places));
        names.extend(self.inventory.recorded_names(places, id));
        names.extend(asked.put.iter().chain(&asked.take).cloned());
        names.extend(self.local_names(target));
        Ok(names)
    }

    /// Why we wrote an entry. Version 0.5.0 did not record that, but listed all that it deployed.
    pub(super) fn cause_of(&self, written: &Written, target: Target, name: &str) -> Cause {
        let has_list = matches!(self.list(target), Ok(Some(_)));
        let was_listed = target.scope == Scope::Project
            && has_list
            && (written.gateway.is_some()
                || self
                    .layers
                    .personal()
                    .is_some_and(|personal| personal.saved_state().accepted.contains_key(name)));
        written.cause.unwrap_or(if was_listed {
            Cause::Listed
        } else {
            Cause::Deployed
        })
    }

    fn wish(
        &mut self,
        asked: &TargetRequest<'a>,
        places: &Places,
        name: &str,
        is_served: bool,
    ) -> Result<Wish> {
        let target = asked.target;
        let id = &target.agent.id;
        if asked.take.contains(name) {
            return Ok((Wanted::Removed, None));
        }
        let list = self.list(target)?;
        let listed = list
            .and_then(|list| list.servers.get(name))
            .filter(|listed| listed.is_for(id));
        let written = self
            .inventory
            .written(places, name)
            .filter(|written| written.is_for(id))
            .cloned();
        let cause = written
            .as_ref()
            .map(|written| self.cause_of(written, target, name));
        let is_locked = locked(self.layers, Site::entries(target), name)?
            .is_some_and(|locked| locked.agents.contains_key(id));
        let is_local = self.is_local(target, name);

        if !is_served {
            if let (Some(list), Some(listed)) = (list, listed) {
                return self.listed_wish(asked, places, list, listed, written.as_ref());
            }
            // On a branch without the list, what it once listed follows the store, if it came from there.
            let was_deployed =
                cause == Some(Cause::Deployed) || (cause == Some(Cause::Listed) && list.is_none());
            let is_asked_for = asked.put.contains(name) || asked.claim(name).is_some();
            let is_stranger = cause.is_none() && !is_locked && !is_local;
            if is_asked_for || was_deployed || (is_stranger && self.may_adopt(asked, places, name))
            {
                return self.deployed_wish(asked, places, name, written.as_ref());
            }
        }
        if is_local && let Some(wish) = self.local_wish(target, places, name, written.as_ref())? {
            return Ok(wish);
        }
        if cause.is_some() || is_locked || (is_served && asked.claim(name).is_some()) {
            return Ok((Wanted::Unwanted, None));
        }
        Ok((Wanted::Unmanaged, None))
    }

    /// A machine-wide file that the user did not name keeps its namesakes, if the agent has project
    /// files. An entry without a launch changes another layer's entry, and is the user's.
    fn may_adopt(&self, asked: &TargetRequest, places: &Places, name: &str) -> bool {
        let Some((entry, at)) = self.inventory.find(places, name) else {
            return false;
        };
        let Target { agent, scope } = asked.target;
        let is_open_to_adoption = scope == Scope::Project
            || asked.is_named
            || !agent.has(Scope::Project)
            || at.place.obsolete;
        self.request.extent == Extent::Everything
            && is_open_to_adoption
            && self.inventory.written(places, name).is_none()
            && agent::transport_of(entry, Some(agent)).is_some()
    }

    /// How to render an entry: in the style that is asked for, else as it was last deployed.
    pub(super) fn manner(&self, cause: Cause, written: Option<&Written>) -> Manner {
        Manner {
            cause,
            style: self
                .request
                .style
                .or(written.map(Written::style))
                .unwrap_or_default(),
            is_personal: false,
            is_canonical: false,
            was_guarded: written.is_some_and(|written| written.guarded),
            is_imported: written.is_some_and(|written| written.is_imported),
        }
    }

    /// Like [`Self::manner`]. A claimed entry has the style that it is written in.
    pub(super) fn manner_for(
        &self,
        claim: Option<&Claim>,
        cause: Cause,
        written: Option<&Written>,
    ) -> Manner {
        let mut manner = self.manner(cause, written);
        manner.is_imported |= claim.is_some_and(|claim| claim.is_import);
        match claim.map(|claim| claim.style) {
            Some(Some(style)) => manner.style = style,
            Some(None) if manner.style == Style::Inline => manner.style = Style::Hidden,
            _ => {}
        }
        manner
    }

    fn listed_wish(
        &mut self,
        asked: &TargetRequest<'a>,
        places: &Places,
        list: &ServerList,
        listed: &Listed,
        written: Option<&Written>,
    ) -> Result<Wish> {
        let target = asked.target;
        let name = &listed.definition.name;
        let id = &target.agent.id;
        let server = match self.lookup(name, Perspective::List(target.scope)) {
            Ok(Some(server)) => server,
            other => return Ok((unusable(other, name), None)),
        };
        let listed_style = if list.portable || listed.portable {
            Style::Portable
        } else {
            Style::Hidden
        };
        let mut manner = self.manner_for(asked.claim(name), Cause::Listed, written);
        if listed_style == Style::Portable || manner.style == Style::Portable {
            manner.style = listed_style;
        }
        let mut shared = self.render(
            target,
            manner,
            &listed_recipe(&server, &listed.secrets, id, manner.style),
        )?;

        if target.scope == Scope::Project && !shared.is_withheld && list.has_lock()? {
            let is_canonical =
                manner.style == listed_style && shared.readers != Some(Readers::Project);
            shared.shared_digest = Some(if is_canonical {
                entry_digest(target.agent, &shared.rendered.entry)
            } else {
                let canonical = Manner {
                    style: listed_style,
                    is_canonical: true,
                    ..manner
                };
                let recipe = listed_recipe(&server, &listed.secrets, id, listed_style);
                entry_digest(
                    target.agent,
                    &self.render(target, canonical, &recipe)?.rendered.entry,
                )
            });
        }
        let desired = self.with_personal_layer(target, places, name, manner, shared)?;
        Ok((desired.into(), Some(server)))
    }

    /// For an entry that was deployed by name, or that may be adopted.
    fn deployed_wish(
        &mut self,
        asked: &TargetRequest<'a>,
        places: &Places,
        name: &str,
        written: Option<&Written>,
    ) -> Result<Wish> {
        let target = asked.target;
        let is_asked_for = asked.put.contains(name) || asked.claim(name).is_some();
        if self.request.extent == Extent::Listed && !is_asked_for {
            return Ok((Wanted::Unmanaged, None));
        }
        let is_present = self.inventory.find(places, name).is_some();
        let perspective = if target.scope == Scope::Project && self.layers.is_marked_local(name) {
            Perspective::Shared
        } else {
            Perspective::User(target.scope)
        };
        let server = match self.lookup(name, perspective) {
            Ok(Some(server)) => server,
            Ok(None) if is_present => return Ok((self.without_server(target, places, name), None)),
            Ok(None) if !is_asked_for => return Ok((Wanted::Gone, None)),
            other => return Ok((unusable(other, name), None)),
        };
        if target.scope == Scope::Project && !is_asked_for && self.layers.is_mere_namesake(&server)
        {
            let current = self
                .inventory
                .find(places, name)
                .and_then(|(entry, _)| agent::decode(entry, Some(target.agent)).ok());
            let starts_launcher =
                current.is_some_and(|config| agent::launched_server(&config.launch).is_some());
            return Ok((
                if starts_launcher {
                    Wanted::Impossible(Reason::ListedElsewhere)
                } else {
                    Wanted::Unmanaged
                },
                None,
            ));
        }
        if !is_present
            && !is_asked_for
            && written.is_some_and(|written| !self.is_to_be_restored(asked, places, written))
        {
            return Ok((Wanted::Gone, Some(server)));
        }

        // A renamed entry keeps its style.
        let former = self
            .request
            .rename
            .as_ref()
            .and_then(|(from, _)| self.inventory.written(places, from));
        let cause = written
            .and_then(|written| written.cause)
            .filter(|cause| *cause == Cause::Listed && !is_asked_for);
        let manner = self.manner_for(
            asked.claim(name),
            cause.unwrap_or(Cause::Deployed),
            written.or(former),
        );
        let rendered_as = Manner {
            cause: Cause::Deployed,
            ..manner
        };
        let shared = self.render(
            target,
            rendered_as,
            &recipe(&server, &target.agent.id, manner.style),
        )?;
        let desired = Desired {
            cause: manner.cause,
            ..self.with_personal_layer(target, places, name, rendered_as, shared)?
        };
        Ok((desired.into(), Some(server)))
    }

    /// Whether an entry that we deployed, and that is not in the file, is to be put back.
    pub(super) fn is_to_be_restored(
        &self,
        asked: &TargetRequest,
        places: &Places,
        written: &Written,
    ) -> bool {
        let was_withheld = written.entry.is_none();
        if asked.target.scope == Scope::Global {
            return asked.is_named || was_withheld;
        }
        let Some(checkout) = self
            .layers
            .checkout()
            .filter(|checkout| checkout.git.is_some())
        else {
            return true;
        };
        let file = &self.inventory.files[places[0].file];
        let is_same_branch = match &written.branch {
            Some(_) => written.branch == self.head,
            // Version 0.5.0 recorded no branch.
            None => file.existed || was_withheld,
        };
        is_same_branch || checkout.ignores(&file.path)
    }

    /// An entry that no layer has a server for is somebody else's, unless it needs one to start.
    fn without_server(&mut self, target: Target, places: &Places, name: &str) -> Wanted {
        let entry = self.inventory.find(places, name).map(|(entry, _)| entry);
        let Some(Ok(config)) = entry.map(|entry| agent::decode(entry, Some(target.agent))) else {
            return Wanted::Unmanaged;
        };
        let Some(launched) = agent::launched_server(&config.launch) else {
            return Wanted::Unmanaged;
        };
        let noted_store = self
            .layers
            .checkout()
            .and_then(|checkout| checkout.store_for(launched));
        let store = agent::named_store(&config.launch).or(noted_store.map(ToOwned::to_owned));
        let is_from_this_store = store.is_none_or(|store| {
            files::resolve_links(&store) == files::resolve_links(&self.layers.context.store)
        });
        if is_from_this_store
            && matches!(
                self.lookup(launched, Perspective::User(target.scope)),
                Ok(None)
            )
        {
            Wanted::Impossible(Reason::Undefined(launched.to_owned()))
        } else {
            Wanted::Unmanaged
        }
    }
}

/// The wish for a server that a lookup did not give.
pub(super) fn unusable(lookup: super::Lookup, name: &str) -> Wanted {
    Wanted::Impossible(match lookup {
        Err(error) => Reason::BrokenDefinition(error),
        Ok(_) => Reason::Undefined(name.to_owned()),
    })
}
