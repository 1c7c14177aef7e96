//! Several projects in one home, repositories without git, and starting what an entry starts.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{BINARY, Output, World};

/// A server that prints what it was given, and ends.
const SHOW: &str = r#"echo "args=$* token=$API_TOKEN level=$LEVEL""#;

impl World {
    /// A world with `mcpsmgr`, a stand-in for git and the servers `show` and `other` on its `PATH`.
    pub fn with_programs() -> Self {
        let world = Self::new();
        std::os::unix::fs::symlink(BINARY, world.root.join("bin/mcpsmgr")).unwrap();
        world.program("show", SHOW);
        world.program("other", &SHOW.replace("args=", "other args="));
        // The tests must pass without git, so this answers the one question that matters: is a file tracked?
        let tracked = world.root.join("tracked");
        fs::write(&tracked, "").unwrap();
        let answer =
            r#"[ "$3" = ls-files ] && while read -r path; do [ "$path" = "$6" ] && exit 0; done"#;
        world.program(
            "git",
            &format!("{answer} < '{}'; exit 1", tracked.display()),
        );
        world
    }

    /// The same user in the directory `name` beside the first project. It is made if it is not there.
    pub fn enter(&self, name: &str) -> Self {
        let mut there = self.clone();
        there.cwd = self.root.join(name);
        fs::create_dir_all(&there.cwd).unwrap();
        there
    }

    /// Another user, with an empty home, in the same directory.
    pub fn as_user(&self, name: &str) -> Self {
        let mut other = self.clone();
        other.home = self.root.join(name);
        fs::create_dir_all(&other.home).unwrap();
        other
            .env
            .insert("HOME".into(), other.home.display().to_string());
        other
    }

    /// Makes the directory a repository, on the branch `main`.
    pub fn in_git(self) -> Self {
        self.switch_branch("main");
        self
    }

    pub fn switch_branch(&self, branch: &str) {
        self.write(".git/HEAD", format!("ref: refs/heads/{branch}\n"));
    }

    /// A linked worktree of this repository, with no files yet.
    pub fn worktree(&self, name: &str) -> Self {
        let git_dir = format!(".git/worktrees/{name}");
        self.write(
            &format!("{git_dir}/HEAD"),
            format!("ref: refs/heads/{name}\n"),
        );
        self.write(&format!("{git_dir}/commondir"), "../..\n");
        let worktree = self.enter(name);
        self.write(
            &format!("{git_dir}/gitdir"),
            format!("{}\n", worktree.path(".git").display()),
        );
        worktree.write(
            ".git",
            format!("gitdir: {}\n", self.path(&git_dir).display()),
        );
        worktree
    }

    /// Has git say from now on that it tracks these files.
    pub fn track(&self, files: &[&str]) {
        let list = self.root.join("tracked");
        let mut text = fs::read_to_string(&list).unwrap();
        for file in files {
            text += &format!("{}\n", self.path(file).display());
        }
        fs::write(list, text).unwrap();
    }

    pub fn is_tracked(&self, path: &Path) -> bool {
        let list = fs::read_to_string(self.root.join("tracked")).unwrap();
        list.lines().any(|line| Path::new(line) == path)
    }

    /// Makes these files here what they are in `other`, as a pull would.
    pub fn copy_from(&self, other: &Self, files: &[&str]) {
        for file in files {
            match fs::read(other.path(file)) {
                Ok(bytes) => _ = self.write(file, bytes),
                Err(_) => _ = fs::remove_file(self.path(file)),
            }
        }
    }

    /// Starts an entry in this directory, as an agent would.
    pub fn start_entry(&self, entry: &Value) -> Output {
        let program = entry["command"]
            .as_str()
            .unwrap_or_else(|| panic!("{entry} has no command"));
        let mut command = self.command_for(self.root.join("bin").join(program).to_str().unwrap());
        for arg in entry["args"].as_array().into_iter().flatten() {
            command.arg(arg.as_str().unwrap());
        }
        for (name, value) in entry["env"].as_object().into_iter().flatten() {
            command.env(name, value.as_str().unwrap());
        }
        Output::of(command.spawn().unwrap())
    }

    /// The servers in Claude Code's local scope for this project.
    pub fn claude_local_entries(&self) -> Value {
        if !self.path("~/.claude.json").exists() {
            return Value::Null;
        }
        self.data("~/.claude.json")["projects"][self.cwd.to_str().unwrap()]["mcpServers"].clone()
    }

    /// The entry that Claude Code uses here: the one in its local scope, or else the project's.
    pub fn claude_entry(&self, name: &str) -> Value {
        match &self.claude_local_entries()[name] {
            Value::Null => self.data(".mcp.json")["mcpServers"][name].clone(),
            local => local.clone(),
        }
    }

    /// What `show` prints when Claude Code starts it under this name.
    #[track_caller]
    pub fn received(&self, name: &str) -> String {
        self.start_entry(&self.claude_entry(name))
            .exits(0)
            .stdout
            .trim_end()
            .to_owned()
    }
}
