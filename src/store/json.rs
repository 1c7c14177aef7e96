//! Reading and writing the store's JSON files, which users edit too.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::edit::{Document, Format, Map};
use crate::txn::{Access, Transaction, files};

pub(super) fn parse_map(text: String) -> Result<Map> {
    Ok(Document::parse(text, Format::Json)?.into_data())
}

/// Deserialises with an error that names the field and, unlike serde's own, quotes no value.
pub fn from_data<T: DeserializeOwned>(data: impl Into<Value>) -> Result<T> {
    serde_path_to_error::deserialize(data.into()).map_err(|error| {
        let reason = error.inner().to_string();
        let reason = match reason.rsplit_once(", expected ") {
            Some((_, expected)) if reason.starts_with("invalid ") => format!("expected {expected}"),
            _ => reason,
        };
        match error.path().to_string().as_str() {
            "." => anyhow!(reason),
            field => anyhow!("`{field}`: {reason}"),
        }
    })
}

/// Parses the text of the file at `path`. An absent or empty file gives the default.
pub fn load_json<T: DeserializeOwned + Default>(text: Option<String>, path: &Path) -> Result<T> {
    parse_map(text.unwrap_or_default())
        .and_then(|data| {
            if data.is_empty() {
                Ok(T::default())
            } else {
                from_data(data)
            }
        })
        .with_context(|| format!("cannot read `{}`", path.display()))
}

/// Reads and parses a file. An absent or empty one gives the default.
pub fn read_json<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    load_json(files::read_text(path)?, path)
}

/// A file that exists keeps its comments and layout.
pub fn save_json(txn: &mut Transaction, path: &Path, value: &impl Serialize) -> Result<()> {
    let existing = txn
        .read(path)?
        .and_then(|text| Document::parse(text, Format::Json).ok());
    let text = match (existing, serde_json::to_value(value)?) {
        (Some(document), Value::Object(data)) => document.rewrite(&data)?.into_text(),
        (_, data) => serde_json::to_string_pretty(&data)?,
    };
    txn.write(path, text, Access::Private)
}
