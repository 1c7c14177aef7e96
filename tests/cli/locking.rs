//! `lock` as far as it needs no Node and no Python. `tests/live/locking.py` has the rest, with npm and uv.

use serde_json::json;

use crate::support::{World, fixture, remote_fixture};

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

/// Puts a stand-in for npm on the `PATH`. Its one package, `probe`, is the fixture server at the version
/// that is in the file `newest`.
fn with_npm(world: World) -> World {
    let newest = world.root.join("newest").display().to_string();
    let hash = format!("sha512-{}", "a".repeat(86));
    let lock = json!({"packages": {
        "": {"dependencies": {"probe": "*"}},
        "node_modules/probe": {"version": "%s", "integrity": hash},
    }});
    let script = format!(
        r#"PATH=/usr/bin:/bin
case " $* " in
*" install "*) printf '{lock}' "$(cat {newest})" > package-lock.json ;;
*" ci "*)
    mkdir -p node_modules/probe node_modules/.bin
    echo '{{"name": "probe", "bin": "probe"}}' > node_modules/probe/package.json
    ln -s {} node_modules/.bin/probe ;;
*) exit 1 ;;
esac"#,
        fixture()
    );
    world.program("npm", &script);
    world.program(
        "node",
        r#"echo "{\"program\": \"$0\", \"os\": \"linux\", \"cpu\": \"x64\"}""#,
    );
    publish(&world, "1.0.0");
    world
}

fn publish(world: &World, version: &str) {
    std::fs::write(world.root.join("newest"), version).unwrap();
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
    bob.run("add probe -a claude-code -y --force -- npx -y probe");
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
    asked()
        .answers("Install and start these packages?", "y")
        .exits(0);
    world.ok("list").prints("1.1.0");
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
