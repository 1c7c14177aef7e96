//! Every package that a request comes to, on every platform, each with its hashes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::request::{is_npm_address, is_package_name, is_plain_version};
use super::{Request, Runner, Wanted};
use crate::edit::Map;
use crate::txn::files;

/// The largest real trees have some 2,000.
const MAX_PACKAGES: usize = 20_000;

/// What stands between the names in the path of a nested npm package.
pub(super) const NESTING: &str = "/node_modules/";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Tree {
    pub runner: Runner,
    /// The name of each package of the request.
    pub top: Vec<String>,
    /// The oldest Python that it was resolved for, such as `3.12`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<String>,
    /// The packages whose install scripts may run.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub allow_scripts: BTreeSet<String>,
    pub packages: Vec<Package>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Package {
    /// For npm, this is its path below `node_modules`.
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The package that npm installs under this name, if that is another.
    #[serde(default, rename = "alias-of", skip_serializing_if = "Option::is_none")]
    pub alias_of: Option<String>,
    /// Its address, with the commit for git, if it does not come from a registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Where Python needs it, if that is not everywhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marker: Option<String>,
    /// One for each of its files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hashes: Vec<String>,
    /// What else npm needs to install it, under npm's own keys.
    #[serde(flatten)]
    pub npm: Map,
}

impl Package {
    /// Its name without the packages that it is nested in.
    pub fn own_name(&self) -> &str {
        self.name.rsplit(NESTING).next().unwrap_or(&self.name)
    }

    /// The commit of a package from git.
    pub fn commit(&self) -> Option<&str> {
        let source = self.source.as_deref()?;
        if !source.starts_with("git") {
            return None;
        }
        let mut parts = source.rsplit(['#', '@']);
        parts.find(|part| part.len() >= 40 && part.chars().all(|c| c.is_ascii_hexdigit()))
    }

    /// Its commit, or else its version.
    pub fn revision(&self) -> &str {
        self.commit().unwrap_or(&self.version)
    }

    /// Whether it comes inside another npm package's archive, whose hash then covers it.
    pub(super) fn is_bundled(&self) -> bool {
        self.npm.get("inBundle") == Some(&json!(true))
            && self.name.contains(NESTING)
            && self.source.is_none()
    }

    fn validate(&self, runner: Runner) -> Result<()> {
        let mut names = self.name.split(NESTING).chain(self.alias_of.as_deref());
        ensure!(names.all(is_package_name), "its name is not valid");
        ensure!(
            is_plain_version(&self.version) || (self.version.is_empty() && self.source.is_some()),
            "its version is not valid"
        );
        if let Some(source) = &self.source {
            let has_scheme = source.contains("://") && is_npm_address(source);
            ensure!(
                has_scheme && !source.contains(|c: char| c.is_whitespace() || c == '$'),
                "it comes from neither a registry nor an address"
            );
        }
        if let Some(marker) = &self.marker {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || " _.*-+'\"()<>=!~".contains(c);
            ensure!(
                marker.chars().all(is_allowed) && !marker.contains(" -"),
                "its marker is not valid"
            );
        }
        ensure!(
            self.hashes.iter().all(|hash| is_hash(hash)),
            "one of its hashes is not valid"
        );
        let is_bundled = runner == Runner::Npx && self.is_bundled();
        ensure!(
            !self.hashes.is_empty() || self.commit().is_some() || is_bundled,
            "it has no hash"
        );
        Ok(())
    }
}

/// npm passes over a hash that it cannot read, and would then check nothing.
fn is_hash(text: &str) -> bool {
    text.split_once(['-', ':']).is_some_and(|(method, value)| {
        ["sha1", "sha256", "sha384", "sha512"].contains(&method)
            && value.len() >= 27
            && value
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
    })
}

/// The hashes and the programs of each release of one package, by the release's label.
type Releases = BTreeMap<String, BTreeSet<String>>;

impl Tree {
    /// A hash of all of it. The store has the tree under this name, and the user accepts it by this.
    pub fn id(&self) -> String {
        files::digest_data(json!(self))
    }

    /// Lets those of the named packages that it has run their install scripts.
    pub fn allow(&mut self, names: &BTreeSet<String>) {
        for package in &self.packages {
            if names.contains(package.own_name()) {
                self.allow_scripts.insert(package.own_name().to_owned());
            }
        }
    }

    /// One of the request's own packages.
    pub fn top_package(&self, index: usize) -> Option<&Package> {
        let name = self.top.get(index)?;
        self.packages.iter().find(|package| package.name == *name)
    }

    /// The version or the commit of each package of the request.
    pub fn versions(&self) -> Vec<String> {
        (0..self.top.len())
            .filter_map(|index| self.top_package(index))
            .map(|package| package.revision().to_owned())
            .collect()
    }

    /// The request's packages with their versions, for people to read.
    pub fn headline(&self) -> String {
        let pairs = self.top.iter().zip(self.versions());
        let named: Vec<String> = pairs
            .map(|(name, version)| format!("{name} {version}"))
            .collect();
        named.join(", ")
    }

    /// The number of its packages, in words.
    pub fn size(&self) -> String {
        match self.packages.len() {
            1 => "1 package".to_owned(),
            count => format!("{count} packages"),
        }
    }

    /// A tree may come with a clone, and its text goes into paths and into a package manager's input.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.packages.len() <= MAX_PACKAGES,
            "it has more than {MAX_PACKAGES} packages"
        );
        ensure!(
            !self.top.is_empty() && self.versions().len() == self.top.len(),
            "it lacks the server's own package"
        );
        ensure!(
            self.python.as_deref().is_none_or(is_plain_version),
            "its Python is not a version"
        );
        ensure!(
            self.allow_scripts.iter().all(|name| is_package_name(name)),
            "it allows the scripts of something that is no package"
        );
        for package in &self.packages {
            package
                .validate(self.runner)
                .with_context(|| format!("`{}` cannot be pinned", package.name.escape_debug()))?;
        }
        Ok(())
    }

    /// Fails unless the tree's own packages are those that `request` asks for.
    pub fn ensure_answers(&self, request: &Request) -> Result<()> {
        ensure!(
            self.runner == request.runner && self.top.len() == request.specs.len(),
            "the lock has other packages than the definition asks for"
        );
        for (index, spec) in request.specs.iter().enumerate() {
            let package = self.top_package(index).context("the lock is incomplete")?;
            let has_the_release = match &spec.wanted {
                Wanted::Address(_) => package.source.is_some(),
                _ if package.source.is_some() || package.alias_of.is_some() => false,
                // Python has several spellings for one version, and uv does the comparing.
                Wanted::Exact(version) if self.runner == Runner::Npx => *version == package.version,
                _ => true,
            };
            ensure!(
                has_the_release && spec.name.as_ref().is_none_or(|name| *name == package.name),
                "the lock has another `{}` than the definition asks for",
                spec.to_text(request.runner)
            );
        }
        Ok(())
    }

    fn releases(&self) -> BTreeMap<&str, Releases> {
        let mut all: BTreeMap<&str, Releases> = BTreeMap::new();
        for package in &self.packages {
            let mut label = package.version.clone();
            if let Some(real_name) = &package.alias_of {
                label += &format!(" of {real_name}");
            }
            if let Some(source) = &package.source {
                label += &format!(" from {source}");
            }
            let hashes = all
                .entry(package.own_name())
                .or_default()
                .entry(label)
                .or_default();
            hashes.extend(package.hashes.iter().cloned());
            hashes.extend(package.npm.get("bin").cloned().map(files::digest_data));
        }
        all
    }

    /// A line for each package that `old` lacks or has otherwise, and for each that only it has.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let before = old.releases();
        let after = self.releases();
        let none = Releases::new();
        let mut lines = Vec::new();
        for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let old_releases = before.get(name).unwrap_or(&none);
            let new_releases = after.get(name).unwrap_or(&none);
            let gone = labels_only_in(old_releases, new_releases);
            let added = labels_only_in(new_releases, old_releases);
            match (gone.is_empty(), added.is_empty()) {
                (true, true) => {}
                (true, false) => lines.push(format!("+ {name} {added}")),
                (false, true) => lines.push(format!("- {name} {gone}")),
                (false, false) => lines.push(format!("~ {name} {gone} -> {added}")),
            }
            for (label, hashes) in new_releases {
                if old_releases
                    .get(label)
                    .is_some_and(|old| !hashes.is_subset(old))
                {
                    lines.push(format!(
                        "! {name} {label} keeps its version, and has other files or programs"
                    ));
                }
            }
        }
        for name in self.allow_scripts.difference(&old.allow_scripts) {
            lines.push(format!("+ the install scripts of {name}"));
        }
        if self.python != old.python
            && let (Some(old), Some(new)) = (&old.python, &self.python)
        {
            lines.push(format!("~ Python {old} -> {new}"));
        }
        lines
    }

    /// What someone who is to trust the tree should know of it, beyond the versions.
    pub fn cautions(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for name in &self.allow_scripts {
            lines.push(format!("runs the install scripts of {name}"));
        }
        for package in &self.packages {
            if let Some(source) = &package.source {
                lines.push(format!("takes {} from {source}", package.own_name()));
            }
        }
        lines
    }
}

fn labels_only_in(these: &Releases, others: &Releases) -> String {
    let labels = these.keys().filter(|label| !others.contains_key(*label));
    Vec::from_iter(labels.map(String::as_str)).join(", ")
}
