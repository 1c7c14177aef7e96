//! Damaged files, other writers, odd file systems, and options that must not be ignored.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use crate::support::{BINARY, Output, World};

const PRIVATE: &str = "~/.mcps-manager/private";

/// Makes the last change look as if its command had been killed just before it was done.
fn interrupt_last_change(world: &World) {
    let history = fs::read_dir(world.path(&format!("{PRIVATE}/history"))).unwrap();
    let newest = history.map(|entry| entry.unwrap().path()).max().unwrap();
    fs::rename(newest, world.path(&format!("{PRIVATE}/pending.json"))).unwrap();
}

#[test]
fn a_file_that_its_agent_is_rewriting_is_waited_for() {
    for written_so_far in ["", "{\"account\""] {
        let world = World::with_server("docs");
        let mut file = fs::File::create(world.path("~/.claude.json")).unwrap();
        file.write_all(written_so_far.as_bytes()).unwrap();
        let child = world
            .command("add docs -a claude --global")
            .spawn()
            .unwrap();
        std::thread::sleep(Duration::from_millis(100));
        file.write_all(&b"{\"account\": \"me\"}"[written_so_far.len()..])
            .unwrap();
        let has_added = Output::of(child).code == Some(0);
        let data = world.data("~/.claude.json");
        assert_eq!(data["account"], "me");
        assert_eq!(data["mcpServers"]["docs"].is_object(), has_added);
    }
}

#[test]
fn a_hard_link_is_kept_and_a_write_through_it_that_was_cut_off_is_rolled_back() {
    let world = World::with_server("docs");
    world.write("twin.json", "{\"keep\": 1}");
    fs::hard_link(world.path("twin.json"), world.path(".mcp.json")).unwrap();
    let before = world.snapshot();
    world.ok("add docs -a claude");
    let written = world.read(".mcp.json");
    assert!(written.contains("docs") && world.read("twin.json") == written);

    interrupt_last_change(&world);
    world
        .write("..mcp.json.mcpsmgr-copy", &written)
        .write(".mcp.json", &written[..20]);
    world.ok("list");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_rollback_that_cannot_finish_stops_nothing_else_and_resumes_later() {
    let world = World::with_server("docs");
    world.write(".mcp.json", "{\"keep\": 1}");
    let before = world.snapshot();
    world.ok("add docs -a claude,codex");
    interrupt_last_change(&world);
    // Nothing can be staged where a directory is.
    let obstacle = world.path("..mcp.json.mcpsmgr-old");
    fs::create_dir(&obstacle).unwrap();
    let other = world.enter("other");
    other
        .ok("add docs -a cursor")
        .says("part of an interrupted change");
    assert!(!world.path(".codex").exists());

    fs::remove_dir(obstacle).unwrap();
    other.ok("undo").hides("interrupted");
    assert_eq!(world.snapshot(), before);
}

#[test]
fn a_damaged_secrets_file_stops_only_what_needs_a_secret() {
    for damage in ["", "{\"db\""] {
        let world = World::with_programs();
        world.ok("install --name db -e API_TOKEN=secret -- show");
        world.write(&format!("{PRIVATE}/secrets.json"), damage);
        for command in [
            "run db",
            "secret list",
            "install --name more -e API_TOKEN=other -- show",
        ] {
            world.fails(command).says("secrets.json").says("backup");
        }
        for command in [
            "add plain -a claude -- show",
            "edit plain -- x",
            "run plain",
            "status",
            "deploy --refresh",
            "remove plain -y",
        ] {
            world.ok(command);
        }
        assert_eq!(world.read(&format!("{PRIVATE}/secrets.json")), damage);
    }
}

#[test]
fn undo_can_pass_over_a_damaged_record() {
    let world = World::with_server("docs");
    world.ok("add docs -a claude");
    world.write(&format!("{PRIVATE}/history/000000000009.json"), "{\"summ");
    world.ok("undo --list").prints("damaged");
    world.fails("undo").says("--force");
    world.ok("undo --force");
    world.ok("undo").prints("add docs");
}

#[test]
fn a_command_says_that_it_waits_for_the_lock() {
    let world = World::with_server("docs");
    let lock = fs::File::open(world.path(&format!("{PRIVATE}/lock"))).unwrap();
    lock.lock().unwrap();
    let mut child = world.command("add docs -a claude").spawn().unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    let mut line = String::new();
    stderr.read_line(&mut line).unwrap();
    assert!(line.contains("waiting for another"), "{line}");
    drop(lock);
    assert!(child.wait().unwrap().success());
}

#[test]
fn git_and_codex_are_asked_while_the_lock_is_free() {
    let world = World::with_programs().in_git();
    // Under the lock, each of these would wait for its caller until that gave up on it.
    world.program(
        "codex",
        "mcpsmgr install -q --name from-codex -- show; echo codex 0.40.0",
    );
    world.program("git", "mcpsmgr install -q --name from-git -- show; exit 1");
    world.ok("add docs -a codex --url https://h/mcp");
    world.ok("add db -a claude -e API_TOKEN=secret -- show");
    assert_eq!(
        world.data(".codex/config.toml")["experimental_use_rmcp_client"],
        true
    );
    world.ok("list").prints("from-codex").prints("from-git");
}

#[test]
fn text_that_other_programs_write_and_json_cannot_hold_is_kept() {
    let world = World::with_server("docs");
    let nested = "[".repeat(99) + &"]".repeat(99);
    for (agent, file, text) in [
        (
            "claude",
            "~/.claude.json",
            r#"{"cut": "a\ud83d", "whole": "\ud83d\ude00 \\ud83d \udc00"}"#.to_owned(),
        ),
        (
            "hermes",
            "~/.hermes/config.yaml",
            format!("limit: .inf\nnan: .nan\ndeep: {nested}\n"),
        ),
        (
            "codex",
            "~/.codex/config.toml",
            format!("limit = inf\nnan = nan\ndeep = {nested}\n"),
        ),
    ] {
        world.write(file, &text);
        world.ok(&format!("add docs -a {agent} --global"));
        world.ok(&format!("remove docs -a {agent} --global"));
        assert_eq!(world.read(file), text);
    }
    for too_deep in [
        format!("a = {}", "[".repeat(100_000)),
        format!("{}a = 1", "a.".repeat(100_000)),
    ] {
        world
            .write("~/.codex/config.toml", &too_deep)
            .fails("add docs -a codex --global")
            .says("100 levels");
        world
            .write("mcpsmgr.toml", "")
            .write("mcpsmgr.lock", &too_deep)
            .fails("sync");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_a_failure() {
    let world = World::with_server("docs");
    for command in ["kit export", "list", "list --json", "man"] {
        let mut shell = world.command_for("/bin/sh");
        shell.args(["-c", &format!("exec {BINARY} {command} >/dev/full")]);
        Output::of(shell.spawn().unwrap())
            .exits(1)
            .says("standard output");
    }
}

#[test]
fn a_global_option_is_honoured_or_refused() {
    let world = World::with_programs();
    world.ok("install --name remote --url http://127.0.0.1:1/mcp");
    for command in [
        "run remote --dry-run",
        "serve --dry-run",
        "tools --dry-run",
        "run remote --json",
        "login remote --offline",
    ] {
        world.run(command).exits(2).says("has no `--");
    }
    for command in ["tools remote", "call remote x", "run remote"] {
        world.run(&format!("{command} --offline")).says("--offline");
    }
    let before = world.snapshot();
    for command in [
        "new-plugin hello",
        "kit export -o kit.json",
        "manifest init",
    ] {
        world.ok(&format!("{command} --dry-run")).says("Dry run");
    }
    world.ok("auth init --dry-run").prints("Would");
    assert_eq!(world.snapshot(), before);
    for command in [
        "logout remote",
        "auth init",
        "auth public-key",
        "kit export -o kit.json",
    ] {
        assert!(
            world.ok(&format!("{command} --json")).json().is_object(),
            "{command}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_folder_whose_name_is_not_text_gives_errors_and_no_panic() {
    let mut world = World::with_server("docs");
    world.cwd = world.root.join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&world.cwd).unwrap();
    world.ok("list");
    for command in [
        "agents --json",
        "status --json",
        "add docs -a claude",
        "init",
    ] {
        world.fails(command).says("UTF-8");
    }
}
