//! Replacing byte ranges of a text, and finding its lines.

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub struct Splices<'t> {
    pub text: &'t str,
    /// The line ending that new text gets: the file's first.
    newline: &'static str,
    edits: Vec<(Range<usize>, String)>,
}

impl<'t> Splices<'t> {
    pub fn new(text: &'t str) -> Self {
        let crlf = text.find('\n').is_some_and(|at| text[..at].ends_with('\r'));
        Self {
            text,
            newline: if crlf { "\r\n" } else { "\n" },
            edits: Vec::new(),
        }
    }

    /// `with` is written with `\n`, whatever the file uses.
    pub fn replace(&mut self, range: Range<usize>, with: &str) {
        self.edits.push((range, with.replace('\n', self.newline)));
    }

    /// Insertions at one place come out in the order they were made.
    pub fn insert(&mut self, at: usize, text: &str) {
        self.replace(at..at, text);
    }

    pub fn delete(&mut self, range: Range<usize>) {
        self.replace(range, "");
    }

    /// Adds `lines`, each led by `\n`, below the line that holds `at`. Taking the break before a line
    /// as part of it makes this the exact inverse of [`Self::delete_lines`], with or without a final newline.
    pub fn insert_lines(&mut self, at: usize, lines: &str) {
        self.insert(line_end(self.text, at), lines);
    }

    /// Adds `lines` below everything else.
    pub fn append_lines(&mut self, lines: &str) {
        self.insert_lines(self.text.trim_end().len(), lines);
    }

    pub fn delete_lines(&mut self, range: Range<usize>) {
        self.delete(break_before(self.text, range.start)..line_end(self.text, range.end));
    }

    pub fn apply(mut self, prefix: &str) -> String {
        self.edits
            .sort_by_key(|(range, _)| (range.start, range.end));
        let mut out = String::with_capacity(self.text.len() + 256);
        out.push_str(prefix);
        let mut cursor = 0;
        for (range, with) in &self.edits {
            out.push_str(&self.text[cursor..range.start.max(cursor)]);
            out.push_str(with);
            cursor = cursor.max(range.end);
        }
        out.push_str(&self.text[cursor..]);

        // The first line has no break before it, so edits there leave the next line's behind.
        if !self.text.starts_with(['\r', '\n']) {
            let breaks = out.len()
                - prefix.len()
                - out[prefix.len()..].trim_start_matches(['\r', '\n']).len();
            out.drain(prefix.len()..prefix.len() + breaks);
        }
        if self.text.is_empty() && out.len() > prefix.len() {
            out.push_str(self.newline);
        }
        out
    }
}

pub fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |found| found + 1)
}

/// Where the break that ends the line begins.
pub fn line_end(text: &str, at: usize) -> usize {
    match text[at..].find('\n') {
        Some(found) => at + found - usize::from(text[at..at + found].ends_with('\r')),
        None => text.len(),
    }
}

/// Where the break before the line begins.
pub fn break_before(text: &str, at: usize) -> usize {
    let before = &text[..line_start(text, at)];
    before
        .strip_suffix("\r\n")
        .or(before.strip_suffix('\n'))
        .unwrap_or(before)
        .len()
}

/// The indentation before `at`, if nothing else precedes it on its line.
pub fn own_line_indent(text: &str, at: usize) -> Option<&str> {
    let before = text[..at].trim_end_matches([' ', '\t']);
    (before.is_empty() || before.ends_with('\n')).then(|| &text[before.len()..at])
}

/// The one replacement that turns a text into another: small, however large the texts are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hunk {
    at: usize,
    length: usize,
    text: String,
}

impl Hunk {
    pub fn between(from: &str, to: &str) -> Self {
        const STRIDE: usize = 256;
        let (a, b) = (from.as_bytes(), to.as_bytes());
        let mut at = a
            .chunks_exact(STRIDE)
            .zip(b.chunks_exact(STRIDE))
            .take_while(|(x, y)| x == y)
            .count()
            * STRIDE;
        at += a[at..]
            .iter()
            .zip(&b[at..])
            .take_while(|(x, y)| x == y)
            .count();
        at = from.floor_char_boundary(at);

        let (a, b) = (&a[at..], &b[at..]);
        let mut tail = a
            .rchunks_exact(STRIDE)
            .zip(b.rchunks_exact(STRIDE))
            .take_while(|(x, y)| x == y)
            .count()
            * STRIDE;
        tail += a[..a.len() - tail]
            .iter()
            .rev()
            .zip(b[..b.len() - tail].iter().rev())
            .take_while(|(x, y)| x == y)
            .count();
        tail = from.len() - from.ceil_char_boundary(from.len() - tail);
        Self {
            at,
            length: a.len() - tail,
            text: to[at..to.len() - tail].to_owned(),
        }
    }

    pub fn apply(&self, from: &str) -> Option<String> {
        Some(
            [
                from.get(..self.at)?,
                &self.text,
                from.get(self.at + self.length..)?,
            ]
            .concat(),
        )
    }
}
