//! Deciding what becomes of one entry. Nothing here reads or writes.

use super::Reason;
use super::adopt::{self, Adoption};
use crate::agent::{self, Agent, means_the_same};
use crate::edit::Map;
use crate::model::Launch;
use crate::model::merge::{Winner, three_way};

/// What the file should hold.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    Entry(&'a Map),
    /// The entry in this very spelling, since the agent cannot use the present one.
    Mended(&'a Map),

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
            Goal::Entry(wanted) | Goal::Mended(wanted) => Decision::Add(wanted.clone()),
            Goal::Withheld(_) | Goal::Removed | Goal::Unwanted => Decision::Keep,
        };
    };
    match goal {
        Goal::Removed => Decision::Remove,
        Goal::Unwanted => match recorded {
            Recorded::As(written) if means_the_same(agent, current, written) => Decision::Remove,
            Recorded::As(written) => {
                let (merged, edited) = merge(agent, written, current, written);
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
        Goal::Entry(wanted) | Goal::Mended(wanted) => {
            match combine(agent, wanted, current, recorded) {
                (entry, Some(reason)) => Decision::Blocked {
                    reason,
                    proposal: Some(entry),
                },
                (entry, None) if entry == *current => Decision::Keep,
                (entry, None)
                    if matches!(goal, Goal::Entry(_)) && means_the_same(agent, current, &entry) =>
                {
                    Decision::Keep
                }
                (entry, None) => Decision::Update(entry),
            }
        }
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
            let (entry, edited) = merge(agent, written, current, wanted);
            if edited.is_empty() {
                return (entry, None);
            }
            match respelled(agent, written, current, wanted, &edited) {
                Some(entry) => (entry, None),
                None => (entry, Some(Reason::EditedByHand(edited))),
            }
        }
        Recorded::Foreign(launches) => match adopt::adopt(agent, launches, current, wanted) {
            Adoption::Possible(entry) => (entry, None),
            Adoption::Differs(fields) => (wanted.clone(), Some(Reason::DifferentEntry(fields))),
        },
        Recorded::Unverifiable => (wanted.clone(), Some(Reason::EditedByHand(Vec::new()))),
    }
}

/// The wanted entry with what was added by hand, if the `edited` fields only spell the launch that we
/// wrote in another way.
fn respelled(
    agent: &Agent,
    written: &Map,
    current: &Map,
    wanted: &Map,
    edited: &[String],
) -> Option<Map> {
    let ours = agent::meaning(agent, written)?;
    let found = agent::meaning(agent, current)?;
    let is_launch_field =
        |path: &String| agent::is_launch_key(path.split('.').next().unwrap_or(path), Some(agent));
    let has_all_settings = ours
        .launch
        .settings()
        .keys()
        .all(|name| found.launch.settings().contains_key(name));
    if !edited.iter().all(is_launch_field)
        || !has_all_settings
        || ours.launch.transport() != found.launch.transport()
    {
        return None;
    }
    // Only the launch is in question. The other keys were merged without a conflict.
    let mut launch_only = current.clone();
    launch_only.retain(|key, _| agent::is_launch_key(key, Some(agent)));
    let (mut merged, _) = merge(agent, written, current, wanted);
    merged.retain(|key, _| wanted.contains_key(key) || !agent::is_launch_key(key, Some(agent)));
    let mut written_launch = written.clone();
    written_launch.retain(|key, _| agent::is_launch_key(key, Some(agent)));
    let launches = [agent::meaning(agent, &written_launch)?.launch];
    match adopt::adopt(agent, &launches, &launch_only, &merged) {
        Adoption::Possible(entry) => Some(entry),
        Adoption::Differs(_) => None,
    }
}

fn starts_launcher(agent: &Agent, entry: &Map) -> bool {
    agent::decode(entry, Some(agent))
        .is_ok_and(|config| agent::launched_server(&config.launch).is_some())
}

/// The merged entry, and the managed fields that were changed by hand.
fn merge(agent: &Agent, written: &Map, current: &Map, wanted: &Map) -> (Map, Vec<String>) {
    // Agents that rewrite their file drop empty values and respell numbers, and that is no edit.
    let mut current = current.clone();
    for (key, value) in written {
        let is_unchanged = match current.get(key) {
            Some(found) => adopt::is_same_value(found, value),
            None => agent::is_empty(value) && agent::is_launch_key(key, Some(agent)),
        };
        if is_unchanged {
            current.insert(key.clone(), value.clone());
        }
    }
    let mut merged = three_way(written, &current, wanted, Winner::Wanted);

    let mut misplaced: Vec<String> = merged
        .map
        .keys()
        .filter(|key| !wanted.contains_key(*key))
        .cloned()
        .collect();
    let becomes_launcher = starts_launcher(agent, wanted) && !starts_launcher(agent, written);
    misplaced.retain(|key| {
        match (
            agent::is_stdio(written, agent),
            agent::is_stdio(wanted, agent),
        ) {
            // A hand-added `env` beside a new `url` would stop Codex from starting.
            (Some(true), Some(false)) => agent::is_local_key(key, Some(agent)),
            (Some(false), Some(true)) => {
                agent::is_remote_key(key, Some(agent)) || agent.connection_keys.contains(key)
            }
            // The launcher starts its server in the project's root, wherever it was started itself.
            _ => becomes_launcher && key == "cwd",
        }
    });
    merged.map.retain(|key, _| !misplaced.contains(key));
    merged.edited.extend(misplaced);
    (merged.map, merged.edited)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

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
            (wanted, Some((&wrapped, foreign)), Decision::Keep),
            (wanted, Some((&wrapped, Recorded::As(&new))), Decision::Keep),
            (
                Goal::Entry(&old),
                Some((&wrapped, Recorded::As(&new))),
                Decision::Update(map(
                    json!({"command": "x", "args": ["1"], "env": {"A": "1"}}),
                )),
            ),
            (
                Goal::Mended(&new),
                Some((&wrapped, foreign)),
                Decision::Update(unwrapped.clone()),
            ),
            (
                Goal::Mended(&new),
                Some((&new_noted, foreign)),
                Decision::Keep,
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
