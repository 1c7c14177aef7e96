//! `mcpsmgr.toml`: a project's agents and secret-free definitions, for committing.
//!
//! The file comes with the clone and is not trusted. What the user has accepted of it is noted in the store.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::World;
use crate::edit::{self, Document, Format, Map};
use crate::server::{Config, Definition, Variants, credentials};
use crate::store::{Access, Secrets, Transaction, files, from_data};

pub const FILE: &str = "mcpsmgr.toml";
const HEADER: &str =
    "# This project's MCP servers. `mcpsmgr sync` writes them to the agents' files.\n";

/// A server as the project's file has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Shared {
    pub definition: Definition,
    pub agents: Vec<String>,
    /// The references that each user keeps in their secrets file, and not in the environment.
    pub secrets: Vec<String>,
}

/// How a listed server relates to this user's store.
pub enum Standing {
    /// New or changed since the user last looked.
    Unaccepted,
    /// It and the stored server are one, and a change to the stored one flows into the file.
    Linked,
    /// The store has another server of that name, or none.
    OwnCopy(Box<Shared>),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Accepted {
    digest: String,
    linked: bool,
}

pub struct Project {
    pub agents: Vec<String>,
    pub servers: IndexMap<String, Shared>,
    /// The agents that get one entry for the aggregator, and the servers it is limited to.
    pub gateways: IndexMap<String, Vec<String>>,
    path: PathBuf,
    document: Document,
    /// The file's meaning as it was read, so that what did not change keeps its spelling.
    read_as: Map,
    accepted: IndexMap<String, Accepted>,
    accepted_path: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    #[serde(default)]
    agents: Vec<String>,
    #[serde(default)]
    gateway: IndexMap<String, Vec<String>>,
    #[serde(default)]
    servers: IndexMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    agents: Option<Vec<String>>,
    #[serde(default)]
    secrets: Vec<String>,
    #[serde(default)]
    disabled: bool,
    #[serde(default)]
    overrides: IndexMap<String, Map>,
    #[serde(flatten)]
    config: Config,
}

impl Shared {
    pub fn of(stored: &Definition, secrets: &Secrets) -> Result<Self> {
        ensure!(
            !stored.is_plugin(),
            "`{}` is a plugin in your store, which {FILE} cannot carry; deploy it with `--global`",
            stored.name
        );
        let mut literals = IndexMap::new();
        let variants = stored.variants.map(|config| Config {
            unknown: Map::new(),
            ..credentials::extract(config, &stored.name, &mut literals)
        })?;
        let names = variants.references()?.into_keys().filter(|name| {
            literals.contains_key(name) || secrets.get(&stored.name, name).is_some()
        });
        let secrets = names.collect();
        let definition = Definition {
            variants,
            disabled: stored.disabled,
            ..Definition::new(stored.name.clone(), "local", Config::default())
        };
        let shared = Self {
            definition,
            agents: Vec::new(),
            secrets,
        };
        let native = Value::from_iter(
            shared
                .definition
                .variants
                .all()?
                .into_iter()
                .map(|config| Value::Object(config.native)),
        );
        ensure!(
            credentials::mask(&native, &[]) == native,
            "`{}` has a secret among its `native` keys, which cannot go into {FILE}",
            stored.name
        );
        Ok(shared)
    }

    /// Of everything that decides what runs.
    pub fn digest(&self) -> String {
        let mut variants = Value::Object(self.definition.variants.to_map());
        variants.sort_all_objects();
        files::digest(&variants.to_string())
    }

    fn parse(name: &str, entry: Entry, all_agents: &[String]) -> Result<Self> {
        let Entry {
            agents,
            secrets,
            disabled,
            mut overrides,
            config,
        } = entry;
        ensure!(
            config.unknown.is_empty(),
            "`{}` is not a known key",
            config.unknown.keys().next().map_or("", String::as_str)
        );
        for fields in overrides.values_mut() {
            let unset: Vec<String> = fields
                .shift_remove("unset")
                .map(from_data)
                .transpose()?
                .unwrap_or_default();
            fields.extend(unset.into_iter().map(|key| (key, Value::Null)));
        }
        let variants = Variants {
            default: config,
            overrides,
        };
        variants.all()?;
        let definition = Definition {
            variants,
            disabled,
            ..Definition::new(name.parse()?, "local", Config::default())
        };
        Ok(Self {
            definition,
            agents: agents.unwrap_or_else(|| all_agents.to_vec()),
            secrets,
        })
    }

    fn to_map(&self, all_agents: &[String]) -> Map {
        let Variants { default, overrides } = &self.definition.variants;
        let mut map = Map::from(default.clone());
        map.retain(|key, value| {
            ![json!([]), json!({}), json!("stdio")].contains(value)
                || !["transport", "args", "env", "headers", "native"].contains(&key.as_str())
        });
        // TOML has no null, so a field that an override clears is listed by name.
        let spell = |fields: &Map| {
            let (cleared, mut set): (Map, Map) = fields
                .clone()
                .into_iter()
                .partition(|(_, value)| value.is_null());
            set.extend(
                (!cleared.is_empty())
                    .then(|| ("unset".to_owned(), cleared.keys().cloned().collect())),
            );
            Value::Object(set)
        };
        let is_for_all = all_agents.iter().all(|id| self.agents.contains(id))
            && self.agents.len() == all_agents.len();
        let extras = [
            ("agents", (!is_for_all).then(|| json!(self.agents))),
            (
                "secrets",
                (!self.secrets.is_empty()).then(|| json!(self.secrets)),
            ),
            ("disabled", self.definition.disabled.then(|| true.into())),
            (
                "overrides",
                (!overrides.is_empty()).then(|| {
                    overrides
                        .iter()
                        .map(|(agent, fields)| (agent, spell(fields)))
                        .collect()
                }),
            ),
        ];
        map.extend(
            extras
                .into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value?))),
        );
        map
    }
}

impl Project {
    pub fn load(world: World, txn: &mut Transaction) -> Result<Option<Self>> {
        txn.read(&world.context.project.join(FILE))?
            .map(|text| {
                Self::parse(world, txn, text).with_context(|| format!("cannot read `{FILE}`"))
            })
            .transpose()
    }

    pub fn empty(world: World, txn: &mut Transaction) -> Result<Self> {
        Self::parse(world, txn, format!("{HEADER}agents = []\n"))
    }

    fn parse(world: World, txn: &mut Transaction, text: String) -> Result<Self> {
        let document = Document::parse(text, Format::Toml)?;
        let Layout {
            agents,
            gateway: gateways,
            servers,
        } = from_data(document.data().clone())?;
        let parse = |(name, entry): (String, Entry)| {
            Shared::parse(&name, entry, &agents)
                .with_context(|| format!("in `servers.{name}`"))
                .map(|shared| (name, shared))
        };
        let servers = servers.into_iter().map(parse).collect::<Result<_>>()?;
        let (path, key) = (
            world.context.project.join(FILE),
            files::digest(&world.context.project.to_string_lossy()),
        );
        let accepted_path = world.store.private("projects").join(format!("{key}.json"));
        let accepted = txn
            .read(&accepted_path)?
            .and_then(|text| serde_json::from_str(&text).ok())
            .unwrap_or_default();
        let project = Self {
            agents,
            servers,
            gateways,
            path,
            document,
            read_as: Map::new(),
            accepted,
            accepted_path,
        };
        Ok(Self {
            read_as: project.to_map(),
            ..project
        })
    }

    fn to_map(&self) -> Map {
        let servers = self
            .servers
            .iter()
            .map(|(name, shared)| (name.clone(), shared.to_map(&self.agents).into()));
        let mut map = Map::from_iter([
            ("agents".to_owned(), json!(self.agents)),
            ("gateway".into(), json!(self.gateways)),
            ("servers".into(), Map::from_iter(servers).into()),
        ]);
        map.retain(|_, value| *value != json!({}));
        map
    }

    pub fn standing(&self, name: &str) -> Option<Standing> {
        let shared = self.servers.get(name)?;
        Some(
            match self
                .accepted
                .get(name)
                .filter(|accepted| accepted.digest == shared.digest())
            {
                None => Standing::Unaccepted,
                Some(Accepted { linked: true, .. }) => Standing::Linked,
                Some(_) => Standing::OwnCopy(shared.clone().into()),
            },
        )
    }

    /// Whether `stored` is what this file last put into the store, or took from it.
    pub fn supplied(&self, stored: &Shared) -> bool {
        self.accepted
            .get(&*stored.definition.name)
            .is_some_and(|accepted| accepted.linked && accepted.digest == stored.digest())
    }

    pub fn accept(&mut self, name: &str, linked: bool) {
        self.accepted.extend(self.servers.get(name).map(|shared| {
            (
                name.to_owned(),
                Accepted {
                    digest: shared.digest(),
                    linked,
                },
            )
        }));
    }

    pub fn include(&mut self, stored: &Definition, agent: &str, secrets: &Secrets) -> Result<()> {
        let mut agents = self
            .servers
            .get(&*stored.name)
            .map(|shared| shared.agents.clone())
            .unwrap_or_default();
        for list in [&mut agents, &mut self.agents]
            .into_iter()
            .filter(|list| list.iter().all(|id| id != agent))
        {
            list.push(agent.to_owned());
        }
        self.servers.insert(
            stored.name.to_string(),
            Shared {
                agents,
                ..Shared::of(stored, secrets)?
            },
        );
        self.accept(&stored.name, true);
        Ok(())
    }

    pub fn exclude(&mut self, name: &str, agent: &str) {
        self.servers
            .entry(name.to_owned())
            .and_modify(|shared| shared.agents.retain(|id| id != agent));
        self.servers
            .retain(|listed, shared| listed != name || !shared.agents.is_empty());
        self.gateways
            .retain(|id, _| name != "mcpsmgr" || id != agent);
    }

    /// Returns whether the file changes.
    pub fn save(&self, txn: &mut Transaction) -> Result<bool> {
        txn.write(
            &self.accepted_path,
            Some(serde_json::to_string(&self.accepted)?),
            Access::Private,
        )?;
        let (mut data, wanted) = (self.document.data().clone(), self.to_map());
        apply_difference(&mut data, &mut Vec::new(), &self.read_as, &wanted)?;
        let text = self
            .document
            .rewrite(&data)
            .with_context(|| format!("cannot edit `{FILE}`"))?
            .into_text();
        let changes = txn.read(&self.path)?.as_ref() != Some(&text);
        txn.write(&self.path, Some(text), Access::Shared)
            .map(|()| changes)
    }
}

/// Changes in `data` just those keys that differ between `old` and `new`.
fn apply_difference(data: &mut Map, path: &mut Vec<String>, old: &Map, new: &Map) -> Result<()> {
    for key in new
        .keys()
        .chain(old.keys().filter(|key| !new.contains_key(*key)))
    {
        path.push(key.clone());
        match (old.get(key), new.get(key)) {
            (Some(Value::Object(old)), Some(Value::Object(new))) => {
                apply_difference(data, path, old, new)?
            }
            (old, new) if old != new => edit::put(data, path, new.cloned())?,
            _ => {}
        }
        path.pop();
    }
    Ok(())
}
