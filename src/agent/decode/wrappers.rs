//! Seeing through what people put around a launch: `env K=V`, `cmd /c` and `npx mcp-remote URL`.
//!
//! A wrapper is taken off only if it is the system's or the published one, and does nothing but start the server.

use indexmap::IndexMap;

use crate::model::template::{self, is_identifier};
use crate::model::{Launch, LocalLaunch, Protocol, RemoteLaunch, Template, identity};

const BRIDGE: &str = "mcp-remote";
/// What may stand between a package runner and the bridge. Another flag could run other code.
const PLAIN_RUNNER_WORDS: [&str; 10] = [
    "-y", "--yes", "-q", "--quiet", "--silent", "--bun", "-p", "dlx", "exec", "x",
];
const NODE_RUNNERS: [&str; 7] = ["npx", "bunx", "pnpx", "pnpm", "yarn", "npm", "bun"];
/// Where the system keeps its programs, in lower case.
const SYSTEM_FOLDERS: [&str; 6] = [
    "",
    "/bin/",
    "/usr/bin/",
    "/usr/local/bin/",
    "/opt/homebrew/bin/",
    "c:\\windows\\system32\\",
];
/// Nobody nests more, and each costs a copy of the arguments.
const MAX_WRAPPERS: usize = 4;
/// Commands that are parts of `cmd`, and no programs.
const CMD_BUILTINS: [&str; 4] = ["call", "cd", "set", "start"];

/// The launch inside all the wrappers.
pub fn unwrap(launch: Launch) -> Launch {
    let Launch::Local(mut local) = launch else {
        return launch;
    };
    for _ in 0..MAX_WRAPPERS {
        match inside_env(&local).or_else(|| inside_cmd(&local)) {
            Some(inner) => local = inner,
            None => break,
        }
    }
    match inside_bridge(&local) {
        Some(remote) => Launch::Remote(remote),
        None => Launch::Local(local),
    }
}

/// Whether the command is the system's `program`, and not a file of the project with that name.
fn is_installed(command: &str, program: &str) -> bool {
    let folder = &command[..command.rfind(['/', '\\']).map_or(0, |at| at + 1)];
    identity::program(command) == program
        && SYSTEM_FOLDERS.contains(&folder.to_ascii_lowercase().as_str())
}

/// The launch with `words` as its command line. Returns `None` unless a program comes first.
fn with_line(local: &LocalLaunch, words: Vec<Template>) -> Option<LocalLaunch> {
    let mut words = words.into_iter();
    let command = words.next().filter(|command| !command.starts_with('-'))?;
    Some(LocalLaunch {
        command,
        args: words.collect(),
        ..local.clone()
    })
}

fn inside_env(local: &LocalLaunch) -> Option<LocalLaunch> {
    if !is_installed(&local.command, "env") {
        return None;
    }
    let assignments: Vec<(&str, &str)> = local
        .args
        .iter()
        .map_while(|arg| arg.split_once('=').filter(|(name, _)| is_identifier(name)))
        .collect();
    let mut inner = with_line(local, local.args[assignments.len()..].to_vec())?;
    for (name, value) in assignments {
        inner.env.insert(name.to_owned(), value.into());
    }
    Some(inner)
}

fn inside_cmd(local: &LocalLaunch) -> Option<LocalLaunch> {
    if !is_installed(&local.command, "cmd") {
        return None;
    }
    let switches = local
        .args
        .iter()
        .take_while(|arg| arg.len() == 2 && arg.starts_with('/'))
        .count();
    let (line, rest) = local.args[switches..].split_first()?;
    let mut words: Vec<Template> = split_command(line)
        .into_iter()
        .map(Template::from)
        .collect();
    words.extend_from_slice(rest);
    let is_script = words.iter().any(|word| is_cmd_syntax(word))
        || CMD_BUILTINS.contains(&words.first()?.to_ascii_lowercase().as_str());
    if is_script {
        return None;
    }
    with_line(local, words)
}

/// A placeholder such as `<token>`, and an escape in a URL, are meant as text.
fn is_cmd_syntax(word: &str) -> bool {
    let is_placeholder = word.contains('<') && word.contains('>');
    word.contains(['&', '|', '^'])
        || (word.contains(['<', '>']) && !is_placeholder)
        || (word.contains('%') && !word.contains("://"))
}

/// `"command": "npx -y x"` is a whole line, but `C:\Program Files\x` is one path.
pub fn split_command(command: &str) -> Vec<String> {
    // A path may hold spaces, but no part of one looks like an option.
    let is_option =
        |word: &str| word.starts_with('-') && word.len() > 1 && !word.contains(['/', '\\']);
    let is_line = command.split_once(' ').is_some_and(|(head, rest)| {
        identity::is_runner(head)
            || !head.contains(['/', '\\', '<', '{', '['])
            || (head.starts_with(['/', '.'])
                && !head.contains('\\')
                && rest.split(' ').next().is_some_and(is_option))
    });
    if !is_line {
        return vec![command.to_owned()];
    }
    split_line(command).unwrap_or_else(|| vec![command.to_owned()])
}

/// Splits a line at its spaces, outside quotes. A backslash escapes only a space or a quote, since
/// any other is a part of a Windows path.
pub(super) fn split_line(line: &str) -> Option<Vec<String>> {
    let mut escaped = String::new();
    let mut is_in_single_quotes = false;
    let mut characters = line.chars().peekable();
    while let Some(c) = characters.next() {
        is_in_single_quotes ^= c == '\'';
        if c == '\\' && !is_in_single_quotes && !matches!(characters.peek(), Some(' ' | '"' | '\n'))
        {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    shlex::split(&escaped)
}

/// Whether the word names the published bridge. After the `@`, a path or an archive would be other code.
fn is_bridge(word: &str) -> bool {
    let Some(version) = word
        .strip_prefix(BRIDGE)
        .and_then(|rest| rest.strip_prefix('@'))
    else {
        return word == BRIDGE;
    };
    let number = version.trim_start_matches(['^', '~']);
    let is_number = number.starts_with(|c: char| c.is_ascii_digit())
        && number.chars().all(|c| c.is_ascii_digit() || c == '.');
    is_number || version.chars().all(|c| c.is_ascii_lowercase())
}

/// The index of the bridge's first own argument, if the launch runs the bridge.
fn bridge_arguments(local: &LocalLaunch) -> Option<usize> {
    if is_installed(&local.command, BRIDGE) {
        return Some(0);
    }
    let target = identity::target_index(local)?;
    let is_plain = NODE_RUNNERS
        .iter()
        .any(|runner| is_installed(&local.command, runner))
        && local.args[..target]
            .iter()
            .all(|arg| PLAIN_RUNNER_WORDS.contains(&arg.as_str()) || is_bridge(arg));
    (is_plain && is_bridge(&local.args[target])).then_some(target + 1)
}

/// Also returns `None` when the bridge has options or variables that a direct connection would lose.
fn inside_bridge(local: &LocalLaunch) -> Option<RemoteLaunch> {
    let start = bridge_arguments(local)?;
    let mut local = local.clone();
    for index in start + 1..local.args.len() {
        if local.args[index - 1] == "--header" {
            // The bridge expands `${NAME}` in a header itself, where the agent has left it.
            local.args[index] = template::plain(&local.args[index]).into();
        }
    }
    let has_env_file = local.env_file.is_some();
    let effective = Launch::Local(local).effective();
    let is_only_handed_on = |(name, value): (&String, &Template)| {
        template::sole_reference(value) == Some(name)
            && effective
                .args()
                .iter()
                .any(|arg| arg.contains(value.as_str()))
    };
    if has_env_file || !effective.settings().iter().all(is_only_handed_on) {
        return None;
    }

    let mut args = effective.args()[start..].iter();
    let mut url = None;
    let mut protocol = None;
    let mut headers = IndexMap::new();
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--header" => {
                let (name, value) = args.next()?.split_once(':')?;
                headers.insert(name.trim().to_owned(), value.trim().into());
            }
            "--transport" if args.next()?.starts_with("sse") => protocol = Some(Protocol::Sse),
            "--transport" => protocol = Some(Protocol::Http),
            "--allow-http" | "--debug" | "--silent" => {}
            address if address.starts_with("http") && url.is_none() => url = Some(address),
            _ => return None,
        }
    }
    let url = url?;
    Some(RemoteLaunch {
        headers,
        ..RemoteLaunch::new(protocol.unwrap_or(Protocol::of_url(url)), url)
    })
}
