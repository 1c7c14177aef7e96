//! Faults of an agent's files as a whole: their dialect, trust, layers, and what git would publish.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;

use super::{Patient, Severity};
use crate::agent::{self, Scope, Target};
use crate::context::Context;
use crate::edit::Map;
use crate::server::{Transport, credentials};
use crate::sync::{Held, Planner, World};

pub fn check<'a>(
    world: World,
    planner: &mut Planner<'a>,
    target: Target<'a>,
    held: &[Held],
    patient: &mut Patient,
) -> Result<()> {
    let (context, agent) = (world.context, target.agent);
    for (file, what) in planner.intolerable(target)? {
        patient.note(
            Severity::Failure,
            format!("`{file}` has {what}, which {} does not accept", agent.name),
            "Remove that from the file",
        );
    }
    if target.scope == Scope::Global {
        return Ok(());
    }
    if agent.trusts_project(context) == Some(false) {
        // Where the agent has never run, as in CI, nobody could have trusted anything yet.
        let severity = if agent.installed(context) {
            Severity::Failure
        } else {
            Severity::Warning
        };
        patient.note(
            severity,
            format!(
                "{} ignores these servers until the project is trusted",
                agent.name
            ),
            agent.trust.clone().unwrap_or_default(),
        );
    }
    if let [first, second, ..] = &agent.files.project[..]
        && agent.files.borrowed.contains(first)
        && [first, second]
            .iter()
            .all(|file| context.project.join(file).exists())
    {
        patient.note(
            Severity::Warning,
            format!(
                "`{first}` shadows `{second}`, which {} then does not read",
                agent.name
            ),
            format!("Move its servers to `{first}`"),
        );
    }
    for entry in held.iter().filter(|held| {
        agent::decode(&held.entry, Some(agent))
            .is_ok_and(|config| credentials::has_literal(&config))
    }) {
        let fix = if entry.recorded {
            format!(
                "mcpsmgr deploy {} -a {} --hide-secrets",
                entry.name, agent.id
            )
        } else {
            "mcpsmgr import".to_owned()
        };
        let cause = |state: &str| {
            format!(
                "`{}` holds a literal secret in `{}`, which {state}",
                entry.name,
                context.show(&entry.path)
            )
        };
        match (
            git(context, &["ls-files", "--error-unmatch"], &entry.path),
            git(context, &["check-ignore", "-q"], &entry.path),
        ) {
            (Some(0), _) => patient.note(
                Severity::Failure,
                cause("is tracked by git"),
                format!("Revoke the secret, and move the new one out with `{fix}`"),
            ),
            (_, Some(1)) => patient.note(
                Severity::Warning,
                cause("git does not ignore"),
                format!("Move it out with `{fix}`"),
            ),
            _ => {}
        }
    }
    Ok(())
}

/// The exit code. A repository's own config may name a program to run as its file monitor.
fn git(context: &Context, args: &[&str], path: &Path) -> Option<i32> {
    let mut command = Command::new(context.which("git")?);
    command
        .args(["-c", "core.fsmonitor=false"])
        .args(args)
        .arg("--")
        .arg(path)
        .current_dir(&context.project);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .ok()?
        .code()
}

/// An entry in another of the agent's layers.
pub struct Layer {
    name: String,
    entry: Map,
    place: String,
    wins: bool,
}

pub fn other_layers<'a>(
    world: World,
    planner: &mut Planner<'a>,
    Target { agent, scope }: Target<'a>,
) -> Vec<Layer> {
    let other = agent.target(scope == Scope::Project);
    let is_separate = other.scope != scope
        && other.file(world.context) != Target { agent, scope }.file(world.context);
    let held = if is_separate {
        planner.held(other).unwrap_or_default()
    } else {
        Vec::new()
    };
    let layers = held.into_iter().map(|held| Layer {
        place: format!("`{}`", world.context.show(&held.path)),
        name: held.name,
        entry: held.entry,
        wins: scope == Scope::Global,
    });
    let local = agent.local_servers(world.context).into_iter();
    layers
        .chain(local.map(|(name, entry)| Layer {
            name,
            entry,
            place: "the agent's local scope".into(),
            wins: true,
        }))
        .collect()
}

pub fn check_layers(
    Target { agent, .. }: Target,
    held: &Held,
    others: &[Layer],
    patient: &mut Patient,
) {
    let is_local = |entry: &Map| {
        agent::transport_of(entry, None).map(|transport| transport == Transport::Stdio)
    };
    let launch = |entry: &Map| agent::decode(entry, Some(agent)).ok();
    let namesakes: Vec<&Layer> = others
        .iter()
        .filter(|other| other.name == held.name)
        .collect();
    if agent.merges_layers && is_local(&held.entry).is_none() && namesakes.is_empty() {
        patient.note(
            Severity::Failure,
            format!(
                "it has neither a command nor a URL, and {} refuses to start over that",
                agent.name
            ),
            "Complete or delete the entry",
        );
    }
    for Layer {
        entry, place, wins, ..
    } in namesakes
    {
        match (is_local(&held.entry), is_local(entry)) {
            (Some(ours), Some(theirs)) if ours != theirs && agent.merges_layers => {
                let cause = format!(
                    "it clashes with its namesake in {place}: {} merges a local and a remote entry, and refuses to start",
                    agent.name
                );
                patient.note(Severity::Failure, cause, "Remove or rename one of the two");
            }
            (Some(_), Some(_)) if launch(entry) != launch(&held.entry) => {
                let relation = if *wins { "is shadowed by" } else { "shadows" };
                patient.note(
                    Severity::Warning,
                    format!("it {relation} a different namesake in {place}"),
                    "Remove or rename one of the two",
                );
            }
            _ => {}
        }
    }
}
