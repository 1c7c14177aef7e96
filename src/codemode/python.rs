//! A tool's definition as Python source. Whatever its server wrote stays text.

use std::collections::HashSet;

use serde_json::Value;

use crate::mcp::message::quote;

const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";
const MAX_NAME_LENGTH: usize = 100;
const MAX_TYPE_DEPTH: usize = 6;

/// Gives out the identifiers of one scope. None starts with `_`, so none hides one of ours.
#[derive(Default)]
pub struct Scope(HashSet<String>);

impl Scope {
    pub fn name(&mut self, wanted: &str) -> String {
        let letters = wanted
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        let mut name: String = letters
            .skip_while(|c| *c == '_')
            .take(MAX_NAME_LENGTH)
            .collect();
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert(0, 'n');
        }
        if KEYWORDS.split_whitespace().any(|keyword| keyword == name) {
            name.push('_');
        }
        // Names become files, and macOS does not tell `Get` from `get`.
        let mut candidates =
            std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
        candidates
            .find(|candidate| self.0.insert(candidate.to_lowercase()))
            .expect("the numbers do not end")
    }
}

pub fn docstring(text: &str, indent: &str) -> String {
    let readable = text
        .trim()
        .replace(|c: char| c.is_control() && c != '\n', " ");
    let escaped = readable
        .replace('\\', "\\\\")
        .replace("\"\"\"", "\\\"\\\"\\\"");
    let lines = escaped
        .lines()
        .map(|line| format!("{indent}{line}").trim_end().to_owned() + "\n");
    format!(
        "{indent}\"\"\"\n{}{indent}\"\"\"\n",
        lines.collect::<String>()
    )
}

fn literal(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some("None".into()),
        Value::Bool(truth) => Some(if *truth { "True" } else { "False" }.into()),
        Value::Number(_) | Value::String(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The alternatives of a union.
fn types(schema: &Value, root: &Value, depth: usize) -> Vec<String> {
    let inner = |schema: &Value| types(schema, root, depth + 1);
    let choices = schema["enum"]
        .as_array()
        .filter(|choices| !choices.is_empty());
    if depth > MAX_TYPE_DEPTH {
        vec!["Any".into()]
    } else if let Some(target) = schema["$ref"]
        .as_str()
        .and_then(|path| root.pointer(path.strip_prefix('#')?))
    {
        inner(target)
    } else if let Some(choices) =
        choices.and_then(|choices| choices.iter().map(literal).collect::<Option<Vec<_>>>())
    {
        vec![format!("Literal[{}]", choices.join(", "))]
    } else if let Some(options) = schema["anyOf"]
        .as_array()
        .or(schema["oneOf"].as_array())
        .filter(|_| depth < 2)
    {
        options.iter().flat_map(inner).collect()
    } else {
        let kinds = schema["type"]
            .as_array()
            .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let name = |kind: &Value| match kind.as_str().unwrap_or_default() {
            "string" => "str".into(),
            "integer" => "int".into(),
            "number" => "float".into(),
            "boolean" => "bool".into(),
            "null" => "None".into(),
            "object" => "dict[str, Any]".into(),
            "array" => format!("list[{}]", union(inner(&schema["items"]))),
            _ => "Any".into(),
        };
        kinds.iter().take(7).map(name).collect()
    }
}

fn union(types: Vec<String>) -> String {
    let distinct: indexmap::IndexSet<String> = types.into_iter().collect();
    if distinct.is_empty() {
        "Any".into()
    } else {
        Vec::from_iter(distinct).join(" | ")
    }
}

/// The file of a function `function` that calls the gateway's tool `tool`.
pub fn tool_module(function: &str, tool: &Value) -> String {
    let (schema, mut scope) = (&tool["inputSchema"], Scope::default());
    let mut doc = tool["description"]
        .as_str()
        .unwrap_or_default()
        .trim()
        .to_owned()
        + "\n";
    let (mut parameters, mut given, mut unless_none) = (Vec::new(), Vec::new(), Vec::new());
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let (name, mut kinds) = (scope.name(key), types(property, schema, 0));
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|keys| keys.iter().any(|other| other == key));
        // Where null means something, `...` stands for "left out".
        let (default, arguments) = match (is_required, kinds.iter().any(|kind| kind == "None")) {
            (true, _) => ("", &mut given),
            (false, true) => (" = ...", &mut given),
            (false, false) => {
                kinds.push("None".into());
                (" = None", &mut unless_none)
            }
        };
        arguments.push(format!("{}: {name}", quote(key)));
        parameters.push(format!("{name}: {}{default}", union(kinds)));
        let mut details = property.as_object().cloned().unwrap_or_default();
        let description = details.shift_remove("description").unwrap_or_default();
        details.retain(|key, _| !["type", "title", "enum"].contains(&key.as_str()));
        let details = if details.is_empty() {
            String::new()
        } else {
            Value::Object(details).to_string()
        };
        doc += &format!(
            "\n{name}: {} {details}",
            description.as_str().unwrap_or_default()
        );
    }
    for (label, extra) in [
        ("Definitions", &schema["$defs"]),
        ("Definitions", &schema["definitions"]),
        ("Returns", &tool["outputSchema"]),
    ] {
        doc.extend((!extra.is_null()).then(|| format!("\n\n{label}: {extra}")));
    }
    let more = &schema["additionalProperties"];
    let takes_more = *more != false && (parameters.is_empty() || !more.is_null());
    if !parameters.is_empty() {
        parameters.insert(0, "*".into());
    }
    if takes_more {
        parameters.push("**_more: Any".into());
        given.push("**_more".into());
    }
    format!(
        "from __future__ import annotations\n\nfrom typing import Any, Literal\n\nfrom tools import _call\n\n\n\
         def {function}(\n{}) -> {}:\n{}    return _call({}, {{{}}}, {{{}}})\n",
        parameters
            .iter()
            .map(|parameter| format!("    {parameter},\n"))
            .collect::<String>(),
        union(types(&tool["outputSchema"], &tool["outputSchema"], 0)),
        docstring(&doc, "    "),
        quote(tool["name"].as_str().unwrap_or_default()),
        given.join(", "),
        unless_none.join(", "),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_are_distinct_identifiers() {
        let mut scope = Scope::default();
        let names = ["get-x", "Get.x", "class", "__init__", "3d", "../..", "名"]
            .map(|name| scope.name(name));
        assert_eq!(
            names,
            ["get_x", "Get_x_2", "class_", "init__", "n3d", "n", "n_2"]
        );
    }

    #[test]
    fn a_signature_follows_the_schema() {
        let properties = json!({
            "from": {"type": "array", "items": {"enum": ["a", "b\""]}},
            "due": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "tree": {"$ref": "#/properties/tree"},
        });
        let source = tool_module(
            "f",
            &json!({"name": "s_f", "inputSchema": {"properties": properties, "required": ["from"]}}),
        );
        let signature = "from_: list[Literal[\"a\", \"b\\\"\"]],\n    due: str | None = ...,\n    tree: Any | None = None,";
        assert!(source.contains(signature), "{source}");
        assert!(
            source.ends_with("_call(\"s_f\", {\"from\": from_, \"due\": due}, {\"tree\": tree})\n")
        );
    }
}
