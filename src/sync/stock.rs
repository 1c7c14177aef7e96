//! Planning changes to the store: putting resolved servers in without losing what the user made of them.

use anyhow::Result;
use indexmap::IndexMap;

use super::plan::{Action, Change, Note, Plan};
use super::planner::{Force, World};
use crate::edit::{Format, Map};
use crate::server::merge::{Winner, three_way};
use crate::server::{Definition, Variants, credentials, identity};
use crate::source::Repo;
use crate::source::bind::Bound;
use crate::store::{Bundles, Store, Transaction, from_data};

/// What the store's own changes are labelled with, in place of an agent.
pub const STORE: &str = "store";

/// Whether two sources, as typed, name the same thing to update from.
pub fn is_same_source(a: &str, b: &str) -> bool {
    match (Repo::parse(a), Repo::parse(b)) {
        (Some(a), Some(b)) => a.url().eq_ignore_ascii_case(&b.url()),
        _ => a == b && !["", "local"].contains(&a),
    }
}

/// Stores `bound`, and returns the definitions as they then stand, without those that were blocked.
/// With `keep_edits`, a definition from the same source is merged and not replaced.
pub fn stock(
    world: World,
    txn: &mut Transaction,
    bound: &Bound,
    force: &Force,
    keep_edits: bool,
) -> Result<(Vec<Definition>, Plan)> {
    let store = world.store;
    let mut secrets = store.secrets_in(txn)?;
    let mut plan = Plan {
        secrets: secrets.values(),
        ..Plan::default()
    };
    plan.secrets.extend(
        bound
            .secrets
            .iter()
            .flat_map(|values| values.values().cloned()),
    );
    let repo = bound.resolution.repo.as_ref();
    let bundle_id = repo
        .map(|repo| {
            store.change_bundles(txn, |bundles| {
                bundles
                    .find(&repo.url())
                    .map_or(Bundles::id_for(&repo.url()), |(id, _)| id.clone())
            })
        })
        .transpose()?;
    let mut stored = Vec::new();

    for (fresh, values) in bound.resolution.servers.iter().zip(&bound.secrets) {
        let (name, path) = (&fresh.name, store.server_path(&fresh.name));
        let (allowed, confirmed) = (force.allows(&path, name), force.confirms(&path, name));
        let current = store
            .find_in(txn, name)
            .or_else(|error| if confirmed { Ok(None) } else { Err(error) })?;
        let mut values = values.clone();
        let mut after = Definition {
            repo_name: repo.map(|repo| repo.basename().to_owned()),
            bundle_id: bundle_id.clone(),
            ..fresh.clone()
        };
        let mut change = store_change(store, current.as_ref(), &after);

        if let Some(current) = &current {
            let same_source = is_same_source(&current.source, &fresh.source);
            if same_source && keep_edits {
                after = merge(current, after, &mut values, &mut plan)?;
            }
            change = store_change(store, Some(current), &after);
            let redirects = !destinations(&after.variants)?
                .iter()
                .all(|to| destinations(&current.variants).is_ok_and(|known| known.contains(to)));
            let holds_secrets = secrets.names(name).next().is_some()
                || current.variants.all()?.iter().any(credentials::has_literal);
            let values_change = values
                .iter()
                .any(|(key, value)| secrets.get(name, key).is_some_and(|held| held != value));
            if change.action == Action::Unchanged && values_change {
                change.action = Action::Update;
            }
            if same_source && redirects && holds_secrets && !confirmed {
                (change.action, change.edited) = (
                    Action::Conflict,
                    vec!["it would hand its stored secrets to another command or host".into()],
                );
            } else if change.action == Action::Update && !(allowed || (same_source && keep_edits)) {
                (change.action, change.edited) = (
                    Action::Conflict,
                    vec!["a different definition is stored under that name".into()],
                );
            } else if redirects && !same_source {
                secrets.forget(name);
            }
        }
        if !change.action.is_blocked() {
            let used = after.variants.references()?;
            values
                .iter()
                .filter(|(key, _)| used.contains_key(*key))
                .for_each(|(key, value)| secrets.set(name, key, value));
            store.save(txn, &after)?;
            store.keep_despite_kits(txn, name)?;
            stored.push(after);
        }
        plan.changes.push(change);
    }

    let members: Vec<String> = stored
        .iter()
        .map(|server| server.name.to_string())
        .collect();
    store.change_bundles(txn, |bundles| match repo {
        Some(repo) if !members.is_empty() => {
            drop(bundles.record(&repo.url(), &members, &bound.resolution.instructions))
        }
        _ => bundles.release(&members, None),
    })?;
    store.save_secrets(txn, &secrets)?;
    Ok((stored, plan))
}

fn destinations(variants: &Variants) -> Result<Vec<String>> {
    Ok(variants
        .all()?
        .iter()
        .map(|config| identity::of(&config.effective()))
        .collect())
}

/// Takes the source's changes and keeps the user's. Literal secrets that the original stored move to `values`.
fn merge(
    current: &Definition,
    fresh: Definition,
    values: &mut IndexMap<String, String>,
    plan: &mut Plan,
) -> Result<Definition> {
    let mut found = IndexMap::new();
    let cleaned = current
        .variants
        .map(|config| credentials::extract(config, &current.name, &mut found))?;
    plan.secrets.extend(found.values().cloned());
    for (name, value) in found {
        values.entry(name).or_insert(value);
    }

    let base = match current.as_resolved() {
        Some(resolved) => resolved.to_map(),
        // Nothing says what the source gave before, so the launch is taken to be the source's and the rest the user's.
        None => {
            let mut launch = Map::from(cleaned.default.clone());
            launch.retain(|key, _| ["transport", "command", "args", "url"].contains(&key.as_str()));
            Map::from_iter([("default".to_owned(), launch.into())])
        }
    };
    let wanted = fresh.variants.to_map();
    let merged = three_way(&base, &cleaned.to_map(), &wanted, Winner::Current);
    if !merged.edited.is_empty() && base != wanted && current.as_resolved().is_some() {
        plan.note(Note::Info(format!(
            "`{}` keeps your edit of {}",
            current.name,
            merged.edited.join(", ")
        )));
    }
    let variants: Variants = from_data(merged.map)?;
    variants.all()?;
    let Definition {
        source,
        repo_name,
        bundle_id,
        description,
        agents,
        inputs,
        origin,
        ..
    } = fresh;
    Ok(Definition {
        variants,
        source,
        repo_name,
        bundle_id,
        description,
        agents,
        inputs,
        origin,
        ..current.clone()
    })
}

/// A change of one definition, shown by what it runs and for whom, without the bookkeeping.
pub fn store_change(store: &Store, before: Option<&Definition>, after: &Definition) -> Change {
    let essence = |definition: &Definition| {
        let mut map = definition.to_map();
        map.retain(|key, value| {
            ![
                "name",
                "source",
                "repoName",
                "bundleId",
                "description",
                "inputs",
                "origin",
            ]
            .contains(&key.as_str())
                && *value != serde_json::json!({})
        });
        map
    };
    let (before, essence) = (before.map(essence), Some(essence(after)));
    Change {
        action: match &before {
            None => Action::Add,
            _ if before == essence => Action::Unchanged,
            _ => Action::Update,
        },
        server: after.name.to_string(),
        agent: STORE.into(),
        label: STORE.into(),
        scope: crate::agent::Scope::Global,
        path: store.server_path(&after.name),
        format: Format::Json,
        section: Vec::new(),
        before,
        after: essence,
        edited: Vec::new(),
    }
}
