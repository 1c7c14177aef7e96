//! Working out what each entry should be, and deciding what that means for the one that is there.
//!
//! `shared` does that for the files that a team may commit, and for the machine-wide ones. `personal`
//! adds what is for this user alone, and `gateway` the entry that stands for many servers. `fitting`
//! then fits each wish to what the file has.

mod entries;
mod exposure;
mod fitting;
mod gateway;
mod personal;
mod shared;

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

pub use gateway::served_names;

use super::authorship::{Authorship, authorship, claimed_part};
use super::decide::{Goal, decide};
use super::inventory::Places;
use super::record::Cause;
use super::{Bar, Decision, Inventory, Note, Reason, Report, Request, Site};
use crate::agent::{Agents, Launcher, Readers, Rendered, Scope, Style, Target, means_the_same};
use crate::edit::Map;
use crate::model::merge::{Winner, three_way};
use crate::packages::Installs;
use crate::project::{Layers, ListKind, Server, ServerList, View};

/// An entry that a file should have, with what is to be recorded of it.
#[derive(Clone)]
pub struct Desired {
    pub rendered: Rendered,
    /// The server is off and the agent has no off switch, so the file is to have no entry for now.
    pub is_withheld: bool,
    pub is_on: bool,
    pub cause: Cause,
    pub style: Style,
    /// It holds something of the user's personal layer.
    pub is_personal: bool,
    /// Who may read the file, if the entry starts mcpsmgr.
    pub(super) readers: Option<Readers>,
    /// For the gateway's entry, the servers that it is limited to.
    pub gateway: Option<Vec<String>>,
    pub gateway_mode: crate::model::GatewayMode,
    /// False for a gateway entry with a server behind it that the user has not accepted.
    pub(super) is_accepted: bool,
    /// For a listed entry, the digest of what every machine writes.
    pub(super) shared_digest: Option<String>,
}

/// What should become of one name in one file.
#[derive(Clone)]
pub enum Wanted {
    Entry(Box<Desired>),
    /// The user named it for removal.
    Removed,
    /// We deployed it, and nothing asks for it any more.
    Unwanted,
    /// It is not ours, or not what the request is about.
    Unmanaged,
    /// It is in a personal site that worktrees share, and another of them may need it.
    AnotherWorktrees,
    /// We deployed it, and it is gone: the checkout is on another branch, or the user deleted it from
    /// a machine-wide file. Only naming it brings it back.
    Gone,
    Impossible(Reason),
}

impl Wanted {
    pub fn desired(&self) -> Option<&Desired> {
        match self {
            Self::Entry(desired) => Some(desired),
            _ => None,
        }
    }

    /// When agents share a file, the wish with the highest rank stands.
    fn rank(&self) -> u8 {
        match self {
            Self::Unmanaged => 0,
            Self::Gone => 1,
            Self::Unwanted => 2,
            Self::Removed => 3,
            Self::AnotherWorktrees => 4,
            Self::Impossible(_) => 5,
            Self::Entry(_) => 6,
        }
    }
}

/// One name in one file.
pub struct Slot<'a> {
    /// Where agents share the file, this is the one whose spelling the entry has.
    pub site: Site<'a>,
    pub name: String,
    /// The agents that the entry is for.
    pub agents: Vec<String>,
    pub wanted: Wanted,
    pub decision: Decision,
    /// What the name stands for. The gateway and unmanaged entries have no server.
    pub server: Option<Rc<Server>>,
    pub is_present: bool,
    /// The file has the very entry that we would write.
    pub is_as_wanted: bool,
    /// Our record of the file has the name.
    pub is_recorded: bool,
    /// The command names this very entry.
    pub is_named: bool,
    /// `import` took the entry in.
    pub is_imported: bool,
    /// The keys that the present entry has beyond what we would write, as far as they say anything.
    pub extra_keys: Vec<String>,
    /// What is wrong with the packages of the locked server that it starts.
    pub cannot_start: Option<Reason>,
    /// A setting of the agent keeps the present entry from loading.
    pub bar: Option<Bar>,
    /// The list gives the entry this key, and it stands under another.
    pub(super) new_key: Option<String>,
    /// The present entry has a flaw, and is rewritten even if it means the right thing.
    is_to_be_mended: bool,
    /// Every agent that the file was looked at for.
    pub(super) seen_for: Vec<String>,
    /// The entry is to be recorded as this, and not as what we would write.
    pub(super) claimed_as: Option<Map>,
    /// Why writing the entry would put a secret where the user has to allow it first.
    pub(super) exposure: Option<Reason>,
    pub(super) places: Places,
}

impl Slot<'_> {
    /// Whether somebody else's entry has the name, and is another server.
    pub fn is_foreign(&self) -> bool {
        matches!(
            self.decision,
            Decision::Blocked {
                reason: Reason::DifferentEntry(_),
                ..
            }
        )
    }

    /// Whether the entry has, or would be left with, nothing beyond what we write.
    pub fn is_plain(&self) -> bool {
        match (&self.decision, self.wanted.desired()) {
            (Decision::Update(entry), Some(desired)) => {
                means_the_same(self.site.target.agent, entry, &desired.rendered.entry)
            }
            _ => self.is_as_wanted,
        }
    }

    /// Whether the user has accepted all that the entry would start.
    pub fn is_accepted(&self) -> bool {
        self.server.as_ref().is_none_or(|server| server.is_accepted)
            && self
                .wanted
                .desired()
                .is_none_or(|desired| desired.is_accepted)
    }
}

pub struct Survey<'a> {
    pub request: Request<'a>,
    pub slots: Vec<Slot<'a>>,
    /// The targets whose files could not be read, and which have no slots for that reason.
    pub unreadable: Vec<(Target<'a>, anyhow::Error)>,
    pub notes: Vec<Note>,
    pub inventory: Inventory<'a>,
}

impl<'a> Survey<'a> {
    /// Reads the files that the request is about, and changes nothing.
    pub fn take(layers: &Layers, agents: &'a Agents, mut request: Request<'a>) -> Result<Self> {
        let mut inventory = Inventory::default();
        add_sharing_agents(&mut request, &mut inventory, layers, agents)?;
        let mut surveyor = Surveyor {
            layers,
            agents,
            request: &request,
            inventory,
            launcher: Launcher::new(&layers.context),
            head: layers.branch(),
            servers: HashMap::new(),
            slots: IndexMap::new(),
            notes: Vec::new(),
            local_entries: IndexSet::new(),
            switched_off: IndexSet::new(),
            local_gateway: None,
        };
        let mut unreadable = Vec::new();
        for asked in &request.targets {
            match surveyor.open(asked) {
                Ok(places) => surveyor.survey_target(asked, &places)?,
                Err(error) => unreadable.push((asked.target, error)),
            }
        }
        let mut slots: Vec<Slot> = std::mem::take(&mut surveyor.slots).into_values().collect();
        for slot in &mut slots {
            surveyor.decide(slot)?;
            surveyor.spare_if_tracked(slot);
        }
        let Surveyor {
            notes, inventory, ..
        } = surveyor;
        Ok(Self {
            request,
            slots,
            unreadable,
            notes,
            inventory,
        })
    }

    pub(super) fn has_read(&self, agent: &str, scope: Scope) -> bool {
        self.read_targets()
            .any(|target| target.agent.id == agent && target.scope == scope)
    }

    pub(super) fn has_read_any(&self, scope: Scope) -> bool {
        self.read_targets().any(|target| target.scope == scope)
    }

    /// The targets that were asked for and could be read.
    pub fn read_targets(&self) -> impl Iterator<Item = Target<'a>> {
        let targets = self.request.targets.iter().map(|asked| asked.target);
        targets.filter(|target| self.unreadable.iter().all(|(failed, _)| failed != target))
    }

    /// Moves the errors of the files that could not be read into `report`: as failures where the
    /// request depends on the file, and else as warnings.
    pub fn report_unreadable(&mut self, layers: &Layers, report: &mut Report) {
        for (target, error) in std::mem::take(&mut self.unreadable) {
            if self.depends_on(layers, target) {
                report.failures.push(error);
            } else {
                report.warn(format!("{error:#}"));
            }
        }
    }

    /// Whether it matters that the target cannot be read. It does not for a machine-wide file that
    /// the user did not name and that we have never written to.
    pub fn depends_on(&self, layers: &Layers, target: Target) -> bool {
        let site = Site::entries(target);
        if self.request.names_target(site) {
            return true;
        }
        !self.request.tolerates_others && (target.scope != Scope::Global || site.has_record(layers))
    }
}

/// An entry in a file that several agents read is decided for all of them at once, or one agent's
/// command would take out what another still wants.
fn add_sharing_agents<'a>(
    request: &mut Request<'a>,
    inventory: &mut Inventory<'a>,
    layers: &Layers,
    agents: &'a Agents,
) -> Result<()> {
    let targets: Vec<Target> = request.targets.iter().map(|asked| asked.target).collect();
    for target in targets {
        let Ok(places) = inventory.load(layers, Site::entries(target)) else {
            continue;
        };
        let mut ids: IndexSet<&str> = IndexSet::new();
        for at in places.iter() {
            let recorded = inventory.files[at.file].record.entries.values();
            ids.extend(
                recorded
                    .flat_map(|written| written.agents())
                    .map(String::as_str),
            );
        }
        let listed = layers
            .list(ListKind::of(target.scope))?
            .map(ServerList::mentioned_agents)
            .unwrap_or_default();
        ids.extend(listed.iter().map(String::as_str));
        for agent in ids.into_iter().filter_map(|id| agents.find(id)) {
            let other = agent.target(target.scope);
            if other != target
                && other.file(&layers.context).as_ref() == Some(&places[0].place.path)
            {
                request.target(other);
            }
        }
    }
    Ok(())
}

/// What a lookup gave. An error is kept as text, since every entry of the server reports it.
type Lookup = Result<Option<Rc<Server>>, String>;

struct Surveyor<'a, 'l> {
    layers: &'l Layers,
    agents: &'a Agents,
    request: &'l Request<'a>,
    inventory: Inventory<'a>,
    launcher: Launcher<'l>,
    /// The git branch that is checked out.
    head: Option<String>,
    servers: HashMap<(Perspective, String), Lookup>,
    /// By the index of the file, and the name.
    slots: IndexMap<(usize, String), Slot<'a>>,
    notes: Vec<Note>,
    /// While an agent is surveyed, the names that need an entry in its personal layer.
    local_entries: IndexSet<String>,
    /// While an agent is surveyed, the project's entries that the user has switched off.
    switched_off: IndexSet<String>,
    /// While an agent is surveyed, the gateway entry that its personal layer needs.
    local_gateway: Option<Desired>,
}

/// Whose idea of a server is wanted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Perspective {
    /// What the lookup gives for files of this scope.
    User(Scope),
    /// What the project has without what the user has made with `--local`.
    Shared,
    /// What the list for files of this scope says, whatever the user has locally.
    List(Scope),
}

impl<'a> Surveyor<'a, '_> {
    fn lookup(&mut self, name: &str, perspective: Perspective) -> Lookup {
        let layers = self.layers;
        let cached = self
            .servers
            .entry((perspective, name.to_owned()))
            .or_insert_with(|| {
                let found = match perspective {
                    Perspective::User(scope) => layers.find(name, View::of(scope)),
                    Perspective::Shared => layers.find(name, View::SHARED),
                    Perspective::List(scope) => layers.find_listed(name, ListKind::of(scope)),
                };
                found
                    .map(|server| server.map(Rc::new))
                    .map_err(|error| format!("{error:#}"))
            });
        cached.clone()
    }

    fn note(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Notes what one agent wants of a name. Another that reads the same file may have spoken already.
    fn want(
        &mut self,
        site: Site<'a>,
        places: &Places,
        name: &str,
        wanted: Wanted,
        server: Option<Rc<Server>>,
    ) {
        let claim = self
            .request
            .part_for(site)
            .and_then(|asked| asked.claim_on(site, name));
        let (wanted, is_to_be_mended) = self.fit_to_file(site, places, name, wanted);
        let id = &site.target.agent.id;
        let mut slot = Slot {
            site,
            name: name.to_owned(),
            agents: Vec::from_iter(wanted.desired().map(|_| id.clone())),
            decision: Decision::Keep,
            server,
            is_present: self.inventory.find(places, name).is_some(),
            is_as_wanted: match (wanted.desired(), self.inventory.find(places, name)) {
                (Some(desired), Some((current, _))) => {
                    means_the_same(site.target.agent, current, &desired.rendered.entry)
                }
                _ => false,
            },
            is_recorded: self.inventory.written(places, name).is_some(),
            is_named: self.is_named(site, name),
            is_imported: claim.is_some_and(|claim| claim.is_import)
                || self
                    .inventory
                    .written(places, name)
                    .is_some_and(|written| written.is_imported),
            is_to_be_mended,
            extra_keys: Vec::new(),
            cannot_start: None,
            bar: None,
            new_key: None,
            seen_for: vec![id.clone()],
            claimed_as: None,
            exposure: None,
            places: places.clone(),
            wanted,
        };
        if claim.is_some()
            && let Some((current, _)) = self.inventory.find(places, name)
        {
            let wanted_entry = slot.wanted.desired().map(|desired| &desired.rendered.entry);
            slot.claimed_as = Some(claimed_part(site.target.agent, current, wanted_entry));
        }
        let key = (places[0].file, name.to_owned());
        match self.slots.get_mut(&key) {
            Some(other) => {
                if let Some(warning) = share_slot(other, slot, self.agents) {
                    self.note(Note::Warning(warning));
                }
            }
            None => {
                self.slots.insert(key, slot);
            }
        }
    }

    fn decide(&mut self, slot: &mut Slot<'a>) -> Result<()> {
        let goal = match &slot.wanted {
            Wanted::Entry(desired) if desired.is_withheld => {
                Goal::Withheld(&desired.rendered.entry)
            }
            Wanted::Entry(desired) if slot.is_to_be_mended => Goal::Mended(&desired.rendered.entry),
            Wanted::Entry(desired) => Goal::Entry(&desired.rendered.entry),
            Wanted::Removed => Goal::Removed,
            Wanted::Unwanted => Goal::Unwanted,
            Wanted::Unmanaged | Wanted::AnotherWorktrees | Wanted::Gone => return Ok(()),
            Wanted::Impossible(reason) => {
                slot.decision = Decision::Blocked {
                    reason: reason.clone(),
                    proposal: None,
                };
                return Ok(());
            }
        };
        let mut decision = self.compare(slot, goal)?;
        decision = self.fit_to_surroundings(slot, decision);
        let is_only_claimed =
            slot.claimed_as.is_some() && !slot.is_named && slot.wanted.desired().is_some();
        if is_only_claimed {
            decision = Decision::Keep;
        } else {
            slot.claimed_as = None;
        }

        let is_accepted = self.request.ignores_acceptance || slot.is_accepted();
        if !is_accepted && slot.wanted.desired().is_some() {
            let name = &slot.name;
            decision = match decision {
                Decision::Add(entry)
                | Decision::Update(entry)
                | Decision::Blocked {
                    proposal: Some(entry),
                    ..
                } => Decision::Blocked {
                    reason: Reason::NotAccepted,
                    proposal: Some(entry),
                },
                Decision::Keep
                    if slot
                        .wanted
                        .desired()
                        .is_some_and(|desired| desired.rendered.launcher_reason.is_some()) =>
                {
                    self.note(Note::Warning(format!(
                        "`{name}` is new or changed in mcpsmgr.toml or mcpsmgr.lock, and will not start until you accept it with `mcpsmgr sync`"
                    )));
                    Decision::Keep
                }
                other => other,
            };
        }
        slot.decision = decision;
        if !self.request.ignores_acceptance && !self.request.installs_afterwards {
            self.check_packages(slot);
        }
        if !is_only_claimed {
            self.hold_back_secrets(slot);
        }
        Ok(())
    }

    /// Says so if the entry starts a locked server that could not start. The entry is right all the same.
    fn check_packages(&mut self, slot: &mut Slot<'a>) {
        let (Some(server), Some(desired)) = (&slot.server, slot.wanted.desired()) else {
            return;
        };
        let Some(pinned) = server
            .pin
            .as_ref()
            .filter(|_| server.is_accepted && desired.is_on)
        else {
            return;
        };
        let name = &slot.name;
        let reason = if server.has_stale_pin() {
            Reason::StalePin(server.layer.lock_command(name))
        } else if desired.style != Style::Portable
            && !self.layers.has_changed_pin(name)
            && !server.is_installed(&Installs::new(&self.layers.store))
        {
            Reason::NotInstalled(pinned.layer.install_command(name))
        } else {
            return;
        };
        self.note(Note::Warning(format!(
            "`{name}` cannot start: {reason}. {}",
            reason.remedy(name, "")
        )));
        slot.cannot_start = Some(reason);
    }

    fn compare(&self, slot: &Slot<'a>, goal: Goal) -> Result<Decision> {
        let agent = slot.site.target.agent;
        let Some((current, at)) = self.inventory.find(&slot.places, &slot.name) else {
            return Ok(match (decide(agent, goal, None), self.former_entry(slot)) {
                // A renamed entry keeps whatever was done to it by hand.
                (Decision::Add(wanted), Some((written, former))) => {
                    Decision::Add(three_way(written, former, &wanted, Winner::Current).map)
                }
                (decision, _) => decision,
            });
        };
        let is_as_wanted = matches!(goal, Goal::Entry(wanted) if wanted == current);
        let mut decision = Decision::Keep;
        if !is_as_wanted {
            let written = self.inventory.written(&slot.places, &slot.name);
            let mut author = match &slot.claimed_as {
                Some(claimed) => Authorship::WrittenAs(claimed.clone()),
                None => authorship(
                    self.layers,
                    slot,
                    &self.inventory.files[at.file],
                    current,
                    written,
                )?,
            };
            let mut lenient = Map::new();
            if let (Goal::Entry(wanted), Authorship::WrittenAs(written), Some(desired)) =
                (goal, &mut author, slot.wanted.desired())
            {
                lenient.clone_from(wanted);
                Self::yield_own_keys(slot.site, desired, current, written, &mut lenient);
            }
            let goal = if lenient.is_empty() {
                goal
            } else {
                Goal::Entry(&lenient)
            };
            decision = decide(agent, goal, Some((current, author.as_recorded())));
        }
        let stands_in_obsolete_place = slot.places.iter().any(|at| {
            at.place.obsolete
                && self.inventory.files[at.file]
                    .entry(&at.place.section, &slot.name)
                    .is_some()
        });
        if decision == Decision::Keep && stands_in_obsolete_place {
            decision = Decision::Update(current.clone());
        }
        Ok(decision)
    }

    /// For a server that is being renamed, its old entry as we wrote it and as it stands.
    fn former_entry<'s>(&'s self, slot: &'s Slot) -> Option<(&'s Map, &'s Map)> {
        let (from, _) = self
            .request
            .rename
            .as_ref()
            .filter(|(_, to)| *to == slot.name)?;
        let written = self.inventory.written(&slot.places, from)?.entry.as_ref()?;
        Some((written, self.inventory.find(&slot.places, from)?.0))
    }
}

/// Joins what two agents want of one entry, and returns a warning if one of them loses by it.
fn share_slot<'a>(kept: &mut Slot<'a>, mut other: Slot<'a>, agents: &Agents) -> Option<String> {
    let comes_first =
        agents.position(other.site.target.agent) < agents.position(kept.site.target.agent);
    if other.wanted.rank() > kept.wanted.rank()
        || (other.wanted.rank() == kept.wanted.rank() && comes_first)
    {
        std::mem::swap(kept, &mut other);
    }
    kept.agents.extend(other.agents);
    kept.seen_for.extend(other.seen_for);
    let name = &kept.name;
    let winner = &kept.site.target.agent.name;
    let loser = &other.site.target.agent.name;
    match (&kept.wanted, &other.wanted) {
        (Wanted::Entry(_), Wanted::Removed) => Some(format!(
            "{loser} still loads `{name}`, from the file that it shares with {winner}"
        )),
        (Wanted::Entry(ours), Wanted::Entry(theirs)) => {
            kept.is_named |= other.is_named;
            (other.is_named && ours.rendered.entry != theirs.rendered.entry).then(|| {
                format!("{loser} shares its file with {winner}, and gets `{name}` as that wants it")
            })
        }
        _ => None,
    }
}
