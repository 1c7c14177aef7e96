//! Searching several directories at once. One that is down costs its own results and nothing more.

use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::Serialize;
use serde_json::Value;
use url::form_urlencoded::byte_serialize;

use super::github::GitHub;
use super::metadata::short_name;
use super::{Repo, Resolver, Source, catalog, registry};
use crate::model::template::words;
use crate::net::{self, Patience};

const PATIENCE: Patience = Patience {
    attempts: 1,
    timeout: Duration::from_secs(6),
};
const PER_DIRECTORY: usize = 20;
pub const REMOTE_DIRECTORIES: usize = 4;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Hit {
    /// What to give to `add`.
    pub source: String,
    pub description: String,
    #[serde(rename = "foundIn")]
    pub found_in: Vec<&'static str>,
    pub stars: Option<u64>,
    /// Its repository and packages, by which the directories' entries are matched up.
    #[serde(skip)]
    keys: Vec<String>,
}

#[derive(Default)]
pub struct Found {
    pub hits: Vec<Hit>,
    pub failures: Vec<(&'static str, anyhow::Error)>,
}

fn hit(source: String, description: &Value, keys: impl IntoIterator<Item = String>) -> Hit {
    let description = description
        .as_str()
        .unwrap_or_default()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    Hit {
        source,
        description,
        keys: keys.into_iter().map(|key| key.to_lowercase()).collect(),
        ..Hit::default()
    }
}

fn repo(url: &Value) -> Option<String> {
    Repo::parse(url.as_str()?).map(|repo| {
        Repo {
            reference: None,
            ..repo
        }
        .to_string()
    })
}

fn list<'a>(data: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    data[key].as_array().into_iter().flatten()
}

impl Resolver<'_> {
    pub async fn search(&self, query: &str) -> Found {
        let terms: Vec<String> = query
            .to_lowercase()
            .split_whitespace()
            .filter(|term| !["mcp", "server"].contains(term))
            .map(str::to_owned)
            .collect();
        let mut outcomes = vec![("catalog", self.in_catalog(&terms))];
        if !self.context.is_offline {
            let encoded: String =
                byte_serialize(format!("{} mcp", terms.join(" ")).trim().as_bytes()).collect();
            let (registry, github, npm, glama) = tokio::join!(
                self.in_registry(&terms),
                self.on_github(&encoded),
                self.on_npm(&encoded),
                self.on_glama(encoded.trim_end_matches("+mcp"))
            );
            outcomes.extend([
                ("registry", registry),
                ("github", github),
                ("npm", npm),
                ("glama", glama),
            ]);
        }

        // The directories come in order of how well `add` can use their entries, so the first names the source.
        let mut found = Found::default();
        for (directory, outcome) in outcomes {
            let hits = outcome.unwrap_or_else(|error| {
                found.failures.push((directory, error));
                Vec::new()
            });
            for hit in hits.into_iter().filter(|hit| {
                Source::parse(&hit.source, self.context)
                    .is_ok_and(|source| !matches!(source, Source::Path(_) | Source::Stdin))
            }) {
                let is_twin = |known: &&mut Hit| {
                    !known.found_in.contains(&directory)
                        && known.keys.iter().any(|key| hit.keys.contains(key))
                };
                match found.hits.iter_mut().find(is_twin) {
                    Some(known) => {
                        known.found_in.push(directory);
                        known.stars = known.stars.or(hit.stars);
                        known.keys.extend(hit.keys);
                    }
                    None => found.hits.push(Hit {
                        found_in: vec![directory],
                        ..hit
                    }),
                }
            }
        }
        found
            .hits
            .sort_by_cached_key(|hit| std::cmp::Reverse(relevance(hit, &terms)));
        found
    }

    fn in_catalog(&self, terms: &[String]) -> Result<Vec<Hit>> {
        let mut hits = Vec::new();
        for name in catalog::names() {
            let server = catalog::resolve(name, self.agents)?.servers.remove(0);
            let package = crate::model::identity::package(server.launch())
                .map(|package| crate::model::identity::without_version(package).to_owned());
            hits.push(hit(
                name.to_owned(),
                &server.description.into(),
                repo(&catalog::homepage(name).into())
                    .into_iter()
                    .chain(package),
            ));
        }
        hits.retain(|hit| mentions_all(hit, terms));
        Ok(hits)
    }

    async fn in_registry(&self, terms: &[String]) -> Result<Vec<Hit>> {
        let longest = terms
            .iter()
            .max_by_key(|term| term.len())
            .map_or("", String::as_str);
        let entry = |server: &Value| {
            let folder = server["repository"]["subfolder"]
                .as_str()
                .map_or(String::new(), |folder| format!("/tree/HEAD/{folder}"));
            let packages = list(server, "packages")
                .filter_map(|package| package["identifier"].as_str().map(str::to_owned));
            let keys = repo(&server["repository"]["url"])
                .map(|repo| repo + &folder)
                .into_iter()
                .chain(packages);
            Some(hit(
                server["name"].as_str()?.to_owned(),
                &server["description"],
                keys,
            ))
        };
        Ok(registry::search(self.context, longest, PATIENCE)
            .await?
            .iter()
            .filter_map(entry)
            .filter(|hit| mentions_all(hit, terms))
            .collect())
    }

    async fn on_github(&self, query: &str) -> Result<Vec<Hit>> {
        let path =
            format!("/search/repositories?q={query}+archived:false&per_page={PER_DIRECTORY}");
        let body = GitHub::new(self.context, PATIENCE)?
            .api(&path, "application/vnd.github+json")
            .await?;
        let data: Value = serde_json::from_str(&body.context("it has no search")?)?;
        let entry = |item: &Value| {
            let name = repo(&item["full_name"])?;
            Some(Hit {
                stars: item["stargazers_count"].as_u64(),
                ..hit(name.clone(), &item["description"], [name])
            })
        };
        Ok(list(&data, "items").filter_map(entry).collect())
    }

    async fn on_npm(&self, query: &str) -> Result<Vec<Hit>> {
        let base = self
            .context
            .var("MCPSMGR_NPM_URL")
            .unwrap_or("https://registry.npmjs.org");
        let data = get(
            &format!(
                "{}/-/v1/search?text={query}&size={PER_DIRECTORY}",
                base.trim_end_matches('/')
            ),
            "npm",
        )
        .await?;
        let entry = |item: &Value| {
            let (package, name) = (&item["package"], item["package"]["name"].as_str()?);
            let keys = repo(&package["links"]["repository"])
                .into_iter()
                .chain([name.to_owned()]);
            // npm matches any of the words, so most of what it finds is about something else.
            package
                .to_string()
                .to_lowercase()
                .contains("mcp")
                .then(|| hit(format!("npm:{name}"), &package["description"], keys))
        };
        Ok(list(&data, "objects").filter_map(entry).collect())
    }

    async fn on_glama(&self, query: &str) -> Result<Vec<Hit>> {
        let base = self
            .context
            .var("MCPSMGR_GLAMA_URL")
            .unwrap_or("https://glama.ai");
        let data = get(
            &format!(
                "{}/api/mcp/v1/servers?query={query}&first={PER_DIRECTORY}",
                base.trim_end_matches('/')
            ),
            "Glama",
        )
        .await?;
        let entry = |item: &Value| {
            repo(&item["repository"]["url"])
                .map(|repo| hit(repo.clone(), &item["description"], [repo]))
        };
        Ok(list(&data, "servers").filter_map(entry).collect())
    }
}

async fn get(url: &str, directory: &str) -> Result<Value> {
    let body = PATIENCE
        .get(&net::client_for(&[url]).build()?, url)
        .await?
        .found(directory, "Try again later")?;
    serde_json::from_str(&body.context("it has no search at that address")?)
        .context("it did not answer with JSON")
}

fn mentions_all(hit: &Hit, terms: &[String]) -> bool {
    let text = format!("{} {}", hit.source, hit.description).to_lowercase();
    terms.iter().all(|term| text.contains(term))
}

fn relevance(hit: &Hit, terms: &[String]) -> u32 {
    let (name, description) = (words(&hit.source), hit.description.to_lowercase());
    let per_term = |term: &String| {
        10 * u32::from(name.contains(term)) + 4 * u32::from(description.contains(term))
    };
    let is_exact = short_name(&hit.source).is_some_and(|name| *name == terms.join("-"));
    terms.iter().map(per_term).sum::<u32>()
        + 10 * u32::from(is_exact)
        + 20 * u32::from(hit.found_in.contains(&"catalog"))
        + 3 * hit.found_in.len() as u32
        + hit.stars.unwrap_or(0).checked_ilog2().unwrap_or(0)
}
