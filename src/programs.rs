//! Putting a question to another program, such as git, with a limit on the wait.
//!
//! No program is started while the store's lock is held. A plan that is made under the lock only notes
//! its questions; they are asked after the lock has been released, and the plan is made again.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub directory: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub exit_code: i32,
    pub output: String,
}

#[derive(Debug, Default)]
struct Ledger {
    /// `None` stands for a program that could not be started, or did not finish.
    answers: HashMap<Question, Option<Answer>>,
    open: Vec<Question>,
}

/// The default one asks at once.
#[derive(Clone, Debug, Default)]
pub struct Programs {
    ledger: Option<Arc<Mutex<Ledger>>>,
}

impl Programs {
    /// One that asks nothing before [`Self::ask_open_questions`] is called. Its clones share the answers.
    pub fn deferring() -> Self {
        Self {
            ledger: Some(Arc::default()),
        }
    }

    fn ledger(&self) -> Option<MutexGuard<'_, Ledger>> {
        Some(self.ledger.as_ref()?.lock().expect("no holder panics"))
    }

    /// Returns `None` when there is no answer, or none yet.
    pub fn ask(&self, question: Question) -> Option<Answer> {
        let Some(mut ledger) = self.ledger() else {
            return question.run();
        };
        if let Some(answer) = ledger.answers.get(&question) {
            return answer.clone();
        }
        if !ledger.open.contains(&question) {
            ledger.open.push(question);
        }
        None
    }

    pub fn has_open_questions(&self) -> bool {
        self.ledger().is_some_and(|ledger| !ledger.open.is_empty())
    }

    pub fn ask_open_questions(&self) {
        let Some(mut ledger) = self.ledger() else {
            return;
        };
        for question in std::mem::take(&mut ledger.open) {
            let answer = question.run();
            ledger.answers.insert(question, answer);
        }
    }
}

impl Question {
    fn run(&self) -> Option<Answer> {
        let mut child = Command::new(&self.program)
            .args(&self.args)
            .current_dir(&self.directory)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let mut stdout = child.stdout.take()?.take(MAX_OUTPUT_BYTES);
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut bytes = Vec::new();
            let _ = stdout.read_to_end(&mut bytes);
            let _ = sender.send(String::from_utf8_lossy(&bytes).into_owned());
        });
        let output = receiver.recv_timeout(TIME_LIMIT);
        if output.is_err() {
            let _ = child.kill();
        }
        let status = child.wait().ok()?;
        Some(Answer {
            exit_code: status.code()?,
            output: output.ok()?,
        })
    }
}
