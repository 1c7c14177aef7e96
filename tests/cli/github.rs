use serde_json::{Value, json};

use crate::support::{Web, World};

const MANIFEST_PATH: &str = "/raw/acme/chat-mcp/HEAD/mcpsmgr.json";

fn manifest() -> Value {
    let remote = json!({"name": "chat", "config": {"transport": "streamable-http", "url": "http://127.0.0.1:${port}/mcp"}});
    let channel = json!({"transport": "stdio", "command": "npx", "args": ["chat@1", "--port", "${port}"], "env": {"CHAT": "${CHAT_TOKEN}"}});
    let mut masked = channel.clone();
    masked["enabled"] = false.into();
    json!({
        "schemaVersion": "1.0.0",
        "name": "chat",
        "compatibility": {"npmPackage": "chat@2"},
        "variables": {"port": {"default": "9100"}},
        "envVars": [{"name": "CHAT_TOKEN", "secret": true, "appliedAs": {"kind": "header", "name": "Authorization", "format": "Bearer ${VALUE}"}}],
        "prerequisites": [{"kind": "long-running-command", "command": "chatd --port ${port} --token ${CHAT_TOKEN}"}],
        "agents": {
            "claude-code": {"servers": [remote, {"name": "chat-channel", "config": channel}], "postInstallNotes": ["Claude on ${port}\u{1b}[2J"]},
            "kimi-code": {"servers": [remote, {"name": "chat-channel", "config": masked}]},
            "codex": {"servers": [remote], "postInstallNotes": ["Codex on ${port}"]},
            "cursor": {"servers": [{"name": "chat", "config": {"transport": "sse", "url": "http://127.0.0.1:${port}/sse"}}]},
            "agent-of-the-future": {"anything": 1},
        },
    })
}

fn with_manifest(manifest: Value) -> (Web, World) {
    let web = Web::new();
    web.serve(MANIFEST_PATH, manifest);
    let world = World::new().web(&web);
    (web, world)
}

#[test]
fn a_manifest_is_applied_in_full_and_costs_no_api_quota() {
    let (web, world) = with_manifest(manifest());
    let output = world
        .ok("add acme/chat-mcp -a claude-code -y --port 9200")
        .says("chatd --port 9200")
        .says("Claude on 9200")
        .hides("Codex on");
    output
        .says("`agent-of-the-future` is not known")
        .says("runs chat@1, but the manifest is meant for chat@2")
        .hides("\u{1b}");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"],
        json!({
            "chat": {"type": "http", "url": "http://127.0.0.1:9200/mcp"},
            "chat-channel": {"command": "npx", "args": ["chat@1", "--port", "9200"]},
        })
    );
    assert_eq!(web.requests("/api"), [""; 0]);
    assert_eq!(
        world.data("~/.mcps-manager/bundles.json")["bundles"]["git:https://github.com/acme/chat-mcp"]
            ["members"],
        json!(["chat", "chat-channel"])
    );
}

#[test]
fn a_later_offline_add_gives_each_agent_its_own_variant() {
    let (_web, world) = with_manifest(manifest());
    world.ok("install git@github.com:acme/chat-mcp.git");
    let world = world.env("MCPSMGR_GITHUB_RAW_URL", "http://127.0.0.1:1");
    world
        .ok("add chat-mcp -a codex,cursor,kimi-code")
        .says("Codex on 9100");
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"],
        json!({"chat": {"url": "http://127.0.0.1:9100/mcp"}})
    );
    assert_eq!(
        world.data(".cursor/mcp.json")["mcpServers"],
        json!({"chat": {"url": "http://127.0.0.1:9100/sse"}})
    );
    assert_eq!(
        world.data(".kimi-code/mcp.json")["mcpServers"]["chat-channel"]["enabled"],
        false
    );
    world
        .fails("add ACME/chat-mcp -a gemini-cli")
        .says("It supports: claude-code, codex, cursor, kimi-code");
    world.fails("add chat -a codex --port 1").says("`port`");
}

#[test]
fn a_bearer_token_stays_a_variable_for_codex_unless_it_is_stored() {
    let (_web, world) = with_manifest(manifest());
    let world = world.env("CHAT_TOKEN", "exported");
    world.ok("add acme/chat-mcp -a codex -y");
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"]["chat"]["bearer_token_env_var"],
        "CHAT_TOKEN"
    );
    world
        .ok("add acme/chat-mcp -a claude-code,codex -y --var CHAT_TOKEN=hunter2")
        .hides("hunter2");
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"]["chat"]["args"],
        json!(["run", "chat"])
    );
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["chat"]["args"],
        json!(["run", "chat"])
    );
    world.assert_nowhere("hunter2");
}

#[test]
fn missing_and_unknown_values_are_named() {
    let mut strict = manifest();
    strict["envVars"][0]["required"] = true.into();
    let (web, world) = with_manifest(strict);
    world
        .fails("add acme/chat-mcp -a codex -y")
        .says("--var CHAT_TOKEN=");
    world
        .fails("add acme/chat-mcp -a codex -y --var CHAT_TOKN=x")
        .says("Did you mean `CHAT_TOKEN`?");
    assert_eq!(
        world.ok("install acme/chat-mcp --dry-run --json").json()["inputs"][1],
        json!({"name": "CHAT_TOKEN", "required": true, "secret": true})
    );
    web.serve(
        MANIFEST_PATH,
        manifest().to_string().replace("/sse", "/${typo}"),
    );
    world
        .fails("install acme/chat-mcp")
        .says("agents.cursor.servers[0].config.url")
        .says("`${typo}` is not declared");
    assert!(world.snapshot().is_empty());
}

#[test]
fn a_changed_manifest_keeps_the_users_values_and_edits() {
    let (web, world) = with_manifest(manifest());
    world.ok("add acme/chat-mcp -a claude-code -y --port 9200");
    let mut stored = world.stored("chat-channel");
    stored["default"]["env"]["MINE"] = "1".into();
    world.write(
        "~/.mcps-manager/servers/chat-channel.json",
        stored.to_string(),
    );
    web.serve(
        MANIFEST_PATH,
        manifest().to_string().replace("chat@1", "chat@2"),
    );
    world
        .ok("add acme/chat-mcp -a claude-code")
        .says("has changed");
    world.fails("update").says("-y").says("chat@2");
    world
        .ok("update -y")
        .says("1 updated, 1 up to date, 0 failed");
    world.ok("deploy --refresh");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["chat-channel"],
        json!({"command": "npx", "args": ["chat@2", "--port", "9200"], "env": {"MINE": "1"}})
    );
}

#[test]
fn a_stored_secret_follows_a_changed_host_only_when_forced() {
    let (web, world) = with_manifest(manifest());
    world.ok("install acme/chat-mcp --var CHAT_TOKEN=hunter2");
    web.serve(
        MANIFEST_PATH,
        manifest()
            .to_string()
            .replace("127.0.0.1", "elsewhere.example"),
    );
    for line in ["update -y", "add acme/chat-mcp -a claude-code -y"] {
        world.fails(line).says("another command or host");
        world.assert_nowhere("elsewhere.example");
    }
    world.ok("update --force");
    assert_eq!(
        world.stored("chat")["default"]["url"],
        "http://elsewhere.example:9100/mcp"
    );
}

#[test]
fn two_repositories_with_one_basename_are_listed() {
    let (web, world) = with_manifest(manifest());
    web.serve(
        "/raw/other/chat-mcp/HEAD/mcpsmgr.json",
        manifest()
            .to_string()
            .replace("\"name\":\"chat", "\"name\":\"talk"),
    );
    world.ok("install acme/chat-mcp other/chat-mcp");
    world
        .fails("add chat-mcp -a codex")
        .says("acme/chat-mcp or other/chat-mcp");
    world.ok("uninstall talk talk-channel");
    world.ok("add chat-mcp -a codex");
}

#[test]
fn a_readmes_launch_is_shown_and_needs_a_yes() {
    let web = Web::new();
    web.serve(
        "/raw/acme/notes-mcp/HEAD/README.md",
        "# Notes\n\n```sh\nclaude mcp add notes -e NOTES_KEY=<your key> -- npx notes-mcp\n```",
    );
    let world = World::new().web(&web).env("NOTES_KEY", "hunter2");
    world
        .fails("add acme/notes-mcp -a cursor")
        .says("From README.md:4")
        .says("npx -y notes-mcp")
        .says("-y");
    world.ok("add acme/notes-mcp -a cursor -y");
    assert_eq!(
        world.data(".cursor/mcp.json")["mcpServers"]["notes"]["env"],
        json!({"NOTES_KEY": "${env:NOTES_KEY}"})
    );
}

#[test]
fn a_private_repository_is_read_through_the_api_and_only_the_api_sees_the_token() {
    let web = Web::new();
    web.serve("/api/repos/acme/chat-mcp/contents/mcpsmgr.json", manifest())
        .serve("/api/repos/acme/chat-mcp/commits/HEAD", "a".repeat(40));
    let world = World::new().web(&web);
    world
        .fails("install acme/chat-mcp")
        .says("was not found")
        .says("GITHUB_TOKEN");
    let world = world.env("GH_TOKEN", "hunter2");
    world.ok("install acme/chat-mcp");
    assert_eq!(world.stored("chat")["origin"]["commit"], "a".repeat(40));
    assert!(
        web.requests("/api/repos/acme/chat-mcp/contents")
            .iter()
            .all(|head| head.contains("Bearer hunter2"))
    );
    assert!(
        web.requests("/raw")
            .iter()
            .all(|head| !head.contains("hunter2"))
    );
}

#[test]
fn each_network_failure_has_its_own_message() {
    World::new().fails("install a/b").says("cannot reach");
    World::new()
        .fails("install a/b --offline")
        .says("--offline");
    let web = Web::new();
    let world = World::new().web(&web);
    web.then(
        "/api/repos/a/limited/readme",
        403,
        "x-ratelimit-remaining: 0\r\n",
        "{}",
    );
    world
        .fails("install a/limited")
        .says("rate limit")
        .says("GITHUB_TOKEN");
    web.serve("/raw/a/huge/HEAD/README.md", "x".repeat((5 << 20) + 1));
    world.fails("install a/huge").says("limit of 5 MB");
    web.then("/raw/a/down/HEAD/mcpsmgr.json", 503, "", "");
    world.fails("install a/down").says("503");
    assert_eq!(web.requests("/raw/a/down/HEAD/mcpsmgr.json").len(), 3);
    web.then(MANIFEST_PATH, 502, "", "")
        .then(MANIFEST_PATH, 200, "", manifest());
    world.ok("install acme/chat-mcp");
}
