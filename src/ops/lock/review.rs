//! What a user is shown of a pin.

use anyhow::Result;

use crate::packages::{Installs, PinnedTree, Tree, requests_of};
use crate::project::{Layer, Layers, Server};

/// Whether the project's lock pins the code of any server.
pub(super) fn has_locked_servers(layers: &Layers) -> bool {
    let Ok(Some(pins)) = layers.pins(Layer::TEAM) else {
        return false;
    };
    pins.saved().values().any(|pin| !pin.trees.is_empty())
}

/// What the team's lock lets the server run, and how that differs from what the user accepted last.
pub fn describe_pin(layers: &Layers, server: &Server) -> Result<Vec<String>> {
    let name = server.name();
    let whole = layers.whole_pin(name, Layer::TEAM)?.unwrap_or_default();
    let is_accepted = layers.is_pin_accepted(name)?;
    let is_package = !requests_of(&server.definition).is_empty();
    let lack = if server.has_stale_pin() {
        Some(
            "asks for other packages than it is locked to, and will not start until it is locked again",
        )
    } else if !whole.trees.is_empty() {
        None
    } else if !is_accepted {
        Some("is no longer locked, and will run whatever its registry serves")
    } else if is_package && has_locked_servers(layers) {
        Some("has no pin of its own, unlike other servers here")
    } else {
        None
    };
    if let Some(lack) = lack {
        return Ok(vec![lack.to_owned()]);
    }
    let installs = Installs::new(&layers.store);
    let accepted = layers
        .personal()
        .and_then(|personal| personal.state.accepted_pins.get(name));
    let earlier_ids = accepted.iter().flat_map(|accepted| &accepted.last_trees);
    let earlier: Vec<Tree> = earlier_ids.filter_map(|id| installs.tree(id)).collect();

    let mut lines = Vec::new();
    for tree in whole.trees.values() {
        lines.push(format!(
            "locked to {}, {} in all",
            tree.headline(),
            tree.size()
        ));
        let same_server = earlier.iter().find(|old| old.top[0] == tree.top[0]);
        if let Some(old) = same_server.filter(|_| !is_accepted) {
            lines.extend(
                tree.changes_from(old)
                    .iter()
                    .map(|line| format!("  {line}")),
            );
        }
        lines.extend(tree.cautions());
    }
    Ok(lines)
}

/// What a server is locked to, and where that is installed. An unlocked one has no lines.
pub fn describe_locked(layers: &Layers, server: &Server) -> Result<Vec<String>> {
    let Some(pinned) = &server.pin else {
        return Ok(Vec::new());
    };
    let whole = layers
        .whole_pin(server.name(), pinned.layer)?
        .unwrap_or_default();
    let installs = Installs::new(&layers.store);
    let mut lines = vec![whole.summary()];
    for request in requests_of(&server.definition) {
        let Some((PinnedTree { id, as_of, .. }, tree)) = whole.tree_for(&request) else {
            continue;
        };
        let place = if installs.is_installed(id, &request) {
            format!("in {}", layers.context.show_from_home(&installs.dir(id)))
        } else {
            "not installed".to_owned()
        };
        let line = format!(
            "{} as of {}, {place}",
            tree.size(),
            as_of.strftime("%Y-%m-%d")
        );
        if !lines.contains(&line) {
            lines.push(line);
            lines.extend(tree.cautions());
        }
    }
    Ok(lines)
}
