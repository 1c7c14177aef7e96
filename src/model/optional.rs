//! Taking an optional input that has no value out of a launch.

use super::credentials::is_secret_name;
use super::launch::{Launch, LocalLaunch, RemoteLaunch, is_bare_flag};
use super::template::{self, Template, words};

/// A flag that ends in one of these words names the value that follows it.
const VALUE_NOUNS: [&str; 30] = [
    "account",
    "address",
    "config",
    "database",
    "db",
    "dir",
    "directory",
    "endpoint",
    "env",
    "file",
    "folder",
    "header",
    "host",
    "id",
    "level",
    "mode",
    "model",
    "mount",
    "name",
    "org",
    "path",
    "port",
    "profile",
    "project",
    "region",
    "repository",
    "root",
    "uri",
    "url",
    "user",
];

impl Launch {
    /// Drops each setting that needs the variable `name`, with the flag that introduces it.
    pub fn without(&self, name: &str) -> Self {
        match self {
            Self::Local(local) => Self::Local(local_without(local, name)),
            Self::Remote(remote) => Self::Remote(remote_without(remote, name)),
        }
    }
}

fn needs(text: &str, name: &str) -> bool {
    template::references(text).any(|(found, default)| found == name && default.is_none())
}

fn local_without(local: &LocalLaunch, name: &str) -> LocalLaunch {
    let mut args: Vec<Template> = Vec::new();
    let mut previous = "";
    for arg in &local.args {
        // `docker run -e K` hands on the variable `K`, and goes when that does.
        let forwards_dropped_variable = ["-e", "--env"].contains(&previous)
            && local
                .env
                .get(&**arg)
                .is_some_and(|value| needs(value, name));
        if !needs(arg, name) && !forwards_dropped_variable {
            args.push(arg.clone());
        } else if !arg.starts_with('-') && introduces(previous, name) {
            args.pop_if(|last| *last == previous);
        }
        previous = arg;
    }
    let mut kept = LocalLaunch {
        args,
        ..local.clone()
    };
    kept.env.retain(|_, value| !needs(value, name));
    kept.cwd.take_if(|cwd| needs(cwd, name));
    kept.env_file.take_if(|path| needs(path, name));
    kept
}

/// Whether `flag` takes the input `name` as its value. Without a sign of that the flag stays: to
/// drop a switch such as `--read-only` would widen what the server may do, and nobody would see it.
fn introduces(flag: &str, name: &str) -> bool {
    if !is_bare_flag(flag) {
        return false;
    }
    if !flag.starts_with("--") || is_secret_name(flag) {
        return true;
    }
    let flag_words = words(flag);
    let Some(last_word) = flag_words.last() else {
        return false;
    };
    let is_named_alike = words(name).iter().any(|word| {
        word == last_word
            || (word.len().min(last_word.len()) >= 3
                && (word.starts_with(last_word) || last_word.starts_with(word)))
    });
    is_named_alike || VALUE_NOUNS.contains(&last_word.as_str())
}

fn remote_without(remote: &RemoteLaunch, name: &str) -> RemoteLaunch {
    let mut kept = remote.clone();
    kept.headers.retain(|_, value| !needs(value, name));
    kept.bearer_variable.take_if(|variable| variable == name);
    if let Some((base, query)) = remote.url.split_once('?') {
        let pairs: Vec<&str> = query.split('&').filter(|pair| !needs(pair, name)).collect();
        kept.url = if pairs.is_empty() {
            base.into()
        } else {
            format!("{base}?{}", pairs.join("&")).into()
        };
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unset_input_takes_its_flag_and_its_forwarding_with_it() {
        let args = ["run", "-e", "K", "img", "--key", "${K}", "--ro", "--k=${K}"];
        let mut launch = Launch::local("docker", args);
        launch.settings_mut().insert("K".into(), "${K}".into());
        assert_eq!(
            launch.without("K"),
            Launch::local("docker", ["run", "img", "--ro"])
        );
        assert_eq!(
            Launch::at_url("https://a/m?k=${K}&b=1")
                .without("K")
                .summary(),
            "https://a/m?b=1"
        );
    }

    #[test]
    fn a_switch_before_an_unset_positional_input_stays() {
        for (flag, name, expected) in [
            ("--read-only", "DIR", "x --read-only"),
            ("--no-network", "DATABASE_URL", "x --no-network"),
            ("--strict", "FILE", "x --strict"),
            ("--directory", "DIR", "x"),
            ("--workspace", "SLACK_WORKSPACE", "x"),
            ("--base-url", "INSTANCE", "x"),
            ("-p", "LISTEN", "x"),
        ] {
            let launch = Launch::local("x", [flag.into(), Template::reference(name)]);
            assert_eq!(launch.without(name).summary(), expected);
        }
    }
}
