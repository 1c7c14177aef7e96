//! Finding an agent's files.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Agent;
use crate::context::{Context, Platform};
use crate::edit::{self, Document, Map};
use crate::server::template::is_identifier;
use crate::store::files;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Project,
    Global,
}

impl Scope {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Project => "project",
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
        self.agent.id == other.agent.id && self.scope == other.scope
    }
}

impl Agent {
    pub fn has(&self, scope: Scope) -> bool {
        !if scope == Scope::Project {
            &self.files.project
        } else {
            &self.files.global
        }
        .is_empty()
    }

    /// The project's file where the agent has one, unless `global`.
    pub fn target(&self, global: bool) -> Target<'_> {
        Target {
            agent: self,
            scope: if global || !self.has(Scope::Project) {
                Scope::Global
            } else {
                Scope::Project
            },
        }
    }

    pub fn used_in_project(&self, context: &Context) -> bool {
        let target = Target {
            agent: self,
            scope: Scope::Project,
        };
        // In the home directory, `.codex/` is the machine-wide folder and not a sign of a project.
        self.files
            .project
            .iter()
            .filter(|path| !self.files.borrowed.contains(path))
            .chain(&self.files.markers)
            .any(|path| context.project.join(path).exists())
            && target.file(context) != self.target(true).file(context)
    }

    pub fn installed(&self, context: &Context) -> bool {
        self.home(context).is_some_and(|dir| dir.exists())
            || self
                .target(true)
                .places(context)
                .iter()
                .any(|place| place.path.exists())
    }

    /// The value at a key path with `{dir}` in it, in the machine-wide file or in `beside` next to that.
    fn noted(
        &self,
        context: &Context,
        beside: Option<&str>,
        key: &[String],
        dirs: &[&std::path::Path],
    ) -> Vec<serde_json::Value> {
        let read = || {
            let file = self
                .target(true)
                .file(context)
                .filter(|_| !key.is_empty())?;
            let text =
                files::read_text(&beside.map_or(file.clone(), |name| file.with_file_name(name)))
                    .ok()??;
            Document::parse(text, self.format).ok()
        };
        let Some(document) = read() else {
            return Vec::new();
        };
        let at = |dir: &&std::path::Path| {
            edit::get(
                document.data(),
                &key.iter()
                    .map(|part| part.replace("{dir}", &dir.to_string_lossy()))
                    .collect::<Vec<_>>(),
            )
            .cloned()
        };
        dirs.iter().filter_map(at).collect()
    }

    /// The entries that the machine-wide file keeps for this project alone.
    pub fn local_servers(&self, context: &Context) -> Vec<(String, Map)> {
        let maps = self.noted(
            context,
            None,
            &self.files.local_servers,
            &[&context.project],
        );
        maps.iter()
            .filter_map(|map| map.as_object())
            .flatten()
            .filter_map(|(name, entry)| Some((name.clone(), entry.as_object()?.clone())))
            .collect()
    }

    /// `None` when we do not know where the agent notes that.
    pub fn trusts_project(&self, context: &Context) -> Option<bool> {
        let trusted = self.checks.trusted.as_ref()?;
        let noted = self.noted(
            context,
            trusted.file.as_deref(),
            &trusted.key,
            &context.project.ancestors().collect::<Vec<_>>(),
        );
        Some(noted.iter().any(|value| trusted.values.contains(value)))
    }

    fn home(&self, context: &Context) -> Option<PathBuf> {
        self.files
            .home
            .iter()
            .find_map(|pattern| expand(pattern, context, None))
    }
}

impl Target<'_> {
    pub fn label(&self) -> String {
        let both = self.scope == Scope::Global && self.agent.has(Scope::Project);
        format!("{}{}", self.agent.name, if both { " (global)" } else { "" })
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
            Scope::Global => {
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

    pub fn borrows(&self, path: &std::path::Path) -> bool {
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
        let place = |path: &PathBuf, section: &Vec<String>, obsolete| Place {
            path: path.clone(),
            section: section.clone(),
            obsolete,
        };
        let mut places = Vec::new();
        for path in self.files(context) {
            places.extend(
                std::iter::once(&agent.servers)
                    .chain(&agent.also_servers)
                    .map(|section| place(&path, section, false)),
            );
            places.extend(
                agent
                    .obsolete_servers
                    .iter()
                    .map(|section| place(&path, section, true)),
            );
        }
        if self.scope == Scope::Global {
            let former = agent
                .files
                .obsolete
                .iter()
                .filter_map(|pattern| expand(pattern, context, None));
            let current = places
                .first()
                .and_then(|place| place.path.canonicalize().ok());
            let is_separate =
                |path: &PathBuf| path.canonicalize().is_ok_and(|real| Some(real) != current);
            places.extend(
                former
                    .filter(is_separate)
                    .map(|path| place(&path, &agent.servers, true)),
            );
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
    Some(context.project.join(path))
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
                .target(true)
                .file(&Context::fake(&[(variable, value)]));
            assert_eq!(file.unwrap(), PathBuf::from(expected));
        }
    }
}
