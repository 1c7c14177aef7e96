//! `mcpsmgr info`.

use anyhow::Result;
use serde_json::json;

use crate::cli::{App, Exit};
use crate::deploy::{Deployment, Usage};
use crate::model::credentials::Mask;
use crate::ops::lock;
use crate::ops::status::{self, Variable};
use crate::project::{ALL_AGENTS, Layer, ListKind, Server, View};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr info playwright --json")]
pub struct Args {
    name: String,
    /// Show the stored one, even where this project has its own
    #[arg(short, long)]
    global: bool,
}

/// All that is shown of a server.
struct Info {
    server: Server,
    path: std::path::PathBuf,
    /// The layers further down that have the name too.
    hidden: Vec<Layer>,
    variables: Vec<Variable>,
    deployed: Vec<Deployment>,
    mask: Mask,
    /// What its lock has for it, in lines.
    pin: Vec<String>,
}

pub fn run(app: &App, args: &Args) -> Result<Exit> {
    let app = &app.for_server(&args.name)?;
    let layers = app.layers()?;
    let view = if args.global {
        View::MACHINE
    } else {
        View::PROJECT
    };
    let server = layers.with_origin(layers.get(&args.name, view)?)?;
    let mut deployed = Usage::default().of(&layers, server.name())?;
    deployed.retain(|deployment| deployment.file.exists());
    if server.layer != Layer::Store {
        // Other projects' entries of this name are not this server.
        deployed.retain(|deployment| {
            if server.layer == Layer::List(ListKind::Machine) {
                deployment.project.is_none()
            } else {
                deployment.is_here(&layers)
            }
        });
    }
    let info = Info {
        path: layers.path_in(server.layer, server.name())?,
        hidden: layers.hidden_by(&server)?,
        variables: status::variables(&server, &app.context)?,
        deployed,
        mask: server.mask(),
        pin: lock::describe_locked(&layers, &server)?,
        server,
    };
    if app.ui.json {
        print_json(app, &info);
    } else {
        print_text(app, &info);
    }
    Ok(Exit::Done)
}

fn print_json(app: &App, info: &Info) {
    let server = &info.server;
    let mut output = info.mask.data(&server.definition.to_map().into());
    output["path"] = json!(info.path);
    output["layer"] = json!(server.layer);
    output["hides"] = json!(info.hidden);
    output["accepted"] = json!(server.is_accepted);
    output["switches"] = json!(server.switches);
    output["variables"] = json!(info.variables);
    output["lock"] = json!(server.pin.as_ref().map(|pinned| &pinned.pin));
    output["deployed"] = json!(info.deployed);
    app.ui.print_json(&output);
}

fn print_text(app: &App, info: &Info) {
    let state = if info.server.is_on(None) {
        ""
    } else {
        " (disabled)"
    };
    let mut lines = vec![format!("{}{state}", info.server.name())];
    for (label, text) in definition_fields(app, info)
        .into_iter()
        .chain(usage_fields(app, info))
    {
        if !text.is_empty() {
            lines.push(format!("  {label:<12} {text}"));
        }
    }
    app.ui.print(&lines.join("\n"));
}

fn definition_fields(app: &App, info: &Info) -> Vec<(&'static str, String)> {
    let definition = &info.server.definition;
    let mut layer = info.server.layer.describe().to_owned();
    if !info.server.is_accepted {
        layer += " (not accepted; see `mcpsmgr sync`)";
    }
    let hidden: Vec<&str> = info.hidden.iter().map(|layer| layer.describe()).collect();
    if !hidden.is_empty() {
        layer += &format!(", in place of the one in {}", hidden.join(" and "));
    }
    let launch = info.mask.launch(&definition.variants.default);
    let mut fields = vec![
        ("about", definition.description.clone().unwrap_or_default()),
        ("from", layer),
        ("source", info.mask.text(&definition.provenance.to_string())),
        (
            "commit",
            definition
                .origin
                .as_ref()
                .and_then(|origin| origin.commit.clone())
                .unwrap_or_default(),
        ),
        ("file", app.context.show(&info.path)),
        (launch.transport().name(), launch.summary()),
    ];
    if let Some(cwd) = launch.as_local().and_then(|local| local.cwd.as_ref()) {
        fields.push(("cwd", cwd.to_string()));
    }
    if let Some(path) = launch.as_local().and_then(|local| local.env_file.as_ref()) {
        fields.push(("env file", path.to_string()));
    }
    for (name, value) in launch.settings() {
        fields.push(if launch.is_remote() {
            ("header", format!("{name}: {value}"))
        } else {
            ("env", format!("{name}={value}"))
        });
    }
    if let Some(share) = definition.variants.default.options.share {
        fields.push(("share", share.name().to_owned()));
    }
    for (agent, keys) in &definition.variants.overrides {
        fields.push((
            "override",
            format!("{agent}: {}", info.mask.data(&keys.clone().into())),
        ));
    }
    fields.push((
        "meant for",
        definition.agents.clone().unwrap_or_default().join(", "),
    ));
    fields
}

fn usage_fields(app: &App, info: &Info) -> Vec<(&'static str, String)> {
    let mut fields = Vec::new();
    for Variable { name, from, layer } in &info.variables {
        let place = layer
            .map(|layer| format!(" in {}", layer.describe()))
            .unwrap_or_default();
        fields.push(("variable", format!("{name} ({from}){place}")));
    }
    for (agent, is_on) in &info.server.switches {
        let whom = if agent == ALL_AGENTS {
            "every agent"
        } else {
            agent
        };
        fields.push((
            "switched",
            format!(
                "{} for {whom}, for you in this project",
                if *is_on { "on" } else { "off" }
            ),
        ));
    }
    for line in &info.pin {
        fields.push(("locked", line.clone()));
    }
    for deployment in &info.deployed {
        fields.push((
            "deployed",
            format!(
                "{}: {}",
                deployment.agent,
                app.context.show(&deployment.file)
            ),
        ));
    }
    fields
}
