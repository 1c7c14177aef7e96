use proptest::prelude::*;
use proptest::test_runner::{Config as Cases, RngSeed};

use super::*;
use crate::source::Repo;

fn scan_with(repo: &str, readme: &str, mut files: Files) -> Result<Vec<Resolution>> {
    files.readme = Some(("README.md".into(), readme.into()));
    resolve(
        &Metadata::new(&Repo::parse(repo).unwrap(), &files),
        &files,
        &Context::fake(&[]),
    )
}

/// The best launch on one line: the command or URL, then its variables or headers.
fn best(found: Result<Vec<Resolution>>) -> String {
    let config = found
        .unwrap()
        .remove(0)
        .servers
        .remove(0)
        .variants
        .default
        .launch;
    let settings = config
        .settings()
        .iter()
        .map(|(name, value)| format!(" | {name}={value}"));
    std::iter::once(config.summary()).chain(settings).collect()
}

fn scan(readme: &str) -> String {
    best(scan_with("acme/tides-mcp", readme, Files::default()))
}

fn fenced(code: &str) -> String {
    format!("# Tides MCP server\n\n```\n{code}\n```\n")
}

#[test]
fn one_launch_is_read_from_every_way_of_writing_it() {
    let json = r#"{"mcpServers": {"tides": {"command": "npx", "args": ["-y", "tides-mcp"], "env": {"TIDES_KEY": "<your key>"}}}}"#;
    for readme in [
        fenced(json),
        fenced(
            "\"tides\": { // note\n \"command\": \"npx\",\n \"args\": [\"tides-mcp\",],\n ...\n \"env\": {\"TIDES_KEY\": YOUR_KEY}",
        ),
        fenced(
            r#"{“servers”: {"tides": {"command": "cmd", "args": ["/c", "npx", "tides-mcp"], "env": {"TIDES_KEY": "${input:k}"}}}}"#,
        ),
        fenced(
            r#"{"mcp": {"tides": {"type": "local", "command": ["npx", "tides-mcp"], "environment": {"TIDES_KEY": "{env:TIDES_KEY}"}}}}"#,
        ),
        fenced(
            r#"{"context_servers": {"tides": {"command": {"path": "npx", "args": ["tides-mcp"], "env": {"TIDES_KEY": "你的密钥"}}}}}"#,
        ),
        fenced(
            "[mcp_servers.tides]\ncommand = \"npx\"\nargs = [\"tides-mcp\"]\nenv = { TIDES_KEY = \"sk-xxx\" }",
        ),
        fenced(
            "mcp_servers:\n  tides:\n    command: npx\n    args: [tides-mcp]\n    env:\n      TIDES_KEY: abc123",
        ),
        fenced("$ codex mcp add tides \\\n  --env TIDES_KEY=<your key> \\\n  -- npx -y tides-mcp"),
        fenced("gemini mcp add -s user tides npx tides-mcp -e TIDES_KEY=$TIDES_KEY"),
        fenced(
            "claude mcp add-json tides '{\n\"command\": \"npx\", \"args\": [\"tides-mcp\"], \"env\": {\"TIDES_KEY\": \"\"}\n}'",
        ),
        fenced("export TIDES_KEY=changeme\nnpx tides-mcp # starts it"),
        format!(
            "<details><summary>Setup</summary>\n<pre><code>{}</code></pre>\n</details>",
            json.replace('<', "&lt;")
        ),
        format!("\u{feff}<details>\n```json\n{json}\n```\n</details>").replace('\n', "\r\n"),
    ] {
        assert_eq!(
            scan(&readme),
            "npx -y tides-mcp | TIDES_KEY=${TIDES_KEY}",
            "{readme}"
        );
    }
}

#[test]
fn a_hosted_url_is_read_from_commands_bridges_and_prose() {
    let with_token = "https://mcp.tides.dev/mcp | Authorization=Bearer ${TIDES_TOKEN}";
    assert_eq!(
        scan(&fenced(
            "claude mcp add -t http tides https://mcp.tides.dev/mcp -H 'Authorization: Bearer <token>'"
        )),
        with_token
    );
    assert_eq!(
        scan(&fenced(
            "npx mcp-remote https://mcp.tides.dev/mcp --header 'Authorization: Bearer YOUR_TOKEN'"
        )),
        with_token
    );
    assert_eq!(
        scan("See https://docs.tides.dev/mcp. 服务地址：https://mcp.tides.dev/mcp。"),
        "https://mcp.tides.dev/mcp"
    );
    assert_eq!(
        scan("Use `https://tides.dev/{region}/mcp?apiKey=<key>&units=si`"),
        "https://tides.dev/${TIDES_REGION}/mcp?apiKey=${TIDES_API_KEY}&units=si"
    );
}

#[test]
fn stand_ins_become_inputs_and_real_values_stay() {
    let line = "docker run -it --rm -v /path/to/data:/data -e UNITS=si -e DB=postgres://user:pass@h/db acme/tides-mcp --station YOUR_STATION --days 3";
    assert_eq!(
        scan(&fenced(line)),
        "docker run -i --rm -v ${TIDES_DIRECTORY}:/data -e UNITS -e DB acme/tides-mcp --station ${TIDES_STATION} --days 3 | UNITS=si | DB=${DB}"
    );
    assert_eq!(
        scan(&fenced(
            r#"{"tides": {"command": "node", "args": ["C:\Users\me\tides-mcp\dist\index.js"]}}"#
        )),
        "node ${TIDES_DIR}/dist/index.js"
    );
}

#[test]
fn the_projects_own_package_beats_all_that_comes_before_it() {
    let blocks = [
        "npx -y @smithery/cli install tides-mcp",
        r#"{"mcpServers": {"tides": {"command": "node", "args": ["/path/to/build/index.js"]}}}"#,
        r#"{"mcpServers": {"tides": {"url": "http://localhost:3000/mcp"}}}"#,
        r#"{"mcpServers": {"files": {"command": "npx", "args": ["@other/files"]}}}"#,
        r#"{"name": "get_tide", "arguments": {"url": "https://tides.dev/mcp"}}"#,
        "uvx tides-mcp --transport sse --port 80",
    ];
    let readme = blocks.map(fenced).concat()
        + "## Troubleshooting\n```\nclaude mcp add tides uvx tides-mcp --debug\n```\n## Use\n```\nclaude mcp add tides uvx tides-mcp\n```";
    assert_eq!(scan(&readme), "uvx tides-mcp");
}

#[test]
fn server_json_is_checked_against_the_readme() {
    let declared = r#"{"name": "io.github.acme/tides", "packages": [{"registryType": "npm", "identifier": "tides-old", "version": "0.0.1"}]}"#;
    let files = || Files {
        server_json: Some(declared.into()),
        ..Files::default()
    };
    assert_eq!(
        best(scan_with("acme/tides", "# Tides", files())),
        "npx -y tides-old"
    );
    assert_eq!(
        best(scan_with(
            "acme/tides",
            &fenced("claude mcp add tides npx @acme/tides"),
            files()
        )),
        "npx -y @acme/tides"
    );
}

#[test]
fn clients_libraries_and_bare_package_names_are_refused() {
    let others = r#"{"mcpServers": {"files": {"command": "npx", "args": ["@other/files"]}}}"#;
    let package = |name: &str| Files {
        package_json: Some(format!(r#"{{"name": "{name}", "bin": "a.js"}}"#)),
        ..Files::default()
    };
    for (repo, readme) in [
        (
            "acme/mcp-client",
            format!(
                "# Client\nTalk to any MCP server.\n```\nnpx mcp-client\n```\n```\n{others}\n```"
            ),
        ),
        (
            "acme/leftpad",
            "# Leftpad\n```\nnpx leftpad 5\n```".to_owned(),
        ),
        (
            "acme/tides-mcp",
            "# Tides MCP server\nComing soon.".to_owned(),
        ),
    ] {
        let error = scan_with(repo, &readme, package(&repo[5..])).unwrap_err();
        assert!(
            error.to_string().contains("README.md, package.json"),
            "{repo}"
        );
    }
}

#[test]
fn the_launch_whose_runtime_is_installed_comes_first() {
    let readme = fenced("claude mcp add tides uvx tides-mcp\nclaude mcp add tides npx tides-mcp");
    let bin = tempfile::tempdir().unwrap();
    std::fs::hard_link(
        std::env::current_exe().unwrap(),
        bin.path()
            .join(format!("npx{}", std::env::consts::EXE_SUFFIX)),
    )
    .or_else(|_| std::fs::copy(std::env::current_exe()?, bin.path().join("npx")).map(drop))
    .unwrap();
    let files = Files {
        readme: Some(("README.md".into(), readme)),
        ..Files::default()
    };
    let found = resolve(
        &Metadata::new(&Repo::parse("a/tides-mcp").unwrap(), &files),
        &files,
        &Context::fake(&[("PATH", bin.path().to_str().unwrap())]),
    );
    let commands: Vec<String> = found
        .unwrap()
        .into_iter()
        .map(|mut found| {
            found
                .servers
                .remove(0)
                .launch()
                .as_local()
                .unwrap()
                .command
                .to_string()
        })
        .collect();
    assert_eq!(commands, ["npx", "uvx"]);
}

const FRAGMENTS: &[&str] = &[
    "```\n",
    "\n",
    " ",
    "{",
    "}",
    "[",
    "]",
    "\"",
    "'",
    ":",
    ",",
    "\\",
    "\\\n",
    "<",
    ">",
    "$",
    "${",
    "=",
    "/",
    "#",
    "`",
    "“",
    "漢",
    "@",
    "\"mcpServers\":{\"t\":{\"command\":\"npx\",\"args\":[\"tides-mcp\",\"",
    "{\"url\":\"https://tides.dev/mcp",
    "\"env\":{\"K\":\"",
    "claude mcp add t ",
    "add-json ",
    "npx tides-mcp ",
    "docker run -i acme/tides ",
    "uv --directory ",
    "-e ",
    "-v ",
    "--mount ",
    "-H ",
    "-- ",
    "--from ",
    "mcp-remote ",
    "https://",
    "tides.dev/mcp",
    "?key=",
    "/path/to",
    "your",
    "C:\\",
    "env ",
    "cmd /c ",
    "<pre>",
    "<details>",
    "<summary>",
    "</",
    "Bearer ",
    "--token ",
    "u:p@h",
    "用户:密码@",
    ".js",
    "[mcp_servers.t]\n",
    "command: ",
];

proptest! {
    #![proptest_config(Cases { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Cases::with_cases(Cases::default().cases.max(4000)) })]

    #[test]
    fn no_text_makes_the_scanner_panic_or_leaves_a_reference_unlisted(parts in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..30), in_code: bool) {
        let text = parts.concat();
        for found in scan_with("acme/tides-mcp", &if in_code { fenced(&text) } else { text }, Files::default()).unwrap_or_default() {
            for name in found.servers[0].variants.references().unwrap().keys() {
                prop_assert!(crate::model::template::BUILTINS.contains(&name.as_str()) || found.inputs.iter().any(|input| input.name == *name));
            }
        }
    }
}
