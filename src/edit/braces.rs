//! Editing `{ a: 1, b: 2 }`: JSON objects, TOML inline tables and YAML flow maps.

use anyhow::{Result, bail};
use serde_json::Value;

use super::Map;
use super::layout::{Difference, Fate, Member, Node, Shape, compare, compare_items};
use super::splice::{Splices, break_before, line_end, own_line_indent};

/// How a format spells what goes between braces.
pub trait Spelling {
    const LINE_COMMENT: &str;

    /// `indent` is that of the member's line, or `None` when the value has to stay on one line.
    fn value(&self, value: &Value, indent: Option<&str>) -> String;
    fn member(&self, key: &str, value: &Value, indent: Option<&str>) -> String;
    /// `[a, b]` or `{a: b}`, with `pad` inside the braces.
    fn one_line(&self, value: &Value, pad: &str) -> String {
        let join = |parts: Vec<String>| parts.join(", ");
        match value {
            Value::Array(items) => {
                format!(
                    "[{}]",
                    join(items.iter().map(|item| self.value(item, None)).collect())
                )
            }
            Value::Object(map) if !map.is_empty() => {
                format!(
                    "{{{pad}{}{pad}}}",
                    join(map.iter().map(|(k, v)| self.member(k, v, None)).collect())
                )
            }
            other => other.to_string(),
        }
    }
    /// The indentation for the first member of an empty map whose own line has `outer`.
    fn deeper(&self, _outer: &str) -> Option<String> {
        None
    }
}

/// Turns the value at `node`, whose line has `indent`, from `old` into `new`.
pub fn patch_value<S: Spelling>(
    out: &mut Splices,
    spelling: &S,
    node: &Node,
    indent: Option<&str>,
    (old, new): (&Value, &Value),
) -> Result<()> {
    match (&node.shape, old, new) {
        (Shape::Braces(_), Value::Object(old), Value::Object(new)) => {
            patch(out, spelling, node, indent, (old, new))?
        }
        (Shape::Items(members), Value::Array(old), Value::Array(new))
            if new.iter().all(Value::is_object) =>
        {
            patch_members(
                out,
                spelling,
                node,
                members,
                indent,
                &compare_items(old, new),
            )?
        }
        (Shape::Alias, Value::Object(_), _) => {
            bail!("the map to change is a YAML alias; write it out in full")
        }
        _ => {
            let was_one_line = old.as_array().is_some_and(|items| !items.is_empty())
                && !out.text[node.span.clone()].contains('\n');
            out.replace(
                node.span.clone(),
                &spelling.value(new, indent.filter(|_| !was_one_line)),
            );
        }
    }
    Ok(())
}

pub fn patch<S: Spelling>(
    out: &mut Splices,
    spelling: &S,
    node: &Node,
    indent: Option<&str>,
    (old, new): (&Map, &Map),
) -> Result<()> {
    let Shape::Braces(members) = &node.shape else {
        bail!("expected a map in braces")
    };
    patch_members(
        out,
        spelling,
        node,
        members,
        indent,
        &compare(members, old, new)?,
    )
}

/// Makes the changes to the members of a map, or to the items of a list.
fn patch_members<S: Spelling>(
    out: &mut Splices,
    spelling: &S,
    node: &Node,
    members: &[Member],
    indent: Option<&str>,
    difference: &Difference,
) -> Result<()> {
    let text = out.text;
    let inside = node.span.start + 1..node.span.end - 1;
    let gaps: Vec<Gap> = members
        .iter()
        .map(|member| Gap::after::<S>(text, member.value.span.end))
        .collect();
    let opening = Gap::after::<S>(text, inside.start);
    let trailing_comma = gaps.last().is_some_and(|gap| gap.comma.is_some());
    let last_kept = difference
        .fates
        .iter()
        .rposition(|fate| !matches!(fate, Fate::Removed));

    let blank = |gap: &Gap| !gap.has_comment;
    if last_kept.is_none()
        && difference.added.is_empty()
        && blank(&opening)
        && gaps.iter().all(blank)
    {
        out.delete(inside);
        return Ok(());
    }

    let mut leading = true;
    for (index, (member, fate)) in members.iter().zip(&difference.fates).enumerate() {
        match fate {
            Fate::Kept => {}
            Fate::Changed { old, new } => {
                let indent = own_line_indent(text, member.key_span.start);
                patch_value(out, spelling, &member.value, indent, (old, new))?;
            }
            Fate::Removed => {
                let before = index
                    .checked_sub(1)
                    .map_or(&opening, |previous| &gaps[previous]);
                remove(
                    out,
                    member,
                    before,
                    &gaps[index],
                    leading && index + 1 < members.len(),
                );
            }
        }
        leading &= matches!(fate, Fate::Removed);
    }

    if let Some(index) = last_kept {
        match (
            gaps[index].comma,
            trailing_comma || !difference.added.is_empty(),
        ) {
            (Some(comma), false) => out.delete(comma..comma + 1),
            (None, true) => out.insert(members[index].value.span.end, ","),
            _ => {}
        }
    }
    if difference.added.is_empty() {
        return Ok(());
    }

    let inner = match members.last() {
        Some(_) => members
            .iter()
            .rev()
            .find_map(|m| own_line_indent(text, m.key_span.start))
            .map(str::to_owned),
        None => indent.and_then(|outer| spelling.deeper(outer)),
    };
    let lead = inner
        .as_ref()
        .map_or(" ".to_owned(), |inner| format!("\n{inner}"));
    let rendered: Vec<String> = difference
        .added
        .iter()
        .map(|(key, value)| match node.shape {
            Shape::Items(_) => spelling.value(value, inner.as_deref()),
            _ => spelling.member(key, value, inner.as_deref()),
        })
        .collect();
    let mut addition = format!(
        "{lead}{}{}",
        rendered.join(&format!(",{lead}")),
        if trailing_comma { "," } else { "" }
    );
    let gap = gaps.last().unwrap_or(&opening);
    if inner.is_none() {
        out.insert(
            gap.comma.map_or(gap.start, |comma| comma + 1),
            &addition[usize::from(members.is_empty())..],
        );
    } else if members.is_empty() && !opening.has_comment {
        addition += &format!("\n{}", indent.unwrap_or_default());
        out.replace(inside, &addition);
    } else {
        out.insert(gap.line_content_end, &addition);
    }
    Ok(())
}

/// Comments around the member stay: they are the user's.
fn remove(out: &mut Splices, member: &Member, before: &Gap, after: &Gap, opens_the_line: bool) {
    let text = out.text;
    let (start, end) = (member.key_span.start, member.value.span.end);
    let rest = text[end..].trim_start_matches([' ', '\t', ',']);
    let own_line = own_line_indent(text, start).is_some();
    let ends_line = rest.starts_with(['\r', '\n']);
    if own_line && (ends_line || (rest.starts_with(['}', ']']) && !before.has_comment)) {
        out.delete(break_before(text, start)..end);
    } else if own_line || (opens_the_line && !ends_line) {
        out.delete(start..text.len() - rest.len());
    } else {
        out.delete(text[..start].trim_end_matches([' ', '\t']).len()..end);
    }
    if let Some(comma) = after.comma {
        out.delete(comma..comma + 1);
    }
}

/// The space, comments and comma that follow a member or the opening brace.
struct Gap {
    start: usize,
    comma: Option<usize>,
    has_comment: bool,
    /// The end of the comma and of the comments that share the line with it or with the member.
    line_content_end: usize,
}

impl Gap {
    fn after<S: Spelling>(text: &str, start: usize) -> Self {
        let mut gap = Self {
            start,
            comma: None,
            has_comment: false,
            line_content_end: start,
        };
        let (mut at, mut same_line) = (start, true);
        loop {
            let rest = &text[at..];
            let comment_end = if rest.starts_with(S::LINE_COMMENT) {
                Some(line_end(text, at))
            } else {
                rest.strip_prefix("/*")
                    .and_then(|body| body.find("*/"))
                    .map(|length| at + length + 4)
            };
            match (comment_end, rest.chars().next()) {
                (Some(end), _) => {
                    (at, gap.has_comment) = (end, true);
                    gap.line_content_end = if same_line { end } else { gap.line_content_end };
                }
                (None, Some(',')) => {
                    gap.comma = Some(at);
                    at += 1;
                    (gap.line_content_end, same_line) = (at, true);
                }
                (None, Some(space)) if space.is_whitespace() => {
                    at += space.len_utf8();
                    if space == '\n' && same_line {
                        // Spaces that end the line stay on it.
                        (gap.line_content_end, same_line) = (break_before(text, at), false);
                    }
                }
                _ => return gap,
            }
        }
    }
}
