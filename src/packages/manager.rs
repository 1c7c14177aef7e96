//! Running the user's own npm or uv.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;

use super::{Request, Runner, Tree, node, npm, uv};
use crate::context::Context;
use crate::error::advise;
use crate::model::credentials::Mask;
use crate::model::{LocalLaunch, Template};

/// How much of what a package manager says goes into an error.
const MAX_MESSAGE_LINES: usize = 30;

/// What npm and uv say when they have reached the registry, and it has no release that fits.
const NO_SUCH_RELEASE: [&str; 3] = ["ETARGET", "ENOVERSIONS", "No solution found"];

/// What to resolve.
#[derive(Clone)]
pub struct Query<'q> {
    pub request: &'q Request,
    /// Releases after this are passed over.
    pub as_of: Option<Timestamp>,
    pub allow_scripts: &'q BTreeSet<String>,
    /// The oldest Python to resolve for. Without one, it is the Python that uv would choose here.
    pub python: Option<&'q str>,
}

/// npm or uv, with the settings of one launch.
pub struct Manager {
    pub(super) runner: Runner,
    program: PathBuf,
    /// The launch's flags that say where packages come from.
    pub(super) settings: Vec<String>,
    variables: Vec<(String, String)>,
    /// The `PATH` that it gets, on which the launch's own Node.js comes first.
    pub(super) search_path: OsString,
    is_offline: bool,
    mask: Mask,
}

impl Manager {
    /// `local` is the launch's command, with only the arguments and the variables that are settings.
    pub fn find(
        runner: Runner,
        local: &LocalLaunch<String>,
        secrets: &[String],
        context: &Context,
    ) -> Result<Self> {
        let (name, hint) = match runner {
            Runner::Npx => ("npm", node::HOW_TO_GET),
            Runner::Uvx => (
                "uv",
                "Install uv: https://docs.astral.sh/uv/getting-started/installation/",
            ),
        };
        let mut dirs = node::chosen_dirs(local, context);
        dirs.extend(node::dirs_on_path(context));
        let search_path = std::env::join_paths(dirs)?;
        let Ok(program) = which::which_in(name, Some(&search_path), &context.home) else {
            return Err(advise(
                format!("its packages need `{name}`, which was not found on PATH"),
                hint,
            ));
        };
        Ok(Self {
            runner,
            program,
            settings: local.args.clone(),
            variables: local.env.clone().into_iter().collect(),
            search_path,
            is_offline: context.is_offline,
            mask: Mask::new(secrets),
        })
    }

    /// The part of a launch that [`Self::find`] wants, before its references are filled.
    pub fn settings_of(runner: Runner, local: &LocalLaunch, flags: &[Template]) -> LocalLaunch {
        let mut settings = LocalLaunch::new(local.command.clone(), flags.to_vec());
        settings.env = local.env.clone();
        settings
            .env
            .retain(|name, _| Self::is_setting(runner, name));
        settings.env_file.clone_from(&local.env_file);
        settings
    }

    /// Whether a server's variable is for its package manager. The server's own secrets are not.
    pub fn is_setting(runner: Runner, name: &str) -> bool {
        let name = name.to_uppercase();
        name.starts_with(runner.setting_prefix())
            || name.ends_with("_PROXY")
            || ["PATH", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].contains(&name.as_str())
    }

    /// Finds the whole tree of a request. It installs nothing, but uv may build a package that is allowed to be.
    pub fn resolve(&self, query: &Query) -> Result<Tree> {
        let dir = self.neutral_dir()?;
        let mut tree = match self.runner {
            Runner::Npx => npm::resolve(self, dir.path(), query)?,
            Runner::Uvx => uv::resolve(self, dir.path(), query)?,
        };
        tree.allow(query.allow_scripts);
        tree.validate()?;
        Ok(tree)
    }

    /// When the tree's own package was published. There is no such date for a package from an address.
    pub fn release_date(&self, tree: &Tree) -> Result<Option<Timestamp>> {
        let Some(package) = tree
            .top_package(0)
            .filter(|package| package.source.is_none())
        else {
            return Ok(None);
        };
        let dir = self.neutral_dir()?;
        match self.runner {
            Runner::Npx => npm::release_date(self, dir.path(), package),
            Runner::Uvx => uv::release_date(self, dir.path(), tree, package),
        }
    }

    /// The newest version of the request's own package, whatever its dependencies need.
    pub fn newest_version(&self, query: &Query) -> Result<String> {
        let dir = self.neutral_dir()?;
        match self.runner {
            Runner::Npx => Ok(npm::resolve(self, dir.path(), query)?.versions().remove(0)),
            Runner::Uvx => uv::newest_version(self, dir.path(), query),
        }
    }

    /// Whether the error says that the registry has answered, and has no releases that fit.
    pub fn found_no_release(error: &anyhow::Error) -> bool {
        NO_SUCH_RELEASE
            .iter()
            .any(|words| said_in(error).contains(words))
    }

    /// Like [`Self::newest_version`], for a request that no release may fit.
    pub fn newest_version_if_any(&self, query: &Query) -> Result<Option<String>> {
        match self.newest_version(query) {
            Err(error) if Self::found_no_release(&error) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// A directory in which no project's settings apply.
    fn neutral_dir(&self) -> Result<tempfile::TempDir> {
        ensure!(
            !self.is_offline,
            "finding its packages needs the network, and `--offline` was given"
        );
        let dir = tempfile::Builder::new().prefix("mcpsmgr-").tempdir();
        dir.context("cannot make a temporary directory")
    }

    /// The package manager, to be run in `dir`.
    pub(super) fn command(&self, dir: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command
            .current_dir(dir)
            .envs(self.variables.iter().cloned())
            .env("PATH", &self.search_path)
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("NO_COLOR", "1")
            .stdin(Stdio::null());
        if self.is_offline {
            command.arg("--offline");
        }
        command
    }

    /// Like [`Self::command`], for an install. The program holds `lock` too, so that if we are killed,
    /// the next install waits until this one has stopped writing.
    pub(super) fn command_holding(&self, dir: &Path, lock: &File) -> Result<Command> {
        let mut command = self.command(dir);
        command.stdin(lock.try_clone()?);
        // After Ctrl-C, npm goes on until its downloads have ended.
        #[cfg(target_os = "linux")]
        // SAFETY: `prctl` may be called between `fork` and `exec`.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        Ok(command)
    }

    /// Returns what the command printed. The error has what it said was wrong.
    pub(super) fn run(&self, command: &mut Command) -> Result<String> {
        let output = command
            .output()
            .with_context(|| format!("cannot start `{}`", self.program.display()))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Err(Failure {
            runner: self.runner,
            said: self.mask.text(&String::from_utf8_lossy(&output.stderr)),
        }
        .into())
    }
}

/// A package manager has failed. The message has only the lines that matter most.
#[derive(Debug)]
struct Failure {
    runner: Runner,
    said: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, lines) = match self.runner {
            Runner::Npx => ("npm", npm::error_lines(&self.said)),
            Runner::Uvx => ("uv", uv::error_lines(&self.said)),
        };
        write!(f, "{name} failed:")?;
        for line in lines.iter().take(MAX_MESSAGE_LINES) {
            write!(f, "\n  {line}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Failure {}

/// All that the package manager said, if that is where the error comes from.
pub(super) fn said_in(error: &anyhow::Error) -> &str {
    error
        .downcast_ref::<Failure>()
        .map_or("", |failure| &failure.said)
}

/// The error for a package that cannot be had without running code of its own.
pub(super) fn needs_scripts(package: &str, cause: &str) -> anyhow::Error {
    advise(
        cause,
        format!("If you trust it, lock the server with `--allow-scripts {package}`"),
    )
}

/// The error for a download that is not what was locked.
pub(super) fn wrong_hash(detail: &str) -> anyhow::Error {
    advise(
        format!(
            "a package does not have the hash that the lock has for it, so nothing was installed: {detail}"
        ),
        "The registry now serves other contents than were locked. Find out why before you run `mcpsmgr update`",
    )
}
