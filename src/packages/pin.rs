//! What the lock holds of one server.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::request::is_plain_version;
use super::{PackageLaunch, Request, Tree};
use crate::model::{Definition, Launch};
use crate::txn::files;

/// A digest of each tool, by its name.
pub type ToolDigests = BTreeMap<String, String>;

/// The part that every command reads. It names the trees, and is quick to parse without them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Pin {
    /// The [`launch_digest`] of the definition whose tools are recorded, if any are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools_of: Option<String>,
    /// It is a local version's copy of the pin of the server that it stands in for. That one counts for as
    /// long as it has the same packages.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_copy: bool,
    /// One for each request among the server's variants. A server that is no package has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trees: Vec<PinnedTree>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct PinnedTree {
    pub request: String,
    /// The version or the commit of each package of the request.
    pub versions: Vec<String>,
    /// No release in the tree is younger than this.
    pub as_of: Timestamp,
    /// It is the tree of the server's release date, because a newer one did not start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held_back: bool,
    pub id: String,
}

/// A pin with its tools and its trees.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WholePin {
    pub pin: Pin,
    pub tools: ToolDigests,
    /// By id.
    pub trees: BTreeMap<String, Tree>,
}

/// A hash of the launch that a server's tools are listed from.
pub fn launch_digest(definition: &Definition) -> String {
    files::digest_data(json!(definition.launch()))
}

/// The request of each variant of the definition that can be pinned.
pub fn requests_of(definition: &Definition) -> Vec<Request> {
    let launches = definition.variants.launches().unwrap_or_default();
    let parsed = launches
        .iter()
        .filter_map(|launch| PackageLaunch::of(&launch.effective()));
    parsed.map(|launch| launch.request).collect()
}

impl PinnedTree {
    pub fn new(request: &Request, tree: &Tree, as_of: Timestamp) -> Self {
        Self {
            request: request.to_string(),
            versions: tree.versions(),
            as_of,
            held_back: false,
            id: tree.id(),
        }
    }
}

impl Pin {
    pub(super) fn validate(&self) -> Result<()> {
        for tree in &self.trees {
            ensure!(
                tree.id.len() == 32 && tree.id.chars().all(|c| c.is_ascii_hexdigit()),
                "a tree's id is not valid"
            );
            ensure!(
                tree.versions
                    .iter()
                    .all(|version| is_plain_version(version)),
                "a version is not valid"
            );
        }
        Ok(())
    }

    /// A hash of the code that it lets run. The user is asked again when it changes.
    pub fn code_digest(&self) -> Option<String> {
        let trees = self.trees.iter();
        let code = Vec::from_iter(trees.map(|tree| (&tree.request, &tree.versions, &tree.id)));
        (!code.is_empty()).then(|| files::digest_data(json!(code)))
    }

    pub fn tree_for(&self, request: &Request) -> Option<&PinnedTree> {
        let text = request.to_string();
        self.trees.iter().find(|tree| tree.request == text)
    }

    /// Whether it has the packages of every variant of the definition that can be pinned.
    pub fn covers(&self, definition: &Definition) -> bool {
        let requests = requests_of(definition);
        requests
            .iter()
            .all(|request| self.tree_for(request).is_some())
    }

    /// Whether the definition no longer runs the packages that it was locked to.
    pub fn is_stale_for(&self, definition: &Definition) -> bool {
        !self.trees.is_empty() && !self.pins_code_of(definition)
    }

    /// Whether the definition runs packages, and this pins them all.
    pub fn pins_code_of(&self, definition: &Definition) -> bool {
        !requests_of(definition).is_empty() && self.covers(definition)
    }

    pub fn has_tools_of(&self, definition: &Definition) -> bool {
        self.tools_of.as_ref() == Some(&launch_digest(definition))
    }

    /// The launch with its own packages at their pinned versions, if it is one of the pin's.
    pub fn exact_launch(&self, launch: &Launch) -> Option<Launch> {
        let parsed = PackageLaunch::of(launch)?;
        let tree = self.tree_for(&parsed.request)?;
        Some(parsed.with_versions(launch, &tree.versions))
    }
}

impl WholePin {
    pub fn add_tree(&mut self, pinned: PinnedTree, tree: Tree) {
        self.trees.insert(pinned.id.clone(), tree);
        self.pin.trees.push(pinned);
    }

    /// Its own packages and the number of its tools, for people to read.
    pub fn summary(&self) -> String {
        let mut parts: Vec<String> = self.trees.values().map(Tree::headline).collect();
        parts.push(match self.tools.len() {
            _ if self.pin.tools_of.is_none() => "tools not listed yet".to_owned(),
            1 => "1 tool".to_owned(),
            count => format!("{count} tools"),
        });
        if self.trees.is_empty() {
            parts.push("its code is not pinned".to_owned());
        }
        parts.join("; ")
    }

    pub fn tree_for(&self, request: &Request) -> Option<(&PinnedTree, &Tree)> {
        let pinned = self.pin.tree_for(request)?;
        Some((pinned, self.trees.get(&pinned.id)?))
    }
}
