//! Making a definition fit for a file that other people and other machines read.

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::ListKind;
use crate::context::Context;
use crate::model::credentials::Mask;
use crate::model::template::{self, Piece};
use crate::model::{Config, Definition, Launch, Origin, Provenance, Variants, credentials};
use crate::txn::files;

/// Where other people's home directories are.
const HOME_PARENTS: [&str; 3] = ["/home/", "/Users/", ":\\Users\\"];

/// A hash of the fields that decide what runs and what the model reads. The user is asked again
/// when it changes.
pub fn version(definition: &Definition) -> String {
    let mut fields = definition.variants.to_map();
    if !definition.tools.is_empty() {
        fields.insert("tools".into(), json!(definition.tools));
    }
    if let Some(prefix) = &definition.prefix {
        fields.insert("prefix".into(), json!(prefix));
    }
    files::digest_data(fields.into())
}

/// The definition as a list holds it: with references in place of literal secrets and of this
/// machine's paths, and without the store's bookkeeping.
pub fn shareable(definition: &Definition, kind: ListKind, context: &Context) -> Result<Definition> {
    let folders = named_folders(kind, context);
    let provenance = match definition.source() {
        Some(source) if credentials::literals_in(None, source).is_empty() => {
            definition.provenance.clone()
        }
        _ => Provenance::ByHand,
    };
    let origin = match (&provenance, &definition.origin) {
        (Provenance::Source(_), Some(origin)) => {
            Some(shareable_origin(origin, definition, &folders)?)
        }
        _ => None,
    };
    Ok(Definition {
        variants: shareable_variants(&definition.variants, definition, &folders)?,
        disabled: definition.disabled,
        prefix: definition.prefix.clone(),
        tools: definition.tools.clone(),
        origin,
        ..Definition::new(
            definition.name.clone(),
            provenance,
            definition.launch().clone(),
        )
    })
}

/// A folder of this machine, with the built-in reference that stands for it.
struct NamedFolder {
    path: String,
    reference: &'static str,
}

fn named_folders(kind: ListKind, context: &Context) -> Vec<NamedFolder> {
    let mut folders = vec![(&context.home, "userHome")];
    if kind == ListKind::Team {
        // The project is often inside the home directory, so it is tried first.
        folders.insert(0, (&context.project, "workspaceFolder"));
    }
    folders
        .into_iter()
        .filter(|(path, _)| path.parent().is_some())
        .map(|(path, reference)| NamedFolder {
            path: path.to_string_lossy().into_owned(),
            reference,
        })
        .collect()
}

fn shareable_variants(
    variants: &Variants,
    definition: &Definition,
    folders: &[NamedFolder],
) -> Result<Variants> {
    let mut literals = IndexMap::new();
    variants.map(|config| {
        let mut launch = credentials::extract(config, &definition.name, &mut literals).launch;
        if !launch.is_remote() {
            launch = launch.map_strings(|_, text| refer_to_folders(text, folders));
        }
        let mut options = config.options.clone();
        options.unknown.clear();
        Config { launch, options }
    })
}

fn shareable_origin(
    origin: &Origin,
    definition: &Definition,
    folders: &[NamedFolder],
) -> Result<Origin> {
    let mut shared = origin.clone();
    shared.description = Some(String::new());
    for value in shared.values.values_mut() {
        *value = refer_to_folders(&template::escape(value), folders);
    }
    if let Some(resolved) = &origin.resolved {
        shared.resolved = Some(shareable_variants(resolved, definition, folders)?);
    }
    Ok(shared)
}

/// Takes back what [`shareable`] did to the values of an origin, which are plain text.
pub(super) fn localise_values(origin: &mut Origin, kind: ListKind, context: &Context) {
    let folders = named_folders(kind, context);
    for value in origin.values.values_mut() {
        let filled = template::replace(value, |name, _, _| {
            let folder = folders.iter().find(|folder| folder.reference == name)?;
            Some(vec![Piece::Text(folder.path.clone())])
        });
        *value = template::plain(&filled);
    }
}

fn refer_to_folders(written: &str, folders: &[NamedFolder]) -> String {
    let mut written = written.to_owned();
    for folder in folders {
        if !written.contains(&folder.path) {
            continue;
        }
        let mut pieces = Vec::new();
        for piece in template::pieces(&written) {
            let Piece::Text(text) = piece else {
                pieces.push(piece);
                continue;
            };
            let mut rest = text.as_str();
            while let Some(at) = find_path(rest, &folder.path) {
                pieces.push(Piece::Text(rest[..at].to_owned()));
                pieces.push(Piece::Reference {
                    name: folder.reference,
                    default: None,
                });
                rest = &rest[at + folder.path.len()..];
            }
            pieces.push(Piece::Text(rest.to_owned()));
        }
        written = template::join(pieces);
    }
    written
}

fn starts_path(before: &str) -> bool {
    before.is_empty()
        || before.ends_with(['=', ':', ',', ';', ' ', '"', '\''])
        || before.ends_with("://")
        || before.ends_with(":///")
}

/// Where `path` stands in `text` as whole components, and not as part of a longer name.
fn find_path(text: &str, path: &str) -> Option<usize> {
    text.match_indices(path).map(|(at, _)| at).find(|at| {
        let after = &text[at + path.len()..];
        let ends_component =
            after.is_empty() || after.starts_with(['/', '\\', ':', ',', ';', '"', '\'']);
        starts_path(&text[..*at]) && ends_component
    })
}

/// The strings of a local launch that hold a path in the project or in somebody's home.
pub fn machine_paths_in<'a>(launch: &'a Launch, context: &Context) -> Vec<&'a str> {
    if launch.is_remote() {
        return Vec::new();
    }
    let in_container = crate::model::identity::runs_container(launch);
    let folders = named_folders(ListKind::Team, context);
    let strings = launch.strings().into_iter().map(|(_, text)| text);
    strings
        .filter(|text| {
            folders
                .iter()
                .any(|folder| find_path(text, &folder.path).is_some())
                || is_in_a_home(text, in_container)
        })
        .collect()
}

fn is_in_a_home(text: &str, in_container: bool) -> bool {
    HOME_PARENTS.iter().any(|parent| {
        text.match_indices(parent).any(|(at, _)| {
            let before = &text[..at];
            if parent.starts_with(':') {
                return true;
            }
            // In `-v data:/home/app` the path is the container's, and the same on every machine.
            starts_path(before) && (!in_container || before.is_empty() && text.contains(':'))
        })
    })
}

/// Whether what is copied into an entry as it is holds something that looks like a secret: its `native`
/// keys, or its `ownReferences`.
pub fn has_secret_among_own_keys(definition: &Definition) -> Result<bool> {
    Ok(definition.variants.all()?.into_iter().any(|config| {
        let mut own = config.options.own_references.iter();
        let native = Value::Object(config.options.native);
        Mask::default().data(&native) != native
            || own.any(|(name, own)| {
                own.has_secret_text() || !own.secret_prompt_keys(name).is_empty()
            })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_folders_become_references() {
        let folders = named_folders(ListKind::Team, &Context::fake(&[]));
        for (written, expected) in [
            ("/nowhere/project", "${workspaceFolder}"),
            (
                "--dir=/nowhere/project/docs",
                "--dir=${workspaceFolder}/docs",
            ),
            (
                "/nowhere/home/a:/nowhere/project",
                "${userHome}/a:${workspaceFolder}",
            ),
            (
                "sqlite:////nowhere/project/a.db",
                "sqlite:///${workspaceFolder}/a.db",
            ),
            ("/nowhere/project-two/docs", "/nowhere/project-two/docs"),
            ("/mnt/nowhere/project", "/mnt/nowhere/project"),
        ] {
            assert_eq!(refer_to_folders(written, &folders), expected);
        }
    }

    #[test]
    fn a_path_in_anybodys_home_is_a_machine_path_unless_it_is_a_containers() {
        let context = Context::fake(&[]);
        for (command, arg, expected) in [
            ("x", "/home/ann/notes", true),
            ("x", "--root=/Users/ann", true),
            ("x", "C:\\Users\\ann", true),
            ("x", "https://example.com/home/page", false),
            ("x", "/usr/share/docs", false),
            ("docker", "/home/ann:/data", true),
            ("docker", "data:/home/app", false),
        ] {
            let launch = Launch::local(command, [arg]);
            assert_eq!(
                !machine_paths_in(&launch, &context).is_empty(),
                expected,
                "{arg}"
            );
        }
    }
}
