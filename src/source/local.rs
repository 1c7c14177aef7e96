//! Sources on this machine: a file in any agent's format, a project directory, or flags.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::metadata::{Metadata, short_name};
use super::{Repo, Resolution, Resolver, github, manifest, readme, server_json, subagent};
use crate::agent::{self, Agent, Carried, EntryInFile};
use crate::edit::{self, Document, Format, Map};
use crate::error::advise;
use crate::model::{
    Curation, Definition, Launch, Provenance, ServerName, Slot, identity, template,
};
use crate::net::MAX_DOWNLOAD_BYTES;
use crate::store::from_data;
use crate::txn::files;

/// A server that the user has spelled out.
pub fn by_hand(name: ServerName, launch: Launch) -> Result<Resolution> {
    launch.validate()?;
    own(vec![Definition::new(name, Provenance::ByHand, launch)])
}

/// The user's own references are meant for the environment at run time, so none has to be set now.
fn own(servers: Vec<Definition>) -> Result<Resolution> {
    Resolution {
        servers,
        ..Resolution::default()
    }
    .with_implied_inputs(false)
}

pub fn resolve(resolver: &Resolver, path: &Path) -> Result<Vec<Resolution>> {
    let shown = resolver.context.show(path);
    let path = dunce::canonicalize(path).with_context(|| format!("cannot read `{shown}`"))?;
    if path.is_dir() {
        return directory(resolver, &path);
    }
    let text = files::read_text(&path)?.unwrap_or_default();
    if text.contains("llm_provider")
        && Document::parse(text.clone(), Format::Json5)
            .is_ok_and(|document| subagent::is_agent_file(document.data()))
    {
        return Ok(vec![own(vec![
            subagent::AgentFile::read(&path)?.definition(resolver.context)?,
        ])?]);
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let format = match path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
        .as_str()
    {
        "md" | "markdown" => return from_readme(resolver, &path, text),
        "toml" => Format::Toml,
        "yaml" | "yml" => Format::Yaml,
        _ => Format::Json5,
    };
    let owner = resolver.agents.iter().find(|agent| {
        agent.files.project.iter().any(|file| path.ends_with(file))
            || agent
                .target(agent::Scope::Global)
                .file(resolver.context)
                .as_ref()
                == Some(&path)
    });
    document(resolver, text, format, &stem, owner).with_context(|| format!("cannot use `{shown}`"))
}

pub fn standard_input(resolver: &Resolver) -> Result<Vec<Resolution>> {
    let mut text = String::new();
    std::io::stdin()
        .take(files::MAX_FILE_BYTES + 1)
        .read_to_string(&mut text)
        .context("cannot read standard input")?;
    anyhow::ensure!(
        text.len() as u64 <= files::MAX_FILE_BYTES,
        "standard input is larger than the limit of {} MB",
        files::MAX_FILE_BYTES >> 20
    );
    // People copy an entry out of a README without the braces around it.
    let text = if text.trim_start().starts_with('"') {
        format!("{{{text}\n}}")
    } else {
        text
    };
    document(resolver, text, Format::Json5, "server", None).context("cannot use standard input")
}

pub fn package(launch: Launch, typed: &str) -> Result<Vec<Resolution>> {
    let package = identity::without_version(identity::package(&launch).unwrap_or_default());
    let name = short_name(package)
        .or(ServerName::nearest(package))
        .context("the package's name cannot be made a server name")?;
    let provenance = Provenance::Source(typed.to_owned());
    Ok(vec![own(vec![Definition::new(name, provenance, launch)])?])
}

/// The source is recorded as `local`, since the URL may hold a key and there is nothing to update from.
pub fn url(url: &str) -> Result<Vec<Resolution>> {
    let host = identity::host(url);
    let labels = host
        .rsplit('.')
        .skip(usize::from(host.contains('.')))
        .filter(|label| label.len() > 2 && label.parse::<u8>().is_err());
    let name = labels
        .filter_map(short_name)
        .next()
        .map_or_else(|| "remote".parse(), Ok)?;
    Ok(vec![by_hand(name, Launch::at_url(url))?])
}

fn sibling_files(dir: &Path) -> Result<github::Files> {
    let read = |name: &str| files::read_text(&dir.join(name));
    Ok(github::Files {
        server_json: read("server.json")?,
        package_json: read("package.json")?,
        pyproject: read("pyproject.toml")?,
        ..github::Files::default()
    })
}

fn from_readme(resolver: &Resolver, path: &Path, text: String) -> Result<Vec<Resolution>> {
    anyhow::ensure!(
        text.len() <= MAX_DOWNLOAD_BYTES,
        "the README is larger than the limit of {} MB",
        MAX_DOWNLOAD_BYTES >> 20
    );
    let dir = path.parent().unwrap_or(path);
    let name_of = |path: &Path| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let files = github::Files {
        readme: Some((name_of(path), text)),
        ..sibling_files(dir)?
    };
    let metadata = Metadata {
        is_vouched_for: true,
        ..Metadata::new(
            &Repo {
                name: name_of(dir),
                ..Repo::default()
            },
            &files,
        )
    };
    readme::resolve(&metadata, &files, resolver.context).map(from_here)
}

fn from_here(mut found: Vec<Resolution>) -> Vec<Resolution> {
    found
        .iter_mut()
        .flat_map(|found| &mut found.servers)
        .for_each(|server| server.provenance = Provenance::ByHand);
    found
}

fn document(
    resolver: &Resolver,
    text: String,
    format: Format,
    stem: &str,
    owner: Option<&Agent>,
) -> Result<Vec<Resolution>> {
    let document = Document::parse(text, format)?;
    let data = document.data();
    if data.contains_key("schemaVersion") && data.contains_key("agents") {
        Ok(from_here(vec![manifest::resolve(
            document.text(),
            resolver.agents,
        )?]))
    } else if ["packages", "remotes"]
        .iter()
        .any(|key| data.get(*key).is_some_and(Value::is_array))
    {
        server_json::resolve(data, resolver.context).map(from_here)
    } else {
        Ok(vec![entries(resolver, data, format, stem, owner)?])
    }
}

/// A stored definition, any agent's file, a bare map of entries, or a single entry.
fn entries(
    resolver: &Resolver,
    data: &Map,
    format: Format,
    stem: &str,
    owner: Option<&Agent>,
) -> Result<Resolution> {
    let own_name = data.get("name").and_then(Value::as_str).unwrap_or(stem);
    if data
        .get("default")
        .is_some_and(|default| default.get("transport").is_some())
    {
        let mut data = data.clone();
        data.insert(
            "name".into(),
            own_name.parse::<ServerName>()?.to_string().into(),
        );
        let definition: Definition = from_data(data)?;
        let provenance = match &definition.provenance {
            Provenance::Unstated => Provenance::ByHand,
            stated => stated.clone(),
        };
        return own(vec![Definition {
            provenance,
            repo_name: None,
            bundle_id: None,
            ..definition
        }]);
    }

    let is_entry = |value: &Value| {
        value.as_object().is_some_and(|entry| {
            entry.keys().any(|key| agent::is_launch_key(key, owner))
                && !resolver.agents.iter().any(|agent| agent.is_built_in(entry))
        })
    };
    let mut entries: Vec<(&str, &Map, Option<&Agent>)> = Vec::new();
    for agent in owner.into_iter().chain(resolver.agents.iter()) {
        // Many agents share `mcpServers`; a key that only one uses tells whose file this is.
        let is_only_user = |section: &Vec<String>| {
            resolver
                .agents
                .iter()
                .filter(|other| {
                    other.servers == *section
                        && (other.format == Format::Toml) == (format == Format::Toml)
                })
                .count()
                == 1
        };
        for section in std::iter::once(&agent.servers)
            .chain(&agent.also_servers)
            .chain(&agent.obsolete_servers)
        {
            let reader =
                owner.or(Some(agent).filter(|_| is_only_user(section) && agent.format == format));
            for (name, entry) in edit::get(data, section)
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
            {
                if is_entry(entry) && entries.iter().all(|(seen, ..)| seen != name) {
                    entries.extend(
                        entry
                            .as_object()
                            .map(|entry| (name.as_str(), entry, reader)),
                    );
                }
            }
        }
    }
    if entries.is_empty() && agent::transport_of(data, None).is_some() {
        entries.push((own_name, data, None));
    } else if entries.is_empty() {
        let bare = data
            .get("servers")
            .and_then(Value::as_object)
            .unwrap_or(data)
            .iter()
            .filter(|(_, entry)| is_entry(entry));
        entries.extend(
            bare.filter_map(|(name, entry)| Some((name.as_str(), entry.as_object()?, None))),
        );
    }

    let mut servers: Vec<Definition> = Vec::new();
    let mut warnings = Vec::new();
    let keys: HashSet<&str> = entries.iter().map(|(key, ..)| *key).collect();
    let mut taken = HashSet::new();
    for (key, entry, reader) in entries {
        let is_free = |name: &ServerName| {
            (**name == *key || !keys.contains(&**name)) && !taken.contains(&name.to_lowercase())
        };
        let name = ServerName::candidates(key)
            .find(is_free)
            .expect("the candidates never end, and only so many names are taken");
        let file_entry = reader.map(|agent| EntryInFile {
            agent,
            key,
            fields: entry,
            prompts: agent::prompts_in(agent, data),
        });
        let server = definition_of(name, entry, file_entry, &mut warnings)
            .with_context(|| format!("in `{key}`"))?;
        if agent::launched_server(server.launch()).is_some() {
            warnings.push(format!(
                "`{key}` is skipped: it only starts a server that is already stored"
            ));
            continue;
        }
        if *server.name != *key {
            warnings.push(format!("`{key}` is stored as `{}`", server.name));
        }
        taken.insert(server.name.to_lowercase());
        servers.push(server);
    }
    if servers.is_empty() {
        return Err(advise(
            "it defines no MCP server",
            "Expected a map such as `mcpServers`, whose entries have a `command` or a `url`",
        ));
    }
    Ok(Resolution {
        warnings,
        ..own(servers)?
    })
}

/// `in_file` says which agent the entry was written for, where that is known. What only that agent
/// understands becomes its variant.
fn definition_of(
    name: ServerName,
    entry: &Map,
    in_file: Option<EntryInFile>,
    warnings: &mut Vec<String>,
) -> Result<Definition> {
    let Some(in_file) = in_file else {
        let mut config = agent::decode_valid(entry, None)?;
        config.launch = config.launch.map_strings(with_bare_reference);
        let dropped = unread_restrictions(entry);
        if !dropped.is_empty() {
            warnings.push(format!(
                "`{name}` is stored without `{}`; check it with `mcpsmgr tools {name}`",
                dropped.join("`, `")
            ));
        }
        return Ok(with_gateway_settings(
            Definition::new(name, Provenance::ByHand, config),
            entry,
        ));
    };
    let Carried {
        config,
        secret_keys,
    } = in_file.carry(&name)?;
    if !secret_keys.is_empty() {
        warnings.push(format!(
            "`{name}` is stored without `{}`, which holds a secret",
            secret_keys.join("`, `")
        ));
    }
    let mut default = config.clone();
    default.options = config.options.for_any_agent();
    if agent::looks_switched_off(&config.options.native) {
        default.options.enabled = Some(false);
    }
    let mut server =
        with_gateway_settings(Definition::new(name, Provenance::ByHand, default), entry);
    let mut own = server.variants.default.clone();
    own.options.native = config.options.native;
    own.options
        .native
        .retain(|key, _| !GATEWAY_KEYS.contains(&key.as_str()));
    own.options.own_references = config.options.own_references;
    server.variants.set_for_agent(&in_file.agent.id, own);
    Ok(server)
}

/// maco's `$NAME`, where it is a whole value or ends one. In an argument it may be meant for a shell.
fn with_bare_reference(slot: Slot, text: &str) -> String {
    let is_variable =
        |name: &str| name.len() > 1 && template::is_identifier(name) && name == name.to_uppercase();
    match text.rsplit_once('$') {
        Some((lead, name))
            if is_variable(name)
                && (lead.is_empty()
                    || (matches!(slot, Slot::Header(_)) && lead.ends_with(' '))) =>
        {
            lead.to_owned() + &template::reference(name)
        }
        _ => text.to_owned(),
    }
}

/// The keys that [`with_gateway_settings`] reads, and that therefore need no agent's variant.
const GATEWAY_KEYS: [&str; 7] = [
    "prefix",
    "notes",
    "description",
    "enabled",
    "disabled",
    "includeTools",
    "excludeTools",
];

/// The keys of FastMCP's format, which mcp-store builds on, that an entry has and a definition cannot hold.
/// Most of them hide something, which is within reach without them.
fn unread_restrictions(entry: &Map) -> Vec<String> {
    const READ_OF_TOOLS: [&str; 6] = ["name", "rename", "description", "enabled", "hidden", "hide"];
    let mut keys = Vec::new();
    for key in [
        "auth",
        "include_tags",
        "exclude_tags",
        "timeout",
        "sse_read_timeout",
    ] {
        if entry.get(key).is_some_and(|value| !value.is_null()) {
            keys.push(key.to_owned());
        }
    }
    for (tool, change) in entry
        .get("tools")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
    {
        for key in change.as_object().into_iter().flat_map(Map::keys) {
            if !READ_OF_TOOLS.contains(&key.as_str()) {
                keys.push(format!("tools.{tool}.{key}"));
            }
        }
    }
    keys
}

/// What Magg, mcp-store and maco keep beside a launch.
pub(super) fn with_gateway_settings(mut server: Definition, entry: &Map) -> Definition {
    const OAUTH_KEYS: [&str; 11] = [
        "shared",
        "allow_private_addresses",
        "allow_missing_issuer",
        "client_id",
        "client_secret",
        "client_metadata_url",
        "scopes",
        "redirect_uri",
        "interactive",
        "open_browser",
        "callback_timeout",
    ];
    let text = |value: Option<&Value>| value?.as_str().map(str::to_owned);
    (server.prefix, server.description) = (
        text(entry.get("prefix")),
        text(entry.get("notes").or(entry.get("description"))),
    );
    let config = &mut server.variants.default;
    server.disabled = config.options.enabled.take() == Some(false);
    if let Launch::Remote(remote) = &mut config.launch
        && let Some(Value::Object(settings)) = entry.get("oauth")
    {
        for (key, value) in settings {
            let key = template::words(key).join("_");
            let value = match value {
                Value::String(text) => with_bare_reference(Slot::Url, text).into(),
                other => other.clone(),
            };
            if OAUTH_KEYS.contains(&key.as_str()) {
                remote.oauth.insert(key, value);
            }
        }
    }
    for (key, list) in [
        ("includeTools", &mut config.options.include_tools),
        ("excludeTools", &mut config.options.exclude_tools),
    ] {
        *list = list
            .take()
            .or_else(|| serde_json::from_value(entry.get(key)?.clone()).ok());
    }
    for (tool, change) in entry
        .get("tools")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
    {
        if change["enabled"] == false || change["hidden"] == true || change["hide"] == true {
            config
                .options
                .exclude_tools
                .get_or_insert_default()
                .push(tool.clone());
        }
        let curation = Curation {
            name: text(change.get("name").or(change.get("rename"))),
            description: text(change.get("description")),
        };
        server
            .tools
            .extend((curation != Curation::default()).then(|| (tool.clone(), curation)));
    }
    server
}

fn directory(resolver: &Resolver, dir: &Path) -> Result<Vec<Resolution>> {
    if let Some(text) = files::read_text(&dir.join("mcpsmgr.json"))? {
        return document(resolver, text, Format::Json, "", None)
            .context("its mcpsmgr.json is invalid");
    }
    let metadata = Metadata::new(&Repo::default(), &sibling_files(dir)?);
    let location = template::escape(&dir.display().to_string());
    let (name, launch) = match (&metadata.pypi, &metadata.npm) {
        (Some(package), _) => (
            &package.name,
            Launch::local(
                "uvx",
                ["--from", &location, &template::escape(package.command())],
            ),
        ),
        (_, Some(package)) => (&package.name, Launch::local("npx", ["-y", &location])),
        _ => {
            let message = format!(
                "`{}` has no mcpsmgr.json, and no pyproject.toml or package.json with a name",
                resolver.context.show(dir)
            );
            return Err(advise(
                message,
                "Define the server by hand: `mcpsmgr install --name NAME -- COMMAND ARGS`",
            ));
        }
    };
    Ok(vec![by_hand(
        ServerName::nearest(name).context("the package's name cannot be made a server name")?,
        launch,
    )?])
}
