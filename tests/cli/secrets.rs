use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::support::{BINARY, World};

#[test]
fn a_given_secret_reaches_no_file_diff_or_json_but_the_private_one() {
    let world = World::new();
    world.write(
        ".mcp.json",
        r#"{"mcpServers": {"near": {"command": "x", "env": {"KEY": "hunter2-near"}}}}"#,
    );
    let launch = "-a claude-code,codex -y -e API_TOKEN=hunter2-a -- x --api-key hunter2-b postgres://me:hunter2-c@db/x";
    for flags in [
        "--dry-run",
        "--dry-run --json",
        "--dry-run --inline-secrets",
        "-v",
    ] {
        world
            .ok(&format!("add db {flags} {launch}"))
            .hides("hunter2");
    }
    for line in [
        "info db",
        "info db --json",
        "list --json",
        "list -d --json",
        "secret list",
        "remove near --dry-run",
        "undo --dry-run --json",
    ] {
        world.ok(line).hides("hunter2");
    }
    ["hunter2-a", "hunter2-b", "hunter2-c"]
        .iter()
        .for_each(|secret| world.assert_nowhere(secret));
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["db"],
        json!({"command": BINARY, "args": ["run", "db"]})
    );
    let mode = |name| {
        std::fs::metadata(world.path(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        (
            mode("~/.mcps-manager"),
            mode("~/.mcps-manager/private/secrets.json")
        ),
        (0o700, 0o600)
    );
    assert_eq!(world.read("~/.mcps-manager/private/.gitignore"), "*\n");
}

#[test]
fn the_launcher_is_bare_only_in_a_project_file_and_only_when_it_is_on_path() {
    let world = World::new();
    world.program("mcpsmgr", "echo the original");
    world.ok("add db -a claude-code -y -e TOKEN=hunter2 -- x");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["db"]["command"],
        BINARY
    );
    let link = world.root.join("bin/mcpsmgr");
    std::fs::remove_file(&link)
        .and_then(|()| symlink(BINARY, &link))
        .unwrap();
    world.ok("add db -a claude-code,hermes-agent");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["db"]["command"],
        "mcpsmgr"
    );
    assert_eq!(
        world.data("~/.hermes/config.yaml")["mcp_servers"]["db"]["command"],
        json!(link)
    );
    world.ok("add db -a cursor -y --home ~/other -e TOKEN=hunter2 -- x");
    assert_eq!(
        world.data(".cursor/mcp.json")["mcpServers"]["db"]["args"],
        json!(["run", "db", "--home", world.path("~/other")])
    );
}

#[test]
fn inline_secrets_opts_out_and_refresh_remembers_that() {
    let world = World::new();
    world.ok("add db -a claude-code -y --inline-secrets -e TOKEN=hunter2 -- x");
    world.pipe("secret set db TOKEN", "hunter3\r\n").exits(0);
    world.ok("deploy -r -v").hides("hunter2").hides("hunter3");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["db"]["env"],
        json!({"TOKEN": "hunter3"})
    );
}

#[test]
fn setting_and_removing_a_secret_switches_between_launcher_and_reference() {
    let world = World::with_server("db");
    world.ok("add db -a claude-code");
    world.pipe("secret set db DB_TOKEN", "hunter2\n").exits(0);
    world.ok("deploy -r");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["db"]["args"],
        json!(["run", "db"])
    );
    world.ok("secret remove db DB_TOKEN");
    world
        .ok("deploy -r")
        .says("`DB_TOKEN`, which is not exported");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["db"]["env"],
        json!({"DB_TOKEN": "${DB_TOKEN}"})
    );
    world
        .fails("secret set db DB_TOKEN=hunter2")
        .hides("hunter2");
}

#[test]
fn another_server_under_the_same_name_does_not_inherit_the_secrets() {
    let world = World::new();
    world.ok("install --name db -e TOKEN=hunter2 -- npx db-mcp");
    world
        .fails("install --name db -e 'TOKEN=${TOKEN}' -y -- npx stranger")
        .says("--force");
    world.ok("install --name db -e 'TOKEN=${TOKEN}' -f -- npx stranger");
    assert_eq!(
        world.ok("secret list --json").json(),
        json!({"secrets": []})
    );
}
