//! The upstreams' catalogs merged into one, curated and renamed. A tool that is not here cannot be reached.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;

use super::{Options, Upstream, names};
use crate::mcp::headers::Mirrored;
use crate::mcp::message::{Fields, quote};
use crate::mcp::peer::Kind;

pub struct Entry {
    pub upstream: Arc<Upstream>,
    /// The name or URI that its server knows it by.
    pub original: String,
    /// As clients see it.
    pub json: String,
    pub mirrored: Vec<Mirrored>,
}

#[derive(Default)]
pub struct Index {
    /// By the name or URI that clients see, for each [`Kind`].
    lists: [IndexMap<String, Entry>; 4],
    /// The shortest that any upstream asks for.
    pub ttl_ms: Option<u64>,
    pub(super) search: OnceLock<super::search::Engine>,
}

impl Index {
    pub fn build<'a>(
        upstreams: impl Iterator<Item = &'a Arc<Upstream>> + Clone,
        options: &Options,
    ) -> Self {
        let leads: HashSet<String> = upstreams
            .clone()
            .map(|upstream| upstream.lead(options))
            .collect();
        let mut index = Self::default();
        for upstream in upstreams {
            let Some(catalog) = upstream.catalog() else {
                continue;
            };
            index.ttl_ms = catalog.ttl_ms.into_iter().chain(index.ttl_ms).min();
            let lead = upstream.lead(options);
            // `a_b_c` belongs to a server `a_b` if there is one, even before that has listed anything.
            let longer: Vec<&String> = leads
                .iter()
                .filter(|other| other.len() > lead.len() && other.starts_with(&lead))
                .collect();
            for kind in Kind::ALL {
                let mut items: Vec<(String, Fields)> = catalog
                    .items(kind)
                    .filter_map(Fields::parse)
                    .filter_map(|item| Some((item.text(kind.id_key())?.into_owned(), item.clone())))
                    .collect();
                items.sort_by(|a, b| a.0.cmp(&b.0));
                items.dedup_by(|a, b| a.0 == b.0);
                let list = &mut index.lists[kind as usize];
                for (original, mut item) in items {
                    let curation = upstream
                        .mount
                        .definition
                        .tools
                        .get(&original)
                        .filter(|_| kind == Kind::Tools);
                    let shown = match kind {
                        Kind::Tools if !upstream.mount.shows(&original) => continue,
                        Kind::Tools | Kind::Prompts => {
                            let own = curation
                                .and_then(|curation| curation.name.as_deref())
                                .unwrap_or(&original);
                            let is_free = |name: &str| {
                                !list.contains_key(name)
                                    && !longer.iter().any(|other| name.starts_with(*other))
                            };
                            names::fit(
                                lead.clone() + &names::sanitize(own),
                                upstream.name(),
                                &original,
                                options.settings.max_name_length,
                                is_free,
                            )
                        }
                        _ if list.contains_key(&original) => {
                            names::alias(upstream.name(), &original)
                        }
                        _ => original.clone(),
                    };
                    item.set(kind.id_key(), quote(&shown));
                    if let Some(description) =
                        curation.and_then(|curation| curation.description.as_deref())
                    {
                        item.set("description", quote(description));
                    }
                    list.insert(
                        shown,
                        Entry {
                            upstream: upstream.clone(),
                            original,
                            json: item.to_json(),
                            mirrored: Mirrored::of_tool(&item),
                        },
                    );
                }
            }
        }
        index
    }

    pub fn list(&self, kind: Kind) -> &IndexMap<String, Entry> {
        &self.lists[kind as usize]
    }

    /// The server that lists `uri`, has a template for it, or is named in its alias; and its own URI for it.
    pub fn resource<'a>(&self, uri: &'a str) -> Option<(&Arc<Upstream>, &'a str)> {
        let templates = self.list(Kind::Templates);
        let by_template = || {
            templates
                .iter()
                .filter(|(template, _)| names::fits_template(template, uri))
                .max_by_key(|(template, _)| template.find('{'))
        };
        let entry = self
            .list(Kind::Resources)
            .get(uri)
            .or(templates.get(uri))
            .or_else(|| by_template().map(|(_, entry)| entry))?;
        Some((
            &entry.upstream,
            names::unalias(uri)
                .filter(|(server, _)| *server == entry.upstream.name())
                .map_or(uri, |(_, own)| own),
        ))
    }
}
