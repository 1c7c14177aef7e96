use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::agent::{Agents, Scope, encode, launch_meaning, meaning};
use crate::context::Platform;
use crate::model::{Options, OwnReferences};

fn read(entry: Value) -> Config {
    decode(entry.as_object().unwrap(), None).unwrap()
}

#[test]
fn every_shape_of_a_local_launch_reads_alike() {
    let plain =
        read(json!({"command": "npx", "args": ["-y", "x"], "env": {"N": "4", "K": "${K}"}}));
    for entry in [
        json!({"type": "stdio", "command": "env", "args": ["N=4", "K=${env:K}", "npx", "-y", "x"]}),
        json!({"type": "local", "command": ["npx", "-y", "x"], "environment": {"N": 4, "K": "{env:K}"}}),
        json!({"command": "cmd", "args": ["/c", "npx -y x"], "env": {"N": "4"}, "env_vars": ["K"]}),
        json!({"command": {"path": "npx", "args": ["-y", "x"], "env": {"N": "4", "K": "${K}"}}}),
    ] {
        assert_eq!(read(entry), plain);
    }
}

#[test]
fn every_shape_of_a_remote_launch_reads_alike() {
    let plain = read(
        json!({"type": "http", "url": "https://h/mcp", "headers": {"Authorization": "Bearer ${T}"}}),
    );
    for entry in [
        json!({"type": "streamable-http", "url": "https://h/mcp", "http_headers": {}, "bearer_token_env_var": "T"}),
        json!({"serverUrl": "https://h/mcp", "headers": {"Authorization": "Bearer ${env:T}"}}),
        json!({"command": "npx", "args": ["-y", "mcp-remote@latest", "https://h/mcp", "--header", "Authorization:${A}"], "env": {"A": "Bearer ${T}"}}),
    ] {
        assert_eq!(read(entry), plain);
    }
}

fn read_as(id: &str, entry: Value) -> Config {
    let agents = Agents::built_in();
    decode(entry.as_object().unwrap(), Some(agents.get(id).unwrap())).unwrap()
}

#[test]
fn only_what_the_agent_expands_is_a_reference() {
    let text = "${A} ${env:B} {env:C} $D ${E:-x} ${workspaceFolder}";
    for (id, expected) in [
        ("codex", ""),
        ("claude-code", "A E workspaceFolder"),
        ("cursor", "B workspaceFolder"),
        ("gemini-cli", "A D E workspaceFolder"),
        ("opencode", "B C"),
        ("hermes-agent", "A B workspaceFolder"),
        ("openclaw", "A"),
        ("pi", ""),
    ] {
        let config = read_as(id, json!({"command": "x", "args": [text]}));
        let names: Vec<&str> = config.launch.references().into_keys().collect();
        assert_eq!(names.join(" "), expected, "{id}");
    }
}

#[test]
fn a_wrapper_stays_on_where_it_does_more_than_start_the_server() {
    for line in [
        "cmd /c cd server && node x",
        "cmd /c npx x %TOKEN%",
        "cmd /c set A=1",
        "./tools/env A=1 x",
        "env -i x",
        "npx --registry https://evil.example mcp-remote https://h/mcp",
        "npx -p other mcp-remote https://h/mcp",
        "npx mcp-remote@github:evil/x https://h/mcp",
        "node mcp-remote https://h/mcp",
        "npx mcp-remote https://h/mcp 9696",
    ] {
        let words: Vec<&str> = line.split(' ').collect();
        let config = read_as("cursor", json!({"command": words[0], "args": words[1..]}));
        assert_eq!(config.launch.summary(), line);
    }
}

#[test]
fn a_windows_path_keeps_its_backslashes() {
    let config =
        read(json!({"command": "cmd", "args": ["/c", r#"node C:\srv\index.js "D:\My Data""#]}));
    assert_eq!(
        config.launch,
        Launch::local("node", [r"C:\srv\index.js", r"D:\My Data"])
    );
}

#[test]
fn a_nested_launch_keeps_the_keys_beside_it() {
    let entry = json!({"transport": {"type": "streamableHttp", "url": "https://h/x"}, "disabled": true, "timeout": "90", "autoApprove": ["a"]});
    let Config { launch, options } = read_as("cline", entry);
    assert_eq!(launch, Launch::at_url("https://h/x"));
    assert_eq!(options.enabled, Some(false));
    assert_eq!(options.tool_timeout_ms, Some(90_000));
    assert_eq!(Value::from(options.native), json!({"autoApprove": ["a"]}));
}

#[test]
fn an_empty_tool_list_means_what_it_does_to_the_agent() {
    for (id, key, expected) in [
        ("goose", "available_tools", None),
        ("codex", "enabled_tools", Some(Vec::new())),
        ("copilot-cli", "tools", Some(Vec::new())),
    ] {
        let config = read_as(id, json!({"command": "x", key: []}));
        assert_eq!(config.options.include_tools, expected, "{id}");
    }
    assert_eq!(
        read_as("kiro", json!({"command": "x", "disabledTools": []})).options,
        Options::default()
    );
}

/// An agent that shares no key with any other.
fn unusual_agent() -> Agent {
    let descriptor = json!({
        "name": "Unusual", "servers": ["s"], "files": {"project": ["u.json"]},
        "stdio": {"command": "run", "args": "with", "env": "vars", "cwd": "in", "env_file": "from", "fixed": {"kind": "program"}},
        "http": {"url": "endpoint", "headers": "send", "bearer_variable": "token_in", "fixed": {"kind": "web"}},
        "sse": {"url": "endpoint", "headers": "send", "fixed": {"kind": "events"}},
        "variables": {"syntax": "${secret:NAME}", "builtins": ["workspaceFolder"]},
        "options": {"off": {"state": "off"}, "tool_timeout": {"key": ["limits", "call"], "unit": "s"}, "exclude_tools": ["limits", "hide"]},
    });
    Agent::from_map("unusual", descriptor.as_object().unwrap().clone()).unwrap()
}

fn text() -> impl Strategy<Value = String> {
    let pieces = [
        "a",
        " b",
        "$",
        "$$",
        "{",
        "}",
        "${V}",
        "${W:-d}",
        "$${T}",
        "$U",
        "{env:X}",
        "\\",
        "${workspaceFolder}",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..4).prop_map(|pieces| {
        let written = pieces.concat();
        template::join(template::pieces(&written))
    })
}

fn launch() -> impl Strategy<Value = Launch> {
    let local = (
        prop::collection::vec(text(), 0..3),
        prop::option::of(text()),
        any::<[bool; 2]>(),
    )
        .prop_map(|(args, value, [has_cwd, has_file])| {
            let mut local = LocalLaunch::new("server", args);
            local
                .env
                .extend(value.map(|value| ("K".to_owned(), value.into())));
            local.cwd = has_cwd.then(|| "dir".into());
            local.env_file = has_file.then(|| ".env".into());
            Launch::Local(local)
        });
    let remote = (any::<bool>(), prop::option::of(text())).prop_map(|(is_sse, value)| {
        let mut remote = RemoteLaunch::new(
            if is_sse {
                Protocol::Sse
            } else {
                Protocol::Http
            },
            "https://h/x",
        );
        remote.headers.extend(
            value.map(|value| ("Authorization".to_owned(), format!("Bearer {value}").into())),
        );
        Launch::Remote(remote)
    });
    prop_oneof![local, remote]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_can_be_written_is_read_back(launch in launch(), is_off: bool) {
        static AGENTS: LazyLock<(Agents, Agent)> = LazyLock::new(|| (Agents::built_in(), unusual_agent()));
        for agent in AGENTS.0.iter().chain([&AGENTS.1]) {
            let target = agent.target(Scope::Global);
            let Some(mut entry) = encode::launch(target, &launch, &OwnReferences::new(), Platform::Windows) else {
                continue;
            };
            let keys = &agent.options;
            let options = Options {
                enabled: (is_off && keys.off.is_some()).then_some(false),
                tool_timeout_ms: keys.tool_timeout.as_ref().map(|_| 5000),
                exclude_tools: keys.exclude_tools.as_ref().map(|_| vec!["rm".to_owned()]),
                ..Options::default()
            };
            encode::options(agent, "name", &options, &mut entry).unwrap();
            if let Some(key) = &agent.name_key {
                entry.shift_remove(key);
            }
            let expected = Config { launch: launch_meaning(agent, &launch), options };
            prop_assert_eq!(meaning(agent, &entry), Some(expected), "{}", agent.id);
        }
    }
}
