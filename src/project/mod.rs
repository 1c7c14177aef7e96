//! Projects, and the lookup of a name in the three layers.
//!
//! A name is looked up in the user's personal layer for the project, then in the project's
//! `mcpsmgr.toml`, then in the store. [`Layers`] does that for every command.

mod checkout;
mod git;
mod grants;
mod layers;
mod link;
mod list;
mod listed;
mod lock;
mod lookup;
mod note;
mod personal;
mod pinning;
mod root;
mod select;
mod server;
mod share;

pub use checkout::Checkout;
pub use layers::Layers;
pub use link::Link;
pub use list::{LIST_FILE, ListKind, ServerList};
pub use listed::Listed;
pub use lock::{Lock, Locked};
pub use lookup::{Catalog, PersonalPart, View};
pub use personal::{ALL_AGENTS, LocalMarks, Personal, PersonalState};
pub use pinning::ServerPin;
pub use root::{enclosing, enter, enter_at, enter_open_folder};
pub use select::Selected;
pub use server::{
    Layer, Server, StoredSecret, TokenFiles, TokenOwner, destination, recipients, redirects,
};
pub use share::{has_secret_among_own_keys, machine_paths_in, shareable, version};
