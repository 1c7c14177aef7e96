//! Planning the loading and unloading of kits.

use anyhow::Result;

use super::{Force, Note, Plan, World, reconcile, stock, unstock};
use crate::agent;
use crate::error::unknown;
use crate::server::Definition;
use crate::source::bind::Bound;
use crate::store::{Store, Transaction};

/// A member that is stored already, as the same server, is shared and stays as the user has it.
pub fn load(
    world: World,
    txn: &mut Transaction,
    name: &str,
    bound: &Bound,
    force: &Force,
) -> Result<(Vec<Definition>, Plan)> {
    let (store, mut fresh, mut members) = (
        world.store,
        Bound {
            resolution: Default::default(),
            secrets: Vec::new(),
        },
        Vec::new(),
    );
    let mut brought = store.change_kits(txn, |kits| kits.brought.clone())?;
    for (server, values) in bound.resolution.servers.iter().zip(&bound.secrets) {
        match store.find_in(txn, &server.name)? {
            Some(stored)
                if !matches!(force, Force::All)
                    && reconcile::is_same_server(
                        &stored,
                        &agent::unwrap(server.variants.default.effective()),
                    ) =>
            {
                members.push(stored)
            }
            stored => {
                brought.extend(stored.is_none().then(|| server.name.to_string()));
                fresh.resolution.servers.push(server.clone());
                fresh.secrets.push(values.clone());
            }
        }
    }
    let (stocked, mut plan) = stock(world, txn, &fresh, force, false)?;
    members.extend(stocked);
    store.change_kits(txn, |kits| {
        kits.loaded.insert(
            name.to_owned(),
            members
                .iter()
                .map(|server| server.name.to_string())
                .collect(),
        );
        kits.brought = brought;
    })?;
    plan.note(Note::Info(format!("The kit `{name}` is loaded")));
    Ok((members, plan))
}

/// Keeps a member that another kit, or the user, also wants.
pub fn unload(store: &Store, txn: &mut Transaction, name: &str) -> Result<Plan> {
    let (members, kits) =
        store.change_kits(txn, |kits| (kits.loaded.shift_remove(name), kits.clone()))?;
    let not_loaded = || {
        unknown(
            format!("the kit `{name}` is not loaded"),
            name,
            kits.loaded.keys().map(String::as_str),
            "See them with `mcpsmgr kit list`",
        )
    };
    let (mut plan, deployed) = (Plan::default(), super::deployments(store)?);
    for member in members.ok_or_else(not_loaded)? {
        match kits
            .loaded
            .iter()
            .find(|(_, members)| members.contains(&member))
        {
            Some((other, _)) => plan.note(Note::Info(format!(
                "`{member}` stays for the kit `{other}`"
            ))),
            None if !kits.brought.contains(&member) => plan.note(Note::Info(format!(
                "`{member}` stays, as you added it yourself"
            ))),
            None => {
                plan.absorb(unstock(store, txn, &member)?);
                if deployed.iter().any(|found| found.server == member) {
                    plan.note(Note::Warning(format!(
                        "`{member}` is still deployed; `mcpsmgr remove {member}` takes it out"
                    )));
                }
            }
        }
    }
    Ok(plan)
}
