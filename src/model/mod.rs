//! What a server is: its name, how it is launched, and the definition that holds both.

mod config;
pub mod credentials;
mod definition;
mod gateway_mode;
pub mod identity;
mod launch;
pub mod merge;
mod name;
mod optional;
mod own_reference;
mod share;
mod shell;
pub mod template;
mod variants;

pub use config::{Config, Options, matches_tool, scalar_text};
pub use definition::{Curation, Definition, Input, Origin, Provenance};
pub use gateway_mode::GatewayMode;
pub use launch::{Launch, LocalLaunch, Protocol, RemoteLaunch, Slot, Transport};
pub use name::ServerName;
pub use own_reference::{OwnReference, OwnReferences};
pub use share::Share;
pub use template::Template;
pub use variants::Variants;
