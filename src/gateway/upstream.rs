//! One mounted server: how it is shown, and the backend that runs it.

use std::sync::Arc;

use super::backend::Backend;
use super::{Gateway, Mount, Options, names};
use crate::mcp::peer::Catalog;

pub struct Upstream {
    pub mount: Mount,
    /// Handed on to a successor that differs only in curation.
    pub backend: Arc<Backend>,
}

impl Upstream {
    /// `earlier` is the upstream of the same name that this one replaces.
    pub(super) fn new(gateway: &Arc<Gateway>, mount: Mount, earlier: Option<&Self>) -> Arc<Self> {
        let backend = match earlier {
            Some(earlier) if earlier.mount.runs_like(&mount) => earlier.backend.clone(),
            _ => Backend::new(gateway, &mount, earlier.map(|earlier| &*earlier.backend)),
        };
        Arc::new(Self { mount, backend })
    }

    pub fn name(&self) -> &str {
        &self.backend.name
    }

    /// What its tools' names start with.
    pub fn lead(&self, options: &Options) -> String {
        let prefix = self
            .mount
            .definition
            .prefix
            .as_deref()
            .unwrap_or(self.name());
        if prefix.is_empty() || options.no_prefix {
            return String::new();
        }
        names::sanitize(prefix) + &options.settings.separator
    }

    pub fn catalog(&self) -> Option<Arc<Catalog>> {
        self.backend.catalog()
    }

    /// Whether its catalog says that it has a capability.
    pub(super) fn offers(&self, capability: &str) -> bool {
        self.catalog()
            .is_some_and(|catalog| catalog.greeting.offers(capability))
    }
}
