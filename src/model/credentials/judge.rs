//! Whether one value, under its name, is a secret.

use super::names::Hint;
use super::shapes;

/// An id or a hash shorter than this is common under any name.
const MIN_HEX_SECRET: usize = 32;
/// Under a name that says "id", only a value this long is taken for a secret.
const MIN_RANDOM_IDENTIFIER: usize = 32;
const MIN_RANDOM_SECRET: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Secret,
    /// A secret belongs here, and this is none: `YOUR_API_KEY`.
    Placeholder,
    Plain,
}

/// `value` has no references.
pub fn judge(hint: Hint, value: &str) -> Verdict {
    if shapes::is_switch(value) || shapes::is_path(value) {
        return Verdict::Plain;
    }
    let has_token_prefix = shapes::has_token_prefix(value);
    let may_be_credential = has_token_prefix || matches!(hint, Hint::Strong | Hint::Weak);
    if may_be_credential && shapes::is_placeholder(value) {
        return Verdict::Placeholder;
    }
    let is_secret = has_token_prefix
        || match hint {
            Hint::Strong => true,
            Hint::Weak => !is_setting(value),
            Hint::Identifier => {
                value.len() >= MIN_RANDOM_IDENTIFIER
                    && !shapes::is_hex(value)
                    && is_random_token(value)
            }
            Hint::Neutral => is_random_token(value),
        };
    if is_secret {
        Verdict::Secret
    } else {
        Verdict::Plain
    }
}

/// A URL or a piece of JSON may hold a secret, which is found by taking it apart.
fn is_setting(value: &str) -> bool {
    let is_structured = value.contains("://") || value.starts_with(['{', '[']);
    let is_words = shapes::is_plain_words(value) && !shapes::is_made_up_credential(value);
    is_structured || is_words || shapes::is_commit(value)
}

fn is_random_token(value: &str) -> bool {
    let body = value.trim_end_matches('=');
    if !body
        .chars()
        .all(|c| shapes::is_token_character(c) || c == ':')
        || body.contains("://")
        || shapes::is_digest(body)
        || shapes::is_host(body)
    {
        return false;
    }
    if shapes::is_hex(body) {
        return body.len() >= MIN_HEX_SECRET && !shapes::is_commit(body) && shapes::is_random(body);
    }
    body.len() >= MIN_RANDOM_SECRET && shapes::is_random(body)
}
