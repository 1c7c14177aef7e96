//! JSON, JSONC and JSON5.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;

use anyhow::Result;
use foldhash::quality::FixedState;
use indexmap::IndexMap;
use jsonc_parser::common::Ranged;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions, ast, parse_to_ast};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::value::RawValue;

use super::braces::{self, Spelling};
use super::layout::{Member, Node, Shape};
use super::splice::{Splices, own_line_indent};
use super::{BOM, Format, MAX_DEPTH, MAX_PARTS, Map, SyntaxError};

const LARGE_BYTES: usize = 64 << 10;

fn options(comments: bool, trailing_commas: bool, json5: bool) -> ParseOptions {
    ParseOptions {
        allow_comments: comments,
        allow_trailing_commas: trailing_commas,
        allow_missing_commas: false,
        allow_loose_object_property_names: json5,
        allow_single_quoted_strings: json5,
        allow_hexadecimal_numbers: json5,
        allow_unary_plus_numbers: json5,
        allow_bare_decimal_point_numbers: json5,
        allow_non_finite_numbers: json5,
        allow_extended_string_escapes: json5,
    }
}

pub fn parse(
    text: &str,
    format: Format,
    focus: Option<&[String]>,
) -> Result<(Value, Option<Node>), SyntaxError> {
    let (rest, cuts) = focus
        .filter(|_| text.len() > LARGE_BYTES)
        .and_then(|focus| hollowed(text, focus))
        .unwrap_or((text.into(), Vec::new()));
    let source = Source { text, cuts };
    let rest = without_lone_surrogates(&rest);
    if has_too_many_values(&rest) {
        return Err(SyntaxError::at(
            text,
            0,
            format!("it has more than {MAX_PARTS} values"),
        ));
    }
    let parsed = parse_to_ast(
        &rest,
        &CollectOptions::default(),
        &options(true, true, format == Format::Json5),
    )
    .map_err(|error| {
        SyntaxError::at(
            text,
            source.offset(error.range().start),
            error.kind().to_string().to_lowercase(),
        )
    })?;
    match parsed.value {
        Some(root) => convert(&source, root, 0, focus).map(|(data, node)| (data, Some(node))),
        None => Ok((Value::Null, None)),
    }
}

/// Counts the commas and opening brackets outside strings. One of those comes before each value.
fn has_too_many_values(text: &str) -> bool {
    if text.len() <= MAX_PARTS {
        return false;
    }
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let mut count = 0;
    while count <= MAX_PARTS
        && let Ok(Some(token)) = scanner.scan()
    {
        if matches!(token, Token::Comma | Token::OpenBrace | Token::OpenBracket) {
            count += 1;
        }
    }
    count > MAX_PARTS
}

/// JavaScript writes half of an emoji that was cut in two as an escape that is no character. This
/// puts the escape of U+FFFD in its place, which is as long, so that every offset stays the same.
pub(super) fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    let unit_at = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut mended = Cow::Borrowed(text);
    let mut next = 0;
    for at in memchr::memchr_iter(b'\\', text.as_bytes()) {
        if at < next {
            continue;
        }
        next = at + 2;
        match (unit_at(at), unit_at(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => next = at + 12,
            (Some(0xd800..=0xdfff), _) => mended.to_mut().replace_range(at..at + 6, "\\ufffd"),
            _ => {}
        }
    }
    mended
}

/// Where text was cut out, as an offset in what is left, and how much has been cut by then.
type Cut = (usize, usize);

struct Source<'t> {
    text: &'t str,
    cuts: Vec<Cut>,
}

impl Source<'_> {
    fn offset(&self, parsed: usize) -> usize {
        parsed
            + self.cuts[..self.cuts.partition_point(|(at, _)| *at < parsed)]
                .last()
                .map_or(0, |(_, total)| *total)
    }

    fn span(&self, node: &impl Ranged) -> Range<usize> {
        self.offset(node.start())..self.offset(node.end())
    }
}

/// Strict JSON without the insides of the containers outside `focus`, so that no tree is built of them.
fn hollowed<'t>(text: &'t str, focus: &[String]) -> Option<(Cow<'t, str>, Vec<Cut>)> {
    let members: IndexMap<String, &RawValue> = serde_json::from_str(text).ok()?;
    let outside = members
        .iter()
        .filter(|(key, value)| !focus.contains(key) && value.get().starts_with(['{', '[']));
    let mut spans: Vec<_> = outside
        .map(|(_, value)| {
            (
                value.get().as_ptr().addr() - text.as_ptr().addr(),
                value.get().len(),
            )
        })
        .collect();
    spans.sort_unstable();
    let (mut rest, mut cuts, mut cursor) = (String::new(), Vec::new(), 0);
    for (start, length) in spans {
        rest += &text[cursor..=start];
        cursor = start + length - 1;
        cuts.push((rest.len(), cursor - rest.len()));
    }
    Some(((rest + &text[cursor..]).into(), cuts))
}

fn convert(
    source: &Source,
    value: ast::Value,
    depth: usize,
    focus: Option<&[String]>,
) -> Result<(Value, Node), SyntaxError> {
    let (text, span) = (source.text, source.span(&value));
    if depth > MAX_DEPTH {
        return Err(SyntaxError::too_deep(text, span.start));
    }
    let mut shape = Shape::Leaf;
    let data = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(flag) => flag.value.into(),
        ast::Value::StringLit(string) => string.value.into_owned().into(),
        ast::Value::NumberLit(number) => number
            .value
            .parse()
            .map_or_else(|_| number.value.into(), Value::Number),
        ast::Value::Array(array) => {
            let has_maps = depth == 1
                && array
                    .elements
                    .iter()
                    .all(|item| matches!(item, ast::Value::Object(_)));
            let mut items = Vec::with_capacity(array.elements.len());
            let mut members = Vec::new();
            for item in array.elements {
                let (data, value) = convert(source, item, depth + 1, None)?;
                items.push(data);
                if has_maps {
                    members.push(Member {
                        key: String::new(),
                        key_span: value.span.clone(),
                        value,
                    });
                }
            }
            if has_maps {
                shape = Shape::Items(members);
            }
            Value::Array(items)
        }
        ast::Value::Object(object) => {
            let (mut map, mut members) = (Map::new(), Vec::with_capacity(object.properties.len()));
            for ast::ObjectProp { name, value, .. } in object.properties {
                let (key_span, key) = (source.span(&name), name.into_string());
                let is_container = matches!(value, ast::Value::Object(_) | ast::Value::Array(_));
                let (data, value) =
                    if is_container && focus.is_some_and(|keys| !keys.contains(&key)) {
                        let span = source.span(&value);
                        (
                            FixedState::default()
                                .hash_one(&text[span.clone()])
                                .to_string()
                                .into(),
                            Node {
                                span,
                                shape: Shape::Leaf,
                            },
                        )
                    } else {
                        convert(source, value, depth + 1, None)?
                    };
                map.insert(key.clone(), data);
                members.push(Member {
                    key,
                    key_span,
                    value,
                });
            }
            shape = Shape::Braces(members);
            Value::Object(map)
        }
    };
    Ok((data, Node { span, shape }))
}

pub fn patch(out: &mut Splices, root: Option<&Node>, old: &Map, new: &Map) -> Result<()> {
    let text = out.text;
    let first_indent = match root.map(|node| &node.shape) {
        Some(Shape::Braces(members)) => members
            .first()
            .and_then(|m| own_line_indent(text, m.key_span.start)),
        _ => None,
    };
    let spelling = Json {
        unit: first_indent.filter(|unit| !unit.is_empty()).unwrap_or("  "),
    };
    let whole = || spelling.value(&Value::Object(new.clone()), Some(""));
    match root {
        _ if old == new => {}
        Some(
            node @ Node {
                shape: Shape::Braces(_),
                ..
            },
        ) => braces::patch(out, &spelling, node, Some(""), (old, new))?,
        Some(null) => out.replace(null.span.clone(), &whole()),
        None => out.append_lines(&format!("\n{}", whole())),
    }
    Ok(())
}

struct Json<'t> {
    unit: &'t str,
}

impl Spelling for Json<'_> {
    const LINE_COMMENT: &'static str = "//";

    fn value(&self, value: &Value, indent: Option<&str>) -> String {
        let Some(indent) = indent else {
            return self.one_line(value, "");
        };
        let mut bytes = Vec::new();
        let formatter = PrettyFormatter::with_indent(self.unit.as_bytes());
        value
            .serialize(&mut Serializer::with_formatter(&mut bytes, formatter))
            .expect("memory is writable");
        String::from_utf8_lossy(&bytes).replace('\n', &format!("\n{indent}"))
    }

    fn member(&self, key: &str, value: &Value, indent: Option<&str>) -> String {
        format!("{}: {}", Value::from(key), self.value(value, indent))
    }

    fn deeper(&self, outer: &str) -> Option<String> {
        Some(format!("{outer}{}", self.unit))
    }
}

/// Something that we read in a JSON file and a stricter reader does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leniency {
    Bom,
    Comments,
    TrailingCommas,
}

impl Leniency {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Bom => "a byte order mark",
            Self::Comments => "comments",
            Self::TrailingCommas => "a trailing comma",
        }
    }
}

/// Which leniencies `text`, a JSON file known to parse, relies on.
pub fn leniencies(text: &str) -> Vec<Leniency> {
    let body = text.trim_start_matches(BOM);
    let strict = serde_json::from_str::<serde::de::IgnoredAny>(body).is_ok();
    let fails = |options| {
        !strict
            && parse_to_ast(
                &without_lone_surrogates(body),
                &CollectOptions::default(),
                &options,
            )
            .is_err()
    };
    [
        (Leniency::Bom, body.len() < text.len()),
        (Leniency::Comments, fails(options(false, true, false))),
        (Leniency::TrailingCommas, fails(options(true, false, false))),
    ]
    .into_iter()
    .filter_map(|(leniency, used)| used.then_some(leniency))
    .collect()
}
