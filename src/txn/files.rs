//! Reading single files, and what is known of their paths.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::Access;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
const SETTLING_TIME: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_LINKS: usize = 40;

/// `None` when there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    let read = || {
        let size = match fs::metadata(path) {
            Ok(metadata) if metadata.is_file() => metadata.len(),
            Ok(_) => bail!("it is not a regular file"),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        ensure!(
            size <= MAX_FILE_BYTES,
            "it is larger than the limit of {} MB",
            MAX_FILE_BYTES >> 20
        );
        let mut text = String::with_capacity(size as usize);
        match File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                bail!("it is not UTF-8 text; save it as UTF-8")
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => Ok(other.map(|_| Some(text))?),
        }
    };
    read().with_context(|| format!("cannot read `{}`", path.display()))
}

/// The names in `dir` with that extension, without it, sorted.
pub fn stems(dir: &Path, extension: &str) -> Result<Vec<String>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list `{}`", dir.display()))?,
    };
    let stem = |entry: fs::DirEntry| {
        Some(
            entry
                .file_name()
                .to_str()?
                .strip_suffix(extension)?
                .strip_suffix('.')?
                .to_owned(),
        )
    };
    let mut stems: Vec<String> = entries.flatten().filter_map(stem).collect();
    stems.sort();
    Ok(stems)
}

/// A hash of the text that is short enough for a file name.
pub fn digest(text: &str) -> String {
    let hash = Sha256::digest(text);
    let first_half: [u8; 16] = hash[..16].try_into().expect("SHA-256 has 32 bytes");
    format!("{:032x}", u128::from_be_bytes(first_half))
}

/// A [`digest`] of data that does not depend on the order of keys.
pub fn digest_data(mut data: serde_json::Value) -> String {
    data.sort_all_objects();
    digest(&data.to_string())
}

/// 128 bits that nobody can guess, in the form of a [`digest`].
pub fn random_token() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has randomness");
    format!("{:032x}", u128::from_le_bytes(bytes))
}

/// Dotfile managers symlink these files, so the target is replaced and the link kept, even a dangling one.
pub fn resolve_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else {
            break;
        };
        path = path.parent().unwrap_or(&path).join(target);
    }
    let real = |ancestor: &Path| {
        Some(
            dunce::canonicalize(ancestor)
                .ok()?
                .join(path.strip_prefix(ancestor).ok()?),
        )
    };
    path.ancestors()
        .skip(1)
        .find_map(real)
        .unwrap_or_else(|| path.clone())
}

/// How many directories above `path` do not exist.
pub fn missing_dirs(path: &Path) -> usize {
    path.ancestors()
        .skip(1)
        .take_while(|dir| !dir.exists())
        .count()
}

/// Removes up to `count` directories above `path`, as far as they are empty.
pub fn prune_dirs(path: &Path, count: usize) {
    let _ = path
        .ancestors()
        .skip(1)
        .take(count)
        .try_for_each(fs::remove_dir);
}

pub fn create_dirs(dir: &Path, access: Access) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(
        &mut builder,
        if access == Access::Private {
            0o700
        } else {
            0o777
        },
    );
    builder.recursive(true).create(dir)
}

pub fn is_private(path: &Path) -> bool {
    #[cfg(unix)]
    return fs::metadata(path)
        .is_ok_and(|metadata| std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 == 0);
    #[cfg(not(unix))]
    return path.exists();
}

pub fn private_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}

/// Like [`read_text`], for a file that another program may be rewriting in place. Such a file is empty
/// for a moment, so one that has only just become empty is watched until it is filled or has settled.
pub fn read_settled_text(path: &Path) -> Result<Option<String>> {
    let deadline = Instant::now() + SETTLING_TIME;
    loop {
        let text = read_text(path)?;
        if text.as_ref().is_none_or(|text| !text.is_empty()) || Instant::now() > deadline {
            return Ok(text);
        }
        if !was_written_within(path, SETTLING_TIME) {
            return Ok(text);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

pub fn was_written_within(path: &Path, time: Duration) -> bool {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    // A time in the future comes from another machine's clock, and may be the present.
    modified.is_ok_and(|modified| modified.elapsed().map_or(true, |age| age < time))
}
