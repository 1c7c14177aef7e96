//! Newline-delimited messages over pipes, and this process's own standard streams.

use std::io;

use super::queue;
use rmcp::model::ErrorCode;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::message::{self, Fields, RpcError};
use super::{Incoming, MAX_MESSAGE_BYTES};

const BUFFER_BYTES: usize = 64 << 10;

/// How much of each end of an oversized line is searched for its id.
const EDGE_BYTES: usize = 256;

/// The error for a line over the limit. The line has been skipped, so reading can go on.
#[derive(Debug)]
pub struct Oversized {
    /// The message's id as JSON text, if it stands at either end.
    id: Option<String>,
}

impl Oversized {
    pub fn of(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }

    /// The response that tells the sender.
    pub fn refusal(&self) -> String {
        let error = RpcError::new(ErrorCode::INVALID_REQUEST, &self.to_string());
        message::refusal(self.id.as_deref().unwrap_or("null"), &error)
    }

    fn from_edges(head: &[u8], tail: &[u8]) -> Self {
        let head = String::from_utf8_lossy(head);
        let tail = String::from_utf8_lossy(tail);
        // What stands before or after the parameters is an object of its own, once it is closed or opened.
        let before = head
            .split_once(r#""params""#)
            .map(|(start, _)| format!(r#"{start}"":0}}"#));
        let mut after = tail
            .rmatch_indices(',')
            .map(|(at, _)| format!("{{{}", &tail[at + 1..]));
        let id_in = |object: String| Some(Fields::parse(&object)?.raw("id")?.to_owned());
        Self {
            id: before.and_then(id_in).or_else(|| after.find_map(id_in)),
        }
    }
}

impl std::fmt::Display for Oversized {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "a message is larger than the limit of {} MB",
            MAX_MESSAGE_BYTES >> 20
        )
    }
}

impl std::error::Error for Oversized {}

pub struct Lines<R> {
    reader: BufReader<R>,
    partial: Vec<u8>,
    /// The start of the line, while one that is over the limit is being skipped.
    skipped_head: Option<Vec<u8>>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, reader),
            partial: Vec::new(),
            skipped_head: None,
        }
    }

    /// The next line that is not blank; `None` at the end. Cancelling the call loses nothing.
    pub async fn next(&mut self) -> io::Result<Option<String>> {
        loop {
            let room = (MAX_MESSAGE_BYTES + 1 - self.partial.len()) as u64;
            (&mut self.reader)
                .take(room)
                .read_until(b'\n', &mut self.partial)
                .await?;
            let mut bytes = std::mem::take(&mut self.partial);
            let tail = bytes.len().saturating_sub(EDGE_BYTES);
            if bytes.len() > MAX_MESSAGE_BYTES && !bytes.ends_with(b"\n") {
                self.skipped_head
                    .get_or_insert_with(|| bytes[..EDGE_BYTES].to_vec());
                self.partial = bytes[tail..].to_vec();
                continue;
            }
            if let Some(head) = self.skipped_head.take() {
                return Err(io::Error::other(Oversized::from_edges(
                    &head,
                    &bytes[tail..],
                )));
            }
            if bytes.is_empty() {
                return Ok(None);
            }
            bytes.truncate(bytes.trim_ascii_end().len());
            if !bytes.is_empty() {
                return Ok(Some(String::from_utf8(bytes).unwrap_or_else(|error| {
                    String::from_utf8_lossy(error.as_bytes()).into_owned()
                })));
            }
        }
    }
}

/// Queues each line as a server's message, until the input or the queue ends.
pub async fn read_lines(
    input: impl AsyncRead + Unpin,
    messages: &queue::Sender<Incoming>,
) -> io::Result<()> {
    let mut lines = Lines::new(input);
    while let Some(line) = lines.next().await? {
        if !messages.send(Incoming::Message(line, None)).await {
            break;
        }
    }
    Ok(())
}

/// Writes each line, and all that are waiting in one system call, until the channel closes.
pub async fn write_lines(
    mut lines: queue::Receiver<String>,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    while let Some(mut batch) = lines.recv().await {
        batch.push('\n');
        while batch.len() < BUFFER_BYTES
            && let Some(line) = lines.try_recv()
        {
            batch.extend([line.as_str(), "\n"]);
        }
        writer.write_all(batch.as_bytes()).await?;
        writer.flush().await?;
    }
    Ok(())
}

pub type Input = Box<dyn AsyncRead + Send + Unpin>;
pub type Output = Box<dyn AsyncWrite + Send + Unpin>;

/// Tokio's own standard streams go through a thread pool, which costs four times the rest of a call.
/// Agents give us pipes or socket pairs, and both can be polled directly.
#[cfg(unix)]
pub fn own() -> (Input, Output) {
    use std::os::fd::{AsFd, BorrowedFd};
    use std::os::unix::fs::FileTypeExt;

    use tokio::net::UnixStream;
    use tokio::net::unix::pipe::{Receiver, Sender};

    let socket = |fd: BorrowedFd| {
        let file = std::fs::File::from(fd.try_clone_to_owned().ok()?);
        file.metadata()
            .ok()
            .filter(|metadata| metadata.file_type().is_socket())?;
        let socket = std::os::unix::net::UnixStream::from(std::os::fd::OwnedFd::from(file));
        socket
            .set_nonblocking(true)
            .and_then(|()| UnixStream::from_std(socket))
            .ok()
    };
    let (stdin, stdout) = (io::stdin(), io::stdout());
    let input: Input = match (socket(stdin.as_fd()), || {
        stdin
            .as_fd()
            .try_clone_to_owned()
            .and_then(Receiver::from_owned_fd)
    }) {
        (Some(socket), _) => Box::new(socket),
        (None, pipe) => pipe().map_or_else(
            |_| Box::new(tokio::io::stdin()) as Input,
            |pipe| Box::new(pipe),
        ),
    };
    let output: Output = match (socket(stdout.as_fd()), || {
        stdout
            .as_fd()
            .try_clone_to_owned()
            .and_then(Sender::from_owned_fd)
    }) {
        (Some(socket), _) => Box::new(socket),
        (None, pipe) => pipe().map_or_else(
            |_| Box::new(tokio::io::stdout()) as Output,
            |pipe| Box::new(pipe),
        ),
    };
    (input, output)
}

#[cfg(not(unix))]
pub fn own() -> (Input, Output) {
    (Box::new(tokio::io::stdin()), Box::new(tokio::io::stdout()))
}

#[test]
fn the_id_of_an_oversized_request_is_found_at_either_end() {
    let id = |head: &str, tail: &str| Oversized::from_edges(head.as_bytes(), tail.as_bytes()).id;
    let inner = r#"xx","id":9}}"#;
    assert_eq!(
        id(r#"{"id":"a","params":{"id":9,"x"#, inner).unwrap(),
        r#""a""#
    );
    assert_eq!(
        id(r#"{"params":{"id":9,"x"#, r#"x"},"id":5,"jsonrpc":"2.0"}"#).unwrap(),
        "5"
    );
    assert_eq!(id(r#"{"params":{"x"#, inner), None);
}
