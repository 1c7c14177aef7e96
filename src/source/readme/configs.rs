//! Config blocks as READMEs write them: fragments of JSON, TOML or YAML that often do not parse.

use serde_json::Value;

use super::{Candidate, Form};
use crate::agent;
use crate::edit::{Document, Format, MAX_DEPTH, Map};
use crate::model::template::variable_name;
use crate::model::{Config, Launch};
use crate::model::{Input, template};

pub fn read(block: &str) -> Vec<Candidate> {
    if !["command", "url", "Url", "cmd", "uri"]
        .iter()
        .any(|key| block.contains(key))
    {
        return Vec::new();
    }
    let first = block
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with(['#', '/', '`', '~']))
        .unwrap_or_default();
    let parse = |format| {
        Document::parse(block, format)
            .ok()
            .map(|document| Value::Object(document.into_data()))
    };
    let data = if first.starts_with(['{', '"', '“']) || first == "[" {
        Some(loose_json(block))
    } else if first.starts_with('[') || first.contains(" = ") {
        parse(Format::Toml)
    } else if first
        .split_once(':')
        .is_some_and(|(key, _)| !key.trim_start_matches("- ").contains([' ', '/']))
    {
        parse(Format::Yaml).or_else(|| block.contains('{').then(|| loose_json(block)))
    } else {
        block
            .contains("\"mcpServers\"")
            .then(|| loose_json(&block[block.find('{').unwrap_or_default()..]))
    };
    data.map_or_else(Vec::new, |data| in_data(&data, Form::Config))
}

/// Every entry anywhere in `data`.
pub fn in_data(data: &Value, form: Form) -> Vec<Candidate> {
    let (mut found, mut inputs) = (Vec::new(), Vec::new());
    walk(data, None, false, &mut found, &mut inputs);
    found
        .into_iter()
        .map(|candidate| Candidate {
            inputs: inputs.clone(),
            form,
            ..candidate
        })
        .collect()
}

fn walk(
    value: &Value,
    key: Option<&str>,
    among_servers: bool,
    found: &mut Vec<Candidate>,
    inputs: &mut Vec<Input>,
) {
    let holds_servers = key.is_some_and(|key| {
        key == "mcp" || key == "extensions" || key.to_lowercase().ends_with("servers")
    });
    match value {
        Value::Array(items) if key == Some("inputs") => {
            inputs.extend(items.iter().filter_map(editor_input).take(MAX_INPUTS))
        }
        Value::Array(items) => items
            .iter()
            .for_each(|item| walk(item, None, holds_servers, found, inputs)),
        Value::Object(map) => match agent::decode(map, None) {
            Ok(Config { launch, .. }) => {
                // Examples of tool calls have a `url` or a `command` too.
                let typed = ["type", "transport"]
                    .iter()
                    .any(|key| map.get(*key).is_some_and(Value::is_string));
                let is_call = key.is_some_and(|key| {
                    [
                        "arguments",
                        "params",
                        "parameters",
                        "input",
                        "hooks",
                        "healthcheck",
                    ]
                    .contains(&key)
                });
                let is_launch = match &launch {
                    Launch::Remote(remote) => remote.url.contains("mcp"),
                    Launch::Local(local) => map.contains_key("args") || !local.args.is_empty(),
                };
                if among_servers
                    || (!is_call
                        && !map.contains_key("image")
                        && (is_launch || typed && !launch.is_remote()))
                {
                    let name = key
                        .filter(|_| !holds_servers)
                        .or(map.get("name").and_then(Value::as_str));
                    found.push(Candidate::new(name, launch, Form::Config));
                }
            }
            Err(_) => map
                .iter()
                .for_each(|(key, value)| walk(value, Some(key), holds_servers, found, inputs)),
        },
        _ => {}
    }
}

const MAX_INPUTS: usize = 32;

/// One of VS Code's `inputs`.
fn editor_input(item: &Value) -> Option<Input> {
    let text = |key: &str| {
        item.get(key)?
            .as_str()
            .filter(|text| !text.is_empty())
            .map(str::to_owned)
    };
    Some(Input {
        name: variable_name(&text("id")?),
        required: !text("description").is_some_and(|text| text.to_lowercase().contains("optional")),
        secret: item.get("password") == Some(&Value::Bool(true)),
        default: text("default").filter(|default| !super::stand_ins::is_placeholder(default)),
        description: text("description"),
        ..Input::default()
    })
}

/// Reads what the author meant: it takes comments, ellipses, curly quotes, bare placeholders, missing or
/// extra commas and braces, and Windows paths with single backslashes. It gives a list of what it found.
pub fn loose_json(text: &str) -> Value {
    let mut reader = Reader { rest: text };
    let (mut documents, mut loose) = (Vec::new(), Map::new());
    while let Some(next) = reader.peek() {
        match next {
            '{' | '[' => documents.push(reader.value(0)),
            '}' | ']' | ':' => reader.skip(1),
            _ => reader.member(&mut loose, 0),
        }
    }
    documents.push(loose.into());
    documents.into()
}

struct Reader<'a> {
    rest: &'a str,
}

impl Reader<'_> {
    fn skip(&mut self, bytes: usize) {
        self.rest = &self.rest[bytes..];
    }

    /// The next character that matters.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.rest = self
                .rest
                .trim_start_matches(|c: char| c.is_whitespace() || ",，…".contains(c));
            let after = |end: &str| {
                self.rest
                    .find(end)
                    .map_or(self.rest.len(), |at| at + end.len())
            };
            if ["//", "#", "```"]
                .iter()
                .any(|lead| self.rest.starts_with(lead))
            {
                self.skip(after("\n"));
            } else if self.rest.starts_with("/*") {
                self.skip(after("*/"));
            } else if self.rest.starts_with("...") {
                self.skip(3);
            } else {
                return self.rest.chars().next();
            }
        }
    }

    fn member(&mut self, map: &mut Map, depth: usize) {
        let key = self
            .string()
            .unwrap_or_else(|| self.bare(&[':', ',', '\n', '{', '}', '[', ']', '"']));
        if self.peek() == Some(':') {
            self.skip(1);
            let value = self.value(depth + 1);
            // Two examples in one block often reuse a key.
            let key = if map.contains_key(&key) && value.is_object() {
                format!("{key} {}", map.len())
            } else {
                key
            };
            map.entry(key).or_insert(value);
        }
    }

    fn value(&mut self, depth: usize) -> Value {
        let is_placeholder = |rest: &str| {
            rest.starts_with("{{")
                || rest[1..]
                    .split(['}', ':', '"', '\n'])
                    .next()
                    .is_some_and(|word| {
                        template::is_identifier(word) && rest[1 + word.len()..].starts_with('}')
                    })
        };
        match self.peek() {
            _ if depth > MAX_DEPTH => {
                self.rest = "";
                Value::Null
            }
            None | Some('}' | ']') => Value::Null,
            Some('{') if !is_placeholder(self.rest) => {
                self.skip(1);
                let mut map = Map::new();
                while let Some(next) = self.peek() {
                    match next {
                        '}' | ']' => break,
                        '{' | '[' => drop(self.value(depth + 1)),
                        _ => self.member(&mut map, depth),
                    }
                }
                self.skip(self.rest.len().min(1));
                map.into()
            }
            Some('[') => {
                self.skip(1);
                let mut items = Vec::new();
                while self.peek().is_some_and(|next| !"]}".contains(next)) {
                    items.push(self.value(depth + 1));
                }
                self.skip(usize::from(self.rest.starts_with(']')));
                items.into()
            }
            Some(first) => self.string().map(Value::from).unwrap_or_else(|| {
                let word = self.bare(if "${".contains(first) {
                    &[',', '\n', ']']
                } else {
                    &[',', '\n', '}', ']']
                });
                let word = word.split(" //").next().unwrap_or(&word).trim();
                serde_json::from_str(word)
                    .ok()
                    .filter(|value: &Value| !value.is_object())
                    .unwrap_or_else(|| word.into())
            }),
        }
    }

    /// Always takes at least one character, so that reading ends.
    fn bare(&mut self, ends: &[char]) -> String {
        let first = self.rest.chars().next().map_or(0, char::len_utf8);
        let length = self.rest[first..]
            .find(ends)
            .map_or(self.rest.len(), |at| first + at);
        let word = self.rest[..length].trim().to_owned();
        self.skip(length);
        word
    }

    fn string(&mut self) -> Option<String> {
        let mut chars = self.rest.char_indices().peekable();
        let closers = match chars.next()?.1 {
            '"' => "\"”",
            '“' | '”' => "\"”“",
            '\'' => "'",
            _ => return None,
        };
        let (mut text, mut end) = (String::new(), self.rest.len());
        while let Some((at, c)) = chars.next() {
            if closers.contains(c) || c == '\n' {
                end = at + c.len_utf8();
                break;
            }
            text.push(if c == '\\' {
                chars
                    .next_if(|(_, next)| "\"\\/'".contains(*next))
                    .map_or(c, |(_, next)| next)
            } else {
                c
            });
        }
        self.skip(end);
        Some(text)
    }
}
