//! What is machine-wide, what is a project's and what is the user's own in a project stay apart.

use serde_json::{Value, json};

use crate::support::World;

fn show(argument: &str) -> Value {
    json!({"db": {"command": "show", "args": [argument]}})
}

fn write_servers(world: &World, file: &str, servers: Value) {
    world.write(file, json!({"mcpServers": servers}).to_string());
}

fn write_local_scopes(world: &World, scopes: &[(&World, Value)]) {
    let mut projects = json!({});
    for (project, servers) in scopes {
        projects[project.cwd.to_str().unwrap()] = json!({"mcpServers": servers, "history": []});
    }
    world.write("~/.claude.json", json!({"projects": projects}).to_string());
}

#[test]
fn claude_codes_local_scope_is_managed_in_every_project_that_it_lists() {
    let first = World::with_programs().in_git();
    let second = first.enter("second");
    let with_token = |token: &str| json!({"db": {"type": "stdio", "command": "show", "env": {"API_TOKEN": token}}});
    let mut home = first.clone();
    home.cwd = first.home.clone();
    write_local_scopes(
        &first,
        &[
            (&first, with_token("hunter1")),
            (&second, with_token("hunter2")),
            (&home, json!({"notes": {"command": "other"}})),
        ],
    );
    first.ok("status --check").prints("unmanaged");

    first
        .ok("import -y -a claude-code")
        .says("which is not the root of a project");
    first.assert_nowhere("hunter");
    assert_eq!(first.received("db"), "args= token=hunter1 level=");
    assert_eq!(second.received("db"), "args= token=hunter2 level=");
    assert_eq!(first.stored("notes")["default"]["command"], "other");
    first.assert_settled();
    second.assert_settled();
    assert!(!first.path(".mcp.json").exists());

    first.ok("init");
    assert!(!first.read("mcpsmgr.toml").contains("db"));
    first.ok("remove db -a claude-code");
    assert_eq!(first.claude_local_entries(), json!({}));
    assert_eq!(second.received("db"), "args= token=hunter2 level=");
}

#[test]
fn a_local_namesake_shadows_the_projects_entry_and_reaches_no_other_file() {
    for own in ["mine", "team"] {
        let world = World::with_programs().in_git();
        write_servers(&world, ".mcp.json", show("team"));
        write_servers(&world, ".cursor/mcp.json", show("team"));
        world.track(&[".mcp.json", ".cursor/mcp.json"]);
        write_local_scopes(&world, &[(&world, show(own))]);
        world.import_untouched().hides("warning");
        world.rebuilt_elsewhere(&[".mcp.json", ".cursor/mcp.json"]);
        world.assert_settled();
        assert!(!world.read("mcpsmgr.toml").contains("mine"));
        assert_eq!(world.claude_local_entries(), show(own));
    }
}

#[test]
fn status_names_a_foreign_local_entry_that_wins_and_remove_takes_it_out() {
    let world = World::with_programs();
    world.ok("add db -a claude-code -- show team");
    write_local_scopes(&world, &[(&world, show("mine"))]);
    world
        .ok("status --check")
        .prints("shadowed")
        .says("from its local scope");
    world.ok("remove db --local -y");
    assert_eq!(world.received("db"), "args=team token= level=");
}

#[test]
fn nothing_machine_wide_reaches_the_list_in_whichever_order_it_is_imported() {
    let desktop = "~/.config/Claude/claude_desktop_config.json";
    for (project_first, cursors) in [
        (false, "private"),
        (false, "team"),
        (true, "private"),
        (true, "team"),
    ] {
        let world = World::with_programs();
        write_servers(&world, ".mcp.json", show("team"));
        if project_first {
            world.import_untouched();
        }
        write_servers(&world, "~/.cursor/mcp.json", show(cursors));
        write_servers(&world, desktop, show("private"));
        world.import_untouched();
        world.ok("status --global --check").hides("unmanaged");
        world.ok("init");
        assert!(!world.read("mcpsmgr.toml").contains("private"));
    }
}

#[test]
fn a_hand_edit_of_a_machine_wide_entry_is_kept_and_changes_no_project() {
    let world = World::with_programs();
    world.ok("add db -a cursor --global -- show one");
    world.replace("~/.cursor/mcp.json", "one", "two");
    world.ok("import db");
    assert_eq!(world.stored("db")["default"]["args"], json!(["two"]));

    world.ok("deploy db -a claude-code");
    world.replace("~/.cursor/mcp.json", "two", "three");
    world
        .ok("import db")
        .says("its server is named `db-global`");
    world.assert_settled();
    world.ok("status").hides("removed");
    assert_eq!(world.received("db"), "args=two token= level=");
    world
        .fails("deploy db -a cursor --global")
        .says("the file has the server `db-global` under that name");
}

fn with_token(token: &str) -> Value {
    json!({"db": {"command": "show", "env": {"API_TOKEN": token}}})
}

#[test]
fn a_local_entry_survives_a_server_of_its_name_that_the_project_gets_later() {
    for flags in ["", "--inline-secrets"] {
        let world = World::with_programs().in_git();
        write_local_scopes(
            &world,
            &[(
                &world,
                json!({"db": {"command": "show", "args": ["mine"], "env": {"API_TOKEN": "hunter1"}}}),
            )],
        );
        world.ok(&format!("import -y {flags}"));
        write_servers(&world, ".mcp.json", with_token("hunter2"));
        write_servers(&world, ".cursor/mcp.json", with_token("hunter2"));
        world.ok("import -y");
        world.assert_settled();
        assert_eq!(world.received("db"), "args=mine token=hunter1 level=");
        world
            .start_entry(&world.data(".cursor/mcp.json")["mcpServers"]["db"])
            .prints("args= token=hunter2");
    }

    let world = World::with_programs();
    write_local_scopes(&world, &[(&world, show("mine"))]);
    world.import_untouched();
    world.write(
        "mcpsmgr.toml",
        "agents = ['claude-code']\n[servers.db]\ncommand = 'other'\n",
    );
    world.ok("sync -y");
    assert_eq!(world.claude_local_entries(), show("mine"));
}

#[test]
fn another_projects_local_secret_stays_its_own_and_the_advice_names_that_project() {
    let first = World::with_programs();
    let second = first.enter("second");
    write_local_scopes(&first, &[(&second, with_token("hunter2"))]);
    write_servers(
        &second,
        ".mcp.json",
        json!({"api": {"command": "show", "args": ["prod"]}}),
    );
    write_servers(
        &first,
        ".mcp.json",
        json!({"api": {"command": "show", "args": ["dev"]}}),
    );
    let advice = format!(
        "deploy db -a claude-code --local -C {} --hide-secrets",
        second.cwd.display()
    );
    first
        .ok("import -y")
        .says(&advice)
        .hides("moved to the secrets file");
    first.ok(&advice);
    first.assert_nowhere("hunter2");
    assert_eq!(second.received("db"), "args= token=hunter2 level=");
    first.fails("run db").says("needs `API_TOKEN`");
    first.ok("deploy --refresh --all --force");
    assert_eq!(second.received("api"), "args=prod token= level=");
}

#[test]
fn forcing_an_import_changes_nothing_for_another_project() {
    let first = World::with_programs();
    write_servers(&first, ".mcp.json", with_token("hunter1"));
    first.ok("import -y");
    write_servers(&first, "~/.cursor/mcp.json", with_token("hunter2"));
    first.enter("second").ok("import --force -y");
    assert_eq!(first.received("db"), "args= token=hunter1 level=");
}

#[test]
fn a_project_that_exports_its_token_never_gets_another_projects() {
    let first = World::with_programs();
    write_servers(&first, ".mcp.json", with_token("hunter1"));
    first.ok("import -y");
    let second = first.enter("second").env("API_TOKEN", "exported");
    write_servers(&second, ".mcp.json", with_token("${API_TOKEN}"));
    second.import_untouched();
    second.ok("run db").prints("token=exported");
    second.ok("deploy db -a codex");
    assert!(!second.read(".codex/config.toml").contains("mcpsmgr"));
    second.rebuilt_elsewhere(&[".mcp.json", ".codex/config.toml"]);

    let third = first.enter("third");
    write_servers(&third, ".mcp.json", with_token("${API_TOKEN}"));
    third.import_untouched();
    third.pipe("secret set db API_TOKEN", "hunter3").exits(0);
    assert_eq!(third.received("db"), "args= token=hunter3 level=");
    second.pipe("secret set db API_TOKEN", "hunter2").exits(0);
    second.ok("run db").prints("token=hunter2");
    assert_eq!(first.received("db"), "args= token=hunter1 level=");
}

#[test]
fn a_machine_wide_entry_starts_its_own_server_after_its_secret_has_moved() {
    let world = World::with_programs();
    write_servers(&world, "~/.cursor/mcp.json", with_token("hunter1"));
    write_servers(
        &world,
        ".mcp.json",
        json!({"db": {"command": "other", "env": {"API_TOKEN": "hunter2"}}}),
    );
    world.ok("import -y");
    world.ok("deploy db -a cursor --global --hide-secrets");
    world.assert_settled();
    let output = world.start_entry(&world.data("~/.cursor/mcp.json")["mcpServers"]["db"]);
    output.prints("args= token=hunter1").hides("other");
}
