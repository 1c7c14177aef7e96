//! From what the user typed to definitions. Nothing here runs what it reads.

pub mod authoring;
pub mod bind;
pub mod catalog;
mod github;
mod input;
pub mod kit;
mod local;
pub mod manifest;
mod metadata;
mod readme;
mod registry;
pub mod search;
mod server_json;
pub mod subagent;
pub mod successors;

use anyhow::Result;
use futures_util::StreamExt;
use indexmap::IndexMap;

pub use input::{Repo, Source};
pub use local::by_hand;

use crate::agent::Agents;
use crate::context::Context;
use crate::error::advise;
use crate::model::{Definition, Input, Launch, Provenance, credentials};
use crate::net::Patience;
use crate::store::Instructions;

/// How much of a resolution is our own reading, and so needs the user's eye.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Basis {
    /// The user wrote it.
    #[default]
    Own,
    /// The server's author declared it.
    Declared,
    /// It came with a project.
    Cloned,
    /// We inferred it.
    Inferred,
}

/// One way to run what a source offers. The definitions still hold a reference for each input.
#[derive(Clone, Debug, Default)]
pub struct Resolution {
    pub servers: Vec<Definition>,
    pub inputs: Vec<Input>,
    pub instructions: Instructions,
    pub warnings: Vec<String>,
    pub basis: Basis,
    /// Where it was found: `README.md:42`.
    pub evidence: Option<String>,
    /// The repository whose bundle the servers form.
    pub repo: Option<Repo>,
    pub commit: Option<String>,
}

impl Resolution {
    /// Lists every reference that is not yet an input as one.
    fn with_implied_inputs(mut self, required: bool) -> Result<Self> {
        let mut names = IndexMap::new();
        for server in &self.servers {
            names.extend(server.variants.references()?);
        }
        for (name, needed) in names {
            if !crate::model::template::BUILTINS.contains(&name.as_str())
                && self.inputs.iter().all(|input| input.name != name)
            {
                let secret = credentials::is_secret_name(&name);
                self.inputs.push(Input {
                    name,
                    required: required && needed,
                    secret,
                    ..Input::default()
                });
            }
        }
        Ok(self)
    }
}

pub struct Resolver<'a> {
    pub context: &'a Context,
    pub agents: &'a Agents,
}

impl Resolver<'_> {
    /// The sound ways to run `source`, best first; never empty. `typed` is kept as the definitions' source.
    pub async fn resolve(&self, source: &Source, typed: &str) -> Result<Vec<Resolution>> {
        let mut found = match source {
            _ if !source.needs_network() => return self.resolve_local(source, typed),
            _ if self.context.is_offline => {
                return Err(advise(
                    format!("`{typed}` is not stored, and `--offline` forbids fetching it"),
                    "Run it once with the network",
                ));
            }
            Source::GitHub(repo) => {
                let files = github::GitHub::new(self.context, Patience::FULL)?
                    .files(repo)
                    .await?;
                self.read_repository(repo, files)?
            }
            Source::Registry(name, version) => {
                registry::resolve(self.context, name, version.as_deref()).await?
            }
            _ => unreachable!("every other source is local"),
        };
        found
            .iter_mut()
            .flat_map(|found| &mut found.servers)
            .for_each(|server| server.provenance = Provenance::Source(typed.to_owned()));
        Ok(found)
    }

    /// Resolves sources as they were typed, several at a time, and gives the outcomes in order.
    pub async fn resolve_all(&self, sources: &[&str]) -> Vec<Result<Vec<Resolution>>> {
        const AT_ONCE: usize = 8;
        let resolve = async |typed: &&str| {
            self.resolve(&Source::parse(typed, self.context)?, typed)
                .await
        };
        futures_util::stream::iter(sources)
            .map(resolve)
            .buffered(AT_ONCE)
            .collect()
            .await
    }

    /// [`Self::resolve`] for a source that needs no network, and so no runtime.
    pub fn resolve_local(&self, source: &Source, typed: &str) -> Result<Vec<Resolution>> {
        match source {
            Source::Name(name) | Source::Catalog(name) => {
                Ok(vec![catalog::resolve(name, self.agents)?])
            }
            Source::Path(path) => local::resolve(self, &self.context.resolve(path)),
            Source::Stdin => local::standard_input(self),
            Source::Npm(package) => local::package(Launch::local("npx", ["-y", package]), typed),
            Source::Pypi(package) => local::package(Launch::local("uvx", [package]), typed),
            Source::Url(url) => local::url(url),
            Source::GitHub(_) | Source::Registry(..) => {
                anyhow::bail!("`{typed}` needs the network")
            }
        }
    }

    /// The repository's current manifest, if it can be had at once. Any failure means that the store is used.
    pub async fn current_manifest(&self, repo: &Repo, typed: &str) -> Option<Resolution> {
        let github = github::GitHub::new(self.context, Patience::BRIEF)
            .ok()
            .filter(|_| !self.context.is_offline)?;
        let files = github::Files {
            manifest: Some(github.manifest(repo).await?),
            ..github::Files::default()
        };
        let mut found = self.read_repository(repo, files).ok()?.into_iter().next()?;
        found
            .servers
            .iter_mut()
            .for_each(|server| server.provenance = Provenance::Source(typed.to_owned()));
        Some(found)
    }

    fn read_repository(&self, repo: &Repo, files: github::Files) -> Result<Vec<Resolution>> {
        let mut found = match &files.manifest {
            Some(text) => vec![manifest::resolve(text, self.agents).map_err(|error| {
                error.context(format!("the mcpsmgr.json of {repo} is invalid"))
            })?],
            None => readme::resolve(&metadata::Metadata::new(repo, &files), &files, self.context)?,
        };
        for resolution in &mut found {
            (resolution.repo, resolution.commit) = (Some(repo.clone()), files.commit.clone());
        }
        Ok(found)
    }
}
