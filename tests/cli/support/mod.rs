mod client;
mod importing;
mod packages;
mod projects;
pub mod terminal;
mod web;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

pub use client::{Client, eventually, modern_meta};
use mcpsmgr::edit::{Document, Format};
pub use packages::{publish, with_npm};
use serde_json::Value;
use terminal::Terminal;
pub use web::Web;

pub const BINARY: &str = env!("CARGO_BIN_EXE_mcpsmgr");

pub fn fixture() -> String {
    Path::new(BINARY)
        .with_file_name("examples")
        .join("fixture")
        .display()
        .to_string()
}

/// A home and a project. Paths that start with `~/` are in the home, and all others in the project.
#[derive(Clone)]
pub struct World {
    _dir: Arc<tempfile::TempDir>,
    pub root: PathBuf,
    pub home: PathBuf,
    /// Where commands are given.
    pub cwd: PathBuf,
    env: BTreeMap<String, String>,
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        ["home", "project", "bin"]
            .iter()
            .for_each(|name| fs::create_dir(root.join(name)).unwrap());
        let path = |name| root.join(name).display().to_string();
        // Nothing listens on port 1, so a test that forgets its stand-in still reaches loopback only.
        let closed = [
            "GITHUB_API_URL",
            "MCPSMGR_GITHUB_RAW_URL",
            "MCPSMGR_REGISTRY_URL",
            "HTTPS_PROXY",
        ]
        .map(|name| (name, "http://127.0.0.1:1".into()));
        let env = [("HOME", path("home")), ("PATH", path("bin"))]
            .into_iter()
            .chain(closed);
        Self {
            env: env.map(|(name, value)| (name.to_owned(), value)).collect(),
            home: root.join("home"),
            cwd: root.join("project"),
            root,
            _dir: Arc::new(dir),
        }
    }

    pub fn with_server(name: &str) -> Self {
        let world = Self::new();
        world.ok(&format!("install --name {name} -- npx -y {name}-mcp"));
        world
    }

    /// Stores the fixture server under `name`. Each start adds its process id to the file `<name>.starts`.
    pub fn with_fixture(self, name: &str, flags: &str) -> Self {
        self.ok(&format!(
            "install -f --name {name} -- {} --starts {name}.starts {flags}",
            fixture()
        ));
        self
    }

    pub fn starts(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path(&format!("{name}.starts")))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// A running `serve --http`, and its URL.
    pub fn serve_http(&self, flags: &str) -> (Running, String) {
        let mut child = self
            .command(&format!("serve --http --port 0 {flags}"))
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        (Running(child), line.split(' ').nth(1).unwrap().to_owned())
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    pub fn web(self, web: &Web) -> Self {
        self.env("GITHUB_API_URL", &format!("{}/api", web.url))
            .env("MCPSMGR_GITHUB_RAW_URL", &format!("{}/raw", web.url))
            .env("MCPSMGR_REGISTRY_URL", &web.url)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        match name.strip_prefix("~/") {
            Some(rest) => self.home.join(rest),
            None => self.cwd.join(name),
        }
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
        self
    }

    /// Puts a shell script on the `PATH`.
    pub fn program(&self, name: &str, script: &str) {
        // Written by another process: a handle of ours, inherited by a parallel test's child, would make it "busy".
        let path = self.root.join("bin").join(name);
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        assert!(
            Command::new("sh")
                .args(["-c", write, path.to_str().unwrap(), script])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    #[track_caller]
    pub fn replace(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{text}");
        self.write(name, text.replace(from, to));
    }

    pub fn data(&self, name: &str) -> Value {
        let format = match name.rsplit('.').next() {
            Some("toml") => Format::Toml,
            Some("yaml") => Format::Yaml,
            _ => Format::Json5,
        };
        Document::parse(self.read(name), format)
            .unwrap()
            .into_data()
            .into()
    }

    pub fn stored(&self, name: &str) -> Value {
        self.data(&format!("~/.mcps-manager/servers/{name}.json"))
    }

    /// Every file and directory in the home and the project, with its text. The store's private
    /// directory and git's own are left out.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, String> {
        let mut files = BTreeMap::new();
        let mut pending = vec![self.home.clone(), self.cwd.clone()];
        while let Some(dir) = pending.pop() {
            for entry in fs::read_dir(dir).unwrap() {
                let path = entry.unwrap().path();
                if path.ends_with("private") || path.ends_with(".git") {
                    continue;
                }
                files.insert(path.clone(), fs::read_to_string(&path).unwrap_or_default());
                if path.is_dir() {
                    pending.push(path);
                }
            }
        }
        files
    }

    #[track_caller]
    pub fn assert_nowhere(&self, secret: &str) {
        self.snapshot().iter().for_each(|(path, text)| {
            assert!(!text.contains(secret), "{} holds {secret}", path.display())
        });
    }

    pub fn command_for(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.cwd);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.command_for(BINARY);
        command.args(shlex::split(line).unwrap());
        command
    }

    pub fn on_terminal(&self, line: &str) -> Terminal {
        Terminal::start(self.command(line))
    }

    pub fn pipe(&self, line: &str, input: &str) -> Output {
        let mut child = self.command(line).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        Output::of(child)
    }

    /// Standard input stays open and silent, as in CI, so a command that prompts hangs the test.
    pub fn run(&self, line: &str) -> Output {
        let mut child = self.command(line).spawn().unwrap();
        let _open = child.stdin.take();
        Output::of(child)
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Output {
        self.run(line).exits(0)
    }

    #[track_caller]
    pub fn fails(&self, line: &str) -> Output {
        self.run(line).exits(1)
    }
}

impl Output {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} in:\n{}",
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn hides(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// False for a zombie too, which only waits for a parent that may never come.
pub fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps")
        .args(["-o", "stat=", "-p", pid])
        .output()
        .map(|output| output.stdout);
    let stat =
        || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    state.map_or_else(
        |_| stat(),
        |state| {
            state
                .trim_ascii()
                .first()
                .is_some_and(|letter| *letter != b'Z')
        },
    )
}

/// A process that ends with the test.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The fixture server over HTTP, and its address.
pub fn remote_fixture(args: &[&str]) -> (Running, String) {
    let mut child = Command::new(fixture())
        .arg("--http")
        .args(args)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    (Running(child), url)
}
