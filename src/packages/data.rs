//! The files that a server writes among its own packages, as some do with their data.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

/// What programs write beside their code, and can write again.
const CACHE_DIRS: [&str; 2] = ["__pycache__", ".cache"];

/// A file of these kinds could be loaded as code, and so never goes from one tree into another.
const CODE_EXTENSIONS: [&str; 10] = [
    "js", "cjs", "mjs", "ts", "node", "wasm", "py", "pyc", "pth", "so",
];

/// A folder of installed code, and when that was installed.
pub(super) struct Folder {
    pub dir: PathBuf,
    pub installed_at: SystemTime,
}

pub(super) fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok()?.modified().ok()
}

impl Folder {
    /// The files that have been written since the install.
    pub fn written_files(&self) -> Vec<PathBuf> {
        let mut written = Vec::new();
        let mut pending = vec![self.dir.clone()];
        while let Some(dir) = pending.pop() {
            for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
                let Ok(metadata) = entry.metadata() else {
                    continue;
                };
                let is_new = metadata
                    .modified()
                    .is_ok_and(|time| time > self.installed_at);
                if metadata.is_dir() && !CACHE_DIRS.iter().any(|name| entry.file_name() == *name) {
                    pending.push(entry.path());
                } else if metadata.is_file() && is_new {
                    written.push(entry.path());
                }
            }
        }
        written.sort();
        written
    }

    /// Copies the data that was written in `others` and that this folder lacks, the newest of each file.
    /// Returns the files that were copied from.
    pub fn take_data_of(&self, others: &[Self]) -> Result<Vec<PathBuf>> {
        let mut newest: BTreeMap<PathBuf, PathBuf> = BTreeMap::new();
        for other in others {
            for source in other
                .written_files()
                .into_iter()
                .filter(|path| is_data(path))
            {
                let target = self.dir.join(source.strip_prefix(&other.dir)?);
                let is_newest = newest
                    .get(&target)
                    .is_none_or(|known| modified(known) < modified(&source));
                if is_newest && !target.exists() {
                    newest.insert(target, source);
                }
            }
        }
        for (target, source) in &newest {
            fs::create_dir_all(target.parent().unwrap_or(target))?;
            fs::copy(source, target)?;
            // It has to count as written here, even within one tick of the clock.
            let copy = File::options().write(true).open(target)?;
            copy.set_modified(self.installed_at + Duration::from_millis(1))?;
            copy.sync_all()?;
        }
        Ok(newest.into_values().collect())
    }
}

fn is_data(path: &Path) -> bool {
    let is_code = path
        .extension()
        .is_some_and(|found| CODE_EXTENSIONS.iter().any(|code| found == *code));
    !is_code && !path.ends_with("package.json")
}
