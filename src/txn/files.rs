//! Reading and replacing single files.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::Access;

pub const MAX_FILE_BYTES: u64 = 64 << 20;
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

/// A fixed name, so that the command after a kill can clear it away.
pub fn staging_path(path: &Path) -> PathBuf {
    path.with_file_name(format!(
        ".{}.mcpsmgr-new",
        path.file_name().unwrap_or_default().to_string_lossy()
    ))
}

/// Writes `text` to `staged`, with the mode and owner of `path`, ready to be renamed over it.
pub fn stage(path: &Path, staged: &Path, text: &str, access: Access) -> io::Result<File> {
    let existing = fs::metadata(path).ok();
    if existing.is_none() {
        create_dirs(path.parent().unwrap_or(path), access)?;
    }
    let mut options = if access == Access::Private || existing.is_some() {
        private_options()
    } else {
        OpenOptions::new()
    };
    let options = options.write(true).create_new(true);
    let mut file = options
        .open(staged)
        .or_else(|error| fs::remove_file(staged).map_or(Err(error), |()| options.open(staged)))?;
    file.write_all(text.as_bytes())?;
    if let Some(metadata) = existing {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root can give a file away; anyone else ends up owning it, as with any editor.
            let _ = fchown(&file, Some(metadata.uid()), Some(metadata.gid()));
        }
        file.set_permissions(metadata.permissions())?;
    }
    Ok(file)
}

/// Side by side, so that the files share one wait for the disk. Each comes with the path that an error names.
pub fn flush(files: &[(File, &Path)]) -> Result<()> {
    let flush = |(file, path): &(File, &Path)| {
        file.sync_data()
            .with_context(|| format!("cannot write `{}`", path.display()))
    };
    let Some((first, rest)) = files.split_first() else {
        return Ok(());
    };
    std::thread::scope(|scope| {
        let others: Vec<_> = rest
            .iter()
            .map(|file| scope.spawn(move || flush(file)))
            .collect();
        others.into_iter().fold(flush(first), |outcome, other| {
            outcome.and(other.join().expect("flushing does not panic"))
        })
    })
}

/// Replaces a private file that no transaction covers, such as a cache. Concurrent writers do not collide.
pub fn replace_private(path: &Path, text: &str) -> Result<()> {
    let staged = staging_path(path).with_extension(format!("{}-new", std::process::id()));
    stage(path, &staged, text, Access::Private)
        .and_then(|_| fs::rename(&staged, path))
        .inspect_err(|_| drop(fs::remove_file(&staged)))
        .with_context(|| format!("cannot write `{}`", path.display()))
}
