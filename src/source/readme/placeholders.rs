//! Telling a README's stand-ins from its real values, and turning the stand-ins into named inputs.

use super::Candidate;
use super::stand_ins::{BUILD_DIRS, STAND_IN_WORDS, bracketed, is_placeholder, is_stand_in_path};
use crate::model::template::BUILTINS;
use crate::model::template::{self, is_identifier, variable_name, words};
use crate::model::{Input, Launch, Slot, credentials, identity};
use crate::source::metadata::{Metadata, same_name};

/// `$NAME` and `%NAME%` as `${NAME}`, and the shell's ways to say "here" as the project's directory.
fn with_references(text: &str) -> String {
    let here = [
        "$(pwd)",
        "`pwd`",
        "${PWD}",
        "$PWD",
        "%cd%",
        "${workspaceRoot}",
    ];
    let text = here.iter().fold(text.to_owned(), |text, mark| {
        text.replace(mark, "${workspaceFolder}")
    });
    let text = text
        .strip_prefix("~/")
        .map_or(text.clone(), |rest| format!("${{HOME}}/{rest}"));
    match text
        .strip_prefix('%')
        .and_then(|rest| rest.strip_suffix('%'))
        .filter(|name| is_identifier(name))
    {
        Some(name) => template::reference(name),
        None => crate::agent::brace_bare_references(&text),
    }
}

struct Namer<'a> {
    candidate: &'a Candidate,
    server: &'a str,
    metadata: &'a Metadata,
    inputs: Vec<Input>,
}

/// The candidate's launch with a reference in place of each stand-in, and the inputs that those name.
pub fn resolve(
    candidate: &Candidate,
    server: &str,
    metadata: &Metadata,
    readme: &str,
) -> (Launch, Vec<Input>) {
    let mut namer = Namer {
        candidate,
        server,
        metadata,
        inputs: Vec::new(),
    };
    let mut launch = candidate.launch.clone();
    let mut target = None;
    if let Launch::Local(local) = &mut launch {
        // A list of example directories stands for one input.
        local.args.dedup_by(|next, kept| {
            [&*next, &*kept]
                .iter()
                .all(|arg| is_stand_in_path(arg) && !arg.contains(['=', '.']))
        });
        local.cwd.take_if(|cwd| cwd.is_empty());
        target = identity::target_index(local).map(|at| local.args[at].to_string());
    }
    let package = identity::package(&launch).map(str::to_owned);
    let launch = launch.map_strings(|slot, text| {
        let is_package = matches!(slot, Slot::Arg(_) | Slot::Script)
            && [&package, &target]
                .iter()
                .any(|name| name.as_deref() == Some(text));
        if is_package && !is_stand_in_path(text) && bracketed(text).is_empty() {
            text.to_owned()
        } else {
            namer.rewrite(slot, &with_references(text))
        }
    });

    let mut inputs = namer.inputs;
    for name in launch
        .references()
        .keys()
        .filter(|name| !BUILTINS.contains(name))
    {
        if inputs.iter().all(|input| input.name != *name) {
            let declared = candidate
                .inputs
                .iter()
                .find(|input| input.name == *name)
                .cloned();
            inputs.push(declared.unwrap_or(Input {
                name: name.to_string(),
                required: launch.references()[name],
                ..Input::default()
            }));
        }
    }
    for input in &mut inputs {
        let holders = || {
            launch
                .strings()
                .into_iter()
                .filter(|(_, text)| template::references(text).any(|(name, _)| name == input.name))
        };
        let labels: Vec<&str> = holders().filter_map(|(slot, _)| slot.label()).collect();
        input.secret |= credentials::is_secret_name(&input.name)
            || labels
                .iter()
                .any(|label| credentials::is_secret_name(label));
        input.required &= !labels
            .iter()
            .any(|label| label.len() > 3 && is_called_optional(readme, label));
    }
    (launch, inputs)
}

fn is_called_optional(readme: &str, setting: &str) -> bool {
    let mentions = memchr::memmem::find_iter(readme.as_bytes(), setting).take(50);
    let line_at = |at: usize| {
        let window = &readme[readme.ceil_char_boundary(at.saturating_sub(200))
            ..readme.floor_char_boundary(at + 300)];
        window
            .lines()
            .find(|line| line.contains(setting))
            .unwrap_or_default()
            .to_lowercase()
    };
    let lines: Vec<String> = mentions.map(line_at).collect();
    let says = |marks: &[&str]| {
        lines
            .iter()
            .any(|line| marks.iter().any(|mark| line.contains(mark)))
    };
    // Lists of settings often say it once, in the heading above.
    let under_optional = memchr::memmem::find_iter(readme.as_bytes(), &format!("`{setting}`"))
        .next()
        .is_some_and(|at| {
            readme[..at]
                .lines()
                .rev()
                .take(60)
                .find(|line| line.starts_with('#'))
                .is_some_and(|heading| heading.to_lowercase().contains("optional"))
        });
    (under_optional
        || says(&[
            "optional",
            "可选",
            "defaults to",
            "default:",
            "if not set",
            "if omitted",
        ]))
        && !says(&["required", "必填", "必需"])
}

impl Namer<'_> {
    fn rewrite(&mut self, slot: Slot, text: &str) -> String {
        match slot {
            Slot::Env(name) => self.variable(name, text),
            Slot::Header(name) => self.header(name, text),
            Slot::Url => self.url(text),
            Slot::Oauth(_) => text.to_owned(),
            Slot::Command
                if is_stand_in_path(text)
                    && identity::is_runner(text)
                    && !text.contains("venv") =>
            {
                identity::program(text)
            }
            Slot::Command
                if is_placeholder(text)
                    && words(text)
                        .last()
                        .is_some_and(|word| identity::is_runner(word))
                    && !text.contains("venv") =>
            {
                words(text).pop().unwrap_or_default()
            }
            Slot::Command | Slot::EnvFile | Slot::Cwd => self.value(None, text),
            Slot::Arg(_) | Slot::Script => match (text.split_once('='), slot.label()) {
                (Some((name, value)), Some("-e" | "--env")) if is_identifier(name) => {
                    format!("{name}={}", self.variable(name, value))
                }
                (Some((name, value)), _) if name.starts_with('-') && !name.contains(' ') => {
                    format!("{name}={}", self.value(Some(name), value))
                }
                (None, Some("-e" | "--env")) if is_identifier(text) => text.to_owned(),
                (_, Some("--mount")) => text
                    .split(',')
                    .map(|field| self.mount_field(field))
                    .collect::<Vec<_>>()
                    .join(","),
                (_, Some("-v" | "--volume")) if text.contains(":/") => {
                    let (source, rest) = text.split_at(text.rfind(":/").unwrap_or_default());
                    format!("{}{rest}", self.value(Some("directory"), source))
                }
                (_, Some("-H" | "--header")) if text.contains(':') => {
                    let (name, value) = text.split_once(':').unwrap_or_default();
                    format!("{name}: {}", self.header(name, value.trim()))
                }
                _ if text.starts_with('-') => text.to_owned(),
                _ => self.value(slot.label(), text),
            },
        }
    }

    fn mount_field(&mut self, field: &str) -> String {
        match field.split_once('=') {
            Some((key @ ("src" | "source"), path)) => {
                format!("{key}={}", self.value(Some("directory"), path))
            }
            Some((key, path)) if is_stand_in_path(path) => format!("{key}=/data"),
            _ => field.to_owned(),
        }
    }

    /// Whether a value must come from the user. No README holds a real credential.
    fn stands_in(label: Option<&str>, text: &str) -> bool {
        let is_prose = text.split(' ').count() > 3
            && !text.starts_with(['-', '{', '['])
            && label.is_some_and(|label| !label.starts_with('-'));
        let is_shouted = text.contains('_')
            && text == text.to_uppercase()
            && is_identifier(text)
            && label.is_some_and(|label| label.starts_with('-') || label == text);
        let names_itself = label.is_some_and(|label| {
            text.len() > 3
                && words(label).len() > 1
                && words(label).ends_with(&words(text))
                && !words(text).is_empty()
        });
        let is_credential = credentials::has_credential_or_placeholder(label, text);
        let only_refers =
            template::has_references(text) && bracketed(text).is_empty() && !is_stand_in_path(text);
        !only_refers
            && (is_prose
                || is_shouted
                || names_itself
                || is_credential
                || is_placeholder(text)
                || is_stand_in_path(text))
    }

    /// A variable is asked for whole and under its own name, so that an exported one just works.
    fn variable(&mut self, name: &str, text: &str) -> String {
        if !text.is_empty() && !Self::stands_in(Some(name), text) {
            return text.to_owned();
        }
        let required = !text.to_lowercase().contains("optional")
            && !text.contains("可选")
            && (!text.is_empty() || credentials::is_secret_name(name));
        let name = if is_identifier(name) {
            name.to_owned()
        } else {
            variable_name(name)
        };
        self.input(name, text, required)
    }

    fn header(&mut self, name: &str, text: &str) -> String {
        let (scheme, value) = text
            .split_once(' ')
            .filter(|(scheme, _)| {
                ["bearer", "basic", "token"].contains(&scheme.to_lowercase().as_str())
            })
            .map_or((None, text), |(scheme, value)| (Some(scheme), value));
        if !value.is_empty() && !Self::stands_in(Some(name), value) {
            return text.to_owned();
        }
        let reference = self.input(
            credentials::name_for(self.server, Some(name)),
            value,
            !text.to_lowercase().contains("optional"),
        );
        scheme.map_or(reference.clone(), |scheme| format!("{scheme} {reference}"))
    }

    fn url(&mut self, url: &str) -> String {
        let (base, query) = url
            .split_once('?')
            .map_or((url, None), |(base, query)| (base, Some(query)));
        let mut parts: Vec<String> = Vec::new();
        for part in self.spans(base).split('/') {
            let stands_in = parts.len() >= 2 && !part.contains("${") && is_placeholder(part);
            let label = if parts.len() == 2 { "host" } else { part };
            parts.push(if stands_in {
                self.input(self.qualified(label), part, true)
            } else {
                part.to_owned()
            });
        }
        let mut pair = |pair: &str| {
            pair.split_once('=')
                .map_or(pair.to_owned(), |(key, value)| {
                    format!("{key}={}", self.value(Some(key), value))
                })
        };
        let query = query.map(|query| {
            format!(
                "?{}",
                query
                    .split('&')
                    .map(&mut pair)
                    .collect::<Vec<_>>()
                    .join("&")
            )
        });
        parts.join("/") + &query.unwrap_or_default()
    }

    /// An argument, or the value of a flag or a query parameter.
    fn value(&mut self, label: Option<&str>, text: &str) -> String {
        if !Self::stands_in(label, text) {
            return text.to_owned();
        }
        let spans = bracketed(text);
        let is_one_span = matches!(&spans[..], [(span, _)] if span.len() == text.len());
        if text.starts_with("http") && !text.contains('@') {
            return self.url(text);
        }
        if (is_stand_in_path(text) || !spans.is_empty())
            && !is_one_span
            && !text.contains("://")
            && let Some(tail) = self.within_checkout(label, text)
        {
            return format!(
                "{}{tail}",
                self.input(
                    self.qualified("dir"),
                    "the directory of your built checkout",
                    true
                )
            );
        }
        let own_label = spans
            .first()
            .map(|(_, inside)| *inside)
            .filter(|_| is_one_span);
        let kind = if is_stand_in_path(text) {
            "path"
        } else if text.contains("://") {
            "url"
        } else {
            text
        };
        let label = label
            .filter(|label| label.len() > 2)
            .or(own_label)
            .unwrap_or(kind);
        let is_secret = credentials::has_credential_or_placeholder(None, text);
        let reference = self.input(self.qualified(label), text, true);
        self.inputs
            .iter_mut()
            .filter(|input| template::reference(&input.name) == reference)
            .for_each(|input| input.secret |= is_secret);
        reference
    }

    /// The part of a script's path that is the same in every checkout.
    fn within_checkout(&self, label: Option<&str>, path: &str) -> Option<String> {
        let path = path.replace('\\', "/");
        let parts: Vec<&str> = path.split('/').collect();
        let is_script = [
            ".js", ".mjs", ".cjs", ".ts", ".py", ".jar", ".csproj", ".dll",
        ]
        .iter()
        .any(|end| path.ends_with(end))
            || path.contains("venv/");
        let root = parts
            .iter()
            .position(|part| same_name(part, &self.metadata.repo.name))
            .map(|at| at + 1);
        let build = parts
            .iter()
            .rposition(|part| is_placeholder(part))
            .map_or(0, |at| at + 1);
        let build = (build..parts.len()).find(|at| BUILD_DIRS.contains(&parts[*at]));
        let start = match label {
            Some("--directory" | "--project" | "--prefix") => root.unwrap_or(parts.len()),
            _ if is_script => root.or(build).unwrap_or(parts.len() - 1),
            _ => return None,
        };
        let tail: String = parts[start..]
            .iter()
            .map(|part| format!("/{part}"))
            .collect();
        (!is_placeholder(&tail)).then_some(tail)
    }

    /// Replaces each bracketed span by an input named after its words.
    fn spans(&mut self, text: &str) -> String {
        let (mut out, mut cursor) = (String::new(), 0);
        for (span, inside) in bracketed(text) {
            out += &text[cursor..span.start];
            out += &self.input(self.qualified(inside), &text[span.clone()], true);
            cursor = span.end;
        }
        out + &text[cursor..]
    }

    /// Qualified by the server, so that `PATH`, `HOST` or `TOKEN` in the environment is never taken by accident.
    fn qualified(&self, label: &str) -> String {
        let server = words(self.server);
        let kept = words(label).into_iter().filter(|word| {
            !STAND_IN_WORDS.contains(&word.as_str())
                && !server.contains(word)
                && !word.contains("xx")
        });
        let kept: Vec<String> = kept.take(4).collect();
        variable_name(&format!(
            "{} {}",
            self.server,
            if kept.is_empty() {
                "value".to_owned()
            } else {
                kept.join(" ")
            }
        ))
    }

    fn input(&mut self, name: String, stand_in: &str, required: bool) -> String {
        let editor_id = stand_in
            .split_once("${input:")
            .and_then(|(_, rest)| rest.split('}').next())
            .map(variable_name);
        let declared = self
            .candidate
            .inputs
            .iter()
            .find(|input| Some(&input.name) == editor_id.as_ref() || input.name == name);
        let example = (!stand_in.is_empty() && editor_id.is_none()).then(|| stand_in.to_owned());
        let is_secret =
            stand_in.contains("://") && credentials::has_credential_or_placeholder(None, stand_in);
        let input = match declared {
            Some(declared) => Input {
                name,
                ..declared.clone()
            },
            None => Input {
                name,
                required,
                secret: is_secret || stand_in.contains("Bearer"),
                description: example,
                ..Input::default()
            },
        };
        // Two different stand-ins are two inputs, even where their labels agree.
        let differs =
            |other: &&Input| other.name == input.name && other.description != input.description;
        let name = if self.inputs.iter().any(|other| differs(&other)) {
            format!("{}_{}", input.name, self.inputs.len() + 1)
        } else {
            input.name.clone()
        };
        if self.inputs.iter().all(|other| other.name != name) {
            self.inputs.push(Input {
                name: name.clone(),
                ..input
            });
        }
        template::reference(&name)
    }
}
