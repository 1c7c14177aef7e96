//! YAML. The parser's events give the spans; `serde-saphyr` gives the data, with aliases and merges resolved.

use anyhow::{Result, bail};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, StructureStyle};
use serde_saphyr::options::NonFiniteFloatPolicy;

use super::braces::{self, Spelling};
use super::layout::{Fate, Member, Node, Shape, compare};
use super::splice::{Splices, line_start, own_line_indent};
use super::{MAX_DEPTH, MAX_PARTS, Map, SyntaxError};

pub fn parse(text: &str) -> Result<(Value, Option<Node>), SyntaxError> {
    let root = layout(text)?;
    if root.is_none() {
        return Ok((Value::Null, None));
    }
    let options = serde_saphyr::options! {
        // JSON has no `.inf`. It is read as text, and written back only if it is changed.
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // To goose `on` and `n` are words, and a server gets them as they are written.
        strict_booleans: true,
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH },
    };
    let data = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let (line, column) = error
            .location()
            .map_or((1, 1), |at| (at.line() as usize, at.column() as usize));
        // The library's own message quotes the line.
        let reason = match error.without_snippet() {
            serde_saphyr::Error::DuplicateMappingKey { .. } => "a key appears twice",
            serde_saphyr::Error::MultipleDocuments { .. } => {
                "the file holds more than one document"
            }
            serde_saphyr::Error::Budget { .. } => "too many nodes or aliases",
            _ => "a value that cannot be read as plain data",
        };
        SyntaxError {
            line,
            column,
            reason: reason.into(),
        }
    })?;
    Ok((data, root))
}

/// A map or list whose end has not been seen yet.
struct Open {
    start: usize,
    flow: bool,
    is_map: bool,
    children: Vec<(String, Node)>,
}

fn layout(text: &str) -> Result<Option<Node>, SyntaxError> {
    let (mut open, mut root) = (Vec::<Open>::new(), None);
    for (count, event) in Parser::new_from_str(text).enumerate() {
        let (event, span): (Event, Span) = event.map_err(|error| SyntaxError {
            line: error.marker().line(),
            column: error.marker().col() + 1,
            reason: error.info().to_string(),
        })?;
        let mut span = span.byte_range().unwrap_or_default();
        if count > MAX_PARTS {
            return Err(SyntaxError::at(
                text,
                span.start,
                format!("it has more than {MAX_PARTS} keys and values"),
            ));
        }
        let (key, node) = match event {
            Event::MappingStart { style, .. } | Event::SequenceStart { style, .. } => {
                if open.len() >= MAX_DEPTH {
                    return Err(SyntaxError::too_deep(text, span.start));
                }
                let is_map = matches!(event, Event::MappingStart { .. });
                open.push(Open {
                    start: span.start,
                    flow: style == StructureStyle::Flow,
                    is_map,
                    children: vec![],
                });
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => match open.pop() {
                Some(finished) => (String::new(), close(text, finished, span.start)),
                None => continue,
            },
            Event::Scalar { value, style, .. } => {
                if matches!(
                    style,
                    ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. }
                ) {
                    span.end = text[..span.end].trim_end().len();
                    span.start = span.start.min(span.end);
                }
                (
                    value.into_owned(),
                    Node {
                        span,
                        shape: Shape::Leaf,
                    },
                )
            }
            Event::Alias { .. } => (
                String::new(),
                Node {
                    span,
                    shape: Shape::Alias,
                },
            ),
            _ => continue,
        };
        match open.last_mut() {
            Some(parent) => parent.children.push((key, node)),
            None => root = root.or(Some(node).filter(|node| !node.span.is_empty())),
        }
    }
    Ok(root)
}

fn close(
    text: &str,
    Open {
        start,
        flow,
        is_map,
        children,
    }: Open,
    closer: usize,
) -> Node {
    let bracketed = flow && text[closer..].starts_with(['}', ']']);
    let content_end = children.last().map_or(start, |(_, node)| node.span.end);
    if !is_map {
        return Node {
            span: start..if bracketed { closer + 1 } else { content_end },
            shape: Shape::Leaf,
        };
    }
    let mut members = Vec::with_capacity(children.len() / 2);
    let mut children = children.into_iter();
    while let (Some((key, key_node)), Some((_, mut value))) = (children.next(), children.next()) {
        if value.span.is_empty() {
            // The parser puts an absent value at the next token; ours belongs right after the colon.
            let at = after_colon(text, key_node.span.end);
            value.span = at..at;
        }
        members.push(Member {
            key,
            key_span: key_node.span,
            value,
        });
    }
    match members.last() {
        Some(last) if !flow => Node {
            span: start..last.value.span.end,
            shape: Shape::Block(members),
        },
        _ if bracketed => Node {
            span: start..closer + 1,
            shape: Shape::Braces(members),
        },
        _ => Node {
            span: start..content_end,
            shape: Shape::Leaf,
        },
    }
}

fn after_colon(text: &str, key_end: usize) -> usize {
    text[key_end..]
        .trim_start_matches([' ', '\t'])
        .strip_prefix(':')
        .map_or(key_end, |rest| text.len() - rest.len())
}

pub fn patch(out: &mut Splices, root: Option<&Node>, old: &Map, new: &Map) -> Result<()> {
    let text = out.text;
    let nested_indent = |member: &Member| match &member.value.shape {
        Shape::Block(children) => own_line_indent(text, children[0].key_span.start),
        _ => None,
    };
    match root {
        _ if old == new => {}
        Some(Node {
            shape: Shape::Block(members),
            ..
        }) => {
            patch_block(
                out,
                members,
                members.iter().find_map(nested_indent).unwrap_or("  "),
                (old, new),
            )?;
        }
        Some(
            node @ Node {
                shape: Shape::Braces(members),
                ..
            },
        ) if !members.is_empty() => {
            braces::patch(out, &Yaml, node, None, (old, new))?;
        }
        Some(nothing) => out.replace(nothing.span.clone(), &block(new.iter(), "", "  ")),
        None => out.append_lines(&block(new.iter(), "", "  ")),
    }
    Ok(())
}

fn patch_block(
    out: &mut Splices,
    members: &[Member],
    unit: &str,
    (old, new): (&Map, &Map),
) -> Result<()> {
    let text = out.text;
    let indent =
        " ".repeat(members[0].key_span.start - line_start(text, members[0].key_span.start));
    let difference = compare(members, old, new)?;
    for (member, fate) in members.iter().zip(&difference.fates) {
        match fate {
            Fate::Kept => {}
            Fate::Removed => out.delete_lines(member.key_span.start..member.value.span.end),
            Fate::Changed { old, new } => patch_member(out, member, &indent, unit, (old, new))?,
        }
    }
    if !difference.added.is_empty() {
        let last = &members[members.len() - 1];
        let lines = block(difference.added.into_iter(), &indent, unit);
        if !matches!(difference.fates.last(), Some(Fate::Removed)) && ends_open(text, last) {
            out.insert(
                line_start(text, last.key_span.start),
                &format!("{}\n", &lines[1..]),
            );
        } else {
            out.insert_lines(last.value.span.end, &lines);
        }
    }
    Ok(())
}

/// Whether a line put after the member could change a block scalar at its end, for which line breaks are content.
fn ends_open(text: &str, member: &Member) -> bool {
    let source = &text[member.key_span.end..member.value.span.end];
    let has = |marks: &[&str]| marks.iter().any(|mark| source.contains(mark));
    source.contains('\n')
        && (has(&[" |+", " >+"])
            || (has(&[" |", " >"]) && !text[member.value.span.end..].contains('\n')))
}

fn patch_member(
    out: &mut Splices,
    member: &Member,
    indent: &str,
    unit: &str,
    (old, new): (&Value, &Value),
) -> Result<()> {
    let value = after_colon(out.text, member.key_span.end)..member.value.span.end;
    match (&member.value.shape, old, new) {
        (Shape::Block(members), Value::Object(old), Value::Object(new)) => {
            if new.is_empty() {
                out.insert(value.start, " {}");
            }
            patch_block(out, members, unit, (old, new))?;
        }
        (Shape::Block(members), Value::Object(old), Value::Null) => {
            patch_block(out, members, unit, (old, &Map::new()))?
        }
        (Shape::Alias, Value::Object(_), _) => {
            bail!("`{}` is a YAML alias; write it out in full", member.key)
        }
        (Shape::Braces(members), _, Value::Object(_)) if !members.is_empty() => {
            braces::patch_value(out, &Yaml, &member.value, None, (old, new))?;
        }
        (_, _, Value::Object(map)) if !map.is_empty() => {
            out.delete(value.clone());
            out.insert_lines(
                value.end,
                &block(map.iter(), &format!("{indent}{unit}"), unit),
            );
        }
        _ => out.replace(value, &format!(" {}", Yaml.value(new, None))),
    }
    Ok(())
}

/// Block-style lines, each led by `\n`.
fn block<'a>(
    members: impl Iterator<Item = (impl AsRef<str>, &'a Value)>,
    indent: &str,
    unit: &str,
) -> String {
    let line = |(key, value): (_, &Value)| match value {
        Value::Object(map) if !map.is_empty() => {
            let children = block(map.iter(), &format!("{indent}{unit}"), unit);
            format!(
                "\n{indent}{}:{children}",
                string(AsRef::<str>::as_ref(&key))
            )
        }
        _ => format!(
            "\n{indent}{}",
            Yaml.member(AsRef::<str>::as_ref(&key), value, None)
        ),
    };
    members.map(line).collect()
}

/// Quotes all but simple words: YAML 1.1 readers take `no`, `1:30` and `2024-01-01` for other types.
fn string(text: &str) -> String {
    const KEYWORDS: [&str; 11] = [
        "y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf",
    ];
    let simple = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && !KEYWORDS
            .iter()
            .chain(&["infinity"])
            .any(|word| word.eq_ignore_ascii_case(text));
    if simple {
        return text.to_owned();
    }
    let mut quoted = String::new();
    for c in Value::from(text).to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                quoted += &format!("\\u{:04x}", c as u32);
            }
            _ => quoted.push(c),
        }
    }
    quoted
}

struct Yaml;

impl Spelling for Yaml {
    const LINE_COMMENT: &'static str = "#";

    fn value(&self, value: &Value, _: Option<&str>) -> String {
        match value {
            Value::String(text) => string(text),
            other => self.one_line(other, ""),
        }
    }

    fn member(&self, key: &str, value: &Value, _: Option<&str>) -> String {
        format!("{}: {}", string(key), self.value(value, None))
    }
}
