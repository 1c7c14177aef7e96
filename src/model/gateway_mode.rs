//! How a gateway offers its tools.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum GatewayMode {
    /// List every tool
    #[default]
    Direct,
    /// List a tool that searches for the others
    Search,
    /// List two tools that run code, in which the others are Python functions
    Code,
}

impl GatewayMode {
    /// The argument of `serve` that chooses it. The default needs none.
    pub fn argument(self) -> Option<&'static str> {
        match self {
            Self::Direct => None,
            Self::Search => Some("--mode=search"),
            Self::Code => Some("--mode=code"),
        }
    }

    pub fn from_argument(argument: &str) -> Option<Self> {
        [Self::Search, Self::Code]
            .into_iter()
            .find(|mode| mode.argument() == Some(argument))
    }
}
