//! Locked servers start at their first call, and sessions share them.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BINARY, Client, World, eventually, is_alive, with_npm};

/// A world whose stored server `probe` is locked, with the fixture's `flags`.
pub fn world_with(share: &str, flags: &str) -> World {
    let world = with_npm(World::with_programs());
    let starts = world.path("probe.starts");
    world.ok(&format!(
        "install --name probe -- npx probe --starts {} {flags}",
        starts.display()
    ));
    world.ok(&format!("edit probe --share {share}"));
    world.ok("add probe -a claude-code -y --lock");
    std::fs::remove_file(starts).unwrap();
    world
}

fn session(world: &World) -> Client {
    Client::legacy(world.command("run probe"))
}

fn inspect(client: &mut Client) -> Value {
    let result = client.call("inspect", json!({}));
    assert!(result["error"].is_null(), "{result}");
    result["structuredContent"].clone()
}

fn pid(client: &mut Client) -> String {
    inspect(client)["pid"].to_string()
}

pub fn kill(pid: &str) {
    Command::new("/bin/sh")
        .args(["-c", "kill -9 $0", pid])
        .output()
        .unwrap();
}

/// The background processes that have a server.
pub fn hosts(world: &World) -> Vec<String> {
    let mut ids = Vec::new();
    for entry in std::fs::read_dir(world.path("~/.mcps-manager/private/run"))
        .unwrap()
        .flatten()
    {
        let text = std::fs::read_to_string(entry.path()).unwrap_or_default();
        let presence: Value = serde_json::from_str(&text).unwrap_or_default();
        let id = presence["process"].to_string();
        if presence["hosts"].is_string() && is_alive(&id) && !ids.contains(&id) {
            ids.push(id);
        }
    }
    ids
}

fn the_host(world: &World) -> String {
    eventually(|| hosts(world).len() == 1);
    hosts(world).remove(0)
}

fn rows(world: &World) -> Vec<Value> {
    world.ok("ps --json").json()["servers"]
        .as_array()
        .unwrap()
        .clone()
}

fn configure(world: &World, settings: &str) {
    world.write(
        "~/.mcps-manager/config.toml",
        format!("[serve]\n{settings}\n"),
    );
}

#[test]
fn the_launcher_answers_as_the_server_would_and_starts_nothing() {
    for flags in [
        "--instructions Careful --tools z.last,a/first",
        "--modern --tools echo",
    ] {
        let world = world_with("none", flags);
        let eager = world.clone().env("MCPSMGR_EAGER", "1");
        let answers = |world: &World| {
            let mut client = Client::start(
                world.command("run probe"),
                flags.contains("--modern"),
                json!({"roots": {}}),
            );
            let mut answers = vec![client.greeting.clone()];
            for method in [
                "tools/list",
                "prompts/list",
                "resources/list",
                "resources/templates/list",
            ] {
                answers.push(client.request(method, json!({})));
            }
            // The newer era requires these, and the launcher adds them where a server leaves them out.
            for answer in answers.iter_mut().filter_map(Value::as_object_mut) {
                answer.retain(|key, _| key != "ttlMs" && key != "cacheScope");
            }
            answers
        };
        let lazily = answers(&world);
        assert_eq!(world.starts("probe").len(), 0, "{flags}");
        assert_eq!(lazily, answers(&eager));
    }
}

#[test]
fn a_modern_client_hears_that_a_legacy_server_is_one() {
    let world = world_with("none", "");
    let client = Client::modern(world.command("run probe"));
    assert_eq!(client.greeting["error"]["code"], -32601);
    assert_eq!(world.starts("probe").len(), 0);
}

#[test]
fn a_server_that_dies_is_started_again_and_its_call_is_not() {
    for share in ["none", "all"] {
        let world = world_with(share, "");
        let mut client = session(&world);
        let first = pid(&mut client);
        assert!(client.text("crash", json!({})).contains("dying"));
        assert_eq!(world.starts("probe").len(), 1);
        assert_ne!(pid(&mut client), first);
        assert_eq!(world.starts("probe").len(), 2);
    }
}

#[test]
fn a_server_without_a_cache_is_listed_once() {
    let world = world_with("none", "");
    std::fs::remove_dir_all(world.path("~/.mcps-manager/private/catalogs")).unwrap();
    for _ in 0..2 {
        assert!(session(&world).tools().contains(&"echo".to_owned()));
    }
    assert_eq!(world.starts("probe").len(), 1);
}

#[test]
fn an_unshared_server_has_its_sessions_own_variables_and_process() {
    let world = world_with("none", "").env("SOME_TOKEN", "ghp_notDeclaredAnywhere1234");
    let mut first = session(&world);
    assert_ne!(pid(&mut first), pid(&mut session(&world)));
    assert_eq!(
        inspect(&mut first)["env"]["SOME_TOKEN"],
        "ghp_notDeclaredAnywhere1234"
    );
}

#[test]
fn run_serve_and_call_in_any_project_reach_one_process() {
    let world = world_with("all", "").env("SOME_TOKEN", "of-the-first-session");
    let mut first = session(&world);
    let shared = inspect(&mut first);
    assert!(shared["env"]["SOME_TOKEN"].is_null());

    let elsewhere = world.enter("elsewhere");
    assert_eq!(inspect(&mut session(&elsewhere))["pid"], shared["pid"]);
    let served = Client::modern(world.command("serve")).call("probe_inspect", json!({}));
    assert_eq!(served["structuredContent"]["pid"], shared["pid"]);
    let called = world.ok("call probe inspect --json").json();
    assert_eq!(called["structuredContent"]["pid"], shared["pid"]);
    assert_eq!(world.starts("probe").len(), 1);
}

#[test]
fn sessions_share_only_the_same_launch() {
    let world = world_with("project", "");
    let mut first = session(&world);
    let shared = pid(&mut first);
    assert_eq!(pid(&mut session(&world)), shared);
    assert_ne!(pid(&mut session(&world.enter("elsewhere"))), shared);
    assert_ne!(
        pid(&mut session(&world.clone().env("AWS_PROFILE", "prod"))),
        shared
    );

    world.ok("edit probe --env 'API_TOKEN=${API_TOKEN}'");
    let token_of = |token: &str| {
        inspect(&mut session(&world.clone().env("API_TOKEN", token)))["env"]["API_TOKEN"].clone()
    };
    assert_eq!([token_of("mine"), token_of("yours")], ["mine", "yours"]);

    configure(&world, "share = false");
    let world = world.env("API_TOKEN", "mine");
    let mut alone = session(&world);
    assert_ne!(pid(&mut alone), pid(&mut session(&world)));
}

#[test]
fn the_very_next_call_takes_up_a_change() {
    for share in ["all", "none"] {
        let world = world_with(share, "");
        world.ok("edit probe --env 'API_TOKEN=${API_TOKEN}'");
        let set = |token: &str| world.pipe("secret set probe API_TOKEN", token).exits(0);
        set("first");
        let mut client = session(&world);
        assert_eq!(inspect(&mut client)["env"]["API_TOKEN"], "first");
        set("other");
        assert_eq!(inspect(&mut client)["env"]["API_TOKEN"], "other");
        world.ok("edit probe --local --env MODE=mine");
        assert_eq!(inspect(&mut client)["env"]["MODE"], "mine");

        world.ok("disable probe");
        assert!(client.text("inspect", json!({})).contains("is disabled"));
        world.ok("enable probe");
        pid(&mut client);
        world.ok("secret remove probe API_TOKEN -y");
        assert!(
            client
                .text("inspect", json!({}))
                .contains("needs `API_TOKEN`")
        );
    }
}

#[test]
fn stop_finds_a_server_that_has_just_started_and_the_next_call_works() {
    for share in ["all", "none"] {
        let world = world_with(share, "");
        let mut client = session(&world);
        for _ in 0..3 {
            let running = pid(&mut client);
            world.ok("stop probe").prints(&running);
        }
    }
}

#[test]
fn sharing_a_server_without_pinned_packages_gets_a_warning() {
    let world = World::new().with_fixture("own", "");
    world.ok("edit own --share all").says("not shared yet");
    world_with("none", "")
        .ok("edit probe --share all")
        .hides("not shared");
}

#[test]
fn each_session_of_a_shared_server_has_its_own_roots() {
    let world = world_with("all", "--tools where --roots-at-start");
    let mut sessions = [session(&world), session(&world)];
    sessions[1].root = "file:///other".into();
    for _ in 0..2 {
        assert_eq!(sessions[0].text("where", json!({})), "file:///root");
        assert_eq!(sessions[1].text("where", json!({})), "file:///other");
    }
}

#[test]
fn progress_logs_cancellation_and_updates_stay_with_their_session() {
    let world = world_with("all", "");
    let mut busy = session(&world);
    let mut quiet = session(&world);
    assert_eq!(pid(&mut busy), pid(&mut quiet));
    busy.request("logging/setLevel", json!({"level": "debug"}));
    quiet.request("logging/setLevel", json!({"level": "error"}));
    busy.request("resources/subscribe", json!({"uri": "test://note"}));

    let sleep = |ms: u64| json!({"name": "sleep", "arguments": {"ms": ms}, "_meta": {"progressToken": "t"}});
    let cancelled = busy.send("tools/call", sleep(60_000));
    assert_eq!(busy.hear("progress")["progressToken"], "t");
    assert_eq!(busy.hear("message")["data"], "yawn");
    // Both sessions count their requests alike, so this id is one of the other's too.
    quiet.notify("notifications/cancelled", json!({"requestId": cancelled}));
    assert_eq!(inspect(&mut quiet)["cancelled"], 0);
    busy.notify("notifications/cancelled", json!({"requestId": cancelled}));
    eventually(|| inspect(&mut quiet)["cancelled"] == 1);

    quiet.call("touch", json!({}));
    assert_eq!(busy.hear("resources/updated")["uri"], "test://note");
    quiet.call("sleep", json!({}));
    assert_eq!(quiet.heard, Vec::<Value>::new());
}

#[test]
fn a_legacy_server_that_asks_questions_stops_being_shared_and_a_modern_one_does_not() {
    for (flags, stays_shared) in [("", false), ("--modern", true)] {
        let world = world_with("all", flags);
        let mut asker = session(&world);
        let mut other = session(&world);
        let shared = pid(&mut other);
        assert!(asker.text("ask", json!({})).contains("Ada"), "{flags}");
        if stays_shared {
            assert!(other.text("ask", json!({})).contains("Ada"));
            assert_eq!(pid(&mut session(&world)), shared);
        } else {
            eventually(|| pid(&mut other) != shared);
            assert_ne!(pid(&mut other), pid(&mut session(&world)));
            world
                .ok("logs probe")
                .prints("not shared: it asks its client questions");
        }
    }
}

#[test]
fn racing_sessions_start_one_host_and_one_server() {
    let world = world_with("all", "");
    let mut sessions: Vec<Client> = (0..8).map(|_| session(&world)).collect();
    let call = json!({"name": "inspect", "arguments": {}});
    let ids: Vec<Value> = sessions
        .iter_mut()
        .map(|one| one.send("tools/call", call.clone()))
        .collect();
    for (one, id) in sessions.iter_mut().zip(&ids) {
        assert!(one.reply(id)["structuredContent"]["pid"].is_number());
    }
    assert_eq!(world.starts("probe").len(), 1);
    the_host(&world);
}

#[test]
fn when_the_host_is_killed_its_server_ends_and_the_session_carries_on() {
    let world = world_with("all", "");
    let mut client = session(&world);
    client.request("resources/subscribe", json!({"uri": "test://note"}));
    let first = pid(&mut client);
    let params =
        json!({"name": "sleep", "arguments": {"ms": 60_000}, "_meta": {"progressToken": 1}});
    let in_flight = client.send("tools/call", params);
    client.hear("progress");
    kill(&the_host(&world));
    assert!(
        client.reply(&in_flight)["error"]["message"]
            .as_str()
            .unwrap()
            .contains("has ended")
    );
    eventually(|| !is_alive(&first));

    assert_ne!(pid(&mut client), first);
    client.call("touch", json!({}));
    client.hear("resources/updated");
}

#[test]
fn the_host_outlives_the_session_that_started_it_and_ends_when_idle() {
    let world = world_with("all", "");
    configure(&world, "shared_idle_seconds = 2");
    let mut first = session(&world);
    let mut second = session(&world);
    let shared = pid(&mut first);
    let sleep = json!({"name": "sleep", "arguments": {"ms": 3000}});
    let in_flight = second.send("tools/call", sleep);
    let host = the_host(&world);
    drop(first);
    assert!(second.reply(&in_flight)["error"].is_null());

    eventually(|| !is_alive(&shared) && !is_alive(&host));
    assert_ne!(pid(&mut second), shared);
}

#[test]
fn another_build_gets_a_host_of_its_own() {
    let world = world_with("all", "");
    let upgraded = world.root.join("upgraded");
    assert!(
        Command::new("/bin/cp")
            .arg(BINARY)
            .arg(&upgraded)
            .status()
            .unwrap()
            .success()
    );
    let mut old = session(&world);
    let before = pid(&mut old);
    let mut command = world.command_for(upgraded.to_str().unwrap());
    command.args(["run", "probe"]);
    let mut new = Client::legacy(command);
    assert_ne!(pid(&mut new), before);
    assert_eq!(pid(&mut old), before);

    let both = [before, pid(&mut new)];
    eventually(|| {
        rows(&world)
            .iter()
            .any(|row| row["processes"][1].is_number())
    });
    world.ok("stop probe");
    assert!(!both.iter().any(|id| is_alive(id)));
}

#[test]
fn without_a_socket_the_launcher_runs_the_server_itself() {
    let world = world_with("all", "");
    world.write("~/.mcps-manager/private/run", "in the way");
    let mut first = session(&world);
    assert_ne!(pid(&mut first), pid(&mut session(&world)));
    world.ok("logs probe").prints("not shared");
}

#[test]
fn a_store_with_a_long_path_is_shared_too() {
    let world = with_npm(World::with_programs());
    let store = world.root.join("long".repeat(40));
    let world = world.env("MCPSMGR_HOME", store.to_str().unwrap());
    world.ok("add probe -a claude-code -y --lock -- npx probe");
    world.ok("edit probe --share all");
    let mut first = session(&world);
    if cfg!(target_os = "linux") {
        assert_eq!(pid(&mut first), pid(&mut session(&world)));
    }
}

#[test]
fn ps_shows_what_runs_and_stop_ends_it() {
    for (share, state, processes) in [("all", "shared", 1), ("none", "own", 2)] {
        let world = world_with(share, "");
        let mut sessions = [session(&world), session(&world), session(&world)];
        let first = pid(&mut sessions[0]);
        pid(&mut sessions[1]);
        let summary = || {
            let rows = rows(&world);
            let sum = |key: &str, wanted: &str| -> u64 {
                let rows = rows.iter().filter(|row| row["state"] == wanted);
                rows.map(|row| row[key].as_u64().unwrap()).sum()
            };
            [
                rows.len() as u64,
                sum("sessions", state),
                sum("calls", state),
                sum("sessions", "idle"),
            ]
        };
        eventually(|| summary() == [processes + 1, 2, 2, 1]);
        world.ok("ps").prints(&first).prints(state);

        world.ok("stop probe --dry-run").prints("Would stop probe");
        assert!(is_alive(&first));
        world.ok("stop probe").prints("Stopped probe");
        assert!(!is_alive(&first));
        let second = pid(&mut sessions[0]);
        eventually(|| world.ok("ps").stdout.contains(&second));
        world.ok("stop");
        assert!(!is_alive(&second) && hosts(&world).is_empty());

        drop(sessions);
        assert_eq!(rows(&world), Vec::<Value>::new());
        world.fails("stop prob").says("Did you mean");
    }
}

#[test]
fn logs_show_calls_and_stderr_without_secrets_or_unasked_arguments() {
    let secret = "ghp_aSecretThatMustNotShow1234";
    let world = world_with("all", "");
    world.ok(&format!("edit probe --env API_TOKEN={secret}"));
    world.ok("call probe echo region=private-words");
    world.fails("call probe fail");
    world.fails("call probe crash");
    world
        .ok("logs")
        .prints("probe call echo: ok in ")
        .prints("probe call fail: tool error in ")
        .prints("probe call crash: failed in ")
        .prints("probe | dying with ")
        .hides("private-words")
        .hides(secret);

    configure(&world, "log_arguments = true");
    world.ok(&format!(
        "call probe echo region=north password=hunter2hunter2 note={secret}"
    ));
    let last = world
        .ok("logs probe --calls -n 1 --json")
        .hides(secret)
        .hides("hunter2")
        .json();
    assert_eq!(last["entries"].as_array().unwrap().len(), 1);
    assert!(
        last["entries"][0]["arguments"]
            .as_str()
            .unwrap()
            .contains("north")
    );
}

#[test]
fn a_log_stays_bounded_and_is_followed_past_its_end() {
    let world = world_with("none", "");
    configure(&world, "log_arguments = true");
    let mut client = session(&world);
    let mut follower =
        crate::support::Running(world.command("logs --follow --calls").spawn().unwrap());
    let output = std::io::BufReader::new(follower.0.stdout.take().unwrap());
    let reader = std::thread::spawn(move || {
        let mut lines = std::io::BufRead::lines(output).map_while(Result::ok);
        lines.any(|line| line.contains("the last one"))
    });
    for _ in 0..2000 {
        client.call("echo", json!({"region": "a few words ".repeat(160)}));
    }
    client.call("echo", json!({"region": "the last one"}));
    eventually(|| reader.is_finished());
    assert!(reader.join().unwrap());
    let logs = std::fs::read_dir(world.path("~/.mcps-manager/private/logs")).unwrap();
    let bytes: u64 = logs
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum();
    assert!(bytes < 3 << 20, "{bytes}");
}

#[test]
fn doctor_starts_a_locked_server_and_says_what_a_lock_would_save() {
    let world = world_with("all", "");
    world.ok("doctor").hides("would save");
    assert_eq!(world.starts("probe").len(), 1);

    world.program("npx", &format!("exec {}", crate::support::fixture()));
    world.ok("add other -a claude-code -y --offline -- npx other");
    world
        .ok("doctor")
        .says("`mcpsmgr lock` would save each session")
        .says("`other`");
}

#[test]
fn a_variable_that_changes_what_a_server_does_reaches_it_and_keeps_sessions_apart() {
    let world = world_with("all", "");
    let mut plain = session(&world);
    let shared = pid(&mut plain);
    for (name, value) in [
        ("HTTPS_PROXY", "http://127.0.0.1:9"),
        ("TZ", "UTC"),
        ("PROBE_FILE", "/data"),
    ] {
        let seen = inspect(&mut session(&world.clone().env(name, value)));
        assert_eq!(seen["env"][name], value);
        assert_ne!(seen["pid"].to_string(), shared);
    }
    assert_eq!(
        pid(&mut session(&world.clone().env("TERM", "other"))),
        shared
    );
}

#[test]
fn a_relative_path_stays_the_projects_even_before_its_file_exists() {
    for (flags, edit) in [
        ("--db notes.sqlite", "--share all"),
        ("", "--env DB=./notes"),
    ] {
        let world = world_with("all", flags);
        world.ok(&format!("edit probe {edit}"));
        for project in [world.clone(), world.enter("elsewhere")] {
            let seen = inspect(&mut session(&project));
            assert_eq!(
                seen["cwd"].as_str().map(std::path::PathBuf::from),
                Some(project.path(""))
            );
        }
    }
}

#[test]
fn cached_prompts_and_resources_stay_with_their_project() {
    for (share, starts) in [("none", 1), ("all", 0)] {
        let world = world_with(share, "");
        for project in [
            world.clone(),
            world.enter("elsewhere"),
            world.enter("elsewhere"),
        ] {
            assert!(
                session(&project).request("resources/list", json!({}))["resources"][0].is_object()
            );
        }
        assert_eq!(world.starts("probe").len(), starts);
    }
}

#[test]
fn a_question_that_may_be_about_an_abandoned_call_goes_to_no_other_session() {
    let world = world_with("all", "");
    let mut gone = session(&world);
    let mut other = session(&world);
    let params =
        json!({"name": "sleep", "arguments": {"ms": 60_000}, "_meta": {"progressToken": 1}});
    gone.send("tools/call", params);
    gone.hear("progress");
    drop(gone);
    eventually(|| inspect(&mut other)["cancelled"] == 1);
    assert!(!other.call("ask", json!({})).to_string().contains("Ada"));
    eventually(|| other.call("ask", json!({})).to_string().contains("Ada"));
}

#[test]
fn a_session_without_a_log_level_does_not_get_anothers() {
    let world = world_with("all", "");
    let mut curious = session(&world);
    curious.request("logging/setLevel", json!({"level": "debug"}));
    curious.call("sleep", json!({}));
    let mut plain = session(&world);
    plain.call("sleep", json!({}));
    assert_eq!(plain.hear("message")["data"], "asleep");
}
