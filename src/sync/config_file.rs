//! One agent file while a plan is being made: its text, the data as planned so far, and its record.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use super::record::{Pristine, Record};
use crate::agent::Agent;
use crate::edit::{self, Document, Format, Hunk, Map};
use crate::error::advise;
use crate::store::{Access, KeyEdit, Store, Transaction, files};

pub struct ConfigFile<'a> {
    pub agent: &'a Agent,
    pub data: Map,
    pub record: Record,
    /// A new file that will hold a secret, or that an agent keeps its own credentials in.
    pub private: bool,
    path: PathBuf,
    shown: String,
    existed: bool,
    document: Document,
    record_changed: bool,
    edits: Vec<KeyEdit>,
}

impl<'a> ConfigFile<'a> {
    /// `path` has its links resolved; `shown` is what the user knows it as.
    pub fn load(
        store: &Store,
        txn: &mut Transaction,
        agent: &'a Agent,
        path: PathBuf,
        shown: String,
    ) -> Result<Self> {
        let text = txn.read(&path)?;
        let existed = text.is_some();
        let document = Document::parse_focused(
            text.unwrap_or_default(),
            agent.format,
            Some(agent.top_keys()),
        )
        .map_err(|error| {
            advise(
                format!("`{shown}` does not parse: {error}"),
                "Fix the file; it was left as it is",
            )
        })?;
        let record = Record::load(store, txn, &path)?;
        let data = document.data().clone();
        Ok(Self {
            agent,
            data,
            record,
            private: false,
            path,
            shown,
            existed,
            document,
            record_changed: false,
            edits: Vec::new(),
        })
    }

    pub fn shown(&self) -> &str {
        &self.shown
    }

    pub fn record_mut(&mut self) -> &mut Record {
        self.record_changed = true;
        &mut self.record
    }

    pub fn is_edited(&self) -> bool {
        !self.edits.is_empty()
    }

    pub fn section(&self, section: &[String]) -> Option<&Map> {
        edit::get(&self.data, section)?.as_object()
    }

    pub fn set(&mut self, path: Vec<String>, value: Option<Value>) -> Result<()> {
        let before = edit::get(&self.data, &path).cloned();
        if before != value {
            edit::put(&mut self.data, &path, value.clone())
                .with_context(|| format!("cannot edit `{}`", self.shown))?;
            self.edits.push(KeyEdit {
                path,
                before,
                after: value,
            });
        }
        Ok(())
    }

    pub fn set_entry(
        &mut self,
        section: &[String],
        name: &str,
        entry: Option<Value>,
    ) -> Result<()> {
        self.set([section, &[name.to_owned()]].concat(), entry)
    }

    /// What the agent will choke on that we did not: the file keeps it, since it is the user's.
    pub fn intolerable(&self) -> Vec<&'static str> {
        let used = if self.agent.format == Format::Json {
            edit::leniencies(self.document.text())
        } else {
            Vec::new()
        };
        used.into_iter()
            .filter(|used| !self.agent.tolerates.contains(used))
            .map(|used| used.describe())
            .collect()
    }

    pub fn save(mut self, store: &Store, txn: &mut Transaction) -> Result<()> {
        if self.is_edited() {
            self.record_changed = true;
            self.save_text(txn)
                .with_context(|| format!("cannot edit `{}`", self.shown))?;
        }
        if self.record_changed {
            self.record.save(store, txn)?;
        }
        Ok(())
    }

    fn save_text(&mut self, txn: &mut Transaction) -> Result<()> {
        let servers = &self.agent.servers;
        let is_vacant = |data: &Map| {
            edit::get(data, servers)
                .and_then(Value::as_object)
                .is_none_or(Map::is_empty)
        };
        let (was_vacant, now_vacant) = (is_vacant(self.document.data()), is_vacant(&self.data));
        if self.record.entries.is_empty() {
            for key in std::mem::take(&mut self.record.switches) {
                self.set(vec![key], None)?;
            }
        }
        let pristine = self.record.pristine.take_if(|_| now_vacant);
        if let Some(pristine) = &pristine {
            unmake_section(&mut self.data, servers, pristine)?;
        }
        let edited = self.document.rewrite(&self.data)?;
        if was_vacant && !now_vacant {
            self.record.pristine = Some(self.pristine(&edited)?);
        }

        txn.describe_keys(
            &self.path,
            self.agent.format,
            std::mem::take(&mut self.edits),
        )?;
        let access = if self.private {
            Access::Private
        } else {
            Access::Shared
        };
        let Some(Pristine {
            absent,
            missing_dirs,
            spacing,
            ..
        }) = pristine
        else {
            return txn.write(&self.path, Some(edited.into_text()), access);
        };
        if absent && ["", "{}"].contains(&edited.text().trim()) {
            return txn.delete(&self.path, missing_dirs);
        }
        let original = spacing.filter(|(digest, _)| *digest == files::digest(edited.text()));
        let original = original.and_then(|(_, hunk)| hunk.apply(edited.text()));
        txn.write(
            &self.path,
            original.or_else(|| Some(edited.into_text())),
            access,
        )
    }

    fn pristine(&self, edited: &Document) -> Result<Pristine> {
        let (servers, before) = (&self.agent.servers, self.document.data());
        let at = |length: usize| {
            servers
                .get(..length)
                .and_then(|path| edit::get(before, path))
        };
        let depth = (1..=servers.len())
            .take_while(|length| at(*length).is_some_and(Value::is_object))
            .count();
        let mut pristine = Pristine {
            absent: !self.existed,
            missing_dirs: files::missing_dirs(&self.path),
            depth,
            null: at(depth + 1).is_some(),
            spacing: None,
        };
        let only_added = self.edits.iter().all(|edit| edit.before.is_none());
        if self.existed && only_added {
            let emptied = edited.splice(before)?;
            let original = self.document.text();
            pristine.spacing = (emptied != original)
                .then(|| (files::digest(&emptied), Hunk::between(&emptied, original)));
        }
        Ok(pristine)
    }
}

/// Takes away the empty maps that we made on the way to the servers.
fn unmake_section(data: &mut Map, servers: &[String], pristine: &Pristine) -> Result<()> {
    for length in (pristine.depth + 1..=servers.len()).rev() {
        let path = &servers[..length];
        if edit::get(data, path)
            .and_then(Value::as_object)
            .is_some_and(Map::is_empty)
        {
            edit::put(
                data,
                path,
                (pristine.null && length == pristine.depth + 1).then_some(Value::Null),
            )?;
        }
    }
    Ok(())
}
