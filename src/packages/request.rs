//! The packages that a launch asks for.

use std::fmt;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// How the npm packages start that are fetched from an address, and not from a registry.
const NPM_ADDRESS_STARTS: [&str; 8] = [
    "git+",
    "git://",
    "git@",
    "github:",
    "gitlab:",
    "bitbucket:",
    "https://",
    "http://",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Runner {
    Npx,
    Uvx,
}

impl Runner {
    pub fn name(self) -> &'static str {
        match self {
            Self::Npx => "npx",
            Self::Uvx => "uvx",
        }
    }

    /// What the names of the variables start with that configure its package manager.
    pub fn setting_prefix(self) -> &'static str {
        match self {
            Self::Npx => "NPM_CONFIG_",
            Self::Uvx => "UV_",
        }
    }

    /// A package's name as its registry compares it.
    pub fn normal_name(self, name: &str) -> String {
        match self {
            Self::Npx => name.to_owned(),
            Self::Uvx => name.to_ascii_lowercase().replace(['_', '.'], "-"),
        }
    }
}

/// Which release of a package will do.
#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    Newest,
    Exact(String),
    /// A range or a tag, in the package manager's own syntax.
    Range(String),
    /// A git repository or an archive.
    Address(String),
}

/// One package of a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    /// An address may come without one.
    pub name: Option<String>,
    /// A Python package's extras with their brackets, or nothing.
    pub extras: String,
    pub wanted: Wanted,
}

/// Whether the text is a version or a commit, and nothing that a package manager would read as more.
pub(super) fn is_plain_version(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".+-_!".contains(c))
}

/// Whether the text is a package's name on npm or on PyPI.
pub(super) fn is_package_name(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with(['.', '-'])
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    match text.strip_prefix('@') {
        Some(scoped) => scoped
            .split_once('/')
            .is_some_and(|(scope, name)| is_part(scope) && is_part(name)),
        None => is_part(text),
    }
}

/// Whether npm would fetch this from git or from a URL. `owner/repo` means GitHub.
pub(super) fn is_npm_address(text: &str) -> bool {
    let is_github_shorthand = text
        .split_once('/')
        .is_some_and(|(owner, _)| is_package_name(owner));
    is_github_shorthand
        || NPM_ADDRESS_STARTS
            .iter()
            .any(|start| text.starts_with(start))
}

fn is_python_address(text: &str) -> bool {
    ["git+", "https://", "http://"]
        .iter()
        .any(|start| text.starts_with(start))
}

impl Spec {
    /// The error completes "it cannot be pinned, because".
    pub fn parse(runner: Runner, text: &str) -> Result<Self> {
        ensure!(
            !text.contains('$'),
            "its package is named through a variable"
        );
        ensure!(
            !text.contains(char::is_control) && !text.contains(" -"),
            "`{}` is not a package",
            text.escape_debug()
        );
        let spec = match runner {
            Runner::Npx => Self::parse_npm(text),
            Runner::Uvx => Self::parse_python(text.trim()),
        };
        let is_archive_file = [".tgz", ".tar.gz", ".whl", ".zip"]
            .iter()
            .any(|ending| text.ends_with(ending));
        match spec {
            Some(spec) if spec.address().is_some() || !is_archive_file => Ok(spec),
            _ => bail!("`{text}` comes from neither a registry nor an address"),
        }
    }

    fn unnamed(address: &str) -> Self {
        Self {
            name: None,
            extras: String::new(),
            wanted: Wanted::Address(address.to_owned()),
        }
    }

    fn parse_npm(text: &str) -> Option<Self> {
        if is_npm_address(text) {
            return Some(Self::unnamed(text));
        }
        let (name, release) = match text.match_indices('@').find(|(at, _)| *at > 0) {
            Some((at, _)) => (&text[..at], &text[at + 1..]),
            None => (text, ""),
        };
        let wanted = match release {
            "" | "latest" => Wanted::Newest,
            _ if is_npm_address(release) => Wanted::Address(release.to_owned()),
            _ if release.contains([':', '/', '\\']) || release.starts_with('.') => return None,
            _ if is_whole_semver(release) => Wanted::Exact(release.to_owned()),
            _ => Wanted::Range(release.to_owned()),
        };
        is_package_name(name).then(|| Self {
            name: Some(name.to_owned()),
            extras: String::new(),
            wanted,
        })
    }

    fn parse_python(text: &str) -> Option<Self> {
        if is_python_address(text) {
            return Some(Self::unnamed(text));
        }
        let name_end = text
            .find(['[', '@', '=', '<', '>', '~', '!', ' ', ';'])
            .unwrap_or(text.len());
        let (name, rest) = text.split_at(name_end);
        let extras_end = if rest.starts_with('[') {
            rest.find(']')? + 1
        } else {
            0
        };
        let (extras, release) = rest.split_at(extras_end);
        let release = release.trim();
        let after_sign = release.strip_prefix('@').or(release.strip_prefix("=="));
        let wanted = match after_sign.map(str::trim) {
            None if release.is_empty() => Wanted::Newest,
            Some("latest") => Wanted::Newest,
            Some(address) if is_python_address(address) => Wanted::Address(address.to_owned()),
            Some(version) if is_plain_version(version) => Wanted::Exact(version.to_owned()),
            _ if release.contains(['@', ';']) => return None,
            _ => Wanted::Range(release.to_owned()),
        };
        is_package_name(name).then(|| Self {
            name: Some(Runner::Uvx.normal_name(name)),
            extras: extras.to_owned(),
            wanted,
        })
    }

    pub fn address(&self) -> Option<&str> {
        match &self.wanted {
            Wanted::Address(address) => Some(address),
            _ => None,
        }
    }

    /// The same package at one version, or the same repository at one commit.
    pub fn at(&self, runner: Runner, version: &str) -> Self {
        let is_commit = version.len() >= 40 && version.chars().all(|c| c.is_ascii_hexdigit());
        let wanted = match (self.address(), runner) {
            (None, _) => Wanted::Exact(version.to_owned()),
            (Some(_), _) if !is_commit => self.wanted.clone(),
            (Some(address), Runner::Npx) => {
                let repository = address.split('#').next().unwrap_or(address);
                Wanted::Address(format!("{repository}#{version}"))
            }
            (Some(address), Runner::Uvx) => {
                let fragment = address.find('#').map_or("", |at| &address[at..]);
                Wanted::Address(format!(
                    "{}@{version}{fragment}",
                    python_repository(address)
                ))
            }
        };
        Self {
            wanted,
            ..self.clone()
        }
    }

    /// The package as its package manager takes it.
    pub fn to_text(&self, runner: Runner) -> String {
        let Some(name) = &self.name else {
            return self.address().unwrap_or_default().to_owned();
        };
        let extras = &self.extras;
        match (runner, &self.wanted) {
            (_, Wanted::Newest) => format!("{name}{extras}"),
            (Runner::Npx, Wanted::Exact(text) | Wanted::Range(text) | Wanted::Address(text)) => {
                format!("{name}@{text}")
            }
            (Runner::Uvx, Wanted::Exact(version)) => format!("{name}{extras}=={version}"),
            (Runner::Uvx, Wanted::Range(range)) => format!("{name}{extras}{range}"),
            (Runner::Uvx, Wanted::Address(address)) => format!("{name}{extras} @ {address}"),
        }
    }
}

/// To npm, `1.2` and `1.2.x` are ranges.
fn is_whole_semver(text: &str) -> bool {
    let release = text.split(['-', '+']).next().unwrap_or(text);
    let numbers: Vec<&str> = release.split('.').collect();
    is_plain_version(text)
        && numbers.len() == 3
        && numbers.iter().all(|number| number.parse::<u64>().is_ok())
}

/// A Python package's address without its revision and its fragment.
pub(super) fn python_repository(address: &str) -> &str {
    let address = address.split('#').next().unwrap_or(address);
    let host_start = address.find("://").map_or(0, |at| at + 3);
    let path_start = address[host_start..]
        .find('/')
        .map_or(address.len(), |at| host_start + at);
    match address[path_start..].find('@') {
        Some(at) if address.starts_with("git+") => &address[..path_start + at],
        _ => address,
    }
}

/// All that decides which packages a launch gets, apart from the registry that serves them.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub runner: Runner,
    /// The first is the server's own package.
    pub specs: Vec<Spec>,
    /// The Python that the launch asks for.
    pub python: Option<String>,
}

impl Request {
    /// The same request with the server's own package at one version.
    pub fn at(&self, version: &str) -> Result<Self> {
        ensure!(is_plain_version(version), "`{version}` is not a version");
        let mut request = self.clone();
        request.specs[0] = self.specs[0].at(self.runner, version);
        Ok(request)
    }
}

/// The text by which the lock knows the request.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.runner.name())?;
        if let Some(python) = &self.python {
            write!(f, " --python {python}")?;
        }
        for spec in &self.specs {
            write!(f, " {}", spec.to_text(self.runner))?;
        }
        Ok(())
    }
}
