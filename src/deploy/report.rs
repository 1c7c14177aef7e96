//! What a command will do, or did, and what stands in its way.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::agent::Scope;
use crate::edit::{Format, Map};
use crate::error::{advise, hint_of};
use crate::model::credentials::Mask;
use crate::packages::LOCK_FILE;
use crate::project::{LIST_FILE, Layer};

/// Why something is left as it is.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// We wrote the entry, and somebody has changed these fields of it.
    EditedByHand(Vec<String>),
    /// The entry is to go, and somebody has added these keys to it.
    HasAdditions(Vec<String>),
    /// We did not write the entry, and it differs from the server in these fields.
    DifferentEntry(Vec<String>),
    /// The definition came with the project, and the user has not seen it.
    NotAccepted,
    /// The entry has mcpsmgr start this server, which no layer defines.
    Undefined(String),
    /// The entry has mcpsmgr start a server that only another checkout's list defines.
    ListedElsewhere,
    /// The definition cannot be read, with this error.
    BrokenDefinition(String),
    /// The server is locked, and cannot start until this command has locked its new packages.
    StalePin(String),
    /// The server is locked, and cannot start until this command has installed it.
    NotInstalled(String),
    /// The entry is to be portable, and needs mcpsmgr for this reason.
    NeedsLauncher(&'static str),
    /// The agent uses the name for something else.
    ReservedName,
    /// The file has the entry of this other server under the name.
    KeyTaken(String),
    /// The list gives the entry this key, and the file has another entry under it.
    ListedKeyTaken(String),
    /// The layer has a different definition of that name.
    DifferentDefinition,
    /// The stored definition differs, and these projects use it.
    UsedElsewhere(String),
    /// The source now names another command or host, which would get the stored secrets.
    RedirectsSecrets,
    /// The agent would corrupt the exported value of this variable, which works only if a copy is stored.
    NeedsCopy(String),
    /// The entry would hold a secret in clear text, in a file that git tracks.
    TrackedSecret,
}

impl Reason {
    /// Whether a confirmation gets past it. So does `--force`, except for [`Self::NeedsCopy`].
    pub fn can_be_overruled(&self) -> bool {
        !matches!(
            self,
            Self::NotAccepted
                | Self::Undefined(_)
                | Self::ListedElsewhere
                | Self::BrokenDefinition(_)
                | Self::StalePin(_)
                | Self::NotInstalled(_)
                | Self::NeedsLauncher(_)
                | Self::ReservedName
                | Self::KeyTaken(_)
                | Self::ListedKeyTaken(_)
        )
    }

    /// Whether getting past it replaces something that the user may still want.
    pub fn is_about_replacing(&self) -> bool {
        self.can_be_overruled() && !matches!(self, Self::NeedsCopy(_) | Self::TrackedSecret)
    }

    /// Whether an entry of ours was changed by hand.
    pub fn is_hand_edit(&self) -> bool {
        matches!(self, Self::EditedByHand(_) | Self::HasAdditions(_))
    }

    /// Whether the entry in the agent's file could be taken into the definition instead.
    pub fn can_keep_entry(&self) -> bool {
        matches!(self, Self::EditedByHand(_) | Self::DifferentEntry(_))
    }

    /// The reason as a clause about an entry.
    pub(super) fn as_clause(&self) -> String {
        match self {
            Self::EditedByHand(_) => format!("it was {self}"),
            Self::DifferentEntry(fields) => format!(
                "it was written by hand and differed in {}",
                fields.join(", ")
            ),
            _ => self.to_string(),
        }
    }

    /// The next step for the user, about the server `name`. `forcing` is the flag or the command that
    /// would replace what is in the way.
    pub fn remedy(&self, name: &str, forcing: &str) -> String {
        match self {
            Self::EditedByHand(_) | Self::DifferentEntry(_) => {
                format!(
                    "Keep the entry with `mcpsmgr import {name}`, or replace it with `{forcing}`"
                )
            }
            Self::HasAdditions(_) => {
                format!("Delete what was added to the entry, or let it go with `{forcing}`")
            }
            Self::ListedElsewhere => format!(
                "Bring {LIST_FILE} into this checkout, or use the stored one with `mcpsmgr add {name}`"
            ),
            Self::StalePin(command) => format!("Lock them with `{command}`"),
            Self::NotInstalled(command) => format!("Install them with `{command}`"),
            Self::NotAccepted => "Review and accept it with `mcpsmgr sync`".into(),
            Self::Undefined(server) => {
                format!(
                    "Define `{server}` with `mcpsmgr add`, or take the entry out with `mcpsmgr remove {server}`"
                )
            }
            Self::BrokenDefinition(_) => format!(
                "Mend that file; `mcpsmgr info {name}` says more, and `mcpsmgr edit {name}` opens a definition"
            ),
            Self::NeedsLauncher(_) => format!(
                "Take that entry out with `mcpsmgr remove {name}`, or go without `--portable`"
            ),
            Self::NeedsCopy(variable) => format!(
                "Store the value, with `--var {variable}=...` on `add` or with `mcpsmgr secret set {name} {variable}`; or leave that agent out"
            ),
            Self::TrackedSecret => format!(
                "Keep the secret out with `mcpsmgr deploy {name} --hide-secrets`, or write it all the same with `{forcing}`"
            ),
            Self::ReservedName => "Add the server under another `--name`".into(),
            Self::KeyTaken(other) => format!(
                "Take that out with `mcpsmgr remove {other}`, or add this server under another `--name`"
            ),
            Self::ListedKeyTaken(key) => format!(
                "Delete the entry `{key}` from the file, or change `entryName` in {LIST_FILE}"
            ),
            Self::DifferentDefinition | Self::RedirectsSecrets => {
                format!("Replace it with `{forcing}`")
            }
            Self::UsedElsewhere(_) => {
                format!("Use another `--name`, or replace it for all of them with `{forcing}`")
            }
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EditedByHand(fields) if fields.is_empty() => write!(f, "edited by hand"),
            Self::EditedByHand(fields) => write!(f, "edited by hand ({})", fields.join(", ")),
            Self::DifferentEntry(fields) if fields.is_empty() => {
                write!(f, "a different server already has that name")
            }
            Self::DifferentEntry(fields) => {
                write!(
                    f,
                    "a different server already has that name (it differs in {})",
                    fields.join(", ")
                )
            }
            Self::HasAdditions(keys) => write!(
                f,
                "taking it out would lose what was added by hand ({})",
                keys.join(", ")
            ),
            Self::ListedElsewhere => write!(
                f,
                "this project's server of that name is in a {LIST_FILE} that this checkout lacks, and the stored one is another"
            ),
            Self::NotAccepted => write!(
                f,
                "it is new or changed in {LIST_FILE} or {LOCK_FILE}, and you have not accepted it"
            ),
            Self::Undefined(server) => write!(
                f,
                "it cannot start, because no server named `{server}` is defined"
            ),
            Self::StalePin(_) => {
                write!(f, "it asks for other packages than {LOCK_FILE} has for it")
            }
            Self::NotInstalled(_) => write!(f, "it is locked, and its packages are not installed"),
            Self::BrokenDefinition(error) => write!(f, "{error}"),
            Self::NeedsLauncher(why) => write!(f, "it cannot work without mcpsmgr, because {why}"),
            Self::NeedsCopy(variable) => write!(
                f,
                "the agent would corrupt the exported value of `{variable}`"
            ),
            Self::TrackedSecret => write!(
                f,
                "it would hold a secret in clear text, and git tracks the file"
            ),
            Self::ReservedName => write!(f, "the agent uses that name for something else"),
            Self::KeyTaken(other) => write!(f, "the file has the server `{other}` under that name"),
            Self::ListedKeyTaken(key) => write!(
                f,
                "it is to stand under the key `{key}`, where the file has another entry"
            ),
            Self::DifferentDefinition => {
                write!(f, "a different definition is stored under that name")
            }
            Self::UsedElsewhere(users) => write!(
                f,
                "a different definition is stored under that name, for {users}"
            ),
            Self::RedirectsSecrets => write!(
                f,
                "it would hand its stored secrets to another command or host"
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Add,
    Update,
    Remove,
    Unchanged,
    /// Nothing is written.
    Blocked(Reason),
}

impl Action {
    /// What it takes to get from `before` to `after`.
    pub fn between<T: PartialEq>(before: Option<&T>, after: Option<&T>) -> Self {
        match (before, after) {
            _ if before == after => Self::Unchanged,
            (None, _) => Self::Add,
            (_, None) => Self::Remove,
            _ => Self::Update,
        }
    }

    pub fn writes(&self) -> bool {
        matches!(self, Self::Add | Self::Update | Self::Remove)
    }

    pub fn blocked_by(&self) -> Option<&Reason> {
        match self {
            Self::Blocked(reason) => Some(reason),
            _ => None,
        }
    }

    /// The word for it in JSON output.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Update => "update",
            Self::Remove => "remove",
            Self::Unchanged => "unchanged",
            Self::Blocked(reason) if reason.is_hand_edit() => "drift",
            Self::Blocked(_) => "conflict",
        }
    }
}

/// What a change is made to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    Layer(Layer),
    Agent { id: String, scope: Scope },
}

/// What becomes of one definition or one entry. `before` and `after` are not masked.
#[derive(Clone, Debug)]
pub struct Change {
    pub action: Action,
    pub server: String,
    /// What the file calls the server.
    pub key: String,
    pub destination: Destination,
    /// The project that the change is in, as the user knows it, if that is not the current one.
    pub elsewhere: Option<String>,
    /// What the output calls the destination.
    pub label: String,
    pub path: PathBuf,
    pub format: Format,
    /// The key path of the map that holds the server.
    pub section: Vec<String>,
    pub before: Option<Map>,
    /// For a blocked change, this is what forcing it would write.
    pub after: Option<Map>,
}

impl Change {
    /// A change to a definition in one of the layers.
    pub fn in_layer(
        layer: Layer,
        server: &str,
        path: PathBuf,
        before: Option<Map>,
        after: Option<Map>,
    ) -> Self {
        let (format, section) = match layer {
            Layer::List(_) => (Format::Toml, vec!["servers".to_owned()]),
            Layer::Personal | Layer::Store => (Format::Json, Vec::new()),
        };
        Self {
            action: Action::between(before.as_ref(), after.as_ref()),
            server: server.to_owned(),
            key: server.to_owned(),
            elsewhere: None,
            destination: Destination::Layer(layer),
            label: layer.label().to_owned(),
            path,
            format,
            section,
            before,
            after,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "level", content = "text", rename_all = "lowercase")]
pub enum Note {
    Info(String),
    Warning(String),
}

#[derive(Debug, Default)]
pub struct Report {
    pub changes: Vec<Change>,
    pub notes: Vec<Note>,
    /// Parts of the work that failed without stopping the rest.
    pub failures: Vec<anyhow::Error>,
    /// The command has more to do or to say, so it is not up to date even with no changes.
    pub is_partial: bool,
    /// Secret values that the changes may hold, for masking.
    pub secrets: Vec<String>,
}

impl Report {
    pub fn writes(&self) -> bool {
        self.changes.iter().any(|change| change.action.writes())
    }

    pub fn mask(&self) -> Mask {
        Mask::new(&self.secrets)
    }

    pub fn blocked(&self) -> impl Iterator<Item = (&Change, &Reason)> {
        self.changes
            .iter()
            .filter_map(|change| Some((change, change.action.blocked_by()?)))
    }

    pub fn note(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn info(&mut self, text: impl Into<String>) {
        self.note(Note::Info(text.into()));
    }

    pub fn warn(&mut self, text: impl Into<String>) {
        self.note(Note::Warning(text.into()));
    }

    /// Adds a failure, unless it has been reported already.
    pub fn fail(&mut self, error: anyhow::Error) {
        let text = format!("{error:#}");
        if self
            .failures
            .iter()
            .all(|known| format!("{known:#}") != text)
        {
            self.failures.push(error);
        }
    }

    /// Adds the notes and failures of work that was done once, to a plan that may be made many times.
    pub fn repeat(&mut self, earlier: &Self) {
        for note in &earlier.notes {
            self.note(note.clone());
        }
        for failure in &earlier.failures {
            let text = format!("{failure:#}");
            self.fail(match hint_of(failure) {
                Some(hint) => advise(text, hint),
                None => anyhow::anyhow!(text),
            });
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.changes.extend(other.changes);
        for note in other.notes {
            self.note(note);
        }
        self.failures.extend(other.failures);
        self.secrets.extend(other.secrets);
    }
}

/// How much may be replaced without a question.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Overwrite {
    #[default]
    Nothing,
    /// What the command names, as with `add -y`. That does not extend to other projects, or to
    /// sending a stored secret somewhere new.
    Named,
    /// Everything, as with `--force`.
    Everything,
}

/// What the user has allowed a command to replace.
#[derive(Clone, Debug, Default)]
pub struct Consent {
    pub overwrite: Overwrite,
    /// What was confirmed at a prompt, by file and server name.
    pub confirmed: HashSet<(PathBuf, String)>,
}

impl Consent {
    pub fn is_forced(&self) -> bool {
        self.overwrite == Overwrite::Everything
    }

    /// Whether the user has said yes to this very replacement, or to all.
    pub fn confirms(&self, path: &Path, name: &str) -> bool {
        self.is_forced() || self.was_confirmed_at_prompt(path, name)
    }

    /// Whether the user has said yes to this at a prompt.
    pub fn was_confirmed_at_prompt(&self, path: &Path, name: &str) -> bool {
        self.confirmed.contains(&(path.to_owned(), name.to_owned()))
    }

    /// Like [`Self::confirms`], for something that the command names.
    pub fn allows_named(&self, path: &Path, name: &str) -> bool {
        self.overwrite == Overwrite::Named || self.confirms(path, name)
    }
}
