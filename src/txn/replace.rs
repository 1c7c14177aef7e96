//! Replacing a file so that a kill or a power cut leaves either its old text or its new one.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Access;
use super::files::{create_dirs, private_options};

const FLUSHES_AT_ONCE: usize = 16;
/// A flush needs next to no stack, and a small one is quicker to set up.
const FLUSH_STACK_BYTES: usize = 64 << 10;

/// A hidden file beside `path`. The name is fixed, so that the command after a kill can clear it away.
pub(super) fn sibling(path: &Path, purpose: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{name}.mcpsmgr-{purpose}"))
}

/// Where the new text of a change waits.
pub(super) fn staging_path(path: &Path) -> PathBuf {
    sibling(path, "new")
}

pub(super) fn cannot_write(path: &Path) -> String {
    format!("cannot write `{}`", path.display())
}

/// Writes `text` to `staged`, with the mode and owner of `path`, ready to be renamed over it.
pub(super) fn stage(path: &Path, staged: &Path, text: &str, access: Access) -> io::Result<File> {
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
    let mut file = match options.open(staged) {
        // A command that was killed may have left its own file there.
        Err(_) if fs::remove_file(staged).is_ok() => options.open(staged)?,
        opened => opened?,
    };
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

/// Files and directories that are to reach the disk. They are flushed side by side, and so share one wait.
#[derive(Default)]
pub(super) struct Unflushed {
    /// Each comes with the path that an error names.
    files: Vec<(File, PathBuf)>,
}

impl Unflushed {
    pub fn add(&mut self, file: File, path: &Path) -> Result<()> {
        self.files.push((file, path.to_owned()));
        if self.files.len() == FLUSHES_AT_ONCE {
            self.flush()?;
        }
        Ok(())
    }

    /// For the names in a directory. Windows cannot open one, and a deleted one has none.
    pub fn add_directory(&mut self, dir: &Path) -> Result<()> {
        match File::open(dir) {
            Ok(file) => self.add(file, dir),
            Err(_) => Ok(()),
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let files = std::mem::take(&mut self.files);
        let Some((first, rest)) = files.split_first() else {
            return Ok(());
        };
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for file in rest {
                let builder = std::thread::Builder::new().stack_size(FLUSH_STACK_BYTES);
                threads.push(builder.spawn_scoped(scope, || flush_one(file))?);
            }
            flush_one(first)?;
            for thread in threads {
                thread.join().expect("flushing does not panic")?;
            }
            Ok(())
        })
    }
}

fn flush_one((file, path): &(File, PathBuf)) -> Result<()> {
    match file.sync_data() {
        // Some file systems, such as shared folders of virtual machines, cannot flush a directory.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        outcome => outcome.with_context(|| cannot_write(path)),
    }
}

/// Gives `path` the text of `staged`, which is on the disk already, and takes that file away.
pub(super) fn put_in_place(staged: &Path, path: &Path) -> io::Result<()> {
    if !has_other_names(path) {
        match fs::rename(staged, path) {
            // The file is a mount point, as containers have them.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ResourceBusy | ErrorKind::CrossesDevices
                ) => {}
            outcome => return outcome,
        }
    }
    // The file itself has to be written. While that goes on, its whole text stays beside it.
    let copy = sibling(path, "copy");
    fs::rename(staged, &copy)?;
    overwrite(path, &fs::read(&copy)?)?;
    fs::remove_file(copy)
}

/// The text that `path` was to get, if a [`put_in_place`] was cut off while it wrote the file itself.
pub(super) fn interrupted_text(path: &Path) -> Option<String> {
    let intended = fs::read_to_string(sibling(path, "copy")).ok()?;
    let written = fs::read(path).ok()?;
    intended
        .as_bytes()
        .starts_with(&written)
        .then_some(intended)
}

fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).truncate(true).open(path)?;
    file.write_all(bytes)?;
    file.sync_data()
}

/// A rename would part the file from its hard links.
fn has_other_names(path: &Path) -> bool {
    #[cfg(unix)]
    return fs::metadata(path)
        .is_ok_and(|metadata| std::os::unix::fs::MetadataExt::nlink(&metadata) > 1);
    #[cfg(not(unix))]
    return false;
}

/// Replaces a private file that no transaction covers, such as a key. Concurrent writers do not collide.
pub fn replace_private(path: &Path, text: &str) -> Result<()> {
    replace_alone(path, text, File::sync_data)
}

/// Like [`replace_private`], without waiting for the disk, for a file that can be made again.
pub fn replace_cache(path: &Path, text: &str) -> Result<()> {
    replace_alone(path, text, |_| Ok(()))
}

fn replace_alone(path: &Path, text: &str, flush: fn(&File) -> io::Result<()>) -> Result<()> {
    let staged = sibling(path, &format!("{}-new", std::process::id()));
    stage(path, &staged, text, Access::Private)
        .and_then(|file| flush(&file))
        .and_then(|()| fs::rename(&staged, path))
        .inspect_err(|_| drop(fs::remove_file(&staged)))
        .with_context(|| cannot_write(path))
}
