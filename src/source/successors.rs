//! Matching the servers that the user has with what their source gives now.

use super::{Basis, Repo, Resolution};
use crate::model::{Definition, identity};

/// Whether two definitions have a source, and the same one.
pub fn have_same_source(a: &Definition, b: &Definition) -> bool {
    let (Some(a), Some(b)) = (a.source(), b.source()) else {
        return false;
    };
    match (Repo::parse(a), Repo::parse(b)) {
        (Some(a), Some(b)) => a.url().eq_ignore_ascii_case(&b.url()),
        _ => a == b,
    }
}

/// Whether `fresh` runs what the source gave for `earlier`.
fn continues(fresh: &Definition, earlier: &Definition) -> bool {
    let given = earlier.as_resolved().unwrap_or(&earlier.variants);
    identity::of(&given.default.launch) == identity::of(fresh.launch())
}

/// What the `earlier` servers become, under their own names, and the names of those that the source
/// has dropped. Among a README's launches, the one that the user chose before is preferred.
pub fn successors(earlier: &[Definition], mut found: Vec<Resolution>) -> (Resolution, Vec<String>) {
    let chosen_before = found.iter().position(|resolution| {
        let mut offered = resolution.servers.iter();
        offered.any(|fresh| earlier.iter().any(|server| continues(fresh, server)))
    });
    let mut resolution = found.swap_remove(chosen_before.unwrap_or(0));
    let offered = std::mem::take(&mut resolution.servers);
    let mut gone = Vec::new();
    for server in earlier {
        let origin = server.origin.as_ref();
        let source_name = origin
            .and_then(|origin| origin.name.as_ref())
            .unwrap_or(&server.name);
        let mut successor = offered.iter().find(|fresh| fresh.name == *source_name);
        if successor.is_none() && resolution.basis == Basis::Inferred {
            // A README gives one server, which can stand in for a lone one but not for a bundle's member.
            let is_alone = earlier.len() == 1 && server.agents.is_none() && origin.is_some();
            successor = offered
                .iter()
                .find(|fresh| is_alone || continues(fresh, server));
        }
        if successor.is_none() && origin.is_none() {
            // A table that was written by hand does not say what the source calls its server.
            successor = offered
                .iter()
                .find(|fresh| offered.len() == 1 && continues(fresh, server));
        }
        match successor {
            Some(fresh) => resolution
                .servers
                .push(fresh.clone().renamed(server.name.clone())),
            None => gone.push(server.name.to_string()),
        }
    }
    (resolution, gone)
}
