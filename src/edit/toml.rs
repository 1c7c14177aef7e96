//! TOML. `toml_edit` finds the spans and spells new fragments; printing its document would respell the rest.

use anyhow::{Result, bail};
use serde_json::Value;
use toml_edit::{Item, Key, Table};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::braces::{self, Spelling};
use super::layout::{Member, Node, Shape};
use super::splice::{Splices, break_before, line_end, line_start};
use super::{MAX_DEPTH, MAX_PARTS, Map, SyntaxError};

/// Maps down to this depth get a `[header]`; deeper ones are written inline.
const HEADER_DEPTH: usize = 2;

pub fn parse(text: &str) -> Result<(Value, Table), SyntaxError> {
    check_limits(text)?;
    let document = toml_edit::Document::parse(text).map_err(|error| {
        SyntaxError::at(
            text,
            error.span().map_or(0, |span| span.start),
            error.message().replace('\n', "; "),
        )
    })?;
    let table = document.into_table();
    Ok((table_data(&table), table))
}

/// The parser recurses for each bracket and each dot of a key, and its own limit is switched off for
/// being lower than ours.
pub fn check_limits(text: &str) -> Result<(), SyntaxError> {
    // The depth just inside each open bracket.
    let mut open = vec![0];
    let mut depth = 0;
    for (count, token) in Source::new(text).lex().enumerate() {
        match token.kind() {
            TokenKind::Dot => depth += 1,
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                depth += 1;
                open.push(depth);
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket if open.len() > 1 => {
                open.pop();
            }
            TokenKind::Comma | TokenKind::Newline => depth = open[open.len() - 1],
            _ => {}
        }
        let offset = token.span().start();
        if depth > MAX_DEPTH {
            return Err(SyntaxError::too_deep(text, offset));
        }
        if count > MAX_PARTS {
            return Err(SyntaxError::at(
                text,
                offset,
                format!("it has more than {MAX_PARTS} words and signs"),
            ));
        }
    }
    Ok(())
}

fn table_data(table: &Table) -> Value {
    let item_data = |item: &Item| match item {
        Item::None => Value::Null,
        Item::Value(value) => value_data(value),
        Item::Table(table) => table_data(table),
        Item::ArrayOfTables(tables) => tables.iter().map(table_data).collect(),
    };
    table
        .iter()
        .map(|(key, item)| (key, item_data(item)))
        .collect()
}

fn value_data(value: &toml_edit::Value) -> Value {
    use toml_edit::Value as Toml;
    match value {
        Toml::String(text) => text.value().as_str().into(),
        Toml::Integer(number) => (*number.value()).into(),
        Toml::Float(number) => (*number.value()).into(),
        Toml::Boolean(flag) => (*flag.value()).into(),
        Toml::Datetime(moment) => moment.value().to_string().into(),
        Toml::Array(items) => items.iter().map(value_data).collect(),
        Toml::InlineTable(table) => table
            .iter()
            .map(|(key, value)| (key, value_data(value)))
            .collect(),
    }
}

/// Equal but for empty tables: one with no header of its own vanishes with its last child.
pub fn equivalent(found: &Map, wanted: &Map) -> bool {
    found.keys().all(|key| wanted.contains_key(key))
        && wanted
            .iter()
            .all(|(key, value)| match (found.get(key), value) {
                (Some(Value::Object(found)), Value::Object(wanted)) => equivalent(found, wanted),
                (None, Value::Object(wanted)) => equivalent(&Map::new(), wanted),
                (found, _) => found == Some(value),
            })
}

pub fn patch(out: &mut Splices, root: &Table, old: &Map, new: &Map) -> Result<()> {
    let mut tables = Vec::new();
    patch_table(out, &mut tables, root, &[], 0, (old, new))?;
    // A header captures every key below it, so new tables go in after all the new keys.
    for (after, text) in tables {
        match after {
            Some(at) => out.insert_lines(past_comments(out.text, at), &text),
            None => out.append_lines(&text),
        }
    }
    Ok(())
}

/// `path[..header_length]` names the enclosing `[header]`; the rest of `path` is a dotted key within it.
fn patch_table(
    out: &mut Splices,
    tables: &mut Vec<(Option<usize>, String)>,
    table: &Table,
    path: &[&str],
    header_length: usize,
    (old, new): (&Map, &Map),
) -> Result<()> {
    let (mut lines, mut sections) = (String::new(), String::new());
    for (_, item) in table.iter().filter(|(key, _)| !new.contains_key(*key)) {
        remove(out, item);
    }
    for (key, value) in new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value))
    {
        let inner = [path, &[key.as_str()]].concat();
        match (table.get(key), old.get(key), value) {
            (Some(Item::Value(written)), Some(old), _) => {
                braces::patch_value(out, &Toml, &node(written)?, None, (old, value))?;
            }
            (Some(Item::Table(child)), Some(Value::Object(old)), Value::Object(new)) => {
                let header_length = if child.is_dotted() {
                    header_length
                } else {
                    inner.len()
                };
                patch_table(out, tables, child, &inner, header_length, (old, new))?;
            }
            (written, ..) => {
                written.inspect(|item| remove(out, item));
                match value {
                    Value::Object(map) if inner.len() <= HEADER_DEPTH && !table.is_dotted() => {
                        section(&mut sections, &inner, map);
                    }
                    _ => {
                        lines += &format!(
                            "\n{} = {}",
                            dotted(&inner[header_length..]),
                            Toml.value(value, None)
                        )
                    }
                }
            }
        }
    }
    if !lines.is_empty() {
        match body_end(table).or(header(table).filter(|_| !path.is_empty())) {
            Some(at) => out.insert_lines(at, &lines),
            None if !path.is_empty() => {
                sections.insert_str(0, &format!("\n\n[{}]{lines}", dotted(path)))
            }
            None if out.text.is_empty() => out.insert(0, &lines),
            None => out.insert(0, &format!("{}\n", &lines[1..])),
        }
    }
    if !sections.is_empty() {
        tables.push((
            last_section_end(table).filter(|_| !path.is_empty()),
            sections,
        ));
    }
    Ok(())
}

fn section(out: &mut String, path: &[&str], map: &Map) {
    let is_section = |value: &Value| value.is_object() && path.len() < HEADER_DEPTH;
    if map.is_empty() || !map.values().all(is_section) {
        *out += &format!("\n\n[{}]", dotted(path));
    }
    for (key, value) in map.iter().filter(|(_, value)| !is_section(value)) {
        *out += &format!("\n{}", Toml.member(key, value, None));
    }
    for (key, value) in map {
        if let Some(child) = value.as_object().filter(|_| is_section(value)) {
            section(out, &[path, &[key.as_str()]].concat(), child);
        }
    }
}

fn dotted(path: &[&str]) -> String {
    path.iter()
        .map(|key| Key::new(*key).to_string())
        .collect::<Vec<_>>()
        .join(".")
}

/// One item can stand in many places: dotted keys and sub-tables need not be adjacent.
fn remove(out: &mut Splices, item: &Item) {
    let remove_table = |out: &mut Splices, table: &Table| {
        if let Some(start) = header(table) {
            let above = break_before(out.text, start);
            let blank_above = line_start(out.text, above) == above;
            out.delete_lines(
                if blank_above { above } else { start }..body_end(table).unwrap_or(start),
            );
        }
        table.iter().for_each(|(_, child)| remove(out, child));
    };
    match item {
        Item::None => {}
        Item::Value(value) => out.delete_lines(value.span().expect("a parsed value has a span")),
        Item::Table(table) => remove_table(out, table),
        Item::ArrayOfTables(tables) => tables.iter().for_each(|table| remove_table(out, table)),
    }
}

fn header(table: &Table) -> Option<usize> {
    table
        .span()
        .filter(|_| !table.is_implicit() && !table.is_dotted())
        .map(|span| span.start)
}

/// The end of the last `key = value` that belongs to the table.
fn body_end(table: &Table) -> Option<usize> {
    let end = |(_, item): (&str, &Item)| match item {
        Item::Value(value) => value.span().map(|span| span.end),
        Item::Table(child) if child.is_dotted() => body_end(child),
        _ => None,
    };
    table.iter().filter_map(end).max()
}

/// The end of the last `[section]` at or below the table.
fn last_section_end(table: &Table) -> Option<usize> {
    let below = table.iter().filter_map(|(_, item)| match item {
        Item::Table(child) => last_section_end(child),
        Item::ArrayOfTables(children) => children.iter().filter_map(last_section_end).max(),
        _ => None,
    });
    below
        .max()
        .max(header(table).map(|start| body_end(table).unwrap_or(start)))
}

/// Skips comment lines that close the section ending at `at`, but not those that introduce the next.
fn past_comments(text: &str, at: usize) -> usize {
    let start = line_end(text, at);
    let mut end = start;
    for line in text[start..].split_inclusive('\n').skip(1) {
        match line.trim().chars().next() {
            Some('#') => {
                end = line_end(
                    text,
                    text[end..].find('\n').map_or(end, |found| end + found + 1),
                )
            }
            Some(_) => return start,
            None => break,
        }
    }
    end
}

fn node(value: &toml_edit::Value) -> Result<Node> {
    let Some(span) = value.span() else {
        bail!("a dotted key inside an inline table cannot be edited")
    };
    let is_dotted = |value: &toml_edit::Value| {
        value
            .as_inline_table()
            .is_some_and(|table| table.is_dotted())
    };
    let Some(table) = value
        .as_inline_table()
        .filter(|table| !table.iter().any(|(_, value)| is_dotted(value)))
    else {
        return Ok(Node {
            span,
            shape: Shape::Leaf,
        });
    };
    let members = table.iter().map(|(key, value)| {
        let key_span = table
            .key(key)
            .and_then(Key::span)
            .expect("a parsed key has a span");
        Ok(Member {
            key: key.to_owned(),
            key_span,
            value: node(value)?,
        })
    });
    Ok(Node {
        span,
        shape: Shape::Braces(members.collect::<Result<_>>()?),
    })
}

struct Toml;

impl Spelling for Toml {
    const LINE_COMMENT: &'static str = "#";

    fn value(&self, value: &Value, _: Option<&str>) -> String {
        match value {
            // JSON's escapes are TOML's, and unlike `toml_edit` they never spread a string over lines.
            Value::String(_) => value.to_string().replace('\u{7f}', "\\u007f"),
            other => self.one_line(other, " "),
        }
    }

    fn member(&self, key: &str, value: &Value, _: Option<&str>) -> String {
        format!("{} = {}", Key::new(key), self.value(value, None))
    }
}
