//! Changing many files all or nothing, and taking a change back.

pub mod files;
mod history;
mod journal;
mod transaction;

pub use history::{PastChange, Undone};
pub use journal::Journal;
pub use transaction::{Access, KeyEdit, Logging, MadeIn, Transaction};
