//! The one lookup: which definition a name stands for here.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use super::{
    LIST_FILE, Layer, Layers, ListKind, Server, TokenFiles, TokenOwner, share, shareable, version,
};
use crate::agent::Scope;
use crate::error::unknown;
use crate::model::{Definition, Launch, ServerName, credentials};

/// How much of the personal layer a lookup sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PersonalPart {
    Nothing,
    /// The project's own definitions and values, without what was made with `--local`.
    Shareable,
    All,
}

/// Which layers a lookup goes through before the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub personal: PersonalPart,
    pub list: Option<ListKind>,
}

impl View {
    /// What a name means in this project.
    pub const PROJECT: Self = Self {
        personal: PersonalPart::All,
        list: Some(ListKind::Team),
    };
    /// What a name means in this project's files, which others may get.
    pub const SHARED: Self = Self {
        personal: PersonalPart::Shareable,
        list: Some(ListKind::Team),
    };
    /// What a name means in a machine-wide file.
    pub const MACHINE: Self = Self {
        personal: PersonalPart::Nothing,
        list: Some(ListKind::Machine),
    };
    /// What the store alone has.
    pub const STORE: Self = Self {
        personal: PersonalPart::Nothing,
        list: None,
    };

    /// The view that files of this scope are written from.
    pub fn of(scope: Scope) -> Self {
        match scope {
            Scope::Project | Scope::Local => Self::PROJECT,
            Scope::Global => Self::MACHINE,
        }
    }
}

/// Every server that can be read, and an error for each that cannot.
pub struct Catalog {
    pub servers: Vec<Server>,
    pub broken: Vec<(ServerName, anyhow::Error)>,
}

impl Layers {
    pub fn find(&self, name: &str, view: View) -> Result<Option<Server>> {
        if let Some(definition) = self.personal_definition(name, view)? {
            return self.complete(definition, Layer::Personal, view).map(Some);
        }
        if let Some(kind) = view.list
            && let Some(definition) = self.listed_definition(name, kind)?
        {
            return self.complete(definition, Layer::List(kind), view).map(Some);
        }
        if let Some(definition) = self.library.find(name)? {
            return self.complete(definition, Layer::Store, view).map(Some);
        }
        // On a new machine the list may be all that the store has.
        if view != View::STORE
            && let Some(definition) = self.listed_definition(name, ListKind::Machine)?
        {
            return self
                .complete(definition, Layer::List(ListKind::Machine), view)
                .map(Some);
        }
        Ok(None)
    }

    fn personal_definition(&self, name: &str, view: View) -> Result<Option<Definition>> {
        match (view.personal, self.personal()) {
            (PersonalPart::All, Some(personal)) => personal.library.find(name),
            (PersonalPart::Shareable, Some(personal)) => {
                personal.shareable_library(name).find(name)
            }
            (PersonalPart::Nothing, _) | (_, None) => Ok(None),
        }
    }

    pub fn get(&self, name: &str, view: View) -> Result<Server> {
        self.find(name, view)?
            .ok_or_else(|| self.not_found(name, view))
    }

    /// The server as a list has it, even where the user's own definition hides it.
    pub fn find_listed(&self, name: &str, kind: ListKind) -> Result<Option<Server>> {
        self.listed_definition(name, kind)?
            .map(|definition| self.complete(definition, Layer::List(kind), View::of(kind.scope())))
            .transpose()
    }

    /// The layers below the server's own that have its name too.
    pub fn hidden_by(&self, server: &Server) -> Result<Vec<Layer>> {
        let mut hidden = Vec::new();
        if server.layer == Layer::Personal
            && self
                .listed_definition(server.name(), ListKind::Team)?
                .is_some()
        {
            hidden.push(Layer::TEAM);
        }
        if server.layer != Layer::Store && self.library.contains(server.name()) {
            hidden.push(Layer::Store);
        }
        Ok(hidden)
    }

    /// The file that has, or would have, the layer's definition of `name`.
    pub fn path_in(&self, layer: Layer, name: &str) -> Result<PathBuf> {
        Ok(match (layer, self.personal()) {
            (Layer::List(kind), _) => self.list_dir(kind)?.join(LIST_FILE),
            // A project that has no id yet gets another at each try, and consent is given by path.
            (Layer::Personal, Some(personal)) if personal.exists() => personal.library.path(name),
            _ => self.library.path(name),
        })
    }

    /// The error for a name that the lookup does not know.
    pub fn not_found(&self, name: &str, view: View) -> anyhow::Error {
        let names = self.names(view).unwrap_or_default();
        unknown(
            format!("no server named `{name}` is stored"),
            name,
            names.iter().map(|name| &**name),
            "See what is stored with `mcpsmgr list`",
        )
    }

    pub fn names(&self, view: View) -> Result<BTreeSet<ServerName>> {
        let mut names = self.library.names()?;
        if view.personal != PersonalPart::Nothing
            && let Some(personal) = self.personal()
        {
            names.extend(personal.library.names()?);
        }
        if view != View::STORE {
            for kind in view.list.into_iter().chain([ListKind::Machine]) {
                let listed = self
                    .list(kind)?
                    .into_iter()
                    .flat_map(|list| list.servers.values());
                names.extend(listed.map(|listed| listed.definition.name.clone()));
            }
        }
        Ok(names)
    }

    pub fn catalog(&self, view: View) -> Result<Catalog> {
        let mut catalog = Catalog {
            servers: Vec::new(),
            broken: Vec::new(),
        };
        for name in self.names(view)? {
            match self.find(&name, view) {
                Ok(found) => catalog.servers.extend(found),
                Err(error) => catalog.broken.push((name, error)),
            }
        }
        Ok(catalog)
    }

    /// Adds what a listed server's source gave last time. Only changing a server needs that, and it
    /// means reading the lock.
    pub fn with_origin(&self, mut server: Server) -> Result<Server> {
        if let Layer::List(kind) = server.layer
            && let Some(list) = self.list(kind)?
            && server.definition.source().is_some()
            && let Some(mut origin) = list.origin_of(server.name())?
        {
            share::localise_values(&mut origin, kind, &self.context);
            server.definition.origin = Some(origin);
        }
        Ok(server)
    }

    fn listed_definition(&self, name: &str, kind: ListKind) -> Result<Option<Definition>> {
        let listed = self.list(kind)?.and_then(|list| list.servers.get(name));
        Ok(listed.map(|listed| listed.definition.clone()))
    }

    /// Adds to a definition what the layers have for it.
    pub fn complete(&self, definition: Definition, layer: Layer, view: View) -> Result<Server> {
        let name = definition.name.clone();

        let pin = self.pin_for(&definition, layer, view)?;
        let follows_team_lock =
            layer == Layer::TEAM || pin.as_ref().is_some_and(|pin| pin.layer == Layer::TEAM);
        let mut server = Server {
            secrets: self.secrets_for(&definition, layer, view)?,
            is_accepted: (layer != Layer::TEAM || self.is_accepted(&definition))
                && (!follows_team_lock || self.is_pin_accepted(&name)?),
            pin,
            is_set_up_here: layer == Layer::Personal
                || self
                    .personal()
                    .is_some_and(|personal| personal.state.is_set_up(&name)),
            layer,
            ..Server::standalone(definition, &self.store)
        };
        let (PersonalPart::All, Some(personal)) = (view.personal, self.personal()) else {
            return Ok(server);
        };
        if let Some(switches) = personal.state.switches.get(&*name) {
            server.switches = switches.clone();
        }
        let has_own_values = server
            .secrets
            .values()
            .any(|stored| stored.layer == Layer::Personal);
        server.tokens = TokenFiles {
            personal: personal
                .exists()
                .then(|| personal.secrets.tokens_path(&name)),
            owner: if personal.state.own_sign_in.contains(&*name) {
                TokenOwner::Project
            } else if layer == Layer::Store && !has_own_values {
                TokenOwner::Store
            } else {
                TokenOwner::ProjectUnlessSameUrl
            },
            ..server.tokens
        };
        Ok(server)
    }

    /// A version that the store has too brings nothing that the user has not seen.
    fn is_accepted(&self, definition: &Definition) -> bool {
        let listed_version = version(definition);
        let was_accepted = self.personal().is_some_and(|personal| {
            personal
                .state
                .has_accepted(&definition.name, &listed_version)
        });
        was_accepted
            || self.stored_version(&definition.name, ListKind::Team) == Some(listed_version)
    }

    /// The version that the stored server would have in a list.
    pub(super) fn stored_version(&self, name: &str, kind: ListKind) -> Option<String> {
        let stored = self.library.find(name).ok()??;
        Some(version(&shareable(&stored, kind, &self.context).ok()?))
    }

    /// The names that the server's definition calls plain, for judging an entry of that name.
    pub fn plain_names(&self, name: &str, scope: Scope) -> Vec<String> {
        let server = self.find(name, View::of(scope)).ok().flatten();
        let configs = server.and_then(|server| server.definition.variants.all().ok());
        configs
            .into_iter()
            .flatten()
            .flat_map(|config| config.options.plain)
            .collect()
    }

    /// Whether the launch of the entry `name` has a secret in clear text.
    pub fn has_literal_secret(&self, name: &str, scope: Scope, launch: &Launch) -> bool {
        credentials::has_literal_beyond(launch, &self.plain_names(name, scope))
    }

    /// Whether `--local` was used on the server, so that [`View::SHARED`] may give another answer.
    pub fn is_marked_local(&self, name: &str) -> bool {
        self.personal()
            .is_some_and(|personal| personal.state.local.contains_key(name))
    }

    /// Whether the definition that is in effect was made with `--local`.
    pub fn has_local_version(&self, name: &str) -> bool {
        self.personal()
            .is_some_and(|personal| personal.has_local_version(name))
    }

    /// Whether such a definition hides one that the project's files may have.
    pub fn local_version_stands_in(&self, name: &str) -> Result<bool> {
        Ok(self.has_local_version(name) && self.find(name, View::SHARED)?.is_some())
    }

    /// Whether the project's value under `key` was given with `--local`.
    pub fn is_local_value(&self, name: &str, key: &str) -> bool {
        self.personal()
            .is_some_and(|personal| personal.state.marks(name).values.contains(key))
    }

    /// Whether `server` is the store's, while the project has listed another of that name all along.
    /// A branch or worktree without the list must not fall back to it.
    pub fn is_mere_namesake(&self, server: &Server) -> bool {
        let name = server.name();
        server.layer == Layer::Store
            && self.personal().is_some_and(|personal| {
                personal.state.accepted.contains_key(name)
                    && !personal.state.matched_store.contains_key(name)
            })
    }
}
