//! `config.toml`: the user's settings.

use std::path::PathBuf;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::Deserialize;

use super::{Store, from_data};
use crate::edit::{Document, Format};
use crate::txn::files;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub serve: Serve,
    pub code: Code,
    pub lock: Lock,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lock {
    /// Younger releases are passed over. Most malicious ones are found and withdrawn within days.
    pub min_age_days: u16,
}

impl Default for Lock {
    fn default() -> Self {
        Self { min_age_days: 3 }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Code {
    pub provider: Option<String>,
    pub image: String,
    pub memory_mb: u64,
    pub timeout_seconds: f64,
    /// The words that go before the command to run in the sandbox, by provider.
    pub providers: IndexMap<String, Vec<String>>,
}

impl Default for Code {
    fn default() -> Self {
        Self {
            provider: None,
            image: "python:3.13-slim".into(),
            memory_mb: 2048,
            timeout_seconds: 60.0,
            providers: IndexMap::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Serve {
    pub separator: String,
    pub max_name_length: usize,
    pub page_size: usize,
    pub cache_seconds: u64,
    /// Zero leaves upstreams running.
    pub idle_seconds: u64,
    /// Whether locked servers are shared at all.
    pub share: bool,
    /// A session lets go of a shared server that it has not called for this long.
    pub shared_idle_seconds: u64,
    pub log_arguments: bool,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
}

impl Default for Serve {
    fn default() -> Self {
        Self {
            separator: "_".into(),
            // Models take 64 characters, of which agents use 14 for `mcp__mcpsmgr__`.
            max_name_length: 50,
            // Some clients read only the first page.
            page_size: 10_000,
            cache_seconds: 24 * 60 * 60,
            idle_seconds: 0,
            share: true,
            shared_idle_seconds: 600,
            log_arguments: false,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
        }
    }
}

impl Store {
    pub fn settings_path(&self) -> PathBuf {
        self.root.join("config.toml")
    }

    pub fn settings(&self) -> Result<Settings> {
        let path = self.settings_path();
        let text = files::read_text(&path)?.unwrap_or_default();
        let parse = || from_data(Document::parse(text, Format::Toml)?.into_data());
        parse().with_context(|| format!("cannot read `{}`", path.display()))
    }
}
