//! Sources that the store can answer, and matching stored servers with what their source gives now.

use anyhow::Result;
use indexmap::IndexMap;

use super::bind::Binder;
use super::{Basis, Repo, Resolution, Source};
use crate::context::Context;
use crate::error::advise;
use crate::server::{Definition, credentials, identity};
use crate::store::{Instructions, Secrets, Store};

#[derive(Default)]
pub struct Stored {
    pub servers: Vec<Definition>,
    /// Members of the bundle that are no longer stored.
    pub missing: Vec<String>,
    pub instructions: Instructions,
    /// The user named this very server, so it goes to any agent, whichever its manifest meant it for.
    pub by_name: bool,
}

/// A server by name, else a bundle by its repository or that repository's last word, else a loaded kit.
pub fn find(store: &Store, source: &Source) -> Result<Option<Stored>> {
    match source {
        Source::Name(name) => {
            if let Some(server) = store.find(name)? {
                return Ok(Some(Stored {
                    servers: vec![server],
                    by_name: true,
                    ..Stored::default()
                }));
            }
            let bundles = store.bundles()?;
            let repos = bundles
                .bundles
                .values()
                .filter_map(|bundle| Some((Repo::parse(&bundle.url)?, bundle)));
            match &repos
                .filter(|(repo, _)| repo.basename().eq_ignore_ascii_case(name))
                .collect::<Vec<_>>()[..]
            {
                [] => store.kits()?.loaded.get(name).map_or(Ok(None), |names| {
                    members(store, names, Instructions::default())
                }),
                [(_, bundle)] => members(store, &bundle.members, bundle.instructions.clone()),
                several => {
                    let candidates: Vec<String> =
                        several.iter().map(|(repo, _)| repo.to_string()).collect();
                    Err(advise(
                        format!("`{name}` could mean {}", candidates.join(" or ")),
                        "Give the one you want as `owner/repo`",
                    ))
                }
            }
        }
        Source::GitHub(repo) => {
            let found = store
                .bundles()?
                .find(&repo.url())
                .map(|(_, bundle)| members(store, &bundle.members, bundle.instructions.clone()))
                .transpose()?
                .flatten();
            // Asking for a particular revision is asking for what that revision says.
            Ok(found.filter(|found| {
                repo.reference.is_none()
                    || found
                        .repo()
                        .is_some_and(|(stored, _)| stored.reference == repo.reference)
            }))
        }
        _ => Ok(None),
    }
}

pub fn get(store: &Store, typed: &str, context: &Context) -> Result<Stored> {
    let source = Source::parse(typed, context)
        .ok()
        .filter(|source| !matches!(source, Source::Path(_)));
    find(store, &source.unwrap_or(Source::Name(typed.to_owned())))?
        .ok_or_else(|| store.not_stored(typed))
}

fn members(store: &Store, names: &[String], instructions: Instructions) -> Result<Option<Stored>> {
    let mut found = Stored {
        instructions,
        ..Stored::default()
    };
    for name in names {
        match store.find(name)? {
            Some(server) => found.servers.push(server),
            None => found.missing.push(name.clone()),
        }
    }
    Ok(Some(found).filter(|found| !found.servers.is_empty()))
}

impl Stored {
    /// The bundle's repository, and how the user typed it. None for members that the user has renamed.
    pub fn repo(&self) -> Option<(Repo, &str)> {
        let renamed = self.servers.iter().any(|server| {
            server
                .origin
                .as_ref()
                .is_some_and(|origin| origin.name.is_some())
        });
        let typed = &self
            .servers
            .first()
            .filter(|server| !self.by_name && !renamed && server.bundle_id.is_some())?
            .source;
        Some((Repo::parse(typed)?, typed))
    }

    /// Whether `resolution`, with the values of last time, gives what is stored.
    pub fn matches(&self, resolution: &Resolution, context: &Context, secrets: &Secrets) -> bool {
        let binder = Binder {
            context,
            given: &IndexMap::new(),
            earlier: &self.servers,
            secrets,
            keep_missing: false,
        };
        let Ok(bound) = binder.bind(resolution.clone(), None) else {
            return false;
        };
        bound.resolution.servers.iter().all(|fresh| {
            self.servers.iter().any(|stored| {
                let cleaned = || {
                    stored
                        .variants
                        .map(|config| {
                            credentials::extract(config, &stored.name, &mut IndexMap::new())
                        })
                        .ok()
                };
                stored.name == fresh.name
                    && stored.as_resolved().cloned().or_else(cleaned).as_ref()
                        == Some(&fresh.variants)
            })
        })
    }
}

/// What `stored` servers become, under their own names, and the names of those that the source has dropped.
/// Among a README's launches, the one that the user chose before is preferred.
pub fn successors(stored: &[Definition], mut found: Vec<Resolution>) -> (Resolution, Vec<String>) {
    let was = |server: &Definition| {
        identity::of(&server.as_resolved().unwrap_or(&server.variants).default)
    };
    let continues = |found: &Resolution| {
        found.servers.iter().any(|fresh| {
            stored
                .iter()
                .any(|server| was(server) == identity::of(&fresh.variants.default))
        })
    };
    let mut resolution = found.swap_remove(found.iter().position(continues).unwrap_or(0));
    let offered = std::mem::take(&mut resolution.servers);
    let mut gone = Vec::new();
    for server in stored {
        let source_name = server
            .origin
            .as_ref()
            .and_then(|origin| origin.name.as_ref())
            .unwrap_or(&server.name);
        // A README gives one server, which can stand in for one stored server and never for a bundle's member.
        let is_heir = |fresh: &&Definition| {
            resolution.basis == Basis::Inferred
                && (was(server) == identity::of(&fresh.variants.default)
                    || (stored.len() == 1 && server.agents.is_none() && server.origin.is_some()))
        };
        match offered
            .iter()
            .find(|fresh| fresh.name == *source_name)
            .or_else(|| offered.iter().find(is_heir))
        {
            Some(fresh) => {
                let mut heir = Definition {
                    name: server.name.clone(),
                    ..fresh.clone()
                };
                if fresh.name != server.name {
                    heir.origin.get_or_insert_default().name = Some(fresh.name.clone());
                }
                resolution.servers.push(heir);
            }
            None => gone.push(server.name.to_string()),
        }
    }
    (resolution, gone)
}
