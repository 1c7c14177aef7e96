//! `logs`: reading servers' calls and what they printed, in the order of time.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use crate::gateway::activity::calls::{self, Call};
use crate::mcp::log;
use crate::store::Store;

#[derive(Serialize)]
pub struct Entry {
    pub server: String,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Event {
    Call(Call),
    Stderr { time: Timestamp, text: String },
}

impl Entry {
    pub fn time(&self) -> Timestamp {
        match &self.event {
            Event::Call(call) => call.time,
            Event::Stderr { time, .. } => *time,
        }
    }
}

/// Reads each line of the logs once.
pub struct Reader {
    dir: PathBuf,
    server: Option<String>,
    /// The logs that have been opened, each at the end of what has been read.
    open: HashMap<PathBuf, File>,
}

impl Reader {
    /// Without a server it reads the logs of all.
    pub fn new(store: &Store, server: Option<&str>) -> Self {
        Self {
            dir: log::dir(store),
            server: server.map(str::to_owned),
            open: HashMap::new(),
        }
    }

    /// The entries that have been added since the last time, or at first all.
    pub fn read(&mut self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            let Some((server, extension)) = name.rsplit_once('.') else {
                continue;
            };
            let parse = match extension {
                _ if self.server.as_ref().is_some_and(|wanted| wanted != server) => continue,
                calls::EXTENSION => parse_call,
                log::EXTENSION => parse_stderr,
                _ => continue,
            };
            for event in self.new_text(&file.path()).lines().filter_map(parse) {
                let server = server.to_owned();
                entries.push(Entry { server, event });
            }
        }
        entries.sort_by_key(Entry::time);
        entries
    }

    fn new_text(&mut self, path: &Path) -> String {
        let mut text = match self.open.get_mut(path) {
            Some(file) => {
                let text = read_whole_lines(file);
                // A log that is shorter than what has been read of it has been replaced with a new one.
                let length = fs::metadata(path).map_or(0, |metadata| metadata.len());
                if file
                    .stream_position()
                    .is_ok_and(|read| read <= log::MAX_FILE_BYTES || read <= length)
                {
                    return text;
                }
                text
            }
            None => fs::read_to_string(log::older(path)).unwrap_or_default(),
        };
        if let Ok(mut file) = File::open(path) {
            text += &read_whole_lines(&mut file);
            self.open.insert(path.to_owned(), file);
        }
        text
    }
}

/// Leaves a line that is still being written for the next time.
fn read_whole_lines(file: &mut File) -> String {
    let mut bytes = Vec::new();
    let _ = file.read_to_end(&mut bytes);
    let whole = memchr::memrchr(b'\n', &bytes).map_or(0, |at| at + 1);
    let _ = file.seek(SeekFrom::Current(whole as i64 - bytes.len() as i64));
    String::from_utf8_lossy(&bytes[..whole]).into_owned()
}

fn parse_call(line: &str) -> Option<Event> {
    serde_json::from_str(line).ok().map(Event::Call)
}

fn parse_stderr(line: &str) -> Option<Event> {
    let (time, text) = line.split_once(' ')?;
    Some(Event::Stderr {
        time: time.parse().ok()?,
        text: text.to_owned(),
    })
}
