//! Changing a server with flags, adding to a source, and keeping all that through an update.

use serde_json::json;

use crate::support::World;

#[test]
fn flags_add_to_a_source_and_an_update_keeps_them() {
    let world = World::with_programs();
    world.ok("add playwright -a cursor -y -e LEVEL=debug -- --headless");
    world.ok("add npm:notes-mcp --name journal -a cursor -y -e NOTES_TOKEN=hunter2 -- serve");
    world.ok("add deepwiki -a cursor -y -H 'Authorization: Bearer hunter3'");
    let browser = &world.data(".cursor/mcp.json")["mcpServers"]["playwright"];
    assert_eq!(
        browser["args"],
        json!(["-y", "@playwright/mcp@latest", "--headless"])
    );
    assert_eq!(browser["env"], json!({"LEVEL": "debug"}));
    assert_eq!(
        world.stored("journal")["default"]["args"],
        json!(["-y", "notes-mcp", "serve"])
    );
    world.assert_nowhere("hunter");

    world.ok("edit playwright --name browser --unset LEVEL -- --isolated");
    let before = world.snapshot();
    world.ok("update -y").says("0 updated, 3 up to date");
    assert_eq!(world.snapshot(), before);
    assert_eq!(
        world.stored("browser")["default"]["args"],
        json!(["-y", "@playwright/mcp@latest", "--isolated"])
    );
    world.fails("update -y --var TYPO=1").says("TYPO");
}

#[test]
fn a_word_that_starts_with_a_dash_is_no_command() {
    let world = World::new();
    world
        .fails("add --name x -a cursor -- --flag")
        .says("is no command");
    world
        .fails("add unheard-of -a cursor -- --flag")
        .says("neither stored nor in the catalog");
    assert!(!world.path(".cursor").exists());
}

#[test]
fn a_rename_takes_secrets_and_entries_along_in_every_project() {
    let first = World::with_programs();
    let second = first.enter("second");
    first.ok("add db -a claude-code -e API_TOKEN=one -- show");
    first.ok("init");
    second.ok("add db -a claude-code --var API_TOKEN=two");
    let before = (first.snapshot(), second.snapshot());

    first.ok("edit db --name data -e LEVEL=1");
    assert_eq!(first.received("data"), "args= token=one level=1");
    assert_eq!(second.received("data"), "args= token=two level=1");
    for world in [&first, &second] {
        assert!(world.claude_entry("db").is_null());
        world.ok("status --check");
    }
    first.ok("undo");
    assert_eq!((first.snapshot(), second.snapshot()), before);
}

#[test]
fn changing_the_name_in_the_editor_renames_and_keeps_the_comments() {
    let world = World::with_programs();
    world.ok("add notes -a claude-code -- show");
    world.program("editor", r#"echo '{"name": "journal", /* mine */ "default": {"command": "show", "args": ["new"]}}' > "$1""#);
    world.clone().env("EDITOR", "editor").ok("edit notes");
    assert_eq!(world.received("journal"), "args=new token= level=");
    assert!(
        world
            .read("~/.mcps-manager/servers/journal.json")
            .contains("/* mine */")
    );
    world.fails("info notes");
}

#[test]
fn a_stored_server_can_be_added_under_a_second_name() {
    let world = World::with_programs();
    world.ok("add db -a claude-code -e API_TOKEN=one -- show");
    world.ok("add db --name same -a claude-code");
    world.ok("add db --name work -a claude-code --var API_TOKEN=two");
    assert_eq!(
        ["db", "same", "work"].map(|name| world.received(name)),
        ["one", "one", "two"].map(|token| format!("args= token={token} level="))
    );
}

#[test]
fn a_name_that_could_not_work_is_refused() {
    let world = World::new();
    world.fails("add mcpsmgr -a cursor -y -- x").says("gateway");
    world
        .fails("add servers -a opencode -y -- x")
        .says("uses that name");
    world.ok("install --name a -- x");
    world.ok("install --name b -- y");
    world.fails("edit a --name b").says("is taken");
}

#[test]
fn an_unset_optional_value_takes_no_unrelated_flag_with_it() {
    let world = World::with_programs();
    let server = json!({"name": "files", "config": {"command": "show", "args": ["--read-only", "${DIR}", "--port", "${PORT}"]}});
    let manifest = json!({
        "schemaVersion": "1.0.0",
        "name": "files",
        "envVars": [{"name": "DIR"}, {"name": "PORT"}],
        "agents": {"*": {"servers": [server]}},
    });
    world
        .write("mcpsmgr.json", manifest.to_string())
        .ok("add ./mcpsmgr.json -a claude-code -y");
    assert_eq!(world.received("files"), "args=--read-only token= level=");
}

#[test]
fn the_editor_changes_a_listed_server_that_is_the_stored_one_in_both() {
    let world = World::with_programs().env("EDITOR", "editor");
    world.ok("add db -a claude-code -e API_TOKEN=one -- show old");
    world.ok("init");
    let text = r#"{"default": {"command": "show", "args": ["new"], "env": {"API_TOKEN": "${API_TOKEN}"}}}"#;
    world.program("editor", &format!("echo '{text}' > \"$1\""));
    world.ok("edit db");
    assert_eq!(world.received("db"), "args=new token=one level=");
    assert_eq!(world.stored("db")["default"]["args"], json!(["new"]));
    world.ok("sync --check");
}
