//! The pins in one `mcpsmgr.lock`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use once_cell::unsync::OnceCell;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Pin, Sections, ToolDigests, Tree, WholePin, lock_text};
use crate::error::advise;
use crate::txn::files;

pub const LOCK_FILE: &str = "mcpsmgr.lock";

const CONFLICT: &str = "it has a merge conflict";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PinsSection {
    pins: BTreeMap<String, Pin>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct DetailsSection {
    tools: BTreeMap<String, ToolDigests>,
    trees: BTreeMap<String, Tree>,
}

/// Changes stay in memory until [`Self::splice`].
pub struct Pins {
    path: PathBuf,
    text: String,
    saved: BTreeMap<String, Pin>,
    details: OnceCell<DetailsSection>,
    /// `None` stands for a removal.
    changed: IndexMap<String, Option<WholePin>>,
}

/// Pins that cannot be read are never taken for none, or the servers would run whatever is newest.
fn damaged(path: &Path, cause: &anyhow::Error) -> anyhow::Error {
    let hint = if cause.to_string() == CONFLICT {
        format!(
            "Take one side whole, as with `git checkout --theirs {LOCK_FILE}`; `mcpsmgr lock` then resolves anew what only the other had"
        )
    } else {
        "Restore it, or delete it and run `mcpsmgr lock` again".to_owned()
    };
    advise(format!("`{}` is damaged: {cause:#}", path.display()), hint)
}

fn parse_section<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    if text.is_empty() {
        return Ok(T::default());
    }
    ensure!(
        !text.contains("\n>>>>>>> ") && !text.contains("\n<<<<<<< "),
        CONFLICT
    );
    crate::edit::check_toml_limits(text)?;
    toml_edit::de::from_str(text).map_err(|error| anyhow!("{}", error.message().trim()))
}

impl Pins {
    /// The pins of the lock in `dir`. There are none without one.
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(LOCK_FILE);
        let text = files::read_text(&path)?.unwrap_or_default();
        Self::parse(path, text)
    }

    pub(super) fn parse(path: PathBuf, text: String) -> Result<Self> {
        let section: PinsSection =
            parse_section(Sections::of(&text).pins).map_err(|cause| damaged(&path, &cause))?;
        for pin in section.pins.values() {
            pin.validate().map_err(|cause| damaged(&path, &cause))?;
        }
        Ok(Self {
            path,
            text,
            saved: section.pins,
            details: OnceCell::new(),
            changed: IndexMap::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn get(&self, name: &str) -> Option<&Pin> {
        match self.changed.get(name) {
            Some(changed) => changed.as_ref().map(|whole| &whole.pin),
            None => self.saved.get(name),
        }
    }

    /// The pins as they are on the disk.
    pub fn saved(&self) -> &BTreeMap<String, Pin> {
        &self.saved
    }

    pub fn names(&self) -> Vec<String> {
        let added = self
            .changed
            .keys()
            .filter(|name| !self.saved.contains_key(*name));
        let names = self.saved.keys().chain(added);
        names
            .filter(|name| self.get(name).is_some())
            .cloned()
            .collect()
    }

    /// Fails if one of the pin's trees is not the one that its id stands for.
    pub fn whole(&self, name: &str) -> Result<Option<WholePin>> {
        match self.changed.get(name) {
            Some(changed) => Ok(changed.clone()),
            None => self.saved_whole(name),
        }
    }

    /// Like [`Self::whole`], as it is on the disk.
    pub fn saved_whole(&self, name: &str) -> Result<Option<WholePin>> {
        let Some(pin) = self.saved.get(name) else {
            return Ok(None);
        };
        self.complete(name, pin)
            .map(Some)
            .map_err(|cause| damaged(&self.path, &cause))
    }

    fn complete(&self, name: &str, pin: &Pin) -> Result<WholePin> {
        let details = self
            .details
            .get_or_try_init(|| parse_section(Sections::of(&self.text).details))?;
        let mut whole = WholePin {
            pin: pin.clone(),
            tools: details.tools.get(name).cloned().unwrap_or_default(),
            trees: BTreeMap::new(),
        };
        for pinned in &pin.trees {
            let tree = details
                .trees
                .get(&pinned.id)
                .with_context(|| format!("it lacks the packages of `{name}`"))?;
            ensure!(
                tree.id() == pinned.id && tree.versions() == pinned.versions,
                "the packages of `{name}` were changed after they were locked"
            );
            tree.validate()
                .with_context(|| format!("in the packages of `{name}`"))?;
            whole.trees.insert(pinned.id.clone(), tree.clone());
        }
        Ok(whole)
    }

    /// Sets a server's pin, or with `None` takes it out.
    pub fn set(&mut self, name: &str, whole: Option<WholePin>) {
        if self.saved_whole(name).is_ok_and(|saved| saved == whole) {
            self.changed.shift_remove(name);
        } else {
            self.changed.insert(name.to_owned(), whole);
        }
    }

    /// Each name whose pin differs from the disk's, with its new pin.
    pub fn changes(&self) -> &IndexMap<String, Option<WholePin>> {
        &self.changed
    }

    /// The text of a lock that has these pins after `entries`, its first section.
    pub fn splice(&self, entries: &str) -> Result<String> {
        let mut servers = BTreeMap::new();
        for name in self.names() {
            servers.extend(self.whole(&name)?.map(|whole| (name, whole)));
        }
        let sections = Sections {
            entries,
            pins: &lock_text::pins_text(&servers),
            details: &lock_text::details_text(&servers),
        };
        Ok(sections.to_text())
    }
}
