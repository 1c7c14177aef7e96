//! Resolving and installing through npm.

mod package_lock;
mod verify;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::data::{self, Folder};
use super::installs::{Contents, Install};
use super::manager::{needs_scripts, said_in, wrong_hash};
use super::node::Node;
use super::{Manager, Package, Query, Tree};
use crate::edit::Map;

/// These overrule the user's settings that would make the tree differ from one machine to the next.
const FIXED_FLAGS: [&str; 11] = [
    "--global=false",
    "--package-lock=true",
    "--lockfile-version=3",
    "--legacy-peer-deps=false",
    "--include=optional",
    "--include=peer",
    "--bin-links=true",
    "--audit=false",
    "--fund=false",
    "--update-notifier=false",
    // By default npm waits 70 s before it says that there is no network.
    "--fetch-retry-maxtimeout=1000",
];

/// No such program exists. npm 10 runs the `prepare` script of a package from git despite
/// `--ignore-scripts`, and with this shell it fails instead.
const NO_SHELL: &str = "mcpsmgr-runs-no-scripts";

#[derive(Clone, Copy, PartialEq)]
enum Scripts {
    Run,
    Ignore,
}

fn npm(mut command: Command, manager: &Manager, dir: &Path, scripts: Scripts) -> Command {
    command
        .arg("--prefix")
        .arg(dir)
        .args(FIXED_FLAGS)
        .arg("--fetch-retry-mintimeout=200")
        .args(&manager.settings);
    match scripts {
        Scripts::Run => command.arg("--ignore-scripts=false"),
        Scripts::Ignore => command.args(["--ignore-scripts=true", "--script-shell", NO_SHELL]),
    };
    command
}

pub(super) fn error_lines(said: &str) -> Vec<&str> {
    let is_chatter = |line: &str| {
        let lowered = line.to_lowercase();
        lowered.starts_with("npm warn")
            || lowered.starts_with("npm notice")
            || line.contains("complete log")
    };
    said.lines()
        .filter(|line| !is_chatter(line))
        .map(|line| {
            line.trim_start_matches("npm error")
                .trim_start_matches("npm ERR!")
                .trim()
        })
        .filter(|line| !line.is_empty())
        .collect()
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let said = said_in(&error);
    if said.contains("EINTEGRITY") {
        wrong_hash(&error.to_string())
    } else if said.contains(NO_SHELL) {
        needs_scripts(
            "PACKAGE",
            "a package from git has to run a script to be built",
        )
    } else {
        error
    }
}

pub(super) fn resolve(manager: &Manager, dir: &Path, query: &Query) -> Result<Tree> {
    let request = query.request;
    let attempt = |user_age: Option<&str>| {
        fs::write(dir.join("package.json"), "{}")?;
        let mut command = npm(manager.command(dir), manager, dir, Scripts::Ignore);
        command.args([
            "install",
            "--package-lock-only",
            "--save=true",
            "--save-prod",
            "--install-strategy=hoisted",
            "--omit-lockfile-registry-resolved",
        ]);
        match (user_age, query.as_of) {
            (Some(days), _) => command.arg(format!("--min-release-age={days}")),
            (None, Some(as_of)) => command.arg(format!("--before={as_of}")),
            (None, None) => &mut command,
        };
        command.arg("--");
        command.args(
            request
                .specs
                .iter()
                .map(|spec| spec.to_text(request.runner)),
        );
        manager.run(&mut command)
    };
    match (attempt(None), query.as_of) {
        // Some releases of npm refuse a date from a user who has set an age, and take only another age.
        (Err(error), Some(as_of)) if said_in(&error).contains("min-release-age") => {
            let days = Timestamp::now().duration_since(as_of).as_secs_f64() / 86_400.0;
            attempt(Some(&days.to_string()))
        }
        (outcome, _) => outcome,
    }
    .map_err(explain)?;
    let lock = fs::read_to_string(dir.join("package-lock.json")).context("npm wrote no lock")?;
    package_lock::read(&lock, request)
}

pub(super) fn release_date(
    manager: &Manager,
    dir: &Path,
    package: &Package,
) -> Result<Option<Timestamp>> {
    let mut command = npm(manager.command(dir), manager, dir, Scripts::Ignore);
    let release = format!("{}@{}", package.name, package.version);
    command.args(["view", "--json", "--", &release, "time"]);
    let answer: Value = serde_json::from_str(&manager.run(&mut command)?).unwrap_or_default();
    // Newer releases of npm give a list even for one version.
    let times = answer.get(0).unwrap_or(&answer);
    Ok(times[&package.version]
        .as_str()
        .and_then(|time| time.parse().ok()))
}

/// The folder `package` in each of the installs that npx has made.
pub(super) fn npx_folders(manager: &Manager, dir: &Path, package: &Path) -> Vec<Folder> {
    let mut command = npm(manager.command(dir), manager, dir, Scripts::Ignore);
    let Ok(cache) = manager.run(command.args(["config", "get", "cache"])) else {
        return Vec::new();
    };
    let installs = fs::read_dir(Path::new(cache.trim()).join("_npx"));
    let folder_in = |root: &Path| {
        Some(Folder {
            dir: root.join(package),
            installed_at: data::modified(&root.join("node_modules/.package-lock.json"))?,
        })
    };
    installs
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| folder_in(&entry.path()))
        .collect()
}

impl Install<'_> {
    fn npm(&self, scripts: Scripts) -> Result<Command> {
        let command = self.manager.command_holding(self.dir, self.lock)?;
        Ok(npm(command, self.manager, self.dir, scripts))
    }
}

pub(super) fn install(install: &Install) -> Result<Contents> {
    let Install {
        manager, dir, tree, ..
    } = *install;
    let node = Node::ask(&manager.search_path, dir)?;
    let built = build_from_git(install)?;
    let (manifest, lock) = package_lock::write(tree, install.request, &built);
    fs::write(dir.join("package.json"), manifest.to_string())?;
    fs::write(dir.join("package-lock.json"), lock.to_string())?;
    let mut command = install.npm(Scripts::Ignore)?;
    manager
        .run(command.args(["ci", "--prefer-offline"]))
        .map_err(explain)?;

    verify::ensure_all_are_asked_for(dir, tree, install.request)?;
    check_skipped(install, &node)?;

    let installed = tree
        .packages
        .iter()
        .filter(|package| verify::is_installed(dir, package));
    let mut allowed = Vec::new();
    let mut unrun_scripts = Vec::new();
    for package in installed.filter(|package| has_scripts(dir, package)) {
        if tree.allow_scripts.contains(package.own_name()) {
            allowed.push(package.own_name());
        } else {
            unrun_scripts.push(package.own_name().to_owned());
        }
    }
    if !allowed.is_empty() {
        let mut command = install.npm(Scripts::Run)?;
        manager.run(command.args(["rebuild", "--"]).args(allowed))?;
    }
    Ok(Contents {
        program: own_program(&verify::manifest(dir, &tree.top[0])),
        node: Some(node.program),
        unrun_scripts,
    })
}

fn has_scripts(dir: &Path, package: &Package) -> bool {
    package.npm.contains_key("hasInstallScript")
        || (package.commit().is_some()
            && verify::manifest(dir, &package.name)["scripts"]["prepare"].is_string())
}

/// Packs each of the request's packages that comes from git and may run its scripts, which builds it.
/// Returns the archives by the packages' names.
fn build_from_git(install: &Install) -> Result<BTreeMap<String, String>> {
    let mut archives = BTreeMap::new();
    for package in (0..install.tree.top.len()).filter_map(|index| install.tree.top_package(index)) {
        let (Some(source), Some(_)) = (&package.source, package.commit()) else {
            continue;
        };
        if !install.tree.allow_scripts.contains(&package.name) {
            continue;
        }
        let mut command = install.npm(Scripts::Run)?;
        command.env("npm_config_before", install.as_of.to_string());
        let printed = install.manager.run(command.args(["pack", "--", source]))?;
        let archive = printed.lines().last().context("npm packed nothing")?;
        archives.insert(package.name.clone(), archive.to_owned());
    }
    Ok(archives)
}

/// npm says nothing when an optional package cannot be fetched or has the wrong hash. So those that it
/// has left out, and that are for this platform, are fetched once more.
fn check_skipped(install: &Install, node: &Node) -> Result<()> {
    let mut skipped: Vec<&Package> = install.tree.packages.iter().collect();
    skipped.retain(|package| {
        !verify::is_installed(install.dir, package)
            && !package.hashes.is_empty()
            && verify::is_for_platform(package, node)
    });
    for package in skipped {
        let name = package.alias_of.as_deref().unwrap_or(package.own_name());
        let release = format!("{name}@{}", package.version);
        let mut command = install.npm(Scripts::Ignore)?;
        command.args(["pack", "--dry-run", "--json", "--prefer-offline", "--"]);
        command.arg(package.source.as_ref().unwrap_or(&release));
        let printed = install.manager.run(&mut command).map_err(explain)?;
        let strong_hash = package
            .hashes
            .iter()
            .find(|hash| hash.starts_with("sha512-"));
        if strong_hash.is_some_and(|hash| !printed.contains(hash)) {
            return Err(wrong_hash(&release));
        }
    }
    Ok(())
}

/// The program that `npx` would start: the package's only one, or the one that has its name.
fn own_program(manifest: &Value) -> Option<String> {
    let name = manifest["name"].as_str()?.rsplit('/').next()?;
    let programs = match &manifest["bin"] {
        Value::String(path) => Map::from_iter([(name.to_owned(), json!(path))]),
        other => other.as_object()?.clone(),
    };
    let (first_name, first_path) = programs.iter().next()?;
    if programs.values().all(|path| path == first_path) {
        return first_name.rsplit('/').next().map(str::to_owned);
    }
    programs.contains_key(name).then(|| name.to_owned())
}
