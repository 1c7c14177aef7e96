//! Sub-agents, against a scripted model on loopback.

use serde_json::{Value, json};

use crate::support::{Client, Web, World, eventually, fixture};

const JSON: &str = "content-type: application/json\r\n";
const KEY: &str = "sk-hunter2hunter2";

fn says(web: &Web, who: &str, message: Value) {
    web.then(
        &format!("/{who}/chat/completions"),
        200,
        JSON,
        json!({"model": "m", "choices": [{"message": message}]}),
    );
}

fn calls(web: &Web, who: &str, tool: &str, arguments: Value) {
    let call = json!({"id": "c1", "type": "function", "function": {"name": tool, "arguments": arguments.to_string()}});
    says(web, who, json!({"role": "assistant", "tool_calls": [call]}));
}

fn answers(web: &Web, who: &str, text: &str) {
    says(web, who, json!({"role": "assistant", "content": text}));
}

fn agent(world: &World, web: &Web, who: &str, more: Value) {
    let mut file = json!({"agent_name": who, "llm_provider": "groq", "llm_api_key": "${LLM_KEY}", "llm_base_url": format!("{}/{who}", web.url)});
    file.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    world.write(&format!("{who}.json"), file.to_string());
}

fn researcher(world: &World, web: &Web) {
    let properties =
        json!({"topic": {"type": "string"}, "words": {"type": "integer", "default": 200}});
    let capability = json!({"name": "research", "input_schema": {"properties": properties, "required": ["topic"]}, "prompt_template": "On {topic} in {words} words {\"as\": \"json\"}"});
    agent(
        world,
        web,
        "researcher",
        json!({"server_name": "lab", "capabilities": [capability], "servers": ["a"]}),
    );
}

fn last_messages(web: &Web) -> Vec<String> {
    let last = |(_, body): (String, Value)| {
        body["messages"].as_array().unwrap().last().unwrap()["content"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    web.posted().into_iter().map(last).collect()
}

fn nested(file: &str) -> Value {
    json!({"command": "python", "args": ["src/agent/agent_runner.py", format!("--config={file}.json"), "--server-mode"], "env": {}})
}

fn setting() -> (World, Web) {
    (
        World::new().env("LLM_KEY", KEY).with_fixture("a", ""),
        Web::new(),
    )
}

#[test]
fn an_orchestrator_delegates_and_a_tools_error_goes_back_to_the_model() {
    let (world, web) = setting();
    researcher(&world, &web);
    agent(
        &world,
        &web,
        "boss",
        json!({"servers": {"lab": nested("researcher")}}),
    );
    calls(
        &web,
        "boss",
        "lab_research",
        json!({"topic": "{words} tides"}),
    );
    calls(&web, "researcher", "a_fail", json!({}));
    answers(&web, "researcher", "the moon");
    answers(&web, "boss", "It is the moon.");
    world
        .ok("subagent --config boss.json --prompt why")
        .prints("It is the moon.")
        .says("researcher calls a_fail");
    assert_eq!(
        last_messages(&web),
        [
            "why",
            r#"On {words} tides in 200 words {"as": "json"}"#,
            "Error: it went wrong",
            "the moon"
        ]
    );
    assert!(
        web.posted()
            .iter()
            .all(|(head, _)| head.contains(&format!("Bearer {KEY}")))
    );
    assert!(
        web.posted()[0].1["tools"]
            .to_string()
            .contains("lab_a_echo")
    );
}

#[test]
fn an_installed_sub_agent_checks_arguments_and_passes_cancellation_on() {
    let (world, web) = setting();
    researcher(&world, &web);
    assert_eq!(
        Client::legacy(world.command("subagent --config researcher.json --server-mode")).greeting["serverInfo"]
            ["name"],
        "lab"
    );
    world.ok("add ./researcher.json -a claude-code -y");
    assert!(!world.read(".mcp.json").contains(KEY));
    let mut client = Client::modern(world.command("serve --only researcher"));
    assert!(
        client
            .text("researcher_research", json!({"words": 1}))
            .contains("\"topic\" is a required property")
    );
    assert!(web.posted().is_empty());

    calls(&web, "researcher", "a_sleep", json!({"ms": 60_000}));
    let id = client.send(
        "tools/call",
        json!({"name": "researcher_research", "arguments": {"topic": "t"}, "_meta": {"progressToken": "p"}}),
    );
    let steps: Vec<Value> = (0..3)
        .map(|_| client.hear("progress")["progress"].take())
        .collect();
    assert_eq!(steps, [1, 2, 3]);
    client.notify("notifications/cancelled", json!({"requestId": id}));
    eventually(|| {
        client.call("researcher_a_inspect", json!({}))["structuredContent"]["cancelled"] == 1
    });
}

#[test]
fn endless_steps_and_cycles_end_in_a_clear_error() {
    let (world, web) = setting();
    agent(
        &world,
        &web,
        "loop",
        json!({"max_steps": 3, "servers": {"x": {"command": fixture()}}}),
    );
    calls(&web, "loop", "x_echo", json!({}));
    world
        .fails("subagent --config loop.json --prompt go")
        .says("no answer after 3 steps");
    assert_eq!(web.posted().len(), 3);

    agent(
        &world,
        &web,
        "ping",
        json!({"servers": {"pong": nested("pong")}}),
    );
    agent(
        &world,
        &web,
        "pong",
        json!({"servers": {"ping": nested("ping")}}),
    );
    world
        .fails("subagent --config ping.json --prompt go")
        .says("cycle");
    agent(&world, &web, "me", json!({"servers": {"me": true}}));
    world.ok("install ./me.json -y");
    world
        .fails("subagent --config me.json --prompt go")
        .says("cycle");
}

#[test]
fn provider_errors_get_bounded_retries_and_show_no_key() {
    let (world, web) = setting();
    for (who, status, requests) in [("busy", 429, 4), ("denied", 401, 5)] {
        agent(&world, &web, who, json!({}));
        web.then(
            &format!("/{who}/chat/completions"),
            status,
            "retry-after: 0\r\n",
            json!({"error": {"message": format!("not with {KEY}")}}),
        );
        world
            .fails(&format!("subagent --config {who}.json --prompt go"))
            .says(&status.to_string())
            .says("not with")
            .hides("hunter2");
        assert_eq!(web.posted().len(), requests);
    }
}

#[test]
fn each_provider_is_spoken_to_in_its_own_protocol_and_a_chat_remembers() {
    let replies = [
        (
            "openai",
            "chat/completions",
            json!({"choices": [{"message": {"content": "pong"}}]}),
        ),
        (
            "anthropic",
            "messages",
            json!({"content": [{"type": "text", "text": "pong"}]}),
        ),
        (
            "ollama",
            "api/chat",
            json!({"message": {"role": "assistant", "content": "pong"}, "done": true}),
        ),
    ];
    for (provider, path, reply) in replies {
        let (world, web) = setting();
        agent(
            &world,
            &web,
            "x",
            json!({"llm_provider": provider, "llm_model": "m"}),
        );
        web.then(&format!("/x/{path}"), 200, JSON, reply);
        world
            .pipe("subagent --config x.json", "first\nsecond\n")
            .exits(0)
            .prints("pong");
        let second = web.posted()[1].1["messages"].to_string();
        assert!(
            ["first", "pong", "second"]
                .iter()
                .all(|text| second.contains(text)),
            "{provider}: {second}"
        );
    }
}

#[test]
fn code_mode_never_runs_unisolated_unless_told_to() {
    let world = World::new();
    world.program("python3", "true");
    world.fails("serve --mode code").says("Install bubblewrap");
    assert_eq!(
        Client::legacy(world.command("serve --mode code --provider local")).tools(),
        ["bash", "code_execute"]
    );
}

#[test]
fn an_image_reaches_the_model_and_one_that_takes_none_still_answers() {
    let (world, web) = setting();
    let world = world.with_fixture("camera", "--tools picture");
    agent(&world, &web, "seer", json!({"servers": ["camera"]}));
    calls(&web, "seer", "camera_picture", json!({}));
    web.then(
        "/seer/chat/completions",
        400,
        JSON,
        json!({"error": {"message": "content must be a string"}}),
    );
    answers(&web, "seer", "I cannot see it");
    world
        .ok("subagent --config seer.json --prompt Look")
        .prints("I cannot see it");
    let sent: Vec<bool> = web
        .posted()
        .iter()
        .map(|(_, body)| body.to_string().contains("data:image/png;base64,iVBOR"))
        .collect();
    assert_eq!(sent, [false, true, false]);
}

#[test]
fn a_call_that_groqs_model_wrote_badly_is_asked_for_again() {
    let (world, web) = setting();
    agent(&world, &web, "writer", json!({}));
    web.then(
        "/writer/chat/completions",
        400,
        JSON,
        json!({"error": {"code": "tool_use_failed", "message": "x"}}),
    );
    answers(&web, "writer", "done");
    world
        .ok("subagent --config writer.json --prompt Go")
        .prints("done");
}

#[test]
fn a_tool_is_called_through_openais_responses_api() {
    let (world, web) = setting();
    agent(
        &world,
        &web,
        "new",
        json!({"llm_provider": "openai-responses", "llm_model": "gpt-6", "servers": ["a"]}),
    );
    for output in [
        json!({"type": "function_call", "id": "fc", "call_id": "c1", "name": "a_echo", "arguments": r#"{"count":7}"#}),
        json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "seven"}]}),
    ] {
        web.then(
            "/new/responses",
            200,
            JSON,
            json!({"id": "r", "status": "completed", "model": "gpt-6", "output": [output]}),
        );
    }
    world
        .ok("subagent --config new.json --prompt Count")
        .prints("seven");
    let (_, last) = web.posted().pop().unwrap();
    let result =
        json!({"type": "function_call_output", "call_id": "c1", "output": r#"{"count":7}"#});
    assert_eq!(last["input"].as_array().unwrap().last(), Some(&result));
}
