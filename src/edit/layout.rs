//! Where each member of a map stands in the text.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Map;

pub struct Node {
    pub span: Range<usize>,
    pub shape: Shape,
}

pub enum Shape {
    /// `{ key: value, ... }`, in any of the formats.
    Braces(Vec<Member>),
    /// A top-level list of maps in JSON. Its members have no keys, and their key spans are their own.
    Items(Vec<Member>),
    /// A YAML map with a key to a line.
    Block(Vec<Member>),
    /// A YAML alias, whose content stands elsewhere.
    Alias,
    /// Anything that is only ever replaced whole.
    Leaf,
}

pub struct Member {
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Node,
}

pub enum Fate<'a> {
    Kept,
    Changed { old: &'a Value, new: &'a Value },
    Removed,
}

pub struct Difference<'a> {
    /// One for each member, in order.
    pub fates: Vec<Fate<'a>>,
    pub added: Vec<(&'a str, &'a Value)>,
}

pub fn compare<'a>(members: &[Member], old: &'a Map, new: &'a Map) -> Result<Difference<'a>> {
    let mut written = HashSet::with_capacity(members.len());
    let mut fates = Vec::with_capacity(members.len());
    for Member { key, .. } in members {
        let fate = match (old.get(key), new.get(key)) {
            (Some(old), Some(new)) if old != new => Fate::Changed { old, new },
            (Some(_), None) => Fate::Removed,
            _ => Fate::Kept,
        };
        // Readers disagree on which of two equal keys wins, so neither can be edited safely.
        ensure!(
            written.insert(key.as_str()) || matches!(fate, Fate::Kept),
            "the key `{key}` appears twice"
        );
        fates.push(fate);
    }
    let added = new
        .iter()
        .filter(|(key, value)| !written.contains(key.as_str()) && old.get(*key) != Some(value))
        .map(|(key, value)| (key.as_str(), value))
        .collect();
    Ok(Difference { fates, added })
}

/// The old items that lead the new list, in its order, stay. The rest of the new list is added.
pub fn compare_items<'a>(old: &'a [Value], new: &'a [Value]) -> Difference<'a> {
    let mut rest = new.iter().peekable();
    let mut fates = Vec::with_capacity(old.len());
    for item in old {
        fates.push(if rest.next_if_eq(&item).is_some() {
            Fate::Kept
        } else {
            Fate::Removed
        });
    }
    Difference {
        fates,
        added: rest.map(|item| ("", item)).collect(),
    }
}
