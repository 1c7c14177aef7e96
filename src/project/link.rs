//! How a listed server relates to the stored server of the same name. Neither ever changes the other
//! by itself, so this only decides what a command that names the server changes, and what is said.

use anyhow::Result;

use super::{Layers, ListKind, Server, destination, shareable, version};
use crate::store::Grant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    /// The list or the store does not have the name.
    None,
    Same,
    /// They were the same, and then the stored server changed.
    StoreChanged,
    /// They were the same, and then only the list changed, as after a pull.
    ListChanged,
    /// They have never been the same.
    Unrelated,
}

impl Layers {
    pub fn link(&self, name: &str, kind: ListKind) -> Result<Link> {
        let Some(listed) = self.list(kind)?.and_then(|list| list.servers.get(name)) else {
            return Ok(Link::None);
        };
        let Ok(Some(stored)) = self.library.find(name) else {
            return Ok(Link::None);
        };
        let stored_version = version(&shareable(&stored, kind, &self.context)?);
        if stored_version == version(&listed.definition) {
            let is_switched_off = stored.disabled && !listed.definition.disabled;
            let mut has_new_secret = false;
            for key in stored.variants.references()?.keys() {
                has_new_secret |= !listed.secrets.contains(key)
                    && !self.does_without_stored(name, key)
                    && self.secrets.granted(name, key, &Grant::Stored)?.is_some();
            }
            return Ok(if is_switched_off || has_new_secret {
                Link::StoreChanged
            } else {
                Link::Same
            });
        }
        let last_match = match kind {
            ListKind::Team => self
                .personal()
                .and_then(|personal| personal.state.matched_store.get(name)),
            ListKind::Machine => return Ok(Link::StoreChanged),
        };
        Ok(match last_match {
            None => Link::Unrelated,
            Some(matched) if *matched == stored_version => Link::ListChanged,
            Some(_) => Link::StoreChanged,
        })
    }

    /// Whether the list's server starts and shows exactly as the stored one does.
    pub fn lists_stored(&self, name: &str, kind: ListKind) -> Result<bool> {
        let listed = self.list(kind)?.and_then(|list| list.servers.get(name));
        Ok(listed.is_some_and(|listed| {
            self.stored_version(name, kind) == Some(version(&listed.definition))
        }))
    }

    /// Notes that the user has chosen the stored server for this project, whatever it listed before.
    pub fn choose_stored(&mut self, name: &str) -> Result<()> {
        let has_listed_it = self
            .personal()
            .is_some_and(|personal| personal.state.accepted.contains_key(name));
        if has_listed_it && let Some(version) = self.stored_version(name, ListKind::Team) {
            self.personal_mut()?
                .state
                .matched_store
                .insert(name.to_owned(), version);
        }
        Ok(())
    }

    /// Lets the team's server keep the values that it gets now, whatever becomes of the stored one.
    pub(super) fn keep_listed_values(&mut self, server: &Server) -> Result<()> {
        if server.secrets.is_empty() {
            return Ok(());
        }
        self.grant_secrets(&server.secrets, &server.definition)?;
        let sent_to = destination(&server.definition)?;
        let state = &mut self.personal_mut()?.state;
        state
            .listed_destinations
            .insert(server.name().to_owned(), sent_to);
        Ok(())
    }

    /// Notes that the user has seen the team's server as it stands now.
    pub fn accept(&mut self, name: &str) -> Result<()> {
        let Some(server) = self.find_listed(name, ListKind::Team)? else {
            return Ok(());
        };
        self.keep_listed_values(&server)?;
        let listed_version = version(&server.definition);
        let matches_store =
            self.stored_version(name, ListKind::Team).as_ref() == Some(&listed_version);
        let personal = self.personal_mut()?;
        personal.accept(&server.definition);
        if matches_store {
            personal
                .state
                .matched_store
                .insert(name.to_owned(), listed_version);
        }
        Ok(())
    }
}
