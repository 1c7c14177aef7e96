//! What a word on the command line stands for: one server, a repository's bundle, or a loaded kit.

use anyhow::Result;

use super::{Layers, Server, View};
use crate::error::advise;
use crate::source::{Repo, Source};
use crate::store::{Bundle, Instructions};

#[derive(Clone, Default)]
pub struct Selected {
    pub servers: Vec<Server>,
    /// Members of the bundle or kit that are no longer stored.
    pub missing: Vec<String>,
    pub instructions: Instructions,
    /// The user named this very server, so it goes to any agent, whichever its manifest meant it for.
    pub by_name: bool,
}

impl Selected {
    /// Whether any of the servers is to go to the agent.
    pub fn has_server_for(&self, agent: &str) -> bool {
        self.by_name
            || self
                .servers
                .iter()
                .any(|server| server.definition.is_for(agent))
    }

    /// The names that the servers need values for.
    pub fn references(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for server in &self.servers {
            names.extend(server.definition.variants.references()?.into_keys());
        }
        Ok(names)
    }

    /// The source that all the servers come from, if the user has accepted them.
    pub fn common_source(&self) -> Option<&str> {
        let source = self.servers.first()?.definition.source()?;
        let is_common = self
            .servers
            .iter()
            .all(|server| server.is_accepted && server.definition.source() == Some(source));
        is_common.then_some(source)
    }

    /// The bundle's repository, and how the user typed it. A bundle with a renamed member has none.
    pub fn repo(&self) -> Option<(Repo, &str)> {
        let mut origins = self
            .servers
            .iter()
            .filter_map(|server| server.definition.origin.as_ref());
        if self.by_name || origins.any(|origin| origin.name.is_some()) {
            return None;
        }
        let first = &self.servers.first()?.definition;
        first.bundle_id.as_ref()?;
        let typed = first.source()?;
        Some((Repo::parse(typed)?, typed))
    }
}

impl Layers {
    /// Tries a server's name, then a bundle by its repository or that repository's last word, then a
    /// loaded kit.
    pub fn find_selection(&self, source: &Source, view: View) -> Result<Option<Selected>> {
        match source {
            Source::Name(name) => self.select_by_name(name, view),
            Source::GitHub(repo) => self.select_by_repo(repo, view),
            _ => Ok(None),
        }
    }

    /// Like [`Self::find_selection`], for a word that has to stand for something.
    pub fn select(&self, typed: &str, view: View) -> Result<Selected> {
        let source = match Source::parse(typed, &self.context) {
            Ok(Source::Path(_)) | Err(_) => Source::Name(typed.to_owned()),
            Ok(source) => source,
        };
        self.find_selection(&source, view)?
            .ok_or_else(|| self.not_found(typed, view))
    }

    /// The servers that all of `typed` stand for.
    pub fn select_all(&self, typed: &[String], view: View) -> Result<Vec<Server>> {
        let mut servers = Vec::new();
        for word in typed {
            servers.extend(self.select(word, view)?.servers);
        }
        Ok(servers)
    }

    /// The names of the servers that all of `typed` stand for.
    pub fn select_names(&self, typed: &[String], view: View) -> Result<Vec<String>> {
        let servers = self.select_all(typed, view)?;
        Ok(servers
            .iter()
            .map(|server| server.name().to_owned())
            .collect())
    }

    fn select_by_name(&self, name: &str, view: View) -> Result<Option<Selected>> {
        if let Some(server) = self.find(name, view)? {
            return Ok(Some(Selected {
                servers: vec![self.with_origin(server)?],
                by_name: true,
                ..Selected::default()
            }));
        }
        let bundles = self.store.bundles()?;
        let candidates: Vec<(Repo, &Bundle)> = bundles
            .bundles
            .values()
            .filter_map(|bundle| Some((Repo::parse(&bundle.url)?, bundle)))
            .filter(|(repo, _)| repo.basename().eq_ignore_ascii_case(name))
            .collect();
        match &candidates[..] {
            [] => match self.store.kits()?.loaded.get(name) {
                Some(members) => self.select_members(members, Instructions::default(), view),
                None => Ok(None),
            },
            [(_, bundle)] => {
                self.select_members(&bundle.members, bundle.instructions.clone(), view)
            }
            several => {
                let repos: Vec<String> = several.iter().map(|(repo, _)| repo.to_string()).collect();
                Err(advise(
                    format!("`{name}` could mean {}", repos.join(" or ")),
                    "Give the one you want as `owner/repo`",
                ))
            }
        }
    }

    fn select_by_repo(&self, repo: &Repo, view: View) -> Result<Option<Selected>> {
        let bundles = self.store.bundles()?;
        let Some((_, bundle)) = bundles.find(&repo.url()) else {
            return Ok(None);
        };
        let Some(selected) =
            self.select_members(&bundle.members, bundle.instructions.clone(), view)?
        else {
            return Ok(None);
        };
        // Asking for a particular revision is asking for what that revision says.
        let stored_reference = selected.repo().and_then(|(stored, _)| stored.reference);
        let is_wanted_revision = repo.reference.is_none() || stored_reference == repo.reference;
        Ok(is_wanted_revision.then_some(selected))
    }

    fn select_members(
        &self,
        names: &[String],
        instructions: Instructions,
        view: View,
    ) -> Result<Option<Selected>> {
        let mut selected = Selected {
            instructions,
            ..Selected::default()
        };
        for name in names {
            let Some(mut server) = self.find(name, view)? else {
                selected.missing.push(name.clone());
                continue;
            };
            // A project's copy of a member does not say which bundle and agents it belongs to.
            if let Ok(Some(stored)) = self.library.find(name)
                && stored.provenance == server.definition.provenance
            {
                server.definition.agents = stored.agents;
                server.definition.bundle_id = stored.bundle_id;
            }
            selected.servers.push(self.with_origin(server)?);
        }
        Ok((!selected.servers.is_empty()).then_some(selected))
    }
}
