//! Recognising credentials, so as to keep them out of files and off the screen.
//!
//! [`scan`] takes a string apart into values, each with the name that it stands under. [`judge`] looks
//! at the two together, with what [`names`] and [`shapes`] say of each. [`extract`] moves the secrets
//! out of a launch, and [`Mask`] hides them in output.

mod extract;
mod judge;
mod mask;
mod names;
mod scan;
mod shapes;
#[cfg(test)]
mod tests;

pub use extract::{extract, extract_named, mark_plain, name_for};
pub use mask::Mask;
pub use names::{is_secret_name, password_flag};
pub use shapes::has_token_prefix;

use anyhow::Result;

use super::shell::Quoting;
use super::{Config, Launch, Slot, Variants, template};
use judge::Verdict;
use scan::Found;

/// Passwords that databases and their tutorials come with.
const FACTORY_PASSWORDS: [&str; 8] = [
    "admin",
    "guest",
    "minioadmin",
    "mysql",
    "neo4j",
    "password",
    "postgres",
    "root",
];

/// The literal secrets in one string of a launch, without those that the user has called plain.
fn secrets_in(slot: Slot, text: &str, plain: &[String]) -> Vec<Found> {
    let is_plain =
        |label: &str| !plain.is_empty() && plain.contains(&template::variable_name(label));
    if slot.label().is_some_and(is_plain) {
        return Vec::new();
    }
    let mut found = scan::scan(slot.label(), text);
    let is_plain_value = |value: &str| {
        plain
            .iter()
            .any(|entry| entry.strip_prefix('=') == Some(value))
    };
    found.retain(|found| {
        found.verdict == Verdict::Secret && !is_plain(&found.label) && !is_plain_value(&found.value)
    });
    if slot == Slot::Script {
        keep_inert_in_script(text, &mut found);
    }
    found
}

/// Gives each value as the shell reads it, and drops those that the shell would run or expand.
fn keep_inert_in_script(script: &str, found: &mut Vec<Found>) {
    let mut quoting = Quoting::Bare;
    let mut cursor = 0;
    found.retain_mut(|found| {
        quoting = quoting.after(&script[cursor..found.range.start]);
        cursor = found.range.start;
        if template::has_references(&script[found.range.clone()]) {
            return true;
        }
        let Some(value) = quoting.unescape(&found.value) else {
            return false;
        };
        found.value = value;
        true
    });
}

/// Whether `value`, given for `name`, is a credential or holds one.
pub fn is_secret(name: &str, value: &str) -> bool {
    !literals_in(Some(name), &template::escape(value)).is_empty()
}

/// Whether a string has a place for a credential, which holds either a real one or a placeholder.
pub fn has_credential_or_placeholder(label: Option<&str>, text: &str) -> bool {
    !scan::scan(label, text).is_empty()
}

/// Whether the default config, or any agent's own, has a literal secret.
pub fn has_literal_in_any(variants: &Variants) -> Result<bool> {
    Ok(variants.all()?.iter().any(has_literal))
}

fn has_literal(config: &Config) -> bool {
    has_literal_beyond(&config.launch, &config.options.plain)
}

/// Whether the launch has a literal secret under another name than those in `plain`.
pub fn has_literal_beyond(launch: &Launch, plain: &[String]) -> bool {
    let mut strings = launch.strings().into_iter();
    strings.any(|(slot, text)| !secrets_in(slot, text, plain).is_empty())
}

/// The literal credentials themselves, for masking them wherever else they turn up.
pub fn literals(config: &Config) -> Vec<String> {
    let mut literals = Vec::new();
    for (slot, text) in config.launch.strings() {
        for found in secrets_in(slot, text, &config.options.plain) {
            literals.push(found.value);
        }
    }
    literals
}

/// Notes that a password which everybody knows is no secret, and returns those that the config has.
/// Only that very value is excused, so one that takes its place later is a secret again.
pub fn excuse_factory_passwords(config: &mut Config) -> Vec<String> {
    let mut passwords = literals(config);
    passwords.retain(|value| FACTORY_PASSWORDS.contains(&value.as_str()));
    passwords.sort();
    passwords.dedup();
    config
        .options
        .plain
        .extend(passwords.iter().map(|value| format!("={value}")));
    passwords
}

/// `label` is the variable, header or flag that `text` is the value of.
pub fn literals_in(label: Option<&str>, text: &str) -> Vec<String> {
    secrets_in(Slot::Arg(label), text, &[])
        .into_iter()
        .map(|found| found.value)
        .collect()
}
