//! Queues of messages that are bounded in bytes, since one message may be a million times another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};

/// How much may wait for a reader. A queue that is under its limit takes one more message of any size.
pub const QUEUE_BYTES: usize = 4 << 20;
/// A reader that takes nothing from a full queue for this long counts as stalled.
pub const STALL_TIME: Duration = Duration::from_secs(10);
/// What a message costs beside its text.
const OVERHEAD_BYTES: usize = 64;

/// Something that can be queued.
pub trait Weigh {
    /// The memory that it holds.
    fn bytes(&self) -> usize;
}

impl Weigh for String {
    fn bytes(&self) -> usize {
        self.len()
    }
}

/// Counts the bytes that are waiting somewhere, against a limit.
pub struct Backlog {
    bytes: AtomicUsize,
    limit: usize,
    is_stalled: AtomicBool,
    shrunk: Notify,
}

/// Some bytes of a [`Backlog`], which are given back when this is dropped.
pub struct Charge {
    backlog: Arc<Backlog>,
    bytes: usize,
}

impl Backlog {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            bytes: AtomicUsize::new(0),
            limit,
            is_stalled: AtomicBool::new(false),
            shrunk: Notify::new(),
        })
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.bytes.fetch_add(bytes, Ordering::SeqCst);
        Charge {
            backlog: self.clone(),
            bytes,
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.load(Ordering::SeqCst) >= self.limit
    }

    /// Waits until it is under its limit.
    pub async fn room(&self) {
        while self.is_full() {
            let shrunk = self.shrunk.notified();
            if self.is_full() {
                shrunk.await;
            }
        }
    }

    /// Like [`Self::room`], but returns false when the reader has stalled.
    pub async fn room_unless_stalled(&self) -> bool {
        while self.is_full() {
            if self.is_stalled.load(Ordering::SeqCst) {
                return false;
            }
            let shrunk = self.shrunk.notified();
            if self.is_full() && tokio::time::timeout(STALL_TIME, shrunk).await.is_err() {
                self.is_stalled.store(true, Ordering::SeqCst);
            }
        }
        true
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let backlog = &self.backlog;
        if backlog.bytes.fetch_sub(self.bytes, Ordering::SeqCst) >= backlog.limit {
            backlog.is_stalled.store(false, Ordering::SeqCst);
            backlog.shrunk.notify_waiters();
        }
    }
}

pub struct Sender<T> {
    items: mpsc::UnboundedSender<(T, Charge)>,
    backlog: Arc<Backlog>,
}

pub struct Receiver<T> {
    items: mpsc::UnboundedReceiver<(T, Charge)>,
}

/// A queue that holds [`QUEUE_BYTES`].
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    channel_of(QUEUE_BYTES)
}

/// A queue that holds `limit` bytes.
pub fn channel_of<T>(limit: usize) -> (Sender<T>, Receiver<T>) {
    channel_within(Backlog::new(limit))
}

/// A queue that shares its limit with whatever else is charged to `backlog`.
pub fn channel_within<T>(backlog: Arc<Backlog>) -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let sender = Sender {
        items: sender,
        backlog,
    };
    (sender, Receiver { items: receiver })
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self {
            items: self.items.clone(),
            backlog: self.backlog.clone(),
        }
    }
}

impl<T: Weigh> Sender<T> {
    /// Queues an item that must not be lost, even over the limit. Returns false if the reader has gone.
    pub fn push(&self, item: T) -> bool {
        let charge = self.backlog.charge(item.bytes() + OVERHEAD_BYTES);
        self.items.send((item, charge)).is_ok()
    }

    /// Queues an item if there is room now. Returns whether it did.
    pub fn offer(&self, item: T) -> bool {
        !self.backlog.is_full() && self.push(item)
    }

    /// Queues an item once there is room. Returns false if the reader has gone.
    pub async fn send(&self, item: T) -> bool {
        self.backlog.room().await;
        self.push(item)
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    pub fn is_closed(&self) -> bool {
        self.items.is_closed()
    }

    /// Waits until the reader has gone.
    pub async fn closed(&self) {
        self.items.closed().await;
    }
}

impl<T> Receiver<T> {
    /// Returns `None` once every sender has gone.
    pub async fn recv(&mut self) -> Option<T> {
        self.items.recv().await.map(|(item, _)| item)
    }

    pub fn try_recv(&mut self) -> Option<T> {
        self.items.try_recv().ok().map(|(item, _)| item)
    }

    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.items
            .poll_recv(context)
            .map(|next| next.map(|(item, _)| item))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_full_queue_refuses_offers_and_holds_senders_until_it_is_read() {
        let (sender, mut receiver) = channel_of(1000);
        assert!(sender.offer("x".repeat(5000)));
        assert!(!sender.offer("dropped".to_owned()));
        let mut waiting = Box::pin(sender.send("waits".to_owned()));
        assert!((&mut waiting).now_or_never().is_none());

        assert_eq!(receiver.try_recv().unwrap().len(), 5000);
        assert_eq!(waiting.now_or_never(), Some(true));
        assert_eq!(receiver.try_recv().unwrap(), "waits");
    }

    #[test]
    fn a_sender_stops_waiting_when_the_reader_goes() {
        let (sender, receiver) = channel_of(1);
        sender.push("fills it".to_owned());
        drop(receiver);
        assert_eq!(sender.send(String::new()).now_or_never(), Some(false));
    }
}
