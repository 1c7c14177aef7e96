//! Lossless edits of JSON, JSONC, JSON5, TOML and YAML. Text in, text out; nothing here knows of MCP.
//!
//! Parse a [`Document`], change a copy of its data, and ask for [`Document::rewrite`]. The difference
//! becomes splices of the original text, so every byte outside a changed member survives.

mod braces;
mod json;
mod layout;
mod splice;
#[cfg(test)]
mod tests;
mod toml;
mod yaml;

use std::fmt;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use json::{Leniency, leniencies};
pub use splice::Hunk;
use splice::Splices;
pub use toml::check_limits as check_toml_limits;

pub type Map = serde_json::Map<String, Value>;

/// Far above any real configuration, and low enough that no recursion here can exhaust a stack.
pub const MAX_DEPTH: usize = 100;
/// The most values or tokens that a tree is built of. Each takes up to a kilobyte while a file is edited,
/// so the size of the file alone bounds too little.
const MAX_PARTS: usize = 500_000;
/// Unlike [`MAX_PARTS`], this limit also counts what is skipped unparsed, such as an agent's history.
const MAX_COMMAS: usize = 3_000_000;
const BOM: &str = "\u{feff}";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// JSON, with comments and trailing commas accepted.
    #[default]
    Json,
    Json5,
    Toml,
    Yaml,
}

/// Says where and why, and never quotes the text, which may hold a secret.
#[derive(Debug)]
pub struct SyntaxError {
    pub line: usize,
    pub column: usize,
    pub reason: String,
}

impl SyntaxError {
    fn at(text: &str, offset: usize, reason: impl Into<String>) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let column = before[splice::line_start(before, before.len())..]
            .chars()
            .count()
            + 1;
        Self {
            line: before.matches('\n').count() + 1,
            column,
            reason: reason.into(),
        }
    }

    fn too_deep(text: &str, offset: usize) -> Self {
        Self::at(
            text,
            offset,
            format!("nested more than {MAX_DEPTH} levels deep"),
        )
    }
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "line {}, column {}: {}",
            self.line, self.column, self.reason
        )
    }
}

impl std::error::Error for SyntaxError {}

enum Layout {
    Json(Option<layout::Node>),
    Toml(toml_edit::Table),
    Yaml(Option<layout::Node>),
}

pub struct Document {
    text: String,
    format: Format,
    focus: Option<Vec<String>>,
    data: Map,
    layout: Layout,
}

impl Document {
    /// An empty file, or one with only comments, is an empty map.
    pub fn parse(text: impl Into<String>, format: Format) -> Result<Self, SyntaxError> {
        Self::parse_focused(text.into(), format, None)
    }

    /// Like [`Self::parse`], but JSON objects and arrays under top-level keys outside `focus` are held as
    /// a hash of their text, which spares building megabytes of an agent's history to edit one entry.
    pub fn parse_focused(
        text: String,
        format: Format,
        focus: Option<Vec<String>>,
    ) -> Result<Self, SyntaxError> {
        let body = text.strip_prefix(BOM).unwrap_or(&text);
        if memchr::memchr_iter(b',', body.as_bytes()).count() > MAX_COMMAS {
            return Err(SyntaxError::at(
                body,
                0,
                format!("it has more than {MAX_COMMAS} comma-separated values"),
            ));
        }
        let (data, layout) = match format {
            Format::Json | Format::Json5 => json::parse(body, format, focus.as_deref())
                .map(|(data, node)| (data, Layout::Json(node)))?,
            Format::Toml => toml::parse(body).map(|(data, table)| (data, Layout::Toml(table)))?,
            Format::Yaml => yaml::parse(body).map(|(data, node)| (data, Layout::Yaml(node)))?,
        };
        let data = match data {
            Value::Object(map) => map,
            Value::Null => Map::new(),
            _ => {
                return Err(SyntaxError::at(
                    body,
                    0,
                    "expected a map of keys at the top level",
                ));
            }
        };
        Ok(Self {
            text,
            format,
            focus,
            data,
            layout,
        })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn data(&self) -> &Map {
        &self.data
    }

    pub fn into_data(self) -> Map {
        self.data
    }

    /// The document that holds `wanted`, parsed afresh and checked against it.
    pub fn rewrite(&self, wanted: &Map) -> Result<Self> {
        let text = self.splice(wanted)?;
        if self.format == Format::Json5 && !wanted.is_empty() {
            let body = json::without_lone_surrogates(text.trim_start_matches(BOM));
            let readable = json5::from_str::<serde::de::IgnoredAny>(&body).is_ok();
            ensure!(readable, "the result would not be valid JSON5");
        }
        match Self::parse_focused(text, self.format, self.focus.clone()) {
            Ok(edited) if edited.holds(wanted) => Ok(edited),
            _ if self.format == Format::Yaml => {
                bail!("the edit would change other settings too, through an anchor or a merge key")
            }
            _ => bail!("the edit would change other settings too"),
        }
    }

    /// The text that [`Self::rewrite`] would give, unchecked: for predictions, never for saving.
    pub fn splice(&self, wanted: &Map) -> Result<String> {
        let body = self.text.strip_prefix(BOM).unwrap_or(&self.text);
        let mut splices = Splices::new(body);
        match &self.layout {
            Layout::Json(root) => json::patch(&mut splices, root.as_ref(), &self.data, wanted)?,
            Layout::Toml(root) => toml::patch(&mut splices, root, &self.data, wanted)?,
            Layout::Yaml(root) => yaml::patch(&mut splices, root.as_ref(), &self.data, wanted)?,
        }
        Ok(splices.apply(&self.text[..self.text.len() - body.len()]))
    }

    fn holds(&self, wanted: &Map) -> bool {
        self.data == *wanted
            || (self.format == Format::Toml && toml::equivalent(&self.data, wanted))
    }
}

/// The text as it stands between the quotes of a JSON string.
pub fn escape_json(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// The fields of a struct, as data.
pub fn to_map(fields: &impl Serialize) -> Map {
    match serde_json::to_value(fields) {
        Ok(Value::Object(map)) => map,
        _ => unreachable!("a struct serialises as a map"),
    }
}

/// `data` as a new file would hold it.
pub fn render(data: &Map, format: Format) -> Result<String> {
    Document::parse("", format)?.splice(data)
}

pub fn get<'a>(map: &'a Map, path: &[impl AsRef<str>]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter()
        .try_fold(map.get(first.as_ref())?, |value, key| {
            value.get(key.as_ref())
        })
}

/// The map at `path`, made where it is absent or null.
pub fn map_at<'a>(mut map: &'a mut Map, path: &[impl AsRef<str>]) -> Result<&'a mut Map> {
    for key in path.iter().map(AsRef::as_ref) {
        let slot = map.entry(key).or_insert(Value::Null);
        if slot.is_null() {
            *slot = Value::Object(Map::new());
        }
        let Value::Object(inner) = slot else {
            bail!("`{key}` is not a map")
        };
        map = inner;
    }
    Ok(map)
}

/// Sets the value at `path`, or removes it when `value` is `None`.
pub fn put(map: &mut Map, path: &[impl AsRef<str>], value: Option<Value>) -> Result<()> {
    let Some((key, parents)) = path.split_last() else {
        bail!("the key path is empty")
    };
    match value {
        Some(value) => drop(map_at(map, parents)?.insert(key.as_ref().to_owned(), value)),
        None if get(map, path).is_some() => drop(map_at(map, parents)?.shift_remove(key.as_ref())),
        None => {}
    }
    Ok(())
}
