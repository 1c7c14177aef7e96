//! Kit files: named groups of servers, in Magg's format.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Basis, Resolution, Resolver, Source};
use crate::context::Context;
use crate::edit::Map;
use crate::error::unknown;
use crate::model::credentials::Mask;
use crate::model::{Definition, credentials};
use crate::store::load_json;
use crate::txn::files;

pub struct Kit {
    pub name: String,
    pub description: String,
    pub path: PathBuf,
    pub resolution: Resolution,
}

/// The kit files by name. The user's own come first, so that no project can stand in for one.
pub fn available(context: &Context) -> Result<IndexMap<String, PathBuf>> {
    let mut found = IndexMap::new();
    for dir in [
        context.store.join("kits"),
        context.home.join(".magg/kit.d"),
        context.project.join(".mcpsmgr/kits"),
        context.project.join(".magg/kit.d"),
    ] {
        for stem in files::stems(&dir, "json")? {
            let path = dir.join(format!("{stem}.json"));
            found.entry(stem).or_insert(path);
        }
    }
    Ok(found)
}

/// By name or by path.
pub fn read(resolver: &Resolver, typed: &str) -> Result<Kit> {
    let (context, known) = (resolver.context, available(resolver.context)?);
    let (path, is_named_by_path) = match (known.get(typed), Source::parse(typed, context)) {
        (Some(path), _) => (path.clone(), false),
        (None, Ok(Source::Path(path))) => (context.resolve(&path), true),
        _ => {
            return Err(unknown(
                format!("there is no kit `{typed}`"),
                typed,
                known.keys().map(String::as_str),
                "See them with `mcpsmgr kit list`",
            ));
        }
    };
    let data: Map = load_json(files::read_text(&path)?, &path)?;
    let text = |key: &str| data.get(key).and_then(Value::as_str).map(str::to_owned);
    let stem = path
        .file_stem()
        .context("the kit's path names no file")?
        .to_string_lossy()
        .into_owned();
    let mut resolution = resolver
        .resolve_local(&Source::Path(path.clone()), typed)?
        .remove(0);
    let is_users = |dir: &Path| path.starts_with(dir);
    if !is_named_by_path && !is_users(&context.store) && !is_users(&context.home.join(".magg")) {
        (resolution.basis, resolution.evidence) = (Basis::Cloned, Some(context.show(&path)));
    }
    Ok(Kit {
        name: text("name").filter(|_| is_named_by_path).unwrap_or(stem),
        description: text("description").unwrap_or_default(),
        path,
        resolution,
    })
}

/// A kit that Magg can read too. Every secret is left as a reference. Plugins are left out, since a
/// kit cannot carry their code.
pub fn export(name: &str, description: &str, servers: &[Definition]) -> Value {
    let mut entries = Map::new();
    for server in servers.iter().filter(|server| !server.is_plugin()) {
        entries.insert(server.name.to_string(), exported_entry(server).into());
    }
    json!({"name": name, "description": description, "servers": entries})
}

fn exported_entry(server: &Definition) -> Map {
    let effective = server
        .variants
        .default
        .with_launch(server.launch().effective());
    let mut config = credentials::extract(&effective, &server.name, &mut IndexMap::new());
    config.options.native.clear();
    config.options.unknown.clear();
    config.options.enabled = None;

    let source = Mask::default().text(&server.provenance.to_string());
    let mut entry = Map::from_iter([("source".to_owned(), source.into())]);
    for (key, value) in Map::from(config) {
        let maggs_key = match key.as_str() {
            "url" => "uri",
            "transport" => "type",
            other => other,
        };
        if value != json!([]) && value != json!({}) {
            entry.insert(maggs_key.to_owned(), value);
        }
    }
    if let Some(prefix) = &server.prefix {
        entry.insert("prefix".into(), json!(prefix));
    }
    if let Some(description) = &server.description {
        entry.insert("notes".into(), json!(description));
    }
    if !server.is_enabled() {
        entry.insert("enabled".into(), false.into());
    }
    if !server.tools.is_empty() {
        entry.insert("tools".into(), json!(server.tools));
    }
    entry
}
