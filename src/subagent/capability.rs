//! A capability's arguments, checked and made into a prompt.

use anyhow::{Result, anyhow, ensure};
use jsonschema::Validator;
use serde_json::{Value, json};

use crate::model::template::fill_braces;
use crate::source::subagent;

pub struct Capability {
    pub written: subagent::Capability,
    validator: Validator,
}

impl Capability {
    pub fn new(mut written: subagent::Capability) -> Result<Self> {
        let schema = written
            .input_schema
            .as_object_mut()
            .ok_or_else(|| anyhow!("the `input_schema` of `{}` is not an object", written.name))?;
        // MCP requires it, and clients drop a tool that lacks it.
        schema.entry("type").or_insert("object".into());
        let validator = jsonschema::validator_for(&written.input_schema).map_err(|error| {
            anyhow!(
                "the `input_schema` of `{}` is invalid: {error}",
                written.name
            )
        })?;
        Ok(Self { written, validator })
    }

    pub fn tool(&self) -> Value {
        json!({"name": self.written.name, "description": self.written.description, "inputSchema": self.written.input_schema})
    }

    pub fn prompt(&self, mut arguments: crate::edit::Map) -> Result<String> {
        let properties = &self.written.input_schema["properties"];
        for (name, property) in properties.as_object().into_iter().flatten() {
            if let Some(default) = property.get("default").filter(|default| !default.is_null()) {
                arguments.entry(name).or_insert_with(|| default.clone());
            }
        }
        let arguments = Value::Object(arguments);
        let faults: Vec<String> = self
            .validator
            .iter_errors(&arguments)
            .take(5)
            .map(|fault| format!("{} {fault}", fault.instance_path()))
            .collect();
        ensure!(
            faults.is_empty(),
            "invalid arguments: {}",
            faults.join("; ").trim_start()
        );
        Ok(fill_braces(
            &self.written.prompt_template,
            |name| match arguments.get(name) {
                Some(Value::String(text)) => Some(text.clone()),
                Some(other) => Some(other.to_string()),
                None => properties.get(name).map(|_| String::new()),
            },
        ))
    }
}
