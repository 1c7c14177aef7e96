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

#[test]
fn a_gateway_entry_of_the_users_own_takes_the_place_of_no_direct_one() {
    for args in [
        json!(["serve"]),
        json!(["serve", "--only=docs", "--home", "/elsewhere"]),
    ] {
        let world = World::with_server("docs");
        world.write(
            ".cursor/mcp.json",
            json!({"mcpServers": {"mcpsmgr": {"command": "mcpsmgr", "args": args}}}).to_string(),
        );
        world.ok("add docs -a cursor").prints("+ docs -> Cursor");
        assert_eq!(world.ok("deploy --refresh").stdout, "");
    }
}

#[test]
fn what_was_added_to_an_entry_by_hand_is_not_lost_behind_the_gateway() {
    let world = World::with_programs();
    world.ok("add notes -a cursor -- show");
    world.ok("install --name db -- show");
    world.replace(
        ".cursor/mcp.json",
        "\"notes\": {",
        r#""db": {"command": "show", "env": {"READ_ONLY": "1"}}, "notes": {"note": 1,"#,
    );
    world
        .fails("deploy --gateway -y")
        .says("added by hand (note)")
        .hides("import");
    world
        .ok("deploy --gateway -y -f")
        .says("`db` is not served");
    assert!(world.read(".cursor/mcp.json").contains("READ_ONLY"));
}

#[test]
fn a_lists_gateway_is_not_written_before_it_is_accepted() {
    for limit in ["['db']", "[]"] {
        let world = World::with_programs();
        let list = format!(
            "agents = ['codex']\ngateway.codex = {limit}\n[servers.db]\ncommand = 'show'\nenv.K = '${{ANY}}'\n"
        );
        world.write("mcpsmgr.toml", list);
        world.fails("deploy --refresh").says("mcpsmgr sync");
        assert!(!world.path(".codex").exists());
        world.ok("sync -y");
        world.ok("status --check");
    }
}

#[test]
fn an_empty_project_with_a_list_does_not_get_the_whole_store_listed() {
    let world = World::with_server("private");
    world.ok("init");
    world
        .fails("deploy --gateway -a codex")
        .says("Name the servers");
}

#[test]
fn the_mode_of_a_gateway_entry_survives_changes_and_reaches_a_clone() {
    let world = World::with_server("docs");
    let args = |world: &World| world.data(".mcp.json")["mcpServers"]["mcpsmgr"]["args"].clone();
    world.ok("add docs -a claude-code");
    world.ok("deploy --gateway --mode search -y");
    world.ok("add --name db -a claude-code -- x");
    world.ok("deploy --refresh");
    world.ok("deploy --gateway -y");
    assert_eq!(
        args(&world),
        serde_json::json!(["serve", "--only=docs,db", "--mode=search"])
    );
    world.ok("status --check");

    world.ok("init -y");
    world.ok("sync --check");
    world.ok("deploy --gateway --mode code -y");
    let clone = world.enter("clone");
    clone.write("mcpsmgr.toml", world.read("mcpsmgr.toml"));
    clone.ok("sync -y");
    assert_eq!(args(&clone)[2], "--mode=code");

    world.ok("deploy --gateway --mode direct -y");
    assert_eq!(args(&world).as_array().unwrap().len(), 2);
    assert!(!world.read("mcpsmgr.toml").contains("gateway_mode"));
}
