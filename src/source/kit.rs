//! Kit files: named groups of servers, in Magg's format.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Basis, Resolution, Resolver, Source};
use crate::context::Context;
use crate::edit::Map;
use crate::error::unknown;
use crate::server::{Definition, credentials};
use crate::store::{files, load_json};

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
        (None, Ok(Source::Path(path))) => (context.project.join(context.expand_home(&path)), true),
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

/// A kit that Magg can read too. Every secret is left as a reference.
pub fn export(name: &str, description: &str, servers: &[Definition]) -> Value {
    let entry = |server: &Definition| {
        let config = credentials::extract(
            &server.variants.default.effective(),
            &server.name,
            &mut IndexMap::new(),
        );
        let mut entry = Map::from_iter([(
            "source".to_owned(),
            credentials::mask_text(None, &server.source, &[]).into(),
        )]);
        for (key, value) in Map::from(crate::server::Config {
            native: Map::new(),
            unknown: Map::new(),
            enabled: None,
            ..config
        }) {
            let key = [("url", "uri"), ("transport", "type")]
                .iter()
                .find(|(ours, _)| *ours == key)
                .map_or(key, |(_, theirs)| theirs.to_string());
            entry.extend((value != json!([]) && value != json!({})).then_some((key, value)));
        }
        let extras = [
            ("prefix", json!(server.prefix)),
            ("notes", json!(server.description)),
            ("enabled", json!((!server.is_enabled()).then_some(false))),
        ];
        entry.extend(
            extras
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.to_owned(), value)),
        );
        entry.extend((!server.tools.is_empty()).then(|| ("tools".to_owned(), json!(server.tools))));
        (server.name.to_string(), Value::Object(entry))
    };
    json!({"name": name, "description": description, "servers": servers.iter().map(entry).collect::<Value>()})
}
