use serde_json::json;

use crate::support::{Client, World, fixture, remote_fixture};

const SECRET: &str = r#"pa$word "x" ${HOME} \n"#;

#[test]
fn the_launcher_becomes_the_server_with_its_secret_intact() {
    let world = World::new().env("REGION", "eu");
    world.ok(&format!(
        "install --name s -e 'API_TOKEN=${{API_TOKEN}}' -- {} '${{REGION}}' '${{UNSET:-x y}}' '$${{REGION}}'",
        fixture()
    ));
    world.fails("run s").says("mcpsmgr secret set s API_TOKEN");
    world.pipe("secret set s API_TOKEN", SECRET).exits(0);
    let mut client = Client::legacy(world.command("run s"));
    let seen = &client.call("inspect", json!({}))["structuredContent"];
    assert_eq!(
        (&seen["env"]["API_TOKEN"], &seen["args"]),
        (&json!(SECRET), &json!(["eu", "x y", "${REGION}"]))
    );
    assert_eq!(seen["pid"], client.process.0.id());
}

#[test]
fn an_exported_value_that_the_agent_would_corrupt_is_copied_only_on_a_yes_at_the_terminal() {
    let world = World::new().env("API_TOKEN", SECRET);
    let line = format!(
        "add s -a gemini-cli,cursor -e 'API_TOKEN=${{API_TOKEN}}' -- {}",
        fixture()
    );
    for flag in ["-y", "--force"] {
        world
            .fails(&format!("{flag} {line}"))
            .says("would corrupt")
            .says("secret set s API_TOKEN");
    }
    assert!(!world.path("~/.mcps-manager/private/projects").exists());
    world
        .on_terminal(&line)
        .answers("Store a copy", "y")
        .exits(0);
    world
        .clone()
        .env("API_TOKEN", "rotated$")
        .fails("status --check")
        .says("secret set");
    assert_eq!(
        world.data(".gemini/settings.json")["mcpServers"]["s"]["args"],
        json!(["run", "s", "--agent", "gemini-cli"])
    );
    assert_eq!(
        world.data(".cursor/mcp.json")["mcpServers"]["s"]["env"]["API_TOKEN"],
        "${env:API_TOKEN}"
    );
    let world = world.env("API_TOKEN", "");
    assert_eq!(world.ok("deploy -r").stdout, "");
    let seen = Client::legacy(world.command("run s --agent gemini-cli")).call("inspect", json!({}));
    assert_eq!(seen["structuredContent"]["env"]["API_TOKEN"], SECRET);
}

#[test]
fn the_bridge_carries_unknown_fields_over_both_remote_transports() {
    let world = World::new();
    world.write("expected", SECRET);
    let (_server, url) = remote_fixture(&["--expect", world.path("expected").to_str().unwrap()]);
    for flags in ["mcp", "sse", "sse --transport http"] {
        world.ok(&format!(
            "install -f --name s --url {url}/{flags} -H 'Authorization: Bearer ${{T}}'"
        ));
        world.pipe("secret set s T", "wrong").exits(0);
        assert!(
            Client::legacy(world.command("run s")).greeting["error"]["message"]
                .as_str()
                .unwrap()
                .contains("401"),
            "{flags}"
        );
        world.pipe("secret set s T", SECRET).exits(0);
        let mut client = Client::legacy(world.command("run s"));
        client.call("forget_session", json!({}));
        let result = client.call("inspect", json!({}));
        assert_eq!(
            (&result["content"][1], &result["futureField"]),
            (&json!({"type": "hologram", "depth": 3}), &json!(1)),
            "{flags}"
        );
    }
}

#[test]
fn an_unreachable_server_gives_an_error_reply_that_hides_the_query() {
    let world = World::new();
    world.ok("install --name s --url http://127.0.0.1:1/mcp?token=hunter2");
    let message = Client::legacy(world.command("run s")).greeting["error"]["message"].to_string();
    assert!(
        message.contains("cannot reach 127.0.0.1") && !message.contains("hunter2"),
        "{message}"
    );
}
