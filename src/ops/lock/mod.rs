//! `lock`: pinning servers' packages, installing them, and recording their tools.
//!
//! The slow work happens before anything is written, and without the store's lock. A [`Task`] is
//! [`resolve`]d to a [`Candidate`], which runs nothing. [`try_out`] installs and starts that, and gives
//! the [`NewPin`] that a job then commits.

mod installing;
mod resolving;
mod review;
mod sweep;
mod tasks;
pub mod tools;
mod trial;

use std::sync::Mutex;

use anyhow::Result;

pub use installing::{install, to_install};
pub use resolving::{Candidate, newer_than_named, resolve};
pub use review::{describe_locked, describe_pin};
pub use sweep::{Swept, installed_and_named, remove_released, sweep, unused_trees};
pub use tasks::{Choices, Goal, Task, Wish, due, select, with_own_pins};
pub use trial::{Tried, try_out};

use super::Workspace;
use super::edit::Choice;
use crate::context::Context;
use crate::packages::{Installs, WholePin};
use crate::project::{Layer, Layers};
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
}

/// What the slow work has at hand.
pub struct Locker<'l> {
    pub context: &'l Context,
    /// Is told a server's name, and what is being done to it.
    pub progress: &'l (dyn Fn(&str, &str) + Sync),
}

impl Locker<'_> {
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
    for NewPin { name, layer, pin } in pins {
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
    workspace.follow(&names, &layers, Choice::InEffect)?;
    workspace.hide_from_undo_if_nothing_shows()
}
