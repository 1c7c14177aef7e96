//! Pinning what `npx` and `uvx` would fetch, installing it, and starting it without them.
//!
//! A [`PackageLaunch`] is a launch read as a [`Request`] for packages. The user's own npm or uv, as a
//! [`Manager`], resolves that to a [`Tree`]. A [`Pin`] in `mcpsmgr.lock` names the trees of one server,
//! and [`Installs`] holds each tree once, under its id.

mod command_line;
mod data;
mod installs;
mod lock_text;
mod manager;
mod node;
mod npm;
mod pin;
mod pins;
mod request;
mod start;
#[cfg(test)]
mod tests;
mod tree;
mod uv;

pub use command_line::{LaunchKind, PackageLaunch};
pub use installs::{Installs, Reinstall, Removal};
pub use lock_text::Sections;
pub use manager::{Manager, Query};
pub use pin::{Pin, PinnedTree, ToolDigests, WholePin, launch_digest, requests_of};
pub use pins::{LOCK_FILE, Pins};
pub use request::{Request, Runner, Spec, Wanted};
pub use start::LockedStart;
pub use tree::{Package, Tree};
