//! Bringing agents' files in line with the layers.
//!
//! It takes three steps. An [`Inventory`] reads the files and our records of them. A [`Survey`] works
//! out what each entry should be, and has the pure `decide` compare that with what is there. [`apply`]
//! turns the decisions into a transaction. `status`, `doctor` and `sync --check` stop after the
//! survey, so they cannot disagree with a refresh.

mod adopt;
mod advice;
mod agent_file;
mod apply;
mod authorship;
mod decide;
mod entry_keys;
mod inventory;
mod links;
mod loadable;
mod locking;
mod prompts;
mod reach;
mod record;
mod report;
mod request;
mod survey;
mod unloaded;
mod usage;

pub use adopt::starts_alike;
pub use advice::quoted;
pub use apply::apply;
pub use decide::Decision;
pub use inventory::{Entry, Holds, Inventory, Site};
pub use locking::is_lock_current;
pub use reach::{has_shared_entries, machine_wide_targets, project_targets, usual_targets};
pub use record::Cause;
pub use report::{Action, Change, Consent, Destination, Note, Overwrite, Reason, Report};
pub use request::{Claim, Extent, Request, TargetRequest};
pub use survey::{Slot, Survey, Wanted, served_names};
pub use unloaded::{Bar, Misplaced};
pub use usage::{Deployment, Owner, Usage, forget_gone_projects, is_machine_wide, known_checkouts};
