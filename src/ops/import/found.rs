//! An entry on its way into a definition.

use indexmap::IndexMap;

use crate::agent::Target;
use crate::model::{Config, Launch, ServerName};
use crate::ops::Secrecy;

/// What an entry is to us before it is imported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// Somebody else wrote it.
    Foreign,
    /// We wrote it, and it has been edited by hand.
    Edited,
    /// Like [`Self::Edited`], and it starts the launcher. Its launch is therefore its definition's.
    EditedLauncher,
    /// It stands where we cannot manage it, so only its server is stored.
    Unreachable,
}

/// One entry that can be taken in.
#[derive(Clone)]
pub struct Found<'a> {
    pub target: Target<'a>,
    /// What the entry is called in the agent's file.
    pub key: String,
    pub name: ServerName,
    pub config: Config,
    pub standing: Standing,
    /// We wrote it for this user alone.
    pub is_personal: bool,
    /// It is in the agent's personal layer, and the project's files have an entry of its name too.
    pub has_project_namesake: bool,
    /// The folder that it is for, as the user knows it, if that is not the current project.
    pub elsewhere: Option<String>,
    /// Its keys that the launcher could not apply, as dotted paths.
    pub connection_keys: Vec<String>,
    /// It was imported before, and is read again because the project now has a server of its name.
    pub is_read_again: bool,
    /// The user meant it to be off, though in a way that is not the entry's own off switch.
    pub looks_off: bool,
    /// Its literal secrets are to move to the secrets file, which means rewriting it.
    pub moves_secrets: bool,
    /// The user has chosen another agent's version, which `config` now is.
    pub is_replaced: bool,
    pub secrecy: Secrecy,

    pub warnings: Vec<Warning>,
}

/// Something wrong with an entry that importing it does not mend.
#[derive(Clone)]
pub enum Warning {
    /// The agent cannot use the entry as it is spelled, for this reason.
    Flaw(String),
    /// A clause about the entry, with the advice that goes with it.
    Other(String),
}

impl Found<'_> {
    /// Whether it has a literal secret that rewriting the entry would move out.
    pub fn holds_secrets(&self) -> bool {
        self.obstacle_to_rewriting().is_none() && self.has_literal_secret()
    }

    /// Why the launcher cannot take the entry's place, if it cannot.
    pub(super) fn obstacle_to_rewriting(&self) -> Option<String> {
        if self.standing == Standing::Unreachable {
            return Some("mcpsmgr does not manage that entry".into());
        }
        let key = self.connection_keys.first()?;
        Some(format!("the launcher could not apply its `{key}`"))
    }

    /// What the output calls the entry's place.
    pub fn place(&self) -> String {
        describe_place(self.target, self.elsewhere.as_deref())
    }

    pub(super) fn has_literal_secret(&self) -> bool {
        let mut values = IndexMap::new();
        self.without_secrets(&mut values);
        !values.is_empty()
    }

    /// The entry's config, with its literal secrets moved to `values`.
    pub(super) fn without_secrets(&self, values: &mut IndexMap<String, String>) -> Config {
        self.secrecy.extract(&self.config, &self.name, values)
    }

    pub(super) fn is_rewritten(&self) -> bool {
        self.is_replaced
            || self.standing == Standing::EditedLauncher
            || (self.moves_secrets && self.holds_secrets())
    }

    pub(super) fn is_off(&self) -> bool {
        self.looks_off || self.config.options.enabled == Some(false)
    }

    /// Has the entry, which keeps its key, stand for the server `name`.
    pub fn rename(&mut self, name: ServerName) {
        self.config.options.entry_name = (*name != *self.key).then(|| self.key.clone());
        self.name = name;
    }

    /// An agent that may honour a `cwd` which we do not write must not lose it to the launcher.
    pub(super) fn hand_directory_to_launcher(&mut self) {
        if let (Launch::Local(local), false) =
            (&mut self.config.launch, self.target.agent.stdio.ignores_cwd)
            && let Some(directory) = self
                .config
                .options
                .native
                .get("cwd")
                .and_then(|cwd| cwd.as_str())
        {
            local.cwd = Some(directory.into());
        }
    }
}

pub(super) fn describe_place(target: Target, elsewhere: Option<&str>) -> String {
    match elsewhere {
        Some(folder) => format!("{} for `{folder}`", target.label()),
        None => target.label(),
    }
}
