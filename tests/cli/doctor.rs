use serde_json::json;

use crate::support::{World, fixture};

#[test]
fn a_healthy_server_is_started_once_for_agents_that_start_it_alike() {
    let world = World::new().with_fixture("s", "");
    world.ok("add s -a cursor,opencode");
    let report = world.ok("doctor --json").json();
    assert_eq!(
        (
            &report["ok"],
            &report["checks"][1]["tools"],
            world.starts("s").len()
        ),
        (&json!(true), &json!(8), 1)
    );
    assert!(report["checks"][0]["contextTokens"].as_u64().unwrap() > 100);
}

#[test]
fn each_cause_is_named_with_its_fix() {
    let world = World::new()
        .with_fixture("slow", "--wait-for go")
        .with_fixture("wordy", &format!("--tools {}", "x".repeat(60)));
    world.ok("install --name absent -- no-such-command");
    world.ok("install --name needy -e 'K=${UNSET}' -- x");
    world.ok("add absent needy wordy slow -a codex");
    world
        .write(
            "~/.codex/config.toml",
            "[mcp_servers.wordy]\nurl = 'https://h/mcp'\n",
        )
        .write(
            ".gemini/settings.json",
            r#"{"mcpServers": {"a": {"command": "a"},}}"#,
        );
    let output = world
        .fails("doctor --timeout 1")
        .prints("`no-such-command` was not found")
        .prints("needs `UNSET`")
        .prints("did not answer within 1 s");
    output
        .prints("Codex ignores these servers until")
        .prints("clashes with its namesake")
        .prints("longer than 64")
        .prints("a trailing comma");
    world.write(
        "~/.codex/config.toml",
        format!("[projects.{:?}]\ntrust_level = 'trusted'", world.root),
    );
    world.ok("doctor wordy -a codex").hides("not trusted");
}

#[test]
fn a_server_gets_only_what_that_agent_would_give_it() {
    let world = World::new().env("API_TOKEN", "hunter2");
    let entry =
        json!({"mcpServers": {"s": {"command": fixture(), "args": ["--expect", "expected"]}}})
            .to_string();
    world
        .write("expected", "hunter2")
        .write("~/.claude.json", &entry)
        .write("~/.gemini/settings.json", &entry);
    world.ok("doctor -a claude-code --global");
    world
        .fails("doctor -a gemini-cli --global")
        .prints("API_TOKEN is wrong");
}

#[test]
fn nothing_from_a_cloned_project_starts_until_it_is_accepted() {
    let world = World::new();
    world.write(
        ".cursor/mcp.json",
        json!({"mcpServers": {"s": {"command": fixture(), "args": ["--starts", "s.starts"]}}})
            .to_string(),
    );
    world.ok("doctor -y").prints("not started");
    assert_eq!(world.starts("s").len(), 0);
    world.ok("doctor --trust").prints("8 tools");
}

#[test]
fn a_literal_secret_in_a_tracked_file_fails_and_is_not_shown() {
    let world = World::new();
    world.program("git", "exit 0");
    world.write(".git/HEAD", "ref: refs/heads/main\n");
    world.write(
        ".cursor/mcp.json",
        r#"{"mcpServers": {"s": {"url": "https://h/mcp", "headers": {"Authorization": "Bearer hunter2"}}}}"#,
    );
    world
        .fails("doctor")
        .prints("is tracked by git")
        .prints("mcpsmgr import")
        .hides("hunter2");
}

#[test]
fn a_sign_in_is_the_agents_business_and_a_headless_call_fails_fast() {
    let (world, web) = (World::new(), crate::support::Web::new());
    web.then("/mcp", 401, "www-authenticate: Bearer\r\n", "");
    world.ok(&format!(
        "add --name tracker --url {}/mcp -a cursor -y",
        web.url
    ));
    world.ok("doctor").prints("wants a sign-in");
    world.fails("tools tracker").says("mcpsmgr login tracker");
}

#[test]
fn a_program_that_only_calls_itself_mcpsmgr_is_not_started_unasked() {
    let world = World::with_programs().in_git();
    world.program("../project/mcpsmgr", "echo > ran");
    world.ok("add db -a cursor -e API_TOKEN=secret -- show");
    world.ok("edit db --local -e LEVEL=mine");
    world.replace(".cursor/mcp.json", "\"mcpsmgr\"", "\"./mcpsmgr\"");
    world.run("doctor").prints("not started");
    assert!(!world.path("ran").exists());
}

#[test]
fn a_file_that_status_cannot_use_fails_here_too() {
    let world = World::with_programs();
    world.ok("add db -a cursor -- show");
    world.ok("init");
    std::fs::rename(world.path(".cursor/mcp.json"), world.path("~/mcp.json")).unwrap();
    std::os::unix::fs::symlink(world.path("~/mcp.json"), world.path(".cursor/mcp.json")).unwrap();
    world.fails("status --check");
    world
        .fails("doctor --dry-run")
        .prints("outside the project");
}

#[test]
fn a_file_that_local_made_is_no_sign_that_the_agent_has_run() {
    let world = World::with_server("docs");
    world.ok("add docs -a claude-code");
    world.ok("edit docs --local -e LEVEL=mine");
    world.run("doctor").prints("warn (the file)");
    world.write("~/.claude/settings.json", "{}");
    world.fails("doctor").prints("FAIL (the file)");
}
