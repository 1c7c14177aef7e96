//! What runs behind an upstream: its launch, its catalog, and an instance for each set of roots.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Result, ensure};

use tokio::time::Instant;

use super::cache::Cache;
use super::instance::{Instance, Status};
use super::roots::Roots;
use super::{Declared, Gateway, Mount, Role, lock};
use crate::mcp::environment::{self, Inheritance};
use crate::mcp::launch::ResolvedLaunch;
use crate::mcp::peer::{Catalog, Kind, Peer};
use crate::mcp::protocol::Era;
use crate::model::{Launch, Transport};
use crate::project::Layers;

const MAX_INSTANCES: usize = 32;
/// An old catalog is renewed after this long. The agent is starting too, and needs the processors first.
const RENEWAL_DELAY: Duration = Duration::from_secs(3);

pub struct Backend {
    pub(super) name: String,
    /// An error says why there is none, such as a variable that is not set.
    pub(super) launch: Result<ResolvedLaunch, String>,
    /// The launch with its references still in it.
    written: Launch,
    pub(super) gateway: Weak<Gateway>,
    listing: Mutex<Listing>,
    instances: Mutex<Vec<Arc<Instance>>>,
}

/// How far a catalog can be trusted.
#[derive(Clone, Copy, Default, PartialEq)]
enum Freshness {
    /// There is none, or it is old, or it was listed for another kind of client.
    #[default]
    Stale,
    Cached,
    /// The server has told it to this process.
    Verified,
}

/// The kind of instance that a catalog has come from.
#[derive(Clone, Copy)]
pub(super) struct ListedBy {
    /// It has been given a client's roots.
    pub is_for_roots: bool,
    /// It is a connection to a shared server.
    pub is_shared: bool,
}

#[derive(Default)]
struct Listing {
    catalog: Option<Arc<Catalog>>,
    freshness: Freshness,
    uses_roots: bool,
    /// When its first start began, for as long as lists should wait for that.
    awaited_since: Option<Instant>,
    /// It was mounted by a reload, so clients have to be told of its first catalog.
    is_late: bool,
}

impl Backend {
    /// What clients have subscribed to on `earlier` carries over.
    pub(super) fn new(gateway: &Arc<Gateway>, mount: &Mount, earlier: Option<&Self>) -> Arc<Self> {
        Arc::new_cyclic(|backend| {
            let instances = earlier
                .map(Self::instances)
                .unwrap_or_default()
                .iter()
                .filter_map(|instance| instance.successor(backend.clone()))
                .collect();
            Self {
                name: mount.definition.name.to_string(),
                launch: mount.launch.clone(),
                written: mount.definition.launch().effective(),
                gateway: Arc::downgrade(gateway),
                listing: Mutex::new(Listing {
                    is_late: gateway.declared().is_some(),
                    ..Listing::default()
                }),
                instances: Mutex::new(instances),
            }
        })
    }

    pub(super) fn catalog(&self) -> Option<Arc<Catalog>> {
        lock(&self.listing).catalog.clone()
    }

    pub(super) fn has_fresh_catalog(&self) -> bool {
        lock(&self.listing).freshness != Freshness::Stale
    }

    /// The era that it spoke last time.
    pub(super) fn era(&self) -> Option<Era> {
        self.catalog().map(|catalog| catalog.greeting.era)
    }

    pub(super) fn uses_roots(&self) -> bool {
        lock(&self.listing).uses_roots
    }

    pub(super) fn note_use_of_roots(&self) {
        lock(&self.listing).uses_roots = true;
    }

    pub(super) fn instances(&self) -> Vec<Arc<Instance>> {
        lock(&self.instances).clone()
    }

    /// The instance for lists, and for the calls of clients without roots.
    fn main_instance(self: &Arc<Self>) -> Result<Arc<Instance>> {
        self.instance_for(None)
    }

    /// The instance for a client with these roots. A gateway's only client always gets the same one, and
    /// so keeps the server's state when its roots change.
    pub(super) fn instance_for(self: &Arc<Self>, roots: Option<&Roots>) -> Result<Arc<Instance>> {
        let is_shared = self
            .gateway
            .upgrade()
            .is_some_and(|gateway| gateway.has_many_clients());
        let mut instances = lock(&self.instances);
        let found = instances
            .iter()
            .find(|instance| !is_shared || instance.suits(roots));
        let instance = match found {
            Some(instance) => instance.clone(),
            None => {
                self.make_room(&mut instances)?;
                let instance = Instance::new(Arc::downgrade(self));
                instances.push(instance.clone());
                instance
            }
        };
        if let Some(roots) = roots {
            instance.give_roots(roots);
        }
        Ok(instance)
    }

    /// At the limit, drops the instance that has been unused for longest.
    fn make_room(&self, instances: &mut Vec<Arc<Instance>>) -> Result<()> {
        if instances.len() < MAX_INSTANCES {
            return Ok(());
        }
        let oldest = instances
            .iter()
            .filter_map(|instance| Some((instance.idle_for()?, instance.id)))
            .max();
        ensure!(
            oldest.is_some(),
            "`{}` is in use with {MAX_INSTANCES} sets of roots already; try again",
            self.name
        );
        instances.retain(|instance| Some(instance.id) != oldest.map(|(_, id)| id));
        Ok(())
    }

    pub(super) fn cache(&self, gateway: &Gateway) -> Option<Cache> {
        let Declared { capabilities, era } = &*gateway.declared()?;
        let launch = self.launch.as_ref().ok()?;
        match gateway.options.role {
            Role::Merging => Some(Cache::new(&gateway.context, launch, capabilities)),
            Role::Launcher => Some(Cache::in_era(&gateway.context, launch, capabilities, *era)),
            // A session comes to the host only when it needs the server itself.
            Role::Host { .. } => None,
        }
    }

    /// The era to greet the server in. Without one, it is asked which it speaks.
    pub(super) fn era_to_greet_in(&self, gateway: &Gateway) -> Option<Era> {
        let is_sse = self
            .launch
            .as_ref()
            .is_ok_and(|resolved| resolved.launch.transport() == Transport::Sse);
        let has_legacy_client = gateway.options.role == Role::Launcher
            && gateway
                .declared()
                .is_some_and(|declared| declared.era == Era::Legacy);
        if is_sse || has_legacy_client {
            return Some(Era::Legacy);
        }
        // A server may have learnt the newer era since an old catalog was listed.
        self.era().filter(|_| self.has_fresh_catalog())
    }

    /// Takes its catalog from the cache, and starts it to be listed unless that is fresh.
    pub(super) fn prepare(self: &Arc<Self>, gateway: &Gateway) {
        if self.catalog().is_some() {
            return;
        }
        let cache = self.cache(gateway);
        let max_age = Duration::from_secs(gateway.options.settings.cache_seconds);
        let cached = cache.as_ref().and_then(|cache| match gateway.declared() {
            Some(declared) if gateway.options.role == Role::Launcher => {
                cache.load_exact(declared.era)
            }
            _ => cache.load(max_age),
        });
        let mut listing = lock(&self.listing);
        if let Some(cached) = cached {
            listing.uses_roots = cached.catalog.uses_roots;
            listing.catalog = Some(Arc::new(cached.catalog));
            if cached.is_fresh {
                listing.freshness = Freshness::Cached;
            }
        } else if !cache.is_some_and(|cache| cache.has_hung()) {
            listing.awaited_since = Some(Instant::now());
        }
        drop(listing);
        gateway.registry.forget_index();

        if self.catalog().is_none() {
            self.list_unless_fresh();
        } else if !self.has_fresh_catalog() {
            let backend = Arc::downgrade(self);
            tokio::spawn(async move {
                tokio::time::sleep(RENEWAL_DELAY).await;
                if let Some(backend) = backend.upgrade() {
                    backend.list_unless_fresh();
                }
            });
        }
        for instance in self.instances() {
            if instance.has_subscriptions() {
                instance.start_to_list();
            }
        }
    }

    fn list_unless_fresh(self: &Arc<Self>) {
        if !self.has_fresh_catalog()
            && let Ok(instance) = self.main_instance()
        {
            instance.start_to_list();
        }
    }

    /// Waits for a first catalog, until the start is `limit` old. A server that has failed is tried again,
    /// but not waited for.
    pub(super) async fn settle(self: &Arc<Self>, limit: Duration) {
        let Ok(instance) = self.main_instance() else {
            return;
        };
        instance.start_to_list();
        let awaited_since = lock(&self.listing).awaited_since;
        if let Some(since) = awaited_since {
            let _ = tokio::time::timeout_at(since + limit, instance.peer()).await;
        }
    }

    pub(super) fn stop_awaiting(&self) {
        lock(&self.listing).awaited_since = None;
    }

    /// Makes sure that the catalog comes from the server itself, and not from the cache.
    pub async fn verify(self: &Arc<Self>) -> Result<()> {
        if lock(&self.listing).freshness != Freshness::Verified {
            let instance = self.main_instance()?;
            instance.start_to_list();
            instance.peer().await?;
        }
        Ok(())
    }

    /// A connection for this program's own requests, made now if there is none.
    pub async fn peer(self: &Arc<Self>) -> Result<Arc<Peer>> {
        self.main_instance()?.peer().await
    }

    /// Takes what the server has just listed, and tells the clients if that is news.
    pub(super) fn adopt(&self, gateway: &Gateway, mut catalog: Catalog, listed_by: ListedBy) {
        let mut listing = lock(&self.listing);
        // The host may have greeted the server in another era, and so have put its greeting in other words.
        if let Some(earlier) = listing.catalog.as_ref().filter(|_| listed_by.is_shared)
            && earlier.greeting.era == catalog.greeting.era
        {
            catalog.greeting = earlier.greeting.clone();
        }
        listing.uses_roots &= catalog.greeting.era == Era::Legacy;
        catalog.uses_roots = listing.uses_roots;
        let catalog = Arc::new(catalog);
        let earlier = listing.catalog.replace(catalog.clone());
        let is_news =
            earlier.is_some() || listing.is_late || gateway.has_listed.load(Ordering::Relaxed);
        let was_verified = listing.freshness == Freshness::Verified;
        listing.freshness = Freshness::Verified;
        drop(listing);

        let mut changed = Kind::ALL.to_vec();
        changed.retain(|kind| match &earlier {
            Some(earlier) => !earlier.items(*kind).eq(catalog.items(*kind)),
            // The list of tools loses its notice that this server is missing.
            None => *kind == Kind::Tools || catalog.items(*kind).next().is_some(),
        });
        if (!was_verified || !changed.is_empty())
            && let Some(cache) = self.cache(gateway)
        {
            if listed_by.is_for_roots {
                cache.save_for_roots(&catalog);
            } else {
                cache.save(&catalog);
            }
        }
        if !changed.is_empty() {
            gateway.registry.forget_index();
        }
        if is_news {
            gateway.listeners.announce(&changed);
        }
    }

    /// What a local server gets of our environment.
    pub(super) fn inheritance(&self, gateway: &Gateway) -> Inheritance {
        if self.written.is_remote() {
            return Inheritance::default();
        }
        // A launcher's server gets all that it would get without the launcher.
        if gateway.options.role != Role::Merging {
            return Inheritance {
                variables: gateway.context.variables.clone().into_iter().collect(),
                withheld: Vec::new(),
            };
        }
        let of_servers = gateway.registry.variables(|| {
            let selection = &gateway.options.selection;
            let mut variables = environment::referred_to_by(selection.extra.iter());
            if let Ok(layers) = Layers::load(&gateway.context) {
                variables.extend(environment::referred_to_in(&layers, selection.view));
            }
            variables
        });
        Inheritance::of(&self.written, &of_servers, &gateway.context)
    }

    /// The worst state among its instances.
    pub fn status(&self) -> Status {
        let instances = self.instances();
        let statuses = instances.iter().map(|instance| instance.status());
        statuses.max().unwrap_or(Status::Idle)
    }

    /// Calls in flight keep their connections until they end.
    pub fn stop(&self) {
        for instance in self.instances() {
            instance.stop();
        }
    }
}
