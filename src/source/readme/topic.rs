//! What a README is about, and whether that is a server.

use crate::model::template::words;
use crate::source::metadata::{Metadata, distinctive_words};

/// In a project's name, these say that it talks to servers or helps to write them.
const OTHER_KINDS: [&str; 16] = [
    "cli",
    "client",
    "clients",
    "host",
    "adapter",
    "adapters",
    "sdk",
    "framework",
    "library",
    "inspector",
    "awesome",
    "agent",
    "agents",
    "use",
    "examples",
    "registry",
];
/// The words that set the project's names and its README's title apart.
pub(super) fn topic(metadata: &Metadata, readme: &str) -> Vec<String> {
    const MAX_TITLE_WORDS: usize = 4;
    let title = readme
        .lines()
        .take(40)
        .find_map(|line| line.strip_prefix("# "))
        .unwrap_or_default();
    let title = distinctive_words(title.split(['(', '[', '<', ':']).next().unwrap_or(title));
    let names = std::iter::once(metadata.repo.basename())
        .chain(metadata.packages().map(|package| package.name.as_str()));
    let is_name = title.len() <= MAX_TITLE_WORDS;
    names
        .flat_map(distinctive_words)
        .chain(title.into_iter().filter(|word| is_name && word.len() > 3))
        .collect()
}

pub(super) fn claims_to_be_a_server(metadata: &Metadata, readme: &str) -> bool {
    let intro = readme[..readme.floor_char_boundary(6000)].to_lowercase();
    let described = metadata
        .packages()
        .map(|package| package.description.to_lowercase());
    let text: String = described
        .chain([intro])
        .collect::<Vec<_>>()
        .join("\n")
        .replace(['*', '[', ']', '_'], "");
    let name = words(metadata.repo.basename());
    let has = |word: &str| name.iter().any(|part| part.contains(word));
    let other_kind = name
        .iter()
        .any(|word| OTHER_KINDS.contains(&word.as_str()) || word.ends_with("host"));
    let first = |phrases: &[&str]| {
        let singular = |phrase: &str| {
            text.match_indices(phrase)
                .map(|(at, _)| at)
                .find(|at| !text[at + phrase.len()..].starts_with('s'))
        };
        phrases.iter().filter_map(|phrase| singular(phrase)).min()
    };
    let server = first(&[
        "mcp server",
        "mcp) server",
        "protocol server",
        "protocol) server",
        "mcp-server",
        "mcp 服务",
        "mcp服务",
        "mcp) 服务",
        "mcp）服务",
        "mcp サーバー",
    ]);
    let other = first(&[
        "mcp client for",
        "client for",
        "host application",
        "cli host",
        "mcp host",
        "framework for",
        "sdk for",
        "library for",
        "this library",
        "mcp servers and",
        "build mcp",
        "building mcp",
    ]);
    match (has("mcp") && has("server"), has("mcp") && !other_kind) {
        (true, _) => true,
        _ if name.iter().any(|word| word == "client" || word == "sdk") => false,
        (_, true) => {
            other.is_none()
                || server.is_some_and(|server| Some(server) < other)
                || metadata
                    .packages()
                    .any(|package| !package.commands.is_empty())
        }
        _ => server.is_some_and(|server| {
            other.is_none_or(|other| server < other) && (!other_kind || server < 1500)
        }),
    }
}
