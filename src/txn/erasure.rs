//! Wiping a secret from the history and the drafts, once it has been removed or replaced.
//!
//! Each earlier state of a secrets file is rewritten without the value, so the changes can still be
//! undone in every other respect. A change that had the value in any other file cannot be kept.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::history::{Entry, Reversal, Step};
use super::{Journal, Transaction, files, replace};
use crate::edit::{Document, Format, Hunk, escape_json};
use crate::error::warn_now;

const SECRETS_FILE: &str = "secrets.json";
const MIN_DISTINCTIVE_LENGTH: usize = 12;

#[derive(Default, Serialize, Deserialize)]
struct Erasure {
    values: Vec<String>,
    /// The files that the change takes the values from.
    secrets_files: Vec<PathBuf>,
}

/// A secrets file, as the walk back through the history has reached it.
struct Rewinding {
    /// Its text at that point.
    text: Option<String>,
    /// The values to wipe from it, which are those that it no longer has today.
    values: Vec<String>,
}

impl Journal {
    pub(super) fn erasure_path(&self) -> PathBuf {
        self.dir.join("erasing.json")
    }

    /// Notes what a change is to erase, before it is made, so that a kill cannot leave that undone.
    pub(super) fn plan_erasure(&self, txn: &Transaction) -> Result<()> {
        let mut erasure = Erasure {
            values: txn.erased.clone(),
            secrets_files: Vec::new(),
        };
        for (path, _, after) in txn
            .changes()
            .filter(|(path, ..)| path.ends_with(SECRETS_FILE))
        {
            erasure
                .values
                .retain(|erased| !has_value(after.unwrap_or_default(), erased));
            erasure.secrets_files.push(path.to_owned());
        }
        if erasure.values.is_empty() || erasure.secrets_files.is_empty() {
            return Ok(());
        }
        let path = self.erasure_path();
        let file = files::private_options()
            .create(true)
            .truncate(true)
            .open(&path)?;
        serde_json::to_writer(&file, &erasure)?;
        Ok(file.sync_data()?)
    }

    /// Carries out what [`Self::plan_erasure`] noted. The caller holds the lock, and the change has been
    /// either logged or rolled back. In the second case the values are still stored, and stay.
    pub(super) fn finish_erasure(&self) {
        let path = self.erasure_path();
        let Ok(bytes) = fs::read(&path) else {
            return;
        };
        let erasure = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Err(error) = self
            .erase(erasure)
            .and_then(|()| Ok(fs::remove_file(&path)?))
        {
            warn_now(&format!(
                "a replaced secret is still in `{}`, and the next command tries again to erase it: {error:#}",
                self.dir.display()
            ));
        }
    }

    fn erase(&self, erasure: Erasure) -> Result<()> {
        let mut erased = erasure.values;
        for path in &erasure.secrets_files {
            let text = files::read_text(path)?.unwrap_or_default();
            erased.retain(|erased| !has_value(&text, erased));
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

    fn erase_from_history(&self, erased: &[String]) -> Result<()> {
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
    erased: &[String],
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
    fn from_today(path: &Path, erased: &[String]) -> Self {
        let text = files::read_text(path).ok().flatten();
        let mut values: Vec<String> = erased.to_vec();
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
fn mentions(text: &str, erased: &[String]) -> bool {
    erased.iter().any(|value| {
        let once = escape_json(value);
        has_word(text, &once) || has_word(text, &escape_json(&once))
    })
}

/// A short password is in many a longer word by chance.
fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(at, _)| {
        let is_inside_word = text[..at].ends_with(char::is_alphanumeric)
            || text[at + word.len()..].starts_with(char::is_alphanumeric);
        word.len() >= MIN_DISTINCTIVE_LENGTH || !is_inside_word
    })
}
