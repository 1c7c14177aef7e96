//! A `.env` file, as VS Code reads one for a server.
//!
//! `dotenvy` is not used because it expands `$NAME` in a value, which would corrupt a password.

use std::path::Path;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;

use crate::txn::files;

/// The variables in the file at `path`.
pub fn read(path: &Path) -> Result<IndexMap<String, String>> {
    let text = files::read_text(path)?.with_context(|| {
        format!(
            "its file of variables, `{}`, does not exist",
            path.display()
        )
    })?;
    parse(&text).with_context(|| format!("cannot read `{}`", path.display()))
}

/// An error names the line and does not quote it, since it may hold a secret.
fn parse(text: &str) -> Result<IndexMap<String, String>> {
    let mut variables = IndexMap::new();
    let mut lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start();
        // A lone name is Docker's way to hand a variable on, which happens anyway.
        if line.is_empty() || line.starts_with('#') || is_name(line.trim_end()) {
            continue;
        }
        let assignment = line
            .strip_prefix("export ")
            .unwrap_or(line)
            .split_once(['=', ':']);
        let Some((name, value)) = assignment.filter(|(name, _)| is_name(name.trim())) else {
            bail!("line {number} is not `NAME=VALUE`");
        };
        let value = match value.trim_start().split_at_checked(1) {
            Some((quote @ ("\"" | "'" | "`"), rest)) => {
                let rest_of_file =
                    std::iter::once(rest).chain(lines.by_ref().map(|(line, _)| line));
                quoted(rest_of_file, quote)
                    .with_context(|| format!("the quote on line {number} is never closed"))?
            }
            _ => without_comment(value).trim().to_owned(),
        };
        variables.insert(name.trim().to_owned(), value);
    }
    Ok(variables)
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// A comment starts at a `#` that follows a space.
fn without_comment(value: &str) -> &str {
    let mut marks = value.match_indices('#').map(|(at, _)| at);
    let start = marks.find(|&at| value[..at].ends_with([' ', '\t']));
    &value[..start.unwrap_or(value.len())]
}

/// The text up to the closing `quote`, which may be lines away. Only double quotes have escapes.
fn quoted<'t>(lines: impl Iterator<Item = &'t str>, quote: &str) -> Option<String> {
    let mut value = String::new();
    for line in lines {
        let mut characters = line.chars().peekable();
        while let Some(c) = characters.next() {
            if quote.starts_with(c) {
                return Some(value);
            }
            let escaped =
                characters.next_if(|next| quote == "\"" && c == '\\' && "nr\"\\".contains(*next));
            value.push(match escaped {
                Some('n') => '\n',
                Some('r') => '\r',
                other => other.unwrap_or(c),
            });
        }
        value.push('\n');
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_file_is_read_as_people_save_it() {
        let text = "\u{feff}# Keys\r\nexport A = one two # note\r\n\r\nB=pa$word#1\r\nC='x\\n${A}'\r\nD=\"a\r\nb\\n\" # note\r\nE=\r\nG\r\nH: 2\r\nF=C:\\new";
        let variables: Vec<String> = parse(text)
            .unwrap()
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        assert_eq!(
            variables,
            [
                "A=one two",
                "B=pa$word#1",
                "C=x\\n${A}",
                "D=a\nb\n",
                "E=",
                "H=2",
                "F=C:\\new"
            ]
        );
    }

    #[test]
    fn an_error_names_the_line_and_not_its_text() {
        assert_eq!(
            parse("A=1\nhunter2!\n").unwrap_err().to_string(),
            "line 2 is not `NAME=VALUE`"
        );
        assert_eq!(
            parse("A=\"hunter2\n").unwrap_err().to_string(),
            "the quote on line 1 is never closed"
        );
    }

    proptest! {
        #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_value_in_double_quotes_comes_back_whole(value in "[an$#'`\"\\\\ =\né]{0,10}") {
            let written = value.replace('\\', "\\\\").replace('"', "\\\"");
            let variables = parse(&format!("A=\"{written}\"\nB=1")).unwrap();
            prop_assert_eq!(&variables["A"], &value);
            prop_assert_eq!(&variables["B"], "1");
        }
    }
}
