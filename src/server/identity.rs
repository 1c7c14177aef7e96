//! Telling whether two launches are the same server: the same command and package, or the same host.

use super::Config;

/// Programs that say nothing of the server until one looks at what they are told to run.
const RUNNERS: [&str; 22] = [
    "npx", "bunx", "pnpx", "pnpm", "yarn", "npm", "bun", "deno", "node", "tsx", "uvx", "uv",
    "pipx", "python", "py", "docker", "podman", "dnx", "go", "java", "sh", "bash",
];
const SUBCOMMANDS: [&str; 6] = ["run", "dlx", "exec", "x", "tool", "container"];
/// Runners that have no subcommands, so that `npx x` runs the package `x`.
const PACKAGE_RUNNERS: [&str; 5] = ["npx", "bunx", "pnpx", "uvx", "dnx"];
/// Runners' flags whose value is the package.
const PACKAGE_FLAGS: [&str; 4] = ["--package", "--from", "--spec", "-p"];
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

pub fn is_container(command: &str) -> bool {
    matches!(program(command).as_str(), "docker" | "podman")
}

/// The index of the argument that a runner runs: a package's command, an image or a script.
pub fn target_index(config: &Config) -> Option<usize> {
    let mut args = config
        .args
        .iter()
        .enumerate()
        .filter(|_| is_runner(&config.command));
    let has_subcommands = !PACKAGE_RUNNERS.contains(&program(&config.command).as_str());
    while let Some((index, arg)) = args.next() {
        let is_subcommand = has_subcommands && SUBCOMMANDS.contains(&arg.as_str());
        if VALUE_FLAGS.contains(&arg.as_str()) || PACKAGE_FLAGS.contains(&arg.as_str()) {
            args.next();
        } else if !arg.starts_with('-') && !is_subcommand {
            return Some(index);
        }
    }
    None
}

/// The package, image or script that a runner runs, as written.
pub fn package(config: &Config) -> Option<&str> {
    let target = target_index(config)?;
    let names_package = |flag: &str| match flag {
        "-p" => program(&config.command) == "npx",
        _ => PACKAGE_FLAGS.contains(&flag),
    };
    let by_flag = config.args[..target]
        .iter()
        .enumerate()
        .find_map(|(index, arg)| match arg.split_once('=') {
            Some((flag, value)) if names_package(flag) => Some(value),
            _ => names_package(arg).then(|| config.args[index + 1].as_str()),
        });
    by_flag.or(Some(&config.args[target]))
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

pub fn host(url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#', '\\']).next().unwrap_or(rest);
    let address = authority.rsplit('@').next().unwrap_or(authority);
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

/// Equal for two launches of one server.
pub fn of(config: &Config) -> String {
    match package(config) {
        _ if config.is_remote() => host(&config.url),
        Some(package) => format!("{} {}", program(&config.command), without_version(package)),
        None => format!("{} ", program(&config.command)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(line: &str) -> String {
        let mut words = line.split(' ');
        of(&Config::stdio(words.next().unwrap(), words))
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
