//! Launches in shell lines, and hosted URLs in running text.

use indexmap::IndexMap;

use super::{Candidate, Form, configs};
use crate::agent;
use crate::model::template::is_identifier;
use crate::model::{Launch, LocalLaunch, Protocol, RemoteLaunch, Template, Transport, identity};

/// Options of the agents' `mcp add` commands that take a value we have no use for.
const IGNORED_OPTIONS: [&str; 10] = [
    "-s",
    "--scope",
    "--timeout",
    "--description",
    "--client-id",
    "--callback-port",
    "--client",
    "--include-tools",
    "--exclude-tools",
    "--auth",
];
/// No real command line is longer, and the limit keeps absurd ones cheap.
const MAX_LINE_BYTES: usize = 8192;

pub fn read(block: &str) -> Vec<Candidate> {
    let (mut found, mut exported) = (Vec::new(), IndexMap::new());
    for (offset, line) in logical_lines(block) {
        let words = split(&line);
        for command in
            words.split(|word| ["&&", "||", "|", ";", ">", ">>", "&"].contains(&word.as_str()))
        {
            let assignment = |word: &String| {
                word.split_once('=')
                    .filter(|(name, _)| is_identifier(name))
                    .map(|(name, value)| (name.to_owned(), value.to_owned()))
            };
            let skipped = command
                .iter()
                .take_while(|word| {
                    ["$", "%", "❯", "sudo", "env", "export"].contains(&word.as_str())
                })
                .count();
            let env: IndexMap<String, String> =
                command[skipped..].iter().map_while(assignment).collect();
            let start = skipped + command[skipped..].iter().map_while(assignment).count();
            let Some((program, args)) = command[start..].split_first() else {
                exported.extend(
                    env.into_iter()
                        .take(MAX_EXPORTS.saturating_sub(exported.len())),
                );
                continue;
            };
            let candidates = match added(&command[start..]) {
                Some(candidates) => candidates,
                None if is_launch(program, args) => {
                    let mut local = LocalLaunch::new(program, args);
                    for (name, value) in exported.iter().chain(&env) {
                        local.env.insert(name.clone(), value.into());
                    }
                    vec![Candidate::new(
                        None,
                        agent::unwrap(Launch::Local(local)),
                        Form::Shell,
                    )]
                }
                None => Vec::new(),
            };
            found.extend(candidates.into_iter().map(|candidate| Candidate {
                offset,
                ..candidate
            }));
        }
    }
    found
}

const MAX_EXPORTS: usize = 32;

/// Lines joined at a continuation mark or inside single quotes, each with its offset.
fn logical_lines(block: &str) -> Vec<(usize, String)> {
    let (mut lines, mut offset, mut continues) = (Vec::<(usize, String)>::new(), 0, false);
    for line in block.split_inclusive('\n') {
        let text = line.trim();
        let joined = text
            .strip_suffix('\\')
            .or(text.strip_suffix(" `"))
            .or(text.strip_suffix(" ^"))
            .or(text.split_once("\\ #").map(|(text, _)| text));
        match lines
            .last_mut()
            .filter(|(_, open)| continues && open.len() < MAX_LINE_BYTES)
        {
            Some(_) if text.starts_with('#') => {}
            Some((_, open)) => *open += &format!(" {}", joined.unwrap_or(text)),
            None => lines.push((offset, joined.unwrap_or(text).to_owned())),
        }
        let in_quotes = |(_, open): &(usize, String)| {
            open.contains(" '{") && open.matches('\'').count() % 2 == 1
        };
        continues = joined.is_some()
            || (continues && text.starts_with('#'))
            || lines.last().is_some_and(in_quotes);
        offset += line.len();
    }
    let may_launch = |line: &str| {
        [
            "mcp", "npx", "uvx", "docker", "podman", "bunx", "pipx", "dlx", "uv ", "=", "node ",
            "python",
        ]
        .iter()
        .any(|word| line.contains(word))
    };
    lines.retain(|(_, line)| {
        line.len() < MAX_LINE_BYTES && !line.starts_with(['#', '"', '{']) && may_launch(line)
    });
    lines
}

/// Splits as a shell would, but keeps `<your key>` in one piece and a Windows path's backslashes.
fn split(line: &str) -> Vec<String> {
    const KEPT_SPACE: char = '\u{1}';
    let line = line.replace(['“', '”'], "\"").replace(['‘', '’'], "'");
    let mut parts = line.split('<');
    let mut guarded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (inside, after) = part.split_at(part.find('>').unwrap_or(0));
        guarded += &format!("<{}{after}", inside.replace(' ', &KEPT_SPACE.to_string()));
    }
    if guarded.contains(":\\") && !guarded.contains("\\\"") {
        guarded = guarded.replace('\\', "\\\\");
    }
    shlex::split(&guarded)
        .unwrap_or_default()
        .into_iter()
        .map(|word| word.replace(KEPT_SPACE, " "))
        .collect()
}

fn is_launch(program: &str, args: &[String]) -> bool {
    let first = args.first().map_or("", String::as_str);
    match program {
        "npx" | "bunx" | "uvx" | "dnx" => !args.is_empty(),
        "docker" | "podman" | "pipx" => first == "run",
        "pnpm" | "yarn" => first == "dlx",
        "uv" => args.iter().any(|arg| arg == "run"),
        "node" | "python" | "python3" => args
            .iter()
            .any(|arg| arg == "-m" || arg.ends_with(".js") || arg.ends_with(".py")),
        _ => false,
    }
}

/// `claude mcp add`, `codex mcp add`, `code --add-mcp` and the others, which differ little.
fn added(words: &[String]) -> Option<Vec<Candidate>> {
    if let Some(at) = words
        .iter()
        .position(|word| word == "--add-mcp" || word == "add-json")
    {
        let json = words[at..].iter().position(|word| word.starts_with('{'))? + at;
        let name = words[at + 1..json].iter().rfind(|word| {
            !word.starts_with('-') && !["user", "project", "local"].contains(&word.as_str())
        });
        let found = configs::in_data(
            &serde_json::json!({"servers": configs::loose_json(&words[json])}),
            Form::AddCommand,
        );
        return Some(
            found
                .into_iter()
                .map(|found| Candidate {
                    name: name.cloned().or(found.name.clone()),
                    ..found
                })
                .collect(),
        );
    }
    let at = words
        .windows(2)
        .take(3)
        .position(|pair| pair[0] == "mcp" && pair[1] == "add")?;
    let mut stated = None;
    let mut stated_url = String::new();
    let mut positional: Vec<String> = Vec::new();
    let mut headers: IndexMap<String, Template> = IndexMap::new();
    let mut env: IndexMap<String, String> = IndexMap::new();
    let mut rest = words[at + 2..].iter().peekable();
    while let Some(word) = rest.next() {
        let (option, attached) = word
            .split_once('=')
            .filter(|_| word.starts_with("--"))
            .map_or((word.as_str(), None), |(option, value)| {
                (option, Some(value))
            });
        let in_command = positional
            .get(1)
            .is_some_and(|target| !target.contains("://"));
        // Past the command's name only the unmistakable options are the agent's.
        let is_agents = !in_command
            || (["-e", "--env", "-s", "--scope"].contains(&option)
                && !identity::is_container(&positional[1]));
        let mut value = || attached.map(str::to_owned).or_else(|| rest.next().cloned());
        match option {
            "--" => positional.extend(rest.by_ref().cloned()),
            _ if !is_agents => positional.push(word.clone()),
            "-t" | "--transport" | "--type" => stated = Transport::parse(&value()?),
            "--url" => stated_url = value()?,
            "--command" => positional.push(value()?),
            "--bearer-token-env-var" => {
                let header = format!("Bearer {}", Template::reference(&value()?));
                headers.insert("Authorization".into(), header.into());
            }
            "-H" | "--header" => {
                let header = value()?;
                let (name, text) = header.split_once([':', '='])?;
                headers.insert(name.trim().to_owned(), text.trim().into());
            }
            "-e" | "--env" => {
                let is_pair = |word: &&String| {
                    word.split_once('=')
                        .is_some_and(|(name, _)| is_identifier(name))
                };
                for pair in std::iter::once(value()?)
                    .chain(std::iter::from_fn(|| rest.next_if(is_pair).cloned()))
                {
                    let (name, text) = pair.split_once('=').unwrap_or((&pair, ""));
                    env.insert(name.to_owned(), text.to_owned());
                }
            }
            _ if IGNORED_OPTIONS.contains(&option) => drop(value()),
            _ if option.starts_with('-') => {}
            _ => positional.push(word.clone()),
        }
    }

    let unnamed = positional
        .first()
        .is_none_or(|first| first.contains("://") || identity::is_runner(first));
    let name = (!unnamed).then(|| positional.remove(0));
    let url = positional
        .first()
        .filter(|target| target.starts_with("http") && target.contains("://"))
        .unwrap_or(&stated_url)
        .clone();
    let launch = if url.is_empty() {
        let entry = serde_json::json!({"command": positional.first()?, "args": positional[1..], "env": env});
        agent::decode(entry.as_object()?, None).ok()?.launch
    } else {
        let protocol = stated
            .and_then(Transport::protocol)
            .unwrap_or(Protocol::of_url(&url));
        Launch::Remote(RemoteLaunch {
            headers,
            ..RemoteLaunch::new(protocol, url)
        })
    };
    Some(vec![Candidate::new(
        name.as_deref(),
        launch,
        Form::AddCommand,
    )])
}

/// URLs that have the look of an MCP endpoint and not of a page about one.
pub fn hosted_urls(text: &str) -> Vec<Candidate> {
    let words =
        text.split(|c: char| c.is_whitespace() || "\"'`()[]|*".contains(c) || !c.is_ascii());
    let urls = words
        .filter_map(|word| Some(word[word.find("http")?..].trim_end_matches(['.', ',', ';', ':'])))
        .filter(|url| url.contains("://"));
    let is_endpoint = |url: &&str| {
        let host = identity::host(url);
        let path = url
            .split(['?', '#'])
            .next()
            .unwrap_or(url)
            .trim_end_matches('/')
            .splitn(4, '/')
            .nth(3)
            .unwrap_or_default();
        let last = path.rsplit('/').next().unwrap_or(path);
        let is_page = [
            "docs",
            "www.",
            "developer",
            "support.",
            "help.",
            "blog.",
            "learn.",
        ]
        .iter()
        .any(|lead| host.starts_with(lead))
            || ["github.com", "gitlab.com", "hub.docker.com"].contains(&host.as_str())
            || path.split('/').any(|part| {
                [
                    "docs", "doc", "guide", "guides", "blog", "package", "project", "settings",
                ]
                .contains(&part)
            });
        !is_page
            && !url.contains('#')
            && (["mcp", "sse"].contains(&last)
                || (host.starts_with("mcp.")
                    && host.matches('.').count() > 1
                    && (path.is_empty() || last.starts_with('v'))))
    };
    urls.filter(is_endpoint)
        .map(|url| Candidate::new(None, Launch::at_url(url), Form::Prose))
        .collect()
}
