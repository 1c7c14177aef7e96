//! Bringing what is already deployed in line with the store.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::{Planner, gateway};
use crate::agent::{self, Scope, Target};
use crate::server::Definition;
use crate::sync::Note;
use crate::sync::project::{FILE, Standing};

impl<'a> Planner<'a> {
    /// Rewrites the target's entries that have a stored name, and restores those we deployed that are gone.
    /// A machine-wide file that was not `named` gets nothing back, and keeps the namesakes that the user
    /// wrote there for an agent that has project files.
    pub fn refresh(
        &mut self,
        target: Target<'a>,
        stored: &IndexMap<&str, &Definition>,
        named: bool,
    ) -> Result<()> {
        let (places, recorded) = (self.places(target)?, self.recorded(target)?);
        let in_passing = target.scope == Scope::Global && !named;
        let adopts = !in_passing || !target.agent.has(Scope::Project);
        let mut names = IndexSet::new();
        for (name, (entry, place)) in self.entries(&places) {
            // A lone off switch masks another layer's entry, and is the user's.
            let is_adoptable = (adopts || place.obsolete)
                && self.written(&places, name).is_none()
                && entry.keys().any(|key| agent::is_launch_key(key));
            names.extend((recorded.contains(name) || is_adoptable).then(|| name.to_owned()));
        }
        names.extend(recorded.into_iter().filter(|name| {
            !in_passing
                || self
                    .written(&places, name)
                    .is_some_and(|written| written.entry.is_none())
        }));

        for name in names {
            let definition = stored.get(name.as_str()).copied();
            let project = self
                .project
                .as_ref()
                .filter(|_| target.scope == Scope::Project);
            match (project.and_then(|project| project.standing(&name)), definition) {
                _ if name == gateway::ENTRY => self.refresh_gateway(target)?,
                (Some(Standing::Unaccepted), _) => self.note(Note::Warning(format!(
                    "`{name}` has changed in {FILE}, and is left as it is; `mcpsmgr sync` takes the change"
                ))),
                (Some(Standing::OwnCopy(shared)), _) => {
                    self.put_shared(&shared.definition, &shared.secrets, target)?
                }
                (Some(Standing::Linked), Some(definition)) => self.put(definition, target)?,
                // What the project's file does not list does not join it by a refresh.
                (None, Some(definition)) => drop(
                    self.write(definition, target, None, |rendering| rendering.render(definition, target))?,
                ),
                (_, None) => {}
            }
        }
        Ok(())
    }
}
