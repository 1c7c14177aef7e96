//! Fitting a wish to the entry that already stands in the file, so that one which works is left as it is.

use super::{Desired, Slot, Surveyor, Wanted};
use crate::agent::{self, Scope, Style};
use crate::deploy::authorship::launch_part;
use crate::deploy::inventory::Places;
use crate::deploy::record::Cause;
use crate::deploy::{Decision, Holds, Reason, Site, prompts};
use crate::edit::Map;
use crate::project::Layer;

impl<'a> Surveyor<'a, '_> {
    /// The wish as it can be had in this file. Also returns whether the present entry is to be
    /// rewritten although it means the right thing.
    pub(super) fn fit_to_file(
        &self,
        site: Site<'a>,
        places: &Places,
        name: &str,
        wanted: Wanted,
    ) -> (Wanted, bool) {
        let mut desired = match wanted {
            Wanted::Entry(desired) if site.holds == Holds::Entries => desired,
            other => return (other, false),
        };
        if let Some(reason) = self.inventory.obstacle_to(places, name) {
            return (Wanted::Impossible(reason), false);
        }
        let mut is_to_be_mended = false;
        if let Some((current, _)) = self.inventory.find(places, name)
            && *current != desired.rendered.entry
        {
            let may_mend = self.may_mend(site, places, name, &desired);
            is_to_be_mended = may_mend
                && !agent::flaws(site.target, current, self.layers.context.platform).is_empty();
            if !is_to_be_mended {
                keep_equivalent_launch(site, current, &mut desired, may_mend);
            }
        }
        match desired.rendered.launcher_reason {
            Some(reason) if desired.style == Style::Portable && !desired.is_withheld => {
                (Wanted::Impossible(Reason::NeedsLauncher(reason)), false)
            }
            _ => (Wanted::Entry(desired), is_to_be_mended),
        }
    }

    /// An entry that we have taken in as it stands, or that a list speaks for, is mended only by a
    /// command that names it. A refresh then changes no byte, on any machine.
    fn may_mend(&self, site: Site, places: &Places, name: &str, desired: &Desired) -> bool {
        let asked = self.request.part_for(site);
        if asked.is_some_and(|asked| asked.claim_on(site, name).is_some()) {
            return false;
        }
        let is_imported = self
            .inventory
            .written(places, name)
            .is_some_and(|written| written.is_imported);
        self.is_named(site, name)
            || self.request.style == Some(Style::Inline)
            || !(is_imported || desired.cause == Cause::Listed)
    }

    /// Whether the command names this very entry.
    pub(super) fn is_named(&self, site: Site, name: &str) -> bool {
        let is_named_locally =
            self.request.is_local && self.request.names_target(site) && !site.is_machine_wide();
        let is_asked_for = self.request.part_for(site).is_some_and(|asked| {
            let is_rewritten = asked
                .claim_on(site, name)
                .is_some_and(|claim| claim.is_rewritten);
            is_rewritten || asked.put.contains(name) || asked.take.contains(name)
        });
        is_asked_for || (is_named_locally && self.request.covers(name))
    }

    /// Looks beyond the entry's own fields: at its key, at the prompts that it needs, and at the agent's
    /// lists of servers. Returns the decision that follows.
    pub(super) fn fit_to_surroundings(&self, slot: &mut Slot<'a>, decision: Decision) -> Decision {
        let (Wanted::Entry(desired), Holds::Entries, Some((current, at))) = (
            &slot.wanted,
            slot.site.holds,
            self.inventory.find(&slot.places, &slot.name),
        ) else {
            return decision;
        };
        let agent = slot.site.target.agent;
        let file = &self.inventory.files[at.file];
        let key = self.inventory.key_of(&slot.places, &slot.name);
        slot.bar = file.bar_on(key, &self.layers.context);
        if !slot.is_as_wanted
            && let Some(found) = agent::meaning(agent, current)
        {
            let own = found.options.native.into_iter();
            let extra = own.filter(|(key, value)| {
                !desired.rendered.entry.contains_key(key) && !agent::is_empty(value)
            });
            slot.extra_keys = extra.map(|(key, _)| key).collect();
        }

        // Every clone has to come to the same key, so a list's word for it counts.
        if desired.cause == Cause::Listed
            && slot.site.target.scope == Scope::Project
            && let Some(server) = slot
                .server
                .as_ref()
                .filter(|server| server.layer == Layer::TEAM)
        {
            let listed_key = server
                .definition
                .variants
                .entry_name(&agent.id)
                .unwrap_or(&slot.name);
            if listed_key != key && self.inventory.has_key(&slot.places, listed_key) {
                return Decision::Blocked {
                    reason: Reason::ListedKeyTaken(listed_key.to_owned()),
                    proposal: None,
                };
            }
            slot.new_key = (listed_key != key).then(|| listed_key.to_owned());
        }
        let is_incomplete =
            slot.new_key.is_some() || prompts::lacks_any(file, &desired.rendered.prompts);
        match decision {
            Decision::Keep if is_incomplete => Decision::Update(current.clone()),
            other => other,
        }
    }

    /// Agents change keys of their own, such as `autoApprove`, as the user works. Where no team shares
    /// the entry and the definition has not changed such a key, this leaves it out of the comparison.
    pub(super) fn yield_own_keys(
        site: Site,
        desired: &Desired,
        current: &Map,
        written: &mut Map,
        wanted: &mut Map,
    ) {
        if desired.cause == Cause::Listed && site.target.scope == Scope::Project {
            return;
        }
        for key in &desired.rendered.native_keys {
            let is_edited = current.contains_key(key) && current.get(key) != written.get(key);
            if is_edited
                && written.get(key) == wanted.get(key)
                && !agent::is_launch_key(key, Some(site.target.agent))
            {
                written.shift_remove(key);
                wanted.shift_remove(key);
            }
        }
    }
}

/// Where we would write the launcher only because the agent cannot express the launch, a hand-written
/// entry may reach the server in a way of its own. With `only_bridge`, just `mcp-remote` counts.
fn keep_equivalent_launch(site: Site, current: &Map, desired: &mut Desired, only_bridge: bool) {
    let agent = site.target.agent;
    let rendered = &mut desired.rendered;
    let Some(equivalent) = &rendered.equivalent else {
        return;
    };
    let is_bridge = equivalent.is_remote() && agent::is_stdio(current, agent) == Some(true);
    if (only_bridge && !is_bridge)
        || agent::meaning(agent, current).is_none_or(|found| found.launch != *equivalent)
    {
        return;
    }
    let mut entry = launch_part(agent, current);
    for (key, value) in std::mem::take(&mut rendered.entry) {
        if rendered.native_keys.contains(&key) || !agent::is_launch_key(&key, Some(agent)) {
            entry.insert(key, value);
        }
    }
    entry.append(&mut rendered.dropped_keys);
    rendered.entry = entry;
    rendered.launcher_reason = None;
    rendered.copies.clear();

    desired.readers = None;
}
