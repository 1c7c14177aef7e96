//! `ps` and `stop`: the servers that launchers and gateways have, and ending them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use crate::gateway::activity::presence::{Presence, Served};
use crate::mcp::{memory, process};
use crate::store::Store;

/// How long a server may take to end before it is killed.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// The background process runs it.
    Shared,
    /// One session runs it.
    Own,
    Remote,
    /// It starts at the next call.
    Idle,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Shared => "shared",
            Self::Own => "own",
            Self::Remote => "remote",
            Self::Idle => "idle",
        }
    }
}

/// One running server, or all the sessions that have a server and are not running it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub server: String,
    pub state: State,
    /// A shared server has one for each set of roots. None is listed for another machine or container.
    pub processes: Vec<u32>,
    pub sessions: usize,
    pub memory_bytes: Option<u64>,
    pub calls: u64,
    pub clients: IndexSet<String>,
    pub projects: IndexSet<PathBuf>,
}

impl Row {
    fn new(presence: &Presence, served: &Served, state: State) -> Self {
        let mut processes = served.processes.clone();
        processes
            .retain(|id| presence.is_in_reach() && process::may_be_child(*id, presence.process));
        Self {
            server: served.name.clone(),
            state,
            memory_bytes: None,

            processes,
            sessions: 0,
            calls: 0,
            clients: IndexSet::new(),
            projects: IndexSet::new(),
        }
    }

    fn add_session(&mut self, presence: &Presence) {
        self.sessions += 1;
        self.clients.extend(presence.client.clone());
        self.projects.extend(presence.project.clone());
    }
}

pub fn rows(store: &Store) -> Vec<Row> {
    let (hosts, sessions): (Vec<Presence>, Vec<Presence>) = Presence::all(store)
        .into_iter()
        .partition(|presence| presence.hosts.is_some());
    let mut shared: IndexMap<(&str, &str), Row> = IndexMap::new();
    for host in &hosts {
        for served in host.servers.iter().filter(|served| served.is_connected) {
            let found = Row::new(host, served, State::Shared);
            let key = (
                host.hosts.as_deref().unwrap_or_default(),
                host.id_space.as_str(),
            );
            // After an upgrade, two hosts may have the same server.
            let row = shared
                .entry(key)
                .and_modify(|row| row.processes.extend(&found.processes))
                .or_insert(found);
            row.calls += served.calls;
        }
    }

    let mut own = Vec::new();
    let mut not_here: IndexMap<(&str, State), Row> = IndexMap::new();
    for session in &sessions {
        for served in &session.servers {
            let key = served.shared_as.as_deref();
            if let Some(row) = key.and_then(|key| shared.get_mut(&(key, session.id_space.as_str())))
            {
                row.add_session(session);
                continue;
            }
            let row = if served.processes.is_empty() {
                let is_remote = served.is_connected && key.is_none();
                let state = if is_remote {
                    State::Remote
                } else {
                    State::Idle
                };
                let place = not_here.entry((&served.name, state));
                place.or_insert_with(|| Row::new(session, served, state))
            } else {
                own.push_mut(Row::new(session, served, State::Own))
            };
            row.calls += served.calls;
            row.add_session(session);
        }
    }
    let mut rows = own;
    rows.extend(shared.into_values().chain(not_here.into_values()));
    for row in &mut rows {
        let sizes = row.processes.iter().filter_map(|id| memory::of_family(*id));
        row.memory_bytes = sizes.reduce(|a, b| a + b);
    }
    rows.sort_by(|a, b| {
        (&a.server, a.state, &a.processes).cmp(&(&b.server, b.state, &b.processes))
    });
    rows
}

/// Ends the rows' processes, and returns once they are gone. Their sessions start them again at the next call.
pub fn stop(rows: &[Row], store: &Store) {
    let groups: Vec<u32> = rows.iter().flat_map(|row| row.processes.clone()).collect();
    end(&groups, process::Target::Group);
    // Until its gateway has noticed, a call would still be sent to the process.
    wait_while(|| {
        let gateways = Presence::all(store)
            .into_iter()
            .filter(Presence::is_in_reach);
        let mut listed = gateways
            .flat_map(|gateway| gateway.servers)
            .flat_map(|served| served.processes);
        listed.any(|id| groups.contains(&id))
    });
}

/// Gives up after [`GRACE`].
fn wait_while(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + GRACE;
    while holds() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Ends the background processes, with all that they run.
pub fn stop_hosts(store: &Store) {
    let mut hosts = Presence::all(store);
    hosts.retain(|presence| presence.hosts.is_some() && presence.is_in_reach());
    let ids = IndexSet::<u32>::from_iter(hosts.iter().map(|host| host.process));
    end(&Vec::from_iter(ids), process::Target::Process);
}

fn end(ids: &[u32], target: process::Target) {
    for id in ids {
        process::ask_to_end(*id, target);
    }
    wait_while(|| ids.iter().any(|id| process::is_running(*id)));
    for id in ids.iter().filter(|id| process::is_running(**id)) {
        process::kill(*id, target);
    }
}
