//! Editing a definition as text.

use std::path::Path;

use anyhow::{Result, ensure};

use super::Workspace;
use super::edit::{Choice, versions};
use super::rename::rename;
use super::save::Incoming;
use crate::edit::Map;
use crate::model::{Definition, ServerName};
use crate::project::{Layer, Layers, Link, ListKind, Server};
use crate::store::{Library, load_json, parse_definition};
use crate::txn::files;

/// The text that an editor is given for a server.
#[derive(PartialEq)]
pub struct Draft {
    pub name: ServerName,
    pub layer: Layer,
    pub text: String,
}

/// What the user made of a [`Draft`].
pub struct Edited {
    pub text: String,
    /// What the text says, under the server's present name.
    definition: Definition,
    /// The name in the text, if the user has changed it.
    new_name: Option<ServerName>,
}

impl Draft {
    /// The file of the version that `choice` stands for. It is given even if it does not parse.
    pub fn open(layers: &Layers, name: &str, choice: Choice) -> Result<Self> {
        let version = match versions(layers, name, choice) {
            Ok(mut versions) => versions.swap_remove(0),
            Err(error) => return Self::of_broken_file(layers, name, choice)?.ok_or(error),
        };
        let mut text = None;
        if let Some(library) = library_of(layers, version.layer) {
            text = files::read_text(&library.path(name))?;
        }
        let text = match text {
            Some(text) => text,
            None => serde_json::to_string_pretty(&version.definition)? + "\n",
        };
        Ok(Self {
            name: version.definition.name,
            layer: version.layer,
            text,
        })
    }

    fn of_broken_file(layers: &Layers, name: &str, choice: Choice) -> Result<Option<Self>> {
        let candidates: &[Layer] = match choice {
            Choice::InEffect => &[Layer::Personal, Layer::Store],
            Choice::Local => &[Layer::Personal],
            Choice::Store => &[Layer::Store],
        };
        for &layer in candidates {
            if let Some(library) = library_of(layers, layer)
                && library.find(name).is_err()
                && let Some(name) = ServerName::of_file(name)
            {
                let text = files::read_text(&library.path(&name))?.unwrap_or_default();
                return Ok(Some(Self { name, layer, text }));
            }
        }
        Ok(None)
    }

    /// Reads the edited copy at `path`, and fails if it is no definition.
    pub fn read_back(&self, path: &Path) -> Result<Edited> {
        let text = files::read_text(path)?.unwrap_or_default();
        let definition = parse_definition(&self.name, text.clone(), path)?;
        // A file that was copied may have had another name in it all along.
        let new_name = match name_in(&text, path) {
            Some(name)
                if name != *self.name && Some(&name) != name_in(&self.text, path).as_ref() =>
            {
                Some(name.parse()?)
            }
            _ => None,
        };
        Ok(Edited {
            text,
            definition,
            new_name,
        })
    }
}

fn name_in(text: &str, path: &Path) -> Option<String> {
    let data: Map = load_json(Some(text.to_owned()), path).ok()?;
    Some(data.get("name")?.as_str()?.to_owned())
}

/// The library that has the files of this layer. A list has none.
fn library_of(layers: &Layers, layer: Layer) -> Option<&Library> {
    match layer {
        Layer::Store => Some(&layers.library),
        Layer::Personal => Some(&layers.personal()?.library),
        Layer::List(_) => None,
    }
}

/// Saves what the user made of `draft`.
pub fn save(
    workspace: &mut Workspace,
    draft: &Draft,
    edited: &Edited,
    choice: Choice,
) -> Result<()> {
    let Draft { name, layer, .. } = draft;
    ensure!(
        Draft::open(workspace.layers, name, choice)? == *draft,
        "`{name}` was changed while you were editing it"
    );
    let mut followers = match versions(workspace.layers, name, choice) {
        Ok(versions) => versions,
        // The file did not parse before.
        Err(_) => vec![Server {
            layer: *layer,
            ..Server::standalone(edited.definition.clone(), &workspace.layers.store)
        }],
    };
    let version = followers.remove(0);
    let incoming = Incoming::derived(edited.definition.clone())?;
    let cleaned = incoming.definition.clone();
    // This comes first, so that a value that the user has typed replaces these.
    for listed in &followers {
        workspace.layers.grant_secrets(&listed.secrets, &cleaned)?;
    }
    workspace.save_version(&version, incoming, choice)?;
    let library = match layer {
        Layer::Store => Some(&mut workspace.layers.library),
        Layer::Personal => Some(&mut workspace.layers.personal_mut()?.library),
        Layer::List(_) => None,
    };
    if let Some(library) = library {
        library.put(cleaned.clone())?;
        library.set_layout(name, edited.text.clone());
    }
    let mut changed = vec![*layer];
    for listed in followers {
        if let Layer::List(kind) = listed.layer {
            let mut definition = cleaned.clone();
            if cleaned.disabled == version.definition.disabled {
                definition.disabled = listed.definition.disabled;
            }
            workspace.put_in_list(kind, &definition, Layer::Store)?;
            changed.push(listed.layer);
        }
    }
    if let Some(new_name) = &edited.new_name {
        return rename(workspace, name, new_name, choice);
    }
    for kind in [ListKind::Team, ListKind::Machine] {
        if *layer == Layer::Store && workspace.layers.link(name, kind)? == Link::StoreChanged {
            workspace.report.info(format!(
                "{} keeps its own `{name}`; `mcpsmgr deploy {name}{}` puts the stored one there",
                kind.label(),
                kind.flag()
            ));
        }
    }
    workspace.follow_unless_only_stored(&[name.to_string()], &changed, choice)
}
