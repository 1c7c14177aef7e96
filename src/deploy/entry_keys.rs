//! The keys under which a file has its servers, where those are not the servers' names.
//!
//! An imported entry such as `acme/tool` keeps its key, since the agent's permission rules name it.

use indexmap::IndexMap;

/// Each key that differs from its server's name, by that name.
#[derive(Clone, Default)]
pub struct EntryKeys(IndexMap<String, String>);

impl EntryKeys {
    /// Returns `None` if the name is the key of another server's entry.
    pub fn key_of<'k>(&'k self, name: &'k str) -> Option<&'k str> {
        match self.0.get(name) {
            Some(key) => Some(key),
            None => self.holder_of(name).is_none().then_some(name),
        }
    }

    pub fn name_of<'k>(&'k self, key: &'k str) -> &'k str {
        self.holder_of(key).unwrap_or(key)
    }

    /// The server that has `key` in place of its own name.
    pub fn holder_of(&self, key: &str) -> Option<&str> {
        let (name, _) = self.0.iter().find(|(_, known)| *known == key)?;
        Some(name)
    }

    /// Each name with its key.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Makes `key` the key of the server `name`. If the file has somebody else's entry under `name`,
    /// that one is shown under a name that no server can have.
    pub fn set(&mut self, name: &str, key: &str, is_name_in_file: bool) {
        self.0.retain(|_, known| known != key);
        self.0.shift_remove(name);
        if name == key {
            return;
        }
        if is_name_in_file && self.holder_of(name).is_none() {
            self.0.insert(format!("{name} (another)"), name.to_owned());
        }
        self.0.insert(name.to_owned(), key.to_owned());
    }
}
