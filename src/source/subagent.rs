//! A sub-agent's file, in the format of Light MCP Agents.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::{self, Launcher};
use crate::context::Context;
use crate::edit::{Document, Format, Map};
use crate::model::{
    Definition, Launch, LocalLaunch, Provenance, ServerName, Template, identity, template,
};
use crate::store::from_data;
use crate::txn::files;

pub const MAX_DEPTH: usize = 8;

#[derive(Deserialize)]
pub struct AgentFile {
    #[serde(skip)]
    pub path: PathBuf,
    pub agent_name: String,
    pub llm_provider: String,
    pub llm_api_key: Option<String>,
    pub llm_model: Option<String>,
    pub llm_base_url: Option<String>,
    pub system_prompt: Option<String>,
    pub max_steps: Option<usize>,
    #[serde(default)]
    pub server_mode: bool,
    pub server_name: Option<String>,
    #[serde(default)]
    servers: Value,
    #[serde(default)]
    pub capabilities: Vec<Capability>,
}

#[derive(Deserialize)]
pub struct Capability {
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default = "any_object")]
    pub input_schema: Value,
    pub prompt_template: String,
}

fn any_object() -> Value {
    json!({"type": "object"})
}

pub fn is_agent_file(data: &Map) -> bool {
    data.contains_key("agent_name") && data.contains_key("llm_provider")
}

impl AgentFile {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let path = dunce::canonicalize(path)?;
            let text = files::read_text(&path)?.unwrap_or_default();
            anyhow::Ok(Self {
                path,
                ..from_data(Document::parse(text, Format::Json5)?.into_data())?
            })
        };
        read().with_context(|| format!("cannot read the sub-agent `{}`", path.display()))
    }

    /// The key as a template. A custom address gets no provider's key unless the file says so.
    pub fn key(&self) -> String {
        let provider = self.llm_provider.to_uppercase();
        let provider = provider.trim_end_matches("-RESPONSES");
        match self
            .llm_api_key
            .as_deref()
            .filter(|key| !key.is_empty() && *key != "YOUR_API_KEY_HERE")
        {
            Some(key) => key.to_owned(),
            None if self.llm_base_url.is_some() || provider == "OLLAMA" => String::new(),
            None => template::reference(&format!("{provider}_API_KEY")),
        }
    }

    /// The stored servers and kits that it names, and the servers that it defines.
    fn entries(&self) -> Result<(Vec<String>, Vec<Definition>)> {
        let (mut stored, mut defined) = (Vec::new(), Vec::new());
        match &self.servers {
            Value::Null => {}
            Value::Array(_) => stored = from_data(self.servers.clone()).context("in `servers`")?,
            Value::Object(servers) => {
                for (name, entry) in servers {
                    match entry {
                        Value::Object(entry) if !entry.is_empty() => {
                            let config = agent::decode_valid(entry, None)
                                .with_context(|| format!("in `{name}`"))?;
                            let name =
                                ServerName::nearest(name).context("a server has no usable name")?;
                            let server = super::local::with_gateway_settings(
                                Definition::new(name, Provenance::ByHand, config),
                                entry,
                            );
                            defined.extend(server.is_enabled().then_some(server));
                        }
                        Value::Object(_) | Value::Bool(true) => stored.push(name.clone()),
                        _ => bail!(
                            "`servers.{name}` must be a server's entry, or `true` for a stored one"
                        ),
                    }
                }
            }
            _ => bail!("`servers` must be a map of entries, or a list of stored names"),
        }
        Ok((stored, defined))
    }

    pub fn servers(&self, context: &Context) -> Result<(Vec<String>, Vec<Definition>)> {
        let (stored, mut defined) = self.entries()?;
        for server in &mut defined {
            if let Launch::Local(local) = &mut server.variants.default.launch
                && let Some(path) = self.nested(local, context)
            {
                let mut ours = Self::read(&path)?.launch(context)?;
                ours.env.append(&mut local.env);
                ours.cwd = local.cwd.take();
                ours.env_file = local.env_file.take();
                *local = ours;
            }
        }
        Ok((stored, defined))
    }

    /// The file of an entry that starts another sub-agent, with this program or with the original's runner.
    fn nested(&self, local: &LocalLaunch, context: &Context) -> Option<PathBuf> {
        let args: Vec<String> = local.args.iter().map(|arg| template::plain(arg)).collect();
        let is_ours = identity::program(&local.command) == "mcpsmgr" && args.first()? == "subagent";
        let after_flag = args
            .iter()
            .skip_while(|arg| *arg != "--config")
            .nth(1)
            .map(String::as_str);
        let file = args
            .iter()
            .find_map(|arg| arg.strip_prefix("--config="))
            .or(after_flag)?;
        let beside = Some(self.path.parent()?.join(file)).filter(|path| path.exists());
        (is_ours || args.iter().any(|arg| arg.ends_with("agent_runner.py")))
            .then(|| beside.unwrap_or(context.project.join(file)))
    }

    /// The entry that serves it. Servers get only the variables that they name, so it names all that it needs.
    pub fn launch(&self, context: &Context) -> Result<LocalLaunch> {
        let path = self.path.to_string_lossy();
        let mut launch = Launcher::new(context).command(
            agent::Readers::Machine,
            &["subagent", "--config", &path, "--server-mode"],
        );
        self.gather_variables(context, &mut IndexSet::new(), &mut launch.env)?;
        Ok(launch)
    }

    fn gather_variables(
        &self,
        context: &Context,
        above: &mut IndexSet<PathBuf>,
        env: &mut IndexMap<String, Template>,
    ) -> Result<()> {
        let is_new = above.insert(self.path.clone());
        let chain = || {
            above
                .iter()
                .chain([&self.path])
                .map(|path| context.show(path))
                .collect::<Vec<_>>()
                .join(" -> ")
        };
        ensure!(
            is_new,
            "sub-agents start one another in a cycle: {}",
            chain()
        );
        ensure!(
            above.len() <= MAX_DEPTH,
            "sub-agents nest more than {MAX_DEPTH} deep"
        );
        let mut needed = Vec::new();
        for text in [
            Some(self.key()),
            self.llm_model.clone(),
            self.llm_base_url.clone(),
        ]
        .iter()
        .flatten()
        {
            needed.extend(
                template::references(text)
                    .map(|(name, default)| (name.to_owned(), default.is_none())),
            );
        }
        for server in self.entries()?.1 {
            let launch = server.launch();
            needed.extend(
                launch
                    .references()
                    .into_iter()
                    .map(|(name, is_required)| (name.to_owned(), is_required)),
            );
            if let Launch::Local(local) = launch
                && let Some(path) = self.nested(local, context)
            {
                let mut inner = IndexMap::new();
                Self::read(&path)?.gather_variables(context, above, &mut inner)?;
                env.extend(
                    inner
                        .into_iter()
                        .filter(|(name, _)| !local.env.contains_key(name)),
                );
            }
        }
        for (name, is_required) in needed
            .into_iter()
            .filter(|(name, _)| !template::BUILTINS.contains(&name.as_str()))
        {
            let reference = if is_required {
                template::reference(&name)
            } else {
                format!("${{{name}:-}}")
            };
            env.insert(name, reference.into());
        }
        above.pop();
        Ok(())
    }

    pub fn definition(&self, context: &Context) -> Result<Definition> {
        let name = ServerName::nearest(&self.agent_name)
            .context("`agent_name` cannot be made a server name")?;
        Ok(Definition::new(
            name,
            Provenance::ByHand,
            Launch::Local(self.launch(context)?),
        ))
    }
}
