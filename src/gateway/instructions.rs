//! The `instructions` that a model reads first: a short map of what each server is for.

use super::{Gateway, Upstream};
use crate::mcp::message::Fields;
use crate::mcp::peer::Kind;

/// It costs every conversation context, and agents cut it at about this length.
const MAX_BYTES: usize = 2000;
const MAX_PURPOSE_CHARS: usize = 110;
const SAMPLE_TOOLS: usize = 4;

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

impl Gateway {
    pub(super) fn instructions(&self) -> String {
        let mut lines: Vec<String> = self
            .options
            .toolsets
            .iter()
            .filter_map(|toolset| toolset.instructions())
            .collect();
        let upstreams = self.upstreams();
        lines.push(format!(
            "This gateway serves {} MCP servers. Their tools' names start as shown:",
            upstreams.len()
        ));
        let mut length: usize = lines.iter().map(String::len).sum();
        for (shown, upstream) in upstreams.iter().enumerate() {
            if length > MAX_BYTES - MAX_PURPOSE_CHARS * 2 {
                lines.push(format!("- and {} more", upstreams.len() - shown));
                break;
            }
            lines.push(
                format!(
                    "- {}*: {}",
                    upstream.lead(&self.options),
                    upstream.purpose()
                )
                .trim_end_matches([':', ' '])
                .to_owned(),
            );
            length += lines[lines.len() - 1].len();
        }
        lines.join("\n")
    }
}
