//! `enable` and `disable`.

use anyhow::Result;
use serde_json::Value;

use super::Workspace;
use super::edit::Choice;
use crate::agent::{self, Agent, Scope};
use crate::deploy::{Action, Change};
use crate::edit::Map;
use crate::model::Definition;
use crate::project::{ALL_AGENTS, Layer, View};

pub struct Switch<'a> {
    pub names: Vec<String>,
    pub is_on: bool,
    /// The agents to switch it for. It is for all of them when there are none.
    pub agents: Vec<&'a Agent>,
    pub choice: Choice,
}

pub fn switch(workspace: &mut Workspace, switch: &Switch) -> Result<()> {
    if switch.choice == Choice::Local {
        for name in &switch.names {
            switch_locally(workspace, name, switch)?;
        }
        return workspace.follow(&switch.names, &[Layer::Personal], Choice::Local);
    }
    let mut changed = Vec::new();
    for name in &switch.names {
        changed.extend(
            workspace.change_versions(name, switch.choice, |definition| {
                switch_definition(definition, switch);
                Ok(())
            })?,
        );
        let server = workspace.layers.find(name, switch.choice.view())?;
        if server.is_some_and(|server| server.switches.values().any(|is_on| *is_on != switch.is_on))
        {
            let verb = if switch.is_on { "enable" } else { "disable" };
            workspace.report.info(format!("Your local switch for `{name}` still holds here; `mcpsmgr {verb} {name} --local` changes that"));
        }
    }
    workspace.follow_unless_only_stored(&switch.names, &changed, switch.choice)
}

fn switch_definition(definition: &mut Definition, switch: &Switch) {
    let variants = &mut definition.variants;
    for (id, fields) in &mut variants.overrides {
        let is_meant =
            switch.agents.is_empty() || switch.agents.iter().any(|agent| agent.id == *id);
        // An imported entry may have an off switch that is not its agent's own.
        if let Some(Value::Object(native)) = fields.get_mut("native")
            && switch.is_on
            && is_meant
            && agent::looks_switched_off(native)
        {
            native.retain(|key, _| key != "enabled" && key != "disabled");
        }
    }
    if switch.agents.is_empty() {
        definition.disabled = !switch.is_on;
        if switch.is_on && variants.default.options.enabled == Some(false) {
            variants.default.options.enabled = None;
        }
        if switch.is_on {
            variants
                .overrides
                .retain(|_, fields| fields.shift_remove("enabled").is_none() || !fields.is_empty());
        }
        return;
    }
    // To be on for one agent, a disabled server has to be off by default instead.
    if switch.is_on && std::mem::take(&mut definition.disabled) {
        variants.default.options.enabled = Some(false);
    }
    let is_on_by_default = variants.default.options.enabled != Some(false);
    for agent in &switch.agents {
        let fields = variants.overrides.entry(agent.id.clone()).or_default();
        if switch.is_on == is_on_by_default {
            fields.shift_remove("enabled");
        } else {
            fields.insert("enabled".into(), switch.is_on.into());
        }
        if fields.is_empty() {
            variants.overrides.shift_remove(&agent.id);
        }
    }
}

fn switch_locally(workspace: &mut Workspace, name: &str, switch: &Switch) -> Result<()> {
    workspace.layers.require_project()?;
    let server = workspace.layers.get(name, View::PROJECT)?;
    let definition = &server.definition;
    let mut switches = server.switches.clone();
    if switch.agents.is_empty() {
        switches.clear();
        let is_on_for_all = definition.is_enabled()
            && definition
                .variants
                .overrides
                .keys()
                .all(|id| definition.is_on_for(id));
        if !switch.is_on || !is_on_for_all {
            switches.insert(ALL_AGENTS.to_owned(), switch.is_on);
        }
    }
    for agent in &switch.agents {
        let otherwise = switches
            .get(ALL_AGENTS)
            .copied()
            .unwrap_or(definition.is_on_for(&agent.id));
        if switch.is_on && otherwise {
            switches.remove(&agent.id);
        } else {
            switches.insert(agent.id.clone(), switch.is_on);
        }
    }

    let as_map = |switches: &std::collections::BTreeMap<String, bool>| -> Map {
        switches
            .iter()
            .map(|(agent, is_on)| {
                (
                    agent.clone(),
                    Value::from(if *is_on { "on" } else { "off" }),
                )
            })
            .collect()
    };
    let path = workspace.layers.path_in(Layer::Personal, name)?;
    let change = Change::in_layer(
        Layer::Personal,
        name,
        path,
        Some(as_map(&server.switches)),
        Some(as_map(&switches)),
    );
    let is_changed = change.action != Action::Unchanged;
    workspace.report.changes.push(change);
    let state = &mut workspace.layers.personal_mut()?.state;
    if switches.is_empty() {
        state.switches.remove(name);
    } else {
        state.switches.insert(name.to_owned(), switches);
    }
    if is_changed && !switch.is_on {
        warn_of_machine_wide_entries(workspace, name, switch)?;
    }
    Ok(())
}

/// Few agents can switch a machine-wide server off for one project.
fn warn_of_machine_wide_entries(
    workspace: &mut Workspace,
    name: &str,
    switch: &Switch,
) -> Result<()> {
    let found = workspace.users.deployments(workspace.layers, name)?;
    for deployment in found
        .iter()
        .filter(|deployment| deployment.scope == Scope::Global && !deployment.is_incidental)
    {
        let Some(agent) = workspace.agents.find(&deployment.agent) else {
            continue;
        };
        let is_meant =
            switch.agents.is_empty() || switch.agents.iter().any(|named| named.id == agent.id);
        if is_meant
            && agent
                .off_list(Scope::Global, &workspace.layers.context)
                .is_none()
        {
            workspace.report.warn(format!(
                "{} has `{name}` machine-wide, and no way to switch that off for one project",
                agent.name
            ));
        }
    }
    Ok(())
}
