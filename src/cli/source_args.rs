//! The flags of `add` and `install` that define a server by hand, or add to what a source gives.

use std::path::{Component, Path};

use anyhow::{Result, bail, ensure};
use clap::Args;
use indexmap::IndexMap;

use super::App;
use crate::agent::{self, Scope};
use crate::error::advise;
use crate::model::{Launch, Protocol, RemoteLaunch, ServerName, Transport, template};
use crate::ops::{Amendments, ArgsChange, Secrecy};
use crate::project::{Layers, View};
use crate::source::{self, Resolution, catalog};

#[derive(Args, Default)]
pub struct SourceArgs {
    /// Give a value that the server asks for; repeatable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    vars: Vec<(String, String)>,
    /// Set the manifest's `port` variable
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Store the server under this name
    #[arg(long)]
    pub name: Option<String>,
    /// Define a remote server by hand
    #[arg(long, conflicts_with_all = ["command", "env", "env_file"], help_heading = "The launch")]
    url: Option<String>,
    /// How to reach a remote server [default: sse if its URL ends in /sse, else http]
    #[arg(long, value_parser = ["stdio", "http", "streamable-http", "sse"], help_heading = "The launch")]
    transport: Option<String>,
    /// A header for a remote server; repeatable
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = header, help_heading = "The launch")]
    headers: Vec<(String, String)>,
    /// A variable for a local server; repeatable
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = assignment, help_heading = "The launch")]
    env: Vec<(String, String)>,
    /// A file of variables for a local server, read at each launch
    #[arg(long, value_name = "FILE", help_heading = "The launch")]
    env_file: Option<String>,
    #[command(flatten)]
    secrecy: SecrecyArgs,
    /// After a name, the command of a server defined by hand; after a source, more arguments for it
    #[arg(last = true, value_name = "COMMAND", help_heading = "The launch")]
    command: Vec<String>,
}

/// The flags that say what a value is, where mcpsmgr would guess wrong.
#[derive(Args, Default)]
pub struct SecrecyArgs {
    /// Keep the value of this variable, header or flag in the secrets file; repeatable
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    secret: Vec<String>,
    /// Leave this value in the files, although it looks like a secret; repeatable
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    plain: Vec<String>,
}

impl SecrecyArgs {
    /// Also tells the sources' inputs which of them are secrets. What a source declares secret stays so.
    pub fn settle(&self, resolutions: &mut [Resolution]) -> Result<Secrecy> {
        if let Some(name) = self.secret.iter().find(|name| self.plain.contains(name)) {
            bail!("`{name}` cannot be both secret and plain");
        }
        for input in resolutions
            .iter_mut()
            .flat_map(|resolution| &mut resolution.inputs)
        {
            ensure!(
                !(self.plain.contains(&input.name) && input.secret && input.is_secrecy_declared),
                "the source declares `{}` a secret, so it cannot be plain",
                input.name
            );
            input.secret |= self.secret.contains(&input.name);
        }
        Ok(Secrecy {
            secret: self.secret.clone(),
            plain: self.plain.clone(),
        })
    }
}

fn split_pair(text: &str, separator: char) -> Result<(String, String), String> {
    match text.split_once(separator) {
        Some((name, value)) if !name.trim().is_empty() => {
            Ok((name.trim().to_owned(), value.to_owned()))
        }
        _ => Err(format!("expected NAME{separator}VALUE")),
    }
}

/// Parses `NAME=VALUE`.
pub fn assignment(text: &str) -> Result<(String, String), String> {
    split_pair(text, '=')
}

/// Parses `NAME: VALUE` or `NAME=VALUE`.
pub fn header(text: &str) -> Result<(String, String), String> {
    let separator = text.chars().find(|c| matches!(c, '=' | ':')).unwrap_or(':');
    let (name, value) = split_pair(text, separator)?;
    Ok((name, value.trim().to_owned()))
}

/// What the flags ask of the servers that were named.
#[derive(Default)]
pub struct Refinements {
    /// Values for inputs and references.
    pub given: IndexMap<String, String>,
    pub amendments: Amendments,
}

impl SourceArgs {
    pub fn given(&self) -> IndexMap<String, String> {
        let mut given: IndexMap<String, String> = self.vars.iter().cloned().collect();
        if let Some(port) = self.port {
            given.insert("port".into(), port.to_string());
        }
        given
    }

    fn transport(&self) -> Option<Transport> {
        self.transport.as_deref().and_then(Transport::parse)
    }

    /// Whether the flags spell a whole launch. `positional` is then at most its name.
    pub fn is_by_hand(&self, layers: &Layers, positional: &[String]) -> Result<bool> {
        let Some(first_word) = self.command.first() else {
            return Ok(self.url.is_some());
        };
        if first_word.starts_with('-') {
            ensure!(
                !positional.is_empty(),
                "`{first_word}` is no command; put the program first after `--`"
            );
            return Ok(false);
        }
        Ok(match (positional, &self.name) {
            ([], _) => true,
            ([word], None) if word.parse::<ServerName>().is_ok() => {
                // A directory cannot be run, so after a known name it is that server's argument.
                let is_known = || {
                    catalog::text(word).is_some()
                        || matches!(layers.find(word, View::PROJECT), Ok(Some(_)))
                };
                let is_directory = layers.context.resolve(Path::new(first_word)).is_dir()
                    && layers.context.which(first_word).is_none();
                !(is_directory && is_known())
            }
            _ => false,
        })
    }

    /// The server that the flags spell. `positional` may give its name, as in `add docs -- npx docs-mcp`.
    pub fn by_hand(&self, app: &App, positional: &[String], scope: Scope) -> Result<Resolution> {
        let name = match (&self.name, positional) {
            (Some(name), []) | (None, [name]) => name.parse()?,
            (None, []) => {
                return Err(advise(
                    "a server defined by hand needs a name",
                    "Pass `--name NAME`",
                ));
            }
            _ => bail!("give either sources, or one name with `--url` or `-- COMMAND`"),
        };
        let protocol = self.transport().and_then(Transport::protocol);
        let words = from_project_root(app, &self.command);
        let (mut launch, settings) = match (&self.url, words.split_first()) {
            (Some(url), _) if self.transport() != Some(Transport::Stdio) => {
                let remote = RemoteLaunch::new(protocol.unwrap_or(Protocol::of_url(url)), url);
                (Launch::Remote(remote), &self.headers)
            }
            (None, Some((command, args))) if self.headers.is_empty() && protocol.is_none() => {
                (Launch::local(command, args), &self.env)
            }
            _ => bail!(
                "`--header` and a remote `--transport` go with `--url`, and `--transport stdio` with a command"
            ),
        };
        for (key, value) in settings {
            launch.settings_mut().insert(key.clone(), value.into());
        }
        if let (Launch::Local(local), Some(path)) = (&mut launch, &self.env_file) {
            local.env_file = Some(env_file_path(app, path, scope).into());
        }
        source::by_hand(name, launch)
    }

    /// What the flags ask of a server that was defined by hand, and so has its launch already.
    pub fn refine_by_hand(&self, resolutions: &mut [Resolution]) -> Result<Refinements> {
        Ok(Refinements {
            given: self.given(),
            amendments: Amendments {
                secrecy: self.secrecy.settle(resolutions)?,
                ..Amendments::default()
            },
        })
    }

    /// Applies `--name` to what the sources gave, and returns what the other flags ask. `known` is the
    /// number of servers that were named and did not have to be resolved.
    pub fn refine(
        &self,
        app: &App,
        resolutions: &mut [Resolution],
        known: usize,
        scope: Scope,
    ) -> Result<Refinements> {
        let mut refinements = Refinements {
            given: self.given(),
            amendments: Amendments {
                headers: self.headers.clone(),
                env_file: self
                    .env_file
                    .as_deref()
                    .map(|path| env_file_path(app, path, scope)),
                protocol: self.transport().and_then(Transport::protocol),
                secrecy: self.secrecy.settle(resolutions)?,
                ..Amendments::default()
            },
        };
        if !self.command.is_empty() {
            refinements.amendments.args =
                Some(ArgsChange::Add(from_project_root(app, &self.command)));
        }
        for (key, value) in &self.env {
            if answers_input(resolutions, key, value) {
                refinements
                    .given
                    .insert(key.clone(), template::plain(value));
            } else {
                refinements
                    .amendments
                    .env
                    .push((key.clone(), value.clone()));
            }
        }

        let servers: Vec<_> = resolutions
            .iter_mut()
            .flat_map(|resolution| &mut resolution.servers)
            .collect();
        ensure!(
            servers.len() + known == 1
                || (self.name.is_none() && refinements.amendments.is_empty()),
            "`--name`, `--env`, `--env-file`, `--header`, `--transport`, `--secret`, `--plain` and arguments need a source with exactly one server"
        );
        for server in servers {
            ensure!(
                self.transport() != Some(Transport::Stdio) || !server.launch().is_remote(),
                "`{}` is a remote server, and cannot be reached over stdio",
                server.name
            );
            if let Some(name) = &self.name {
                *server = server.clone().renamed(name.parse()?);
            }
        }
        Ok(refinements)
    }
}

/// Whether `--env KEY=VALUE` gives the value that a source asks for under that name. One that refers
/// to another variable takes the input's place, so the input is no longer required.
fn answers_input(resolutions: &mut [Resolution], key: &str, value: &str) -> bool {
    let mut inputs = resolutions
        .iter_mut()
        .flat_map(|resolution| &mut resolution.inputs);
    let Some(input) = inputs.find(|input| input.name == key && !input.ignores_environment) else {
        return false;
    };
    let is_plain = !template::has_references(value);
    input.required &= is_plain;
    is_plain
}

/// A relative path means another file to a server that starts elsewhere. So one that was typed below
/// the project's root is written from that root.
pub fn from_project_root(app: &App, words: &[String]) -> Vec<String> {
    let context = &app.context;
    let below_root = context
        .directory
        .strip_prefix(&context.project)
        .unwrap_or(Path::new(""));
    if below_root.as_os_str().is_empty() {
        return words.to_vec();
    }
    let mut rebased = Vec::new();
    for word in words {
        let value_start = if word.starts_with('-') {
            word.find('=').map_or(word.len(), |at| at + 1)
        } else {
            0
        };
        let (flag, value) = word.split_at(value_start);
        let path = Path::new(value);
        let starts_here = matches!(
            path.components().next(),
            Some(Component::CurDir | Component::ParentDir)
        );
        let is_file_here = path.is_relative()
            && path.extension().is_some()
            && context.directory.join(path).is_file();
        if starts_here || is_file_here {
            let from_root = format!("{flag}{}", below_workspace(below_root, path));
            app.ui
                .note(&format!("`{word}` is written as `{from_root}`"));
            rebased.push(from_root);
        } else {
            rebased.push(word.clone());
        }
    }
    rebased
}

/// The template for a file of variables that was typed in the working directory. One in the project is
/// written from its root, so that each checkout reads its own; for a machine-wide entry it is that very file.
pub fn env_file_path(app: &App, typed: &str, scope: Scope) -> String {
    let context = &app.context;
    if typed.is_empty() || typed.starts_with(['$', '~']) {
        return typed.to_owned();
    }
    let path = context.resolve(Path::new(typed));
    if !path.is_file() {
        app.ui.warn(&format!(
            "`{typed}` does not exist yet, and the server will not start without it"
        ));
    }
    match path.strip_prefix(&context.project) {
        Ok(within) if context.is_in_project() && scope != Scope::Global => {
            agent::shortest_path(&below_workspace(Path::new(""), within))
        }
        _ => template::escape(&path.to_string_lossy()),
    }
}

/// A template for `path`, which is relative to the directory `base` of the project.
fn below_workspace(base: &Path, path: &Path) -> String {
    let mut parts: Vec<String> = base
        .iter()
        .map(|part| template::escape(&part.to_string_lossy()))
        .collect();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if parts.last().is_some_and(|last| last != "..") => {
                _ = parts.pop()
            }
            other => parts.push(other.as_os_str().to_string_lossy().into_owned()),
        }
    }
    parts.insert(0, template::reference("workspaceFolder"));
    parts.join("/")
}
