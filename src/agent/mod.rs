//! Coding agents: where each keeps its servers, and how it spells them.

pub mod codex;
mod decode;
mod descriptor;
mod encode;
mod locate;
pub mod openclaw;
mod registry;
mod render;

pub use decode::{
    LOCAL_KEYS, REMOTE_KEYS, brace_bare_references, decode, is_launch_key, transport_by_url,
    transport_of, unwrap,
};
pub use descriptor::{Agent, Inherits};
pub use encode::{BUILTINS, launch as encode_launch};
pub use locate::{Place, Scope, Target};
pub use registry::Agents;
pub use render::{Launcher, Rendered, Rendering, is_gateway, launched_server};
