//! What we need to know of a git repository. Its layout is read directly, and git itself is asked
//! only whether it tracks or ignores a file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::context::Context;
use crate::programs::{self, Programs};
use crate::txn::{Access, Transaction};

pub struct Repository {
    /// The root of this worktree.
    pub top: PathBuf,
    /// The directory that all of the repository's worktrees share.
    pub common_dir: PathBuf,
    git_dir: PathBuf,
    /// The `PATH` on which to look for git.
    search_path: Option<String>,
    programs: Programs,
    answers: RefCell<HashMap<(Question, PathBuf), Option<bool>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Question {
    IsTracked,
    IsIgnored,
}

/// The path in a file that holds one, such as `commondir`, taken from the file's directory.
fn read_pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = fs::read_to_string(file).ok()?;
    let path = file.parent()?.join(text.strip_prefix(prefix)?.trim());
    dunce::canonicalize(path).ok()
}

impl Repository {
    /// The repository that `dir` is in. One that holds the home directory, for dotfiles, does not count.
    pub fn around(dir: &Path, context: &Context) -> Option<Self> {
        let non_projects = &context.non_projects;
        let top = dir
            .ancestors()
            .take_while(|dir| non_projects.iter().all(|other| other != dir))
            .find(|dir| dir.join(".git").exists())?;
        let dot_git = top.join(".git");
        let git_dir = if dot_git.is_dir() {
            dot_git
        } else {
            read_pointer(&dot_git, "gitdir:")?
        };
        Some(Self {
            top: top.to_owned(),
            common_dir: read_pointer(&git_dir.join("commondir"), "").unwrap_or(git_dir.clone()),
            git_dir,
            search_path: context.var("PATH").map(str::to_owned),
            programs: context.programs.clone(),
            answers: RefCell::default(),
        })
    }

    /// Git's name for this worktree, which outlives a move. The main one has an empty name.
    pub fn worktree_name(&self) -> String {
        if self.git_dir == self.common_dir {
            return String::new();
        }
        let name = self.git_dir.file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    pub fn main_checkout(&self) -> PathBuf {
        if self.git_dir == self.common_dir {
            return self.top.clone();
        }
        match self.common_dir.parent() {
            Some(parent) if self.common_dir.ends_with(".git") => parent.to_owned(),
            _ => self.common_dir.clone(),
        }
    }

    /// The branch that is checked out, or the commit when there is no branch.
    pub fn head(&self) -> Option<String> {
        let text = fs::read_to_string(self.git_dir.join("HEAD")).ok()?;
        Some(text.trim().trim_start_matches("ref: ").to_owned())
    }

    /// Returns `None` when git cannot be asked.
    pub fn tracks(&self, path: &Path) -> Option<bool> {
        self.ask(Question::IsTracked, path)
    }

    /// Returns `None` when git cannot be asked. A file that is tracked is never ignored.
    pub fn ignores(&self, path: &Path) -> Option<bool> {
        self.ask(Question::IsIgnored, path)
    }

    fn ask(&self, question: Question, path: &Path) -> Option<bool> {
        let mut answers = self.answers.borrow_mut();
        *answers
            .entry((question, path.to_owned()))
            .or_insert_with(|| self.run(question, path))
    }

    fn run(&self, question: Question, path: &Path) -> Option<bool> {
        let args = match question {
            Question::IsTracked => ["ls-files", "--error-unmatch"],
            Question::IsIgnored => ["check-ignore", "-q"],
        };
        let program = which::which_in("git", self.search_path.as_ref(), &self.git_dir).ok()?;
        // A repository's own config may name a program to run as its file monitor.
        let mut words: Vec<OsString> = vec!["-c".into(), "core.fsmonitor=false".into()];
        words.extend(args.map(OsString::from));
        words.extend(["--".into(), path.into()]);
        let answer = self.programs.ask(programs::Question {
            program,
            args: words,
            directory: self.top.clone(),
        })?;
        match answer.exit_code {
            0 => Some(true),
            1 => Some(false),
            _ => None,
        }
    }

    /// A path below the worktree's root, as git writes it.
    pub fn relative(&self, path: &Path) -> Option<String> {
        let parts: Vec<_> = path
            .strip_prefix(&self.top)
            .ok()?
            .iter()
            .map(|part| part.to_string_lossy())
            .collect();
        Some(parts.join("/"))
    }

    /// The line of an exclude file that matches `path` and nothing else.
    fn exclude_pattern(&self, path: &Path) -> Option<String> {
        let mut pattern = String::from("/");
        for c in self.relative(path)?.chars() {
            if "*?[]\\ ".contains(c) {
                pattern.push('\\');
            }
            pattern.push(c);
        }
        (!pattern.contains(['\n', '\r'])).then_some(pattern)
    }

    fn exclude_file(&self) -> PathBuf {
        self.common_dir.join("info").join("exclude")
    }

    /// Hides a file from `git status`, in a way that is not committed.
    pub fn exclude(&self, txn: &mut Transaction, path: &Path) -> Result<()> {
        let Some(pattern) = self.exclude_pattern(path) else {
            return Ok(());
        };
        let mut text = txn.read(&self.exclude_file())?.unwrap_or_default();
        if text.lines().any(|line| line == pattern) {
            return Ok(());
        }
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        txn.write(
            &self.exclude_file(),
            format!("{text}{pattern}\n"),
            Access::Shared,
        )
    }

    /// Takes back [`Self::exclude`].
    pub fn stop_excluding(&self, txn: &mut Transaction, path: &Path) -> Result<()> {
        let Some(pattern) = self.exclude_pattern(path) else {
            return Ok(());
        };
        let Some(text) = txn.read(&self.exclude_file())? else {
            return Ok(());
        };
        let kept = text
            .split_inclusive('\n')
            .filter(|line| line.trim_end() != pattern)
            .collect();
        txn.write(&self.exclude_file(), kept, Access::Shared)
    }
}
