//! The `instructions` that a model reads first: a short map of the servers, and what each says itself.

use super::{Gateway, Upstream};
use crate::mcp::message::Fields;
use crate::mcp::peer::Kind;

/// It costs every conversation context, and agents cut it at about this length.
const MAX_BYTES: usize = 2000;
const MAX_PURPOSE_CHARS: usize = 110;
const SAMPLE_TOOLS: usize = 4;
/// Less than this of a server's instructions is not worth its heading.
const MIN_EXCERPT_BYTES: usize = 80;
const CUT_MARK: &str = " [...]";
const WHERE_THE_REST_IS: &str =
    "The tool `catalog`, given a server, returns its instructions in full.";

/// The first sentence of a text, on one line.
pub fn first_sentence(text: &str, max_chars: usize) -> String {
    let line = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#'))
        .unwrap_or_default();
    console::truncate_str(
        line.split_inclusive(". ").next().unwrap_or(line).trim(),
        max_chars,
        "...",
    )
    .into_owned()
}

impl Upstream {
    /// From the definition, else from the server's own words, else by a few of its tools.
    pub fn purpose(&self) -> String {
        let catalog = self.catalog().unwrap_or_default();
        let stated = self
            .mount
            .definition
            .description
            .as_deref()
            .or(catalog.greeting.info["description"].as_str())
            .or(catalog.greeting.instructions.as_deref());
        let sample = || {
            let names = catalog
                .items(Kind::Tools)
                .filter_map(|tool| Some(Fields::parse(tool)?.text("name")?.into_owned()));
            names
                .filter(|name| self.mount.shows(name))
                .take(SAMPLE_TOOLS)
                .collect::<Vec<_>>()
                .join(", ")
        };
        first_sentence(
            &stated.map_or_else(sample, str::to_owned),
            MAX_PURPOSE_CHARS,
        )
    }
}

/// The gateway's instructions. One that stands for a single server, as the launcher's does, has that server's.
pub fn of(gateway: &Gateway) -> Option<String> {
    let options = &gateway.options;
    let upstreams = gateway.upstreams();
    if let [only] = &upstreams[..]
        && options.no_prefix
        && options.toolsets.is_empty()
    {
        return only.catalog()?.greeting.instructions.clone();
    }

    let mut lines: Vec<String> = options
        .toolsets
        .iter()
        .filter_map(|toolset| toolset.instructions())
        .collect();
    lines.push(format!(
        "This gateway serves {} MCP servers. Their tools' names start as shown:",
        upstreams.len()
    ));
    let mut text = lines.join("\n");
    let mut own_words = Vec::new();
    for (shown, upstream) in upstreams.iter().enumerate() {
        if text.len() > MAX_BYTES - MAX_PURPOSE_CHARS * 2 {
            text += &format!("\n- and {} more", upstreams.len() - shown);
            break;
        }
        let line = format!("\n- {}*: {}", upstream.lead(options), upstream.purpose());
        text += line.trim_end_matches([':', ' ']);
        let catalog = upstream.catalog().unwrap_or_default();
        if let Some(said) = catalog.greeting.instructions.as_deref().map(str::trim)
            && !line.contains(said)
        {
            own_words.push(format!("\n\nFrom `{}`:\n{said}", upstream.name()));
        }
    }

    let room = MAX_BYTES.saturating_sub(text.len());
    if own_words.iter().map(String::len).sum::<usize>() <= room {
        return Some(text + &own_words.concat());
    }
    let mut ending = String::new();
    if gateway.own_tools.iter().any(|tool| tool.name == "catalog") {
        ending = format!("\n\n{WHERE_THE_REST_IS}");
    }
    Some(text + &share_room(own_words, room.saturating_sub(ending.len())) + &ending)
}

/// Joins the texts within `room` bytes. Short ones stay whole, and the long ones share the rest equally.
fn share_room(mut texts: Vec<String>, mut room: usize) -> String {
    texts.sort_by_key(String::len);
    let mut joined = String::new();
    for (done, text) in texts.iter().enumerate() {
        let share = room / (texts.len() - done);
        let before = joined.len();
        if text.len() <= share {
            joined += text;
        } else if share >= MIN_EXCERPT_BYTES {
            joined += &text[..text.floor_char_boundary(share - CUT_MARK.len())];
            joined += CUT_MARK;
        }
        room -= joined.len() - before;
    }
    joined
}

#[test]
fn a_long_text_is_cut_so_that_a_short_one_stays_whole() {
    let joined = share_room(vec!["é".repeat(5000), "short".into()], 300);
    assert!(joined.starts_with("shorté") && joined.ends_with(CUT_MARK));
    assert!((290..=300).contains(&joined.len()));
}
