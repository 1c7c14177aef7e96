//! The aggregator: many servers behind one endpoint.
//!
//! A front (`stdio`, `http`) reads a client's messages and gives them to a `session`. `dispatch` answers a
//! request from the merged `index`, or has `relay` pass it to an `upstream`, across eras where need be.
//!
//! The [`Gateway`] itself has no state that changes. Each part owns its own: the `registry` has the mounted
//! servers, `listeners` the clients that want notifications, `held` the calls that wait for a client's
//! answers, and `tasks` the tasks that servers are running. An upstream's `backend` has its catalog, and an
//! `instance` for each of its processes or sessions.

pub mod auth;
mod backend;
pub mod cache;
mod dispatch;
mod gaps;
mod held;
pub mod http;
mod index;
mod instance;
mod instructions;
mod listeners;
mod mount;
mod names;
mod registry;
mod relay;
mod reload;
mod roots;
mod search;
mod session;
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

pub struct Options {
    /// In `serverInfo`.
    pub name: String,
    pub audience: Audience,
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
    /// The client capabilities declared to upstreams. Setting it lets them start.
    capabilities: OnceLock<String>,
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
        let gateway = Arc::new(Self {
            context,
            store,
            options,
            registry: Default::default(),
            identity: random_token(),
            capabilities: OnceLock::new(),
            own_tools,
            has_listed: AtomicBool::new(false),

            listeners: Default::default(),
            held: Default::default(),
            tasks: Default::default(),
        });
        reload(&gateway)?;
        Ok(gateway)
    }

    /// Loads the cached catalogs, and starts the upstreams whose catalog is missing or old. Only the first
    /// call counts.
    pub fn activate(&self, capabilities: &str) {
        if self.capabilities.get().is_none()
            && self.capabilities.set(capabilities.to_owned()).is_ok()
        {
            for upstream in self.upstreams() {
                upstream.backend.prepare(self);
            }
        }
    }

    fn is_shared(&self) -> bool {
        self.options.audience == Audience::ManyClients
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
        let mut upstreams = self.upstreams();
        upstreams.retain(|upstream| upstream.catalog().is_none());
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
