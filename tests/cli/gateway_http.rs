use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::{World, eventually, modern_meta};

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

fn open(url: &str, line: &str, headers: &[&str], body: &str) -> TcpStream {
    let address = url.split('/').nth(2).unwrap();
    let defaults = [
        format!("host: {address}"),
        "content-type: application/json".into(),
        format!("content-length: {}", body.len()),
        "connection: close".into(),
    ];
    let unless_given = |default: &&str| {
        headers
            .iter()
            .all(|given| given.split(':').next() != default.split(':').next())
    };
    let head: Vec<&str> = defaults
        .iter()
        .map(String::as_str)
        .filter(unless_given)
        .chain(headers.iter().copied())
        .collect();
    let mut stream = TcpStream::connect(address).unwrap();
    write!(
        stream,
        "{line} HTTP/1.1\r\n{}\r\n\r\n{body}",
        head.join("\r\n")
    )
    .unwrap();
    stream
}

/// The status, and the whole response.
fn exchange(url: &str, line: &str, headers: &[&str], body: &str) -> (u16, String) {
    let mut response = String::new();
    open(url, line, headers, body)
        .read_to_string(&mut response)
        .unwrap();
    (response[9..12].parse().unwrap(), response)
}

fn ping(url: &str, headers: &[&str]) -> u16 {
    exchange(url, "POST /mcp", headers, PING).0
}

fn bearer(world: &World, flags: &str) -> String {
    let output = world.ok(&format!("auth token -q {flags}"));
    assert_eq!(output.stderr, "");
    format!("authorization: Bearer {}", output.stdout.trim())
}

#[test]
fn a_token_a_local_host_and_a_local_origin_are_required_by_default() {
    let world = World::new();
    let (_server, url) = world.serve_http("--allow-origin https://app.example");
    let token = bearer(&world, "");
    assert_eq!(ping(&url, &[&token]), 200);
    assert_eq!(ping(&url, &[&token, "origin: https://app.example"]), 200);
    assert_eq!(
        [ping(&url, &[]), ping(&url, &[&bearer(&World::new(), "")])],
        [401, 401]
    );
    for foreign in [
        "host: evil.example",
        "origin: https://evil.example",
        "origin: null",
        "host: localhost.evil.example",
    ] {
        assert_eq!(ping(&url, &[&token, foreign]), 403, "{foreign}");
    }
    assert_eq!(
        [
            ping(&url, &[&token, "content-type: text/plain"]),
            ping(&url, &[&token, "content-length: 99999999"])
        ],
        [415, 413]
    );
    assert_eq!(exchange(&url, "GET /healthz", &[], "").0, 200);
    let brief = bearer(&world, "--hours 0.0003");
    eventually(|| ping(&url, &[&brief]) == 401);
}

#[test]
fn a_missing_or_broken_key_never_turns_auth_off() {
    let world = World::new();
    world
        .fails("serve --http --host 0.0.0.0 --no-auth")
        .says("anyone");
    world.write("~/.mcps-manager/private/keys/private.pem", "");
    world.fails("serve --http --port 0").says("not an RSA key");
}

#[test]
fn a_replica_with_only_the_public_key_verifies_but_cannot_issue() {
    let issuer = World::new();
    let replica = World::new().env("MCPSMGR_PUBLIC_KEY", &issuer.ok("auth public-key").stdout);
    let (_server, url) = replica.serve_http("");
    assert_eq!(ping(&url, &[&bearer(&issuer, "")]), 200);
    replica.fails("auth token").says("only a public key");
    issuer.ok("auth init --force");
    assert_eq!(ping(&url, &[&bearer(&issuer, "")]), 401);
}

#[test]
fn a_session_belongs_to_the_subject_that_opened_it() {
    let world = World::new();
    let (_server, url) = world.serve_http("");
    let (ada, bob) = (
        bearer(&world, "--subject ada"),
        bearer(&world, "--subject bob"),
    );
    let opened = exchange(
        &url,
        "POST /mcp",
        &[&ada],
        &PING.replace("ping", "initialize"),
    )
    .1;
    let session = opened
        .lines()
        .find(|line| line.starts_with("mcp-session-id"))
        .unwrap();
    assert_eq!(
        [ping(&url, &[&ada, session]), ping(&url, &[&bob, session])],
        [200, 404]
    );
    exchange(&url, "DELETE /mcp", &[&ada, session], "");
    assert_eq!(ping(&url, &[&ada, session]), 404);
}

#[test]
fn a_modern_request_must_match_its_headers_and_hanging_up_cancels_it() {
    let world = World::new().with_fixture("s", "");
    let (_server, url) = world.serve_http("--no-auth");
    let call = |tool: &str, arguments: Value| {
        let mut meta = modern_meta(&json!({}));
        meta["progressToken"] = 1.into();
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments, "_meta": meta}}).to_string()
    };
    let headers = |name: &'static str| {
        [
            "mcp-protocol-version: 2026-07-28",
            "mcp-method: tools/call",
            name,
        ]
    };
    let mut sleeping = open(
        &url,
        "POST /mcp",
        &headers("mcp-name: s_sleep"),
        &call("s_sleep", json!({"ms": 600_000})),
    );
    sleeping.read_exact(&mut [0; 1]).unwrap();
    drop(sleeping);
    eventually(|| {
        exchange(
            &url,
            "POST /mcp",
            &headers("mcp-name: s_inspect"),
            &call("s_inspect", json!({})),
        )
        .1
        .contains(r#""cancelled":1"#)
    });
    for (name, body) in [
        ("mcp-name: s_inspect", call("s_echo", json!({}))),
        ("mcp-name: s_echo", call("s_echo", json!({"region": "eu"}))),
    ] {
        let (status, response) = exchange(&url, "POST /mcp", &headers(name), &body);
        assert!(status == 400 && response.contains("-32020"), "{response}");
    }
}

#[test]
fn new_keys_revoke_tokens_on_a_running_gateway() {
    let world = World::new();
    let (_server, url) = world.serve_http("");
    let old = bearer(&world, "");
    assert_eq!(ping(&url, &[&old]), 200);
    world.ok("auth init --force");
    eventually(|| ping(&url, &[&old]) == 401);
    assert_eq!(ping(&url, &[&bearer(&world, "")]), 200);
}
