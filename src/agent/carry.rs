//! From an entry to the config that a definition holds for its agent.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::decode::{decode, drop_nulls, is_local_key, is_remote_key, transport_of};
use super::{Agent, references};
use crate::edit::Map;
use crate::model::credentials::Mask;
use crate::model::template::{self, Piece};
use crate::model::{Config, Options, OwnReference, OwnReferences, Slot};

/// An entry with what surrounds it in its file.
pub struct EntryInFile<'a> {
    pub agent: &'a Agent,
    pub key: &'a str,
    pub fields: &'a Map,
    /// The file's declarations of questions to the user.
    pub prompts: &'a [Value],
}

/// What a definition can hold of an entry.
pub struct Carried {
    pub config: Config,
    /// The dotted paths of the agent's own keys that hold a secret. They stay behind in the file.
    pub secret_keys: Vec<String>,
}

/// The declarations of questions in one of the agent's files.
pub fn prompts_in<'d>(agent: &Agent, data: &'d Map) -> &'d [Value] {
    let list = agent
        .variables
        .prompts
        .as_ref()
        .and_then(|key| data.get(key)?.as_array());
    list.map_or(&[], Vec::as_slice)
}

/// The dotted paths at which `keys` hold something that looks like a secret.
pub fn secret_paths(keys: &Map) -> Vec<String> {
    let masked = Mask::default().data(&keys.clone().into());
    let mut paths = Vec::new();
    for (key, value) in keys.iter().filter(|(key, value)| masked[key] != **value) {
        let inner = value.as_object().map(secret_paths).unwrap_or_default();
        if inner.is_empty() {
            paths.push(key.clone());
        }
        paths.extend(inner.iter().map(|path| format!("{key}.{path}")));
    }
    paths
}

impl EntryInFile<'_> {
    /// Reads the entry for the server called `server`, and fails if no agent could use it.
    pub fn carry(&self, server: &str) -> Result<Carried> {
        let agent = self.agent;
        let mut config = decode(self.fields, Some(agent))?;
        let mut secret_keys = self.name_own_references(&mut config, server);
        config.launch.validate()?;
        ensure!(
            !config
                .options
                .own_references
                .values()
                .any(OwnReference::has_secret_text),
            "it has a secret in clear text inside a reference that only {} can answer",
            agent.name
        );
        ensure!(
            Options::is_entry_name(self.key),
            "its name is empty, or has a control character"
        );
        config.options.entry_name = (self.key != server).then(|| self.key.to_owned());

        let native = &mut config.options.native;
        if let Some(name_key) = &agent.name_key
            && native.get(name_key).is_some_and(|name| name == self.key)
        {
            native.shift_remove(name_key);
        }
        native.retain(|key, value| {
            let alone = Map::from_iter([(key.clone(), value.clone())]);
            let paths = secret_paths(&alone);
            // A second command or URL, which the agent passes over, would make a rebuilt entry ambiguous.
            let is_second_launch = (is_local_key(key, Some(agent))
                || is_remote_key(key, Some(agent)))
                && transport_of(&alone, Some(agent)).is_some();
            let is_kept = paths.is_empty() && !is_second_launch;
            secret_keys.extend(paths);
            is_kept
        });
        Ok(Carried {
            config,
            secret_keys,
        })
    }

    /// Puts a reference in the place of each that only the agent can answer. Returns the paths of the
    /// keys in their prompts that hold a secret, which are left out.
    fn name_own_references(&self, config: &mut Config, server: &str) -> Vec<String> {
        if self.agent.variables.own.is_empty() {
            return Vec::new();
        }
        let mut namer = ReferenceNamer {
            entry: self,
            server,
            taken: config
                .launch
                .references()
                .into_keys()
                .map(str::to_owned)
                .collect(),
            own: OwnReferences::new(),
            secret_prompts: Vec::new(),
        };
        config.launch = config
            .launch
            .map_strings(|slot, text| namer.replace_in(slot, text));
        config.options.own_references = namer.own;
        namer.secret_prompts
    }

    /// The declaration that `text`, such as `${input:key}`, refers to.
    fn prompt_for(&self, text: &str) -> Map {
        let id = references::prompt_id(text);
        let declared = self
            .prompts
            .iter()
            .find(|prompt| id.is_some_and(|id| prompt["id"] == id));
        let mut prompt = declared.cloned().unwrap_or_default();
        drop_nulls(&mut prompt);
        prompt.as_object().cloned().unwrap_or_default()
    }
}

/// A part of a string whose own references are being named.
enum Segment<'t> {
    Kept(Piece<'t>),
    /// The name that one of those has been given.
    Own(String),
}

/// Gives each of an entry's own references a name.
struct ReferenceNamer<'a> {
    entry: &'a EntryInFile<'a>,
    server: &'a str,
    /// The names that the launch refers to already.
    taken: Vec<String>,
    own: OwnReferences,
    secret_prompts: Vec<String>,
}

impl ReferenceNamer<'_> {
    fn replace_in(&mut self, slot: Slot, written: &str) -> String {
        let agent = self.entry.agent;
        if agent.variables.values_only && !matches!(slot, Slot::Env(_) | Slot::Header(_)) {
            return written.to_owned();
        }
        let mut parts: Vec<Segment> = Vec::new();
        let length = template::plain(written).len();
        for piece in template::pieces(written) {
            let Piece::Text(text) = piece else {
                parts.push(Segment::Kept(piece));
                continue;
            };
            let mut rest = text.as_str();
            while let Some(range) = references::find_own(agent, rest, rest.len() == length) {
                parts.push(Segment::Kept(Piece::Text(rest[..range.start].to_owned())));
                parts.push(Segment::Own(self.name_for(
                    &rest[range.clone()],
                    slot,
                    range.len() == length,
                )));
                rest = &rest[range.end..];
            }
            parts.push(Segment::Kept(Piece::Text(rest.to_owned())));
        }
        template::join(parts.iter().map(|part| {
            match part {
                Segment::Kept(piece) => piece.clone(),
                Segment::Own(name) => Piece::Reference {
                    name,
                    // A reference's default can hold neither a brace nor another reference.
                    default: self.own[name]
                        .default_value()
                        .filter(|value| !value.contains('}')),
                },
            }
        }))
    }

    /// `is_whole` says that the reference is all of the string in `slot`.
    fn name_for(&mut self, text: &str, slot: Slot, is_whole: bool) -> String {
        if let Some((name, _)) = self.own.iter().find(|(_, own)| own.text == text) {
            return name.clone();
        }
        let wanted = match slot {
            Slot::Env(name) if is_whole && template::is_identifier(name) => name.to_owned(),
            _ => self.name_from_words(text),
        };
        let mut name = wanted.clone();
        for number in 2.. {
            if !self.taken.contains(&name) && !self.own.contains_key(&name) {
                break;
            }
            name = format!("{wanted}_{number}");
        }
        let mut own = OwnReference {
            text: text.to_owned(),
            prompt: self.entry.prompt_for(text),
        };
        let list = self
            .entry
            .agent
            .variables
            .prompts
            .as_deref()
            .unwrap_or_default();
        let id = references::prompt_id(text).unwrap_or_default();
        for key in own.secret_prompt_keys(&name) {
            own.prompt.shift_remove(&key);
            self.secret_prompts.push(format!("{list}.{id}.{key}"));
        }
        self.own.insert(name.clone(), own);
        name
    }

    /// One word such as `path` or `user` gets the server's name before it, or it would be answered by an
    /// unrelated variable.
    fn name_from_words(&self, text: &str) -> String {
        let subject = text.split_once(':').map_or(text, |(_, subject)| subject);
        let subject = subject.rsplit('/').next().unwrap_or(subject);
        if template::words(subject).len() > 1 {
            template::variable_name(subject)
        } else {
            template::variable_name(&format!("{} {subject}", self.server))
        }
    }
}
