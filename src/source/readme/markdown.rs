//! Cutting a README into code and prose, each piece with the headings above it.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Block,
    Inline,
    Prose,
}

pub struct Snippet<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub offset: usize,
    /// In lower case, without the title.
    pub headings: &'a str,
    /// The end of the text just before.
    pub lead: &'a str,
}

/// A `<summary>` is a heading below all others.
const SUMMARY_LEVEL: usize = 7;
const MAX_CONTEXT_BYTES: usize = 160;

struct Scanner<'a> {
    visit: &'a mut dyn FnMut(&Snippet),
    outline: Vec<(usize, String)>,
    headings: String,
    lead: String,
    has_title: bool,
}

pub fn scan(text: &str, visit: &mut dyn FnMut(&Snippet)) {
    let mut scanner = Scanner {
        visit,
        outline: Vec::new(),
        headings: String::new(),
        lead: String::new(),
        has_title: false,
    };
    let (mut buffer, mut start, mut in_code, mut in_link) = (String::new(), 0, false, false);
    for (event, range) in Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter() {
        match event {
            Event::Start(Tag::CodeBlock(_) | Tag::Heading { .. } | Tag::HtmlBlock)
            | Event::End(TagEnd::Paragraph | TagEnd::Item | TagEnd::TableRow) => {
                scanner.prose(&buffer, start);
                buffer.clear();
                in_code = matches!(event, Event::Start(Tag::CodeBlock(_)));
            }
            Event::End(TagEnd::CodeBlock) => {
                scanner.emit(Kind::Block, &std::mem::take(&mut buffer), start);
                scanner.lead.clear();
                in_code = false;
            }
            Event::End(TagEnd::Heading(level)) => {
                scanner.heading(level as usize, &std::mem::take(&mut buffer))
            }
            Event::End(TagEnd::HtmlBlock) => scanner.html(&std::mem::take(&mut buffer), start),
            // A link's target is a page to read, unless it is also the link's text.
            Event::Start(Tag::Link { .. }) => in_link = true,
            Event::End(TagEnd::Link) => in_link = false,
            Event::Code(code) => {
                if !buffer.is_empty() {
                    scanner.lead = tail(&buffer).to_owned();
                }
                scanner.emit(Kind::Inline, &code, range.start);
                buffer.push(' ');
            }
            Event::Text(part) | Event::Html(part) | Event::InlineHtml(part) => {
                if buffer.is_empty() {
                    start = range.start;
                }
                buffer.push_str(&part);
                if in_link && !in_code {
                    buffer.push(' ');
                }
            }
            Event::SoftBreak | Event::HardBreak | Event::End(TagEnd::TableCell) => buffer.push(' '),
            _ => {}
        }
    }
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_CONTEXT_BYTES))..]
}

impl Scanner<'_> {
    fn emit(&mut self, kind: Kind, text: &str, offset: usize) {
        (self.visit)(&Snippet {
            kind,
            text,
            offset,
            headings: &self.headings,
            lead: &self.lead,
        });
    }

    fn prose(&mut self, text: &str, offset: usize) {
        if !text.trim().is_empty() {
            self.lead = tail(text).to_owned();
            if text.contains("://") {
                self.emit(Kind::Prose, text, offset);
            }
        }
    }

    fn heading(&mut self, level: usize, text: &str) {
        self.outline.retain(|(outer, _)| *outer < level);
        if std::mem::replace(&mut self.has_title, true) || level > 1 {
            self.outline.push((level, tail(text).to_lowercase()));
        }
        self.headings = self
            .outline
            .iter()
            .map(|(_, text)| text.as_str())
            .collect::<Vec<_>>()
            .join(" > ");
        self.lead.clear();
    }

    /// Raw HTML holds summaries, `<pre>` blocks, and fences that lack the blank line Markdown wants before them.
    fn html(&mut self, html: &str, offset: usize) {
        let mut rest = html;
        while let Some(at) = rest.find(['<', '`']) {
            let here = offset + html.len() - rest.len();
            let markers = [
                ("<summary", "</summary>"),
                ("<pre", "</pre>"),
                ("<code", "</code>"),
                ("```", "```"),
                ("<!--", "-->"),
            ];
            let Some((open, close)) = markers
                .into_iter()
                .find(|(open, _)| rest[at..].starts_with(open))
            else {
                if rest[at..].starts_with("</details") {
                    self.heading(SUMMARY_LEVEL, "");
                }
                rest = &rest[at + 1..];
                continue;
            };
            let body = &rest[at + open.len()..];
            let (body, after) = body.split_once(close).unwrap_or((body, ""));
            let inner = || plain_text(body.split_once('>').map_or(body, |(_, inner)| inner));
            match open {
                "<summary" => self.heading(SUMMARY_LEVEL, &inner()),
                "<pre" | "<code" => self.emit(Kind::Block, &inner(), here + at),
                "```" => self.emit(
                    Kind::Block,
                    body.split_once('\n').map_or(body, |(_, code)| code),
                    here + at,
                ),
                _ => {}
            }
            rest = after;
        }
    }
}

fn plain_text(html: &str) -> String {
    let tags = [
        "<code>",
        "</code>",
        "<b>",
        "</b>",
        "<strong>",
        "</strong>",
        "<br>",
    ];
    let html = html.trim_start();
    let html = html
        .strip_prefix("<code ")
        .and_then(|rest| rest.split_once('>'))
        .map_or(html, |(_, code)| code);
    let text = tags
        .iter()
        .fold(html.to_owned(), |text, tag| text.replace(tag, ""));
    [
        ("&quot;", "\""),
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&#39;", "'"),
        ("&nbsp;", " "),
        ("&amp;", "&"),
    ]
    .iter()
    .fold(text, |text, (entity, character)| {
        text.replace(entity, character)
    })
}
