//! The providers: each is a command line that starts Python somewhere.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use crate::context::Context;
use crate::error::{advise, unknown};
use crate::mcp::environment;
use crate::mcp::process::Tree;
use crate::store::settings::Code;

const RUNNER: &str = include_str!("../../python/sandbox_runner.py");
const WORKSPACE: &str = "/workspace";
const SDK: &str = "/workspace/macosdk";
const ISOLATING: [&str; 3] = ["bubblewrap", "docker", "podman"];
const MAX_PROCESSES: u64 = 512;
const MAX_FILE_BYTES: u64 = 1 << 30;

const BUBBLEWRAP: &str = "bwrap --unshare-all --die-with-parent --new-session --cap-drop ALL --hostname sandbox \
    --setenv PATH /usr/local/bin:/usr/bin:/bin --ro-bind /usr /usr --ro-bind-try /bin /bin --ro-bind-try /lib /lib \
    --ro-bind-try /lib64 /lib64 --ro-bind-try /etc/alternatives /etc/alternatives \
    --ro-bind-try /etc/ld.so.cache /etc/ld.so.cache --proc /proc --remount-ro /proc --dev /dev --bind {tmp} /dev/shm --remount-ro /dev \
    --bind {tmp} /tmp --bind {workspace} /workspace --ro-bind {sdk} /workspace/macosdk --remount-ro /";
const CONTAINER: &str = "run --rm -i --network none --cap-drop ALL --security-opt no-new-privileges --read-only \
    --tmpfs /tmp --pids-limit {processes} --memory {memory_mb}m --user {user} -v {workspace}:/workspace \
    -v {sdk}:/workspace/macosdk:ro";

/// On this machine.
pub struct Folders {
    pub workspace: PathBuf,
    /// Outside the workspace, so that nothing in a sandbox can redirect what we write there.
    pub sdk: PathBuf,
    pub tmp: PathBuf,
}

pub struct Sandbox {
    /// What goes before `python3`. Nothing does for `local`.
    prefix: Vec<String>,
    environment: Vec<(String, String)>,
    pub folders: Folders,
    memory_mb: u64,
}

impl Sandbox {
    /// The provider that is asked for, or else the first isolating one that works.
    pub fn choose(context: &Context, settings: &Code, folders: Folders) -> Result<Self> {
        let mut sandbox = Self {
            prefix: Vec::new(),
            environment: Vec::new(),
            folders,
            memory_mb: settings.memory_mb,
        };
        if let Some(name) = &settings.provider {
            return sandbox.adopt(name, context, settings).map(|()| sandbox);
        }
        let mut reasons = Vec::new();
        for name in ISOLATING {
            match sandbox.adopt(name, context, settings) {
                Ok(()) => return Ok(sandbox),
                Err(error) => reasons.push(format!("{error:#}")),
            }
        }
        Err(advise(
            format!("code mode needs a sandbox: {}", reasons.join("; ")),
            "Install bubblewrap and python3, or Docker or Podman. `--provider local` runs code with no isolation",
        ))
    }

    fn adopt(&mut self, name: &str, context: &Context, settings: &Code) -> Result<()> {
        let words = |line: &str| {
            line.split_whitespace()
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let template = match (name, settings.providers.get(name)) {
            (_, Some(template)) => Some(template.clone())
                .filter(|words| !words.is_empty())
                .context("its command is empty")?,
            ("local", _) => Vec::new(),
            ("bubblewrap", _) => words(BUBBLEWRAP),
            ("docker", _) => words(&format!("docker {CONTAINER} {{image}}")),
            ("podman", _) if owner(&self.folders.tmp).starts_with("0:") => {
                words(&format!("podman {CONTAINER} {{image}}"))
            }
            // Without root, the user's own id has to be mapped into the container.
            ("podman", _) => words(&format!("podman {CONTAINER} --userns keep-id {{image}}")),
            _ => {
                let known = ISOLATING
                    .into_iter()
                    .chain(["local"])
                    .chain(settings.providers.keys().map(String::as_str));
                return Err(unknown(
                    format!("there is no provider `{name}`"),
                    name,
                    known,
                    "Define it under `[code.providers]` in config.toml",
                ));
            }
        };
        self.prefix = template
            .iter()
            .map(|word| self.fill(word, &settings.image))
            .collect();
        let program = self.prefix.first().map_or("python3", String::as_str);
        let program = context
            .which(program)
            .with_context(|| format!("`{program}` was not found on PATH"))?;
        self.prefix
            .iter_mut()
            .take(1)
            .for_each(|first| *first = program.display().to_string());
        // Bubblewrap's own environment can be read from inside.
        let inherited = environment::basic(context).filter(|_| name != "bubblewrap");
        self.environment = inherited
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();

        // An installed engine may have no daemon, and a system may forbid user namespaces.
        let mut probe = match name {
            "bubblewrap" => self.command(&["python3", "-V"]),
            "docker" | "podman" => self.in_environment(&program, ["info"]),
            _ => return Ok(()),
        };
        let output = probe.stdin(Stdio::null()).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{name} does not work here ({})",
            said.lines().next().unwrap_or_default()
        );
        // Under rootless Docker, the user's own files belong to the container's root.
        let is_rootless = String::from_utf8_lossy(&output.stdout)
            .lines()
            .any(|line| line.trim() == "rootless");
        if name == "docker"
            && is_rootless
            && let Some(at) = template.iter().position(|word| word == "{user}")
        {
            self.prefix[at] = "0:0".into();
        }
        Ok(())
    }

    fn fill(&self, word: &str, image: &str) -> String {
        crate::model::template::fill_braces(word, |name| match name {
            "workspace" => Some(self.folders.workspace.display().to_string()),
            "sdk" => Some(self.folders.sdk.display().to_string()),
            "tmp" => Some(self.folders.tmp.display().to_string()),
            "image" => Some(image.to_owned()),
            "memory_mb" => Some(self.memory_mb.to_string()),
            "processes" => Some(MAX_PROCESSES.to_string()),
            "user" => Some(owner(&self.folders.tmp)),
            _ => None,
        })
    }

    fn in_environment<'a>(
        &self,
        program: &Path,
        args: impl IntoIterator<Item = &'a str>,
    ) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .env_clear()
            .envs(self.environment.iter().cloned())
            .current_dir(&self.folders.sdk);
        command
    }

    fn command(&self, inner: &[&str]) -> Command {
        let mut words = self
            .prefix
            .iter()
            .map(String::as_str)
            .chain(inner.iter().copied());
        self.in_environment(words.next().unwrap_or_default().as_ref(), words)
    }

    /// It waits for one job, and ends with it.
    pub fn start(&self) -> Result<Tree> {
        Tree::spawn(self.command(&["python3", "-I", "-B", "-X", "utf8", "-c", RUNNER]))
    }

    /// The workspace and the SDK, as a job sees them.
    pub fn paths(&self) -> (&Path, &Path) {
        if self.prefix.is_empty() {
            (&self.folders.workspace, &self.folders.sdk)
        } else {
            (WORKSPACE.as_ref(), SDK.as_ref())
        }
    }

    pub fn describe_job(&self, mut job: Value) -> String {
        let (workspace, sdk) = self.paths();
        (job["workspace"], job["sdk"]) = (json!(workspace), json!(sdk));
        job["limits"] = json!({"RLIMIT_DATA": self.memory_mb << 20, "RLIMIT_FSIZE": MAX_FILE_BYTES, "RLIMIT_CORE": 0});
        // Only a user namespace counts its processes apart from the user's others.
        if self.prefix.iter().any(|word| word == "--unshare-all") {
            job["limits"]["RLIMIT_NPROC"] = MAX_PROCESSES.into();
        }
        job.to_string()
    }
}

/// `uid:gid`, so that what a container writes belongs to the user.
fn owner(path: &Path) -> String {
    #[cfg(unix)]
    if let Ok(metadata) = path.metadata() {
        use std::os::unix::fs::MetadataExt;
        return format!("{}:{}", metadata.uid(), metadata.gid());
    }
    let _ = path;
    "1000:1000".into()
}
