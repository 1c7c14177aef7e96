//! `undo`: taking the last change back.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Mode;
use crate::context::Context;
use crate::packages::LOCK_FILE;
use crate::project::Checkout;
use crate::store::Store;
use crate::txn::{PastChange, Transaction, Undone, files};

pub struct Undo {
    /// Leave a file that was edited since as it is, where that would otherwise be an error.
    pub skips_edited: bool,
    /// The place in the history of the change that the user agreed to undo.
    pub agreed: Option<u64>,
}

/// Keeps the files that the user would know, each once. Our own records are not among those.
fn drop_bookkeeping(paths: &mut Vec<PathBuf>, store: &Store) {
    let private = files::resolve_links(&store.private("lock"));
    let private = private.parent().unwrap_or(&private);
    let mut seen = std::collections::HashSet::new();
    paths.retain(|path| is_users_file(path, private) && seen.insert(path.clone()));
}

fn is_users_file(path: &Path, private: &Path) -> bool {
    match path.strip_prefix(private) {
        Ok(within) => {
            within.ends_with("secrets.json")
                || within.ends_with(LOCK_FILE)
                || within.parent().is_some_and(|dir| dir.ends_with("servers"))
        }
        Err(_) => !path.ends_with(".git/mcpsmgr.json"),
    }
}

/// The changes that can be undone, newest first.
pub fn history(context: &Context) -> Result<Vec<PastChange>> {
    let store = Store::at(&context.store);
    let here = Checkout::open(context).map(|checkout| checkout.made_in());
    let mut changes = store.journal().history(here.as_ref())?;
    for change in &mut changes {
        drop_bookkeeping(&mut change.paths, &store);
    }
    Ok(changes)
}

pub fn undo(context: &Context, undo: &Undo, mode: Mode) -> Result<Undone> {
    let store = Store::at(&context.store);
    let journal = store.journal();
    let here = Checkout::open(context).map(|checkout| checkout.made_in());
    let plan = |txn: &mut Transaction| {
        let undone = journal.undo(txn, here.as_ref(), undo.skips_edited)?;
        ensure!(
            undo.agreed.is_none_or(|agreed| agreed == undone.number),
            "another command has made a change in the meantime; nothing was undone"
        );
        Ok(undone)
    };
    let mut undone = match mode {
        Mode::Preview => plan(&mut Transaction::default())?,
        Mode::Commit => journal.change("undo", plan)?,
    };
    for paths in [
        &mut undone.restored,
        &mut undone.deleted,
        &mut undone.skipped,
    ] {
        drop_bookkeeping(paths, &store);
    }
    undone
        .restored
        .retain(|path| !undone.deleted.contains(path));
    Ok(undone)
}
