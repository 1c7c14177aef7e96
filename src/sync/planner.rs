//! Planning changes to agents' files. This part finds the files and reads them; its modules change them.

mod finish;
mod gateway;
mod put;
mod refresh;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::config_file::ConfigFile;
use super::plan::{Action, Change, Note, Plan};
use super::project::Project;
use super::reconcile;
use super::record::{self, Record, Written};
use crate::agent::{self, Agents, Launcher, Place, Scope, Target};
use crate::context::Context;
use crate::edit::Map;
use crate::server::Definition;
use crate::store::{Secrets, Store, Transaction, files};

#[derive(Clone, Copy)]
pub struct World<'a> {
    pub context: &'a Context,
    pub store: &'a Store,
    pub agents: &'a Agents,
}

/// Which hand-edited or foreign entries may be replaced.
#[derive(Clone, Debug, Default)]
pub enum Force {
    #[default]
    None,
    /// By `add -y`, which does not extend to sending a stored secret somewhere new.
    Implied,
    All,
    /// By file and server name.
    These(HashSet<(PathBuf, String)>),
}

impl Force {
    pub fn confirms(&self, path: &Path, name: &str) -> bool {
        match self {
            Self::These(allowed) => allowed.contains(&(path.to_owned(), name.to_owned())),
            other => matches!(other, Self::All),
        }
    }

    pub fn allows(&self, path: &Path, name: &str) -> bool {
        matches!(self, Self::Implied) || self.confirms(path, name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub force: Force,
    /// Absent, each entry stays as it was last deployed.
    pub inline_secrets: Option<bool>,
}

impl Settings {
    pub fn forcing(force: &Force) -> Self {
        Self {
            force: force.clone(),
            inline_secrets: None,
        }
    }
}

/// An entry as it stands in an agent's file.
pub struct Held {
    pub name: String,
    pub entry: Map,
    pub path: PathBuf,
    pub recorded: bool,
    /// It is exactly what we wrote.
    pub intact: bool,
    pub obsolete: bool,
}

/// Places, each with the index of its file.
type Places = Rc<[(usize, Place)]>;

pub struct Planner<'a> {
    world: World<'a>,
    txn: &'a mut Transaction,
    settings: &'a Settings,
    secrets: Secrets,
    launcher: Launcher<'a>,
    files: IndexMap<PathBuf, ConfigFile<'a>>,
    places: HashMap<(&'a str, Scope), Places>,
    /// Variables that new entries need, and the agents that need them.
    needs: IndexMap<String, IndexSet<&'a str>>,
    /// `mcpsmgr.toml`, when there is one and it is to follow this plan.
    project: Option<Project>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    /// A planner that keeps the project's `mcpsmgr.toml` current.
    pub fn new(world: World<'a>, txn: &'a mut Transaction, settings: &'a Settings) -> Result<Self> {
        let project = Project::load(world, txn)?;
        Ok(Self {
            project,
            ..Self::detached(world, txn, settings)?
        })
    }

    /// A planner that leaves `mcpsmgr.toml` alone.
    pub fn detached(
        world: World<'a>,
        txn: &'a mut Transaction,
        settings: &'a Settings,
    ) -> Result<Self> {
        let secrets = world.store.secrets_in(txn)?;
        let plan = Plan {
            secrets: secrets.values(),
            ..Plan::default()
        };
        let (launcher, files, places, needs) = (
            Launcher::new(world.context),
            IndexMap::new(),
            HashMap::new(),
            IndexMap::new(),
        );
        Ok(Self {
            world,
            txn,
            settings,
            secrets,
            launcher,
            files,
            places,
            needs,
            project: None,
            plan,
        })
    }

    /// The targets that a command covers when none is named: the project's files, and those machine-wide
    /// files that are an agent's only ones, that we have written to, or that the agent has left behind.
    pub fn reach(world: World<'a>) -> Vec<Target<'a>> {
        let mut seen = HashSet::new();
        let mut covers = |target: &Target| {
            let is_only_file = target.scope == Scope::Project || !target.agent.has(Scope::Project);
            target.places(world.context).iter().any(|place| {
                let (real, exists) = (|| files::resolve_links(&place.path), place.path.exists());
                let has_entries = || {
                    Record::read(world.store, &real())
                        .entries
                        .values()
                        .any(|written| written.agent == target.agent.id)
                };
                let is_recorded = || {
                    (exists || target.scope == Scope::Project)
                        && record::exists(world.store, &place.path)
                        && has_entries()
                };
                // Of two agents that share a file, the second counts only for what was written for it.
                (exists
                    && (is_only_file || place.obsolete)
                    && !target.borrows(&place.path)
                    && seen.insert(real()))
                    || is_recorded()
            })
        };
        let targets = world
            .agents
            .iter()
            .flat_map(|agent| [Scope::Project, Scope::Global].map(|scope| Target { agent, scope }));
        targets
            .filter(|target| target.agent.has(target.scope) && covers(target))
            .collect()
    }

    fn places(&mut self, target: Target<'a>) -> Result<Places> {
        if let Some(places) = self.places.get(&(target.agent.id.as_str(), target.scope)) {
            return Ok(places.clone());
        }
        let World { context, store, .. } = self.world;
        let mut places = Vec::new();
        for place in target.places(context) {
            let real = files::resolve_links(&place.path);
            if !self.files.contains_key(&real) {
                let mut file = ConfigFile::load(
                    store,
                    self.txn,
                    target.agent,
                    real.clone(),
                    context.show(&place.path),
                )?;
                file.private = target.scope == Scope::Global;
                self.files.insert(real.clone(), file);
            }
            places.extend(self.files.get_index_of(&real).map(|index| (index, place)));
        }
        anyhow::ensure!(
            !places.is_empty(),
            "{} has no {} file",
            target.agent.name,
            target.scope.describe()
        );
        Ok(self
            .places
            .entry((&target.agent.id, target.scope))
            .or_insert(places.into())
            .clone())
    }

    /// The entry, unless `name` is the key of another of the agent's maps: OpenCode's `mcp.servers`.
    fn entry_at(&self, (file, place): &(usize, Place), name: &str) -> Option<&Value> {
        let file = &self.files[*file];
        let is_section = |other: &Vec<String>| {
            other
                .split_last()
                .is_some_and(|(last, above)| last == name && above == place.section)
        };
        file.section(&place.section)?
            .get(name)
            .filter(|_| !file.agent.also_servers.iter().any(is_section))
    }

    fn written(&self, places: &Places, name: &str) -> Option<&Written> {
        places
            .iter()
            .find_map(|(index, _)| self.files[*index].record.entries.get(name))
    }

    /// Each entry in the target's files once, with its place.
    fn entries<'s>(&'s self, places: &'s Places) -> IndexMap<&'s str, (&'s Map, &'s Place)> {
        let mut entries = IndexMap::new();
        for spot @ (index, place) in places.iter() {
            for name in self.files[*index]
                .section(&place.section)
                .into_iter()
                .flat_map(Map::keys)
            {
                if let Some(entry) = self.entry_at(spot, name).and_then(Value::as_object) {
                    entries.entry(name.as_str()).or_insert((entry, place));
                }
            }
        }
        entries
    }

    /// Every entry in the target's files, hand-written ones included.
    pub fn held(&mut self, target: Target<'a>) -> Result<Vec<Held>> {
        let places = self.places(target)?;
        let held = |(name, (entry, place)): (&str, (&Map, &Place))| {
            let written = self.written(&places, name);
            let intact = written.is_some_and(|written| written.is(target.agent, entry));
            Held {
                name: name.to_owned(),
                entry: entry.clone(),
                path: place.path.clone(),
                recorded: written.is_some(),
                intact,
                obsolete: place.obsolete,
            }
        };
        Ok(self.entries(&places).into_iter().map(held).collect())
    }

    pub fn present(&mut self, target: Target<'a>) -> Result<IndexSet<String>> {
        let places = self.places(target)?;
        Ok(self
            .entries(&places)
            .into_keys()
            .map(str::to_owned)
            .collect())
    }

    /// The names in the target's files, and those that we deployed there and that are gone.
    pub fn names(&mut self, target: Target<'a>) -> Result<IndexSet<String>> {
        Ok(self
            .present(target)?
            .into_iter()
            .chain(self.recorded(target)?)
            .collect())
    }

    /// The names that we deployed to the target, whether or not they are still there.
    pub fn recorded(&mut self, target: Target<'a>) -> Result<IndexSet<String>> {
        let places = self.places(target)?;
        let entries = places
            .iter()
            .flat_map(|(index, _)| &self.files[*index].record.entries);
        Ok(entries
            .filter(|(_, written)| written.agent == target.agent.id)
            .map(|(name, _)| name.clone())
            .collect())
    }

    /// What the agent will not read in its own files, by file.
    pub fn intolerable(&mut self, target: Target<'a>) -> Result<IndexSet<(String, &'static str)>> {
        let files = self
            .places(target)?
            .iter()
            .map(|(index, _)| *index)
            .collect::<IndexSet<_>>()
            .into_iter()
            .map(|index| &self.files[index]);
        Ok(files
            .flat_map(|file| {
                file.intolerable()
                    .into_iter()
                    .map(|what| (file.shown().to_owned(), what))
            })
            .collect())
    }

    /// Whether the entry is ours or recognisably the stored server, and so may be taken out unnamed.
    pub fn owns(target: Target, held: &Held, definition: &Definition) -> bool {
        held.recorded
            || agent::decode(&held.entry, Some(target.agent))
                .is_ok_and(|found| reconcile::is_same_server(definition, &found))
    }

    /// Takes the named entry out, whoever wrote it.
    pub fn take(&mut self, name: &str, target: Target<'a>) -> Result<()> {
        if let Some(project) = self
            .project
            .as_mut()
            .filter(|_| target.scope == Scope::Project)
        {
            project.exclude(name, &target.agent.id);
        }
        self.take_entry(name, target)
    }

    fn take_entry(&mut self, name: &str, target: Target<'a>) -> Result<()> {
        for spot @ (index, place) in self.places(target)?.iter() {
            if let Some(entry) = self
                .entry_at(spot, name)
                .map(|entry| entry.as_object().cloned().unwrap_or_default())
            {
                self.files[*index].set_entry(&place.section, name, None)?;
                self.plan.changes.push(change(
                    Action::Remove,
                    name,
                    target,
                    place,
                    Some(entry),
                    None,
                ));
            }
            self.files[*index].record_mut().entries.shift_remove(name);
        }
        Ok(())
    }

    /// Takes out an entry that the user did not name, unless that would lose what they changed in it.
    pub fn retire(&mut self, name: &str, target: Target<'a>) -> Result<()> {
        let places = self.places(target)?;
        let found = places
            .iter()
            .find_map(|spot| Some((self.entry_at(spot, name)?.as_object()?, &spot.1)));
        let is_edited = |(entry, _): &(&Map, &Place)| {
            self.written(&places, name)
                .is_some_and(|written| !written.is(target.agent, entry))
        };
        match found
            .filter(is_edited)
            .filter(|(_, place)| !self.settings.force.allows(&place.path, name))
        {
            Some((entry, place)) => self.plan.changes.push(change(
                Action::Drift,
                name,
                target,
                place,
                Some(entry.clone()),
                None,
            )),
            None => self.take_entry(name, target)?,
        }
        Ok(())
    }

    pub fn note(&mut self, note: Note) {
        self.plan.note(note);
    }

    /// The changes so far, for a command that only looks.
    pub fn into_changes(self) -> Vec<Change> {
        self.plan.changes
    }
}

fn change(
    action: Action,
    server: &str,
    target: Target,
    place: &Place,
    before: Option<Map>,
    after: Option<Map>,
) -> Change {
    Change {
        action,
        server: server.to_owned(),
        agent: target.agent.id.clone(),
        label: target.label(),
        scope: target.scope,
        path: place.path.clone(),
        format: target.agent.format,
        section: place.section.clone(),
        before,
        after,
        edited: Vec::new(),
    }
}
