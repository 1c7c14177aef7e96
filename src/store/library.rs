//! A directory of definitions. The store has one, and so has each project's personal layer.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;

use super::json::{from_data, parse_map, save_json};
use crate::edit::Map;
use crate::model::{Definition, ServerName};
use crate::txn::{Access, Transaction, files};

/// Reads each file once, and holds changes in memory until [`Self::save`].
pub struct Library {
    dir: PathBuf,
    plugins_dir: Option<PathBuf>,
    /// Most projects have no library, which one look tells for every name.
    has_dir: OnceCell<bool>,
    /// What the disk has, for the names that were asked for.
    saved: RefCell<HashMap<ServerName, Option<Definition>>>,
    /// `None` stands for a deletion.
    changed: IndexMap<ServerName, Option<Definition>>,
    /// For some of the changed definitions, the text whose comments and layout the file is to have.
    layouts: IndexMap<ServerName, String>,
}

impl Library {
    /// The library in the `servers` directory of `parent`.
    pub fn new(parent: &Path) -> Self {
        Self {
            dir: parent.join("servers"),
            plugins_dir: None,
            has_dir: OnceCell::new(),
            saved: RefCell::default(),
            changed: IndexMap::new(),
            layouts: IndexMap::new(),
        }
    }

    /// Each folder in `dir` then counts as a server, even without a definition.
    pub(super) fn with_plugins(self, dir: PathBuf) -> Self {
        Self {
            plugins_dir: Some(dir),
            ..self
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}.json"))
    }

    /// The folder of the plugin with this name, if there is one.
    pub fn plugin_folder(&self, name: &ServerName) -> Option<PathBuf> {
        let folder = self.plugins_dir.as_ref()?.join(&**name);
        folder.is_dir().then_some(folder)
    }

    pub fn plugin_names(&self) -> Vec<ServerName> {
        let Some(Ok(entries)) = self.plugins_dir.as_ref().map(std::fs::read_dir) else {
            return Vec::new();
        };
        entries
            .flatten()
            .filter(|entry| entry.path().is_dir())
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| !name.starts_with('_'))
            .filter_map(|name| name.parse().ok())
            .collect()
    }

    /// Every name, whether or not its file can be read.
    pub fn names(&self) -> Result<BTreeSet<ServerName>> {
        let stems = files::stems(&self.dir, "json")?;
        let mut names: BTreeSet<ServerName> = stems
            .iter()
            .filter_map(|stem| ServerName::of_file(stem))
            .collect();
        names.extend(self.plugin_names());
        for (name, definition) in &self.changed {
            match definition {
                Some(_) => names.insert(name.clone()),
                None => names.remove(name),
            };
        }
        Ok(names)
    }

    /// Whether there is a server of this name, even one whose file cannot be read.
    pub fn contains(&self, name: &str) -> bool {
        !matches!(self.find(name), Ok(None))
    }

    pub fn find(&self, name: &str) -> Result<Option<Definition>> {
        match self.changed.get(name) {
            Some(changed) => Ok(changed.clone()),
            None => self.find_saved(name),
        }
    }

    /// The definition as it is on the disk, whatever has been changed since.
    pub fn find_saved(&self, name: &str) -> Result<Option<Definition>> {
        if self.plugins_dir.is_none() && !self.has_dir.get_or_init(|| self.dir.exists()) {
            return Ok(None);
        }
        let Some(name) = ServerName::of_file(name) else {
            return Ok(None);
        };
        if let Some(saved) = self.saved.borrow().get(&name) {
            return Ok(saved.clone());
        }
        let found = self.read(name.clone())?;
        self.saved.borrow_mut().insert(name, found.clone());
        Ok(found)
    }

    fn read(&self, name: ServerName) -> Result<Option<Definition>> {
        let path = self.path(&name);
        if let Some(text) = files::read_text(&path)? {
            return parse_definition(&name, text, &path).map(Some);
        }
        let is_plugin = self.plugin_folder(&name).is_some();
        Ok(is_plugin.then(|| Definition::plugin(name)))
    }

    /// Fails on a definition that could not be read back.
    pub fn put(&mut self, definition: Definition) -> Result<()> {
        let name = definition.name.clone();
        interpret(&name, definition.to_map()).with_context(|| {
            format!("`{name}` was not saved, because it could not be read back")
        })?;
        self.changed.insert(name, Some(definition));
        Ok(())
    }

    /// Has the server's file take its comments and layout from `text`, when it is saved.
    pub fn set_layout(&mut self, name: &ServerName, text: String) {
        self.layouts.insert(name.clone(), text);
    }

    /// Moves `definition` to another name, with its file's comments and layout.
    pub fn rename(&mut self, definition: Definition, to: &ServerName) -> Result<()> {
        let from = &definition.name;
        let layout = match self.layouts.shift_remove(from) {
            Some(text) => Some(text),
            None => files::read_text(&self.path(from))?,
        };
        if let Some(text) = layout {
            self.set_layout(to, text);
        }
        self.remove(from);
        self.put(definition.renamed(to.clone()))
    }

    pub fn remove(&mut self, name: &ServerName) {
        if self.contains(name) {
            self.changed.insert(name.clone(), None);
        }
    }

    /// Each name that was put or removed, with its new definition.
    pub fn changes(&self) -> &IndexMap<ServerName, Option<Definition>> {
        &self.changed
    }

    pub fn save(&self, txn: &mut Transaction) -> Result<()> {
        for (name, definition) in &self.changed {
            let path = self.path(name);
            let Some(definition) = definition else {
                txn.delete(&path, 0)?;
                continue;
            };
            if let Some(layout) = self.layouts.get(name) {
                txn.write(&path, layout.clone(), Access::Private)?;
            }
            let text = txn.read(&path)?;
            let data = text
                .and_then(|text| parse_map(text).ok())
                .unwrap_or_default();
            let has_other_name = data.get("name").is_some_and(|inner| *inner != **name);
            if has_other_name || interpret(name, data).ok().as_ref() != Some(definition) {
                save_json(txn, &path, definition)?;
            }
        }
        Ok(())
    }
}

/// The file's name is the server's, whatever a copied file says inside.
pub fn parse_definition(name: &ServerName, text: String, path: &Path) -> Result<Definition> {
    parse_map(text)
        .and_then(|data| interpret(name, data))
        .with_context(|| format!("cannot read `{}`", path.display()))
}

fn interpret(name: &ServerName, mut data: Map) -> Result<Definition> {
    data.insert("name".into(), name.to_string().into());
    let definition: Definition = from_data(data)?;
    for agent in definition.variants.overrides.keys() {
        definition.variants.for_agent(agent)?;
    }
    Ok(definition)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Launch, Provenance};

    #[test]
    fn a_definition_that_could_not_be_read_back_is_refused() {
        let mut library = Library::new(Path::new("/nowhere"));
        let launch = Launch::local("", ["a"]);
        let definition = Definition::new("a".parse().unwrap(), Provenance::ByHand, launch);
        assert!(library.put(definition).is_err());
        assert!(library.changes().is_empty());
    }
}
