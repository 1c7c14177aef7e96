//! The terminal: data on stdout, commentary on stderr, and no control character from outside on either.

#[cfg(unix)]
mod interrupt;
mod matrix;
mod progress;
mod prompt;
pub mod report;

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::time::Duration;

use console::{Style, measure_text_width};
use indicatif::ProgressBar;
use serde::Serialize;

pub use matrix::Matrix;
pub use progress::Progress;

use super::Options;
use crate::error::hint_of;

pub const DRY_RUN: &str = "Dry run: nothing was written";

/// The first error in writing to standard output.
static OUTPUT_FAILURE: OnceLock<io::Error> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Ui {
    /// Whether a question may be asked.
    pub interactive: bool,
    pub json: bool,
    pub verbose: bool,
    quiet: bool,
}

/// Fetched text could otherwise move the cursor, or reorder a command on the screen.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\n')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace('\t', "  ").replace(is_unsafe, "\u{fffd}")
}

impl Ui {
    pub(super) fn new(options: &Options) -> Self {
        let has_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
        let Options {
            json,
            verbose,
            quiet,
            ..
        } = *options;
        Self {
            interactive: has_terminal && !options.yes && !options.dry_run && !json,
            json,
            verbose,
            quiet,
        }
    }

    /// A failure is noted for [`Self::finish`].
    pub fn print_raw(&self, text: &str) {
        if let Err(error) = writeln!(io::stdout(), "{text}") {
            OUTPUT_FAILURE.get_or_init(|| error);
        }
    }

    /// Whether all that has been printed has got through.
    pub fn has_reader(&self) -> bool {
        OUTPUT_FAILURE.get().is_none()
    }

    /// Fails if some of the output could not be written. A reader may go away, as `head` does.
    pub fn finish(&self) -> anyhow::Result<()> {
        match OUTPUT_FAILURE.get() {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                anyhow::bail!("cannot write to standard output: {error}")
            }
            _ => Ok(()),
        }
    }

    pub fn print(&self, text: &str) {
        self.print_raw(&printable(text));
    }

    /// A server's output: exact for a pipe, and harmless for a terminal.
    pub fn print_data(&self, text: &str) {
        if io::stdout().is_terminal() {
            self.print(text)
        } else {
            self.print_raw(text)
        }
    }

    /// What a command did. `--json` and `--quiet` leave it out.
    pub fn result(&self, text: &str) {
        if !self.json && !self.quiet {
            self.print(text);
        }
    }

    pub fn print_json(&self, value: &impl Serialize) {
        let text = match serde_json::to_string_pretty(value) {
            Ok(text) => text,
            Err(error) => {
                OUTPUT_FAILURE.get_or_init(|| error.into());
                return;
            }
        };
        // JSON escapes only the first 32 control characters by itself.
        let escape = |c: char| {
            if ('\u{7f}'..='\u{9f}').contains(&c) {
                format!("\\u{:04x}", c as u32)
            } else {
                c.to_string()
            }
        };
        self.print_raw(&if text.is_ascii() && !text.contains('\u{7f}') {
            text
        } else {
            text.chars().map(escape).collect()
        });
    }

    fn comment(&self, label: &str, style: Style, text: &str) {
        let label = if label.is_empty() {
            String::new()
        } else {
            format!("{} ", style.for_stderr().bold().apply_to(label))
        };
        let _ = io::stderr().write_all(format!("{label}{}\n", printable(text)).as_bytes());
    }

    pub fn say(&self, text: &str) {
        if !self.quiet {
            self.comment("", Style::new(), text);
        }
    }

    pub fn note(&self, text: &str) {
        if !self.quiet {
            self.comment("note:", Style::new().cyan(), text);
        }
    }

    /// A line about something that is wrong, which `--quiet` keeps.
    pub fn list_problem(&self, line: &str) {
        self.comment("", Style::new(), line);
    }

    pub fn warn(&self, text: &str) {
        self.comment("warning:", Style::new().yellow(), text);
    }

    pub fn error(&self, error: &anyhow::Error) {
        self.comment("Error:", Style::new().red(), &format!("{error:#}"));
        if let Some(hint) = hint_of(error) {
            self.comment("\nhint:", Style::new().cyan(), hint);
        }
    }

    /// Shows a spinner while `work` runs, on a terminal.
    pub fn waiting<T>(&self, message: &str, work: impl FnOnce() -> T) -> T {
        if self.quiet || !io::stderr().is_terminal() {
            return work();
        }
        let spinner = ProgressBar::new_spinner().with_message(printable(message));
        spinner.enable_steady_tick(Duration::from_millis(80));
        let outcome = work();
        spinner.finish_and_clear();
        outcome
    }

    /// Columns padded with spaces, so that the lines also suit `grep` and `awk`.
    pub fn table(&self, header: &[&str], rows: &[Vec<String>]) {
        let header: Vec<String> = header.iter().map(|title| title.to_string()).collect();
        let clean = |row: &Vec<String>| {
            row.iter()
                .map(|cell| printable(cell).replace('\n', " "))
                .collect::<Vec<_>>()
        };
        let rows: Vec<Vec<String>> = std::iter::once(&header).chain(rows).map(clean).collect();
        let width = |column: usize| {
            rows.iter()
                .map(|row| measure_text_width(&row[column]))
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<usize> = (0..header.len()).map(width).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).map(|(cell, width)| {
                console::pad_str(cell, width + 2, console::Alignment::Left, None)
            });
            cells.collect::<String>().trim_end().to_owned()
        };
        let lines: Vec<String> = std::iter::once(console::style(line(&rows[0])).bold().to_string())
            .chain(rows[1..].iter().map(line))
            .collect();
        self.print_raw(&lines.join("\n"));
    }
}

pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn megabytes(bytes: u64) -> String {
    format!("{} MB", bytes.div_ceil(1 << 20))
}
