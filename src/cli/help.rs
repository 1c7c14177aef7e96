//! What is made from the command definitions: grouped help, the man page and shell completions.

use std::io::Write;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory};
use clap_complete::{ArgValueCandidates, CompletionCandidate};

use super::{App, Cli, Options, Ui};
use crate::project::View;

/// Each heading, and the command that its group starts with.
const GROUPS: [(&str, &str); 6] = [
    ("Everyday", "add"),
    ("The store", "undo"),
    ("Teams and diagnosis", "init"),
    ("Secrets and access", "secret"),
    ("Using servers", "tools"),
    ("Authoring", "manifest"),
];

pub fn grouped() -> Command {
    let (command, mut list) = (Cli::command(), String::new());
    let (heading, name) = (
        *command.get_styles().get_header(),
        *command.get_styles().get_literal(),
    );
    for subcommand in command.get_subcommands() {
        let group = GROUPS
            .iter()
            .find(|(_, first)| *first == subcommand.get_name());
        list.extend(group.map(|(title, _)| format!("\n{heading}{title}:{heading:#}\n")));
        list += &format!(
            "  {name}{:12}{name:#}{}\n",
            subcommand.get_name(),
            subcommand.get_about().cloned().unwrap_or_default()
        );
    }
    command.help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\n{heading}Options:{heading:#}\n{{options}}{{after-help}}"))
}

/// One page, with a section for each command.
pub fn write_man_page(out: &mut impl Write) -> std::io::Result<()> {
    let command = Cli::command();
    let page = clap_mangen::Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    for subcommand in command.get_subcommands() {
        let name = subcommand.get_name();
        let help = subcommand
            .clone()
            .bin_name(format!("mcpsmgr {name}"))
            .term_width(100)
            .render_help()
            .to_string();
        let lines = help
            .lines()
            .map(|line| format!("\\&{}\n", line.replace('\\', "\\e").replace('-', "\\-")));
        write!(
            out,
            ".SH \"MCPSMGR {}\"\n.nf\n{}.fi\n",
            name.to_uppercase(),
            lines.collect::<String>()
        )?;
    }
    Ok(())
}

/// Answers a shell and exits, when `COMPLETE` is set.
pub fn complete() {
    clap_complete::CompleteEnv::with_factory(|| with_names(Cli::command())).complete();
}

fn with_names(command: Command) -> Command {
    command.mut_subcommands(with_names).mut_args(|arg| {
        match (arg.get_id().as_str(), arg.is_positional()) {
            ("agent" | "agents", _) => offering(arg, agent_ids),
            ("only", _) | ("name" | "names" | "server" | "servers" | "sources", true) => {
                offering(arg, server_names)
            }
            _ => arg,
        }
    })
}

/// Has the shell complete the argument with `names`. A store that cannot be read offers none.
fn offering(arg: Arg, names: fn(&App) -> Result<Vec<String>>) -> Arg {
    arg.add(ArgValueCandidates::new(move || {
        let options = Options::default();
        let ui = Ui::new(&options);
        let names = App::new(options, ui)
            .and_then(|app| names(&app))
            .unwrap_or_default();
        names.into_iter().map(CompletionCandidate::new).collect()
    }))
}

fn agent_ids(app: &App) -> Result<Vec<String>> {
    Ok(app.agents()?.ids().map(str::to_owned).collect())
}

/// The names that mean a server here.
pub fn server_names(app: &App) -> Result<Vec<String>> {
    Ok(app
        .layers()?
        .names(View::PROJECT)?
        .iter()
        .map(ToString::to_string)
        .collect())
}
