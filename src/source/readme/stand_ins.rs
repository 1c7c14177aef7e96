//! Telling a value that the reader is meant to replace from a real one.

use std::ops::Range;

use crate::model::template::{self, words};

pub const STAND_IN_WORDS: [&str; 14] = [
    "your",
    "yours",
    "insert",
    "replace",
    "placeholder",
    "changeme",
    "here",
    "fill",
    "example",
    "myorg",
    "mycompany",
    "todo",
    "dummy",
    "redacted",
];
const STAND_IN_MARKS: [&str; 13] = [
    "xxx",
    "***",
    "...",
    "…",
    "你的",
    "您的",
    "替换",
    "填写",
    "填入",
    "请输入",
    "your",
    "change-me",
    "change_me",
];
const STAND_IN_PATHS: [&str; 17] = [
    "path/to",
    "path-to",
    "path_to",
    "pathto",
    "/absolute",
    "absolute_path",
    "absolute path",
    "/full/path",
    "/abs/",
    "/users/",
    "/your",
    "/home/user",
    "/home/you",
    "/home/me",
    "/some/",
    "路径",
    "/path/",
];
/// Directories that a build makes, and that therefore belong to the script's path and not to the checkout's.
pub const BUILD_DIRS: [&str; 9] = [
    "dist", "build", "src", "bin", "out", "lib", "target", ".venv", "venv",
];

pub fn is_placeholder(text: &str) -> bool {
    let lower = text.to_lowercase();
    // `service.example.com` could be a real default of nothing, and `my-api-key` is nobody's key.
    let is_noun = |rest: &str| {
        [
            "-", "_", "db", "data", "user", "pass", "app", "proj", "token", "key", "host", "bucket",
        ]
        .iter()
        .any(|noun| rest.starts_with(noun))
    };
    let is_mine = lower.strip_prefix("my").is_some_and(is_noun);
    // Nobody's database is at the example's address.
    let is_database = [
        "postgres",
        "mysql",
        "mariadb",
        "mongodb",
        "mssql",
        "sqlserver",
    ]
    .iter()
    .any(|scheme| lower.starts_with(scheme))
        && lower.contains("://");
    is_mine
        || is_database
        || STAND_IN_MARKS.iter().any(|mark| lower.contains(mark))
        || words(text)
            .iter()
            .any(|word| STAND_IN_WORDS.contains(&word.as_str()))
        || !bracketed(text).is_empty()
}

pub fn is_stand_in_path(text: &str) -> bool {
    let lower = text.to_lowercase().replace('\\', "/");
    let has_drive = lower.as_bytes().get(1..3) == Some(b":/");
    (!lower.contains("://") || lower.contains(":///"))
        && (has_drive || STAND_IN_PATHS.iter().any(|mark| lower.contains(mark)))
}

/// Spans such as `<key>`, `{org}`, `{{token}}`, `[PORT]` and `${input:id}`, with the words inside.
pub fn bracketed(text: &str) -> Vec<(Range<usize>, &str)> {
    let mut spans: Vec<(Range<usize>, &str)> = Vec::new();
    for (at, open) in text.match_indices(['<', '{', '[']).take(64) {
        let closer = ['>', '}', ']']["<{[".find(open).unwrap_or_default()];
        let Some(length) = text[at..]
            .find(closer)
            .filter(|_| spans.last().is_none_or(|(span, _)| span.end <= at))
        else {
            continue;
        };
        let inside = text[at + 1..at + length].trim_start_matches('{');
        let end = text.len() - text[at + length..].trim_start_matches(closer).len();
        let after_dollar = open == "{" && text[..at].ends_with('$');
        let is_reference = after_dollar
            && template::references(&text[at - 1..])
                .next()
                .is_some_and(|(name, _)| inside.starts_with(name));
        // `pkg[extra]`, `[::1]` and embedded JSON are real.
        let is_extra = open == "[" && text[..at].ends_with(|c: char| c.is_ascii_alphanumeric());
        if !is_reference
            && !is_extra
            && !inside.contains(['"', '\''])
            && !inside.starts_with(':')
            && inside.contains(char::is_alphabetic)
        {
            spans.push((
                at - usize::from(after_dollar)..end,
                inside.strip_prefix("input:").unwrap_or(inside),
            ));
        }
    }
    spans
}
