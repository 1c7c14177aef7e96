//! One rising count of progress, for a run's own steps and for those of the tools that it calls.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::gateway::Caller;
use crate::mcp::message::Fields;
use crate::mcp::queue;

pub struct Progress<'a> {
    caller: &'a Caller,
    count: AtomicUsize,
}

impl<'a> Progress<'a> {
    pub fn new(caller: &'a Caller) -> Self {
        Self {
            caller,
            count: AtomicUsize::new(1),
        }
    }

    pub fn report(&self, text: &str) {
        self.caller
            .progress(self.count.fetch_add(1, Ordering::Relaxed), text);
    }

    /// Makes an inner call, whose progress becomes ours. Whatever else it says goes on unchanged.
    pub async fn around<F: Future>(&self, call: impl FnOnce(Caller) -> F) -> F::Output {
        let (outbox, mut inbox) = queue::channel();
        let mut call = std::pin::pin!(call(Caller {
            outbox,
            progress_token: Some("1".into()),
            ..self.caller.nested()
        }));
        loop {
            tokio::select! {
                biased;
                Some(line) = inbox.recv() => self.pass_on(line),
                outcome = &mut call => {
                    while let Some(line) = inbox.try_recv() {
                        self.pass_on(line);
                    }
                    return outcome;
                }
            }
        }
    }

    fn pass_on(&self, line: String) {
        let message = Fields::parse(&line).unwrap_or_default();
        if message.text("method").as_deref() == Some("notifications/progress") {
            self.report(
                &message
                    .object("params")
                    .text("message")
                    .unwrap_or("working".into()),
            );
        } else {
            self.caller.outbox.offer(line.clone());
        }
    }
}
