//! How much memory a server takes. Only Linux tells.

use super::reaper;

/// The bytes of a process and all below it. A page that several processes have counts in equal parts.
pub fn of_family(process: u32) -> Option<u64> {
    let mut total = of_process(process)?;
    let mut pending = reaper::children(process);
    while let Some(child) = pending.pop() {
        total += of_process(child).unwrap_or(0);
        pending.extend(reaper::children(child));
    }
    Some(total)
}

fn of_process(process: u32) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/proc/{process}/smaps_rollup")).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("Pss:"))?;
    let kilobytes: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes << 10)
}

/// Gives what starting up has used back to the system. A launcher then waits for hours, and has many peers.
pub fn release_unused() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
