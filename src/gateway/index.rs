//! The upstreams' catalogs merged into one, curated and renamed. A tool that is not here cannot be reached.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;

use super::{Options, Upstream, names};
use crate::mcp::headers::Mirrored;
use crate::mcp::message::{Fields, quote};
use crate::mcp::peer::{Catalog, Kind};
use crate::mcp::protocol::Era;

/// Where a tool's `_meta` names its interface, beside the newer `ui.resourceUri`.
const FLAT_UI_KEY: &str = "ui/resourceUri";

pub struct Entry {
    pub upstream: Arc<Upstream>,
    /// The name or URI that its server knows it by.
    pub original: String,
    /// As clients see it.
    pub json: String,
    pub mirrored: Vec<Mirrored>,
    /// It is a tool that its server runs only as a task.
    pub needs_task: bool,
}

#[derive(Default)]
pub struct Index {
    /// By the name or URI that clients see, for each [`Kind`].
    lists: [IndexMap<String, Entry>; 4],
    /// The servers of the `ui://` resources that tools name, which need not be listed.
    interfaces: HashMap<String, Arc<Upstream>>,
    /// The shortest that any upstream asks for.
    pub ttl_ms: Option<u64>,
    pub(super) search: OnceLock<super::search::Engine>,
}

/// A list's items by their names or URIs, in order, and each name once.
fn sorted_items(catalog: &Catalog, kind: Kind) -> Vec<(String, Fields<'_>)> {
    let mut items = Vec::new();
    for item in catalog.items(kind).filter_map(Fields::parse) {
        if let Some(id) = item.text(kind.id_key()).map(String::from) {
            items.push((id, item));
        }
    }
    items.sort_by(|a, b| a.0.cmp(&b.0));
    items.dedup_by(|a, b| a.0 == b.0);
    items
}

/// The new names of renamed tools that another tool of the server still goes by. That one keeps its name,
/// since an agent's rules may trust it.
fn contested_names(upstream: &Upstream, tools: &[(String, Fields)]) -> HashSet<String> {
    let curations = &upstream.mount.definition.tools;
    let mut names = HashSet::new();
    for name in curations
        .values()
        .filter_map(|curation| curation.name.as_ref())
    {
        let is_renamed = curations
            .get(name)
            .is_some_and(|curation| curation.name.is_some());
        if !is_renamed && upstream.mount.shows(name) && tools.iter().any(|(tool, _)| tool == name) {
            names.insert(name.clone());
        }
    }
    names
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
            if let Some(catalog) = upstream.catalog() {
                index.ttl_ms = catalog.ttl_ms.into_iter().chain(index.ttl_ms).min();
                index.add_resources(upstream, &catalog);
                index.add_named_items(upstream, &catalog, &leads, options);
            }
        }
        index
    }

    fn add_resources(&mut self, upstream: &Arc<Upstream>, catalog: &Catalog) {
        for kind in [Kind::Resources, Kind::Templates] {
            for (original, mut item) in sorted_items(catalog, kind) {
                let shown = self.shown_uri(upstream, kind, &original);
                item.set(kind.id_key(), quote(&shown));
                let entry = Entry {
                    upstream: upstream.clone(),
                    original,
                    json: item.to_json(),
                    mirrored: Vec::new(),
                    needs_task: false,
                };
                self.lists[kind as usize].insert(shown, entry);
            }
        }
    }

    /// The URI itself, or its alias if an earlier server has it.
    fn shown_uri(&self, upstream: &Arc<Upstream>, kind: Kind, uri: &str) -> String {
        let listed_by = self.list(kind).get(uri).map(|entry| &entry.upstream);
        match listed_by.or(self.interfaces.get(uri)) {
            Some(owner) if !Arc::ptr_eq(owner, upstream) => names::alias(upstream.name(), uri),
            _ => uri.to_owned(),
        }
    }

    /// Adds the tools and the prompts.
    fn add_named_items(
        &mut self,
        upstream: &Arc<Upstream>,
        catalog: &Catalog,
        leads: &HashSet<String>,
        options: &Options,
    ) {
        let lead = upstream.lead(options);
        // `a_b_c` belongs to a server `a_b` if there is one, even before that has listed anything.
        let longer_leads: Vec<&String> = leads
            .iter()
            .filter(|other| other.len() > lead.len() && other.starts_with(&lead))
            .collect();
        for kind in [Kind::Tools, Kind::Prompts] {
            let items = sorted_items(catalog, kind);
            let contested = match kind {
                Kind::Tools => contested_names(upstream, &items),
                _ => HashSet::new(),
            };
            for (original, mut item) in items {
                let mut own_name = original.as_str();
                if kind == Kind::Tools {
                    if !upstream.mount.shows(&original) {
                        continue;
                    }
                    if let Some(curation) = upstream.mount.definition.tools.get(&original) {
                        own_name = curation.name.as_deref().unwrap_or(own_name);
                        if let Some(description) = &curation.description {
                            item.set("description", quote(description));
                        }
                    }
                    self.add_interface(upstream, &mut item);
                }
                let takes_anothers_name = own_name != original && contested.contains(own_name);
                let is_free = |name: &str| {
                    !takes_anothers_name
                        && !self.list(kind).contains_key(name)
                        && !longer_leads.iter().any(|other| name.starts_with(*other))
                };
                let shown = names::fit(
                    lead.clone() + &names::sanitize(own_name),
                    upstream.name(),
                    &original,
                    options.settings.max_name_length,
                    is_free,
                );
                item.set("name", quote(&shown));
                let entry = Entry {
                    upstream: upstream.clone(),
                    original,
                    json: item.to_json(),
                    mirrored: Mirrored::of_tool(&item),
                    needs_task: catalog.greeting.era == Era::Legacy
                        && item.object("execution").raw("taskSupport") == Some(r#""required""#),
                };
                self.lists[kind as usize].insert(shown, entry);
            }
        }
    }

    /// Notes the interface that a tool names, and points the tool at its alias if it needs one.
    fn add_interface(&mut self, upstream: &Arc<Upstream>, tool: &mut Fields) {
        let original = tool.object("_meta");
        let mut ui = original.object("ui");
        let Some(uri) = ui
            .text("resourceUri")
            .or(original.text(FLAT_UI_KEY))
            .map(String::from)
        else {
            return;
        };
        let shown = self.shown_uri(upstream, Kind::Resources, &uri);
        self.interfaces.insert(shown.clone(), upstream.clone());
        if shown == uri {
            return;
        }
        let mut meta = original.clone();
        if ui.raw("resourceUri").is_some() {
            ui.set("resourceUri", quote(&shown));
            meta.set("ui", ui.to_json());
        }
        if meta.raw(FLAT_UI_KEY).is_some() {
            meta.set(FLAT_UI_KEY, quote(&shown));
        }
        let meta = meta.to_json();
        tool.set("_meta", meta);
    }

    pub fn list(&self, kind: Kind) -> &IndexMap<String, Entry> {
        &self.lists[kind as usize]
    }

    /// A server's interface calls that server's tools by their own names. This finds the tool, if only one
    /// server with an interface has that name.
    pub fn tool_for_app(&self, name: &str) -> Option<&Entry> {
        let has_interface = |upstream: &Arc<Upstream>| {
            self.interfaces
                .values()
                .any(|owner| Arc::ptr_eq(owner, upstream))
        };
        let mut found = self
            .list(Kind::Tools)
            .values()
            .filter(|entry| entry.original == name && has_interface(&entry.upstream));
        match (found.next(), found.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }

    /// The server that lists `uri`, names it in a tool or has a template for it; and its own URI for it.
    pub fn resource(&self, uri: &str) -> Option<(&Arc<Upstream>, String)> {
        let templates = self.list(Kind::Templates);
        let listed = self.list(Kind::Resources).get(uri).or(templates.get(uri));
        let upstream = match listed
            .map(|entry| &entry.upstream)
            .or(self.interfaces.get(uri))
        {
            Some(upstream) => upstream,
            None => {
                let fitting = templates
                    .iter()
                    .filter(|(template, _)| names::fits_template(template, uri));
                let (_, entry) = fitting.max_by_key(|(template, _)| template.find('{'))?;
                &entry.upstream
            }
        };
        match names::unalias(uri) {
            Some((server, own)) if server == upstream.name() => Some((upstream, own)),
            _ => Some((upstream, uri.to_owned())),
        }
    }
}
