//! From a source to servers that are ready to store: fetching, showing, and asking for values.

use std::path::Path;

use anyhow::{Context as _, Result};
use indexmap::IndexMap;
use serde_json::json;

use super::{App, review};
use crate::edit::Map;
use crate::model::credentials::Mask;
use crate::model::{Definition, Input, Launch, ServerName, Template};
use crate::net;
use crate::ops::add::Add;
use crate::ops::{Proposal, Secrecy};
use crate::project::{Layers, Server, View};
use crate::source::bind::{Ask, Binder, Bound, check_given};
use crate::source::successors::have_same_source;
use crate::source::{self, Basis, Resolution, Source};
use crate::store::Secret;

/// The ways to run a source, best first.
pub fn resolve(app: &App, source: &Source, typed: &str) -> Result<Vec<Resolution>> {
    let resolver = app.resolver()?;
    if !source.needs_network() {
        return resolver.resolve_local(source, typed);
    }
    app.ui.waiting(&format!("Fetching {typed}"), || {
        net::block_on(resolver.resolve(source, typed))
    })
}

/// Resolves a source, and lets a terminal user choose among its launches or a file's servers.
pub fn fetch(app: &App, source: &Source, typed: &str) -> Result<Resolution> {
    choose(app, resolve(app, source, typed)?, source, typed)
}

/// The second half of [`fetch`], for a source that has been resolved.
pub fn choose(
    app: &App,
    mut found: Vec<Resolution>,
    source: &Source,
    typed: &str,
) -> Result<Resolution> {
    let mut index = 0;
    if found.len() > 1 && app.ui.interactive {
        let items: Vec<String> = found.iter().map(describe_choice).collect();
        index = app
            .ui
            .choose("It can run in several ways. Which one?", &items)?;
    }
    let mut chosen = found.swap_remove(index);
    if source.is_file() {
        chosen.evidence.get_or_insert_with(|| typed.to_owned());
    }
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

fn describe_choice(resolution: &Resolution) -> String {
    let evidence = resolution.evidence.as_deref().unwrap_or_default();
    format!("{}  ({evidence})", summary(resolution.servers[0].launch()))
}

/// A launch in one line, without its secrets.
pub fn summary(launch: &Launch) -> String {
    Mask::default().launch(&launch.clone().into()).summary()
}

/// What the user has from a source already. Its values carry over to what the source gives now.
#[derive(Default)]
pub struct Earlier {
    pub definitions: Vec<Definition>,
    secrets: IndexMap<String, Secret>,
    /// What has the names of the new servers now, from whatever source.
    replaced: Vec<Definition>,
}

impl Earlier {
    pub fn of<'s>(servers: impl IntoIterator<Item = &'s Server>) -> Self {
        let mut earlier = Self::default();
        for server in servers.into_iter().filter(|server| server.is_accepted) {
            earlier.definitions.push(server.definition.clone());
            for (key, stored) in &server.secrets {
                earlier
                    .secrets
                    .entry(key.clone())
                    .or_insert(stored.secret.clone());
            }
        }
        earlier
    }

    /// The servers in `view` that have the names and the source of those in `resolution`.
    pub fn find(layers: &Layers, view: View, resolution: &Resolution) -> Result<Self> {
        let mut servers = Vec::new();
        let mut replaced = Vec::new();
        for fresh in &resolution.servers {
            let Ok(Some(server)) = layers.find(&fresh.name, view) else {
                continue;
            };
            if server.is_accepted {
                replaced.push(server.definition.clone());
            }
            if fresh.source().is_some() && have_same_source(&server.definition, fresh) {
                servers.push(layers.with_origin(server)?);
            }
        }
        Ok(Self {
            replaced,
            ..Self::of(&servers)
        })
    }

    pub fn binder<'b>(&'b self, app: &'b App, given: &'b IndexMap<String, String>) -> Binder<'b> {
        Binder {
            context: &app.context,
            given,
            earlier: &self.definitions,
            secrets: &self.secrets,
            keep_missing: app.options.dry_run,
        }
    }
}

fn present(app: &App, resolution: &Resolution, earlier: &Earlier) -> Result<()> {
    let mut proposals = Vec::new();
    for server in &resolution.servers {
        let old = earlier.replaced.iter().find(|old| old.name == server.name);
        proposals.push(Proposal {
            pin: Vec::new(),
            new: server.clone(),
            old: old.cloned(),
        });
    }
    review::show(
        app,
        resolution.evidence.as_deref().unwrap_or("the source"),
        &proposals,
    )
}

/// A file in the project may have come with a clone, and so is not the user's own word.
pub fn distrust_if_in_project(app: &App, path: &Path, resolution: &mut Resolution) {
    let context = &app.context;
    if context.is_in_project()
        && path.starts_with(&context.project)
        && resolution.basis < Basis::Cloned
    {
        resolution.basis = Basis::Cloned;
        resolution
            .evidence
            .get_or_insert_with(|| context.show(path));
    }
}

/// Presents what was fetched, unless the user has it already, and gives its inputs their values.
pub fn bind(
    app: &App,
    resolution: Resolution,
    earlier: &Earlier,
    given: &IndexMap<String, String>,
) -> Result<Bound> {
    for warning in &resolution.warnings {
        app.ui.warn(warning);
    }
    let binder = earlier.binder(app, given);
    let is_typed_by_hand = resolution.basis == Basis::Own && resolution.evidence.is_none();
    if !is_typed_by_hand && !binder.gives_nothing_new(&resolution) {
        present(app, &resolution, earlier)?;
        if resolution.basis >= Basis::Cloned {
            review::ensure_can_confirm(app)?;
        }
    }
    ask_and_bind(app, &binder, resolution)
}

/// Binds a resolution, and asks a terminal user for the values that are missing.
pub fn ask_and_bind(app: &App, binder: &Binder, resolution: Resolution) -> Result<Bound> {
    let mut ask = |input: &Input| app.ui.value_for(input);
    binder.bind(resolution, app.ui.interactive.then_some(&mut ask as Ask))
}

/// Asks a terminal user for the values that one agent prompts for, where a target has no such prompt.
pub fn ask_for_prompted_values(app: &App, request: &mut Add) -> Result<()> {
    if !app.ui.interactive {
        return Ok(());
    }
    for input in request.unanswered_prompts(&app.layers()?)? {
        if let Some(default) = &input.default {
            app.ui.say(&format!(
                "{} is `{default}` unless you give another value",
                input.name
            ));
        }
        if let Some(value) = app.ui.value_for(&input)? {
            request.given.insert(input.name, value);
        }
    }
    Ok(())
}

/// Fails on a `--var` that none of `resolutions` takes, nor any of the names in `also`.
pub fn check_values<'r>(
    given: &IndexMap<String, String>,
    resolutions: impl IntoIterator<Item = &'r Resolution>,
    also: &[String],
) -> Result<()> {
    let inputs = resolutions
        .into_iter()
        .flat_map(|resolution| &resolution.inputs);
    let mut names: Vec<&str> = inputs.map(|input| input.name.as_str()).collect();
    names.extend(also.iter().map(String::as_str));
    check_given(given, names.into_iter())
}

/// The `servers`, `inputs` and `evidence` of the JSON output.
pub fn describe<'b>(bound: impl IntoIterator<Item = &'b Bound>, secrecy: &Secrecy) -> Result<Map> {
    let mut servers = Vec::new();
    let mut inputs = Vec::new();
    let mut evidence = Vec::new();
    for Bound { resolution, .. } in bound {
        for server in &resolution.servers {
            let variants = server
                .variants
                .map(|config| secrecy.conceal(config, &server.name))?;
            let mut map = Definition {
                variants,
                ..server.clone()
            }
            .to_map();
            map.retain(|key, _| key != "origin" && key != "inputs");
            servers.push(Mask::default().data(&map.into()));
        }
        inputs.extend(&resolution.inputs);
        evidence.extend(&resolution.evidence);
    }
    Ok(Map::from_iter([
        ("servers".to_owned(), json!(servers)),
        ("inputs".to_owned(), json!(inputs)),
        ("evidence".to_owned(), json!(evidence)),
    ]))
}

/// Asks for a server's name, launch and settings.
pub fn enter_by_hand(app: &App) -> Result<Resolution> {
    let ui = app.ui;
    let name: ServerName = loop {
        match ui.text("Name", false)?.parse() {
            Ok(name) => break name,
            Err(error) => ui.error(&error),
        }
    };
    let typed = ui.text("Command line or URL", false)?;
    let mut launch = if typed.starts_with("http://") || typed.starts_with("https://") {
        Launch::at_url(&typed)
    } else {
        let words = shlex::split(&typed)
            .filter(|words| !words.is_empty())
            .context("the command line has an unclosed quote")?;
        Launch::local(&words[0], &words[1..])
    };
    let setting = if launch.is_remote() {
        "Header"
    } else {
        "Variable"
    };
    loop {
        let key = ui.text(&format!("{setting} name (empty to finish)"), true)?;
        if key.is_empty() {
            return source::by_hand(name, launch);
        }
        let value = ui.hidden(&format!("Value of {key}"), true)?;
        launch.settings_mut().insert(key, Template::literal(&value));
    }
}
