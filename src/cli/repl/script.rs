//! mbro's script syntax: commands split at newlines and semicolons, with comments, continuations and JSON.

use anyhow::{Context, Result};

/// A JSON object may span lines, and a backslash continues one.
pub fn commands(script: &str) -> Vec<String> {
    let (mut commands, mut quote, mut depth) = (vec![String::new()], None, 0u32);
    let script = script.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut chars = script.chars().peekable();
    while let Some(c) = chars.next() {
        let current = commands.last_mut().expect("it starts with one");
        match (c, quote) {
            ('\\', None) if chars.next_if_eq(&'\n').is_some() => current.push(' '),
            ('\\', None | Some('"')) => current.extend([c].into_iter().chain(chars.next())),
            ('#', None) if current.is_empty() || current.ends_with(char::is_whitespace) => {
                while chars.next_if(|next| *next != '\n').is_some() {}
            }
            ('\n', _) | (';', None) if depth == 0 => {
                quote = None;
                commands.push(String::new());
            }
            _ => {
                match (c, quote) {
                    ('"' | '\'', None) => quote = Some(c),
                    ('{', None) => depth += 1,
                    ('}', None) => depth = depth.saturating_sub(1),
                    _ => drop(quote.take_if(|open| *open == c)),
                }
                current.push(c);
            }
        }
    }
    commands
        .into_iter()
        .map(|command| command.trim().to_owned())
        .filter(|command| !command.is_empty())
        .collect()
}

/// Split as a shell would, except that a JSON object at the end keeps its quotes.
pub fn words(command: &str) -> Result<Vec<String>> {
    let json = command
        .find(" {")
        .filter(|at| command[..*at].split_whitespace().count() == 2 && command.ends_with('}'));
    let (head, object) = command.split_at(json.unwrap_or(command.len()));
    Ok(shlex::split(head)
        .context("a quote is not closed")?
        .into_iter()
        .chain(json.map(|_| object.trim().to_owned()))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_splits_outside_quotes_and_braces_only() {
        let script = "\u{feff}# note\r\nconnect a \\\n  b; tools # why\ncall t {\"a\": \"x; #\",\n \"b\": 1}\ncall t k='a; b' u=h#f";
        let split: Vec<Vec<String>> = commands(script)
            .iter()
            .map(|command| words(command).unwrap())
            .collect();
        assert_eq!(
            split,
            [
                &["connect", "a", "b"][..],
                &["tools"],
                &["call", "t", "{\"a\": \"x; #\",\n \"b\": 1}"],
                &["call", "t", "k=a; b", "u=h#f"]
            ]
        );
    }
}
