//! The world outside the process. Everything else asks here, so tests change no globals.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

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
    /// The project: the working directory or `-C`, with no upward search.
    pub project: PathBuf,
    /// The store's directory.
    pub store: PathBuf,
    pub platform: Platform,
    pub variables: HashMap<String, String>,
}

impl Context {
    pub fn from_process(project: Option<&Path>, store: Option<&Path>) -> Result<Self> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let home = directories::BaseDirs::new()
            .context("cannot find the home directory")?
            .home_dir()
            .into();
        let (project_dir, store_dir) = (PathBuf::new(), PathBuf::new());
        let mut context = Self {
            home,
            project: project_dir,
            store: store_dir,
            platform: Platform::CURRENT,
            variables,
        };

        let project = context.expand_home(project.unwrap_or(Path::new(".")));
        context.project = dunce::canonicalize(&project)
            .with_context(|| format!("cannot enter `{}`", project.display()))?;
        ensure!(
            context.project.is_dir(),
            "`{}` is not a directory",
            project.display()
        );
        context.store = match store.or(context.var("MCPSMGR_HOME").map(Path::new)) {
            Some(path) => std::path::absolute(context.expand_home(path))?,
            None => context.default_store(),
        };
        Ok(context)
    }

    pub fn default_store(&self) -> PathBuf {
        self.home.join(".mcps-manager")
    }

    /// An environment variable. An empty one counts as unset.
    pub fn var(&self, name: &str) -> Option<&str> {
        let value = match self.platform {
            Platform::Windows => {
                self.variables
                    .iter()
                    .find(|(key, _)| key.eq_ignore_ascii_case(name))?
                    .1
            }
            _ => self.variables.get(name)?,
        };
        (!value.is_empty()).then_some(value)
    }

    pub fn which(&self, program: &str) -> Option<PathBuf> {
        which::which_in(program, self.var("PATH"), &self.project).ok()
    }

    /// Expands a leading `~` that quoting kept from the shell.
    pub fn expand_home(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~")
            .map_or_else(|_| path.to_owned(), |rest| self.home.join(rest))
    }

    /// A path as the user would type it.
    pub fn show(&self, path: &Path) -> String {
        let in_project = path
            .strip_prefix(&self.project)
            .ok()
            .filter(|_| !self.home.starts_with(&self.project));
        match (in_project, path.strip_prefix(&self.home)) {
            (Some(relative), _) if !relative.as_os_str().is_empty() => {
                relative.display().to_string()
            }
            (_, Ok(relative)) => Path::new("~").join(relative).display().to_string(),
            _ => path.display().to_string(),
        }
    }
}

#[cfg(test)]
impl Context {
    pub fn fake(variables: &[(&str, &str)]) -> Self {
        Self {
            home: "/nowhere/home".into(),
            project: "/nowhere/project".into(),
            store: "/nowhere/home/.mcps-manager".into(),
            platform: Platform::Linux,
            variables: variables
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
        }
    }
}
