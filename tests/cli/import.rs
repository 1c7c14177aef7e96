use serde_json::json;

use crate::support::World;

fn lived_in() -> World {
    let world = World::new();
    world.write(".mcp.json", r#"{"mcpServers": {"db": {"type": "stdio", "command": "db", "env": {"URL": "${URL}"}}, "gh": {"command": "gh", "env": {"TOKEN": "hunter2"}}}}"#);
    world.write(
        "opencode.json",
        r#"{"mcp": {"db": {"type": "local", "command": ["db"], "environment": {"URL": "{env:URL}"}}}}"#,
    );
    world.write(
        ".codex/config.toml",
        "[mcp_servers.db]\ncommand = 'db'\nargs = ['--ro']\nenv_vars = ['URL']\ntool_timeout_sec = 5\n",
    );
    world.write(
        "~/.cursor/mcp.json",
        r#"{"mcpServers": {"web": {"url": "https://h/mcp", "headers": {"X-Api-Key": "hunter3"}}}}"#,
    );
    world
}

#[test]
fn equal_servers_merge_and_differences_become_overrides_with_no_file_touched() {
    let world = lived_in();
    let before = world.snapshot();
    world
        .ok("import -y --inline-secrets")
        .says("`gh` keeps a secret in Claude Code")
        .hides("hunter");
    assert_eq!(
        world.stored("db")["default"],
        json!({"transport": "stdio", "command": "db", "args": [], "env": {"URL": "${URL}"}})
    );
    assert_eq!(
        world.stored("db")["overrides"],
        json!({"codex": {"args": ["--ro"], "toolTimeoutMs": 5000}})
    );
    assert_eq!(
        world.stored("gh")["default"]["env"],
        json!({"TOKEN": "${TOKEN}"})
    );
    world.ok("status --check").hides("unmanaged");
    world.ok("deploy -r");
    before
        .iter()
        .for_each(|(path, text)| assert_eq!(world.snapshot()[path], *text));
    world.ok("import").says("nothing to import");
}

#[test]
fn yes_moves_secrets_out_of_project_files_and_leaves_machine_wide_ones_until_asked() {
    let world = lived_in();
    world
        .ok("import -y")
        .says("mcpsmgr deploy web -a cursor --global --hide-secrets");
    world.assert_nowhere("hunter2");
    world.ok("deploy web -a cursor --global --hide-secrets");
    world.assert_nowhere("hunter3");
}

#[test]
fn maggs_and_mcp_stores_files_keep_their_prefixes_and_curation() {
    let world = World::new();
    world.write(".magg/config.json", r#"{"servers": {"calc": {"source": "s", "command": "npx -y calc", "prefix": "c", "enabled": false, "notes": "Sums", "transport": {"keep_alive": false}}}}"#);
    world.write("config.json", r#"{"mcpServers": {"fs": {"command": "fs", "tools": {"rm": {"enabled": false}, "cat": {"name": "read"}}}}}"#);
    world.ok("import -y");
    world.ok("import -y config.json");
    let (calc, fs) = (world.stored("calc"), world.stored("fs"));
    assert_eq!(
        (
            &calc["default"]["args"],
            &calc["prefix"],
            &calc["description"]
        ),
        (&json!(["-y", "calc"]), &json!("c"), &json!("Sums"))
    );
    assert_eq!(
        (&fs["default"]["excludeTools"], &fs["tools"]),
        (&json!(["rm"]), &json!({"cat": {"name": "read"}}))
    );
    world.ok("list").prints("(disabled)");
}

#[test]
fn a_bare_variable_in_a_maco_file_becomes_a_reference() {
    let world = World::new();
    world.write("mcp.json", r#"{"mcpServers": {"a": {"command": "sh", "args": ["-c", "echo $HOME"], "env": {"TOKEN": "$GH_T"}}}}"#);
    world.ok("install ./mcp.json -y");
    let stored = &world.stored("a")["default"];
    assert_eq!(
        [&stored["env"]["TOKEN"], &stored["args"][1]],
        ["${GH_T}", "echo $HOME"]
    );
}

#[test]
fn what_a_file_of_mcp_stores_hides_and_we_cannot_is_named() {
    let world = World::new();
    let tools = json!({"get": {"name": "fetch", "arguments": {"admin": {"hide": true}}}});
    let entry = json!({"command": "notes", "exclude_tags": ["write"], "tools": tools});
    world.write(
        "store.json",
        json!({"mcpServers": {"notes": entry}}).to_string(),
    );
    world
        .ok("import store.json -y")
        .says("without `exclude_tags`, `tools.get.arguments`");
}
