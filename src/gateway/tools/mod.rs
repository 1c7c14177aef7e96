//! The tools that the gateway answers itself. Every word of their definitions costs each agent context.

mod browse;
mod inspect;

pub use browse::{Basics, Proxy, Search};
pub use inspect::{Inspect, tool_names};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::mcp::message::{Fields, Outcome, quote};

/// `parameters` is a list such as `name:string limit?:integer action:a|b`, where `?` marks an optional one.
pub fn tool(name: &str, description: &str, parameters: &str) -> Value {
    let (mut properties, mut required) = (serde_json::Map::new(), Vec::new());
    for (name, kind) in parameters
        .split_whitespace()
        .filter_map(|parameter| parameter.split_once(':'))
    {
        required.extend((!name.ends_with('?')).then_some(name));
        let schema = match kind {
            "strings" => json!({"type": "array", "items": {"type": "string"}}),
            _ if kind.contains('|') => {
                json!({"type": "string", "enum": kind.split('|').collect::<Vec<_>>()})
            }
            _ => json!({"type": kind}),
        };
        properties.insert(name.trim_end_matches('?').to_owned(), schema);
    }
    let mut schema = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    json!({"name": name, "description": description, "inputSchema": schema})
}

pub fn arguments<T: DeserializeOwned>(params: &Fields) -> anyhow::Result<T> {
    let given: Value = serde_json::from_str(
        params
            .raw("arguments")
            .filter(|text| *text != "null")
            .unwrap_or("{}"),
    )?;
    crate::store::from_data(given).map_err(|error| error.context("invalid arguments"))
}

pub fn text_result(text: &str, is_error: bool) -> String {
    format!(
        r#"{{"content":[{{"type":"text","text":{}}}],"isError":{is_error}}}"#,
        quote(text)
    )
}

/// A failure is a result too, so that the model reads it and can try something else.
pub fn reply(outcome: anyhow::Result<String>) -> Outcome {
    Ok(match outcome {
        Ok(text) => text_result(&text, false),
        Err(error) => text_result(&crate::error::with_hint(&error), true),
    })
}

/// The text in a tool's result, or else its structured content; and whether it is an error.
pub fn text_of(result: &str) -> (String, bool) {
    let result = Fields::parse(result).unwrap_or_default();
    let part = |item: Fields| {
        let kind = || {
            format!(
                "[{} {}]",
                item.text("type").unwrap_or_default(),
                item.text("uri")
                    .or(item.text("mimeType"))
                    .unwrap_or_default()
            )
        };
        item.text("text")
            .map(String::from)
            .or_else(|| item.object("resource").text("text").map(String::from))
            .unwrap_or_else(kind)
    };
    let parts: Vec<String> = result
        .items("content")
        .into_iter()
        .filter_map(Fields::parse)
        .map(part)
        .collect();
    let text = if parts.is_empty() {
        result
            .raw("structuredContent")
            .unwrap_or_default()
            .to_owned()
    } else {
        parts.join("\n")
    };
    (text, result.raw("isError") == Some("true"))
}

/// A picture in a tool's result.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(tag = "type", rename = "image", rename_all = "camelCase")]
pub struct Image {
    /// In Base64.
    pub data: String,
    pub mime_type: String,
}

/// The pictures in a tool's result.
pub fn images_of(result: &str) -> Vec<Image> {
    if !result.contains(r#""image""#) {
        return Vec::new();
    }
    let result = Fields::parse(result).unwrap_or_default();
    let mut items = result.items("content");
    items.retain(|item| {
        Fields::parse(item).is_some_and(|item| item.raw("type") == Some(r#""image""#))
    });
    items
        .into_iter()
        .filter_map(|item| serde_json::from_str(item).ok())
        .collect()
}
