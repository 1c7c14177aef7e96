//! Entries that start this program: `mcpsmgr run NAME`, and `mcpsmgr serve`.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use crate::context::Context;
use crate::model::{GatewayMode, Launch, LocalLaunch, Template, identity};

const PROGRAM: &str = "mcpsmgr";
/// The name of the entry that starts the gateway.
pub const GATEWAY_ENTRY: &str = PROGRAM;

/// Who reads the file that an entry goes into. That decides which paths the entry may hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readers {
    /// It may be committed, so it holds no path of this machine.
    Team,
    /// It is in a project, and stays on this machine.
    Project,
    /// It is machine-wide, and desktop apps read it without a shell's `PATH`.
    Machine,
}

struct Program {
    absolute: String,
    /// Whether the bare name finds this very program.
    is_on_path: bool,
}

/// How an agent starts this program.
pub struct Launcher<'a> {
    context: &'a Context,
    program: OnceCell<Program>,
}

impl<'a> Launcher<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            program: OnceCell::new(),
        }
    }

    fn program(&self) -> &Program {
        self.program.get_or_init(|| {
            let current = std::env::current_exe().unwrap_or_else(|_| PROGRAM.into());
            let on_path = self.context.which(PROGRAM);
            let is_npm_script = on_path.as_deref().is_some_and(is_npm_script);
            // The `mcpsmgr` on PATH may be the TypeScript one, which has no launcher. If it is a
            // link to us, it is also the path that outlives an upgrade.
            let link =
                on_path.filter(|path| path.canonicalize().ok() == current.canonicalize().ok());
            Program {
                is_on_path: link.is_some() || is_npm_script,
                absolute: link.unwrap_or(current).display().to_string(),
            }
        })
    }

    pub fn is_on_path(&self) -> bool {
        self.program().is_on_path
    }

    /// Whether every kind of project file gets the same command, so that nobody need ask git.
    pub fn is_same_for_team(&self) -> bool {
        self.is_on_path() && self.context.store == self.context.default_store()
    }

    /// This program with `args`, for a file that `readers` read.
    pub fn command(&self, readers: Readers, args: &[&str]) -> LocalLaunch {
        let is_bare = match readers {
            Readers::Team => true,
            Readers::Project => self.is_on_path(),
            Readers::Machine => false,
        };
        let command = if is_bare {
            PROGRAM
        } else {
            &self.program().absolute
        };
        let mut args: Vec<Template> = args.iter().map(|arg| Template::literal(arg)).collect();
        if readers != Readers::Team && self.context.store != self.context.default_store() {
            args.push("--home".into());
            args.push(Template::literal(&self.context.store.display().to_string()));
        }
        LocalLaunch::new(Template::literal(command), args)
    }
}

/// `npm install -g` puts a script on `PATH` that starts us. The one that `npx` puts there is temporary.
fn is_npm_script(path: &Path) -> bool {
    cfg!(unix)
        && !path.ends_with(".bin/mcpsmgr")
        && path
            .canonicalize()
            .is_ok_and(|script| script.ends_with("node_modules/mcpsmgr/launcher.js"))
}

fn word_after<'a>(local: &'a LocalLaunch, word: &str) -> Option<&'a str> {
    let at = local.args.iter().position(|arg| arg == word)?;
    local.args.get(at + 1).map(Template::as_str)
}

/// The server that an entry starts through the launcher.
pub fn launched_server(launch: &Launch) -> Option<&str> {
    let local = launch.as_local()?;
    if identity::program(&local.command) != PROGRAM {
        return None;
    }
    word_after(local, "run")
}

/// Whether an entry starts the launcher for `server`, with no argument that we would not have written.
pub fn is_plain_launcher(launch: &Launch, server: &str) -> bool {
    let mut args = launch.args().iter().map(Template::as_str);
    if args.next() != Some("run") || args.next() != Some(server) {
        return false;
    }
    while let Some(arg) = args.next() {
        match arg {
            "--agent" | "--home" | "-C" => _ = args.next(),
            "--global" | "--stored" => {}
            _ => return false,
        }
    }
    true
}

/// Whether an entry starts `mcpsmgr serve`, directly or through a package runner.
pub fn is_gateway(launch: &Launch) -> bool {
    let Launch::Local(local) = launch else {
        return false;
    };
    let package = identity::package(launch).map(identity::without_version);
    let is_ours = identity::program(&local.command) == PROGRAM || package == Some(PROGRAM);
    is_ours && local.has_arg("serve") && launched_server(launch).is_none()
}

/// The names that a gateway entry is limited to, which are none if it serves everything. Returns
/// `None` for any other entry, and for one with options that we would not have written.
pub fn served_by(launch: &Launch) -> Option<Vec<String>> {
    let local = launch.as_local()?;
    let mut args = local.args.iter().map(Template::as_str);
    if identity::program(&local.command) != PROGRAM || args.next()? != "serve" {
        return None;
    }
    let mut served = Vec::new();
    while let Some(arg) = args.next() {
        match arg {
            "--agent" | "--home" | "-C" => _ = args.next(),
            "--global" => {}
            _ if arg.starts_with("--wait=") || GatewayMode::from_argument(arg).is_some() => {}
            _ => served.extend(arg.strip_prefix("--only=")?.split(',').map(str::to_owned)),
        }
    }
    Some(served)
}

/// The names after `--only` in any gateway entry, however it is written.
pub fn limit_of(launch: &Launch) -> Vec<String> {
    let mut args = launch.args().iter().map(Template::as_str);
    let mut names = Vec::new();
    while let Some(arg) = args.next() {
        let list = if arg == "--only" {
            args.next()
        } else {
            arg.strip_prefix("--only=")
        };
        names.extend(
            list.into_iter()
                .flat_map(|list| list.split(','))
                .map(str::to_owned),
        );
    }
    names
}

/// The mode that a gateway entry of ours asks for.
pub fn gateway_mode(launch: &Launch) -> GatewayMode {
    let mut args = launch.args().iter();
    args.find_map(|arg| GatewayMode::from_argument(arg.as_str()))
        .unwrap_or_default()
}

/// The store that an entry names, with `--home` or `MCPSMGR_HOME`.
pub fn named_store(launch: &Launch) -> Option<PathBuf> {
    let local = launch.as_local()?;
    let by_variable = local.env.get("MCPSMGR_HOME").map(Template::as_str);
    word_after(local, "--home")
        .or(by_variable)
        .map(PathBuf::from)
}

/// An entry for this program as a team's file would hold it. Returns `None` for any other entry.
pub fn without_machine_paths(launch: &Launch) -> Option<LocalLaunch> {
    if launched_server(launch).is_none() && served_by(launch).is_none() {
        return None;
    }
    let mut local = launch.as_local()?.clone();
    local.command = PROGRAM.into();
    if let Some(at) = local.args.iter().position(|arg| arg == "--home") {
        local.args.drain(at..local.args.len().min(at + 2));
    }
    Some(local)
}
