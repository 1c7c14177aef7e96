//! Coding agents: where each keeps its servers, and how it spells them.

mod carry;
mod decode;
mod descriptor;
mod encode;
mod flaws;
mod launcher;
mod locate;
mod meaning;
pub mod quirks;
mod references;
mod registry;
mod render;

pub use carry::{Carried, EntryInFile, prompts_in, secret_paths};
pub use decode::{
    decode, decode_valid, is_empty, is_launch_key, is_local_key, is_remote_key, is_stdio,
    looks_switched_off, oauth_key, shortest_path, transport_of, untranslated_oauth, unwrap,
};
pub use descriptor::{Agent, Inherits};
pub use encode::launch as encode_launch;
pub use flaws::{Flaw, flaws};
pub use launcher::{
    GATEWAY_ENTRY, Launcher, Readers, gateway_mode, is_gateway, is_plain_launcher, launched_server,
    limit_of, named_store, served_by, without_machine_paths,
};
pub use locate::{Place, Scope, Target};
pub use meaning::{launch_meaning, meaning, means_the_same, options_meaning};
pub use references::{brace_bare_references, find_own as find_own_reference, unexpanded_reference};
pub use registry::Agents;
pub use render::{Recipe, Rendered, Renderer, Style};
