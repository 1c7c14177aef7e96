//! Finding an agent's files.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::Agent;
use crate::context::{Context, Platform};
use crate::edit::{self, Document, Map};
use crate::model::template::is_identifier;
use crate::txn::files;

/// Which of an agent's files is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// The file in the project, which a team may commit.
    Project,
    /// The agent's personal layer: for this project alone, and kept outside it.
    Local,
    /// The machine-wide file.
    Global,
}

impl Scope {
    /// What a command needs after it to be about this scope.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Project => "",
            Self::Local => " --local",
            Self::Global => " --global",
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Project => "project",
            Self::Local => "personal",
            Self::Global => "machine-wide",
        }
    }
}

/// An agent in one of its scopes.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub agent: &'a Agent,
    pub scope: Scope,
}

/// A map of servers in a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub path: PathBuf,
    pub section: Vec<String>,
    /// The agent does not load entries from here.
    pub obsolete: bool,
}

impl PartialEq for Target<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.scope == other.scope && self.agent.id == other.agent.id
    }
}

impl Agent {
    pub fn has(&self, scope: Scope) -> bool {
        let paths = match scope {
            Scope::Project => &self.files.project,
            Scope::Local => &self.files.local_servers,
            Scope::Global => &self.files.global,
        };
        !paths.is_empty()
    }

    pub fn target(&self, scope: Scope) -> Target<'_> {
        Target { agent: self, scope }
    }

    /// The project's file where the agent has one, and else its machine-wide file.
    pub fn usual_target(&self) -> Target<'_> {
        if self.has(Scope::Project) {
            self.target(Scope::Project)
        } else {
            self.target(Scope::Global)
        }
    }

    /// Whether the project has one of the agent's files or folders.
    pub fn used_in_project(&self, context: &Context) -> bool {
        let own_files = self
            .files
            .project
            .iter()
            .filter(|path| !self.files.borrowed.contains(path));
        context.is_in_project()
            && own_files
                .chain(&self.files.markers)
                .any(|path| context.project.join(path).exists())
    }

    /// Whether the agent has left its folder or its machine-wide file on this machine.
    pub fn installed(&self, context: &Context) -> bool {
        let places = self.target(Scope::Global).places(context);
        self.home(context).is_some_and(|dir| dir.exists())
            || places.iter().any(|place| place.path.exists())
    }

    /// Like [`Self::installed`], but a machine-wide file that `--local` may have made proves nothing.
    pub fn has_run(&self, context: &Context) -> bool {
        if self.has(Scope::Local) {
            return self.home(context).is_some_and(|dir| dir.exists());
        }
        self.installed(context)
    }

    /// Returns `None` when we do not know where the agent notes that it trusts a project.
    pub fn trusts_project(&self, context: &Context) -> Option<bool> {
        let trusted = self.checks.trusted.as_ref()?;
        let Some(notes) = self.read_beside_global(context, trusted.file.as_deref()) else {
            return Some(false);
        };
        let mut dirs = context.project.ancestors().chain([&*context.main_checkout]);
        Some(dirs.any(|dir| {
            let noted: Option<&Value> = edit::get(notes.data(), &key_for_dir(&trusted.key, dir));
            noted.is_some_and(|value| trusted.values.contains(value))
        }))
    }

    /// Reads the machine-wide file, or the file called `name` beside it.
    pub fn read_beside_global(&self, context: &Context, name: Option<&str>) -> Option<Document> {
        let mut path = self.target(Scope::Global).file(context)?;
        if let Some(name) = name {
            path.set_file_name(name);
        }
        Document::parse(files::read_text(&path).ok()??, self.format).ok()
    }

    /// Each directory for which the agent's personal layer has servers, with their entries.
    pub fn personal_layers(&self, context: &Context) -> Vec<(PathBuf, Map)> {
        let path = &self.files.local_servers;
        let Some(at) = path.iter().position(|key| key == "{dir}") else {
            return Vec::new();
        };
        let read = || {
            let text = files::read_text(&self.target(Scope::Global).file(context)?).ok()??;
            let document =
                Document::parse_focused(text, self.format, Some(path[..1].to_vec())).ok()?;
            let mut layers = Vec::new();
            for (dir, settings) in edit::get(document.data(), &path[..at])?.as_object()? {
                let entries = settings
                    .as_object()
                    .and_then(|settings| edit::get(settings, &path[at + 1..])?.as_object());
                layers.extend(
                    entries
                        .filter(|entries| !entries.is_empty())
                        .map(|entries| (dir.into(), entries.clone())),
                );
            }
            Some(layers)
        };
        read().unwrap_or_default()
    }

    /// The list through which the user switches off, for this project alone, a server of `scope`.
    pub fn off_list(&self, scope: Scope, context: &Context) -> Option<Place> {
        let (path, section) = match scope {
            Scope::Project => {
                let list = self.files.project_off.as_ref()?;
                (context.project.join(&list.file), list.key.clone())
            }
            Scope::Global if !self.files.local_off.is_empty() => (
                self.target(Scope::Global).file(context)?,
                key_for_dir(&self.files.local_off, &context.main_checkout),
            ),
            Scope::Global | Scope::Local => return None,
        };
        Some(Place {
            path,
            section,
            obsolete: false,
        })
    }

    fn home(&self, context: &Context) -> Option<PathBuf> {
        self.files
            .home
            .iter()
            .find_map(|pattern| expand(pattern, context, None))
    }
}

/// A key path from a descriptor, with `dir` in place of `{dir}`.
fn key_for_dir(key: &[String], dir: &Path) -> Vec<String> {
    let dir = dir.to_string_lossy();
    key.iter().map(|part| part.replace("{dir}", &dir)).collect()
}

impl Target<'_> {
    /// What the output calls the target.
    pub fn label(&self) -> String {
        let name = &self.agent.name;
        match self.scope {
            Scope::Local => format!("{name} (local)"),
            Scope::Global if self.agent.has(Scope::Project) => format!("{name} (global)"),
            Scope::Global | Scope::Project => name.clone(),
        }
    }

    /// The files that exist or, when none does, the one to create. New entries go to the first.
    fn files(&self, context: &Context) -> Vec<PathBuf> {
        let mut candidates = Vec::new();
        match self.scope {
            Scope::Project => candidates.extend(
                self.agent
                    .files
                    .project
                    .iter()
                    .map(|path| context.project.join(path)),
            ),
            Scope::Local | Scope::Global => {
                let home = self.agent.home(context);
                for pattern in &self.agent.files.global {
                    let Some(path) = expand(pattern, context, home.as_ref()) else {
                        continue;
                    };
                    // A variable moves the file, whether or not one exists at the usual place.
                    if pattern.starts_with('$') {
                        return vec![path];
                    }
                    candidates.push(path);
                }
            }
        }
        if candidates.len() > 1 && candidates.iter().any(|path| path.exists()) {
            candidates.retain(|path| path.exists());
        } else {
            candidates.truncate(1);
        }
        candidates
    }

    pub fn file(&self, context: &Context) -> Option<PathBuf> {
        self.files(context).into_iter().next()
    }

    /// Whether the file at `path` is first of all another agent's.
    pub fn borrows(&self, path: &Path) -> bool {
        self.scope == Scope::Project
            && self
                .agent
                .files
                .borrowed
                .iter()
                .any(|borrowed| path.ends_with(borrowed))
    }

    /// Everywhere an entry may stand. New entries go to the first.
    pub fn places(&self, context: &Context) -> Vec<Place> {
        let agent = self.agent;
        let mut places = Vec::new();
        for path in self.files(context) {
            if self.scope == Scope::Local {
                let section = key_for_dir(&agent.files.local_servers, &context.main_checkout);
                return vec![Place {
                    path,
                    section,
                    obsolete: false,
                }];
            }
            let loaded = std::iter::once(&agent.servers).chain(&agent.also_servers);
            for section in loaded.chain(&agent.obsolete_servers) {
                places.push(Place {
                    path: path.clone(),
                    section: section.clone(),
                    obsolete: agent.obsolete_servers.contains(section),
                });
            }
        }
        if self.scope == Scope::Global {
            for pattern in &agent.files.obsolete {
                let Some(path) = expand(pattern, context, None) else {
                    continue;
                };
                let current = places
                    .first()
                    .and_then(|place| place.path.canonicalize().ok());
                if path.canonicalize().is_ok_and(|real| Some(real) != current) {
                    places.push(Place {
                        path,
                        section: agent.servers.clone(),
                        obsolete: true,
                    });
                }
            }
        }
        places
    }
}

/// `None` when the pattern is for another platform or uses a variable that is not set.
fn expand(pattern: &str, context: &Context, home: Option<&PathBuf>) -> Option<PathBuf> {
    let pattern = match pattern.split_once(':') {
        Some((platform @ ("linux" | "macos" | "windows"), rest)) => {
            Some(rest).filter(|_| platform == context.platform.name())?
        }
        _ => pattern,
    };
    let mut path = PathBuf::new();
    for part in pattern.split('/') {
        path.push(
            match (
                part,
                part.split_once('$').filter(|(_, name)| is_identifier(name)),
            ) {
                ("", _) => "/".into(),
                ("~", _) => context.home.clone(),
                ("{home}", _) => home?.clone(),
                ("{app}", _) => application_data(context),
                // A profile called `default` is no profile.
                (_, Some((lead, name))) => {
                    let value = context
                        .var(name)
                        .filter(|value| lead.is_empty() || *value != "default")?;
                    context.expand_home(format!("{lead}{value}").as_ref())
                }
                _ => part.into(),
            },
        );
    }
    Some(context.directory.join(path))
}

fn application_data(context: &Context) -> PathBuf {
    let (variable, default) = match context.platform {
        Platform::Linux => (context.var("XDG_CONFIG_HOME"), ".config"),
        Platform::Macos => (None, "Library/Application Support"),
        Platform::Windows => (context.var("APPDATA"), "AppData/Roaming"),
    };
    variable.map_or_else(|| context.home.join(default), PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::Agents;

    #[test]
    fn variables_move_the_machine_wide_files() {
        let agents = Agents::built_in();
        for (id, variable, value, expected) in [
            ("claude-code", "CLAUDE_CONFIG_DIR", "/c", "/c/.claude.json"),
            ("codex", "CODEX_HOME", "/c", "/c/config.toml"),
            (
                "codex",
                "CODEX_HOME",
                "",
                "/nowhere/home/.codex/config.toml",
            ),
            (
                "gemini-cli",
                "GEMINI_CLI_HOME",
                "/g",
                "/g/.gemini/settings.json",
            ),
            (
                "opencode",
                "XDG_CONFIG_HOME",
                "/x",
                "/x/opencode/opencode.json",
            ),
            (
                "openclaw",
                "OPENCLAW_CONFIG_PATH",
                "~/o.json",
                "/nowhere/home/o.json",
            ),
            (
                "openclaw",
                "OPENCLAW_PROFILE",
                "work",
                "/nowhere/home/.openclaw-work/openclaw.json",
            ),
            (
                "hermes-agent",
                "LOCALAPPDATA",
                "/l",
                "/nowhere/home/.hermes/config.yaml",
            ),
            ("kimi-code", "KIMI_CODE_HOME", "/k", "/k/mcp.json"),
        ] {
            let file = agents
                .get(id)
                .unwrap()
                .target(Scope::Global)
                .file(&Context::fake(&[(variable, value)]));
            assert_eq!(file.unwrap(), PathBuf::from(expected));
        }
    }
}
