//! One rising count of progress, for a run's own steps and for those of the tools that it calls.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::gateway::Caller;
use crate::mcp::QUEUE_LENGTH;
use crate::mcp::message::Fields;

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

    pub async fn report(&self, text: &str) {
        self.caller
            .progress(self.count.fetch_add(1, Ordering::Relaxed), text)
            .await;
    }

    /// Makes an inner call, whose progress becomes ours. Whatever else it says goes on unchanged.
    pub async fn around<F: Future>(&self, call: impl FnOnce(Caller) -> F) -> F::Output {
        let (outbox, mut inbox) = tokio::sync::mpsc::channel(QUEUE_LENGTH);
        let mut call = std::pin::pin!(call(Caller {
            outbox,
            progress_token: Some("1".into()),
            ..self.caller.nested()
        }));
        loop {
            tokio::select! {
                biased;
                Some(line) = inbox.recv() => self.pass_on(line).await,
                outcome = &mut call => {
                    while let Ok(line) = inbox.try_recv() {
                        self.pass_on(line).await;
                    }
                    return outcome;
                }
            }
        }
    }

    async fn pass_on(&self, line: String) {
        let message = Fields::parse(&line).unwrap_or_default();
        if message.text("method").as_deref() == Some("notifications/progress") {
            self.report(
                &message
                    .object("params")
                    .text("message")
                    .unwrap_or("working".into()),
            )
            .await;
        } else {
            let _ = self.caller.outbox.send(line.clone()).await;
        }
    }
}
