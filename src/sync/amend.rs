//! Planning small changes to one stored server.

use anyhow::Result;
use indexmap::IndexMap;

use super::plan::{Action, Change, Plan};
use super::planner::World;
use super::stock::store_change;
use crate::error::{advise, unknown};
use crate::server::{Config, Definition, ServerName, credentials, template};
use crate::store::{Secret, Store, Transaction};

pub fn set_enabled(
    store: &Store,
    txn: &mut Transaction,
    name: &str,
    enabled: bool,
) -> Result<Change> {
    amend(store, txn, name, |server| {
        server.disabled = !enabled;
        server
            .variants
            .default
            .enabled
            .take_if(|on| enabled && !*on);
    })
}

pub fn amend(
    store: &Store,
    txn: &mut Transaction,
    name: &str,
    change: impl FnOnce(&mut Definition),
) -> Result<Change> {
    let before = store.get_in(txn, name)?;
    let mut after = before.clone();
    change(&mut after);
    if after != before {
        store.save(txn, &after)?;
    }
    Ok(store_change(store, Some(&before), &after))
}

/// Deletes a server, even one whose file does not parse, with its secrets and its place in a bundle.
pub fn unstock(store: &Store, txn: &mut Transaction, name: &str) -> Result<Plan> {
    let name = ServerName::of_file(name).ok_or_else(|| store.not_stored(name))?;
    let path = store.server_path(&name);
    let folder = store.plugins_dir().join(&*name);
    if folder.is_dir() {
        return Err(advise(
            format!("`{name}` is a plugin, and its code is yours to delete"),
            format!(
                "Delete `{}`, or switch it off with `mcpsmgr disable {name}`",
                folder.display()
            ),
        ));
    }
    txn.read(&path)?.ok_or_else(|| store.not_stored(&name))?;
    txn.delete(&store.tokens_path(&name), 0)?;
    store.change_kits(txn, |kits| {
        kits.brought.shift_remove(&*name);
        kits.loaded
            .values_mut()
            .for_each(|members| members.retain(|member| *member != *name));
    })?;
    let definition = store
        .find_in(txn, &name)
        .ok()
        .flatten()
        .unwrap_or_else(|| Definition::new(name.clone(), "", Config::default()));
    txn.delete(&path, 0)?;
    store.change_bundles(txn, |bundles| bundles.release(&[name.to_string()], None))?;
    let mut secrets = store.secrets_in(txn)?;
    secrets.forget(&name);
    store.save_secrets(txn, &secrets)?;
    let change = Change {
        action: Action::Remove,
        after: None,
        ..store_change(store, Some(&definition), &definition)
    };
    Ok(Plan {
        changes: vec![change],
        ..Plan::default()
    })
}

/// Moves a definition's literal credentials to the secrets file, and returns their names.
pub fn hide_literals(store: &Store, txn: &mut Transaction, name: &str) -> Result<Vec<String>> {
    let (mut definition, mut values) = (store.get_in(txn, name)?, IndexMap::new());
    definition.variants = definition
        .variants
        .map(|config| credentials::extract(config, name, &mut values))?;
    if !values.is_empty() {
        let mut secrets = store.secrets_in(txn)?;
        values
            .iter()
            .for_each(|(key, value)| secrets.set(name, key, value));
        store.save_secrets(txn, &secrets)?;
        store.save(txn, &definition)?;
    }
    Ok(values.into_keys().collect())
}

/// Stores a value and makes sure that the server gets it. Returns whether agents' entries have to change.
pub fn set_secret(
    store: &Store,
    txn: &mut Transaction,
    server: &str,
    name: &str,
    secret: Secret,
) -> Result<bool> {
    hide_literals(store, txn, server)?;
    let mut definition = store.get_in(txn, server)?;
    let references = definition.variants.references()?;
    if !references.contains_key(name) {
        if definition.variants.default.is_remote() {
            let advice =
                format!("Refer to it as `${{{name}}}` in a header with `mcpsmgr edit {server}`");
            return Err(unknown(
                format!("`{server}` does not use `{name}`"),
                name,
                references.keys().map(String::as_str),
                &advice,
            ));
        }
        definition.variants = definition.variants.map(|config| {
            let mut config = config.clone();
            config.env.extend(
                (!config.is_remote()).then(|| (name.to_owned(), template::reference(name))),
            );
            config
        })?;
        store.save(txn, &definition)?;
    }
    let mut secrets = store.secrets_in(txn)?;
    let is_new = secrets.get(server, name).is_none();
    secrets.put(server, name, secret);
    store.save_secrets(txn, &secrets)?;
    Ok(is_new)
}

/// Answers a stored server's open references with `--var` values, and returns its definition.
pub fn give_values(
    world: World,
    txn: &mut Transaction,
    name: &str,
    given: &IndexMap<String, String>,
    plan: &mut Plan,
) -> Result<Definition> {
    let store = world.store;
    let before = store.get_in(txn, name)?;
    let (mut after, references) = (before.clone(), before.variants.references()?);
    let mut stored_secret = false;
    for (key, value) in given
        .iter()
        .filter(|(key, value)| references.contains_key(*key) && !value.is_empty())
    {
        let mut secrets = store.secrets_in(txn)?;
        let is_declared = before
            .inputs
            .iter()
            .any(|input| input.name == *key && input.secret);
        if is_declared || secrets.get(name, key).is_some() || credentials::is_secret(key, value) {
            stored_secret |= secrets.get(name, key) != Some(value);
            secrets.set(name, key, value);
            store.save_secrets(txn, &secrets)?;
        } else {
            let fill =
                |config: &Config| config.fill(|found, _| (found == key).then(|| value.clone()));
            after.variants = after.variants.map(fill)?;
            if let Some(origin) = &mut after.origin {
                origin.resolved = origin
                    .resolved
                    .as_ref()
                    .map(|resolved| resolved.map(fill))
                    .transpose()?;
                origin.values.insert(key.clone(), value.clone());
            }
        }
    }
    if after != before {
        after
            .variants
            .all()?
            .iter()
            .try_for_each(Config::validate)?;
        store.save(txn, &after)?;
    }
    if after != before || stored_secret {
        plan.changes.push(Change {
            action: Action::Update,
            ..store_change(store, Some(&before), &after)
        });
    }
    Ok(after)
}
