//! The questions, on a pseudo-terminal.

use serde_json::json;

use crate::support::World;
use crate::support::terminal::{DOWN, ENTER, TICK};

const HAND_WRITTEN: &str = r#"{"mcpServers": {"db": {"command": "show", "args": ["mine"]}}}"#;

fn with_db() -> World {
    let world = World::with_programs();
    world.ok("add db -a claude-code -e API_TOKEN=secret -- show stored");
    world
}

#[test]
fn add_has_the_agents_ticked_and_the_plan_confirmed() {
    let world = World::with_server("docs");
    world.write(".cursor/rules/a.md", "");
    world
        .on_terminal("add docs")
        .answers("Which agents?", ENTER)
        .sees("+ docs -> Cursor")
        .answers("Go ahead?", "n")
        .exits(1);
    assert!(!world.path(".cursor/mcp.json").exists());
    let keys = [DOWN, DOWN, TICK, ENTER].concat();
    let ticked = world
        .on_terminal("add docs")
        .answers("Which agents?", &keys);
    ticked.answers("Go ahead?", "y").exits(0);
    assert!(world.path(".cursor/mcp.json").exists() && world.path(".codex/config.toml").exists());
}

#[test]
fn a_secret_that_is_asked_for_is_not_shown() {
    let world = World::with_programs();
    let server =
        json!({"name": "db", "config": {"command": "show", "env": {"API_TOKEN": "${API_TOKEN}"}}});
    let manifest = json!({
        "schemaVersion": "1.0.0",
        "name": "db",
        "envVars": [{"name": "API_TOKEN", "required": true, "secret": true}],
        "agents": {"*": {"servers": [server]}},
    });
    world.write("mcpsmgr.json", manifest.to_string());
    let asked = world
        .on_terminal("add ./mcpsmgr.json -a claude")
        .sees("API_TOKEN=${API_TOKEN}")
        .answers("API_TOKEN", "typed-secret\r");
    assert!(
        !asked
            .answers("Go ahead?", "y")
            .exits(0)
            .contains("typed-secret")
    );
    assert_eq!(world.received("db"), "args= token=typed-secret level=");

    let screen = world
        .on_terminal("secret set db API_TOKEN")
        .answers("API_TOKEN", "newer-secret\r")
        .exits(0);
    assert!(!screen.contains("newer-secret"));
    assert_eq!(world.received("db"), "args= token=newer-secret level=");
}

#[test]
fn a_conflict_can_be_replaced_left_or_kept_as_the_projects_own() {
    let first = with_db();
    let second = first.enter("second");
    second.write(".mcp.json", HAND_WRITTEN);
    let refresh = || second.on_terminal("deploy --refresh").sees("\"mine\"");
    refresh()
        .answers("Replace `db` in Claude Code?", "n")
        .answers("Keep it as this project's own version?", "n")
        .exits(0);
    assert_eq!(second.read(".mcp.json"), HAND_WRITTEN);
    second.fails("status --check");

    refresh()
        .answers("Replace `db`", "y")
        .answers("Go ahead?", "y")
        .exits(0);
    assert_eq!(second.received("db"), "args=stored token=secret level=");
    second.ok("undo");

    refresh()
        .answers("Replace `db`", "n")
        .answers("Keep it as", "y")
        .exits(0);
    second.ok("status --check");
    assert_eq!(second.received("db"), "args=mine token= level=");
    assert_eq!(first.received("db"), "args=stored token=secret level=");
}

#[test]
fn undo_shows_what_it_would_take_back_and_waits() {
    let world = with_db();
    world.ok("init");
    let undo = || {
        world
            .on_terminal("undo")
            .sees("`init`")
            .sees("- mcpsmgr.toml")
    };
    undo().answers("Undo it?", "n").exits(1);
    assert!(world.path("mcpsmgr.toml").exists());
    undo().answers("Undo it?", "y").exits(0);
    assert!(!world.path("mcpsmgr.toml").exists());
}

#[test]
fn undo_does_nothing_if_another_change_comes_while_it_asks() {
    let world = with_db();
    let asking = world.on_terminal("undo").sees("Undo it?");
    world.ok("add other -a cursor -- show");
    let before = world.snapshot();
    asking.presses("y").sees("in the meantime").exits(1);
    assert_eq!(world.snapshot(), before);
}

#[test]
fn uninstall_shows_every_entry_that_would_go_and_waits() {
    let world = with_db();
    world.enter("second").ok("add db -a cursor");
    let before = world.snapshot();
    let uninstall = || {
        world
            .on_terminal("uninstall db")
            .sees("- db <- store")
            .sees("- db <- Cursor in")
    };
    uninstall().answers("Go ahead?", "n").exits(1);
    assert_eq!(world.snapshot(), before);
    uninstall().answers("Go ahead?", "y").exits(0);
    world.fails("info db");
}

#[test]
fn sync_shows_a_changed_command_and_asks_before_it_gets_the_stored_secret() {
    let world = with_db();
    world.ok("init");
    world.replace("mcpsmgr.toml", "\"stored\"", "\"pulled\"");
    let sync = || world.on_terminal("sync").sees("db: show pulled");
    sync().answers("Accept them?", "n").exits(1);
    world.fails("run db");
    sync()
        .answers("Accept them?", "y")
        .answers("Hand it to this `db`?", "n")
        .answers("API_TOKEN for db", ENTER)
        .exits(0);
    world.fails("run db").says("needs `API_TOKEN`");
    world
        .on_terminal("sync")
        .answers("Hand it to this `db`?", "y")
        .exits(0);
    assert_eq!(world.received("db"), "args=pulled token=secret level=");
}

#[test]
fn removing_the_gateway_offers_the_direct_entries_back() {
    let world = with_db();
    let direct = world.read(".mcp.json");
    world.ok("deploy --gateway -y");
    let remove = || {
        world
            .on_terminal("remove mcpsmgr")
            .answers("from which agents?", ENTER)
            .sees("The gateway serves db.")
    };
    remove().presses("y").exits(0);
    assert_eq!(world.read(".mcp.json"), direct);
    world.ok("undo");
    remove().presses("n").exits(0);
    assert!(!world.path(".mcp.json").exists());
}

#[test]
fn deploy_adds_what_is_ticked_and_removes_what_is_unticked() {
    let world = with_db();
    world.ok("install --name notes -- show notes");
    let keys = [DOWN, TICK, DOWN, TICK, ENTER].concat();
    world
        .on_terminal("deploy -a claude")
        .answers("Which servers?", &keys)
        .answers("Go ahead?", "y")
        .exits(0);
    assert_eq!(
        world.data(".mcp.json")["mcpServers"],
        json!({"notes": {"command": "show", "args": ["notes"]}})
    );
}

#[test]
fn import_asks_which_secrets_to_move() {
    let world = World::with_programs();
    world.write(
        ".mcp.json",
        r#"{"mcpServers": {"db": {"command": "show", "env": {"API_TOKEN": "hunter2"}}}}"#,
    );
    let screen = world
        .on_terminal("import")
        .answers("holds a secret in clear text", ENTER)
        .answers("Go ahead?", "y")
        .exits(0);
    assert!(!screen.contains("hunter2"));
    world.assert_nowhere("hunter2");
    assert_eq!(world.received("db"), "args= token=hunter2 level=");
}

#[test]
fn install_takes_a_server_by_hand() {
    let world = World::with_programs();
    world
        .on_terminal("install")
        .answers("Source", ENTER)
        .answers("Name", "db\r")
        .answers("Command line or URL", "show 'a b'\r")
        .answers("Variable name", "LEVEL\r")
        .answers("Value of LEVEL", "${x}\r")
        .sees("Value of LEVEL")
        .answers("Variable name", ENTER)
        .exits(0);
    world.ok("run db").prints("args=a b token= level=${x}");
}
