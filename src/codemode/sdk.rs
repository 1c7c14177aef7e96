//! The folder of Python files that mirrors the gateway's tools.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::Value;

use super::python::{Scope, docstring, tool_module};
use crate::gateway::{Entry, Index, first_sentence};
use crate::mcp::message::quote;
use crate::mcp::peer::Kind;

const RUNTIME: &str = include_str!("../../python/sdk_runtime.py");

#[derive(Default)]
pub struct Sdk {
    mirrors: Weak<Index>,
    files: BTreeMap<PathBuf, String>,
}

impl Sdk {
    /// In place, because sandboxes that wait for a job have `root` mounted already.
    pub fn follow(&mut self, index: &Arc<Index>, root: &Path) -> Result<()> {
        if self.mirrors.ptr_eq(&Arc::downgrade(index)) {
            return Ok(());
        }
        let files = generate(index, &root.join("tools"));
        for gone in self.files.keys().filter(|path| !files.contains_key(*path)) {
            let _ = fs::remove_file(gone);
            let _ = gone.parent().map(fs::remove_dir);
        }
        for (path, text) in files
            .iter()
            .filter(|(path, text)| self.files.get(*path) != Some(text))
        {
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            fs::write(path, text)?;
        }
        *self = Self {
            mirrors: Arc::downgrade(index),
            files,
        };
        Ok(())
    }
}

fn snake_case(name: &str) -> String {
    crate::model::template::words(name).join("_")
}

fn generate(index: &Index, root: &Path) -> BTreeMap<PathBuf, String> {
    let mut by_server: IndexMap<&str, Vec<&Entry>> = IndexMap::new();
    for entry in index.list(Kind::Tools).values() {
        by_server
            .entry(entry.upstream.name())
            .or_default()
            .push(entry);
    }
    let (mut files, mut packages) = (
        BTreeMap::from([(root.join("__init__.py"), RUNTIME.to_owned())]),
        Scope::default(),
    );
    for (server, entries) in by_server {
        let (dir, upstream) = (
            root.join(packages.name(&snake_case(server))),
            &entries[0].upstream,
        );
        let (mut scope, mut names, mut doc) =
            (Scope::default(), Vec::new(), upstream.purpose() + "\n");
        for entry in entries {
            let curation = upstream.mount.definition.tools.get(&entry.original);
            let function = scope.name(&snake_case(
                curation
                    .and_then(|curation| curation.name.as_ref())
                    .unwrap_or(&entry.original),
            ));
            let tool: Value = serde_json::from_str(&entry.json).unwrap_or_default();
            doc += &format!(
                "\n{function}: {}",
                first_sentence(tool["description"].as_str().unwrap_or_default(), 120)
            );
            files.insert(
                dir.join(format!("{function}.py")),
                tool_module(&function, &tool),
            );
            names.push(quote(&function));
        }
        let (doc, names) = (docstring(&doc, ""), names.join(", "));
        let package = format!(
            "{doc}\nfrom tools import _as_server\n\n__all__ = [{names}]\n_as_server(__name__)\n"
        );
        files.insert(dir.join("__init__.py"), package);
    }
    files
}
