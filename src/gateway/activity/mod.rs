//! Recording what a gateway does, for `ps` and `logs`.
//!
//! A call only adds to a list in memory. That is written a moment later, with all that has come since.

pub mod calls;
pub mod presence;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Audience, Caller, Gateway, Upstream, lock};
use crate::mcp::log::Log;
use crate::mcp::message::{Fields, Outcome};
use calls::{Call, Ending};
use presence::{Presence, PresenceFile, Served};

const WRITE_DELAY: Duration = Duration::from_millis(100);

/// More than a log holds, so dropping the oldest of a burst loses nothing that would have been kept.
const MAX_UNWRITTEN_CALLS: usize = 20_000;

/// The longest error, URI or arguments in a log.
const MAX_TEXT_BYTES: usize = 2000;

pub struct Activity {
    gateway: Weak<Gateway>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By the server's name.
    servers: HashMap<String, ServerActivity>,
    client: Option<String>,
    is_write_due: bool,
    has_written: bool,
    file: Option<PresenceFile>,
}

#[derive(Default)]
struct ServerActivity {
    calls: u64,
    unwritten: VecDeque<Call>,
}

impl Activity {
    pub fn new(gateway: Weak<Gateway>) -> Self {
        Self {
            gateway,
            state: Mutex::default(),
        }
    }

    /// Notes which agent a gateway with one client is serving.
    pub fn note_client(&self, name: &str) {
        lock(&self.state).client = Some(cut(name.to_owned(), 100));
    }

    /// To be called when a server has started. `stop` has to find it by the time its first call returns.
    pub fn note_start(&self) {
        let gateway = self.gateway.clone();
        tokio::spawn(async move {
            if let Some(gateway) = gateway.upgrade() {
                gateway.activity.write(&gateway);
                crate::mcp::memory::release_unused();
            }
        });
    }

    /// To be called when a server has been mounted or has stopped.
    pub fn note_change(&self) {
        self.schedule(&mut lock(&self.state));
    }

    fn schedule(&self, state: &mut State) {
        if state.is_write_due {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        state.is_write_due = true;
        let gateway = self.gateway.clone();
        runtime.spawn(async move {
            tokio::time::sleep(WRITE_DELAY).await;
            if let Some(gateway) = gateway.upgrade() {
                gateway.activity.write(&gateway);
            }
        });
    }

    fn add(&self, server: &str, call: Option<Call>) {
        let mut state = lock(&self.state);
        // Unlike `entry`, this does not copy the name at every call.
        if !state.servers.contains_key(server) {
            state
                .servers
                .insert(server.to_owned(), ServerActivity::default());
        }
        if let Some(activity) = state.servers.get_mut(server) {
            activity.calls += 1;
            if activity.unwritten.len() == MAX_UNWRITTEN_CALLS {
                activity.unwritten.pop_front();
            }
            activity.unwritten.extend(call);
        }
        self.schedule(&mut state);
    }

    /// A store that cannot be written costs only the record.
    fn write(&self, gateway: &Gateway) {
        let upstreams = gateway.upstreams();
        let mut servers = Vec::from_iter(upstreams.iter().map(|upstream| served(upstream)));
        let mut state = lock(&self.state);
        state.is_write_due = false;
        write_calls(&mut state, gateway);
        if gateway.options.audience == Audience::Command {
            return;
        }
        for server in &mut servers {
            server.calls = state
                .servers
                .get(&server.name)
                .map_or(0, |known| known.calls);
        }
        let is_first = !std::mem::replace(&mut state.has_written, true);
        if is_first {
            state.file = PresenceFile::create(&gateway.store).ok();
        }
        let presence = Presence::of(gateway, state.client.clone(), servers);
        if let Some(file) = &mut state.file {
            let _ = file.write(&presence);
        }
        if is_first {
            crate::mcp::memory::release_unused();
        }
    }

    /// Writes the last calls, and takes the gateway out of `ps`.
    pub fn finish(&self, gateway: &Gateway) {
        let mut state = lock(&self.state);
        write_calls(&mut state, gateway);
        state.file = None;
        // A write that is still due must not make the file again.
        state.has_written = true;
    }
}

fn write_calls(state: &mut State, gateway: &Gateway) {
    for (name, activity) in &mut state.servers {
        if !activity.unwritten.is_empty() {
            calls::append(
                &gateway.store,
                name,
                std::mem::take(&mut activity.unwritten),
            );
        }
    }
}

fn served(upstream: &Upstream) -> Served {
    let mut served = Served {
        name: upstream.name().to_owned(),
        ..Served::default()
    };
    for instance in upstream.backend.instances() {
        let Some(peer) = instance.running() else {
            continue;
        };
        served.is_connected = true;
        served.processes.extend(peer.connection.process);
        served.shared_as = instance.shared_as();
    }
    served
}

fn cut(mut text: String, max_bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(max_bytes));
    text
}

/// One call on its way to a server. It is recorded when this is dropped, as cancelled if it has not ended.
pub struct Recording<'r> {
    gateway: &'r Gateway,
    caller: &'r Caller,
    server: &'r str,
    method: &'static str,
    target: String,
    arguments: Option<String>,
    began: Instant,
    /// Knows the server's secrets.
    pub log: Option<Arc<Log>>,
    ending: Option<Ending>,
    error: Option<String>,
}

impl<'r> Recording<'r> {
    /// Returns `None` for a request that is no call, such as one for a completion.
    pub fn begin(
        gateway: &'r Gateway,
        caller: &'r Caller,
        upstream: &'r Upstream,
        method: &str,
        params: &Fields,
    ) -> Option<Self> {
        let method = calls::METHODS.into_iter().find(|known| *known == method)?;
        let target = params
            .text("name")
            .or(params.text("uri"))
            .unwrap_or_default();
        let arguments = params
            .raw("arguments")
            .filter(|_| gateway.options.settings.log_arguments);
        Some(Self {
            gateway,
            caller,
            server: upstream.name(),
            method,
            target: target.into_owned(),
            arguments: arguments.map(str::to_owned),
            began: Instant::now(),
            log: None,
            ending: Some(Ending::Cancelled),
            error: None,
        })
    }

    pub fn end(&mut self, outcome: &Outcome) {
        self.ending = match outcome {
            Ok(result) => Ending::of_result(result),
            Err(error) => {
                self.error = Some(error.to_string());
                Some(Ending::Failed)
            }
        };
    }

    fn masked(&self, text: &str) -> String {
        let masked = match &self.log {
            Some(log) => log.mask(text),
            None => crate::model::credentials::Mask::default().text(text),
        };
        cut(masked, MAX_TEXT_BYTES)
    }

    fn take_call(&mut self, outcome: Ending) -> Call {
        let target = std::mem::take(&mut self.target);
        let arguments = self.arguments.as_deref().zip(self.log.as_ref());
        Call {
            time: Timestamp::now(),
            method: self.method.into(),
            target: if self.method == "resources/read" {
                self.masked(&target)
            } else {
                cut(target, MAX_TEXT_BYTES)
            },
            microseconds: self.began.elapsed().as_micros() as u64,
            outcome,
            client: self
                .caller
                .session
                .client_name()
                .map(|name| cut(name.to_owned(), 100)),
            error: self.error.as_ref().map(|error| self.masked(error)),
            arguments: arguments.map(|(json, log)| cut(log.mask_json(json), MAX_TEXT_BYTES)),
        }
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        let Some(ending) = self.ending else { return };
        // The sessions of a shared server each log their own calls.
        let is_logged = !self.gateway.is_host();
        let call = is_logged.then(|| self.take_call(ending));
        self.gateway.activity.add(self.server, call);
    }
}
