//! Which values are secrets, who says so, and where a secret may be left.

use std::path::Path;

use serde_json::json;

use crate::support::World;

const RANDOM: &str = "Vn4Rk8Qw2Jd7Xs5Hb9Mc3Lp6";

/// Whether any file below `dir` has the text. Unlike a snapshot, this looks into `private/` too.
fn is_below(dir: &Path, text: &str) -> bool {
    std::fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .any(|path| {
            if path.is_dir() {
                is_below(&path, text)
            } else {
                std::fs::read_to_string(path).unwrap().contains(text)
            }
        })
}

#[test]
fn what_was_moved_is_named_and_plain_puts_it_back_for_good() {
    let world = World::with_programs();
    world
        .ok(&format!(
            "add db -a claude -e LEVEL={RANDOM} -- show --tag {RANDOM}x"
        ))
        .says("edit db --plain LEVEL")
        .says("--plain DB_TAG");
    world.ok("edit db --plain LEVEL --plain DB_TAG");
    assert_eq!(world.claude_entry("db")["env"]["LEVEL"], RANDOM);
    world
        .ok("init")
        .says(&format!("db: --tag {RANDOM}x, LEVEL={RANDOM}"));
    world.ok("edit db -e MORE=1").hides("moved");
    world.as_user("ci").ok("sync --check");
    assert_eq!(world.claude_entry("db")["command"], "show");
}

#[test]
fn secret_takes_a_value_that_looks_harmless_and_its_successors() {
    let world = World::with_programs();
    world.ok("add db -a claude -e LEVEL=orchid --secret LEVEL --secret door -- show --door=tulip");
    assert_eq!(
        world.received("db"),
        "args=--door=tulip token= level=orchid"
    );
    world.ok("edit db -e LEVEL=violet");
    assert_eq!(
        world.received("db"),
        "args=--door=tulip token= level=violet"
    );
    for value in ["orchid", "tulip", "violet"] {
        world.assert_nowhere(value);
    }
    world
        .fails("edit db --secret LEVLE")
        .says("no value named `LEVLE`");
}

#[test]
fn import_takes_both_flags_and_a_registered_clients_secret() {
    let world = World::with_programs();
    let servers = json!({
        "db": {"command": "show", "env": {"LEVEL": "orchid", "SHEET": RANDOM}},
        "docs": {"type": "http", "url": "https://h/mcp", "oauth": {"clientId": "app", "clientSecret": "hunter2"}},
    });
    world.write(".mcp.json", json!({"mcpServers": servers}).to_string());
    world.fails("import -y --secret TYPO");
    world.ok("import -y --secret LEVEL --plain SHEET");
    assert_eq!(
        world.stored("db")["default"]["env"],
        json!({"LEVEL": "${LEVEL}", "SHEET": RANDOM})
    );
    assert_eq!(world.stored("docs")["default"]["oauth"]["client_id"], "app");
    world.assert_nowhere("orchid");
    world.assert_nowhere("hunter2");
    world.ok("status --check");
}

#[test]
fn what_a_source_declares_comes_before_our_guess() {
    let world = World::with_programs();
    let config =
        json!({"command": "show", "env": {"API_TOKEN": "${API_TOKEN}", "LEVEL": "${LEVEL}"}});
    let manifest = json!({
        "schemaVersion": "1.0.0",
        "name": "db",
        "envVars": [{"name": "API_TOKEN", "secret": false}, {"name": "LEVEL", "secret": true}],
        "agents": {"*": {"servers": [{"name": "db", "config": config}]}},
    });
    world.write("mcpsmgr.json", manifest.to_string());
    let line = "add ./mcpsmgr.json -a claude -y --var API_TOKEN=USDC --var LEVEL=orchid";
    world
        .fails(&format!("{line} --plain LEVEL"))
        .says("declares");
    world.ok(line);
    assert_eq!(
        world.stored("db")["default"]["env"],
        json!({"API_TOKEN": "USDC", "LEVEL": "${LEVEL}"})
    );
}

#[test]
fn sync_leaves_an_exported_value_in_the_environment_unless_asked() {
    let world = World::with_programs();
    world.ok("add db -a claude,codex -e API_TOKEN=first -- show");
    world.ok("init");
    let teammate = world.as_user("teammate").env("API_TOKEN", RANDOM);
    teammate.ok("sync -y").says("does not reach `db` in Codex");
    assert!(!is_below(&teammate.home, RANDOM));
    assert_eq!(
        teammate.clone().env("API_TOKEN", "rotated").received("db"),
        "args= token=rotated level="
    );
    teammate
        .on_terminal("sync")
        .answers("Store a copy", "y")
        .exits(0);
    teammate.ok("secret list").prints("API_TOKEN");
}

#[test]
fn inline_secrets_stay_out_of_a_tracked_file_short_of_force() {
    let world = World::with_programs().in_git();
    world.ok("add db -a claude -e API_TOKEN=hunter2 -- show");
    world.track(&[".mcp.json"]);
    world
        .fails("add db -a claude -y --inline-secrets")
        .says("git tracks")
        .hides("hunter2");
    world.ok("add plain -a claude --inline-secrets -- show");
    world.assert_nowhere("hunter2");
    world.ok("add db -a claude --inline-secrets --force");
    assert!(world.read(".mcp.json").contains("hunter2"));
}

#[test]
fn a_replaced_or_removed_value_is_erased_everywhere_and_the_rest_can_be_undone() {
    for command in [
        "secret set db API_TOKEN",
        "secret remove db API_TOKEN",
        "edit db -e API_TOKEN=newer-one",
    ] {
        let world = World::with_programs().env("EDITOR", "editor");
        world.program("editor", &format!("echo {RANDOM} >> \"$1\""));
        world.ok("install --name earlier -- show");
        let before = world.snapshot();
        world.ok("add other -a claude -e API_TOKEN=bystander -- other");
        world.ok(&format!("add db -a claude -e API_TOKEN={RANDOM} -- show"));
        world.ok("uninstall db");
        world.ok("undo");
        world.ok("edit other --name more");
        world.fails("edit db");

        world.pipe(command, "newer-one").exits(0);
        assert!(!is_below(&world.home, RANDOM), "{command}");
        world.ok("undo").says("`API_TOKEN` of `db` was erased");
        world.ok("undo");
        assert_eq!(
            world.received("other"),
            "other args= token=bystander level="
        );
        world.ok("undo");
        world.ok("undo");
        assert!(!world.path(".mcp.json").exists());
        assert_eq!(world.snapshot(), before, "{command}");
    }
}

#[test]
fn erasing_reaches_inline_entries_and_the_history_of_an_import() {
    let world = World::with_programs();
    let entry = json!({"command": "show", "env": {"API_TOKEN": "trustnoe"}});
    world
        .write(
            ".mcp.json",
            json!({"mcpServers": {"db": entry}}).to_string(),
        )
        .ok("import -y");
    let second = world.enter("second");
    second.ok("add db -a cursor --inline-secrets");
    world
        .pipe("secret set db API_TOKEN", "newer-one")
        .exits(0)
        .says("can no longer be undone");
    for dir in [&world.home, &world.cwd, &second.cwd] {
        assert!(!is_below(dir, "trustnoe"), "{}", dir.display());
    }
    assert!(second.read(".cursor/mcp.json").contains("newer-one"));
}

#[test]
fn a_diff_hides_an_inline_value_that_the_store_no_longer_knows() {
    let world = World::with_programs().env("LEVEL", "orchid");
    world.ok("add db -a claude -e 'LEVEL=${LEVEL}' --inline-secrets -- show");
    world
        .env("LEVEL", "violet")
        .ok("deploy --refresh --dry-run")
        .prints("LEVEL")
        .hides("orchid");
}

#[test]
fn uninstall_deletes_a_rejected_draft() {
    let world = World::with_server("docs").env("EDITOR", "editor");
    world.program("editor", &format!("echo {RANDOM} >> \"$1\""));
    world.fails("edit docs");
    world.ok("uninstall docs");
    assert!(!is_below(&world.home, RANDOM));
}

#[test]
fn the_password_of_a_stored_url_is_masked_and_another_servers_word_is_not() {
    let world = World::with_programs();
    world.program("db", "echo 'bad login s3cr3t-pw' >&2; exit 1");
    world.ok("install --name db -e DATABASE_URL=postgres://app:s3cr3t-pw@db/x -e DB_PASSWORD=basic -- db");
    world.fails("tools db").says("bad login").hides("s3cr3t-pw");
    world.fails("doctor db --json").hides("s3cr3t-pw");
    assert!(!is_below(
        &world.path("~/.mcps-manager/private/logs"),
        "s3cr3t-pw"
    ));
    world
        .ok("install --name notes --json -- npx basic-memory")
        .prints("basic-memory");
}

#[test]
fn a_value_that_no_server_could_be_handed_is_refused() {
    let world = World::with_server("docs");
    world
        .pipe("secret set docs API_TOKEN", &"k".repeat(100_001))
        .exits(1)
        .says("limit of 100 KB");
}

#[test]
fn a_value_in_a_script_or_a_url_stays_text() {
    let world = World::with_programs();
    let script =
        r#"API_TOKEN="pa\$\$1" LEVEL=x show --password 'first1' postgres://app:second2@db/x"#;
    let entry = json!({"command": "/bin/sh", "args": ["-c", script]});
    world
        .write(
            ".mcp.json",
            json!({"mcpServers": {"db": entry}}).to_string(),
        )
        .ok("import -y");
    assert_eq!(
        world.received("db"),
        "args=--password first1 postgres://app:second2@db/x token=pa$$1 level=x"
    );
    let value = "a'b\"`c`$9;/#";
    for key in ["API_TOKEN", "DB_PASSWORD", "DB_PASSWORD_2"] {
        world.pipe(&format!("secret set db {key}"), value).exits(0);
    }
    let url = "postgres://app:a'b\"`c`$9;%2F%23@db/x";
    assert_eq!(
        world.received("db"),
        format!("args=--password {value} {url} token={value} level=x")
    );
}

#[test]
fn a_value_that_is_called_secret_is_in_no_output() {
    let world = World::with_programs();
    world
        .ok("add db -a cursor --json --secret door -- show --door=tulip")
        .hides("tulip");
    world.write(
        ".mcp.json",
        r#"{"mcpServers": {"more": {"command": "show", "env": {"CODE": "orchid"}}}}"#,
    );
    world.ok("import -y --secret CODE").hides("orchid");
}

#[test]
fn plain_switches_no_project_to_anothers_value() {
    let world = World::with_programs();
    let second = world.enter("second");
    world.ok("add db -a claude -e API_TOKEN=first -- show");
    second.ok("add db -a claude --var API_TOKEN=second");
    second.fails("edit db --plain API_TOKEN").says("--local");
    world.ok("edit db --plain API_TOKEN");
    world.ok("deploy --refresh --all");
    assert_eq!(second.received("db"), "args= token=second level=");
}

#[test]
fn a_kill_at_any_moment_keeps_the_old_value_or_erases_it() {
    let world = World::with_programs();
    world.ok("add db -a claude -e API_TOKEN=value-0-end -- show");
    let start = std::time::Instant::now();
    world.ok("edit db -e API_TOKEN=value-1-end");
    let span = start.elapsed();
    let mut present = "value-1-end".to_owned();
    for step in 2..60 {
        let next = format!("value-{step}-end");
        let mut child = world
            .command(&format!("edit db -e API_TOKEN={next}"))
            .spawn()
            .unwrap();
        std::thread::sleep(span * step / 50);
        child.kill().unwrap();
        child.wait().unwrap();
        if world.received("db").contains(&next) {
            assert!(!is_below(&world.home, &present), "{present}");
            present = next;
        }
        assert!(world.received("db").contains(&present));
    }
}

#[test]
fn a_new_value_takes_the_place_of_the_one_that_the_server_really_gets() {
    let world = World::with_programs();
    world.program("docker", "exec show \"$@\"");
    world.ok("add db -a claude -- docker run -e DB_NAME=dev -e DB_PASS=first1 image");
    world.ok("edit db -e DB_NAME=test -e DB_PASS=second2");
    assert_eq!(
        world.received("db"),
        "args=run -e DB_NAME=test -e DB_PASS=second2 image token= level="
    );
    assert!(!is_below(&world.home, "first1"));

    world.ok("add docs -a claude -e API_TOKEN=first1 -- show 'X-Key:${API_TOKEN}'");
    world.pipe("secret set docs API_TOKEN", "third3").exits(0);
    assert!(world.received("docs").contains("X-Key:third3") && !is_below(&world.home, "first1"));
}

#[test]
fn init_lists_every_literal_value_that_it_writes() {
    let world = World::with_programs();
    world.ok("add a -a claude -- bash -c 'CODE=tulip server'");
    world.ok("add b -a claude -e 'DOOR=${HALL}/orchid' -- docker run -e ROOM=violet image");
    world.ok("init").says("tulip").says("orchid").says("violet");
}
