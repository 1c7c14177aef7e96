//! Reading what the agents' files hold, and what we have recorded of them.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, ensure};
use indexmap::IndexSet;

use super::agent_file::AgentFile;
use super::decide::means_the_same;
use super::links::ensure_link_is_the_users;
use super::record::{Cause, RecordPlace, Written};
use crate::agent::{self, GATEWAY_ENTRY, Place, Scope, Target};
use crate::context::Context;
use crate::edit::Map;
use crate::error::advise;
use crate::project::Layers;
use crate::txn::files;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holds {
    /// A map of servers.
    Entries,
    /// A list of the target's servers that the user has switched off in this project.
    OffList,
}

/// Somewhere that we write for an agent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Site<'a> {
    pub target: Target<'a>,
    pub holds: Holds,
}

impl<'a> Site<'a> {
    pub fn entries(target: Target<'a>) -> Self {
        Self {
            target,
            holds: Holds::Entries,
        }
    }

    pub fn off_list(target: Target<'a>) -> Self {
        Self {
            target,
            holds: Holds::OffList,
        }
    }

    /// Whether what the site holds is for every project.
    pub fn is_machine_wide(&self) -> bool {
        self.target.scope == Scope::Global && self.holds == Holds::Entries
    }

    /// What the output calls the site.
    pub fn label(&self) -> String {
        match self.holds {
            Holds::Entries => self.target.label(),
            Holds::OffList => format!("{} (switched off here)", self.target.agent.name),
        }
    }

    pub(super) fn places(&self, context: &Context) -> Vec<Place> {
        match self.holds {
            Holds::Entries => self.target.places(context),
            Holds::OffList => {
                Vec::from_iter(self.target.agent.off_list(self.target.scope, context))
            }
        }
    }

    /// Whether we have written to the site, which is told without reading the agent's file.
    pub(super) fn has_record(&self, layers: &Layers) -> bool {
        self.places(&layers.context).iter().any(|place| {
            let record = RecordPlace::of(layers, *self, &files::resolve_links(&place.path)).read();
            record.is_some_and(|record| {
                record
                    .entries
                    .values()
                    .any(|written| written.is_for(&self.target.agent.id))
            })
        })
    }
}

/// A place, with the index of its file in the inventory.
pub(super) struct FilePlace {
    pub file: usize,
    pub place: Place,
}

/// Everywhere that a site's entries may stand. New ones go to the first.
pub(super) type Places = Rc<[FilePlace]>;

/// An entry as it stands in an agent's file.
pub struct Entry {
    pub name: String,
    pub fields: Map,
    pub path: PathBuf,
    /// We wrote or adopted it.
    pub is_recorded: bool,
    /// It holds something of the user's personal layer.
    pub is_personal: bool,
    /// It is still what we wrote.
    pub is_intact: bool,
    /// It stands where the agent does not read it.
    pub is_obsolete: bool,
}

/// The files that have been read so far. Each is read once.
#[derive(Default)]
pub struct Inventory<'a> {
    pub(super) files: Vec<AgentFile<'a>>,
    sites: Vec<(Site<'a>, Places)>,
}

impl<'a> Inventory<'a> {
    pub(super) fn load(&mut self, layers: &Layers, site: Site<'a>) -> Result<Places> {
        if let Some((_, places)) = self.sites.iter().find(|(known, _)| *known == site) {
            return Ok(places.clone());
        }
        if !site.is_machine_wide() {
            layers.require_project()?;
        }
        let context = &layers.context;
        let mut places = Vec::new();
        for place in site.places(context) {
            let path = files::resolve_links(&place.path);
            if site.target.scope == Scope::Project {
                ensure_not_machine_wide(site.target, &place, &path, context)?;
                ensure_link_is_the_users(layers, &place.path, &path)?;
            }
            let record_place = RecordPlace::of(layers, site, &path);
            let known = self
                .files
                .iter()
                .position(|file| file.record_place == record_place);
            let file = known.unwrap_or(self.files.len());
            if known.is_none() {
                let shown = context.show(&place.path);
                self.files
                    .push(AgentFile::read(site, &place, path, shown, record_place)?);
            }
            places.push(FilePlace { file, place });
        }
        let Target { agent, scope } = site.target;
        ensure!(
            !places.is_empty(),
            "{} has no {} file",
            agent.name,
            scope.describe()
        );
        let places = Places::from(places);
        self.sites.push((site, places.clone()));
        Ok(places)
    }

    /// The entry of this name and its place, taken from the first place that has one.
    pub(super) fn find<'s>(
        &'s self,
        places: &'s [FilePlace],
        name: &str,
    ) -> Option<(&'s Map, &'s FilePlace)> {
        places
            .iter()
            .find_map(|at| Some((self.files[at.file].entry(&at.place.section, name)?, at)))
    }

    pub(super) fn written(&self, places: &[FilePlace], name: &str) -> Option<&Written> {
        places
            .iter()
            .find_map(|at| self.files[at.file].record.entries.get(name))
    }

    /// The names in the files, in their order.
    pub(super) fn present_names(&self, places: &[FilePlace]) -> IndexSet<String> {
        places
            .iter()
            .flat_map(|at| self.files[at.file].names(&at.place.section))
            .map(str::to_owned)
            .collect()
    }

    /// The names that we deployed for the agent, whether or not they are still there.
    pub(super) fn recorded_names(&self, places: &[FilePlace], agent: &str) -> IndexSet<String> {
        places
            .iter()
            .flat_map(|at| &self.files[at.file].record.entries)
            .filter(|(_, written)| written.is_for(agent))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// What the gateway entry at these places is limited to, if there is one that we could have written.
    pub(super) fn gateway_limit(
        &self,
        places: &[FilePlace],
        target: Target,
    ) -> Option<Vec<String>> {
        let present = self.find(places, GATEWAY_ENTRY).map(|(entry, _)| entry);
        let launch = present
            .and_then(|entry| agent::decode(entry, Some(target.agent)).ok())
            .map(|config| config.launch);
        let as_it_stands = launch.as_ref().and_then(agent::served_by);
        if let Some(written) = self.written(places, GATEWAY_ENTRY) {
            // The entry itself is asked first, since each git branch may have another.
            return written
                .gateway
                .clone()
                .map(|recorded| as_it_stands.unwrap_or(recorded));
        }
        // One without a limit, or for another store or project, is the user's own way to start the gateway.
        let launch = launch?;
        let names_a_place =
            agent::named_store(&launch).is_some() || launch.as_local()?.has_arg("-C");
        as_it_stands.filter(|limit| !limit.is_empty() && !names_a_place)
    }

    /// The real path of the file that has the entry, or would get it.
    pub(super) fn file_of(&self, places: &[FilePlace], name: &str) -> &Path {
        let at = self.find(places, name).map_or(&places[0], |(_, at)| at);
        &self.files[at.file].path
    }

    /// The target, and after a project's file the agent's personal layer if it has one.
    pub fn with_personal_layer(target: Target<'a>) -> Vec<Target<'a>> {
        let mut targets = vec![target];
        if target.scope == Scope::Project && target.agent.has(Scope::Local) {
            targets.push(target.agent.target(Scope::Local));
        }
        targets
    }

    /// Every entry in the target's files, hand-written ones included.
    pub fn entries(&mut self, layers: &Layers, target: Target<'a>) -> Result<Vec<Entry>> {
        let places = self.load(layers, Site::entries(target))?;
        let mut entries = Vec::new();
        for name in self.present_names(&places) {
            let Some((fields, at)) = self.find(&places, &name) else {
                continue;
            };
            let written = self.written(&places, &name);
            let as_written = written.and_then(|written| written.entry.as_ref());
            entries.push(Entry {
                fields: fields.clone(),
                path: at.place.path.clone(),
                is_recorded: written.is_some(),
                is_personal: written.is_some_and(|written| written.is_personal),
                is_intact: as_written
                    .is_some_and(|ours| means_the_same(target.agent, fields, ours)),
                is_obsolete: at.place.obsolete,
                name,
            });
        }
        Ok(entries)
    }

    /// Every name that the target has or had: as an entry, in our record, or behind its gateway. What
    /// it has with `--local` is left out.
    pub fn names(&mut self, layers: &Layers, target: Target<'a>) -> Result<IndexSet<String>> {
        let places = self.load(layers, Site::entries(target))?;
        let mut names = self.present_names(&places);
        names.extend(self.recorded_names(&places, &target.agent.id));
        names.retain(|name| {
            self.written(&places, name)
                .is_none_or(|written| written.cause != Some(Cause::Local))
        });
        names.extend(self.served(layers, target)?.unwrap_or_default());
        Ok(names)
    }

    /// The servers that the target's gateway entry names. One without a limit names none.
    pub fn limited_to(&mut self, layers: &Layers, target: Target<'a>) -> Result<Vec<String>> {
        let places = self.load(layers, Site::entries(target))?;
        match self.gateway_limit(&places, target) {
            Some(limit) if !limit.is_empty() => super::survey::served_names(layers, target, &limit),
            _ => Ok(Vec::new()),
        }
    }

    /// The servers behind the target's gateway entry, if it has one.
    pub fn served(&mut self, layers: &Layers, target: Target<'a>) -> Result<Option<Vec<String>>> {
        let places = self.load(layers, Site::entries(target))?;
        let limit = self.gateway_limit(&places, target);
        limit
            .map(|limit| super::survey::served_names(layers, target, &limit))
            .transpose()
    }

    /// The syntax that the agent does not accept in its own files, with each file's name.
    pub fn rejected_syntax(
        &mut self,
        layers: &Layers,
        target: Target<'a>,
    ) -> Result<IndexSet<(String, &'static str)>> {
        let places = self.load(layers, Site::entries(target))?;
        let indexes: IndexSet<usize> = places.iter().map(|at| at.file).collect();
        let mut found = IndexSet::new();
        for file in indexes.into_iter().map(|index| &self.files[index]) {
            found.extend(
                file.rejected_syntax()
                    .into_iter()
                    .map(|what| (file.shown.clone(), what)),
            );
        }
        Ok(found)
    }
}

/// Whether a project's file is really the agent's machine-wide one, through a link or because the
/// "project" is the agent's own folder.
pub(super) fn is_machine_wide_file(target: Target, real_path: &Path, context: &Context) -> bool {
    let machine_wide = target.agent.target(Scope::Global).places(context);
    target.scope == Scope::Project
        && machine_wide
            .iter()
            .any(|place| files::resolve_links(&place.path) == real_path)
}

fn ensure_not_machine_wide(
    target: Target,
    place: &Place,
    real_path: &Path,
    context: &Context,
) -> Result<()> {
    if !is_machine_wide_file(target, real_path, context) {
        return Ok(());
    }
    let shown = context.show(&place.path);
    Err(advise(
        format!(
            "`{shown}` leads outside the project, to the machine-wide file of {}",
            target.agent.name
        ),
        "To change that file, pass `--global`",
    ))
}
