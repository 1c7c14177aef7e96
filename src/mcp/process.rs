//! Child processes: a process group, and an orderly end.

use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::io::AsyncRead;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::log::Log;
use super::stdio::{self, Lines, Oversized};
use super::{Incoming, Link, LinkEnd, reaper};

const GRACE: Duration = Duration::from_secs(1);
/// How long the last words of a process may take to arrive, when its children still hold the pipes.
const DRAIN: Duration = Duration::from_millis(200);

/// A process and all that it starts. Dropping it kills them.
pub struct Tree {
    pub child: Child,
    group: u32,
}

impl Tree {
    /// With all three standard streams piped.
    pub fn spawn(command: std::process::Command) -> Result<Self> {
        let program = command.get_program().to_string_lossy().into_owned();
        let mut command = Command::from(command);
        command
            .env(reaper::mark(), "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        #[cfg(unix)]
        command.process_group(0);
        reaper::tell("");
        let child = command
            .spawn()
            .with_context(|| format!("cannot start `{program}`"))?;
        let group = child.id().unwrap_or_default();
        reaper::tell(&format!("+{group}"));
        Ok(Self { child, group })
    }

    /// For a process whose input is already closed: waits, asks, and leaves the rest to the drop.
    async fn stop(&mut self) -> Option<ExitStatus> {
        if let Ok(status) = timeout(GRACE, self.child.wait()).await {
            return status.ok();
        }
        #[cfg(unix)]
        reaper::signal_group(self.group, libc::SIGTERM);
        timeout(GRACE, self.child.wait()).await.ok()?.ok()
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // Windows finds a tree only by its leader, whose id may be another's once it has ended.
        if cfg!(unix) || self.child.id().is_some() {
            kill(self.group, Target::Group);
        }
        reaper::tell(&format!("-{}", self.group));
    }
}

/// Starts a stdio server. `command` has its environment set.
pub fn connect(command: std::process::Command, log: Arc<Log>) -> Result<Link> {
    let tree = Tree::spawn(command)?;
    let (mut link, end) = super::link();
    link.process = Some(tree.group);
    super::spawn_transport(supervise(tree, end, log));
    Ok(link)
}

async fn supervise(mut tree: Tree, LinkEnd { outgoing, incoming }: LinkEnd, log: Arc<Log>) {
    let pipes = (
        tree.child.stdin.take(),
        tree.child.stdout.take(),
        tree.child.stderr.take(),
    );
    let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else {
        return;
    };
    let errors = tokio::spawn(copy_to_log(stderr, log.clone()));
    let messages = incoming.clone();
    let mut reader = tokio::spawn(async move { stdio::read_lines(stdout, &messages).await });

    let mut fault = None;
    tokio::select! {
        outcome = &mut reader => fault = outcome.ok().and_then(Result::err),
        _ = stdio::write_lines(outgoing, &mut stdin) => {}
        _ = tree.child.wait() => {}
        // A server that has stopped reading would hold the writer for ever.
        () = incoming.closed() => {}
    }
    // Once the server has exited, nothing shows which processes were its own.
    reaper::note_descendants(tree.group);
    drop(stdin);
    let status = tree.stop().await;
    drop(tree);
    let _ = timeout(DRAIN, async {
        if !reader.is_finished() {
            let _ = reader.await;
        }
        errors.await
    })
    .await;
    let reason = match (fault, status) {
        (Some(fault), _) => fault.to_string(),
        (None, Some(status)) => format!("it exited ({status})"),
        (None, None) => "it closed its output".to_owned(),
    };
    incoming.push(Incoming::Closed(reason));
}

async fn copy_to_log(stream: impl AsyncRead + Unpin, log: Arc<Log>) {
    let mut lines = Lines::new(stream);
    loop {
        match lines.next().await {
            Ok(Some(line)) => log.write(&line),
            Ok(None) => return,
            // An endless line is dropped; to stop reading would block the server.
            Err(error) if Oversized::of(&error).is_some() => {}
            Err(_) => return,
        }
    }
}

/// Each server takes four descriptors, and macOS allows a process 256 unless it asks for more.
pub fn raise_open_file_limit() {
    #[cfg(unix)]
    // SAFETY: both calls get a pointer to one valid `rlimit`.
    unsafe {
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(10_240));
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// Waits for Ctrl-C or, on Unix, a request to end.
pub async fn interrupted() {
    #[cfg(unix)]
    if let Ok(mut terminate) =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
    {
        return tokio::select! { _ = terminate.recv() => {}, _ = tokio::signal::ctrl_c() => {} };
    }
    let _ = tokio::signal::ctrl_c().await;
}

/// Equal for two processes to which a process id means the same. A home directory can be mounted on
/// several machines and in containers, which only Linux tells apart.
pub fn id_space() -> &'static str {
    static SPACE: OnceLock<String> = OnceLock::new();
    SPACE.get_or_init(|| {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        format!("{} {}", boot.trim(), namespace.display())
    })
}

/// What an id stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Process,
    /// The process, and all in the group that it leads.
    Group,
}

#[cfg(unix)]
fn signal(id: u32, target: Target, signal: i32) -> bool {
    match target {
        Target::Group => reaper::signal_group(id, signal),
        // SAFETY: `kill` has no memory preconditions. Ids 0 and 1 are never a server's.
        Target::Process => id > 1 && unsafe { libc::kill(id as i32, signal) == 0 },
    }
}

pub fn ask_to_end(id: u32, target: Target) {
    #[cfg(unix)]
    signal(id, target, libc::SIGTERM);
    #[cfg(not(unix))]
    kill(id, target);
}

pub fn kill(id: u32, target: Target) {
    #[cfg(unix)]
    signal(id, target, libc::SIGKILL);
    #[cfg(not(unix))]
    {
        let mut command = std::process::Command::new("taskkill");
        command.args(["/F", "/PID", &id.to_string()]);
        let _ = command
            .args((target == Target::Group).then_some("/T"))
            .output();
    }
}

/// Whether `id` still means a process that `parent` has started. Only Linux tells.
pub fn may_be_child(id: u32, parent: u32) -> bool {
    !cfg!(target_os = "linux") || reaper::parent_of(id) == Some(parent)
}

/// Whether the process is there, and more than a zombie where the system tells.
pub fn is_running(id: u32) -> bool {
    #[cfg(target_os = "linux")]
    return reaper::is_alive(id);
    #[cfg(all(unix, not(target_os = "linux")))]
    return signal(id, Target::Process, 0);
    #[cfg(not(unix))]
    return false;
}
