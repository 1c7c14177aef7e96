//! OpenClaw's quirk: what the original mcpsmgr left under `plugins`.

use serde_json::{Value, json};

use crate::edit::{self, Map};

const ACPX: [&str; 3] = ["plugins", "entries", "acpx"];

/// The original forced the acpx plugin on, which makes OpenClaw try to download it. Once the servers have
/// moved out, this is the highest key that holds nothing but that switch.
pub fn forced_plugin(data: &Map) -> Option<Vec<String>> {
    edit::get(data, &ACPX)
        .filter(|plugin| **plugin == json!({"enabled": true}) || **plugin == json!({}))?;
    let holds_one = |length: &usize| {
        edit::get(data, &ACPX[..*length])
            .and_then(Value::as_object)
            .is_some_and(|map| map.len() == 1)
    };
    let length = (1..ACPX.len())
        .rev()
        .take_while(holds_one)
        .last()
        .unwrap_or(ACPX.len());
    Some(ACPX[..length].iter().map(|key| key.to_string()).collect())
}
