//! The two eras of MCP, and the `_meta` keys that the modern one puts on every request.

use rmcp::model::ProtocolVersion;
use serde::{Deserialize, Serialize};

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";

pub static MODERN: ProtocolVersion = ProtocolVersion::V_2026_07_28;
pub static NEWEST_LEGACY: ProtocolVersion = ProtocolVersion::V_2025_11_25;
pub const OUR_INFO: &str = concat!(
    r#"{"name":"mcpsmgr","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""}"#
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Era {
    /// `initialize`, then a session: 2024-11-05 to 2025-11-25.
    #[default]
    Legacy,
    /// No handshake, and servers send no requests: 2026-07-28.
    Modern,
}

pub fn is_legacy_version(version: &str) -> bool {
    ProtocolVersion::KNOWN_VERSIONS
        .iter()
        .any(|known| known.as_str() == version)
        && version <= NEWEST_LEGACY.as_str()
}

/// Lower is more verbose.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct LogLevel(usize);

impl LogLevel {
    const NAMES: [&str; 8] = [
        "debug",
        "info",
        "notice",
        "warning",
        "error",
        "critical",
        "alert",
        "emergency",
    ];
    pub const INFO: Self = Self(1);

    pub fn parse(name: &str) -> Option<Self> {
        Self::NAMES
            .iter()
            .position(|known| *known == name)
            .map(Self)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.0]
    }
}

/// The capability that a client needs for a server's request.
pub fn capability_for(method: &str) -> &str {
    method.split('/').next().unwrap_or(method)
}
