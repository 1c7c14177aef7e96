//! `--secret` and `--plain`: the user's word on which values are secrets.

use anyhow::Result;
use indexmap::IndexMap;

use crate::error::advise;
use crate::model::template::variable_name;
use crate::model::{Config, Definition, credentials};
use crate::project::Server;
use crate::store::Secret;

/// Each name is that of a variable, a header, a flag or a stored value.
#[derive(Clone, Debug, Default)]
pub struct Secrecy {
    pub secret: Vec<String>,
    pub plain: Vec<String>,
}

impl Secrecy {
    pub fn is_empty(&self) -> bool {
        self.secret.is_empty() && self.plain.is_empty()
    }

    /// The config as it may be shown: with references in place of the values that are called secret.
    pub fn conceal(&self, config: &Config, server: &str) -> Config {
        self.extract_called_secret(config, server, &mut IndexMap::new())
    }

    fn extract_called_secret(
        &self,
        config: &Config,
        server: &str,
        values: &mut IndexMap<String, String>,
    ) -> Config {
        let mut config = config.clone();
        for name in &self.secret {
            config = credentials::extract_named(&config, name, server, values);
        }
        config
    }

    /// Moves the values that are called secret from the definition to `values`.
    pub(super) fn take_secrets(
        &self,
        definition: &mut Definition,
        values: &mut IndexMap<String, String>,
    ) -> Result<()> {
        for name in &self.secret {
            ensure_has(definition, name)?;
            take_named(definition, name, values)?;
        }
        Ok(())
    }

    /// Writes the values that are called plain into the definition, from `values` or from `current`.
    pub(super) fn restore_plain(
        &self,
        definition: &mut Definition,
        values: &mut IndexMap<String, String>,
        current: Option<&Server>,
    ) -> Result<()> {
        for name in &self.plain {
            ensure_has(definition, name)?;
            let references = definition.variants.references()?;
            let Some(key) = spellings(name, &definition.name)
                .into_iter()
                .find(|key| references.contains_key(key))
            else {
                continue;
            };
            let stored = current
                .and_then(|current| current.secret(&key))
                .and_then(Secret::value);
            let Some(value) = values.shift_remove(&key).or(stored.map(str::to_owned)) else {
                continue;
            };
            definition.variants = definition
                .variants
                .map(|config| credentials::mark_plain(config, &key, &value))?;
            if let Some(origin) = &mut definition.origin {
                // An update must not ask for the value again.
                origin.values.insert(key, value);
            }
        }
        Ok(())
    }

    /// The keys under which the values that are called plain may be stored.
    pub(super) fn plain_keys(&self, server: &str) -> Vec<String> {
        self.plain
            .iter()
            .flat_map(|name| spellings(name, server))
            .collect()
    }

    /// Applies both flags to the entry of the server `server`, as far as it has those names.
    pub(super) fn extract(
        &self,
        config: &Config,
        server: &str,
        values: &mut IndexMap<String, String>,
    ) -> Config {
        let mut config = self.extract_called_secret(config, server, values);
        if !self.plain.is_empty() {
            // A trial run tells under which names the values that are called plain would be taken.
            let mut found = values.clone();
            let extracted = credentials::extract(&config, server, &mut found);
            for key in self.plain_keys(server) {
                if let Some(value) = found.get(&key) {
                    let marked = credentials::mark_plain(&extracted, &key, value);
                    config.options.plain.extend(marked.options.plain);
                }
            }
        }
        config.options.plain.sort();
        config.options.plain.dedup();
        credentials::extract(&config, server, values)
    }
}

/// Moves the value of `name` to `values`, and leaves no copy of it in the definition's bookkeeping.
pub(super) fn take_named(
    definition: &mut Definition,
    name: &str,
    values: &mut IndexMap<String, String>,
) -> Result<()> {
    let server = &definition.name;
    definition.variants = definition
        .variants
        .map(|config| credentials::extract_named(config, name, server, values))?;
    if let Some(origin) = &mut definition.origin
        && origin.values.shift_remove(name).is_some()
        && let Some(resolved) = &mut origin.resolved
    {
        *resolved = resolved
            .map(|config| credentials::extract_named(config, name, server, &mut IndexMap::new()))?;
    }
    Ok(())
}

/// The keys under which the value that the user calls `name` may be stored.
fn spellings(name: &str, server: &str) -> [String; 3] {
    [
        name.to_owned(),
        variable_name(name),
        credentials::name_for(server, Some(name)),
    ]
}

/// Whether the config has a value of that name, literal or not.
pub fn has_value(config: &Config, name: &str, server: &str) -> bool {
    let mut values = IndexMap::new();
    let named = credentials::extract_named(config, name, server, &mut values);
    let is_literal = !values.is_empty();
    let extracted = credentials::extract(&named, server, &mut values);
    let references = extracted.launch.references();
    is_literal
        || spellings(name, server)
            .iter()
            .any(|key| references.contains_key(key.as_str()))
}

/// A misspelt name would leave a secret in clear text without a word.
fn ensure_has(definition: &Definition, name: &str) -> Result<()> {
    let server = &definition.name;
    if definition
        .variants
        .all()?
        .iter()
        .any(|config| has_value(config, name, server))
    {
        return Ok(());
    }
    Err(advise(
        format!("`{server}` has no value named `{name}`"),
        "Give `--secret` and `--plain` the name of a variable, a header or a flag",
    ))
}
