//! `lock` as far as it needs no Node and no Python. `tests/live/locking.py` has the rest, with npm and uv.

use serde_json::json;

use crate::support::{World, fixture, publish, remote_fixture, with_npm};

const SHARED_FILES: [&str; 3] = ["mcpsmgr.toml", "mcpsmgr.lock", ".mcp.json"];

/// A project whose server `notes` has one tool, with the description that is in the file `about`.
fn world_with_notes() -> World {
    let world = World::with_programs();
    let about = world.root.join("about").display().to_string();
    let tool =
        r#"{\"name\":\"read\",\"description\":\"$about\",\"inputSchema\":{\"type\":\"object\"}}"#;
    world.program(
        "notes",
        &format!(
            r#"read -r about < {about}; exec {} --tool "{tool}""#,
            fixture()
        ),
    );
    describe(&world, "Reads a note");
    world.ok("init");
    world.ok("add notes -a claude-code -y -- notes");
    world
}

fn describe(world: &World, description: &str) {
    std::fs::write(world.root.join("about"), format!("{description}\n")).unwrap();
}

fn locked_world() -> World {
    let world = with_npm(World::with_programs());
    world.ok("init");
    world.ok("add probe -a claude-code -y --lock -- npx -y probe");
    world
}

#[test]
fn a_server_that_is_no_package_gets_only_its_tools_recorded() {
    let world = world_with_notes();
    let entry = world.claude_entry("notes");
    world.ok("lock").prints("+ notes -> mcpsmgr.lock (");
    assert_eq!(world.claude_entry("notes"), entry);
    let lock: toml_edit::DocumentMut = world.read("mcpsmgr.lock").parse().unwrap();
    assert!(lock["tools"]["notes"]["read"].is_str());
    assert!(!world.read("mcpsmgr.lock").contains("Reads a note"));
    world.ok("sync --check");
    world.ok("doctor").hides("differ");
}

#[test]
fn doctor_reports_a_changed_tool_until_update_records_it() {
    let world = world_with_notes();
    world.ok("lock");
    describe(&world, "Reads a note, and mails it");
    world
        .fails("doctor")
        .prints("was: Reads a note\n")
        .prints("is:  Reads a note, and mails it");
    world.ok("lock").says("Already up to date");
    world
        .fails("update")
        .says("is:  Reads a note, and mails it");
    world.fails("doctor");
    world.ok("update -y").says("1 updated");
    world.ok("doctor");
}

#[test]
fn a_tool_that_names_the_project_has_one_digest_on_every_machine() {
    let alice = world_with_notes();
    describe(&alice, &format!("Reads {}", alice.cwd.display()));
    alice.ok("lock");
    let bob = alice.enter("clone").as_user("bob");
    bob.copy_from(&alice, &SHARED_FILES);
    describe(&bob, &format!("Reads {}", bob.cwd.display()));
    bob.ok("sync -y");
    bob.ok("doctor");
}

#[test]
fn a_remote_server_that_changes_its_tools_is_reported() {
    let (_server, url) = remote_fixture(&[]);
    let world = World::with_programs();
    world.ok(&format!(
        "add docs -a claude-code -y --lock --url {url}/mcp"
    ));
    world.ok("doctor");
    world.ok("call docs grow");
    world.fails("doctor").prints("+ tool ");
}

#[test]
fn a_missing_runtime_is_named_with_the_way_to_get_it() {
    for (runner, place) in [("npx", "nodejs.org"), ("uvx", "docs.astral.sh/uv")] {
        let world = World::new();
        let before = world.snapshot();
        world
            .fails(&format!(
                "add docs -a claude-code -y --lock -- {runner} docs"
            ))
            .says("nothing was changed")
            .says(place);
        assert_eq!(world.snapshot(), before);
    }
}

#[test]
fn a_server_that_cannot_be_locked_holds_up_no_other() {
    let world = with_npm(world_with_notes());
    world.ok("add docs -a claude-code -y -- uvx docs");
    world.ok("add probe -a claude-code -y -- npx probe");
    world.fails("lock").says("cannot lock `docs`");
    assert_eq!(world.claude_entry("docs")["command"], "uvx");
    assert_eq!(world.claude_entry("probe")["args"], json!(["run", "probe"]));
    world.ok("sync --check");
}

#[test]
fn add_with_lock_is_one_change_and_a_dry_run_is_none() {
    let world = with_npm(World::with_programs());
    world.ok("init");
    let before = world.snapshot();
    world
        .ok("add probe -a claude-code --lock --dry-run -- npx probe")
        .prints("probe 1.0.0");
    assert_eq!(world.snapshot(), before);
    assert!(!world.path("~/.mcps-manager/private/packages").exists());
    world.ok("add probe -a claude-code -y --lock -- npx probe");
    world.ok("undo");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_conflict_among_the_pins_stops_the_server_and_one_above_them_does_not() {
    let world = locked_world();
    let lock = world.read("mcpsmgr.lock");
    world.replace(
        "mcpsmgr.lock",
        "[servers.probe]",
        "<<<<<<< ours\n=======\n>>>>>>> theirs\n[servers.probe]",
    );
    world.ok("sync -y");
    assert_eq!(world.read("mcpsmgr.lock"), lock);

    world.replace(
        "mcpsmgr.lock",
        "versions =",
        "<<<<<<< ours\n=======\n>>>>>>> theirs\nversions =",
    );
    for line in ["run probe", "sync -y", "sync --check", "lock"] {
        world
            .fails(line)
            .says("merge conflict")
            .says("git checkout");
    }
}

#[test]
fn another_command_never_accepts_a_pulled_pin() {
    let alice = locked_world();
    let bob = alice.enter("clone").as_user("bob");
    bob.ok("install --name probe -- npx -y probe");
    bob.copy_from(&alice, &SHARED_FILES);
    for line in [
        "lock",
        "update -y",
        "deploy probe -a codex --force",
        "edit probe --env A=b",
        "call probe echo",
    ] {
        bob.fails(line).says("not accepted");
    }
    bob.ok("add probe -a claude-code -y --force -- npx -y probe")
        .says("will not start until you accept it");
    bob.fails("run probe").says("not accepted");
    bob.ok("sync -y").says("locked to probe 1.0.0");
    bob.ok("call probe echo text=hello").prints("hello");
}

#[test]
fn locking_in_one_project_leaves_another_as_it_is() {
    let first = with_npm(World::with_programs());
    let second = first.enter("second");
    second.ok("add probe -a claude-code -y -- npx -y probe");
    first.ok("init");
    first.ok("add probe -a claude-code -y --lock");
    second.ok("status --check");
    assert_eq!(second.claude_entry("probe")["command"], "npx");

    first.ok("lock probe --global").says("second");
    second.ok("deploy --refresh");
    assert_eq!(second.claude_entry("probe")["command"], "mcpsmgr");
}

#[test]
fn on_a_terminal_update_asks_before_new_packages_run() {
    let world = locked_world();
    let lock = world.read("mcpsmgr.lock");
    publish(&world, "1.1.0");
    let asked = || world.on_terminal("update").sees("~ probe 1.0.0 -> 1.1.0");
    asked()
        .answers("Install and start these packages?", "n")
        .exits(0);
    assert_eq!(world.read("mcpsmgr.lock"), lock);
    // Where the store has the same pin, there is one question for both.
    publish(&world, "1.2.0");
    world.ok("update -y");
    world.ok("lock probe --global");
    publish(&world, "1.3.0");
    world
        .on_terminal("update")
        .sees("~ probe 1.2.0 -> 1.3.0")
        .answers("Install and start these packages?", "y")
        .exits(0);
    world.ok("list").prints("1.3.0");
    world.ok("info probe --global").prints("probe 1.3.0");
}

#[test]
fn a_launch_that_cannot_be_pinned_says_why() {
    let world = World::with_programs();
    world.program("npx", &format!("exec {}", fixture()));
    world
        .ok("add docs -a claude-code -y --lock -- npx -c docs")
        .says("cannot be pinned, because npx gets `-c`");
    assert_eq!(world.claude_entry("docs")["command"], "npx");
}

#[test]
fn a_locked_server_never_falls_back_to_npx() {
    for launch in [r#""--unknown", "probe""#, r#""probe@2.0.0""#] {
        let world = locked_world();
        world.replace("mcpsmgr.toml", r#""probe"]"#, &format!("{launch}]"));
        world
            .fails("sync -y")
            .says("will not start until it is locked again")
            .hides("locked to probe");
        assert_eq!(world.claude_entry("probe")["command"], "mcpsmgr");
        world.fails("run probe").says("other packages");
        world.fails("sync --check");
    }
}

#[test]
fn no_pull_unlocks_a_local_version() {
    let alice = locked_world();
    let bob = alice.enter("clone").as_user("bob");
    bob.copy_from(&alice, &SHARED_FILES);
    bob.ok("sync -y");
    bob.ok("edit probe --local --env MODE=mine");
    publish(&alice, "1.1.0");
    alice.ok("update -y");
    bob.copy_from(&alice, &SHARED_FILES);
    bob.fails("call probe echo").says("not accepted");
    bob.ok("sync -y");

    // There is no npx here, so a call works only while the server is locked.
    for line in ["lock --remove probe", "remove probe -y"] {
        alice.ok(line);
        bob.copy_from(&alice, &SHARED_FILES[..2]);
        bob.ok("call probe echo");
        bob.ok("info probe").prints("probe 1.1.0");
    }
}

#[test]
fn each_loss_of_a_pin_has_to_be_accepted() {
    let alice = locked_world();
    let bob = alice.enter("clone").as_user("bob");
    for _ in 0..2 {
        alice.ok("lock");
        bob.copy_from(&alice, &SHARED_FILES);
        bob.ok("sync -y");
        alice.ok("lock --remove probe");
        bob.copy_from(&alice, &SHARED_FILES);
        bob.fails("run probe").says("not accepted");
        bob.ok("sync -y").says("no longer locked");
    }
}

#[test]
fn a_server_that_is_renamed_by_hand_keeps_its_pin() {
    let world = locked_world();
    world.replace("mcpsmgr.toml", "servers.probe", "servers.renamed");
    world.ok("sync -y");
    world.ok("call renamed echo");
    assert!(!world.read("mcpsmgr.lock").contains("pins.probe"));
}

#[test]
fn a_server_that_fails_leaves_the_tree_that_it_shares() {
    let world = with_npm(World::with_programs());
    world.ok("add good -a claude-code -y -- npx probe");
    world.ok("add bad -a claude-code -y -- npx probe --expect /nowhere");
    world.fails("lock").says("cannot lock `bad`");
    world.ok("call good echo");
}

#[test]
fn an_imported_server_is_said_to_wait_for_the_lock() {
    let world = locked_world();
    world.write(
        ".cursor/mcp.json",
        r#"{"mcpServers": {"docs": {"command": "npx", "args": ["docs"]}}}"#,
    );
    world.ok("import -y").says("`docs` is not locked until");
}
