use serde_json::json;

use crate::support::{BINARY, Client, World, eventually, fixture, is_alive};

#[test]
fn a_warm_start_spawns_nothing_until_a_call_and_then_checks_the_cache() {
    let world = World::new().with_fixture("a", "").with_fixture("b", "");
    let mut first = Client::legacy(world.command("serve"));
    first.call("a_grow", json!({}));
    first.hear("tools/list_changed");
    let cold = first.tools();
    drop(first);

    let mut client = Client::legacy(world.command("serve"));
    assert_eq!((client.tools(), world.starts("a").len()), (cold, 1));
    client.call("a_echo", json!({}));
    client.hear("tools/list_changed");
    assert!(!client.tools().contains(&"a_grown".to_owned()));
    assert_eq!((world.starts("a").len(), world.starts("b").len()), (2, 1));

    world.write("~/.mcps-manager/config.toml", "[serve]\ncache_seconds = 0");
    let mut client = Client::legacy(world.command("serve"));
    assert!(client.tools().contains(&"b_echo".to_owned()));
    eventually(|| world.starts("b").len() == 2);
}

#[test]
fn each_way_of_misbehaving_affects_that_upstream_alone() {
    let world = World::new()
        .with_fixture("late", "--wait-for go")
        .with_fixture("junk", "--junk")
        .with_fixture("fragile", "--fragile")
        .with_fixture("deaf", "--deaf");
    world.ok("install --name missing -- no-such-command");
    world.ok("install --name unset -e 'K=${UNSET}' -- x");
    let mut client = Client::legacy(world.command("serve --wait 4"));
    let tools = client.tools();
    assert!(tools.contains(&"junk_echo".to_owned()) && !tools.contains(&"late_echo".to_owned()));
    for server in ["junk", "fragile", "deaf"] {
        assert_eq!(client.text(&format!("{server}_echo"), json!({})), "{}");
    }
    assert!(
        client
            .text("missing_x", json!({}))
            .contains("`no-such-command` was not found")
    );
    assert!(
        client
            .text("unset_x", json!({}))
            .contains("secret set unset UNSET")
    );
    client.heard.clear();
    world.write("go", "");
    client.hear("tools/list_changed");
    assert!(client.tools().contains(&"late_echo".to_owned()));
    assert!(
        world
            .read("~/.mcps-manager/private/logs/junk.log")
            .contains("not JSON")
    );
}

#[test]
fn a_crash_fails_the_calls_in_flight_with_masked_stderr_and_the_next_call_restarts() {
    let world = World::new()
        .with_fixture("s", "")
        .with_fixture("other", "")
        .env("STRAY_TOKEN", "stray");
    world.pipe("secret set s API_TOKEN", "hunter2").exits(0);
    let mut client = Client::legacy(world.command("serve"));
    let env = client.call("other_inspect", json!({}))["structuredContent"]["env"].to_string();
    assert!(
        env.contains("HOME") && !env.contains("hunter2") && !env.contains("stray"),
        "{env}"
    );

    let sleeper = client.send(
        "tools/call",
        json!({"name": "s_sleep", "arguments": {"ms": 600_000}}),
    );
    client.hear("message");
    for error in [client.call("s_crash", json!({})), client.reply(&sleeper)] {
        assert_eq!(
            error["error"]["message"],
            "`s` stopped: it exited (exit status: 3)\n  dying with ********"
        );
    }
    assert_eq!(world.starts("s").len(), 1);
    assert_eq!(
        (
            client.text("s_echo", json!({})).as_str(),
            world.starts("s").len()
        ),
        ("{}", 2)
    );
    assert!(
        !world
            .read("~/.mcps-manager/private/logs/s.log")
            .contains("hunter2")
    );
    eventually(|| client.text("s_crash", json!({})).contains("keeps failing"));
}

#[test]
#[cfg(target_os = "linux")]
fn no_process_outlives_the_gateway_even_when_it_is_killed() {
    let world = World::new();
    let stubborn = "trap '' TERM; echo $$ >> s.starts; /bin/sleep 600";
    world.program(
        "server",
        &format!(
            "/bin/sh -c {0} &\n/usr/bin/setsid /bin/sh -c {0} &\n{1}\n{stubborn}",
            shlex::try_quote(stubborn).unwrap(),
            fixture()
        ),
    );
    world.ok("install --name s -- server");
    let mut client = Client::legacy(world.command("serve"));
    client.call("s_echo", json!({}));
    eventually(|| world.starts("s").len() == 2);
    assert!(world.starts("s").iter().all(|pid| is_alive(pid)));
    client.process.0.kill().unwrap();
    eventually(|| world.starts("s").iter().all(|pid| !is_alive(pid)));
}

#[test]
fn a_reload_restarts_only_what_changed_and_lets_calls_finish() {
    let world = World::new()
        .with_fixture("a", "--label old")
        .with_fixture("b", "")
        .with_fixture("gone", "");
    let mut client = Client::legacy(world.command("serve"));
    client.call("b_echo", json!({}));
    client.call("gone_echo", json!({}));
    let slow = client.send(
        "tools/call",
        json!({"name": "a_sleep", "arguments": {"ms": 2000}}),
    );
    client.hear("message");
    world.write("~/.mcps-manager/servers/b.json", "{ broken");
    world.ok("disable gone");
    let world = world.with_fixture("a", "--label new");
    eventually(|| client.text("a_sleep", json!({})) == "new");
    assert_eq!(client.reply(&slow)["content"][0]["text"], "old");
    assert_eq!(
        (
            client.text("b_echo", json!({})).as_str(),
            world.starts("b").len()
        ),
        ("{}", 1)
    );
    assert!(client.text("gone_echo", json!({})).contains("Unknown tool"));
    eventually(|| !is_alive(&world.starts("a")[0]) && !is_alive(&world.starts("gone")[0]));
}

#[test]
fn an_idle_upstream_is_stopped_when_asked_and_comes_back() {
    let world = World::new().with_fixture("s", "");
    let mut client = Client::legacy(world.command("serve --idle-timeout 1"));
    client.call("s_echo", json!({}));
    eventually(|| !is_alive(&world.starts("s")[0]));
    assert_eq!(client.text("s_echo", json!({})), "{}");
}

#[test]
fn an_entry_that_points_back_is_never_mounted() {
    let world = World::new().with_fixture("s", "--tools one");
    world.ok(&format!("install --name direct -- {BINARY} serve"));
    world.program("wrapper", &format!("exec {BINARY} serve"));
    world.ok("install --name wrapped -- wrapper");
    let mut client = Client::legacy(world.command("serve"));
    assert!(
        client
            .tools()
            .iter()
            .all(|name| !name.contains("direct") && !name.contains("wrapped"))
    );
    assert!(
        client
            .text("wrapped_s_one", json!({}))
            .contains("not mounted inside itself")
    );
}

#[test]
fn deploy_gateway_swaps_the_direct_entries_for_one_and_undo_swaps_them_back() {
    let world = World::with_server("docs");
    world.write(
        ".codex/config.toml",
        "[mcp_servers.mine]\ncommand = \"x\"\n",
    );
    world.ok("add docs -a codex");
    let before = world.snapshot();
    world
        .ok("deploy --gateway -y")
        .prints("- docs <- Codex")
        .says("`mine` is not served");
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"],
        json!({"mine": {"command": "x"}, "mcpsmgr": {"command": BINARY, "args": ["serve", "--only=docs", "--wait=100"], "startup_timeout_sec": 120}})
    );
    world.ok("undo");
    assert_eq!(world.snapshot(), before);

    world.ok("deploy --gateway -y");
    world.ok("add --name db -a codex -e 'DB_TOKEN=${DB_TOKEN}' -- x");
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"]["mcpsmgr"]["env_vars"],
        json!(["DB_TOKEN"])
    );
}
