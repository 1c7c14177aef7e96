//! Taking a string apart into values: flags, shell words, URLs, connection strings, headers and JSON.
//!
//! The scanner reads from left to right. A value that is no secret as a whole is read again for the
//! values inside it, to a fixed depth, so the time is linear in the text.

mod addresses;
mod extent;

use std::ops::Range;

use super::judge::{Verdict, judge};
use super::names::{self, Hint};
use super::shapes;
use crate::model::template::{self, Piece};

/// Enough for a header in JSON in an argument in a shell line.
const MAX_DEPTH: usize = 5;
const AUTHORIZATION_SCHEMES: &[&str] = &["bearer", "basic", "token", "apikey"];
/// Flags whose value is one `NAME=VALUE` or `Name: value`, which may hold spaces.
const PAIR_FLAGS: &[&str] = &["-e", "--env", "-H", "--header", "--headers"];

/// A credential or a placeholder within a string.
pub struct Found {
    pub range: Range<usize>,
    /// The text in that range, without the escapes of a template.
    pub value: String,
    /// The name that it stands under, or else a word for its kind.
    pub label: String,
    pub verdict: Verdict,
}

/// `text` is a template, and `label` is the variable, header or flag that it is the value of.
pub fn scan(label: Option<&str>, text: &str) -> Vec<Found> {
    let mut scanner = Scanner {
        text,
        found: Vec::new(),
        depth: 0,
        password_flag: None,
    };
    let is_next_flag = text.starts_with("--") || text.len() == 2 && text.starts_with('-');
    let label = label.filter(|label| !(label.starts_with('-') && is_next_flag));
    scanner.value(label.unwrap_or_default(), 0..text.len());
    scanner.found
}

struct Scanner<'t> {
    text: &'t str,
    /// In the order of the text, and never overlapping.
    found: Vec<Found>,
    depth: usize,
    /// The short flag for a password of the program that a shell line has just named, until that is seen.
    password_flag: Option<&'static str>,
}

/// The stretch of text that is being read, and the name that all of it stands under.
#[derive(Clone, Copy)]
struct Span<'n> {
    start: usize,
    end: usize,
    label: &'n str,
}

/// How a name is tied to its value.
#[derive(Clone, Copy, PartialEq)]
enum Tie {
    Equals,
    Colon,
    /// A flag or an authorization scheme, and then a space.
    Space,
}

impl Scanner<'_> {
    fn note(&mut self, range: Range<usize>, label: &str, verdict: Verdict) {
        let label = if label.is_empty() { "token" } else { label }.to_owned();
        self.found.push(Found {
            value: template::plain(&self.text[range.clone()]),
            range,
            label,
            verdict,
        });
    }

    /// Where the first character from `start` on is for which `stops` holds, or else `end`.
    fn find(&self, start: usize, end: usize, stops: impl Fn(char) -> bool) -> usize {
        self.text[start..end]
            .find(stops)
            .map_or(end, |at| start + at)
    }

    fn value(&mut self, label: &str, range: Range<usize>) {
        self.value_as(names::hint(label), label, range);
    }

    /// Judges a value as a whole, and failing that looks inside it.
    fn value_as(&mut self, mut hint: Hint, label: &str, mut range: Range<usize>) {
        if let Some(length) = scheme_length(&self.text[range.clone()], hint) {
            range.start += length;
            hint = if hint == Hint::Strong {
                hint
            } else {
                Hint::Weak
            };
        }
        if hint != Hint::Strong
            && let Some(length) = user_length(label, &self.text[range.clone()])
        {
            range.start += length;
            hint = Hint::Strong;
        }
        let value = &self.text[range.clone()];
        let has_references = template::has_references(value);
        let verdict = if shapes::is_private_key(value) && !has_references {
            Verdict::Secret
        } else if has_references {
            Verdict::Plain
        } else {
            judge(hint, &template::plain(value))
        };
        if verdict != Verdict::Plain {
            return self.note(range, label, verdict);
        }
        let is_one_word = value.chars().all(shapes::is_token_character);
        if !is_one_word && self.depth < MAX_DEPTH {
            self.depth += 1;
            // Beside a reference, the rest of a credential is still part of it.
            let word_hint = match hint {
                Hint::Strong | Hint::Weak if has_references => Hint::Weak,
                Hint::Identifier => Hint::Identifier,
                _ => Hint::Neutral,
            };
            self.parts(
                Span {
                    start: range.start,
                    end: range.end,
                    label,
                },
                word_hint,
            );
            self.depth -= 1;
        }
    }

    /// Reads each part of a span. A word that stands under no name of its own is judged with `word_hint`.
    fn parts(&mut self, span: Span, word_hint: Hint) {
        let mut at = span.start;
        while let Some(first) = self.text[at..span.end].chars().next() {
            let begins_word = at == span.start || self.text[..at].ends_with(char::is_whitespace);
            if begins_word && let Some(end) = self.address_with_password(span, at) {
                at = end;
            } else if self.text[at..span.end].starts_with("${") {
                at = self.reference(span, at);
            } else if shapes::is_token_character(first) {
                at = self.word(span, at, word_hint);
            } else {
                at += first.len_utf8();
            }
        }
    }

    /// Reads `${NAME:-default}`, whose default may be a secret. Returns where it ends.
    fn reference(&mut self, span: Span, start: usize) -> usize {
        let close = self.find(start + 2, span.end, |c| c == '}' || c == '{');
        if !self.text[close..span.end].starts_with('}') {
            return start + 2;
        }
        let is_escaped = self.text[..start].ends_with('$');
        if let [
            Piece::Reference {
                name,
                default: Some(default),
            },
        ] = template::pieces(&self.text[start..=close])[..]
            && !is_escaped
        {
            let is_whole = start == span.start && close + 1 == span.end;
            let holds_secret = |label| {
                scan(Some(label), default)
                    .iter()
                    .any(|found| found.verdict == Verdict::Secret)
            };
            if holds_secret(name) || (is_whole && holds_secret(span.label)) {
                self.note(start..close + 1, name, Verdict::Secret);
            }
        }
        close + 1
    }

    /// Reads a word, with the URL or the value that it begins. Returns where that ends.
    fn word(&mut self, span: Span, start: usize, word_hint: Hint) -> usize {
        let end = self.find(start, span.end, |c| !shapes::is_token_character(c));
        if self.text[end..span.end].starts_with("://") {
            return self.url(span, end + "://".len());
        }
        if let Some(after) = self.short_password(span, start..end) {
            return after;
        }
        if let Some((tie, value_start)) = self.tie(span, start..end) {
            return self.named_value(span, start..end, tie, value_start);
        }
        let padded = self.find(end, span.end, |c| c != '=');
        // A version or a commit follows a package.
        let hint = if self.text[..start].ends_with(['@', '#']) {
            Hint::Identifier
        } else {
            word_hint
        };
        if judge(hint, &self.text[start..padded]) == Verdict::Secret {
            let label = if word_hint == Hint::Weak {
                span.label
            } else {
                ""
            };
            self.note(start..padded, label, Verdict::Secret);
        }
        padded
    }

    /// Reads the value that is tied to the word `name`. Returns where it ends.
    fn named_value(
        &mut self,
        span: Span,
        name: Range<usize>,
        tie: Tie,
        value_start: usize,
    ) -> usize {
        let word = &self.text[name.clone()];
        // What stands before a colon may also be a package, an image or a prefix such as `$env:`.
        let is_name = tie != Tie::Colon || self.is_key(span, name.clone());
        let hint = if is_name {
            names::hint(word)
        } else {
            hint_of_prefix(word)
        };
        if !is_name && hint == Hint::Neutral {
            return value_start;
        }
        let (value, after) = self.extent(span, name.start, tie, value_start);
        if word == "Bearer" {
            self.value_as(Hint::Weak, "", value);
        } else if !shapes::is_digest(&self.text[name.start..value.end]) {
            self.value_as(hint, if is_name { word } else { "" }, value);
        }
        after
    }

    /// Reads `-p PASSWORD` or `-pPASSWORD` after a program that takes one so. Returns where it ends.
    fn short_password(&mut self, span: Span, word: Range<usize>) -> Option<usize> {
        let text = &self.text[word.clone()];
        self.password_flag = names::password_flag(text).or(self.password_flag);
        let flag = self.password_flag.take_if(|flag| text.starts_with(*flag))?;
        let start = self.find(word.start + flag.len(), span.end, |c| c != ' ');
        if self.text[start..span.end].starts_with('-') {
            return None;
        }
        let (value, after) = self.extent(span, word.start, Tie::Space, start);
        self.value("password", value);
        Some(after)
    }

    /// Whether the word is a name that a value follows, and if so where that starts.
    fn tie(&self, span: Span, word: Range<usize>) -> Option<(Tie, usize)> {
        let name = &self.text[word.clone()];
        let after_quote = self.find(word.end, span.end, |c| !matches!(c, '\\' | '"' | '\''));
        let sign = self.find(after_quote, span.end, |c| c != ' ');
        let is_spaced = sign > after_quote;
        let skip_spaces = |from| self.find(from, span.end, |c| c != ' ');
        let rest = &self.text[sign..span.end];
        let (tie, start) = match rest.chars().next()? {
            // Base64 ends in equals signs.
            '=' if rest.starts_with("==") || shapes::is_random(name) => return None,
            '=' if is_spaced => (Tie::Equals, skip_spaces(sign + 1)),
            '=' => (Tie::Equals, sign + 1),
            ':' if !shapes::is_random(name) => (Tie::Colon, skip_spaces(sign + 1)),
            next if is_spaced && after_quote == word.end && next != '-' => {
                let takes_value = name.starts_with("--")
                    || PAIR_FLAGS.contains(&name)
                    || ["-u", "Bearer"].contains(&name);
                (takes_value.then_some(Tie::Space)?, sign)
            }
            _ => return None,
        };
        let opens_collection =
            tie == Tie::Colon && self.text[start..span.end].starts_with(['{', '[']);
        (!opens_collection).then_some((tie, start))
    }

    /// Whether the word before a colon is a key of JSON or YAML, or a header.
    fn is_key(&self, span: Span, word: Range<usize>) -> bool {
        let name = &self.text[word.clone()];
        let after = &self.text[word.end..span.end];
        let is_set_off =
            !after.starts_with(':') || after.starts_with(": ") || after.starts_with(":\"");
        let is_header = PAIR_FLAGS.contains(&span.label) || name.contains(char::is_uppercase);
        !name.contains('/') && (is_set_off || is_header)
    }
}

/// What a word before a colon says of what follows, when that may be a tag or a path.
fn hint_of_prefix(word: &str) -> Hint {
    match names::hint(word) {
        _ if word.contains('/') => Hint::Identifier,
        Hint::Strong => Hint::Weak,
        Hint::Identifier => Hint::Identifier,
        Hint::Weak | Hint::Neutral => Hint::Neutral,
    }
}

/// How long the `Bearer ` or the like is that the value begins with. In a phrase, only the spelling
/// that HTTP uses counts.
fn scheme_length(value: &str, hint: Hint) -> Option<usize> {
    let length = value
        .bytes()
        .take("apikey ".len())
        .position(|byte| byte == b' ')?;
    let scheme = &value[..length];
    let credential = value[length..].trim_start();
    let is_scheme = AUTHORIZATION_SCHEMES
        .iter()
        .any(|known| scheme.eq_ignore_ascii_case(known));
    let is_meant_so = hint == Hint::Strong
        || (scheme.starts_with(char::is_uppercase) && !credential.contains(' '));
    (is_scheme && is_meant_so).then_some(value.len() - credential.len())
}

/// How long the `admin:` is, if the value is a user's name and password in one, as in `--auth admin:hunter2`.
fn user_length(label: &str, value: &str) -> Option<usize> {
    let (user, password) = value.split_once([':', '/'])?;
    let is_pair = !user.is_empty()
        && user
            .chars()
            .all(|c| shapes::is_token_character(c) || c == '@')
        && !password.starts_with(['/', '\\']);
    // Docker's `--user` takes a user and a group.
    let is_curl_user = ["-u", "--user"].contains(&label)
        && !shapes::is_plain_words(password)
        && !password.contains('$');
    (is_pair && (names::is_for_login(label) || is_curl_user)).then_some(user.len() + 1)
}
