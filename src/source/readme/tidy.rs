//! Making a launch out of what a README or a package file only hints at.

use super::{Candidate, Form};
use crate::server::template::{self};
use crate::server::{Config, identity};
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
        .map(|package| Config::stdio("npx", ["-y", &package.name]));
    let pypi = metadata
        .pypi
        .iter()
        .filter(usable)
        .map(|package| uvx(&package.name, package.command()));
    npm.chain(pypi)
        .map(|config| Candidate::new(None, config, Form::Package))
}

fn uvx(package: &str, command: &str) -> Config {
    if same_name(package, command) {
        Config::stdio("uvx", [package])
    } else {
        Config::stdio("uvx", ["--from", package, command])
    }
}

/// Makes a launch fit for an agent, which has no terminal and has installed nothing.
pub(super) fn tidy(candidate: &mut Candidate, metadata: &Metadata, readme: &str) {
    let config = &mut candidate.config;
    if config.is_remote() {
        return;
    }
    if identity::is_runner(&config.command)
        && !config.command.contains("venv")
        && config.command.contains(['/', '\\'])
    {
        config.command = identity::program(&config.command);
    }
    let installs = |package: &&crate::source::metadata::Package| {
        package.commands.contains(&config.command) && !package.is_private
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
            Some(Config::stdio("npx", ["-y", &package.name]))
        }
        (_, Some(package)) if mentions(&[&format!("install {}", package.name)]) => {
            Some(uvx(&package.name, &config.command))
        }
        _ => None,
    };
    if let Some(runner) = runner {
        config.args.splice(..0, runner.args);
        config.command = runner.command;
    }
    if config.command == "npx" && !config.args.iter().any(|arg| arg == "-y" || arg == "--yes") {
        config.args.insert(0, "-y".into());
    }
    if identity::is_container(&config.command) {
        forward_variables(config);
    }
}

/// `-e NAME=value` becomes `-e NAME` with the value in the environment, which keeps it off the command line.
fn forward_variables(config: &mut Config) {
    let image = identity::target_index(config).unwrap_or_default();
    for index in 1..image {
        let (name, value) = config.args[index]
            .split_once('=')
            .map_or((config.args[index].as_str(), None), |(name, value)| {
                (name, Some(value))
            });
        if ["-e", "--env"].contains(&config.args[index - 1].as_str())
            && template::is_identifier(name)
        {
            let refers_to_own = value
                .and_then(template::sole_reference)
                .is_some_and(|other| config.env.contains_key(other));
            let (name, value) = (name.to_owned(), value.map(str::to_owned));
            if !refers_to_own {
                let value = value
                    .or(config.env.get(&name).cloned())
                    .unwrap_or(template::reference(&name));
                config.env.insert(name.clone(), value);
                config.args[index] = name;
            }
        }
        if ["-it", "-ti"].contains(&config.args[index].as_str()) {
            config.args[index] = "-i".into();
        }
    }
}
