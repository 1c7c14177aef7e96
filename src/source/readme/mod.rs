//! Finding how to run a server in a README that has never heard of us: collect every candidate, then rank.

mod configs;
mod markdown;
mod placeholders;
mod rank;
mod shell;
mod stand_ins;
#[cfg(test)]
mod tests;
mod tidy;
mod topic;

use std::collections::HashSet;

use anyhow::Result;

use super::github::Files;
use super::metadata::{Metadata, distinctive_words, short_name};
use super::server_json::{self, Versions};
use super::{Basis, Resolution};
use crate::context::Context;
use crate::edit::{Document, Format};
use crate::error::advise;
use crate::model::{Definition, Input, Launch, Provenance, ServerName, identity};
use markdown::Kind;

/// How a launch was written down, from the most deliberate to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Form {
    /// A block in some agent's format.
    Config,
    /// `claude mcp add ...` and its like.
    AddCommand,
    /// An entry of `server.json`.
    Declared,
    /// A URL in running text.
    Prose,
    /// A line to type in a shell.
    Shell,
    /// Nothing but the package's own files.
    Package,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    /// The key that the README files it under.
    pub name: Option<String>,
    pub launch: Launch,
    /// What the source itself says of the inputs.
    pub inputs: Vec<Input>,
    pub form: Form,
    /// The byte where it starts in the README.
    pub offset: usize,
    /// The headings above it and the sentence before it, in lower case.
    pub headings: String,
    pub lead: String,
}

impl Candidate {
    pub fn new(name: Option<&str>, launch: Launch, form: Form) -> Self {
        Self {
            name: name.map(str::to_owned),
            launch,
            inputs: Vec::new(),
            form,
            offset: 0,
            headings: String::new(),
            lead: String::new(),
        }
    }
}

/// The most that a terminal user is asked to choose from.
const MAX_CHOICES: usize = 5;

pub fn resolve(metadata: &Metadata, files: &Files, context: &Context) -> Result<Vec<Resolution>> {
    let (file, text) = files.readme.as_ref().map_or(("", ""), |(file, text)| {
        (file, text.trim_start_matches('\u{feff}'))
    });
    let mut candidates = collect(text);
    let declared = files
        .server_json
        .as_deref()
        .and_then(|text| Document::parse(text, Format::Json).ok());
    for offer in declared
        .iter()
        .flat_map(|document| server_json::offers(document.data(), Versions::Ignored))
    {
        candidates.push(Candidate {
            inputs: offer.inputs,
            offset: text.len(),
            ..Candidate::new(None, offer.launch, Form::Declared)
        });
    }
    let ranked = rank::rank(candidates, metadata, text, context);
    let mut found: Vec<Resolution> = Vec::new();
    for candidate in ranked.into_iter().take(MAX_CHOICES) {
        let name = server_name(&candidate, metadata);
        let (launch, inputs) = placeholders::resolve(&candidate, &name, metadata, text);
        if launch.validate().is_err() {
            continue;
        }
        let evidence = match candidate.form {
            Form::Declared => "server.json".to_owned(),
            Form::Package => "the package's metadata".to_owned(),
            _ => format!(
                "{file}:{}",
                text.as_bytes()[..candidate.offset.min(text.len())]
                    .iter()
                    .filter(|byte| **byte == b'\n')
                    .count()
                    + 1
            ),
        };
        let description = metadata
            .packages()
            .map(|package| package.description.clone())
            .find(|text| !text.is_empty());
        let server = Definition {
            description,
            ..Definition::new(name, Provenance::Unstated, launch)
        };
        let resolution = Resolution {
            servers: vec![server],
            inputs,
            basis: Basis::Inferred,
            evidence: Some(evidence),
            ..Resolution::default()
        };
        found.push(resolution.with_implied_inputs(true)?);
    }
    if found.is_empty() {
        let others = [
            ("server.json", &files.server_json),
            ("package.json", &files.package_json),
            ("pyproject.toml", &files.pyproject),
        ];
        let read = others
            .into_iter()
            .filter_map(|(name, text)| text.as_ref().map(|_| name));
        let looked_at: Vec<&str> = Some(file)
            .filter(|file| !file.is_empty())
            .into_iter()
            .chain(read)
            .collect();
        return Err(advise(
            format!(
                "found no way to run an MCP server of its own in {}",
                looked_at.join(", ")
            ),
            "If the server is in a subdirectory, give that `/tree/...` URL; or define it by hand with `--name NAME -- COMMAND ARGS`",
        ));
    }
    Ok(found)
}

fn collect(text: &str) -> Vec<Candidate> {
    let (mut candidates, mut seen) = (Vec::new(), HashSet::new());
    markdown::scan(text, &mut |snippet| {
        // READMEs repeat one block for each client, and the first says it all.
        if !seen.insert((snippet.kind, snippet.text.to_owned())) {
            return;
        }
        let mut found = Vec::new();
        if snippet.kind != Kind::Prose {
            found.extend(configs::read(snippet.text));
            found.extend(shell::read(snippet.text));
        }
        // A URL inside JSON that is no entry is an example's argument.
        if found.is_empty() && !snippet.text.trim_start().starts_with('{') {
            found.extend(shell::hosted_urls(snippet.text));
        }
        for candidate in found {
            let offset = snippet.offset + candidate.offset;
            candidates.push(Candidate {
                offset,
                headings: snippet.headings.to_owned(),
                lead: snippet.lead.to_lowercase(),
                ..candidate
            });
        }
    });
    candidates
}

/// The README's own name for it, unless that says nothing; then the repository's, less the words they all share.
fn server_name(candidate: &Candidate, metadata: &Metadata) -> ServerName {
    let telling = |name: &&str| {
        !distinctive_words(name).is_empty()
            && !stand_ins::is_placeholder(name)
            && !name.starts_with("my-")
    };
    let given = candidate.name.as_deref().filter(telling).map(str::to_owned);
    let host = match &candidate.launch {
        Launch::Remote(remote) => identity::host(&remote.url),
        Launch::Local(_) => String::new(),
    };
    let domain = host.rsplit('.').nth(1).filter(|domain| {
        domain.eq_ignore_ascii_case(&metadata.repo.owner) && !metadata.repo.name.contains("mcp")
    });
    let short = || {
        [
            domain.unwrap_or_default(),
            metadata.repo.basename(),
            &metadata.repo.owner,
        ]
        .into_iter()
        .find_map(short_name)
    };
    given
        .and_then(|name| {
            ServerName::nearest(
                &if name.contains(' ') {
                    name.replace('/', " ")
                } else {
                    name
                }
                .to_lowercase(),
            )
        })
        .or_else(short)
        .unwrap_or_else(|| "server".parse().expect("a valid name"))
}
