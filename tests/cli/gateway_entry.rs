//! The one entry that `deploy --gateway` writes, as the project changes around it.

use serde_json::json;

use crate::support::{Client, World, fixture};

/// A project with `notes` behind Claude Code's gateway, and a stored `production` that it never had.
fn behind_gateway(has_list: bool) -> World {
    let world = World::with_programs().with_fixture("production", "");
    world.ok(&format!("add notes -a claude-code -- {}", fixture()));
    if has_list {
        world.ok("init");
    }
    world.ok("deploy --gateway -a claude-code -y");
    world
}

/// The servers whose tools the gateway's entry offers.
fn served(world: &World) -> Vec<String> {
    let entry = world.claude_entry("mcpsmgr");
    let args: Vec<&str> = entry["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(|arg| arg.as_str().unwrap())
        .collect();
    let mut client = Client::legacy(world.command(&args.join(" ")));
    let tools = client.request("tools/list", json!({}))["tools"].clone();
    let names = tools
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["name"].as_str().unwrap());
    names
        .filter_map(|name| name.strip_suffix("_echo"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn it_serves_what_the_project_had_and_add_and_remove_keep_it_current() {
    for has_list in [false, true] {
        let world = behind_gateway(has_list);
        assert_eq!(served(&world), ["notes"]);
        world.ok(&format!("add clock -a claude-code -- {}", fixture()));
        assert_eq!(served(&world), ["clock", "notes"]);
        world.ok("status --check").prints("via gateway");
        world.ok("remove notes -y");
        assert_eq!(served(&world), ["clock"]);
        assert_eq!(
            world.data(".mcp.json")["mcpServers"]
                .as_object()
                .unwrap()
                .len(),
            1
        );
    }
}

#[test]
fn removing_it_brings_the_direct_entries_back() {
    for has_list in [false, true] {
        let world = behind_gateway(has_list);
        world
            .ok("remove mcpsmgr -y")
            .prints("+ notes -> Claude Code");
        assert_eq!(
            world.data(".mcp.json")["mcpServers"],
            json!({"notes": {"command": fixture(), "args": []}})
        );
        world.ok("status --check");
    }
}

#[test]
fn sync_and_refresh_write_the_same_entry() {
    let world = World::with_programs();
    world.ok("add notes -a codex -- show");
    world.ok("init");
    world.ok("deploy --gateway -a codex -y");
    world.ok("install --name other -e 'OTHER_TOKEN=${OTHER_TOKEN}' -- show");
    let before = world.snapshot();
    for command in ["sync", "status --check", "deploy --refresh", "sync --check"] {
        world.ok(command);
        assert_eq!(world.snapshot(), before, "{command}");
    }
}
