//! The layers that one command works with: reading them, and saving what it has changed.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use indexmap::IndexMap;
use once_cell::unsync::OnceCell;

use super::{Checkout, Layer, ListKind, Personal, ServerList, enter_at, version};
use crate::context::Context;
use crate::error::advise;
use crate::packages::{LOCK_FILE, Pins};
use crate::store::{Library, Secrets, Store};
use crate::txn::Transaction;

/// Each file is read when it is first needed, so a broken one stops only the work that needs it.
/// Changes stay in memory until [`Self::save`].
pub struct Layers {
    pub context: Context,
    pub store: Store,
    /// The store's definitions.
    pub library: Library,
    /// The store's values, which projects have in common.
    pub secrets: Secrets,
    machine_list: OnceCell<Option<ServerList>>,
    pub(super) store_pins: OnceCell<Pins>,
    project: Option<OpenProject>,
    /// By project id. Worktrees share one, and some commands change other projects'.
    personal: IndexMap<String, Personal>,
}

struct OpenProject {
    checkout: Checkout,
    team_list: OnceCell<Option<ServerList>>,
    team_pins: OnceCell<Pins>,
    /// Something outside the personal layer, such as a deployment record, is being saved under the id.
    needs_id: bool,
}

impl Layers {
    pub fn load(context: &Context) -> Result<Self> {
        let store = Store::at(&context.store);
        let mut layers = Self {
            context: context.clone(),
            library: store.library(),
            secrets: Secrets::new(&store.private_dir()),
            store,
            machine_list: OnceCell::new(),
            store_pins: OnceCell::new(),
            project: None,
            personal: IndexMap::new(),
        };
        layers.open_project(Checkout::open(context))?;
        Ok(layers)
    }

    fn open_project(&mut self, checkout: Option<Checkout>) -> Result<()> {
        self.project = None;
        let Some(checkout) = checkout else {
            return Ok(());
        };
        let store = self.store.clone();
        self.personal_by_id(&checkout.id)?
            .read_acceptance_by_path(&store, &checkout.root)?;
        self.project = Some(OpenProject {
            checkout,
            team_list: OnceCell::new(),
            team_pins: OnceCell::new(),
            needs_id: false,
        });
        Ok(())
    }

    /// Runs `work` with the checkout at `root` as the project, and saves that checkout's own files.
    pub fn visit<T>(
        &mut self,
        root: &Path,
        txn: &mut Transaction,
        work: impl FnOnce(&mut Self, &mut Transaction) -> Result<T>,
    ) -> Result<T> {
        let home_project = self.project.take();
        let home_context = self.context.clone();
        enter_at(&mut self.context, root.to_owned());
        let outcome = txn.attempt(|txn| {
            self.open_project(Some(Checkout::at(root, &self.context)))?;
            let outcome = work(self, txn)?;
            self.save_checkout(txn)?;
            Ok(outcome)
        });
        self.context = home_context;
        self.project = home_project;
        outcome
    }

    /// Returns `None` outside a project.
    pub fn checkout(&self) -> Option<&Checkout> {
        self.project.as_ref().map(|project| &project.checkout)
    }

    /// The git branch that is checked out here.
    pub fn branch(&self) -> Option<String> {
        self.checkout()?.git.as_ref()?.head()
    }

    /// The checkout, for a command that cannot do without one.
    pub fn require_project(&self) -> Result<&Checkout> {
        self.checkout().ok_or_else(|| {
            let shown = self.context.show(&self.context.project);
            advise(
                format!("`{shown}` holds machine-wide files, and is not a project"),
                "Go to a project or name one with `-C DIR`; for the machine-wide files, pass `--global`",
            )
        })
    }

    /// Says that something is being saved under the project's id, which must therefore be kept.
    pub fn keep_project_id(&mut self) {
        if let Some(project) = &mut self.project {
            project.needs_id = true;
        }
    }

    /// The user's layer for this project. Returns `None` outside a project.
    pub fn personal(&self) -> Option<&Personal> {
        self.personal.get(&self.checkout()?.id)
    }

    pub fn personal_mut(&mut self) -> Result<&mut Personal> {
        let id = self.require_project()?.id.clone();
        self.personal_by_id(&id)
    }

    /// The user's layer for any project.
    pub fn personal_by_id(&mut self, id: &str) -> Result<&mut Personal> {
        if !self.personal.contains_key(id) {
            self.personal
                .insert(id.to_owned(), Personal::open(&self.store, id)?);
        }
        Ok(&mut self.personal[id])
    }

    /// The user's layer for a project, if this command has read or changed it.
    pub fn open_personal(&self, id: &str) -> Option<&Personal> {
        self.personal.get(id)
    }

    /// The ids of all the projects that the store knows.
    pub fn project_ids(&self) -> Vec<String> {
        Personal::ids(&self.store)
    }

    /// The directory of any project's personal layer.
    pub fn personal_dir(&self, id: &str) -> PathBuf {
        Personal::dir_of(&self.store, id)
    }

    /// Any project's personal layer, as it is on the disk.
    pub fn saved_personal(&self, id: &str) -> Result<Personal> {
        Personal::open(&self.store, id)
    }

    /// The values of the personal layer or of the store.
    pub fn secrets_mut(&mut self, layer: Layer) -> Result<&mut Secrets> {
        match layer {
            Layer::Personal => Ok(&mut self.personal_mut()?.secrets),
            Layer::List(_) | Layer::Store => Ok(&mut self.secrets),
        }
    }

    /// Every stored value that has been read or could be shown here, for masking.
    pub fn values_to_mask(&self) -> Vec<String> {
        let mut values = self.secrets.values_to_mask();
        for personal in self.personal.values() {
            values.extend(personal.secrets.values_to_mask());
        }
        values
    }

    fn list_cell(&mut self, kind: ListKind) -> Option<&mut OnceCell<Option<ServerList>>> {
        match kind {
            ListKind::Team => self.project.as_mut().map(|project| &mut project.team_list),
            ListKind::Machine => Some(&mut self.machine_list),
        }
    }

    pub(super) fn team_pins(&self) -> Option<&OnceCell<Pins>> {
        self.project.as_ref().map(|project| &project.team_pins)
    }

    pub(super) fn team_pins_mut(&mut self) -> Option<&mut OnceCell<Pins>> {
        self.project.as_mut().map(|project| &mut project.team_pins)
    }

    /// The directory that has, or would have, the list.
    pub fn list_dir(&self, kind: ListKind) -> Result<&Path> {
        match kind {
            ListKind::Team => Ok(&self.require_project()?.root),
            ListKind::Machine => Ok(self.store.root()),
        }
    }

    /// Returns `None` when there is no such list.
    pub fn list(&self, kind: ListKind) -> Result<Option<&ServerList>> {
        let cell = match (kind, &self.project) {
            (ListKind::Team, None) => return Ok(None),
            (ListKind::Team, Some(project)) => &project.team_list,
            (ListKind::Machine, _) => &self.machine_list,
        };
        let list = cell.get_or_try_init(|| ServerList::read(self.list_dir(kind)?, kind))?;
        Ok(list.as_ref())
    }

    pub fn list_mut(&mut self, kind: ListKind) -> Result<Option<&mut ServerList>> {
        self.list(kind)?;
        Ok(self
            .list_cell(kind)
            .and_then(|cell| cell.get_mut()?.as_mut()))
    }

    /// The list, for a command that cannot do without one.
    pub fn require_list(&self, kind: ListKind) -> Result<&ServerList> {
        self.list_dir(kind)?;
        self.list(kind)?.ok_or_else(|| {
            let message = match kind {
                ListKind::Team => format!("there is no {} in this project", kind.label()),
                ListKind::Machine => "the store has no machine-wide list".to_owned(),
            };
            advise(
                message,
                format!(
                    "Write one from what is deployed with `mcpsmgr init{}`",
                    kind.flag()
                ),
            )
        })
    }

    /// Puts `list` in place of the one on the disk. `None` makes the lookup pass over that one.
    pub fn replace_list(&mut self, kind: ListKind, list: Option<ServerList>) {
        if let Some(cell) = self.list_cell(kind) {
            *cell = OnceCell::with_value(list);
        }
    }

    /// A list without servers, which has not yet taken the place of the present one.
    pub fn new_list(&self, kind: ListKind) -> Result<ServerList> {
        ServerList::start(self.list_dir(kind)?, kind)
    }

    /// The lists that have been read, and so may have been changed.
    pub fn open_lists(&self) -> impl Iterator<Item = &ServerList> {
        let team = self.project.as_ref().map(|project| &project.team_list);
        team.into_iter()
            .chain([&self.machine_list])
            .filter_map(|cell| cell.get()?.as_ref())
    }

    /// Every file and directory whose change can change a lookup.
    pub fn watched_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![
            self.library.dir().to_owned(),
            self.secrets.values_path(),
            self.secrets.grants_path(),
            self.store.kits_path(),
            self.store.root().join(super::LIST_FILE),
            self.store.root().join(LOCK_FILE),
        ];
        if let Some(checkout) = self.checkout() {
            paths.push(checkout.root.join(super::LIST_FILE));
            paths.push(checkout.root.join(LOCK_FILE));
        }
        if let Some(personal) = self.personal().filter(|personal| personal.exists()) {
            paths.push(personal.library.dir().to_owned());
            paths.push(personal.secrets.values_path());
            paths.push(personal.secrets.grants_path());
            paths.push(personal.state_path());
            paths.push(personal.dir.join(LOCK_FILE));
        }
        paths
    }

    pub fn save(&mut self, txn: &mut Transaction) -> Result<()> {
        self.save_checkout(txn)?;
        txn.made_in = self.checkout().map(Checkout::made_in);
        if let Some(Some(list)) = self.machine_list.get() {
            list.save(txn)?;
        }
        self.save_pins(Layer::Store, txn)?;
        self.settle_linked_grants()?;
        self.library.save(txn)?;
        self.secrets.save(txn)?;
        for personal in self.personal.values() {
            personal.save(txn)?;
        }
        Ok(())
    }

    /// Saves the project's list, and where the checkout is if the store has anything for it.
    fn save_checkout(&mut self, txn: &mut Transaction) -> Result<()> {
        self.save_pins(Layer::TEAM, txn)?;
        self.copy_followed_pins()?;
        self.save_pins(Layer::Personal, txn)?;
        let (Some(project), Some(personal)) = (&self.project, self.personal()) else {
            return Ok(());
        };
        let mut unlisted = Vec::new();
        if let Some(Some(list)) = project.team_list.get() {
            list.save(txn)?;
            if list.is_changed() {
                unlisted = list.changed_servers();
                unlisted.retain(|(_, _, after)| after.is_none());
            }
        }
        if !project.needs_id && !personal.exists() && !personal.is_changed() {
            return Ok(());
        }
        let checkout = &project.checkout;
        let former_root = personal.state.checkouts.get(&checkout.worktree);
        checkout.save_id(txn, &self.store, former_root.map(PathBuf::as_path))?;
        let worktree = checkout.worktree.clone();
        let root = checkout.root.clone();
        let state = &mut self.personal_mut()?.state;
        state.checkouts.insert(worktree, root);
        for (name, ..) in unlisted {
            state.listed_destinations.remove(&name);
        }
        self.grant_what_was_linked()
            .context("cannot carry over what version 0.5.0 had accepted")
    }

    /// Version 0.5.0 noted by path that a project's server shared the stored one's secrets. That
    /// note is about to be deleted, so it becomes grants.
    fn grant_what_was_linked(&mut self) -> Result<()> {
        let linked = self.personal_mut()?.linked_before_upgrade.clone();
        for (name, linked_version) in linked {
            if let Some(server) = self.find_listed(&name, ListKind::Team)?
                && version(&server.definition) == linked_version
            {
                self.keep_listed_values(&server)?;
            }
        }
        Ok(())
    }
}
