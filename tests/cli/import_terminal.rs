//! The questions with which one `import` takes a mess to one list.

use serde_json::json;

use crate::support::World;
use crate::support::terminal::{DOWN, ENTER};

fn mess() -> World {
    let world = World::with_programs();
    world.write(".mcp.json", r#"{"mcpServers": {"github": {"command": "npx", "args": ["gh-mcp@2"]}, "db": {"command": "show"}}}"#);
    world.write(
        ".cursor/mcp.json",
        r#"{"mcpServers": {"gh": {"command": "npx", "args": ["gh-mcp@1"], "note": 1}}}"#,
    );
    world
}

#[test]
fn one_import_groups_names_settles_differences_and_fills_the_gaps() {
    let world = mess();
    world
        .on_terminal("import")
        .sees("gh in Cursor")
        .answers("Import them as", ENTER)
        .sees("Claude Code: npx gh-mcp@2")
        .sees("Cursor: npx gh-mcp@1")
        .answers("Which `github`?", &[DOWN, ENTER].concat())
        .sees("~ github -> Cursor")
        .answers("Go ahead?", "y")
        .answers("db -> Cursor", &["a", ENTER].concat())
        .exits(0);
    assert_eq!(
        world.data(".cursor/mcp.json")["mcpServers"],
        json!({"gh": {"command": "npx", "args": ["gh-mcp@2"], "note": 1}, "db": {"command": "show", "args": []}})
    );
    assert_eq!(
        world.ok("list --json").json()["servers"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    world.assert_settled();
}

#[test]
fn pressing_enter_at_every_question_changes_no_file() {
    let world = mess();
    let before = world.files();
    world
        .on_terminal("import")
        .answers("Import them as", ENTER)
        .answers("Which `github`?", ENTER)
        .answers("Go ahead?", "y")
        .answers("db -> Cursor", ENTER)
        .exits(0);
    assert_eq!(world.files(), before);
    world.assert_settled();
}

#[test]
fn what_vs_code_asks_for_is_asked_for_when_another_agent_gets_the_server() {
    let world = World::with_programs();
    let inputs = json!([{"id": "key", "password": true, "description": "From the dashboard"}, {"id": "log-level", "default": "info"}]);
    let server = json!({"command": "show", "env": {"API_TOKEN": "${input:key}", "LEVEL": "${input:log-level}"}});
    world.write(
        ".vscode/mcp.json",
        json!({"inputs": inputs, "servers": {"db": server}}).to_string(),
    );
    world.import_untouched();
    let screen = world
        .on_terminal("deploy db -a claude-code")
        .answers("From the dashboard", "swordfish\r")
        .answers("LEVEL is `info` unless", ENTER)
        .exits(0);
    assert!(!screen.contains("swordfish"));
    world.assert_nowhere("swordfish");
    assert_eq!(world.received("db"), "args= token=swordfish level=info");
    assert_eq!(world.data(".vscode/mcp.json")["servers"]["db"], server);
    world.assert_settled();
}

#[test]
fn the_drift_prompt_offers_to_keep_a_machine_wide_edit() {
    let world = World::with_programs();
    world.ok("add db -a cursor --global -- show one");
    world.replace("~/.cursor/mcp.json", "one", "two");
    world
        .on_terminal("deploy --refresh")
        .answers("Replace `db`", "n")
        .answers("Keep it", "y")
        .exits(0);
    world.assert_settled();
    assert_eq!(world.stored("db")["default"]["args"], json!(["two"]));
}
