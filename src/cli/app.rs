//! What every command is given.

use std::sync::Arc;

use anyhow::{Result, ensure};
use once_cell::unsync::OnceCell;

use super::ui::DRY_RUN;
use super::{Options, Ui};
use crate::agent::Agents;
use crate::context::{Context, Purpose, Quarantine};
use crate::ops::{self, Mode};
use crate::project::{self, Catalog, Layers, ListKind, View};
use crate::source::Resolver;
use crate::store::Store;
use crate::txn::Transaction;

pub struct App {
    pub options: Options,
    pub ui: Ui,
    pub context: Context,
    pub store: Store,
    /// Empty when one of the user's descriptors is broken, which stops only the work that needs them.
    agents: OnceCell<Agents>,
}

impl App {
    /// Finds the store and the project.
    pub fn new(options: Options, ui: Ui) -> Result<Self> {
        let mut context =
            Context::from_process(options.directory.as_deref(), options.home.as_deref())?;
        context.is_offline = options.offline;
        if options.json {
            for path in [&context.directory, &context.home, &context.store] {
                ensure!(
                    path.to_str().is_some(),
                    "the path `{}` is not UTF-8 text, which JSON needs",
                    path.display()
                );
            }
        }
        let store = Store::open(&context.store);
        let loaded = Agents::load(&store).ok();
        if options.directory.is_some() {
            let root = context.directory.clone();
            project::enter_at(&mut context, root);
        } else {
            project::enter(&mut context, loaded.as_ref().unwrap_or(&Agents::built_in()));
        }
        Ok(Self {
            options,
            ui,
            context,
            store,
            agents: loaded.map(OnceCell::with_value).unwrap_or_default(),
        })
    }

    /// The same options, for work in another context.
    pub fn with_context(&self, context: Context) -> Self {
        Self {
            options: self.options.clone(),
            ui: self.ui,
            store: Store::at(&context.store),
            context,
            agents: OnceCell::new(),
        }
    }

    /// The same, as if `--dry-run` had been given.
    pub fn as_dry_run(&self) -> Self {
        let mut app = self.with_context(self.context.clone());
        app.options.dry_run = true;
        app.ui = Ui::new(&app.options);
        app
    }

    /// Finds the project, the store and the view for a process that an agent's entry has started.
    pub fn open_entry(
        &self,
        name: &str,
        servers: &[String],
        follows_machine_list: bool,
    ) -> Result<ops::launch::Opened> {
        let entry = ops::launch::Entry {
            name,
            servers,
            follows_machine_list,
            names_project: self.options.directory.is_some(),
            names_store: self.options.home.is_some() || self.context.var("MCPSMGR_HOME").is_some(),
        };
        ops::launch::open(
            &self.context,
            self.agents.get().unwrap_or(&Agents::built_in()),
            &entry,
        )
    }

    /// The project and the store in which the launcher would look this server up from here.
    pub fn for_server(&self, name: &str) -> Result<Self> {
        let context = self.open_entry(name, &[], false)?.layers.context;
        if context.project != self.context.project {
            self.ui.note(&format!(
                "`{name}` belongs to the project `{}`",
                context.show_from_home(&context.project)
            ));
        }
        Ok(self.with_context(context))
    }

    /// For a command that starts servers to look at them. Unless the user `trusts` the folder, a server
    /// that has never been set up here cannot load code from it.
    pub fn guarding_against_project(&self, purpose: Purpose, trusts: bool) -> Result<Self> {
        let mut context = self.context.clone();
        context.trusts_project = trusts;
        if !trusts && context.is_in_project() {
            let servers = ops::trust::servers_set_up_here(
                &self.layers()?,
                self.agents.get().unwrap_or(&Agents::built_in()),
            );
            context.quarantine = Some(Arc::new(Quarantine {
                trusted: servers,
                purpose,
            }));
        }
        Ok(self.with_context(context))
    }

    pub fn agents(&self) -> Result<&Agents> {
        self.agents.get_or_try_init(|| Agents::load(&self.store))
    }

    /// The layers as they are on the disk now, for reading.
    pub fn layers(&self) -> Result<Layers> {
        Layers::load(&self.context)
    }

    /// The servers in `view`. What cannot be read is reported, and hides no other server.
    pub fn catalog(&self, layers: &Layers, mut view: View) -> Result<Catalog> {
        if view.list == Some(ListKind::Team)
            && let Err(error) = layers.list(ListKind::Team)
        {
            self.ui.warn(&format!("{error:#}"));
            view.list = None;
        }
        let catalog = layers.catalog(view)?;
        for (_, error) in &catalog.broken {
            self.ui.warn(&format!("{error:#}"));
        }
        Ok(catalog)
    }

    pub fn resolver(&self) -> Result<Resolver<'_>> {
        Ok(Resolver {
            context: &self.context,
            agents: self.agents()?,
        })
    }

    /// Whether the user can say yes to something new, or has done so, or nothing will come of it.
    pub fn can_confirm(&self) -> bool {
        self.ui.interactive || self.options.yes || self.options.dry_run
    }

    pub fn mode(&self) -> Mode {
        if self.options.dry_run {
            Mode::Preview
        } else {
            Mode::Commit
        }
    }

    /// Writes files that belong to no layer, so that `undo` can take them back. A dry run writes nothing.
    pub fn write_files(
        &self,
        summary: &str,
        mut plan: impl FnMut(&mut Transaction) -> Result<()>,
    ) -> Result<()> {
        match self.mode() {
            Mode::Preview => {
                plan(&mut Transaction::default())?;
                self.ui.say(DRY_RUN);
                Ok(())
            }
            Mode::Commit => self.store.journal().change(summary, plan),
        }
    }
}
