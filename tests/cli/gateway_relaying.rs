//! Tasks and tools' interfaces, which name things that two servers may both have.

use serde_json::json;

use crate::support::{Client, World};

#[test]
fn two_servers_tasks_with_one_id_stay_apart() {
    let world = World::new()
        .with_fixture("a", "--tools research --label a")
        .with_fixture("b", "--tools research --label b");
    let mut client = Client::legacy(world.command("serve"));
    let ids = ["a", "b"].map(|server| {
        let params = json!({"name": format!("{server}_research"), "task": {}});
        client.request("tools/call", params)["task"]["taskId"].take()
    });
    assert_eq!(
        client.request("tasks/list", json!({}))["tasks"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    for (id, server) in ids.iter().zip(["a", "b"]) {
        let task = client.request("tasks/get", json!({"taskId": id}));
        assert_eq!(
            task,
            json!({"taskId": id, "status": "completed", "statusMessage": server})
        );
        assert_eq!(
            client.request("tasks/result", json!({"taskId": id}))["content"][0]["text"],
            server
        );
    }
    assert_eq!(
        client.request("tasks/get", json!({"taskId": "other"}))["error"]["code"],
        -32602
    );
}

#[test]
fn a_modern_servers_task_is_relayed() {
    let world = World::new().with_fixture("a", "--modern --tools research");
    let mut client = Client::modern(world.command("serve"));
    let created = client.call("a_research", json!({}));
    assert_eq!(created["resultType"], "task");
    assert_eq!(
        client.request("tasks/get", json!({"taskId": created["taskId"]}))["status"],
        "completed"
    );
}

#[test]
fn a_tool_that_only_runs_as_a_task_can_be_called_plainly() {
    let tool = r#"{"name":"research","execution":{"taskSupport":"required"}}"#;
    let world = World::new().with_fixture("a", &format!("--label found --tool '{tool}'"));
    world.ok("call a research").prints("found");
    let mut client = Client::legacy(world.command("serve"));
    assert_eq!(client.text("a_research", json!({})), "found");
    assert_eq!(
        client.request("tasks/list", json!({})),
        json!({"tasks": []})
    );
    assert_eq!(
        Client::modern(world.command("serve")).text("a_research", json!({})),
        "found"
    );
}

#[test]
fn each_tools_interface_is_read_from_its_own_server_and_can_call_back() {
    let tool = r#"--tool '{"name":"chart","_meta":{"ui":{"resourceUri":"ui://app/main"}}}'"#;
    let world = World::new()
        .with_fixture("a", &format!("--label a --tools only_a {tool}"))
        .with_fixture("b", &format!("--label b --tools only_b {tool}"))
        .with_fixture("c", "--tools only_c");
    let mut client = Client::legacy(world.command("serve"));
    let listed = client.request("tools/list", json!({}));
    for server in ["a", "b"] {
        let mut tools = listed["tools"].as_array().unwrap().iter();
        let chart = tools
            .find(|tool| tool["name"] == format!("{server}_chart"))
            .unwrap();
        let uri = &chart["_meta"]["ui"]["resourceUri"];
        assert!(uri.as_str().unwrap().starts_with("ui://"));
        let read = client.request("resources/read", json!({"uri": uri}));
        assert_eq!(read["contents"], json!([{"uri": uri, "text": server}]));
        assert_eq!(client.text(&format!("only_{server}"), json!({})), "ok");
    }
    for name in ["chart", "only_c"] {
        assert!(client.text(name, json!({})).contains("Unknown tool"));
    }
}
