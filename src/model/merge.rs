//! Three-way merge of maps: what we wrote last, what is there now, and what we want.

use serde_json::Value;

use crate::edit::Map;

/// Who wins where both sides have a say.
#[derive(Clone, Copy, PartialEq)]
pub enum Winner {
    Wanted,
    Current,
}

pub struct Merged {
    pub map: Map,
    /// The dotted paths of the managed fields that were changed by hand.
    pub edited: Vec<String>,
}

/// Keys that only `current` has were added by hand, and stay.
pub fn three_way(base: &Map, current: &Map, wanted: &Map, winner: Winner) -> Merged {
    let empty = Map::new();
    let mut merged = Merged {
        map: current.clone(),
        edited: Vec::new(),
    };
    for key in wanted
        .keys()
        .chain(base.keys().filter(|key| !wanted.contains_key(*key)))
    {
        let (was, is, want) = (base.get(key), current.get(key), wanted.get(key));
        let as_map = |value| {
            if let Some(value) = value {
                Value::as_object(value)
            } else {
                Some(&empty)
            }
        };
        let outcome = match (as_map(was), is.and_then(Value::as_object), as_map(want)) {
            _ if is == want => continue,
            _ if is == was => want.cloned(),
            (Some(was), Some(is), Some(want_map)) => {
                let inner = three_way(was, is, want_map, winner);
                merged
                    .edited
                    .extend(inner.edited.iter().map(|path| format!("{key}.{path}")));
                (want.is_some() || !inner.map.is_empty()).then_some(Value::Object(inner.map))
            }
            _ => {
                merged.edited.push(key.clone());
                if winner == Winner::Wanted {
                    want.cloned()
                } else {
                    is.cloned()
                }
            }
        };
        match outcome {
            Some(value) => merged.map.insert(key.clone(), value),
            None => merged.map.shift_remove(key),
        };
    }
    merged
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn added_keys_stay_and_changed_fields_are_reported() {
        let map = |value: Value| value.as_object().unwrap().clone();
        let base = map(json!({"command": "a", "args": ["1"], "env": {"A": "1"}}));
        let current = map(
            json!({"command": "a", "args": ["mine"], "env": {"A": "1", "MINE": "1"}, "timeout": 5}),
        );
        let merged = three_way(
            &base,
            &current,
            &map(json!({"command": "b", "args": ["1"]})),
            Winner::Wanted,
        );
        assert_eq!(
            merged.map,
            map(json!({"command": "b", "args": ["1"], "env": {"MINE": "1"}, "timeout": 5}))
        );
        assert_eq!(merged.edited, ["args"]);
    }
}
