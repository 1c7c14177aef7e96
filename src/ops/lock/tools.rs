//! A server's tools as the lock records them, and how they differ from what it has.
//!
//! The lock has only digests, since a description can tell of the user's account. The descriptions stay
//! in the store, so that a changed one can be shown beside the old.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::context::Context;
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::peer::{Catalog, Kind};
use crate::model::credentials::Mask;
use crate::packages::ToolDigests;
use crate::store::Store;
use crate::txn::{self, files};

/// What the model reads of a tool. The rest, such as icons, may change from one start to the next.
const KEYS: [&str; 6] = [
    "name",
    "title",
    "description",
    "inputSchema",
    "outputSchema",
    "annotations",
];

/// Each tool by its name, without this machine's paths and the user's secrets.
pub struct Tools(BTreeMap<String, Value>);

impl Tools {
    pub fn of(catalog: &Catalog, resolved: &ResolvedLaunch, context: &Context) -> Self {
        let root = resolved.stand_in_root.as_ref().unwrap_or(&context.project);
        let mut folders = vec![
            (root, "${workspaceFolder}"),
            (&context.store, "${store}"),
            (&context.home, "${userHome}"),
        ];
        folders.retain(|(path, _)| path.parent().is_some());
        folders.sort_by_key(|(path, _)| std::cmp::Reverse(path.as_os_str().len()));

        let mut tools = BTreeMap::new();
        for text in catalog.items(Kind::Tools) {
            let Ok(Value::Object(mut tool)) = serde_json::from_str(text) else {
                continue;
            };
            tool.retain(|key, _| KEYS.contains(&key.as_str()));
            let mut tool = Value::Object(tool);
            change_strings(&mut tool, &|text| {
                for (path, reference) in &folders {
                    *text = text.replace(&*path.to_string_lossy(), reference);
                }
                for secret in resolved.secrets.iter().filter(|secret| secret.len() >= 8) {
                    *text = text.replace(secret, "${secret}");
                }
            });
            if let Some(name) = tool["name"].as_str() {
                tools.insert(name.to_owned(), tool);
            }
        }
        Self(tools)
    }

    pub fn digests(&self) -> ToolDigests {
        let tools = self.0.iter();
        tools
            .map(|(name, tool)| (name.clone(), files::digest_data(tool.clone())))
            .collect()
    }

    /// Keeps the descriptions for [`Self::changes_from`]. A store that cannot be written costs only that.
    pub fn remember(&self, store: &Store) {
        if !self.0.is_empty() && store.prepare_private().is_ok() {
            let text = serde_json::to_string(&self.0).unwrap_or_default();
            let _ = txn::replace_cache(&path_for(store, &self.digests()), &text);
        }
    }

    /// A line for each tool that differs from `recorded`, followed by lines with its descriptions.
    pub fn changes_from(&self, recorded: &ToolDigests, store: &Store) -> Vec<String> {
        let old = read(&path_for(store, recorded));
        let digests = self.digests();
        let mut lines = Vec::new();
        for (name, tool) in &self.0 {
            let Some(digest) = recorded.get(name) else {
                lines.push(format!("+ tool {name}: {}", description(tool)));
                continue;
            };
            match old.get(name) {
                _ if *digest == digests[name] => {}
                Some(old) if old["description"] == tool["description"] => {
                    lines.push(format!("~ tool {name}: {}", description(tool)));
                    for key in KEYS.iter().filter(|key| old[key] != tool[key]) {
                        lines.push(format!("    {key} was: {}", old[key]));
                        lines.push(format!("    {key} is:  {}", tool[key]));
                    }
                }
                Some(old) => {
                    lines.push(format!("~ tool {name}"));
                    lines.push(format!("    was: {}", description(old)));
                    lines.push(format!("    is:  {}", description(tool)));
                }
                None => lines.push(format!("~ tool {name}: {}", description(tool))),
            }
        }
        for name in recorded.keys().filter(|name| !self.0.contains_key(*name)) {
            lines.push(match old.get(name) {
                Some(old) => format!("- tool {name}: {}", description(old)),
                None => format!("- tool {name}"),
            });
        }
        lines
    }
}

fn change_strings(value: &mut Value, change: &impl Fn(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => {
            for item in items {
                change_strings(item, change);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                change_strings(field, change);
            }
        }
        _ => {}
    }
}

fn path_for(store: &Store, digests: &ToolDigests) -> PathBuf {
    let name = files::digest_data(serde_json::json!(digests));
    store.private("tools").join(name + ".json")
}

fn read(path: &Path) -> BTreeMap<String, Value> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}

/// The whole description on one line, so that no run of blank lines can hide a part of it.
fn description(tool: &Value) -> String {
    let text = tool["description"].as_str().unwrap_or("(no description)");
    Mask::default().text(&Vec::from_iter(text.split_whitespace()).join(" "))
}
