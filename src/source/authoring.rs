//! Help for those who publish a manifest: a first draft, and a check.

use anyhow::Result;
use serde_json::{Value, json};

use super::Resolution;
use super::manifest::{ANY_AGENT, Manifest};
use crate::edit::{Document, Format, Map};
use crate::error::nearest;
use crate::model::{Definition, Input};
use crate::store::from_data;

const SCHEMA: &str = include_str!("../../manifests/mcpsmgr.schema.json");

/// What a reader puts up with and an author should fix: each misspelt or unused thing, by its field.
pub fn lint(text: &str) -> Result<Vec<String>> {
    fn unknown_keys(
        value: &Value,
        schema: &Value,
        root: &Value,
        path: &str,
        found: &mut Vec<String>,
    ) {
        let schema = schema["$ref"]
            .as_str()
            .and_then(|target| root.pointer(&target[1..]))
            .unwrap_or(schema);
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            unknown_keys(
                item,
                &schema["items"],
                root,
                &format!("{path}[{index}]"),
                found,
            );
        }
        for (key, inner) in value.as_object().into_iter().flatten() {
            let path = if path.is_empty() {
                key.clone()
            } else {
                format!("{path}.{key}")
            };
            let known = schema["properties"]
                .as_object()
                .into_iter()
                .flat_map(Map::keys)
                .map(String::as_str);
            let suggestion = nearest(key, known).map(|name| format!("; did you mean `{name}`?"));
            match (
                schema["properties"].get(key),
                &schema["additionalProperties"],
            ) {
                (Some(schema), _) | (None, schema @ Value::Object(_)) => {
                    unknown_keys(inner, schema, root, &path, found)
                }
                (None, open) if *open == false || suggestion.is_some() => {
                    found.push(format!(
                        "`{path}` is not a known field{}",
                        suggestion.unwrap_or_default()
                    ));
                }
                _ => {}
            }
        }
    }
    let (data, schema): (Value, Value) = (
        Document::parse(text, Format::Json)?.into_data().into(),
        serde_json::from_str(SCHEMA)?,
    );
    let mut found = Vec::new();
    unknown_keys(&data, &schema, &schema, "", &mut found);
    let manifest: Manifest = from_data(data)?;
    let is_applied = |name: &str| {
        manifest
            .env_vars
            .iter()
            .any(|variable| variable.name == name && variable.applied_as.is_some())
    };
    let unused = manifest
        .inputs()
        .into_iter()
        .filter(|input| !is_applied(&input.name) && !text.contains(&format!("${{{}", input.name)));
    found.extend(unused.map(|Input { name, .. }| {
        format!("`{name}` is declared, but no `${{{name}}}` hands it to a server")
    }));
    Ok(found)
}

/// A manifest that gives `resolution` to every agent.
pub fn draft(resolution: &Resolution) -> Value {
    let variable = |input: &Input| json!({"name": input.name, "required": input.required, "secret": input.secret});
    let server =
        |server: &Definition| json!({"name": server.name, "config": server.variants.default});
    let first = resolution.servers.first();
    json!({
        "schemaVersion": "1.0.0",
        "name": first.map(|server| &server.name),
        "description": first.and_then(|server| server.description.as_deref()).unwrap_or_default(),
        "envVars": resolution.inputs.iter().map(variable).collect::<Value>(),
        "agents": {ANY_AGENT: {"servers": resolution.servers.iter().map(server).collect::<Value>()}},
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::catalog;

    #[test]
    fn the_catalog_and_the_originals_manifest_fit_the_schema() {
        let original = include_str!("../../fixtures/original-store/manifest/mcpsmgr.json");
        for text in catalog::names().filter_map(catalog::text).chain([original]) {
            assert_eq!(lint(text).unwrap(), [""; 0]);
        }
    }
}
