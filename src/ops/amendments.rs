//! What flags such as `--env` and `-- ARGS` change in a definition.

use anyhow::{Result, bail};
use indexmap::IndexMap;

use super::Secrecy;
use super::save::Incoming;
use super::secrecy::take_named;
use super::values::take_literals;
use crate::error::unknown;
use crate::model::{Definition, Launch, LocalLaunch, Protocol, Share, Template, identity};
use crate::project::Server;

#[derive(Clone, Debug)]
pub enum ArgsChange {
    /// They follow what the source gave. Without a source they follow all that is there.
    Add(Vec<String>),
    /// They take the place of the server's own arguments: those after the source's, or after the package.
    Replace(Vec<String>),
}

/// Every string here is a template.
#[derive(Clone, Debug, Default)]
pub struct Amendments {
    pub env: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    /// An empty path takes the file out.
    pub env_file: Option<String>,
    /// Variables and headers to take out.
    pub unset: Vec<String>,
    pub args: Option<ArgsChange>,
    pub protocol: Option<Protocol>,
    pub secrecy: Secrecy,
    pub share: Option<Share>,
}

impl Amendments {
    pub fn is_empty(&self) -> bool {
        self.env.is_empty()
            && self.headers.is_empty()
            && self.env_file.is_none()
            && self.unset.is_empty()
            && self.args.is_none()
            && self.protocol.is_none()
            && self.share.is_none()
            && self.secrecy.is_empty()
    }

    /// Changes a definition that is on its way to a layer, and takes its literal secrets out.
    /// `current` is the server that it continues.
    pub(super) fn apply(&self, incoming: &mut Incoming, current: Option<&Server>) -> Result<()> {
        let Incoming {
            definition, values, ..
        } = incoming;
        self.change_launches(definition)?;
        let mut taken = IndexMap::new();
        self.secrecy.take_secrets(definition, &mut taken)?;
        // A new value for what was a secret is one too, whatever it looks like.
        for (name, _) in &self.env {
            if definition.declares_secret(name)
                || current.is_some_and(|current| current.secrets.contains_key(name))
            {
                take_named(definition, name, &mut taken)?;
            }
        }
        taken.extend(take_literals(definition)?);
        values.extend(taken);
        self.secrecy.restore_plain(definition, values, current)
    }

    /// Changes every variant of the definition that has the default's kind of launch.
    fn change_launches(&self, definition: &mut Definition) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.check(definition)?;
        let from_source = match definition.as_resolved() {
            Some(resolved) => resolved.launches()?,
            None => Vec::new(),
        };
        definition.variants = definition.variants.map_launches(|launch| {
            let mut launch = launch.clone();
            self.amend(&mut launch, &from_source);
            launch
        })?;
        if let Some(share) = self.share {
            definition.variants.default.options.share = Some(share);
        }
        definition.variants.validate()
    }

    fn check(&self, definition: &Definition) -> Result<()> {
        let name = &definition.name;
        let launch = definition.launch();
        if launch.is_remote()
            && (!self.env.is_empty() || self.env_file.is_some() || self.args.is_some())
        {
            bail!(
                "`{name}` is a remote server, which takes headers, and no variables or arguments"
            );
        }
        if !launch.is_remote() && (!self.headers.is_empty() || self.protocol.is_some()) {
            bail!(
                "`{name}` is a local server, and `--header` and `--transport` apply to remote servers only"
            );
        }
        if launch.is_remote() && self.share.is_some() {
            bail!("`{name}` is a remote server, which has no process to share");
        }
        if definition.is_plugin() && self.args.is_some() {
            bail!("`{name}` is a plugin, which takes no arguments");
        }
        let launches = definition.variants.launches()?;
        let known = launches
            .iter()
            .flat_map(|launch| launch.settings().keys().map(String::as_str));
        for key in &self.unset {
            let is_known = launches.iter().any(|launch| {
                launch
                    .settings()
                    .keys()
                    .any(|name| is_same_key(launch, name, key))
            });
            if !is_known {
                let advice = format!("See what it has with `mcpsmgr info {name}`");
                return Err(unknown(
                    format!("`{name}` has no variable or header `{key}`"),
                    key,
                    known,
                    &advice,
                ));
            }
        }
        Ok(())
    }

    fn amend(&self, launch: &mut Launch, from_source: &[Launch]) {
        let settings = if launch.is_remote() {
            &self.headers
        } else {
            &self.env
        };
        for key in &self.unset {
            let names: Vec<String> = launch
                .settings()
                .keys()
                .filter(|name| is_same_key(launch, name, key))
                .cloned()
                .collect();
            launch
                .settings_mut()
                .retain(|name, _| !names.contains(name));
        }
        for (key, value) in settings {
            if let Some(argument) = container_variable(launch, key) {
                *argument = format!("{key}={value}").into();
                continue;
            }
            let spelled = launch
                .settings()
                .keys()
                .find(|name| is_same_key(launch, name, key))
                .unwrap_or(key)
                .clone();
            launch.settings_mut().insert(spelled, value.into());
        }
        match launch {
            Launch::Local(local) => {
                if let Some(path) = &self.env_file {
                    local.env_file = (!path.is_empty()).then(|| path.into());
                }
                self.amend_args(local, from_source);
            }
            Launch::Remote(remote) => {
                remote.protocol = self.protocol.unwrap_or(remote.protocol);
                // The bearer variable stands for the header, and would bring the old one back.
                let mut touched = self
                    .unset
                    .iter()
                    .chain(self.headers.iter().map(|(name, _)| name));
                let is_same_token = remote
                    .bearer_variable
                    .as_ref()
                    .zip(remote.authorization())
                    .is_some_and(|(variable, header)| {
                        let is_literal_token =
                            header.starts_with("Bearer ") && !header.contains("${");
                        is_literal_token
                            || **header == format!("Bearer {}", Template::reference(variable))
                    });
                if touched.any(|name| name.eq_ignore_ascii_case("authorization")) && !is_same_token
                {
                    remote.bearer_variable = None;
                }
            }
        }
    }

    fn amend_args(&self, local: &mut LocalLaunch, from_source: &[Launch]) {
        let Some(ArgsChange::Add(words) | ArgsChange::Replace(words)) = &self.args else {
            return;
        };
        let words: Vec<Template> = words.iter().map(Template::from).collect();
        let sources_part = from_source
            .iter()
            .filter_map(Launch::as_local)
            .filter(|given| local.args.starts_with(&given.args))
            .map(|given| given.args.len())
            .max();
        let kept = match (sources_part, &self.args) {
            (Some(length), _) => length,
            (None, Some(ArgsChange::Replace(_))) => {
                identity::target_index(local).map_or(0, |target| target + 1)
            }
            (None, _) if local.args.ends_with(&words) => return,
            (None, _) => local.args.len(),
        };
        local.args.truncate(kept);
        local.args.extend(words);
    }
}

/// The `NAME=VALUE` after a container's `-e`, which a variable of that name would not override.
fn container_variable<'l>(launch: &'l mut Launch, name: &str) -> Option<&'l mut Template> {
    let Launch::Local(local) = launch else {
        return None;
    };
    if !identity::is_container(&local.command) || local.env.contains_key(name) {
        return None;
    }
    let sets_it = |pair: &[Template]| {
        (pair[0] == "-e" || pair[0] == "--env")
            && pair[1].split_once('=').is_some_and(|(key, _)| key == name)
    };
    let flag = local.args.windows(2).position(sets_it)?;
    local.args.get_mut(flag + 1)
}

/// Headers' names ignore letter case, and variables' names do not.
fn is_same_key(launch: &Launch, a: &str, b: &str) -> bool {
    a == b || (launch.is_remote() && a.eq_ignore_ascii_case(b))
}
