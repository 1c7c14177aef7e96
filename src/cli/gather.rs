//! What `add` and `install` share: from arguments to servers that are ready to store.

use anyhow::{Context as _, Result, bail};
use clap::Args;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::App;
use crate::agent::transport_by_url;
use crate::edit::Map;
use crate::error::advise;
use crate::net;
use crate::server::{Config, Input, ServerName, Transport, credentials, template};
use crate::source::bind::{Ask, Binder, Bound, check_given};
use crate::source::{self, Basis, Resolution, Source};
use crate::sync::is_same_source;

#[derive(Args, Default)]
pub struct SourceArgs {
    /// Give a value that the server asks for; repeatable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair::<'='>)]
    pub vars: Vec<(String, String)>,
    /// Set the manifest's `port` variable
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    /// Store the server under this name
    #[arg(long)]
    pub name: Option<String>,
    /// Define a remote server by hand
    #[arg(long, conflicts_with_all = ["command", "env"], help_heading = "By hand")]
    pub url: Option<String>,
    /// How to reach --url [default: sse if it ends in /sse, else http]
    #[arg(long, value_parser = ["stdio", "http", "streamable-http", "sse"], help_heading = "By hand")]
    pub transport: Option<String>,
    /// A header for --url; repeatable
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = header, help_heading = "By hand")]
    pub headers: Vec<(String, String)>,
    /// A variable for the command; repeatable
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair::<'='>, requires = "command", help_heading = "By hand")]
    pub env: Vec<(String, String)>,
    /// Define a local server by hand
    #[arg(last = true, value_name = "COMMAND", help_heading = "By hand")]
    pub command: Vec<String>,
}

pub fn pair<const SEPARATOR: char>(text: &str) -> Result<(String, String), String> {
    let (name, value) = text
        .split_once(SEPARATOR)
        .filter(|(name, _)| !name.trim().is_empty())
        .ok_or(format!("expected NAME{SEPARATOR}VALUE"))?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

fn header(text: &str) -> Result<(String, String), String> {
    let by_equals = text
        .find(['=', ':'])
        .is_some_and(|at| text[at..].starts_with('='));
    if by_equals {
        pair::<'='>(text)
    } else {
        pair::<':'>(text)
    }
    .map(|(name, value)| (name, value.trim().to_owned()))
}

impl SourceArgs {
    pub fn given(&self) -> IndexMap<String, String> {
        self.vars
            .iter()
            .cloned()
            .chain(self.port.map(|port| ("port".to_owned(), port.to_string())))
            .collect()
    }

    pub fn is_by_hand(&self) -> bool {
        self.url.is_some() || !self.command.is_empty()
    }

    /// `positional` may give the name, as in `add docs -- npx docs-mcp`.
    pub fn by_hand(&self, positional: &[String]) -> Result<Resolution> {
        let name = match (&self.name, positional) {
            (Some(name), []) | (None, [name]) => name.parse()?,
            (None, []) => {
                return Err(advise(
                    "a server defined by hand needs a name",
                    "Pass `--name NAME`",
                ));
            }
            _ => bail!("give either sources, or one name with `--url` or `-- COMMAND`"),
        };
        let stated = self.transport.as_deref().and_then(Transport::parse);
        let config = match (&self.url, self.command.split_first()) {
            (Some(url), _) if stated != Some(Transport::Stdio) => Config {
                headers: self.headers.iter().cloned().collect(),
                ..Config::remote(stated.unwrap_or(transport_by_url(url)), url)
            },
            (None, Some((command, args)))
                if self.headers.is_empty()
                    && stated.is_none_or(|stated| stated == Transport::Stdio) =>
            {
                Config {
                    env: self.env.iter().cloned().collect(),
                    ..Config::stdio(command, args)
                }
            }
            _ => bail!(
                "`--header` and a remote `--transport` go with `--url`, and `--transport stdio` with a command"
            ),
        };
        source::by_hand(name, config)
    }

    /// Applies `--name` and the flags that refine what a source gave.
    pub fn refine(&self, resolutions: &mut [Resolution]) -> Result<()> {
        let mut servers: Vec<_> = resolutions
            .iter_mut()
            .flat_map(|resolution| &mut resolution.servers)
            .collect();
        if self.name.is_none() && self.headers.is_empty() && self.transport.is_none() {
            return Ok(());
        }
        let [server] = &mut servers[..] else {
            bail!("`--name`, `--header` and `--transport` need a source with exactly one server")
        };
        if let Some(name) = self.name.as_ref().filter(|name| **name != *server.name) {
            let former = std::mem::replace(&mut server.name, name.parse()?);
            server.origin.get_or_insert_default().name = Some(former);
        }
        if !self.headers.is_empty() || self.transport.is_some() {
            let config = &mut server.variants.default;
            let transport = self
                .transport
                .as_deref()
                .and_then(Transport::parse)
                .unwrap_or(config.transport);
            anyhow::ensure!(
                config.is_remote() && transport != Transport::Stdio,
                "`--header` and `--transport` apply to remote servers only"
            );
            config.headers.extend(self.headers.iter().cloned());
            config.transport = transport;
        }
        Ok(())
    }
}

/// Resolves a source, and lets a terminal user choose among its launches or a file's servers.
pub fn fetch(app: &App, source: &Source, typed: &str) -> Result<Resolution> {
    let resolver = app.resolver()?;
    let mut found = match source.needs_network() {
        true => app.ui.waiting(&format!("Fetching {typed}"), || {
            net::block_on(resolver.resolve(source, typed))
        })?,
        false => resolver.resolve_local(source, typed)?,
    };
    let describe = |found: &Resolution| {
        format!(
            "{}  ({})",
            summary(&found.servers[0].variants.default),
            found.evidence.as_deref().unwrap_or_default()
        )
    };
    let index = match found.len() > 1 && app.ui.interactive {
        true => app.ui.choose(
            "It can run in several ways. Which one?",
            &found.iter().map(describe).collect::<Vec<_>>(),
        )?,
        false => 0,
    };
    let mut chosen = found.swap_remove(index);
    if chosen.basis == Basis::Own && chosen.servers.len() > 1 && app.ui.interactive {
        let items: Vec<_> = chosen
            .servers
            .iter()
            .map(|server| (server.name.to_string(), true))
            .collect();
        let ticked = app.ui.tick("Which servers?", &items)?;
        chosen.servers = ticked
            .into_iter()
            .map(|index| chosen.servers[index].clone())
            .collect();
    }
    Ok(chosen)
}

pub fn summary(config: &Config) -> String {
    credentials::mask_config(config, &[]).summary()
}

/// Shows everything that a fetched definition would run or send, before any value is asked for.
pub fn present(app: &App, resolution: &Resolution) -> Result<()> {
    app.ui.say(&format!(
        "From {}:",
        resolution.evidence.as_deref().unwrap_or("the source")
    ));
    for server in &resolution.servers {
        let whose = std::iter::once(String::new()).chain(
            server
                .variants
                .overrides
                .keys()
                .map(|agent| format!(" (for {agent})")),
        );
        for (config, whose) in server
            .variants
            .all()?
            .iter()
            .map(|config| credentials::mask_config(config, &[]))
            .zip(whose)
        {
            app.ui
                .say(&format!("  {}{whose}: {}", server.name, config.summary()));
            let one_line = |text: &String| text.replace('\n', "\\n");
            config.env.iter().for_each(|(name, value)| {
                app.ui
                    .say(&format!("    {}={}", one_line(name), one_line(value)))
            });
            config
                .headers
                .iter()
                .for_each(|(name, value)| app.ui.say(&format!("    {name}: {value}")));
            config
                .cwd
                .iter()
                .for_each(|cwd| app.ui.say(&format!("    in {}", one_line(cwd))));
            config
                .native
                .iter()
                .for_each(|(key, value)| app.ui.say(&format!("    {}: {value}", one_line(key))));
        }
    }
    Ok(())
}

/// Presents what was fetched and gives its inputs their values.
pub fn bind(app: &App, resolution: Resolution, given: &IndexMap<String, String>) -> Result<Bound> {
    let stored = resolution.servers.iter().filter_map(|fresh| {
        app.store
            .find(&fresh.name)
            .ok()
            .flatten()
            .filter(|stored| is_same_source(&stored.source, &fresh.source))
    });
    let earlier: Vec<_> = stored.collect();
    resolution
        .warnings
        .iter()
        .for_each(|warning| app.ui.warn(warning));
    let secrets = app.store.secrets()?;
    let binder = Binder {
        context: &app.context,
        given,
        earlier: &earlier,
        secrets: &secrets,
        keep_missing: app.options.dry_run,
    };

    let is_known = |bound: Bound| {
        let resolved = |server: &crate::server::Definition| server.as_resolved().cloned();
        bound
            .resolution
            .servers
            .iter()
            .map(resolved)
            .eq(earlier.iter().map(resolved))
    };
    if resolution.basis != Basis::Own && !binder.bind(resolution.clone(), None).is_ok_and(is_known)
    {
        present(app, &resolution)?;
        if resolution.basis >= Basis::Cloned
            && !(app.ui.interactive || app.options.yes || app.options.dry_run)
        {
            return Err(advise(
                "this has to be confirmed, and there is no terminal to do that in",
                "Check it, then accept it with `-y`",
            ));
        }
    }
    let mut ask = |input: &Input| app.ui.value_for(input);
    binder.bind(resolution, app.ui.interactive.then_some(&mut ask as Ask))
}

/// Fails on a `--var` that none of `resolutions` takes, nor any of the names in `also`.
pub fn check_values(
    given: &IndexMap<String, String>,
    resolutions: &[Resolution],
    also: &[String],
) -> Result<()> {
    let inputs = resolutions
        .iter()
        .flat_map(|resolution| &resolution.inputs)
        .map(|input| input.name.as_str());
    check_given(given, inputs.chain(also.iter().map(String::as_str)))
}

/// The `servers` and `inputs` of the JSON output.
pub fn describe(bound: &[Bound]) -> Map {
    let server = |server: &crate::server::Definition| {
        let mut map = server.to_map();
        map.retain(|key, _| key != "origin" && key != "inputs");
        credentials::mask(&map.into(), &[])
    };
    let servers: Value = bound
        .iter()
        .flat_map(|bound| &bound.resolution.servers)
        .map(server)
        .collect();
    let inputs: Vec<&Input> = bound
        .iter()
        .flat_map(|bound| &bound.resolution.inputs)
        .collect();
    let evidence: Vec<&String> = bound
        .iter()
        .filter_map(|bound| bound.resolution.evidence.as_ref())
        .collect();
    Map::from_iter([
        ("servers".to_owned(), servers),
        ("inputs".to_owned(), json!(inputs)),
        ("evidence".to_owned(), json!(evidence)),
    ])
}

pub fn enter_by_hand(app: &App) -> Result<Resolution> {
    let ui = app.ui;
    let name: ServerName = loop {
        match ui.text("Name", false)?.parse() {
            Ok(name) => break name,
            Err(error) => ui.error(&error),
        }
    };
    let launch = ui.text("Command line or URL", false)?;
    let is_remote = launch.starts_with("http://") || launch.starts_with("https://");
    let mut config = if is_remote {
        Config::remote(transport_by_url(&launch), launch)
    } else {
        let words = shlex::split(&launch)
            .filter(|words| !words.is_empty())
            .context("the command line has an unclosed quote")?;
        Config::stdio(&words[0], &words[1..])
    };
    loop {
        let key = ui.text(
            if is_remote {
                "Header name (empty to finish)"
            } else {
                "Variable name (empty to finish)"
            },
            true,
        )?;
        if key.is_empty() {
            return source::by_hand(name, config);
        }
        let value = template::escape(&ui.hidden(&format!("Value of {key}"), true)?);
        if is_remote {
            &mut config.headers
        } else {
            &mut config.env
        }
        .insert(key, value);
    }
}
