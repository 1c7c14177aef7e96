//! What an entry means to its agent, however it is spelled.

use super::Agent;
use super::decode::{decode, is_empty, is_launch_key, unwrap};
use super::descriptor::Timeout;
use crate::edit::Map;
use crate::model::{Config, Launch, Options, Protocol};

/// Two entries have the same meaning if the agent gets the same server from both. Returns `None` for an
/// entry that has no launch.
pub fn meaning(agent: &Agent, entry: &Map) -> Option<Config> {
    let Config { launch, options } = decode(entry, Some(agent)).ok()?;
    Some(Config {
        launch: launch_meaning(agent, &launch),
        options: options_meaning(agent, options),
    })
}

/// The options with the timeouts that the agent would get, and without a tool list that hides nothing.
pub fn options_meaning(agent: &Agent, options: Options) -> Options {
    Options {
        startup_timeout_ms: as_written(options.startup_timeout_ms, &agent.options.startup_timeout),
        tool_timeout_ms: as_written(options.tool_timeout_ms, &agent.options.tool_timeout),
        exclude_tools: options.exclude_tools.filter(|tools| !tools.is_empty()),
        ..options
    }
}

/// A launch without wrappers, with nothing in it that the agent does not tell apart.
pub fn launch_meaning(agent: &Agent, launch: &Launch) -> Launch {
    let mut launch = unwrap(launch.clone()).effective();
    match &mut launch {
        Launch::Local(local) => {
            local.env_file = local
                .env_file
                .take()
                .map(|path| super::shortest_path(&path).into());
        }
        Launch::Remote(remote) => {
            remote.bearer_variable = None;
            if agent.http.is_some() && agent.http == agent.sse {
                remote.protocol = Protocol::Http;
            }
        }
    }
    launch
}

/// We write whole units.
fn as_written(milliseconds: Option<u64>, timeout: &Option<Timeout>) -> Option<u64> {
    let unit = timeout.as_ref()?.unit.milliseconds();
    Some(milliseconds?.div_ceil(unit) * unit)
}

/// Whether rewriting one entry as the other would be for looks alone.
pub fn means_the_same(agent: &Agent, a: &Map, b: &Map) -> bool {
    if a == b {
        return true;
    }
    match (meaning(agent, a), meaning(agent, b)) {
        (Some(a), Some(b)) => a == b,
        (None, None) => without_empty_parts(agent, a) == without_empty_parts(agent, b),
        _ => false,
    }
}

fn without_empty_parts(agent: &Agent, entry: &Map) -> Map {
    let mut kept = entry.clone();
    kept.retain(|key, value| !(is_empty(value) && is_launch_key(key, Some(agent))));
    kept
}
