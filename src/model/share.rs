//! Which sessions may use one process of a locked server.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Share {
    /// Each session has its own
    #[default]
    None,
    /// Sessions in one directory, with the same roots, have one
    Project,
    /// All sessions have one
    All,
}

impl Share {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Project => "project",
            Self::All => "all",
        }
    }
}
