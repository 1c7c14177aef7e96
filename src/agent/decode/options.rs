//! Reading an entry's off switch, timeouts and tool lists.

use serde_json::Value;

use crate::agent::Agent;
use crate::agent::descriptor::Timeout;
use crate::edit::{self, Format, Map};
use crate::model::{Options, scalar_text};

/// Takes the options out of `entry`. One that the agent has no key for, or that has a value of the
/// wrong kind, stays in it.
pub(super) fn take_options(entry: &mut Map, agent: Option<&Agent>) -> Options {
    let Some(agent) = agent else {
        return Options {
            enabled: looks_switched_off(entry).then_some(false),
            ..Options::default()
        };
    };
    let keys = &agent.options;
    let mut options = Options::default();
    for (key, off) in keys.off.iter().flatten().chain(&keys.also_off) {
        let Some(value) = entry.get(key).map(|value| as_switch(value, agent.format)) else {
            continue;
        };
        if value == *off {
            options.enabled = Some(false);
        }
        if value == *off || value.is_boolean() {
            entry.shift_remove(key);
        }
    }
    options.startup_timeout_ms = take_timeout(entry, keys.startup_timeout.as_ref());
    options.tool_timeout_ms = take_timeout(entry, keys.tool_timeout.as_ref());
    options.include_tools = take_names(entry, keys.include_tools.as_deref())
        .filter(|tools| *tools != ["*"] && !(tools.is_empty() && keys.empty_includes_all));
    options.exclude_tools =
        take_names(entry, keys.exclude_tools.as_deref()).filter(|tools| !tools.is_empty());
    options
}

/// Older readers of YAML, such as Hermes Agent's, take more words for booleans.
fn as_switch(value: &Value, format: Format) -> Value {
    match (
        format,
        value.as_str().map(str::to_ascii_lowercase).as_deref(),
    ) {
        (Format::Yaml, Some("no" | "off")) => false.into(),
        (Format::Yaml, Some("yes" | "on")) => true.into(),
        _ => value.clone(),
    }
}

/// Whether the keys hold an off switch in some agent's spelling.
pub fn looks_switched_off(keys: &Map) -> bool {
    keys.get("enabled") == Some(&false.into()) || keys.get("disabled") == Some(&true.into())
}

fn take_timeout(entry: &mut Map, timeout: Option<&Timeout>) -> Option<u64> {
    let Timeout { key, unit, also } = timeout?;
    let milliseconds = take_at(entry, key, |value| {
        let amount: f64 = scalar_text(value)?.trim().parse().ok()?;
        let milliseconds = (amount * unit.milliseconds() as f64).round();
        (0.0..=i64::MAX as f64 / 2.0)
            .contains(&milliseconds)
            .then_some(milliseconds as u64)
    });
    milliseconds.or_else(|| take_timeout(entry, also.as_deref()))
}

fn take_names(entry: &mut Map, path: Option<&[String]>) -> Option<Vec<String>> {
    take_at(entry, path?, |value| {
        value.as_array()?.iter().map(scalar_text).collect()
    })
}

/// Takes the value at `path` out if `read` accepts it, and with it the maps that this leaves empty.
fn take_at<T>(map: &mut Map, path: &[String], read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
    let found = read(edit::get(map, path)?)?;
    remove_at(map, path);
    Some(found)
}

fn remove_at(map: &mut Map, path: &[String]) {
    let Some((key, below)) = path.split_first() else {
        return;
    };
    if let (Some(Value::Object(inner)), false) = (map.get_mut(key), below.is_empty()) {
        remove_at(inner, below);
        if !inner.is_empty() {
            return;
        }
    }
    map.shift_remove(key);
}
