//! Where servers are deployed, across every project that the store knows.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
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

/// The records in `parent`, each with its path. With `name`, those that cannot concern that server
/// are not parsed.
fn read_records(parent: &Path, name: Option<&str>) -> Result<Vec<(PathBuf, Record)>> {
    let dir = parent.join(RECORDS_DIR);
    let quoted = name.map(|name| serde_json::Value::from(name).to_string());
    let mut records = Vec::new();
    for stem in files::stems(&dir, "json")? {
        let path = dir.join(stem + ".json");
        let text = files::read_text(&path)?.unwrap_or_default();
        if quoted
            .as_ref()
            .is_none_or(|quoted| text.contains(quoted) || text.contains("\"gateway\":"))
        {
            records.push((path, parse_record(&text)));
        }
    }
    Ok(records)
}

/// The root of a project that version 0.5.0 recorded. That version took the home directory for one.
fn project_by_path<'r>(record: &'r Record, layers: &Layers) -> Option<&'r PathBuf> {
    let root = record.project.as_ref()?;
    (!layers.context.non_projects().contains(root)).then_some(root)
}

/// Everything that is recorded for the server `name`, or for all servers.
pub fn deployments(layers: &Layers, name: Option<&str>) -> Result<Vec<Deployment>> {
    let mut found = Vec::new();
    for (_, record) in read_records(&layers.store.private_dir(), name)? {
        match project_by_path(&record, layers) {
            Some(root) => found.extend(in_record(&record, name, Owner::ProjectByPath, Some(root))),
            None => found.extend(in_record(&record, name, Owner::Machine, None)),
        }
    }
    for id in layers.project_ids() {
        let records = read_records(&layers.personal_dir(&id), name)?;
        if records.is_empty() {
            continue;
        }
        let PersonalState { checkouts, .. } = layers.saved_state_of(&id)?;
        for (_, record) in records.iter().filter(|(_, record)| !record.is_off_list) {
            let root = match &record.worktree {
                Some(worktree) => checkouts.get(worktree),
                None => checkouts.values().next(),
            };
            if root.is_some() {
                found.extend(in_record(record, name, Owner::Project(id.clone()), root));
            }
        }
    }
    found.sort_by(|a, b| a.file.cmp(&b.file));
    Ok(found)
}

fn in_record(
    record: &Record,
    only: Option<&str>,
    owner: Owner,
    root: Option<&PathBuf>,
) -> Vec<Deployment> {
    let scope = match (&owner, &record.worktree) {
        (Owner::Machine, _) => Scope::Global,
        (Owner::Project(_), None) => Scope::Local,
        _ => Scope::Project,
    };
    let mut found = Vec::new();
    for (entry_name, written) in &record.entries {
        let is_unlimited = written.gateway.as_ref().is_some_and(Vec::is_empty);
        let servers: Vec<&str> = match &written.gateway {
            Some(_) if is_unlimited => Vec::from_iter(only),
            Some(limit) => limit.iter().map(String::as_str).collect(),
            None => vec![entry_name],
        };
        for server in servers
            .into_iter()
            .filter(|server| only.is_none_or(|only| only == *server))
        {
            found.extend(written.agents().map(|agent| Deployment {
                server: server.to_owned(),
                agent: agent.clone(),
                scope,
                project: root.cloned(),
                file: root.map_or_else(|| record.file.clone(), |root| root.join(&record.file)),
                owner: owner.clone(),
                is_listed: match written.cause {
                    Some(cause) => cause == Cause::Listed && !is_unlimited,
                    None => root.is_some_and(|root| root.join(LIST_FILE).exists()),
                },
                needs_definition: !is_unlimited && starts_mcpsmgr(written),
                is_incidental: is_unlimited,
            }));
        }
    }
    found
}

fn starts_mcpsmgr(written: &Written) -> bool {
    let launch = written
        .entry
        .as_ref()
        .and_then(|entry| agent::decode(entry, None).ok());
    written.gateway.is_some()
        || launch.is_some_and(|config| agent::launched_server(&config.launch).is_some())
}

/// Whether any record of the project has the server, even that of a checkout that is gone.
pub fn has_ever_deployed(layers: &Layers, id: &str, name: &str) -> Result<bool> {
    let records = read_records(&layers.personal_dir(id), Some(name))?;
    let mut found = records
        .iter()
        .flat_map(|(_, record)| in_record(record, Some(name), Owner::Project(id.to_owned()), None));
    Ok(found.any(|deployment| !deployment.is_incidental))
}

/// Whether we have written an entry of this name to a machine-wide file.
pub fn is_machine_wide(layers: &Layers, entry: &str) -> Result<bool> {
    let records = read_records(&layers.store.private_dir(), Some(entry))?;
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
    for (_, record) in read_records(&layers.store.private_dir(), None)? {
        roots.extend(
            project_by_path(&record, layers)
                .filter(|root| root.is_dir())
                .cloned(),
        );
    }
    for id in layers.project_ids() {
        for (worktree, root) in layers.saved_state_of(&id)?.checkouts {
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
    for (path, record) in read_records(&layers.store.private_dir(), None)? {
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
        for (worktree, root) in layers.saved_state_of(&id)?.checkouts {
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
