use serde_json::{Value, json};

use crate::support::{Web, World};

#[test]
fn a_catalog_name_works_with_no_network() {
    let world = World::new();
    world
        .ok("add playwright -a claude-code -y --offline")
        .says("npx -y @playwright/mcp@latest")
        .says("trust the folder");
    assert_eq!(
        world.data(".mcp.json"),
        json!({"mcpServers": {"playwright": {"command": "npx", "args": ["-y", "@playwright/mcp@latest"]}}})
    );
    world.ok("update").says("0 updated, 1 up to date");
}

#[test]
fn a_local_file_may_be_in_any_agents_format() {
    let expected = json!({"transport": "stdio", "command": "x", "args": ["a"], "env": {"N": "1"}});
    for (file, text) in [
        (
            "a.JSON",
            "\u{feff}{\"mcpServers\": {\"s\": {\"command\": \"x\", \"args\": [\"a\"], \"env\": {\"N\": 1}}}, // c\r\n}",
        ),
        (
            "b.jsonc",
            r#"{"mcp": {"s": {"type": "local", "command": ["x", "a"], "environment": {"N": "1"}}}}"#,
        ),
        (
            "c.toml",
            "[mcp_servers.s]\ncommand = 'x'\nargs = ['a']\nenv.N = '1'",
        ),
        (
            "d.yaml",
            "mcp_servers:\n  s: {command: x, args: [a], env: {N: 1}}",
        ),
        (
            "e.json",
            "{mcp: {servers: {'@scope/s': {command: 'x a', env: {N: '1'}}}}}",
        ),
        (
            "s.json",
            r#"{"command": "x", "args": ["a"], "env": {"N": "1"}}"#,
        ),
        (
            "f.json",
            &json!({"name": "s", "source": "", "default": expected, "overrides": {}}).to_string(),
        ),
    ] {
        let world = World::new();
        world
            .write(&format!("~/{file}"), text)
            .ok(&format!("install '~/{file}'"));
        assert_eq!(world.stored("s")["default"], expected, "{file}");
    }
    World::new()
        .write("x.json", "")
        .fails("install ./x.json")
        .says("defines no MCP server");
}

#[test]
fn a_project_directory_runs_from_where_it_is() {
    let world = World::new();
    world
        .write("js/package.json", r#"{"name": "@me/js-mcp"}"#)
        .write(
            "py/pyproject.toml",
            "[project]\nname = 'py-mcp'\nscripts = {serve-mcp = 'a:b'}",
        );
    world.ok("install ./js ./py");
    assert_eq!(
        world.stored("js-mcp")["default"]["args"],
        json!(["-y", world.path("js")])
    );
    assert_eq!(
        world.stored("py-mcp")["default"]["args"],
        json!(["--from", world.path("py"), "serve-mcp"])
    );
}

#[test]
fn packages_urls_and_standard_input_need_no_network() {
    let world = World::new();
    world.ok(
        "install npm:@acme/mcp@2 pypi:mcp-server-tides 'https://mcp.notes.dev/sse?token=hunter2'",
    );
    assert_eq!(
        world.stored("acme")["default"]["args"],
        json!(["-y", "@acme/mcp@2"])
    );
    assert_eq!(world.stored("tides")["default"]["command"], "uvx");
    assert_eq!(
        world.stored("notes")["default"],
        json!({"transport": "sse", "url": "https://mcp.notes.dev/sse?token=${NOTES_TOKEN}", "headers": {}})
    );
    world.assert_nowhere("hunter2");
    world
        .pipe("add - -a cursor", r#""piped": {"command": "x"}"#)
        .exits(0)
        .prints("+ piped -> Cursor");
    world
        .fails("install https://gitlab.com/a/b")
        .says("not a GitHub repository");
}

#[test]
fn a_local_readme_is_scanned_and_an_input_left_empty_drops_its_setting() {
    let world = World::new();
    world.write(
        "README.md",
        "```\nclaude mcp add t -e A_KEY=<key> -e B_KEY=<key> -- npx tides --root /path/to/x\n```",
    );
    world
        .fails("install README.md -y")
        .says("--var A_KEY=... --var B_KEY=...");
    world
        .ok("install README.md -y --name tides --var A_KEY=hunter2 --var B_KEY= --var 'PROJECT_ROOT=${x} y'");
    assert_eq!(
        world.stored("tides")["default"],
        json!({"transport": "stdio", "command": "npx", "args": ["-y", "tides", "--root", "$${x} y"], "env": {"A_KEY": "${A_KEY}"}})
    );
}

#[test]
fn a_revision_and_a_subdirectory_are_fetched_and_updated_by_the_same_path() {
    let web = Web::new();
    let commit = "c".repeat(40);
    let path = format!("/raw/acme/all/{commit}/src/tides-mcp/README.md");
    web.serve(&path, "```\nclaude mcp add tides uvx tides-mcp\n```");
    let world = World::new().web(&web);
    world.ok(&format!(
        "install https://github.com/acme/all/tree/{commit}/src/tides-mcp --name mine -y"
    ));
    assert_eq!(world.stored("mine")["origin"]["commit"], commit);
    web.serve(
        &path,
        "```\nclaude mcp add tides uvx tides-mcp --stdio\n```",
    );
    world
        .ok("update mine -y")
        .says("+ mine: uvx tides-mcp --stdio");
    world
        .ok("add tides-mcp -a cursor --offline")
        .prints("+ mine -> Cursor");
}

fn registry_entry(name: &str, version: &str) -> Value {
    json!({"server": {
        "name": name,
        "description": "Tide tables",
        "repository": {"url": format!("https://github.com/{}", &name["io.github.".len()..])},
        "packages": [{"registryType": "npm", "identifier": "tides-mcp", "version": version,
            "environmentVariables": [{"name": "STATION", "isRequired": true, "isSecret": true}, {"name": "UNITS", "default": "si"}]}],
    }})
}

#[test]
fn a_registry_name_gives_the_published_version_and_follows_it() {
    let web = Web::new();
    let path = "/v0.1/servers/io.github.acme%2Ftides-mcp/versions/latest";
    web.serve(path, registry_entry("io.github.acme/tides-mcp", "1.0.0"));
    let world = World::new().web(&web);
    world.ok("install io.github.acme/tides-mcp --var STATION=hunter2");
    web.serve(path, registry_entry("io.github.acme/tides-mcp", "1.1.0"));
    world.ok("update -y");
    assert_eq!(
        world.stored("tides")["default"],
        json!({"transport": "stdio", "command": "npx", "args": ["-y", "tides-mcp@1.1.0"], "env": {"STATION": "${STATION}"}})
    );
    world.assert_nowhere("hunter2");
    world
        .fails("install io.github.acme/nothing")
        .says("mcpsmgr search nothing");
}

#[test]
fn search_merges_the_directories_and_outlives_one_that_is_down() {
    let web = Web::new();
    web.serve("/v0.1/servers", json!({"servers": [registry_entry("io.github.acme/tides-mcp", "1")], "metadata": {"nextCursor": "a b"}}));
    web.serve(
        "/v0.1/servers?search=tide&version=latest&limit=100&cursor=a+b",
        json!({"servers": [registry_entry("io.github.b/more", "1")]}),
    );
    web.serve(
        "/api/search/repositories",
        json!({"items": [{"full_name": "Acme/tides-mcp", "stargazers_count": 90}, {"full_name": "c/tides"}]}),
    );
    web.serve(
        "/-/v1/search",
        json!({"objects": [{"package": {"name": "tides-mcp"}}, {"package": {"name": "tide-charts"}}]}),
    );
    let world = World::new()
        .web(&web)
        .env("MCPSMGR_NPM_URL", &web.url)
        .env("MCPSMGR_GLAMA_URL", "http://127.0.0.1:1");
    let found = world
        .ok("search tide --json")
        .says("glama was not searched")
        .json();
    let sources: Vec<&Value> = found["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|hit| &hit["source"])
        .collect();
    assert_eq!(
        sources,
        ["io.github.acme/tides-mcp", "io.github.b/more", "c/tides"]
    );
    assert_eq!(
        found["results"][0]["foundIn"],
        json!(["registry", "github", "npm"])
    );
    world.ok("search browser --offline").prints("playwright");
}

#[test]
fn a_drafted_manifest_passes_the_check_and_a_misspelt_field_does_not() {
    let world = World::new();
    world.write(
        "README.md",
        "```\nclaude mcp add tides -e TIDES_KEY=<key> -- npx tides-mcp\n```",
    );
    world.ok("manifest init");
    world.fails("manifest init").says("--force");
    world.ok("manifest check").prints("defines tides");
    world.replace("mcpsmgr.json", "\"secret\"", "\"secrets\"");
    world
        .fails("manifest check")
        .says("`envVars[0].secrets` is not a known field; did you mean `secret`?");
    world.replace("mcpsmgr.json", "\"npx\"", "5");
    world
        .fails("manifest check")
        .says("servers[0].config")
        .says("`command` must be a string");
}
