//! Wiping a secret from the history and the drafts, once it has been removed or replaced.
//!
//! Each earlier state of a secrets file is rewritten without the value, so the changes can still be
//! undone in every other respect. A change that had the value in any other file cannot be kept.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::history::{Entry, Reversal, Step};
use super::transaction::Erased;
use super::{Journal, Transaction, files, replace};
use crate::edit::{Document, Format, Hunk};
use crate::error::warn_now;

const SECRETS_FILE: &str = "secrets.json";

/// A secrets file, as the walk back through the history has reached it.
struct Rewinding {
    /// Its text at that point.
    text: Option<String>,
    /// The values to wipe from it, which are those that it no longer has today.
    values: Vec<String>,
}

impl Journal {
    /// Called under the lock, after the change has entered the history.
    pub(super) fn erase(&self, txn: &Transaction) -> Result<()> {
        for path in &txn.shredded {
            if path.exists() {
                fs::remove_file(path)?;
            }
        }
        let mut erased = txn.erased.clone();
        for (_, _, after) in txn
            .changes()
            .filter(|(path, ..)| path.ends_with(SECRETS_FILE))
        {
            erased.retain(|erased| !has_value(after.unwrap_or_default(), &erased.value));
        }
        if erased.is_empty() {
            return Ok(());
        }
        self.erase_from_history(&erased)?;
        let drafts = self.dir.join("drafts");
        for stem in files::stems(&drafts, "json")? {
            let path = drafts.join(stem + ".json");
            if mentions(&String::from_utf8_lossy(&fs::read(&path)?), &erased) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn erase_from_history(&self, erased: &[Erased]) -> Result<()> {
        let mut paths = self.entry_paths()?;
        let mut secrets_files = HashMap::new();
        while let Some((_, path)) = paths.pop() {
            let Ok(mut entry) = Entry::read(&path) else {
                fs::remove_file(path)?;
                continue;
            };
            let before = serde_json::to_string(&entry)?;
            if erase_from_entry(&mut entry, erased, &mut secrets_files).is_none() {
                warn_now(&format!(
                    "`{}` and the changes before it can no longer be undone, since their history held the erased value",
                    entry.summary
                ));
                for (_, older) in paths {
                    fs::remove_file(older)?;
                }
                return Ok(fs::remove_file(path)?);
            }
            let after = serde_json::to_string(&entry)?;
            if after != before {
                replace::replace_private(&path, &after)?;
            }
        }
        Ok(())
    }
}

/// Returns `None` if the entry cannot do without the values.
fn erase_from_entry(
    entry: &mut Entry,
    erased: &[Erased],
    secrets_files: &mut HashMap<PathBuf, Rewinding>,
) -> Option<()> {
    for step in entry.steps.iter_mut().rev() {
        if !step.path.ends_with(SECRETS_FILE) {
            if mentions(
                &serde_json::to_string(&(&step.back, &step.keys)).ok()?,
                erased,
            ) {
                return None;
            }
            continue;
        }
        let file = secrets_files
            .entry(step.path.clone())
            .or_insert_with(|| Rewinding::from_today(&step.path, erased));
        entry.erased.extend(file.rewind(step)?);
    }
    Some(())
}

impl Rewinding {
    fn from_today(path: &Path, erased: &[Erased]) -> Self {
        let text = files::read_text(path).ok().flatten();
        let mut values: Vec<String> = erased.iter().map(|erased| erased.value.clone()).collect();
        values.retain(|value| !has_value(text.as_deref().unwrap_or_default(), value));
        Self { text, values }
    }

    /// Rewrites a step as if the values had never been in the file, and moves to the state before it.
    /// Returns the names of the values that undoing the step would have brought back.
    fn rewind(&mut self, step: &mut Step) -> Option<Vec<String>> {
        let before = match step.reversal(self.text.as_deref())? {
            Reversal::Write(text) => Some(text),
            Reversal::Delete => None,
        };
        let (wiped_after, kept) = self.wipe(self.text.as_deref().unwrap_or_default())?;
        let (wiped_before, mut lost) = self.wipe(before.as_deref().unwrap_or_default())?;
        step.written = self.text.as_ref().map(|_| files::digest(&wiped_after));
        step.back = before
            .as_ref()
            .map(|_| Hunk::between(&wiped_after, &wiped_before));
        self.text = before;
        lost.retain(|name| !kept.contains(name));
        Some(lost)
    }

    /// The text without the values, and a phrase for each one that it had.
    fn wipe(&self, text: &str) -> Option<(String, Vec<String>)> {
        let document = Document::parse(text, Format::Json).ok()?;
        let mut data = document.data().clone();
        let mut names = Vec::new();
        for (server, values) in &mut data {
            values.as_object_mut()?.retain(|key, value| {
                let is_erased = self.values.iter().any(|erased| value == erased);
                if is_erased {
                    let variable = key.split(['#', '@']).next().unwrap_or(key);
                    names.push(format!("`{variable}` of `{server}`"));
                }
                !is_erased
            });
        }
        Some((document.rewrite(&data).ok()?.into_text(), names))
    }
}

/// Whether a secrets file has the value, for any server.
fn has_value(text: &str, value: &str) -> bool {
    text.contains(&Value::from(value).to_string())
}

/// Whether JSON text has one of the values anywhere, even in JSON within a string.
fn mentions(text: &str, erased: &[Erased]) -> bool {
    let escape = |value: &str| {
        let quoted = Value::from(value).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    erased
        .iter()
        .filter(|erased| erased.is_distinctive)
        .any(|erased| {
            let once = escape(&erased.value);
            text.contains(&once) || text.contains(&escape(&once))
        })
}
