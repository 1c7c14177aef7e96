//! One entry for the aggregator, in place of many direct ones.

use anyhow::Result;

use super::Planner;
use crate::agent::{Scope, Target};
use crate::server::Definition;
use crate::source::stored;
use crate::sync::Note;

pub const ENTRY: &str = "mcpsmgr";

impl<'a> Planner<'a> {
    /// The gateway serves `only` those servers, or all when it is empty.
    pub fn switch_to_gateway(&mut self, target: Target<'a>, only: &[String]) -> Result<()> {
        let servers = self.served(only)?;
        self.put_gateway(target, only, &servers)?;
        if let Some(project) = self
            .project
            .as_mut()
            .filter(|_| target.scope == Scope::Project)
        {
            let named = servers.iter().filter(|_| !only.is_empty());
            named
                .clone()
                .try_for_each(|server| project.include(server, &target.agent.id, &self.secrets))?;
            project.gateways.insert(
                target.agent.id.clone(),
                named.map(|server| server.name.to_string()).collect(),
            );
        }
        for held in self
            .held(target)?
            .into_iter()
            .filter(|held| held.name != ENTRY)
        {
            if servers.iter().any(|server| {
                *server.name == held.name
                    && server.is_for(&target.agent.id)
                    && Self::owns(target, &held, server)
            }) {
                self.retire(&held.name, target)?;
            } else {
                self.note(Note::Info(format!(
                    "`{}` is not served by the gateway, and stays in {}",
                    held.name,
                    target.label()
                )));
            }
        }
        Ok(())
    }

    /// What the target's gateway entry is limited to, if it has one.
    pub fn gateway_limits(&mut self, target: Target<'a>) -> Result<Option<Vec<String>>> {
        let places = self.places(target)?;
        Ok(self
            .written(&places, ENTRY)
            .and_then(|written| written.gateway.clone()))
    }

    /// The variables that the entry must forward change with the servers behind it.
    pub(super) fn refresh_gateway(&mut self, target: Target<'a>) -> Result<()> {
        self.gateway_limits(target)?.map_or(Ok(()), |only| {
            self.served(&only)
                .and_then(|servers| self.put_gateway(target, &only, &servers))
        })
    }

    pub fn served(&self, only: &[String]) -> Result<Vec<Definition>> {
        if only.is_empty() {
            return Ok(self.world.store.list()?.servers);
        }
        let found = only
            .iter()
            .map(|name| stored::get(self.world.store, name, self.world.context))
            .collect::<Result<Vec<_>>>()?;
        Ok(found.into_iter().flat_map(|found| found.servers).collect())
    }

    pub fn put_gateway(
        &mut self,
        target: Target<'a>,
        only: &[String],
        servers: &[Definition],
    ) -> Result<()> {
        let definition = Definition::new(
            ENTRY.parse()?,
            "",
            self.launcher.command(target.scope, &["serve"]),
        );
        self.write(&definition, target, Some(only), |rendering| {
            rendering.render_gateway(only, servers, target)
        })
        .map(drop)
    }
}
