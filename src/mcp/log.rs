//! What a server prints: masked, kept in a file of bounded size, and its tail ready for an error message.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::model::credentials::Mask;
use crate::store::Store;
use crate::txn::{Access, files};

pub const EXTENSION: &str = "log";

/// A log that is longer than this takes the place of the older one.
pub const MAX_FILE_BYTES: u64 = 1 << 20;

const TAIL_LINES: usize = 12;
const MAX_LINE_BYTES: usize = 2000;

pub fn dir(store: &Store) -> PathBuf {
    store.private("logs")
}

/// The file that has what came before the log at `path`.
pub fn older(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

/// Adds whole lines to a log that several processes write. It is opened each time, so that all of them
/// see when one has begun a new file.
pub fn append(path: &Path, lines: &str) -> io::Result<()> {
    let open = || {
        files::private_options()
            .create(true)
            .append(true)
            .open(path)
    };
    let mut file = open().or_else(|_| {
        files::create_dirs(path.parent().unwrap_or(path), Access::Private)?;
        open()
    })?;
    if file.metadata()?.len() > MAX_FILE_BYTES {
        // Of several that have found it full, only the first may move it.
        file.lock()?;
        if fs::metadata(path).is_ok_and(|now| now.len() > MAX_FILE_BYTES) {
            fs::rename(path, older(path))?;
        }
        file = open()?;
    }
    file.write_all(lines.as_bytes())
}

pub struct Log {
    path: Option<PathBuf>,
    mask: Mask,
    tail: Mutex<VecDeque<String>>,
}

impl Log {
    pub fn new(path: Option<PathBuf>, secrets: &[String]) -> Self {
        Self {
            path,
            mask: Mask::new(secrets),
            tail: Mutex::default(),
        }
    }

    /// Masks JSON, in which a key can show that its value is a secret.
    pub fn mask_json(&self, json: &str) -> String {
        let data = serde_json::from_str(json).unwrap_or_default();
        self.mask.data(&data).to_string()
    }

    pub fn mask(&self, text: &str) -> String {
        self.mask.text(text)
    }

    /// Keeps a line that the server printed.
    pub fn write(&self, line: &str) {
        let mut line = self.mask(&console::strip_ansi_codes(line));
        line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
        self.write_to_file(&line);
        let mut tail = self.tail.lock().expect("no holder panics");
        if tail.len() == TAIL_LINES {
            tail.pop_front();
        }
        tail.push_back(line);
    }

    /// Keeps a line in the file alone, so that it is in no error message.
    pub fn write_to_file(&self, line: &str) {
        if let Some(path) = &self.path {
            let _ = append(path, &format!("{:.3} {line}\n", jiff::Timestamp::now()));
        }
    }

    pub fn forget_tail(&self) {
        self.tail.lock().expect("no holder panics").clear();
    }

    /// `reason`, and then the last lines that the server printed.
    pub fn explain(&self, reason: &str) -> String {
        let tail = self.tail.lock().expect("no holder panics");
        tail.iter()
            .fold(self.mask(reason), |text, line| format!("{text}\n  {line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_codes_are_dropped_and_hide_no_secret() {
        let log = Log::new(None, &["open-sesame".to_owned()]);
        log.write("\x1b[31mred\x1b[0m open-\x1b[1msesame");
        let kept = log.explain("");
        assert!(kept.contains("red ") && !kept.contains('\x1b'), "{kept}");
        assert!(!kept.contains("sesame"), "{kept}");
    }
}
