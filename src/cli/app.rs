//! What every command is given.

use std::cell::OnceCell;

use anyhow::Result;

use super::{Options, Ui};
use crate::agent::Agents;
use crate::context::Context;
use crate::source::Resolver;
use crate::store::{Listing, Store, Transaction};
use crate::sync::World;

pub struct App {
    pub options: Options,
    pub ui: Ui,
    pub context: Context,
    pub store: Store,
    agents: OnceCell<Agents>,
}

impl App {
    pub fn new(options: Options, ui: Ui) -> Result<Self> {
        let context = Context::from_process(options.directory.as_deref(), options.home.as_deref())?;
        Ok(Self {
            store: Store::open(&context.store)?,
            context,
            options,
            ui,
            agents: OnceCell::new(),
        })
    }

    /// For a command that runs with another environment.
    pub fn clone_settings(&self) -> Self {
        Self {
            options: self.options.clone(),
            ui: self.ui,
            context: self.context.clone(),
            store: self.store.clone(),
            agents: OnceCell::new(),
        }
    }

    /// Loaded on first use: `list` and `run` have no need of them.
    pub fn agents(&self) -> Result<&Agents> {
        match self.agents.get() {
            Some(agents) => Ok(agents),
            None => Agents::load(&self.store).map(|agents| self.agents.get_or_init(|| agents)),
        }
    }

    pub fn world(&self) -> Result<World<'_>> {
        Ok(World {
            context: &self.context,
            store: &self.store,
            agents: self.agents()?,
        })
    }

    pub fn resolver(&self) -> Result<Resolver<'_>> {
        Ok(Resolver {
            context: &self.context,
            agents: self.agents()?,
            offline: self.options.offline,
        })
    }

    /// The stored servers. One that cannot be read is reported, and hides no other.
    pub fn listing(&self) -> Result<Listing> {
        let listing = self.store.list()?;
        listing
            .broken
            .iter()
            .for_each(|(_, error)| self.ui.warn(&format!("{error:#}")));
        Ok(listing)
    }

    /// Commits what `plan` plans, unless this is a dry run.
    pub fn change<T>(
        &self,
        summary: &str,
        mut plan: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        if self.options.dry_run {
            plan(&mut Transaction::default())
        } else {
            self.store.change(summary, plan)
        }
    }
}
