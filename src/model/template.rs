//! The strings of a definition: text with `${NAME}` and `${NAME:-default}` references.
//!
//! Dollars before a brace are escaped by doubling, so `$${A}` is the text `${A}`. Any other `$` is text.

use std::fmt;
use std::ops::Deref;

use serde::Serialize;

/// Names that editors define themselves, and that the launcher defines for every other agent.
pub const BUILTINS: [&str; 4] = [
    "userHome",
    "workspaceFolder",
    "workspaceFolderBasename",
    "pathSeparator",
];

/// Text that may hold references. It converts from, and dereferences to, its written form.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Template(String);

impl Template {
    /// A template that means exactly `text`, whatever that looks like.
    pub fn literal(text: &str) -> Self {
        Self(escape(text))
    }

    /// A template that is one reference and nothing else.
    pub fn reference(name: &str) -> Self {
        Self(reference(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Template {
    fn from(written: String) -> Self {
        Self(written)
    }
}

impl From<&str> for Template {
    fn from(written: &str) -> Self {
        Self(written.to_owned())
    }
}

impl From<&String> for Template {
    fn from(written: &String) -> Self {
        Self(written.clone())
    }
}

impl From<Template> for serde_json::Value {
    fn from(template: Template) -> Self {
        Self::String(template.0)
    }
}

impl Deref for Template {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<str> for Template {
    fn eq(&self, written: &str) -> bool {
        self.0 == written
    }
}

impl PartialEq<&str> for Template {
    fn eq(&self, written: &&str) -> bool {
        self.0 == *written
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One part of a template.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece<'a> {
    Text(String),
    Reference {
        name: &'a str,
        default: Option<&'a str>,
    },
}

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// `api-key` and `apiKey` give `API_KEY`.
pub fn variable_name(text: &str) -> String {
    let name = words(text).join("_").to_ascii_uppercase();
    if is_identifier(&name) {
        name
    } else {
        format!("VALUE_{name}").trim_end_matches('_').to_owned()
    }
}

/// The lower-case words of a name in any of the usual casings.
pub fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for c in name.chars() {
        if c.is_ascii_alphanumeric() {
            let continues = previous.is_ascii_alphanumeric()
                && !(previous.is_ascii_lowercase() && c.is_ascii_uppercase());
            match words.last_mut().filter(|_| continues) {
                Some(word) => word.push(c.to_ascii_lowercase()),
                None => words.push(c.to_ascii_lowercase().into()),
            }
        }
        previous = c;
    }
    words
}

pub fn reference(name: &str) -> String {
    format!("${{{name}}}")
}

pub fn pieces(template: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut text, mut rest) = (Vec::new(), String::new(), template);
    let last_close = template
        .rfind('}')
        .map_or(template.len(), |at| template.len() - at - 1);
    while let Some(at) = rest.find("${") {
        let lead = rest[..at].trim_end_matches('$');
        let dollars = at + 1 - lead.len();
        text.push_str(lead);
        text.extend(std::iter::repeat_n('$', dollars / 2));
        rest = &rest[at + 2..];
        match read_reference(rest).filter(|_| dollars % 2 == 1 && rest.len() > last_close) {
            Some((name, tail)) => {
                let (default, after) = tail.split_once('}').expect("a closing brace follows");
                if !text.is_empty() {
                    pieces.push(Piece::Text(std::mem::take(&mut text)));
                }
                pieces.push(Piece::Reference {
                    name,
                    default: default.strip_prefix(":-"),
                });
                rest = after;
            }
            None => text.push_str(if dollars % 2 == 1 { "${" } else { "{" }),
        }
    }
    text.push_str(rest);
    if !text.is_empty() {
        pieces.push(Piece::Text(text));
    }
    pieces
}

/// The name after `${`, and what follows it.
fn read_reference(body: &str) -> Option<(&str, &str)> {
    let body = body
        .strip_prefix("env:")
        .filter(|rest| !rest.starts_with('-'))
        .unwrap_or(body);
    let (name, tail) = body.split_at(body.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
    (is_identifier(name) && (tail.starts_with('}') || tail.starts_with(":-")))
        .then_some((name, tail))
}

/// The inverse of [`pieces`].
pub fn join<'a>(pieces: impl IntoIterator<Item = Piece<'a>>) -> String {
    let mut out = String::new();
    let open_brace = |out: &mut String, opening: &str| {
        let dollars = out.len() - out.trim_end_matches('$').len();
        out.extend(std::iter::repeat_n('$', dollars));
        out.push_str(opening);
    };
    for piece in pieces {
        match piece {
            Piece::Text(text) => text.chars().for_each(|c| {
                if c == '{' {
                    open_brace(&mut out, "{")
                } else {
                    out.push(c)
                }
            }),
            Piece::Reference { name, default } => {
                open_brace(&mut out, "${");
                out += name;
                out += &default.map_or("}".to_owned(), |default| format!(":-{default}}}"));
            }
        }
    }
    out
}

/// A template that means exactly `text`.
pub fn escape(text: &str) -> String {
    join([Piece::Text(text.to_owned())])
}

/// What the template says when its references are left as they are written.
pub fn plain(template: &str) -> String {
    let show = |piece| match piece {
        Piece::Text(text) => text,
        reference => join([reference]),
    };
    pieces(template).into_iter().map(show).collect()
}

pub fn references(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let pieces = if template.contains("${") {
        pieces(template)
    } else {
        Vec::new()
    };
    pieces.into_iter().filter_map(|piece| match piece {
        Piece::Reference { name, default } => Some((name, default)),
        Piece::Text(_) => None,
    })
}

pub fn has_references(template: &str) -> bool {
    references(template).next().is_some()
}

/// The name, when the template is one reference and nothing else.
pub fn sole_reference(template: &str) -> Option<&str> {
    match pieces(template)[..] {
        [
            Piece::Reference {
                name,
                default: None,
            },
        ] => Some(name),
        _ => None,
    }
}

/// Replaces references in one pass. `value` gets the name, the default and the pieces so far, and returns
/// what stands in the reference's place, or `None` to keep it.
pub fn replace<'a>(
    template: &'a str,
    mut value: impl FnMut(&str, Option<&str>, &[Piece]) -> Option<Vec<Piece<'a>>>,
) -> String {
    let (mut out, mut changed) = (Vec::new(), false);
    for piece in pieces(template) {
        let replacement = match piece {
            Piece::Reference { name, default } => value(name, default, &out),
            Piece::Text(_) => None,
        };
        changed |= replacement.is_some();
        out.extend(replacement.unwrap_or_else(|| vec![piece]));
    }
    if changed {
        join(out)
    } else {
        template.to_owned()
    }
}

/// The value that turned `template`, which has one reference, into `filled`.
pub fn recover<'a>(template: &'a str, filled: &str) -> Option<(&'a str, String)> {
    let [(name, _)] = references(template).collect::<Vec<_>>()[..] else {
        return None;
    };
    if has_references(filled) {
        return None;
    }
    let (pieces, filled) = (pieces(template), plain(filled));
    let text = |piece: Option<&Piece>| {
        if let Some(Piece::Text(text)) = piece {
            text.clone()
        } else {
            String::new()
        }
    };
    let value = filled
        .strip_prefix(&text(pieces.first()))?
        .strip_suffix(&text(pieces.last()))?;
    (!value.is_empty()).then(|| (name, value.to_owned()))
}

/// Replaces each `{name}` that `value` knows, in one pass, so that no value is read as a placeholder.
pub fn fill_braces(text: &str, mut value: impl FnMut(&str) -> Option<String>) -> String {
    let mut parts = text.split('{');
    let lead = parts.next().unwrap_or_default().to_owned();
    parts.fold(lead, |out, part| {
        match part
            .split_once('}')
            .and_then(|(name, rest)| Some((value(name)?, rest)))
        {
            Some((filled, rest)) => out + &filled + rest,
            None => out + "{" + part,
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn only_well_formed_references_count() {
        let found: Vec<_> =
            references("${A} $${B} $C ${1x} ${input:d} ${env:E} ${F:-x y} ${G").collect();
        assert_eq!(found, [("A", None), ("E", None), ("F", Some("x y"))]);
    }

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_value_stays_text_beside_a_reference(value in "[$A{}:-]{1,8}") {
            let filled = replace("${V}${KEEP}${V}", |name, _, _| (name == "V").then(|| vec![Piece::Text(value.clone())]));
            let text = Piece::Text(value.clone());
            prop_assert_eq!(pieces(&filled), [text.clone(), Piece::Reference { name: "KEEP", default: None }, text]);
            prop_assert_eq!(plain(&escape(&value)), value);
        }
    }
}
