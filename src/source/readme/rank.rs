//! Choosing among candidates: the project's own published package or hosted URL, ready to run, comes first.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::stand_ins::{is_placeholder, is_stand_in_path};
use super::tidy::{from_packages, tidy};
use super::topic::{claims_to_be_a_server, topic};
use super::{Candidate, Form};
use crate::context::Context;
use crate::server::template::words;
use crate::server::{Config, Input, Transport, identity};
use crate::source::metadata::{Metadata, distinctive_words, same_name};

/// Packages that install, inspect or wrap a server without being one.
const TOOLS: [&str; 14] = [
    "smithery",
    "inspector",
    "install-mcp",
    "add-mcp",
    "mcp-get",
    "mcp-installer",
    "mcp-add",
    "mcpb",
    "dxt",
    "supergateway",
    "mcp-proxy",
    "mcpo",
    "skills",
    "mcp-remote",
];
const NOT_SERVING: [&str; 16] = [
    "install",
    "init",
    "setup",
    "login",
    "auth",
    "configure",
    "build",
    "test",
    "pytest",
    "dev",
    "doctor",
    "--help",
    "-h",
    "--version",
    "--install",
    "--setup",
];
const SIDE_SECTIONS: [&str; 20] = [
    "troubleshoot",
    "debug",
    "develop",
    "contribut",
    "testing",
    "from source",
    "unpublished",
    "faq",
    "migrat",
    "legacy",
    "deprecated",
    "advanced",
    "windows",
    "wsl",
    "开发",
    "调试",
    "常见问题",
    "故障",
    "源码",
    "proxy",
];
/// A launch this far below the best is not worth offering.
const SOUND_MARGIN: i32 = 25;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Kinship {
    Foreign,
    /// A script or a command that only a checkout or an install of this project would have.
    Checkout,
    /// Its name resembles the project's.
    Alike,
    /// The project's own files name it.
    Published,
}

struct Judge<'a> {
    metadata: &'a Metadata,
    topic: Vec<String>,
    owner: Vec<String>,
    declared: Vec<String>,
}

/// The sound candidates, best first, one for each distinct server. Empty when nothing shows a server.
pub fn rank(
    mut candidates: Vec<Candidate>,
    metadata: &Metadata,
    readme: &str,
    context: &Context,
) -> Vec<Candidate> {
    let declared: Vec<String> = candidates
        .iter()
        .filter(|found| found.form == Form::Declared)
        .map(|found| subject(&found.config))
        .collect();
    let is_server = !declared.is_empty() || claims_to_be_a_server(metadata, readme);
    let judge = Judge {
        metadata,
        topic: topic(metadata, readme),
        owner: distinctive_words(&metadata.repo.owner),
        declared,
    };
    // A README that only shows a checkout usually means that the package was never published.
    let shows_checkout = candidates
        .iter()
        .any(|found| found.form <= Form::AddCommand && judge.kinship(found) == Kinship::Checkout);
    let is_published = |found: &Candidate| {
        let package = identity::package(&found.config).unwrap_or_default();
        [
            "install ",
            "-g ",
            "/package/",
            "/project/",
            "npm/v/",
            "pypi/v/",
        ]
        .iter()
        .any(|lead| readme.contains(&format!("{lead}{package}")))
    };
    let packages: Vec<Candidate> = from_packages(metadata)
        .filter(|found| is_server && (!shows_checkout || is_published(found)))
        .collect();
    candidates.extend(packages);
    candidates
        .iter_mut()
        .for_each(|candidate| tidy(candidate, metadata, readme));
    candidates.retain(|candidate| !judge.is_something_else(candidate));

    let mut scored: Vec<(i32, Kinship, &Candidate)> = candidates
        .iter()
        .map(|found| (found, judge.kinship(found)))
        .map(|(found, kin)| (score(found, kin), kin, found))
        .collect();
    // A project that only shows other people's servers is a client, a library or a list.
    let has_own = scored
        .iter()
        .any(|(_, kin, found)| *kin != Kinship::Foreign && found.form <= Form::Declared);
    let shown: Vec<String> = scored
        .iter()
        .filter(|(.., found)| found.form <= Form::AddCommand)
        .map(|(.., found)| subject(&found.config))
        .collect();
    let shows_one = (is_server || metadata.is_vouched_for)
        && !has_own
        && shown.iter().all(|other| *other == shown[0]);
    scored.retain(|(_, kin, found)| match kin {
        Kinship::Foreign => {
            shows_one
                && found.form <= Form::AddCommand
                && !subject(&found.config).contains("@modelcontextprotocol/")
        }
        Kinship::Checkout => {
            is_server || (metadata.is_vouched_for && found.form <= Form::AddCommand)
        }
        _ => is_server || found.form <= Form::AddCommand,
    });

    // Agreement counts: what the README shows for many clients is what it means.
    let mut votes: HashMap<String, i32> = HashMap::new();
    scored
        .iter()
        .for_each(|(.., found)| *votes.entry(subject(&found.config)).or_default() += 1);
    scored
        .iter_mut()
        .for_each(|(score, _, found)| *score += votes[&subject(&found.config)].min(3));
    scored.sort_by_key(|(score, _, found)| (-score, found.offset));

    let floor = scored.first().map_or(0, |(best, ..)| best - SOUND_MARGIN);
    let mut best: IndexMap<String, Candidate> = IndexMap::new();
    for (.., found) in scored
        .iter()
        .take_while(|(score, ..)| *score >= floor)
        .take(MAX_CONSIDERED)
    {
        best.entry(identity::of(&found.config))
            .or_insert_with(|| with_settings(found, &scored));
    }
    let mut best: Vec<Candidate> = best.into_values().collect();
    best.sort_by_cached_key(|found| {
        !found.config.is_remote() && context.which(&found.config.command).is_none()
    });
    best
}

const MAX_CONSIDERED: usize = 50;

/// What is run or reached, without its runner, registry or version.
fn subject(config: &Config) -> String {
    if config.is_remote() {
        return identity::host(&config.url);
    }
    let package = identity::without_version(identity::package(config).unwrap_or(&config.command));
    package
        .trim_start_matches("docker.io/")
        .to_ascii_lowercase()
        .replace('_', "-")
}

impl Judge<'_> {
    fn is_something_else(
        &self,
        Candidate {
            config, form, lead, ..
        }: &Candidate,
    ) -> bool {
        let sentence = lead.rsplit(". ").next().unwrap_or(lead);
        let is_warned_of = *form >= Form::Prose
            && ["do not ", "don't ", "never ", "instead of", "不要"]
                .iter()
                .any(|word| sentence.contains(word));
        let subject = subject(config);
        let is_tool = TOOLS.iter().any(|tool| {
            subject.contains(tool) && !self.metadata.repo.name.to_lowercase().contains(tool)
        });
        let after_target = &config.args[identity::target_index(config).map_or(0, |at| at + 1)..];
        let prepares = after_target
            .iter()
            .take(2)
            .any(|arg| NOT_SERVING.contains(&arg.as_str()))
            || NOT_SERVING.contains(&subject.as_str());
        let is_detached = identity::is_container(&config.command)
            && !config
                .args
                .iter()
                .any(|arg| arg == "-i" || arg == "--interactive");
        let is_unnamed = !config.is_remote()
            && identity::is_runner(&config.command)
            && identity::package(config).is_none();
        is_warned_of
            || is_tool
            || prepares
            || is_detached
            || is_unnamed
            || (listens(config) && *form != Form::Declared)
            || config.validate().is_err()
    }

    fn resembles(&self, name: &str) -> bool {
        let joined = words(name).concat();
        self.topic.iter().any(|word| {
            if word.len() > 3 {
                joined.contains(word)
            } else {
                words(name).contains(word)
            }
        })
    }

    fn kinship(
        &self,
        Candidate {
            config, name, form, ..
        }: &Candidate,
    ) -> Kinship {
        let subject = subject(config);
        let named_alike = name.as_deref().is_some_and(|name| self.resembles(name));
        let by_owner = |text: &str| {
            self.owner
                .iter()
                .any(|word| word.len() > 3 && words(text).concat().contains(word))
        };
        let repo = format!("{}/{}", self.metadata.repo.owner, self.metadata.repo.name)
            .to_ascii_lowercase()
            .replace('_', "-");
        let is_script = subject.contains('\\')
            || subject.starts_with(['/', '.', '~', '$', '<', '{'])
            || [".js", ".mjs", ".ts", ".py", ".jar"]
                .iter()
                .any(|end| subject.ends_with(end));
        let in_checkout = config
            .args
            .iter()
            .any(|arg| arg == "--directory" || arg == "--project")
            || config.cwd.is_some();
        if config.is_remote() {
            return match subject.as_str() {
                "localhost" => Kinship::Checkout,
                _ if is_placeholder(&config.url[..config.url.len().min(8 + subject.len())]) => {
                    Kinship::Checkout
                }
                _ if !subject.contains('.') || subject.parse::<std::net::Ipv4Addr>().is_ok() => {
                    Kinship::Checkout
                }
                _ if self.declared.contains(&subject) => Kinship::Published,
                _ if self.resembles(&subject)
                    || by_owner(&subject)
                    || (named_alike && *form != Form::Prose) =>
                {
                    Kinship::Alike
                }
                _ => Kinship::Foreign,
            };
        }
        // The same name on the other index is somebody else's package.
        let index = match identity::program(&config.command).as_str() {
            "uvx" | "uv" | "pipx" => &self.metadata.pypi,
            _ => &self.metadata.npm,
        };
        let is_ours = index
            .as_ref()
            .is_some_and(|package| same_name(&package.name, &subject) && !package.is_private);
        let fetches = matches!(
            identity::program(&config.command).as_str(),
            "npx" | "bunx" | "uvx" | "pipx" | "pnpm" | "yarn" | "dnx" | "docker" | "podman"
        ) || config
            .args
            .iter()
            .any(|arg| arg == "--with" || arg == "tool");
        let is_local_image = identity::is_container(&config.command) && !subject.contains('/');
        if subject.contains("node-modules/")
            && !self.resembles(subject.rsplit("node-modules/").next().unwrap_or_default())
        {
            Kinship::Foreign
        } else if is_script
            || in_checkout
            || is_local_image
            || is_stand_in_path(&config.command)
            || is_stand_in_path(&subject)
        {
            Kinship::Checkout
        } else if !fetches {
            let is_command = self.metadata.packages().any(|package| {
                package
                    .commands
                    .iter()
                    .any(|command| same_name(command, &subject))
            });
            if is_command || self.resembles(&subject) || named_alike {
                Kinship::Checkout
            } else {
                Kinship::Foreign
            }
        } else if is_ours || self.declared.contains(&subject) || subject.contains(&repo) {
            Kinship::Published
        } else if self.resembles(&subject)
            || (by_owner(&subject) && (named_alike || self.topic.is_empty()))
        {
            Kinship::Alike
        } else {
            Kinship::Foreign
        }
    }
}

/// Whether the launch starts an HTTP listener, which an agent cannot talk to over stdio.
fn listens(config: &Config) -> bool {
    let is_network = |value: &str| {
        Transport::parse(value).is_some_and(|transport| transport != Transport::Stdio)
    };
    let by_argument = config.args.iter().any(|arg| {
        is_network(
            arg.rsplit('=')
                .next()
                .unwrap_or(arg)
                .trim_start_matches("--"),
        ) && !arg.contains("url")
            || arg.starts_with("--port")
    });
    let by_variable = config.env.iter().any(|(name, value)| {
        (name.contains("TRANSPORT") || name.ends_with("MODE")) && is_network(value)
    });
    let says_stdio = config.args.iter().any(|arg| arg.ends_with("stdio"));
    let needs_the_port = config.args.iter().any(|arg| {
        arg.starts_with("--host") || arg.starts_with("--user") || arg.starts_with("--database")
    });
    !config.is_remote() && !says_stdio && (by_variable || (by_argument && !needs_the_port))
}

fn score(
    Candidate {
        config,
        form,
        headings,
        lead,
        ..
    }: &Candidate,
    kinship: Kinship,
) -> i32 {
    let mut score = match kinship {
        Kinship::Published => 50,
        Kinship::Alike => 44,
        Kinship::Foreign => 20,
        Kinship::Checkout => 0,
    };
    score += match form {
        Form::Config => 30,
        Form::AddCommand => 28,
        Form::Declared => 18,
        Form::Prose => 12,
        Form::Shell => 10,
        Form::Package => -25,
    };
    let mut adjust = |applies: bool, by: i32| score += if applies { by } else { 0 };
    adjust(
        SIDE_SECTIONS.iter().any(|word| headings.contains(word)),
        -14,
    );
    adjust(
        ["deprecated", "legacy", "windows"]
            .iter()
            .any(|word| lead.contains(word)),
        -6,
    );
    adjust(identity::is_container(&config.command), -6);
    adjust(config.transport == Transport::Sse, -8);
    adjust(config.is_remote() && kinship == Kinship::Checkout, -12);
    adjust(
        identity::package(config)
            .is_some_and(|package| package.starts_with("git+") || package.starts_with("github:")),
        -4,
    );
    // An installed command needs no path from the user.
    adjust(
        kinship == Kinship::Checkout
            && !config.is_remote()
            && !config
                .strings()
                .iter()
                .any(|(_, text)| text.contains(['/', '\\', '.'])),
        4,
    );
    adjust(
        config
            .strings()
            .iter()
            .any(|(_, text)| text.contains(":\\") || text.contains(".exe")),
        -5,
    );
    score
}

/// READMEs often show the variables once, beside some other way to launch. Those that the user must fill in carry over.
fn with_settings(found: &Candidate, all: &[(i32, Kinship, &Candidate)]) -> Candidate {
    let (is_remote, mut found) = (found.config.is_remote(), found.clone());
    let others = || {
        all.iter()
            .map(|(.., other)| *other)
            .filter(|other| other.config.is_remote() == is_remote)
    };
    let declared: Vec<Input> = others()
        .filter(|other| other.form == Form::Declared)
        .flat_map(|other| other.inputs.clone())
        .collect();
    let is_bare = found.config.env.is_empty()
        && !found
            .config
            .args
            .iter()
            .any(|arg| is_placeholder(arg) || arg.contains('$'));
    let donor = others().find(|other| {
        other.form <= Form::AddCommand
            && other.config.env.values().any(|value| is_placeholder(value))
    });
    let is_shown_bare = found.form == Form::Config;
    if let Some(donor) = donor
        .filter(|_| {
            is_bare && !found.config.is_remote() && !identity::is_container(&found.config.command)
        })
        .cloned()
    {
        for (name, value) in donor
            .config
            .env
            .into_iter()
            .filter(|(_, value)| !is_shown_bare || is_placeholder(value))
        {
            found.inputs.extend((is_shown_bare).then(|| Input {
                name: name.clone(),
                ..Input::default()
            }));
            found.config.env.insert(name, value);
        }
    }
    // What `server.json` requires is required, even where the README's example leaves it out.
    let twin = others().find(|other| {
        other.form == Form::Declared && subject(&other.config) == subject(&found.config)
    });
    if let Some(twin) = twin.filter(|_| is_bare && !identity::is_container(&found.config.command)) {
        let is_required = |name: &String| {
            twin.inputs
                .iter()
                .any(|input| input.name == *name && input.required)
        };
        found.config.env.extend(
            twin.config
                .env
                .clone()
                .into_iter()
                .filter(|(name, _)| is_required(name)),
        );
    }
    found.inputs.extend(declared);
    found
}
