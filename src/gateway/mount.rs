//! Which servers are served, and as what.

use crate::mcp::launch::ResolvedLaunch;
use crate::model::Definition;
use crate::project::View;

#[derive(Clone)]
pub struct Selection {
    /// Servers, bundles and kits. Every enabled server is served when this is absent.
    pub only: Option<Vec<String>>,
    /// Servers that are in no layer.
    pub extra: Vec<Definition>,
    /// Serve what this agent would be given: its variants, and only the servers meant for it.
    pub agent: Option<String>,
    pub view: View,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            only: None,
            extra: Vec::new(),
            agent: None,
            view: View::PROJECT,
        }
    }
}

impl Selection {
    /// One server, bundle or kit.
    pub fn of(name: &str) -> Self {
        Self {
            only: Some(vec![name.to_owned()]),
            ..Self::default()
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Mount {
    /// With the selected agent's variant as its default.
    pub definition: Definition,
    /// An error says why there is none, such as a variable that is not set.
    pub launch: Result<ResolvedLaunch, String>,
}

impl Mount {
    /// Whether curation leaves the tool within reach.
    pub fn shows(&self, tool: &str) -> bool {
        self.definition.variants.default.options.shows_tool(tool)
    }

    /// Whether the running process can stay. Curation is the gateway's own business.
    pub(super) fn runs_like(&self, other: &Self) -> bool {
        match (&self.launch, &other.launch) {
            (Ok(ours), Ok(theirs)) => {
                let has_same_sign_in =
                    !ours.launch.is_remote() || ours.tokens.owner == theirs.tokens.owner;
                ours.launch == theirs.launch
                    && ours.fingerprint == theirs.fingerprint
                    && ours.share == theirs.share
                    && ours.stand_in_root == theirs.stand_in_root
                    && has_same_sign_in
            }
            (ours, theirs) => ours == theirs,
        }
    }
}
