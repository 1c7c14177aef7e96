//! Private values, each for one server. The store has a set, and so has each project's personal layer.
//!
//! A name can stand for several definitions, so each value has grants, which say which of them may get
//! it, and one variable can have a value for each. `secrets.json` holds only the values, the second
//! of a variable as `NAME#2`. The grants are a file of their own.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use once_cell::unsync::OnceCell;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{load_json, save_json};
use crate::error::advise;
use crate::txn::{Transaction, files};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Secret {
    Value(String),
    /// Prints the value at each launch. Only `secret set` makes one: no file or tool can.
    Command {
        command: Vec<String>,
    },
}

impl Secret {
    /// Returns `None` for a command, whose value is known only at launch.
    pub fn value(&self) -> Option<&str> {
        match self {
            Self::Value(value) => Some(value),
            Self::Command { .. } => None,
        }
    }

    /// The key of a copy of an exported variable, which only one agent's launcher uses.
    pub fn copy_key(variable: &str, agent: &str) -> String {
        format!("{variable}@{agent}")
    }

    /// The key of a project's own value while one that was given with `--local` stands in for it.
    pub fn set_aside_key(variable: &str) -> String {
        format!("{variable}@set-aside")
    }

    /// The variable that a key is for, whether the key is its name or was made from that.
    pub fn variable_of(key: &str) -> &str {
        key.split_once('@').map_or(key, |(variable, _)| variable)
    }
}

/// Permission for some definitions to get a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Grant {
    /// The store's definition of the name, however the user changes it.
    Stored,
    /// Any definition with this digest of where its values go.
    Destination(String),
    /// The listed definitions that version 0.5.0 had linked to the stored one, as far as they have
    /// its programs and hosts.
    Linked,
    /// Takes the place of [`Self::Linked`] when the stored definition changes. It has the programs and
    /// hosts that this had until then.
    LinkedTo(Vec<String>),
}

/// The grants of a value that `grants.json` does not mention, as version 0.5.0 left it.
const UNSTATED_GRANTS: [Grant; 2] = [Grant::Stored, Grant::Linked];

/// A value with its grants. No other value of its variable has any of those.
#[derive(Clone, PartialEq)]
pub struct Granted {
    pub secret: Secret,
    pub grants: Vec<Grant>,
}

/// Things by server, and then by key.
type ByServer<T> = IndexMap<String, IndexMap<String, T>>;
type Contents = ByServer<Vec<Granted>>;

/// What the two files hold.
#[derive(Default)]
struct Files {
    values: ByServer<Secret>,
    grants: ByServer<Vec<Grant>>,
}

impl Files {
    fn of(contents: &Contents) -> Self {
        let mut files = Self::default();
        for (server, keys) in contents {
            for (key, values) in keys {
                for (index, Granted { secret, grants }) in values.iter().enumerate() {
                    let spelled = if index == 0 {
                        key.clone()
                    } else {
                        format!("{key}#{}", index + 1)
                    };
                    if *grants != UNSTATED_GRANTS {
                        files
                            .grants
                            .entry(server.clone())
                            .or_default()
                            .insert(spelled.clone(), grants.clone());
                    }
                    files
                        .values
                        .entry(server.clone())
                        .or_default()
                        .insert(spelled, secret.clone());
                }
            }
        }
        files
    }

    fn into_contents(mut self) -> Contents {
        let mut contents = Contents::new();
        for (server, values) in self.values {
            let mut stated = self.grants.swap_remove(&server).unwrap_or_default();
            let keys = contents.entry(server).or_default();
            for (spelled, secret) in values {
                let grants = stated
                    .swap_remove(&spelled)
                    .unwrap_or(UNSTATED_GRANTS.to_vec());
                let key = spelled.split_once('#').map_or(&*spelled, |(key, _)| key);
                keys.entry(key.to_owned())
                    .or_default()
                    .push(Granted { secret, grants });
            }
        }
        contents
    }
}

/// Reads its files when first asked, and holds changes in memory until [`Self::save`].
pub struct Secrets {
    dir: PathBuf,
    saved: OnceCell<Contents>,
    changed: Option<Contents>,
}

impl Secrets {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            saved: OnceCell::new(),
            changed: None,
        }
    }

    pub fn values_path(&self) -> PathBuf {
        self.dir.join("secrets.json")
    }

    pub fn grants_path(&self) -> PathBuf {
        self.dir.join("grants.json")
    }

    /// Where a server's OAuth tokens are kept.
    pub fn tokens_path(&self, server: &str) -> PathBuf {
        self.dir.join("oauth").join(format!("{server}.json"))
    }

    fn saved(&self) -> Result<&Contents> {
        self.saved.get_or_try_init(|| {
            let files = Files {
                values: read_whole(&self.values_path())?,
                grants: read_whole(&self.grants_path())?,
            };
            Ok(files.into_contents())
        })
    }

    fn contents(&self) -> Result<&Contents> {
        match &self.changed {
            Some(changed) => Ok(changed),
            None => self.saved(),
        }
    }

    /// Changes the values of one variable. Those that are left without a grant are deleted.
    fn change(
        &mut self,
        server: &str,
        key: &str,
        change: impl FnOnce(&mut Vec<Granted>),
    ) -> Result<()> {
        let contents = match self.changed.take() {
            Some(changed) => changed,
            None => self.saved()?.clone(),
        };
        let contents = self.changed.insert(contents);
        let keys = contents.entry(server.to_owned()).or_default();
        let values = keys.entry(key.to_owned()).or_default();
        change(values);
        values.retain(|value| !value.grants.is_empty());
        if values.is_empty() {
            keys.shift_remove(key);
        }
        if keys.is_empty() {
            contents.shift_remove(server);
        }
        Ok(())
    }

    /// The servers that have values.
    pub fn servers(&self) -> Result<impl Iterator<Item = &String>> {
        Ok(self.contents()?.keys())
    }

    /// A server's values, by key.
    pub fn of(&self, server: &str) -> Result<&IndexMap<String, Vec<Granted>>> {
        static NONE: LazyLock<IndexMap<String, Vec<Granted>>> = LazyLock::new(IndexMap::new);
        Ok(self.contents()?.get(server).unwrap_or(&NONE))
    }

    pub fn keys(&self, server: &str) -> Result<Vec<String>> {
        Ok(self.of(server)?.keys().cloned().collect())
    }

    /// The values of one variable, whichever definitions they are for.
    pub fn values(&self, server: &str, key: &str) -> Result<&[Granted]> {
        Ok(self.of(server)?.get(key).map_or(&[], Vec::as_slice))
    }

    /// The value of the variable that has this grant.
    pub fn granted(&self, server: &str, key: &str, grant: &Grant) -> Result<Option<&Secret>> {
        let value = self
            .values(server, key)?
            .iter()
            .find(|value| value.grants.contains(grant));
        Ok(value.map(|value| &value.secret))
    }

    /// Every value that is or was here, for masking. A file that cannot be read gives none.
    pub fn values_to_mask(&self) -> Vec<String> {
        let saved = self.saved().ok();
        saved
            .into_iter()
            .chain(&self.changed)
            .flat_map(IndexMap::values)
            .flat_map(IndexMap::values)
            .flatten()
            .filter_map(|value| value.secret.value())
            .filter(|value| !value.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// Makes `secret` the value for the definitions that `grants` cover. Others keep the value that they have.
    pub fn put(
        &mut self,
        server: &str,
        key: &str,
        secret: &Secret,
        grants: &[Grant],
    ) -> Result<()> {
        self.change(server, key, |values| {
            for other in values.iter_mut().filter(|value| value.secret != *secret) {
                other.grants.retain(|grant| !grants.contains(grant));
            }
            let Some(same) = values.iter_mut().find(|value| value.secret == *secret) else {
                values.push(Granted {
                    secret: secret.clone(),
                    grants: grants.to_vec(),
                });
                return;
            };
            for grant in grants {
                if !same.grants.contains(grant) {
                    same.grants.push(grant.clone());
                }
            }
        })
    }

    /// The keys of a server's values that have this grant.
    pub fn keys_granted(&self, server: &str, grant: &Grant) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for (key, values) in self.of(server)? {
            if values.iter().any(|value| value.grants.contains(grant)) {
                keys.push(key.clone());
            }
        }
        Ok(keys)
    }

    /// Gives the value that has the grant `held` the grant `more` too, unless another value has that.
    pub fn extend_grant(
        &mut self,
        server: &str,
        key: &str,
        held: &Grant,
        more: &Grant,
    ) -> Result<()> {
        if self.granted(server, key, more)?.is_none()
            && let Some(secret) = self.granted(server, key, held)?.cloned()
        {
            self.put(server, key, &secret, std::slice::from_ref(more))?;
        }
        Ok(())
    }

    /// Moves those of `grants` that `old` has to `new`.
    pub fn replace(
        &mut self,
        server: &str,
        key: &str,
        old: &Secret,
        new: &Secret,
        grants: &[Grant],
    ) -> Result<()> {
        let mut moved = Vec::new();
        for grant in grants {
            if self.granted(server, key, grant)? == Some(old) {
                moved.push(grant.clone());
            }
        }
        self.put(server, key, new, &moved)
    }

    /// Makes `secret` the value of every definition that has one for the variable.
    pub fn replace_all(&mut self, server: &str, key: &str, secret: &Secret) -> Result<()> {
        let values = self.values(server, key)?;
        let grants: Vec<Grant> = values
            .iter()
            .flat_map(|value| value.grants.clone())
            .collect();
        self.put(server, key, secret, &grants)
    }

    /// Deletes one value of a variable.
    pub fn remove_value(&mut self, server: &str, key: &str, secret: &Secret) -> Result<()> {
        self.change(server, key, |values| {
            values.retain(|value| value.secret != *secret)
        })
    }

    /// Deletes every value of a variable.
    pub fn remove(&mut self, server: &str, key: &str) -> Result<()> {
        self.change(server, key, Vec::clear)
    }

    /// Deletes all of a server's values.
    pub fn forget(&mut self, server: &str) -> Result<()> {
        for key in self.keys(server)? {
            self.remove(server, &key)?;
        }
        Ok(())
    }

    /// Takes a grant from all of a server's values.
    pub fn revoke(&mut self, server: &str, grant: &Grant) -> Result<()> {
        for key in self.keys(server)? {
            self.change(server, &key, |values| {
                for value in values {
                    value.grants.retain(|held| held != grant);
                }
            })?;
        }
        Ok(())
    }

    /// Takes a server's values from its stored definition. They stay for `successor`, if there is one.
    pub fn withdraw_from_stored(&mut self, server: &str, successor: Option<&Grant>) -> Result<()> {
        for key in self.keys(server)? {
            let successor =
                successor.filter(|grant| matches!(self.granted(server, &key, grant), Ok(None)));
            self.change(server, &key, |values| {
                for value in values
                    .iter_mut()
                    .filter(|value| value.grants.contains(&Grant::Stored))
                {
                    value.grants.retain(|grant| *grant != Grant::Stored);
                    value.grants.extend(successor.cloned());
                }
            })?;
        }
        Ok(())
    }

    /// Makes the values under the key `to` those that are under `from`, with their grants.
    pub fn copy_key(&mut self, server: &str, from: &str, to: &str) -> Result<()> {
        let copied = self.values(server, from)?.to_vec();
        self.change(server, to, |values| *values = copied)
    }

    /// Gives the server `to` the values of the server `from`, with their grants.
    pub fn copy(&mut self, from: &str, to: &str) -> Result<()> {
        for (key, values) in self.of(from)?.clone() {
            for Granted { secret, grants } in values {
                self.put(to, &key, &secret, &grants)?;
            }
        }
        Ok(())
    }

    /// The servers whose values differ from those on the disk.
    pub fn changed_servers(&self) -> Vec<&str> {
        let (Some(saved), Some(changed)) = (self.saved.get(), &self.changed) else {
            return Vec::new();
        };
        let gone = saved.keys().filter(|server| !changed.contains_key(*server));
        let servers = changed.keys().chain(gone).map(String::as_str);
        servers
            .filter(|server| !self.changed_keys(server).is_empty())
            .collect()
    }

    /// The keys of a server whose values differ from those on the disk. A new grant is no difference.
    pub fn changed_keys(&self, server: &str) -> Vec<&str> {
        let (Some(saved), Some(changed)) = (self.saved.get(), &self.changed) else {
            return Vec::new();
        };
        let all_keys = [saved, changed]
            .into_iter()
            .filter_map(|contents| contents.get(server))
            .flat_map(IndexMap::keys);
        let keys: IndexSet<&str> = all_keys.map(String::as_str).collect();
        keys.into_iter()
            .filter(|key| secrets_in(saved, server, key) != secrets_in(changed, server, key))
            .collect()
    }

    pub fn is_changed(&self) -> bool {
        self.changed.is_some() && self.changed.as_ref() != self.saved.get()
    }

    pub fn save(&self, txn: &mut Transaction) -> Result<()> {
        let Some(changed) = &self.changed else {
            return Ok(());
        };
        let before = Files::of(self.saved()?);
        let after = Files::of(changed);
        if after.values != before.values {
            save_json(txn, &self.values_path(), &after.values)?;
        }
        if after.grants != before.grants {
            save_json(txn, &self.grants_path(), &after.grants)?;
        }
        Ok(())
    }
}

/// We never leave either file empty. Taking that for "no secrets" would make the loss final at the next save.
fn read_whole<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let read = || {
        let text = files::read_text(path)?;
        let is_blank = text.as_ref().is_some_and(|text| {
            text.trim_matches([' ', '\t', '\r', '\n', '\0', '\u{feff}'])
                .is_empty()
        });
        ensure!(!is_blank, "`{}` is damaged: it is empty", path.display());
        load_json(text, path)
    };
    read().map_err(|error| {
        advise(
            format!("{error:#}"),
            "Mend the file or restore it from a backup; or delete the `secrets.json` and `grants.json` there, and give each secret again with `mcpsmgr secret set`",
        )
    })
}

fn secrets_in<'c>(contents: &'c Contents, server: &str, key: &str) -> Vec<&'c Secret> {
    let values = contents.get(server).and_then(|keys| keys.get(key));
    values
        .into_iter()
        .flatten()
        .map(|value| &value.secret)
        .collect()
}
