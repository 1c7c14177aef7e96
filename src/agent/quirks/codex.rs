//! Codex's quirk: a switch that old releases need for remote servers and that current ones object to.

use std::path::Path;

use crate::context::Context;
use crate::programs::Question;

pub const RMCP_SWITCH: &str = "experimental_use_rmcp_client";
/// Found by running them: 0.44.0 connects over HTTP only with the switch, and 0.45.0 does without.
const FIRST_WITHOUT_SWITCH: (u64, u64) = (0, 45);

/// `None` when no Codex is installed, or its version cannot be told.
pub fn needs_rmcp_switch(context: &Context) -> Option<bool> {
    let program = context.which("codex")?.canonicalize().ok()?;
    let version = packaged_version(&program).or_else(|| {
        let question = Question {
            program: program.clone(),
            args: vec!["--version".into()],
            directory: context.home.clone(),
        };
        context
            .programs
            .ask(question)?
            .output
            .split_whitespace()
            .last()
            .map(str::to_owned)
    })?;
    let mut numbers = version
        .trim_start_matches('v')
        .split('.')
        .map(str::parse::<u64>);
    let version = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    // A build from source calls itself 0.0.0.
    Some(version != (0, 0) && version < FIRST_WITHOUT_SWITCH)
}

/// npm's `codex` is a script that starts Node, which takes far longer than all the rest of an add.
fn packaged_version(program: &Path) -> Option<String> {
    let text = std::fs::read(program.parent()?.parent()?.join("package.json")).ok()?;
    let package: serde_json::Value = serde_json::from_slice(&text).ok()?;
    package["version"]
        .as_str()
        .filter(|_| package["name"] == "@openai/codex")
        .map(str::to_owned)
}
