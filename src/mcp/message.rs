//! JSON-RPC messages, read one level deep. Whatever is not touched passes through byte for byte.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use rmcp::model::ErrorCode;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// A result as JSON text, or an error.
pub type Outcome = Result<String, RpcError>;

/// A JSON-RPC error object. One that came from a server keeps its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct RpcError(String);

impl RpcError {
    pub fn new(code: ErrorCode, message: &str) -> Self {
        Self(format!(
            r#"{{"code":{},"message":{}}}"#,
            code.0,
            quote(message)
        ))
    }

    pub fn with_data(code: ErrorCode, message: &str, data: serde_json::Value) -> Self {
        Self(serde_json::json!({"code": code.0, "message": message, "data": data}).to_string())
    }

    pub fn internal(message: &str) -> Self {
        Self::new(ErrorCode::INTERNAL_ERROR, message)
    }

    pub fn invalid_params(message: &str) -> Self {
        Self::new(ErrorCode::INVALID_PARAMS, message)
    }

    pub fn method_not_found(method: &str) -> Self {
        Self::new(
            ErrorCode::METHOD_NOT_FOUND,
            &format!("Method not found: {method}"),
        )
    }

    /// What the SDKs answer to a method that the server has no handler for.
    pub fn unsupported() -> Self {
        Self::new(ErrorCode::METHOD_NOT_FOUND, "Method not found")
    }

    pub fn from_json(json: &str) -> Self {
        Self(json.to_owned())
    }

    pub fn as_json(&self) -> &str {
        &self.0
    }

    pub fn code(&self) -> Option<ErrorCode> {
        Fields::parse(&self.0)?
            .raw("code")?
            .parse()
            .ok()
            .map(ErrorCode)
    }

    /// The same error under another code.
    pub fn with_code(&self, code: ErrorCode) -> Self {
        let mut error = Fields::parse(&self.0).unwrap_or_default();
        error.set("code", code.0.to_string());
        Self(error.to_json())
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let error = Fields::parse(&self.0).unwrap_or_default();
        f.write_str(error.text("message").as_deref().unwrap_or(&self.0))
    }
}

impl From<anyhow::Error> for RpcError {
    fn from(error: anyhow::Error) -> Self {
        Self::internal(&crate::error::with_hint(&error))
    }
}

/// A JSON object whose values are still JSON text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shallow;
        impl<'de> Visitor<'de> for Shallow {
            type Value = Fields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut fields = Vec::with_capacity(6);
                while let Some((Text(key), value)) = map.next_entry::<Text, &RawValue>()? {
                    fields.push((key, value.get().into()));
                }
                Ok(Fields(fields))
            }
        }
        deserializer.deserialize_map(Shallow)
    }
}

impl<'a> Fields<'a> {
    pub fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// The value as JSON text. Of two equal keys the last counts, as it does for nearly every other reader.
    pub fn raw(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .rev()
            .find(|(found, _)| found == key)
            .map(|(_, value)| value.as_ref())
    }

    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        serde_json::from_str(self.raw(key)?)
            .ok()
            .map(|Text(text)| text)
    }

    /// Empty when the value is absent or not an object.
    pub fn object(&self, key: &str) -> Fields<'_> {
        self.raw(key).and_then(Fields::parse).unwrap_or_default()
    }

    /// The items of a list, as JSON text.
    pub fn items(&self, key: &str) -> Vec<&str> {
        self.raw(key).map(items).unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_ref(), value.as_ref()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces every value of `key`, so that no reader can find an older one.
    pub fn set(&mut self, key: &'a str, json: impl Into<Cow<'a, str>>) {
        let at = self
            .0
            .iter()
            .position(|(found, _)| found == key)
            .unwrap_or(self.0.len());
        self.remove(key);
        self.0.insert(at, (key.into(), json.into()));
    }

    pub fn set_default(&mut self, key: &'a str, json: impl Into<Cow<'a, str>>) {
        if self.raw(key).is_none() {
            self.0.push((key.into(), json.into()));
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(found, _)| found != key);
    }

    pub fn to_json(&self) -> String {
        let mut out = String::with_capacity(
            self.0
                .iter()
                .map(|(key, value)| key.len() + value.len() + 4)
                .sum::<usize>()
                + 2,
        );
        out.push('{');
        for (index, (key, value)) in self.0.iter().enumerate() {
            out.push_str(if index == 0 { "" } else { "," });
            push_quoted(&mut out, key);
            out.push(':');
            out.push_str(value);
        }
        out + "}"
    }
}

pub fn items(list: &str) -> Vec<&str> {
    serde_json::from_str::<Vec<&RawValue>>(list)
        .unwrap_or_default()
        .into_iter()
        .map(RawValue::get)
        .collect()
}

fn push_quoted(out: &mut String, text: &str) {
    if text
        .bytes()
        .any(|byte| byte < 0x20 || byte == b'"' || byte == b'\\')
    {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

pub fn quote(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    push_quoted(&mut out, text);
    out
}

/// Valid JSON has line breaks only between tokens, and stdio allows none.
pub fn one_line(json: String) -> String {
    if memchr::memchr2(b'\n', b'\r', json.as_bytes()).is_some() {
        json.replace(['\n', '\r'], " ")
    } else {
        json
    }
}

/// `id` is JSON text.
pub fn response(id: &str, outcome: &Outcome) -> String {
    match outcome {
        Ok(result) => [
            r#"{"jsonrpc":"2.0","id":"#,
            id,
            r#","result":"#,
            result,
            "}",
        ]
        .concat(),
        Err(error) => refusal(id, error),
    }
}

/// A response with an error.
pub fn refusal(id: &str, error: &RpcError) -> String {
    [
        r#"{"jsonrpc":"2.0","id":"#,
        id,
        r#","error":"#,
        &error.0,
        "}",
    ]
    .concat()
}

pub fn failure(id: &str, message: &str) -> String {
    refusal(id, &RpcError::internal(message))
}

/// The result or the error in a response.
pub fn outcome_of(response: &Fields) -> Outcome {
    match response.raw("error") {
        None | Some("null") => Ok(response.raw("result").unwrap_or("{}").to_owned()),
        Some(error) => Err(RpcError::from_json(error)),
    }
}

pub fn request(id: &str, method: &str, params: &str) -> String {
    [
        r#"{"jsonrpc":"2.0","id":"#,
        id,
        r#","method":"#,
        &quote(method),
        r#","params":"#,
        params,
        "}",
    ]
    .concat()
}

pub fn notification(method: &str, params: &str) -> String {
    [
        r#"{"jsonrpc":"2.0","method":"#,
        &quote(method),
        r#","params":"#,
        params,
        "}",
    ]
    .concat()
}

/// A message on a line that has other text too, as when a server prints without a newline, and where it is.
pub fn find_among_text(line: &str) -> Option<(Range<usize>, Fields<'_>)> {
    const MAX_TRIES: usize = 16;
    for (start, _) in line.match_indices('{').take(MAX_TRIES) {
        let mut values = serde_json::Deserializer::from_str(&line[start..]).into_iter::<Fields>();
        // A server that logs the requests that it gets must not be taken to ask them.
        if let Some(Ok(message)) = values.next()
            && message.raw("jsonrpc").is_some()
            && message.raw("result").or(message.raw("error")).is_some()
        {
            return Some((start..start + values.byte_offset(), message));
        }
    }
    None
}

/// What follows the id in a message that we made ourselves, found without reading the rest.
pub fn after_id(line: &str) -> Option<&str> {
    let rest = line.strip_prefix(r#"{"jsonrpc":"2.0","id":"#)?;
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<serde::de::IgnoredAny>();
    values.next()?.ok().map(|_| &rest[values.byte_offset()..])
}

/// For a message that we made ourselves.
pub fn is_response(line: &str) -> bool {
    after_id(line).is_some_and(|rest| !rest.starts_with(r#","method""#))
}
