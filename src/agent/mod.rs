//! Coding agents: where each keeps its servers, and how it spells them.

mod decode;
mod descriptor;
mod encode;
mod launcher;
mod locate;
pub mod quirks;
mod registry;
mod render;

pub use decode::{
    LOCAL_KEYS, REMOTE_KEYS, brace_bare_references, confidential_client_key, decode, decode_valid,
    is_launch_key, is_stdio, transport_of, unread_keys, unwrap,
};
pub use descriptor::{Agent, Inherits};
pub use encode::launch as encode_launch;
pub use launcher::{
    GATEWAY_ENTRY, Launcher, Readers, is_gateway, launched_server, named_store, served_by,
    without_machine_paths,
};
pub use locate::{Place, Scope, Target};
pub use registry::Agents;
pub use render::{Recipe, Rendered, Renderer, Style};
