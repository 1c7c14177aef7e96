//! An imported entry keeps its meaning: in its own file, in a clone, and in other agents.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::support::World;

fn write_entries(world: &World, file: &str, section: &str, entries: Value) {
    world.write(file, format!("{:#}\n", json!({section: entries})));
}

#[test]
fn another_spelling_is_no_reason_to_rewrite_an_entry() {
    let world = World::with_programs();
    write_entries(
        &world,
        ".vscode/mcp.json",
        "servers",
        json!({"a": {"command": "show"}}),
    );
    write_entries(
        &world,
        ".gemini/settings.json",
        "mcpServers",
        json!({"b": {"httpUrl": "https://b/mcp", "timeout": "90000"}}),
    );
    write_entries(
        &world,
        ".cursor/mcp.json",
        "mcpServers",
        json!({
            "c": {"type": "sse", "url": "https://c/events"},
            "d": {"command": "cmd", "args": ["/c", "npx", "-y", "d"]},
            "e": {"command": "env", "args": ["LEVEL=1", "show"]},
        }),
    );
    world.write(".codex/config.toml", "[mcp_servers.f]\ncommand = 'npx'\nargs = ['mcp-remote', 'https://f/sse']\ntool_timeout_sec = 90.0\nstartup_timeout_ms = 1500\n");
    world
        .import_untouched()
        .says("it starts `cmd`, which only Windows has");
    let before = world.files();
    world.ok("deploy a -a vscode");
    world.ok("deploy c e -a cursor");
    world.ok("deploy f -a codex");
    assert_eq!(world.files(), before);

    let rebuilt = world.rebuilt_elsewhere(&[
        ".vscode/mcp.json",
        ".gemini/settings.json",
        ".cursor/mcp.json",
        ".codex/config.toml",
    ]);
    assert_eq!(
        rebuilt.data(".gemini/settings.json")["mcpServers"]["b"],
        json!({"type": "http", "url": "https://b/mcp", "timeout": 90000})
    );
    assert_eq!(
        rebuilt.data(".codex/config.toml")["mcp_servers"]["f"]["startup_timeout_sec"],
        2
    );

    // The clone has no record, and only the lock tells it that nobody has edited the entry.
    let clone = world.enter("clone").as_user("third");
    clone.replace("mcpsmgr.toml", "https://b/mcp", "https://b/v2");
    clone.ok("sync -y");
    assert_eq!(
        clone.data(".gemini/settings.json")["mcpServers"]["b"],
        json!({"type": "http", "url": "https://b/v2", "timeout": 90000})
    );
}

#[test]
fn an_entry_that_does_not_work_is_named_and_is_rewritten_only_on_request() {
    let world = World::with_programs();
    write_entries(
        &world,
        ".mcp.json",
        "mcpServers",
        json!({"docs": {"url": "https://h/mcp"}}),
    );
    world.import_untouched().says("it has no `type`, without which Claude Code skips it; `mcpsmgr deploy docs -a claude-code` rewrites it");
    world
        .fails("doctor --offline")
        .prints("mcpsmgr deploy docs -a claude-code");
    world.ok("deploy docs -a claude-code");
    assert_eq!(
        world.claude_entry("docs"),
        json!({"type": "http", "url": "https://h/mcp"})
    );
}

#[test]
fn an_agents_own_keys_come_back_to_it_and_are_named_for_the_others() {
    let world = World::with_programs();
    let entries = json!({
        "docs": {"type": "http", "url": "https://d/mcp", "headersHelper": "./headers.sh"},
        "tracker": {"type": "http", "url": "https://t/mcp", "oauth": {"clientId": "team", "callbackPort": 8123, "authServerMetadataUrl": "https://t/meta"}},
    });
    write_entries(&world, ".mcp.json", "mcpServers", entries.clone());
    world.import_untouched();
    assert_eq!(
        world.rebuilt_elsewhere(&[".mcp.json"]).data(".mcp.json")["mcpServers"],
        entries
    );
    assert_eq!(
        world.stored("tracker")["default"]["oauth"],
        json!({"client_id": "team", "redirect_uri": "http://localhost:8123/callback"})
    );
    world
        .ok("deploy docs tracker -a cursor")
        .says("Cursor gets `docs` without `headersHelper`, which only Claude Code has")
        .says("without `oauth.authServerMetadataUrl`");
    assert_eq!(
        world.data(".cursor/mcp.json")["mcpServers"]["tracker"]["args"],
        json!(["run", "tracker"])
    );
}

#[test]
fn a_secret_stays_where_moving_it_would_break_the_entry_and_is_named() {
    let world = World::with_programs();
    write_entries(
        &world,
        ".mcp.json",
        "mcpServers",
        json!({
            "docs": {"type": "http", "url": "https://d/mcp", "headersHelper": "./h.sh", "headers": {"X-Api-Key": "hunter2"}},
            "odd": {"command": "show", "vendor": {"api_token": "hunter3"}},
        }),
    );
    write_entries(
        &world,
        ".zed/settings.json",
        "context_servers",
        json!({"extension": {"settings": {"access_token": "hunter4"}}}),
    );
    let before = world.files();
    world
        .ok("import -y")
        .says("the launcher could not apply its `headersHelper`")
        .says("under `vendor.api_token`")
        .says("under `settings.access_token`")
        .hides("hunter");
    world.ok("status --check");
    assert_eq!(world.files(), before);
    assert!(
        !world
            .read("~/.mcps-manager/servers/odd.json")
            .contains("hunter3")
    );
}

#[test]
fn a_key_that_the_agent_changes_itself_is_no_drift() {
    let world = World::with_programs();
    let file = ".kiro/settings/mcp.json";
    write_entries(
        &world,
        file,
        "mcpServers",
        json!({"db": {"command": "show", "disabled": false, "autoApprove": ["read"]}}),
    );
    world.import_untouched();
    world.replace(file, "\"read\"", "\"read\", \"list\"");
    world.ok("status --check");
    world.ok("edit db -- new");
    world.ok("deploy --refresh");
    assert_eq!(
        world.data(file)["mcpServers"]["db"],
        json!({"command": "show", "args": ["new"], "disabled": false, "autoApprove": ["read", "list"]})
    );
}

const WITH_INPUTS: &str = r#"{
  "inputs": [
    // Asked once.
    {"id": "key", "type": "promptString", "password": true},
    {"id": "path", "type": "pickString", "options": ["a", "b"], "default": "a"}
  ],
  "servers": {"db": {"type": "stdio", "command": "show", "args": ["${input:path}"], "env": {"API_TOKEN": "${input:key}"}}}
}
"#;

#[test]
fn a_prompt_stays_with_vs_code_and_is_a_value_elsewhere() {
    let world = World::with_programs();
    world.write(".vscode/mcp.json", WITH_INPUTS);
    world.import_untouched();
    let rebuilt = world
        .rebuilt_elsewhere(&[".vscode/mcp.json"])
        .data(".vscode/mcp.json");
    let original = world.data(".vscode/mcp.json");
    assert_eq!(rebuilt["servers"], original["servers"]);
    assert_eq!(
        rebuilt["inputs"],
        json!([original["inputs"][1], original["inputs"][0]])
    );

    world
        .ok("deploy db -a claude-code")
        .says("Claude Code cannot answer `${input:key}`");
    assert_eq!(
        world.claude_entry("db"),
        json!({"command": "show", "args": ["${DB_PATH:-a}"], "env": {"API_TOKEN": "${API_TOKEN}"}})
    );
    world.ok("add db -a claude-code --var API_TOKEN=word --var DB_PATH=b");
    assert_eq!(world.received("db"), "args=b token=word level=");
    assert_eq!(world.read(".vscode/mcp.json"), WITH_INPUTS);
    world.assert_nowhere("=word");
    world.assert_settled();
}

#[test]
fn prompts_come_and_go_with_their_entry_and_reach_the_launcher() {
    let world = World::with_programs();
    world.write(
        ".vscode/mcp.json",
        WITH_INPUTS.replace(r#""env": {"#, r#""env": {"DB_PASSWORD": "hunter2", "#),
    );
    world.ok("import -y");
    world.assert_nowhere("hunter2");
    let entry = &world.data(".vscode/mcp.json")["servers"]["db"];
    assert_eq!(
        entry["env"],
        json!({"API_TOKEN": "${input:key}", "DB_PATH": "${input:path}"})
    );

    let second = world.enter("second");
    let own =
        "{\n  \"inputs\": [\n    // Mine.\n    {\"id\": \"other\"}\n  ],\n  \"servers\": {}\n}\n";
    second.write(".vscode/mcp.json", own);
    second.ok("deploy db -a vscode");
    assert_eq!(
        second.data(".vscode/mcp.json")["inputs"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    second.ok("remove db -y");
    assert_eq!(second.read(".vscode/mcp.json"), own);
}

#[test]
fn what_an_agent_does_not_expand_stays_text() {
    let world = World::with_programs();
    world.write(
        ".codex/config.toml",
        "[mcp_servers.db]\ncommand = '/bin/sh'\nargs = ['-c', 'X=1; exec show ${X}']\n",
    );
    write_entries(
        &world,
        ".cursor/mcp.json",
        "mcpServers",
        json!({"odd": {"command": "show", "args": ["${HOME}"]}}),
    );
    world
        .import_untouched()
        .says("has `${HOME}`, which Cursor does not expand");
    world.ok("deploy db odd -a claude-code");
    assert_eq!(world.received("db"), "args=1 token= level=");
    assert_eq!(world.received("odd"), "args=${HOME} token= level=");
}

#[test]
fn an_entry_that_reads_the_environment_does_not_get_anothers_secret() {
    let world = World::with_programs();
    let with_token = |token: &str| json!({"db": {"command": "show", "env": {"API_TOKEN": token}}});
    write_entries(
        &world,
        ".mcp.json",
        "mcpServers",
        with_token("${API_TOKEN}"),
    );
    write_entries(
        &world,
        ".cursor/mcp.json",
        "mcpServers",
        with_token("hunter2"),
    );
    let claudes = world.read(".mcp.json");
    world.ok("import -y");
    world.assert_settled();
    assert_eq!(world.read(".mcp.json"), claudes);
    world
        .start_entry(&world.data(".cursor/mcp.json")["mcpServers"]["db"])
        .prints("token=hunter2");

    world.ok("install --name api -e API_TOKEN=hunter3 -- show");
    let second = world.enter("second");
    second.write(".mcp.json", claudes.replace("db", "api"));
    second.import_untouched();
    second.rebuilt_elsewhere(&[".mcp.json"]);
}

#[test]
fn a_password_that_everybody_knows_moves_no_file_and_excuses_no_other() {
    let world = World::with_programs();
    write_entries(
        &world,
        ".mcp.json",
        "mcpServers",
        json!({"db": {"command": "show", "args": ["postgres://postgres:postgres@localhost/x"], "env": {"DB_PASSWORD": "postgres"}}}),
    );
    world
        .import_untouched()
        .says("a password that everybody knows");
    world.rebuilt_elsewhere(&[".mcp.json"]);
    world.ok("edit db -e DB_PASSWORD=hunter2");
    world.assert_nowhere("hunter2");
}

#[test]
fn a_path_that_the_project_already_had_only_warns_in_a_clone() {
    let world = World::with_programs();
    write_entries(
        &world,
        ".mcp.json",
        "mcpServers",
        json!({"db": {"command": "show", "args": ["/Users/ann/db"]}}),
    );
    world.import_untouched();
    world
        .rebuilt_elsewhere(&[".mcp.json"])
        .ok("sync --check")
        .says("a path of one machine");
    world.ok("edit db -- /Users/ann/db /Users/bob/db");
    world.fails("sync --check").says("/Users/bob/db");
}

#[test]
fn a_server_that_was_meant_to_be_off_reaches_no_agent_live() {
    let world = World::with_programs();
    write_entries(
        &world,
        "opencode.json",
        "mcp",
        json!({"a": {"type": "local", "command": ["show"], "disabled": true}}),
    );
    write_entries(
        &world,
        ".cursor/mcp.json",
        "mcpServers",
        json!({"b": {"command": "show", "disabled": true}}),
    );
    world.write(
        ".gemini/settings.json",
        r#"{"mcp": {"excluded": ["c"]}, "mcpServers": {"c": {"command": "show"}}}"#,
    );
    world.import_untouched().says("`mcp.excluded`");
    world.ok("deploy a b c -a claude-code");
    assert!(!world.path(".mcp.json").exists());
    world.ok("enable a b");
    world.ok("deploy --refresh");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]
            .as_object()
            .unwrap()
            .len(),
        2
    );
    assert!(
        !world.read("opencode.json").contains("disabled")
            && !world.read(".cursor/mcp.json").contains("disabled")
    );
}

#[test]
fn geminis_allow_list_is_named_by_add_and_by_doctor() {
    let world = World::with_programs();
    world.write(
        "~/.gemini/settings.json",
        r#"{"mcp": {"allowed": ["first"]}}"#,
    );
    world
        .ok("add db -a gemini -- show")
        .says("`mcp.allowed` in `~/.gemini/settings.json` does not name it");
    world
        .fails("doctor --offline")
        .prints("Add `db` to that list");
    world.ok("add first -a gemini -- show").hides("mcp.allowed");
}

#[test]
fn gooses_own_parts_are_no_servers_and_its_keyring_still_supplies_values() {
    let world = World::with_programs();
    let file = "~/.config/goose/config.yaml";
    world.write(file, "extensions:\n  memory: {name: memory, type: builtin, enabled: true}\n  db: {name: My DB, type: stdio, enabled: true, cmd: show, args: [], env_keys: [API_TOKEN], available_tools: [], bundled: null}\n");
    world.ok("install --name memory -- other");
    world.import_untouched();
    world.ok("status").hides("memory");
    world
        .fails("add memory -a goose -y")
        .says("uses that name for something else");
    world.ok("deploy db -a claude-code").hides("without");
    assert_eq!(
        world.claude_entry("db"),
        json!({"command": "show", "args": [], "env": {"API_TOKEN": "${API_TOKEN}"}})
    );
}

#[test]
fn a_yaml_word_stays_a_word_unless_it_is_a_switch() {
    let world = World::with_programs();
    world.write(
        "~/.hermes/config.yaml",
        "mcp_servers:\n  db:\n    command: show\n    args: [--confirm, n, on]\n    enabled: no\n",
    );
    world.import_untouched();
    assert_eq!(
        world.stored("db")["default"]["args"],
        json!(["--confirm", "n", "on"])
    );
    assert_eq!(world.stored("db")["default"]["enabled"], false);
}

#[test]
fn servers_under_a_key_that_the_agent_ignores_are_stored_and_named() {
    let world = World::with_programs();
    write_entries(
        &world,
        ".vscode/mcp.json",
        "mcpServers",
        json!({"a": {"command": "show"}}),
    );
    world.write(".mcp.json", r#"{"b": {"command": "other"}}"#);
    world
        .run("doctor --offline")
        .prints("VS Code ignores the servers under `mcpServers`");
    let before = world.files();
    world
        .ok("import -y")
        .says("it reads those under `servers`")
        .says("at the top level of `.mcp.json`");
    assert_eq!(world.files(), before);
    world.ok("deploy a b -a vscode");
    assert_eq!(
        world.data(".vscode/mcp.json")["servers"]
            .as_object()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_partial_codex_entry_is_left_alone_and_is_named_when_its_base_goes() {
    let world = World::with_programs();
    let partial = "[mcp_servers.db.env]\nLEVEL = '2'\n";
    world.write(".codex/config.toml", partial);
    world.write(
        "~/.codex/config.toml",
        "[mcp_servers.db]\ncommand = 'show'\n",
    );
    world
        .ok("import -y")
        .says("has no command or URL of its own");
    world.ok("deploy --refresh");
    assert_eq!(world.read(".codex/config.toml"), partial);
    world
        .ok("remove db -a codex --global")
        .says("`.codex/config.toml` has a `db` that only added to the machine-wide one");
}

#[test]
fn a_users_own_agent_is_read_by_its_descriptor() {
    let world = World::with_programs();
    world.write("~/.mcps-manager/agents/mine.toml", "name = 'Mine'\nservers = ['s']\nfiles.project = ['mine.json']\nhttp.url = 'endpoint'\nvariables.syntax = '%NAME%'\n");
    write_entries(
        &world,
        "mine.json",
        "s",
        json!({"wiki": {"endpoint": "https://w/%SPACE%"}}),
    );
    world.import_untouched();
    assert_eq!(world.stored("wiki")["default"]["url"], "https://w/${SPACE}");
}

#[test]
fn a_file_that_cannot_be_read_fails_the_import_and_hides_no_other() {
    let world = World::with_programs();
    world.write(".mcp.json", "{");
    world.write(".magg/config.json", "{");
    write_entries(
        &world,
        ".cursor/mcp.json",
        "mcpServers",
        json!({"db": {"command": "show"}}),
    );
    world
        .fails("import -y")
        .says("`.mcp.json` does not parse")
        .says(".magg/config.json");
    world.ok("status -a cursor --check").prints("in sync");
}

#[test]
fn an_edit_of_a_launcher_entry_can_be_kept() {
    let world = World::with_programs();
    world.ok("add db -a claude-code,codex -e API_TOKEN=secret -- show");
    world.replace(
        ".mcp.json",
        r#""command""#,
        r#""timeout": 5000, "env": {"LEVEL": "2"}, "command""#,
    );
    world.ok("import db -y");
    world.assert_settled();
    assert_eq!(world.received("db"), "args= token=secret level=2");
    assert_eq!(world.stored("db")["overrides"], json!({}));
    world.ok("info db").prints("toolTimeoutMs");
}

#[test]
fn an_entry_that_runs_another_program_is_never_the_listed_one() {
    let world = World::with_programs();
    world.ok("add db -a claude-code -- npx db");
    world.ok("add web -a claude-code --url https://h/mcp");
    world.ok("init");
    let listed = world.data(".mcp.json")["mcpServers"].clone();
    for (name, entry) in [
        (
            "db",
            json!({"command": "other", "transport": {"command": "npx", "args": ["db"]}}),
        ),
        (
            "db",
            json!({"command": "${PWD}/tools/env", "args": ["npx", "db"]}),
        ),
        (
            "db",
            json!({"command": "/tmp/cmd", "args": ["/c", "npx", "db"]}),
        ),
        (
            "web",
            json!({"command": "npx", "args": ["mcp-remote@local.tgz", "https://h/mcp"]}),
        ),
    ] {
        let mut entries = listed.clone();
        entries[name] = entry;
        write_entries(&world, ".mcp.json", "mcpServers", entries);
        world.fails("sync --check");
        world.as_user("teammate").fails("sync --check");
    }
}

#[test]
fn a_command_line_in_one_string_is_mended_for_an_agent_that_cannot_start_it() {
    let world = World::with_programs();
    for file in [".mcp.json", ".cursor/mcp.json"] {
        write_entries(
            &world,
            file,
            "mcpServers",
            json!({"db": {"command": "show one"}}),
        );
    }
    let cursors = world.read(".cursor/mcp.json");
    world
        .import_untouched()
        .says("Claude Code takes that for one program");
    world.ok("deploy db -a claude-code,cursor");
    assert_eq!(world.received("db"), "args=one token= level=");
    assert_eq!(world.read(".cursor/mcp.json"), cursors);
}

#[test]
fn a_secret_in_a_prompt_or_an_own_reference_reaches_no_definition_and_fails_the_check() {
    let token = "ghp_aaQ7x2Lm9Zr4bbT5k8Wn3Yc6ddR1s0Vp";
    let world = World::with_programs();
    write_entries(
        &world,
        ".pi/mcp.json",
        "mcpServers",
        json!({"pi": {"command": "show", "env": {"KEY": format!("!echo {token}")}}}),
    );
    world.write(
        ".vscode/mcp.json",
        WITH_INPUTS.replace(r#"["a", "b"]"#, &format!(r#"["a", "{token}"]"#)),
    );
    world
        .ok("import -y")
        .says("inside a reference that only Pi can answer")
        .says("`inputs.path.options`")
        .hides(token);
    world.ok("init");
    assert!(
        !world.read("mcpsmgr.toml").contains(token)
            && !world
                .read("~/.mcps-manager/servers/db.json")
                .contains(token)
    );
    world
        .fails("sync --check")
        .says("`inputs.path.options`")
        .hides(token);
}

#[test]
fn a_prompts_default_is_reviewed_and_a_missing_declaration_comes_back() {
    let world = World::with_programs();
    world.write(".vscode/mcp.json", WITH_INPUTS);
    world.import_untouched().says(r#""default":"a""#);
    world.replace(
        ".vscode/mcp.json",
        r#"{"id": "key", "type": "promptString", "password": true},"#,
        "",
    );
    world.fails("status --check").prints("outdated");
    world.ok("deploy --refresh");
    assert_eq!(world.data(".vscode/mcp.json")["inputs"][1]["id"], "key");
}

#[test]
fn oauth_settings_that_the_launcher_lacks_keep_an_entry_as_it_is() {
    let world = World::with_programs();
    let oauth = json!({"clientId": "i", "clientSecret": "hunter2", "tokenUrl": "https://t/token"});
    write_entries(
        &world,
        ".gemini/settings.json",
        "mcpServers",
        json!({"db": {"httpUrl": "https://h/mcp", "oauth": oauth}}),
    );
    world
        .import_untouched()
        .says("the launcher could not apply its `oauth.tokenUrl`");
}

#[test]
fn the_gateway_leaves_what_the_agent_has_switched_off_or_authorises_itself() {
    let world = World::with_programs();
    let servers = json!({"off": {"command": "show"}, "on": {"command": "show"}, "cloud": {"httpUrl": "https://h/mcp", "authProviderType": "google_credentials"}});
    world.write(
        ".gemini/settings.json",
        json!({"mcp": {"excluded": ["off"]}, "mcpServers": servers}).to_string(),
    );
    world.import_untouched();
    world.ok("status").says("`mcp.excluded`");
    world.ok("deploy --gateway -a gemini -y");
    assert!(
        world
            .read(".gemini/settings.json")
            .contains(r#""--only=on""#)
    );
}

/// Keys that a hand-written entry may have, whether or not its agent reads them.
fn optional_keys() -> Vec<(&'static str, Value)> {
    vec![
        ("cwd", json!("${workspaceFolder}/a")),
        ("envFile", json!("./.env")),
        (
            "env",
            json!({"A": "${A}", "B": "${env:B}", "N": 4, "NODE_OPTIONS": "-x"}),
        ),
        (
            "headers",
            json!({"Authorization": "Bearer ${input:t}", "X": "{env:X}$Y"}),
        ),
        ("timeout", json!(1.5)),
        ("disabled", json!(true)),
        ("enabled", json!(false)),
        ("autoApprove", json!([])),
        ("oauth", json!({"clientId": "c", "scope": "a b"})),
        ("includeTools", json!([])),
        ("note", json!({"a": null, "b": [1, "x"]})),
    ]
}

fn any_entry() -> impl Strategy<Value = Value> {
    let launches = vec![
        json!({"command": "show"}),
        json!({"type": "stdio", "command": "show one", "args": ["${A:-x}", "{file:k}", "$B"]}),
        json!({"type": "local", "command": ["cmd", "/c", "show", "${input:p}"]}),
        json!({"command": "npx", "args": ["-y", "mcp-remote", "https://h/sse", "--header", "A:${H}"]}),
        json!({"url": "https://h/sse"}),
        json!({"type": "sse", "url": "https://h/x"}),
        json!({"type": "remote", "httpUrl": "https://h/${P}"}),
    ];
    (
        prop::sample::select(launches),
        prop::sample::subsequence(optional_keys(), 0..4),
    )
        .prop_map(|(mut entry, keys)| {
            for (key, value) in keys {
                entry[key] = value;
            }
            entry
        })
}

const FILES: [(&str, &str); 7] = [
    (".mcp.json", "mcpServers"),
    (".cursor/mcp.json", "mcpServers"),
    (".vscode/mcp.json", "servers"),
    (".gemini/settings.json", "mcpServers"),
    ("opencode.json", "mcp"),
    (".kiro/settings/mcp.json", "mcpServers"),
    (".qwen/settings.json", "mcpServers"),
];

fn cases() -> u32 {
    std::env::var("PROPTEST_CASES").map_or(12, |cases| cases.parse().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: cases(), max_shrink_iters: 200, rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_mess_is_in_sync_after_an_import_and_in_a_clone(
        entries in prop::collection::vec((0..FILES.len(), prop::sample::select(vec!["db", "DB", "acme/db", "x.y/db", "api"]), any_entry()), 1..14)
    ) {
        let world = World::with_programs();
        let mut files = Vec::new();
        for (index, (file, section)) in FILES.into_iter().enumerate() {
            let own = entries.iter().filter(|(owner, ..)| *owner == index);
            let map: serde_json::Map<String, Value> = own.map(|(_, key, entry)| (key.to_string(), entry.clone())).collect();
            if !map.is_empty() {
                write_entries(&world, file, section, map.into());
                files.push(file);
            }
        }
        world.import_untouched();
        let rebuilt = world.rebuilt_elsewhere(&files);
        for (file, section) in FILES.into_iter().filter(|(file, _)| files.contains(file)) {
            let keys = |world: &World| std::collections::BTreeSet::from_iter(world.data(file)[section].as_object().unwrap().keys().cloned());
            prop_assert_eq!(keys(&rebuilt), keys(&world));
for (key, entry) in world.data(file)[section].as_object().unwrap() {
    prop_assert_eq!(&rebuilt.data(file)[section][key]["autoApprove"], &entry["autoApprove"]);
}
        }
    }
}
