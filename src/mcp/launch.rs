//! A definition at run time: its references answered from the secrets file, then from the environment.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use indexmap::IndexMap;

use super::log::Log;
use super::oauth::OAuth;
use super::{Link, plugin, process, remote};
use crate::context::Context;
use crate::error::advise;
use crate::server::{Config, Definition, credentials, template};
use crate::store::{Secret, Secrets};

/// A password manager may be waiting for a fingerprint.
const SECRET_COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq)]
pub struct Launch {
    pub server: String,
    /// Plain text throughout, no longer templates; see [`Self::ready`] for what may still be missing.
    pub config: Config,
    /// The values to mask in whatever the server prints.
    pub secrets: Vec<String>,
    /// Changes when the server's code does, where we can tell.
    pub fingerprint: String,
    /// The config with references left only to secrets that a command prints, and those commands.
    deferred: Option<(Config, IndexMap<String, Vec<String>>)>,
}

fn plain(config: &Config) -> Config {
    config.map_strings(|_, text| template::plain(text))
}

impl Launch {
    /// Runs nothing.
    pub fn resolve(
        definition: &Definition,
        agent: Option<&str>,
        stored: &Secrets,
        context: &Context,
    ) -> Result<Self> {
        let server = definition.name.to_string();
        let config = definition
            .variants
            .for_agent(agent.unwrap_or_default())?
            .effective();
        let (mut secrets, mut missing, mut commands) =
            (credentials::literals(&config), None, IndexMap::new());
        let filled = config.fill(|name, default| {
            if let Some(Secret::Command { command }) = stored.find(&server, name) {
                commands.insert(name.to_owned(), command.clone());
                return None;
            }
            // Some agents hand on an unset variable's reference as it is written.
            let exported = context
                .var(name)
                .filter(|value| template::sole_reference(value) != Some(name));
            let private = stored
                .get(&server, name)
                .or_else(|| stored.get(&server, &Secrets::key_for_agent(name, agent?)));
            let is_declared = definition
                .inputs
                .iter()
                .any(|input| input.name == name && input.secret);
            secrets.extend(
                private
                    .or(exported.filter(|value| is_declared || credentials::is_secret(name, value)))
                    .map(str::to_owned),
            );
            let value = private
                .or(exported)
                .map(str::to_owned)
                .or_else(|| builtin(name, context))
                .or(default.map(str::to_owned));
            missing = missing.take().or(value.is_none().then(|| name.to_owned()));
            value
        });
        if let Some(name) = missing {
            return Err(advise(
                format!("`{server}` needs `{name}`, which is not set"),
                format!(
                    "Export it before the agent starts, or store it with `mcpsmgr secret set {server} {name}`"
                ),
            ));
        }
        let (mut config, mut fingerprint) = (plain(&filled), format!("{commands:?}"));
        let mut filled = filled;
        if definition.is_plugin() {
            let folder = context.store.join("plugins").join(&server);
            config = plugin::launch(config, &folder, context);
            filled = Config {
                env: config
                    .env
                    .iter()
                    .map(|(name, value)| (name.clone(), template::escape(value)))
                    .chain(filled.env)
                    .collect(),
                ..config.map_strings(|_, text| template::escape(text))
            };
            fingerprint += &plugin::fingerprint(&folder);
        }
        Ok(Self {
            server,
            config,
            secrets,
            fingerprint,
            deferred: (!commands.is_empty()).then_some((filled, commands)),
        })
    }

    pub fn runs_commands(&self) -> bool {
        self.deferred.is_some()
    }

    /// The launch with the secrets that come from a manager fetched.
    pub async fn ready(&self, context: &Context) -> Result<Self> {
        let Some((config, commands)) = &self.deferred else {
            return Ok(self.clone());
        };
        let mut values = IndexMap::new();
        for (name, command) in commands {
            values.insert(
                name.as_str(),
                print_secret(command, context)
                    .await
                    .with_context(|| format!("cannot get `{name}` for `{}`", self.server))?,
            );
        }
        let config = plain(&config.fill(|name, _| values.get(name).cloned()));
        Ok(Self {
            config,
            secrets: self
                .secrets
                .iter()
                .chain(values.values())
                .cloned()
                .collect(),
            deferred: None,
            ..self.clone()
        })
    }

    /// The command, found on the `PATH` that the server itself will have.
    pub fn command(&self, context: &Context) -> Result<Command> {
        let config = &self.config;
        let cwd = config.cwd.as_ref().map_or(context.project.clone(), |cwd| {
            context.project.join(context.expand_home(cwd.as_ref()))
        });
        ensure!(
            cwd.is_dir(),
            "the working directory `{}` does not exist",
            cwd.display()
        );
        let path = config
            .env
            .get("PATH")
            .map(String::as_str)
            .or(context.var("PATH"));
        let program = which::which_in(context.expand_home(config.command.as_ref()), path, &cwd)
            .map_err(|_| {
                let hint = match config.command.as_str() {
                    "uv" | "uvx" => "Install uv: https://docs.astral.sh/uv/",
                    "npx" | "node" => {
                        "Install Node.js, or give the command's full path in the definition"
                    }
                    _ => "Install it, or give its full path in the definition",
                };
                advise(
                    format!("the command `{}` was not found on PATH", config.command),
                    hint,
                )
            })?;
        let mut command = Command::new(program);
        command.args(&config.args).current_dir(cwd);
        Ok(command)
    }

    pub fn log(&self, path: Option<PathBuf>) -> Arc<Log> {
        Arc::new(Log::new(path, &self.secrets))
    }

    /// A local server gets a basic environment and its own variables, and so no other server's secret.
    pub fn open(&self, context: &Context, log: &Arc<Log>) -> Result<Link> {
        self.open_with(context, process::basic_environment(context), log)
    }

    pub fn open_with<'a>(
        &self,
        context: &Context,
        inherited: impl Iterator<Item = (&'a String, &'a String)>,
        log: &Arc<Log>,
    ) -> Result<Link> {
        if self.config.is_remote() {
            return remote::connect(
                &self.config,
                self.config
                    .authorization()
                    .is_none()
                    .then(|| OAuth::new(self, context)),
            );
        }
        let mut command = self.command(context)?;
        command.env_clear().envs(inherited).envs(&self.config.env);
        process::connect(command, log.clone())
    }

    /// Becomes the server, so that the launcher costs nothing afterwards.
    pub fn exec(&self, context: &Context) -> Result<u8> {
        let mut command = self.command(context)?;
        command.envs(&self.config.env);
        #[cfg(unix)]
        let outcome: std::io::Result<u8> =
            Err(std::os::unix::process::CommandExt::exec(&mut command));
        #[cfg(not(unix))]
        let outcome = command
            .status()
            .map(|status| status.code().map_or(1, |code| code as u8));
        outcome.with_context(|| format!("cannot start `{}`", self.config.command))
    }
}

/// It runs in the home directory, so that no project's files can steer it.
async fn print_secret(command: &[String], context: &Context) -> Result<String> {
    let (program, args) = command.split_first().context("the command is empty")?;
    let mut child = tokio::process::Command::new(
        context
            .which(program)
            .with_context(|| format!("`{program}` was not found on PATH"))?,
    );
    let output = child
        .args(args)
        .current_dir(&context.home)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(SECRET_COMMAND_TIMEOUT, output)
        .await
        .with_context(|| format!("`{program}` did not finish"))??;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`{program}` failed ({}): {}",
        output.status,
        credentials::mask_text(None, said.trim().lines().last().unwrap_or_default(), &[])
    );
    let value = String::from_utf8(output.stdout)
        .ok()
        .map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
    value
        .filter(|value| !value.is_empty())
        .with_context(|| format!("`{program}` printed no text"))
}

fn builtin(name: &str, context: &Context) -> Option<String> {
    match name {
        "userHome" | "HOME" => Some(context.home.display().to_string()),
        "workspaceFolder" => Some(context.project.display().to_string()),
        "workspaceFolderBasename" => {
            Some(context.project.file_name()?.to_string_lossy().into_owned())
        }
        "pathSeparator" => Some(std::path::MAIN_SEPARATOR.to_string()),
        _ => None,
    }
}
