//! Several projects on one machine: each keeps its own servers and values, wherever commands are given.

use std::fs;

use serde_json::json;

use crate::support::World;

const LIST: &str = r#"agents = ["claude-code"]

[servers.db]
command = "show"
args = ["read-only"]
env = { API_TOKEN = "${API_TOKEN}" }
secrets = ["API_TOKEN"]
"#;

fn two_projects() -> (World, World) {
    let first = World::with_programs();
    first.ok("add db -a claude-code -y -e API_TOKEN=dev-secret -- show dev");
    let second = first.enter("second");
    (first, second)
}

#[test]
fn a_different_value_is_kept_for_the_project_that_it_was_given_in() {
    let (first, second) = two_projects();
    second
        .ok("add db -a claude-code -y --var API_TOKEN=prod-secret")
        .says("kept for this project alone")
        .hides("prod-secret");
    assert_eq!(first.received("db"), "args=dev token=dev-secret level=");
    assert_eq!(second.received("db"), "args=dev token=prod-secret level=");
    second.assert_nowhere("prod-secret");

    first
        .ok("status --check")
        .prints("store (API_TOKEN: store)");
    second
        .ok("status --check")
        .prints("store (API_TOKEN: local)");
    second
        .ok("info db")
        .prints("API_TOKEN (stored secret) in your local layer");
    assert_eq!(
        second.ok("secret list --local --json").json()["secrets"],
        json!([{"server": "db", "name": "API_TOKEN", "layer": "local"}])
    );
}

#[test]
fn force_gives_a_projects_value_to_all_only_when_it_is_named() {
    let first = World::with_programs();
    let second = first.enter("second");
    first.program("npx", "echo $API_TOKEN");
    first.ok("add npm:db -a claude-code -y -e API_TOKEN=dev-secret");
    second
        .ok("add npm:db -a claude-code -y -e API_TOKEN=prod-secret")
        .says("`--force` changes it for all");
    second.ok("add db -a claude-code -f");
    assert_eq!(first.received("db"), "dev-secret");
    second.ok("add db -a claude-code -f --var API_TOKEN=prod-secret");
    assert_eq!(first.received("db"), "prod-secret");
}

#[test]
fn a_different_definition_is_kept_for_its_project_and_force_replaces_the_stored_one() {
    let (first, second) = two_projects();
    second
        .ok("add db -a claude-code -y -e API_TOKEN=prod-secret -- show prod")
        .says("kept for this project alone");
    assert_eq!(first.received("db"), "args=dev token=dev-secret level=");
    assert_eq!(second.received("db"), "args=prod token=prod-secret level=");
    let info = second.ok("info db --json").json();
    assert_eq!(
        (&info["layer"], &info["hides"]),
        (&json!("local"), &json!(["store"]))
    );

    second
        .ok("add db -a claude-code -f -e API_TOKEN=prod-secret -- show prod")
        .says("for `/");
    assert_eq!(first.received("db"), "args=prod token=prod-secret level=");
}

#[test]
fn a_token_is_asked_for_once_and_a_server_that_nothing_else_uses_is_replaced() {
    let (first, second) = two_projects();
    second.ok("add db -a claude-code");
    assert_eq!(second.received("db"), first.received("db"));
    first.ok("remove db -y");
    second
        .ok("add db -a claude-code -y -e API_TOKEN=new-secret -- show new")
        .hides("kept for");
    assert_eq!(second.stored("db")["default"]["args"], json!(["new"]));
}

#[test]
fn a_change_to_the_store_names_the_projects_that_it_reaches() {
    let (first, second) = two_projects();
    second.ok("add db -a claude-code");
    first
        .pipe("secret set db API_TOKEN", "rotated")
        .exits(0)
        .says("second` too");
    first.ok("edit db -e LEVEL=2").says("second` too");
    assert_eq!(second.received("db"), "args=dev token=rotated level=2");
}

#[test]
fn a_second_projects_import_keeps_its_own_launch_and_token() {
    let first = World::with_programs();
    let second = first.enter("second");
    for (world, name) in [(&first, "alpha"), (&second, "beta")] {
        let entry = json!({"command": "show", "args": [name], "env": {"API_TOKEN": format!("{name}-secret")}});
        world.write(
            ".mcp.json",
            json!({"mcpServers": {"db": entry}}).to_string(),
        );
        world.ok("import -y");
    }
    first.ok("deploy --refresh --all");
    assert_eq!(first.received("db"), "args=alpha token=alpha-secret level=");
    assert_eq!(second.received("db"), "args=beta token=beta-secret level=");
}

#[test]
fn each_checkout_runs_what_its_own_list_says_and_sync_stores_no_server() {
    let first = World::with_programs();
    let second = first.enter("second");
    first
        .write("mcpsmgr.toml", LIST)
        .ok("sync -y --var API_TOKEN=one");
    second
        .write("mcpsmgr.toml", LIST.replace("read-only", "read-write"))
        .ok("sync -y --var API_TOKEN=two");
    first.ok("deploy --refresh --all");
    assert_eq!(first.read("mcpsmgr.toml"), LIST);
    assert_eq!(first.received("db"), "args=read-only token=one level=");
    assert_eq!(second.received("db"), "args=read-write token=two level=");
    assert!(!first.path("~/.mcps-manager/servers/db.json").exists());
}

#[test]
fn a_clones_list_decides_for_that_project_alone_and_only_once_accepted() {
    let world = World::with_programs();
    world.ok("add db -a codex --global -y -e API_TOKEN=mine -- show mine");
    let before = world.read("~/.codex/config.toml");
    let machine_wide = world.data("~/.codex/config.toml")["mcp_servers"]["db"].clone();
    world.write("mcpsmgr.toml", LIST);
    world
        .start_entry(&machine_wide)
        .exits(0)
        .prints("args=mine token=mine");

    world.fails("sync -y").says("given for another command");
    world.ok("sync -y --var API_TOKEN=teams");
    world.ok("deploy --refresh");
    assert_eq!(world.read("~/.codex/config.toml"), before);
    world
        .start_entry(&machine_wide)
        .exits(0)
        .prints("args=read-only token=teams");
    world
        .ok("status --global")
        .prints("mcpsmgr.toml (API_TOKEN: local)");
    world
        .enter("second")
        .start_entry(&machine_wide)
        .exits(0)
        .prints("args=mine token=mine");
}

#[test]
fn every_command_finds_the_project_from_a_subdirectory() {
    let world = World::with_programs().in_git();
    let deep = world.enter("project/src/deep");
    deep.ok(
        "add files -a claude-code -e API_TOKEN=secret -- show '${workspaceFolder}/docs' ./tool.js",
    )
    .says("`${workspaceFolder}/src/deep/tool.js`");
    deep.ok("init");
    deep.ok("sync --check");
    deep.ok("status --check").prints("files");
    assert!(fs::read_dir(&deep.cwd).unwrap().next().is_none());
    let expected = format!(
        "args={0}/docs {0}/src/deep/tool.js token=secret",
        world.cwd.display()
    );
    deep.start_entry(&world.claude_entry("files"))
        .exits(0)
        .prints(&expected);

    world.ok("add inner -a cursor -C src -- show");
    assert!(world.path("src/.cursor/mcp.json").exists());
    deep.ok("status").prints("inner").hides("files");
    deep.start_entry(&world.claude_entry("files"))
        .exits(0)
        .prints(&expected);
}

#[test]
fn the_home_directory_is_no_project() {
    let world = World::with_programs();
    world.ok("add db -a codex --global -y -e API_TOKEN=secret -- show");
    let home = world.enter("home");
    let before = home.snapshot();
    home.ok("deploy --refresh");
    home.ok("status --check -a codex").prints("in sync");
    home.fails("remove db -y").says("--global");
    home.fails("add db -a cursor").says("is not a project");
    home.fails("init").says("is not a project");
    assert_eq!(home.snapshot(), before);
    home.enter("home/notes").ok("add db -a codex");
    assert!(world.path("~/notes/.codex/config.toml").exists());
}

#[test]
fn a_moved_project_keeps_its_values_its_hand_edits_and_its_undo() {
    for is_in_git in [true, false] {
        let (_first, mut second) = two_projects();
        if is_in_git {
            second = second.in_git();
        }
        second.ok("add db -a claude-code --var API_TOKEN=prod-secret");
        second.ok("add notes -a cursor -- show notes");
        second.ok("add extra -a codex -- show");
        second.replace(
            ".cursor/mcp.json",
            "\"notes\"\n",
            "\"notes\", \"--read-only\"\n",
        );
        fs::rename(&second.cwd, second.root.join("moved")).unwrap();

        let moved = second.enter("moved");
        assert_eq!(moved.received("db"), "args=dev token=prod-secret level=");
        moved.ok("undo").prints("add extra");
        assert!(!moved.path(".codex").exists());
        moved.fails("deploy --refresh").says("edited by hand");
        assert!(moved.read(".cursor/mcp.json").contains("--read-only"));
    }
}

#[test]
fn a_worktree_has_its_projects_values_and_a_new_clone_at_the_same_path_has_none() {
    let (first, second) = two_projects();
    let second = second.in_git();
    second.ok("add db -a claude-code --var API_TOKEN=prod-secret");
    second.ok("add inline -a cursor --inline-secrets -e API_TOKEN=inline-secret -- show");
    let worktree = second.worktree("feature");
    worktree.copy_from(&second, &[".mcp.json"]);
    assert_eq!(worktree.received("db"), "args=dev token=prod-secret level=");
    worktree.ok("status --check");

    let entry = second.claude_entry("db");
    fs::remove_dir_all(&second.cwd).unwrap();
    let clone = first.enter("second").in_git();
    first.ok("deploy --refresh --all").says("is gone");
    clone.assert_nowhere("inline-secret");
    clone
        .start_entry(&entry)
        .exits(0)
        .prints("token=dev-secret");
}

#[test]
fn switching_branches_asks_nothing_and_restores_no_file() {
    let world = World::with_programs().in_git();
    let newer = LIST.replace("read-only", "read-write");
    world
        .write("mcpsmgr.toml", LIST)
        .ok("sync -y --var API_TOKEN=secret");
    world
        .write("mcpsmgr.toml", &newer)
        .ok("sync -y --var API_TOKEN=secret");
    world.write("mcpsmgr.toml", LIST).ok("sync");
    assert_eq!(world.received("db"), "args=read-only token=secret level=");

    world.switch_branch("plain");
    for file in ["mcpsmgr.toml", "mcpsmgr.lock", ".mcp.json"] {
        fs::remove_file(world.path(file)).unwrap();
    }
    world.ok("deploy --refresh --all");
    world.ok("status --check");
    assert!(!world.path(".mcp.json").exists());
}

#[test]
fn adoption_drops_no_argument_and_no_value_and_import_keeps_the_difference() {
    let (first, second) = two_projects();
    for entry in [
        json!({"command": "show", "args": ["dev", "--read-only"], "env": {"API_TOKEN": "dev-secret"}}),
        json!({"command": "show", "args": ["dev"], "env": {"API_TOKEN": "work-secret"}}),
    ] {
        second.write(
            ".mcp.json",
            json!({"mcpServers": {"db": entry}}).to_string(),
        );
        let before = second.snapshot();
        second
            .fails("status --check")
            .prints("conflict")
            .says("mcpsmgr import db");
        second.fails("deploy --refresh").hides("work-secret");
        second
            .fails("doctor --dry-run")
            .prints("a different server");
        assert_eq!(second.snapshot(), before);
    }
    second.ok("import db -y");
    second.ok("status --check");
    assert_eq!(second.received("db"), "args=dev token=work-secret level=");
    assert_eq!(first.received("db"), "args=dev token=dev-secret level=");
}

#[test]
fn the_advice_for_a_deleted_machine_wide_entry_restores_it() {
    let world = World::with_programs();
    world.ok("add notes -a claude-code --global -- show");
    world.write("~/.claude.json", "{}");
    world
        .ok("status --check")
        .prints("removed")
        .says("`mcpsmgr deploy --refresh --global`");
    world.ok("deploy --refresh --global").prints("+ notes");
}

#[test]
fn removing_what_is_not_there_fails_and_says_where_it_is() {
    let (first, second) = two_projects();
    first.ok("add wide -a claude-code --global -- show");
    first.ok("install --name spare -- show");
    first
        .fails("remove wide -y")
        .says("remove wide -a claude-code --global");
    first
        .fails("remove db -a cursor")
        .says("remove db -a claude-code");
    first
        .fails("remove spare -y")
        .says("mcpsmgr uninstall spare");
    first.fails("remove db spare -y");
    second
        .fails("remove db -y")
        .says("project`")
        .says("remove db --all");
    second.fails("remove wide --all").says("--global");

    second.ok("add db -a cursor");
    second
        .ok("remove db --all")
        .prints("- db <- Cursor")
        .prints("- db <- Claude Code in");
    assert!(!first.path(".mcp.json").exists());
    second.fails("remove db --all");
}

#[test]
fn uninstall_takes_out_the_entries_that_could_no_longer_start() {
    let (first, second) = two_projects();
    second.ok("add db -a claude-code");
    second.ok("init");
    let third = first.enter("third");
    third.ok("add db -a claude-code");
    let dead = third.read(".mcp.json");
    first.ok("uninstall db").prints("- db <- Claude Code in");
    assert!(!first.path(".mcp.json").exists() && !third.path(".mcp.json").exists());
    assert_eq!(second.received("db"), "args=dev token=dev-secret level=");
    second.ok("status --check");

    third.write(".mcp.json", dead);
    third.fails("status --check").prints("broken");
    third.fails("deploy --refresh").says("no server named `db`");
}

#[test]
fn undo_lists_the_changes_with_their_projects() {
    let (first, second) = two_projects();
    second.ok("add db -a cursor");
    let changes = first.ok("undo --list --json").json()["changes"].clone();
    assert_eq!(changes[0]["project"], json!(second.cwd));
    assert_eq!(
        changes[0]["files"],
        json!([second.path(".cursor/mcp.json")])
    );
    assert_eq!(changes[1]["project"], json!(first.cwd));
    first.ok("undo").prints("made in `").prints("- /");
    assert_eq!(first.ok("undo --list").stdout.lines().count(), 2);
}

#[test]
fn all_means_every_agent_that_is_found_and_short_names_work() {
    let world = World::with_server("docs");
    world
        .write("~/.codex/config.toml", "")
        .write("~/.hermes/config.yaml", "")
        .write(".cursor/rules/a.md", "");
    let added = world
        .ok("add docs -a all,Claude,gemini")
        .says("-a hermes-agent");
    assert_eq!(
        added.stdout,
        "  + docs -> Claude Code\n  + docs -> Gemini CLI\n  + docs -> Codex\n  + docs -> Cursor\n"
    );
    assert_eq!(world.ok("remove docs -a all").stdout.lines().count(), 4);
    world.ok("add docs -a all --global").prints("Hermes Agent");
}

#[test]
fn the_machine_wide_list_rebuilds_a_new_laptop() {
    let old = World::with_programs();
    old.ok("add db -a codex,hermes --global -e API_TOKEN=secret -- show db");
    old.ok("init --global").prints("1 server for 2 agents");
    old.ok("add notes -a codex --global -- show notes");
    old.ok("sync --global --check");

    let new = old.as_user("laptop");
    new.copy_from(&old, &["~/.mcps-manager/mcpsmgr.toml"]);
    new.fails("sync --global --check");
    new.fails("sync --global").says("--var API_TOKEN=");
    new.ok("sync --global --var API_TOKEN=other");
    for file in ["~/.codex/config.toml", "~/.hermes/config.yaml"] {
        assert_eq!(new.read(file), old.read(file));
    }
    new.start_entry(&new.data("~/.codex/config.toml")["mcp_servers"]["db"])
        .exits(0)
        .prints("args=db token=other");
}
