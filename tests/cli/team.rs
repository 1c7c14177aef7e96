use serde_json::json;

use crate::support::World;

const FILES: [&str; 4] = [
    ".mcp.json",
    ".codex/config.toml",
    "opencode.json",
    "mcpsmgr.toml",
];

fn author() -> World {
    let world = World::new();
    world.ok("add zeta -a claude-code,codex,opencode -y -- npx zeta@1");
    world.ok("add db -a codex,claude-code -y -e DB_TOKEN=hunter2 -- npx db@1");
    world.ok("add alpha --url https://h/mcp -H 'X-Key: ${KEY}' -a opencode,claude-code -y");
    world.ok("init").prints("3 servers for 3 agents");
    world.assert_nowhere("hunter2");
    world
}

fn clone_of(author: &World) -> World {
    let world = World::new();
    world.write("mcpsmgr.toml", author.read("mcpsmgr.toml"));
    world
}

#[test]
fn a_clone_gets_the_same_bytes_after_seeing_the_commands_and_giving_the_secret() {
    let author = author();
    author.ok("sync --check");
    let clone = clone_of(&author);
    clone.fails("sync --check").prints("+[mcp_servers.zeta]");
    clone.fails("sync").says("npx zeta@1").says("-y");
    clone.fails("sync -y").says("--var DB_TOKEN=");
    assert!(!clone.path(".mcp.json").exists());
    clone.ok("sync -y --offline --var DB_TOKEN=mine");
    FILES
        .iter()
        .for_each(|file| assert_eq!(clone.read(file), author.read(file), "{file}"));
    assert_eq!(clone.ok("sync").hides("npx").stdout, "");
}

#[test]
fn add_remove_and_deploy_keep_the_file_current_and_its_comments() {
    let world = author();
    world.replace(
        "mcpsmgr.toml",
        "command = \"npx\"",
        "command = 'npx' # ours",
    );
    let before = world.read("mcpsmgr.toml");
    world.ok("add playwright -a cursor -y");
    assert_eq!(
        world.data("mcpsmgr.toml")["servers"]["zeta"]["agents"],
        json!(["claude-code", "codex", "opencode"])
    );
    world.ok("undo");
    world.ok("add playwright -a codex -y");
    world.ok("remove playwright -y");
    assert_eq!(world.read("mcpsmgr.toml"), before);
    world.replace("~/.mcps-manager/servers/zeta.json", "zeta@1", "zeta@2");
    world
        .ok("deploy -r")
        .says("`mcpsmgr deploy zeta` puts the stored one there");
    assert_eq!(world.read("mcpsmgr.toml"), before);
    world.ok("deploy zeta");
    assert_eq!(
        world.read("mcpsmgr.toml"),
        before.replace("zeta@1", "zeta@2")
    );
    world.ok("sync --check");
}

#[test]
fn a_pulled_change_is_shown_and_never_gets_the_old_secret() {
    let world = author();
    world.replace("mcpsmgr.toml", "db@1", "db@2");
    let pulled = world.read("mcpsmgr.toml");
    world
        .ok("deploy -r")
        .says("`db` is new or changed in mcpsmgr.toml");
    world.fails("run db").says("mcpsmgr sync");
    assert_eq!(world.read("mcpsmgr.toml"), pulled);
    world
        .fails("sync -y -f")
        .says("npx db@2")
        .says("needs the secret `DB_TOKEN`");
    world.ok("sync -y --var DB_TOKEN=new");
    assert_eq!(
        world.data("~/.mcps-manager/private/secrets.json"),
        json!({"db": {"DB_TOKEN": "hunter2"}})
    );
    assert_eq!(
        world.ok("info db --json").json()["variables"][0]["layer"],
        "local"
    );
}

#[test]
fn what_the_file_no_longer_lists_is_removed_and_hand_written_entries_stay() {
    let world = author();
    world.replace(
        ".mcp.json",
        "\"mcpServers\": {",
        "\"mcpServers\": {\"mine\": {\"command\": \"x\"},",
    );
    world.write(
        "mcpsmgr.toml",
        "agents = ['claude-code']\n[servers.zeta]\ncommand = 'npx'\nargs = ['zeta@1']",
    );
    world.ok("sync").prints("- zeta <- Codex");
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["mine", "zeta"]
    );
    assert!(!world.path(".codex").exists());
}

#[test]
fn a_stored_namesake_is_never_replaced_unasked() {
    let clone = clone_of(&author());
    clone.ok("install --name zeta -- my-zeta");
    clone.ok("install --name db -e DB_TOKEN=precious -- my-db");
    let stored = ["zeta", "db"].map(|name| clone.stored(name));
    clone.fails("sync -y").says("was given for another command");
    clone.ok("sync -y --var DB_TOKEN=x");
    clone.ok("deploy -r").says("The stored `zeta` differs");
    assert_eq!(["zeta", "db"].map(|name| clone.stored(name)), stored);
    assert_eq!(
        clone.data("~/.mcps-manager/private/secrets.json"),
        json!({"db": {"DB_TOKEN": "precious"}})
    );
    assert!(clone.read(".mcp.json").contains("zeta@1"));
}

#[test]
fn a_cloned_file_cannot_reach_a_machine_wide_file() {
    let world = World::new();
    world.write("~/.claude.json", "{}").write(
        "mcpsmgr.toml",
        "agents = ['hermes-agent']\n[servers.x]\ncommand = 'x'",
    );
    world.fails("sync -y").says("only a machine-wide file");
    world.replace("mcpsmgr.toml", "hermes-agent", "claude-code");
    std::os::unix::fs::symlink("../home/.claude.json", world.path(".mcp.json")).unwrap();
    world.fails("sync -y").says("outside the project");
    assert!(world.read("~/.claude.json") == "{}" && !world.path("~/.hermes").exists());
}

#[test]
fn refresh_all_reaches_every_project_and_forgets_a_vanished_one() {
    let world = World::with_server("docs");
    for project in ["one", "two", "broken", "gone"] {
        world
            .write(&format!("~/{project}/x"), "")
            .ok(&format!("add docs -a cursor -C ~/{project}"));
    }
    std::fs::remove_dir_all(world.path("~/gone")).unwrap();
    world.write("~/broken/.cursor/mcp.json", "{").replace(
        "~/.mcps-manager/servers/docs.json",
        "docs-mcp",
        "docs-mcp@2",
    );
    world
        .fails("deploy -r --all")
        .prints("~ docs -> Cursor in ~/one")
        .says("`~/gone` is gone")
        .says("`~/broken` is left as it is");
    assert!(world.read("~/two/.cursor/mcp.json").contains("@2"));
    world.fails("deploy -r --all").hides("gone");
}

#[test]
fn status_reads_each_state_from_the_real_files() {
    let world = World::new();
    ["fine", "old", "edited", "erased"]
        .iter()
        .for_each(|name| drop(world.ok(&format!("add {name} -a codex -y -- {name}-mcp"))));
    world.ok("status --check");
    world.replace("~/.mcps-manager/servers/old.json", "old-mcp", "new-mcp");
    world.replace(".codex/config.toml", "edited-mcp", "mine");
    world.replace(
        ".codex/config.toml",
        "mcp_servers.erased",
        "mcp_servers.stray",
    );
    let table = "SERVER  Codex\nedited  edited by hand\nerased  missing\nfine    in sync\nold     outdated\nstray   unmanaged\n";
    assert_eq!(world.fails("status --check").stdout, table);
    world.ok("deploy -r -f");
    world.ok("status --check");
}
