//! From npm's `package-lock.json` to a tree, and back.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::edit::Map;
use crate::packages::{Package, Request, Runner, Tree};

const FOLDER: &str = "node_modules/";

/// What npm needs to lay a package out. The rest, such as its licence, is left out of the lock.
const KEPT_KEYS: [&str; 15] = [
    "optional",
    "peer",
    "inBundle",
    "hasInstallScript",
    "hasShrinkwrap",
    "os",
    "cpu",
    "libc",
    "engines",
    "bin",
    "dependencies",
    "optionalDependencies",
    "peerDependencies",
    "peerDependenciesMeta",
    "bundleDependencies",
];

pub(super) fn read(text: &str, request: &Request) -> Result<Tree> {
    let lock: Value = serde_json::from_str(text).context("npm wrote a lock that is not JSON")?;
    let entries = lock["packages"]
        .as_object()
        .context("this npm is too old; locking needs version 9 or newer")?;
    let mut packages = Vec::new();
    for (path, entry) in entries.iter().filter(|(path, _)| !path.is_empty()) {
        let name = path.strip_prefix(FOLDER).unwrap_or(path);
        ensure!(
            entry["link"].is_null(),
            "`{name}` is a folder on this machine, which cannot be pinned"
        );
        packages.push(read_package(name, entry));
    }
    packages.sort_by(|a, b| a.name.cmp(&b.name));

    let asked_for = lock["packages"][""]["dependencies"].as_object();
    let mut names = asked_for.into_iter().flat_map(Map::keys);
    let unnamed = names.find(|name| {
        let mut specs = request.specs.iter();
        specs.all(|spec| spec.name.as_ref() != Some(name))
    });
    let top = request
        .specs
        .iter()
        .filter_map(|spec| spec.name.as_ref().or(unnamed).cloned());
    Ok(Tree {
        runner: Runner::Npx,
        top: top.collect(),
        python: None,
        allow_scripts: Default::default(),
        packages,
    })
}

fn read_package(name: &str, entry: &Value) -> Package {
    let text = |key: &str| entry[key].as_str().map(str::to_owned);
    let mut package = Package {
        name: name.to_owned(),
        version: text("version").unwrap_or_default(),
        source: text("resolved"),
        ..Package::default()
    };
    package.alias_of = text("name").filter(|real_name| real_name != package.own_name());
    // The hash of a package from git is that of an archive which npm has made, and differs each time.
    if package.commit().is_none() {
        let hashes = text("integrity").unwrap_or_default();
        package.hashes = hashes.split_whitespace().map(str::to_owned).collect();
    }
    for key in KEPT_KEYS {
        if let Some(value) = without_nulls(&entry[key]) {
            package.npm.insert(key.to_owned(), value);
        }
    }
    package
}

/// TOML has no null.
fn without_nulls(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Array(items) => Some(items.iter().filter_map(without_nulls).collect()),
        Value::Object(fields) => Some(
            fields
                .iter()
                .filter_map(|(key, value)| Some((key, without_nulls(value)?)))
                .collect(),
        ),
        scalar => Some(scalar.clone()),
    }
}

/// The `package.json` and the `package-lock.json` from which `npm ci` installs the tree. `built` has an
/// archive for each package that is to come from one.
pub(super) fn write(
    tree: &Tree,
    request: &Request,
    built: &BTreeMap<String, String>,
) -> (Value, Value) {
    let archive_of = |name: &str| built.get(name).map(|archive| format!("file:{archive}"));
    let mut dependencies = Map::new();
    for ((name, spec), version) in tree.top.iter().zip(&request.specs).zip(tree.versions()) {
        // npm checks that the locked package is from the address that the definition has.
        let wanted = archive_of(name).unwrap_or(spec.address().unwrap_or(&version).to_owned());
        dependencies.insert(name.clone(), wanted.into());
    }

    let mut entries = Map::from_iter([(String::new(), json!({"dependencies": dependencies}))]);
    for package in &tree.packages {
        let mut entry = package.npm.clone();
        entry.retain(|key, _| KEPT_KEYS.contains(&key.as_str()));
        let integrity = Some(package.hashes.join(" ")).filter(|hashes| !hashes.is_empty());
        for (key, value) in [
            ("name", package.alias_of.clone()),
            ("version", Some(package.version.clone())),
            (
                "resolved",
                archive_of(&package.name).or(package.source.clone()),
            ),
            ("integrity", integrity),
        ] {
            entry.extend(value.map(|value| (key.to_owned(), value.into())));
        }
        entries.insert(format!("{FOLDER}{}", package.name), entry.into());
    }

    // From npm 12 on, a script runs only if the project's manifest allows it.
    let allowed: Map = tree
        .allow_scripts
        .iter()
        .map(|name| (name.clone(), json!(true)))
        .collect();
    (
        json!({"private": true, "dependencies": dependencies, "allowScripts": allowed}),
        json!({"lockfileVersion": 3, "requires": true, "packages": entries}),
    )
}
