//! The questions that VS Code's file declares beside its servers, for entries with `${input:ID}`.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::agent_file::AgentFile;
use crate::agent;
use crate::edit::Map;

/// The declarations that we added to a file, which go again with the last entry that uses them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AddedPrompts {
    ids: Vec<Value>,
    /// The file had no such list before.
    made_list: bool,
}

pub fn lacks_any(file: &AgentFile, prompts: &[Map]) -> bool {
    let agent = file.site.target.agent;
    let declared = agent::prompts_in(agent, file.data());
    agent.variables.prompts.is_some()
        && prompts.iter().any(|prompt| {
            declared
                .iter()
                .all(|known| known.get("id") != prompt.get("id"))
        })
}

/// Adds those of `prompts` that the file lacks. One that it has under the same id stays as it is.
pub fn declare(file: &mut AgentFile, prompts: &[Map]) -> Result<()> {
    let agent = file.site.target.agent;
    let Some(key) = &agent.variables.prompts else {
        return Ok(());
    };
    for prompt in prompts {
        let mut list = agent::prompts_in(agent, file.data()).to_vec();
        let Some(id) = prompt
            .get("id")
            .filter(|id| list.iter().all(|known| known["id"] != **id))
        else {
            continue;
        };
        let has_list = file.data().contains_key(key);
        let added = &mut file.record_mut().prompts;
        added.made_list |= !has_list;
        added.ids.push(id.clone());
        list.push(prompt.clone().into());
        file.set(vec![key.clone()], Some(list.into()))?;
    }
    Ok(())
}

/// Takes out the declarations that we added and that no entry uses any more.
pub fn drop_unused(file: &mut AgentFile) -> Result<()> {
    let agent = file.site.target.agent;
    let (Some(key), false) = (&agent.variables.prompts, file.record.prompts.ids.is_empty()) else {
        return Ok(());
    };
    let entries = serde_json::to_string(&file.section(&agent.servers))?;
    let (used, unused): (Vec<Value>, Vec<Value>) =
        std::mem::take(&mut file.record_mut().prompts.ids)
            .into_iter()
            .partition(|id| {
                id.as_str()
                    .is_some_and(|id| entries.contains(&format!(":{id}}}")))
            });
    let mut list = agent::prompts_in(agent, file.data()).to_vec();
    let length = list.len();
    list.retain(|prompt| !unused.contains(&prompt["id"]));
    if list.len() < length {
        let keeps_list = !list.is_empty() || !file.record.prompts.made_list;
        file.set(vec![key.clone()], keeps_list.then(|| list.into()))?;
    }
    let added = &mut file.record_mut().prompts;
    added.made_list &= !used.is_empty();
    added.ids = used;
    Ok(())
}
