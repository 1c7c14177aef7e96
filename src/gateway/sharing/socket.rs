//! Finding the host, and starting it if there is none.
//!
//! Whoever holds the lock beside the socket may bind it or take it away. A session that finds no host
//! binds the socket itself and hands it to the new one, so there is one host however many sessions race,
//! and nobody waits for it to come up.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::{HOST_ARGUMENT, Offer, run_dir};
use crate::context::Context;
use crate::mcp::{self, Link};
use crate::store::Store;
use crate::txn::{Access, files};

/// What the host sends once it has taken an offer.
pub(super) const WELCOME: &[u8] = b"ok\n";

/// A host that takes longer than this is stuck, and the session does without.
const ATTACH_TIME: Duration = Duration::from_secs(5);

/// A host that is just ending drops the connections that it has not taken yet.
const ATTEMPTS: usize = 3;

/// The longest path that every Unix takes for a socket.
const MAX_SOCKET_PATH: usize = 103;

/// The place of the host that suits this process.
pub(super) struct Address {
    pub socket: PathBuf,
    /// Open, so that a socket whose path is too long can be reached through it.
    dir: File,
}

impl Address {
    pub fn at(socket: PathBuf) -> io::Result<Self> {
        let dir = File::open(socket.parent().unwrap_or(&socket))?;
        Ok(Self { socket, dir })
    }

    fn find(store: &Store) -> Result<Self> {
        let dir = run_dir(store);
        store.prepare_private()?;
        files::create_dirs(&dir, Access::Private)?;
        let name = files::digest(&circumstances());
        Ok(Self::at(dir.join(format!("{}.sock", &name[..12])))?)
    }

    fn short_path(&self) -> PathBuf {
        if self.socket.as_os_str().len() <= MAX_SOCKET_PATH {
            return self.socket.clone();
        }
        let name = self.socket.file_name().unwrap_or_default();
        Path::new(&format!("/proc/self/fd/{}", self.dir.as_raw_fd())).join(name)
    }

    /// Waits for the right to bind the socket, or to take it away. All sockets have the one lock.
    pub async fn lock(&self) -> io::Result<File> {
        let path = self.socket.with_file_name("sockets.lock");
        let file = files::private_options().create(true).open(path)?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(fs::TryLockError::WouldBlock) => {
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
                Err(fs::TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.short_path()).await
    }
}

/// What a host has to have in common with its sessions: the very build, so that an upgrade gets a new one;
/// and the machine and the sandbox, so that no server runs in another than its session's.
fn circumstances() -> String {
    let program = fs::metadata(own_program()).ok();
    let build = program.map(|file| (file.dev(), file.ino(), file.mtime(), file.len()));
    let namespaces = ["mnt", "net", "user"]
        .map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default());
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let restrictions = Vec::from_iter(
        status
            .lines()
            .filter(|line| line.starts_with("NoNewPrivs") || line.starts_with("Seccomp")),
    );
    format!(
        "{build:?} {namespaces:?} {restrictions:?} {}",
        mcp::process::id_space()
    )
}

/// After an upgrade the file that we were started from is gone, but Linux still has it.
fn own_program() -> PathBuf {
    let path = std::env::current_exe().ok().filter(|path| path.exists());
    path.unwrap_or("/proc/self/exe".into())
}

/// Fails unless the other end is this user's. An offer holds secrets, and has a program run.
pub(super) fn ensure_same_user(stream: &UnixStream) -> Result<()> {
    // SAFETY: `geteuid` has no preconditions.
    let ours = unsafe { libc::geteuid() };
    ensure!(
        stream.peer_cred()?.uid() == ours,
        "the socket is another user's"
    );
    Ok(())
}

pub(super) async fn attach(offer: &Offer, store: &Store, context: &Context) -> Result<Link> {
    let address = Address::find(store)?;
    let line = serde_json::to_string(offer)? + "\n";
    let attempts = async {
        let mut attempt = 1;
        loop {
            let mut stream = connect_or_start(&address, store, context).await?;
            ensure_same_user(&stream)?;
            match introduce(&mut stream, &line).await {
                Ok(()) => return Ok(stream),
                Err(error) if attempt == ATTEMPTS => {
                    return Err(error).context("the background process takes no session");
                }
                Err(_) => attempt += 1,
            }
        }
    };
    let stream = tokio::time::timeout(ATTACH_TIME, attempts)
        .await
        .context("the background process does not answer")??;
    let (input, output) = stream.into_split();
    Ok(mcp::link_over(
        input,
        output,
        "the shared process has ended",
    ))
}

async fn introduce(stream: &mut UnixStream, offer: &str) -> io::Result<()> {
    stream.write_all(offer.as_bytes()).await?;
    stream.read_exact(&mut [0; WELCOME.len()]).await?;
    Ok(())
}

async fn connect_or_start(
    address: &Address,
    store: &Store,
    context: &Context,
) -> Result<UnixStream> {
    let has_no_host = |error: &io::Error| {
        matches!(
            error.kind(),
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
        )
    };
    match address.connect().await {
        Err(error) if has_no_host(&error) => {}
        outcome => return Ok(outcome?),
    }
    let _lock = address.lock().await?;
    match address.connect().await {
        Err(error) if has_no_host(&error) => {}
        outcome => return Ok(outcome?),
    }
    let _ = fs::remove_file(&address.socket);
    let listener = std::os::unix::net::UnixListener::bind(address.short_path())?;
    fs::set_permissions(&address.socket, fs::Permissions::from_mode(0o600))?;
    let stream = address.connect().await?;
    start_host(listener.into(), address, store, context)?;
    Ok(stream)
}

/// Starts the host with the socket as its standard input. It is no child of ours and in no group of
/// ours, since agents end a session by killing those.
fn start_host(
    listener: OwnedFd,
    address: &Address,
    store: &Store,
    context: &Context,
) -> Result<()> {
    let mut command = Command::new(own_program());
    command
        .arg0("mcpsmgr")
        .arg(HOST_ARGUMENT)
        .arg(store.root())
        .arg(&address.socket)
        .env_clear()
        .env("HOME", &context.home)
        .current_dir("/")
        .stdin(listener)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // SAFETY: `fork`, `_exit` and `setsid` may be called between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                libc::setsid();
                Ok(())
            }
            _ => libc::_exit(0),
        });
    }
    command.spawn()?.wait()?;
    Ok(())
}
