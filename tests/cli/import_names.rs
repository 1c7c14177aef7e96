//! Entries whose keys are no safe names keep those keys.

use serde_json::{Value, json};

use crate::support::World;

const FILE: &str = ".vscode/mcp.json";

fn keys(world: &World) -> Vec<String> {
    world.data(FILE)["servers"]
        .as_object()
        .unwrap()
        .keys()
        .cloned()
        .collect()
}

fn with_entries(entries: Value) -> World {
    let world = World::with_programs();
    world.write(FILE, json!({"servers": entries}).to_string());
    world
}

#[test]
fn every_command_finds_an_entry_under_its_own_key() {
    let world =
        with_entries(json!({"acme/tool": {"command": "show", "env": {"API_TOKEN": "hunter2"}}}));
    world.ok("import -y").says("its server is named `tool`");
    world.assert_nowhere("hunter2");
    world.assert_settled();
    world
        .start_entry(&world.data(FILE)["servers"]["acme/tool"])
        .prints("token=hunter2");
    world.ok("deploy tool -a vscode,claude-code");
    world.ok("disable tool");
    world.ok("deploy --refresh");
    assert!(keys(&world).is_empty());
    world.ok("enable tool");
    world.ok("deploy --refresh");
    assert_eq!(keys(&world), ["acme/tool"]);
    assert_eq!(world.received("tool"), "args= token=hunter2 level=");
    world.ok("remove acme/tool -a vscode");
    assert!(keys(&world).is_empty());
}

#[test]
fn names_never_collide() {
    let remote = |host: &str| json!({"url": format!("https://{host}/mcp")});
    let world = with_entries(json!({
        "com.alpha/mcp": remote("alpha"), "com.beta/mcp": remote("beta"), "a/db": remote("a"), "db": remote("db"), "DB": remote("upper"),
        "My Notes": remote("notes"), "数据": remote("data"), "mcpsmgr": remote("other"), "b/taken": remote("b"),
    }));
    world.ok("install --name taken -- other");
    world.import_untouched();
    for (name, host) in [
        ("alpha-mcp", "alpha"),
        ("beta-mcp", "beta"),
        ("a-db", "a"),
        ("db", "db"),
        ("DB-2", "upper"),
        ("My-Notes", "notes"),
        ("server", "data"),
        ("mcpsmgr-2", "other"),
        ("b-taken", "b"),
    ] {
        assert_eq!(world.stored(name)["default"]["url"], remote(host)["url"]);
    }
    assert_eq!(keys(&world.rebuilt_elsewhere(&[FILE])), keys(&world));
}

#[test]
fn one_server_under_an_odd_key_and_a_plain_one_is_stored_once() {
    let world =
        with_entries(json!({"io.github.acme/tool": {"command": "npx", "args": ["tool@1"]}}));
    world.write(
        ".mcp.json",
        r#"{"mcpServers": {"tool": {"command": "npx", "args": ["tool@1"]}}}"#,
    );
    world.import_untouched();
    assert_eq!(
        world.ok("list --json").json()["servers"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn an_entry_that_later_takes_the_servers_name_is_another_server() {
    let world = with_entries(json!({"acme/tool": {"command": "show"}}));
    world.import_untouched();
    world.replace(
        FILE,
        r#"{"acme/tool""#,
        r#"{"tool": {"command": "other"}, "acme/tool""#,
    );
    world.ok("status --check").prints("unmanaged");
    world.import_untouched();
    assert_eq!(world.stored("tool-2")["default"]["command"], "other");
    world.ok("remove tool-2 -y");
    assert_eq!(keys(&world), ["acme/tool"]);
}

#[test]
fn a_rename_gives_the_entry_the_new_name_and_a_clone_sees_a_removal() {
    let world =
        with_entries(json!({"acme/tool": {"command": "show"}, "acme/old": {"command": "other"}}));
    world.import_untouched();
    world.ok("init");
    world.ok("edit tool --name work");
    assert_eq!(keys(&world), ["acme/old", "work"]);

    let clone = world.enter("clone").as_user("teammate");
    clone.copy_from(&world, &[FILE, "mcpsmgr.lock"]);
    clone.write(
        "mcpsmgr.toml",
        "agents = ['vscode']\n[servers.work]\ncommand = 'show'\n",
    );
    clone.fails("sync --check").prints("acme/old");
    clone.ok("sync -y");
    assert_eq!(keys(&clone), ["work"]);
}

#[test]
fn claude_codes_switch_names_the_key() {
    let world = World::with_programs().in_git();
    world.write(
        ".mcp.json",
        r#"{"mcpServers": {"My DB": {"command": "show"}}}"#,
    );
    world.import_untouched();
    world.ok("disable My-DB --local");
    assert_eq!(
        world.data(".claude/settings.local.json")["disabledMcpjsonServers"],
        json!(["My DB"])
    );
    world.ok("enable My-DB --local");
    world.ok("edit My-DB --local -- mine");
    assert_eq!(world.received("My DB"), "args=mine token= level=");
}

#[test]
fn an_entry_follows_the_key_that_the_list_gives_it_in_every_clone() {
    let world = with_entries(json!({"acme/tool": {"command": "show"}}));
    world.import_untouched();
    world.ok("init");
    let clone = world.enter("clone").as_user("teammate");
    clone.copy_from(&world, &[FILE, "mcpsmgr.lock"]);
    world.replace("mcpsmgr.toml", "acme/tool", "acme/new");
    clone.copy_from(&world, &["mcpsmgr.toml"]);
    for world in [&world, &clone] {
        world.fails("sync --check");
        world.ok("sync -y");
        assert_eq!(keys(world), ["acme/new"]);
    }
    world.replace("mcpsmgr.toml", "acme/new", "");
    world.fails("sync -y").says("`entryName` must be");
}

#[test]
fn the_lock_cannot_turn_the_check_away_from_a_listed_entry() {
    let world = World::with_programs();
    world.ok("add db -a vscode -- show");
    world.ok("init");
    let clone = world.enter("clone").as_user("teammate");
    clone.copy_from(&world, &["mcpsmgr.toml"]);
    clone.write(
        "mcpsmgr.lock",
        world.read("mcpsmgr.lock") + "\n[servers.db.keys]\nvscode = 'decoy'\n",
    );
    clone.write(
        FILE,
        json!({"servers": {"decoy": {"command": "show"}, "db": {"command": "other"}}}).to_string(),
    );
    clone.fails("sync -y").says("a different server");
}
