//! The questions with which `import` takes what the agents have to one list.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use crate::agent::{Scope, Target};
use crate::cli::apply::Apply;
use crate::cli::ui::count;
use crate::cli::{App, Exit, gather, review};
use crate::deploy::Inventory;
use crate::ops::add::{self, Add, Known};
use crate::ops::import::{Found, unify};

use crate::project::View;

/// Asks under which name to keep each server that has several.
pub fn choose_names(app: &App, found: &mut [Found]) -> Result<()> {
    for group in unify::namesakes(found) {
        let launch = gather::summary(&found[group.entries[0]].config.launch);
        let mut lines = vec![format!("These entries run the same server, {launch}:")];
        for entry in group.entries.iter().map(|&index| &found[index]) {
            lines.push(format!("  {} in {}", entry.key, entry.target.label()));
        }
        app.ui.list_problem(&lines.join("\n"));
        let mut items: Vec<String> = group
            .names
            .iter()
            .map(|name| format!("One server, named {name}"))
            .collect();
        items.push("Separate servers".into());
        let chosen = app
            .ui
            .choose("Each entry keeps its key. Import them as", &items)?;
        if let Some(name) = group.names.get(chosen) {
            for index in group.entries {
                found[index].rename(name.clone());
            }
        }
    }
    Ok(())
}

/// Shows where the agents differ, and asks whose version is to stand.
pub fn choose_versions(app: &App, found: &mut [Found]) -> Result<()> {
    for versions in unify::disagreements(found) {
        let name = found[versions[0].entries[0]].name.clone();
        let mut lines = vec![format!("The agents differ on `{name}`:")];
        let mut items = vec!["Each agent keeps its own".to_owned()];
        let mut seen = IndexSet::new();
        for version in &versions {
            let labels: Vec<String> = version
                .entries
                .iter()
                .map(|&index| found[index].target.label())
                .collect();
            let holders = labels.join(", ");
            let config = found[version.entries[0]]
                .secrecy
                .conceal(&version.config, &name);
            lines.extend(review::describe_version(&holders, &config));
            if !seen.insert(review::describe_version("", &config)) {
                lines.push("    with another secret".into());
            }
            items.push(format!("The one in {holders}, for all"));
        }
        app.ui.list_problem(&lines.join("\n"));
        if let Some(chosen) = app
            .ui
            .choose(&format!("Which `{name}`?"), &items)?
            .checked_sub(1)
        {
            unify::choose(found, &versions, chosen);
        }
    }
    Ok(())
}

/// Asks which entries are to lose their literal secrets. Each item is an entry, what to call it, and
/// whether it starts ticked.
pub fn choose_secrets_to_move(
    app: &App,
    mut exposed: Vec<(&mut Found, String, bool)>,
) -> Result<()> {
    if exposed.is_empty() {
        return Ok(());
    }
    let items: Vec<(String, bool)> = exposed
        .iter()
        .map(|(_, label, is_ticked)| (label.clone(), *is_ticked))
        .collect();
    let question = format!(
        "{} a secret in clear text. Move it to the secrets file for which?",
        count(items.len(), "entry holds", "entries hold")
    );
    for index in app.ui.tick(&question, &items)? {
        exposed[index].0.moves_secrets = true;
    }
    Ok(())
}

/// Offers each imported server to the agents that had entries in its scope, and lack it.
pub fn offer_to_other_agents<'a>(app: &'a App, found: &[Found<'a>]) -> Result<Exit> {
    let gaps = gaps(app, found)?;
    if gaps.is_empty() {
        return Ok(Exit::Done);
    }
    let mut items = Vec::new();
    for (name, targets) in &gaps {
        let labels: Vec<String> = targets.iter().map(Target::label).collect();
        items.push((format!("{name} -> {}", labels.join(", ")), false));
    }
    let ticked = app.ui.tick(
        "Some agents lack a server that others have. Add which? `a` ticks all",
        &items,
    )?;
    let mut exit = Exit::Done;
    for scope in [Scope::Project, Scope::Global] {
        let mut request = Add::default();
        for (name, targets) in ticked
            .iter()
            .map(|&index| &gaps[index])
            .filter(|(_, targets)| targets[0].scope == scope)
        {
            request.known.push(Known {
                name: name.clone(),
                only_for: Some(
                    targets
                        .iter()
                        .map(|target| target.agent.id.clone())
                        .collect(),
                ),
                by_name: false,
            });
            for target in targets {
                if !request.targets.contains(target) {
                    request.targets.push(*target);
                }
            }
        }
        if request.known.is_empty() {
            continue;
        }
        let names: Vec<&str> = request
            .known
            .iter()
            .map(|known| known.name.as_str())
            .collect();
        let summary = format!("deploy {}", names.join(" "));
        gather::ask_for_prompted_values(app, &mut request)?;
        if Apply::new(app, summary).run(|workspace| add::add(workspace, &request))? != Exit::Done {
            exit = Exit::unless(true);
        }
    }
    Ok(exit)
}

/// Each imported server that some targets of its scope do not have, with those targets.
fn gaps<'a>(app: &'a App, found: &[Found<'a>]) -> Result<Vec<(String, Vec<Target<'a>>)>> {
    let layers = app.layers()?;
    let mut inventory = Inventory::default();
    let mut gaps = Vec::new();
    for scope in [Scope::Project, Scope::Global] {
        let mut names = IndexSet::new();
        let mut targets = Vec::new();
        if scope == Scope::Project {
            let used = app
                .agents()?
                .iter()
                .filter(|agent| agent.used_in_project(&app.context));
            targets.extend(used.map(|agent| agent.target(scope)));
        }
        let mut by_key = HashMap::new();
        for entry in found.iter().filter(|entry| entry.target.scope == scope) {
            let target = entry.target;
            if !targets.contains(&target) {
                targets.push(target);
            }
            // The import may have given the server another name.
            if !by_key.contains_key(&target.agent.id) {
                by_key.insert(&target.agent.id, inventory.names_by_key(&layers, target)?);
            }
            let name = by_key[&target.agent.id].get(&entry.key).cloned();
            names.insert(name.unwrap_or_else(|| entry.name.to_string()));
        }
        names.retain(|name| matches!(layers.find(name, View::of(scope)), Ok(Some(server)) if server.is_on(None)));
        let mut lacking: IndexMap<String, Vec<Target>> = IndexMap::new();
        for target in targets {
            let Ok(mut held) = inventory.names(&layers, target) else {
                continue;
            };
            held.extend(
                inventory
                    .entries(&layers, target)?
                    .into_iter()
                    .map(|entry| entry.key),
            );
            for name in names.difference(&held) {
                lacking.entry(name.clone()).or_default().push(target);
            }
        }
        gaps.extend(lacking.sorted_by(|a, _, b, _| a.cmp(b)));
    }
    Ok(gaps)
}
