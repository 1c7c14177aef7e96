//! `browse`: mbro's commands over any number of connections.

mod complete;
mod script;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use rustyline::error::ReadlineError;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::App;
use super::client::{self, Client};
use crate::agent;
use crate::error::unknown;
use crate::gateway::tools::{Basics, Inspect, Proxy};
use crate::gateway::{Selection, Toolset};
use crate::mcp::peer::Kind;
use crate::model::credentials::Mask;
use crate::model::{Definition, Launch, Provenance, ServerName, identity};
use crate::project::View;
use crate::toolsets::Manage;
use crate::txn::files;
use complete::Completions;

const COMMANDS: [(&str, &str); 16] = [
    (
        "connect",
        "NAME [COMMAND... | URL]: a stored server, a command or a URL",
    ),
    ("connections", "list them"),
    ("switch", "NAME"),
    ("disconnect", "[NAME]"),
    ("status", "count what this connection offers"),
    ("tools", "[TEXT]"),
    ("resources", "[TEXT]"),
    ("prompts", "[TEXT]"),
    ("search", "TEXT: in all three"),
    ("info", "tool|resource|prompt NAME"),
    ("call", "TOOL [key=value... | JSON]"),
    ("resource", "URI"),
    ("prompt", "NAME [key=value... | JSON]"),
    ("script", "[run] FILE"),
    ("help", ""),
    ("quit", ""),
];
const MAX_SCRIPT_DEPTH: usize = 16;

pub struct Repl<'a> {
    app: &'a App,
    runtime: Handle,
    connections: IndexMap<String, Client>,
    current: String,
    script_depth: usize,
    has_quit: bool,
}

impl<'a> Repl<'a> {
    pub fn new(app: &'a App) -> Result<Self> {
        Ok(Self {
            app,
            runtime: client::background_runtime()?,
            connections: IndexMap::new(),
            current: String::new(),
            script_depth: 0,
            has_quit: false,
        })
    }

    pub fn run_script(&mut self, text: &str) -> Result<()> {
        ensure!(
            self.script_depth < MAX_SCRIPT_DEPTH,
            "scripts run one another without end"
        );
        self.script_depth += 1;
        let runtime = self.runtime.clone();
        let outcome = script::commands(text).iter().try_for_each(|command| match &script::words(command)?[..] {
            _ if self.has_quit => Ok(()),
            [name, .., file] if name == "script" => {
                self.run_script(&files::read_text(&self.app.context.resolve(file.as_ref()))?.with_context(|| format!("there is no `{file}`"))?)
            }
            [name, args @ ..] => runtime.block_on(async {
                let name = name.to_lowercase();
tokio::select! { outcome = self.run(&name, args) => outcome, _ = tokio::signal::ctrl_c() => bail!("interrupted") }
            }),
            [] => Ok(()),
        });
        self.script_depth -= 1;
        outcome
    }

    pub fn converse(&mut self) -> Result<()> {
        let mut editor =
            rustyline::Editor::<Completions, rustyline::history::DefaultHistory>::new()?;
        let history = self
            .app
            .store
            .prepare_private()
            .map(|()| self.app.store.private("browse-history"))?;
        let _ = editor.load_history(&history);
        self.app
            .ui
            .say("Type `help` for the commands; Tab completes");
        while !self.has_quit {
            editor.set_helper(Some(self.runtime.block_on(self.completions())));
            match editor.readline(&format!(
                "{}> ",
                if self.current.is_empty() {
                    "browse"
                } else {
                    &self.current
                }
            )) {
                Ok(line) => {
                    if Mask::default().text(&line) == line {
                        editor.add_history_entry(&line)?;
                    }
                    self.run_script(&line)
                        .unwrap_or_else(|error| self.app.ui.error(&error));
                }
                Err(ReadlineError::Interrupted) => {}
                Err(_) => break,
            }
        }
        Ok(editor.save_history(&history)?)
    }

    async fn completions(&self) -> Completions {
        let mut choices = IndexMap::from([(
            String::new(),
            COMMANDS.map(|(name, _)| name.to_owned()).to_vec(),
        )]);
        choices.insert(
            "connect".into(),
            super::help::server_names(self.app).unwrap_or_default(),
        );
        choices.insert(
            "info".into(),
            ["tool", "resource", "prompt"].map(str::to_owned).into(),
        );
        choices.extend(["switch", "disconnect"].map(|command| {
            (
                command.to_owned(),
                self.connections.keys().cloned().collect(),
            )
        }));
        for (kind, command) in [
            (Kind::Tools, "call"),
            (Kind::Prompts, "prompt"),
            (Kind::Resources, "resource"),
        ] {
            let Ok(client) = self.client() else { break };
            for item in client.list(kind).await.unwrap_or_default() {
                let name = item[kind.id_key()].as_str().unwrap_or_default();
                let properties = item["inputSchema"]["properties"]
                    .as_object()
                    .into_iter()
                    .flat_map(|properties| properties.keys().map(String::as_str));
                let parameters = properties.chain(
                    item["arguments"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .filter_map(|argument| argument["name"].as_str()),
                );
                choices.insert(
                    format!("{command} {name}"),
                    parameters
                        .map(|parameter| format!("{parameter}="))
                        .collect(),
                );
                for lead in [
                    command.to_owned(),
                    format!("info {}", kind.key().trim_end_matches('s')),
                ] {
                    choices.entry(lead).or_default().push(name.to_owned());
                }
            }
        }
        Completions(choices.into_iter().collect())
    }

    fn client(&self) -> Result<&Client> {
        self.connections
            .get(&self.current)
            .context("nothing is connected; start with `connect NAME`")
    }

    async fn run(&mut self, command: &str, args: &[String]) -> Result<()> {
        let (app, ui) = (self.app, self.app.ui);
        match (command, args) {
            ("connect", [name, target @ ..]) => {
                self.connections
                    .insert(name.clone(), connect(app, name, target).await?);
                self.current.clone_from(name);
                ui.say(&format!("Connected to {name}"));
            }
            ("switch", [name]) => {
                self.current = self
                    .connections
                    .get_key_value(name)
                    .with_context(|| format!("there is no connection `{name}`"))?
                    .0
                    .clone()
            }
            ("disconnect", [] | [_]) => {
                self.connections
                    .shift_remove(args.first().unwrap_or(&self.current))
                    .context("there is no such connection")?
                    .gateway
                    .stop();
                if self.client().is_err() {
                    self.current = self.connections.keys().last().cloned().unwrap_or_default();
                }
            }
            ("connections" | "conns", _) => self.connections.keys().for_each(|name| {
                ui.print(&format!(
                    "{} {name}",
                    if *name == self.current { '*' } else { ' ' }
                ))
            }),
            ("status", _) => {
                for kind in Kind::ALL {
                    ui.print(&format!(
                        "{}: {}",
                        kind.key(),
                        self.client()?.list(kind).await?.len()
                    ));
                }
            }
            ("tools" | "resources" | "prompts" | "search", _) => {
                let text = args.join(" ").to_lowercase();
                for kind in Kind::ALL
                    .into_iter()
                    .filter(|kind| command == "search" || kind.capability() == command)
                {
                    let mut items = self.client()?.list(kind).await?;
                    items.retain(|item| {
                        format!("{} {}", item[kind.id_key()], item["description"])
                            .to_lowercase()
                            .contains(&text)
                    });
                    if !items.is_empty() || kind.key() == command {
                        client::print_list(app, kind, &items);
                    }
                }
            }
            ("info", [what, name]) => {
                let kind = Kind::ALL
                    .into_iter()
                    .find(|kind| kind.key() == format!("{what}s"))
                    .context("say tool, resource or prompt")?;
                ui.print_json(&self.client()?.find(kind, name).await?);
            }
            ("call", [tool, words @ ..]) => {
                let (client, renamed) = (self.client()?, tool.replacen("magg_", "mcpsmgr_", 1));
                let tool = if client.find(Kind::Tools, tool).await.is_err()
                    && client.find(Kind::Tools, &renamed).await.is_ok()
                {
                    &renamed
                } else {
                    tool
                };
                ensure!(!client.call(app, tool, words).await?, "`{tool}` failed");
            }
            ("resource", [uri]) => {
                self.show("resources/read", json!({"uri": uri}), "contents", "/text")
                    .await?
            }
            ("prompt", [name, words @ ..]) => {
                let as_text = |(key, value): (String, Value)| {
                    (key, value.as_str().map_or(value.to_string(), str::to_owned))
                };
                let arguments: Value = client::arguments(&Value::Null, words)?
                    .into_iter()
                    .map(as_text)
                    .collect();
                self.show(
                    "prompts/get",
                    json!({"name": name, "arguments": arguments}),
                    "messages",
                    "/content/text",
                )
                .await?;
            }
            ("help", _) => COMMANDS
                .iter()
                .for_each(|(name, usage)| ui.print(format!("{name:<12} {usage}").trim_end())),
            ("quit" | "exit", _) => self.has_quit = true,
            _ => match COMMANDS.iter().find(|(name, _)| *name == command) {
                Some((name, usage)) => bail!("usage: {name} {usage}"),
                None => {
                    return Err(unknown(
                        format!("unknown command `{command}`"),
                        command,
                        COMMANDS.map(|(name, _)| name),
                        "Type `help`",
                    ));
                }
            },
        }
        Ok(())
    }

    /// Prints the text at `pointer` in each item of the result's `list`.
    async fn show(&self, method: &str, params: Value, list: &str, pointer: &str) -> Result<()> {
        let text = self.client()?.request(method, params).await?;
        let (ui, result) = (self.app.ui, serde_json::from_str::<Value>(&text)?);
        let part = |item: &Value| {
            item.pointer(pointer)
                .and_then(Value::as_str)
                .map_or(item.to_string(), str::to_owned)
        };
        ui.print_data(&if ui.json {
            text
        } else {
            result[list]
                .as_array()
                .into_iter()
                .flatten()
                .map(part)
                .collect::<Vec<_>>()
                .join("\n")
        });
        Ok(())
    }
}

impl Drop for Repl<'_> {
    fn drop(&mut self) {
        self.runtime.block_on(async {
            self.connections
                .drain(..)
                .for_each(|(_, client)| client.gateway.stop());
            crate::mcp::wait_for_links().await;
        });
    }
}

/// `target` is empty for the server called `name`, or else a server's name, a URL or a command line.
async fn connect(app: &App, name: &str, target: &[String]) -> Result<Client> {
    let launch = match target {
        [] => return connect_to(app, Selection::of(name)).await,
        [word] if app.layers()?.find(word, View::PROJECT)?.is_some() => {
            return connect_to(app, Selection::of(word)).await;
        }
        [url, ..] if url.starts_with("http://") || url.starts_with("https://") => {
            Launch::at_url(url)
        }
        [command, args @ ..] => {
            agent::decode(
                &crate::edit::to_map(&json!({"command": command, "args": args})),
                None,
            )?
            .launch
        }
    };
    // An mbro script manages Magg this way, and here that means us.
    if let Launch::Local(local) = &launch
        && identity::program(&local.command) == "magg"
        && local.has_arg("serve")
        && app.context.which(&local.command).is_none()
    {
        let toolsets: Vec<Box<dyn Toolset>> = vec![
            Box::new(Basics),
            Box::new(Proxy),
            Box::new(Inspect),
            Box::new(Manage),
        ];
        return Client::connect(app, Selection::default(), false, toolsets);
    }
    let name = ServerName::nearest(name).context("the name is not usable")?;
    let selection = Selection {
        only: Some(Vec::new()),
        extra: vec![Definition::new(name, Provenance::ByHand, launch)],
        ..Selection::default()
    };
    connect_to(app, selection).await
}

async fn connect_to(app: &App, selection: Selection) -> Result<Client> {
    Client::connect(app, selection, true, Vec::new())?
        .ready()
        .await
}
