//! Recognising credentials by name or form, so as to keep them out of files and off the screen.

use std::ops::Range;

use indexmap::IndexMap;
use serde_json::Value;

use super::template::{self, Piece, variable_name, words};
use super::{Launch, Slot};

pub const MASK: &str = "********";

const SECRET_WORDS: [&str; 14] = [
    "key",
    "pass",
    "pwd",
    "pat",
    "auth",
    "authorization",
    "cookie",
    "bearer",
    "credential",
    "credentials",
    "jwt",
    "sig",
    "signature",
    "pw",
];
const SECRET_ENDINGS: [&str; 8] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "accesskey",
    "privatekey",
];
/// A name that ends so is about a credential without holding one.
const HARMLESS_ENDINGS: [&str; 26] = [
    "file", "path", "dir", "url", "uri", "endpoint", "id", "name", "limit", "type", "mode",
    "method", "var", "env", "host", "port", "user", "username", "enabled", "required", "ttl",
    "timeout", "scope", "scopes", "provider", "prefix",
];
const TOKEN_PREFIXES: [&str; 24] = [
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "xoxb-",
    "xoxp-",
    "xoxc-",
    "xapp-",
    "AKIA",
    "AIza",
    "hf_",
    "ntn_",
    "npm_",
    "sbp_",
    "tvly-",
    "lin_api_",
    "gsk_",
    "eyJ",
];
const SCHEMES: [&str; 4] = ["bearer ", "basic ", "token ", "apikey "];

pub fn is_secret_name(name: &str) -> bool {
    let words = words(name);
    let secret = |word: &String| {
        SECRET_WORDS.contains(&word.as_str())
            || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    };
    let negated = words.first().is_some_and(|word| {
        ["no", "disable", "enable", "skip", "use", "max"].contains(&word.as_str())
    });
    let harmless = words
        .last()
        .is_some_and(|word| HARMLESS_ENDINGS.contains(&word.as_str()));
    name != "PWD" && words.iter().any(secret) && !harmless && !negated
}

/// Whether `value`, given for `name`, is a credential.
pub fn is_secret(name: &str, value: &str) -> bool {
    is_secret_name(name) || !find(None, &template::escape(value)).is_empty()
}

/// A literal credential within a string, and a name for it if the string offers one.
struct Found {
    range: Range<usize>,
    label: Option<String>,
}

/// `label` is the variable, header or flag that `text` is the value of.
fn find(label: Option<&str>, text: &str) -> Vec<Found> {
    let offset = |part: &str| part.as_ptr() as usize - text.as_ptr() as usize;
    let mut found: Vec<Found> = Vec::new();
    let mut note = |part: &str, label: Option<&str>| {
        let part = without_scheme(part).unwrap_or(part);
        let range = offset(part)..offset(part) + part.len();
        if is_literal(part)
            && found
                .iter()
                .all(|other| other.range.end <= range.start || range.end <= other.range.start)
        {
            found.push(Found {
                range,
                label: label.map(str::to_owned),
            });
        }
    };

    let is_flag =
        |text: &str| text.starts_with("--") && label.is_some_and(|label| label.starts_with('-'));
    if (label.is_some_and(is_secret_name) && !is_flag(text)) || text.contains("PRIVATE KEY-----") {
        note(text, label);
    }
    // `--api-key=X`, `TOKEN=X` and `Authorization: X` as a whole argument; the value may hold anything.
    if let Some((name, value)) = text.split_once(['=', ':'])
        && !name.contains([' ', '/', '"', '{'])
        && is_secret_name(name)
        && (text[name.len()..].starts_with('=')
            || label.is_some_and(|flag| ["-H", "--header"].contains(&flag))
            || value.starts_with(' '))
    {
        note(value.trim_start(), Some(name));
    }
    for (at, _) in text.match_indices("://").take(MAX_PER_STRING) {
        let rest = text[at + 3..]
            .split([' ', '"', '?'])
            .next()
            .unwrap_or_default();
        if let Some((_, password)) = rest
            .rsplit_once('@')
            .and_then(|(user, _)| user.split_once(':').filter(|(name, _)| !name.contains('/')))
        {
            let is_port_and_path = password
                .split_once('/')
                .is_some_and(|(port, _)| port.parse::<u16>().is_ok());
            if !is_port_and_path {
                note(password, Some("password"));
            }
        }
        rest.split(['/', '@'])
            .filter(|part| looks_random(part))
            .take(MAX_PER_STRING)
            .for_each(|part| note(part, Some("token")));
    }
    // Pairs inside a query, a connection string, embedded JSON or a shell line.
    let mut parts = text
        .split(['&', '?', ';', ',', '"', '\'', ' ', '\n'])
        .filter(|part| !["", ":"].contains(part))
        .take(MAX_PER_STRING)
        .peekable();
    while let Some(part) = parts.next() {
        let after = &text[offset(part) + part.len()..];
        let introduces = is_secret_name(part)
            && !part.contains('=')
            && (after.starts_with("\":") || (part.starts_with("--") && after.starts_with(' ')));
        match (part.split_once('='), parts.peek()) {
            (Some((name, value)), _) if is_secret_name(name) && !name.contains('/') => {
                note(value, Some(name))
            }
            (_, Some(next)) if introduces && after.starts_with('"') => {
                note(
                    text[offset(next)..].split('"').next().unwrap_or(next),
                    Some(part),
                );
            }
            (_, Some(next))
                if (introduces && !next.starts_with('-')) || part.ends_with("Bearer") =>
            {
                note(next, Some("token"))
            }
            _ => part
                .split(['=', ':', '/', '@'])
                .filter(|word| has_token_form(word))
                .for_each(|word| note(word, Some("token"))),
        }
    }
    found.sort_by_key(|found| found.range.start);
    found
}

/// Keeps the search linear in absurdly long strings, far beyond any real command line.
const MAX_PER_STRING: usize = 2000;

fn without_scheme(text: &str) -> Option<&str> {
    SCHEMES.iter().find_map(|scheme| {
        text.get(..scheme.len())?
            .eq_ignore_ascii_case(scheme)
            .then(|| text[scheme.len()..].trim_start())
    })
}

/// False for a reference in any agent's spelling, a switch, or the path of a key file.
fn is_literal(value: &str) -> bool {
    let only_refers = template::references(value).next().is_some()
        && template::references(value).all(|(_, default)| default.is_none_or(str::is_empty));
    let foreign_reference =
        value.starts_with("{env:") || value.starts_with("{file:") || value.starts_with("${input:");
    let is_file = value.starts_with(['/', '~', '.'])
        && [".json", ".pem", ".key", ".p12"]
            .iter()
            .any(|end| value.ends_with(end));
    let is_switch = ["", "true", "false", "none", "0", "1", "oauth", MASK]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word));
    !(only_refers || foreign_reference || is_file || is_switch)
}

fn has_token_form(word: &str) -> bool {
    word.len() >= 20
        && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
}

/// Some hosts put the key in the URL's path.
fn looks_random(part: &str) -> bool {
    part.len() >= 32
        && part
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-=".contains(c))
        && part.chars().filter(char::is_ascii_digit).count() >= 3
        && part.chars().filter(char::is_ascii_uppercase).count() >= 6
        && part.contains(|c: char| c.is_ascii_lowercase())
}

pub fn has_literal(launch: &Launch) -> bool {
    launch
        .strings()
        .into_iter()
        .any(|(slot, text)| !find(slot.label(), text).is_empty())
}

/// The literal credentials themselves, for masking them wherever else they turn up.
pub fn literals(launch: &Launch) -> Vec<String> {
    launch
        .strings()
        .into_iter()
        .flat_map(|(slot, text)| literals_in(slot.label(), text))
        .collect()
}

pub fn literals_in(label: Option<&str>, text: &str) -> Vec<String> {
    find(label, text)
        .into_iter()
        .map(|found| template::plain(&text[found.range]))
        .collect()
}

/// Moves the literal credentials into `values` and leaves references to them.
pub fn extract(launch: &Launch, server: &str, values: &mut IndexMap<String, String>) -> Launch {
    let taken = launch.references();
    let bearer_variable = launch
        .as_remote()
        .and_then(|remote| remote.bearer_variable.as_ref());
    launch.map_strings(|slot, text| {
        let mut found = find(slot.label(), text);
        if found.is_empty() {
            return text.to_owned();
        }
        let whole_variable =
            matches!(slot, Slot::Env(_)) && template::references(text).next().is_none();
        if whole_variable {
            found = vec![Found {
                range: 0..text.len(),
                label: None,
            }];
        }
        let (mut pieces, mut names, mut cursor) = (Vec::new(), Vec::new(), 0);
        for Found { range, label } in found {
            let literal = &text[range.clone()];
            let (wanted, value) = match (&template::pieces(literal)[..], slot, bearer_variable) {
                (
                    [
                        Piece::Reference {
                            name,
                            default: Some(default),
                        },
                    ],
                    ..,
                ) => {
                    values.insert(name.to_string(), default.to_string());
                    names.push((cursor..range.start, name.to_string()));
                    cursor = range.end;
                    continue;
                }
                (_, Slot::Env(name), _) if whole_variable => (
                    if template::is_identifier(name) {
                        name.to_owned()
                    } else {
                        variable_name(name)
                    },
                    template::plain(literal),
                ),
                (_, Slot::Header(name), Some(variable))
                    if name.eq_ignore_ascii_case("authorization") =>
                {
                    (variable.clone(), template::plain(literal))
                }
                (_, Slot::Url, _) if text[..range.start].contains('?') => {
                    let decoded = url::form_urlencoded::parse(format!("={literal}").as_bytes())
                        .map(|(_, value)| value.into_owned())
                        .collect();
                    (name_for(server, label.as_deref()), decoded)
                }
                _ => (name_for(server, label.as_deref()), template::plain(literal)),
            };
            let free = |name: &String| {
                values
                    .get(name)
                    .map_or(!taken.contains_key(name.as_str()), |held| *held == value)
            };
            let name = std::iter::once(wanted.clone())
                .chain((2..).map(|n| format!("{wanted}_{n}")))
                .find(free)
                .expect("some name is free");
            values.insert(name.clone(), value);
            names.push((cursor..range.start, name));
            cursor = range.end;
        }
        for (before, name) in &names {
            pieces.extend(template::pieces(&text[before.clone()]));
            pieces.push(Piece::Reference {
                name,
                default: None,
            });
        }
        template::join(pieces.into_iter().chain(template::pieces(&text[cursor..])))
    })
}

/// `API_KEY` stays as it is; a flag or header is qualified by its server: `DOCS_TOKEN`.
pub fn name_for(server: &str, label: Option<&str>) -> String {
    match label {
        Some(name) if template::is_identifier(name) && name == name.to_ascii_uppercase() => {
            name.to_owned()
        }
        Some(label) if !label.eq_ignore_ascii_case("authorization") => variable_name(&format!(
            "{server} {}",
            label
                .trim_start_matches('-')
                .trim_start_matches("X-")
                .trim_start_matches("x-")
        )),
        _ => variable_name(&format!("{server} token")),
    }
}

/// Hides what looks like a credential, and the `known` values wherever they stand.
pub fn mask_text(label: Option<&str>, text: &str, known: &[String]) -> String {
    let mut out = text.to_owned();
    for found in find(label, text).into_iter().rev() {
        out.replace_range(found.range, MASK);
    }
    // A very short value would blot out ordinary words, so it is hidden only where it is the whole text.
    known.iter().fold(out, |out, value| {
        if value.len() >= 4 || out == *value {
            out.replace(value, MASK)
        } else {
            out
        }
    })
}

/// Masks data of any shape: a definition, or an entry in any agent's format.
pub fn mask(value: &Value, known: &[String]) -> Value {
    fn walk(label: Option<&str>, value: &Value, known: &[String]) -> Value {
        match value {
            Value::String(text) => mask_text(label, text, known).into(),
            Value::Number(_) if label.is_some_and(is_secret_name) => MASK.into(),
            Value::Array(items) => {
                let flag = |index: usize| {
                    items[..index]
                        .last()?
                        .as_str()
                        .filter(|arg| arg.starts_with('-') && !arg.contains('='))
                };
                items
                    .iter()
                    .enumerate()
                    .map(|(index, item)| walk(flag(index), item, known))
                    .collect()
            }
            Value::Object(map) => map
                .iter()
                .map(|(key, value)| match key.as_str() {
                    // Its values are the names of variables.
                    "env_http_headers" => (key, value.clone()),
                    _ => (key, walk(Some(key), value, known)),
                })
                .collect(),
            other => other.clone(),
        }
    }
    walk(None, value, known)
}

pub fn mask_launch(launch: &Launch, known: &[String]) -> Launch {
    launch.map_strings(|slot, text| mask_text(slot.label(), text, known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_credentials_are_told_from_names_about_them() {
        for name in [
            "API_KEY",
            "apiKey",
            "PGPASSWORD",
            "X-Api-Key",
            "Authorization",
            "--auth-token",
            "GITHUB_PAT",
            "MYSQL_PASS",
        ] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in [
            "PATH",
            "PWD",
            "MAX_TOKENS",
            "TOKEN_FILE",
            "KEYBOARD",
            "--no-auth",
            "AUTHOR",
            "bearerTokenEnvVar",
        ] {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn credentials_are_found_in_every_usual_hiding_place() {
        for args in [
            &["--api-key", "s3cr3t"][..],
            &["--token=s3cr3t with space"],
            &["-e", "DB_PASSWORD=s3cr3t"],
            &["postgres://me:s3cr3t@db/x"],
            &["https://h/mcp?a=1&apiKey=s3cr3t&b=2"],
            &["--header", "Authorization: Bearer s3cr3t"],
            &["--header", "X-Api-Key:s3cr3t"],
            &["Server=a;Password=s3cr3t;"],
            &["--config", r#"{"apiKey": "s3cr3t", "a": 1}"#],
            &["-c", "exec server --token s3cr3t"],
            &["ghp_s3cr3t0123456789abcdefgh"],
            &["--token", "${T:-s3cr3t}"],
        ] {
            let launch = Launch::local("x", args.iter().copied());
            assert!(
                !mask_launch(&launch, &[]).summary().contains("s3cr3t"),
                "{args:?}"
            );
            let mut values = IndexMap::new();
            let extracted = extract(&launch, "srv", &mut values);
            assert!(
                !extracted.summary().contains("s3cr3t") && !has_literal(&extracted),
                "{extracted:?}"
            );
            let restored = extracted.fill(|name, _| values.get(name).cloned());
            assert_eq!(
                restored,
                launch.fill(|_, default| default.map(str::to_owned))
            );
        }
    }

    #[test]
    fn references_and_ordinary_arguments_are_not_credentials() {
        let args = [
            "-y",
            "@a/token-server@1",
            "mcp/auth:latest",
            "--api-key",
            "${K}",
            "--auth",
            "--port",
            "8",
            "http://h:80/@x",
            "git+ssh://git@h/r",
        ];
        assert!(!has_literal(&Launch::local("npx", args)));
        let mut remote = Launch::at_url("https://h/mcp?key=${K}");
        remote
            .settings_mut()
            .insert("Authorization".into(), "Bearer ${T}".into());
        assert!(!has_literal(&remote));
    }
}
