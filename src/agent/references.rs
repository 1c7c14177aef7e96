//! References in an agent's own syntax: reading them into a template, and spelling a template in it.

use std::ops::Range;

use super::Agent;
use crate::model::template::{self, BUILTINS, Piece, is_identifier};
use crate::model::{Launch, OwnReferences, Slot};

/// Where a string stands in an entry. Some agents expand references in values only.
#[derive(Clone, Copy, PartialEq)]
pub enum Position {
    /// A command, an argument, a path or a URL.
    Line,
    /// The value of a variable or a header.
    Value,
}

/// The template for a string of an entry. What the agent does not expand is text, and so, for now, are
/// the references that only it can answer.
pub fn read(agent: Option<&Agent>, text: &str, position: Position) -> String {
    let Some(agent) = agent else {
        return text.replace("${env:", "${").replace("{env:", "${");
    };
    let variables = &agent.variables;
    let may_have_reference = text.contains('$')
        || variables
            .syntax
            .iter()
            .chain(&variables.also_syntax)
            .any(|syntax| {
                syntax
                    .chars()
                    .next()
                    .is_some_and(|opening| text.contains(opening))
            });
    if !may_have_reference || (variables.values_only && position == Position::Line) {
        return template::escape(text);
    }
    let mut pieces = Vec::new();
    let mut literal = String::new();
    let mut rest = text;
    let unclosed_length = text.rfind('}').map_or(text.len(), |at| text.len() - at - 1);
    while let Some(c) = rest.chars().next() {
        if agent.variables.bare && rest.starts_with("\\$") {
            literal.push('$');
            rest = &rest[2..];
        } else if let Some((reference, after)) =
            reference_at(agent, rest, rest.len() > unclosed_length)
        {
            pieces.extend([Piece::Text(std::mem::take(&mut literal)), reference]);
            rest = after;
        } else {
            literal.push(c);
            rest = &rest[c.len_utf8()..];
        }
    }
    pieces.push(Piece::Text(literal));
    template::join(pieces)
}

/// The reference that `text` starts with, and what follows it. `has_brace` says that a `}` follows somewhere.
fn reference_at<'t>(
    agent: &'t Agent,
    text: &'t str,
    has_brace: bool,
) -> Option<(Piece<'t>, &'t str)> {
    let variables = &agent.variables;
    for (spelling, name) in &variables.also_builtins {
        if let Some(after) = text.strip_prefix(spelling) {
            return Some((
                Piece::Reference {
                    name,
                    default: None,
                },
                after,
            ));
        }
    }
    if let Some((name, after)) = name_after(text, "${")
        && variables.builtins.iter().any(|builtin| builtin == name)
        && let Some(after) = after.strip_prefix('}')
    {
        return Some((
            Piece::Reference {
                name,
                default: None,
            },
            after,
        ));
    }
    let syntaxes = variables
        .syntax
        .iter()
        .chain(&variables.also_syntax)
        .map(String::as_str);
    for syntax in syntaxes.chain(variables.bare.then_some("$NAME")) {
        let (opening, closing) = syntax.split_once("NAME")?;
        let Some((name, after)) = name_after(text, opening) else {
            continue;
        };
        if variables.uppercase_only && name != name.to_ascii_uppercase() {
            continue;
        }
        if let Some(after) = after.strip_prefix(closing) {
            return Some((
                Piece::Reference {
                    name,
                    default: None,
                },
                after,
            ));
        }
        if variables.defaults
            && has_brace
            && let Some((default, after)) = after
                .strip_prefix(":-")
                .and_then(|rest| rest.split_once('}'))
        {
            return Some((
                Piece::Reference {
                    name,
                    default: Some(default),
                },
                after,
            ));
        }
    }
    None
}

/// The identifier that follows `opening` at the start of `text`, and the rest.
fn name_after<'t>(text: &'t str, opening: &str) -> Option<(&'t str, &'t str)> {
    let body = text.strip_prefix(opening)?;
    let end = body
        .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .unwrap_or(body.len());
    is_identifier(&body[..end]).then(|| body.split_at(end))
}

/// The template with the text `${NAME}` made a reference, for each of `names`.
pub(super) fn expand_also(written: &str, names: &[String]) -> String {
    let mut expanded = written.to_owned();
    for name in names {
        let reference = template::reference(name);
        expanded = expanded.replace(&template::escape(&reference), &reference);
    }
    expanded
}

/// Where the first reference that only the agent can answer stands in plain text. `is_whole` says that
/// the text is all of a value.
pub fn find_own(agent: &Agent, text: &str, is_whole: bool) -> Option<Range<usize>> {
    let ranges = agent
        .variables
        .own
        .iter()
        .filter_map(|opening| match opening.strip_prefix('^') {
            Some(opening) => (is_whole && text.starts_with(opening)).then_some(0..text.len()),
            None => {
                let start = text.find(opening)?;
                Some(start..start + text[start..].find('}')? + 1)
            }
        });
    ranges.min_by_key(|range| range.start)
}

/// The id in `${input:ID}`.
pub(super) fn prompt_id(text: &str) -> Option<&str> {
    text.strip_prefix("${input:")?.strip_suffix('}')
}

/// Those of `references` that the agent can answer. Any other would be text to it.
pub fn answered_by(agent: &Agent, references: &OwnReferences) -> OwnReferences {
    let mut answered = references.clone();
    answered.retain(|_, own| find_own(agent, &own.text, true) == Some(0..own.text.len()));
    for own in answered.values_mut() {
        // A declaration for another id would change another entry's question.
        if own.prompt.get("id").and_then(|id| id.as_str()) != prompt_id(&own.text) {
            own.prompt.clear();
        }
    }
    answered
}

/// The first text in a launch that reads like a reference, and that the server would get as it is
/// written. A shell expands what stands in its script, so that does not count.
pub fn unexpanded_reference(launch: &Launch) -> Option<String> {
    let strings = launch
        .strings()
        .into_iter()
        .filter(|(slot, text)| *slot != Slot::Script && text.contains('{'));
    let mut pieces = strings.flat_map(|(_, text)| template::pieces(text));
    pieces.find_map(|piece| {
        let Piece::Text(text) = piece else {
            return None;
        };
        let start = text.find("${").or_else(|| text.find("{env:"))?;
        let reference = &text[start..=start + text[start..].find('}')?];
        let (_, after_name) = name_after(reference.trim_start_matches('$'), "{")?;
        after_name
            .starts_with(['}', ':'])
            .then(|| reference.to_owned())
    })
}

/// `$NAME` as `${NAME}`. A backslash keeps the dollar as text.
pub fn brace_bare_references(text: &str) -> String {
    let mut parts = text.split('$');
    let mut braced = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        if braced.ends_with('\\') {
            braced.pop();
            braced += &format!("${part}");
        } else if let Some((name, rest)) = name_after(part, "") {
            braced += &format!("${{{name}}}{rest}");
        } else {
            braced += &format!("${part}");
        }
    }
    braced
}

/// Spells templates for one entry.
#[derive(Clone, Copy)]
pub struct Speller<'a> {
    pub agent: &'a Agent,
    /// The references that the agent answers itself.
    pub own: &'a OwnReferences,
}

impl Speller<'_> {
    /// Returns `None` when the agent has no syntax for the template, or would expand a part of its text.
    pub fn spell(self, written: &str, position: Position) -> Option<String> {
        if position == Position::Line
            && self.agent.variables.values_only
            && template::has_references(written)
        {
            return None;
        }
        let mut spelled = String::new();
        for piece in template::pieces(written) {
            spelled += &match piece {
                Piece::Text(text) if self.would_act_on(&text) => return None,
                Piece::Text(text) => text,
                Piece::Reference { name, default } => self.reference(name, default)?,
            };
        }
        Some(spelled)
    }

    fn reference(self, name: &str, default: Option<&str>) -> Option<String> {
        let variables = &self.agent.variables;
        if let Some(own) = self.own.get(name) {
            return Some(own.text.clone());
        }
        if default.is_none() && BUILTINS.contains(&name) {
            let is_known = variables.builtins.iter().any(|builtin| builtin == name);
            return is_known.then(|| template::reference(name));
        }
        if variables.uppercase_only && name != name.to_ascii_uppercase() {
            return None;
        }
        match default {
            None => Some(variables.syntax.as_ref()?.replace("NAME", name)),
            Some(default) => variables
                .defaults
                .then(|| format!("${{{name}:-{default}}}")),
        }
    }

    fn would_act_on(self, text: &str) -> bool {
        let variables = &self.agent.variables;
        let expands = match &variables.syntax {
            Some(_) if variables.bare => text.contains('$'),
            Some(syntax) if syntax.starts_with('{') => {
                text.contains("{env:") || text.contains("{file:")
            }
            Some(_) if variables.keeps_unset => may_name_variable(text) || text.ends_with('$'),
            Some(_) => text.contains("${") || text.ends_with('$'),
            None => false,
        };
        let is_reserved = variables
            .reserved
            .iter()
            .any(|mark| match mark.strip_prefix('^') {
                Some(start) => text.starts_with(start),
                None => text.contains(mark),
            });
        expands || is_reserved
    }
}

/// Whether the text has a `${` that could begin a reference. In `${process.env.KEY}` it cannot, since
/// no shell exports a name with a dot.
fn may_name_variable(text: &str) -> bool {
    let mut bodies = text.split("${").skip(1);
    bodies.any(|body| {
        !body
            .split_once('}')
            .is_some_and(|(name, _)| name.contains('.') && !name.contains(':'))
    })
}
