//! Which of our own variables a server inherits.

use std::collections::{BTreeMap, HashSet};

use super::oauth::INTERACTIVE_VARIABLE;
use super::reaper;
use crate::context::Context;
use crate::model::{Definition, Launch, credentials, identity, template};
use crate::project::{Layers, View};

/// What any program may need to find its files, its locale and the network.
const BASIC_VARIABLES: [&str; 40] = [
    "HOME",
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "LANG",
    "TZ",
    "TMPDIR",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "APPDATA",
    "LOCALAPPDATA",
    "HOMEDRIVE",
    "HOMEPATH",
    "USERPROFILE",
    "USERNAME",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "WINDIR",
    "COMSPEC",
    "PATHEXT",
    "TEMP",
    "TMP",
    "PROGRAMFILES",
    "PROGRAMDATA",
    "PROCESSOR_ARCHITECTURE",
    "VOLTA_HOME",
    "PYENV_ROOT",
];
const BASIC_PREFIXES: [&str; 3] = ["LC_", "XDG_", reaper::MARK_PREFIX];
/// The last words of variables that choose an account or a cluster. Without one, a server would act on
/// the default, and say nothing.
const SELECTOR_WORDS: [&str; 8] = [
    "kubeconfig",
    "config",
    "context",
    "namespace",
    "profile",
    "project",
    "region",
    "sock",
];

fn is_basic(name: &str) -> bool {
    BASIC_VARIABLES
        .iter()
        .any(|basic| basic.eq_ignore_ascii_case(name))
        || BASIC_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// The few variables that a sandbox gets, and that the strictest agents hand on.
pub fn basic(context: &Context) -> impl Iterator<Item = (&String, &String)> {
    context.variables.iter().filter(|(name, _)| is_basic(name))
}

/// The variables that any of these servers refers to.
pub fn referred_to_by<'a>(servers: impl Iterator<Item = &'a Definition>) -> HashSet<String> {
    servers
        .filter_map(|server| server.variants.references().ok())
        .flat_map(|references| references.into_keys())
        .collect()
}

/// The variables that any server in view refers to. One that cannot be read refers to none.
pub fn referred_to_in(layers: &Layers, view: View) -> HashSet<String> {
    let servers = layers
        .catalog(view)
        .map(|catalog| catalog.servers)
        .unwrap_or_default();
    referred_to_by(servers.iter().map(|server| &server.definition))
}

/// The values of our variables that are credentials, and long enough to be told from ordinary words.
pub fn credential_values(context: &Context) -> impl Iterator<Item = String> {
    let variables = context.variables.iter();
    variables
        .filter(|(name, value)| value.len() >= 8 && is_credential(name, value))
        .map(|(_, value)| value.clone())
}

/// What a shared server inherits of a session's variables.
#[derive(Default)]
pub struct SharedEnvironment {
    /// Only sessions that agree on these share a process.
    pub decisive: BTreeMap<String, String>,
    /// The other basics, such as `PATH`, which differ between agents and change nothing that matters.
    pub incidental: Vec<(String, String)>,
}

impl SharedEnvironment {
    /// The server gets nothing else, since it must not have one session's things for another.
    pub fn of(server: &str, context: &Context) -> Self {
        let own_words = template::words(server);
        let mut environment = Self::default();
        for (name, value) in &context.variables {
            // A socket is each login's own, and a mark would have the server end along with one session.
            if name.ends_with("_SOCK") || name.starts_with(reaper::MARK_PREFIX) {
                continue;
            }
            // `MEMORY_FILE_PATH` is meant for the server `memory`.
            let is_own = template::words(name)
                .first()
                .is_some_and(|word| own_words.first() == Some(word));
            let chooses_account = is_selector(name) && !is_credential(name, value);
            if is_own || chooses_account || changes_behaviour(name) {
                environment.decisive.insert(name.clone(), value.clone());
            } else if is_basic(name) {
                environment.incidental.push((name.clone(), value.clone()));
            }
        }
        environment
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        let mut variables = self.incidental.clone();
        variables.extend(self.decisive.clone());
        variables
    }
}

/// Whether it is a basic variable that says where a server connects to, whom it trusts or what time it is.
fn changes_behaviour(name: &str) -> bool {
    let name = name.to_uppercase();
    let parts = ["PROXY", "CERT", "CA_BUNDLE", "DOCKER"];
    is_basic(&name)
        && (name == "HOME" || name == "TZ" || parts.iter().any(|part| name.contains(part)))
}

/// Our environment, divided into what one server gets and what it does not.
#[derive(Default)]
pub struct Inheritance {
    pub variables: Vec<(String, String)>,
    pub withheld: Vec<String>,
}

impl Inheritance {
    /// The server gets everything but the credentials that `launch` does not name, and the variables that
    /// other servers refer to. Those are among `of_servers`.
    pub fn of(launch: &Launch, of_servers: &HashSet<String>, context: &Context) -> Self {
        let references = launch.references();
        let runner_prefixes = runner_prefixes(launch);
        let mut inheritance = Self::default();
        for (name, value) in &context.variables {
            if name == INTERACTIVE_VARIABLE && value == "terminal" {
                continue;
            }
            let is_named = references.contains_key(name.as_str());
            let is_inherited = if is_named || is_basic(name) {
                true
            } else if is_mirror_setting(name, runner_prefixes) {
                // Without it, a namesake would be fetched from the public registry.
                true
            } else if of_servers.contains(name) {
                is_selector(name) && !is_credential(name, value)
            } else {
                !is_credential(name, value) || is_handed_to_container(name, launch)
            };
            if is_inherited {
                inheritance.variables.push((name.clone(), value.clone()));
            } else {
                inheritance.withheld.push(name.clone());
            }
        }
        inheritance.variables.sort();
        inheritance.withheld.sort();
        inheritance
    }
}

fn is_credential(name: &str, value: &str) -> bool {
    // Whoever has the address of a webhook can post to it.
    let is_webhook = name.to_uppercase().contains("WEBHOOK");
    is_webhook || credentials::is_secret_name(name) || credentials::is_secret(name, value)
}

fn is_selector(name: &str) -> bool {
    template::words(name)
        .last()
        .is_some_and(|word| SELECTOR_WORDS.contains(&word.as_str()))
}

/// What the settings of the launch's package runner start with, if it has one.
fn runner_prefixes(launch: &Launch) -> &'static [&'static str] {
    let program = launch
        .as_local()
        .map(|local| identity::program(&local.command));
    match program.as_deref() {
        Some("npx" | "npm" | "pnpx" | "pnpm" | "bunx" | "bun") => &["NPM_CONFIG_", "BUN_CONFIG_"],
        Some("uvx" | "uv" | "pipx") => &["UV_", "PIP_"],
        _ => &[],
    }
}

/// A token for npm's public registry is no mirror's, and may be one that can publish.
fn is_mirror_setting(name: &str, runner_prefixes: &[&str]) -> bool {
    let name = name.to_uppercase();
    runner_prefixes
        .iter()
        .any(|prefix| name.starts_with(prefix))
        && (name.contains("INDEX") || name.contains("REGISTRY"))
        && !name.contains("NPMJS.ORG")
}

/// Whether the launch names the variable as `docker run -e NAME` does.
fn is_handed_to_container(name: &str, launch: &Launch) -> bool {
    identity::runs_container(launch)
        && launch
            .args()
            .windows(2)
            .any(|pair| ["-e", "--env"].contains(&pair[0].as_str()) && pair[1].as_str() == name)
}

#[test]
fn a_mirrors_password_goes_only_to_the_runner_that_needs_it() {
    let name = "UV_INDEX_CORP_PASSWORD";
    let gets = |command: &str, name: &str| {
        is_mirror_setting(name, runner_prefixes(&Launch::local(command, ["x"])))
    };
    assert!(gets("uvx", name) && !gets("npx", name) && !gets("server", name));
    assert!(gets("npx", "npm_config_registry"));
    assert!(!gets("npx", "npm_config_//registry.npmjs.org/:_authToken"));
}
