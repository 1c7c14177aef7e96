use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::advise;

const MAX_LENGTH: usize = 100;
const GENERIC_WORDS: [&str; 2] = ["mcp", "server"];

/// Checked once, so it is safe as a file name, as a key in every agent's file and as an argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ServerName(String);

impl ServerName {
    /// A name from a file that already exists. The original checked none, so its stores hold spaces and more.
    pub fn of_file(stem: &str) -> Option<Self> {
        let unsafe_char = |c: char| c.is_control() || "/\\".contains(c);
        (!stem.is_empty() && !stem.starts_with(['.', '-']) && !stem.contains(unsafe_char))
            .then(|| Self(stem.into()))
    }

    /// The nearest valid name: `@scope/pkg` gives `pkg`, and `My Server` gives `My-Server`.
    pub fn nearest(text: &str) -> Option<Self> {
        let last = text.trim_end_matches('/').rsplit(['/', '\\']).next()?;
        text.parse()
            .ok()
            .or_else(|| Self::from_words(words_of(last)))
    }

    /// The name of a server whose key has nothing to make one of.
    pub fn fallback() -> Self {
        Self("server".into())
    }

    /// Names for the entry under `key`, best first and without end: for `com.acme/db`, they are `db`,
    /// `acme-db`, `com-acme-db`, `db-2` and so on. One that says only "MCP server" is passed over.
    pub fn candidates(key: &str) -> impl Iterator<Item = Self> + use<> {
        let mut names = Vec::from_iter(key.parse().ok());
        if names.is_empty() {
            let all = words_of(key);
            let last = words_of(
                key.trim_end_matches('/')
                    .rsplit(['/', '\\'])
                    .next()
                    .unwrap_or(key),
            );
            for length in last.len().max(1)..=all.len().min(last.len() + 4) {
                let words = &all[all.len() - length..];
                if !words
                    .iter()
                    .all(|word| GENERIC_WORDS.contains(&word.to_lowercase().as_str()))
                {
                    names.extend(Self::from_words(words.to_vec()));
                }
            }
        }
        if names.is_empty() {
            names.push(Self::nearest(key).unwrap_or_else(Self::fallback));
        }
        let stem: String = names[0].chars().take(MAX_LENGTH - 10).collect();
        names
            .into_iter()
            .chain((2..).map(move |number: u32| Self(format!("{stem}-{number}"))))
    }

    fn from_words(words: Vec<&str>) -> Option<Self> {
        words.join("-").parse().ok()
    }
}

fn words_of(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty()).collect()
}

impl FromStr for ServerName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let valid = text.len() <= MAX_LENGTH
            && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && !text.ends_with('.')
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if valid {
            return Ok(Self(text.to_owned()));
        }
        Err(advise(
            format!("`{}` is not a valid server name", text.escape_debug()),
            format!(
                "Use up to {MAX_LENGTH} letters, digits, `-`, `_` and `.`, starting with a letter or digit"
            ),
        ))
    }
}

impl TryFrom<String> for ServerName {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        Self::of_file(&text).map_or_else(|| text.parse(), Ok)
    }
}

impl Deref for ServerName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for ServerName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ServerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_key_gives_ever_longer_names() {
        let first =
            |key, count| Vec::from_iter(ServerName::candidates(key).take(count).map(|name| name.0));
        assert_eq!(
            first("com.acme/db", 4),
            ["db", "acme-db", "com-acme-db", "db-2"]
        );
        assert_eq!(first("com.acme/mcp-server", 1), ["acme-mcp-server"]);
        assert_eq!(first("my.db", 2), ["my.db", "my.db-2"]);
        assert_eq!(first("数据库", 2), ["server", "server-2"]);
    }

    #[test]
    fn names_cannot_leave_their_directory_or_pass_for_flags() {
        for bad in [
            "",
            "../x",
            "@scope/x",
            "a\\b",
            ".hidden",
            "-f",
            "a\u{1b}[2J",
        ] {
            assert!(bad.parse::<ServerName>().is_err(), "{bad}");
            assert!(ServerName::of_file(bad).is_none(), "{bad}");
        }
        assert_eq!(&*ServerName::nearest("@scope/pkg").unwrap(), "pkg");
        assert_eq!(
            &*ServerName::nearest("Figma MCP (beta)").unwrap(),
            "Figma-MCP-beta"
        );
    }
}
