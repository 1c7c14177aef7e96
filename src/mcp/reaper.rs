//! Making sure that no process tree outlives us, even when we are killed.
//!
//! A second copy of this program holds the other end of a pipe. It is told of each process group, and ends
//! them all when the pipe closes. A parent-death signal would reach only `npx`, not the server under it.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

/// The first argument that makes this program a reaper.
pub const ARGUMENT: &str = "__reap";
/// Every descendant inherits a variable named so, by which those that left their group are found on Linux.
pub const MARK_PREFIX: &str = "MCPSMGR_TREE_";

static REAPER: Mutex<Option<Child>> = Mutex::new(None);

pub fn mark() -> String {
    format!("{MARK_PREFIX}{}", std::process::id())
}

/// Starts the reaper if need be, and sends it a line: `+` or `-` and a process group, or `=` and a
/// single process with its start time.
pub fn tell(line: &str) {
    let mut reaper = REAPER.lock().expect("no holder panics");
    if reaper.is_none() && cfg!(unix) {
        // After an upgrade the file that we were started from is gone, but Linux still has it here.
        let program = if cfg!(target_os = "linux") {
            Ok("/proc/self/exe".into())
        } else {
            std::env::current_exe()
        };
        *reaper = program.ok().and_then(|program| {
            let mut command = Command::new(program);
            command
                .args([ARGUMENT, &mark()])
                .env_clear()
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            #[cfg(unix)]
            std::os::unix::process::CommandExt::process_group(&mut command, 0);
            command.spawn().ok()
        });
    }
    if let Some(pipe) = reaper.as_mut().and_then(|reaper| reaper.stdin.as_mut()) {
        let _ = pipe.write_all(format!("{line}\n").as_bytes());
    }
}

/// Tells the reaper of the processes under `leader` that have left its group. Those that have cleared
/// their environment too carry no mark. Only Linux shows them.
pub fn note_descendants(leader: u32) {
    let mut parents = vec![leader];
    while let Some(parent) = parents.pop() {
        for child in children(parent) {
            if let Some(status) = ProcessStatus::of(child)
                && status.group != leader
            {
                tell(&format!("={child} {}", status.started));
            }
            parents.push(child);
        }
    }
}

pub fn is_alive(process: u32) -> bool {
    ProcessStatus::of(process).is_some()
}

pub fn parent_of(process: u32) -> Option<u32> {
    ProcessStatus::of(process).map(|status| status.parent)
}

pub fn children(process: u32) -> Vec<u32> {
    let mut children = Vec::new();
    let threads = std::fs::read_dir(format!("/proc/{process}/task"));
    for thread in threads.into_iter().flatten().flatten() {
        let listed = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        children.extend(
            listed
                .split_whitespace()
                .filter_map(|id| id.parse::<u32>().ok()),
        );
    }
    children
}

/// What Linux says of a process that is alive.
struct ProcessStatus {
    parent: u32,
    group: u32,
    /// In clock ticks since boot. It tells the process from a later one with the same id.
    started: u64,
}

impl ProcessStatus {
    fn of(process: u32) -> Option<Self> {
        let text = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        // The program's name comes before these, in brackets, and may hold anything.
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        if *fields.first()? == "Z" {
            return None;
        }
        Some(Self {
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    }
}

/// Ends whatever is left, and returns once it is gone.
pub fn finish() {
    if let Some(mut reaper) = REAPER.lock().expect("no holder panics").take() {
        let _ = reaper.wait();
    }
}

#[cfg(unix)]
pub fn signal_group(group: u32, signal: i32) -> bool {
    // SAFETY: `kill` has no memory preconditions. Groups 0 and 1 would mean "ours" and "everyone".
    group > 1 && unsafe { libc::kill(-(group as i32), signal) == 0 }
}

#[cfg(unix)]
pub fn run(mark: &str) {
    use std::collections::HashSet;
    use std::time::Duration;

    const GRACE_STEPS: u32 = 100;
    const STEP: Duration = Duration::from_millis(5);

    // SAFETY: ignoring signals has no preconditions. A `pkill mcpsmgr` must not stop us before our work.
    [libc::SIGTERM, libc::SIGINT, libc::SIGHUP]
        .into_iter()
        .for_each(|signal| _ = unsafe { libc::signal(signal, libc::SIG_IGN) });
    let mut groups = HashSet::new();
    let mut strays: Vec<(u32, u64)> = Vec::new();
    for line in std::io::stdin().lines().map_while(Result::ok) {
        if let Some((process, started)) =
            line.strip_prefix('=').and_then(|rest| rest.split_once(' '))
        {
            strays.extend(process.parse().ok().zip(started.parse().ok()));
            continue;
        }
        match line.parse::<i32>() {
            Ok(group @ 0..) => groups.insert(group.unsigned_abs()),
            Ok(group) => groups.remove(&group.unsigned_abs()),
            Err(_) => false,
        };
    }
    let signal_all = |signal: i32| {
        let mut marked = marked(mark);
        for &(process, started) in &strays {
            if ProcessStatus::of(process).is_some_and(|status| status.started == started) {
                marked.push(process as i32);
            }
        }
        // SAFETY: as above; these are ids of single processes.
        marked
            .iter()
            .for_each(|process| _ = unsafe { libc::kill(*process, signal) });
        let any_group = groups
            .iter()
            .filter(|group| signal_group(**group, signal))
            .count()
            > 0;
        // A zombie keeps its group alive but has no environment, so where there are marks they know better.
        if cfg!(target_os = "linux") {
            !marked.is_empty()
        } else {
            any_group
        }
    };
    let mut alive = signal_all(libc::SIGTERM);
    for _ in 0..GRACE_STEPS {
        if !alive {
            break;
        }
        std::thread::sleep(STEP);
        alive = signal_all(0);
    }
    signal_all(libc::SIGKILL);
}

/// The processes that carry our mark.
#[cfg(unix)]
fn marked(mark: &str) -> Vec<i32> {
    let needle = format!("{mark}=");
    let carries_mark = |entry: std::fs::DirEntry| {
        let process = entry.file_name().to_str()?.parse().ok()?;
        let environment = std::fs::read(entry.path().join("environ")).ok()?;
        environment
            .split(|byte| *byte == 0)
            .any(|variable| variable.starts_with(needle.as_bytes()))
            .then_some(process)
    };
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(carries_mark)
        .collect()
}

#[cfg(not(unix))]
pub fn run(_mark: &str) {}
