//! Mending the items of a server's lists. A strict client rejects a whole list over one bad item, and
//! behind a gateway that list is every server's.

use serde_json::value::RawValue;

use super::message::{Fields, quote};
use super::peer::Kind;

/// The optional keys of an item, and the character that their values have to start with.
const OPTIONAL_KEYS: [(&str, char); 9] = [
    ("title", '"'),
    ("description", '"'),
    ("mimeType", '"'),
    ("annotations", '{'),
    ("execution", '{'),
    ("outputSchema", '{'),
    ("_meta", '{'),
    ("icons", '['),
    ("arguments", '['),
];

/// The item as it came if it is sound, and else a mended copy. Returns `None` for one that is of no use.
pub fn item(kind: Kind, written: Box<RawValue>) -> Option<Box<RawValue>> {
    let original = Fields::parse(written.get())?;
    let id = original.text(kind.id_key()).filter(|id| !id.is_empty())?;
    let mut item = original.clone();
    drop_malformed_keys(&mut item);
    match kind {
        Kind::Tools => mend_tool(&original, &mut item)?,
        Kind::Prompts => mend_prompt(&original, &mut item),
        Kind::Resources | Kind::Templates => {
            if original.text("name").is_none() {
                item.set("name", quote(&id));
            }
        }
    }
    if item == original {
        return Some(written.clone());
    }
    RawValue::from_string(item.to_json()).ok()
}

fn drop_malformed_keys(item: &mut Fields) {
    for (key, start) in OPTIONAL_KEYS {
        if item.raw(key).is_some_and(|value| !value.starts_with(start)) {
            item.remove(key);
        }
    }
}

fn mend_tool(original: &Fields, tool: &mut Fields) -> Option<()> {
    let input = original.object("inputSchema");
    let mended = object_schema(&input)?;
    if mended != input {
        tool.set("inputSchema", mended.to_json());
    }

    let output = original.object("outputSchema");
    match object_schema(&output) {
        Some(mended) if output.raw("type").is_some() => {
            if mended != output {
                tool.set("outputSchema", mended.to_json());
            }
        }
        // Clients of the legacy revisions take no other kind, and the tool works without it.
        _ => tool.remove("outputSchema"),
    }

    let annotations = original.object("annotations");
    if annotations.iter().any(|(_, value)| value == "null") {
        tool.set("annotations", without_nulls(&annotations));
    }
    Some(())
}

fn mend_prompt(original: &Fields, prompt: &mut Fields) {
    let arguments = original.items("arguments");
    if arguments.iter().any(|argument| argument.contains("null")) {
        let mended: Vec<String> = arguments
            .into_iter()
            .filter_map(Fields::parse)
            .map(|argument| without_nulls(&argument))
            .collect();
        prompt.set("arguments", format!("[{}]", mended.join(",")));
    }
}

fn without_nulls(object: &Fields) -> String {
    let mut kept = object.clone();
    for (key, value) in object.iter() {
        if value == "null" {
            kept.remove(key);
        }
    }
    kept.to_json()
}

/// The schema in the form that every client takes. Returns `None` if it describes no object.
fn object_schema<'a>(schema: &Fields<'a>) -> Option<Fields<'a>> {
    let kind = schema.raw("type").filter(|kind| *kind != "null");
    if kind.is_some_and(|kind| !kind.contains(r#""object""#)) {
        return None;
    }
    let mut mended = schema.clone();
    mended.set("type", r#""object""#);

    let required = schema
        .raw("required")
        .map(serde_json::from_str::<Vec<String>>);
    if matches!(required, Some(Err(_))) {
        mended.remove("required");
    }
    match schema.raw("properties").map(Fields::parse) {
        None => {}
        // PHP writes an empty map as `[]`, and Go as `null`.
        Some(None) => mended.set("properties", "{}"),
        Some(Some(properties)) => {
            let mut objects = properties.clone();
            for (name, property) in properties.iter() {
                if !property.starts_with('{') {
                    objects.set(
                        name,
                        if property == "false" {
                            r#"{"not":{}}"#
                        } else {
                            "{}"
                        },
                    );
                }
            }
            if objects != properties {
                mended.set("properties", objects.to_json());
            }
        }
    }
    Some(mended)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mended(kind: Kind, json: &str) -> Option<String> {
        let written = RawValue::from_string(json.to_owned()).unwrap();
        item(kind, written).map(|item| item.get().to_owned())
    }

    #[test]
    fn a_sound_tool_keeps_its_bytes() {
        let tool = r#"{ "name": "a", "inputSchema": {"type": "object", "properties": {"n": {"maximum": 1e400}}} }"#;
        assert_eq!(mended(Kind::Tools, tool).unwrap(), tool);
    }

    #[test]
    fn what_a_strict_client_would_reject_is_mended() {
        let plain = r#"{"name":"a","inputSchema":{"type":"object"}}"#;
        for tool in [
            r#"{"name":"a"}"#,
            r#"{"name":"a","inputSchema":null,"description":null}"#,
            r#"{"name":"a","inputSchema":{},"outputSchema":{"type":"array"}}"#,
            r#"{"name":"a","inputSchema":{"type":["object","null"],"required":null}}"#,
        ] {
            assert_eq!(mended(Kind::Tools, tool).unwrap(), plain, "{tool}");
        }
        assert_eq!(
            mended(
                Kind::Tools,
                r#"{"name":"a","inputSchema":{"properties":{"any":true}}}"#
            )
            .unwrap(),
            r#"{"name":"a","inputSchema":{"properties":{"any":{}},"type":"object"}}"#
        );
        assert_eq!(
            mended(Kind::Resources, r#"{"uri":"x://y"}"#).unwrap(),
            r#"{"uri":"x://y","name":"x://y"}"#
        );
    }

    #[test]
    fn a_tool_that_cannot_be_called_is_dropped() {
        for tool in [
            "7",
            r#"{"name":""}"#,
            r#"{"name":"a","inputSchema":{"type":"string"}}"#,
        ] {
            assert_eq!(mended(Kind::Tools, tool), None, "{tool}");
        }
    }
}
