//! Faults of an agent's files as a whole: their dialect, trust, layers, and what git would publish.

use anyhow::Result;

use super::{Check, Severity};
use crate::agent::{self, Scope, Target};
use crate::deploy::{Entry, Inventory};

use crate::project::Layers;

pub fn check<'a>(
    layers: &Layers,
    inventory: &mut Inventory<'a>,
    target: Target<'a>,
    entries: &[Entry],
    check: &mut Check,
) -> Result<()> {
    let context = &layers.context;
    let agent = target.agent;
    for (file, what) in inventory.rejected_syntax(layers, target)? {
        let cause = format!("`{file}` has {what}, which {} does not accept", agent.name);
        check.note(Severity::Failure, cause, "Remove that from the file");
    }
    if target.scope != Scope::Project {
        return Ok(());
    }
    if agent.trusts_project(context) == Some(false) {
        // Where the agent has never run, as in CI, nobody could have trusted anything yet.
        let severity = if agent.has_run(context) {
            Severity::Failure
        } else {
            Severity::Warning
        };
        let cause = format!(
            "{} ignores these servers until the project is trusted",
            agent.name
        );
        check.note(severity, cause, agent.trust.clone().unwrap_or_default());
    }
    if let [first, second, ..] = &agent.files.project[..]
        && agent.files.borrowed.contains(first)
        && [first, second]
            .iter()
            .all(|file| context.project.join(file).exists())
    {
        let cause = format!(
            "`{first}` shadows `{second}`, which {} then does not read",
            agent.name
        );
        check.note(
            Severity::Warning,
            cause,
            format!("Move its servers to `{first}`"),
        );
    }
    for entry in entries {
        if agent::decode(&entry.fields, Some(agent)).is_ok_and(|config| {
            layers.has_literal_secret(&entry.name, target.scope, &config.launch)
        }) {
            check_exposure(layers, target, entry, check);
        }
    }
    Ok(())
}

/// For an entry that holds a literal secret.
fn check_exposure(layers: &Layers, target: Target, entry: &Entry, check: &mut Check) {
    let Some(git) = layers.checkout().and_then(|checkout| checkout.git.as_ref()) else {
        return;
    };
    let command = if entry.is_recorded {
        format!(
            "mcpsmgr deploy {} -a {} --hide-secrets",
            entry.name, target.agent.id
        )
    } else {
        "mcpsmgr import".to_owned()
    };
    let holds = format!(
        "`{}` holds a literal secret in `{}`",
        entry.name,
        layers.context.show(&entry.path)
    );
    if git.tracks(&entry.path) == Some(true) {
        let fix = format!("Revoke the secret, and move the new one out with `{command}`");
        check.note(
            Severity::Failure,
            format!("{holds}, which is tracked by git"),
            fix,
        );
    } else if git.ignores(&entry.path) == Some(false) {
        check.note(
            Severity::Warning,
            format!("{holds}, which git does not ignore"),
            format!("Move it out with `{command}`"),
        );
    }
}

/// An entry in another of the agent's scopes.
pub struct Namesake {
    entry: Entry,
    shown_path: String,
    /// The agent uses it in place of the entry that is being checked.
    wins: bool,
}

/// The agent takes its personal layer before the project's file, and that before the machine-wide one.
fn precedence(scope: Scope) -> u8 {
    match scope {
        Scope::Global => 0,
        Scope::Project => 1,
        Scope::Local => 2,
    }
}

pub fn other_layers<'a>(
    layers: &Layers,
    inventory: &mut Inventory<'a>,
    Target { agent, scope }: Target<'a>,
) -> Vec<Namesake> {
    let mut others = Vec::new();
    for other in [Scope::Project, Scope::Global, Scope::Local] {
        if other == scope || !agent.has(other) {
            continue;
        }
        for entry in inventory
            .entries(layers, agent.target(other))
            .unwrap_or_default()
        {
            others.push(Namesake {
                shown_path: layers.context.show(&entry.path),
                wins: precedence(other) > precedence(scope),
                entry,
            });
        }
    }
    others
}

/// Returns whether a local entry of ours takes the entry's place, as it is meant to.
pub fn check_layers(
    Target { agent, .. }: Target,
    entry: &Entry,
    others: &[Namesake],
    check: &mut Check,
) -> bool {
    let name = &entry.key;
    let namesakes: Vec<&Namesake> = others
        .iter()
        .filter(|other| other.entry.key == *name)
        .collect();
    if agent.merges_layers
        && agent::is_stdio(&entry.fields, agent).is_none()
        && namesakes.is_empty()
    {
        let cause = format!(
            "it has neither a command nor a URL, and {} refuses to start over that",
            agent.name
        );
        check.note(Severity::Failure, cause, "Complete or delete the entry");
    }
    for Namesake {
        entry: other,
        shown_path,
        wins,
    } in &namesakes
    {
        let (Some(ours), Some(theirs)) = (
            agent::is_stdio(&entry.fields, agent),
            agent::is_stdio(&other.fields, agent),
        ) else {
            continue;
        };
        let is_intended = if *wins {
            other.is_personal
        } else {
            entry.is_personal
        };
        let is_different = !agent::means_the_same(agent, &other.fields, &entry.fields);
        if ours != theirs && agent.merges_layers {
            let cause = format!(
                "it clashes with its namesake in `{shown_path}`: {} merges a local and a remote entry, and refuses to start",
                agent.name
            );
            check.note(Severity::Failure, cause, "Remove or rename one of the two");
        } else if is_different && !is_intended {
            let cause = if *wins {
                format!(
                    "{} uses another `{name}`, from `{shown_path}`, in place of this one",
                    agent.name
                )
            } else {
                format!(
                    "{} uses this `{name}` in place of another, from `{shown_path}`",
                    agent.name
                )
            };
            check.note(Severity::Warning, cause, "Remove or rename one of the two");
        }
    }
    namesakes.iter().any(|other| {
        other.wins
            && other.entry.is_personal
            && other.entry.path != entry.path
            && !entry.is_personal
            && !agent.merges_layers
    })
}
