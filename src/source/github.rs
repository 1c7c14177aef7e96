//! Fetching a repository's few telling files. A public one costs no token and no API quota.

use anyhow::{Result, ensure};
use futures_util::future::{join, join_all};
use http::header::{ACCEPT, HeaderMap, HeaderValue};
use octocrab::Octocrab;
use octocrab::service::middleware::retry::RetryConfig;

use super::Repo;
use crate::context::Context;
use crate::error::advise;
use crate::net::{self, Patience};

const API: &str = "https://api.github.com";
const RAW: &str = "https://raw.githubusercontent.com";
const MANIFEST: &str = "mcpsmgr.json";
const METADATA: [&str; 4] = [MANIFEST, "server.json", "package.json", "pyproject.toml"];
const READMES: [&str; 2] = ["README.md", "readme.md"];
const RAW_MEDIA: &str = "application/vnd.github.raw+json";

#[derive(Default)]
pub struct Files {
    pub manifest: Option<String>,
    pub server_json: Option<String>,
    pub package_json: Option<String>,
    pub pyproject: Option<String>,
    /// Its name and its text.
    pub readme: Option<(String, String)>,
    pub commit: Option<String>,
}

pub struct GitHub<'a> {
    client: reqwest::Client,
    api: &'a str,
    /// Absent for an Enterprise server with no raw host given: github.com's namesake is another repository.
    raw: Option<&'a str>,
    token: Option<&'a str>,
    patience: Patience,
}

impl<'a> GitHub<'a> {
    pub fn new(context: &'a Context, patience: Patience) -> Result<Self> {
        let api = context
            .var("GITHUB_API_URL")
            .unwrap_or(API)
            .trim_end_matches('/');
        let raw = context
            .var("MCPSMGR_GITHUB_RAW_URL")
            .or((api == API).then_some(RAW))
            .map(|url| url.trim_end_matches('/'));
        let token = context
            .var("GITHUB_TOKEN")
            .or(context.var("GH_TOKEN"))
            .map(str::trim);
        Ok(Self {
            client: net::client_for(&[api, raw.unwrap_or(api)]).build()?,
            api,
            raw,
            token,
            patience,
        })
    }

    async fn raw(&self, repo: &Repo, file: &str) -> Result<Option<String>> {
        let Some(raw) = self.raw else { return Ok(None) };
        let url = format!(
            "{raw}/{}/{}/{}/{}",
            repo.owner,
            repo.name,
            repo.reference.as_deref().unwrap_or("HEAD"),
            in_dir(repo, file)
        );
        self.patience
            .get(&self.client, &url)
            .await?
            .found("GitHub", "Wait a little and try again")
    }

    /// The only place that the token goes.
    pub async fn api(&self, path: &str, accept: &'static str) -> Result<Option<String>> {
        let mut builder = Octocrab::builder()
            .base_uri(self.api)?
            .add_retry_config(RetryConfig::None);
        if let Some(token) = self.token {
            ensure!(
                token.chars().all(|c| c.is_ascii_graphic()),
                "the GitHub token holds characters that no token has"
            );
            builder = builder.personal_token(token.to_owned());
        }
        let octocrab = builder.build_with_reqwest(self.client.clone())?;
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(accept))]);
        let send = async || {
            octocrab
                ._get_with_headers(path, Some(headers.clone()))
                .await
        };
        let reply = self
            .patience
            .fetch(&format!("{}{path}", self.api), send)
            .await?;
        if reply.status == 401 {
            return Err(advise(
                "GitHub rejected the token",
                "Renew `GITHUB_TOKEN` (or `GH_TOKEN`), or unset it",
            ));
        }
        reply.found(
            "GitHub",
            if self.token.is_some() {
                "Try again then"
            } else {
                "Set `GITHUB_TOKEN` for a higher limit"
            },
        )
    }

    async fn contents(&self, repo: &Repo, endpoint: &str, path: &str) -> Result<Option<String>> {
        let query = repo.reference.as_ref().map_or(String::new(), |reference| {
            format!("?ref={}", reference.replace('+', "%2B"))
        });
        let path = format!("/repos/{}/{}/{endpoint}/{path}", repo.owner, repo.name);
        self.api(&format!("{}{query}", path.trim_end_matches('/')), RAW_MEDIA)
            .await
    }

    fn may_be_private(&self) -> bool {
        self.token.is_some() || self.raw.is_none()
    }

    pub async fn manifest(&self, repo: &Repo) -> Option<String> {
        match self.raw(repo, MANIFEST).await.ok()? {
            None if self.may_be_private() => self
                .contents(repo, "contents", &in_dir(repo, MANIFEST))
                .await
                .ok()?,
            found => found,
        }
    }

    /// One round trip for a public repository, and a second for a private one or an oddly named README.
    pub async fn files(&self, repo: &Repo) -> Result<Files> {
        let requests = join_all(
            METADATA
                .iter()
                .chain(&READMES)
                .map(|file| self.raw(repo, file)),
        );
        let (mut replies, commit) = join(requests, self.commit(repo)).await;
        if let Ok(manifest @ Some(_)) = &mut replies[0] {
            return Ok(Files {
                manifest: manifest.take(),
                commit,
                ..Files::default()
            });
        }
        let mut texts = replies.into_iter().collect::<Result<Vec<_>>>()?;
        let is_visible = texts.iter().any(Option::is_some);
        let readmes = READMES.iter().zip(texts.split_off(METADATA.len()));
        let mut readme = readmes
            .into_iter()
            .find_map(|(name, text)| Some((name.to_string(), text?)));
        if readme.is_none() {
            let paths: Vec<String> = METADATA
                .iter()
                .filter(|_| !is_visible && self.may_be_private())
                .map(|file| in_dir(repo, file))
                .collect();
            let hidden = join_all(
                paths
                    .iter()
                    .map(|path| self.contents(repo, "contents", path)),
            );
            let (found, hidden) = join(self.contents(repo, "readme", &repo.dir), hidden).await;
            // The metadata that we have may be enough, so a spent quota is not yet a failure.
            readme = if is_visible {
                found.ok().flatten()
            } else {
                found?
            }
            .map(|text| ("README".to_owned(), text));
            if !hidden.is_empty() {
                texts = hidden.into_iter().collect::<Result<_>>()?;
            }
        }
        if readme.is_none() && texts.iter().all(Option::is_none) {
            let hint = if self.token.is_some() {
                "Check the spelling, and that the token can read it"
            } else {
                "Check the spelling; for a private repository, set `GITHUB_TOKEN`"
            };
            return Err(advise(
                format!("`{repo}` was not found on GitHub, or has no README or manifest"),
                hint,
            ));
        }
        let [manifest, server_json, package_json, pyproject] =
            texts.try_into().expect("one text for each file");
        Ok(Files {
            manifest,
            server_json,
            package_json,
            pyproject,
            readme,
            commit,
        })
    }

    /// Best effort, and never at the cost of the anonymous API quota.
    async fn commit(&self, repo: &Repo) -> Option<String> {
        let reference = repo.reference.as_deref().unwrap_or("HEAD");
        let find = async {
            if self.token.is_some() {
                let path = format!("/repos/{}/{}/commits/{reference}", repo.owner, repo.name);
                return self.api(&path, "application/vnd.github.sha").await.ok()?;
            }
            // Git's own list of references starts with HEAD, so its first bytes are enough.
            let url = format!(
                "https://github.com/{}/{}.git/info/refs?service=git-upload-pack",
                repo.owner, repo.name
            );
            (self.raw == Some(RAW)).then_some(())?;
            let start = self
                .client
                .get(url)
                .send()
                .await
                .ok()?
                .chunk()
                .await
                .ok()??;
            advertised_commit(&String::from_utf8_lossy(&start), reference)
        };
        let found = if is_commit(reference) {
            Some(reference.to_owned())
        } else {
            tokio::time::timeout(Patience::BRIEF.timeout, find)
                .await
                .ok()?
        };
        found.filter(|commit| is_commit(commit))
    }
}

fn in_dir(repo: &Repo, file: &str) -> String {
    if repo.dir.is_empty() {
        file.to_owned()
    } else {
        format!("{}/{file}", repo.dir)
    }
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.chars().all(|c| c.is_ascii_hexdigit())
}

fn advertised_commit(listing: &str, reference: &str) -> Option<String> {
    let names = [
        reference.to_owned(),
        format!("refs/heads/{reference}"),
        format!("refs/tags/{reference}"),
        format!("refs/tags/{reference}^{{}}"),
    ];
    let mut lines = listing
        .lines()
        .filter_map(|line| line.split('\0').next()?.rsplit_once(' '));
    let (lead, _) = lines.rfind(|(_, name)| names.iter().any(|wanted| wanted == name))?;
    lead.get(lead.len().checked_sub(40)?..).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotated_tag_gives_the_commit_it_points_at() {
        let [head, tag, peeled] = ["a", "b", "c"].map(|digit| digit.repeat(40));
        let listing = format!(
            "001e# service=git-upload-pack\n00000155{head} HEAD\0side-band x\n003a{tag} refs/tags/v1\n003d{peeled} refs/tags/v1^{{}}\n"
        );
        assert_eq!(advertised_commit(&listing, "HEAD"), Some(head));
        assert_eq!(advertised_commit(&listing, "v1"), Some(peeled));
        assert_eq!(advertised_commit(&listing, "v2"), None);
    }
}
