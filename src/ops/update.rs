//! `update`: taking what the servers' sources give now.

use anyhow::Result;

use super::edit::Choice;
use super::save::Incoming;
use super::{Proposal, Workspace};
use crate::deploy::Reason;
use crate::project::{Catalog, Layer, Layers, Link, ListKind, Server, View, shareable};
use crate::source::Source;
use crate::source::bind::Bound;

/// What a source gives now for some servers of one layer.
#[derive(Clone)]
pub struct Renewal {
    pub layer: Layer,
    pub bound: Bound,
}

#[derive(Default)]
pub struct Tally {
    /// Each definition that changes, or would if it were not blocked.
    pub proposals: Vec<Proposal>,
    /// A name stands here once for each layer that has the server.
    pub updated: Vec<String>,
    pub current: Vec<String>,
    pub blocked: usize,
}

/// Every version of the named servers, or of all, in the store and in this project. A listed server
/// that is the same as the stored one is left out, because it follows that.
pub fn candidates(layers: &Layers, typed: &[String]) -> Result<Catalog> {
    let mut names = Vec::new();
    for server in layers.select_all(typed, View::PROJECT)? {
        names.push(server.definition.name);
    }
    if typed.is_empty() {
        names.extend(layers.names(View::PROJECT)?);
    }
    let mut found = Catalog {
        servers: Vec::new(),
        broken: Vec::new(),
    };
    for name in names {
        for layer in [
            Layer::Store,
            Layer::List(ListKind::Machine),
            Layer::TEAM,
            Layer::Personal,
        ] {
            let follows_store = match layer {
                Layer::List(kind) => follows_store(layers, &name, kind)?,
                Layer::Store | Layer::Personal => false,
            };
            match version_in(layers, &name, layer) {
                Ok(Some(server)) if !follows_store => match check_source(layers, &server) {
                    Ok(()) => found.servers.push(server),
                    Err(error) => found.broken.push((name.clone(), error)),
                },
                Ok(_) => {}
                Err(error) => found.broken.push((name.clone(), error)),
            }
        }
    }
    Ok(found)
}

fn follows_store(layers: &Layers, name: &str, kind: ListKind) -> Result<bool> {
    let has_stored_source = layers
        .library
        .find(name)
        .ok()
        .flatten()
        .is_some_and(|stored| stored.source().is_some());
    Ok(has_stored_source && layers.link(name, kind)? == Link::Same)
}

/// A list comes with the clone, and must not have us read one of the user's files into it.
fn check_source(layers: &Layers, server: &Server) -> Result<()> {
    let (Some(typed), Layer::TEAM) = (server.definition.source(), server.layer) else {
        return Ok(());
    };
    server.ensure_accepted()?;
    let is_local = Source::parse(typed, &layers.context).is_ok_and(|source| source.is_file());
    anyhow::ensure!(
        !is_local,
        "the source of `{}` is a file, which `update` does not read",
        server.name()
    );
    Ok(())
}

/// The version of a server that one layer has, even where another hides it.
pub(super) fn version_in(layers: &Layers, name: &str, layer: Layer) -> Result<Option<Server>> {
    let server = match layer {
        Layer::Store => layers.find(name, View::STORE)?,
        Layer::List(kind) => layers.find_listed(name, kind)?,
        Layer::Personal
            if layers
                .personal()
                .is_some_and(|personal| personal.library.contains(name)) =>
        {
            layers.find(name, View::PROJECT)?
        }
        Layer::Personal => None,
    };
    server.map(|server| layers.with_origin(server)).transpose()
}

pub fn update(workspace: &mut Workspace, renewals: &[Renewal]) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut names = Vec::new();
    let mut changed = Vec::new();
    for Renewal { layer, bound } in renewals {
        let mut members = Vec::new();
        for (fresh, values) in bound.resolution.servers.iter().zip(&bound.secrets) {
            let Some(current) = version_in(workspace.layers, &fresh.name, *layer)? else {
                continue;
            };
            let fresh = workspace.with_bundle(fresh, bound)?;
            let incoming = workspace.continued(Some(&current), fresh, values, true)?;
            let is_news = is_news(workspace.layers, &current, &incoming)?;
            if is_news {
                tally.proposals.push(Proposal {
                    pin: Vec::new(),
                    new: incoming.definition.clone(),
                    old: Some(current.definition.clone()),
                });
            }
            let path = workspace.layers.path_in(*layer, current.name())?;
            if workspace.would_redirect_secrets(&current, &incoming)?
                && !workspace.consent.confirms(&path, current.name())
            {
                workspace.block(
                    Reason::RedirectsSecrets,
                    *layer,
                    Some(&current.definition),
                    &incoming.definition,
                )?;
                tally.blocked += 1;
                continue;
            }
            members.push(current.name().to_owned());
            workspace.mention(*layer, current.name())?;
            let layers = renew(workspace, &current, incoming)?;
            if is_news {
                tally.updated.push(current.name().to_owned());
                names.push(current.name().to_owned());
                changed.extend(layers);
            } else {
                tally.current.push(current.name().to_owned());
            }
        }
        if *layer == Layer::Store {
            workspace.record_bundle(bound, members)?;
        }
    }
    for (layer, pins) in workspace.layers.changed_pins() {
        names.extend(pins.changes().keys().cloned());
        changed.push(layer);
    }
    if !names.is_empty() {
        workspace.follow_unless_only_stored(&names, &changed, Choice::InEffect)?;
    }
    Ok(tally)
}

fn is_news(layers: &Layers, current: &Server, incoming: &Incoming) -> Result<bool> {
    let essence = match current.layer {
        Layer::List(kind) => shareable(&incoming.definition, kind, &layers.context)?.essence(),
        Layer::Store | Layer::Personal => incoming.definition.essence(),
    };
    Ok(essence != current.definition.essence() || !incoming.values.is_empty())
}

/// Saves the new version, and returns the layers that have it then.
fn renew(workspace: &mut Workspace, current: &Server, incoming: Incoming) -> Result<Vec<Layer>> {
    let name = current.name();
    let mut followers = Vec::new();
    for kind in [ListKind::Team, ListKind::Machine] {
        if current.layer == Layer::Store
            && follows_store(workspace.layers, name, kind)?
            && let Some(listed) = workspace.layers.find_listed(name, kind)?
        {
            followers.push((kind, listed));
        }
    }
    let mut definition = incoming.definition.clone();
    if definition.essence() == current.definition.essence() {
        followers.clear();
    }
    // This comes first, so that a value that is given with the update replaces these.
    for (_, listed) in &followers {
        workspace
            .layers
            .grant_secrets(&listed.secrets, &definition)?;
    }
    if definition != current.definition || !incoming.values.is_empty() {
        workspace.save_version(current, incoming, Choice::InEffect)?;
    }
    let mut layers = vec![current.layer];
    for (kind, listed) in followers {
        definition.disabled = listed.definition.disabled;
        workspace.put_in_list(kind, &definition, Layer::Store)?;
        layers.push(Layer::List(kind));
    }
    Ok(layers)
}

/// Whether `--var` is for this version of a server. It is only for the one that the name means here.
pub fn takes_values(layers: &Layers, server: &Server) -> bool {
    let in_effect = match layers.find(server.name(), View::PROJECT) {
        Ok(Some(in_effect)) => in_effect.layer,
        _ => return false,
    };
    match in_effect {
        Layer::List(kind) if server.layer == Layer::Store => {
            follows_store(layers, server.name(), kind).unwrap_or(false)
        }
        layer => layer == server.layer,
    }
}
