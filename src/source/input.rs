//! Telling what kind of source the user typed.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;

use crate::context::Context;
use crate::error::advise;
use crate::model::credentials::Mask;
use crate::model::{ServerName, identity};

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// A stored server, a bundle's repository or a catalog entry, in that order.
    Name(String),
    Catalog(String),
    GitHub(Repo),
    Path(PathBuf),
    Stdin,
    /// A package, with its version if one was given.
    Npm(String),
    Pypi(String),
    /// The address of a remote server.
    Url(String),
    /// A name in the MCP Registry, such as `io.github.owner/name`, and its version.
    Registry(String, Option<String>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repo {
    pub owner: String,
    pub name: String,
    pub reference: Option<String>,
    /// The directory within the repository; empty for its root.
    pub dir: String,
}

const CODE_HOSTS: [&str; 8] = [
    "github.com",
    "gitlab.com",
    "bitbucket.org",
    "codeberg.org",
    "gitee.com",
    "www.npmjs.com",
    "npmjs.com",
    "pypi.org",
];
const FILE_EXTENSIONS: [&str; 8] = [
    "json", "jsonc", "json5", "toml", "yaml", "yml", "md", "markdown",
];

impl Source {
    pub fn parse(typed: &str, context: &Context) -> Result<Self> {
        let text = typed.trim();
        let path = PathBuf::from(text);
        let is_file = path.extension().is_some_and(|found| {
            FILE_EXTENSIONS
                .iter()
                .any(|known| found.eq_ignore_ascii_case(known))
        });
        let is_explicit = [".", "..", "~"].contains(&text)
            || ["/", "./", "../", "~/", ".\\", "..\\", "~\\"]
                .iter()
                .any(|lead| text.starts_with(lead));
        if is_explicit || path.is_absolute() || (is_file && context.resolve(&path).exists()) {
            return Ok(Self::Path(path));
        }
        let is_package = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '@')
                && !name.contains(char::is_whitespace)
        };
        let is_registry_name = |name: &str| {
            let is_part = |part: &str| {
                !part.starts_with('.')
                    && part
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            };
            name.split_once('/').is_some_and(|(space, name)| {
                space.contains('.') && !name.is_empty() && is_part(space) && is_part(name)
            })
        };
        let (name, version) = text
            .split_once('@')
            .map_or((text, None), |(name, version)| {
                (name, Some(version.to_owned()))
            });
        match (Repo::parse(text), text.split_once(':')) {
            _ if text == "-" => Ok(Self::Stdin),
            (Some(repo), _) => Ok(Self::GitHub(repo)),
            (_, Some(("catalog", name))) => Ok(Self::Catalog(name.to_owned())),
            (_, Some(("npm", package))) if is_package(package) => Ok(Self::Npm(package.to_owned())),
            (_, Some(("pypi", package))) if is_package(package) => {
                Ok(Self::Pypi(package.to_owned()))
            }
            (_, Some(("http" | "https", _)))
                if CODE_HOSTS.contains(&identity::host(text).as_str()) =>
            {
                Err(advise(
                    format!(
                        "{} serves pages about servers, and this is not a GitHub repository",
                        identity::host(text)
                    ),
                    "Give `owner/repo`, `npm:PACKAGE` or `pypi:PACKAGE`, or clone it and give the path of its README",
                ))
            }
            (_, Some(("http" | "https", _))) => Ok(Self::Url(text.to_owned())),
            _ if is_registry_name(name) => Ok(Self::Registry(name.to_owned(), version)),
            _ if ServerName::of_file(text).is_some() && !text.contains(':') => {
                Ok(Self::Name(text.to_owned()))
            }
            _ => Err(advise(
                format!("`{}` is not a source", Mask::default().text(text)),
                "Give a name, `owner/repo`, a URL, `npm:PACKAGE`, `pypi:PACKAGE`, or a path that starts with `./`",
            )),
        }
    }

    /// Whether it is read from this machine, where it may hold the user's secrets.
    pub fn is_file(&self) -> bool {
        matches!(self, Self::Path(_) | Self::Stdin)
    }

    pub fn needs_network(&self) -> bool {
        matches!(self, Self::GitHub(_) | Self::Registry(..))
    }
}

impl Repo {
    pub fn parse(text: &str) -> Option<Self> {
        let bare = [
            "git+", "https://", "http://", "ssh://", "git://", "git@", "www.",
        ]
        .iter()
        .fold(text, |rest, lead| {
            rest.get(..lead.len())
                .filter(|head| head.eq_ignore_ascii_case(lead))
                .map_or(rest, |_| &rest[lead.len()..])
        });
        let hosted = bare.split_once(['/', ':']).filter(|(host, _)| {
            ["github.com", "github", "gh"].contains(&host.to_ascii_lowercase().as_str())
        });
        let hosted =
            hosted.filter(|(host, _)| host.contains('.') || bare[host.len()..].starts_with(':'));
        let path = hosted
            .map(|(_, path)| path)
            .or((bare == text).then_some(text))?;
        let path = path.split(['?', '#']).next()?.trim_matches('/');
        let (path, pinned) = path
            .split_once('@')
            .filter(|(path, _)| path.matches('/').count() == 1)
            .map_or((path, None), |(path, at)| (path, Some(at)));

        let parts: Vec<&str> = path.split('/').collect();
        let (owner, name, reference, dir) = match parts[..] {
            [owner, name] => (owner, name, pinned, &[][..]),
            [owner, name, "tree", reference, ref dir @ ..] => (owner, name, Some(reference), dir),
            [owner, name, "blob", reference, ref dir @ .., _file] => {
                (owner, name, Some(reference), dir)
            }
            [owner, name, ..] if hosted.is_some() => (owner, name, None, &[][..]),
            _ => return None,
        };
        let name = name.strip_suffix(".git").unwrap_or(name);
        let is_part = |part: &str, extra: &str| {
            !["", ".", ".."].contains(&part)
                && part
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        let mut rest = dir.iter().copied().chain(
            reference
                .into_iter()
                .flat_map(|reference| reference.split('/')),
        );
        (is_part(owner, "-_") && is_part(name, "-_.") && rest.all(|part| is_part(part, "-_.+@")))
            .then(|| Self {
                owner: owner.to_owned(),
                name: name.to_owned(),
                reference: reference.map(str::to_owned),
                dir: dir.join("/"),
            })
    }

    /// What identifies its bundle. Each directory of a monorepo is a bundle of its own.
    pub fn url(&self) -> String {
        let root = format!("https://github.com/{}/{}", self.owner, self.name);
        if self.dir.is_empty() {
            root
        } else {
            format!("{root}/tree/HEAD/{}", self.dir)
        }
    }

    /// The last part of its address, which `add` accepts once it is stored.
    pub fn basename(&self) -> &str {
        self.dir
            .rsplit('/')
            .next()
            .filter(|last| !last.is_empty())
            .unwrap_or(&self.name)
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)?;
        match (&self.reference, self.dir.as_str()) {
            (None, "") => Ok(()),
            (Some(reference), "") => write!(f, "@{reference}"),
            (reference, dir) => write!(f, "/tree/{}/{dir}", reference.as_deref().unwrap_or("HEAD")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_name_one_repository() {
        for text in [
            "github/Srv.js",
            "https://github.com/github/Srv.js",
            "http://www.GitHub.com/github/Srv.js.git/",
            "github.com/github/Srv.js?tab=readme-ov-file#setup",
            "git@github.com:github/Srv.js.git",
            "ssh://git@github.com/github/Srv.js",
            "git+https://github.com/github/Srv.js/issues/4",
            "github:github/Srv.js",
        ] {
            assert_eq!(
                Repo::parse(text).map(|repo| repo.to_string()).as_deref(),
                Some("github/Srv.js"),
                "{text}"
            );
        }
        assert_eq!(
            Repo::parse("o/r@release/1.0").unwrap().reference.as_deref(),
            Some("release/1.0")
        );
        assert_eq!(
            Repo::parse("https://github.com/o/r/blob/v1/src/x/README.md")
                .unwrap()
                .to_string(),
            "o/r/tree/v1/src/x"
        );
        for text in [
            "https://gitlab.com/o/r",
            "o/..",
            "o/r/tree/main/../../x",
            "@scope/pkg",
            "a/b/c",
            "o/r@../x",
        ] {
            assert_eq!(Repo::parse(text), None, "{text}");
        }
    }
}
