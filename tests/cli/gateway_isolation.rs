//! A server sees what it would see directly, and no party harms another.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Client, Running, World, eventually, fixture, is_alive, remote_fixture};

fn environment(client: &mut Client, tool: &str) -> Value {
    client.call(tool, json!({}))["structuredContent"]["env"].take()
}

/// A client of an HTTP gateway, by way of the launcher's bridge.
fn connect(url: &str, is_modern: bool, root: &str) -> (World, Client) {
    let world = World::new();
    world.ok(&format!("install --name gateway --url {url}"));
    let mut client = Client::start(
        world.command("run gateway"),
        is_modern,
        json!({"roots": {}}),
    );
    client.root = root.to_owned();
    (world, client)
}

#[test]
fn a_server_inherits_settings_but_no_credential_and_no_other_servers_variable() {
    let kept = [
        ("KUBECONFIG", "/kube/staging"),
        ("AWS_PROFILE", "staging"),
        ("SSH_AUTH_SOCK", "/run/agent"),
        ("UV_OFFLINE", "1"),
    ];
    let withheld = [
        ("OPENAI_API_KEY", "short"),
        ("DATABASE_URL", "postgres://me:aaQ7x2Lm9Zr4@db/app"),
        ("CUSTOMER", "acme"),
    ];
    let mut world = World::new().with_fixture("a", "");
    for (name, value) in kept.iter().chain(&withheld) {
        world = world.env(name, value);
    }
    let references = "-e 'C=${CUSTOMER}' -e 'P=${AWS_PROFILE}' -e 'K=${OPENAI_API_KEY}'";
    world.ok(&format!(
        "install --name other {references} -- {}",
        fixture()
    ));
    world.ok("curate a --hide crash");

    let mut gateway = Client::legacy(world.command("serve"));
    for seen in [
        environment(&mut gateway, "a_inspect"),
        environment(&mut Client::legacy(world.command("run a")), "inspect"),
    ] {
        for (name, value) in kept {
            assert_eq!(seen[name], value);
        }
        for (name, _) in withheld {
            assert_eq!(seen.get(name), None, "{name}");
        }
    }
    assert_eq!(
        environment(&mut gateway, "other_inspect")["OPENAI_API_KEY"],
        "short"
    );
    let log = world.read("~/.mcps-manager/private/logs/a.log");
    assert!(
        log.contains("CUSTOMER, DATABASE_URL, OPENAI_API_KEY"),
        "{log}"
    );
}

#[test]
fn a_server_has_the_roots_before_its_first_call_in_either_era_and_follows_a_change() {
    let world = World::new().with_fixture("a", "--tools where --roots-at-start");
    for start in [Client::legacy, Client::legacy, Client::modern] {
        assert_eq!(
            start(world.command("serve")).text("a_where", json!({})),
            "file:///root"
        );
    }
    let mut client = Client::legacy(world.command("serve"));
    client.call("a_where", json!({}));
    let starts = world.starts("a");
    client.root = "file:///moved".into();
    client.notify("notifications/roots/list_changed", json!({}));
    assert_eq!(client.text("a_where", json!({})), "file:///moved");
    assert_eq!(world.starts("a"), starts);
}

#[test]
fn over_http_each_set_of_roots_has_an_instance_of_its_own() {
    for flags in ["--tools where --roots-at-start", "--tools where"] {
        for is_first_modern in [false, true] {
            let world = World::new()
                .with_fixture("files", flags)
                .with_fixture("plain", "");
            let (_gateway, url) = world.serve_http("--no-auth");
            let mut clients = [
                connect(&url, is_first_modern, "file:///first"),
                connect(&url, false, "file:///second"),
                connect(&url, true, "file:///third"),
                connect(&url, false, "file:///first"),
            ];
            let mut processes = Vec::new();
            for _ in 0..2 {
                for (_, client) in &mut clients {
                    assert_eq!(
                        client.text("files_where", json!({})),
                        client.root,
                        "{flags}"
                    );
                    processes.push(
                        client.call("plain_inspect", json!({}))["structuredContent"]["pid"].take(),
                    );
                }
            }
            processes.dedup();
            assert_eq!(processes.len(), 1);
            eventually(|| {
                world
                    .starts("files")
                    .iter()
                    .filter(|pid| is_alive(pid))
                    .count()
                    == 3
            });
        }
    }
}

#[test]
fn a_session_that_gets_400_is_renewed_and_a_request_that_does_is_not() {
    let (_server, url) = remote_fixture(&[
        "--lost-session",
        "400",
        "--tools",
        "forget_session,malformed",
    ]);
    let world = World::new();
    world.ok(&format!("install --name far --url {url}/mcp"));
    let mut client = Client::legacy(world.command("run far"));
    assert!(client.text("malformed", json!({})).contains("400"));
    assert_eq!(client.heard, Vec::<Value>::new());
    client.call("forget_session", json!({}));
    assert_eq!(client.text("echo", json!({})), "{}");
    client.hear("tools/list_changed");
}

#[test]
fn a_server_that_stops_answering_is_started_again() {
    let world = World::new().with_fixture("a", "--tools freeze");
    world.replace(
        "~/.mcps-manager/servers/a.json",
        r#""transport": "stdio""#,
        r#""transport": "stdio", "toolTimeoutMs": 500"#,
    );
    let mut client = Client::legacy(world.command("serve"));
    assert!(
        client
            .text("a_freeze", json!({}))
            .contains("did not answer")
    );
    eventually(|| client.text("a_echo", json!({})) == "{}");
}

#[test]
fn a_reply_after_stray_text_still_arrives() {
    let world = World::new().with_fixture("a", "--tools mutter");
    assert_eq!(
        Client::legacy(world.command("serve")).text("a_mutter", json!({})),
        "muttered"
    );
}

#[test]
fn a_hangup_asks_the_password_manager_again() {
    let world = World::new().with_fixture("a", "");
    world.write("~/vault", "old-value");
    world.ok("secret set a API_TOKEN -- /bin/cat vault");
    let mut client = Client::legacy(world.command("serve"));
    assert_eq!(
        environment(&mut client, "a_inspect")["API_TOKEN"],
        "old-value"
    );
    world.write("~/vault", "new-value");
    let hang_up = format!("kill -HUP {}", client.process.0.id());
    assert!(
        world
            .command_for("/bin/sh")
            .args(["-c", &hang_up])
            .status()
            .unwrap()
            .success()
    );
    eventually(|| environment(&mut client, "a_inspect")["API_TOKEN"] == "new-value");
}

#[test]
fn every_request_of_a_burst_is_answered_and_so_is_one_that_is_too_large() {
    let mut requests = String::new();
    for id in 0..5000 {
        requests += &format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "id": id, "method": "ping"})
        );
        if id == 100 {
            let padding = "x".repeat(65 << 20);
            requests += &format!(
                "{{\"method\":\"ping\",\"params\":{{\"a\":\"{padding}\"}},\"id\":\"big\"}}\n"
            );
        }
    }
    let world = World::new();
    let mut gateway = Running(
        world
            .command("serve")
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let mut input = gateway.0.stdin.take().unwrap();
    std::thread::spawn(move || input.write_all(requests.as_bytes()));
    let replies: Vec<String> = BufReader::new(gateway.0.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap)
        .collect();
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.contains("result"))
            .count(),
        5000
    );
    assert!(
        replies
            .iter()
            .any(|reply| reply.contains(r#""id":"big","error""#))
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_child_with_its_own_session_and_no_environment_ends_with_the_gateway() {
    let world = World::new();
    let detached =
        "/usr/bin/setsid /usr/bin/env -i /bin/sh -c 'echo $$ > s.starts; exec /bin/sleep 600'";
    world.program(
        "server",
        &format!(
            "{detached} </dev/null >/dev/null 2>&1 &\nexec {}",
            fixture()
        ),
    );
    world.write("s.starts", "");
    world.ok("install --name s -- server");
    let mut gateway = Running(world.command("serve").spawn().unwrap());
    let mut input = gateway.0.stdin.take().unwrap();
    writeln!(
        input,
        r#"{{"id":1,"method":"tools/call","params":{{"name":"s_echo"}}}}"#
    )
    .unwrap();
    eventually(|| !world.starts("s").is_empty());
    drop(input);
    gateway.0.wait().unwrap();
    eventually(|| !is_alive(&world.starts("s")[0]));
}

#[test]
fn resources_that_were_listed_for_one_clients_roots_are_not_cached_for_others() {
    let world = World::new().with_fixture("a", "--tools where,grow --roots-at-start");
    let mut first = Client::legacy(world.command("serve"));
    first.call("a_where", json!({}));
    first.call("a_grow", json!({}));
    eventually(|| first.tools().contains(&"a_grown".to_owned()));
    let mut second = Client::legacy(world.command("serve"));
    assert!(second.tools().contains(&"a_grown".to_owned()));
    assert_eq!(
        second.request("resources/list", json!({}))["resources"],
        json!([])
    );
}
