//! Moving literal secrets out of a launch, and putting one back that the user calls plain.

use indexmap::IndexMap;

use super::scan::Found;
use super::secrets_in;
use crate::model::template::{self, Piece, variable_name};
use crate::model::{Config, Launch, Slot};

/// A string with more secrets than this is a list of them, and is moved whole.
const MAX_SEPARATE_SECRETS: usize = 32;

/// Gives each secret of one launch a name.
struct Extractor<'a> {
    launch: &'a Launch,
    /// The names that the launch refers to already.
    referenced: IndexMap<&'a str, bool>,
    server: &'a str,
    /// The secrets by name, with those of the server's other variants.
    values: &'a mut IndexMap<String, String>,
}

impl<'a> Extractor<'a> {
    fn new(launch: &'a Launch, server: &'a str, values: &'a mut IndexMap<String, String>) -> Self {
        Self {
            launch,
            referenced: launch.references(),
            server,
            values,
        }
    }

    /// Stores `value` under `wanted`, or under that with a number if it is taken. Returns the name.
    fn store(&mut self, wanted: &str, value: String) -> String {
        let mut name = wanted.to_owned();
        for number in 2.. {
            match self.values.get(&name) {
                Some(held) if *held == value => break,
                None if !self.referenced.contains_key(name.as_str()) => break,
                _ => name = format!("{wanted}_{number}"),
            }
        }
        self.values.insert(name.clone(), value);
        name
    }

    /// A variable is moved whole, under its own name, so that an exported one can take its place.
    fn take_variable(&mut self, name: &str, text: &str) -> String {
        let wanted = if template::is_identifier(name) {
            name.to_owned()
        } else {
            variable_name(name)
        };
        template::reference(&self.store(&wanted, template::plain(text)))
    }

    /// Returns the name under which the secret is stored.
    fn take_part(&mut self, slot: Slot, text: &str, found: &Found) -> String {
        let literal = &text[found.range.clone()];
        if let [
            Piece::Reference {
                name,
                default: Some(default),
            },
        ] = template::pieces(literal)[..]
        {
            self.values.insert(name.to_owned(), default.to_owned());
            return name.to_owned();
        }
        let mut value = found.value.clone();
        if slot == Slot::Url && text[..found.range.start].contains('?') {
            // It is encoded again when it is filled in.
            let pair = format!("={value}");
            value = url::form_urlencoded::parse(pair.as_bytes())
                .map(|(_, decoded)| decoded)
                .collect();
        }
        let bearer_variable = self
            .launch
            .as_remote()
            .and_then(|remote| remote.bearer_variable.clone());
        let wanted = match (slot, bearer_variable) {
            (Slot::Header(name), Some(variable)) if name.eq_ignore_ascii_case("authorization") => {
                variable
            }
            _ => name_for(self.server, Some(&found.label)),
        };
        self.store(&wanted, value)
    }

    /// `text` with a reference in the place of each of `secrets`.
    fn take(&mut self, slot: Slot, text: &str, secrets: &[Found]) -> String {
        if secrets.is_empty() {
            return text.to_owned();
        }
        if !template::has_references(text) {
            if let Slot::Env(name) = slot {
                return self.take_variable(name, text);
            }
            if secrets.len() > MAX_SEPARATE_SECRETS && slot != Slot::Script {
                return self.take_variable(&name_for(self.server, slot.label()), text);
            }
        }
        let names: Vec<String> = secrets
            .iter()
            .map(|found| self.take_part(slot, text, found))
            .collect();
        let mut pieces = Vec::new();
        let mut cursor = 0;
        for (found, name) in secrets.iter().zip(&names) {
            pieces.extend(template::pieces(&text[cursor..found.range.start]));
            pieces.push(Piece::Reference {
                name,
                default: None,
            });
            cursor = found.range.end;
        }
        pieces.extend(template::pieces(&text[cursor..]));
        template::join(pieces)
    }
}

/// Moves the literal credentials into `values` and leaves references to them.
pub fn extract(config: &Config, server: &str, values: &mut IndexMap<String, String>) -> Config {
    let launch = &config.launch;
    let mut extractor = Extractor::new(launch, server, values);
    config.with_launch(launch.map_strings(|slot, text| {
        extractor.take(slot, text, &secrets_in(slot, text, &config.options.plain))
    }))
}

/// Moves the value of the variable, header or flag `name` into `values`, whatever it looks like.
pub fn extract_named(
    config: &Config,
    name: &str,
    server: &str,
    values: &mut IndexMap<String, String>,
) -> Config {
    let wanted = variable_name(name);
    let launch = &config.launch;
    let mut extractor = Extractor::new(launch, server, values);
    let mut extracted = config.with_launch(launch.map_strings(|slot, text| {
        let named = if template::has_references(text) {
            None
        } else {
            named_part(slot, text, &wanted)
        };
        extractor.take(slot, text, named.as_slice())
    }));
    extracted.options.plain.retain(|plain| *plain != wanted);
    extracted
}

/// The part of a string that is the value of `wanted`, a name as [`variable_name`] spells it.
fn named_part(slot: Slot, text: &str, wanted: &str) -> Option<Found> {
    let part = |range: std::ops::Range<usize>, label: &str| {
        (!range.is_empty()).then(|| Found {
            value: template::plain(&text[range.clone()]),
            range,
            label: label.to_owned(),
            verdict: super::Verdict::Secret,
        })
    };
    if let Some(label) = slot.label().filter(|label| variable_name(label) == wanted) {
        return part(0..text.len(), label);
    }
    let separators: &[char] = if slot == Slot::Url { &['?', '&'] } else { &[] };
    let mut start = 0;
    for pair in text.split(separators) {
        if let Some((label, _)) = pair.split_once('=')
            && variable_name(label) == wanted
        {
            return part(start + label.len() + 1..start + pair.len(), label);
        }
        start += pair.len() + 1;
    }
    None
}

/// Writes `value` in the place of the reference `name`, and notes that it is no secret.
pub fn mark_plain(config: &Config, name: &str, value: &str) -> Config {
    let mut marked = config.with_launch(
        config
            .launch
            .fill(|other, _| (other == name).then(|| value.to_owned())),
    );
    let before = config.launch.strings();
    let mut labels = Vec::new();
    for ((slot, text), (_, earlier)) in marked.launch.strings().into_iter().zip(before) {
        if text == earlier {
            continue;
        }
        let were_secret = secrets_in(slot, earlier, &[]).len();
        for found in secrets_in(slot, text, &[]) {
            match slot {
                Slot::Env(label) | Slot::Header(label) if were_secret == 0 => {
                    labels.push(variable_name(label))
                }
                _ => labels.push(variable_name(&found.label)),
            }
        }
    }
    for label in labels {
        if !marked.options.plain.contains(&label) {
            marked.options.plain.push(label);
        }
    }
    marked
}

/// `API_KEY` stays as it is; a flag or header is qualified by its server: `DOCS_TOKEN`.
pub fn name_for(server: &str, label: Option<&str>) -> String {
    match label {
        Some(name) if template::is_identifier(name) && name == name.to_ascii_uppercase() => {
            name.to_owned()
        }
        Some(label) if !label.eq_ignore_ascii_case("authorization") => {
            let bare = label
                .trim_start_matches('-')
                .trim_start_matches("X-")
                .trim_start_matches("x-");
            variable_name(&format!("{server} {bare}"))
        }
        _ => variable_name(&format!("{server} token")),
    }
}
