//! Newline-delimited messages over pipes, and this process's own standard streams.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::MAX_MESSAGE_BYTES;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Lines<R> {
    reader: BufReader<R>,
    partial: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, reader),
            partial: Vec::new(),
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
            match bytes.len() {
                0 => return Ok(None),
                length if length > MAX_MESSAGE_BYTES => {
                    return Err(io::Error::other(format!(
                        "a message is larger than the limit of {} MB",
                        MAX_MESSAGE_BYTES >> 20
                    )));
                }
                _ => bytes.truncate(bytes.trim_ascii_end().len()),
            }
            if !bytes.is_empty() {
                return Ok(Some(String::from_utf8(bytes).unwrap_or_else(|error| {
                    String::from_utf8_lossy(error.as_bytes()).into_owned()
                })));
            }
        }
    }
}

/// Writes each line, and all that are waiting in one system call, until the channel closes.
pub async fn write_lines(
    mut lines: mpsc::Receiver<String>,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    while let Some(mut batch) = lines.recv().await {
        batch.push('\n');
        while let Some(line) = (batch.len() < BUFFER_BYTES)
            .then(|| lines.try_recv().ok())
            .flatten()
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
