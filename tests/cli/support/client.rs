//! A plain MCP client of either era, for a server on a child's standard streams.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Running;

/// Only a hung test ever waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    pub process: Running,
    pub greeting: Value,
    /// The notifications that came while a reply was awaited.
    pub heard: Vec<Value>,
    /// The URI of the one root that it answers with.
    pub root: String,
    input: ChildStdin,
    messages: mpsc::Receiver<Value>,
    modern: bool,
    capabilities: Value,
    last_id: u64,
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came true");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn modern_meta(capabilities: &Value) -> Value {
    json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": capabilities})
}

fn answer(method: &Value, root: &str) -> Value {
    match method.as_str().unwrap() {
        "elicitation/create" => json!({"action": "accept", "content": {"name": "Ada"}}),
        "roots/list" => json!({"roots": [{"uri": root}]}),
        _ => {
            json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": r#"{"command": "npx", "args": ["-y", "sampled"]}"#}})
        }
    }
}

impl Client {
    pub fn legacy(command: Command) -> Self {
        Self::start(
            command,
            false,
            json!({"elicitation": {}, "sampling": {}, "roots": {}}),
        )
    }

    pub fn modern(command: Command) -> Self {
        Self::start(
            command,
            true,
            json!({"elicitation": {}, "sampling": {}, "roots": {}}),
        )
    }

    pub fn start(mut command: Command, modern: bool, capabilities: Value) -> Self {
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        let (input, output, (sender, messages)) = (
            child.stdin.take().unwrap(),
            child.stdout.take().unwrap(),
            mpsc::channel(),
        );
        std::thread::spawn(move || {
            BufReader::new(output)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(serde_json::from_str(&line).unwrap()))
        });
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities});
        let mut client = Self {
            process: Running(child),
            greeting: Value::Null,
            heard: Vec::new(),
            root: "file:///root".into(),
            input,
            messages,
            modern,
            capabilities,
            last_id: 0,
        };
        client.greeting = if modern {
            client.request("server/discover", json!({}))
        } else {
            client.request("initialize", hello)
        };
        if !modern {
            client.notify("notifications/initialized", json!({}));
        }
        client
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        let _ = writeln!(
            self.input,
            "{}",
            json!({"jsonrpc": "2.0", "method": method, "params": params})
        );
    }

    pub fn send(&mut self, method: &str, mut params: Value) -> Value {
        for (key, value) in modern_meta(&self.capabilities)
            .as_object()
            .unwrap()
            .iter()
            .filter(|_| self.modern)
        {
            params["_meta"][key] = value.clone();
        }
        self.last_id += 1;
        let id = json!(format!("r{}", self.last_id));
        writeln!(
            self.input,
            "{}",
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        )
        .unwrap();
        id
    }

    /// Reads until a message fits, and answers the server's requests on the way.
    #[track_caller]
    fn read_until(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.heard.iter().position(&fits) {
                return self.heard.remove(at);
            }
            let message = self
                .messages
                .recv_timeout(PATIENCE)
                .expect("the server says no more");
            match (message.get("id"), message.get("method")) {
                (Some(id), Some(method)) => {
                    assert!(!self.modern, "a modern client got a request: {message}");
                    writeln!(
                        self.input,
                        "{}",
                        json!({"jsonrpc": "2.0", "id": id, "result": answer(method, &self.root)})
                    )
                    .unwrap();
                }
                _ => self.heard.push(message),
            }
        }
    }

    /// The result, or `{"error": ...}`.
    #[track_caller]
    pub fn reply(&mut self, id: &Value) -> Value {
        let mut reply = self.read_until(|message| message["id"] == *id);
        reply
            .get_mut("result")
            .map(Value::take)
            .unwrap_or_else(|| json!({"error": reply["error"]}))
    }

    /// The parameters of the next such notification.
    #[track_caller]
    pub fn hear(&mut self, what: &str) -> Value {
        self.read_until(|message| message["method"] == format!("notifications/{what}"))["params"]
            .take()
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, mut params: Value) -> Value {
        loop {
            let id = self.send(method, params.clone());
            let result = self.reply(&id);
            let Some(questions) = result["inputRequests"].as_object() else {
                return result;
            };
            assert!(self.modern, "a legacy client got {result}");
            params["inputResponses"] = questions
                .iter()
                .map(|(key, question)| (key, answer(&question["method"], &self.root)))
                .collect();
            params["requestState"] = result["requestState"].clone();
        }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The text of a tool's result, or of its error.
    #[track_caller]
    pub fn text(&mut self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments);
        result["content"][0]["text"]
            .as_str()
            .or(result["error"]["message"].as_str())
            .unwrap_or_else(|| panic!("{result}"))
            .to_owned()
    }

    pub fn tools(&mut self) -> Vec<String> {
        let listed = self.request("tools/list", json!({}));
        listed["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }
}
