//! Taking a string apart into values: flags, shell words, URLs, connection strings, headers and JSON.
//!
//! The scanner reads from left to right. A value that is no secret as a whole is read again for the
//! values inside it, to a fixed depth, so the time is linear in the text.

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
const SHELL_FLAGS: &[&str] = &["-c", "-lc", "-ic", "-lic", "-Command"];

/// A credential or a placeholder within a string.
pub struct Found {
    pub range: Range<usize>,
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

impl<'t> Scanner<'t> {
    fn note(&mut self, range: Range<usize>, label: &str, verdict: Verdict) {
        let label = if label.is_empty() { "token" } else { label }.to_owned();
        self.found.push(Found {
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
        let has_references = template::references(value).next().is_some();
        let verdict = if value.contains("PRIVATE KEY-----") && !has_references && self.depth == 0 {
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

    /// The value that starts at `start`, without its quotes, and where reading goes on after it.
    fn extent(
        &self,
        span: Span,
        name_start: usize,
        tie: Tie,
        start: usize,
    ) -> (Range<usize>, usize) {
        if let Some(quoted) = self.quoted(span, start) {
            return quoted;
        }
        let before = &self.text[span.start..name_start];
        let rest = &self.text[start..span.end];
        let is_shell = SHELL_FLAGS.contains(&span.label);
        let is_flag = self.text[name_start..].starts_with('-');
        let is_lone_pair = PAIR_FLAGS.contains(&span.label) && tie != Tie::Space;
        let is_lone_flag = is_flag && tie == Tie::Equals && !is_shell;
        let end = if before.is_empty() && (is_lone_pair || (is_lone_flag && !rest.contains(" -"))) {
            span.end
        } else if before.ends_with(['?', '&']) && !before.ends_with("&&") {
            self.find(start, span.end, |c| {
                c.is_whitespace() || "&#\"'\\".contains(c)
            })
        } else if before.trim_end().ends_with(';')
            && tie == Tie::Equals
            && !is_shell
            && !self.text[name_start..start].contains('_')
        {
            return self.connection_value(span, start);
        } else {
            let after_scheme = start + scheme_length(rest, Hint::Strong).unwrap_or(0);
            self.end_of_word(span, after_scheme, is_shell)
        };
        (start..end, end)
    }

    /// A quote may be escaped with backslashes, as in JSON within JSON.
    fn quoted(&self, span: Span, start: usize) -> Option<(Range<usize>, usize)> {
        let quote = self.find(start, span.end, |c| c != '\\');
        if !self.text[quote..span.end].starts_with(['"', '\'']) {
            return None;
        }
        let opening = &self.text[start..=quote];
        let inside = quote + 1;
        let mut closings = self.text[inside..span.end]
            .match_indices(opening)
            .map(|(at, _)| inside + at);
        Some(
            match closings.find(|at| opening == "'" || !self.text[inside..*at].ends_with('\\')) {
                Some(close) => (inside..close, close + opening.len()),
                None => (inside..span.end, span.end),
            },
        )
    }

    /// In `Server=a;Password=b c;` a value may hold spaces, if a semicolon closes it. In ODBC's braces it
    /// may hold a semicolon too.
    fn connection_value(&self, span: Span, start: usize) -> (Range<usize>, usize) {
        if self.text[start..span.end].starts_with('{') {
            let close = self.find(start, span.end, |c| c == '}');
            return (start + 1..close, close);
        }
        let mut end = self.find(start, span.end, |c| matches!(c, ';' | '\n' | '"'));
        if !self.text[end..span.end].starts_with(';') {
            end = self.find(start, end, char::is_whitespace);
        }
        (start..end, end)
    }

    /// Punctuation ends a value in a shell line, and elsewhere only if another pair follows.
    fn end_of_word(&self, span: Span, start: usize, is_shell: bool) -> usize {
        let mut from = start;
        loop {
            let end = self.find(from, span.end, |c| {
                c.is_whitespace() || "\"';&,|".contains(c)
            });
            let Some(after) = self.text[end..span.end].strip_prefix([';', '&', ',', '|']) else {
                return end;
            };
            let after_name =
                after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_-.".contains(c));
            let goes_on = !after.is_empty()
                && !after.starts_with([' ', '&', '|', '"', '\''])
                && !after_name.starts_with(['=', ':'])
                && (!is_shell || self.text[end..].starts_with(','));
            if !goes_on {
                return end;
            }
            from = end + 1;
        }
    }

    /// Reads a URL from after its `://`, up to its query. Returns where that is.
    fn url(&mut self, span: Span, start: usize) -> usize {
        let ends_url = |c: char| c.is_whitespace() || "\"'\\".contains(c);
        let host = self.user_information(span, start, ends_url);
        let path = self.find(host, span.end, |c| ends_url(c) || "/?#;,".contains(c));
        let end = self.find(path, span.end, |c| ends_url(c) || "?#;,".contains(c));
        if !shapes::has_file_extension(&self.text[path..end]) {
            self.url_path(span, host, path..end);
        }
        end
    }

    /// Reads `user:password@`, and returns where the host starts. People do not escape their passwords.
    fn user_information(
        &mut self,
        span: Span,
        start: usize,
        ends_url: impl Fn(char) -> bool,
    ) -> usize {
        let user_end = self.find(start, span.end, |c| ends_url(c) || ":@/?#;[".contains(c));
        let user = start..user_end;
        let mut password = None;
        let mut host = user_end + 1;
        match self.text[user_end..span.end].chars().next() {
            Some('@') if !self.has_colon_before_path(span, user_end) => {}
            Some(':' | '@') => {
                let colon = self.find(user_end, span.end, |c| c == ':');
                let Some(at_sign) = self.end_of_password(span, colon + 1, ends_url) else {
                    return start;
                };
                password = Some(colon + 1..at_sign);
                host = at_sign + 1;
            }
            _ => return start,
        }
        if shapes::is_random(&self.text[user.clone()]) && !self.text[user.clone()].contains('$') {
            self.note(user, "token", Verdict::Secret);
        }
        if let Some(password) = password {
            self.value("password", password);
        }
        host
    }

    /// Tells `user@domain:password@host` from `user@host:port`.
    fn has_colon_before_path(&self, span: Span, start: usize) -> bool {
        let end = self.find(start, span.end, |c| c.is_whitespace() || c == '/');
        self.text[start..end]
            .split_once(':')
            .is_some_and(|(_, rest)| rest.contains('@'))
    }

    /// Where the `@` after a password is. Returns `None` if what follows the colon is a port.
    fn end_of_password(
        &self,
        span: Span,
        start: usize,
        ends_url: impl Fn(char) -> bool,
    ) -> Option<usize> {
        const MAX_PASSWORD_BYTES: usize = 4096;
        let limit = self
            .text
            .floor_char_boundary(span.end.min(start + MAX_PASSWORD_BYTES));
        let rest = &self.text[start..self.find(start, limit, ends_url)];
        let after_port = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let has_port = after_port.len() < rest.len() || rest.starts_with("${");
        let first = rest.find('@')?;
        if has_port
            && rest[..first].contains(['/', '?', ';'])
            && after_port.starts_with(['/', '?', ';', ',', '$'])
        {
            return None;
        }
        let authority_end = rest[first..]
            .find(['/', '?'])
            .map_or(rest.len(), |at| first + at);
        rest[..authority_end].rfind('@').map(|at| start + at)
    }

    /// Some services put the key in the path. Each segment stands under the name of the one before.
    fn url_path(&mut self, span: Span, host: usize, path: Range<usize>) {
        let address = &self.text[host..path.end];
        let is_capability =
            address.contains("mcp") || address.contains("hook") || address.ends_with("/sse");
        let mut previous = "";
        let mut start = path.start;
        for segment in self.text[path].split('/') {
            let hint = match names::hint(previous) {
                Hint::Strong | Hint::Weak if !shapes::is_random(previous) => Hint::Weak,
                Hint::Identifier => Hint::Identifier,
                _ if names::hint(span.label) == Hint::Identifier => Hint::Identifier,
                _ if is_capability && shapes::is_uuid(segment) => Hint::Weak,
                _ => Hint::Neutral,
            };
            if !segment.contains('$') && judge(hint, segment) == Verdict::Secret {
                self.note(start..start + segment.len(), "token", Verdict::Secret);
            }
            start += segment.len() + 1;
            previous = segment;
        }
    }

    /// Reads `user:password@tcp(host)` or `user/password@host:1521`, as database drivers have them.
    /// Returns where the password ends, if the word is such an address.
    fn address_with_password(&mut self, span: Span, start: usize) -> Option<usize> {
        let word = &self.text[start..self.find(start, span.end, char::is_whitespace)];
        let (login, address) = word.rsplit_once('@')?;
        let driver = if login.starts_with("jdbc:") {
            login.split('/').next()?.rfind(':')? + 1
        } else {
            0
        };
        let user_length = login[driver..].find([':', '/'])?;
        let is_user = login[driver..][..user_length]
            .chars()
            .all(shapes::is_token_character)
            && user_length > 0;
        let has_port = address.split_once(':').is_some_and(|(host, port)| {
            let digits = port.split('/').next().unwrap_or(port);
            !host.starts_with("sha") && digits.parse::<u16>().is_ok()
        });
        let is_address = has_port
            || ["tcp(", "unix(", "(", "/"]
                .iter()
                .any(|form| address.starts_with(form))
            || names::is_for_connection(span.label);
        if !is_user || !is_address || login.contains("://") {
            return None;
        }
        let end = start + login.len();
        self.value("password", start + driver + user_length + 1..end);
        Some(end)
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
