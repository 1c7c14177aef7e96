//! Resolving and installing through uv.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;

use super::installs::{Contents, Install};
use super::manager::{needs_scripts, said_in, wrong_hash};
use super::request::python_repository;
use super::{Manager, Package, Query, Request, Runner, Spec, Tree, Wanted};
use crate::error::advise;

/// The virtual environment's folder, in an installed tree.
pub(super) const VENV: &str = "venv";

/// uv's answer, in the standard format of `pylock.toml`.
#[derive(Deserialize)]
struct Resolution {
    #[serde(default)]
    packages: Vec<Release>,
}

#[derive(Deserialize)]
struct Release {
    name: String,
    #[serde(default)]
    version: String,
    marker: Option<String>,
    vcs: Option<Repository>,
    archive: Option<Download>,
    sdist: Option<Download>,
    #[serde(default)]
    wheels: Vec<Download>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Repository {
    url: String,
    commit_id: String,
    subdirectory: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Download {
    url: Option<String>,
    subdirectory: Option<String>,
    upload_time: Option<toml_edit::Datetime>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

impl Release {
    fn downloads(&self) -> impl Iterator<Item = &Download> {
        self.wheels.iter().chain(&self.sdist).chain(&self.archive)
    }

    fn into_package(self) -> Package {
        let hashes: BTreeSet<String> = self
            .downloads()
            .filter_map(|download| download.hashes.get("sha256"))
            .map(|hash| format!("sha256:{hash}"))
            .collect();
        let (address, subdirectory) = match (self.vcs, self.archive) {
            (Some(git), _) => (
                Some(format!("git+{}@{}", git.url, git.commit_id)),
                git.subdirectory,
            ),
            (None, Some(archive)) => (archive.url, archive.subdirectory),
            (None, None) => (None, None),
        };
        let fragment = subdirectory.map_or(String::new(), |dir| format!("#subdirectory={dir}"));
        Package {
            name: self.name,
            version: self.version,
            source: address.map(|address| address + &fragment),
            marker: self.marker,
            hashes: hashes.into_iter().collect(),
            ..Package::default()
        }
    }
}

/// uv looks for settings in every directory above, up to the first that has any. The user's own still apply.
fn shut_out_project_settings(dir: &Path) -> Result<()> {
    Ok(fs::write(dir.join("uv.toml"), "")?)
}

pub(super) fn error_lines(said: &str) -> Vec<&str> {
    let start = said.find("error:").or(said.find('×')).unwrap_or(0);
    let lines = said[start..].lines().map(str::trim);
    lines.filter(|line| !line.is_empty()).collect()
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let said = said_in(&error);
    if said.contains("Hash mismatch") {
        return wrong_hash(&error.to_string());
    }
    let to_build = ["Wheels are required for `", "attempted to build `"]
        .iter()
        .find_map(|lead| said.split_once(lead)?.1.split('`').next());
    match to_build {
        Some(name) => needs_scripts(
            name,
            &format!(
                "`{name}` has no wheel for this machine, and building it runs code of its own"
            ),
        ),
        None => error,
    }
}

/// Building a package runs its code, so only those that the user has allowed are built.
fn limit_builds(command: &mut Command, allowed: &BTreeSet<String>) {
    command.args(["--only-binary", ":all:"]);
    for name in allowed {
        command.args(["--no-binary", name]);
    }
}

fn make_venv(manager: &Manager, mut command: Command, python: Option<&str>) -> Result<()> {
    command.args(["venv", "--quiet", "--no-project", VENV]);
    command.args(python.map(|python| format!("--python={python}")));
    manager
        .run(command.env_remove("UV_VENV_SEED"))
        .map_err(|error| {
            let python = python.unwrap_or("3");
            advise(
                format!("it needs Python {python}: {error}"),
                format!("Install that, as with `uv python install '{python}'`"),
            )
        })?;
    Ok(())
}

/// The Python that `uvx` would use here, such as `3.12`.
fn usual_python(manager: &Manager, dir: &Path, request: &Request) -> Result<String> {
    make_venv(manager, manager.command(dir), request.python.as_deref())?;
    let settings = fs::read_to_string(dir.join(VENV).join("pyvenv.cfg"))?;
    let version = settings
        .lines()
        .find_map(|line| line.strip_prefix("version_info = "))
        .context("uv did not say which Python it chose")?;
    Ok(Vec::from_iter(version.trim().split('.').take(2)).join("."))
}

fn compile(
    manager: &Manager,
    dir: &Path,
    query: &Query,
    python: &str,
    flags: &[&str],
) -> Result<Vec<Release>> {
    let specs = query.request.specs.iter();
    let lines: Vec<String> = specs.map(|spec| spec.to_text(Runner::Uvx)).collect();
    fs::write(dir.join("requirements.in"), lines.join("\n"))?;
    let mut command = manager.command(dir);
    command
        .args(["pip", "compile", "requirements.in", "--format=pylock.toml"])
        .args([
            "--universal",
            "--fork-strategy=fewest",
            "--python-version",
            python,
        ])
        .args(query.as_of.map(|as_of| format!("--exclude-newer={as_of}")))
        .args(flags)
        .args(&manager.settings);
    limit_builds(&mut command, query.allow_scripts);
    let printed = manager.run(&mut command)?;
    let resolution: Resolution =
        toml_edit::de::from_str(&printed).context("cannot read uv's answer")?;
    Ok(resolution.packages)
}

/// The oldest Python after `tried` that uv's error says a package needs.
fn newer_python(error: &anyhow::Error, tried: &str) -> Option<String> {
    let minor_of = |text: &str| {
        text.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse::<u32>()
            .ok()
    };
    let tried = minor_of(tried.strip_prefix("3.")?)?;
    let needed = said_in(error)
        .split("Python>=3.")
        .skip(1)
        .filter_map(minor_of);
    Some(format!(
        "3.{}",
        needed.filter(|minor| *minor > tried).min()?
    ))
}

/// The request's own packages without their dependencies, and the Python that they were found for. As with
/// uvx, that is a newer one than usual if they need it.
fn own_releases(manager: &Manager, dir: &Path, query: &Query) -> Result<(Vec<Release>, String)> {
    shut_out_project_settings(dir)?;
    let mut python = match query.python {
        Some(python) => python.to_owned(),
        None => usual_python(manager, dir, query.request)?,
    };
    loop {
        let error = match compile(manager, dir, query, &python, &["--no-deps"]) {
            Ok(resolved) => return Ok((resolved, python)),
            Err(error) => error,
        };
        match newer_python(&error, &python) {
            Some(newer) if query.request.python.is_none() => python = newer,
            _ => return Err(explain(error)),
        }
    }
}

pub(super) fn resolve(manager: &Manager, dir: &Path, query: &Query) -> Result<Tree> {
    let request = query.request;
    let (_, python) = own_releases(manager, dir, query)?;
    let resolved = compile(manager, dir, query, &python, &[]).map_err(explain)?;
    let packages: Vec<Package> = resolved.into_iter().map(Release::into_package).collect();
    let mut top = Vec::new();
    for spec in &request.specs {
        let from_address = packages
            .iter()
            .find(|package| is_from_address_of(package, spec));
        top.extend(
            spec.name
                .clone()
                .or(from_address.map(|package| package.name.clone())),
        );
    }
    Ok(Tree {
        runner: Runner::Uvx,
        top,
        python: Some(python),
        allow_scripts: BTreeSet::new(),
        packages,
    })
}

fn is_from_address_of(package: &Package, spec: &Spec) -> bool {
    let place = |address: &str| {
        let repository = python_repository(address).trim_end_matches('/');
        let subdirectory = address
            .split_once("subdirectory=")
            .map(|(_, dir)| dir.trim_end_matches('/'));
        (
            repository.trim_end_matches(".git").to_lowercase(),
            subdirectory.map(str::to_owned),
        )
    };
    package.source.is_some() && package.source.as_deref().map(place) == spec.address().map(place)
}

/// The request's own package alone.
fn own_release(manager: &Manager, dir: &Path, query: &Query) -> Result<Release> {
    let mut request = query.request.clone();
    request.specs.truncate(1);
    let query = Query {
        request: &request,
        ..query.clone()
    };
    let (resolved, _) = own_releases(manager, dir, &query)?;
    resolved.into_iter().next().context("uv found no package")
}

pub(super) fn newest_version(manager: &Manager, dir: &Path, query: &Query) -> Result<String> {
    Ok(own_release(manager, dir, query)?.version)
}

pub(super) fn release_date(
    manager: &Manager,
    dir: &Path,
    tree: &Tree,
    package: &Package,
) -> Result<Option<Timestamp>> {
    let request = Request {
        runner: Runner::Uvx,
        specs: vec![Spec {
            name: Some(package.name.clone()),
            extras: String::new(),
            wanted: Wanted::Exact(package.version.clone()),
        }],
        python: None,
    };
    let query = Query {
        request: &request,
        as_of: None,
        allow_scripts: &tree.allow_scripts,
        python: tree.python.as_deref(),
    };
    let release = own_release(manager, dir, &query)?;
    let times = release
        .downloads()
        .filter_map(|download| download.upload_time);
    Ok(times.filter_map(|time| time.to_string().parse().ok()).min())
}

/// A line of a requirements file.
fn requirement(package: &Package, extras: &str) -> String {
    let mut line = match &package.source {
        Some(source) => format!("{}{extras} @ {source}", package.name),
        None => format!("{}{extras}=={}", package.name, package.version),
    };
    if let Some(marker) = &package.marker {
        line += &format!(" ; {marker}");
    }
    for hash in &package.hashes {
        line += &format!(" --hash={hash}");
    }
    line
}

pub(super) fn install(install: &Install) -> Result<Contents> {
    let Install {
        manager,
        dir,
        tree,
        request,
        ..
    } = *install;
    shut_out_project_settings(dir)?;
    let oldest = tree.python.as_deref().context("the lock names no Python")?;
    let venv_with = |python: &str| {
        make_venv(
            manager,
            manager.command_holding(dir, install.lock)?,
            Some(python),
        )
    };
    match &request.python {
        Some(python) => venv_with(python)?,
        // Only for the Python that it was resolved with is the tree known to have wheels.
        None => venv_with(oldest).or_else(|_| venv_with(&format!(">={oldest}")))?,
    }
    if request.specs.iter().any(|spec| spec.address().is_some()) {
        install_as_listed(install)?;
    } else {
        install_as_asked_for(install)?;
    }
    Ok(Contents {
        program: Some(tree.top[0].clone()),
        ..Contents::default()
    })
}

fn pip_install(install: &Install, requirements: &[String], flags: &[&str]) -> Result<()> {
    if requirements.is_empty() {
        return Ok(());
    }
    fs::write(
        install.dir.join("requirements.txt"),
        requirements.join("\n"),
    )?;
    let mut command = install.manager.command_holding(install.dir, install.lock)?;
    command
        .args([
            "pip",
            "install",
            "--quiet",
            "--python",
            VENV,
            "-r",
            "requirements.txt",
        ])
        // Links into uv's cache would break when that is cleaned.
        .arg("--link-mode=hardlink")
        .args(flags)
        .args(&install.manager.settings);
    limit_builds(&mut command, &install.tree.allow_scripts);
    if !install.tree.allow_scripts.is_empty() {
        // The tools that build a package are not in the tree, and are at least no newer than it.
        command.arg(format!("--exclude-newer={}", install.as_of));
    }
    install.manager.run(&mut command).map_err(explain)?;
    Ok(())
}

/// uv follows the packages' real dependencies, and may take only the locked releases for them. So a
/// package that somebody has added to the lock is not installed.
fn install_as_asked_for(install: &Install) -> Result<()> {
    let mut own = Vec::new();
    let mut others = Vec::new();
    for package in &install.tree.packages {
        ensure!(
            package.source.is_none(),
            "the lock takes `{}` from an address, which `{}` does not ask for",
            package.name,
            install.request
        );
        let mut specs = install.request.specs.iter();
        match specs.find(|spec| spec.name.as_ref() == Some(&package.name)) {
            Some(spec) => own.push(requirement(package, &spec.extras)),
            None => others.push(requirement(package, "")),
        }
    }
    for spec in &install.request.specs {
        if let (Some(name), Wanted::Exact(version)) = (&spec.name, &spec.wanted) {
            others.push(format!("{name}=={version}"));
        }
    }
    fs::write(
        install.dir.join("constraints.txt"),
        others.join("\n") + "\n",
    )?;
    pip_install(
        install,
        &own,
        &["--require-hashes", "-c", "constraints.txt"],
    )
}

/// uv cannot require hashes of one package and a commit of another, so those from git come apart.
fn install_as_listed(install: &Install) -> Result<()> {
    for (index, spec) in install.request.specs.iter().enumerate() {
        let package = install.tree.top_package(index);
        ensure!(
            spec.address().is_none()
                || package.is_some_and(|package| is_from_address_of(package, spec)),
            "the lock has another `{}` than the definition asks for",
            spec.to_text(Runner::Uvx)
        );
    }
    let mut from_git = Vec::new();
    let mut with_hashes = Vec::new();
    for package in &install.tree.packages {
        match package.commit() {
            Some(_) => from_git.push(requirement(package, "")),
            None => with_hashes.push(requirement(package, "")),
        }
    }
    pip_install(install, &with_hashes, &["--no-deps", "--require-hashes"])?;
    pip_install(install, &from_git, &["--no-deps"])
}
