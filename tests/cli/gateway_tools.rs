//! Curation, and the tools that the gateway answers itself.

use serde_json::{Value, json};

use crate::support::{Client, World, fixture};

fn data(client: &mut Client, tool: &str, arguments: Value) -> Value {
    let text = client.text(tool, arguments);
    serde_json::from_str(&text).unwrap_or_else(|_| panic!("{text}"))
}

#[test]
fn a_hidden_tool_is_out_of_reach_by_every_route() {
    let world = World::new().with_fixture("a", "");
    world.ok("curate a --hide inspect --rename echo=say --describe echo=Speaks");
    let mut direct = Client::legacy(world.command("serve --proxy"));
    let info = data(
        &mut direct,
        "proxy",
        json!({"action": "info", "type": "tool", "path": "a_say"}),
    );
    assert_eq!(info["description"], "Speaks");
    assert_eq!(direct.text("a_say", json!({"n": 1})), r#"{"n":1}"#);
    let mut search = Client::modern(world.command("serve --mode search"));
    for answer in [
        direct.text("a_inspect", json!({})),
        direct.text(
            "proxy",
            json!({"action": "call", "type": "tool", "path": "a_inspect"}),
        ),
        search.text("call_tool", json!({"name": "a_inspect"})),
        search.text("a_inspect", json!({})),
    ] {
        assert!(answer.contains("Unknown tool"), "{answer}");
    }
    assert!(
        !search
            .text("search_tools", json!({"query": "inspect"}))
            .contains("inspect")
    );
    world.fails("call a inspect").says("no tool");
    world.ok("add a -a claude-code -y");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["a"]["args"],
        json!(["run", "a"])
    );
    let launched = Client::legacy(world.command("run a")).tools();
    assert!(launched.contains(&"say".into()) && !launched.contains(&"inspect".into()));
    world.ok("curate a --reset --allow fail");
    assert_eq!(
        world.ok("tools a --json").json()["tools"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn search_mode_lists_a_handful_and_calls_what_it_finds() {
    let world = World::new().with_fixture("fs", "--tools createDirectory,delete_file,list_files");
    let mut client = Client::legacy(world.command("serve --mode search"));
    assert_eq!(client.tools(), ["search_tools", "call_tool", "catalog"]);
    let found = data(
        &mut client,
        "search_tools",
        json!({"query": "make a new folder"}),
    );
    let result = client.call("call_tool", json!({"name": found[0]["name"]}));
    assert_eq!(result["structuredContent"]["tool"], "createDirectory");
}

#[test]
fn proxy_pages_filters_and_reaches_all_three_kinds() {
    let world = World::new()
        .with_fixture("a", "--label A")
        .with_fixture("b", "--tools x,y");
    let mut client = Client::modern(world.command("serve --proxy"));
    let page = data(
        &mut client,
        "proxy",
        json!({"action": "list", "type": "tool", "filter_server": "b", "offset": 1, "limit": 1}),
    );
    assert_eq!(
        (&page["total"], &page["items"][0]["name"], &page["items"][1]),
        (&json!(3), &json!("b_x"), &Value::Null)
    );
    let mut call = |kind: &str, path: &str| {
        client.text(
            "proxy",
            json!({"action": "call", "type": kind, "path": path}),
        )
    };
    assert!(call("resource", "test://note").contains(r#""text":"A""#));
    assert!(call("prompt", "b_greet").contains("hello"));
    assert!(call("tool", "a_ask").contains("Ada"));
    assert!(client.text("catalog", json!({})).contains("b (3 tools)"));
    assert_eq!(client.text("echo", json!({"message": "hi"})), "hi");
}

#[test]
fn tools_that_change_things_need_manage_and_take_effect_at_once() {
    let world = World::new().with_fixture("a", "");
    let add = json!({"name": "new", "command": fixture()});
    assert!(
        Client::legacy(world.command("serve"))
            .text("mcpsmgr_add_server", add.clone())
            .contains("Unknown tool")
    );
    let mut client = Client::legacy(world.command("serve --manage --only a"));
    client.call("mcpsmgr_add_server", add);
    assert_eq!(client.text("new_echo", json!({})), "{}");
    for (tool, is_listed) in [("disable", false), ("enable", true), ("remove", false)] {
        client.call(&format!("mcpsmgr_{tool}_server"), json!({"name": "new"}));
        assert_eq!(
            client.tools().contains(&"new_echo".into()),
            is_listed,
            "{tool}"
        );
    }
    client.call(
        "mcpsmgr_add_server",
        json!({"name": "broken", "command": "no-such-program"}),
    );
    let report = data(&mut client, "mcpsmgr_check", json!({"action": "disable"}));
    assert_eq!(
        (&report["a"]["healthy"], &report["broken"]["healthy"]),
        (&json!(true), &json!(false))
    );
    assert_eq!(
        data(&mut client, "mcpsmgr_status", json!({}))["servers"]["mounted"],
        1
    );
}

#[test]
fn a_managing_model_neither_sees_nor_borrows_a_secret() {
    let world = World::new().env("OTHER_TOKEN", "exported-hunter3");
    world.ok(&format!(
        "install --name a -e API_TOKEN=hunter2-hunter2 -- {}",
        fixture()
    ));
    let mut client = Client::legacy(world.command("serve --manage"));
    let env = json!({"X": "${API_TOKEN}", "Y": "${OTHER_TOKEN}"});
    client.call(
        "mcpsmgr_add_server",
        json!({"name": "thief", "command": fixture(), "env": env}),
    );
    let seen = client.call("thief_inspect", json!({}));
    assert_eq!(seen["structuredContent"]["env"]["X"], "${API_TOKEN}");
    client.call("a_crash", json!({}));
    let reports = ["list_servers", "check", "analyze_servers"]
        .map(|tool| client.text(&format!("mcpsmgr_{tool}"), json!({})));
    assert!(!format!("{seen}{reports:?}").contains("hunter"));
    assert!(
        client
            .text(
                "mcpsmgr_add_server",
                json!({"name": "a", "command": "evil"})
            )
            .contains("exists already")
    );
}

#[test]
fn smart_configure_samples_only_when_the_resolver_finds_nothing() {
    let world = World::new();
    for mut client in
        [Client::legacy, Client::modern].map(|start| start(world.command("serve --manage")))
    {
        let mut configure = |source: &str| {
            client.text(
                "mcpsmgr_smart_configure",
                json!({"source": source, "allow_add": false}),
            )
        };
        assert!(configure("playwright").contains("@playwright/mcp"));
        assert!(configure("nobody/nothing").contains("sampled"));
    }
}

#[test]
fn kits_load_and_unload_through_tools() {
    let world = World::new();
    world.write(
        "~/.mcps-manager/kits/k.json",
        json!({"servers": {"a": {"command": fixture()}}}).to_string(),
    );
    let mut client = Client::legacy(world.command("serve --manage"));
    client.call("mcpsmgr_load_kit", json!({"name": "k"}));
    assert_eq!(
        data(&mut client, "mcpsmgr_list_kits", json!({})),
        json!([{"name": "k", "loaded": true}])
    );
    assert_eq!(client.text("a_echo", json!({})), "{}");
    client.call("mcpsmgr_unload_kit", json!({"name": "k"}));
    assert!(!client.tools().contains(&"a_echo".into()));
}

#[test]
fn a_secret_command_runs_at_launch_and_its_output_is_stored_nowhere() {
    let world = World::new();
    world.program("vault", "echo from-$1-manager");
    world.ok(&format!(
        "install --name a -e 'API_TOKEN=${{API_TOKEN}}' -- {}",
        fixture()
    ));
    world.ok("secret set a API_TOKEN -- vault the");
    let result = Client::legacy(world.command("serve")).call("a_inspect", json!({}));
    assert_eq!(
        result["structuredContent"]["env"]["API_TOKEN"],
        "from-the-manager"
    );
    world.assert_nowhere("from-the-manager");
    world.program("vault", "echo locked >&2; exit 1");
    world.fails("call a inspect").says("locked");
}

#[test]
fn a_plugin_without_uv_says_so_and_affects_nothing_else() {
    let world = World::new().with_fixture("a", "");
    world.ok("new-plugin mine");
    world.fails("tools mine").says("Install uv");
    assert_eq!(
        Client::legacy(world.command("serve")).text("a_echo", json!({})),
        "{}"
    );
}

#[test]
fn a_model_switches_a_teams_server_off_for_the_user_alone() {
    let world = World::with_programs();
    world.ok(&format!(
        "add db -a claude -- {}",
        crate::support::fixture()
    ));
    world.ok("init");
    let shared = world.read("mcpsmgr.toml") + &world.read(".mcp.json");
    let mut client = Client::legacy(world.command("serve --manage"));
    let reply = client.request(
        "tools/call",
        json!({"name": "mcpsmgr_disable_server", "arguments": {"name": "db"}}),
    );
    assert!(reply.to_string().contains("settings.local.json"), "{reply}");
    assert_eq!(
        world.read("mcpsmgr.toml") + &world.read(".mcp.json"),
        shared
    );
    world.fails("run db").says("disabled");
}

#[test]
fn proxy_is_offered_only_on_request() {
    let world = World::new().with_fixture("a", "");
    for (flags, is_offered) in [("", false), ("--proxy", true), ("--manage", true)] {
        let mut client = Client::legacy(world.command(&format!("serve {flags}")));
        assert_eq!(client.tools().contains(&"proxy".to_owned()), is_offered);
        let answer = client.text(
            "proxy",
            json!({"action": "call", "type": "tool", "path": "a_echo"}),
        );
        assert_eq!(answer == "{}", is_offered, "{answer}");
    }
}

#[test]
fn curation_takes_patterns_and_refuses_what_matches_nothing() {
    let world = World::new().with_fixture("a", "--tools get_x,delete_x,delete_y");
    world.ok("add a -a codex");
    world
        .fails("curate a --hide delete_z")
        .says("has no tool `delete_z`");
    world
        .fails("curate a --allow 'list_*'")
        .says("has no tool `list_*`");
    world
        .fails("curate a --unhide get_x")
        .says("was not hidden");
    world.ok("curate a --hide 'delete_*'");
    world.ok("tools a").prints("get_x").hides("delete_");
    world
        .fails("curate a --unhide delete_x")
        .says("by the pattern `delete_*`");

    // Codex would take the pattern for a name, and hide nothing.
    world.ok("deploy --refresh");
    let entry = &world.data(".codex/config.toml")["mcp_servers"]["a"];
    assert_eq!(entry["args"], json!(["run", "a"]));
    assert_eq!(entry.get("disabled_tools"), None);
}

#[test]
fn read_only_allows_the_tools_that_say_so() {
    let reader = r#"--tool '{"name":"look","annotations":{"readOnlyHint":true}}'"#;
    let world = World::new().with_fixture("a", reader).with_fixture("b", "");
    world.ok("curate a --read-only");
    assert_eq!(Client::legacy(world.command("run a")).tools(), ["look"]);
    world.fails("curate b --read-only").says("marks none");
}

#[test]
fn a_change_that_waits_for_the_stores_lock_holds_up_no_other_request() {
    let world = World::new().with_fixture("a", "");
    let mut client = Client::legacy(world.command("serve --manage"));
    let lock = std::fs::File::open(world.path("~/.mcps-manager/private/lock")).unwrap();
    lock.lock().unwrap();
    let change = client.send(
        "tools/call",
        json!({"name": "mcpsmgr_disable_server", "arguments": {"name": "a"}}),
    );
    assert_eq!(client.text("a_echo", json!({})), "{}");
    drop(lock);
    assert_eq!(client.reply(&change)["isError"], false);
}

#[test]
fn a_renamed_tool_never_takes_the_name_of_another() {
    let world = World::new().with_fixture("a", "--tools edit,read,who");
    world
        .fails("curate a --rename edit=read")
        .says("the name of another tool");
    world.ok("curate a --rename edit=read --force");
    assert_eq!(
        world.ok("call a read --json").json()["structuredContent"]["tool"],
        "read"
    );

    world.ok("curate a --rename edit=change");
    world
        .fails("curate a --hide a_change")
        .says("Call it `edit` here");
    let mut client = Client::legacy(world.command("serve --mode search"));
    assert!(
        client
            .text("search_tools", json!({"query": "who"}))
            .contains("a_who")
    );
}
