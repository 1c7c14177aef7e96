//! The world outside the process. Everything else asks here, so tests change no globals.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};

use crate::programs::Programs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Linux,
    Macos,
    Windows,
}

impl Platform {
    pub const CURRENT: Self = if cfg!(windows) {
        Self::Windows
    } else if cfg!(target_os = "macos") {
        Self::Macos
    } else {
        Self::Linux
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Linux => "linux",
            Self::Macos => "macos",
            Self::Windows => "windows",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Context {
    /// The user's home directory.
    pub home: PathBuf,
    /// The working directory, or the one given with `-C`. Paths that the user types start here.
    pub directory: PathBuf,
    /// The project's root. It is the same as `directory` until `project::enter` has been called.
    pub project: PathBuf,
    /// The root of the repository's main worktree, under which agents keep their own notes on a
    /// project. Outside git it is the project's root.
    pub main_checkout: PathBuf,
    /// The store's directory.
    pub store: PathBuf,
    /// The real paths of the home directory and the store. They hold machine-wide files, so neither
    /// is ever a project.
    pub non_projects: [PathBuf; 2],
    pub platform: Platform,
    pub variables: HashMap<String, String>,
    pub programs: Programs,
    /// The user has passed `--offline`.
    pub is_offline: bool,
    pub quarantine: Option<Arc<Quarantine>>,
    /// The user has vouched for the project with `--trust`.
    pub trusts_project: bool,
}

/// Keeps servers out of a project that may be a stranger's, so that they load no code from it.
#[derive(Clone, Debug)]
pub struct Quarantine {
    /// The servers that the user has set up in the project.
    pub trusted: HashSet<String>,
    pub purpose: Purpose,
}

/// What a command starts servers for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// A server that is only listed is kept out of the project if it might load code from there.
    Listing,
    /// A server whose tools are called may need the project's data, so it is kept out only if it is
    /// known to load code from its directory.
    Calling,
}

impl Context {
    /// `directory` and `store` are what the user gave with `-C` and `--home`.
    pub fn from_process(directory: Option<&Path>, store: Option<&Path>) -> Result<Self> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let base = directories::BaseDirs::new().context("cannot find the home directory")?;
        let mut context = Self {
            home: base.home_dir().to_owned(),
            directory: PathBuf::new(),
            project: PathBuf::new(),
            main_checkout: PathBuf::new(),
            store: PathBuf::new(),
            non_projects: Default::default(),
            platform: Platform::CURRENT,
            variables,
            programs: Programs::default(),
            is_offline: false,
            quarantine: None,
            trusts_project: false,
        };

        let typed = context.expand_home(directory.unwrap_or(Path::new(".")));
        context.directory = dunce::canonicalize(&typed)
            .with_context(|| format!("cannot enter `{}`", typed.display()))?;
        ensure!(
            context.directory.is_dir(),
            "`{}` is not a directory",
            typed.display()
        );
        context.project = context.directory.clone();
        context.main_checkout = context.directory.clone();
        let store = match store.or(context.var("MCPSMGR_HOME").map(Path::new)) {
            Some(path) => std::path::absolute(context.expand_home(path))?,
            None => context.default_store(),
        };
        context.use_store(store);
        Ok(context)
    }

    pub fn default_store(&self) -> PathBuf {
        self.home.join(".mcps-manager")
    }

    pub fn use_store(&mut self, store: PathBuf) {
        self.non_projects =
            [&self.home, &store].map(|dir| dunce::canonicalize(dir).unwrap_or(dir.clone()));
        self.store = store;
    }

    pub fn is_in_project(&self) -> bool {
        !self.non_projects.contains(&self.project)
    }

    /// An environment variable. An empty one counts as unset.
    pub fn var(&self, name: &str) -> Option<&str> {
        let value = match self.platform {
            Platform::Windows => {
                let mut variables = self.variables.iter();
                variables.find(|(key, _)| key.eq_ignore_ascii_case(name))?.1
            }
            _ => self.variables.get(name)?,
        };
        (!value.is_empty()).then_some(value)
    }

    pub fn which(&self, program: &str) -> Option<PathBuf> {
        which::which_in(program, self.var("PATH"), &self.directory).ok()
    }

    /// Expands a leading `~` that quoting kept from the shell.
    pub fn expand_home(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => path.to_owned(),
        }
    }

    /// The absolute form of a path that the user typed.
    pub fn resolve(&self, typed: &Path) -> PathBuf {
        self.directory.join(self.expand_home(typed))
    }

    /// A path for people to read: from the project's root, else from the home directory.
    pub fn show(&self, path: &Path) -> String {
        if let Ok(relative) = path.strip_prefix(&self.project)
            && !relative.as_os_str().is_empty()
            && !self.home.starts_with(&self.project)
        {
            return relative.display().to_string();
        }
        self.show_from_home(path)
    }

    /// A path for people to read, which means the same in every project.
    pub fn show_from_home(&self, path: &Path) -> String {
        match path.strip_prefix(&self.home) {
            Ok(relative) => Path::new("~").join(relative).display().to_string(),
            Err(_) => path.display().to_string(),
        }
    }
}

#[cfg(test)]
impl Context {
    pub fn fake(variables: &[(&str, &str)]) -> Self {
        Self {
            home: "/nowhere/home".into(),
            directory: "/nowhere/project".into(),
            project: "/nowhere/project".into(),
            main_checkout: "/nowhere/project".into(),
            store: "/nowhere/home/.mcps-manager".into(),
            non_projects: Default::default(),
            platform: Platform::Linux,
            programs: Programs::default(),
            is_offline: false,
            quarantine: None,
            trusts_project: false,
            variables: variables
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
        }
    }
}
