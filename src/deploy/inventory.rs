//! Reading what the agents' files hold, and what we have recorded of them.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::agent_file::AgentFile;

use super::links::ensure_link_is_the_users;
use super::record::{Cause, RecordPlace, Written};
use super::{Bar, Misplaced, Reason};
use crate::agent::{self, GATEWAY_ENTRY, Place, Scope, Target, means_the_same};
use crate::context::Context;
use crate::edit::Map;
use crate::error::advise;
use crate::model::GatewayMode;
use crate::project::{Layers, ListKind};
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
    /// The name of its server, or else its key.
    pub name: String,
    pub key: String,
    pub fields: Map,
    pub path: PathBuf,
    /// We wrote or adopted it.
    pub is_recorded: bool,
    /// It holds something of the user's personal layer.
    pub is_personal: bool,
    /// `import` took it in.
    pub is_imported: bool,
    /// It is still what we wrote.
    pub is_intact: bool,
    /// We wrote it, and it now starts another command or reaches another address.
    pub has_edited_launch: bool,
    /// It stands where the agent does not read it.
    pub is_obsolete: bool,
    /// A setting of the agent keeps it from loading.
    pub bar: Option<Bar>,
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
        self.learn_keys(layers, site, &places);
        self.sites.push((site, places.clone()));
        Ok(places)
    }

    /// Finds out which entries stand under another key than their server's name. Our records know
    /// that, and for a new clone so do the list and its lock.
    fn learn_keys(&mut self, layers: &Layers, site: Site, places: &[FilePlace]) {
        let mut recorded = Vec::new();
        for (name, written) in places
            .iter()
            .flat_map(|at| &self.files[at.file].record.entries)
        {
            recorded.extend(written.key.clone().map(|key| (name.clone(), key)));
        }
        for (name, key) in recorded {
            if self.has_key(places, &key) || !self.has_key(places, &name) {
                self.set_key(places, &name, &key);
            }
        }
        let kind = ListKind::of(site.target.scope);
        let (Ok(Some(list)), true) = (
            layers.list(kind),
            site == Site::entries(site.target.agent.target(kind.scope())),
        ) else {
            return;
        };
        let id = &site.target.agent.id;
        let listed_key = |name: &str| {
            let listed = list
                .servers
                .get_key_value(name)
                .filter(|(_, listed)| listed.is_for(id));
            listed.map(|(name, listed)| listed.definition.variants.entry_name(id).unwrap_or(name))
        };
        // The lock says where an entry was written last. It has no say once the list's key is in the file.
        for (name, locked) in list
            .saved_lock()
            .ok()
            .flatten()
            .into_iter()
            .flat_map(|lock| &lock.servers)
        {
            if let Some(key) = locked.keys.get(id)
                && self.has_key(places, key)
                && listed_key(name).is_none_or(|listed| !self.has_key(places, listed))
            {
                self.prefer_key(places, name, key);
            }
        }
        for name in list.servers.keys() {
            if let Some(key) = listed_key(name).filter(|key| key != name) {
                self.prefer_key(places, name, key);
            }
        }
    }

    pub(super) fn has_key(&self, places: &[FilePlace], key: &str) -> bool {
        places.iter().any(|at| {
            self.files[at.file]
                .entry_under(&at.place.section, key)
                .is_some()
        })
    }

    pub(super) fn set_key(&mut self, places: &[FilePlace], name: &str, key: &str) {
        let is_name_in_file = self.has_key(places, name);
        for at in places {
            self.files[at.file].keys.set(name, key, is_name_in_file);
        }
    }

    /// Lets the server's entry stand under `key`, unless it stands elsewhere already or that key is
    /// another server's.
    pub(super) fn prefer_key(&mut self, places: &[FilePlace], name: &str, key: &str) {
        let keys = &self.files[places[0].file].keys;
        let is_placed = keys.has(name)
            || (self.has_key(places, name)
                && (self.written(places, name).is_some() || !self.has_key(places, key)));
        let is_taken = keys.holder_of(key).is_some()
            || (!keys.has(key) && self.written(places, key).is_some() && self.has_key(places, key));
        if !is_placed && !is_taken {
            self.set_key(places, name, key);
        }
    }

    /// The key that the server's entry has, or would get.
    pub(super) fn key_of<'s>(&'s self, places: &[FilePlace], name: &'s str) -> &'s str {
        self.files[places[0].file].keys.key_of(name).unwrap_or(name)
    }

    /// Why the server can have no entry at these places, if it cannot.
    pub(super) fn obstacle_to(&self, places: &[FilePlace], name: &str) -> Option<Reason> {
        let keys = &self.files[places[0].file].keys;
        let Some(key) = keys.key_of(name) else {
            return Some(Reason::KeyTaken(keys.name_of(name).to_owned()));
        };
        let is_reserved = places
            .iter()
            .any(|at| self.files[at.file].is_agents_own(&at.place.section, key));
        is_reserved.then_some(Reason::ReservedName)
    }

    /// The servers whose entries have another key than their name, by that key.
    pub fn names_by_key(
        &mut self,
        layers: &Layers,
        target: Target<'a>,
    ) -> Result<IndexMap<String, String>> {
        let places = self.load(layers, Site::entries(target))?;
        let pairs = self.files[places[0].file].keys.iter();
        Ok(pairs
            .map(|(name, key)| (key.clone(), name.clone()))
            .collect())
    }

    /// The declarations of questions to the user in the target's file.
    pub fn prompts(&mut self, layers: &Layers, target: Target<'a>) -> Result<Vec<Value>> {
        let places = self.load(layers, Site::entries(target))?;
        Ok(agent::prompts_in(target.agent, self.files[places[0].file].data()).to_vec())
    }

    /// The entries in the target's files that stand under a key which the agent ignores.
    pub fn misplaced(&mut self, layers: &Layers, target: Target<'a>) -> Result<Vec<Misplaced>> {
        let places = self.load(layers, Site::entries(target))?;
        let mut files: IndexSet<usize> = places.iter().map(|at| at.file).collect();
        // The agent's personal layer is a part of its machine-wide file.
        files.retain(|_| target.scope != Scope::Local);
        Ok(files
            .into_iter()
            .flat_map(|file| self.files[file].misplaced())
            .collect())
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

    /// The mode of the gateway entry at these places, as it stands or else as we last wrote it.
    pub(super) fn gateway_mode_at(&self, places: &[FilePlace], target: Target) -> GatewayMode {
        let Some((entry, _)) = self.find(places, GATEWAY_ENTRY) else {
            let written = self.written(places, GATEWAY_ENTRY);
            return written
                .map(|written| written.gateway_mode)
                .unwrap_or_default();
        };
        agent::decode(entry, Some(target.agent))
            .map(|config| agent::gateway_mode(&config.launch))
            .unwrap_or_default()
    }

    /// The mode of the target's gateway entry.
    pub fn gateway_mode(&mut self, layers: &Layers, target: Target<'a>) -> Result<GatewayMode> {
        let places = self.load(layers, Site::entries(target))?;
        Ok(self.gateway_mode_at(&places, target))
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
            let key = self.key_of(&places, &name).to_owned();
            entries.push(Entry {
                fields: fields.clone(),
                path: at.place.path.clone(),
                is_recorded: written.is_some(),
                is_imported: written.is_some_and(|written| written.is_imported),
                is_personal: written.is_some_and(|written| written.is_personal),
                is_intact: as_written
                    .is_some_and(|ours| means_the_same(target.agent, fields, ours)),
                has_edited_launch: as_written.is_some_and(|ours| {
                    ours != fields && launch_summary(target, ours) != launch_summary(target, fields)
                }),
                is_obsolete: at.place.obsolete,
                bar: self.files[at.file].bar_on(&key, &layers.context),
                key,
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

fn launch_summary(target: Target, entry: &Map) -> Option<String> {
    agent::meaning(target.agent, entry).map(|config| config.launch.summary())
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
