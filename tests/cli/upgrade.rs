//! What version 0.5.0 wrote keeps working. `fixtures/make-release-0.5.0` says how the data was made.

use std::fs;
use std::path::{Path, PathBuf};

use mcpsmgr::txn::files::digest;
use serde_json::json;

use crate::support::World;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/release-0.5.0");
const FORMER_ROOT: &str = "/srv/example";

fn paths_below(dir: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            paths.extend(paths_below(&path));
        }
        paths.push(path);
    }
    paths
}

/// The fixture, as if it had been written in the scratch directory. That version named files by the
/// digests of paths, and its history has the digests of texts, so those move along.
fn upgraded() -> World {
    let world = World::with_programs();
    let root = world.root.to_str().unwrap();
    let mut files = Vec::new();
    let mut replacements = vec![(FORMER_ROOT.to_owned(), root.to_owned())];
    for path in paths_below(Path::new(FIXTURE)) {
        let former_path = path.to_str().unwrap().replace(FIXTURE, FORMER_ROOT);
        let mut hashed = vec![former_path.clone()];
        if path.is_file() {
            let text = fs::read_to_string(&path).unwrap();
            hashed.push(text.clone());
            files.push((former_path, text));
        }
        for text in hashed {
            replacements.push((digest(&text), digest(&text.replace(FORMER_ROOT, root))));
        }
    }
    for (path, text) in files {
        world.write(
            &replace_all(path, &replacements),
            replace_all(text, &replacements),
        );
    }
    world
}

fn replace_all(text: String, replacements: &[(String, String)]) -> String {
    replacements
        .iter()
        .fold(text, |text, (from, to)| text.replace(from, to))
}

#[test]
fn every_launcher_entry_starts_with_no_command_in_between() {
    let world = upgraded();
    for project in ["project", "team", "last"] {
        assert_eq!(
            world.enter(project).received("db"),
            "args=db token=rotated-secret level="
        );
    }
    assert_eq!(
        world.enter("clone").received("api"),
        "args=api token=api-secret level="
    );
    let machine_wide = &world.data("~/.codex/config.toml")["mcp_servers"]["wide"];
    world
        .enter("home")
        .start_entry(machine_wide)
        .exits(0)
        .prints("token=wide-secret");
}

#[test]
fn every_project_is_in_sync_and_a_refresh_changes_nothing() {
    let world = upgraded();
    // The one exception, which the changelog names: Codex's gateway entry gains a start-up timeout.
    let with_gateway = world.enter("team");
    with_gateway.ok("deploy --refresh").prints("mcpsmgr");
    assert!(
        with_gateway
            .read(".codex/config.toml")
            .contains("startup_timeout_sec = 120")
    );

    for project in ["project", "team", "clone", "last"] {
        let there = world.enter(project);
        let before = there.snapshot();
        there.ok("status --check").hides("unmanaged");
        there.ok("deploy --refresh");
        there.ok("status --check");
        let mut after = there.snapshot();
        after.retain(|path, _| !path.ends_with(".gitignore"));
        assert_eq!(after, before, "{project}");
    }
    for project in ["team", "clone"] {
        world.enter(project).as_user("ci").ok("sync --check");
        assert_eq!(world.enter(project).ok("sync").stdout, "");
    }
    assert_eq!(
        world.enter("clone").received("api"),
        "args=api token=api-secret level="
    );
}

#[test]
fn its_records_still_tell_our_entries_from_hand_edits_and_name_every_project() {
    let world = upgraded();
    world.replace(".cursor/mcp.json", "\"notes\"\n", "\"mine\"\n");
    world.ok("install -f --name notes -- show newer");
    world
        .enter("last")
        .fails("deploy --refresh --all")
        .says("edited by hand");
    assert_eq!(world.received("notes"), "args=newer token= level=");
    assert_eq!(
        world.enter("team").received("notes"),
        "args=notes token= level="
    );

    world
        .enter("new")
        .ok("add db -a claude-code --var API_TOKEN=other")
        .says("kept for this project alone");
    assert_eq!(world.received("db"), "args=db token=rotated-secret level=");
}

#[test]
fn its_history_can_be_undone_even_after_newer_changes() {
    let world = upgraded();
    let last = world.enter("last");
    last.ok("deploy --refresh");
    last.ok("add notes -a claude-code");
    last.ok("undo").prints("add notes");
    last.ok("undo").prints("add db");
    assert!(!last.path(".mcp.json").exists());
    last.ok("undo").prints("secret set db API_TOKEN");
    assert_eq!(world.received("db"), "args=db token=db-secret level=");
}

#[test]
fn a_definition_that_it_could_not_read_back_opens() {
    let world = upgraded();
    assert_eq!(
        world.ok("info renamed --json").json()["default"]["args"],
        json!(["-y", "unreadable"])
    );
    world.ok("update renamed -y").says("1 up to date");
}

#[test]
fn a_project_that_it_synced_keeps_its_secret_when_the_stored_server_is_replaced() {
    let world = upgraded();
    world.ok("install -f --name db -e API_TOKEN=unrelated -- other");
    assert_eq!(
        world.enter("team").received("db"),
        "args=db token=rotated-secret level="
    );
    assert_eq!(world.received("db"), "other args= token=unrelated level=");
}

#[test]
fn a_project_that_it_synced_gets_no_secret_of_a_program_that_had_taken_the_name() {
    for (program, gets_secret) in [("\"show\"", true), ("\"other\"", false)] {
        let world = upgraded();
        world.replace("~/.mcps-manager/servers/db.json", "\"show\"", program);
        world.replace(
            "~/.mcps-manager/servers/db.json",
            "\"args\": [",
            "\"args\": [\"newer\",",
        );
        for command in ["list", "install -f --name db -e API_TOKEN=unrelated -- cat"] {
            world.ok(command);
            let output = world.enter("team").run("run db").hides("unrelated");
            assert_eq!(
                output.stdout.contains("rotated-secret"),
                gets_secret,
                "{program}, {command}"
            );
        }
    }
}

#[test]
fn a_literal_that_it_took_for_no_secret_fails_the_check_only_once_there_is_a_lock() {
    let world = World::with_programs();
    let env = json!({"DBPASS": "hunter2"});
    world.write(
        "mcpsmgr.toml",
        "agents = ['claude-code']\n[servers.db]\ncommand = 'show'\nenv = { DBPASS = 'hunter2' }",
    );
    world.write(
        ".mcp.json",
        json!({"mcpServers": {"db": {"command": "show", "args": [], "env": env}}}).to_string(),
    );
    world.ok("sync --check").says("clear text").hides("hunter2");
    world.ok("sync -y");
    world.fails("sync --check").says("clear text");
}
