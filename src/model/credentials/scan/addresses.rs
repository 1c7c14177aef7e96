//! Credentials in URLs, and in the addresses that database drivers take.

use std::ops::Range;

use super::{Scanner, Span};
use crate::model::credentials::judge::{Verdict, judge};
use crate::model::credentials::names::{self, Hint};
use crate::model::credentials::shapes;

impl Scanner<'_> {
    /// Reads a URL from after its `://`, up to its query. Returns where that is.
    pub(super) fn url(&mut self, span: Span, start: usize) -> usize {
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
    pub(super) fn address_with_password(&mut self, span: Span, start: usize) -> Option<usize> {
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
