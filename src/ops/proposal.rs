//! What the user is asked to trust.

use crate::model::Definition;

/// A definition from a source, a clone or a kit, with the one that it would replace.
pub struct Proposal {
    pub new: Definition,
    pub old: Option<Definition>,
}
