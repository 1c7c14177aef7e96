//! The data that describes an agent. `docs/architecture.md` explains each key.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;

use crate::edit::{Format, Leniency, Map};
use crate::model::Transport;
use crate::store::from_data;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    #[serde(skip)]
    pub id: String,
    pub name: String,
    pub format: Format,
    /// The key path of the map of servers.
    pub servers: Vec<String>,
    /// Other maps that the agent reads; an entry found there is edited in place.
    pub also_servers: Vec<Vec<String>>,
    /// Maps that the agent rejects; their entries move to `servers`.
    pub obsolete_servers: Vec<Vec<String>>,
    pub tolerates: Vec<Leniency>,
    /// What the user has to do before a project's file loads.
    pub trust: Option<String>,
    /// On Windows it cannot start `npx` and other batch files without `cmd /c`.
    pub windows_shell: bool,
    /// Other agents read its project file, and one of them rejects it all over a URL that does not parse.
    pub shared_project_file: bool,
    /// It merges entries of one name field by field, and rejects a mix of local and remote.
    pub merges_layers: bool,
    /// What a `url` with no type means.
    pub bare_url: Option<Transport>,
    /// The key under which an entry repeats its own name.
    pub name_key: Option<String>,
    /// The key under which it also reads a nested launch.
    pub nests_under: Option<String>,
    /// The `type`s of entries that are parts of the agent itself, and no MCP servers.
    pub built_in_types: Vec<String>,
    /// The key paths of the lists, beside the servers, that name those which may load and which may not.
    pub allowed_servers: Option<Vec<String>>,
    pub excluded_servers: Option<Vec<String>>,
    /// Keys with which it authorises a remote connection. An entry for the launcher cannot have them.
    pub connection_keys: Vec<String>,
    /// What these facts rest on.
    pub evidence: String,
    pub files: Files,
    pub stdio: Local,
    pub http: Option<Remote>,
    pub sse: Option<Remote>,
    pub variables: Variables,
    pub options: Options,
    pub checks: Checks,
}

/// What `doctor` needs to know.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Checks {
    /// Started from the desktop, it does not get the `PATH` of a shell.
    pub desktop: bool,
    /// It skips a remote entry that lacks the `fixed` keys.
    pub needs_type: bool,
    /// It rejects its whole file over a number among a server's variables.
    pub needs_string_variables: bool,
    /// It warns at each start of an entry's key that it does not know.
    pub warns_of_unknown_keys: bool,
    pub startup_seconds: Option<u64>,
    /// The name that the model sees, from `SERVER` and `TOOL`.
    pub tool_name: Option<String>,
    pub tool_name_limit: Option<usize>,
    pub trusted: Option<Trusted>,
}

/// Where the agent notes that a project is trusted. `{dir}` is the project or a directory above it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trusted {
    /// Beside the machine-wide file; that file itself when absent.
    pub file: Option<String>,
    pub key: Vec<String>,
    pub values: Vec<serde_json::Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    pub project: Vec<String>,
    /// Other signs that a project uses the agent.
    pub markers: Vec<String>,
    /// Other agents' project files that this one reads too.
    pub also_reads: Vec<String>,
    /// Those of `project` that are first of all another agent's, and so no sign of this one.
    pub borrowed: Vec<String>,
    /// Where the machine-wide file keeps the user's own servers for the one project at `{dir}`.
    pub local_servers: Vec<String>,
    /// Where the machine-wide file lists the servers that are off in the project at `{dir}`.
    pub local_off: Vec<String>,
    /// The user's own settings file in a project, and its list of the project's servers that are off.
    pub project_off: Option<OffList>,
    /// The first usable one is `{home}`.
    pub home: Vec<String>,
    pub global: Vec<String>,
    /// Machine-wide files that it no longer reads; a refreshed entry moves out of them.
    pub obsolete: Vec<String>,
}

/// A list of names in one of a project's files.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OffList {
    pub file: String,
    pub key: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Local {
    pub fixed: Map,
    pub command: String,
    /// The same key as `command` means one array for both.
    pub args: String,
    pub env: String,
    pub cwd: Option<String>,
    pub env_file: Option<String>,
    /// It is known to pass over a `cwd`. Without this and without `cwd`, nobody knows.
    pub ignores_cwd: bool,
    /// It takes a whole command line in one string.
    pub splits_command: bool,
}

impl Default for Local {
    fn default() -> Self {
        Self {
            fixed: Map::new(),
            command: "command".into(),
            args: "args".into(),
            env: "env".into(),
            cwd: None,
            env_file: None,
            ignores_cwd: false,
            splits_command: false,
        }
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Remote {
    pub fixed: Map,
    pub url: String,
    /// Other keys that it reads the URL from.
    pub also_url: Vec<String>,
    pub headers: String,
    /// The key that names a variable holding the bearer token.
    pub bearer_variable: Option<String>,
    /// The key of a map from headers to the variables that hold them.
    pub header_variables: Option<String>,
    /// It refuses an `Authorization` header that is written out.
    pub refuses_authorization: bool,
}

impl Default for Remote {
    fn default() -> Self {
        Self {
            fixed: Map::new(),
            url: "url".into(),
            also_url: Vec::new(),
            headers: "headers".into(),
            bearer_variable: None,
            header_variables: None,
            refuses_authorization: false,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Variables {
    /// A reference, with `NAME` for the variable.
    pub syntax: Option<String>,
    /// Other references that it expands, and that we never write.
    pub also_syntax: Vec<String>,
    /// How the references start that only this agent can answer. With a leading `^`, one is a whole value.
    pub own: Vec<String>,
    /// The top-level key of the list that declares its questions to the user, each under an `id`.
    pub prompts: Option<String>,
    /// It understands `${NAME:-default}`.
    pub defaults: bool,
    /// It expands `$NAME` too.
    pub bare: bool,
    pub uppercase_only: bool,
    /// It leaves a reference to an unset variable as it is written.
    pub keeps_unset: bool,
    /// It expands references only in the values of variables and headers.
    pub values_only: bool,
    /// Other text that it would act on; with a leading `^`, at the start of a value.
    pub reserved: Vec<String>,
    /// Its own `${...}` names, which are written as they are.
    pub builtins: Vec<String>,
    /// Other spellings of those, each with the name that it stands for.
    pub also_builtins: IndexMap<String, String>,
    /// Text that does not survive in a variable's value.
    pub mangles: Vec<String>,
    /// Prefixes of variables that it will not set for a server.
    pub drops: Vec<String>,
    pub inherits: Inherits,
    /// The key of a list of variables to hand to the server.
    pub forward: Option<String>,
    /// The key of a list of variables that it takes from a secret store of its own.
    pub supplies: Option<String>,
}

/// How much of the agent's environment a local server gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Inherits {
    #[default]
    All,
    /// All but names that look like credentials.
    Public,
    None,
    Unknown,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The keys that switch an entry off.
    pub off: Option<Map>,
    /// Other keys that do so, and that we never write.
    pub also_off: Map,
    pub startup_timeout: Option<Timeout>,
    pub tool_timeout: Option<Timeout>,
    pub include_tools: Option<Vec<String>>,
    pub exclude_tools: Option<Vec<String>>,
    /// In those lists, `*` stands for any text.
    pub takes_tool_patterns: bool,
    /// An empty list of tools to include means all of them, and not none.
    pub empty_includes_all: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timeout {
    pub key: Vec<String>,
    pub unit: Unit,
    /// Another key that it reads the timeout from.
    pub also: Option<Box<Timeout>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Ms,
    S,
}

impl Unit {
    pub fn milliseconds(self) -> u64 {
        match self {
            Self::Ms => 1,
            Self::S => 1000,
        }
    }
}

impl Agent {
    pub fn from_map(id: &str, data: Map) -> Result<Self> {
        let agent = Self {
            id: id.to_owned(),
            ..from_data(data)?
        };
        ensure!(!agent.name.is_empty(), "`name` is missing");
        ensure!(!agent.servers.is_empty(), "`servers` is missing");
        ensure!(
            !agent.files.project.is_empty() || !agent.files.global.is_empty(),
            "`files` has neither `project` nor `global`"
        );
        Ok(agent)
    }

    pub fn remote(&self, transport: Transport) -> Option<&Remote> {
        match transport {
            Transport::Stdio => None,
            Transport::Http => self.http.as_ref(),
            Transport::Sse => self.sse.as_ref(),
        }
    }

    /// Whether the entry is a part of the agent itself, which only stands among its servers.
    pub fn is_built_in(&self, entry: &Map) -> bool {
        let kind = entry.get("type").and_then(serde_json::Value::as_str);
        self.built_in_types
            .iter()
            .any(|built_in| Some(built_in.as_str()) == kind)
    }

    pub fn mangles(&self, value: &str) -> bool {
        self.variables
            .mangles
            .iter()
            .any(|mark| value.contains(mark))
    }

    /// Whether `name` is the key of another of its maps of servers, as `servers` is for OpenCode.
    pub fn reserves(&self, name: &str) -> bool {
        self.also_servers.iter().any(|section| {
            section
                .split_last()
                .is_some_and(|(last, above)| last == name && above == self.servers)
        })
    }
}
