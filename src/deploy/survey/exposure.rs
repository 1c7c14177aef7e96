//! Entries that would put a secret on the disk where the user has not asked for it.

use super::{Desired, Surveyor};
use crate::agent::{Scope, Style};
use crate::deploy::{Decision, Reason, Slot};
use crate::model::credentials;
use crate::model::template::BUILTINS;
use crate::project::Server;
use crate::store::Secret;

impl<'a> Surveyor<'a, '_> {
    /// Blocks a slot whose entry needs a new copy of an exported value, or would show a secret to git.
    pub(super) fn hold_back_secrets(&self, slot: &mut Slot<'a>) {
        let (Some(desired), Some(server)) = (slot.wanted.desired(), &slot.server) else {
            return;
        };
        if desired.is_withheld {
            return;
        }
        let is_tracked = || {
            slot.site.target.scope == Scope::Project
                && self.is_tracked(self.inventory.file_of(&slot.places, &slot.name))
        };
        if let Some(variable) = missing_copy(desired, server) {
            slot.exposure = Some(Reason::NeedsCopy(variable.to_owned()));
        } else if slot.decision != Decision::Keep
            && self.holds_secret(desired, server)
            && is_tracked()
        {
            slot.exposure = Some(Reason::TrackedSecret);
        }
        let Some(reason) = slot.exposure.clone() else {
            return;
        };
        let proposal = match &slot.decision {
            Decision::Add(entry) | Decision::Update(entry) => Some(entry.clone()),
            Decision::Keep => self
                .inventory
                .find(&slot.places, &slot.name)
                .map(|(entry, _)| entry.clone()),
            Decision::Remove | Decision::Blocked { .. } => return,
        };
        slot.decision = Decision::Blocked { reason, proposal };
    }

    fn holds_secret(&self, desired: &Desired, server: &Server) -> bool {
        if desired.style != Style::Inline || desired.rendered.launcher_reason.is_some() {
            return false;
        }
        let variants = &server.definition.variants;
        let mut names = variants.references().unwrap_or_default().into_keys();
        let is_exported_secret = |name: &str| {
            if BUILTINS.contains(&name) {
                return false;
            }
            self.layers.context.var(name).is_some_and(|value| {
                credentials::is_secret(name, value) || server.definition.declares_secret(name)
            })
        };
        !server.secrets.is_empty()
            || names.any(|name| is_exported_secret(&name))
            || credentials::has_literal_in_any(variants).unwrap_or(false)
    }
}

/// A variable whose copy the launcher needs, and which is not stored or no longer the exported value.
fn missing_copy<'d>(desired: &'d Desired, server: &Server) -> Option<&'d str> {
    let mut copies = desired.rendered.copies.iter();
    let (key, _) =
        copies.find(|(key, value)| server.secret(key).and_then(Secret::value) != Some(value))?;
    Some(Secret::variable_of(key))
}
