//! What single agents need that a descriptor cannot say.

pub mod codex;
pub mod openclaw;
