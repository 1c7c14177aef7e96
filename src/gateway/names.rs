//! The names that clients see. Each depends on the definitions and its own server's list alone wherever it
//! can, so that a name never moves from one tool to another as servers come and go.

use crate::txn::files::digest;

const HASH_LENGTH: usize = 8;
const MIN_LENGTH: usize = 16;
/// Wraps a URI that an earlier server has too.
const ALIAS_SCHEME: &str = "mcpsmgr://";
/// A host renders a tool's interface only from a URI of this scheme, so its alias keeps it.
const UI_SCHEME: &str = "ui://";
const UI_ALIAS_START: &str = "ui://mcpsmgr/";

/// Model APIs take nothing but these characters.
pub fn sanitize(name: &str) -> String {
    name.chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        })
        .collect()
}

/// `wanted` if it fits and `is_free`, else its start with a digest of whose it is.
pub fn fit(
    wanted: String,
    server: &str,
    original: &str,
    max_length: usize,
    is_free: impl Fn(&str) -> bool,
) -> String {
    let max_length = max_length.max(MIN_LENGTH);
    if wanted.len() <= max_length && is_free(&wanted) {
        return wanted;
    }
    let start = &wanted[..wanted.floor_char_boundary(max_length - HASH_LENGTH - 1)];
    format!(
        "{start}_{}",
        &digest(&format!("{server}\0{original}"))[..HASH_LENGTH]
    )
}

pub fn alias(server: &str, uri: &str) -> String {
    match uri.strip_prefix(UI_SCHEME) {
        Some(rest) => format!("{UI_ALIAS_START}{server}/{rest}"),
        None => format!("{ALIAS_SCHEME}{server}/{uri}"),
    }
}

/// The server and its own URI, if `uri` is an alias.
pub fn unalias(uri: &str) -> Option<(&str, String)> {
    if let Some(rest) = uri.strip_prefix(UI_ALIAS_START) {
        let (server, rest) = rest.split_once('/')?;
        return Some((server, format!("{UI_SCHEME}{rest}")));
    }
    let (server, own) = uri.strip_prefix(ALIAS_SCHEME)?.split_once('/')?;
    Some((server, own.to_owned()))
}

/// Whether `uri` could come from the template, taking each `{expression}` for any text.
pub fn fits_template(template: &str, uri: &str) -> bool {
    let mut literals = template.split('{').enumerate().map(|(index, part)| {
        if index == 0 {
            part
        } else {
            part.split_once('}').map_or(part, |(_, rest)| rest)
        }
    });
    let Some(rest) = uri.strip_prefix(literals.next().unwrap_or_default()) else {
        return false;
    };
    let mut literals: Vec<&str> = literals.collect();
    let Some(last) = literals.pop() else {
        return rest.is_empty();
    };
    literals
        .iter()
        .try_fold(rest, |rest, literal| Some(rest.split_once(literal)?.1))
        .is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_differ_only_at_the_end_stay_apart_and_fit() {
        let name = |tool: &str| fit(format!("s_{tool}"), "s", tool, 50, |_| true);
        let [a, b] = ["a", "b"].map(|end| name(&("x".repeat(80) + end)));
        assert!(a != b && a.len() == 50 && a.starts_with("s_xxx"));
        assert_eq!(name("short"), "s_short");
    }

    #[test]
    fn templates_match_by_their_literal_parts() {
        assert!(
            fits_template("db://{table}/rows/{id}", "db://a/rows/1")
                && fits_template("file:///{+path}", "file:///a/b")
        );
        assert!(
            !fits_template("db://{table}/rows", "db://a/columns")
                && !fits_template("db://x", "db://xy")
        );
    }
}
