//! Giving a resolution's inputs their values, and keeping the secret ones out of the definitions.

use anyhow::{Result, bail};
use indexmap::IndexMap;

use super::{Basis, Resolution};
use crate::context::Context;
use crate::error::{advise, unknown};
use crate::model::template::{self, Piece};
use crate::model::{Definition, Input, Origin, Slot, Variants, credentials};
use crate::store::Secret;

/// More optional inputs than this are a reference list, not a setup step, and nobody wants to be asked each.
const MAX_OPTIONAL_PROMPTS: usize = 4;

/// Asks the user for a value. `None` leaves it unset.
pub type Ask<'a> = &'a mut dyn FnMut(&Input) -> Result<Option<String>>;

pub struct Binder<'a> {
    pub context: &'a Context,
    /// From `--var` and `--port`.
    pub given: &'a IndexMap<String, String>,
    /// The stored definitions that came from the same source: their values carry over.
    pub earlier: &'a [Definition],
    /// The values that are stored for those, by key.
    pub secrets: &'a IndexMap<String, Secret>,
    /// A dry run keeps the reference of an input that has no value, and does not fail.
    pub keep_missing: bool,
}

/// A resolution whose definitions are ready to store.
#[derive(Clone)]
pub struct Bound {
    pub resolution: Resolution,
    /// For each server, in order, the values that go to the secrets file.
    pub secrets: Vec<IndexMap<String, String>>,
    /// The names of the values that the user gave just now. The others were carried over.
    pub given: Vec<String>,
}

#[derive(Clone, PartialEq)]
enum Answer {
    Text(String),
    Secret(String),
    /// It stays a reference, for the environment to answer.
    Reference,
    Unset,
}

impl Binder<'_> {
    pub fn bind(&self, mut resolution: Resolution, mut ask: Option<Ask>) -> Result<Bound> {
        let few_optional = resolution
            .inputs
            .iter()
            .filter(|input| !input.required && input.default.is_none())
            .count()
            <= MAX_OPTIONAL_PROMPTS;
        let recovered = self.recover(&resolution);
        let (mut answers, mut missing) = (IndexMap::new(), Vec::new());
        for input in &resolution.inputs {
            let worth_asking = (input.required && !self.was_left_out(input))
                || (few_optional && self.earlier.is_empty() && !input.ignores_environment);
            let answer = match (self.known_answer(input, &recovered), ask.as_mut()) {
                (Some(answer), _) => answer,
                _ if self.keep_missing
                    || matches!(resolution.basis, Basis::Own | Basis::Cloned) =>
                {
                    Answer::Reference
                }
                (None, Some(ask)) if worth_asking => {
                    ask(input)?.map_or(Answer::Unset, |value| classify(input, value))
                }
                _ => Answer::Unset,
            };
            // That a README's input is required is our guess, which the user may overrule by leaving it empty.
            let overruled = resolution.basis == Basis::Inferred
                && (ask.is_some()
                    || self.given.contains_key(&input.name)
                    || self.was_left_out(input));
            if answer == Answer::Unset && input.required && !overruled {
                missing.push(input.name.clone());
            }
            answers.insert(input.name.clone(), answer);
        }

        let text = |name: &str| {
            if let Some(Answer::Text(value)) = answers.get(name) {
                Some(value.clone())
            } else {
                None
            }
        };
        let mut secrets = Vec::new();
        for server in &mut resolution.servers {
            let mut values: IndexMap<String, String> = IndexMap::new();
            let used = server.variants.references()?;
            for (name, answer) in answers.iter().filter(|(name, _)| used.contains_key(*name)) {
                if let Answer::Secret(value) = answer {
                    values.insert(name.clone(), value.clone());
                }
            }
            server.variants = server.variants.map(|config| {
                let mut config = config.clone();
                for input in &resolution.inputs {
                    match &answers[&input.name] {
                        Answer::Unset => config.launch = config.launch.without(&input.name),
                        Answer::Text(value) if input.is_secrecy_declared && !input.secret => {
                            config = credentials::mark_plain(&config, &input.name, value);
                        }
                        _ => {}
                    }
                }
                config.launch = config.launch.fill(|name, _| text(name));
                credentials::extract(&config, &server.name, &mut values)
            })?;
            server.variants.validate()?;

            let remaining = server.variants.references()?;
            let is_stranded = |(name, required): &(&String, &bool)| {
                **required && answers.get(*name) == Some(&Answer::Unset)
            };
            missing.extend(
                remaining
                    .iter()
                    .filter(is_stranded)
                    .map(|(name, _)| name.clone())
                    .filter(|name| !missing.contains(name))
                    .collect::<Vec<_>>(),
            );
            if resolution.basis != Basis::Own || server.source().is_some() {
                server.inputs = resolution
                    .inputs
                    .iter()
                    .filter(|input| remaining.contains_key(&input.name))
                    .cloned()
                    .collect();
                let chosen = resolution.inputs.iter().filter_map(|input| {
                    let left_out =
                        (input.required && answers[&input.name] == Answer::Unset).then(String::new);
                    let value = text(&input.name)
                        .filter(|value| Some(value) != input.default.as_ref())
                        .or(left_out)?;
                    Some((input.name.clone(), value))
                });
                let name = server.origin.take().and_then(|origin| origin.name);
                server.origin = Some(Origin {
                    commit: resolution.commit.clone(),
                    name,
                    values: chosen.collect(),
                    description: Some(server.description.clone().unwrap_or_default()),
                    resolved: Some(server.variants.clone()),
                });
            }
            secrets.push(values);
        }
        if !missing.is_empty() {
            return Err(missing_error(&missing, &resolution));
        }
        for note in resolution.instructions.texts_mut() {
            *note = template::plain(&template::replace(note, |name, _, _| {
                Some(vec![Piece::Text(text(name)?)])
            }));
        }
        Ok(Bound {
            resolution,
            secrets,
            given: self.given.keys().cloned().collect(),
        })
    }

    /// Whether `resolution`, with the values that are known, gives what the source gave last time.
    pub fn gives_nothing_new(&self, resolution: &Resolution) -> bool {
        let Ok(bound) = self.bind(resolution.clone(), None) else {
            return false;
        };
        bound.resolution.servers.iter().all(|fresh| {
            let earlier = self
                .earlier
                .iter()
                .find(|earlier| earlier.name == fresh.name);
            earlier.and_then(last_result).as_ref() == Some(&fresh.variants)
        })
    }

    fn was_left_out(&self, input: &Input) -> bool {
        self.earlier.iter().any(|server| {
            server
                .origin
                .as_ref()
                .is_some_and(|origin| origin.values.get(&input.name).is_some_and(String::is_empty))
        })
    }

    /// In order: the command line, what the user gave last time, the environment, the default.
    fn known_answer(&self, input: &Input, recovered: &IndexMap<String, String>) -> Option<Answer> {
        let name = input.name.as_str();
        let stored = self.secrets.get(name);
        let chosen = self
            .earlier
            .iter()
            .find_map(|server| server.origin.as_ref()?.values.get(name))
            .or(recovered.get(name));
        let was_reference = || {
            self.earlier.iter().any(|server| {
                server
                    .variants
                    .references()
                    .is_ok_and(|names| names.contains_key(name))
            })
        };
        match (self.given.get(name), stored, chosen) {
            (Some(value), ..) | (None, None, Some(value)) if value.is_empty() => {
                Some(input.default.clone().map_or(Answer::Unset, Answer::Text))
            }
            (Some(value), ..) | (_, None, Some(value)) => Some(classify(input, value.clone())),
            (_, Some(Secret::Command { .. }), _) => Some(Answer::Reference),
            (_, Some(Secret::Value(value)), _) => Some(Answer::Secret(value.clone())),
            _ if !input.ignores_environment
                && (self.context.var(name).is_some() || was_reference()) =>
            {
                Some(Answer::Reference)
            }
            _ => input.default.clone().map(Answer::Text),
        }
    }

    /// The original kept no values, only the filled-in definition, so they are read back out of that.
    fn recover(&self, resolution: &Resolution) -> IndexMap<String, String> {
        let mut values = IndexMap::new();
        for fresh in &resolution.servers {
            let Some(stored) = self
                .earlier
                .iter()
                .find(|stored| stored.name == fresh.name && stored.origin.is_none())
            else {
                continue;
            };
            let patterns = fresh.launch().strings();
            let filled = stored.launch().strings();
            let aligned = fresh.launch().args().len() == stored.launch().args().len();
            for (index, (slot, pattern)) in patterns.into_iter().enumerate() {
                let counterpart = match slot {
                    Slot::Arg(None) => filled.get(index).filter(|_| aligned),
                    _ => filled.iter().find(|(other, _)| *other == slot),
                };
                let found = counterpart.and_then(|(_, text)| template::recover(pattern, text));
                values.extend(found.map(|(name, value)| (name.to_owned(), value)));
            }
        }
        values
    }
}

/// What the source gave for a server. Where that was not recorded, it is taken to be the server as it stands.
fn last_result(server: &Definition) -> Option<Variants> {
    if let Some(resolved) = server.as_resolved() {
        return Some(resolved.clone());
    }
    server
        .variants
        .map(|config| credentials::extract(config, &server.name, &mut IndexMap::new()))
        .ok()
}

fn classify(input: &Input, value: String) -> Answer {
    let is_default = input.default.as_ref() == Some(&value);
    // Not even the source's word makes a well-known service's token fit for a shared file.
    let looks_secret = if input.is_secrecy_declared {
        credentials::has_token_prefix(&value)
    } else {
        credentials::is_secret(&input.name, &value)
    };
    if !is_default && (input.secret || looks_secret) {
        Answer::Secret(value)
    } else {
        Answer::Text(value)
    }
}

fn missing_error(names: &[String], Resolution { inputs, basis, .. }: &Resolution) -> anyhow::Error {
    let list = names
        .iter()
        .map(|name| format!("`{name}`"))
        .collect::<Vec<_>>()
        .join(", ");
    let flags = names
        .iter()
        .map(|name| format!("--var {name}=..."))
        .collect::<Vec<_>>()
        .join(" ");
    let exportable = inputs
        .iter()
        .any(|input| names.contains(&input.name) && !input.ignores_environment);
    let (verb, pronoun) = if names.len() == 1 {
        ("is", "it")
    } else {
        ("are", "them")
    };
    let export = if exportable {
        format!(", or export {pronoun}")
    } else {
        String::new()
    };
    let skip = if *basis == Basis::Inferred {
        "; an empty value leaves a setting out"
    } else {
        ""
    };
    advise(
        format!("{list} {verb} required"),
        format!("Pass `{flags}`{export}{skip}"),
    )
}

/// A value for something that nothing asks for is a typo, and dropping it in silence would hide that.
pub fn check_given<'a>(
    given: &IndexMap<String, String>,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<()> {
    let Some(name) = given
        .keys()
        .find(|name| !known.clone().any(|input| input == *name))
    else {
        return Ok(());
    };
    let names: Vec<&str> = known.collect();
    if names.is_empty() {
        bail!("a value was given for `{name}`, but this server takes none");
    }
    Err(unknown(
        format!("this server has no variable `{name}`"),
        name,
        names.iter().copied(),
        &format!("It takes: {}", names.join(", ")),
    ))
}
