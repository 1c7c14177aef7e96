//! Making an agent's file hold a server.

use anyhow::Result;
use serde_json::Value;

use super::{Planner, change, gateway};
use crate::agent::{self, Rendered, Rendering, Scope, Target};
use crate::edit::Map;
use crate::server::{Definition, credentials};
use crate::store::Secrets;
use crate::sync::reconcile::{self, Outcome};
use crate::sync::record::Written;
use crate::sync::{Action, Change, Note};

impl<'a> Planner<'a> {
    pub fn put(&mut self, definition: &Definition, target: Target<'a>) -> Result<()> {
        let written = self.write(definition, target, None, |rendering| {
            rendering.render(definition, target)
        })?;
        match self
            .project
            .as_mut()
            .filter(|_| written && target.scope == Scope::Project)
        {
            Some(project) => project.include(definition, &target.agent.id, &self.secrets),
            None => Ok(()),
        }
    }

    /// [`Self::put`] as if exactly `secrets` were stored for it, so that every clone gets the same bytes.
    pub fn put_shared(
        &mut self,
        definition: &Definition,
        secrets: &[String],
        target: Target<'a>,
    ) -> Result<()> {
        let mut assumed = Secrets::default();
        secrets
            .iter()
            .for_each(|name| assumed.set(&definition.name, name, ""));
        let render = |rendering: &Rendering| {
            Rendering {
                secrets: &assumed,
                inline_secrets: false,
                ..*rendering
            }
            .render(definition, target)
        };
        self.write(definition, target, None, render).map(drop)
    }

    /// Records an entry as ours without touching it. If it holds secrets, refreshes leave them in it.
    pub fn claim(
        &mut self,
        definition: &Definition,
        target: Target<'a>,
        inline_secrets: bool,
    ) -> Result<()> {
        let (places, name) = (self.places(target)?, &*definition.name);
        let Some((index, mut entry)) = places
            .iter()
            .find_map(|spot| Some((spot.0, self.entry_at(spot, name)?.as_object()?.clone())))
        else {
            return Ok(());
        };
        let wanted = self
            .rendering(inline_secrets, false)
            .render(definition, target)?
            .entry;
        entry.retain(|key, _| agent::is_launch_key(key) || wanted.contains_key(key));
        self.record(
            index,
            name,
            target,
            Written {
                agent: target.agent.id.clone(),
                entry: Some(entry),
                inline_secrets,
                ..Written::default()
            },
        );
        Ok(())
    }

    fn rendering(&self, inline_secrets: bool, guarded: bool) -> Rendering<'_> {
        Rendering {
            context: self.world.context,
            launcher: &self.launcher,
            secrets: &self.secrets,
            inline_secrets,
            guarded,
        }
    }

    fn record(&mut self, index: usize, name: &str, target: Target, written: Written) {
        if self.files[index].record.entries.get(name) != Some(&written) {
            let record = self.files[index].record_mut();
            record.project =
                (target.scope == Scope::Project).then(|| self.world.context.project.clone());
            record.entries.insert(name.to_owned(), written);
        }
    }

    /// Returns whether the entry then stands as planned, and was not blocked.
    pub(super) fn write(
        &mut self,
        definition: &Definition,
        target: Target<'a>,
        gateway: Option<&[String]>,
        render: impl FnOnce(&Rendering) -> Result<Rendered>,
    ) -> Result<bool> {
        let (name, agent, no_entry) = (&*definition.name, target.agent, Map::new());
        let places = self.places(target)?;
        let holders: Vec<_> = places
            .iter()
            .filter(|spot| self.entry_at(spot, name).is_some())
            .collect();
        let current = holders
            .first()
            .and_then(|spot| self.entry_at(spot, name))
            .map(|entry| entry.as_object().unwrap_or(&no_entry));
        let (index, place) = holders
            .first()
            .copied()
            .filter(|(_, place)| !place.obsolete)
            .unwrap_or(&places[0]);
        let earlier = self.written(&places, name);
        let inline_secrets = self
            .settings
            .inline_secrets
            .unwrap_or(earlier.is_some_and(|written| written.inline_secrets));
        let rendered = render(&self.rendering(
            inline_secrets,
            earlier.is_some_and(|written| written.guarded),
        ))?;
        let withheld = definition.disabled && agent.options.off.is_none();

        let is_first_reader = |writer: &str| {
            writer == agent.id
                || self
                    .world
                    .agents
                    .find(writer)
                    .is_some_and(|other| other.target(false).borrows(&place.path))
        };
        let mut outcome = match (
            current,
            earlier.and_then(|written| Some((&written.agent, written.entry.as_ref()?))),
        ) {
            (None, _) => Outcome::plain(rendered.entry.clone()),
            (Some(current), Some((writer, base))) if is_first_reader(writer) => {
                reconcile::merge(base, current, &rendered.entry)
            }
            (Some(current), Some((writer, base))) => {
                let note = (*base != rendered.entry).then(|| {
                    format!(
                        "{} shares its file with {writer}, and `{name}` stays as that wants it",
                        agent.name
                    )
                });
                self.plan.changes.push(change(
                    Action::Unchanged,
                    name,
                    target,
                    place,
                    Some(current.clone()),
                    None,
                ));
                note.into_iter()
                    .for_each(|note| self.plan.note(Note::Warning(note)));
                return Ok(true);
            }
            (Some(current), None) => reconcile::adopt(agent, definition, current, &rendered.entry),
        };
        let is_moved = holders.iter().any(|(_, place)| place.obsolete);
        let is_settled = !is_moved
            && current
                .is_some_and(|current| reconcile::means_the_same(agent, current, &outcome.entry));
        // Withholding the entry would lose what was added to it by hand.
        let loses_keys =
            withheld && !reconcile::means_the_same(agent, &outcome.entry, &rendered.entry);
        let forced = self.settings.force.allows(&place.path, name);
        let action = match (current.is_some(), withheld) {
            _ if outcome.foreign && !forced => Action::Conflict,
            _ if (loses_keys || !outcome.edited.is_empty()) && !forced => Action::Drift,
            (false, false) => Action::Add,
            (true, true) => Action::Remove,
            (true, false) if !is_settled => Action::Update,
            _ => Action::Unchanged,
        };
        let (is_new, edited) = (earlier.is_none(), std::mem::take(&mut outcome.edited));
        let (before, after) = if action == Action::Unchanged {
            (None, None)
        } else {
            (current.cloned(), (!withheld).then_some(outcome.entry))
        };

        if action.writes() {
            for (index, place) in holders.iter().filter(|(_, place)| place.obsolete) {
                self.files[*index].set_entry(&place.section, name, None)?;
                self.files[*index].record_mut().entries.shift_remove(name);
            }
            self.files[*index].set_entry(&place.section, name, after.clone().map(Value::Object))?;
            self.files[*index].private |= inline_secrets;
            if inline_secrets && target.scope == crate::agent::Scope::Project {
                self.plan.note(Note::Warning("secrets are written in clear text; keep this project's agent files out of version control".into()));
            }
        }
        if action != Action::Unchanged {
            self.remember_secrets(definition)?;
        }
        if withheld && !action.is_blocked() && (action.writes() || is_new) {
            self.plan.note(Note::Info(format!(
                "{} has no off switch, so `{name}` is left out until it is enabled",
                agent.name
            )));
        } else if action.writes() {
            self.advise(name, target, action, &rendered);
        }
        if !action.is_blocked() {
            self.keep_copies(name, target, &rendered.copies)?;
            let (entry, gateway) = (
                (!withheld).then_some(rendered.entry),
                gateway.map(<[String]>::to_vec),
            );
            self.record(
                *index,
                name,
                target,
                Written {
                    agent: agent.id.clone(),
                    entry,
                    inline_secrets,
                    guarded: rendered.guarded,
                    gateway,
                },
            );
        }
        self.plan.changes.push(Change {
            edited,
            ..change(action, name, target, place, before, after)
        });
        Ok(!action.is_blocked())
    }

    /// Each deploy renews the copies, so that they follow the environment.
    fn keep_copies(
        &mut self,
        server: &str,
        Target { agent, .. }: Target,
        copies: &[(String, String)],
    ) -> Result<()> {
        let suffix = Secrets::key_for_agent("", &agent.id);
        let is_stale =
            |key: &&str| key.ends_with(&suffix) && copies.iter().all(|(kept, _)| kept != key);
        let stale: Vec<String> = self
            .secrets
            .names(server)
            .filter(is_stale)
            .map(str::to_owned)
            .collect();
        let fresh: Vec<_> = copies
            .iter()
            .filter(|(key, value)| self.secrets.get(server, key) != Some(value))
            .collect();
        if stale.is_empty() && fresh.is_empty() {
            return Ok(());
        }
        stale
            .iter()
            .for_each(|key| _ = self.secrets.remove(server, key));
        for (key, value) in fresh {
            self.secrets.set(server, key, value);
            let (variable, agent) = (key.trim_end_matches(&suffix), &agent.name);
            self.plan.note(Note::Warning(format!(
                "{agent} would corrupt the value of `{variable}`, so the secrets file keeps a copy for it; `deploy --refresh` renews that"
            )));
        }
        self.world.store.save_secrets(self.txn, &self.secrets)
    }

    fn remember_secrets(&mut self, definition: &Definition) -> Result<()> {
        let declared = definition.inputs.iter().filter(|input| input.secret);
        let exported =
            declared.filter_map(|input| self.world.context.var(&input.name).map(str::to_owned));
        for value in definition
            .variants
            .all()?
            .iter()
            .flat_map(credentials::literals)
            .chain(exported)
        {
            if !self.plan.secrets.contains(&value) {
                self.plan.secrets.push(value);
            }
        }
        Ok(())
    }

    fn advise(
        &mut self,
        name: &str,
        Target { agent, scope }: Target<'a>,
        action: Action,
        rendered: &Rendered,
    ) {
        for variable in &rendered.needs {
            self.needs
                .entry(variable.clone())
                .or_default()
                .insert(&agent.name);
        }
        for setting in &rendered.unsupported {
            self.plan.note(Note::Warning(format!(
                "{} has no setting for `{setting}`, so it does not apply to `{name}` there",
                agent.name
            )));
        }
        for variable in &rendered.unreachable {
            let advice = format!(
                "store it with `mcpsmgr secret set {} {variable}`",
                if name == gateway::ENTRY {
                    "<server>"
                } else {
                    name
                }
            );
            self.plan.note(Note::Warning(format!(
                "{} cannot pass `{variable}` to `{name}`; {advice}",
                agent.name
            )));
        }
        if let Some(step) = agent
            .trust
            .as_ref()
            .filter(|_| action == Action::Add && scope == Scope::Project)
        {
            self.plan
                .note(Note::Info(format!("{}: {step}", agent.name)));
        }
    }
}
