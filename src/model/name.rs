use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::advise;

const MAX_LENGTH: usize = 100;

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
        text.parse().ok().or_else(|| {
            let last = text.trim_end_matches('/').rsplit(['/', '\\']).next()?;
            let words: Vec<&str> = last
                .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .collect();
            words
                .into_iter()
                .filter(|word| !word.is_empty())
                .collect::<Vec<_>>()
                .join("-")
                .parse()
                .ok()
        })
    }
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
