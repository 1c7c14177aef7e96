//! Well-known servers, embedded as manifests. The catalog serves bare names only.

use anyhow::{Context, Result};

use super::{Resolution, manifest};
use crate::agent::Agents;
use crate::error::unknown;
use crate::model::Provenance;

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../manifests/catalog/", $name, ".json")))),*] };
}

const ENTRIES: &[(&str, &str)] = embed![
    "atlassian",
    "aws-docs",
    "brave-search",
    "chrome-devtools",
    "cloudflare-docs",
    "context7",
    "deepwiki",
    "duckduckgo",
    "everything",
    "exa",
    "fetch",
    "filesystem",
    "firecrawl",
    "git",
    "github",
    "grafana",
    "huggingface",
    "kubernetes",
    "linear",
    "memory",
    "microsoft-learn",
    "mongodb",
    "neon",
    "notion",
    "playwright",
    "postgres",
    "redis",
    "sentry",
    "sequential-thinking",
    "stripe",
    "supabase",
    "tavily",
    "time"
];

pub fn names() -> impl Iterator<Item = &'static str> {
    ENTRIES.iter().map(|(name, _)| *name)
}

pub fn text(name: &str) -> Option<&'static str> {
    ENTRIES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .map(|(_, text)| *text)
}

/// The page that the entry was checked against.
pub fn homepage(name: &str) -> Option<String> {
    serde_json::from_str::<serde_json::Value>(text(name)?).ok()?["homepage"]
        .as_str()
        .map(str::to_owned)
}

pub fn resolve(name: &str, agents: &Agents) -> Result<Resolution> {
    let Some(text) = text(name) else {
        return Err(unknown(
            format!("the catalog has no `{name}`"),
            name,
            names(),
            "Give its repository as `owner/repo`",
        ));
    };
    let mut resolution =
        manifest::resolve(text, agents).with_context(|| format!("in the catalog's `{name}`"))?;
    resolution.servers.iter_mut().for_each(|server| {
        server.provenance = Provenance::Source(format!("catalog:{}", server.name))
    });
    Ok(Resolution {
        evidence: Some("the built-in catalog".into()),
        ..resolution
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_catalog_file_is_embedded_and_defines_its_namesake_for_all_agents() {
        let dir = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("manifests/catalog");
        assert_eq!(
            crate::txn::files::stems(&dir, "json").unwrap(),
            names().collect::<Vec<_>>()
        );
        let agents = Agents::built_in();
        for name in names() {
            let [server] = &resolve(name, &agents).unwrap().servers[..] else {
                panic!("{name} is not one server")
            };
            assert_eq!((&*server.name, &server.agents), (name, &None));
        }
    }
}
