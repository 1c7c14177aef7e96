//! One agent file while a change is being planned: its text, the edits so far, and its record.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use super::entry_keys::EntryKeys;
use super::record::{Pristine, Record, RecordPlace};
use super::unloaded::COMMON_SECTIONS;
use super::{Holds, Site};
use crate::agent::{Place, Scope};
use crate::edit::{self, Document, Format, Hunk, Map};
use crate::error::advise;
use crate::project::Layers;
use crate::txn::{Access, KeyEdit, Transaction, files};

/// How long an agent may take from the first byte of its file to the last.
const REWRITING_TIME: Duration = Duration::from_millis(200);

/// What a name in an off list, or a value that is no map, reads as.
static EMPTY_ENTRY: LazyLock<Map> = LazyLock::new(Map::new);

pub struct AgentFile<'a> {
    /// The first site that the file was read for.
    pub site: Site<'a>,
    /// The path with its links resolved.
    pub path: PathBuf,
    /// What the user knows the file as.
    pub shown: String,
    pub existed: bool,
    pub record: Record,
    pub record_place: RecordPlace,
    pub is_record_changed: bool,
    /// An entry with a secret in it has been written.
    pub holds_secrets: bool,
    pub keys: EntryKeys,
    /// The agent's machine-wide file by the name that is shown, where its settings apply to this one.
    pub machine_wide_settings: OnceCell<Option<(String, Map)>>,
    /// Where new entries go.
    section: Vec<String>,
    document: Document,
    /// The data with the edits in it. There is none until the first edit.
    edited: Option<Map>,
    edits: Vec<KeyEdit>,
    other_worktrees: OnceCell<Vec<Record>>,
}

impl<'a> AgentFile<'a> {
    /// `place` is the first of the site's places in this file.
    pub fn read(
        site: Site<'a>,
        place: &Place,
        path: PathBuf,
        shown: String,
        record_place: RecordPlace,
    ) -> Result<Self> {
        let (document, existed) = read_document(site, &place.section, &path, &shown)?;
        Ok(Self {
            existed,
            document,
            record: record_place.read_or_blank(),
            section: place.section.clone(),
            site,
            path,
            shown,
            record_place,
            is_record_changed: false,
            holds_secrets: false,
            keys: EntryKeys::default(),
            machine_wide_settings: OnceCell::new(),
            edited: None,
            edits: Vec::new(),
            other_worktrees: OnceCell::new(),
        })
    }

    pub fn data(&self) -> &Map {
        self.edited.as_ref().unwrap_or(self.document.data())
    }

    /// The text as it was read.
    pub fn text(&self) -> &str {
        self.document.text()
    }

    /// Our records of the same file in the project's other worktrees.
    pub fn records_in_other_worktrees(&self, layers: &Layers) -> &[Record] {
        self.other_worktrees.get_or_init(|| {
            let (Some(checkout), Some(personal), Scope::Project) =
                (layers.checkout(), layers.personal(), self.site.target.scope)
            else {
                return Vec::new();
            };
            let others = personal
                .state
                .checkouts
                .keys()
                .filter(|worktree| **worktree != checkout.worktree);
            others
                .filter_map(|worktree| {
                    RecordPlace::in_worktree(layers, self.site, &self.path, worktree).read()
                })
                .collect()
        })
    }

    /// An agent keeps its personal layer under the project's path. When the project has moved, this
    /// takes our entries from under the old path, where a new clone would get them.
    pub fn leave_former_section(&mut self) -> Result<()> {
        if self.site.target.scope == Scope::Project
            || self.site.is_machine_wide()
            || self.record.section == self.section
        {
            return Ok(());
        }
        let former = std::mem::replace(&mut self.record.section, self.section.clone());
        let names: Vec<String> = self.record.entries.keys().cloned().collect();
        for name in &names {
            if !former.is_empty() && self.entry(&former, name).is_some() {
                self.set_entry(&former, name, None)?;
            }
        }
        Ok(())
    }

    pub fn record_mut(&mut self) -> &mut Record {
        self.is_record_changed = true;
        &mut self.record
    }

    pub fn is_edited(&self) -> bool {
        !self.edits.is_empty()
    }

    pub fn section(&self, section: &[String]) -> Option<&Map> {
        edit::get(self.data(), section)?.as_object()
    }

    /// The names of the servers under `section`, in the file's order.
    pub fn names(&self, section: &[String]) -> Vec<&str> {
        let keys = self.keys_in(section).into_iter();
        keys.map(|key| self.keys.name_of(key)).collect()
    }

    fn keys_in(&self, section: &[String]) -> Vec<&str> {
        match (self.site.holds, edit::get(self.data(), section)) {
            (Holds::OffList, Some(Value::Array(keys))) => {
                keys.iter().filter_map(Value::as_str).collect()
            }
            (Holds::Entries, Some(Value::Object(entries))) => entries
                .iter()
                .filter(|(key, entry)| entry.is_object() && !self.is_agents_own(section, key))
                .map(|(key, _)| key.as_str())
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The entry of the server `name`.
    pub fn entry(&self, section: &[String], name: &str) -> Option<&Map> {
        self.entry_under(section, self.keys.key_of(name)?)
    }

    pub fn entry_under(&self, section: &[String], key: &str) -> Option<&Map> {
        if self.site.holds == Holds::OffList {
            return self.keys_in(section).contains(&key).then_some(&EMPTY_ENTRY);
        }
        let entry = self
            .section(section)?
            .get(key)?
            .as_object()
            .unwrap_or(&EMPTY_ENTRY);
        (!self.is_agents_own(section, key)).then_some(entry)
    }

    /// Whether the key holds no server: it is another map of servers, or a part of the agent itself.
    pub fn is_agents_own(&self, section: &[String], key: &str) -> bool {
        let agent = self.site.target.agent;
        let is_built_in = || {
            let entry = self
                .section(section)
                .and_then(|entries| entries.get(key)?.as_object());
            entry.is_some_and(|entry| agent.is_built_in(entry))
        };
        (agent.reserves(key) && section == agent.servers)
            || (!agent.built_in_types.is_empty() && is_built_in())
    }

    pub fn set(&mut self, path: Vec<String>, value: Option<Value>) -> Result<()> {
        let before = edit::get(self.data(), &path).cloned();
        if before == value {
            return Ok(());
        }
        let data = self
            .edited
            .get_or_insert_with(|| self.document.data().clone());
        edit::put(data, &path, value.clone())
            .with_context(|| format!("cannot edit `{}`", self.shown))?;
        self.edits.push(KeyEdit {
            path,
            before,
            after: value,
        });
        Ok(())
    }

    /// `None` takes the entry out.
    pub fn set_entry(&mut self, section: &[String], name: &str, entry: Option<Map>) -> Result<()> {
        let key = self
            .keys
            .key_of(name)
            .with_context(|| format!("`{name}` is another server's key in `{}`", self.shown))?
            .to_owned();
        if self.site.holds == Holds::Entries {
            return self.set([section, &[key]].concat(), entry.map(Value::Object));
        }
        let mut keys = self.keys_in(section);
        keys.retain(|other| *other != key);
        if entry.is_some() {
            keys.push(&key);
        }
        self.set(section.to_vec(), Some(keys.into()))
    }

    /// Syntax in the file that we read and the agent does not. It stays, since it is the user's.
    pub fn rejected_syntax(&self) -> Vec<&'static str> {
        let agent = self.site.target.agent;
        if agent.format != Format::Json {
            return Vec::new();
        }
        edit::leniencies(self.document.text())
            .into_iter()
            .filter(|used| !agent.tolerates.contains(used))
            .map(|used| used.describe())
            .collect()
    }

    pub fn save(mut self, txn: &mut Transaction) -> Result<()> {
        if self.is_edited() {
            self.is_record_changed = true;
            self.save_text(txn)
                .with_context(|| format!("cannot edit `{}`", self.shown))?;
        }
        if self.is_record_changed {
            self.record_place.save(txn, &self.record)?;
        }
        Ok(())
    }

    /// One file can hold several sites, such as each project's servers in `~/.claude.json`. If the
    /// transaction has changed it for another, our edits are made again on top of that.
    fn catch_up(&mut self, txn: &mut Transaction) -> Result<()> {
        if !txn.touches(&self.path) {
            return txn.based_on(&self.path, self.existed.then(|| self.document.text()));
        }
        let text = txn.read(&self.path)?;
        self.existed = text.is_some();
        self.document = parse(
            self.site,
            &self.section,
            text.unwrap_or_default(),
            &self.shown,
        )?;
        self.edited = None;
        for KeyEdit { path, after, .. } in std::mem::take(&mut self.edits) {
            self.set(path, after)?;
        }
        Ok(())
    }

    fn save_text(&mut self, txn: &mut Transaction) -> Result<()> {
        self.catch_up(txn)?;
        if self.record.entries.is_empty() {
            for key in std::mem::take(&mut self.record.switches) {
                self.set(vec![key], None)?;
            }
        }
        let Some(mut data) = self.edited.take() else {
            return Ok(());
        };
        let was_vacant = is_vacant(self.document.data(), &self.section);
        let now_vacant = is_vacant(&data, &self.section);
        let pristine = if now_vacant {
            self.record.pristine.take()
        } else {
            None
        };
        if let Some(pristine) = &pristine {
            unmake_section(&mut data, &self.section, pristine)?;
        }
        let edited = self.document.rewrite(&data)?;
        if was_vacant && !now_vacant {
            self.record.pristine = Some(self.pristine(&edited)?);
        }

        let format = self.site.target.agent.format;
        txn.describe_keys(&self.path, format, std::mem::take(&mut self.edits))?;
        let text = match pristine {
            None => edited.into_text(),
            Some(pristine) if pristine.absent && ["", "{}"].contains(&edited.text().trim()) => {
                return txn.delete(&self.path, pristine.missing_dirs);
            }
            Some(pristine) => {
                original_spacing(&pristine, edited.text()).unwrap_or_else(|| edited.into_text())
            }
        };
        // Agents keep credentials of their own in their machine-wide files.
        let is_private = self.holds_secrets || self.site.target.scope != Scope::Project;
        txn.write(
            &self.path,
            text,
            if is_private {
                Access::Private
            } else {
                Access::Shared
            },
        )
    }

    /// What has to be remembered to take the first server out again without a trace.
    fn pristine(&self, edited: &Document) -> Result<Pristine> {
        let before = self.document.data();
        let mut pristine = Pristine {
            absent: !self.existed,
            missing_dirs: files::missing_dirs(&self.path),
            ..Pristine::default()
        };
        for length in 1..=self.section.len() {
            match edit::get(before, &self.section[..length]) {
                Some(Value::Object(_) | Value::Array(_)) => pristine.depth = length,
                found => {
                    pristine.null = found.is_some();
                    break;
                }
            }
        }
        let only_added = self.edits.iter().all(|edit| edit.before.is_none());
        if self.existed && only_added {
            let emptied = edited.splice(before)?;
            let original = self.document.text();
            if emptied != original {
                pristine.spacing =
                    Some((files::digest(&emptied), Hunk::between(&emptied, original)));
            }
        }
        Ok(pristine)
    }
}

/// Returns whether the file exists, too. One that does not parse and was just written may be cut short
/// because the agent is still at it, so it is read again.
fn read_document(
    site: Site,
    section: &[String],
    path: &Path,
    shown: &str,
) -> Result<(Document, bool)> {
    let deadline = Instant::now() + REWRITING_TIME;
    loop {
        let text = files::read_settled_text(path)?;
        let existed = text.is_some();
        match parse(site, section, text.unwrap_or_default(), shown) {
            Err(_)
                if Instant::now() < deadline && files::was_written_within(path, REWRITING_TIME) =>
            {
                std::thread::sleep(REWRITING_TIME / 10);
            }
            outcome => return Ok((outcome?, existed)),
        }
    }
}

/// Parses only the parts of a large file that hold the site's servers.
fn parse(site: Site, section: &[String], text: String, shown: &str) -> Result<Document> {
    let agent = site.target.agent;
    let other_sections = agent
        .also_servers
        .iter()
        .chain(&agent.obsolete_servers)
        .map(Vec::as_slice);
    let settings = agent
        .allowed_servers
        .iter()
        .chain(&agent.excluded_servers)
        .map(Vec::as_slice);
    let mut top_keys: Vec<String> = std::iter::once(section)
        .chain(other_sections)
        .chain(settings)
        .filter_map(|path| path.first().cloned())
        .collect();
    top_keys.extend(agent.variables.prompts.clone());
    top_keys.extend(COMMON_SECTIONS.map(|path| path[0].to_owned()));
    Document::parse_focused(text, agent.format, Some(top_keys)).map_err(|error| {
        advise(
            format!("`{shown}` does not parse: {error}"),
            "Fix the file; it was left as it is",
        )
    })
}

fn is_empty_collection(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

fn is_vacant(data: &Map, section: &[String]) -> bool {
    edit::get(data, section).is_none_or(|value| value.is_null() || is_empty_collection(value))
}

fn original_spacing(pristine: &Pristine, emptied: &str) -> Option<String> {
    let (digest, hunk) = pristine.spacing.as_ref()?;
    if *digest != files::digest(emptied) {
        return None;
    }
    hunk.apply(emptied)
}

/// Takes away the empty maps that we made on the way to the servers.
fn unmake_section(data: &mut Map, section: &[String], pristine: &Pristine) -> Result<()> {
    for length in (pristine.depth + 1..=section.len()).rev() {
        let path = &section[..length];
        if edit::get(data, path).is_some_and(is_empty_collection) {
            let was_null = pristine.null && length == pristine.depth + 1;
            edit::put(data, path, was_null.then_some(Value::Null))?;
        }
    }
    Ok(())
}
