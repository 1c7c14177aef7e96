//! Making a launch out of what a README or a package file only hints at.

use super::{Candidate, Form};
use crate::model::template::{self};
use crate::model::{Launch, LocalLaunch, Template, identity};
use crate::source::metadata::{Metadata, same_name};

/// The last resort: a package that installs a command and is built on an MCP SDK.
pub(super) fn from_packages(metadata: &Metadata) -> impl Iterator<Item = Candidate> {
    let usable = |package: &&crate::source::metadata::Package| {
        package.uses_mcp && !package.is_private && !package.commands.is_empty()
    };
    let npm = metadata
        .npm
        .iter()
        .filter(usable)
        .map(|package| LocalLaunch::new("npx", ["-y", &package.name]));
    let pypi = metadata
        .pypi
        .iter()
        .filter(usable)
        .map(|package| uvx(&package.name, package.command()));
    npm.chain(pypi)
        .map(|local| Candidate::new(None, Launch::Local(local), Form::Package))
}

fn uvx(package: &str, command: &str) -> LocalLaunch {
    if same_name(package, command) {
        LocalLaunch::new("uvx", [package])
    } else {
        LocalLaunch::new("uvx", ["--from", package, command])
    }
}

/// Makes a launch fit for an agent, which has no terminal and has installed nothing.
pub(super) fn tidy(candidate: &mut Candidate, metadata: &Metadata, readme: &str) {
    let Launch::Local(local) = &mut candidate.launch else {
        return;
    };
    if identity::is_runner(&local.command)
        && !local.command.contains("venv")
        && local.command.contains(['/', '\\'])
    {
        local.command = identity::program(&local.command).into();
    }
    let installs = |package: &&crate::source::metadata::Package| {
        package
            .commands
            .iter()
            .any(|command| *command == *local.command)
            && !package.is_private
    };
    let mentions = |installers: &[&str]| {
        installers
            .iter()
            .any(|installer| readme.contains(installer))
    };
    let runner = match (
        metadata.npm.as_ref().filter(installs),
        metadata.pypi.as_ref().filter(installs),
    ) {
        (Some(package), _) if package.commands.len() == 1 && mentions(&[" -g ", "--global"]) => {
            Some(LocalLaunch::new("npx", ["-y", &package.name]))
        }
        (_, Some(package)) if mentions(&[&format!("install {}", package.name)]) => {
            Some(uvx(&package.name, &local.command))
        }
        _ => None,
    };
    if let Some(runner) = runner {
        local.args.splice(..0, runner.args);
        local.command = runner.command;
    }
    if local.command == "npx" && !local.has_arg("-y") && !local.has_arg("--yes") {
        local.args.insert(0, "-y".into());
    }
    if identity::is_container(&local.command) {
        forward_variables(local);
    }
}

/// `-e NAME=value` becomes `-e NAME` with the value in the environment, which keeps it off the command line.
fn forward_variables(local: &mut LocalLaunch) {
    let image = identity::target_index(local).unwrap_or_default();
    for index in 1..image {
        let (name, value) = local.args[index]
            .split_once('=')
            .map_or((local.args[index].as_str(), None), |(name, value)| {
                (name, Some(value))
            });
        if ["-e", "--env"].contains(&local.args[index - 1].as_str())
            && template::is_identifier(name)
        {
            let refers_to_own = value
                .and_then(template::sole_reference)
                .is_some_and(|other| local.env.contains_key(other));
            let name = name.to_owned();
            let value = value.map(Template::from);
            if !refers_to_own {
                let value = value
                    .or(local.env.get(&name).cloned())
                    .unwrap_or(Template::reference(&name));
                local.env.insert(name.clone(), value);
                local.args[index] = name.into();
            }
        }
        if ["-it", "-ti"].contains(&local.args[index].as_str()) {
            local.args[index] = "-i".into();
        }
    }
}
