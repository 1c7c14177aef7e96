//! Turning a survey's decisions into edits, records and a report.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::agent_file::AgentFile;
use super::authorship::claimed_part;
use super::locking::update_lock;
use super::record::{Cause, Written, entry_digest};
use super::survey::Desired;
use super::{
    Action, Change, Consent, Decision, Destination, Holds, Inventory, Reason, Report, Request,
    Slot, Survey, Wanted, advice, loadable, prompts,
};
use crate::agent::{self, Agents, Launcher, Readers, Scope, Style};
use crate::edit::Map;
use crate::model::{self, credentials, template};
use crate::project::{Layer, Layers, ListKind, View, destination};
use crate::store::{Grant, Secret};
use crate::txn::Transaction;

/// How many earlier forms of an entry are remembered, for the branches that still have them.
const EARLIER_FORMS: usize = 8;

/// Plans what the survey has decided. What is blocked stays as it is, unless the user consents.
pub fn apply(
    mut survey: Survey,
    layers: &mut Layers,
    agents: &Agents,
    txn: &mut Transaction,
    consent: &Consent,
) -> Result<Report> {
    let mut report = Report {
        notes: std::mem::take(&mut survey.notes),
        ..Report::default()
    };
    for slot in &mut survey.slots {
        overrule(slot, consent, &survey.inventory, &mut report);
    }
    if !survey.request.is_local {
        update_locks(&survey, layers, agents)?;
    }

    let mut applier = Applier {
        head: layers.branch(),
        layers,
        agents,
        txn,
        inventory: std::mem::take(&mut survey.inventory),
        report: &mut report,
        needs: IndexMap::new(),
        started_by_name: Vec::new(),
        shared_launchers: Vec::new(),
    };
    for file in &mut applier.inventory.files {
        file.leave_former_section()?;
    }
    for slot in &survey.slots {
        match &slot.decision {
            Decision::Blocked { reason, .. } if is_tolerated(slot, reason, &survey.request) => {
                applier.report.warn(format!(
                    "`{}` in {} is left as it is: {reason}",
                    slot.name,
                    slot.site.label()
                ));
            }
            _ => applier.apply_slot(slot)?,
        }
    }
    applier.report_shared_launchers();
    applier.report_needs();
    if let Some(checkout) = applier.layers.checkout() {
        checkout.note_store(
            applier.txn,
            &applier.started_by_name,
            &applier.layers.context,
        )?;
    }
    loadable::check_layers(&applier.inventory, applier.layers, agents, applier.report)?;
    loadable::warn_of_shared_files(&applier.inventory, applier.layers, agents, applier.report);
    for file in std::mem::take(&mut applier.inventory.files) {
        applier.save(file)?;
    }

    survey.report_unreadable(layers, &mut report);
    Ok(report)
}

/// The place that a slot's entry is written to: where it stands, unless the agent does not read it there.
fn home<'s>(slot: &'s Slot, inventory: &'s Inventory) -> &'s super::inventory::FilePlace {
    match inventory.find(&slot.places, &slot.name) {
        Some((_, at)) if !at.place.obsolete || slot.wanted.desired().is_none() => at,
        _ => &slot.places[0],
    }
}

/// An entry that cannot be portable is never tolerated, since the user asked for all of them to be.
fn is_tolerated(slot: &Slot, reason: &Reason, request: &Request) -> bool {
    request.tolerates_others
        && !request.names_target(slot.site)
        && !matches!(reason, Reason::NeedsLauncher(_))
}

fn overrule(slot: &mut Slot, consent: &Consent, inventory: &Inventory, report: &mut Report) {
    let Decision::Blocked { reason, proposal } = &slot.decision else {
        return;
    };
    let path = &home(slot, inventory).place.path;
    let is_allowed = |reason: &Reason| match reason {
        Reason::NeedsCopy(_) => consent.was_confirmed_at_prompt(path, &slot.name),
        Reason::TrackedSecret => consent.confirms(path, &slot.name),
        _ if slot.is_named => consent.allows_named(path, &slot.name),
        _ => consent.confirms(path, &slot.name),
    };
    // Consent to replace an entry does not cover putting a secret on the disk.
    if let Some(exposure) = &slot.exposure
        && is_allowed(reason)
        && !is_allowed(exposure)
    {
        slot.decision = Decision::Blocked {
            reason: exposure.clone(),
            proposal: proposal.clone(),
        };
        return;
    }
    if reason.can_be_overruled() && is_allowed(reason) {
        if !consent.confirms(path, &slot.name) {
            let label = slot.site.label();
            report.warn(format!(
                "`-y` replaces `{}` in {label}, although {}; `mcpsmgr undo` brings it back",
                slot.name,
                reason.as_clause()
            ));
        }
        slot.decision = proposal.clone().map_or(Decision::Remove, Decision::Update);
    }
}

fn update_locks(survey: &Survey, layers: &mut Layers, agents: &Agents) -> Result<()> {
    for kind in [ListKind::Team, ListKind::Machine] {
        let is_concerned = survey.has_read_any(kind.scope())
            || layers
                .open_lists()
                .any(|list| list.kind == kind && list.is_changed());
        if is_concerned
            && let Some(list) = layers.list_mut(kind)?
            && let Some(mut lock) = list.lock_mut()?.cloned()
        {
            update_lock(&mut lock, list, survey, agents);
            list.set_lock(lock);
        }
    }
    Ok(())
}

impl Slot<'_> {
    /// The strings of an entry with inline secrets that its definition does not have. They may be
    /// values that have been replaced since, and that the store no longer knows.
    pub fn inline_values(&self, inventory: &Inventory) -> Vec<String> {
        let agent = self.site.target.agent;
        let is_inline = inventory
            .written(&self.places, &self.name)
            .is_some_and(|written| written.inline_secrets);
        if !is_inline {
            return Vec::new();
        }
        let entry = inventory.find(&self.places, &self.name);
        let Some(Ok(config)) = entry.map(|(entry, _)| agent::decode(entry, Some(agent))) else {
            return Vec::new();
        };
        let defined = self
            .server
            .as_ref()
            .and_then(|server| server.definition.variants.for_agent(&agent.id).ok());
        let harmless = defined
            .as_ref()
            .map(|config| config.launch.strings())
            .unwrap_or_default();
        let mut values = Vec::new();
        for (slot, text) in config.launch.strings() {
            if slot != model::Slot::Command && harmless.iter().all(|(_, known)| *known != text) {
                values.push(template::plain(text));
            }
        }
        values
    }

    /// What the decision does to the entry, for a report or a diff.
    pub fn change(&self, inventory: &Inventory) -> Change {
        let (action, after) = match &self.decision {
            Decision::Keep => (Action::Unchanged, None),
            Decision::Add(entry) => (Action::Add, Some(entry.clone())),
            Decision::Update(entry) => (Action::Update, Some(entry.clone())),
            Decision::Remove => (Action::Remove, None),
            Decision::Blocked { reason, proposal } => {
                (Action::Blocked(reason.clone()), proposal.clone())
            }
        };
        let before = match action {
            Action::Unchanged => None,
            _ => inventory
                .find(&self.places, &self.name)
                .map(|(entry, _)| entry.clone()),
        };
        let place = &home(self, inventory).place;
        let target = self.site.target;
        Change {
            action,
            server: self.name.clone(),
            key: self
                .new_key
                .as_deref()
                .unwrap_or(inventory.key_of(&self.places, &self.name))
                .to_owned(),
            elsewhere: None,
            destination: Destination::Agent {
                id: target.agent.id.clone(),
                scope: if self.site.holds == Holds::OffList {
                    Scope::Local
                } else {
                    target.scope
                },
            },
            label: self.site.label(),
            path: place.path.clone(),
            format: target.agent.format,
            section: place.section.clone(),
            before,
            after,
        }
    }
}

struct Applier<'a, 'w> {
    layers: &'w mut Layers,
    agents: &'w Agents,
    txn: &'w mut Transaction,
    inventory: Inventory<'a>,
    report: &'w mut Report,
    head: Option<String>,
    /// The variables that new entries need, each with the agents that need it.
    needs: IndexMap<String, IndexSet<&'a str>>,
    /// The entries that start `mcpsmgr` without saying which store they mean.
    started_by_name: Vec<String>,
    /// The new entries that start mcpsmgr in files that git may hand on, by file and name.
    shared_launchers: Vec<(String, String)>,
}

impl<'a> Applier<'a, '_> {
    fn apply_slot(&mut self, slot: &Slot<'a>) -> Result<()> {
        if matches!(slot.wanted, Wanted::Unmanaged | Wanted::Gone) {
            return Ok(());
        }
        let change = slot.change(&self.inventory);
        let file = home(slot, &self.inventory).file;
        if slot.decision != Decision::Keep {
            self.remember_secrets(slot)?;
            self.report
                .secrets
                .extend(slot.inline_values(&self.inventory));
        }
        if let (Some(key), Action::Update) = (&slot.new_key, &change.action) {
            self.inventory.files[file].set_entry(&change.section, &slot.name, None)?;
            self.inventory.set_key(&slot.places, &slot.name, key);
        }
        if change.action.writes() {
            for at in slot.places.iter() {
                let is_home = at.file == file && at.place.section == change.section;
                let agent_file = &mut self.inventory.files[at.file];
                if is_home {
                    agent_file.set_entry(&at.place.section, &slot.name, change.after.clone())?;
                } else if (at.place.obsolete || change.after.is_none())
                    && agent_file.entry(&at.place.section, &slot.name).is_some()
                {
                    agent_file.set_entry(&at.place.section, &slot.name, None)?;
                }
            }
        }
        if change.action.blocked_by().is_none() && slot.is_accepted() {
            match &slot.wanted {
                Wanted::Entry(desired) => self.keep_track(slot, desired, file)?,
                Wanted::Removed | Wanted::Unwanted => self.record(slot, file, None),
                _ => {}
            }
        }
        if change.action != Action::Unchanged || slot.wanted.desired().is_some() {
            self.report.changes.push(change);
        }
        Ok(())
    }

    /// Does all that goes with an entry that now stands as it should.
    fn keep_track(&mut self, slot: &Slot<'a>, desired: &Desired, file: usize) -> Result<()> {
        let earlier = self.inventory.written(&slot.places, &slot.name);
        let was_withheld = earlier.is_some_and(|written| written.entry.is_none());
        let written = self.written_for(slot, desired, earlier);
        self.record(slot, file, Some(written));
        if slot.site.holds == Holds::OffList {
            return Ok(());
        }
        self.keep_copies(slot, desired)?;
        self.allow_env_files(slot, desired)?;
        if desired.readers == Some(Readers::Team) {
            self.started_by_name.push(slot.name.clone());
        }
        if desired.is_withheld && !was_withheld {
            let agent = &slot.site.target.agent.name;
            self.report.info(format!(
                "{agent} has no off switch, so `{}` is left out until it is enabled",
                slot.name
            ));
        } else if slot.decision != Decision::Keep {
            self.inventory.files[file].holds_secrets |= desired.style == Style::Inline;
            prompts::declare(&mut self.inventory.files[file], &desired.rendered.prompts)?;
            self.advise(slot, desired, file);
        }
        Ok(())
    }

    /// An entry that stays in a spelling of its own is recorded in that, as the base of the next merge.
    fn entry_to_record(&self, slot: &Slot, desired: &Desired) -> Option<Map> {
        let wanted = &desired.rendered.entry;
        match (
            &slot.claimed_as,
            self.inventory.find(&slot.places, &slot.name),
        ) {
            (Some(claimed), _) => Some(claimed.clone()),
            _ if desired.is_withheld => None,
            (None, Some((current, _))) if slot.is_as_wanted && current != wanted => {
                Some(claimed_part(slot.site.target.agent, current, Some(wanted)))
            }
            _ => Some(wanted.clone()),
        }
    }

    fn written_for(&self, slot: &Slot, desired: &Desired, earlier: Option<&Written>) -> Written {
        let entry = self.entry_to_record(slot, desired);
        let key = self.inventory.key_of(&slot.places, &slot.name);
        let agent = &slot.site.target.agent.id;
        let is_in_git = slot.site.target.scope == Scope::Project && self.head.is_some();
        let mut earlier_forms = earlier
            .map(|written| written.earlier.clone())
            .unwrap_or_default();
        if let Some(former) = earlier.and_then(|written| written.entry.as_ref())
            && is_in_git
            && Some(former) != entry.as_ref()
        {
            let digest = entry_digest(slot.site.target.agent, former);
            earlier_forms.retain(|known| *known != digest);
            earlier_forms.insert(0, digest);
            earlier_forms.truncate(EARLIER_FORMS);
        }
        Written {
            agent: agent.clone(),
            also_for: slot
                .agents
                .iter()
                .filter(|id| *id != agent)
                .cloned()
                .collect(),
            key: (key != slot.name).then(|| key.to_owned()),
            is_imported: slot.is_imported,
            entry,
            cause: Some(desired.cause),
            is_personal: desired.is_personal,
            inline_secrets: desired.style == Style::Inline,
            portable: desired.style == Style::Portable,
            guarded: desired.rendered.guarded,
            gateway: desired.gateway.clone(),
            gateway_mode: desired.gateway_mode,
            branch: if is_in_git { self.head.clone() } else { None },
            earlier: earlier_forms,
        }
    }

    /// Records the entry in the record of `file`, and in no other of the slot's.
    fn record(&mut self, slot: &Slot, file: usize, written: Option<Written>) {
        for at in slot.places.iter() {
            let agent_file = &mut self.inventory.files[at.file];
            let wanted = if at.file == file {
                written.as_ref()
            } else {
                None
            };
            if agent_file.record.entries.get(&slot.name) == wanted {
                continue;
            }
            let entries = &mut agent_file.record_mut().entries;
            match wanted {
                Some(written) => entries.insert(slot.name.clone(), written.clone()),
                None => entries.shift_remove(&slot.name),
            };
        }
    }

    /// A server that the project has an entry for may read its `envFile` from the project.
    fn allow_env_files(&mut self, slot: &Slot, desired: &Desired) -> Result<()> {
        let mut names = Vec::new();
        if slot
            .server
            .as_ref()
            .is_some_and(|server| server.definition.variants.reads_project_env_file())
        {
            names.push(slot.name.clone());
        }
        for name in desired.gateway.iter().flatten() {
            if matches!(self.layers.find(name, View::PROJECT), Ok(Some(server)) if server.definition.variants.reads_project_env_file())
            {
                names.push(name.clone());
            }
        }
        for name in names {
            if !slot.site.is_machine_wide() {
                self.layers.personal_mut()?.state.installed.insert(name);
            } else if slot.decision != Decision::Keep && desired.rendered.launcher_reason.is_some()
            {
                self.report.warn(format!(
                    "`{name}` reads its variables from a file in the project, so it starts only in projects that have it too; `mcpsmgr edit {name} --global --env-file FILE` names one file for all"
                ));
            }
        }
        Ok(())
    }

    /// Stores the copies of exported values that the user has agreed to, and deletes those that have no use.
    fn keep_copies(&mut self, slot: &Slot, desired: &Desired) -> Result<()> {
        let Some(server) = &slot.server else {
            return Ok(());
        };
        let agent = slot.site.target.agent;
        let copies = &desired.rendered.copies;
        let layer = if slot.site.is_machine_wide() {
            Layer::Store
        } else {
            Layer::Personal
        };
        for (key, stored) in &server.secrets {
            let is_this_agents = *key == Secret::copy_key(Secret::variable_of(key), &agent.id);
            if is_this_agents && stored.layer == layer && copies.iter().all(|(kept, _)| kept != key)
            {
                self.layers.secrets_mut(layer)?.remove(&slot.name, key)?;
            }
        }
        for (key, value) in copies {
            if server.secret(key).and_then(Secret::value) == Some(value) {
                continue;
            }
            let grants = [
                Grant::Stored,
                Grant::Destination(destination(&server.definition)?),
            ];
            self.layers.secrets_mut(layer)?.put(
                &slot.name,
                key,
                &Secret::Value(value.clone()),
                &grants,
            )?;
            self.report.info(format!(
                "The secrets file keeps a copy of `{}` for {}; after changing the value, run `mcpsmgr deploy --refresh`", Secret::variable_of(key), agent.name
            ));
        }
        Ok(())
    }

    /// Stored values are masked anyway. These are the others that an entry may hold.
    fn remember_secrets(&mut self, slot: &Slot) -> Result<()> {
        let Some(server) = &slot.server else {
            return Ok(());
        };
        let definition = &server.definition;
        for config in definition.variants.all()? {
            self.report.secrets.extend(credentials::literals(&config));
        }
        for input in definition.inputs.iter().filter(|input| input.secret) {
            self.report
                .secrets
                .extend(self.layers.context.var(&input.name).map(str::to_owned));
        }
        Ok(())
    }

    /// Says what the user should know of an entry that has just been written.
    fn advise(&mut self, slot: &Slot<'a>, desired: &Desired, file: usize) {
        let name = &slot.name;
        let target = slot.site.target;
        let agent = &target.agent.name;
        for variable in &desired.rendered.needs {
            self.needs
                .entry(variable.clone())
                .or_default()
                .insert(agent);
        }
        for setting in &desired.rendered.unsupported {
            self.report.warn(format!(
                "{agent} has no setting for `{setting}`, so it does not apply to `{name}` there"
            ));
        }
        let mut lost: Vec<String> = desired.rendered.dropped_keys.keys().cloned().collect();
        lost.retain(|key| target.agent.connection_keys.contains(key));
        lost.extend(agent::untranslated_oauth(&desired.rendered.dropped_keys));
        if !lost.is_empty() {
            self.report.warn(format!(
                "`{name}` goes through the launcher, so {agent} does not apply its {}",
                advice::quoted(&lost)
            ));
        }
        if let (Decision::Add(_), true, Some(server)) =
            (&slot.decision, slot.is_named, &slot.server)
        {
            advice::name_what_is_lacking(
                &server.definition,
                target.agent,
                desired,
                self.agents,
                self.report,
            );
        }
        let key = self.inventory.key_of(&slot.places, name);
        if let Some(bar) = self.inventory.files[file].bar_on(key, &self.layers.context) {
            self.report.warn(format!(
                "`{name}` is written, but {}. {}",
                bar.cause, bar.fix
            ));
        }
        for variable in &desired.rendered.unreachable {
            let server = if desired.gateway.is_some() {
                "<server>"
            } else {
                name
            };
            self.report.warn(format!(
                "{agent} cannot pass `{variable}` to `{name}`; store it with `mcpsmgr secret set {server} {variable}`"
            ));
        }
        if target.scope != Scope::Project {
            return;
        }
        let has_values = desired.rendered.needs.is_empty()
            || slot
                .server
                .as_ref()
                .is_some_and(|server| !server.secrets.is_empty());
        if desired.style == Style::Inline && has_values {
            self.report.warn("secrets are written in clear text; keep this project's agent files out of version control");
        }
        if desired.readers == Some(Readers::Team) {
            self.advise_of_launcher(slot, file);
        }
        if let (Decision::Add(_), Some(step)) = (&slot.decision, &target.agent.trust) {
            self.report.info(format!("{agent}: {step}"));
        }
    }

    fn advise_of_launcher(&mut self, slot: &Slot, file: usize) {
        let AgentFile { shown, path, .. } = &self.inventory.files[file];
        if !Launcher::new(&self.layers.context).is_on_path() {
            self.report.warn(format!(
                "`{shown}` may be committed, so it starts `mcpsmgr` by name; put this program on your PATH, or the agent will not find it"
            ));
        }
        let Some(checkout) = self.layers.checkout() else {
            return;
        };
        if checkout.git.is_some() && !checkout.ignores(path) {
            self.shared_launchers
                .push((shown.clone(), slot.name.clone()));
        }
    }

    /// Says once, for all entries, that the team needs mcpsmgr.
    fn report_shared_launchers(&mut self) {
        let (files, names): (IndexSet<String>, IndexSet<String>) =
            std::mem::take(&mut self.shared_launchers)
                .into_iter()
                .unzip();
        if files.is_empty() {
            return;
        }
        let mut note = format!(
            "Whoever gets {} through git needs mcpsmgr for {}",
            advice::quoted(&Vec::from_iter(files)),
            advice::quoted(&Vec::from_iter(names.clone()))
        );
        if !matches!(self.layers.list(ListKind::Team), Ok(Some(_))) {
            note += ", and the definitions that `mcpsmgr init` shares";
        }
        if names.iter().any(|name| name != agent::GATEWAY_ENTRY) {
            note += "; `--portable` writes an entry that does without";
        }
        self.report.info(note);
    }

    fn report_needs(&mut self) {
        for (variable, agents) in std::mem::take(&mut self.needs) {
            let verb = if agents.len() == 1 { "needs" } else { "need" };
            let needs = format!("{} {verb} `{variable}`", Vec::from_iter(agents).join(", "));
            match self.layers.context.var(&variable) {
                Some(_) => self.report.info(format!("{needs} in the environment")),
                None => self.report.warn(format!("{needs}, which is not exported")),
            }
        }
    }

    fn save(&mut self, mut file: AgentFile) -> Result<()> {
        if file.is_edited() {
            loadable::mend(&mut file, &self.layers.context, self.report)?;
            self.hide_personal_file(&mut file)?;
        }
        if (file.is_edited() || file.is_record_changed) && !file.site.is_machine_wide() {
            self.layers.keep_project_id();
        }
        file.save(self.txn)
    }

    /// A project's file that we create for personal entries is hidden from git while it has any.
    fn hide_personal_file(&mut self, file: &mut AgentFile) -> Result<()> {
        let (Some(checkout), Some(personal)) = (self.layers.checkout(), self.layers.personal())
        else {
            return Ok(());
        };
        let (Scope::Project, Some(git)) = (file.site.target.scope, &checkout.git) else {
            return Ok(());
        };
        let entries = &file.record.entries;
        let has_personal = entries.values().any(|written| written.is_personal);
        let has_shared = entries.values().any(|written| !written.is_personal);
        let shown = &file.shown;
        if file.record.is_excluded && !has_personal {
            // Worktrees share the exclude file, and another may still have personal entries.
            if has_shared || personal.state.checkouts.len() <= 1 {
                git.stop_excluding(self.txn, &file.path)?;
            }
            file.record_mut().is_excluded = false;
        } else if file.record.is_excluded && has_shared {
            self.report.warn(format!("`{shown}` holds local entries of yours, so it stays hidden from git, in `.git/info/exclude`"));
        } else if has_personal && (!file.existed || file.site.holds == Holds::OffList) {
            git.exclude(self.txn, &file.path)?;
            if entries
                .values()
                .any(|written| written.cause == Some(Cause::Listed))
            {
                self.report.warn(format!("`{shown}` has your local version of a listed server, so it is hidden from git, and the team does not get it"));
            } else {
                self.report.info(format!("`{shown}` has local settings of yours, so it is hidden from git, in `.git/info/exclude`"));
            }
            file.record_mut().is_excluded = true;
        } else if has_personal && !checkout.ignores(&file.path) {
            self.report.warn(format!("`{shown}` holds local settings of yours, and git does not ignore it; do not commit it"));
        }
        Ok(())
    }
}
