use serde_json::json;

use crate::support::World;

const STORED: &str = "~/.mcps-manager/servers/docs.json";

fn deployed() -> World {
    let world = World::with_server("docs");
    world
        .ok("add docs -a claude-code,codex")
        .prints("  + docs -> Claude Code\n  + docs -> Codex\n");
    world
}

#[test]
fn refresh_carries_a_change_and_keeps_keys_added_by_hand() {
    let world = deployed();
    world.replace(
        ".codex/config.toml",
        "command",
        "enabled = false # for now\ncommand",
    );
    world.replace(STORED, "docs-mcp", "docs-mcp@2");
    world.ok("deploy --refresh").prints("  ~ docs -> Codex");
    assert_eq!(
        world.read(".codex/config.toml"),
        "[mcp_servers.docs]\nenabled = false # for now\ncommand = \"npx\"\nargs = [\"-y\", \"docs-mcp@2\"]\n"
    );
    assert_eq!(world.ok("deploy -r").says("up to date").stdout, "");
}

#[test]
fn a_managed_field_changed_by_hand_is_drift_until_forced() {
    let world = deployed();
    world.replace(".mcp.json", "\"-y\"", "\"--mine\"");
    world.replace(STORED, "docs-mcp", "docs-mcp@2");
    world
        .fails("deploy --refresh -y")
        .says("! docs -> Claude Code: edited by hand (args)")
        .says("--force");
    assert!(
        world.read(".mcp.json").contains("--mine")
            && world.read(".codex/config.toml").contains("@2")
    );
    world.ok("deploy --refresh --force");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["docs"]["args"],
        json!(["-y", "docs-mcp@2"])
    );
}

#[test]
fn a_namesake_is_a_conflict_and_the_same_server_is_adopted() {
    let world = World::with_server("docs");
    world.write(
        ".mcp.json",
        r#"{"mcpServers": {"docs": {"command": "npx", "args": ["other"]}}}"#,
    );
    world.write(
        ".cursor/mcp.json",
        r#"{"mcpServers": {"docs": {"command": "env", "args": ["MINE=1", "npx", "-y", "docs-mcp"], "note": 1}}}"#,
    );
    let before = world.snapshot();
    world
        .fails("add docs -a claude-code,cursor")
        .says("a different server")
        .says("nothing was changed");
    assert_eq!(world.snapshot(), before);
    world.fails("deploy --refresh");
    assert!(world.read(".mcp.json").contains("other"));
    assert_eq!(world.snapshot(), before);
    world.ok("edit docs -- --new");
    world.ok("deploy --refresh -a cursor");
    assert_eq!(
        world.data(".cursor/mcp.json")["mcpServers"]["docs"],
        json!({"command": "npx", "args": ["-y", "docs-mcp", "--new"], "env": {"MINE": "1"}, "note": 1})
    );
    world.ok("add docs -a claude-code -y");
    assert!(!world.read(".mcp.json").contains("other"));
}

#[test]
fn a_hand_added_key_of_the_old_transport_is_drift_when_the_transport_changes() {
    let world = deployed();
    world.replace(".codex/config.toml", "command", "cwd = \"/x\"\ncommand");
    world.ok("install --name docs --url https://example.com/mcp -f");
    world.fails("deploy -r").says("edited by hand (cwd)");
    world.ok("deploy -r -f");
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"]["docs"],
        json!({"url": "https://example.com/mcp"})
    );
}

#[test]
fn yes_picks_the_projects_agents_and_never_a_machine_wide_file() {
    let world = World::with_server("docs");
    world
        .write("~/.hermes/config.yaml", "")
        .write("~/.codex/config.toml", "");
    world.fails("add docs -y").says("no agent was detected");
    world.fails("add docs -y -C ~").says("is not a project");
    world.write(".cursor/rules/a.md", "");
    assert_eq!(world.ok("add docs -y").stdout, "  + docs -> Cursor\n");
    world
        .ok("add docs -y --global")
        .prints("Codex (global)")
        .prints("Hermes Agent");
    world
        .ok("remove docs -y")
        .says("Hermes Agent keeps it machine-wide");
    world
        .ok("list -d --global")
        .prints("docs    stdio           stdio");
    world.ok("remove docs -y --global");
    assert_eq!(
        world.read("~/.hermes/config.yaml") + &world.read("~/.codex/config.toml"),
        ""
    );
}

#[test]
fn without_a_terminal_the_error_names_the_missing_flag() {
    let world = deployed();
    world.fails("add docs").says("-a <id>");
    world.fails("remove docs").says("-y");
    world.fails("deploy").says("--refresh");
    world.fails("install").says("--name");
    world.fails("remove dcos").says("Did you mean `docs`?");
    world
        .fails("add docs -a claud-code")
        .says("Did you mean `claude-code`?");
    world.run("add docs --var nonsense").exits(2);
}

#[test]
fn a_disabled_server_is_switched_off_or_withheld_and_comes_back() {
    let world = deployed();
    let before = world.snapshot();
    world.ok("disable docs");
    world.ok("deploy -r").says("Claude Code has no off switch");
    assert!(!world.path(".mcp.json").exists());
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"]["docs"]["enabled"],
        false
    );
    world.ok("enable docs");
    world.ok("deploy -r");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn adoption_keeps_or_stops_at_whatever_the_definition_has_no_place_for() {
    let url = "https://example.com/mcp";
    for entry in [
        json!({"command": "npx", "args": ["mcp-remote", url], "env": {"HTTPS_PROXY": "http://proxy"}}),
        json!({"url": url, "env": {"A": "1"}}),
    ] {
        let world = World::new();
        world.ok(&format!("install docs --url {url}"));
        world.write(
            ".cursor/mcp.json",
            json!({"mcpServers": {"docs": entry}}).to_string(),
        );
        world.fails("deploy --refresh");
        assert_eq!(world.data(".cursor/mcp.json")["mcpServers"]["docs"], entry);
    }
    let world = World::with_server("docs");
    let with_directory =
        r#"{"mcpServers": {"docs": {"command": "npx", "args": ["-y", "docs-mcp"], "cwd": "sub"}}}"#;
    let with_tables = "[mcp_servers.docs]\ncommand = 'npx'\nargs = ['-y', 'docs-mcp']\nenv_vars = ['A', { name = 'B' }]\n";
    world
        .write(".cursor/mcp.json", with_directory)
        .write(".codex/config.toml", with_tables);
    world.fails("deploy --refresh").says("env_vars");
    assert_eq!(
        world.read(".cursor/mcp.json") + &world.read(".codex/config.toml"),
        [with_directory, with_tables].concat()
    );
}

#[test]
fn a_hand_added_directory_does_not_silently_stop_working_behind_the_launcher() {
    let world = deployed();
    world.replace(".codex/config.toml", "command", "cwd = \"sub\"\ncommand");
    world.pipe("secret set docs API_TOKEN", "secret").exits(0);
    world.fails("deploy --refresh").says("edited by hand (cwd)");
}

#[test]
fn yes_says_what_it_has_replaced() {
    let world = World::with_server("docs");
    world.write(
        ".mcp.json",
        r#"{"mcpServers": {"docs": {"command": "mine"}}}"#,
    );
    world
        .ok("add docs -a claude -y")
        .says("written by hand and differed in command")
        .says("mcpsmgr undo");
}
