use indexmap::IndexMap;
use proptest::prelude::*;
use proptest::test_runner::{Config as Cases, RngSeed};

use super::mask::MASK;
use super::*;
use crate::model::Template;

/// Stands for the secret in the tables below.
const SLOT: &str = "§";
const PASSWORD: &str = "Tr0ub4dor";
const RANDOM: &str = "Vn4Rk8Qw2Jd7Xs5Hb9Mc3Lp6";

fn with_args(args: &[&str]) -> Config {
    Launch::local("server", args.iter().copied()).into()
}

fn with_variable(name: &str, value: &str) -> Config {
    let mut config = with_args(&[]);
    config
        .launch
        .settings_mut()
        .insert(name.into(), value.into());
    config
}

/// Extracts the secrets, and checks that filling them in again gives the same launch.
#[track_caller]
fn extracted(config: &Config) -> Vec<String> {
    let mut values = IndexMap::new();
    let cleaned = extract(config, "srv", &mut values);
    let fill = |name: &str, default: Option<&str>| {
        values.get(name).cloned().or(default.map(str::to_owned))
    };
    assert_eq!(
        cleaned.launch.fill(fill).to_plain(),
        config.launch.fill(fill).to_plain()
    );
    values.into_values().collect()
}

#[test]
fn a_secret_is_one_value_wherever_it_stands_in_the_arguments() {
    for args in [
        &["--api-key", "§"][..],
        &["--token=§"],
        &["-e", "DBPASS=§"],
        &["--env=API_KEYS=§"],
        &["postgres://me:§@db/x?user=a@b"],
        &["smtp://me@example.com:§@mail:25"],
        &["root:§@tcp(db:3306)/x"],
        &["jdbc:oracle:thin:app/§@db:1521/x"],
        &["https://h/mcp?a=1&apiKey=§&b=2"],
        &["--header", "Authorization: Bearer §"],
        &["--header=X-Api-Key:§"],
        &["--headers", "X-Api-Key", "§"],
        &["Server=a; Password = §;User=b"],
        &["Driver={SQL Server};PWD={§};UID=a"],
        &["host=a password='§' dbname=b"],
        &["--config", r#"{"a": {"apiKey": "§"}, "b": 1}"#],
        &["--config", r#""{\"password\":\"§\"}""#],
        &["-c", "API_KEY=§ exec server --port 1"],
        &["-c", "export TOKEN=§;server"],
        &["-c", "cd x && server --token \"§\" --port 1"],
        &["-c", "mysql -u app -p§ && server -p 1"],
        &["-c", "curl -u ci:§ https://h && server"],
        &["-Command", "$env:DB_PW = '§'; server"],
        &["-Dspring.datasource.password=§"],
        &["--token", "${T:-§}"],
    ] {
        let filled: Vec<String> = args.iter().map(|arg| arg.replace(SLOT, PASSWORD)).collect();
        let config = Config::from(Launch::local("server", filled));
        assert_eq!(extracted(&config), [PASSWORD], "{args:?}");
        assert!(
            !Mask::default().launch(&config).summary().contains(PASSWORD),
            "{args:?}"
        );
        assert!(
            !has_literal(&extract(&config, "srv", &mut IndexMap::new())),
            "{args:?}"
        );
    }
}

#[test]
fn a_long_random_value_is_a_secret_under_any_name() {
    for text in [
        "§",
        "--anything=§",
        "https://h/hooks/§/x",
        "https://§@h/r",
        "a b § c",
    ] {
        assert_eq!(
            extracted(&with_args(&[&text.replace(SLOT, RANDOM)])),
            [RANDOM],
            "{text}"
        );
    }
    assert_eq!(extracted(&with_variable("X", RANDOM)), [RANDOM]);
    assert_eq!(
        extracted(&with_variable("PASSWORD", &format!("{RANDOM}${{SUFFIX}}"))),
        [RANDOM]
    );
}

#[test]
fn name_and_value_are_judged_together() {
    let commit = "9fceb02d0ae598e95dc970b74767f19372d61af8";
    let uuid = "3f2b8c1e-7a4d-4e9b-a5c6-0d1e2f3a4b5c";
    for (name, value, expected) in [
        ("DB_PASSWORD", "postgres", true),
        ("DB_PASSWORD", "123456", true),
        ("GITHUB_TOKEN", commit, true),
        ("WEATHER_KEY", "abc123", true),
        ("WEATHER_KEY", uuid, true),
        (
            "SECRET_ACCESS_KEY",
            "/JalrXUtnFEMI/K7MDENG/bPxRfiCY3x9Lm2Qp7Z",
            true,
        ),
        ("NEO4J_AUTH", "neo4j/letmein", true),
        ("WEATHER_KEY", "default-city", false),
        ("CACHE_KEY", commit, false),
        ("TENANT_ID", uuid, false),
        ("ACCOUNT_ID", &commit[..32], false),
        ("AUTH", "basic", false),
        ("JWT_SIGNING", "RS256", false),
        ("OUTPUT_TOKENS", "4000", false),
        ("TOKEN_FILE", "token", false),
        ("PRIVATE_KEY", "~/.ssh/id_ed25519", false),
        ("API_KEY", "your-key-here", false),
        ("API_KEY", "sk-xxxxxxxxxxxxxxxxxxxxxxxx", false),
        ("API_KEY", "$API_KEY", false),
        ("API_KEY", "{{ key }}", false),
        ("MODEL", "anthropic/claude-3-5-sonnet-20241022", false),
        (
            "DB_HOST",
            "c7x2k9q4w8r3m5n1z6.eu-west-1.rds.example.com",
            false,
        ),
    ] {
        assert_eq!(is_secret(name, value), expected, "{name}={value}");
    }
}

#[test]
fn references_and_ordinary_arguments_are_not_credentials() {
    let config = with_args(&[
        "-y",
        "@a/token-server@1",
        "mcp/auth:latest",
        "vault-token:/data",
        "--api-key",
        "${K}",
        "--auth",
        "--port",
        "8",
        "http://h:80/@x",
        "git+ssh://git@h/r",
        "--user",
        "1000:1000",
        "-o",
        "StrictHostKeyChecking=no",
        "SHA256:rn2zXzH+DKOvc8LdiIa794gS9FVSugChlhy6Jjh5GiE",
        "--tools",
        "getUserProfileSettingsV2,listRepositories",
        "ghcr.io/a/b@sha256:2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae",
        "git+https://h/a/b@9fceb02d0ae598e95dc970b74767f19372d61af8",
    ]);
    assert_eq!(extracted(&config), [""; 0]);
    let mut remote = Launch::at_url("https://h/mcp?key=${K}");
    remote
        .settings_mut()
        .insert("Authorization".into(), "Bearer ${T}".into());
    assert!(!has_literal(&remote.into()));
}

#[test]
fn a_mask_hides_the_parts_of_a_value_and_spares_common_words() {
    let known = ["postgres://app:p%40ssw0rd@db/x", "basic", "hunter2"].map(str::to_owned);
    let mask = Mask::new(&known);
    assert_eq!(mask.text("bad login p@ssw0rd"), format!("bad login {MASK}"));
    assert_eq!(mask.text("tried hunter2."), format!("tried {MASK}."));
    assert_eq!(mask.text("basic"), MASK);
    for text in ["basic-memory", "a basic mistake", "hunter22"] {
        assert_eq!(mask.text(text), text);
    }
}

#[test]
fn a_review_hides_nothing_that_could_run() {
    for (command, args, shown) in [
        ("node", &["-e", "TOKEN=1;run()"][..], "run()"),
        ("sh", &["-c", "TOKEN=`run` server"], "`run`"),
        ("sh", &["-c", "TOKEN=\"a1$(run)b2\" server"], "$(run)"),
        ("npx", &["--token", "some-package"], "some-package"),
    ] {
        let config = Config::from(Launch::local(command, args.iter().copied()));
        let summary = Mask::default().launch_for_review(&config).summary();
        assert!(summary.contains(shown), "{summary}");
    }
}

proptest! {
    #![proptest_config(Cases { cases: 3000, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Cases::default() })]

    #[test]
    fn any_text_comes_back_whole_after_its_secrets_were_taken_out(
        label in "-c|-e|--token|--auth|--dsn|x",
        text in r#"(token|key|--|Bearer |://|\$\{|[a1é$:=@/?&;,"'\\ {}]|Vn4Rk8Qw2Jd7Xs5Hb9Mc){0,14}"#,
    ) {
        let config = Config::from(Launch::local("server", [Template::from(&label), Template::literal(&text)]));
        // Such a password is encoded when it is filled in.
if !(text.contains("://") && text.contains('@')) { extracted(&config); }
 Mask::new([&text]).launch(&with_args(&[&label, &text]));
    }

    #[test]
    fn random_tokens_of_the_usual_length_are_found(token in "([A-Za-z0-9]{40}|[a-f0-9]{64}|[a-z0-9]{48})") {
        prop_assert!(is_secret("X", &token));
    }
}
