//! Tab completion of commands, servers, tools, their parameters, prompts and resources.

use std::collections::HashMap;

use rustyline::completion::Completer;

/// What may follow each start of a line: the empty one, `call`, `call some_tool`.
#[derive(Default)]
pub struct Completions(pub HashMap<String, Vec<String>>);

impl Completer for Completions {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &rustyline::Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let start = line[..at].rfind(' ').map_or(0, |space| space + 1);
        let lead: Vec<&str> = line[..start].split_whitespace().take(2).collect();
        let is_new = |choice: &&String| {
            choice.starts_with(&line[start..at]) && !line[..start].contains(&format!(" {choice}"))
        };
        Ok((
            start,
            self.0
                .get(&lead.join(" "))
                .into_iter()
                .flatten()
                .filter(is_new)
                .cloned()
                .collect(),
        ))
    }
}

impl rustyline::hint::Hinter for Completions {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completions {}
impl rustyline::validate::Validator for Completions {}
impl rustyline::Helper for Completions {}
