//! Deciding what becomes of one entry. Nothing here reads or writes.

use serde_json::Value;

use super::Reason;
use super::adopt::{self, Adoption};
use crate::agent::{self, Agent, LOCAL_KEYS, REMOTE_KEYS};
use crate::edit::Map;
use crate::model::Launch;
use crate::model::merge::{Winner, three_way};

/// What the file should hold.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    Entry(&'a Map),
    /// Nothing while the server is off. This is the entry that it would have.
    Withheld(&'a Map),
    /// Nothing, because the user named the entry for removal.
    Removed,
    /// Nothing, because nothing asks for the entry any more.
    Unwanted,
}

/// What we know of the entry that is in the file.
#[derive(Clone, Copy)]
pub enum Recorded<'a> {
    /// We wrote it as this.
    As(&'a Map),
    /// Somebody else wrote it. It may be taken over if it starts like one of these launches, which
    /// are all the wanted server.
    Foreign(&'a [Launch]),
    /// It was written from an earlier definition, and we cannot tell what has been done to it since.
    Unverifiable,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Keep,
    Add(Map),
    Update(Map),
    Remove,
    /// `proposal` is what overruling the reason would write. Without one it would remove the entry.
    Blocked {
        reason: Reason,
        proposal: Option<Map>,
    },
}

/// `current` is the entry in the file, with what we know of it.
pub fn decide(agent: &Agent, goal: Goal, current: Option<(&Map, Recorded)>) -> Decision {
    let Some((current, recorded)) = current else {
        return match goal {
            Goal::Entry(wanted) => Decision::Add(wanted.clone()),
            Goal::Withheld(_) | Goal::Removed | Goal::Unwanted => Decision::Keep,
        };
    };
    match goal {
        Goal::Removed => Decision::Remove,
        Goal::Unwanted => match recorded {
            Recorded::As(written) if means_the_same(agent, current, written) => Decision::Remove,
            Recorded::As(written) => {
                let (merged, edited) = merge(written, current, written);
                let reason = if edited.is_empty() {
                    additions(&merged, written)
                } else {
                    Reason::EditedByHand(edited)
                };
                Decision::Blocked {
                    reason,
                    proposal: None,
                }
            }
            _ => Decision::Blocked {
                reason: Reason::EditedByHand(Vec::new()),
                proposal: None,
            },
        },
        Goal::Entry(wanted) => match combine(agent, wanted, current, recorded) {
            (entry, Some(reason)) => Decision::Blocked {
                reason,
                proposal: Some(entry),
            },
            (entry, None) if means_the_same(agent, current, &entry) => Decision::Keep,
            (entry, None) => Decision::Update(entry),
        },
        Goal::Withheld(wanted) => {
            let (entry, obstacle) = combine(agent, wanted, current, recorded);
            // Taking the entry out would lose what was added to it by hand.
            let has_added_keys = !means_the_same(agent, &entry, wanted);
            match obstacle.or(has_added_keys.then(|| additions(&entry, wanted))) {
                Some(reason) => Decision::Blocked {
                    reason,
                    proposal: None,
                },
                None => Decision::Remove,
            }
        }
    }
}

/// The keys in which `entry` goes beyond `ours`.
fn additions(entry: &Map, ours: &Map) -> Reason {
    let added = entry
        .iter()
        .filter(|(key, value)| ours.get(*key) != Some(value));
    Reason::HasAdditions(added.map(|(key, _)| key.clone()).collect())
}

/// The wanted entry with what was added to the current one by hand, and what speaks against writing it.
fn combine(
    agent: &Agent,
    wanted: &Map,
    current: &Map,
    recorded: Recorded,
) -> (Map, Option<Reason>) {
    if means_the_same(agent, current, wanted) {
        return (wanted.clone(), None);
    }
    match recorded {
        Recorded::As(written) => {
            let (entry, edited) = merge(written, current, wanted);
            (
                entry,
                (!edited.is_empty()).then_some(Reason::EditedByHand(edited)),
            )
        }
        Recorded::Foreign(launches) => match adopt::adopt(agent, launches, current, wanted) {
            Adoption::Possible(entry) => (entry, None),
            Adoption::Differs(fields) => (wanted.clone(), Some(Reason::DifferentEntry(fields))),
        },
        Recorded::Unverifiable => (wanted.clone(), Some(Reason::EditedByHand(Vec::new()))),
    }
}

/// Whether an entry means the same without this key.
fn says_nothing(key: &str, value: &Value) -> bool {
    match value {
        Value::Array(items) => key == "args" && items.is_empty(),
        Value::Object(map) => map.is_empty() && agent::is_launch_key(key),
        _ => false,
    }
}

/// Whether rewriting one entry as the other would be for looks alone.
pub fn means_the_same(agent: &Agent, a: &Map, b: &Map) -> bool {
    has_all_keys_of(agent, a, b) && has_all_keys_of(agent, b, a)
}

fn has_all_keys_of(agent: &Agent, entry: &Map, other: &Map) -> bool {
    let ignores_type = !agent.merges_layers && !agent.stdio.fixed.contains_key("type");
    other.iter().all(|(key, value)| match entry.get(key) {
        Some(own) => own == value,
        None => says_nothing(key, value) || (ignores_type && key == "type" && value == "stdio"),
    })
}

fn starts_launcher(entry: &Map) -> bool {
    agent::decode(entry, None).is_ok_and(|config| agent::launched_server(&config.launch).is_some())
}

/// The merged entry, and the managed fields that were changed by hand.
fn merge(written: &Map, current: &Map, wanted: &Map) -> (Map, Vec<String>) {
    // Agents that rewrite their file drop empty values, and that is no edit.
    let mut current = current.clone();
    for (key, value) in written {
        if says_nothing(key, value) && !current.contains_key(key) {
            current.insert(key.clone(), value.clone());
        }
    }
    let mut merged = three_way(written, &current, wanted, Winner::Wanted);

    // A hand-added `env` beside a new `url` would stop Codex from starting.
    let other_transports_keys = match (agent::is_stdio(written), agent::is_stdio(wanted)) {
        (Some(true), Some(false)) => LOCAL_KEYS.concat(),
        (Some(false), Some(true)) => REMOTE_KEYS.concat(),
        _ => Vec::new(),
    };
    for key in other_transports_keys {
        if !wanted.contains_key(key) && merged.map.shift_remove(key).is_some() {
            merged.edited.push(key.to_owned());
        }
    }
    // The launcher starts its server in the project's root, wherever it was started itself.
    let becomes_launcher = starts_launcher(wanted) && !starts_launcher(written);
    if becomes_launcher && !wanted.contains_key("cwd") && merged.map.shift_remove("cwd").is_some() {
        merged.edited.push("cwd".into());
    }
    (merged.map, merged.edited)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::agent::Agents;

    fn map(value: Value) -> Map {
        value.as_object().unwrap().clone()
    }

    fn blocked(reason: Reason, proposal: Option<&Map>) -> Decision {
        let proposal = proposal.cloned();
        Decision::Blocked { reason, proposal }
    }

    #[test]
    fn each_goal_meets_each_kind_of_entry() {
        let old = map(json!({"command": "x", "args": ["1"]}));
        let new = map(json!({"command": "x", "args": ["2"]}));
        let old_noted = map(json!({"command": "x", "args": ["1"], "note": 1}));
        let new_noted = map(json!({"command": "x", "args": ["2"], "note": 1}));
        let edited = map(json!({"command": "x", "args": ["mine"]}));
        let wrapped = map(json!({"command": "env", "args": ["A=1", "x", "2"]}));
        let unwrapped = map(json!({"command": "x", "args": ["2"], "env": {"A": "1"}}));
        let launches = [Launch::local("x", ["2"])];
        let ours = Recorded::As(&old);
        let foreign = Recorded::Foreign(&launches);
        let by_hand = Reason::EditedByHand(Vec::new());
        let edited_args = Reason::EditedByHand(vec!["args".into()]);
        let noted = Reason::HasAdditions(vec!["note".into()]);
        let other_args = Reason::DifferentEntry(vec!["args".into()]);
        let wanted = Goal::Entry(&new);
        let off = Goal::Withheld(&old);

        let table = [
            (wanted, None, Decision::Add(new.clone())),
            (wanted, Some((&new, ours)), Decision::Keep),
            (wanted, Some((&old, ours)), Decision::Update(new.clone())),
            (
                wanted,
                Some((&old_noted, ours)),
                Decision::Update(new_noted.clone()),
            ),
            (
                wanted,
                Some((&edited, ours)),
                blocked(edited_args.clone(), Some(&new)),
            ),
            (wanted, Some((&new, foreign)), Decision::Keep),
            (wanted, Some((&new_noted, foreign)), Decision::Keep),
            (
                wanted,
                Some((&wrapped, foreign)),
                Decision::Update(unwrapped.clone()),
            ),
            (
                wanted,
                Some((&old, foreign)),
                blocked(other_args, Some(&new)),
            ),
            (wanted, Some((&new, Recorded::Unverifiable)), Decision::Keep),
            (
                wanted,
                Some((&unwrapped, Recorded::Unverifiable)),
                blocked(by_hand.clone(), Some(&new)),
            ),
            (off, None, Decision::Keep),
            (off, Some((&old, ours)), Decision::Remove),
            (off, Some((&old_noted, ours)), blocked(noted.clone(), None)),
            (
                Goal::Unwanted,
                Some((&old_noted, ours)),
                blocked(noted, None),
            ),
            (Goal::Unwanted, None, Decision::Keep),
            (Goal::Unwanted, Some((&old, ours)), Decision::Remove),
            (
                Goal::Unwanted,
                Some((&edited, ours)),
                blocked(edited_args.clone(), None),
            ),
            (
                Goal::Unwanted,
                Some((&old, foreign)),
                blocked(by_hand, None),
            ),
            (Goal::Removed, Some((&edited, ours)), Decision::Remove),
            (Goal::Removed, Some((&edited, foreign)), Decision::Remove),
        ];
        let agents = Agents::built_in();
        let cursor = agents.get("cursor").unwrap();
        for (row, (goal, current, expected)) in table.into_iter().enumerate() {
            assert_eq!(decide(cursor, goal, current), expected, "row {row}");
        }
    }
}
