//! What the name of a variable, a flag, a header or a key says of its value.

use crate::model::template::words;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hint {
    /// It names a credential: `DB_PASSWORD`, `--api-key`.
    Strong,
    /// It may name one, or a setting: `OPENAI_KEY`, `--auth`.
    Weak,
    /// It names an id or a hash, which look random and are public: `TENANT_ID`, `COMMIT`.
    Identifier,
    /// It says nothing either way.
    Neutral,
}

/// These count at the end of a longer word too, as in `PGPASSWORD`.
const PASSWORD_WORDS: &[&str] = &["password", "passwd", "passphrase", "passcode", "mnemonic"];
const TOKEN_WORDS: &[&str] = &[
    "token",
    "secret",
    "bearer",
    "credential",
    "cookie",
    "authorization",
];
/// These count only as whole words.
const ABBREVIATIONS: &[&str] = &["pat", "jwt", "cred", "psk"];
const WEAK_WORDS: &[&str] = &[
    "auth",
    "session",
    "sig",
    "signature",
    "salt",
    "seed",
    "license",
    "otp",
    "totp",
    "pin",
];
/// Words that end in `pass` and are no password.
const OTHER_PASSES: &[&str] = &["bypass", "compass", "multipass", "overpass", "askpass"];
/// A key of one of these kinds is a credential.
const SECRET_KEYS: &[&str] = &[
    "api",
    "access",
    "private",
    "secret",
    "license",
    "master",
    "app",
    "application",
    "encryption",
    "signing",
    "auth",
    "admin",
    "service",
    "subscription",
    "consumer",
    "account",
    "client",
];
/// A key of one of these kinds picks something out.
const LOOKUP_KEYS: &[&str] = &[
    "project",
    "space",
    "sort",
    "partition",
    "primary",
    "foreign",
    "storage",
    "cache",
    "issue",
    "team",
    "file",
    "org",
    "organization",
    "routing",
    "public",
    "publishable",
];
const IDENTIFIER_WORDS: &[&str] = &[
    "id",
    "uuid",
    "guid",
    "sid",
    "sha",
    "hash",
    "commit",
    "rev",
    "revision",
    "ref",
    "digest",
    "checksum",
    "fingerprint",
    "thumbprint",
    "address",
    "version",
    "tenant",
    "project",
    "workspace",
    "account",
    "subscription",
    "org",
    "organization",
    "zone",
    "team",
    "database",
    "page",
    "folder",
    "contract",
];
/// A name that ends so is about a credential, and does not hold one.
const SETTING_WORDS: &[&str] = &[
    "file",
    "path",
    "dir",
    "url",
    "uri",
    "endpoint",
    "name",
    "limit",
    "type",
    "mode",
    "method",
    "var",
    "env",
    "host",
    "port",
    "user",
    "username",
    "enabled",
    "disabled",
    "required",
    "ttl",
    "timeout",
    "scope",
    "provider",
    "prefix",
    "header",
    "length",
    "policy",
    "command",
    "cmd",
    "arn",
    "algorithm",
    "alg",
    "issuer",
    "audience",
    "domain",
    "region",
    "stdin",
    "store",
    "backend",
    "source",
    "field",
];
/// A name that starts so is a switch or an amount.
const SWITCH_WORDS: &[&str] = &[
    "no", "disable", "enable", "skip", "use", "max", "min", "ask", "require", "allow",
];

/// Programs that take a password after a flag of one letter, which means something else to others.
const SHORT_PASSWORD_FLAGS: &[(&str, &str)] = &[
    ("sshpass", "-p"),
    ("mysql", "-p"),
    ("mariadb", "-p"),
    ("mongosh", "-p"),
    ("redis-cli", "-a"),
    ("sqlcmd", "-P"),
];

/// The flag of one letter that the program takes a password with, if it has one.
pub fn password_flag(program: &str) -> Option<&'static str> {
    let mut flags = SHORT_PASSWORD_FLAGS.iter();
    flags
        .find(|(known, _)| *known == program)
        .map(|(_, flag)| *flag)
}

/// A word without its number or its plural: `key2` and `keys` give `key`.
fn stem(word: &str) -> &str {
    let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
    match word.strip_suffix('s') {
        Some(singular) if singular.len() > 1 && !singular.ends_with('s') => singular,
        _ => word,
    }
}

fn ends_with_any(word: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| word.ends_with(ending))
}

/// What a word says as the last of a name. `previous` is the word before it.
fn hint_of_word(previous: &str, word: &str) -> Hint {
    if let Some(joined) = word.strip_suffix("key") {
        let kind = if joined.is_empty() { previous } else { joined };
        return match kind {
            _ if ends_with_any(kind, SECRET_KEYS) => Hint::Strong,
            _ if LOOKUP_KEYS.contains(&kind) => Hint::Neutral,
            _ => Hint::Weak,
        };
    }
    let is_password = ends_with_any(word, PASSWORD_WORDS)
        || ends_with_any(word, &["pw", "pwd"])
        || (word.ends_with("pass") && !OTHER_PASSES.contains(&word))
        || (word == "phrase" && ["seed", "pass", "recovery", "secret"].contains(&previous));
    if is_password || ends_with_any(word, TOKEN_WORDS) || ABBREVIATIONS.contains(&word) {
        Hint::Strong
    } else if WEAK_WORDS.contains(&word) {
        Hint::Weak
    } else if IDENTIFIER_WORDS.contains(&word) {
        Hint::Identifier
    } else {
        Hint::Neutral
    }
}

/// The last word of a name says most, as `TOKEN_FILE` is a file and `FILE_TOKEN` is a token.
pub fn hint(name: &str) -> Hint {
    let words = words(name);
    let mut stems: Vec<&str> = words.iter().map(|word| stem(word)).collect();
    stems.retain(|stem| !stem.is_empty());
    let Some((&last, earlier)) = stems.split_last() else {
        return Hint::Neutral;
    };
    let is_switch = !earlier.is_empty() && SWITCH_WORDS.contains(&earlier[0]);
    if is_switch || SETTING_WORDS.contains(&last) {
        return Hint::Neutral;
    }
    match hint_of_word(earlier.last().unwrap_or(&""), last) {
        // A PIN is a number, and a bare `--pin` is about versions.
        Hint::Weak if last == "pin" && !earlier.is_empty() && !name.starts_with('-') => {
            Hint::Strong
        }
        // `OUTPUT_TOKENS` is a count.
        Hint::Strong if words.last().is_some_and(|word| word == "tokens") => Hint::Weak,
        // Vault's `SECRET_ID` is the secret itself.
        Hint::Identifier if earlier.last() == Some(&"secret") => Hint::Weak,
        Hint::Neutral if !last.ends_with("key") => hint_of_earlier_words(earlier),
        hint => hint,
    }
}

/// For a name such as `PASSWORD_STAGING` or `TOKEN_BUDGET`, whose last word we do not know.
fn hint_of_earlier_words(words: &[&str]) -> Hint {
    let mut hint = Hint::Neutral;
    let mut previous = "";
    for word in words {
        if matches!(hint_of_word(previous, word), Hint::Strong | Hint::Weak) {
            hint = Hint::Weak;
        }
        previous = word;
    }
    hint
}

/// Whether a value that is asked for under this name should be treated as a secret.
pub fn is_secret_name(name: &str) -> bool {
    let ends_in_key = words(name)
        .last()
        .is_some_and(|word| word == "key" || word == "auth");
    match hint(name) {
        // The shell keeps the working directory in `PWD`.
        Hint::Strong => name != "PWD",
        Hint::Weak => {
            ends_in_key
                || words(name)
                    .iter()
                    .any(|word| ends_with_any(word, PASSWORD_WORDS))
        }
        Hint::Identifier | Hint::Neutral => false,
    }
}

/// Whether the name is for a user's name and password in one, as `NEO4J_AUTH` is.
pub fn is_for_login(name: &str) -> bool {
    let last = words(name).pop().unwrap_or_default();
    ["auth", "login", "userpass"].contains(&last.as_str())
}

/// Whether the name is for a database's or a proxy's address, which may hold a password.
pub fn is_for_connection(name: &str) -> bool {
    let kinds = ["dsn", "conn", "connect", "connection", "connstr", "proxy"];
    words(name)
        .iter()
        .any(|word| kinds.contains(&word.as_str()))
}
