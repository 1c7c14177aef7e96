//! The first list is complete or says that it is not, and what is known is listed at once.

use serde_json::json;

use crate::support::{Client, World, eventually, fixture, is_alive};

const NOTICE_TOOL: &str = "mcpsmgr_missing_servers";

fn has(client: &mut Client, tool: &str) -> bool {
    client.tools().iter().any(|name| name == tool)
}

#[test]
fn the_first_list_waits_for_a_server_that_is_slower_than_the_greeting() {
    let world = World::new().with_fixture("slow", "--wait-for go");
    let mut client = Client::legacy(world.command("serve"));
    let list = client.send("tools/list", json!({}));
    client.request("ping", json!({}));
    world.write("go", "");
    let listed = client.reply(&list).to_string();
    assert!(listed.contains("slow_echo") && !listed.contains(NOTICE_TOOL));
}

#[test]
fn an_incomplete_list_or_search_says_which_servers_it_lacks() {
    let world = World::new().with_fixture("slow", "--wait-for go");
    world.ok("install --name broken -- no-such-command");
    let mut direct = Client::legacy(world.command("serve --wait 1"));
    let mut search = Client::modern(world.command("serve --wait 1 --mode search"));
    for answer in [
        direct.request("tools/list", json!({})),
        search.call("search_tools", json!({"query": "echo"})),
    ] {
        let notice = "incomplete: `broken` failed to start, `slow` is still starting.";
        assert!(answer.to_string().contains(notice), "{answer}");
    }
    assert!(
        direct
            .text("mcpsmgr_status", json!({}))
            .contains(r#""failed":1"#)
    );

    world.write("go", "");
    let report = direct.text(NOTICE_TOOL, json!({}));
    assert!(
        report.contains("`slow` has started") && report.contains("`no-such-command` was not found")
    );
    world.ok("uninstall broken -y");
    eventually(|| !has(&mut direct, NOTICE_TOOL));
}

#[test]
fn known_tools_are_listed_in_another_project_for_another_client_and_when_old() {
    let world = World::new();
    let gate = world.path("~/gate");
    let starts = world.path("a.starts");
    world.ok(&format!(
        "install --name a -- {} --starts {} --wait-for {}",
        fixture(),
        starts.display(),
        gate.display()
    ));
    world.write("~/gate", "");
    world.ok("doctor --trust");
    std::fs::remove_file(gate).unwrap();
    world.ok("tools --trust").prints("a_echo");
    assert_eq!(world.starts("a").len(), 1);

    world.write("~/.mcps-manager/config.toml", "[serve]\ncache_seconds = 0");
    let elsewhere = world.enter("elsewhere");
    assert!(has(
        &mut Client::legacy(elsewhere.command("serve --wait 0")),
        "a_echo"
    ));
}

#[test]
fn a_server_in_the_project_has_a_catalog_for_each_project() {
    let world = World::new();
    world.ok("install --name own -- /bin/sh server.sh");
    for name in ["first", "second"] {
        let project = world.enter(name);
        project.write("server.sh", format!("exec {} --tools {name}", fixture()));
        assert!(has(
            &mut Client::legacy(project.command("serve")),
            &format!("own_{name}")
        ));
    }
}

#[test]
fn a_server_that_was_only_listed_is_stopped_and_one_that_was_called_is_not() {
    let world = World::new()
        .with_fixture("called", "")
        .with_fixture("listed", "");
    let mut client = Client::legacy(world.command("serve"));
    client.call("called_echo", json!({}));
    let running = world.starts("called");
    eventually(|| world.starts("listed").iter().all(|pid| !is_alive(pid)));
    client.call("called_echo", json!({}));
    assert_eq!(world.starts("called"), running);
    assert!(has(&mut client, "listed_echo"));
}

#[test]
fn a_tool_that_the_cache_lacks_is_looked_for_on_the_server() {
    let world = World::new();
    world.program("server", &format!("exec {} --tools old", fixture()));
    world.ok("install --name a -- server");
    world.ok("tools --trust").prints("a_old");
    world.program("server", &format!("exec {} --tools new", fixture()));
    world.ok("call a new");
    world.program("server", "exit 1");
    world.fails("tools a --trust");
}

#[test]
fn servers_own_instructions_are_passed_on_within_the_budget() {
    let world = World::new()
        .with_fixture(
            "brief",
            "--instructions 'Notes. Always search before you write.'",
        )
        .with_fixture(
            "wordy",
            &format!("--instructions '{}'", "Mind the gap. ".repeat(500)),
        );
    world.ok("tools --trust");
    let said = Client::legacy(world.command("serve")).greeting["instructions"].take();
    let said = said.as_str().unwrap();
    assert!(
        said.len() <= 2000 && said.contains("Always search before you write."),
        "{said}"
    );
    assert!(said.contains("Mind the gap. Mind the gap.") && said.contains("`catalog`"));

    world.ok("curate brief --hide crash");
    let launched = Client::legacy(world.command("run brief"));
    assert_eq!(
        launched.greeting["instructions"],
        "Notes. Always search before you write."
    );
}

#[test]
fn a_tool_without_a_schema_gets_one() {
    let world = World::new().with_fixture("a", r#"--tool '{"name":"bare","description":null}'"#);
    let listed = Client::legacy(world.command("serve")).request("tools/list", json!({}));
    let mended = json!({"name": "a_bare", "inputSchema": {"type": "object"}});
    assert!(
        listed["tools"].as_array().unwrap().contains(&mended),
        "{listed}"
    );
}

#[test]
fn doctor_checks_the_servers_behind_a_gateway_entry() {
    let world = World::new().with_fixture("fine", "");
    world.ok("add fine -a codex");
    world.ok("add --name broken -a codex -- /bin/false");
    world.ok("deploy --gateway -y");
    world
        .fails("doctor")
        .prints("FAIL broken (via gateway)")
        .prints("ok   fine (via gateway)");
}

#[test]
fn doctor_times_a_server_alone_before_it_fails_it() {
    let world = World::new();
    // Each answers only at its second start, as if the other had been in its way at the first.
    let script = format!(
        "[ -e $1 ] && exec {}\n: > $1\nexec /bin/sleep 600",
        fixture()
    );
    world.program("crowded", &script);
    world.ok("add --name a -a cursor -- crowded a.started");
    world.ok("add --name b -a cursor -- crowded b.started");
    world.ok("doctor --timeout 2");
}

#[test]
fn on_a_terminal_deploying_the_gateway_lists_its_servers_ahead() {
    let world = World::new();
    world.program("server", &format!("exec {}", fixture()));
    world.ok("add --name a -a claude-code -- server");
    world
        .on_terminal("deploy --gateway -a claude-code")
        .answers("Go ahead?", "y")
        .exits(0);
    world.program("server", "exit 1");
    assert!(has(&mut Client::legacy(world.command("serve")), "a_echo"));
}
