//! The background process that runs the shared servers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::socket::{Address, WELCOME, ensure_same_user};
use super::{Offer, UNSHARED};
use crate::context::Context;
use crate::gateway::{
    ALL_CAPABILITIES, Audience, Gateway, Mount, Options, Role, Selection, lock, stdio,
};
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::stdio::Lines;
use crate::mcp::{self, process};
use crate::model::{Definition, Launch, LocalLaunch, Provenance, Template};
use crate::project::Server;
use crate::store::Store;
use crate::store::settings::Serve;
use crate::{net, txn};

const TICK: Duration = Duration::from_millis(250);

/// How long a server outlives its last session, so that a restarted agent or the next `call` finds it.
const LINGER: Duration = Duration::from_secs(30);

/// How long a new connection may take to make its offer.
const OFFER_TIME: Duration = Duration::from_secs(10);

/// One shared server.
struct Hosted {
    gateway: Arc<Gateway>,
    sessions: usize,
    /// When its last session left.
    left_at: Instant,
    questions_marker: PathBuf,
    /// Keeps its tree from being removed.
    _tree: Option<File>,
}

struct Host {
    context: Context,
    store: Store,
    settings: Serve,
    /// By the offers' keys.
    servers: Mutex<HashMap<String, Hosted>>,
}

/// Counts a session for as long as it lasts.
struct Attendance<'h> {
    host: &'h Host,
    key: String,
}

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        if let Some(hosted) = lock(&self.host.servers).get_mut(&self.key) {
            hosted.sessions -= 1;
            hosted.left_at = Instant::now();
        }
    }
}

/// Serves on the socket that is our standard input, until no server is left.
pub fn run(store: &Path, socket: &Path) -> Result<()> {
    close_inherited_files();
    process::raise_open_file_limit();
    let mut context = Context::from_process(None, Some(store))?;
    context.variables.clear();
    let store = Store::at(store);
    let host = Arc::new(Host {
        settings: store.settings().unwrap_or_default().serve,
        context,
        store,
        servers: Mutex::default(),
    });
    let listener =
        std::os::unix::net::UnixListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let address = Address::at(socket.to_owned())?;
    net::block_on(async {
        let listener = UnixListener::from_std(listener)?;
        let inode = inode_of(socket);
        tokio::select! {
            () = host.serve(&listener, socket) => {}
            () = process::interrupted() => {}
        }
        if let Ok(_lock) = address.lock().await
            && inode_of(socket) == inode
        {
            let _ = fs::remove_file(socket);
        }
        // Standard input keeps the socket open, and whoever is waiting on it has to try again.
        // SAFETY: `shutdown` has no memory preconditions.
        unsafe { libc::shutdown(0, libc::SHUT_RDWR) };
        let listener = listener.into_std()?;
        while listener.accept().is_ok() {}
        for hosted in std::mem::take(&mut *lock(&host.servers)).into_values() {
            hosted.gateway.stop();
        }
        mcp::wait_for_links().await;
        Ok(())
    })
}

fn inode_of(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|metadata| metadata.ino())
}

/// An agent may have leaked a pipe to its session, and would wait for us to close that.
fn close_inherited_files() {
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing in this process owns a file yet.
        unsafe { libc::close(descriptor) };
    }
}

impl Host {
    /// Returns when there is no session and no server.
    async fn serve(self: &Arc<Self>, listener: &UnixListener, socket: &Path) {
        let mut sessions = JoinSet::new();
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => _ = sessions.spawn(self.clone().attend(stream)),
                    // There are no descriptors left, until a session ends.
                    Err(_) => tokio::time::sleep(TICK).await,
                },
                _ = ticks.tick() => {
                    while sessions.try_join_next().is_some() {}
                    self.tidy(socket.exists());
                    if sessions.is_empty() && lock(&self.servers).is_empty() {
                        return;
                    }
                }
            }
        }
    }

    async fn attend(self: Arc<Self>, stream: UnixStream) -> Result<()> {
        ensure_same_user(&stream)?;
        let (mut input, mut output) = stream.into_split();
        // The session sends nothing more until it is welcome, so this reader takes only the offer.
        let line = tokio::time::timeout(OFFER_TIME, Lines::new(&mut input).next()).await??;
        let offer: Offer = serde_json::from_str(&line.context("there was no offer")?)?;
        let (gateway, _attendance) = self.admit(offer)?;
        output.write_all(WELCOME).await?;
        stdio::serve(&gateway, input, output).await
    }

    fn admit(&self, offer: Offer) -> Result<(Arc<Gateway>, Attendance<'_>)> {
        let key = offer.key.clone();
        let mut servers = lock(&self.servers);
        let hosted = match servers.entry(key.clone()) {
            Entry::Occupied(found) => found.into_mut(),
            Entry::Vacant(place) => place.insert(self.host(offer)?),
        };
        hosted.sessions += 1;
        Ok((hosted.gateway.clone(), Attendance { host: self, key }))
    }

    fn host(&self, offer: Offer) -> Result<Hosted> {
        let mut local = LocalLaunch::new(
            Template::literal(&offer.program.to_string_lossy()),
            offer.args.iter().map(|arg| Template::literal(arg)),
        );
        for (name, value) in &offer.variables {
            local.env.insert(name.clone(), Template::literal(value));
        }
        local.cwd = Some(Template::literal(&offer.cwd.to_string_lossy()));
        let name =
            crate::model::ServerName::of_file(&offer.name).context("the name is not valid")?;
        let definition = Definition::new(name, Provenance::Unstated, Launch::Local(local));
        let server = Server::standalone(definition, &self.store);
        let mut resolved = ResolvedLaunch::resolve(&server, None, &self.context)?;
        resolved.secrets.clone_from(&offer.secrets);
        resolved.startup_timeout_ms = offer.startup_timeout_ms;

        let options = Options {
            role: Role::Host {
                key: offer.key.clone(),
            },
            ..Options::new(
                Audience::ManyClients,
                Selection::default(),
                self.settings.clone(),
            )
        };
        let mount = Mount {
            definition: server.definition,
            launch: Ok(resolved),
        };
        let gateway = Gateway::standing_for(self.context.clone(), options, mount);
        gateway.activate(ALL_CAPABILITIES);
        Ok(Hosted {
            gateway,
            sessions: 0,
            left_at: Instant::now(),
            questions_marker: offer.questions_marker(&self.store),
            _tree: File::open(&offer.tree)
                .inspect(|tree| drop(tree.try_lock_shared()))
                .ok(),
        })
    }

    /// Stops the servers that have had no session for a while, and sends away the sessions of those that
    /// ask questions. Without its socket, the host gets no further session to wait for.
    fn tidy(&self, has_socket: bool) {
        let idle_time = Duration::from_secs(self.settings.shared_idle_seconds);
        lock(&self.servers).retain(|_, hosted| {
            let gateway = &hosted.gateway;
            let is_wanted = has_socket
                && gateway.has_process()
                && hosted.left_at.elapsed() < LINGER.min(idle_time);
            if hosted.sessions == 0 && !is_wanted {
                gateway.stop();
                return false;
            }
            gateway.drop_expired();
            // A server has a process for each set of roots. This stops one whose sessions have all left,
            // while other sessions keep the server as a whole.
            gateway.stop_idle(idle_time + LINGER);
            if gateway.has_asked_questions() {
                if !hosted.questions_marker.exists() {
                    let _ = txn::replace_cache(&hosted.questions_marker, "");
                }
                for session in gateway.listeners.sessions() {
                    session.notify(UNSHARED, "{}");
                }
            }
            true
        });
    }
}
