//! `mcpsmgr.json`: what a server's author declares. `manifests/mcpsmgr.schema.json` is its schema.

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde::Deserialize;

use super::{Basis, Resolution};
use crate::agent::Agents;
use crate::edit::{Document, Format, Map};
use crate::model::template::BUILTINS;
use crate::model::{
    Config, Definition, Input, Launch, Provenance, ServerName, credentials, identity, template,
};
use crate::store::{Instructions, Prerequisite, from_data};

/// Stands for every agent that has no section of its own.
pub const ANY_AGENT: &str = "*";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Manifest {
    schema_version: String,
    name: String,
    description: Option<String>,
    #[serde(default)]
    compatibility: Compatibility,
    #[serde(default)]
    variables: IndexMap<String, Variable>,
    #[serde(default)]
    pub env_vars: Vec<EnvVar>,
    #[serde(default)]
    prerequisites: Vec<Prerequisite>,
    /// Left unread until the id is known, since an agent of the future may bring fields of the future.
    agents: Map,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Compatibility {
    npm_package: Option<String>,
}

#[derive(Deserialize)]
struct Variable {
    default: String,
    prompt: Option<String>,
    #[serde(default)]
    required: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct EnvVar {
    pub name: String,
    #[serde(default)]
    required: bool,
    secret: Option<bool>,
    description: Option<String>,
    pub applied_as: Option<AppliedAs>,
}

#[derive(Deserialize)]
pub(super) struct AppliedAs {
    kind: String,
    name: String,
    format: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Section {
    servers: Vec<Member>,
    #[serde(default)]
    post_install_notes: Vec<String>,
}

#[derive(Deserialize)]
struct Member {
    name: String,
    config: Config,
}

pub fn resolve(text: &str, agents: &Agents) -> Result<Resolution> {
    let manifest: Manifest = from_data(Document::parse(text, Format::Json)?.into_data())?;
    manifest.check_header()?;
    let mut resolution = Resolution {
        inputs: manifest.inputs(),
        basis: Basis::Declared,
        evidence: Some("mcpsmgr.json".into()),
        ..Resolution::default()
    };
    let mut instructions = Instructions {
        prerequisites: manifest.prerequisites.clone(),
        notes: IndexMap::new(),
    };
    let (mut members, mut declared) = (
        IndexMap::<ServerName, IndexMap<&str, Config>>::new(),
        Vec::new(),
    );

    for (id, section) in &manifest.agents {
        let Some(id) = agents
            .find(id)
            .map(|agent| agent.id.as_str())
            .or((id == ANY_AGENT).then_some(ANY_AGENT))
        else {
            resolution.warnings.push(format!(
                "the manifest's agent `{id}` is not known, and is skipped"
            ));
            continue;
        };
        declared.push(id);
        let section: Section =
            from_data(section.clone()).with_context(|| format!("in `agents.{id}`"))?;
        ensure!(
            !section.servers.is_empty(),
            "`agents.{id}.servers` is empty"
        );
        for note in &section.post_install_notes {
            check_references(note, &resolution.inputs)
                .with_context(|| format!("in `agents.{id}.postInstallNotes`"))?;
        }
        if !section.post_install_notes.is_empty() {
            instructions
                .notes
                .insert(id.to_owned(), section.post_install_notes);
        }
        for (index, Member { name, config }) in section.servers.into_iter().enumerate() {
            let field = |key: &str| format!("in `agents.{id}.servers[{index}].{key}`");
            for (slot, text) in config.launch.strings() {
                check_references(text, &resolution.inputs)
                    .with_context(|| field(&format!("config.{}", slot.field())))?;
            }
            resolution.warnings.extend(
                manifest
                    .incompatibility(&name, &config)
                    .filter(|warning| !resolution.warnings.contains(warning)),
            );
            let name: ServerName = name.parse().with_context(|| field("name"))?;
            let repeated = members
                .entry(name)
                .or_default()
                .insert(id, manifest.with_headers(config))
                .is_some();
            ensure!(!repeated, "{}: the name appears twice", field("name"));
        }
    }
    ensure!(!members.is_empty(), "`agents` names no agent that is known");
    for text in instructions
        .prerequisites
        .iter()
        .flat_map(|step| std::iter::once(&step.command).chain(&step.notes))
    {
        check_references(text, &resolution.inputs).context("in `prerequisites`")?;
    }

    for (name, variants) in members {
        let commonest = variants
            .values()
            .rev()
            .max_by_key(|config| variants.values().filter(|other| other == config).count());
        let default = variants
            .get(ANY_AGENT)
            .or(commonest)
            .expect("a member has a variant")
            .clone();
        let mut definition = Definition {
            description: manifest.description.clone(),
            ..Definition::new(name, Provenance::Unstated, default)
        };
        let is_for = |id: &&str| {
            variants.contains_key(id)
                || (variants.contains_key(ANY_AGENT) && !declared.contains(id))
        };
        let audience: Vec<String> = agents.ids().filter(is_for).map(str::to_owned).collect();
        definition.agents = (!variants.contains_key(ANY_AGENT)
            || audience.len() < agents.ids().count())
        .then_some(audience);
        variants
            .into_iter()
            .for_each(|(id, config)| definition.variants.set_for_agent(id, config));
        resolution.servers.push(definition);
    }
    Ok(Resolution {
        instructions,
        ..resolution
    })
}

fn check_references(text: &str, inputs: &[Input]) -> Result<()> {
    let is_known =
        |name: &str| BUILTINS.contains(&name) || inputs.iter().any(|input| input.name == name);
    match template::references(text).find(|(name, default)| default.is_none() && !is_known(name)) {
        Some((name, _)) => bail!("`${{{name}}}` is not declared in `variables` or `envVars`"),
        None => Ok(()),
    }
}

impl Manifest {
    fn check_header(&self) -> Result<()> {
        ensure!(
            self.schema_version.starts_with("1."),
            "`schemaVersion` is {}, and only 1.x is known",
            self.schema_version
        );
        ensure!(!self.name.trim().is_empty(), "`name` is empty");
        for (index, variable) in self.env_vars.iter().enumerate() {
            ensure!(
                template::is_identifier(&variable.name),
                "`envVars[{index}].name` is not a variable name"
            );
            let Some(applied) = &variable.applied_as else {
                continue;
            };
            ensure!(
                applied.kind == "header",
                "`envVars[{index}].appliedAs.kind` must be `header`"
            );
            ensure!(
                http::HeaderName::try_from(&applied.name).is_ok(),
                "`envVars[{index}].appliedAs.name` is not a header name"
            );
            ensure!(
                applied.format.contains("${VALUE}"),
                "`envVars[{index}].appliedAs.format` must contain `${{VALUE}}`"
            );
        }
        for (index, step) in self.prerequisites.iter().enumerate() {
            let known = ["command", "long-running-command"].contains(&step.kind.as_str());
            ensure!(
                known,
                "`prerequisites[{index}].kind` must be `command` or `long-running-command`"
            );
        }
        Ok(())
    }

    /// An env var beats a variable of the same name, whose default it takes.
    pub(super) fn inputs(&self) -> Vec<Input> {
        let default = |name: &str| {
            self.variables
                .get(name)
                .map(|variable| variable.default.clone())
                .filter(|default| !default.is_empty())
        };
        let from_environment = self.env_vars.iter().map(|variable| Input {
            name: variable.name.clone(),
            required: variable.required,
            secret: variable.secret.unwrap_or_else(|| {
                let applied = variable.applied_as.as_ref();
                credentials::is_secret_name(&variable.name)
                    || applied.is_some_and(|applied| credentials::is_secret_name(&applied.name))
            }),
            is_secrecy_declared: variable.secret.is_some(),
            default: default(&variable.name),
            description: variable.description.clone(),
            ignores_environment: false,
        });
        let plain = self
            .variables
            .iter()
            .filter(|(name, _)| self.env_vars.iter().all(|variable| variable.name != **name));
        let plain = plain.map(|(name, variable)| Input {
            name: name.clone(),
            required: variable.required,
            secret: credentials::is_secret_name(name) && variable.default.is_empty(),
            default: default(name),
            description: variable.prompt.clone(),
            is_secrecy_declared: false,
            ignores_environment: true,
        });
        plain.chain(from_environment).collect()
    }

    fn with_headers(&self, mut config: Config) -> Config {
        for (variable, applied) in self
            .env_vars
            .iter()
            .filter_map(|variable| Some((&variable.name, variable.applied_as.as_ref()?)))
        {
            let Launch::Remote(remote) = &mut config.launch else {
                break;
            };
            if !remote
                .headers
                .keys()
                .any(|name| name.eq_ignore_ascii_case(&applied.name))
            {
                let text = applied
                    .format
                    .split("${VALUE}")
                    .map(|text| template::Piece::Text(text.to_owned()));
                let pieces = text
                    .flat_map(|text| {
                        [
                            template::Piece::Reference {
                                name: variable,
                                default: None,
                            },
                            text,
                        ]
                    })
                    .skip(1);
                remote
                    .headers
                    .insert(applied.name.clone(), template::join(pieces).into());
            }
            let bearer = format!("Bearer {}", template::reference(variable));
            if remote.bearer_variable.is_none()
                && remote
                    .authorization()
                    .is_some_and(|value| **value == bearer)
            {
                remote.bearer_variable = Some(variable.clone());
            }
        }
        config
    }

    fn incompatibility(&self, server: &str, config: &Config) -> Option<String> {
        let wanted = self.compatibility.npm_package.as_deref()?;
        let package = identity::without_version(wanted);
        let other = config.launch.args().iter().find(|arg| {
            *arg != wanted
                && arg
                    .strip_prefix(package)
                    .is_some_and(|rest| rest.starts_with('@'))
        })?;
        Some(format!(
            "`{server}` runs {other}, but the manifest is meant for {wanted}"
        ))
    }
}
