//! Child processes: a process group, and an orderly end.

use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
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
        #[cfg(unix)]
        reaper::signal_group(self.group, libc::SIGKILL);
        #[cfg(windows)]
        if self.child.id().is_some() {
            let _ = std::process::Command::new("taskkill")
                .args(["/T", "/F", "/PID", &self.group.to_string()])
                .output();
        }
        reaper::tell(&format!("-{}", self.group));
    }
}

/// Starts a stdio server. `command` has its environment set.
pub fn connect(command: std::process::Command, log: Arc<Log>) -> Result<Link> {
    let (tree, (link, end)) = (Tree::spawn(command)?, super::link());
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
    let mut reader = tokio::spawn(async move {
        let mut lines = Lines::new(stdout);
        while let Some(line) = lines.next().await? {
            if !messages.send(Incoming::Message(line, None)).await {
                break;
            }
        }
        std::io::Result::Ok(())
    });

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
