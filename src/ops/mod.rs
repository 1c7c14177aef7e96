//! What the commands do, without their arguments, prompts and printing.
//!
//! An operation that changes something takes a [`Workspace`] and a typed request, and adds to the
//! workspace's report. [`run`] then commits the lot, or only reports it. The command line and the
//! tools of `serve --manage` both come through here.

pub mod add;
mod amendments;
pub mod check;
pub mod draft;
pub mod edit;
pub mod gateway;
pub mod import;
pub mod init;
pub mod kit;
pub mod launch;
mod listing;
pub mod lock;
pub mod logs;
mod merge;
mod proposal;
pub mod refresh;
pub mod remove;
mod rename;
mod retire;
pub mod running;
mod save;
pub mod secrecy;
pub mod secret;
pub mod sign_in;
pub mod status;
mod summary;
pub mod switch;
pub mod sync;
pub mod trust;
pub mod undo;
pub mod uninstall;
pub mod update;
mod users;
mod values;
mod workspace;

pub use amendments::{Amendments, ArgsChange};
pub use proposal::Proposal;
pub use save::SaveFor;
pub use secrecy::Secrecy;

pub use values::MAX_SECRET_BYTES;
pub use workspace::{Job, Mode, Outcome, Workspace, run};
