//! One entry for the gateway, in place of many direct ones.

use std::rc::Rc;

use anyhow::Result;
use indexmap::IndexSet;

use super::entries::{Manner, listed_recipe, recipe};
use super::shared::unusable;
use super::{Desired, Perspective, Surveyor, Wanted};
use crate::agent::{GATEWAY_ENTRY, Readers, Recipe, Scope, Style, Target};
use crate::deploy::inventory::Places;
use crate::deploy::record::{Cause, entry_digest};
use crate::deploy::{Extent, Site, TargetRequest};
use crate::model::GatewayMode;
use crate::project::{Layers, ListKind, Server, View};

/// The servers that a gateway's limit stands for. It may name bundles and kits, and an empty one
/// means every server.
pub fn served_names(layers: &Layers, target: Target, limit: &[String]) -> Result<Vec<String>> {
    let view = View::of(target.scope);
    if limit.is_empty() {
        return Ok(layers
            .names(view)?
            .iter()
            .map(ToString::to_string)
            .collect());
    }
    let list = layers.list(ListKind::of(target.scope))?;
    let mut names = IndexSet::new();
    for word in limit {
        let is_server = list.is_some_and(|list| list.servers.contains_key(word))
            || layers.library.path(word).exists();
        match (!is_server).then(|| layers.select(word, view)) {
            Some(Ok(selected)) => names.extend(
                selected
                    .servers
                    .iter()
                    .map(|server| server.name().to_owned()),
            ),
            _ => names.extend([word.clone()]),
        }
    }
    Ok(names.into_iter().collect())
}

/// What a gateway entry serves, and how.
pub(super) struct Serving {
    /// No names means every server.
    pub limit: Vec<String>,
    pub mode: GatewayMode,
}

impl<'a> Surveyor<'a, '_> {
    /// Notes what should become of the target's gateway entry. Returns the servers behind it, or
    /// `None` when the target is to have no such entry.
    pub(super) fn survey_gateway(
        &mut self,
        asked: &TargetRequest<'a>,
        places: &Places,
    ) -> Result<Option<IndexSet<String>>> {
        let target = asked.target;
        let site = Site::entries(target);
        if asked.take.contains(GATEWAY_ENTRY) {
            return Ok(None);
        }
        let list = self.list(target)?;
        let written = self.inventory.written(places, GATEWAY_ENTRY).cloned();
        let is_listed = list.is_some_and(|list| list.gateways.contains_key(&target.agent.id));
        let was_listed = list.is_some()
            && (written.as_ref().is_some_and(|written| {
                self.cause_of(written, target, GATEWAY_ENTRY) == Cause::Listed
            }) || crate::deploy::authorship::locked(self.layers, site, GATEWAY_ENTRY)?
                .is_some());
        let present_limit = self.inventory.gateway_limit(places, target);

        let limit = match list {
            Some(list) if is_listed => list.gateways[&target.agent.id].clone(),
            _ if was_listed && present_limit.is_some() => {
                self.want(site, places, GATEWAY_ENTRY, Wanted::Unwanted, None);
                return Ok(Some(IndexSet::new()));
            }
            _ if present_limit.is_none() && asked.serve.is_none() => return Ok(None),
            _ => match self.changed_limit(asked, present_limit.clone())? {
                Some(limit) => limit,
                None => {
                    self.want(site, places, GATEWAY_ENTRY, Wanted::Unwanted, None);
                    return Ok(Some(IndexSet::new()));
                }
            },
        };
        let served: IndexSet<String> = served_names(self.layers, target, &limit)?
            .into_iter()
            .collect();
        let is_changed = present_limit.as_ref() != Some(&limit) && !is_listed;
        let is_present = self.inventory.find(places, GATEWAY_ENTRY).is_some();
        let is_asked_for = is_listed || is_changed || asked.serve.is_some();
        let mode = match list {
            Some(list) if is_listed => list
                .gateway_modes
                .get(&target.agent.id)
                .copied()
                .unwrap_or_default(),
            _ => asked
                .gateway_mode
                .unwrap_or_else(|| self.inventory.gateway_mode_at(places, target)),
        };
        let serving = Serving { limit, mode };
        let wanted = match &written {
            _ if is_asked_for => self.gateway_wish(target, places, &serving, &served, is_listed)?,
            _ if self.request.extent == Extent::Listed => Wanted::Unmanaged,

            Some(written) if !is_present && !self.is_to_be_restored(asked, places, written) => {
                Wanted::Gone
            }
            _ => self.gateway_wish(target, places, &serving, &served, is_listed)?,
        };
        let is_gone = matches!(wanted, Wanted::Gone);
        self.want(site, places, GATEWAY_ENTRY, wanted, None);
        Ok(Some(if is_gone { IndexSet::new() } else { served }))
    }

    /// The limit after what the request adds and takes. Returns `None` when no server is left.
    fn changed_limit(
        &self,
        asked: &TargetRequest,
        present: Option<Vec<String>>,
    ) -> Result<Option<Vec<String>>> {
        let limit = match (&asked.serve, present) {
            (Some(more), Some(present)) if !more.is_empty() && !present.is_empty() => {
                IndexSet::<String>::from_iter(present.into_iter().chain(more.clone()))
                    .into_iter()
                    .collect()
            }
            (Some(chosen), _) => chosen.clone(),
            (None, present) => present.unwrap_or_default(),
        };
        let mut served = served_names(self.layers, asked.target, &limit)?;
        let added: Vec<&String> = asked
            .put
            .iter()
            .filter(|name| !served.contains(name))
            .collect();
        if added.is_empty() && !served.iter().any(|name| asked.take.contains(name)) {
            return Ok(Some(limit));
        }
        // An entry without a limit also served the user's local servers, which it must not name.
        served.retain(|name| {
            !self.layers.has_local_version(name)
                || matches!(self.layers.find(name, View::SHARED), Ok(Some(_)))
        });
        served.extend(added.into_iter().cloned());
        served.retain(|name| !asked.take.contains(name));
        Ok((!served.is_empty()).then_some(served))
    }

    fn gateway_wish(
        &mut self,
        target: Target<'a>,
        places: &Places,
        serving: &Serving,
        served: &IndexSet<String>,
        is_listed: bool,
    ) -> Result<Wanted> {
        let list = self.list(target)?.filter(|_| is_listed);
        let id = &target.agent.id;
        // What the user gets through the entry, and what everyone else does.
        let mut servers: Vec<Rc<Server>> = Vec::new();
        let mut shared_servers: Vec<Rc<Server>> = Vec::new();
        for name in served {
            let server = match self.lookup(name, Perspective::User(target.scope)) {
                Ok(Some(server)) => server,
                _ if serving.limit.is_empty() => continue,
                other => return Ok(unusable(other, name)),
            };
            let shared = match list {
                Some(list)
                    if list
                        .servers
                        .get(name)
                        .is_some_and(|listed| listed.is_for(id)) =>
                {
                    self.lookup(name, Perspective::List(target.scope))
                }
                Some(_) => Ok(None),
                None if target.scope == Scope::Project && self.layers.is_marked_local(name) => {
                    self.lookup(name, Perspective::Shared)
                }
                None => Ok(Some(server.clone())),
            };
            shared_servers.extend(shared.ok().flatten());
            servers.push(server);
        }

        let cause = if is_listed {
            Cause::Listed
        } else {
            Cause::Deployed
        };
        let is_portable =
            list.is_some_and(|list| list.portable) || self.request.style == Some(Style::Portable);
        let manner = Manner {
            style: if is_portable {
                Style::Portable
            } else {
                Style::Hidden
            },
            ..self.manner(cause, self.inventory.written(places, GATEWAY_ENTRY))
        };
        let mut recipes = Vec::new();
        for server in &shared_servers {
            recipes.push(match list {
                Some(list) => listed_recipe(
                    server,
                    &list.servers[server.name()].secrets,
                    id,
                    Style::Hidden,
                ),
                None => recipe(server, id, Style::Hidden),
            });
        }
        let mut shared = self.render_gateway(target, manner, serving, &recipes)?;
        if target.scope == Scope::Project && is_listed {
            let mut canonical = shared.rendered.entry.clone();
            if shared.readers != Some(Readers::Team) {
                let manner = Manner {
                    is_canonical: true,
                    ..manner
                };
                canonical = self
                    .render_gateway(target, manner, serving, &recipes)?
                    .rendered
                    .entry;
            }
            shared.shared_digest = Some(entry_digest(target.agent, &canonical));
        }

        // A list that opens the whole store to an agent is written only by `sync`, or by name.
        let is_new_and_unlimited = is_listed
            && serving.limit.is_empty()
            && self.inventory.written(places, GATEWAY_ENTRY).is_none();
        shared.is_accepted = target.scope != Scope::Project
            || (shared_servers.iter().all(|server| server.is_accepted)
                && !(is_new_and_unlimited && self.request.extent == Extent::Everything));
        if target.scope == Scope::Project {
            shared = self.personal_gateway(target, places, manner, serving, &servers, shared)?;
        }
        Ok(shared.into())
    }

    pub(super) fn render_gateway(
        &self,
        target: Target,
        manner: Manner,
        serving: &Serving,
        recipes: &[Recipe],
    ) -> Result<Desired> {
        Ok(Desired {
            gateway: Some(serving.limit.clone()),
            gateway_mode: serving.mode,
            ..self.render_with(target, manner, |renderer| {
                renderer.render_gateway(&serving.limit, serving.mode, recipes)
            })?
        })
    }
}
