//! From a definition to an agent's entry: the launch itself where that is safe and works, and
//! otherwise the launcher.

use anyhow::{Context as _, Result};
use indexmap::IndexMap;

use super::decode::{is_connection_key, oauth_key, translate_oauth};
use super::references::{self, Position, Speller};
use super::{GATEWAY_ENTRY, Inherits, Target, encode, launch_meaning};
use crate::context::Context;
use crate::edit::Map;
use crate::model::GatewayMode;
use crate::model::template::BUILTINS;
use crate::model::{
    Config, Definition, Launch, LocalLaunch, Options, OwnReferences, Template, credentials,
};
use crate::packages::{PackageLaunch, Pin};
use crate::store::Secret;

/// How an entry gets its server's secrets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Style {
    /// From the launcher, when any is stored.
    #[default]
    Hidden,
    /// They are written into the entry.
    Inline,
    /// From the environment, so that the entry needs no mcpsmgr.
    Portable,
}

/// All that decides a server's entry, apart from the agent.
#[derive(Clone)]
pub struct Recipe<'a> {
    pub definition: &'a Definition,
    /// The keys of its stored secrets, each with its value where that is known.
    pub secrets: IndexMap<&'a str, Option<&'a str>>,
    pub style: Style,
    pub is_on: bool,
    /// Only the launcher can do right by it, as when the project has a sign-in of its own.
    pub wants_launcher: bool,
    /// A locked server has one.
    pub pin: Option<&'a Pin>,
}

/// An entry, and what the user should know of it.
#[derive(Clone, Debug, Default)]
pub struct Rendered {
    pub entry: Map,
    /// Why the entry starts mcpsmgr, if it does. It completes "it needs mcpsmgr because".
    pub launcher_reason: Option<&'static str>,
    /// The launch of a hand-written entry that would do as well as this one, as [`launch_meaning`] gives
    /// it. There is one where this entry differs from the definition only for the agent's sake.
    pub equivalent: Option<Launch>,
    /// The keys that are the agent's own.
    pub native_keys: Vec<String>,
    /// Those of the agent's own keys that only a direct entry can have, and that this one lacks.
    pub dropped_keys: Map,
    /// The questions to the user that the agent's file has to declare.
    pub prompts: Vec<Map>,
    /// The variables that the agent has to find in its environment.
    pub needs: Vec<String>,
    /// Settings that the agent has no key for.
    pub unsupported: Vec<&'static str>,
    /// Variables that cannot reach the server from the agent's environment.
    pub unreachable: Vec<String>,
    /// Exported values that the agent would corrupt on their way to the launcher, by the key under
    /// which the launcher looks for a copy.
    pub copies: Vec<(String, String)>,
    /// The entry tells mcpsmgr which agent is asking.
    pub names_agent: bool,
    /// The agent would corrupt an exported value in a direct entry.
    pub guarded: bool,
}

/// How long an agent is told to wait for the gateway, which on a first start waits for every server.
const GATEWAY_STARTUP_MS: u64 = 120_000;
/// Tells the gateway of that, with time to spare.
const GATEWAY_WAIT: &str = "--wait=100";

/// Renders entries for one target.
pub struct Renderer<'a> {
    pub context: &'a Context,
    pub target: Target<'a>,
    /// Makes the launch that starts this program with the given arguments.
    pub own_command: &'a dyn Fn(&[&str]) -> LocalLaunch,
    /// Whether exported values have a say. They have none in an entry that a team shares.
    pub reads_environment: bool,
    /// An earlier deploy saw a value that the agent would corrupt. That still counts when the
    /// variable is not exported now.
    pub was_guarded: bool,
}

impl Renderer<'_> {
    pub fn render(&self, recipe: &Recipe) -> Result<Rendered> {
        let agent = self.target.agent;
        let name = &recipe.definition.name;
        let mut config = recipe.definition.variants.for_agent(&agent.id)?;
        config.launch = config.launch.effective();
        if recipe.style == Style::Portable
            && let Some(exact) = recipe.pin.and_then(|pin| pin.exact_launch(&config.launch))
        {
            config.launch = exact;
        }
        config.options.enabled = (!recipe.is_on).then_some(false);
        config.options.own_references =
            references::answered_by(agent, &config.options.own_references);
        let own = &config.options.own_references;
        // What the agent answers itself stays with it, whatever is stored for the other agents.
        let mut recipe = recipe.clone();
        recipe.secrets.retain(|key, _| !own.contains_key(*key));

        let direct = self.direct_launch(&recipe, &config);
        let is_curated = !recipe.definition.tools.is_empty()
            || !encode::can_filter_tools(agent, &config.options);
        let guarded = self.would_corrupt(&direct, own);
        let need = if is_curated {
            Some("the agent cannot hide or rename its tools")
        } else if guarded && self.reads_environment && recipe.style != Style::Portable {
            Some("the agent would corrupt an exported value")
        } else {
            self.need_of_launcher(&recipe, &direct, &config)
        };
        let mut rendered = match need.map_or_else(|| self.direct_entry(&direct, &config), Err) {
            Ok(rendered) => rendered,
            Err(reason) => self.through_launcher(&recipe, &config, reason)?,
        };
        if need.is_none() && (rendered.launcher_reason.is_some() || recipe.style == Style::Inline) {
            rendered.equivalent = Some(self.written_by_hand(&recipe, &config));
        }

        let mut options = config.options;
        if is_curated {
            // The launcher renames tools too, and then the agent's own lists would not match.
            options.include_tools = None;
            options.exclude_tools = None;
        }
        if rendered.launcher_reason.is_some() && config.launch.is_remote() {
            rendered.dropped_keys = self.take_connection_keys(&mut options.native);
        }
        rendered.native_keys = options.native.keys().cloned().collect();
        rendered.unsupported = encode::options(agent, name, &options, &mut rendered.entry)?;
        rendered.guarded = guarded;
        Ok(rendered)
    }

    /// Fails with the reason why the agent cannot have a direct entry.
    fn direct_entry(&self, direct: &Launch, config: &Config) -> Result<Rendered, &'static str> {
        let own = &config.options.own_references;
        if !self.signs_in_itself(config) {
            return Err("it has OAuth settings");
        }
        let entry = encode::launch(self.target, direct, own, self.context.platform).ok_or(
            "the agent cannot express its transport, its directory, its file of variables or a reference in it",
        )?;
        let mut references = direct.references();
        references.retain(|name, _| !own.contains_key(*name));
        Ok(Rendered {
            entry,
            needs: required_variables(&references),
            prompts: prompts_of(own),
            ..Rendered::default()
        })
    }

    /// Whether the server has no OAuth settings, or the agent has the same ones among its own keys.
    fn signs_in_itself(&self, config: &Config) -> bool {
        let Launch::Remote(remote) = config.with_own_text(&config.launch) else {
            return true;
        };
        let native = &config.options.native;
        let settings = oauth_key(native).and_then(|key| native[key].as_object());
        remote.oauth.is_empty()
            || settings.is_some_and(|settings| {
                translate_oauth(settings, Some(self.target.agent)) == remote.oauth
            })
    }

    /// The launch as a person would write it for the agent: with stored values, and no exported ones.
    fn written_by_hand(&self, recipe: &Recipe, config: &Config) -> Launch {
        let mut launch = config.launch.clone();
        if recipe.style == Style::Inline {
            launch = launch.fill(|name, _| {
                recipe
                    .secrets
                    .get(name)
                    .copied()
                    .flatten()
                    .map(str::to_owned)
            });
        }
        launch_meaning(self.target.agent, &config.with_own_text(&launch))
    }

    /// Takes the keys out of a remote server's `native` that would be wrong beside a command.
    fn take_connection_keys(&self, native: &mut Map) -> Map {
        let agent = self.target.agent;
        let (taken, kept) = std::mem::take(native)
            .into_iter()
            .partition(|(key, _)| is_connection_key(key, Some(agent)));
        *native = kept;
        taken
    }

    /// The variable that the agent itself reads the bearer token from, if it has a key for that.
    fn native_bearer<'l>(&self, launch: &'l Launch) -> Option<&'l str> {
        let remote = launch.as_remote()?;
        let shape = self.target.agent.remote(remote.protocol.transport())?;
        shape.bearer_variable.as_ref()?;
        remote.bearer_variable.as_deref()
    }

    /// The launch as a direct entry would hold it.
    fn direct_launch(&self, recipe: &Recipe, config: &Config) -> Launch {
        let launch = &config.launch;
        let mut direct = launch.clone();
        if let (Launch::Remote(remote), Some(variable)) = (&mut direct, self.native_bearer(launch))
        {
            remote.send_as_bearer(variable);
        }
        match recipe.style {
            Style::Hidden => direct,
            Style::Portable => {
                let name = &recipe.definition.name;
                credentials::extract(&config.with_launch(direct), name, &mut IndexMap::new()).launch
            }
            Style::Inline => direct.fill(|name, _| {
                let value = match recipe.secrets.get(name) {
                    Some(stored) => *stored,
                    None if Some(name) == self.native_bearer(launch)
                        || config.options.own_references.contains_key(name) =>
                    {
                        None
                    }
                    None => self.context.var(name),
                };
                value.map(str::to_owned)
            }),
        }
    }

    fn would_corrupt(&self, direct: &Launch, own: &OwnReferences) -> bool {
        direct
            .references()
            .keys()
            .filter(|name| !own.contains_key(**name))
            .any(|name| match self.context.var(name) {
                Some(value) => self.target.agent.mangles(value),
                None => self.was_guarded,
            })
    }

    /// What rules a direct entry out, whichever agent it is for.
    fn need_of_launcher(
        &self,
        recipe: &Recipe,
        direct: &Launch,
        config: &Config,
    ) -> Option<&'static str> {
        if recipe.definition.is_plugin() {
            return Some("it is a plugin");
        }
        if recipe.style == Style::Portable {
            return None;
        }
        if let Some(pin) = recipe.pin.filter(|pin| !pin.trees.is_empty())
            && (PackageLaunch::of(&config.launch).is_some() || pin.is_stale_for(recipe.definition))
        {
            return Some("it is locked");
        }
        let plain = &config.options.plain;
        let uses_stored_secret = direct
            .references()
            .keys()
            .any(|name| recipe.secrets.contains_key(name));
        let is_hidden = recipe.style == Style::Hidden;
        let is_private = uses_stored_secret
            || (is_hidden
                && (recipe.wants_launcher || credentials::has_literal_beyond(direct, plain)));
        is_private.then_some("it has a stored secret")
    }

    fn through_launcher(
        &self,
        recipe: &Recipe,
        config: &Config,
        reason: &'static str,
    ) -> Result<Rendered> {
        let agent = self.target.agent;
        let mut exported = config.launch.references();
        exported.retain(|name, _| !recipe.secrets.contains_key(name) && !BUILTINS.contains(name));
        let mut copies = Vec::new();
        if self.reads_environment && agent.variables.inherits != Inherits::All {
            for name in exported.clone().into_keys() {
                let key = Secret::copy_key(name, &agent.id);
                let earlier_copy = recipe.secrets.get(key.as_str()).copied().flatten();
                if let Some(value) = self.context.var(name).or(earlier_copy)
                    && agent.mangles(value)
                {
                    copies.push((key, value.to_owned()));
                    exported.shift_remove(name);
                }
            }
        }
        let mut args = vec!["run", &recipe.definition.name];
        if recipe.definition.variants.override_for(&agent.id).is_some() || !copies.is_empty() {
            args.extend(["--agent", &agent.id]);
        }
        Ok(Rendered {
            copies,
            ..self.own_entry(&args, &exported, &config.options.own_references, reason)?
        })
    }

    /// The entry that starts `mcpsmgr serve` for `servers`. It names `only`, unless that is empty.
    pub fn render_gateway(
        &self,
        only: &[String],
        mode: GatewayMode,
        servers: &[Recipe],
    ) -> Result<Rendered> {
        let agent = self.target.agent;
        let mut launches = Vec::new();
        let mut own = OwnReferences::new();
        let mut depends_on_agent = false;
        for recipe in servers {
            let definition = recipe.definition;
            depends_on_agent |= !definition.is_for(&agent.id)
                || definition.variants.override_for(&agent.id).is_some()
                || (!recipe.is_on && definition.is_enabled());
            if definition.is_for(&agent.id) && recipe.is_on {
                let config = definition.variants.for_agent(&agent.id)?;
                own.extend(references::answered_by(
                    agent,
                    &config.options.own_references,
                ));
                launches.push((config.launch.effective(), recipe));
            }
        }
        let mut exported: IndexMap<&str, bool> = IndexMap::new();
        for (launch, recipe) in &launches {
            for (name, is_required) in launch.references() {
                if !recipe.secrets.contains_key(name) && !BUILTINS.contains(&name) {
                    *exported.entry(name).or_default() |= is_required;
                }
            }
        }

        let limit = format!("--only={}", only.join(","));
        let mut args = vec!["serve"];
        if !only.is_empty() {
            args.push(&limit);
        }
        args.extend(mode.argument());
        let mut options = Options::default();
        if agent.options.startup_timeout.is_some() {
            options.startup_timeout_ms = Some(GATEWAY_STARTUP_MS);
            args.push(GATEWAY_WAIT);
        }
        if depends_on_agent {
            args.extend(["--agent", &agent.id]);
        }
        let mut rendered = self.own_entry(&args, &exported, &own, "it is the gateway")?;

        for name in exported.keys() {
            let is_corrupted = self
                .context
                .var(name)
                .is_some_and(|value| agent.mangles(value));
            if is_corrupted && agent.variables.inherits != Inherits::All {
                rendered.unreachable.push(name.to_string());
            }
        }
        encode::options(agent, GATEWAY_ENTRY, &options, &mut rendered.entry)?;
        Ok(rendered)
    }

    /// An entry that starts this program, and has the agent hand the `exported` variables on to it.
    fn own_entry(
        &self,
        args: &[&str],
        exported: &IndexMap<&str, bool>,
        own: &OwnReferences,
        reason: &'static str,
    ) -> Result<Rendered> {
        let agent = self.target.agent;
        let mut launch = (self.own_command)(args);
        let mut unreachable = Vec::new();
        for name in exported.keys() {
            let reference = Template::reference(name);
            let can_forward = agent.variables.forward.is_some()
                || Speller { agent, own }
                    .spell(&reference, Position::Value)
                    .is_some();
            match agent.variables.inherits {
                Inherits::All if !own.contains_key(*name) => {}
                _ if can_forward => {
                    launch.env.insert(name.to_string(), reference);
                }
                Inherits::All | Inherits::Unknown => {}
                Inherits::None | Inherits::Public => unreachable.push(name.to_string()),
            }
        }
        let entry = encode::launch(
            self.target,
            &Launch::Local(launch),
            own,
            self.context.platform,
        )
        .with_context(|| {
            format!(
                "{} would misread the path of mcpsmgr or of its store",
                agent.name
            )
        })?;
        let mut needs = required_variables(exported);
        needs.retain(|name| !own.contains_key(name));
        Ok(Rendered {
            entry,
            launcher_reason: Some(reason),
            names_agent: args.contains(&"--agent"),
            needs,
            prompts: prompts_of(own),
            unreachable,
            ..Rendered::default()
        })
    }
}

fn required_variables(references: &IndexMap<&str, bool>) -> Vec<String> {
    references
        .iter()
        .filter(|(name, is_required)| **is_required && !BUILTINS.contains(name))
        .map(|(name, _)| name.to_string())
        .collect()
}

fn prompts_of(own: &OwnReferences) -> Vec<Map> {
    let prompts = own.values().map(|own| own.prompt.clone());
    prompts.filter(|prompt| !prompt.is_empty()).collect()
}
