use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;

fn edit(text: &str, format: Format, path: &[&str], value: Option<Value>) -> Result<String> {
    let document = Document::parse(text, format)?;
    let mut data = document.data().clone();
    put(&mut data, path, value)?;
    Ok(document.rewrite(&data)?.text)
}

#[test]
fn json_follows_the_files_indentation_and_keeps_comments_on_their_lines() {
    let text = "{\r\n\t\"s\": {\r\n\t\t\"a\": 1 // one\r\n\t}\r\n}";
    let added = edit(text, Format::Json, &["s", "b"], Some(json!({"x": 2}))).unwrap();
    assert_eq!(
        added,
        "{\r\n\t\"s\": {\r\n\t\t\"a\": 1, // one\r\n\t\t\"b\": {\r\n\t\t\t\"x\": 2\r\n\t\t}\r\n\t}\r\n}"
    );
}

#[test]
fn an_item_comes_and_goes_without_a_trace_in_a_top_level_list_of_maps() {
    for list in [
        "[]",
        "[{\"id\": 1}]",
        "[\n    // One.\n    {\"id\":1}, /* Two. */\n    {\"id\":2} // Last.\n  ]",
        "[\n    {},\n  ]",
    ] {
        let text = format!("{{\n  \"inputs\": {list}\n}}");
        let before = Document::parse(&text, Format::Json).unwrap().into_data()["inputs"].clone();
        let mut items = before.as_array().unwrap().clone();
        items.push(json!({"id": "new"}));
        let added = edit(&text, Format::Json, &["inputs"], Some(items.into())).unwrap();
        assert_eq!(
            edit(&added, Format::Json, &["inputs"], Some(before)).unwrap(),
            text
        );
    }
}

#[test]
fn removing_a_first_member_leaves_no_gap() {
    assert_eq!(
        edit(r#"{"a": 1, "b": 2}"#, Format::Json, &["a"], None).unwrap(),
        r#"{"b": 2}"#
    );
    assert_eq!(
        edit(
            "[s.a]\nx = 1\n\n[s.b]\nx = 2\n",
            Format::Toml,
            &["s", "a"],
            None
        )
        .unwrap(),
        "[s.b]\nx = 2\n"
    );
}

#[test]
fn toml_puts_a_new_table_beside_its_siblings_and_a_new_key_inside_its_table() {
    let text = "[s.a]\nx = 30.0 # keep\n# y = 1\n\n[other]\nz = 1\n";
    let added = edit(
        text,
        Format::Toml,
        &["s", "b"],
        Some(json!({"env": {"K": "v"}})),
    )
    .unwrap();
    assert_eq!(
        added,
        "[s.a]\nx = 30.0 # keep\n# y = 1\n\n[s.b]\nenv = { K = \"v\" }\n\n[other]\nz = 1\n"
    );
    let added = edit(text, Format::Toml, &["s", "a", "w"], Some(json!(true))).unwrap();
    assert_eq!(
        added,
        "[s.a]\nx = 30.0 # keep\nw = true\n# y = 1\n\n[other]\nz = 1\n"
    );
}

#[test]
fn yaml_fills_a_null_map_and_quotes_what_older_readers_would_retype() {
    let added = edit(
        "s:  # none yet\nz: 1\n",
        Format::Yaml,
        &["s", "a"],
        Some(json!({"t": "1:30", "u": "no"})),
    );
    assert_eq!(
        added.unwrap(),
        "s:  # none yet\n  a:\n    t: \"1:30\"\n    u: \"no\"\nz: 1\n"
    );
}

#[test]
fn ambiguous_edits_are_refused_with_the_cause() {
    let cause = |text, format, value| {
        edit(text, format, &["s", "a"], value)
            .unwrap_err()
            .to_string()
    };
    assert!(
        cause(r#"{"s": {}, "s": {}}"#, Format::Json, Some(json!(1))).contains("`s` appears twice")
    );
    assert!(cause("x: &x\n  b: 1\ns: *x\n", Format::Yaml, Some(json!(1))).contains("alias"));
    assert!(cause("s:\n  a: &a\n    k: 1\n  b: *a\n", Format::Yaml, None).contains("anchor"));
}

#[test]
fn syntax_errors_give_the_place_and_quote_nothing() {
    for (format, text) in [
        (Format::Json, "{\n\"k\": \"hunter2\" hunter2}"),
        (Format::Json, "{\n\"k\": hunter2}"),
        (Format::Toml, "a = 1\nk = hunter2\n"),
        (Format::Yaml, "a: 1\nk: \"hunter2\" hunter2\n"),
        (Format::Yaml, "hunter2: 1\nhunter2: 2\n"),
    ] {
        let error = Document::parse(text, format).err().unwrap();
        assert_eq!(error.line, 2, "{error}");
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn absurd_nesting_is_refused() {
    let deep = "[".repeat(200_000);
    for (format, lead) in [
        (Format::Json, "{\"a\":"),
        (Format::Json5, "{a:"),
        (Format::Toml, "a="),
        (Format::Yaml, "a: "),
    ] {
        assert!(Document::parse(format!("{lead}{deep}"), format).is_err());
    }
    assert!(Document::parse(format!("[{}b]", "a.".repeat(100_000)), Format::Toml).is_err());
}

/// Each holds a non-empty map at `s` with a map at `s.a`.
const SAMPLES: &[(Format, &str)] = &[
    (Format::Json, r#"{"s":{"a":{"k":1}},"z":[1,2]}"#),
    (
        Format::Json,
        "{\n    \"s\": {\n        \"a\": { \"k\": 1 }  \n    }\n}",
    ),
    (
        Format::Json,
        "// top\n{\n\t\"s\": { // s\n\t\t\"a\": {}, // é\n\t\t/* b */\n\t},\n}",
    ),
    (
        Format::Json,
        "{ \"s\":\n  { \"a\": {\"k\": [\n1]}\n  , \"b\": 2 /* , */\n  }\n}",
    ),
    (
        Format::Json,
        "{\"s\": {\n  // why\n  \"a\": {\n \"k\": 1 // k\n }}}",
    ),
    (
        Format::Json5,
        "{s: {a: {k: 'x',}, n: 0x1F, m: +.5,}, /* z */ z: Infinity}",
    ),
    (
        Format::Toml,
        "# top\nm = 30.0\n\n[s.a]\nk = 1 # k\n# gone = 2\n\n[z]\nd = 1979-05-27\n[s.a.sub]\nq = '''\nx'''",
    ),
    (Format::Toml, "s.a.k = 1\ns.b.k = 2\nz = 1"),
    (
        Format::Toml,
        "[s]\na = { k = 1 }\nb.k = [\n 1, # one\n]\n# about z\n[[z]]\nk = 1",
    ),
    (Format::Toml, "s = { a = { k = 1 }, b = 2 }"),
    (Format::Toml, "[s.a.sub]\nk = 1\n\n\n[ 's' . \"b\" ]"),
    (
        Format::Yaml,
        "# é\ns:\n    a:\n        k: 1   # k\n        list:\n        - x\n        - y\n\n    # more\nz: &z [1]\ny: *z",
    ),
    (Format::Yaml, "---\ns: {a: {k: 'x'}, b: }\nz:"),
    (Format::Yaml, "s:\n  a:\n    k: |\n      text\n\n      more"),
    (
        Format::Yaml,
        "z: >+\n  kept\n\ns:\n  a:\n    k: \"two\n      lines\"\n    e:\n  b:\n  - k: 1\n    j:",
    ),
];

fn saved_file() -> impl Strategy<Value = (Format, String)> {
    (0..SAMPLES.len(), any::<[bool; 2]>(), 0..3usize).prop_map(
        |(index, [crlf, bom], final_newlines)| {
            let (format, text) = SAMPLES[index];
            let text = format!(
                "{}{text}{}",
                if bom { BOM } else { "" },
                "\n".repeat(final_newlines)
            );
            (
                format,
                if crlf {
                    text.replace('\n', "\r\n")
                } else {
                    text
                },
            )
        },
    )
}

fn awkward_text() -> impl Strategy<Value = String> {
    prop_oneof![
        "[a-z]{1,3}",
        "[ -~]{0,8}",
        "[\"'\\\\$#:{}\n\t\r\u{7f}\u{85}\u{2028}é漢😀 ]{0,6}",
        "no|~|1_0|1e3|<<|null"
    ]
}

fn entry() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        awkward_text().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        Just(json!(true))
    ];
    leaf.prop_recursive(3, 12, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((prop_oneof!["k|sub|list", awkward_text()], inner), 0..4)
                .prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn add_then_remove_is_byte_exact((format, text) in saved_file(), name in awkward_text(), first in entry(), second in entry()) {
        let (name, first, second) = (format!("new{name}"), json!({"k": first}), json!({"k": second, "j": 1}));
        let one = edit(&text, format, &["s", &name], Some(first)).unwrap();
        let two = edit(&one, format, &["s", "second"], Some(second)).unwrap();
        prop_assert_eq!(&edit(&two, format, &["s", "second"], None).unwrap(), &one);
        let other = edit(&two, format, &["s", &name], None).unwrap();
        prop_assert_eq!(edit(&other, format, &["s", "second"], None).unwrap(), text);
    }

    #[test]
    fn any_change_of_an_entry_can_be_written((format, text) in saved_file(), first in entry(), second in prop::option::of(entry())) {
        let changed = edit(&text, format, &["s", "a"], Some(first.clone())).unwrap();
        let reread = Document::parse(changed.as_str(), format).unwrap();
        prop_assert!(format == Format::Toml || get(reread.data(), &["s", "a"]) == Some(&first));
        edit(&changed, format, &["s", "a"], second).unwrap();
    }

    #[test]
    fn damaged_files_never_panic((format, text) in saved_file(), at in any::<prop::sample::Index>(), junk in awkward_text(), cut in 0..4usize) {
        let at = text.floor_char_boundary(at.index(text.len()));
        let damaged = format!("{}{junk}{}", &text[..at], &text[text.ceil_char_boundary(at + cut)..]);
        for value in [None, Some(json!({"k": "v"}))] {
            if let Ok(edited) = edit(&damaged, format, &["s", "a"], value) {
                prop_assert!(Document::parse(edited, format).is_ok());
            }
        }
    }

    #[test]
    fn a_hunk_turns_one_text_into_the_other(shared in "[aé漢]{0,300}", from in "[aéè]{0,4}", to in "[aéè]{0,4}") {
        let (from, to) = (format!("{shared}{from}{shared}"), format!("{shared}{to}{shared}"));
        prop_assert_eq!(Hunk::between(&from, &to).apply(&from), Some(to));
    }
}

#[test]
fn a_large_file_is_edited_like_a_small_one() {
    for (history, comment) in [(1, ""), (20_000, ""), (20_000, "// not strict\n")] {
        let before = format!(
            "{comment}{{\"log\": [{}0], \"s\": {{}}, \"e\": []}}",
            "{\"é\": \"]}\"},".repeat(history)
        );
        let document =
            Document::parse_focused(before.clone(), Format::Json, Some(vec!["s".into()])).unwrap();
        let mut data = document.data().clone();
        data["s"]["a"] = 1.into();
        let after: String = document
            .rewrite(&data)
            .unwrap()
            .into_text()
            .split_whitespace()
            .collect();
        assert!(
            after
                == before
                    .replace("\"s\": {}", "\"s\": {\"a\": 1}")
                    .split_whitespace()
                    .collect::<String>()
        );
    }
}

#[test]
fn millions_of_tiny_values_are_refused() {
    let text = format!("{{\"x\": [{}1]}}", "1,".repeat(3_000_001));
    assert!(
        Document::parse(text, Format::Json).is_err_and(|error| error.reason.contains("3000000"))
    );
}
