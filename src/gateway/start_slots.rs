//! Limiting how many servers start at once only to be listed, so that they do not crowd the machine.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

const SLOTS_PER_PROCESSOR: usize = 4;
/// A server that takes longer than this is probably waiting for something, so the next one may start.
const SLOT_TIME: Duration = Duration::from_secs(2);
const LOAD_CHECK_INTERVAL: Duration = Duration::from_millis(20);

static PROCESSORS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(2, usize::from));
static SLOTS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(*PROCESSORS * SLOTS_PER_PROCESSOR));

/// The right to start a server. It passes on when it is dropped, or earlier if a processor falls idle.
pub struct Slot(AbortHandle);

impl Slot {
    pub async fn take() -> Self {
        let permit = SLOTS.acquire().await;
        let holder = tokio::spawn(async move {
            let _ = timeout(SLOT_TIME, idle_processor()).await;
            drop(permit);
        });
        Self(holder.abort_handle())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Waits until a processor has nothing to run. Only Linux tells, so elsewhere this never ends.
async fn idle_processor() {
    loop {
        sleep(LOAD_CHECK_INTERVAL).await;
        // The count includes the thread that reads it.
        if runnable_threads().is_some_and(|count| count <= *PROCESSORS) {
            return;
        }
    }
}

fn runnable_threads() -> Option<usize> {
    let load = std::fs::read_to_string("/proc/loadavg").ok()?;
    load.split(' ').nth(3)?.split_once('/')?.0.parse().ok()
}
