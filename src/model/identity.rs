//! Telling whether two launches are the same server: the same command and package, or the same host.

use std::path::Path;

use super::{Launch, LocalLaunch, Slot, Template, template};

/// Programs that say nothing of the server until one looks at what they are told to run.
const RUNNERS: [&str; 22] = [
    "npx", "bunx", "pnpx", "pnpm", "yarn", "npm", "bun", "deno", "node", "tsx", "uvx", "uv",
    "pipx", "python", "py", "docker", "podman", "dnx", "go", "java", "sh", "bash",
];
/// More programs that run what they find in the working directory, or start a program that does.
const OTHER_INTERPRETERS: [&str; 18] = [
    "mcpsmgr",
    "cmd",
    "powershell",
    "pwsh",
    "zsh",
    "ruby",
    "bundle",
    "php",
    "perl",
    "dotnet",
    "cargo",
    "make",
    "poetry",
    "pipenv",
    "conda",
    "mise",
    "nix",
    "ts-node",
];
const SUBCOMMANDS: [&str; 6] = ["run", "dlx", "exec", "x", "tool", "container"];
/// Runners that have no subcommands, so that `npx x` runs the package `x`.
const PACKAGE_RUNNERS: [&str; 5] = ["npx", "bunx", "pnpx", "uvx", "dnx"];
/// Runners' flags whose value is the package.
const PACKAGE_FLAGS: [&str; 4] = ["--package", "--from", "--spec", "-p"];
/// How the names of variables and flags end that say where a server connects to.
const ADDRESS_ENDINGS: [&str; 8] = [
    "host", "hostname", "port", "server", "endpoint", "domain", "address", "url",
];
const VALUE_FLAGS: [&str; 40] = [
    "-e",
    "--env",
    "--env-file",
    "-v",
    "--volume",
    "--mount",
    "-p",
    "--publish",
    "--name",
    "--network",
    "--net",
    "-u",
    "--user",
    "-w",
    "--workdir",
    "--entrypoint",
    "--platform",
    "--pull",
    "--add-host",
    "--cap-add",
    "--cap-drop",
    "--security-opt",
    "--memory",
    "--cpus",
    "--label",
    "-l",
    "--tmpfs",
    "--gpus",
    "--shm-size",
    "--restart",
    "--python",
    "--with",
    "--with-editable",
    "--with-requirements",
    "--directory",
    "--project",
    "--index-url",
    "--index",
    "--registry",
    "--extra",
];

/// The command's name, without its directory, extension or version: `/usr/bin/python3.12` is `python`.
pub fn program(command: &str) -> String {
    let name = command
        .rsplit(['/', '\\'])
        .next()
        .unwrap_or(command)
        .to_ascii_lowercase();
    let name = [".exe", ".cmd", ".bat"]
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix))
        .unwrap_or(&name);
    if name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python" {
        "python"
    } else {
        name
    }
    .to_owned()
}

pub fn is_runner(command: &str) -> bool {
    RUNNERS.contains(&program(command).as_str())
}

/// Whether the code that a launch runs can come from the directory that it is started in.
pub fn depends_on_directory(local: &LocalLaunch) -> bool {
    let command = local.command.as_str();
    let is_relative = command.contains(['/', '\\'])
        && Path::new(command).is_relative()
        && !command.starts_with(['~', '$']);
    // An interpreter may stand behind a wrapper, such as `timeout` or `op run`.
    let mut words = local.args.iter().chain([&local.command]);
    let names_interpreter =
        words.any(|word| is_runner(word) || OTHER_INTERPRETERS.contains(&program(word).as_str()));
    // A variable such as `PATH` or `LD_PRELOAD` can choose the code.
    let reads_variables_here = local
        .env_file
        .as_ref()
        .is_some_and(|path| is_in_project(path));
    names_interpreter
        || is_relative
        || command.contains("${workspaceFolder")
        || reads_variables_here
}

/// Whether a path is relative to the project's root, or starts there.
pub fn is_in_project(path: &str) -> bool {
    is_relative_path(path) || path.starts_with("${workspaceFolder")
}

/// Whether a path is relative on every platform, and starts with no reference and no `~`.
pub fn is_relative_path(path: &str) -> bool {
    !path.starts_with(['/', '\\', '~', '$']) && path.get(1..2) != Some(":")
}

/// Whether the launch runs a container image.
pub fn runs_container(launch: &Launch) -> bool {
    launch
        .as_local()
        .is_some_and(|local| is_container(&local.command))
}

pub fn is_container(command: &str) -> bool {
    matches!(program(command).as_str(), "docker" | "podman")
}

/// The index of the argument that a runner runs: a package's command, an image or a script.
pub fn target_index(local: &LocalLaunch) -> Option<usize> {
    if !is_runner(&local.command) {
        return None;
    }
    let has_subcommands = !PACKAGE_RUNNERS.contains(&program(&local.command).as_str());
    let mut args = local.args.iter().map(Template::as_str).enumerate();
    while let Some((index, arg)) = args.next() {
        let is_subcommand = has_subcommands && SUBCOMMANDS.contains(&arg);
        if VALUE_FLAGS.contains(&arg) || PACKAGE_FLAGS.contains(&arg) {
            args.next();
        } else if !arg.starts_with('-') && !is_subcommand {
            return Some(index);
        }
    }
    None
}

/// The package, image or script that a runner runs, as written.
pub fn package(launch: &Launch) -> Option<&str> {
    let local = launch.as_local()?;
    let target = target_index(local)?;
    for (index, arg) in local.args[..target].iter().enumerate() {
        match arg.split_once('=') {
            Some((flag, value)) if names_package(local, flag) => return Some(value),
            _ if names_package(local, arg) => return Some(&local.args[index + 1]),
            _ => {}
        }
    }
    Some(&local.args[target])
}

fn names_package(local: &LocalLaunch, flag: &str) -> bool {
    match flag {
        // For Docker it publishes a port, and for uv it chooses a Python.
        "-p" => program(&local.command) == "npx",
        _ => PACKAGE_FLAGS.contains(&flag),
    }
}

/// `@a/b@1`, `b[cli]==1` and `ghcr.io/a/b:1` without their versions.
pub fn without_version(package: &str) -> &str {
    let last = package
        .rfind('/')
        .map_or(usize::from(package.starts_with('@')), |slash| slash + 1);
    let end = package[last..]
        .find(['@', ':', '=', '>', '<', '~', '['])
        .map_or(package.len(), |found| last + found);
    // `name@npm:other` and `name@https://...` install something else under the name.
    if package[end..].starts_with("@npm:") {
        package
    } else {
        &package[..end]
    }
}

/// The host and port of a URL, as they are written.
fn address(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#', '\\']).next().unwrap_or(rest);
    authority.rsplit('@').next().unwrap_or(authority)
}

pub fn host(url: &str) -> String {
    let address = address(url);
    let end = if address.starts_with('[') {
        address.find(']').map(|at| at + 1)
    } else {
        address.find(':')
    };
    match address[..end.unwrap_or(address.len())]
        .to_ascii_lowercase()
        .as_str()
    {
        "127.0.0.1" | "[::1]" | "0.0.0.0" => "localhost".into(),
        host => host.into(),
    }
}

/// The scheme, host and port of a URL. One with a reference among those is taken whole.
pub fn origin(url: &str) -> String {
    match url::Url::parse(url) {
        Ok(parsed) if !parsed.authority().contains('$') => parsed.origin().ascii_serialization(),
        _ => url.to_owned(),
    }
}

/// Who gets the launch's secrets: an origin, or a program with its package and each address among its
/// arguments and variables.
pub fn recipients(launch: &Launch) -> Vec<String> {
    let local = match launch {
        Launch::Remote(remote) => return vec![origin(&remote.url)],
        Launch::Local(local) => local,
    };
    let mut recipients = vec![of(launch)];
    if !is_runner(&local.command) && local.command.contains(['/', '\\']) {
        recipients.push(local.command.to_string());
    }
    for (slot, text) in launch.strings() {
        let (label, value) = match text.split_once('=') {
            Some((flag, value)) if matches!(slot, Slot::Arg(_) | Slot::Script) => {
                (Some(flag), value)
            }
            _ => (slot.label(), text),
        };
        if text.contains("://") {
            recipients.push(address(text).to_owned());
        } else if label.is_some_and(names_address) {
            recipients.push(value.to_owned());
        }
    }
    recipients
}

fn names_address(label: &str) -> bool {
    let last_word = template::words(label).pop().unwrap_or_default();
    ADDRESS_ENDINGS
        .iter()
        .any(|ending| last_word.ends_with(ending))
        && last_word != "transport"
}

/// Equal for two launches of one server.
pub fn of(launch: &Launch) -> String {
    match launch {
        Launch::Remote(remote) => host(&remote.url),
        Launch::Local(local) => {
            let package = without_version(package(launch).unwrap_or_default());
            format!("{} {package}", program(&local.command))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(line: &str) -> String {
        let mut words = line.split(' ');
        of(&Launch::local(words.next().unwrap(), words))
    }

    #[test]
    fn versions_and_flags_do_not_make_another_server_but_packages_do() {
        assert_eq!(
            identity("npx -y @a/b@1 --x"),
            identity("C:\\node\\npx.cmd @a/b@latest")
        );
        assert_eq!(
            identity("docker run -i -e K -p 1:1 ghcr.io/a/b:2"),
            "docker ghcr.io/a/b"
        );
        assert_eq!(
            identity("uvx --python 3.12 --from b[cli]==1 serve"),
            "uvx b"
        );
        assert_ne!(identity("npx -y @a/b"), identity("npx -y @a/c"));
        assert_ne!(identity("npx b"), identity("npx b@npm:other"));
        assert_eq!(
            host("https://good.example@evil.example:8/x"),
            "evil.example"
        );
    }
}
