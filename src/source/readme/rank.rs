//! Choosing among candidates: the project's own published package or hosted URL, ready to run, comes first.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::stand_ins::{is_placeholder, is_stand_in_path};
use super::tidy::{from_packages, tidy};
use super::topic::{claims_to_be_a_server, topic};
use super::{Candidate, Form};
use crate::context::Context;
use crate::model::template::words;
use crate::model::{Input, Launch, LocalLaunch, Transport, identity};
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
        .map(|found| subject(&found.launch))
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
        let package = identity::package(&found.launch).unwrap_or_default();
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
        .map(|(.., found)| subject(&found.launch))
        .collect();
    let shows_one = (is_server || metadata.is_vouched_for)
        && !has_own
        && shown.iter().all(|other| *other == shown[0]);
    scored.retain(|(_, kin, found)| match kin {
        Kinship::Foreign => {
            shows_one
                && found.form <= Form::AddCommand
                && !subject(&found.launch).contains("@modelcontextprotocol/")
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
        .for_each(|(.., found)| *votes.entry(subject(&found.launch)).or_default() += 1);
    scored
        .iter_mut()
        .for_each(|(score, _, found)| *score += votes[&subject(&found.launch)].min(3));
    scored.sort_by_key(|(score, _, found)| (-score, found.offset));

    let floor = scored.first().map_or(0, |(best, ..)| best - SOUND_MARGIN);
    let mut best: IndexMap<String, Candidate> = IndexMap::new();
    for (.., found) in scored
        .iter()
        .take_while(|(score, ..)| *score >= floor)
        .take(MAX_CONSIDERED)
    {
        best.entry(identity::of(&found.launch))
            .or_insert_with(|| with_settings(found, &scored));
    }
    let mut best: Vec<Candidate> = best.into_values().collect();
    best.sort_by_cached_key(|found| {
        found
            .launch
            .as_local()
            .is_some_and(|local| context.which(&local.command).is_none())
    });
    best
}

const MAX_CONSIDERED: usize = 50;

/// What is run or reached, without its runner, registry or version.
fn subject(launch: &Launch) -> String {
    let package = match launch {
        Launch::Remote(remote) => return identity::host(&remote.url),
        Launch::Local(local) => {
            identity::without_version(identity::package(launch).unwrap_or(&local.command))
        }
    };
    package
        .trim_start_matches("docker.io/")
        .to_ascii_lowercase()
        .replace('_', "-")
}

impl Judge<'_> {
    fn is_something_else(
        &self,
        Candidate {
            launch, form, lead, ..
        }: &Candidate,
    ) -> bool {
        let sentence = lead.rsplit(". ").next().unwrap_or(lead);
        let is_warned_of = *form >= Form::Prose
            && ["do not ", "don't ", "never ", "instead of", "不要"]
                .iter()
                .any(|word| sentence.contains(word));
        let subject = subject(launch);
        let is_tool = TOOLS.iter().any(|tool| {
            subject.contains(tool) && !self.metadata.repo.name.to_lowercase().contains(tool)
        });
        if is_warned_of
            || is_tool
            || NOT_SERVING.contains(&subject.as_str())
            || launch.validate().is_err()
        {
            return true;
        }
        let Launch::Local(local) = launch else {
            return false;
        };
        let after_target = &local.args[identity::target_index(local).map_or(0, |at| at + 1)..];
        let prepares = after_target
            .iter()
            .take(2)
            .any(|arg| NOT_SERVING.contains(&arg.as_str()));
        let is_detached = identity::is_container(&local.command)
            && !local.has_arg("-i")
            && !local.has_arg("--interactive");
        let is_unnamed = identity::is_runner(&local.command) && identity::package(launch).is_none();
        prepares || is_detached || is_unnamed || (listens(local) && *form != Form::Declared)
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
            launch, name, form, ..
        }: &Candidate,
    ) -> Kinship {
        let subject = subject(launch);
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
        let local = match launch {
            Launch::Local(local) => local,
            Launch::Remote(remote) => {
                let host_end = remote
                    .url
                    .floor_char_boundary("https://".len() + subject.len());
                return match subject.as_str() {
                    "localhost" => Kinship::Checkout,
                    _ if is_placeholder(&remote.url[..host_end]) => Kinship::Checkout,
                    _ if !subject.contains('.')
                        || subject.parse::<std::net::Ipv4Addr>().is_ok() =>
                    {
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
        };
        let in_checkout =
            local.has_arg("--directory") || local.has_arg("--project") || local.cwd.is_some();
        // The same name on the other index is somebody else's package.
        let index = match identity::program(&local.command).as_str() {
            "uvx" | "uv" | "pipx" => &self.metadata.pypi,
            _ => &self.metadata.npm,
        };
        let is_ours = index
            .as_ref()
            .is_some_and(|package| same_name(&package.name, &subject) && !package.is_private);
        let fetches = matches!(
            identity::program(&local.command).as_str(),
            "npx" | "bunx" | "uvx" | "pipx" | "pnpm" | "yarn" | "dnx" | "docker" | "podman"
        ) || local.has_arg("--with")
            || local.has_arg("tool");
        let is_local_image = identity::is_container(&local.command) && !subject.contains('/');
        if subject.contains("node-modules/")
            && !self.resembles(subject.rsplit("node-modules/").next().unwrap_or_default())
        {
            Kinship::Foreign
        } else if is_script
            || in_checkout
            || is_local_image
            || is_stand_in_path(&local.command)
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
fn listens(local: &LocalLaunch) -> bool {
    let is_network = |value: &str| {
        Transport::parse(value).is_some_and(|transport| transport != Transport::Stdio)
    };
    let by_argument = local.args.iter().any(|arg| {
        is_network(
            arg.rsplit('=')
                .next()
                .unwrap_or(arg)
                .trim_start_matches("--"),
        ) && !arg.contains("url")
            || arg.starts_with("--port")
    });
    let by_variable = local.env.iter().any(|(name, value)| {
        (name.contains("TRANSPORT") || name.ends_with("MODE")) && is_network(value)
    });
    let says_stdio = local.args.iter().any(|arg| arg.ends_with("stdio"));
    let needs_the_port = local.args.iter().any(|arg| {
        arg.starts_with("--host") || arg.starts_with("--user") || arg.starts_with("--database")
    });
    !says_stdio && (by_variable || (by_argument && !needs_the_port))
}

fn score(
    Candidate {
        launch,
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
    adjust(identity::runs_container(launch), -6);
    adjust(launch.transport() == Transport::Sse, -8);
    adjust(launch.is_remote() && kinship == Kinship::Checkout, -12);
    adjust(
        identity::package(launch)
            .is_some_and(|package| package.starts_with("git+") || package.starts_with("github:")),
        -4,
    );
    // An installed command needs no path from the user.
    adjust(
        kinship == Kinship::Checkout
            && !launch.is_remote()
            && !launch
                .strings()
                .iter()
                .any(|(_, text)| text.contains(['/', '\\', '.'])),
        4,
    );
    adjust(
        launch
            .strings()
            .iter()
            .any(|(_, text)| text.contains(":\\") || text.contains(".exe")),
        -5,
    );
    score
}

/// READMEs often show the variables once, beside some other way to launch. Those that the user must fill in carry over.
fn with_settings(found: &Candidate, all: &[(i32, Kinship, &Candidate)]) -> Candidate {
    let (is_remote, mut found) = (found.launch.is_remote(), found.clone());
    let others = || {
        all.iter()
            .map(|(.., other)| *other)
            .filter(|other| other.launch.is_remote() == is_remote)
    };
    let declared: Vec<Input> = others()
        .filter(|other| other.form == Form::Declared)
        .flat_map(|other| other.inputs.clone())
        .collect();
    let is_bare = found.launch.as_local().is_some_and(|local| {
        local.env.is_empty()
            && !identity::is_container(&local.command)
            && !local
                .args
                .iter()
                .any(|arg| is_placeholder(arg) || arg.contains('$'))
    });
    let donor = others().find(|other| {
        other.form <= Form::AddCommand
            && other
                .launch
                .settings()
                .values()
                .any(|value| is_placeholder(value))
    });
    let is_shown_bare = found.form == Form::Config;
    if is_bare && let Some(donor) = donor {
        for (name, value) in donor
            .launch
            .settings()
            .clone()
            .into_iter()
            .filter(|(_, value)| !is_shown_bare || is_placeholder(value))
        {
            found.inputs.extend((is_shown_bare).then(|| Input {
                name: name.clone(),
                ..Input::default()
            }));
            found.launch.settings_mut().insert(name, value);
        }
    }
    // What `server.json` requires is required, even where the README's example leaves it out.
    let twin = others().find(|other| {
        other.form == Form::Declared && subject(&other.launch) == subject(&found.launch)
    });
    if is_bare && let Some(twin) = twin {
        let is_required = |name: &String| {
            twin.inputs
                .iter()
                .any(|input| input.name == *name && input.required)
        };
        found.launch.settings_mut().extend(
            twin.launch
                .settings()
                .clone()
                .into_iter()
                .filter(|(name, _)| is_required(name)),
        );
    }
    found.inputs.extend(declared);
    found
}
