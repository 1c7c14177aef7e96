//! Taking a source's changes into a definition, and keeping the user's.

use anyhow::Result;
use serde_json::Value;

use crate::edit::Map;
use crate::model::merge::{Winner, three_way};
use crate::model::{Definition, Launch, Variants};
use crate::store::from_data;

pub struct Merged {
    pub definition: Definition,
    /// The fields that both had changed, in which the user's version stands.
    pub kept_edits: Vec<String>,
}

/// `current` has no literal secrets, and `fresh` is what its source gives now.
pub fn merge(current: &Definition, fresh: &Definition) -> Result<Merged> {
    let base = earlier_result(current, fresh);
    let wanted = fresh.variants.to_map();
    let mut mine = current.variants.to_map();
    let own_args = take_own_args(&base, &mut mine);
    let merged = three_way(&base, &mine, &wanted, Winner::Current);

    let mut variants: Variants = from_data(merged.map)?;
    if let Launch::Local(local) = &mut variants.default.launch {
        local.args.extend(own_args.into_iter().map(Into::into));
    }
    variants.validate()?;
    let source_description = current
        .origin
        .as_ref()
        .and_then(|origin| origin.description.as_deref());
    let has_own_description =
        current.description.is_some() && current.description.as_deref() != source_description;
    let kept_edits = if base == wanted || current.as_resolved().is_none() {
        Vec::new()
    } else {
        merged.edited
    };
    Ok(Merged {
        definition: Definition {
            variants,
            description: if has_own_description {
                &current.description
            } else {
                &fresh.description
            }
            .clone(),
            disabled: current.disabled,
            prefix: current.prefix.clone(),
            tools: current.tools.clone(),
            unknown: current.unknown.clone(),
            ..fresh.clone()
        },
        kept_edits,
    })
}

/// What the source gave last time, as well as that can be told.
fn earlier_result(current: &Definition, fresh: &Definition) -> Map {
    let Some(resolved) = current.as_resolved() else {
        // The launch is taken to be the source's, as far as the user cannot have added it.
        let mut launch = Map::from(current.variants.default.clone());
        launch.retain(|key, _| ["transport", "command", "args", "url"].contains(&key.as_str()));
        let fresh_args = fresh.launch().args();
        if current.launch().args().starts_with(fresh_args) && !current.launch().is_remote() {
            launch.insert("args".into(), fresh_args.to_vec().into());
        }
        return Map::from_iter([("default".to_owned(), launch.into())]);
    };
    let mut resolved = resolved.clone();
    // Version 0.5.0, which recorded no description, counted the headers given with `-H` as the source's.
    let is_from_old_version = current
        .origin
        .as_ref()
        .is_some_and(|origin| origin.description.is_none());
    if let (Launch::Remote(remote), true) = (&mut resolved.default.launch, is_from_old_version) {
        remote
            .headers
            .retain(|name, _| fresh.launch().settings().contains_key(name));
    }
    resolved.to_map()
}

/// Takes out of `mine` the arguments that the user put after the source's, and returns them.
fn take_own_args(base: &Map, mine: &mut Map) -> Vec<String> {
    let given = base
        .get("default")
        .and_then(|default| default["args"].as_array());
    let args = mine
        .get_mut("default")
        .and_then(|default| default.get_mut("args")?.as_array_mut());
    match (given, args) {
        (Some(given), Some(args)) if args.starts_with(given) => {
            let own = args.split_off(given.len());
            own.iter()
                .filter_map(Value::as_str)
                .map(str::to_owned)
                .collect()
        }
        _ => Vec::new(),
    }
}
