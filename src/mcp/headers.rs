//! The HTTP headers that mirror a 2026-07-28 request's body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rmcp::transport::common::http_header::{
    BASE64_HEADER_PREFIX, BASE64_HEADER_SUFFIX, HEADER_MCP_PARAM_PREFIX,
};

use super::message::Fields;

/// The parameter that `Mcp-Name` repeats for a method.
pub fn name_key(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        _ => method.starts_with("tasks/").then_some("taskId"),
    }
}

/// Text that a header could not carry as it is goes in Base64.
pub fn encode(text: &str) -> String {
    let is_safe = text.bytes().all(|byte| (0x20..0x7f).contains(&byte))
        && text.trim() == text
        && !text.starts_with(BASE64_HEADER_PREFIX);
    if is_safe {
        text.to_owned()
    } else {
        format!(
            "{BASE64_HEADER_PREFIX}{}{BASE64_HEADER_SUFFIX}",
            STANDARD.encode(text)
        )
    }
}

pub fn decode(header: &[u8]) -> Option<String> {
    let text = str::from_utf8(header).ok()?.trim();
    match text
        .strip_prefix(BASE64_HEADER_PREFIX)
        .and_then(|rest| rest.strip_suffix(BASE64_HEADER_SUFFIX))
    {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.to_owned()),
    }
}

/// An argument that a tool's schema marks with `x-mcp-header`.
#[derive(Clone, Debug)]
pub struct Mirrored {
    pub header: String,
    path: Vec<String>,
}

const MAX_SCHEMA_DEPTH: usize = 8;

impl Mirrored {
    pub fn of_tool(tool: &Fields) -> Vec<Self> {
        fn walk(schema: &Fields, path: &[String], found: &mut Vec<Mirrored>) {
            for (name, property) in schema
                .object("properties")
                .iter()
                .filter(|(_, text)| text.contains("x-mcp-header"))
            {
                let (property, path) = (
                    Fields::parse(property).unwrap_or_default(),
                    [path, &[name.to_owned()]].concat(),
                );
                if path.len() < MAX_SCHEMA_DEPTH {
                    walk(&property, &path, found);
                }
                found.extend(property.text("x-mcp-header").map(|header| Mirrored {
                    header: format!("{HEADER_MCP_PARAM_PREFIX}{header}"),
                    path,
                }));
            }
        }
        let mut found = Vec::new();
        if tool
            .raw("inputSchema")
            .is_some_and(|schema| schema.contains("x-mcp-header"))
        {
            walk(&tool.object("inputSchema"), &[], &mut found);
        }
        found
    }

    /// The argument as text, unless it is absent or null.
    pub fn value(&self, params: &Fields) -> Option<String> {
        let arguments: serde_json::Value = serde_json::from_str(params.raw("arguments")?).ok()?;
        crate::model::scalar_text(
            self.path
                .iter()
                .try_fold(&arguments, |value, key| value.get(key))?,
        )
    }
}
