use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::World;

/// An agent, its file, and ways that people leave it.
const FILES: &[(&str, &str, &[&str])] = &[
    (
        "claude-code",
        ".mcp.json",
        &[
            "",
            "{}",
            "{ }",
            "{\n}",
            "{\"mcpServers\":{}}",
            "{\n  \"mcpServers\": {\n  }\n}",
            "{\"mcpServers\": null}",
            "{\n\t\"mcpServers\": {\n\t\t\"mine\": {\"command\": \"x\"}\n\t}\n}",
        ],
    ),
    (
        "opencode",
        "opencode.jsonc",
        &[
            "// nothing yet",
            "{\n  // why\n  \"theme\": \"x\", /* z */\n}",
            "{\"mcp\": {\n  // none\n}}",
        ],
    ),
    (
        "openclaw",
        "~/.openclaw/openclaw.json",
        &[
            "{gateway: {port: 0x10,},}",
            "{\n  mcp: {\n    ttl: +1, // s\n  },\n}",
            "{mcp: {servers: {mine: {command: 'x'}}}}",
        ],
    ),
    (
        "codex",
        ".codex/config.toml",
        &[
            "",
            "# just a note",
            "t = 30.0\n\n[mcp_servers]",
            "mcp_servers = {}",
            "[mcp_servers.mine]\ncommand = 'x'\n\n# p\n[profiles.a]\nm = 1",
        ],
    ),
    (
        "hermes-agent",
        "~/.hermes/config.yaml",
        &[
            "",
            "---",
            "{}",
            "mcp_servers:",
            "mcp_servers: ~ # none\nz: 1",
            "mcp_servers: {}",
            "m: x # c\nmcp_servers:\n    mine: {command: x}\n\n# end",
        ],
    ),
];

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn add_then_remove_gives_back_the_original_bytes(
        (agent, file, texts) in prop::sample::select(FILES),
        index in any::<prop::sample::Index>(),
        [crlf, bom, same_order] in any::<[bool; 3]>(),
        final_newlines in 0..3usize,
        argument in "[ -~é]{0,12}",
    ) {
        let text = format!("{}{}{}", if bom { "\u{feff}" } else { "" }, index.get(texts), "\n".repeat(final_newlines));
        let text = if crlf { text.replace('\n', "\r\n") } else { text };
        let world = World::new();
        world.write(file, &text);
        world.ok(&format!("add one -a {agent} -y -- x {}", shlex::try_quote(&argument).unwrap()));
        world.ok(&format!("add two --url https://example.com/mcp -a {agent} -y"));
        prop_assert!(world.read(file).contains("example.com"));
        for name in if same_order { ["one", "two"] } else { ["two", "one"] } {
            world.ok(&format!("remove {name} -a {agent}"));
        }
        prop_assert_eq!(world.read(file), text);
    }
}

#[test]
fn add_then_remove_leaves_no_file_or_directory_where_there_was_none() {
    let world = World::with_server("docs");
    let before = world.snapshot();
    let agents = "-a claude-code,codex,cursor,gemini-cli,opencode,antigravity,openclaw,hermes-agent,kimi-code";
    for scope in ["", "--global"] {
        assert_eq!(
            world
                .ok(&format!("add docs {agents} {scope}"))
                .stdout
                .lines()
                .count(),
            9
        );
        world.ok(&format!("remove docs {agents} {scope}"));
        assert_eq!(world.snapshot(), before);
    }
}

#[test]
fn a_symlink_and_a_files_mode_survive() {
    let world = World::with_server("docs");
    world.write("~/dotfiles/mcp.json", "{}");
    fs::set_permissions(
        world.path("~/dotfiles/mcp.json"),
        fs::Permissions::from_mode(0o640),
    )
    .unwrap();
    symlink("../home/dotfiles/mcp.json", world.path(".mcp.json")).unwrap();
    world.ok("add docs -a claude-code");
    assert!(
        world.path(".mcp.json").is_symlink()
            && world.read("~/dotfiles/mcp.json").contains("docs-mcp")
    );
    assert_eq!(
        fs::metadata(world.path(".mcp.json"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o640
    );
}

#[test]
fn a_file_that_does_not_parse_stops_the_whole_command_and_is_not_quoted() {
    let world = World::with_server("docs");
    world.write(".codex/config.toml", "a = 1\ntoken = hunter2\n");
    let before = world.snapshot();
    for line in [
        "add docs -a claude-code,codex -y",
        "deploy --refresh",
        "remove docs -y",
        "list -d",
    ] {
        world
            .fails(line)
            .says("`.codex/config.toml` does not parse: line 2, column 9")
            .hides("hunter2");
    }
    assert_eq!(world.snapshot(), before);
}

#[test]
fn what_the_agent_itself_will_not_read_is_kept_and_named() {
    let world = World::with_server("docs");
    world.write(".gemini/settings.json", "\u{feff}{ // fine\n}");
    world
        .ok("add docs -a gemini-cli")
        .says("a byte order mark, which Gemini CLI does not accept")
        .hides("comments");
}

#[test]
fn oversized_overnested_and_utf16_files_are_refused_with_the_reason() {
    let world = World::with_server("docs");
    fs::File::create(world.path(".mcp.json"))
        .unwrap()
        .set_len((64 << 20) + 1)
        .unwrap();
    world
        .fails("add docs -a claude-code")
        .says("limit of 64 MB");
    world.write(
        ".mcp.json",
        format!("{{\"mcpServers\":{}", "[".repeat(100_000)),
    );
    world.fails("add docs -a claude-code").says("nesting");
    world.write(
        ".mcp.json",
        format!("{{\"mcpServers\":[{}0]}}", "0,".repeat(500_000)),
    );
    world
        .fails("add docs -a claude-code")
        .says("more than 500000 values");
    world.write(".mcp.json", b"\xff\xfe{\0}\0");
    world
        .fails("add docs -a claude-code")
        .says("save it as UTF-8");
}
