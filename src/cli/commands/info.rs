use anyhow::Result;
use serde_json::{Value, json};

use crate::agent::BUILTINS;
use crate::cli::{App, Exit};
use crate::server::{Config, credentials};
use crate::sync;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpsmgr info playwright --json")]
pub struct Args {
    name: String,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let (server, secrets) = (app.store.get(&args.name)?, app.store.secrets()?);
    let (known, mut deployed) = (secrets.values(), sync::deployments(&app.store)?);
    deployed.retain(|found| found.server == *server.name && found.file.exists());
    let provenance = |(name, required): (String, bool)| {
        let from = match (secrets.get(&server.name, &name), app.context.var(&name)) {
            (Some(_), _) => "stored secret",
            (None, Some(_)) => "environment",
            (None, None) if required => "not set",
            (None, None) => "default",
        };
        (name, from)
    };
    let references = server
        .variants
        .references()?
        .into_iter()
        .filter(|(name, _)| !BUILTINS.contains(&name.as_str()));
    let variables: Vec<(String, &str)> = references.map(provenance).collect();
    let path = app.store.server_path(&server.name);

    if app.ui.json {
        let mut output = credentials::mask(&server.to_map().into(), &known);
        output["path"] = json!(path);
        output["variables"] = variables
            .iter()
            .map(|(name, from)| json!({"name": name, "from": from}))
            .collect::<Value>();
        output["deployed"] = json!(deployed);
        app.ui.print_json(&output);
        return Ok(Exit::Done);
    }
    let mut lines = vec![format!(
        "{}{}",
        server.name,
        if server.is_enabled() {
            ""
        } else {
            " (disabled)"
        }
    )];
    let mut field = |label: &str, text: &str| {
        lines.extend((!text.is_empty()).then(|| format!("  {label:<12} {text}")))
    };
    field("about", server.description.as_deref().unwrap_or_default());
    field(
        "source",
        &credentials::mask_text(None, &server.source, &known),
    );
    field(
        "commit",
        server
            .origin
            .as_ref()
            .and_then(|origin| origin.commit.as_deref())
            .unwrap_or_default(),
    );
    field("file", &app.context.show(&path));
    let Config {
        transport,
        env,
        headers,
        cwd,
        ..
    } = &credentials::mask_config(&server.variants.default, &known);
    field(
        transport.name(),
        &credentials::mask_config(&server.variants.default, &known).summary(),
    );
    field("cwd", cwd.as_deref().unwrap_or_default());
    env.iter()
        .for_each(|(name, value)| field("env", &format!("{name}={value}")));
    headers
        .iter()
        .for_each(|(name, value)| field("header", &format!("{name}: {value}")));
    for (agent, fields) in &server.variants.overrides {
        field(
            "override",
            &format!(
                "{agent}: {}",
                credentials::mask(&fields.clone().into(), &known)
            ),
        );
    }
    field(
        "meant for",
        &server.agents.clone().unwrap_or_default().join(", "),
    );
    variables
        .iter()
        .for_each(|(name, from)| field("variable", &format!("{name} ({from})")));
    deployed.iter().for_each(|found| {
        field(
            "deployed",
            &format!("{}: {}", found.agent, app.context.show(&found.file)),
        )
    });
    app.ui.print(&lines.join("\n"));
    Ok(Exit::Done)
}
