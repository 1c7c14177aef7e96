//! Questions. Callers ask only when [`Ui::interactive`] is set.

use anyhow::{Result, anyhow};
use dialoguer::theme::ColorfulTheme;
use dialoguer::{Confirm, MultiSelect, Password, Select};

use super::{Ui, printable};
use crate::error::advise;
use crate::model::Input;

fn ask<T>(question: impl FnOnce(&ColorfulTheme) -> dialoguer::Result<Option<T>>) -> Result<T> {
    #[cfg(unix)]
    let _guard = super::interrupt::Guard::install();
    question(&ColorfulTheme::default())?.ok_or_else(|| anyhow!("cancelled; nothing was changed"))
}

impl Ui {
    pub fn confirm(&self, question: &str, default: bool) -> Result<bool> {
        ask(|theme| {
            Confirm::with_theme(theme)
                .with_prompt(printable(question))
                .default(default)
                .interact_opt()
        })
    }

    /// The indexes of the ticked items.
    pub fn tick(&self, question: &str, items: &[(String, bool)]) -> Result<Vec<usize>> {
        let items = items
            .iter()
            .map(|(label, ticked)| (printable(label), *ticked));
        let question = format!("{question} (space ticks, enter accepts)");
        ask(|theme| {
            MultiSelect::with_theme(theme)
                .with_prompt(question)
                .items_checked(items)
                .interact_opt()
        })
    }

    pub fn choose(&self, question: &str, items: &[String]) -> Result<usize> {
        let items = items.iter().map(|label| printable(label));
        ask(|theme| {
            Select::with_theme(theme)
                .with_prompt(question)
                .items(items)
                .default(0)
                .interact_opt()
        })
    }

    pub fn text(&self, question: &str, allow_empty: bool) -> Result<String> {
        let input = |theme: &ColorfulTheme| {
            dialoguer::Input::<String>::with_theme(theme)
                .with_prompt(printable(question))
                .allow_empty(allow_empty)
                .interact_text()
        };
        ask(|theme| input(theme).map(Some)).map(|answer| answer.trim().to_owned())
    }

    pub fn hidden(&self, question: &str, allow_empty: bool) -> Result<String> {
        let answer = ask(|theme| {
            Password::with_theme(theme)
                .with_prompt(printable(question))
                .allow_empty_password(allow_empty)
                .interact()
                .map(Some)
        })?;
        // The prompt ends at the first line of what is pasted.
        if answer == "{" || (answer.starts_with("-----BEGIN") && !answer.contains("-----END")) {
            return Err(advise(
                "that is the first of several lines, and a prompt takes only one",
                "Store it from a file, with `mcpsmgr secret set SERVER NAME < FILE`",
            ));
        }
        Ok(answer)
    }

    pub fn value_for(&self, input: &Input) -> Result<Option<String>> {
        if let Some(description) = &input.description {
            self.say(&format!("{}: {description}", input.name));
        }
        let question = format!(
            "{}{}",
            input.name,
            if input.required { "" } else { " (optional)" }
        );
        let answer = if input.secret {
            self.hidden(&question, true)
        } else {
            self.text(&question, true)
        }?;
        Ok(Some(answer).filter(|answer| !answer.is_empty()))
    }
}
