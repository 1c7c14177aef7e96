//! A server at run time: its references answered from its stored secrets, then from the environment.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use indexmap::IndexMap;

use super::log::Log;
use super::oauth::OAuth;
use super::{Link, env_file, plugin, process, remote};
use crate::context::{Context, Purpose};
use crate::error::advise;
use crate::model::credentials::Mask;
use crate::model::{Launch, LocalLaunch, Share, credentials, identity, template};
use crate::packages::LockedStart;
use crate::project::{Server, TokenFiles};
use crate::store::{Secret, Store};
use crate::txn::{Access, files};

/// A password manager may be waiting for a fingerprint.
const SECRET_COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// What the user is told of a server that has a [`ResolvedLaunch::stand_in_root`].
pub const KEPT_OUTSIDE: &str =
    "not set up in this folder, and so started in an empty one; `--trust` starts it here";

/// With this variable set, the launcher becomes a locked server at once, as it does any other.
pub const EAGER_VARIABLE: &str = "MCPSMGR_EAGER";

/// A launch with its values in place.
#[derive(Clone, PartialEq)]
pub struct ResolvedLaunch {
    pub server: String,
    /// Secrets that a command prints are still missing until [`Self::ready`] has been called.
    pub launch: Launch<String>,
    pub startup_timeout_ms: Option<u64>,
    /// The values to mask in whatever the server prints.
    pub secrets: Vec<String>,
    /// Changes when the server's code does, where we can tell.
    pub fingerprint: String,
    pub tokens: TokenFiles,
    /// The empty directory that stands in for a project which may not supply the server's code.
    pub stand_in_root: Option<PathBuf>,
    /// What starts a locked server, in place of the command of `launch`.
    pub locked: Option<LockedStart>,
    pub share: Share,
    deferred: Option<Deferred>,
}

/// A launch whose only references are to secrets that commands print, and those commands by key.
#[derive(Clone, PartialEq)]
struct Deferred {
    launch: Launch,
    commands: IndexMap<String, Vec<String>>,
}

/// Finds the values of a server's references, and notes what it comes across.
struct Values<'a> {
    server: &'a Server,
    agent: Option<&'a str>,
    context: &'a Context,
    /// What `${workspaceFolder}` is.
    root: &'a Path,
    secrets: Vec<String>,
    commands: IndexMap<String, Vec<String>>,
    missing: Vec<String>,
}

impl Values<'_> {
    fn value_of(&mut self, name: &str, default: Option<&str>) -> Option<String> {
        let copy = self
            .agent
            .and_then(|agent| self.server.secret(&Secret::copy_key(name, agent)));
        match self.server.secret(name).or(copy) {
            Some(Secret::Value(value)) => {
                self.secrets.push(value.clone());
                return Some(value.clone());
            }
            Some(Secret::Command { command }) => {
                self.commands.insert(name.to_owned(), command.clone());
                return None;
            }
            None => {}
        }
        // Some agents hand on an unset variable's reference as it is written.
        if let Some(value) = self
            .context
            .var(name)
            .filter(|value| template::sole_reference(value) != Some(name))
        {
            if self.server.definition.declares_secret(name) || credentials::is_secret(name, value) {
                self.secrets.push(value.to_owned());
            }
            return Some(value.to_owned());
        }
        let value = builtin(name, self.root, self.context).or(default.map(str::to_owned));
        if value.is_none() {
            self.missing.push(name.to_owned());
        }
        value
    }
}

impl ResolvedLaunch {
    /// Runs nothing. It fails on a definition that the user has not accepted.
    pub fn resolve(server: &Server, agent: Option<&str>, context: &Context) -> Result<Self> {
        server.ensure_accepted()?;
        let name = server.name();
        let config = server.definition.variants.for_optional_agent(agent)?;
        let launch = config.launch.effective();
        let locked = server.locked_start(&launch, &Store::at(&context.store))?;
        let stand_in_root = stand_in_root(name, &launch, context);
        let reads_from_project = launch
            .as_local()
            .and_then(|local| local.env_file.as_deref())
            .is_some_and(identity::is_in_project);
        if reads_from_project
            && stand_in_root.is_none()
            && !server.is_set_up_here
            && !context.trusts_project
        {
            return Err(advise(
                format!(
                    "`{name}` reads its variables from a file in the project, and you have not set it up in this one"
                ),
                format!(
                    "Run `mcpsmgr sync` or `mcpsmgr deploy {name}` here, or name one file for all with `mcpsmgr edit {name} --global --env-file FILE`"
                ),
            ));
        }
        let mut values = Values {
            server,
            agent,
            context,
            root: stand_in_root.as_ref().unwrap_or(&context.project),
            secrets: credentials::literals(&config),
            commands: IndexMap::new(),
            missing: Vec::new(),
        };
        let mut filled = launch.fill(|reference, default| values.value_of(reference, default));
        if let Some(variable) = values.missing.first() {
            return Err(advise(
                format!("`{name}` needs `{variable}`, which is not set"),
                format!(
                    "Export it before the agent starts, or store it with `mcpsmgr secret set {name} {variable}`"
                ),
            ));
        }
        let Values {
            secrets, commands, ..
        } = values;
        let mut fingerprint = format!("{commands:?}");
        if let Some(locked) = &locked {
            fingerprint += &locked.id;
        }

        if let (Launch::Local(local), true) = (&mut filled, server.definition.is_plugin()) {
            let folder = Store::at(&context.store).plugins_dir().join(name);
            plugin::host(local, &folder, context);
            fingerprint += &plugin::fingerprint(&folder);
        }
        Ok(Self {
            server: name.to_owned(),
            launch: filled.to_plain(),
            startup_timeout_ms: config.options.startup_timeout_ms,
            secrets,
            fingerprint,
            tokens: server.tokens.clone(),
            stand_in_root,
            locked,
            share: config.options.share.unwrap_or_default(),
            deferred: (!commands.is_empty()).then_some(Deferred {
                launch: filled,
                commands,
            }),
        })
    }

    /// Whether [`Self::ready`] has more to do than [`Self::with_env_file`].
    pub fn runs_commands(&self) -> bool {
        self.deferred.is_some()
    }

    /// The launch with the variables of its `envFile`, as that is now. Its own variables beat them.
    pub fn with_env_file(mut self, context: &Context) -> Result<Self> {
        let Launch::Local(local) = &mut self.launch else {
            return Ok(self);
        };
        let Some(path) = local.env_file.take() else {
            return Ok(self);
        };
        let root = self.stand_in_root.as_ref().unwrap_or(&context.project);
        let path = root.join(context.expand_home(path.as_ref()));
        if self.stand_in_root.is_some() && path.starts_with(root) {
            return Ok(self);
        }
        let variables =
            env_file::read(&path).with_context(|| format!("cannot start `{}`", self.server))?;
        for (name, value) in variables {
            if credentials::is_secret(&name, &value) {
                self.secrets.push(value.clone());
            }
            local.env.entry(name).or_insert(value);
        }
        Ok(self)
    }

    /// The launch with the secrets that come from a password manager fetched, and its `envFile` read.
    pub async fn ready(&self, context: &Context) -> Result<Self> {
        let Some(deferred) = &self.deferred else {
            return self.clone().with_env_file(context);
        };
        let mut values = IndexMap::new();
        for (name, command) in &deferred.commands {
            let value = print_secret(command, context).await;
            values.insert(
                name.as_str(),
                value.with_context(|| format!("cannot get `{name}` for `{}`", self.server))?,
            );
        }
        let mut ready = self.clone();
        ready.launch = deferred
            .launch
            .fill(|name, _| values.get(name).cloned())
            .to_plain();
        ready.secrets.extend(values.into_values());
        ready.deferred = None;
        ready.with_env_file(context)
    }

    /// The command, found on the `PATH` that the server itself will have. It runs in the project's root,
    /// with its own variables on top of the `inherited` ones, or else of ours.
    pub fn command(
        &self,
        context: &Context,
        inherited: Option<&[(String, String)]>,
    ) -> Result<Command> {
        let Launch::Local(local) = &self.launch else {
            bail!("`{}` is a remote server, and has no command", self.server);
        };
        let root = self.stand_in_root.as_ref().unwrap_or(&context.project);
        let cwd = match &local.cwd {
            Some(cwd) => root.join(context.expand_home(cwd.as_ref())),
            None => root.clone(),
        };
        ensure!(
            cwd.is_dir() || Some(&cwd) == self.stand_in_root.as_ref(),
            "the working directory `{}` does not exist",
            cwd.display()
        );
        let (mut command, search_path) = match &self.locked {
            Some(locked) => {
                let (command, search_path) = locked.command(&self.server, local, &cwd, context)?;
                (command, Some(search_path))
            }
            None => (command_as_written(local, &cwd, context)?, None),
        };
        if let Some(inherited) = inherited {
            command.env_clear().envs(inherited.iter().cloned());
        }
        command.current_dir(cwd).envs(&local.env);
        command.envs(search_path.map(|path| ("PATH", path)));
        Ok(command)
    }

    pub fn log(&self, path: Option<PathBuf>) -> Arc<Log> {
        Arc::new(Log::new(path, &self.secrets))
    }

    /// A local server gets the `inherited` variables and its own.
    pub fn open(
        &self,
        context: &Context,
        inherited: &[(String, String)],
        log: &Arc<Log>,
    ) -> Result<Link> {
        match &self.launch {
            Launch::Remote(remote) => {
                ensure!(
                    !context.is_offline,
                    "it is a remote server, and `--offline` was given"
                );
                let oauth = remote
                    .authorization()
                    .is_none()
                    .then(|| OAuth::new(&self.server, remote, &self.tokens, context));
                remote::connect(remote, oauth)
            }
            Launch::Local(_) => {
                if let Some(root) = &self.stand_in_root {
                    Store::at(&context.store).prepare_private()?;
                    files::create_dirs(root, Access::Private)?;
                }
                process::connect(self.command(context, Some(inherited))?, log.clone())
            }
        }
    }

    /// Becomes the server, so that the launcher costs nothing afterwards.
    pub fn exec(&self, context: &Context) -> Result<u8> {
        let mut command = self.command(context, None)?;
        #[cfg(unix)]
        let outcome: std::io::Result<u8> =
            Err(std::os::unix::process::CommandExt::exec(&mut command));
        #[cfg(not(unix))]
        let outcome = command
            .status()
            .map(|status| status.code().map_or(1, |code| code as u8));
        outcome.with_context(|| format!("cannot start `{}`", command.get_program().display()))
    }
}

fn command_as_written(
    local: &LocalLaunch<String>,
    cwd: &Path,
    context: &Context,
) -> Result<Command> {
    let own_path = local.env.get("PATH").map(String::as_str);
    let program = context.expand_home(local.command.as_ref());
    let Ok(program) = which::which_in(program, own_path.or(context.var("PATH")), cwd) else {
        let hint = match local.command.as_str() {
            "uv" | "uvx" => "Install uv: https://docs.astral.sh/uv/",
            "npx" | "node" => "Install Node.js, or give the command's full path in the definition",
            _ => "Install it, or give its full path in the definition",
        };
        return Err(advise(
            format!("the command `{}` was not found on PATH", local.command),
            hint,
        ));
    };
    let mut command = Command::new(program);
    command.args(&local.args);
    Ok(command)
}

/// The command runs in the home directory, so that no project's files can steer it.
async fn print_secret(command: &[String], context: &Context) -> Result<String> {
    let (program, args) = command.split_first().context("the command is empty")?;
    let path = context
        .which(program)
        .with_context(|| format!("`{program}` was not found on PATH"))?;
    let mut child = tokio::process::Command::new(path);
    child
        .args(args)
        .current_dir(&context.home)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = tokio::time::timeout(SECRET_COMMAND_TIMEOUT, child.output())
        .await
        .with_context(|| format!("`{program}` did not finish"))??;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let last_line = said.trim().lines().last().unwrap_or_default();
        bail!(
            "`{program}` failed ({}): {}",
            output.status,
            Mask::default().text(last_line)
        );
    }
    let printed = String::from_utf8(output.stdout).unwrap_or_default();
    let value = printed.trim_end_matches(['\r', '\n']);
    ensure!(!value.is_empty(), "`{program}` printed no text");
    Ok(value.to_owned())
}

fn stand_in_root(server: &str, launch: &Launch, context: &Context) -> Option<PathBuf> {
    let quarantine = context.quarantine.as_ref()?;
    let local = launch.as_local()?;
    if quarantine.trusted.contains(server) {
        return None;
    }
    let is_exposed = identity::depends_on_directory(local)
        || (quarantine.purpose == Purpose::Listing && may_be_wrapper(local, context));
    is_exposed.then(|| Store::at(&context.store).private("empty"))
}

/// Whether the launch may start another program than its own: it is a script, or an argument names one.
fn may_be_wrapper(local: &LocalLaunch, context: &Context) -> bool {
    let find = |word: &str| {
        which::which_in(
            context.expand_home(word.as_ref()),
            context.var("PATH"),
            &context.project,
        )
        .ok()
    };
    let mut start = [0; 2];
    let is_read = find(&local.command).is_some_and(|path| {
        File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
    });
    !is_read || start == *b"#!" || local.args.iter().any(|arg| find(arg).is_some())
}

fn builtin(name: &str, root: &Path, context: &Context) -> Option<String> {
    match name {
        "userHome" | "HOME" => Some(context.home.display().to_string()),
        "workspaceFolder" => Some(root.display().to_string()),
        "workspaceFolderBasename" => Some(root.file_name()?.to_string_lossy().into_owned()),
        "pathSeparator" => Some(std::path::MAIN_SEPARATOR.to_string()),
        _ => None,
    }
}
