//! The one lookup: which definition a name stands for here, and which stored values it gets.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;

use super::{
    LIST_FILE, Layer, Layers, ListKind, Server, StoredSecret, TokenFiles, TokenOwner, destination,
    share, shareable, version,
};
use crate::agent::Scope;
use crate::error::unknown;
use crate::model::{Definition, ServerName, credentials};
use crate::store::{Grant, Secret, Secrets};

/// Which layers a lookup goes through before the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub personal: bool,
    pub list: Option<ListKind>,
}

impl View {
    /// What a name means in this project.
    pub const PROJECT: Self = Self {
        personal: true,
        list: Some(ListKind::Team),
    };
    /// What a name means in this project to everyone else.
    pub const SHARED: Self = Self {
        personal: false,
        list: Some(ListKind::Team),
    };
    /// What a name means in a machine-wide file.
    pub const MACHINE: Self = Self {
        personal: false,
        list: Some(ListKind::Machine),
    };
    /// What the store alone has.
    pub const STORE: Self = Self {
        personal: false,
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

/// A definition of the user's own, with its literal secrets taken out.
struct OwnDefinition {
    definition: Definition,
    literals: IndexMap<String, String>,
}

impl Layers {
    pub fn find(&self, name: &str, view: View) -> Result<Option<Server>> {
        if view.personal
            && let Some(personal) = self.personal()
            && let Some(definition) = personal.library.find(name)?
        {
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
        if view.personal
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

        let mut server = Server {
            secrets: self.secrets_for(&definition, layer, view)?,
            is_accepted: layer != Layer::TEAM || self.is_accepted(&definition),
            layer,
            ..Server::standalone(definition, &self.store)
        };
        let (true, Some(personal)) = (view.personal, self.personal()) else {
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

    /// The stored values that `definition` may have, were it in `layer`. The personal layer's come first.
    pub fn secrets_for(
        &self,
        definition: &Definition,
        layer: Layer,
        view: View,
    ) -> Result<IndexMap<String, StoredSecret>> {
        let name = &definition.name;
        let mut found = IndexMap::new();
        let references = definition.variants.references()?;
        if references.is_empty() {
            return Ok(found);
        }

        let mut sources = Vec::new();
        if view.personal
            && let Some(personal) = self.personal()
        {
            sources.push((&personal.secrets, Layer::Personal));
        }
        sources.push((&self.secrets, Layer::Store));

        for (secrets, source) in sources {
            let mut keys = secrets.keys(name)?;
            keys.retain(|key| {
                references.contains_key(Secret::variable_of(key)) && !found.contains_key(key)
            });
            for key in keys {
                if let Some(secret) = self.granted_value(secrets, &key, definition, layer)? {
                    found.insert(
                        key,
                        StoredSecret {
                            secret: secret.clone(),
                            layer: source,
                        },
                    );
                }
            }
        }
        if layer == Layer::Store || references.keys().all(|key| found.contains_key(key)) {
            return Ok(found);
        }
        // The TypeScript mcpsmgr kept secrets in the definition itself.
        for (key, value) in self
            .stored_twin(definition)?
            .map(|twin| twin.literals)
            .unwrap_or_default()
        {
            found.entry(key).or_insert(StoredSecret {
                secret: Secret::Value(value),
                layer: Layer::Store,
            });
        }
        Ok(found)
    }

    /// The value in `secrets` that has the most particular of the grants that cover `definition`.
    fn granted_value<'s>(
        &self,
        secrets: &'s Secrets,
        key: &str,
        definition: &Definition,
        layer: Layer,
    ) -> Result<Option<&'s Secret>> {
        let name = &definition.name;
        let for_stored = secrets.granted(name, key, &Grant::Stored)?;
        if layer == Layer::Store && for_stored.is_some() {
            return Ok(for_stored);
        }
        let mut value =
            secrets.granted(name, key, &Grant::Destination(destination(definition)?))?;
        if value.is_none() && self.was_linked_before_upgrade(definition, layer) {
            value = secrets.granted(name, key, &Grant::Linked)?;
        }
        if value.is_none() && for_stored.is_some() && self.starts_like_stored(definition)? {
            value = for_stored;
        }
        Ok(value)
    }

    /// Whether the store has a server of this name that sends its values where `definition` does.
    pub fn starts_like_stored(&self, definition: &Definition) -> Result<bool> {
        Ok(self.stored_twin(definition)?.is_some())
    }

    fn stored_twin(&self, definition: &Definition) -> Result<Option<OwnDefinition>> {
        let Ok(Some(stored)) = self.library.find(&definition.name) else {
            return Ok(None);
        };
        let mut own = OwnDefinition {
            definition: stored.clone(),
            literals: IndexMap::new(),
        };
        own.definition.variants = stored
            .variants
            .map_launches(|launch| credentials::extract(launch, &stored.name, &mut own.literals))?;
        let wanted = destination(definition)?;
        let is_twin = destination(&own.definition)? == wanted
            || destination(&shareable(&stored, ListKind::Team, &self.context)?)? == wanted;
        Ok(is_twin.then_some(own))
    }

    fn was_linked_before_upgrade(&self, definition: &Definition, layer: Layer) -> bool {
        let linked = self
            .personal()
            .and_then(|personal| personal.linked_before_upgrade.get(&*definition.name));
        layer == Layer::TEAM && linked.is_some_and(|linked| *linked == version(definition))
    }

    /// Lets `definition` have `secrets` from now on, whatever becomes of the stored server.
    pub fn grant_secrets(
        &mut self,
        secrets: &IndexMap<String, StoredSecret>,
        definition: &Definition,
    ) -> Result<()> {
        if secrets.is_empty() {
            return Ok(());
        }
        let name = &definition.name;
        let grant = Grant::Destination(destination(definition)?);
        for (key, StoredSecret { secret, layer }) in secrets {
            // In the store, the same destination may have another project's value.
            let is_taken = *layer == Layer::Store
                && self
                    .secrets
                    .granted(name, key, &grant)?
                    .is_some_and(|other| other != secret);
            if is_taken && self.checkout().is_some() {
                self.personal_mut()?.secrets.put(
                    name,
                    key,
                    secret,
                    std::slice::from_ref(&grant),
                )?;
                continue;
            }
            let holder = self.secrets_mut(*layer)?;
            if !is_taken
                && holder
                    .values(name, key)?
                    .iter()
                    .any(|value| value.secret == *secret)
            {
                holder.put(name, key, secret, std::slice::from_ref(&grant))?;
            }
        }
        Ok(())
    }

    /// Whether `--local` was used on the server, so that its personal version must not be shared.
    pub fn is_marked_local(&self, name: &str) -> bool {
        self.personal()
            .is_some_and(|personal| personal.state.local.contains_key(name))
    }

    /// The version of a server that others may have: the one in effect, unless that was made with `--local`.
    pub fn find_shared(&self, name: &str) -> Result<Option<Server>> {
        self.find(
            name,
            if self.is_marked_local(name) {
                View::SHARED
            } else {
                View::PROJECT
            },
        )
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
