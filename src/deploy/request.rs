//! What a command asks of the agents' files.

use indexmap::{IndexMap, IndexSet};

use super::{Holds, Site};
use crate::agent::{Scope, Style, Target};

/// Which entries a request is about, besides those that it names.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Extent {
    /// Those that we deployed, those that are listed, and the user's local ones.
    #[default]
    Deployed,
    /// Those, and entries that somebody else wrote under the name of a known server.
    Everything,
    /// Only those that are or were listed, and the user's local ones.
    Listed,
}

/// The taking over of an entry as it stands.
#[derive(Clone, Default)]
pub struct Claim {
    /// The entry's key in the file, if the survey may not know it.
    pub key: Option<String>,
    /// The style that the entry is written in, or is to be.
    pub style: Option<Style>,
    /// Somebody else wrote the entry, and we did not merely take an edit of ours.
    pub is_import: bool,
    /// It is brought in line with its server at once.
    pub is_rewritten: bool,
}

/// What is asked of one target.
#[derive(Clone)]
pub struct TargetRequest<'a> {
    pub target: Target<'a>,
    /// The user named the target. A file that cannot be read then stops the command, and a
    /// machine-wide file gets back what was deleted from it.
    pub is_named: bool,
    /// The servers to deploy.
    pub put: IndexSet<String>,
    /// The entries to take out, whoever wrote them.
    pub take: IndexSet<String>,
    /// The same, in the agent's personal layer.
    pub take_local: IndexSet<String>,
    /// The entries that count as ours, by scope and name. Those in the agent's personal layer go with
    /// its project target.
    pub claims: IndexMap<(Scope, String), Claim>,
    /// The servers to move behind a gateway entry. No servers means all of them.
    pub serve: Option<Vec<String>>,
    /// The mode for that entry. Without one, it keeps the mode that it has.
    pub gateway_mode: Option<crate::model::GatewayMode>,
}

impl TargetRequest<'_> {
    pub(super) fn claim_on(&self, site: Site, name: &str) -> Option<&Claim> {
        if self.claims.is_empty() || site.holds != Holds::Entries {
            return None;
        }
        self.claims.get(&(site.target.scope, name.to_owned()))
    }

    /// The claim on the entry in the target's own file.
    pub(super) fn claim(&self, name: &str) -> Option<&Claim> {
        self.claim_on(Site::entries(self.target), name)
    }

    /// Whether the request names this entry, even if it is otherwise about other servers.
    pub(super) fn names(&self, name: &str) -> bool {
        self.put.contains(name) || self.take.contains(name) || self.claim(name).is_some()
    }
}

#[derive(Clone, Default)]
pub struct Request<'a> {
    pub targets: Vec<TargetRequest<'a>>,
    /// The only servers to look at, when this is set.
    pub names: Option<IndexSet<String>>,
    pub extent: Extent,
    /// Without one, each entry keeps the style that it was last deployed in.
    pub style: Option<Style>,
    /// A server's old and new name. Its entries move, with what was added to them by hand.
    pub rename: Option<(String, String)>,
    /// The command is about the targets that it names. What is blocked in the others is only a warning.
    pub tolerates_others: bool,
    /// The command was given with `--local`. It changes nothing that git tracks, and a setting that
    /// cannot reach an agent for that reason is an error.
    pub is_local: bool,
    /// Compare with the list whether or not the user has accepted it. Nothing may be written then.
    pub ignores_acceptance: bool,
    /// The command goes on to install the locked servers, and reports what it cannot.
    pub installs_afterwards: bool,
}

impl<'a> Request<'a> {
    /// A request to bring the entries of `names` in line after a change to those servers.
    pub fn following(names: impl IntoIterator<Item = impl ToString>) -> Self {
        Self {
            tolerates_others: true,
            ..Self::about(names)
        }
    }

    pub(super) fn names_target(&self, site: Site) -> bool {
        self.part_for(site).is_some_and(|asked| asked.is_named)
    }

    /// The part that has a say in the site. An agent's personal sites go with its project target.
    pub(super) fn part_for(&self, site: Site) -> Option<&TargetRequest<'a>> {
        self.targets.iter().find(|asked| {
            asked.target.agent.id == site.target.agent.id
                && (asked.target.scope == Scope::Global) == site.is_machine_wide()
        })
    }

    /// A request about `names` alone.
    pub fn about(names: impl IntoIterator<Item = impl ToString>) -> Self {
        Self {
            names: Some(names.into_iter().map(|name| name.to_string()).collect()),
            ..Self::default()
        }
    }

    /// The part of the request for `target`, which is added if it is not there yet.
    pub fn target(&mut self, target: Target<'a>) -> &mut TargetRequest<'a> {
        let known = self.targets.iter().position(|asked| asked.target == target);
        let index = known.unwrap_or_else(|| {
            self.targets.push(TargetRequest {
                target,
                is_named: false,
                put: IndexSet::new(),
                take: IndexSet::new(),
                take_local: IndexSet::new(),
                claims: IndexMap::new(),
                serve: None,
                gateway_mode: None,
            });
            self.targets.len() - 1
        });
        &mut self.targets[index]
    }

    /// Like [`Self::target`], for a target that the user named.
    pub fn named_target(&mut self, target: Target<'a>) -> &mut TargetRequest<'a> {
        let asked = self.target(target);
        asked.is_named = true;
        asked
    }

    pub fn add_targets(&mut self, targets: impl IntoIterator<Item = Target<'a>>) {
        for target in targets {
            self.target(target);
        }
    }

    pub fn covers(&self, name: &str) -> bool {
        self.names.as_ref().is_none_or(|names| names.contains(name))
    }
}
