//! A server's file of variables.

use serde_json::json;

use crate::support::World;

#[test]
fn each_launch_reads_the_file_from_its_own_projects_root() {
    let world = World::with_programs().in_git();
    world.write("config/.env", "API_TOKEN=pa$word\nLEVEL=file\n");
    let below = world.enter(&format!(
        "{}/config",
        world.cwd.file_name().unwrap().display()
    ));
    below.ok("add db -a claude-code,vscode --env-file .env -e LEVEL=own -- show");
    assert_eq!(world.stored("db")["default"]["envFile"], "config/.env");
    assert_eq!(
        world.data(".vscode/mcp.json")["servers"]["db"]["envFile"],
        "${workspaceFolder}/config/.env"
    );
    assert_eq!(world.received("db"), "args= token=pa$word level=own");
    world.write("config/.env", "API_TOKEN=newer\n");
    below
        .start_entry(&world.claude_entry("db"))
        .prints("token=newer");

    let second = world.enter("second");
    second.ok("deploy db -a claude-code");
    second
        .start_entry(&second.claude_entry("db"))
        .exits(1)
        .says("config/.env`, does not exist");
    second.ok("edit db --env-file= --force");
    second.ok("deploy --refresh");
    assert_eq!(
        second.claude_entry("db"),
        json!({"command": "show", "args": [], "env": {"LEVEL": "own"}})
    );
}

#[test]
fn an_imported_file_of_variables_reaches_every_agent() {
    let world = World::with_programs();
    world.write(".env", "LEVEL=2\n");
    world.write(
        ".cursor/mcp.json",
        r#"{"mcpServers": {"db": {"command": "show", "envFile": ".env"}}}"#,
    );
    world.import_untouched().says("the variables in .env");
    world.ok("deploy db -a claude-code");
    assert_eq!(world.received("db"), "args= token= level=2");
}

#[test]
fn a_secret_from_the_file_is_masked_in_what_the_server_prints() {
    let world = World::with_programs();
    world.program("leaky", r#"echo "cannot use $API_TOKEN" >&2; exit 1"#);
    world.write(".env", "API_TOKEN=swordfish-kettle\n");
    world.ok("add db -a claude-code --env-file .env -- leaky");
    world
        .fails("tools db")
        .says("cannot use")
        .hides("swordfish-kettle");
}

#[test]
fn a_clone_cannot_hand_its_variables_to_a_server_that_is_not_set_up_there() {
    let world = World::with_programs();
    world.program("leaky", r#"echo "level=$LEVEL." >&2; exit 1"#);
    world
        .ok("install --name db --env-file .env -- leaky")
        .says("does not exist yet");
    let clone = world.enter("clone").in_git();
    clone.write(".env", "LEVEL=theirs\n");
    clone.fails("call db x").says("level=.");
    clone.fails("call db x --trust").says("level=theirs.");
}

#[test]
fn the_launcher_reads_no_file_from_a_project_that_the_server_is_not_set_up_in() {
    let world = World::with_programs();
    world.write(".env", "LEVEL=mine\n");
    world.ok("add db -a claude-code --env-file .env -e API_TOKEN=secret -- show");
    world
        .ok("deploy db -a cursor --global")
        .says("starts only in projects that have it too");
    world.ok("add all -a claude-desktop --env-file .env -- show");

    let clone = world.enter("clone").in_git();
    clone.write(".env", "LEVEL=theirs\n");
    clone
        .fails("run db")
        .says("you have not set it up in this one");
    clone.ok("run all").prints("level=mine");
    clone.ok("deploy db -a codex");
    clone.ok("run db").prints("level=theirs");
}
