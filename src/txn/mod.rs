//! Changing many files all or nothing, and taking a change back.

mod erasure;
pub mod files;
mod history;
mod journal;
mod recovery;
mod replace;
mod transaction;

pub use history::{PastChange, Undone};
pub use journal::Journal;
pub use replace::{replace_cache, replace_private};
pub use transaction::{Access, KeyEdit, Logging, MadeIn, Transaction};
