use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::cli::targets::TargetArgs;
use crate::cli::ui::count;
use crate::cli::{App, Exit, gather};
use crate::doctor::{self, Patient, Severity};
use crate::net;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcpsmgr doctor\n  mcpsmgr doctor github -a codex --json")]
pub struct Args {
    /// Check only these servers
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Also start what a project's file holds and mcpsmgr did not write
    #[arg(long)]
    trust: bool,
    /// How long to wait for each server
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u64,
    #[command(flatten)]
    targets: TargetArgs,
}

pub fn run(app: &App, args: Args) -> Result<Exit> {
    let (world, ui) = (app.world()?, app.ui);
    let mut patients = doctor::examine(world, &args.targets.existing(app)?, &args.names)?;
    let strangers: Vec<&Patient> = patients
        .iter()
        .filter(|patient| patient.needs_consent && patient.launch.is_some())
        .collect();
    let mut consents = args.trust;
    if ui.interactive && !consents && !strangers.is_empty() {
        ui.say("This project's files hold servers that mcpsmgr did not write:");
        strangers.iter().for_each(|patient| {
            ui.say(&format!(
                "  {}: {}",
                patient.server,
                patient
                    .launch
                    .iter()
                    .map(|launch| gather::summary(&launch.written))
                    .collect::<String>()
            ))
        });
        consents = ui.confirm("Start them?", false)?;
    }
    let (limit, offline) = (Duration::from_secs(args.timeout), app.options.offline);
    if !app.options.dry_run {
        ui.waiting("Starting the servers", || {
            net::block_on(async {
                doctor::probe(&mut patients, &app.context, limit, consents, offline).await;
                Ok(())
            })
        })?;
    }

    let failures = patients
        .iter()
        .filter(|patient| patient.worst() == Some(Severity::Failure))
        .count();
    if ui.json {
        ui.print_json(&json!({"ok": failures == 0, "checks": patients}));
        return Ok(Exit::unless(failures > 0));
    }
    for (index, patient) in patients.iter().enumerate() {
        if index == 0 || patients[index - 1].label != patient.label {
            ui.print(&patient.label);
        }
        let verdict = match patient.worst() {
            Some(Severity::Failure) => "FAIL",
            Some(Severity::Warning) => "warn",
            None => "ok",
        };
        let figures = patient.vitals.as_ref().map(|vitals| {
            format!(
                "  {} ms, {}, about {} tokens",
                vitals.startup_ms,
                count(vitals.tools, "tool", "tools"),
                vitals.context_tokens
            )
        });
        ui.print(&format!(
            "  {verdict:<4} {}{}",
            if patient.server.is_empty() {
                "(the file)"
            } else {
                &patient.server
            },
            figures.unwrap_or_default()
        ));
        patient.findings.iter().for_each(|finding| {
            ui.print(&format!(
                "       {}\n       fix: {}",
                finding.cause.replace('\n', "\n       "),
                finding.fix
            ))
        });
    }
    ui.say(&match (patients.len(), failures) {
        (0, _) => "No server is deployed here, or stored".to_owned(),
        (_, 0) => "No failure".to_owned(),
        (_, failures) => count(failures, "failure", "failures"),
    });
    Ok(Exit::unless(failures > 0))
}
