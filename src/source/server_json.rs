//! `server.json`, the MCP Registry's description of a server. Older files use snake_case keys.

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::metadata::short_name;
use super::{Basis, Resolution};

use crate::context::Context;
use crate::edit::Map;
use crate::model::template::{self, variable_name, words};
use crate::model::{
    Definition, Input, Launch, LocalLaunch, Protocol, Provenance, RemoteLaunch, ServerName,
    Transport, credentials, identity, scalar_text,
};

/// The registry's copy names a version that was published. A repository's is often stale, or a template.
#[derive(Clone, Copy, PartialEq)]
pub enum Versions {
    Pinned,
    Ignored,
}

/// One way to run the server, and the values that it asks for.
pub struct Offer {
    pub launch: Launch,
    pub inputs: Vec<Input>,
}

/// The file as a source of its own, with a resolution for each launch and those that can run here first.
pub fn resolve(data: &Map, context: &Context) -> Result<Vec<Resolution>> {
    let name = server_name(data).context("`name` is missing")?;
    let mut offers = offers(data, Versions::Pinned);
    ensure!(
        !offers.is_empty(),
        "it has no remote, and no npm, PyPI, OCI or NuGet package that speaks stdio"
    );
    offers.sort_by_cached_key(|Offer { launch, .. }| {
        (
            launch
                .as_local()
                .is_some_and(|local| context.which(&local.command).is_none()),
            identity::runs_container(launch),
            launch.transport() == Transport::Sse,
        )
    });
    let resolution = |Offer { launch, inputs }| {
        let description = data.get("description").and_then(scalar_text);
        let servers = vec![Definition {
            description,
            ..Definition::new(name.clone(), Provenance::Unstated, launch)
        }];
        Resolution {
            servers,
            inputs,
            basis: Basis::Declared,
            evidence: Some("server.json".into()),
            ..Resolution::default()
        }
        .with_implied_inputs(true)
    };
    offers.into_iter().map(resolution).collect()
}

/// `io.github.acme/notes-mcp` gives `notes`, and `com.acme/mcp` gives `acme`.
fn server_name(data: &Map) -> Option<ServerName> {
    let (space, name) = data
        .get("name")?
        .as_str()
        .map(|name| name.split_once('/').unwrap_or(("", name)))?;
    short_name(name)
        .or_else(|| space.rsplit('.').find_map(short_name))
        .or(ServerName::nearest(name))
}

pub fn offers(data: &Map, versions: Versions) -> Vec<Offer> {
    let server = server_name(data).map_or("server".into(), |name| name.to_string());
    let list = |key: &str| {
        data.get(key)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
    };
    let read = |read: &dyn Fn(&mut Reader) -> Option<Launch>| {
        let mut reader = Reader {
            server: &server,
            inputs: Vec::new(),
        };
        let launch = read(&mut reader).filter(|launch| launch.validate().is_ok())?;
        reader
            .inputs
            .retain(|input| launch.references().contains_key(input.name.as_str()));
        Some(Offer {
            launch,
            inputs: reader.inputs,
        })
    };
    let packages =
        list("packages").filter_map(|package| read(&|reader| reader.package(package, versions)));
    packages
        .chain(list("remotes").filter_map(|remote| read(&|reader| reader.remote(remote))))
        .collect()
}

fn field<'a>(item: &'a Value, key: &str) -> &'a Value {
    item.get(key).unwrap_or_else(|| &item[words(key).join("_")])
}

fn text(item: &Value, key: &str) -> Option<String> {
    scalar_text(field(item, key)).filter(|text| !text.is_empty())
}

fn items<'a>(item: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    field(item, key).as_array().into_iter().flatten()
}

struct Reader<'a> {
    server: &'a str,
    inputs: Vec<Input>,
}

impl Reader<'_> {
    fn package(&mut self, package: &Value, versions: Versions) -> Option<Launch> {
        let transport =
            text(field(package, "transport"), "type").and_then(|kind| Transport::parse(&kind));
        transport
            .is_none_or(|transport| transport == Transport::Stdio)
            .then_some(())?;
        let id = text(package, "identifier")
            .or(text(package, "name"))
            .filter(|id| !id.starts_with('-'))?;
        let is_real = |version: &str| {
            version.starts_with(|c: char| c.is_ascii_digit() || c == 'v')
                && !version.contains(['$', '{', '<'])
        };
        let version = text(package, "version")
            .filter(|version| versions == Versions::Pinned && is_real(version));
        let bare = identity::without_version(&id).trim_end_matches([':', '$']);
        let pinned = |mark: &str| {
            version
                .as_ref()
                .map_or(bare.to_owned(), |version| format!("{bare}{mark}{version}"))
        };
        let (mut local, target) = match text(package, "registryType")
            .or(text(package, "registryName"))?
            .as_str()
        {
            "npm" => (LocalLaunch::new("npx", ["-y"]), pinned("@")),
            "pypi" => (LocalLaunch::new("uvx", [""; 0]), pinned("@")),
            "nuget" => (LocalLaunch::new("dnx", ["--yes"]), pinned("@")),
            "oci" | "docker" => {
                let has_tag =
                    versions == Versions::Pinned && bare != id && !id.contains(['$', '{', '<']);
                (
                    LocalLaunch::new("docker", ["run", "-i", "--rm"]),
                    if has_tag { id.clone() } else { pinned(":") },
                )
            }
            _ => return None,
        };

        // Authors put the runner's own words, the package and even the server's arguments among the runtime's.
        let (mut after, mut names_package) = (Vec::new(), false);
        for argument in items(package, "runtimeArguments") {
            let words = self.argument(argument);
            let is_named = text(argument, "type").as_deref() == Some("named");
            names_package |= words
                .first()
                .is_some_and(|word| word == "--from" || word == "--package");
            match &words[..] {
                [word] if local.has_arg(word) || identity::without_version(word) == bare => {}
                [word] if names_package && !word.starts_with('-') => after.extend(words),
                _ if after.is_empty()
                    && (is_named
                        || identity::is_container(&local.command)
                        || words.iter().all(|word| word.starts_with('-'))) =>
                {
                    local.args.extend(words.iter().map(Into::into))
                }
                _ => after.extend(words),
            }
        }
        for variable in items(package, "environmentVariables") {
            let Some(name) = text(variable, "name").filter(|name| template::is_identifier(name))
            else {
                continue;
            };
            let value = self.value(variable, name.clone());
            if identity::is_container(&local.command) && !local.has_arg(&name) {
                local.args.extend(["-e".into(), name.as_str().into()]);
            }
            local.env.insert(name, value.into());
        }
        if !names_package || after.is_empty() {
            local.args.push(target.into());
        }
        let rest: Vec<String> = after
            .into_iter()
            .chain(items(package, "packageArguments").flat_map(|argument| self.argument(argument)))
            .collect();
        if local.command == "dnx" && !rest.is_empty() {
            local.args.push("--".into());
        }
        local.args.extend(rest.iter().map(Into::into));
        Some(Launch::Local(local))
    }

    fn argument(&mut self, argument: &Value) -> Vec<String> {
        let flag = text(argument, "name")
            .filter(|_| text(argument, "type").as_deref() != Some("positional"));
        let is_stated = text(argument, "value").is_some();
        let is_required = field(argument, "isRequired") == true;
        let label = flag
            .clone()
            .or(text(argument, "valueHint"))
            .or(text(argument, "name"))
            .unwrap_or("argument".into());
        let flag = flag.map(|flag| {
            if flag.starts_with('-') {
                flag
            } else {
                format!("--{flag}")
            }
        });
        match flag {
            // An optional argument's default is what the server does anyway.
            _ if !is_stated
                && !is_required
                && (flag.is_none() || text(argument, "default").is_some()) =>
            {
                Vec::new()
            }
            Some(flag) if !is_stated && text(argument, "format").as_deref() == Some("boolean") => {
                is_required.then_some(flag).into_iter().collect()
            }
            flag => flag
                .into_iter()
                .chain([self.value(argument, variable_name(&format!("{} {label}", self.server)))])
                .collect(),
        }
    }

    fn remote(&mut self, remote: &Value) -> Option<Launch> {
        let url = self.fill(&text(remote, "url")?, remote, true);
        let stated = text(remote, "type")
            .or(text(remote, "transportType"))
            .and_then(|kind| Transport::parse(&kind));
        // Some files still say `sse` for an endpoint that has long moved on.
        let is_doubtful =
            stated == Some(Transport::Sse) && url.trim_end_matches('/').ends_with("/mcp");
        let protocol = match stated {
            Some(stated) if !is_doubtful => stated.protocol()?,
            _ => Protocol::of_url(&url),
        };
        let mut launch = RemoteLaunch::new(protocol, url);
        for header in items(remote, "headers") {
            let Some(name) = text(header, "name") else {
                continue;
            };
            let value = self.value(header, credentials::name_for(self.server, Some(&name)));
            let lacks_scheme =
                name.eq_ignore_ascii_case("authorization") && text(header, "value").is_none();
            let value = if lacks_scheme {
                format!("Bearer {value}")
            } else {
                value
            };
            launch.headers.insert(name, value.into());
        }
        Some(Launch::Remote(launch))
    }

    /// The stated value with its `{variables}` as references, or else a reference to an input called `name`.
    fn value(&mut self, item: &Value, name: String) -> String {
        match text(item, "value") {
            Some(value) => self.fill(&value, item, field(item, "isRequired") == true),
            None => self.input(name, item, field(item, "isRequired") == true, false),
        }
    }

    fn fill(&mut self, value: &str, item: &Value, required: bool) -> String {
        let is_secret = field(item, "isSecret") == true;
        let mut parts = value.split('{');
        let mut out = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            match part
                .split_once('}')
                .filter(|(name, _)| template::is_identifier(&name.replace('-', "_")))
            {
                Some((name, rest)) => {
                    let (declared, is_reference) =
                        (&field(item, "variables")[name], out.ends_with('$'));
                    out.truncate(out.len() - usize::from(is_reference));
                    let is_own = is_reference || name == name.to_uppercase();
                    let name = variable_name(&if is_own {
                        name.to_owned()
                    } else {
                        format!("{} {name}", self.server)
                    });
                    let needed = required
                        || field(declared, "isRequired") == true
                        || text(declared, "default").is_some();
                    out += &(self.input(name, declared, needed, is_secret) + rest);
                }
                None => out += &format!("{{{part}"),
            }
        }
        out
    }

    fn input(&mut self, name: String, item: &Value, required: bool, is_secret: bool) -> String {
        let reference = template::reference(&name);
        let declared = if is_secret {
            Some(true)
        } else {
            field(item, "isSecret").as_bool()
        };
        let secret = declared.unwrap_or_else(|| credentials::is_secret_name(&name));
        if self.inputs.iter().all(|input| input.name != name) {
            let default = text(item, "default").filter(|_| required && !secret);
            self.inputs.push(Input {
                name,
                required,
                secret,
                is_secrecy_declared: declared.is_some(),
                default,
                description: text(item, "description"),
                ..Input::default()
            });
        }
        reference
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(data: Value, versions: Versions) -> Vec<String> {
        offers(data.as_object().unwrap(), versions)
            .iter()
            .map(|offer| offer.launch.summary())
            .collect()
    }

    #[test]
    fn each_kind_of_package_gets_its_runner_and_only_a_real_version() {
        let key = json!([{"name": "KEY", "is_required": true}]);
        let data = json!({"name": "com.acme/mcp", "packages": [
            {"registryType": "npm", "identifier": "@acme/mcp", "version": "1.2.0", "packageArguments": [
                {"type": "named", "name": "--root", "isRequired": true}, {"type": "named", "name": "--mode", "default": "x"}]},
            {"registry_type": "pypi", "identifier": "acme", "version": "{{VERSION}}", "runtime_arguments": [
                {"type": "named", "name": "--python", "value": "3.13"}, {"type": "positional", "value": "acme"}, {"type": "positional", "value": "serve"}]},
            {"registryType": "oci", "identifier": "ghcr.io/acme/mcp:${VERSION}", "environment_variables": key},
            {"registryType": "nuget", "identifier": "Acme.Mcp", "version": "2.0", "packageArguments": [{"type": "positional", "value": "start"}]},
            {"registryType": "npm", "identifier": "listener", "transport": {"type": "streamable-http"}},
            {"registryType": "mcpb", "identifier": "https://h/a.mcpb"},
        ], "remotes": [{"type": "streamable-http", "url": "https://h/{org}/mcp", "variables": {"org": {}}}]});
        assert_eq!(
            lines(data.clone(), Versions::Pinned),
            [
                "npx -y @acme/mcp@1.2.0 --root ${ACME_ROOT}",
                "uvx --python 3.13 acme serve",
                "docker run -i --rm -e KEY ghcr.io/acme/mcp",
                "dnx --yes Acme.Mcp@2.0 -- start",
                "https://h/${ACME_ORG}/mcp",
            ]
        );
        assert_eq!(
            lines(data, Versions::Ignored)[0],
            "npx -y @acme/mcp --root ${ACME_ROOT}"
        );
    }
}
