//! What a command will do, or did, to agents' files.

use std::path::PathBuf;

use serde::Serialize;

use crate::agent::Scope;
use crate::edit::{Format, Map};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Add,
    Update,
    Remove,
    Unchanged,
    /// A managed field was changed by hand. Nothing is written.
    Drift,
    /// The name belongs to some other server. Nothing is written.
    Conflict,
}

impl Action {
    pub fn writes(self) -> bool {
        matches!(self, Self::Add | Self::Update | Self::Remove)
    }

    pub fn is_blocked(self) -> bool {
        matches!(self, Self::Drift | Self::Conflict)
    }
}

/// One entry's fate. `before` and `after` are not masked.
#[derive(Clone, Debug)]
pub struct Change {
    pub action: Action,
    pub server: String,
    pub agent: String,
    pub label: String,
    pub scope: Scope,
    pub path: PathBuf,
    pub format: Format,
    pub section: Vec<String>,
    pub before: Option<Map>,
    /// For a blocked change, what forcing it would write.
    pub after: Option<Map>,
    /// The fields that were changed by hand.
    pub edited: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "level", content = "text", rename_all = "lowercase")]
pub enum Note {
    Info(String),
    Warning(String),
}

#[derive(Debug, Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    pub notes: Vec<Note>,
    /// Secret values that the entries may hold, for masking.
    pub secrets: Vec<String>,
}

impl Plan {
    pub fn writes(&self) -> bool {
        self.changes.iter().any(|change| change.action.writes())
    }

    pub fn blocked(&self) -> impl Iterator<Item = &Change> {
        self.changes
            .iter()
            .filter(|change| change.action.is_blocked())
    }

    pub fn note(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.changes.extend(other.changes);
        other.notes.into_iter().for_each(|note| self.note(note));
        self.secrets.extend(other.secrets);
        self.secrets.sort();
        self.secrets.dedup();
    }
}
