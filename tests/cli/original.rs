//! Data that the TypeScript mcpsmgr 0.4.7 wrote.

use std::process::Command;

use serde_json::json;

use crate::support::{Web, World};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/original-store");

fn inherited() -> World {
    let world = World::new();
    assert!(
        Command::new("cp")
            .args(["-R", &format!("{FIXTURE}/.")])
            .arg(&world.root)
            .status()
            .unwrap()
            .success()
    );
    world
}

#[test]
fn the_originals_store_lists_and_shows_no_secret() {
    let world = inherited();
    assert_eq!(world.ok("list").prints("My_Tool").stdout.lines().count(), 9);
    let deployed = world.ok("list -d --json").json();
    let transport = |agent: &str| {
        deployed["deployed"]
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item["agent"] == agent && item["name"] == "docs-search")
            .unwrap()["transport"]
            .clone()
    };
    assert_eq!(
        [
            transport("openclaw"),
            transport("antigravity"),
            transport("codex")
        ],
        ["http", "http", "http"]
    );
    for line in [
        "info notes",
        "info tracker --json",
        "deploy -r --dry-run",
        "deploy -r --dry-run --json",
    ] {
        world.ok(line).hides("placeholder-");
    }
}

#[test]
fn refresh_adopts_every_entry_once_and_leaves_no_secret_in_any() {
    let world = inherited();
    let entries = || {
        let items = world.ok("list -d --json").json()["deployed"]
            .as_array()
            .unwrap()
            .clone();
        items
            .iter()
            .map(|item| format!("{} {} {}", item["agent"], item["name"], item["transport"]))
            .collect::<Vec<_>>()
    };
    let (before, files) = (entries(), world.snapshot());
    world.ok("deploy --refresh");
    assert_eq!(entries(), before);
    for (path, text) in world.snapshot() {
        assert!(!text.contains("placeholder-"), "{}", path.display());
    }
    let openclaw = world.data("~/.openclaw/openclaw.json");
    assert_eq!(
        (
            openclaw.get("plugins"),
            &openclaw["mcp"]["servers"]["notes"]["args"]
        ),
        (None, &json!(["run", "notes"]))
    );
    let codex = &world.data(".codex/config.toml")["mcp_servers"];
    assert_eq!(
        codex["orders-db"],
        json!({"command": "example-db", "args": ["--read-only", "--dsn", "postgres://db.example.com/orders"], "env": {"POOL": "4"}})
    );
    assert_eq!(
        codex["team-chat"],
        json!({"url": "http://127.0.0.1:9200/mcp"})
    );
    assert_eq!(world.ok("deploy --refresh").stdout, "");
    world.ok("undo");
    assert_eq!(world.snapshot(), files);
}

#[test]
fn its_servers_and_bundles_deploy_offline() {
    let world = inherited();
    world
        .ok("add tracker My_Tool team-chat-mcp example-org/weather-mcp -a kimi-code -y")
        .says("`TRACKER_TOKEN`, which is not exported");
    let servers = &world.data(".kimi-code/mcp.json")["mcpServers"];
    assert_eq!(servers.as_object().unwrap().len(), 5);
    assert_eq!(
        servers["tracker"],
        json!({"transport": "http", "url": "https://tracker.example.com/mcp", "bearerTokenEnvVar": "TRACKER_TOKEN", "enabled": false})
    );
}

#[test]
fn an_update_keeps_the_port_and_the_key_that_the_original_had_filled_in() {
    let web = Web::new();
    let manifest = std::fs::read_to_string(format!("{FIXTURE}/manifest/mcpsmgr.json")).unwrap();
    web.serve(
        "/raw/example-org/team-chat-mcp/HEAD/mcpsmgr.json",
        manifest.replace("/mcp\"", "/mcp\", \"headers\": {\"X-Team\": \"a\"}"),
    );
    let readme = r#"{"mcpServers": {"weather": {"command": "example-weather", "args": ["--si"], "env": {"WEATHER_KEY": "your-key"}}}}"#;
    web.serve(
        "/raw/example-org/weather-mcp/HEAD/README.md",
        format!("# An MCP server\n```json\n{readme}\n```"),
    );
    let world = inherited().web(&web);
    world
        .ok("update -y")
        .says("3 updated, 0 up to date, 0 failed")
        .hides("placeholder-");
    assert_eq!(
        world.stored("team-chat")["default"]["url"],
        "http://127.0.0.1:9200/mcp"
    );
    assert_eq!(
        world.stored("weather")["default"],
        json!({"transport": "stdio", "command": "example-weather", "args": ["--si"], "env": {"WEATHER_KEY": "${WEATHER_KEY}"}})
    );
    assert_eq!(
        world.data("~/.mcps-manager/private/secrets.json")["weather"]["WEATHER_KEY"],
        "placeholder-weather-key"
    );
}
