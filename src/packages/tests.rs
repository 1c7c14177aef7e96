use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::model::Launch;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

fn launch(line: &str) -> Launch {
    let words = shlex::split(line).unwrap();
    Launch::local(&words[0], &words[1..])
}

fn parsed(line: &str) -> PackageLaunch {
    PackageLaunch::of(&launch(line)).unwrap_or_else(|| panic!("`{line}` cannot be pinned"))
}

fn package(name: &str, version: &str, hash_letter: &str) -> Package {
    Package {
        name: name.into(),
        version: version.into(),
        hashes: vec![format!("sha512-{}", hash_letter.repeat(86))],
        ..Package::default()
    }
}

fn tree(packages: Vec<Package>) -> Tree {
    Tree {
        runner: Runner::Npx,
        top: vec![packages[0].name.clone()],
        python: None,
        allow_scripts: BTreeSet::new(),
        packages,
    }
}

fn pin_of(tree: Tree) -> WholePin {
    let request = parsed(&format!("npx {}", tree.top[0])).request;
    let mut whole = WholePin::default();
    whole.add_tree(
        PinnedTree::new(&request, &tree, jiff::Timestamp::UNIX_EPOCH),
        tree,
    );
    whole
}

fn pins(text: &str) -> anyhow::Result<Pins> {
    Pins::parse(LOCK_FILE.into(), text.to_owned())
}

fn text_with(name: &str, whole: WholePin) -> String {
    let mut pins = pins("").unwrap();
    pins.set(name, Some(whole));
    pins.splice("version = 1").unwrap()
}

#[test]
fn a_launch_is_read_as_its_request_its_program_and_its_arguments() {
    let cases = [
        ("npx -y @a/b@latest --port 1", "npx @a/b", None, 2),
        (
            "/opt/node/npx.cmd --quiet -- b@^1.2 -y",
            "npx b@^1.2",
            None,
            3,
        ),
        (
            "npx -p a@1.0.0 --package=b tool x",
            "npx a@1.0.0 b",
            Some("tool"),
            4,
        ),
        (
            "npx --registry https://r.test --@a:registry=https://s.test @a/b",
            "npx @a/b",
            None,
            4,
        ),
        ("npx github:o/r#v2", "npx github:o/r#v2", None, 1),
        ("npx o/r", "npx o/r", None, 1),
        (
            "uvx Some_Server@latest --x",
            "uvx some-server",
            Some("Some_Server"),
            1,
        ),
        ("uvx 'a[cli,x]@1.2'", "uvx a[cli,x]==1.2", Some("a"), 1),
        (
            "uv tool run -p 3.12 --from 'a>=1,<2' b",
            "uvx --python 3.12 a>=1,<2",
            Some("b"),
            7,
        ),
        (
            "uvx --with='mcp>=1,<2,b[x,y],c' a",
            "uvx a mcp>=1,<2 b[x,y] c",
            Some("a"),
            2,
        ),
        (
            "uvx --with mcp python server.py",
            "uvx mcp",
            Some("python"),
            3,
        ),
        (
            "uvx --from 'a @ git+https://h.test/a@v1' b",
            "uvx a @ git+https://h.test/a@v1",
            Some("b"),
            3,
        ),
        (
            "uvx git+https://h.test/a",
            "uvx git+https://h.test/a",
            None,
            1,
        ),
    ];
    for (line, request, program, first_argument) in cases {
        let parsed = parsed(line);
        assert_eq!(parsed.request.to_string(), request, "{line}");
        assert_eq!(parsed.program.as_deref(), program, "{line}");
        assert_eq!(parsed.first_argument, first_argument, "{line}");
    }
}

#[test]
fn a_launch_that_is_not_understood_is_not_pinned() {
    for line in [
        "npx -c 'a b'",
        "npx --no-install a",
        "npx ./server",
        "npx server.tgz",
        "npx a@file:../a",
        "npx a@npm:b",
        "npx a@${VERSION}",
        "npx -p",
        "npx -y",
        "uvx --from . a",
        "uvx --with-requirements r.txt a",
        "uvx --with 'b --index-url https://h.test' a",
        "uvx --python /usr/bin/python3 a",
        "uvx --from 'a @ file:///a' a",
        "uvx python server.py",
    ] {
        let reading = PackageLaunch::read(&launch(line));
        assert!(matches!(reading, LaunchKind::Unpinnable(_)), "{line}");
    }
}

#[test]
fn a_portable_launch_names_exact_versions() {
    let git = format!("uvx --from git+ssh://git@h.test/a@{COMMIT}#subdirectory=s a");
    let cases = [
        (
            "npx -y a@latest a",
            vec!["1.2.3"],
            "npx -y a@1.2.3 a".to_owned(),
        ),
        (
            "npx github:o/r#main",
            vec![COMMIT],
            format!("npx github:o/r#{COMMIT}"),
        ),
        (
            "uvx 'A.b[x]' --flag",
            vec!["2.0"],
            "uvx A.b[x]@2.0 --flag".to_owned(),
        ),
        (
            "uvx --with=b,c<2 --from a t",
            vec!["1", "2", "1.9"],
            "uvx --with=b==2,c==1.9 --from a==1 t".to_owned(),
        ),
        (
            "uvx --from git+ssh://git@h.test/a@main#subdirectory=s a",
            vec![COMMIT],
            git,
        ),
    ];
    for (line, versions, exact) in cases {
        let versions = Vec::from_iter(versions.into_iter().map(str::to_owned));
        let rewritten = parsed(line).with_versions(&launch(line), &versions);
        assert_eq!(rewritten.summary(), exact);
    }
}

#[test]
fn a_tree_that_could_escape_or_go_unchecked_is_refused() {
    let good = package("b", "1.0.0", "b");
    let cases = [
        Package {
            name: "../b".into(),
            ..good.clone()
        },
        Package {
            name: "a/node_modules/../../b".into(),
            ..good.clone()
        },
        Package {
            version: "1 --index-url x".into(),
            ..good.clone()
        },
        Package {
            hashes: Vec::new(),
            ..good.clone()
        },
        Package {
            hashes: vec!["nothing".into()],
            ..good.clone()
        },
        Package {
            source: Some("file:///etc".into()),
            ..good.clone()
        },
        Package {
            source: Some("https://h.test/${TOKEN}".into()),
            ..good.clone()
        },
        Package {
            source: Some("git+https://h.test/b#main".into()),
            hashes: Vec::new(),
            ..good.clone()
        },
        Package {
            marker: Some("os_name == 'nt'\n-e .".into()),
            ..good.clone()
        },
    ];
    tree(vec![package("a", "1.0.0", "a"), good])
        .validate()
        .unwrap();
    for bad in cases {
        let tree = tree(vec![package("a", "1.0.0", "a"), bad]);
        assert!(tree.validate().is_err(), "{tree:?}");
    }
}

#[test]
fn a_tree_answers_only_the_request_for_its_own_package() {
    let honest = tree(vec![package("a", "1.0.0", "a")]);
    let mut aliased = honest.clone();
    aliased.packages[0].alias_of = Some("b".into());
    honest.ensure_answers(&parsed("npx a").request).unwrap();
    for (tree, line) in [
        (&honest, "npx b"),
        (&honest, "npx a@2.0.0"),
        (&honest, "uvx a"),
        (&aliased, "npx a"),
    ] {
        assert!(
            tree.ensure_answers(&parsed(line).request).is_err(),
            "{line}"
        );
    }
}

#[test]
fn changes_name_each_package_once_wherever_it_is_nested() {
    let old = tree(vec![
        package("a", "1.0.0", "a"),
        package("gone", "1.0.0", "g"),
        package("moved", "1.0.0", "m"),
        package("replaced", "1.0.0", "r"),
    ]);
    let new = tree(vec![
        package("a", "1.1.0", "b"),
        package("a/node_modules/moved", "1.0.0", "m"),
        package("new", "2.0.0", "n"),
        package("replaced", "1.0.0", "x"),
    ]);
    assert_eq!(
        new.changes_from(&old),
        [
            "~ a 1.0.0 -> 1.1.0",
            "- gone 1.0.0",
            "+ new 2.0.0",
            "! replaced 1.0.0 keeps its version, and has other files or programs"
        ]
    );
}

#[test]
fn a_lock_reads_the_same_with_a_bom_and_crlf() {
    let whole = pin_of(tree(vec![package("a", "1.0.0", "a")]));
    let text = format!(
        "\u{feff}{}",
        text_with("s", whole.clone()).replace('\n', "\r\n")
    );
    assert_eq!(pins(&text).unwrap().whole("s").unwrap(), Some(whole));
}

#[test]
fn an_edited_or_conflicted_lock_is_never_taken_for_none() {
    let text = text_with("s", pin_of(tree(vec![package("a", "1.0.0", "a")])));
    let edited = pins(&text.replace("sha512-a", "sha512-b")).unwrap();
    assert!(
        edited
            .whole("s")
            .unwrap_err()
            .to_string()
            .contains("were changed")
    );
    let conflicted = text.replace(
        "[pins.s]",
        "<<<<<<< ours\n[pins.s]\n=======\n[pins.t]\n>>>>>>> theirs",
    );
    assert!(pins(&conflicted).is_err());
    assert!(pins(&text.replace("id = \"", "id = \"../")).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_names_and_texts_come_back_from_the_lock(
        name in "[a-z.\" \\[]{1,8}",
        texts in prop::collection::vec("(\\PC|\n|\u{7f}|\n\\[trees\\.|\n\\[pins\\.){0,8}", 1..4),
    ) {
        let mut top = package("a", "1.0.0", "a");
        top.hashes.push(format!("sha1-{}", "b".repeat(28)));
        top.npm.insert("bin".into(), texts.iter().map(|text| (text, json!([text]))).collect());
        let mut whole = pin_of(tree(vec![top]));
        whole.tools = texts.iter().map(|text| (text.clone(), text.clone())).collect();

        let text = text_with(&name, whole.clone());
        text.parse::<toml_edit::DocumentMut>().unwrap();
        let read = pins(&text).unwrap();
        prop_assert_eq!(read.whole(&name).unwrap(), Some(whole));
        prop_assert_eq!(read.splice(Sections::of(&text).entries).unwrap(), text);
    }

    #[test]
    fn exact_versions_change_only_the_packages(
        runner in "npx|uvx",
        words in prop::collection::vec("-y|-p|--from|--with|--with=|--|a|b,c|@s/é|a@1\\.2\\.3|a\\[x,|o/r|--python=3|", 0..6),
    ) {
        let launch = Launch::local(&runner, &words);
        if let Some(parsed) = PackageLaunch::of(&launch) {
            let versions = vec!["4.5.6".to_owned(); parsed.request.specs.len()];
            let exact = parsed.with_versions(&launch, &versions);
            let again = PackageLaunch::of(&exact).unwrap();
            prop_assert_eq!(&exact.args()[again.first_argument..], &launch.args()[parsed.first_argument..]);
            prop_assert_eq!(&again.program, &parsed.program);
            for (spec, before) in again.request.specs.iter().zip(&parsed.request.specs) {
                prop_assert_eq!(spec, &before.at(parsed.request.runner, "4.5.6"));
            }
        }
    }
}
