//! What is generated from the commands and the descriptors. `UPDATE_DOCS=1 cargo test reference` rewrites the pages.

use std::path::Path;

use crate::support::World;

const MARKER: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test reference -->\n";

fn assert_current(page: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(page);
    let text = std::fs::read_to_string(&path).unwrap();
    let (written, rest) = text.split_once(MARKER).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, [written, MARKER, generated].concat()).unwrap();
    } else {
        assert!(rest == generated, "{page} is out of date");
    }
}

#[test]
fn the_commands_page_is_current_and_each_command_has_an_example() {
    let world = World::new();
    let overview = world.ok("--help").stdout;
    let listed = overview
        .split("Options:")
        .next()
        .unwrap()
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<&str> = listed.collect();
    assert_eq!(
        names[..6],
        ["add", "deploy", "list", "remove", "update", "serve"]
    );
    let mut page = format!("\n```text\n{overview}```\n");
    for name in names {
        let help = world.ok(&format!("{name} -h")).stdout;
        assert!(help.contains("Example"), "{name}");
        let own = help
            .trim_end()
            .split("\n\n")
            .filter(|section| !section.starts_with("Global options:"));
        page += &format!(
            "\n## {name}\n\n```text\n{}\n```\n",
            own.collect::<Vec<_>>().join("\n\n")
        );
    }
    assert_current("docs/commands.md", &page);
    world
        .ok("man")
        .prints(".SH \"MCPSMGR DEPLOY\"")
        .prints("\\-\\-refresh");
}

#[test]
fn the_agents_page_is_current() {
    let scratch = tempfile::tempdir().unwrap();
    let agents = mcpsmgr::agent::Agents::load(&mcpsmgr::store::Store::at(scratch.path())).unwrap();
    let world = World::new();
    let listed = world.ok("agents --json").json();
    let shown = |path: &str| {
        path.replace(&world.path("").display().to_string(), "")
            .replace(&world.path("~/").display().to_string(), "~/")
    };
    let mut page = String::from(
        "\n| Id | Agent | Project file | Machine-wide file (Linux) | Checked by |\n|---|---|---|---|---|\n",
    );
    for (agent, row) in agents.iter().zip(listed["agents"].as_array().unwrap()) {
        let cell = |key: &str| {
            row[key]
                .as_str()
                .map_or("none".into(), |path| format!("`{}`", shown(path)))
        };
        page += &format!(
            "| `{}` | {} | {} | {} | {} |\n",
            agent.id,
            agent.name,
            cell("project"),
            cell("global"),
            agent.evidence
        );
    }
    assert_current("docs/agents.md", &page);
}

#[test]
fn completions_offer_server_and_agent_names() {
    let world = World::with_server("tides").env("COMPLETE", "fish");
    for command in [
        "remove",
        "info",
        "deploy",
        "call",
        "serve --only",
        "secret set",
        "add",
        "uninstall",
        "update",
    ] {
        world
            .ok(&format!("-- mcpsmgr {command} ti"))
            .prints("tides");
    }
    world
        .ok("-- mcpsmgr add tides -a cla")
        .prints("claude-code");
}
