//! The log of a server's calls: a line of JSON for each.

use std::borrow::Cow;
use std::path::PathBuf;

use jiff::Timestamp;
use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::mcp::log;
use crate::mcp::message::Fields;
use crate::store::Store;

pub const EXTENSION: &str = "calls";

/// The requests that count as calls.
pub(super) const METHODS: [&str; 3] = ["tools/call", "prompts/get", "resources/read"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Ok,
    /// The tool ran, and says that it went wrong.
    ToolError,
    /// The request was refused, or the server could not be had.
    Failed,
    Cancelled,
}

impl Ending {
    /// Returns `None` for a result that only asks the client something, after which the call comes again.
    pub(super) fn of_result(result: &str) -> Option<Self> {
        let has = |word: &str| memmem::find(result.as_bytes(), word.as_bytes()).is_some();
        if !has("\"isError\"") && !has("\"input_required\"") {
            return Some(Self::Ok);
        }
        let fields = Fields::parse(result).unwrap_or_default();
        if fields.text("resultType").as_deref() == Some("input_required") {
            None
        } else if fields.raw("isError") == Some("true") {
            Some(Self::ToolError)
        } else {
            Some(Self::Ok)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "tool error",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Call {
    /// When it ended.
    pub time: Timestamp,
    pub method: Cow<'static, str>,
    /// The tool, the prompt or the resource.
    pub target: String,
    pub microseconds: u64,
    pub outcome: Ending,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
}

fn path(store: &Store, server: &str) -> PathBuf {
    log::dir(store).join(format!("{server}.{EXTENSION}"))
}

pub(super) fn append(
    store: &Store,
    server: &str,
    calls: impl IntoIterator<Item = Call, IntoIter: DoubleEndedIterator>,
) {
    // Of a burst, only the newest calls fit.
    let mut lines = Vec::new();
    let mut bytes = 0;
    for call in calls.into_iter().rev() {
        let line = serde_json::to_string(&call).unwrap_or_default() + "\n";
        bytes += line.len() as u64;
        if bytes > log::MAX_FILE_BYTES {
            break;
        }
        lines.push(line);
    }
    lines.reverse();
    if store.prepare_private().is_ok() {
        let _ = log::append(&path(store, server), &lines.concat());
    }
}
