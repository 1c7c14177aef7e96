use serde_json::{Value, json};

use crate::support::{Client, World, eventually, remote_fixture};

/// Runs `story` for each era of client and of upstream, with the upstream on stdio and behind HTTP.
fn in_every_pairing(story: impl Fn(Client, bool)) {
    for (modern, upstream) in [
        (false, ""),
        (false, "--modern"),
        (true, ""),
        (true, "--modern"),
    ] {
        let start = if modern {
            Client::modern
        } else {
            Client::legacy
        };
        let world = World::new().with_fixture("s", upstream);
        story(start(world.command("serve")), modern);

        let (_inner, url) = world.serve_http("--no-auth --no-prefix");
        let outer = World::new();
        outer.ok(&format!("install --name s --url {url}"));
        story(start(outer.command("serve")), modern);
    }
}

#[test]
fn what_we_do_not_know_passes_through_intact() {
    in_every_pairing(|mut client, modern| {
        let tools = client.request("tools/list", json!({}));
        assert!(
            tools["tools"]
                .as_array()
                .unwrap()
                .iter()
                .any(|tool| tool["name"] == "s_echo" && tool["futureField"] == 1)
        );
        assert_eq!(tools.get("cacheScope").is_some(), modern);
        let result = client.request(
            "tools/call",
            json!({"name": "s_inspect", "_meta": {"traceparent": "t"}}),
        );
        assert_eq!(
            (&result["content"][1]["type"], &result["futureField"]),
            (&json!("hologram"), &json!(1))
        );
        assert_eq!(
            (
                &result["structuredContent"]["meta"]["traceparent"],
                result.get("resultType").is_some()
            ),
            (&json!("t"), modern)
        );
        assert_eq!(
            client.text("s_echo", json!({"region": "é ", "a": 1})),
            r#"{"region":"é ","a":1}"#
        );
    });
}

#[test]
fn a_servers_questions_reach_the_client_and_the_answers_come_back() {
    in_every_pairing(|mut client, _| {
        let answers: Value = serde_json::from_str(&client.text("s_ask", json!({}))).unwrap();
        assert_eq!(
            (
                &answers["who"]["content"]["name"],
                &answers["where"]["roots"][0]["uri"]
            ),
            (&json!("Ada"), &json!("file:///root"))
        );
        assert_eq!(answers["what"]["role"], "assistant");
    });
}

#[test]
fn progress_logs_and_cancellation_are_relayed() {
    in_every_pairing(|mut client, modern| {
        let mut params = json!({"name": "s_sleep", "arguments": {"ms": 600_000}, "_meta": {"progressToken": "mine"}});
        if modern {
            params["_meta"]["io.modelcontextprotocol/logLevel"] = "info".into();
        } else {
            client.request("logging/setLevel", json!({"level": "info"}));
        }
        let id = client.send("tools/call", params);
        assert_eq!(client.hear("progress")["progressToken"], "mine");
        assert_eq!(client.hear("message")["data"], "asleep");
        client.notify("notifications/cancelled", json!({"requestId": id}));
        eventually(|| client.call("s_inspect", json!({}))["structuredContent"]["cancelled"] == 1);
        assert!(client.heard.iter().all(|message| message["id"] != id));
    });
}

#[test]
fn prompts_resources_completions_and_changes_are_relayed() {
    in_every_pairing(|mut client, modern| {
        assert_eq!(
            client.request("prompts/get", json!({"name": "s_greet"}))["messages"][0]["content"]["text"],
            "hello"
        );
        assert_eq!(
            client.request("resources/read", json!({"uri": "test://rows/7"}))["contents"][0]["uri"],
            "test://rows/7"
        );
        assert_eq!(
            client.request("resources/read", json!({"uri": "test://missing"}))["error"]["code"],
            if modern { -32602 } else { -32002 }
        );
        let completed = client.request(
            "completion/complete",
            json!({"ref": {"type": "ref/prompt", "name": "s_greet"}}),
        );
        assert_eq!(
            completed["completion"]["values"][0],
            r#"{"type":"ref/prompt","name":"greet"}"#
        );
        if modern {
            client.send("subscriptions/listen", json!({"notifications": {"toolsListChanged": true, "resourceSubscriptions": ["test://note"]}}));
            client.hear("subscriptions/acknowledged");
        } else {
            client.request("resources/subscribe", json!({"uri": "test://note"}));
        }
        client.call("s_touch", json!({}));
        assert_eq!(client.hear("resources/updated")["uri"], "test://note");
        client.call("s_grow", json!({}));
        client.hear("tools/list_changed");
        // That may have been about the cache, which an earlier story has left with a tool too many.
        while !client.tools().contains(&"s_grown".to_owned()) {
            client.hear("tools/list_changed");
        }
    });
}

#[test]
fn a_client_is_never_asked_for_what_it_did_not_declare() {
    for upstream in ["", "--modern"] {
        let world = World::new().with_fixture("s", upstream);
        let error = Client::start(world.command("serve"), true, json!({})).call("s_ask", json!({}))
            ["error"]
            .take();
        assert!(
            error["code"] == -32021 && error["data"]["requiredCapabilities"].is_object(),
            "{error}"
        );
    }
}

#[test]
fn a_held_call_resumes_only_with_its_own_state() {
    let world = World::new().with_fixture("s", "");
    let mut client = Client::modern(world.command("serve"));
    let id = client.send("tools/call", json!({"name": "s_ask"}));
    let state = client.reply(&id)["requestState"].take();
    for (name, state) in [("s_ask", json!("forged")), ("s_echo", state)] {
        assert_eq!(
            client.request("tools/call", json!({"name": name, "requestState": state}))["error"]["code"],
            -32602
        );
    }
}

#[test]
fn legacy_http_and_sse_upstreams_are_mounted() {
    let ((_server, url), world) = (remote_fixture(&[]), World::new());
    world.ok(&format!("install --name a --url {url}/mcp"));
    world.ok(&format!("install --name b --url {url}/sse"));
    let mut client = Client::modern(world.command("serve"));
    assert_eq!(client.text("a_echo", json!({"n": 1})), r#"{"n":1}"#);
    assert!(client.text("b_ask", json!({})).contains("Ada"));
}

#[test]
fn names_are_short_valid_and_never_shared() {
    let long = "x".repeat(70);
    let world = World::new()
        .with_fixture(
            "a",
            &format!("--tools b_c,{long}1,{long}2,dot.ted --label first"),
        )
        .with_fixture("a_b", "--tools c --label second");
    world.write("~/.mcps-manager/config.toml", "[serve]\npage_size = 500");
    let mut client = Client::legacy(world.command("serve"));
    let mut reached = Vec::new();
    for name in client
        .tools()
        .into_iter()
        .filter(|name| name.starts_with("a_") && !name.contains("echo"))
    {
        assert!(name.len() <= 50 && !name.contains('.'), "{name}");
        reached.push(
            client.call(&name, json!({}))["structuredContent"]["tool"]
                .as_str()
                .unwrap()
                .to_owned(),
        );
    }
    assert_eq!(
        reached,
        [
            "b_c",
            "dot.ted",
            &format!("{long}1"),
            &format!("{long}2"),
            "c"
        ]
    );
    assert_eq!(
        client.call("a_b_c", json!({}))["structuredContent"]["tool"],
        "c"
    );
    for (uri, label) in [
        ("test://note", "first"),
        ("mcpsmgr://a_b/test://note", "second"),
    ] {
        assert_eq!(
            client.request("resources/read", json!({"uri": uri}))["contents"],
            json!([{"uri": uri, "text": label}])
        );
    }
    assert!(
        Client::legacy(world.command("serve --only a_b --separator __"))
            .tools()
            .starts_with(&["a_b__c".into(), "a_b__echo".into()])
    );
}

#[test]
fn a_long_list_comes_in_pages() {
    let world = World::new().with_fixture("s", "");
    let all = Client::legacy(world.command("serve")).tools();
    world.write("~/.mcps-manager/config.toml", "[serve]\npage_size = 3");
    let (mut client, mut paged, mut params) = (
        Client::legacy(world.command("serve")),
        Vec::new(),
        json!({}),
    );
    while params["cursor"].is_string() || paged.is_empty() {
        let page = client.request("tools/list", params);
        assert!(page["tools"].as_array().unwrap().len() <= 3);
        paged.extend(
            page["tools"]
                .as_array()
                .unwrap()
                .iter()
                .map(|tool| tool["name"].clone()),
        );
        params = json!({"cursor": page["nextCursor"]});
    }
    assert_eq!(paged, all);
}
