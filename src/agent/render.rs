//! From a definition to an agent's entry: the launch itself where that is safe and works, else the launcher.

use std::cell::OnceCell;

use anyhow::Result;
use indexmap::IndexMap;

use super::encode::{self, BUILTINS};
use super::{Inherits, Scope, Target};
use crate::context::Context;
use crate::edit::Map;
use crate::server::{Config, Definition, credentials, identity, template};
use crate::store::Secrets;

const PROGRAM: &str = "mcpsmgr";

/// How an agent starts this program.
pub struct Launcher<'a> {
    context: &'a Context,
    /// An absolute path, and whether a bare name finds the same program.
    program: OnceCell<(String, bool)>,
}

impl<'a> Launcher<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            program: OnceCell::new(),
        }
    }

    /// A project's file is shared with teammates, so it gets the bare name when that works here.
    pub fn command(&self, scope: Scope, args: &[&str]) -> Config {
        let (absolute, on_path) = self.program.get_or_init(|| {
            let current = std::env::current_exe().unwrap_or_else(|_| PROGRAM.into());
            // The `mcpsmgr` on PATH may be the original, which has no launcher. If it is a link to us, it
            // is also the path that outlives an upgrade.
            let found = self
                .context
                .which(PROGRAM)
                .filter(|path| path.canonicalize().ok() == current.canonicalize().ok());
            // `npm install -g` puts a script on PATH that starts us.
            let is_npm_script = |path: std::path::PathBuf| {
                cfg!(unix)
                    && !path.ends_with(".bin/mcpsmgr")
                    && path
                        .canonicalize()
                        .is_ok_and(|script| script.ends_with("node_modules/mcpsmgr/launcher.js"))
            };
            let on_path = found.is_some() || self.context.which(PROGRAM).is_some_and(is_npm_script);
            (found.unwrap_or(current).display().to_string(), on_path)
        });
        let command = if *on_path && scope == Scope::Project {
            PROGRAM
        } else {
            absolute
        };
        let mut args: Vec<String> = args.iter().map(|arg| template::escape(arg)).collect();
        if self.context.store != self.context.default_store() {
            args.extend([
                "--home".into(),
                template::escape(&self.context.store.display().to_string()),
            ]);
        }
        Config::stdio(template::escape(command), args)
    }
}

/// The stored server that an entry starts through the launcher.
pub fn launched_server(config: &Config) -> Option<&str> {
    let mut args = config.args.iter().skip_while(|arg| *arg != "run").skip(1);
    args.next()
        .filter(|_| identity::program(&config.command) == PROGRAM)
        .map(String::as_str)
}

/// Whether an entry starts `mcpsmgr serve`, directly or through a package runner.
pub fn is_gateway(config: &Config) -> bool {
    let package = identity::package(config).map(identity::without_version);
    (identity::program(&config.command) == PROGRAM || package == Some(PROGRAM))
        && config.args.iter().any(|arg| arg == "serve")
        && launched_server(config).is_none()
}

pub struct Rendering<'a> {
    pub context: &'a Context,
    pub launcher: &'a Launcher<'a>,
    pub secrets: &'a Secrets,
    pub inline_secrets: bool,
    /// An earlier deploy saw a value that the agent would mangle.
    pub guarded: bool,
}

pub struct Rendered {
    pub is_launcher: bool,
    pub entry: Map,
    /// The variables that the agent has to find in its environment.
    pub needs: Vec<String>,
    /// Settings that the agent has no key for.
    pub unsupported: Vec<&'static str>,
    /// Variables that cannot reach the server from the agent's environment.
    pub unreachable: Vec<String>,
    /// Exported values that the agent would corrupt on their way to the launcher, which needs its own copy.
    pub copies: Vec<(String, String)>,
    pub guarded: bool,
}

impl Rendering<'_> {
    pub fn render(&self, definition: &Definition, target: Target) -> Result<Rendered> {
        let (agent, context) = (target.agent, self.context);
        let stored = |name: &str| self.secrets.get(&definition.name, name);
        let mut config = definition.variants.for_agent(&agent.id)?.effective();
        if definition.disabled {
            config.enabled = Some(false);
        }

        // The original documents that such a token stays in the environment for agents with a key for it.
        let has_bearer_key = agent
            .remote(config.transport)
            .is_some_and(|shape| shape.bearer_variable.is_some());
        let bearer = config
            .bearer_token_env_var
            .as_deref()
            .filter(|_| has_bearer_key);
        let mut direct = config.clone();
        if let Some(variable) = bearer {
            direct
                .headers
                .retain(|name, _| !name.eq_ignore_ascii_case("authorization"));
            direct.headers.insert(
                "Authorization".into(),
                format!("Bearer {}", template::reference(variable)),
            );
        }
        if self.inline_secrets {
            direct = direct.fill(|name, _| {
                stored(name)
                    .or(context.var(name))
                    .filter(|value| !value.is_empty() && Some(name) != bearer)
                    .map(str::to_owned)
            });
        }

        let references = direct.references();
        let is_private = references
            .keys()
            .any(|name| stored(name).is_some() && Some(*name) != bearer)
            || (!self.inline_secrets && credentials::has_literal(&direct));
        let mangles = |value: &str| agent.mangles(value);
        let guarded = references
            .keys()
            .any(|name| context.var(name).map_or(self.guarded, mangles));
        let is_variable = |name: &&str| !BUILTINS.contains(name);
        let required = |(name, required): (&str, bool)| {
            (required && is_variable(&name)).then(|| name.to_owned())
        };

        let (mut unreachable, mut copies) = (Vec::new(), Vec::new());
        // The launcher curates where the agent cannot. It renames too, and then the agent's lists would not match.
        let is_tool_list = |setting: &&str| setting.ends_with("Tools");
        let mut unsupported = encode::options(agent, &definition.name, &config, &mut Map::new())?;
        let is_curated = !definition.tools.is_empty() || unsupported.iter().any(is_tool_list);
        if is_curated {
            (config.include_tools, config.exclude_tools) = (None, None);
            unsupported.retain(|setting| !is_tool_list(setting));
        }
        let encoded = encode::launch(target, &direct, context.platform)
            .filter(|_| !is_curated)
            .filter(|_| {
                !is_private && !guarded && !definition.is_plugin() && direct.oauth.is_empty()
            });
        let is_launcher = encoded.is_none();
        let (mut entry, needs) = match encoded {
            Some(entry) => (entry, references.into_iter().filter_map(required).collect()),
            None => {
                let mut references = config.references();
                references.retain(|name, _| stored(name).is_none() && is_variable(name));
                if agent.variables.inherits != Inherits::All {
                    references.retain(|name, _| {
                        let key = Secrets::key_for_agent(name, &agent.id);
                        let copy = context
                            .var(name)
                            .or(stored(&key))
                            .filter(|value| mangles(value));
                        copies.extend(copy.map(|value| (key.clone(), value.to_owned())));
                        copy.is_none()
                    });
                }
                let mut args = vec!["run", &definition.name];
                if definition.variants.override_for(&agent.id).is_some() || !copies.is_empty() {
                    args.extend(["--agent", &agent.id]);
                }
                let mut launcher = self.launcher.command(target.scope, &args);
                unreachable = forward(target, &mut launcher, references.keys().copied());
                (
                    self.encode_own(target, &launcher)?,
                    references.into_iter().filter_map(required).collect(),
                )
            }
        };
        encode::options(agent, &definition.name, &config, &mut entry)?;
        Ok(Rendered {
            entry,
            is_launcher,
            needs,
            unsupported,
            unreachable,
            copies,
            guarded,
        })
    }
}

impl Rendering<'_> {
    /// The entry that starts `mcpsmgr serve` for `servers`, limited to `only` unless that is empty.
    pub fn render_gateway(
        &self,
        only: &[String],
        servers: &[Definition],
        target: Target,
    ) -> Result<Rendered> {
        let (agent, mut names) = (target.agent, IndexMap::<String, bool>::new());
        for server in servers
            .iter()
            .filter(|server| server.is_for(&agent.id) && !server.disabled)
        {
            for (name, required) in server
                .variants
                .for_agent(&agent.id)?
                .effective()
                .references()
            {
                if self.secrets.get(&server.name, name).is_none() && !BUILTINS.contains(&name) {
                    *names.entry(name.to_owned()).or_default() |= required;
                }
            }
        }
        let differs = servers.iter().any(|server| {
            !server.is_for(&agent.id) || server.variants.override_for(&agent.id).is_some()
        });
        let limit = format!("--only={}", only.join(","));
        let mut args = vec!["serve"];
        args.extend((!only.is_empty()).then_some(limit.as_str()));
        args.extend(
            differs
                .then_some(["--agent", &agent.id])
                .into_iter()
                .flatten(),
        );
        let mut config = self.launcher.command(target.scope, &args);
        let mut unreachable = forward(target, &mut config, names.keys().map(String::as_str));
        unreachable.extend(
            config
                .env
                .keys()
                .filter(|name| {
                    self.context
                        .var(name)
                        .is_some_and(|value| agent.mangles(value))
                })
                .cloned(),
        );
        let needs = names
            .into_iter()
            .filter_map(|(name, required)| required.then_some(name))
            .collect();
        let mut entry = self.encode_own(target, &config)?;
        let unsupported = encode::options(agent, PROGRAM, &config, &mut entry)?;
        Ok(Rendered {
            entry,
            is_launcher: true,
            needs,
            unsupported,
            unreachable,
            copies: Vec::new(),
            guarded: false,
        })
    }

    fn encode_own(&self, target: Target, config: &Config) -> Result<Map> {
        let entry = encode::launch(target, config, self.context.platform);
        entry.ok_or_else(|| {
            anyhow::anyhow!(
                "{} would misread the path of mcpsmgr or of its store",
                target.agent.name
            )
        })
    }
}

/// Has the agent hand `names` on to the launcher, and returns those that it cannot.
fn forward<'a>(
    target: Target,
    launcher: &mut Config,
    names: impl Iterator<Item = &'a str>,
) -> Vec<String> {
    let (agent, mut unreachable) = (target.agent, Vec::new());
    for name in names {
        let reference = template::reference(name);
        let can_forward =
            agent.variables.forward.is_some() || encode::spell(agent, &reference).is_some();
        match agent.variables.inherits {
            Inherits::All => {}
            _ if can_forward => drop(launcher.env.insert(name.to_owned(), reference)),
            Inherits::Unknown => {}
            Inherits::None | Inherits::Public => unreachable.push(name.to_owned()),
        }
    }
    unreachable
}
