//! Tools that the gateway answers itself, and that need more than the gateway.

mod manage;

pub use manage::Manage;
