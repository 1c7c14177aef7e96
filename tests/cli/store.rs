use serde_json::json;

use crate::support::World;

#[test]
fn a_broken_definition_hides_no_other_and_can_be_uninstalled() {
    let world = World::with_server("docs");
    world.write(
        "~/.mcps-manager/servers/bad.json",
        r#"{"default": {"command": "x", "env": "hunter2"}}"#,
    );
    world
        .ok("list")
        .prints("docs")
        .says("`env` must be a map of strings")
        .hides("hunter2");
    world.ok("uninstall bad");
    assert_eq!(world.ok("list").stderr, "");
}

#[test]
fn a_hand_edited_definition_keeps_its_comments_and_unknown_fields() {
    let world = World::new();
    let text = "\u{feff}{\r\n\t\"name\": \"docs\", // mine\r\n\t\"source\": \"\",\r\n\t\"x\": 1,\r\n\t\"default\": {\"transport\": \"stdio\", \"command\": \"a\", \"args\": [], \"env\": {}, \"y\": 2},\r\n\t\"overrides\": {\"codex-cli\": {\"command\": \"b\"}}\r\n}";
    world.write("~/.mcps-manager/servers/docs.json", text);
    world.ok("disable docs");
    world.ok("list").prints("(disabled)");
    world.ok("enable docs");
    assert_eq!(world.read("~/.mcps-manager/servers/docs.json"), text);
    world.ok("deploy docs -a codex");
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"]["docs"]["command"],
        "b"
    );
}

#[test]
fn names_stay_inside_the_store_and_typos_get_a_suggestion() {
    let world = World::with_server("docs");
    world.write("~/.mcps-manager/outside.json", "{}");
    world
        .fails("install --name ../x -- a")
        .says("not a valid server name");
    world.fails("uninstall ../outside");
    world.fails("info dcos").says("Did you mean `docs`?");
    world
        .fails("add playwrite -a codex")
        .says("Did you mean `playwright`?");
    assert!(world.path("~/.mcps-manager/outside.json").exists());
}

#[test]
fn uninstall_says_where_copies_remain() {
    let world = World::with_server("docs");
    world.ok("add docs -a cursor");
    world.ok("info docs").prints("cursor: .cursor/mcp.json");
    world.ok("uninstall docs").says("still in .cursor/mcp.json");
    world.fails("uninstall docs");
    world.ok("remove docs -y").prints("  - docs <- Cursor");
}

#[test]
fn edit_saves_only_what_parses_and_moves_a_pasted_secret_out() {
    let world = World::with_server("docs").env("EDITOR", "editor --wait");
    world.program("editor", r#"echo '{"default": ' > "$2""#);
    world.fails("edit docs").says("Your text is kept");
    assert_eq!(world.stored("docs")["default"]["command"], "npx");
    world.program(
        "editor",
        r#"echo '{"default": {"command": "b", "env": {"TOKEN": "hunter2"}}}' > "$2""#,
    );
    world
        .ok("edit docs")
        .says("`TOKEN` moved to the secrets file");
    assert_eq!(
        world.stored("docs")["default"]["env"],
        json!({"TOKEN": "${TOKEN}"})
    );
}

#[test]
fn a_renamed_or_updated_server_can_be_read_back() {
    let world = World::new();
    world.write(
        "servers.json",
        r#"{"mcpServers": {"notes": {"command": "notes"}}}"#,
    );
    let sources = [
        "https://docs.example.com/mcp",
        "npm:notes-mcp",
        "pypi:notes-mcp",
        "./servers.json",
    ];
    for (index, source) in sources.iter().enumerate() {
        world.ok(&format!("add {source} --name mine{index} -a cursor -y"));
    }
    world.ok("add npm:x -a cursor -y");
    let before = world.snapshot();
    world.ok("update").says("0 updated, 3 up to date, 0 failed");
    assert_eq!(world.snapshot(), before);
    assert_eq!(world.ok("list").stderr, "");
}

#[test]
fn a_definition_whose_origin_has_an_empty_command_is_read() {
    let world = World::new();
    let definition = json!({
        "source": "npm:x",
        "default": {"command": "npx", "args": ["-y", "x"]},
        "origin": {"name": "x", "resolved": {"default": {"transport": "stdio", "command": ""}}},
    });
    world.write("~/.mcps-manager/servers/mine.json", definition.to_string());
    world.ok("info mine").prints("npx -y x");
    world.ok("update mine").says("1 up to date");
}
