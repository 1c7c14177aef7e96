//! Errors that carry advice. The advice stays apart from the message so that each can be shown in its place.

use std::fmt;
use std::io::{self, Write};

#[derive(Debug)]
struct Advised {
    message: String,
    hint: String,
}

impl fmt::Display for Advised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Advised {}

/// An error with the next step to take.
pub fn advise(message: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    Advised {
        message: message.into(),
        hint: hint.into(),
    }
    .into()
}

pub fn hint_of(error: &anyhow::Error) -> Option<&str> {
    error
        .chain()
        .find_map(|cause| cause.downcast_ref::<Advised>())
        .map(|advised| advised.hint.as_str())
}

/// The error for a name that is not among `known`: it suggests the nearest one, or else gives `fallback`.
pub fn unknown<'a>(
    message: String,
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
    fallback: &str,
) -> anyhow::Error {
    match nearest(typed, known) {
        Some(name) => advise(message, format!("Did you mean `{name}`?")),
        None => advise(message, fallback),
    }
}

pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.84)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// The message and its advice as one text, for readers that get only one.
pub fn with_hint(error: &anyhow::Error) -> String {
    hint_of(error).map_or_else(|| format!("{error:#}"), |hint| format!("{error:#}. {hint}"))
}

/// Tells the user of something at once, from code that has no report to put it in.
pub fn warn_now(text: &str) {
    let _ = writeln!(
        io::stderr(),
        "warning: {}",
        text.replace(char::is_control, "\u{fffd}")
    );
}
