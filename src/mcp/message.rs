//! JSON-RPC messages, read one level deep. Whatever is not touched passes through byte for byte.

use std::borrow::Cow;
use std::fmt;

use rmcp::model::ErrorCode;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// A result, or an error object, as JSON text.
pub type Outcome = Result<String, String>;

/// A JSON object whose values are still JSON text.
#[derive(Clone, Debug, Default)]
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

pub fn error_object(code: ErrorCode, message: &str) -> String {
    format!(r#"{{"code":{},"message":{}}}"#, code.0, quote(message))
}

/// `id` and the outcome are JSON text: a result, or an error object.
pub fn response(id: &str, outcome: Result<&str, &str>) -> String {
    let (key, value) = outcome.map_or_else(
        |error| (r#","error":"#, error),
        |result| (r#","result":"#, result),
    );
    [r#"{"jsonrpc":"2.0","id":"#, id, key, value, "}"].concat()
}

pub fn failure(id: &str, message: &str) -> String {
    response(id, Err(&internal_error(message)))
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

pub fn internal_error(message: &str) -> String {
    error_object(ErrorCode::INTERNAL_ERROR, message)
}

pub fn invalid_params(message: &str) -> String {
    error_object(ErrorCode::INVALID_PARAMS, message)
}

pub fn method_not_found(method: &str) -> String {
    error_object(
        ErrorCode::METHOD_NOT_FOUND,
        &format!("Method not found: {method}"),
    )
}

pub fn error_with_data(code: ErrorCode, message: &str, data: serde_json::Value) -> String {
    serde_json::json!({"code": code.0, "message": message, "data": data}).to_string()
}

pub fn error_code(error: &str) -> Option<ErrorCode> {
    Fields::parse(error)?
        .raw("code")?
        .parse()
        .ok()
        .map(ErrorCode)
}

pub fn error_text(error: &str) -> String {
    Fields::parse(error)
        .and_then(|error| error.text("message").map(Cow::into_owned))
        .unwrap_or_else(|| error.to_owned())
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
