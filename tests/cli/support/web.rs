//! A loopback web server with canned replies, standing in for GitHub and the registries.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

#[derive(Default)]
struct State {
    /// By path, with or without its query. Each reply is used once, but for the last.
    replies: HashMap<String, Vec<(u16, String, String)>>,
    requests: Vec<String>,
    posted: Vec<(String, serde_json::Value)>,
}

pub struct Web {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Web {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, state) = (
            format!("http://{}", listener.local_addr().unwrap()),
            Arc::<Mutex<State>>::default(),
        );
        let shared = state.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let head: Vec<String> = (&mut reader)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                    continue;
                };
                let length = head
                    .iter()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let mut sent = vec![0; length.unwrap_or(0)];
                let _ = reader.read_exact(&mut sent);
                let mut state = shared.lock().unwrap();
                state.posted.extend(
                    serde_json::from_slice(&sent)
                        .ok()
                        .map(|body| (head.join("\n"), body)),
                );
                state.requests.push(head.join("\n"));
                let key = if state.replies.contains_key(target) {
                    target
                } else {
                    target.split('?').next().unwrap()
                };
                let reply = state.replies.get_mut(key).map(|queue| {
                    if queue.len() > 1 {
                        queue.remove(0)
                    } else {
                        queue[0].clone()
                    }
                });
                let (status, headers, body) = reply.unwrap_or((404, String::new(), "{}".into()));
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}content-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        Self { url, state }
    }

    pub fn serve(&self, path: &str, body: impl ToString) -> &Self {
        self.state.lock().unwrap().replies.remove(path);
        self.then(path, 200, "", body)
    }

    /// Queues a reply after those that `path` already has.
    pub fn then(&self, path: &str, status: u16, headers: &str, body: impl ToString) -> &Self {
        self.state
            .lock()
            .unwrap()
            .replies
            .entry(path.into())
            .or_default()
            .push((status, headers.into(), body.to_string()));
        self
    }

    /// The head and the JSON body of each request that had one.
    pub fn posted(&self) -> Vec<(String, serde_json::Value)> {
        self.state.lock().unwrap().posted.clone()
    }

    /// The request line and headers of each request whose path starts so.
    pub fn requests(&self, path: &str) -> Vec<String> {
        self.state
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|head| head.starts_with(&format!("GET {path}")))
            .cloned()
            .collect()
    }
}
