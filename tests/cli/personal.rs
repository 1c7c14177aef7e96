//! `--local`: what is for one user in one project never reaches a file that git tracks.

use serde_json::json;

use crate::support::World;

const TRACKED: [&str; 4] = [
    ".mcp.json",
    ".cursor/mcp.json",
    "mcpsmgr.toml",
    "mcpsmgr.lock",
];

/// A repository whose team has the server `db` in Claude Code and Cursor.
fn team_project() -> World {
    let world = World::with_programs().in_git();
    world.ok("add db -a claude-code,cursor -- show team");
    world.ok("init");
    world.track(&TRACKED);
    world
}

fn tracked_texts(world: &World) -> [String; 4] {
    TRACKED.map(|file| world.read(file))
}

#[test]
fn a_local_server_goes_to_claude_codes_own_layer_and_leaves_no_trace_when_removed() {
    let world = team_project();
    let before = world.snapshot();
    let tracked = tracked_texts(&world);
    world.ok("add scratch -a claude-code --local -e API_TOKEN=secret -- show mine");
    assert_eq!(world.received("scratch"), "args=mine token=secret level=");
    assert_eq!(tracked_texts(&world), tracked);
    world.ok("sync --check");
    world.ok("status --check").prints("scratch");
    world.enter("second").fails("info scratch");

    world.ok("remove scratch -y").hides("Cursor");
    assert_eq!(world.claude_local_entries()["scratch"], json!(null));
    world.ok("remove scratch --local");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn another_agent_gets_an_excluded_file_or_a_refusal_where_git_tracks_it() {
    let world = team_project();
    world.ok("add scratch -a codex --local -- show mine");
    assert_eq!(world.read(".git/info/exclude"), "/.codex/config.toml\n");
    world.ok("sync").hides("scratch");
    world.ok("sync --check");

    let before = world.snapshot();
    world
        .fails("add scratch -a cursor --local")
        .says(".cursor/mcp.json")
        .says("git");
    world
        .fails("add scratch -a hermes --local")
        .says("only a machine-wide file");
    assert_eq!(world.snapshot(), before);
    world.ok("remove scratch --local");
    assert_eq!(world.read(".git/info/exclude"), "");
}

#[test]
fn a_local_version_stands_in_for_the_teams() {
    let world = team_project();
    world.ok("remove db -a cursor");
    let tracked = world.read(".mcp.json") + &world.read("mcpsmgr.toml");
    world.ok("edit db --local -e LEVEL=debug");
    world
        .pipe("secret set db API_TOKEN --local", "mine")
        .exits(0);
    assert_eq!(world.received("db"), "args=team token=mine level=debug");
    assert_eq!(
        world.read(".mcp.json") + &world.read("mcpsmgr.toml"),
        tracked
    );
    world
        .ok("info db")
        .prints("in place of the one in mcpsmgr.toml");
    world.ok("sync --check");

    world
        .ok("remove db --local")
        .says("now comes from mcpsmgr.toml");
    assert_eq!(world.received("db"), "args=team token= level=");
}

#[test]
fn a_teams_server_can_be_switched_off_for_one_agent_of_one_user() {
    let world = team_project();
    let before = world.snapshot();
    let tracked = tracked_texts(&world);
    world.ok("disable db --local -a claude");
    assert_eq!(
        world.data(".claude/settings.local.json"),
        json!({"disabledMcpjsonServers": ["db"]})
    );
    assert_eq!(tracked_texts(&world), tracked);
    let states = world.ok("status --check --json").json()["entries"].clone();
    assert_eq!(
        (&states[0]["state"], &states[1]["state"]),
        (&json!("off"), &json!("in sync"))
    );
    world
        .fails("disable db --local -a cursor")
        .says(".cursor/mcp.json");

    world.ok("enable db --local -a claude");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn init_leaves_local_servers_out() {
    let world = World::with_programs().in_git();
    world.ok("add shared -a codex -- show");
    world.ok("add mine -a claude-code --local -- show private-argument");
    world.ok("init").prints("1 server");
    assert!(!world.read("mcpsmgr.toml").contains("mine"));
    assert_eq!(
        world.received("mine"),
        "args=private-argument token= level="
    );
}

#[test]
fn a_command_without_local_changes_the_teams_version_and_publishes_nothing_of_mine() {
    let world = team_project();
    world.ok("remove db -a cursor");
    world.ok("edit db --local -e LEVEL=private");
    world
        .ok("add db -a claude -e DEBUG=1")
        .says("still stands in");
    let shared = world.read("mcpsmgr.toml") + &world.read(".mcp.json");
    assert!(
        shared.contains("DEBUG") && !shared.contains("private"),
        "{shared}"
    );
    assert_eq!(world.received("db"), "args=team token= level=private");
}

#[test]
fn git_is_asked_about_the_file_that_would_really_be_written() {
    let world = World::with_programs().in_git();
    world
        .write("tools/cursor/mcp.json", "{}")
        .write("opencode.json", "{}");
    std::os::unix::fs::symlink("tools/cursor", world.path(".cursor")).unwrap();
    world.write(
        ".opencode/opencode.json",
        r#"{"mcp": {"db": {"type": "local", "command": ["show"]}}}"#,
    );
    world.ok("import -y");
    world.track(&["tools/cursor/mcp.json", ".opencode/opencode.json"]);
    let before = world.snapshot();
    world
        .fails("add mine -a cursor --local -- show")
        .says("git tracks");
    world
        .fails("edit db --local -e LEVEL=mine")
        .says("git tracks");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_variable_that_only_my_version_needs_never_reaches_a_tracked_entry_or_goes_missing() {
    for through_gateway in [false, true] {
        let world = World::with_programs().in_git();
        world.ok("add db -a codex -e API_TOKEN=secret -- show");
        if through_gateway {
            world.ok("deploy --gateway -y");
        }
        world.ok("edit db --local -e 'LEVEL=${MINE}'");
        assert!(world.read(".codex/config.toml").contains("MINE"));
        world.ok("undo");

        world.track(&[".codex/config.toml"]);
        let before = world.snapshot();
        world
            .fails("edit db --local -e 'LEVEL=${MINE}'")
            .says("git tracks");
        world.ok("edit db --local -e LEVEL=plain");
        world.ok("deploy --refresh");
        assert_eq!(world.snapshot(), before);
    }
}

#[test]
fn two_projects_of_one_repository_cannot_take_each_others_local_entry() {
    let world = World::with_programs().in_git();
    world.write("a/.mcp.json", "{}").write("b/.mcp.json", "{}");
    world.ok("-C a add db -a claude --local -y -- show a");
    world
        .fails("-C b add db -a claude --local -y -- show b")
        .says("another `--name`");
    world.ok("-C a status --check");
}

#[test]
fn a_local_entry_follows_a_rename_and_a_move_and_leaves_nothing_at_the_old_path() {
    let world = team_project();
    world.ok("add scratch -a claude --local -- show mine");
    world.replace(
        "~/.claude.json",
        "\"command\"",
        "\"alwaysLoad\": true, \"command\"",
    );
    world.ok("edit scratch --local --name notes");
    assert_eq!(world.claude_entry("notes")["alwaysLoad"], true);

    std::fs::rename(&world.cwd, world.root.join("moved")).unwrap();
    let moved = world.enter("moved");
    moved.ok("sync --check");
    moved.ok("deploy --refresh");
    assert_eq!(moved.received("notes"), "args=mine token= level=");
    assert_eq!(world.claude_local_entries(), json!({}));
}

#[test]
fn local_changes_to_the_projects_own_version_leave_that_for_the_team() {
    for command in [
        "edit db --local -e LEVEL=mine",
        "secret set db API_TOKEN --local",
    ] {
        let world = World::with_programs().in_git();
        world.enter("ops").ok("add db -a claude -- other");
        world.ok("add db -a claude -y -e API_TOKEN=own -- show own");
        let shared = world.read(".mcp.json");
        world.pipe(command, "mine").exits(0);
        let mine = world.received("db");
        assert!(mine.contains("=mine"), "{mine}");

        world.ok("init");
        assert_eq!(world.read(".mcp.json"), shared);
        assert_eq!(world.received("db"), mine);
        let teammate = world.as_user("teammate");
        teammate.ok("sync -y --var API_TOKEN=theirs");
        assert_eq!(teammate.received("db"), "args=own token=theirs level=");
    }
}

#[test]
fn dropping_a_local_version_brings_back_the_projects_own() {
    let world = World::with_programs().in_git();
    world.enter("ops").ok("add db -a claude -- other");
    world.ok("add db -a claude -y -e API_TOKEN=own -- show own");
    world.ok("edit db --local -e LEVEL=mine -e API_TOKEN=mine");
    assert_eq!(world.received("db"), "args=own token=mine level=mine");
    world
        .fails("edit db --name data")
        .says("has to keep its name");
    world.ok("remove db --local");
    assert_eq!(world.received("db"), "args=own token=own level=");
}

#[test]
fn a_local_value_leaves_the_server_shared() {
    let world = World::with_programs().in_git();
    let ops = world.enter("ops").in_git();
    for project in [&world, &ops] {
        project.ok("add db -a claude -e API_TOKEN=common -- show");
        project
            .pipe("secret set db API_TOKEN --local", "mine")
            .exits(0);
    }
    world.ok("deploy --refresh").hides("No stored server");
    world.ok("add db -a codex").hides("local");
    assert!(!world.path(".git/info/exclude").exists());

    world.ok("edit db --name data");
    for project in [&world, &ops] {
        assert!(project.data(".mcp.json")["mcpServers"]["data"].is_object());
        assert_eq!(project.received("data"), "args= token=mine level=");
    }
    world.ok("init");
    assert!(world.read("mcpsmgr.toml").contains("secrets = "));
    assert_eq!(world.received("data"), "args= token=mine level=");
}

#[test]
fn a_local_value_for_an_exported_variable_changes_no_shared_entry() {
    let world = World::with_programs().in_git();
    world.ok("add db -a claude -e 'API_TOKEN=${API_TOKEN}' -- show");
    let shared = world.read(".mcp.json");
    world
        .pipe("secret set db API_TOKEN --local", "mine")
        .exits(0);
    world
        .enter("ops")
        .ok("add db -a claude --var API_TOKEN=theirs");

    for command in ["deploy --refresh", "init"] {
        world.ok(command);
        assert_eq!(world.read(".mcp.json"), shared, "{command}");
        assert_eq!(world.received("db"), "args= token=mine level=");
    }
}

#[test]
fn the_shared_entry_behind_a_local_version_still_counts_on_the_stored_server() {
    let world = World::with_programs().in_git();
    let ops = world.enter("ops");
    world.ok("add db -a claude -- show");
    world.ok("edit db --local -e LEVEL=mine");
    let shared = world.read(".mcp.json");
    for command in ["add db -a claude -y -- other", "uninstall db"] {
        ops.ok(command);
        world.ok("deploy --refresh");
        assert_eq!(world.read(".mcp.json"), shared, "{command}");
        assert_eq!(world.received("db"), "args= token= level=mine", "{command}");
    }
}

#[test]
fn a_local_value_hides_the_projects_own_and_does_not_replace_it() {
    for undoing in ["remove db --local", "secret remove db API_TOKEN"] {
        let world = World::with_programs();
        world
            .enter("ops")
            .ok("add db -a claude -e API_TOKEN=common -- show");
        world.ok("add db -a claude --var API_TOKEN=own --inline-secrets");
        let shared = world.read(".mcp.json");
        world
            .pipe("secret set db API_TOKEN --local", "mine")
            .exits(0);
        world.ok("deploy --refresh");
        assert_eq!(world.read(".mcp.json"), shared);
        assert_eq!(world.received("db"), "args= token=mine level=");
        world.ok(undoing);
        assert_eq!(world.received("db"), "args= token=own level=", "{undoing}");
    }
}

#[test]
fn dropping_a_local_version_keeps_the_projects_own_value_and_no_replaced_one() {
    let work = World::with_programs();
    let blog = work.enter("blog");
    work.ok("add db -a claude -e API_TOKEN=work-secret -- show");
    blog.ok("add db -a claude --var API_TOKEN=blog-secret");
    blog.ok("edit db --local -e LEVEL=mine");
    blog.ok("remove db --local");
    assert_eq!(blog.received("db"), "args= token=blog-secret level=");

    work.ok("edit db --local -e LEVEL=mine");
    blog.pipe("secret set db API_TOKEN --global", "rotated")
        .exits(0);
    work.ok("remove db --local");
    work.ok("edit db --local -e LEVEL=mine");
    assert_eq!(work.received("db"), "args= token=rotated level=mine");
    work.ok("secret list --global").hides("2 values");
}
