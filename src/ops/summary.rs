//! Reporting what an operation did to the layers, by comparing them with what is on the disk.

use std::collections::HashSet;

use anyhow::Result;
use indexmap::IndexSet;
use serde_json::json;

use super::users::{User, Users, describe_users};
use crate::deploy::{Action, Change, Destination, Owner, Report};
use crate::edit::{Format, Map};
use crate::model::{Definition, credentials};
use crate::packages::{LOCK_FILE, WholePin};
use crate::project::{Layer, Layers, ListKind, ServerList, View};
use crate::store::{Library, Secrets};

/// What a diff shows of a definition.
fn shown_part(definition: &Definition) -> Map {
    let mut map = definition.essence();
    if let Some(description) = &definition.description {
        map.insert("description".into(), description.as_str().into());
    }
    map
}

/// A change for each server whose definition or values differ from those on the disk.
fn changes_in(
    layer: Layer,
    library: &Library,
    secrets: &Secrets,
    report: &mut Report,
) -> Vec<Change> {
    let with_new_values: IndexSet<&str> = secrets.changed_servers().into_iter().collect();
    let mut names: IndexSet<&str> = library.changes().keys().map(|name| &**name).collect();
    names.extend(&with_new_values);
    let mut changes = Vec::new();
    for name in names {
        let before = library.find_saved(name);
        let after = library.find(name).ok().flatten();
        for definition in before.iter().flatten() {
            let configs = definition.variants.all().unwrap_or_default();
            report
                .secrets
                .extend(configs.iter().flat_map(credentials::literals));
        }
        // A file that could not be read is still there to be replaced or removed.
        let before = before.map_or(Some(Map::new()), |saved| saved.as_ref().map(shown_part));
        let mut change = Change::in_layer(
            layer,
            name,
            library.path(name),
            before,
            after.as_ref().map(shown_part),
        );
        if change.action == Action::Unchanged && with_new_values.contains(&name) {
            change.action = Action::Update;
            change.label += &format!(" ({})", secrets.changed_keys(name).join(", "));
        }
        changes.push(change);
    }
    changes
}

fn list_changes(list: &ServerList) -> Vec<Change> {
    if !list.is_changed() {
        return Vec::new();
    }
    let changed = list.changed_servers().into_iter();
    changed
        .map(|(name, before, after)| {
            Change::in_layer(
                Layer::List(list.kind),
                &name,
                list.path.clone(),
                before,
                after,
            )
        })
        .collect()
}

/// What a diff shows of a pin.
fn shown_pin(whole: &WholePin) -> Map {
    let mut map = Map::new();
    for (id, tree) in &whole.trees {
        let mut shown = json!({"packages": tree.packages.len(), "id": id});
        if !tree.allow_scripts.is_empty() {
            shown["allow-scripts"] = json!(tree.allow_scripts);
        }
        map.insert(tree.headline(), shown);
    }
    if whole.pin.tools_of.is_some() {
        map.insert("tools".into(), json!(Vec::from_iter(whole.tools.keys())));
    }
    map
}

/// A change for each server whose pin differs from the disk's.
fn pin_changes(layers: &Layers) -> Vec<Change> {
    let mut changes = Vec::new();
    for (layer, pins) in layers.changed_pins() {
        for (name, after) in pins.changes() {
            let before = pins.saved_whole(name).unwrap_or(Some(WholePin::default()));
            let mut change = Change::in_layer(
                layer,
                name,
                pins.path().to_owned(),
                before.as_ref().map(shown_pin),
                after.as_ref().map(shown_pin),
            );
            change.action = Action::between(before.as_ref(), after.as_ref());
            change.format = Format::Toml;
            change.section = vec!["pins".to_owned()];
            change.label = match layer {
                Layer::List(_) => LOCK_FILE.to_owned(),
                _ => format!(
                    "{} {LOCK_FILE}",
                    if layer == Layer::Store {
                        "the store's"
                    } else {
                        "your local"
                    }
                ),
            };
            if let Some(after) = after {
                change.label += &format!(" ({})", after.summary());
            }
            changes.push(change);
        }
    }
    changes
}

pub fn team_list_changes(layers: &Layers) -> Vec<Change> {
    let team = layers
        .open_lists()
        .filter(|list| list.kind == ListKind::Team);
    team.flat_map(list_changes).collect()
}

/// Whether a definition, a value, an acceptance, a list or a lock has changed.
pub fn has_changed_layers(layers: &Layers) -> Result<bool> {
    for list in layers.open_lists() {
        if list.is_changed() || list.is_lock_changed()? {
            return Ok(true);
        }
    }
    let has_changed_personal = layers.personal().is_some_and(|personal| {
        personal.state.accepted != personal.saved_state().accepted
            || personal.state.accepted_pins != personal.saved_state().accepted_pins
            || !personal.secrets.changed_servers().is_empty()
    });
    Ok(has_changed_personal
        || !layers.changed_pins().is_empty()
        || !layers.secrets.changed_servers().is_empty())
}

/// Puts the layers' changes before those of the agents' files.
pub fn add_layer_changes(layers: &Layers, users: &Users, report: &mut Report) -> Result<()> {
    let mut changes = changes_in(Layer::Store, &layers.library, &layers.secrets, report);
    for change in changes
        .iter()
        .filter(|change| change.action == Action::Update)
    {
        name_affected_projects(layers, users, change, report)?;
    }
    if let Some(personal) = layers.personal() {
        changes.extend(changes_in(
            Layer::Personal,
            &personal.library,
            &personal.secrets,
            report,
        ));
        let set_aside = changes_in(
            Layer::Personal,
            &personal.set_aside,
            &personal.secrets,
            report,
        );
        changes.extend(
            set_aside
                .into_iter()
                .filter(|change| change.action == Action::Update && change.before != change.after),
        );
    }
    for list in layers.open_lists() {
        let listed = list_changes(list);
        if listed.is_empty() && list.is_changed() {
            report.info(format!("Updated {}", list.kind.label()));
        }
        changes.extend(listed);
        if list.kind == ListKind::Team && list.is_lock_changed()? {
            if list.saved_lock()?.is_none() {
                report.info(format!(
                    "Commit {LOCK_FILE} too: with it, `sync --check` sees what was removed"
                ));
            } else if !list.is_changed() && layers.changed_pins().is_empty() {
                report.info(format!("Updated {LOCK_FILE}"));
            }
        }
    }
    for change in pin_changes(layers) {
        if change.destination == Destination::Layer(Layer::Store) {
            name_affected_projects(layers, users, &change, report)?;
        }
        changes.push(change);
    }
    // An operation may have said that a server is unchanged before it knew better.
    let known: HashSet<(&str, &Destination)> = changes
        .iter()
        .map(|change| (&*change.server, &change.destination))
        .collect();
    report.changes.retain(|said| {
        said.action.blocked_by().is_some() || !known.contains(&(&said.server, &said.destination))
    });
    report.changes.splice(..0, changes);
    if report
        .changes
        .iter()
        .any(|change| change.action != Action::Unchanged)
    {
        report.secrets.extend(layers.values_to_mask());
    }
    report.secrets.sort();
    report.secrets.dedup();
    Ok(())
}

fn name_affected_projects(
    layers: &Layers,
    users: &Users,
    change: &Change,
    report: &mut Report,
) -> Result<()> {
    let name = &change.server;
    let is_definition = change.before != change.after;
    let keys = layers.secrets.changed_keys(name);
    let mut get_definition = Vec::new();
    let mut get_value = Vec::new();
    let mut keep_value = Vec::new();
    for user in users.others(layers, name)? {
        if !user.place.exists() || has_just_got_own_version(layers, &user, name) {
            continue;
        }
        if is_definition && user.follows_store {
            get_definition.push(user);
            continue;
        }
        match effect_on_values(layers, users, &user, name, &keys)? {
            Effect::Changed => get_value.push(user),
            Effect::LeftBehind if !is_definition => keep_value.push(user),
            Effect::LeftBehind | Effect::None => {}
        }
    }
    if !get_definition.is_empty() {
        let places = describe_users(layers, &get_definition);
        report.info(format!("This changes `{name}` for {places} too; `mcpsmgr deploy --refresh --all` carries it to their files"));
    }
    if !get_value.is_empty() {
        let places = describe_users(layers, &get_value);
        report.info(format!("This changes a value of `{name}` for {places} too"));
    }
    if !keep_value.is_empty() {
        let places = describe_users(layers, &keep_value);
        report.info(format!("`{name}` starts differently in {places}, and keeps its value there; `secret set --all` changes it for every version"));
    }
    Ok(())
}

fn has_just_got_own_version(layers: &Layers, user: &User, name: &str) -> bool {
    let Owner::Project(id) = &user.owner else {
        return false;
    };
    layers
        .open_personal(id)
        .is_some_and(|personal| matches!(personal.library.changes().get(name), Some(Some(_))))
}

/// What a change to the store's values means for one of the server's users.
enum Effect {
    None,
    Changed,
    /// It has another version of the server, which keeps the store's value for that.
    LeftBehind,
}

fn effect_on_values(
    layers: &Layers,
    users: &Users,
    user: &User,
    name: &str,
    keys: &[&str],
) -> Result<Effect> {
    let mut keys = keys.to_vec();
    keys.retain(|key| users.may_use_stored_value(layers, user, name, key));
    if keys.is_empty() {
        return Ok(Effect::None);
    }
    let own_version = if user.starts_stored {
        None
    } else {
        users.server_of(layers, user, name)
    };
    let Some(server) = own_version else {
        let is_like_stored = user.starts_stored || user.lists_stored;
        return Ok(if is_like_stored {
            Effect::Changed
        } else {
            Effect::None
        });
    };
    let after = layers.secrets_for(&server.definition, server.layer, View::STORE)?;
    let mut effect = Effect::None;
    for key in keys {
        if server.secrets.get(key) != after.get(key) {
            return Ok(Effect::Changed);
        }
        if after.contains_key(key) {
            effect = Effect::LeftBehind;
        }
    }
    Ok(effect)
}
