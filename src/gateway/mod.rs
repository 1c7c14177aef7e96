//! The aggregator: many servers behind one endpoint.
//!
//! A front (`stdio`, `http`) reads a client's messages and gives them to a `session`. Requests are answered
//! by `dispatch` from the merged `index`, or passed by `relay` to an `upstream`, across eras where need be.

pub mod auth;
mod cache;
mod dispatch;
pub mod http;
mod index;
mod instructions;
mod mount;
mod names;
mod relay;
mod search;
mod session;
pub mod stdio;
mod subscriptions;
pub mod tools;
mod upstream;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::join_all;

pub use index::{Entry, Index};
pub use instructions::first_sentence;
pub use mount::{Mount, Selection};
pub use session::{Caller, Session};
pub use upstream::Upstream;

use crate::context::Context;
use crate::mcp::message::{Fields, Outcome};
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

pub struct Options {
    /// In `serverInfo`.
    pub name: String,
    pub selection: Selection,
    pub settings: Serve,
    /// Leave every name unprefixed.
    pub no_prefix: bool,
    /// List only the toolsets' tools; the upstreams' stay callable through those.
    pub hides_upstream_tools: bool,
    pub toolsets: Vec<Box<dyn Toolset>>,
    /// The port we listen on, to know an entry that points back at us.
    pub port: Option<u16>,
    /// Gets what the operator should know.
    pub report: Box<dyn Fn(&str) + Send + Sync>,
}

impl Options {
    pub fn new(selection: Selection, settings: Serve) -> Self {
        Self {
            name: "mcpsmgr".into(),
            selection,
            settings,
            no_prefix: false,
            hides_upstream_tools: false,
            toolsets: Vec::new(),
            port: None,
            report: Box::new(|_| {}),
        }
    }
}

pub struct Gateway {
    pub context: Context,
    pub store: Store,
    pub options: Options,
    /// In our `serverInfo`, so that we know ourselves under any address.
    instance: String,
    /// The client capabilities declared to upstreams. Setting it lets them start.
    capabilities: OnceLock<String>,
    own_tools: Vec<(String, usize, String)>,
    state: Mutex<State>,
    this: Weak<Self>,
}

#[derive(Default)]
struct State {
    upstreams: BTreeMap<String, Arc<Upstream>>,
    /// Built on demand after any catalog changes.
    index: Option<Arc<Index>>,
    listeners: HashMap<u64, subscriptions::Listener>,

    held: HashMap<String, relay::Held>,
    /// Servers that a management tool added, which are served whatever the selection says.
    added: Vec<String>,
}

/// For a gateway that many clients share, which therefore cannot mirror any one of them.
pub const ALL_CAPABILITIES: &str =
    r#"{"sampling":{"tools":{}},"elicitation":{"form":{},"url":{}},"roots":{"listChanged":true}}"#;

impl Gateway {
    /// Reads the definitions. Nothing starts until [`Self::activate`].
    pub fn new(context: Context, store: Store, options: Options) -> Result<Arc<Self>> {
        let own_tools = options
            .toolsets
            .iter()
            .enumerate()
            .flat_map(|(set, toolset)| {
                toolset.tools().into_iter().map(move |tool| {
                    (
                        tool["name"].as_str().unwrap_or_default().to_owned(),
                        set,
                        tool.to_string(),
                    )
                })
            });
        let (own_tools, instance) = (own_tools.collect(), random_token());
        let gateway = Arc::new_cyclic(|this| Self {
            context,
            store,
            options,
            instance,
            capabilities: OnceLock::new(),
            own_tools,
            state: Mutex::default(),
            this: this.clone(),
        });
        gateway.reload()?;
        Ok(gateway)
    }

    /// Loads the cached catalogs, and starts the upstreams that have none. Only the first call counts.
    pub fn activate(&self, capabilities: &str) {
        if self.capabilities.get().is_none()
            && self.capabilities.set(capabilities.to_owned()).is_ok()
        {
            self.upstreams()
                .iter()
                .for_each(|upstream| upstream.prepare(false));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn upstreams(&self) -> Vec<Arc<Upstream>> {
        self.state().upstreams.values().cloned().collect()
    }

    pub fn upstream(&self, name: &str) -> Option<Arc<Upstream>> {
        self.state().upstreams.get(name).cloned()
    }

    /// What is known now, without waiting.
    pub fn index(&self) -> Arc<Index> {
        let mut state = self.state();
        let State {
            index, upstreams, ..
        } = &mut *state;
        index
            .get_or_insert_with(|| Arc::new(Index::build(upstreams.values(), &self.options)))
            .clone()
    }

    /// The index once each starting upstream has listed its catalog or had its few seconds.
    pub async fn settled_index(&self) -> Arc<Index> {
        join_all(self.upstreams().iter().map(|upstream| upstream.settle())).await;
        self.index()
    }

    /// Waits for every catalog, however long a server takes, and returns why some have none.
    pub async fn failures(&self) -> Vec<String> {
        let upstreams = self.upstreams();
        let starts = upstreams
            .iter()
            .filter(|upstream| upstream.catalog().is_none())
            .map(|upstream| upstream.peer());
        join_all(starts)
            .await
            .into_iter()
            .filter_map(Result::err)
            .collect()
    }

    pub fn report(&self, text: &str) {
        (self.options.report)(text);
    }

    pub fn stop(&self) {
        let upstreams = std::mem::take(&mut *self.state()).upstreams;
        upstreams.values().for_each(|upstream| upstream.stop());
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
