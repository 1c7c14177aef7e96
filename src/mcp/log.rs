//! What a server prints: masked, kept in a file of bounded size, and its tail ready for an error message.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;

use crate::model::credentials::Mask;
use crate::txn::{Access, files};

const MAX_FILE_BYTES: u64 = 1 << 20;
const TAIL_LINES: usize = 12;
const MAX_LINE_BYTES: usize = 2000;

pub struct Log {
    path: Option<PathBuf>,
    mask: Mask,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tail: VecDeque<String>,
    /// Opened at the first line, with its size so far.
    file: Option<(File, u64)>,
}

impl Log {
    pub fn new(path: Option<PathBuf>, secrets: &[String]) -> Self {
        Self {
            path,
            mask: Mask::new(secrets),
            state: Mutex::default(),
        }
    }

    pub fn mask(&self, text: &str) -> String {
        self.mask.text(text)
    }

    /// Keeps a line that the server printed.
    pub fn write(&self, line: &str) {
        let mut line = self.mask(line);
        line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
        self.write_to_file(&line);
        let mut state = self.state.lock().expect("no holder panics");
        if state.tail.len() == TAIL_LINES {
            state.tail.pop_front();
        }
        state.tail.push_back(line);
    }

    /// Keeps a line in the file alone, so that it is in no error message.
    pub fn write_to_file(&self, line: &str) {
        let mut state = self.state.lock().expect("no holder panics");
        if let Some(path) = &self.path {
            if state
                .file
                .take_if(|(_, size)| *size > MAX_FILE_BYTES)
                .is_some()
            {
                let _ = fs::rename(path, path.with_extension("log.1"));
            }
            state.file = state.file.take().or_else(|| {
                files::create_dirs(path.parent()?, Access::Private).ok()?;
                let file = files::private_options()
                    .create(true)
                    .append(true)
                    .open(path)
                    .ok()?;
                file.metadata().ok().map(|metadata| (file, metadata.len()))
            });
            if let Some((file, size)) = &mut state.file {
                let entry = format!("{:.0} {line}\n", jiff::Timestamp::now());
                *size += file
                    .write_all(entry.as_bytes())
                    .map_or(0, |()| entry.len() as u64);
            }
        }
    }

    pub fn forget_tail(&self) {
        self.state.lock().expect("no holder panics").tail.clear();
    }

    /// `reason`, and then the last lines that the server printed.
    pub fn explain(&self, reason: &str) -> String {
        let state = self.state.lock().expect("no holder panics");
        state
            .tail
            .iter()
            .fold(self.mask(reason), |text, line| format!("{text}\n  {line}"))
    }
}
