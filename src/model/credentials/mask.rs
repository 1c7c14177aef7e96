//! Hiding secrets in output: those that we know, and whatever looks like one.

use std::collections::HashSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde_json::Value;

use super::names::{Hint, hint};
use super::{literals_in, secrets_in, shapes};
use crate::edit::escape_json;
use crate::model::launch::label_of_argument;
use crate::model::{Config, Launch, Slot, identity, template};

pub(super) const MASK: &str = "********";

/// A value this long is hidden even inside a longer word, since it cannot be there by chance.
const MIN_DISTINCTIVE_LENGTH: usize = 8;
/// A word of letters up to this length, such as `postgres`, is likely to be in other text too.
const MAX_COMMON_WORD_LENGTH: usize = 8;

/// The default one knows no value, and hides only what looks like a secret.
#[derive(Clone, Default)]
pub struct Mask {
    /// Each is hidden where it is a whole string.
    values: HashSet<String>,
    /// Finds those that are hidden inside other text too.
    finder: Option<AhoCorasick>,
}

/// The forms in which a program may print a value or its secret parts.
fn forms_of(value: &str) -> Vec<String> {
    let mut forms = vec![value.to_owned()];
    for part in literals_in(None, &template::escape(value)) {
        forms.push(
            percent_encoding::percent_decode_str(&part)
                .decode_utf8_lossy()
                .into_owned(),
        );
        forms.push(part);
    }
    // Output is often read a line at a time, so a key that spans lines is hidden line by line.
    forms.extend(value.lines().map(str::to_owned));
    for form in forms.clone() {
        forms.push(escape_json(&form));
    }
    forms
}

/// Whether the value could well stand in other text by chance.
fn is_common(value: &str) -> bool {
    let is_word = value.len() <= MAX_COMMON_WORD_LENGTH && value.chars().all(char::is_alphabetic);
    let is_small_number = value.len() <= 5 && value.chars().all(|c| c.is_ascii_digit());
    value.len() < 4 || is_word || is_small_number
}

impl Mask {
    pub fn new<'v>(known: impl IntoIterator<Item = &'v String>) -> Self {
        let mut values: HashSet<String> = known
            .into_iter()
            .flat_map(|value| forms_of(value))
            .collect();
        values.remove("");
        let patterns: Vec<&String> = values.iter().filter(|value| !is_common(value)).collect();
        let finder = (!patterns.is_empty()).then(|| {
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .build(patterns)
                .expect("the values are far smaller than the automaton's limits")
        });
        Self { values, finder }
    }

    /// Where the known values stand in `text`.
    fn known_ranges(&self, text: &str) -> Vec<Range<usize>> {
        if self.values.contains(text) {
            return std::iter::once(0..text.len()).collect();
        }
        let mut ranges = Vec::new();
        for found in self.finder.iter().flat_map(|finder| finder.find_iter(text)) {
            let is_inside_word = text[..found.start()].ends_with(char::is_alphanumeric)
                || text[found.end()..].starts_with(char::is_alphanumeric);
            if found.len() >= MIN_DISTINCTIVE_LENGTH || !is_inside_word {
                ranges.push(found.range());
            }
        }
        ranges
    }

    /// Hides the known values, and the other secrets that `hides` agrees to.
    fn apply(
        &self,
        slot: Slot,
        text: &str,
        plain: &[String],
        hides: impl Fn(&str) -> bool,
    ) -> String {
        let mut ranges = self.known_ranges(text);
        let found = secrets_in(slot, text, plain)
            .into_iter()
            .map(|found| found.range);
        ranges.extend(found.filter(|range| hides(&text[range.clone()])));
        ranges.sort_by_key(|range| range.start);
        let mut masked = String::new();
        let mut cursor = 0;
        for range in ranges {
            if range.start >= cursor {
                masked += &text[cursor..range.start];
                masked += MASK;
            }
            cursor = cursor.max(range.end);
        }
        masked + &text[cursor..]
    }

    pub fn text(&self, text: &str) -> String {
        self.apply(Slot::Arg(None), text, &[], |_| true)
    }

    pub fn launch(&self, config: &Config) -> Launch {
        let plain = &config.options.plain;
        config
            .launch
            .map_strings(|slot, text| self.apply(slot, text, plain, |_| true))
    }

    /// For a user who is deciding whether to trust the launch. Nothing is hidden that could be code,
    /// the package that is run or the host that is reached.
    pub fn launch_for_review(&self, config: &Config) -> Launch {
        let package = identity::package(&config.launch);
        let is_used_in_arguments = |name: &str| {
            config
                .launch
                .args()
                .iter()
                .any(|arg| *arg != name && arg.contains(name))
        };
        config.launch.map_strings(|slot, text| {
            let may_hide = |value: &str| match slot {
                Slot::Header(_) | Slot::Oauth(_) => true,
                // A script can run what a variable holds.
                Slot::Env(name) if is_used_in_arguments(name) => {
                    is_inert(value) && shapes::is_random(value)
                }
                Slot::Env(name) => {
                    is_inert(value) || hint(name) == Hint::Strong || shapes::is_private_key(value)
                }
                Slot::Arg(_) if package == Some(text) => text.contains("://") && is_inert(value),
                Slot::Arg(_) | Slot::Script | Slot::Url => is_inert(value),
                Slot::Command | Slot::EnvFile | Slot::Cwd => false,
            };
            self.apply(slot, text, &config.options.plain, may_hide)
        })
    }

    /// Masks data of any shape: a definition, or an entry in any agent's format.
    pub fn data(&self, value: &Value) -> Value {
        self.labelled_data(None, value, &[])
    }

    fn labelled_data(&self, label: Option<&str>, value: &Value, plain: &[String]) -> Value {
        match value {
            Value::String(text) => self.apply(Slot::Arg(label), text, plain, |_| true).into(),
            Value::Number(_) if label.is_some_and(|label| hint(label) == Hint::Strong) => {
                MASK.into()
            }
            Value::Array(items) => {
                let words: Vec<&str> = items
                    .iter()
                    .map(|item| item.as_str().unwrap_or_default())
                    .collect();
                let mut masked = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    masked.push(self.labelled_data(
                        label_of_argument(&words[..index]),
                        item,
                        plain,
                    ));
                }
                masked.into()
            }
            Value::Object(map) => {
                let own_plain: Option<Vec<String>> = map
                    .get("plain")
                    .and_then(|names| serde_json::from_value(names.clone()).ok());
                let plain = own_plain.as_deref().unwrap_or(plain);
                let mut masked = map.clone();
                // The values of Codex's `env_http_headers` are the names of variables.
                for (key, value) in masked
                    .iter_mut()
                    .filter(|(key, _)| *key != "env_http_headers")
                {
                    *value = self.labelled_data(Some(key), value, plain);
                }
                masked.into()
            }
            other => other.clone(),
        }
    }
}

/// Whether the value can be neither a piece of a program nor the end of a URL's host.
fn is_inert(value: &str) -> bool {
    !value.contains(|c: char| c.is_whitespace() || "`;|&()<>?#\\".contains(c))
}
