use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use crate::support::{BINARY, Output, World};

const AGENTS: &str = "-a claude-code,codex,cursor,gemini-cli,hermes-agent";

fn lived_in() -> World {
    let world = World::with_server("old");
    world.ok("add old -a claude-code,codex,hermes-agent");
    world
}

#[test]
fn twenty_parallel_adds_keep_all_twenty() {
    let world = World::new();
    let children: Vec<_> = (0..20)
        .map(|n| {
            world
                .command(&format!(
                    "add s{n} -a claude-code,codex -y -e TOKEN=t{n} -- x{n}"
                ))
                .spawn()
                .unwrap()
        })
        .collect();
    children
        .into_iter()
        .for_each(|child| drop(Output::of(child).exits(0)));
    assert_eq!(
        world.data(".mcp.json")["mcpServers"]
            .as_object()
            .unwrap()
            .len(),
        20
    );
    assert_eq!(
        world.data(".codex/config.toml")["mcp_servers"]
            .as_object()
            .unwrap()
            .len(),
        20
    );
    assert_eq!(
        world.ok("secret list --json").json()["secrets"]
            .as_array()
            .unwrap()
            .len(),
        20
    );
}

#[test]
fn a_kill_at_any_moment_leaves_all_or_nothing() {
    let world = lived_in();
    let line = format!("add new {AGENTS} -y -- x");
    let (before, start) = (world.snapshot(), Instant::now());
    world.ok(&line);
    let (after, span) = (world.snapshot(), start.elapsed());
    world.ok("undo");
    for step in 0..100 {
        let mut child = world.command(&line).spawn().unwrap();
        std::thread::sleep(span * step / 90 + Duration::from_micros(1));
        child.kill().unwrap();
        child.wait().unwrap();
        world.ok("list");
        if world.snapshot() == after {
            world.ok("undo").prints("add new");
        }
        assert_eq!(world.snapshot(), before);
    }
}

#[test]
fn the_next_command_rolls_back_a_change_that_was_killed_after_its_last_rename() {
    let world = lived_in();
    let before = world.snapshot();
    world.ok(&format!("add new {AGENTS} -y -- x"));
    let newest = fs::read_dir(world.path("~/.mcps-manager/private/history"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .max();
    fs::rename(
        newest.unwrap(),
        world.path("~/.mcps-manager/private/pending.json"),
    )
    .unwrap();
    world.ok("list").hides("new");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_read_only_file_stops_the_whole_change() {
    let world = lived_in();
    fs::set_permissions(
        world.path(".codex/config.toml"),
        fs::Permissions::from_mode(0o444),
    )
    .unwrap();
    let before = world.snapshot();
    world
        .fails(&format!("add new {AGENTS} -y -- x"))
        .says("config.toml` is read-only");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_write_that_runs_out_of_room_changes_nothing() {
    let world = lived_in();
    world.replace(
        "~/.hermes/config.yaml",
        "mcp_servers:",
        &format!("# {}\nmcp_servers:", "x".repeat(100_000)),
    );
    let before = world.snapshot();
    // A limit on file size fails a write halfway through, as a full disk does.
    let script = format!("trap '' XFSZ; ulimit -f 40; exec {BINARY} add new {AGENTS} -y -- x");
    Output::of(
        world
            .command_for("/bin/sh")
            .args(["-c", &script])
            .spawn()
            .unwrap(),
    )
    .exits(1)
    .says("nothing was changed")
    .says("config.yaml");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn undo_goes_back_one_change_at_a_time() {
    let world = lived_in();
    let first = world.snapshot();
    world.ok("remove old -y");
    let second = world.snapshot();
    world.ok("uninstall old");
    world
        .ok("undo --dry-run")
        .prints("Would undo `uninstall old`");
    world.ok("undo");
    assert_eq!(world.snapshot(), second);
    world.ok("undo").prints(".mcp.json");
    assert_eq!(world.snapshot(), first);
    World::new().fails("undo").says("nothing to undo");
}

#[test]
fn undo_keeps_what_an_agent_wrote_since_and_refuses_to_lose_an_edit() {
    let world = lived_in();
    world.ok("add new -a claude-code -y -- x");
    world.replace(
        ".mcp.json",
        "\"mcpServers\"",
        "\"later\": 1, \"mcpServers\"",
    );
    world.ok("undo");
    assert_eq!(
        (
            world.data(".mcp.json")["later"].as_i64(),
            world.read(".mcp.json").contains("new")
        ),
        (Some(1), false)
    );
    world.replace(".mcp.json", "old-mcp", "mine");
    world.fails("undo").says("was edited after");
    world.ok("undo --force");
    assert!(world.read(".mcp.json").contains("mine") && !world.path(".codex").exists());
}

#[test]
fn a_dry_run_shows_a_diff_and_writes_nothing_at_all() {
    let world = World::new();
    world
        .ok("add playwright -a codex --dry-run")
        .prints("+[mcp_servers.playwright]")
        .prints("--- .codex/config.toml");
    assert!(world.snapshot().is_empty());
}
