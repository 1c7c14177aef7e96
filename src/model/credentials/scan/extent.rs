//! Where a value ends, which depends on the syntax that it stands in.

use std::ops::Range;

use super::{PAIR_FLAGS, Scanner, Span, Tie, scheme_length};
use crate::model::credentials::names::Hint;

const SHELL_FLAGS: &[&str] = &["-c", "-lc", "-ic", "-lic", "-Command"];

impl Scanner<'_> {
    /// The value that starts at `start`, without its quotes, and where reading goes on after it.
    pub(super) fn extent(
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
            // The whole argument is this one pair.
            span.end
        } else if before.ends_with(['?', '&']) && !before.ends_with("&&") {
            // It is a parameter in the query of a URL.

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
}
