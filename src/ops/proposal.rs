//! What the user is asked to trust.

use crate::model::Definition;

/// A definition from a source, a clone or a kit, with the one that it would replace.
pub struct Proposal {
    pub new: Definition,
    pub old: Option<Definition>,
    /// What a lock lets it run, in lines for the user to read.
    pub pin: Vec<String>,
}

impl Proposal {
    pub fn new(new: Definition, old: Option<Definition>) -> Self {
        Self {
            new,
            old,
            pin: Vec::new(),
        }
    }
}
