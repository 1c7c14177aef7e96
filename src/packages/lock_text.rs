//! The text of `mcpsmgr.lock`.
//!
//! It is one TOML document in three sections, which are parsed apart. The trees can come to a megabyte,
//! and starting a server needs only their ids.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use serde_json::{Value, json};

use super::WholePin;
use crate::edit::{Map, to_map};

pub struct Sections<'t> {
    /// The version, and what was written to the agents' files.
    pub entries: &'t str,
    /// The tables `pins`.
    pub pins: &'t str,
    /// The tables `tools` and `trees`.
    pub details: &'t str,
}

impl<'t> Sections<'t> {
    pub fn of(text: &'t str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        let (entries, rest) = text.split_at(first_table(text, &["pins", "tools", "trees"]));
        let (pins, details) = rest.split_at(first_table(rest, &["tools", "trees"]));
        Self {
            entries,
            pins,
            details,
        }
    }

    pub fn to_text(&self) -> String {
        let mut parts = vec![self.entries.trim(), self.pins.trim(), self.details.trim()];
        parts.retain(|part| !part.is_empty());
        parts.join("\n\n").replace("\r\n", "\n") + "\n"
    }
}

/// Where the first header of a table under one of `keys` starts, or else the end.
fn first_table(text: &str, keys: &[&str]) -> usize {
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        if let Some(header) = line.trim_start().strip_prefix('[') {
            let key = header.trim_start_matches(['[', ' ', '"', '\'']);
            if keys.iter().any(|wanted| key.starts_with(wanted)) {
                break;
            }
        }
        start += line.len();
    }
    start
}

pub(super) fn pins_text(servers: &BTreeMap<String, WholePin>) -> String {
    let mut text = String::new();
    for (name, whole) in servers {
        let mut fields = to_map(&whole.pin);
        fields.shift_remove("trees");
        write_table(&mut text, &format!("[pins.{}]", key(name)), &fields);
        for tree in &whole.pin.trees {
            let header = format!("[[pins.{}.trees]]", key(name));
            write_table(&mut text, &header, &to_map(tree));
        }
    }
    text
}

/// A tree stands with its server, and not in the order of the ids, so that an update moves no lines.
pub(super) fn details_text(servers: &BTreeMap<String, WholePin>) -> String {
    let mut text = String::new();
    let mut written = HashSet::new();
    for (name, whole) in servers {
        if !whole.tools.is_empty() {
            let header = format!("[tools.{}]", key(name));
            write_table(&mut text, &header, &to_map(&whole.tools));
        }
        for pinned in &whole.pin.trees {
            let tree = &whole.trees[&pinned.id];
            if !written.insert(&pinned.id) {
                continue;
            }
            let mut fields = to_map(tree);
            fields.shift_remove("packages");
            write_table(&mut text, &format!("[trees.{}]", pinned.id), &fields);
            text += "packages = [\n";
            for package in &tree.packages {
                let _ = writeln!(text, "  {},", package_line(to_map(package)));
            }
            text += "]\n";
        }
    }
    text
}

fn write_table(text: &mut String, header: &str, fields: &Map) {
    let _ = writeln!(text, "\n{header}");
    for (name, value) in fields {
        let _ = writeln!(text, "{} = {}", key(name), inline(value));
    }
}

/// A package takes one line, and a line more for each hash if it has several.
fn package_line(fields: Map) -> String {
    let mut pairs = Vec::new();
    for (name, value) in &fields {
        let spelt = match value {
            Value::Array(hashes) if name == "hashes" && hashes.len() > 1 => {
                let lines = hashes.iter().map(|hash| format!("    {},\n", inline(hash)));
                format!("[\n{}  ]", lines.collect::<String>())
            }
            _ => inline(value),
        };
        pairs.push(format!("{} = {spelt}", key(name)));
    }
    format!("{{ {} }}", pairs.join(", "))
}

/// A value on one line, so that no text within it can look like the start of a section.
fn inline(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(fields) if fields.is_empty() => "{}".to_owned(),
        Value::Object(fields) => {
            let pairs = fields
                .iter()
                .map(|(name, value)| format!("{} = {}", key(name), inline(value)));
            format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
        }
        // TOML's strings are JSON's, but for one more character that needs an escape.
        scalar => scalar.to_string().replace('\u{7f}', "\\u007f"),
    }
}

fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if !name.is_empty() && name.chars().all(is_bare) {
        name.to_owned()
    } else {
        inline(&json!(name))
    }
}
