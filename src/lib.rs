//! Define an MCP server once and have it work in every coding agent. `docs/architecture.md` is the map.

pub mod agent;
pub mod cli;
pub mod codemode;
pub mod context;
pub mod deploy;
pub mod doctor;
pub mod edit;
pub mod error;
pub mod gateway;
pub mod mcp;
pub mod model;
pub mod net;
pub mod ops;
pub mod packages;
pub mod programs;
pub mod project;
pub mod source;
pub mod store;
pub mod subagent;
pub mod toolsets;
pub mod txn;
