use serde_json::{Value, json};

use crate::support::{BINARY, World};

/// An agent, its file and the pointer to its servers.
const PLACES: [(&str, &str, &str); 9] = [
    ("claude-code", ".mcp.json", "/mcpServers"),
    ("codex", ".codex/config.toml", "/mcp_servers"),
    ("cursor", ".cursor/mcp.json", "/mcpServers"),
    ("gemini-cli", ".gemini/settings.json", "/mcpServers"),
    ("opencode", "opencode.json", "/mcp"),
    ("antigravity", ".agents/mcp_config.json", "/mcpServers"),
    ("openclaw", "~/.openclaw/openclaw.json", "/mcp/servers"),
    ("hermes-agent", "~/.hermes/config.yaml", "/mcp_servers"),
    ("kimi-code", ".kimi-code/mcp.json", "/mcpServers"),
];

#[track_caller]
fn assert_entries(launch: &str, expected: [Value; 9]) {
    let world = World::new().env("TOKEN", "from-the-environment");
    world
        .ok(&format!(
            "add s -a {} -y {launch}",
            PLACES.map(|place| place.0).join(",")
        ))
        .says("`TOKEN` in the environment");
    for ((agent, file, section), expected) in PLACES.into_iter().zip(expected) {
        assert_eq!(
            world.data(file).pointer(section).unwrap()["s"],
            expected,
            "{agent}"
        );
    }
    world.assert_nowhere("from-the-environment");
}

#[test]
fn a_local_server_gets_each_agents_own_reference() {
    let plain = json!({"command": "x", "args": ["a"], "env": {"N": "1", "TOKEN": "${TOKEN}"}});
    assert_entries(
        "-e N=1 -e 'TOKEN=${TOKEN}' -- x a",
        [
            plain.clone(),
            json!({"command": "x", "args": ["a"], "env": {"N": "1"}, "env_vars": ["TOKEN"]}),
            json!({"command": "x", "args": ["a"], "env": {"N": "1", "TOKEN": "${env:TOKEN}"}}),
            plain.clone(),
            json!({"type": "local", "command": ["x", "a"], "environment": {"N": "1", "TOKEN": "{env:TOKEN}"}}),
            json!({"command": BINARY, "args": ["run", "s"]}),
            plain.clone(),
            plain,
            json!({"transport": "stdio", "command": "x", "args": ["a"], "env": {"N": "1"}}),
        ],
    );
}

#[test]
fn a_remote_server_gets_each_agents_own_shape() {
    for (url, kind) in [("https://h/mcp", "http"), ("https://h/sse", "sse")] {
        let (is_sse, headers) = (kind == "sse", json!({"Authorization": "Bearer ${TOKEN}"}));
        assert_entries(
            &format!("--url {url} -H 'Authorization: Bearer ${{TOKEN}}'"),
            [
                json!({"type": kind, "url": url, "headers": headers}),
                if is_sse {
                    json!({"command": BINARY, "args": ["run", "s"], "env_vars": ["TOKEN"]})
                } else {
                    json!({"url": url, "bearer_token_env_var": "TOKEN"})
                },
                json!({"url": url, "headers": {"Authorization": "Bearer ${env:TOKEN}"}}),
                json!({"type": kind, "url": url, "headers": headers}),
                json!({"type": "remote", "url": url, "headers": {"Authorization": "Bearer {env:TOKEN}"}}),
                json!({"command": BINARY, "args": ["run", "s"]}),
                json!({"transport": if is_sse { "sse" } else { "streamable-http" }, "url": url, "headers": headers}),
                if is_sse {
                    json!({"transport": "sse", "url": url, "headers": headers})
                } else {
                    json!({"url": url, "headers": headers})
                },
                json!({"transport": kind, "url": url, "bearerTokenEnvVar": "TOKEN"}),
            ],
        );
    }
}

#[test]
fn text_that_an_agent_would_expand_goes_through_the_launcher() {
    let world = World::new();
    world.ok("add s -a gemini-cli,codex -y -e 'PRICE=5$USD' -- x");
    assert_eq!(
        world.data(".gemini/settings.json")["mcpServers"]["s"]["args"],
        json!(["run", "s"])
    );
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"]["s"]["env"]["PRICE"],
        "5$USD"
    );
}

#[test]
fn the_shared_project_file_never_gets_a_url_that_would_stop_kimi() {
    let world = World::new();
    world.ok("add s --url '${BASE}/mcp' -a claude-code -y");
    world.ok("add s -a claude-code --global");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["s"]["args"],
        json!(["run", "s"])
    );
    assert_eq!(
        world.data("~/.claude.json")["mcpServers"]["s"]["url"],
        "${BASE}/mcp"
    );
}

#[test]
fn a_local_and_a_remote_namesake_in_codexs_two_files_are_refused() {
    let world = World::with_server("docs");
    world.write(
        "~/.codex/config.toml",
        "[mcp_servers.docs]\nurl = \"https://h/mcp\"\n",
    );
    world.fails("add docs -a codex -y").says("refuse to start");
    assert!(!world.path(".codex").exists());
}

#[test]
fn only_an_old_codex_gets_the_rmcp_switch() {
    for (version, expected) in [("0.44.0", true), ("0.45.0", false), ("1.2.0", false)] {
        let world = World::new();
        world.program("codex", &format!("echo codex-cli {version}"));
        world.write(".codex/config.toml", "[other]\na = 1\n");
        world.ok("add s --url https://h/mcp -a codex -y");
        assert_eq!(
            world.data(".codex/config.toml")["experimental_use_rmcp_client"] == true,
            expected,
            "{version}"
        );
        world.ok("remove s -y");
        assert_eq!(world.read(".codex/config.toml"), "[other]\na = 1\n");
    }
}

#[test]
fn an_entry_is_edited_in_whichever_of_opencodes_files_holds_it() {
    let world = World::with_server("docs");
    world.write("opencode.json", "{}").write(
        "opencode.jsonc",
        r#"{"mcp": {"servers": {"docs": {"type": "local", "command": ["npx", "docs-mcp@1"]}}}}"#,
    );
    world.ok("deploy -r -f");
    assert_eq!(world.read("opencode.json"), "{}");
    assert_eq!(
        world.data("opencode.jsonc")["mcp"],
        json!({"servers": {"docs": {"type": "local", "command": ["npx", "-y", "docs-mcp"]}}})
    );
}

#[test]
fn removing_from_kimi_says_when_the_shared_file_still_has_it() {
    let world = World::with_server("docs");
    world.ok("add docs -a claude-code,kimi-code");
    world
        .ok("remove docs -a kimi-code")
        .says("Kimi Code still loads `docs` from `.mcp.json`");
}

#[test]
fn every_agent_reads_back_what_was_written_for_it() {
    let world = World::new();
    let ids: Vec<String> = world.ok("agents --json").json()["agents"]
        .as_array()
        .unwrap()
        .iter()
        .map(|agent| agent["id"].as_str().unwrap().into())
        .collect();
    assert_eq!(ids.len(), 26);
    world.ok(&format!("add a -a {} -y -e N=1 -- x y", ids.join(",")));
    world.ok(&format!(
        "add b -a {} -y --url https://h/mcp",
        ids.join(",")
    ));
    world.ok("status --check");
    for entry in world.ok("list -d --json").json()["deployed"]
        .as_array()
        .unwrap()
    {
        assert_eq!(
            entry["transport"],
            if entry["name"] == "a" {
                "stdio"
            } else {
                "http"
            },
            "{entry}"
        );
    }
    assert_eq!(
        world.data("~/.config/goose/config.yaml")["extensions"]["a"]["name"],
        "a"
    );
}

#[test]
fn options_go_to_each_agents_own_key_and_unit_or_are_named() {
    let world = World::new();
    let default =
        json!({"command": "x", "cwd": "/w", "toolTimeoutMs": 90_000, "excludeTools": ["rm"]});
    world.write(
        "~/.mcps-manager/servers/s.json",
        json!({"default": default, "overrides": {"codex": {"native": {"required": true}}}})
            .to_string(),
    );
    world
        .ok("deploy s -a codex,openclaw,claude-code")
        .hides("`excludeTools`");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["s"]["args"],
        json!(["run", "s"])
    );
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"]["s"],
        json!({"command": "x", "args": [], "cwd": "/w", "tool_timeout_sec": 90, "disabled_tools": ["rm"], "required": true})
    );
    assert_eq!(
        world.data("~/.openclaw/openclaw.json")["mcp"]["servers"]["s"]["toolFilter"],
        json!({"exclude": ["rm"]})
    );
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["s"],
        json!({"command": BINARY, "args": ["run", "s"], "timeout": 90_000})
    );
}

#[test]
fn a_value_that_pi_would_run_as_a_command_stays_text() {
    let world = World::new();
    world.ok("add s -a pi -y -e 'GREETING=!hello' -- x");
    assert_eq!(
        world.data(".pi/mcp.json")["mcpServers"]["s"]["args"],
        json!(["run", "s"])
    );
}

#[test]
fn a_descriptor_in_the_store_adds_an_agent_or_moves_a_file() {
    let world = World::with_server("docs");
    world.write(
        "~/.mcps-manager/agents/mine.toml",
        "name = 'Mine'\nservers = ['tools']\nfiles.project = ['mine.json']",
    );
    world.write(
        "~/.mcps-manager/agents/cursor.toml",
        "files.project = ['moved.json']",
    );
    world.ok("add docs -a mine,cursor");
    assert!(
        world.data("mine.json")["tools"]["docs"].is_object()
            && world.data("moved.json")["mcpServers"]["docs"].is_object()
    );
    world
        .write("~/.mcps-manager/agents/cursor.toml", "fils = 1")
        .fails("agents")
        .says("cursor.toml")
        .says("unknown field `fils`");
}
