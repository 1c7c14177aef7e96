//! A command on a pseudo-terminal, with a user who reads the screen and presses keys.

use std::ffi::CStr;
use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::{Running, eventually};

pub const ENTER: &str = "\r";
pub const DOWN: &str = "j";
pub const TICK: &str = " ";

/// Only a hung test ever waits this long.
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct Terminal {
    process: Running,
    master: File,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
    /// How much of the screen the user has read.
    seen: usize,
}

fn open_device(path: &str) -> File {
    let mut options = OpenOptions::new();
    options.read(true).write(true).custom_flags(libc::O_NOCTTY);
    options.open(path).unwrap()
}

/// Returns the master and the slave.
fn open_pair() -> (File, File) {
    // `ptsname` returns a buffer that all threads share.
    static NAMING: Mutex<()> = Mutex::new(());
    let master = open_device("/dev/ptmx");
    let _guard = NAMING.lock().unwrap();
    // SAFETY: the descriptor is an open master, and the name is copied while the lock is held.
    let name = unsafe {
        assert_eq!(libc::grantpt(master.as_raw_fd()), 0);
        assert_eq!(libc::unlockpt(master.as_raw_fd()), 0);
        CStr::from_ptr(libc::ptsname(master.as_raw_fd()))
            .to_str()
            .unwrap()
            .to_owned()
    };
    (master, open_device(&name))
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let (master, slave) = open_pair();
        let size = libc::winsize {
            ws_row: 60,
            ws_col: 200,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        // SAFETY: the request only reads `size`.
        unsafe { libc::ioctl(slave.as_raw_fd(), libc::TIOCSWINSZ, &size) };
        command
            .env("TERM", "xterm")
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave);
        // SAFETY: both calls are async-signal-safe. They keep the child off the tester's own terminal.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY as _, 0);
                Ok(())
            });
        }
        let process = Running(command.spawn().unwrap());

        let screen = Arc::new(Mutex::new(Vec::new()));
        let filled = screen.clone();
        let mut output = master.try_clone().unwrap();
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                filled.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self {
            process,
            master,
            screen,
            reader,
            seen: 0,
        }
    }

    fn text(&self) -> String {
        let bytes = self.screen.lock().unwrap();
        console::strip_ansi_codes(&String::from_utf8_lossy(&bytes)).into_owned()
    }

    /// Waits until `text` appears after what has been read so far.
    #[track_caller]
    pub fn sees(mut self, text: &str) -> Self {
        let start = Instant::now();
        loop {
            let has_ended = self.reader.is_finished();
            let screen = self.text();
            if let Some(at) = screen.get(self.seen..).and_then(|unread| unread.find(text)) {
                self.seen += at + text.len();
                return self;
            }
            assert!(
                !has_ended && start.elapsed() < TIME_LIMIT,
                "no {text:?} on the screen:\n{screen}"
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// A prompt switches the echo off when it is ready, and may drop what was typed before that.
    pub fn presses(mut self, keys: &str) -> Self {
        eventually(|| {
            // SAFETY: `termios` is plain data, which `tcgetattr` fills in.
            let settings = unsafe {
                let mut settings: libc::termios = std::mem::zeroed();
                libc::tcgetattr(self.master.as_raw_fd(), &mut settings);
                settings
            };
            settings.c_lflag & libc::ECHO == 0
        });
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn answers(self, question: &str, keys: &str) -> Self {
        self.sees(question).presses(keys)
    }

    /// Waits for the command to end, and returns all that it showed.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> String {
        let start = Instant::now();
        while !self.reader.is_finished() {
            assert!(
                start.elapsed() < TIME_LIMIT,
                "it still waits:\n{}",
                self.text()
            );
            std::thread::sleep(Duration::from_millis(5));
        }
        let status = self.process.0.wait().unwrap();
        assert_eq!(status.code(), Some(code), "{}", self.text());
        self.text()
    }
}
