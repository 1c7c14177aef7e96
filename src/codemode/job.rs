//! One job in one sandbox: its output, its tool calls and its end. `python/sandbox_runner.py` is the other side.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::stream::{self, StreamExt};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use crate::gateway::tools::{Image, images_of, text_result};
use crate::gateway::{Caller, Gateway};
use crate::mcp::message::Fields;
use crate::mcp::peer::Kind;
use crate::mcp::process::Tree;
use crate::mcp::stdio::Lines;

const MAX_CALLS_AT_ONCE: usize = 64;
/// For each stream. Agents cut off a result at about 25,000 tokens.
const MAX_OUTPUT_BYTES: usize = 40_000;
/// A script that takes a screenshot in a loop must not flood the model's context.
const MAX_IMAGES: usize = 4;
const DRAIN: Duration = Duration::from_millis(200);

/// The start and the end of a stream: the one shows what it is, and the other why it stopped.
#[derive(Default)]
struct Excerpt {
    kept: Vec<u8>,
    omitted: usize,
}

impl Excerpt {
    const HEAD: usize = MAX_OUTPUT_BYTES * 3 / 4;

    fn push(&mut self, bytes: &[u8]) {
        self.kept.extend(bytes);
        if let Some(excess) = self.kept.len().checked_sub(MAX_OUTPUT_BYTES) {
            self.omitted += self.kept.drain(Self::HEAD..Self::HEAD + excess).len();
        }
    }

    async fn fill_from(&mut self, mut stream: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; 1 << 16];
        while let Ok(length @ 1..) = stream.read(&mut chunk).await {
            self.push(&chunk[..length]);
        }
    }

    fn text(mut self) -> String {
        if self.omitted > 0 {
            self.kept.splice(
                Self::HEAD..Self::HEAD,
                format!("\n[{} bytes left out]\n", self.omitted).bytes(),
            );
        }
        String::from_utf8_lossy(&self.kept).into_owned()
    }
}

/// The last pictures that a job's tools returned, or that it showed itself.
#[derive(Default)]
struct Gallery {
    images: VecDeque<Image>,
    omitted: usize,
}

impl Gallery {
    fn add(&mut self, images: Vec<Image>) {
        self.images.extend(images);
        let excess = self.images.len().saturating_sub(MAX_IMAGES);
        self.omitted += self.images.drain(..excess).len();
    }
}

/// Returns the tool's result. Dropping the future kills the sandbox.
pub async fn run(
    mut tree: Tree,
    job: String,
    limit: Duration,
    gateway: &Gateway,
    caller: &Caller,
) -> Result<String> {
    let (mut input, output) = tree
        .child
        .stdin
        .take()
        .zip(tree.child.stdout.take())
        .context("no pipes")?;
    let errors = tree.child.stderr.take().context("no pipes")?;
    let (stdout, mut stderr, ended) = (
        Mutex::new(Excerpt::default()),
        Excerpt::default(),
        Notify::new(),
    );

    let gallery = Mutex::new(Gallery::default());

    let calls = stream::unfold(Lines::new(output), |mut lines| async {
        while let Ok(Some(line)) = lines.next().await {
            let Some(text) = line.strip_prefix("0 ") else {
                return Some((line, lines));
            };
            stdout.lock().await.push(
                serde_json::from_str::<String>(text)
                    .unwrap_or_default()
                    .as_bytes(),
            );
        }
        ended.notify_one();
        None
    });
    let replies = calls
        .map(|line| answer(gateway, caller, &gallery, line))
        .buffer_unordered(MAX_CALLS_AT_ONCE)
        .boxed();
    let work = async {
        let mut lines = stream::iter([job + "\n"])
            .chain(replies)
            .take_until(ended.notified())
            .boxed();
        while let Some(line) = lines.next().await {
            // A sandbox that has gone says why on its standard error.
            let _ = input.write_all(line.as_bytes()).await;
        }
        tree.child.wait().await
    };
    let status = {
        let mut reading =
            std::pin::pin!(futures_util::future::maybe_done(stderr.fill_from(errors)));
        let status = tokio::select! {
            status = timeout(limit, work) => status,
            never = async { reading.as_mut().await; std::future::pending().await } => never,
        };
        drop((input, tree));
        let _ = timeout(DRAIN, reading).await;
        status
    };

    let failure = match status {
        Ok(status) => Some(status?)
            .filter(|status| !status.success())
            .map(|status| format!("[{status}]")),
        Err(_) => Some(format!(
            "[stopped after {} s; raise `timeout` if it needs longer]",
            limit.as_secs_f64()
        )),
    };
    let stderr = Some(stderr.text())
        .filter(|text| !text.is_empty())
        .map(|text| format!("[stderr]\n{text}"));
    let gallery = std::mem::take(&mut *gallery.lock().await);
    let parts = [
        Some(stdout.into_inner().text()).filter(|text| !text.is_empty()),
        stderr,
        (gallery.omitted > 0).then(|| format!("[{} earlier images left out]", gallery.omitted)),
        failure.clone(),
    ];
    let mut text = parts
        .iter()
        .flatten()
        .map(|part| part.trim_end_matches('\n'))
        .collect::<Vec<_>>()
        .join("\n");
    if text.is_empty() {
        text = "[no output]".into();
    }
    let mut content = vec![json!({"type": "text", "text": text})];
    content.extend(gallery.images.iter().map(|image| json!(image)));
    Ok(json!({"content": content, "isError": failure.is_some()}).to_string())
}

/// A line is a tool's call or, with `content` in place of a name, pictures to show. `forward` knows
/// upstreams' tools only, and none that curation hides.
async fn answer(
    gateway: &Gateway,
    caller: &Caller,
    gallery: &Mutex<Gallery>,
    line: String,
) -> String {
    let (number, request) = line.split_once(' ').unwrap_or_default();
    let params = Fields::parse(request).unwrap_or_default();
    if params.raw("content").is_some() {
        gallery.lock().await.add(images_of(request));
        return format!("{number} {{}}\n");
    }
    let result = match gateway
        .forward(caller, Kind::Tools, "tools/call", &params)
        .await
    {
        Ok(result) => result,
        Err(error) => text_result(&error.to_string(), true),
    };
    gallery.lock().await.add(images_of(&result));
    format!("{number} {result}\n")
}

#[test]
fn an_excerpt_keeps_both_ends() {
    let mut excerpt = Excerpt::default();
    [&b"start"[..], &[b'.'; 100_000], b"end"]
        .iter()
        .for_each(|bytes| excerpt.push(bytes));
    let text = excerpt.text();
    assert!(
        text.starts_with("start")
            && text.ends_with("end")
            && text.contains("[60008 bytes left out]")
    );
}
