//! Where servers are deployed, across every project that the store knows.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use once_cell::unsync::OnceCell;
use serde::Serialize;

use super::record::{Cause, RECORDS_DIR, Record, Written, parse_record};
use crate::agent::{self, Scope};
use crate::project::{Checkout, LIST_FILE, Layers, PersonalState};
use crate::txn::{Transaction, files};

/// Whose file a deployment is in.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Machine,
    /// A project with this id.
    Project(String),
    /// A project that only version 0.5.0 has written to, which has no id yet.
    ProjectByPath,
}

/// One server in one agent's file, directly or behind its gateway.
#[derive(Clone, Debug, Serialize)]
pub struct Deployment {
    pub server: String,
    pub agent: String,
    pub scope: Scope,
    /// The root of the checkout.
    pub project: Option<PathBuf>,
    pub file: PathBuf,
    #[serde(skip)]
    pub owner: Owner,
    /// It follows a list, and not the stored definition.
    #[serde(skip)]
    pub is_listed: bool,
    /// It was deployed with `--local`.
    #[serde(skip)]
    pub is_local: bool,
    /// The entry holds its secrets in clear text.
    #[serde(skip)]
    pub is_inline: bool,
    /// The entry starts mcpsmgr, and so stops working without the definition.
    #[serde(skip)]
    pub needs_definition: bool,
    /// It is behind a gateway that serves whatever there is.
    #[serde(skip)]
    pub is_incidental: bool,
}

impl Deployment {
    /// Whether it is in the current project, in any of its checkouts.
    pub fn is_here(&self, layers: &Layers) -> bool {
        match (&self.owner, layers.checkout()) {
            (Owner::Project(id), Some(checkout)) => *id == checkout.id,
            (Owner::ProjectByPath, Some(checkout)) => self.project.as_ref() == Some(&checkout.root),
            _ => false,
        }
    }
}

/// The records in `parent`, each with its path.
fn read_records(parent: &Path) -> Result<Vec<(PathBuf, Record)>> {
    let dir = parent.join(RECORDS_DIR);
    let mut records = Vec::new();
    for stem in files::stems(&dir, "json")? {
        let path = dir.join(stem + ".json");
        let record = parse_record(&files::read_text(&path)?.unwrap_or_default());
        records.push((path, record));
    }
    Ok(records)
}

/// The root of a project that version 0.5.0 recorded. That version took the home directory for one.
fn project_by_path<'r>(record: &'r Record, layers: &Layers) -> Option<&'r PathBuf> {
    let root = record.project.as_ref()?;
    (!layers.context.non_projects.contains(root)).then_some(root)
}

/// The records of every project and of the machine-wide files, as they are on the disk. They are read
/// when first asked for, and once, however many servers a command is about.
#[derive(Default)]
pub struct Usage(OnceCell<Index>);

#[derive(Default)]
struct Index {
    files: Vec<RecordedFile>,
    /// For each server, the indexes of the files that name it, with the name of its entry there.
    by_server: HashMap<String, Vec<(usize, String)>>,
    /// The files that have a gateway entry without a limit, which serves every server.
    unlimited: Vec<(usize, String)>,
    /// Each project's state, by its id.
    states: BTreeMap<String, PersonalState>,
}

struct RecordedFile {
    record: Record,
    owner: Owner,
    /// The root of its checkout. A machine-wide file has none, and neither has one whose checkout is gone.
    root: Option<PathBuf>,
}

impl Index {
    fn read(layers: &Layers) -> Result<Self> {
        let mut index = Self::default();
        for (_, record) in read_records(&layers.store.private_dir())? {
            let root = project_by_path(&record, layers).cloned();
            let owner = if root.is_some() {
                Owner::ProjectByPath
            } else {
                Owner::Machine
            };
            index.add(RecordedFile {
                record,
                owner,
                root,
            });
        }
        for id in layers.project_ids() {
            let state = layers.saved_personal(&id)?.state;
            for (_, record) in read_records(&layers.personal_dir(&id))? {
                let root = match &record.worktree {
                    Some(worktree) => state.checkouts.get(worktree),
                    None => state.checkouts.values().next(),
                };
                if !record.is_off_list {
                    index.add(RecordedFile {
                        root: root.cloned(),
                        owner: Owner::Project(id.clone()),
                        record,
                    });
                }
            }
            index.states.insert(id, state);
        }
        Ok(index)
    }

    fn add(&mut self, file: RecordedFile) {
        for (entry, written) in &file.record.entries {
            let place = (self.files.len(), entry.clone());
            let servers = written
                .gateway
                .as_deref()
                .unwrap_or(std::slice::from_ref(entry));
            for server in servers {
                self.by_server
                    .entry(server.clone())
                    .or_default()
                    .push(place.clone());
            }
            if servers.is_empty() {
                self.unlimited.push(place);
            }
        }
        self.files.push(file);
    }
}

impl Usage {
    fn index(&self, layers: &Layers) -> Result<&Index> {
        self.0.get_or_try_init(|| Index::read(layers))
    }

    /// Where the server is deployed.
    pub fn of(&self, layers: &Layers, server: &str) -> Result<Vec<Deployment>> {
        let index = self.index(layers)?;
        let mut found = Vec::new();
        for (file, entry) in index
            .by_server
            .get(server)
            .into_iter()
            .flatten()
            .chain(&index.unlimited)
        {
            let file = &index.files[*file];
            if file.root.is_some() || file.owner == Owner::Machine {
                found.extend(file.deployments(server, &file.record.entries[entry]));
            }
        }
        found.sort_by(|a, b| a.file.cmp(&b.file));
        Ok(found)
    }

    /// The files that we have written for the agent, in every project.
    pub fn project_files_of(&self, layers: &Layers, agent: &str) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for file in &self.index(layers)?.files {
            if let (Some(root), Scope::Project) = (&file.root, file.scope())
                && file
                    .record
                    .entries
                    .values()
                    .any(|written| written.is_for(agent))
            {
                paths.push(root.join(&file.record.file));
            }
        }
        Ok(paths)
    }

    /// Whether any record of the project names the server, even that of a checkout that is gone.
    pub fn was_deployed_in(&self, layers: &Layers, id: &str, server: &str) -> Result<bool> {
        let index = self.index(layers)?;
        let mut files = index.by_server.get(server).into_iter().flatten();
        Ok(files.any(
            |(file, _)| matches!(&index.files[*file].owner, Owner::Project(owner) if owner == id),
        ))
    }

    /// Each project's state, by its id.
    pub fn states(&self, layers: &Layers) -> Result<&BTreeMap<String, PersonalState>> {
        Ok(&self.index(layers)?.states)
    }
}

impl RecordedFile {
    fn scope(&self) -> Scope {
        match (&self.owner, &self.record.worktree) {
            (Owner::Machine, _) => Scope::Global,
            (Owner::Project(_), None) => Scope::Local,
            _ => Scope::Project,
        }
    }

    /// What `written`, an entry that starts `server`, comes to for each of its agents.
    fn deployments(&self, server: &str, written: &Written) -> Vec<Deployment> {
        let is_unlimited = written.gateway.as_ref().is_some_and(Vec::is_empty);
        let is_listed = match written.cause {
            Some(cause) => cause == Cause::Listed && !is_unlimited,
            // Version 0.5.0 listed all that it deployed in a project that had a list.
            None => self
                .root
                .as_ref()
                .is_some_and(|root| root.join(LIST_FILE).exists()),
        };
        let mut deployments = Vec::new();
        for agent in written.agents() {
            deployments.push(Deployment {
                server: server.to_owned(),
                agent: agent.clone(),
                scope: self.scope(),
                project: self.root.clone(),
                file: self
                    .root
                    .clone()
                    .unwrap_or_default()
                    .join(&self.record.file),
                owner: self.owner.clone(),
                is_listed,
                is_inline: written.inline_secrets,
                is_local: written.cause == Some(Cause::Local),
                needs_definition: !is_unlimited && starts_mcpsmgr(written),
                is_incidental: is_unlimited,
            });
        }
        deployments
    }
}

fn starts_mcpsmgr(written: &Written) -> bool {
    let launch = written
        .entry
        .as_ref()
        .and_then(|entry| agent::decode(entry, None).ok());
    written.gateway.is_some()
        || launch.is_some_and(|config| agent::launched_server(&config.launch).is_some())
}

/// Whether we have written an entry of this name to a machine-wide file.
pub fn is_machine_wide(layers: &Layers, entry: &str) -> Result<bool> {
    let records = read_records(&layers.store.private_dir())?;
    Ok(records.iter().any(|(_, record)| {
        project_by_path(record, layers).is_none() && record.entries.contains_key(entry)
    }))
}

/// Whether `root` still holds that checkout of that project, and nothing else has taken its place.
fn is_still_there(layers: &Layers, root: &Path, id: &str, worktree: &str) -> bool {
    root.is_dir() && {
        let checkout = Checkout::at(root, &layers.context);
        checkout.id == id && checkout.worktree == worktree
    }
}

/// The root of every checkout that has had something deployed, and that is still there.
pub fn known_checkouts(layers: &Layers) -> Result<BTreeSet<PathBuf>> {
    let mut roots = BTreeSet::new();
    for (_, record) in read_records(&layers.store.private_dir())? {
        roots.extend(
            project_by_path(&record, layers)
                .filter(|root| root.is_dir())
                .cloned(),
        );
    }
    for id in layers.project_ids() {
        for (worktree, root) in layers.saved_personal(&id)?.state.checkouts {
            if is_still_there(layers, &root, &id, &worktree) {
                roots.insert(root);
            }
        }
    }
    Ok(roots)
}

/// Stops looking for the checkouts that are gone, and returns their roots. Their personal layers stay,
/// since a project that was only moved finds its own again.
pub fn forget_gone_projects(
    layers: &mut Layers,
    txn: &mut Transaction,
) -> Result<BTreeSet<PathBuf>> {
    let mut gone = BTreeSet::new();
    for (path, record) in read_records(&layers.store.private_dir())? {
        if let Some(root) = project_by_path(&record, layers)
            && root.try_exists().is_ok_and(|exists| !exists)
        {
            txn.delete(&path, 0)?;
            gone.insert(root.clone());
        }
    }
    let here = layers
        .checkout()
        .map(|checkout| (checkout.id.clone(), checkout.worktree.clone()));
    for id in layers.project_ids() {
        for (worktree, root) in layers.saved_personal(&id)?.state.checkouts {
            let has_moved_here = here == Some((id.clone(), worktree.clone()));
            if !has_moved_here
                && root.try_exists().is_ok()
                && !is_still_there(layers, &root, &id, &worktree)
            {
                let state = &mut layers.personal_by_id(&id)?.state;
                state.checkouts.remove(&worktree);
                state.lost_root = Some(root.clone());
                gone.insert(root);
            }
        }
    }
    Ok(gone)
}
