//! `lock`: pinning servers' packages, installing them, and recording their tools.
//!
//! The slow work happens before anything is written, and without the store's lock. A [`Task`] is
//! [`resolve`]d to a [`Candidate`], which runs nothing. [`try_out`] installs and starts that, and gives
//! the [`NewPin`] that a job then commits.

mod installing;
mod lazy_start;
mod resolving;
mod review;
mod sweep;
mod tasks;
pub mod tools;
mod trial;

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::{Result, ensure};

pub use installing::{install, to_install};
pub use resolving::{Candidate, Remarks, newer_than_named, resolve};
pub use review::{describe_locked, describe_pin};
pub use sweep::{Swept, installed_and_named, remove_released, sweep, unused_trees};
pub use tasks::{Goal, LockOptions, LockRequest, Task, due, select, with_own_pins};
pub use trial::{Prepared, try_out};

use super::Workspace;
use super::edit::Choice;
use crate::context::Context;
use crate::deploy::Report;
use crate::packages::{Installs, LOCK_FILE, Pin, WholePin, requests_of};
use crate::project::{Layer, Layers, ListKind, Server};
use crate::store::Store;

/// Installs mostly wait for the network, and each npm takes some 200 MB.
const AT_ONCE: usize = 4;

/// What a job is to put into a layer's lock.
#[derive(Clone)]
pub struct NewPin {
    pub name: String,
    pub layer: Layer,
    /// `None` unlocks the server.
    pub pin: Option<WholePin>,
    /// What the lock had when the work began, and must still have.
    pub replaces: Option<Pin>,
}

/// What the slow work has at hand.
pub struct Locker<'l> {
    pub context: &'l Context,
    /// Is told a server's name, and what is being done to it.
    progress: &'l (dyn Fn(&str, &str) + Sync),
    /// For each tree that has been tried, whether some server is to be locked to it.
    tried: Mutex<HashMap<String, bool>>,
    installed_before: Vec<String>,
}

impl<'l> Locker<'l> {
    pub fn new(context: &'l Context, progress: &'l (dyn Fn(&str, &str) + Sync)) -> Self {
        Self {
            context,
            progress,
            tried: Mutex::default(),
            installed_before: Installs::new(&Store::at(&context.store)).ids(),
        }
    }

    fn note_trial(&self, id: &str, is_kept: bool) {
        let mut tried = self.tried.lock().expect("no holder panics");
        *tried.entry(id.to_owned()).or_default() |= is_kept;
    }

    /// Removes the trees that were installed only to be tried, and that no server gets. Servers can have
    /// a tree in common, so this waits until all have been tried.
    pub fn finish(self) {
        let installs = self.installs();
        for (id, is_kept) in self.tried.into_inner().expect("no holder panics") {
            if !is_kept && !self.installed_before.contains(&id) {
                let _ = installs.remove(&id);
            }
        }
    }

    fn store(&self) -> Store {
        Store::at(&self.context.store)
    }

    fn installs(&self) -> Installs {
        Installs::new(&self.store())
    }
}

/// Does `work` on a few items at a time, and returns the outcomes in the items' order.
pub fn in_parallel<Item: Send, Outcome: Send>(
    items: Vec<Item>,
    work: impl Fn(Item) -> Outcome + Sync,
) -> Vec<Outcome> {
    let threads = items.len().min(AT_ONCE);
    let waiting = Mutex::new(items.into_iter().enumerate());
    let done = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                loop {
                    let next = waiting.lock().expect("no holder panics").next();
                    let Some((index, item)) = next else { break };
                    let outcome = work(item);
                    done.lock()
                        .expect("no holder panics")
                        .push((index, outcome));
                }
            });
        }
    });
    let mut done = done.into_inner().expect("no holder panics");
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}

pub(super) fn set_pins(layers: &mut Layers, pins: &[NewPin]) -> Result<()> {
    for NewPin {
        name,
        layer,
        pin,
        replaces,
    } in pins
    {
        ensure!(
            layers.own_pin(name, *layer)? == replaces.as_ref(),
            "another command has changed `{name}` in the meantime; nothing was changed"
        );
        layers.set_pin(name, *layer, pin.clone())?;
    }
    Ok(())
}

/// Brings the servers' entries in line with the pins that the job has brought.
pub fn follow(workspace: &mut Workspace, pins: &[NewPin]) -> Result<()> {
    let names: Vec<String> = pins.iter().map(|pin| pin.name.clone()).collect();
    let layers: Vec<Layer> = pins.iter().map(|pin| pin.layer).collect();
    for NewPin { name, layer, .. } in pins {
        workspace.mention(*layer, name)?;
    }
    let is_for_team = pins
        .iter()
        .any(|new| new.layer == Layer::TEAM && new.pin.is_some());
    if let Some(checkout) = workspace.layers.checkout().filter(|_| is_for_team)
        && checkout.ignores(&checkout.root.join(LOCK_FILE))
    {
        workspace.report.warn(format!(
            "git ignores {LOCK_FILE}, so the team does not get the pins; add `!{LOCK_FILE}` to .gitignore"
        ));
    }
    workspace.follow(&names, &layers, Choice::InEffect)?;
    workspace.hide_from_undo_if_nothing_shows()
}

/// Names the servers that have come into a list with locked ones, and are not locked themselves.
pub(super) fn mention_unlocked(layers: &Layers, report: &mut Report) -> Result<()> {
    let changed = layers
        .open_lists()
        .find(|list| list.kind == ListKind::Team && list.is_changed());
    let Some(list) = changed.filter(|_| review::has_locked_servers(layers)) else {
        return Ok(());
    };
    for (name, before, _) in list.changed_servers() {
        let is_package = list
            .servers
            .get(&name)
            .is_some_and(|listed| !requests_of(&listed.definition).is_empty());
        if before.is_none() && is_package && layers.own_pin(&name, Layer::TEAM)?.is_none() {
            report.warn(format!(
                "`{name}` is not locked until you run `mcpsmgr lock {name}`"
            ));
        }
    }
    Ok(())
}

/// A server that was renamed by hand keeps its pin, if the user had accepted that.
pub(super) fn follow_rename(layers: &mut Layers, server: &Server) -> Result<()> {
    let (None, Some(pins)) = (&server.pin, layers.pins(Layer::TEAM)?) else {
        return Ok(());
    };
    let list = layers.require_list(ListKind::Team)?;
    for (former, pin) in pins.saved().clone() {
        if !list.servers.contains_key(&former)
            && pin.pins_code_of(&server.definition)
            && layers.is_pin_accepted(&former)?
        {
            return layers.copy_pin(&former, server.name(), Layer::TEAM);
        }
    }
    Ok(())
}
