//! The aggregator: many servers behind one endpoint.
//!
//! A front (`stdio`, `http`) reads a client's messages and gives them to a `session`. `dispatch` answers a
//! request from the merged `index`, or has `relay` pass it to an `upstream`, across eras where need be.
//!
//! The [`Gateway`] itself knows only its client. Its parts own the other state: the `registry` has the mounted
//! servers, `listeners` the clients that want notifications, `held` the calls that wait for a client's
//! answers, and `tasks` the tasks that servers are running. An upstream's `backend` has its catalog, and an
//! `instance` for each of its processes or sessions.
//!
//! A gateway that stands for one server answers as that server would, through `mirror`. The launcher of a
//! locked server is one, and so is each server in the background process of `sharing`.

pub mod activity;
pub mod auth;
mod backend;
pub mod cache;
mod connecting;
mod dispatch;
mod following;
mod gaps;
mod held;
pub mod http;
mod index;
mod instance;
mod instructions;
mod listeners;
mod mirror;
mod mount;
mod names;
mod registry;
mod relay;
mod reload;
mod roots;
mod search;
mod session;
pub mod sharing;
mod start_slots;
pub mod stdio;
mod subscriptions;
mod tasks;
pub mod tools;
mod unasked;
mod upstream;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::join_all;

pub use gaps::with_notice;
pub use index::{Entry, Index};
pub use instance::Status;
pub use instructions::first_sentence;
pub use mount::{Mount, Selection};
pub use reload::{reload, reload_afresh, watch};
pub use session::{Caller, Session};
pub use upstream::Upstream;

use crate::context::Context;
use crate::mcp::message::{Fields, Outcome};
use crate::mcp::peer::Kind;
use crate::mcp::protocol::Era;
use crate::store::Store;
use crate::store::settings::Serve;
use crate::txn::files::random_token;

/// Tools that the gateway answers itself.
#[async_trait]
pub trait Toolset: Send + Sync {
    /// Each tool's definition.
    fn tools(&self) -> Vec<serde_json::Value>;
    /// `params` are those of `tools/call`, for one of this set's tools.
    async fn call(&self, gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Outcome;
    /// Told to the model along with the map of servers.
    fn instructions(&self) -> Option<String> {
        None
    }
}

/// Whom a gateway serves.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// This program, which reports failures in its own way.
    Command,
    /// One client, on stdio.
    OneClient,
    /// Any number of clients, which must not see each other's things.
    ManyClients,
}

/// What a gateway is to its clients.
#[derive(Clone, PartialEq)]
pub enum Role {
    /// One endpoint for many servers.
    Merging,
    /// One locked server, for the agent that has started this process.
    Launcher,
    /// One shared server, for the sessions whose offers have this key.
    Host { key: String },
}

/// What the upstreams are told of their client.
#[derive(PartialEq)]
struct Declared {
    capabilities: String,
    /// The era of the client that it was taken from.
    era: Era,
}

pub struct Options {
    /// In `serverInfo`.
    pub name: String,
    pub audience: Audience,
    pub role: Role,
    pub selection: Selection,
    pub settings: Serve,
    /// Leave every name unprefixed.
    pub no_prefix: bool,
    /// List only the toolsets' tools; the upstreams' stay callable through those.
    pub hides_upstream_tools: bool,
    pub toolsets: Vec<Box<dyn Toolset>>,
    /// The port we listen on, to know an entry that points back at us.
    pub port: Option<u16>,
    /// How long a list waits for servers that are starting. Without it, that depends on the client.
    pub list_wait: Option<Duration>,
    /// Gets what the operator should know. It must not block.
    pub report: Box<dyn Fn(&str) + Send + Sync>,
}

impl Options {
    pub fn new(audience: Audience, selection: Selection, settings: Serve) -> Self {
        Self {
            name: "mcpsmgr".into(),
            audience,
            role: Role::Merging,
            selection,
            settings,
            no_prefix: false,
            hides_upstream_tools: false,
            toolsets: Vec::new(),
            port: None,
            list_wait: None,
            report: Box::new(|_| {}),
        }
    }
}

/// A tool of one of the [`Options::toolsets`].
struct OwnTool {
    name: String,
    toolset: usize,
    json: String,
}

pub struct Gateway {
    pub context: Context,
    pub store: Store,
    pub options: Options,
    pub registry: registry::Registry,
    /// In our `serverInfo`, so that we know ourselves under any address.
    identity: String,
    /// Setting it lets the upstreams start.
    declared: Mutex<Option<Arc<Declared>>>,
    /// A launcher's client as it has introduced itself, which its server is told too.
    client_info: OnceLock<String>,
    /// What a launcher watches for a change of its server.
    sources: Mutex<following::Sources>,
    activity: activity::Activity,
    own_tools: Vec<OwnTool>,
    /// A client has had a list, and so must be told of every catalog that arrives from now on.
    has_listed: AtomicBool,

    listeners: Arc<listeners::Listeners>,
    held: held::HeldCalls,
    tasks: tasks::Tasks,
}

/// For a gateway that many clients share, which therefore cannot mirror any one of them.
pub const ALL_CAPABILITIES: &str = concat!(
    r#"{"sampling":{"tools":{}},"elicitation":{"form":{},"url":{}},"roots":{"listChanged":true},"#,
    r#""extensions":{"io.modelcontextprotocol/ui":{"mimeTypes":["text/html;profile=mcp-app"]}}}"#
);

impl Gateway {
    /// Reads the definitions. Nothing starts until [`Self::activate`].
    pub fn new(context: Context, store: Store, options: Options) -> Result<Arc<Self>> {
        let gateway = Self::without_servers(context, store, options);
        reload(&gateway)?;
        Ok(gateway)
    }

    /// A gateway with a role other than [`Role::Merging`], for the one server of `mount`.
    pub fn standing_for(context: Context, options: Options, mount: Mount) -> Arc<Self> {
        let store = Store::at(&context.store);
        let gateway = Self::without_servers(context, store, options);
        reload::remount(&gateway, mount, None);
        gateway
    }

    fn without_servers(context: Context, store: Store, options: Options) -> Arc<Self> {
        let mut own_tools = Vec::new();
        for (toolset, tools) in options.toolsets.iter().enumerate() {
            for tool in tools.tools() {
                own_tools.push(OwnTool {
                    name: tool["name"].as_str().unwrap_or_default().to_owned(),
                    toolset,
                    json: tool.to_string(),
                });
            }
        }
        Arc::new_cyclic(|gateway| Self {
            context,
            store,
            options,
            registry: Default::default(),
            identity: random_token(),
            declared: Mutex::default(),
            client_info: OnceLock::new(),
            sources: Mutex::default(),
            activity: activity::Activity::new(gateway.clone()),
            own_tools,
            has_listed: AtomicBool::new(false),

            listeners: Default::default(),
            held: Default::default(),
            tasks: Default::default(),
        })
    }

    /// Loads the cached catalogs, and starts the upstreams whose catalog is missing or old. Only the first
    /// call counts.
    pub fn activate(&self, capabilities: &str) {
        self.activate_for(capabilities, Era::Legacy);
    }

    fn activate_for(&self, capabilities: &str, era: Era) {
        let mut declared = lock(&self.declared);
        if declared.is_some() {
            return;
        }
        *declared = Some(Arc::new(Declared {
            capabilities: capabilities.to_owned(),
            era,
        }));
        drop(declared);
        for upstream in self.upstreams() {
            upstream.backend.prepare(self);
        }
        self.activity.note_change();
    }

    /// Returns `None` until the gateway has been activated.
    fn declared(&self) -> Option<Arc<Declared>> {
        lock(&self.declared).clone()
    }

    fn forget_declared(&self) {
        *lock(&self.declared) = None;
    }

    fn note_client_info(&self, info: &str) {
        if self.options.role == Role::Launcher {
            let _ = self.client_info.set(info.to_owned());
        }
    }

    fn instances(&self) -> Vec<Arc<instance::Instance>> {
        let upstreams = self.upstreams();
        upstreams
            .iter()
            .flat_map(|upstream| upstream.backend.instances())
            .collect()
    }

    /// Whether some server is running or starting.
    fn has_process(&self) -> bool {
        let mut statuses = self
            .instances()
            .into_iter()
            .map(|instance| instance.status());
        statuses.any(|status| matches!(status, Status::Running | Status::Starting))
    }

    /// Whether a running server has asked a client something in the legacy way.
    fn has_asked_questions(&self) -> bool {
        let mut peers = self
            .instances()
            .into_iter()
            .filter_map(|instance| instance.running());
        peers.any(|peer| peer.connection.has_asked_questions())
    }

    /// Drops the held calls and the tasks whose clients have not come back.
    fn drop_expired(&self) {
        self.held.drop_expired();
        self.tasks.drop_expired();
    }

    /// Stops each process that has had nothing to do for `limit`.
    fn stop_idle(&self, limit: Duration) {
        for instance in self.instances() {
            instance.stop_if_idle(limit);
        }
    }

    /// The upstreams whose tools are not known yet.
    fn unlisted(&self) -> Vec<Arc<Upstream>> {
        let mut upstreams = self.upstreams();
        upstreams.retain(|upstream| upstream.catalog().is_none());
        upstreams
    }

    fn has_many_clients(&self) -> bool {
        self.options.audience == Audience::ManyClients
    }

    /// Whether this is one server's gateway in the background process.
    fn is_host(&self) -> bool {
        matches!(self.options.role, Role::Host { .. })
    }

    pub fn upstreams(&self) -> Vec<Arc<Upstream>> {
        self.registry.upstreams()
    }

    pub fn upstream(&self, name: &str) -> Option<Arc<Upstream>> {
        self.registry.upstream(name)
    }

    /// What is known now, without waiting.
    pub fn index(&self) -> Arc<Index> {
        self.registry.index(&self.options)
    }

    /// The index once each upstream has a catalog or has failed, or the caller can wait no longer.
    pub async fn settled_index(&self, caller: &Caller) -> Arc<Index> {
        self.settle(gaps::list_wait(self, caller)).await;
        self.index()
    }

    /// Waits for the upstreams that have no catalog yet, until each has been starting for `limit`.
    async fn settle(&self, limit: Duration) {
        let upstreams = self.unlisted();
        join_all(
            upstreams
                .iter()
                .map(|upstream| upstream.backend.settle(limit)),
        )
        .await;
    }

    /// Waits until every catalog is fresh, however long a server takes, and returns why some are not.
    pub async fn failures(&self) -> Vec<anyhow::Error> {
        let mut upstreams = self.upstreams();
        upstreams.retain(|upstream| !upstream.backend.has_fresh_catalog());
        let outcomes = join_all(upstreams.iter().map(|upstream| upstream.backend.verify())).await;
        outcomes.into_iter().filter_map(Result::err).collect()
    }

    /// Stops serving a server until the next reload.
    pub fn unmount(&self, name: &str) {
        self.registry.remove(name);
        self.listeners.announce(&Kind::ALL);
    }

    pub fn report(&self, text: &str) {
        (self.options.report)(text);
    }

    pub fn stop(&self) {
        self.held.clear();
        self.tasks.clear();
        for upstream in self.registry.replace(Default::default()).values() {
            upstream.backend.stop();
        }
        self.activity.finish(self);
    }

    /// Closes each upstream's input and gives it a moment; the reaper ends those that linger.
    pub async fn shut_down(&self) {
        self.stop();
        crate::mcp::wait_for_links().await;
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner())
}
