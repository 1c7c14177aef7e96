//! Checking what npm has installed against what the packages themselves say.
//!
//! npm believes its lock. Whoever can edit that could add a package, or have one come from their own
//! host, and the server would still look like the one that its definition names.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::packages::node::Node;
use crate::packages::request::is_npm_address;
use crate::packages::tree::NESTING;
use crate::packages::{Package, Request, Tree};

const DEPENDENCY_KEYS: [&str; 3] = ["dependencies", "optionalDependencies", "peerDependencies"];

/// The `package.json` of the package at this path below `node_modules`, or null.
pub(super) fn manifest(dir: &Path, path: &str) -> Value {
    let file = dir.join("node_modules").join(path).join("package.json");
    let text = std::fs::read_to_string(file).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

pub(super) fn is_installed(dir: &Path, package: &Package) -> bool {
    dir.join("node_modules").join(&package.name).exists()
}

pub(super) fn is_for_platform(package: &Package, node: &Node) -> bool {
    let libc = if Path::new("/etc/alpine-release").exists() {
        "musl"
    } else {
        "glibc"
    };
    let ours = [("os", node.os.as_str()), ("cpu", &node.cpu), ("libc", libc)];
    ours.iter().all(|(key, value)| {
        let listed = match package.npm.get(*key) {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            other => Vec::from_iter(other.and_then(Value::as_str)),
        };
        let only_excludes = listed.iter().all(|item| item.starts_with('!'));
        listed.contains(value) || (only_excludes && !listed.contains(&&*format!("!{value}")))
    })
}

/// Fails unless every installed package is one that the request leads to, from where it is asked for.
pub(super) fn ensure_all_are_asked_for(dir: &Path, tree: &Tree, request: &Request) -> Result<()> {
    let mut installed: HashMap<&str, &Package> = HashMap::new();
    for package in tree
        .packages
        .iter()
        .filter(|package| is_installed(dir, package))
    {
        installed.insert(&package.name, package);
    }
    let mut reached: HashSet<&str> = tree.top.iter().map(String::as_str).collect();
    let mut pending = Vec::from_iter(reached.clone());
    let mut bundlers = Vec::new();
    while let Some(path) = pending.pop() {
        let manifest = manifest(dir, path);
        if !manifest["bundleDependencies"].is_null() || !manifest["bundledDependencies"].is_null() {
            bundlers.push(format!("{path}{NESTING}"));
        }
        let tables = DEPENDENCY_KEYS
            .iter()
            .filter_map(|key| manifest[key].as_object());
        for (name, wanted) in tables.flatten() {
            if let Some(package) = resolve(&installed, path, name)
                && is_from(package, wanted.as_str().unwrap_or_default())
                && reached.insert(&package.name)
            {
                pending.push(&package.name);
            }
        }
    }
    for package in installed.into_values() {
        let is_in_bundle = package.is_bundled()
            && bundlers
                .iter()
                .any(|folder| package.name.starts_with(folder));
        ensure!(
            reached.contains(package.name.as_str()) || is_in_bundle,
            "the lock has a `{}` that `{request}` does not ask for, so nothing was installed",
            package.own_name()
        );
    }
    Ok(())
}

/// The package that Node.js would load under `name` for the package at `from`.
fn resolve<'t>(
    installed: &HashMap<&str, &'t Package>,
    from: &str,
    name: &str,
) -> Option<&'t Package> {
    let mut parent = Some(from);
    while let Some(path) = parent {
        if let Some(package) = installed.get(format!("{path}{NESTING}{name}").as_str()) {
            return Some(package);
        }
        parent = path.rsplit_once(NESTING).map(|(outer, _)| outer);
    }
    installed.get(name).copied()
}

/// Whether the package comes from the kind of place that a dependency on it names.
fn is_from(package: &Package, wanted: &str) -> bool {
    match (&package.source, &package.alias_of) {
        (Some(_), _) => is_npm_address(wanted),
        (None, Some(real_name)) => wanted
            .strip_prefix(&format!("npm:{real_name}"))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('@')),
        (None, None) => true,
    }
}
