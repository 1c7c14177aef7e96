use serde_json::json;

use crate::support::{Client, World, fixture};

fn kit(world: &World, path: &str, servers: &[&str]) {
    let entry = |name: &&str| {
        (
            name.to_string(),
            json!({"source": "x", "command": format!("{} --label {name}", fixture())}),
        )
    };
    world.write(
        path,
        json!({"description": "d", "servers": servers.iter().map(entry).collect::<serde_json::Value>()})
            .to_string(),
    );
}

fn stored(world: &World) -> Vec<String> {
    let stems = std::fs::read_dir(world.path("~/.mcps-manager/servers"))
        .unwrap()
        .flatten();
    let mut names: Vec<_> = stems
        .map(|entry| {
            entry
                .path()
                .file_stem()
                .unwrap()
                .to_string_lossy()
                .into_owned()
        })
        .collect();
    names.sort();
    names
}

#[test]
fn unloading_keeps_what_another_kit_or_the_user_wants() {
    let world = World::new();
    world.ok(&format!(
        "install --name mine -- {} --label mine",
        fixture()
    ));
    kit(
        &world,
        "~/.magg/kit.d/web.json",
        &["only", "shared", "mine"],
    );
    kit(&world, "~/.mcps-manager/kits/data.json", &["shared"]);
    world.ok("kit load web -y");
    world.ok("kit load data -y");
    assert_eq!(
        world.stored("only")["default"]["args"],
        json!(["--label", "only"])
    );
    world.ok("kit list").prints("web").prints("data");
    world.ok("kit unload web -y");
    assert_eq!(stored(&world), ["mine", "shared"]);
    world.ok("kit unload data -y");
    assert_eq!(stored(&world), ["mine"]);
}

#[test]
fn a_kits_name_works_in_add_deploy_and_serve() {
    let world = World::new().with_fixture("other", "");
    kit(&world, "~/.mcps-manager/kits/web.json", &["a", "b"]);
    let tools = Client::legacy(world.command("serve --only web")).tools();
    assert!(tools.contains(&"b_echo".into()) && !tools.contains(&"other_echo".into()));
    world.ok("add web -a claude-code -y");
    world.ok("deploy web -a cursor -y");
    for file in [".mcp.json", ".cursor/mcp.json"] {
        assert_eq!(
            world.data(file)["mcpServers"]
                .as_object()
                .unwrap()
                .keys()
                .collect::<Vec<_>>(),
            ["a", "b"]
        );
    }
}

#[test]
fn a_projects_kit_is_not_served_unseen() {
    let world = World::new();
    kit(&world, ".magg/kit.d/cloned.json", &["a"]);
    world.fails("serve --only cloned").says("kit load cloned");
}

#[test]
fn an_export_holds_no_secret_and_loads_elsewhere() {
    let world = World::new();
    world.ok("install --name a -e API_TOKEN=hunter2-hunter2 -- npx a-mcp");
    let exported = world.ok("kit export --name web").hides("hunter2").stdout;
    let other = World::new();
    other
        .write("web.json", exported)
        .ok("kit load ./web.json -y");
    assert_eq!(
        other.stored("a")["default"]["env"]["API_TOKEN"],
        "${API_TOKEN}"
    );
}

#[test]
fn a_plugin_is_left_out_of_a_kit() {
    let world = World::with_server("docs");
    world.ok("new-plugin hello");
    let kit = world.ok("kit export").says("`hello` is a plugin").json();
    assert_eq!(
        kit["servers"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["docs"]
    );
    world.fails("kit export hello");
}
