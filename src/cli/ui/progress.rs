//! Showing what is being done to several servers at once.

use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar};

use super::{Ui, printable};

/// On a terminal each server has a spinner, which goes when it is done. Elsewhere each step is a line.
pub struct Progress {
    ui: Ui,
    terminal: Option<MultiProgress>,
    spinners: Mutex<HashMap<String, ProgressBar>>,
    /// A server with two pins takes each step twice.
    printed: Mutex<HashSet<String>>,
}

impl Progress {
    pub fn new(ui: Ui) -> Self {
        Self {
            ui,
            terminal: (!ui.quiet && io::stderr().is_terminal()).then(MultiProgress::new),
            spinners: Mutex::default(),
            printed: Mutex::default(),
        }
    }

    pub fn step(&self, server: &str, step: &str) {
        let line = format!("{server}: {step}");
        let Some(terminal) = &self.terminal else {
            if self
                .printed
                .lock()
                .expect("no holder panics")
                .insert(line.clone())
            {
                self.ui.say(&line);
            }
            return;
        };
        let mut spinners = self.spinners.lock().expect("no holder panics");
        let spinner = spinners.entry(server.to_owned()).or_insert_with(|| {
            let spinner = terminal.add(ProgressBar::new_spinner());
            spinner.enable_steady_tick(Duration::from_millis(80));
            spinner
        });
        spinner.set_message(printable(&line));
    }

    pub fn finish(&self, server: &str) {
        let mut spinners = self.spinners.lock().expect("no holder panics");
        if let Some(spinner) = spinners.remove(server) {
            spinner.finish_and_clear();
        }
    }
}
