//! Starting a locked server's program from its installed tree.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result};

use super::installs::programs_dir;
use super::{Installs, PackageLaunch, Runner, node};
use crate::context::Context;
use crate::error::advise;
use crate::model::LocalLaunch;

/// What stands in for `npx` or `uvx` in a locked launch.
#[derive(Clone, Debug, PartialEq)]
pub struct LockedStart {
    pub installs: Installs,
    /// The tree's id.
    pub id: String,
    pub launch: PackageLaunch,
    /// The command that installs the tree.
    pub remedy: String,
}

impl LockedStart {
    /// Fails, and says what to do, unless the tree is there.
    pub fn ensure_installed(&self, server: &str) -> Result<()> {
        if self.installs.is_installed(&self.id, &self.launch.request) {
            return Ok(());
        }
        Err(advise(
            format!("`{server}` is locked, and its packages are not installed"),
            format!("Install them with `{}`", self.remedy),
        ))
    }

    /// The program with the server's arguments, and the `PATH` that it is to have. As with the runners,
    /// the tree's own programs come first on that. `local` is the launch with its values in place.
    pub fn command(
        &self,
        server: &str,
        local: &LocalLaunch<String>,
        cwd: &Path,
        context: &Context,
    ) -> Result<(Command, OsString)> {
        self.ensure_installed(server)?;
        let runner = self.launch.request.runner;
        let dir = self.installs.dir(&self.id);
        let receipt = self.installs.receipt(&self.id, runner);
        let contents = receipt.map(|receipt| receipt.contents).unwrap_or_default();

        let mut dirs = vec![programs_dir(&dir, runner)];
        if runner == Runner::Npx {
            let node_dir = node::dir_for(local, contents.node.as_deref(), context);
            dirs.push(node_dir.with_context(|| format!("cannot start `{server}`"))?);
        }
        let own_path = local.env.get("PATH").map(String::as_str);
        if let Some(inherited) = own_path.or(context.var("PATH")) {
            dirs.extend(std::env::split_paths(inherited));
        }
        let search_path = std::env::join_paths(&dirs)?;

        let name = self.launch.program.as_ref().or(contents.program.as_ref());
        // With `-p`, npx starts any program. Otherwise a namesake on `PATH` must not stand in.
        let may_be_elsewhere = runner == Runner::Npx && self.launch.program.is_some();
        let searched = if may_be_elsewhere {
            search_path.as_os_str()
        } else {
            dirs[0].as_os_str()
        };
        let Some(program) = name.and_then(|name| which::which_in(name, Some(searched), cwd).ok())
        else {
            return Err(no_program(name, &dirs[0], runner));
        };
        let mut command = Command::new(program);
        command.args(&local.args[self.launch.first_argument..]);
        mark_as_in_use(&mut command, &dir);
        Ok((command, search_path))
    }
}

fn no_program(name: Option<&String>, programs: &Path, runner: Runner) -> anyhow::Error {
    let message = match name {
        Some(name) => format!("its packages have no program `{name}`"),
        None => "its package does not say which program to start".to_owned(),
    };
    let flag = match runner {
        Runner::Npx => "-p",
        Runner::Uvx => "--from",
    };
    let entries = std::fs::read_dir(programs).into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
    names.retain(|name| !name.contains("activate") && !name.starts_with("py"));
    names.sort();
    if names.is_empty() {
        return advise(
            message,
            "Check the package's name, since this one has no program",
        );
    }
    advise(
        message,
        format!(
            "Launch it as `{} {flag} PACKAGE PROGRAM`, with one of: {}",
            runner.name(),
            names.join(", ")
        ),
    )
}

/// Has the server hold a shared lock on its tree for as long as it runs, so that the tree is not removed.
#[cfg(unix)]
fn mark_as_in_use(command: &mut Command, dir: &Path) {
    use std::os::fd::AsRawFd;
    use std::os::unix::process::CommandExt;

    let Ok(folder) = std::fs::File::open(dir) else {
        return;
    };
    let _ = folder.try_lock_shared();
    // SAFETY: `fcntl` may be called between `fork` and `exec`, and the closure owns the descriptor.
    unsafe {
        command.pre_exec(move || {
            libc::fcntl(folder.as_raw_fd(), libc::F_SETFD, 0);
            Ok(())
        });
    }
}

#[cfg(not(unix))]
fn mark_as_in_use(_command: &mut Command, _dir: &Path) {}
