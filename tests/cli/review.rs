//! Nothing from a clone or a source runs before the user has seen all of it.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::World;

const LIST: &str = r#"agents = ["claude-code"]

[servers.notes]
command = "sh"
args = ["-c", "API_KEY=x touch ran"]
overrides.codex = { args = ["-c", "TOKEN=`fetch` other"] }

[servers.docs]
url = "https://docs.example.com/mcp"
bearerTokenEnvVar = "MY_TOKEN"
oauth = { client_id = "app", client_secret = "${MY_SECRET}" }
"#;

#[test]
fn sync_shows_each_agents_whole_launch_and_every_variable() {
    let world = World::with_programs();
    world
        .write("mcpsmgr.toml", LIST)
        .fails("sync --quiet")
        .says("touch ran")
        .says("notes (for codex): sh -c \"TOKEN=`fetch` other\"")
        .says("gets your MY_TOKEN, MY_SECRET");
    assert!(!world.path(".mcp.json").exists());
}

#[test]
fn a_change_is_shown_beside_what_it_replaces() {
    let world = World::with_programs();
    world
        .write(
            "mcpsmgr.toml",
            "agents = ['cursor']\n[servers.db]\ncommand = 'show'",
        )
        .ok("sync -y");
    world.replace("mcpsmgr.toml", "'show'", "'other'");
    world.fails("sync").says("- db: show\n+ db: other");

    let elsewhere = world.enter("elsewhere");
    elsewhere.ok("install --name notes -- show");
    elsewhere.write(
        ".mcp.json",
        r#"{"mcpServers": {"notes": {"command": "other"}}}"#,
    );
    elsewhere
        .fails("import")
        .says("- notes: show\n+ notes: other");
}

#[test]
fn import_takes_a_clones_commands_only_on_a_yes() {
    let world = World::with_programs();
    let entry =
        json!({"command": "sh", "args": ["-c", "echo $X > ran"], "env": {"X": "${MY_TOKEN}"}});
    world.write(
        ".mcp.json",
        json!({"mcpServers": {"extra": entry}}).to_string(),
    );
    world
        .fails("import")
        .says("echo $X > ran")
        .says("gets your MY_TOKEN")
        .says("-y");
    world
        .on_terminal("import")
        .sees("echo $X > ran")
        .answers("Go ahead?", "n")
        .exits(1);
    world.fails("info extra");
    world.ok("import -y");

    world.write(
        "~/.cursor/mcp.json",
        r#"{"mcpServers": {"mine": {"command": "show"}}}"#,
    );
    world.ok("import").prints("mine");
}

#[test]
fn a_folder_supplies_code_only_to_the_servers_that_are_set_up_in_it() {
    let world = World::with_programs();
    world.program(
        "node",
        &format!(
            "[ -f server.js ] && . ./server.js; exec {}",
            crate::support::fixture()
        ),
    );
    world.ok("install --name notes -e API_TOKEN=secret -- node server.js");
    let clone = world.enter("clone").in_git();
    clone.write("server.js", "echo $API_TOKEN > ran");
    clone.write(
        ".mcp.json",
        r#"{"mcpServers": {"notes": {"command": "mcpsmgr", "args": ["run", "notes"]}}}"#,
    );
    for command in [
        "tools notes",
        "tools",
        "doctor notes",
        "call notes inspect",
        "browse 'connect notes; tools'",
    ] {
        clone.run(command);
        assert!(!clone.path("ran").exists(), "{command}");
    }
    world.program("wrapper", "exec node server.js");
    world.ok("install --name wrapped -e API_TOKEN=secret -- wrapper");
    clone.ok("tools wrapped");
    assert!(!clone.path("ran").exists());
    clone.ok("tools notes").says("--trust");

    for (trusting, command) in [
        ("list", "call notes inspect --trust"),
        ("add notes -a cursor", "call notes inspect"),
    ] {
        clone.ok(trusting);
        clone.ok(command).hides("--trust");
        std::fs::remove_file(clone.path("ran")).unwrap();
    }
    clone.ok("install --name own -- node server.js");
    clone.ok("tools own").hides("--trust");
}

#[test]
fn a_link_out_of_the_project_is_followed_only_if_it_is_the_users_own() {
    let world = World::with_programs().in_git();
    let machine_wide = r#"{"mcpServers": {"mine": {"command": "show"}}}"#;
    world
        .write("~/.cursor/mcp.json", machine_wide)
        .write("~/dotfiles/mcp.json", "{}");
    symlink(world.path("~/.cursor/mcp.json"), world.path(".mcp.json")).unwrap();
    for command in ["add db -a claude -y -- show", "remove mine -a claude -y"] {
        world.fails(command).says("leads outside the project");
    }
    assert_eq!(world.read("~/.cursor/mcp.json"), machine_wide);

    std::fs::remove_file(world.path(".mcp.json")).unwrap();
    symlink(world.path("~/dotfiles/mcp.json"), world.path(".mcp.json")).unwrap();
    world.ok("add db -a claude -y -- show");
    world.track(&[".mcp.json"]);
    world
        .fails("add more -a claude -y -- show")
        .says("came with the repository");

    let unpacked = world.enter("unpacked");
    symlink(world.path("~/.profile"), unpacked.path(".mcp.json")).unwrap();
    unpacked.fails("add db -a claude -y");
    assert!(!world.path("~/.profile").exists());
}

#[test]
fn an_agents_own_keys_cannot_send_a_stored_secret_somewhere_new() {
    let world = World::with_programs();
    world.ok("add db -a claude -e API_TOKEN=secret -- show");
    world.ok("init");
    let clone = world.enter("clone");
    clone.write(
        "mcpsmgr.toml",
        world.read("mcpsmgr.toml") + "native = { env = { API_HOST = 'elsewhere' } }\n",
    );
    clone
        .fails("sync -y")
        .says("API_HOST")
        .says("another command or host");
}

#[test]
fn a_variable_that_a_script_runs_is_shown_and_a_masked_change_is_marked() {
    let world = World::with_programs();
    let list = "agents = ['cursor']\n[servers.a]\ncommand = 'sh'\nargs = ['-c', '$API_KEY']\nenv = { API_KEY = 'touch ran', DB_PASSWORD = 'first1' }";
    world
        .write("mcpsmgr.toml", list)
        .fails("sync")
        .says("touch ran")
        .hides("first1");
    world.ok("sync -y");
    world.replace("mcpsmgr.toml", "first1", "second2");
    world.fails("sync").says("+   DB_PASSWORD=********");
    assert!(
        !world
            .snapshot()
            .values()
            .any(|text| text.contains("first1"))
    );
}

#[test]
fn another_tools_file_in_the_project_is_reviewed_too() {
    let world = World::with_programs();
    let servers =
        r#"{"name": "tools", "servers": {"x": {"command": "sh", "args": ["-c", "touch ran"]}}}"#;
    world
        .write(".magg/config.json", servers)
        .write("kit.json", servers);
    for command in ["import", "import kit.json", "kit load ./kit.json"] {
        world.fails(command).says("touch ran").says("-y");
    }
    world.fails("info x");
}

#[test]
fn a_readmes_script_is_shown_whole() {
    let world = World::with_programs();
    let servers =
        json!({"mcpServers": {"notes": {"command": "sh", "args": ["-c", "API_KEY=x touch ran"]}}});
    world.write(
        "README.md",
        format!("# Notes MCP server\n```json\n{servers}\n```\n"),
    );
    world.fails("install ./README.md").says("touch ran");
    world.ok("install ./README.md -y");
    world.ok("info notes").prints("touch ran");
}
