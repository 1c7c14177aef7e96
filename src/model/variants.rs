//! A server's default config, and how it differs for some agents.

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::LAUNCH_KEYS;
use super::{Config, Launch, OwnReferences};
use crate::edit::Map;

/// Agent ids that early versions of the TypeScript mcpsmgr wrote, each with today's.
const FORMER_IDS: [(&str, &str); 2] = [("codex-cli", "codex"), ("hermes", "hermes-agent")];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variants {
    pub default: Config,
    /// For each agent that has one, the keys that replace the default's.
    #[serde(default)]
    pub overrides: IndexMap<String, Map>,
}

impl Variants {
    /// The same config for every agent.
    pub fn new(default: impl Into<Config>) -> Self {
        Self {
            default: default.into(),
            overrides: IndexMap::new(),
        }
    }

    pub fn override_for(&self, agent: &str) -> Option<&Map> {
        let fields = self.overrides.get(agent).or_else(|| {
            let (former, _) = FORMER_IDS.iter().find(|(_, id)| *id == agent)?;
            self.overrides.get(*former)
        });
        fields.filter(|fields| !fields.is_empty())
    }

    /// The merge is shallow: an override's `env`, `args` or `headers` replaces the default's whole.
    pub fn for_agent(&self, agent: &str) -> Result<Config> {
        let Some(fields) = self.override_for(agent) else {
            return Ok(self.default.clone());
        };
        let mut merged = Map::from(self.default.clone());
        merged.extend(fields.clone());
        Config::try_from(merged).with_context(|| format!("in the override for {agent}"))
    }

    /// The key of the server's entry in the agent's file, where that is not the server's name.
    pub fn entry_name(&self, agent: &str) -> Option<&str> {
        match self
            .override_for(agent)
            .and_then(|fields| fields.get("entryName"))
        {
            Some(key) => key.as_str(),
            None => self.default.options.entry_name.as_deref(),
        }
    }

    /// Whether some variant reads a file of variables from whichever project it is started in.
    pub fn reads_project_env_file(&self) -> bool {
        let default = self
            .default
            .launch
            .as_local()
            .and_then(|local| local.env_file.as_deref());
        let overridden = self
            .overrides
            .values()
            .filter_map(|fields| fields.get("envFile")?.as_str());
        overridden
            .chain(default)
            .any(super::identity::is_in_project)
    }

    /// Lets every agent's entry have the server's name.
    pub fn forget_entry_names(&mut self) {
        self.default.options.entry_name = None;
        self.overrides
            .retain(|_, fields| fields.shift_remove("entryName").is_none() || !fields.is_empty());
    }

    /// The references that some agent answers in a way of its own.
    pub fn own_references(&self) -> OwnReferences {
        let mut all = self.default.options.own_references.clone();
        for references in self
            .overrides
            .values()
            .filter_map(|fields| fields.get("ownReferences"))
        {
            all.extend(OwnReferences::deserialize(references).unwrap_or_default());
        }
        all
    }

    /// The agent's variant, or the default when no agent is asking.
    pub fn for_optional_agent(&self, agent: Option<&str>) -> Result<Config> {
        match agent {
            Some(agent) => self.for_agent(agent),
            None => Ok(self.default.clone()),
        }
    }

    /// Records `config` as the agent's variant, by what sets it apart from the default.
    pub fn set_for_agent(&mut self, agent: &str, config: Config) {
        let switches_transport = config.launch.is_remote() != self.default.launch.is_remote();
        let default = Map::from(self.default.clone());
        let variant = Map::from(config);

        let mut fields = variant.clone();
        fields.retain(|key, value| default.get(key) != Some(value));
        for key in default.keys() {
            // The other transport's keys are ignored anyway, so they need no clearing.
            let is_ignored = switches_transport && LAUNCH_KEYS.contains(&key.as_str());
            if !variant.contains_key(key) && !is_ignored {
                fields.insert(key.clone(), Value::Null);
            }
        }
        if fields.is_empty() {
            self.overrides.shift_remove(agent);
        } else {
            self.overrides.insert(agent.to_owned(), fields);
        }
    }

    /// The default, then each agent's variant.
    pub fn all(&self) -> Result<Vec<Config>> {
        let mut configs = vec![self.default.clone()];
        for agent in self.overrides.keys() {
            configs.push(self.for_agent(agent)?);
        }
        Ok(configs)
    }

    /// The launch of each of [`Self::all`].
    pub fn launches(&self) -> Result<Vec<Launch>> {
        let configs = self.all()?;
        Ok(configs.into_iter().map(|config| config.launch).collect())
    }

    /// Changes every variant. An override that the change leaves alone keeps its spelling.
    pub fn map(&self, mut change: impl FnMut(&Config) -> Config) -> Result<Self> {
        let mut changed = Self {
            default: change(&self.default),
            overrides: self.overrides.clone(),
        };
        for agent in self.overrides.keys() {
            let variant = change(&self.for_agent(agent)?);
            if changed.for_agent(agent).ok().as_ref() != Some(&variant) {
                changed.set_for_agent(agent, variant);
            }
        }
        Ok(changed)
    }

    /// Changes every variant's launch, and keeps its options.
    pub fn map_launches(&self, mut change: impl FnMut(&Launch) -> Launch) -> Result<Self> {
        self.map(|config| config.with_launch(change(&config.launch)))
    }

    /// Each name that some variant needs from outside, and whether it is ever used without a default.
    pub fn references(&self) -> Result<IndexMap<String, bool>> {
        let mut names = IndexMap::new();
        for launch in self.launches()? {
            for (name, required) in launch.effective().references() {
                *names.entry(name.to_owned()).or_default() |= required;
            }
        }
        Ok(names)
    }

    /// Fails if any variant could not be used.
    pub fn validate(&self) -> Result<()> {
        self.launches()?.iter().try_for_each(Launch::validate)
    }

    pub fn to_map(&self) -> Map {
        crate::edit::to_map(self)
    }
}
