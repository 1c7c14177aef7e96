use serde_json::json;

use crate::support::{Web, World};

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

#[test]
fn a_fresh_clone_is_in_sync_by_every_commands_account() {
    let author = author();
    let clone = World::new();
    clone.copy_from(&author, &FILES);
    let before = clone.snapshot();
    for command in ["sync --check", "status --check", "deploy --refresh"] {
        clone.ok(command);
    }
    let mut after = clone.snapshot();
    after.retain(|path, _| !path.starts_with(clone.path("~/.mcps-manager")));
    assert_eq!(after, before);
}

#[test]
fn the_check_needs_no_store_to_see_a_removal_a_machine_path_or_a_secret() {
    let author = World::with_programs();
    author.ok("add notes -a cursor -e LEVEL=1 -e API_TOKEN=hunter2 -- show");
    author.ok("add old -a cursor -e DEBUG=1 -- show old");
    author.ok("init");
    let ci = author.as_user("ci");
    let list = ci.read("mcpsmgr.toml");
    let file = ci.read(".cursor/mcp.json");
    ci.ok("sync --check");

    ci.write("mcpsmgr.toml", list.split("[servers.old]").next().unwrap());
    ci.fails("sync --check").prints("@@ old @@");
    ci.write(
        "mcpsmgr.toml",
        list.replace("env = { DEBUG = \"1\" }\n", ""),
    );
    ci.fails("sync --check").prints("\"DEBUG\"");
    ci.write("mcpsmgr.toml", &list);

    let with_path = file.replace("\"mcpsmgr\"", "\"/opt/tools/mcpsmgr\"");
    let with_secret = file.replacen(
        "\"old\": {",
        r#""stray": {"command": "x", "env": {"API_KEY": "hunter3"}}, "old": {"#,
        1,
    );
    ci.write(".cursor/mcp.json", &with_path)
        .fails("sync --check")
        .prints("/opt/tools");
    ci.write(".cursor/mcp.json", &with_secret)
        .fails("sync --check")
        .says("`stray`")
        .hides("hunter3");
    assert!(!ci.path("~/.mcps-manager").exists());

    std::fs::remove_file(ci.path("mcpsmgr.lock")).unwrap();
    ci.ok("sync --check").says("`stray`");
    ci.write(".cursor/mcp.json", &with_path)
        .ok("sync --check")
        .says("a path of one machine");
}

#[test]
fn a_file_that_may_be_committed_holds_no_path_of_this_machine() {
    let world = World::new().in_git();
    let store = world.path("~/dotfiles").display().to_string();
    let custom = world.clone().env("MCPSMGR_HOME", &store);
    custom.program("show", "echo $API_TOKEN $1");
    custom.write("docs/a.md", "").ok("init");
    let docs = world.path("docs").display().to_string();
    custom
        .ok(&format!(
            "add db -a claude-code -e API_TOKEN=secret -- show {docs}"
        ))
        .says("put this program on your PATH");
    for file in [".mcp.json", "mcpsmgr.toml", "mcpsmgr.lock"] {
        assert!(
            !world.read(file).contains(world.root.to_str().unwrap()),
            "{file}"
        );
    }
    assert_eq!(
        world.claude_entry("db"),
        json!({"command": "mcpsmgr", "args": ["run", "db"]})
    );
    world.ok("run db").prints(&format!("secret {docs}"));
}

#[test]
fn a_tracked_file_that_gets_a_launcher_entry_is_said_to_need_mcpsmgr() {
    let world = World::with_programs().in_git();
    world
        .ok("add plain -a cursor -- show")
        .hides("needs mcpsmgr");
    world.track(&[".cursor/mcp.json"]);
    world
        .ok("add db -a cursor -e API_TOKEN=secret -- show")
        .says("needs mcpsmgr")
        .says("--portable");
}

#[test]
fn portable_entries_take_secrets_from_the_environment_and_name_what_cannot() {
    let world = author();
    world.ok("deploy --portable");
    assert_eq!(world.data("mcpsmgr.toml")["portable"], true);
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]["db"],
        json!({"command": "npx", "args": ["db@1"], "env": {"DB_TOKEN": "${DB_TOKEN}"}})
    );
    let clone = clone_of(&world);
    clone.ok("sync -y");
    for file in FILES {
        assert_eq!(clone.read(file), world.read(file), "{file}");
    }
    let before = world.snapshot();
    world
        .fails("add inline -a codex -- npx x --key '${KEY}'")
        .says("`inline`")
        .says("cannot work without mcpsmgr");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_changed_server_reaches_every_agent_that_the_list_gives_it_to() {
    let world = author();
    world
        .ok("add zeta -a cursor -y -- npx zeta@2")
        .prints("~ zeta -> Codex");
    world.ok("sync --check");
}

#[test]
fn a_listed_server_that_is_switched_off_stays_off() {
    let world = World::new();
    let list = "agents = ['codex']\n[servers.notes]\ncommand = 'x'\ndisabled = true\n";
    world.write("mcpsmgr.toml", list).ok("sync -y");
    world.ok("status --check").prints("off");
    world.ok("deploy --refresh");
    assert_eq!(world.read("mcpsmgr.toml"), list);
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"]["notes"]["enabled"],
        false
    );
}

#[test]
fn an_imported_entry_joins_the_list_and_survives_a_sync() {
    let world = World::new();
    world.write(".mcp.json", r#"{"mcpServers": {"mine": {"command": "x"}}}"#);
    world.ok("init").says("mcpsmgr import");
    world.ok("import -y");
    world.ok("sync");
    assert_eq!(world.claude_entry("mine")["command"], "x");
    assert_eq!(
        world.data("mcpsmgr.toml")["servers"]["mine"]["command"],
        "x"
    );
}

#[test]
fn two_agents_that_share_a_file_settle() {
    let world = World::new();
    world.ok("init");
    world.ok("add notes -a copilot,claude -- x");
    for command in [
        "sync",
        "deploy --refresh",
        "status --check",
        "remove notes -y",
        "sync",
    ] {
        world.ok(command);
    }
    assert!(!world.path(".mcp.json").exists());
}

#[test]
fn what_init_writes_can_be_read_back() {
    let world = World::new();
    world.write(
        "~/.mcps-manager/servers/My Server.json",
        r#"{"default": {"command": "x"}}"#,
    );
    world.ok("deploy 'My Server' -a cursor");
    world.ok("init");
    world.ok("status --check").prints("My Server");
}

#[test]
fn update_works_in_a_clone_from_the_source_in_the_list() {
    let manifest = |version: &str| {
        let server = json!({"name": "chat", "config": {"command": "npx", "args": [version]}});
        json!({"schemaVersion": "1.0.0", "name": "chat", "agents": {"*": {"servers": [server]}}})
    };
    let web = Web::new();
    web.serve("/raw/acme/chat/HEAD/mcpsmgr.json", manifest("chat@1"));
    let author = World::new().web(&web);
    author.ok("add acme/chat -a cursor -y -e LEVEL=1 -- --quiet");
    author.ok("init");
    assert_eq!(
        author.data("mcpsmgr.toml")["servers"]["chat"]["source"],
        "acme/chat"
    );

    let clone = author.as_user("teammate");
    clone.ok("sync -y");
    web.serve("/raw/acme/chat/HEAD/mcpsmgr.json", manifest("chat@2"));
    clone.ok("update -y").says("1 updated");
    assert_eq!(
        clone.data(".cursor/mcp.json")["mcpServers"]["chat"],
        json!({"command": "npx", "args": ["chat@2", "--quiet"], "env": {"LEVEL": "1"}})
    );
    clone.ok("sync --check");
    assert!(!clone.path("~/.mcps-manager/servers").exists());
}
