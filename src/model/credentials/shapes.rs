//! What a value looks like, whatever its name.

use crate::model::template::{is_identifier, words};

/// How tokens of well-known services begin. Most would be found for being random anyway.
const TOKEN_PREFIXES: &[&str] = &[
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "sk-",
    "sk_",
    "rk_live_",
    "xoxb-",
    "xoxp-",
    "xoxc-",
    "xoxd-",
    "xapp-",
    "AKIA",
    "ASIA",
    "AIza",
    "hf_",
    "ntn_",
    "npm_",
    "pypi-",
    "sbp_",
    "tvly-",
    "lin_api_",
    "gsk_",
    "eyJ",
];
const MIN_TOKEN_LENGTH: usize = 20;
/// The shortest run of letters and digits that can be told to be random.
const MIN_RANDOM_RUN: usize = 16;
const MAX_WORD_LENGTH: usize = 16;
const SWITCHES: &[&str] = &[
    "", "true", "false", "yes", "no", "on", "off", "none", "null", "0", "1", "auto", "default",
    "oauth", "enabled", "disabled", "required", "optional",
];
const FILE_EXTENSIONS: &[&str] = &[
    "json", "pem", "key", "p8", "p12", "pfx", "crt", "pub", "txt", "env", "yaml", "yml", "toml",
    "ini", "conf", "keytab", "jks", "sock", "db", "sqlite", "js", "mjs", "py", "jar", "zip", "gz",
    "tgz", "whl", "git",
];
/// Words with which people tell the reader to put something in.
const INSTRUCTIONS: &[&str] = &[
    "your",
    "here",
    "aqui",
    "replace",
    "replaceme",
    "insert",
    "paste",
    "todo",
    "redacted",
    "changeme",
    "change",
];
/// Beginnings of a reference that some other program resolves.
const FOREIGN_REFERENCES: &[&str] = &[
    "${", "$(", "{env:", "{file:", "op://", "env:", "$env:", "arn:aws:",
];
/// Terms that take a number, as in `oauth2` and `sha256`. Any other word with one may be a password.
const NUMBERED_TERMS: &[&str] = &[
    "v", "oauth", "http", "ipv", "utf", "base", "md", "sha", "rs", "hs", "es", "ps", "ed", "aes",
    "rsa", "x", "p", "s", "ec", "tls", "sigv", "saml", "krb", "ntlmv", "auth", "gpt", "python",
    "argon", "pkcs",
];

/// Whether the character can be part of a token, as opposed to a phrase, a URL or code.
pub fn is_token_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.+/~%".contains(c)
}

pub fn is_switch(value: &str) -> bool {
    SWITCHES.iter().any(|word| value.eq_ignore_ascii_case(word))
}

pub fn has_file_extension(value: &str) -> bool {
    value
        .rsplit_once('.')
        .is_some_and(|(_, extension)| FILE_EXTENSIONS.contains(&extension))
}

pub fn is_path(value: &str) -> bool {
    let has_drive = value.starts_with(|c: char| c.is_ascii_alphabetic())
        && (value[1..].starts_with(":\\")
            || value[1..].starts_with(":/") && !value[1..].starts_with("://"));
    let is_anchored = [
        "~/",
        "./",
        "../",
        "~\\",
        ".\\",
        "$HOME/",
        "%USERPROFILE%",
        "%APPDATA%",
    ]
    .iter()
    .any(|start| value.starts_with(start));
    // Base64 can begin with a slash too, but does not go on with a word and another slash.
    let top_folder = value
        .strip_prefix('/')
        .and_then(|rest| rest.split_once('/'));
    let is_absolute = top_folder.is_some_and(|(folder, _)| {
        !folder.contains(char::is_uppercase)
            || ["Users", "Volumes", "Library", "Applications"].contains(&folder)
    });
    let is_file_name =
        has_file_extension(value) && value.chars().all(|c| is_token_character(c) || c == '\\');
    has_drive || is_anchored || is_absolute || is_file_name
}

/// Whether the value stands where a secret belongs and plainly is none.
pub fn is_placeholder(value: &str) -> bool {
    let is_wrapped =
        [('<', '>'), ('[', ']'), ('{', '}'), ('%', '%')]
            .iter()
            .any(|&(open, close)| {
                value.len() > 2
                    && value.starts_with(open)
                    && value.ends_with(close)
                    && !value.contains(['"', '\''])
            });
    let is_variable = value
        .strip_prefix('$')
        .is_some_and(|name| is_identifier(name) && name == name.to_ascii_uppercase());
    let is_reference = FOREIGN_REFERENCES
        .iter()
        .any(|start| value.starts_with(start));
    if is_wrapped || is_variable || is_reference {
        return true;
    }
    if is_random(value) {
        return false;
    }
    let lower = value.to_lowercase();
    let is_blanked = ["xxx", "***", "...", "…", "你的", "您的"]
        .iter()
        .any(|blank| lower.contains(blank));
    let has_bracketed_part = value.contains('<') && value.ends_with('>');
    is_blanked || has_bracketed_part || (is_plain_words(value) && is_instruction(value))
}

/// For plain words: `your-key-here`, or a name in capitals such as `GITHUB_TOKEN`.
fn is_instruction(value: &str) -> bool {
    let words = words(value);
    let has_any = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    let is_in_capitals = value.contains('_') && value == value.to_ascii_uppercase();
    let is_stock_word =
        ["placeholder", "example", "dummy"].contains(&value.to_ascii_lowercase().as_str());
    is_stock_word
        || has_any(INSTRUCTIONS)
        || (is_in_capitals && has_any(&["token", "key", "secret", "password", "pat"]))
}

/// Words, numbers and versions with ordinary punctuation between them: `my-app`, `oauth2`, `app:*`, `1.2.3`.
pub fn is_plain_words(value: &str) -> bool {
    let mut parts = value.split(|c: char| c.is_whitespace() || "-_.:*/,+".contains(c));
    parts.all(|part| is_number(part) || is_word(part))
}

/// Plain words that people make up as a credential: `my-dev-key`, `super-secret`.
pub fn is_made_up_credential(value: &str) -> bool {
    if value.contains(',') {
        return false;
    }
    let words = words(value);
    let ends_with = |endings: &[&str]| {
        words
            .last()
            .is_some_and(|word| endings.contains(&word.as_str()))
    };
    (words.len() > 1 && ends_with(&["secret", "password"]))
        || (words.len() > 2 && ends_with(&["key", "token"]))
}

/// A count, a date, or an amount with its unit, such as `30s`.
fn is_number(part: &str) -> bool {
    let digits = part.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit_length = part.len() - digits.len();
    digits.len() <= 10 && unit_length <= 2 && digits.chars().all(|c| c.is_ascii_digit())
}

/// One word, or several in camel case, or a term with its number.
fn is_word(part: &str) -> bool {
    let letters = part.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_term = letters.len() == part.len()
        || NUMBERED_TERMS.contains(&letters.to_ascii_lowercase().as_str());
    if !is_term || !letters.chars().all(char::is_alphabetic) {
        return false;
    }
    let words = words(letters);
    let is_pronounceable = |word: &String| {
        word.len() <= 5 || word.chars().filter(|c| is_vowel(*c)).count() * 8 >= word.len()
    };
    let has_short_words = words.len() > 1 && letters.len() < words.len() * 3;
    !has_short_words
        && words
            .iter()
            .all(|word| word.len() <= MAX_WORD_LENGTH && is_pronounceable(word))
}

fn is_vowel(c: char) -> bool {
    "aeiouy".contains(c.to_ascii_lowercase())
}

pub fn is_hex(value: &str) -> bool {
    let digits = value.strip_prefix("0x").unwrap_or(value);
    !digits.is_empty() && digits.chars().all(|c| c.is_ascii_hexdigit())
}

/// A git commit, or an address on a blockchain. Both have 40 hexadecimal digits.
pub fn is_commit(value: &str) -> bool {
    is_hex(value) && value.trim_start_matches("0x").len() == 40
}

pub fn is_uuid(value: &str) -> bool {
    value.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && value.split('-').all(is_hex)
}

pub fn has_token_prefix(value: &str) -> bool {
    value.len() >= MIN_TOKEN_LENGTH
        && TOKEN_PREFIXES
            .iter()
            .any(|prefix| value.starts_with(prefix))
        && value.chars().all(|c| is_token_character(c) || c == '=')
        && !is_plain_words(value)
}

/// Whether a machine made the value, or a long enough part of it.
pub fn is_random(value: &str) -> bool {
    value
        .split(|c: char| !c.is_ascii_alphanumeric())
        .any(is_random_run)
}

/// Words such as `StrictHostKeyChecking`: each has a vowel, and they are not all short.
fn is_camel_case(run: &str) -> bool {
    if !run.chars().all(|c| c.is_ascii_alphabetic()) {
        return false;
    }
    let words = words(run);
    run.len() >= words.len() * 4 && words.iter().all(|word| word.contains(is_vowel))
}

/// Names go from small letters to capitals and digits only between words, and about four letters in ten
/// are vowels. Random text does so at every other character, and has half the vowels.
fn is_random_run(run: &str) -> bool {
    if run.len() < MIN_RANDOM_RUN || is_camel_case(run) {
        return false;
    }
    let mut word_starts = 0;
    let mut digit_edges = 0;
    for pair in run.as_bytes().windows(2) {
        if pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase() {
            word_starts += 1;
        } else if pair[0].is_ascii_digit() != pair[1].is_ascii_digit() {
            digit_edges += 1;
        }
    }
    let changes = word_starts + digit_edges;
    let letters = run.chars().filter(char::is_ascii_alphabetic).count();
    let vowels = run.chars().filter(|c| is_vowel(*c)).count();
    let changes_often = changes * 10 >= run.len() * 3;
    let is_unpronounceable = changes * 7 >= run.len() && vowels * 10 < letters * 3;
    let min_digit_edges = if is_hex(run) { 4 } else { 6 };
    changes_often || is_unpronounceable || digit_edges >= min_digit_edges
}

/// A hash that names its algorithm, as an image's or a package's does.
pub fn is_digest(value: &str) -> bool {
    let algorithms = ["sha1", "sha256", "sha384", "sha512", "md5"];
    value
        .split_once([':', '-'])
        .is_some_and(|(algorithm, _)| algorithms.contains(&algorithm.to_ascii_lowercase().as_str()))
}

/// Cloud services put random labels into the names of hosts.
pub fn is_host(value: &str) -> bool {
    let host = value.split([':', '/']).next().unwrap_or(value);
    host.rsplit_once('.').is_some_and(|(_, top_level)| {
        (2..=8).contains(&top_level.len()) && top_level.chars().all(|c| c.is_ascii_lowercase())
    })
}

pub fn is_private_key(value: &str) -> bool {
    value.trim_start().starts_with("-----BEGIN") && value.contains("PRIVATE KEY")
}
