//! Which pin a server has, and whether the user has accepted it.
//!
//! Each layer keeps its pins in an `mcpsmgr.lock` of its own, but for the machine-wide list, which shares
//! the store's.

use anyhow::{Context, Result};
use once_cell::unsync::OnceCell;

use super::lock::empty_section;
use super::{Layer, Layers, ListKind, View};
use crate::model::Definition;
use crate::packages::{Pin, Pins, Sections, WholePin};
use crate::txn::{Access, Transaction};

/// Stands for the digest of a pin that has no trees, or of none.
const UNLOCKED: &str = "unlocked";

/// A server's pin, and the layer whose lock has it.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerPin {
    pub pin: Pin,
    pub layer: Layer,
}

impl Layer {
    /// The layers that have a lock of their own.
    pub const WITH_PINS: [Self; 3] = [Self::Personal, Self::TEAM, Self::Store];

    /// The one of [`Self::WITH_PINS`] whose lock has this layer's pins.
    pub fn pin_holder(self) -> Self {
        match self {
            Self::List(ListKind::Machine) => Self::Store,
            other => other,
        }
    }

    /// The command that installs what the layer's lock has for a server.
    pub fn install_command(self, server: &str) -> String {
        match self.pin_holder() {
            Self::List(_) => "mcpsmgr sync".to_owned(),
            _ => self.lock_command(server),
        }
    }

    /// The command that locks the layer's version of a server.
    pub fn lock_command(self, server: &str) -> String {
        match self.pin_holder() {
            Self::Store => format!("mcpsmgr lock {server} --global"),
            _ => format!("mcpsmgr lock {server}"),
        }
    }
}

impl Layers {
    /// Returns `None` for a project's layers outside a project.
    pub fn pins(&self, layer: Layer) -> Result<Option<&Pins>> {
        let (cell, dir): (&OnceCell<Pins>, _) = match (layer.pin_holder(), self.personal()) {
            (Layer::Store, _) => (&self.store_pins, self.store.root()),
            (_, None) => return Ok(None),
            (Layer::Personal, Some(personal)) => (&personal.pins, &*personal.dir),
            (Layer::List(kind), _) => match self.team_pins() {
                Some(cell) => (cell, self.list_dir(kind)?),
                None => return Ok(None),
            },
        };
        cell.get_or_try_init(|| Pins::read(dir)).map(Some)
    }

    fn pins_mut(&mut self, layer: Layer) -> Result<&mut Pins> {
        self.pins(layer)?;
        let cell = match layer.pin_holder() {
            Layer::Store => Some(&mut self.store_pins),
            Layer::Personal => Some(&mut self.personal_mut()?.pins),
            Layer::List(_) => self.team_pins_mut(),
        };
        cell.and_then(OnceCell::get_mut)
            .context("there is no project here")
    }

    /// The pins that this command has changed, by layer.
    pub fn changed_pins(&self) -> Vec<(Layer, &Pins)> {
        let cells = [
            self.personal().map(|personal| &personal.pins),
            self.team_pins(),
            Some(&self.store_pins),
        ];
        let layers = Layer::WITH_PINS.into_iter().zip(cells);
        layers
            .filter_map(|(layer, cell)| Some((layer, cell?.get()?)))
            .filter(|(_, pins)| !pins.changes().is_empty())
            .collect()
    }

    pub fn has_changed_pin(&self, name: &str) -> bool {
        let changed = self.changed_pins();
        changed
            .iter()
            .any(|(_, pins)| pins.changes().contains_key(name))
    }

    /// The pin that the layer itself has under the name.
    pub fn own_pin(&self, name: &str, layer: Layer) -> Result<Option<&Pin>> {
        Ok(self.pins(layer)?.and_then(|pins| pins.get(name)))
    }

    /// Like [`Self::own_pin`], with its tools and its trees.
    pub fn whole_pin(&self, name: &str, layer: Layer) -> Result<Option<WholePin>> {
        self.pins(layer)?.map_or(Ok(None), |pins| pins.whole(name))
    }

    /// The user's own version of a locked server follows that one's pin while it runs the same packages.
    /// After that it has its copy of the last such pin, so that no pull can unlock it.
    pub(super) fn pin_for(
        &self,
        definition: &Definition,
        layer: Layer,
        view: View,
    ) -> Result<Option<ServerPin>> {
        let own = self.own_pin(&definition.name, layer)?;
        if layer == Layer::Personal
            && own.is_none_or(|own| own.is_copy)
            && let Some(hidden) = self.hidden_pin(definition, view)?
        {
            return Ok(Some(hidden));
        }
        Ok(own.cloned().map(|pin| ServerPin { pin, layer }))
    }

    /// The pin of the server that a local version stands in for, if it has that version's packages.
    fn hidden_pin(&self, definition: &Definition, view: View) -> Result<Option<ServerPin>> {
        let name = &definition.name;
        let is_listed = view.list == Some(ListKind::Team)
            && matches!(self.list(ListKind::Team), Ok(Some(list)) if list.servers.contains_key(&**name));
        let layer = if is_listed { Layer::TEAM } else { Layer::Store };
        let hidden = self
            .own_pin(name, layer)?
            .filter(|pin| pin.pins_code_of(definition));
        Ok(hidden.cloned().map(|pin| ServerPin { pin, layer }))
    }

    /// Gives each local version that follows an accepted pin a copy of that.
    pub(super) fn copy_followed_pins(&mut self) -> Result<()> {
        let names = self.personal().map(|personal| personal.library.names());
        for name in names.transpose()?.unwrap_or_default() {
            if let Ok(Some(server)) = self.find(&name, View::PROJECT)
                && let Some(followed) = server.pin.filter(|pinned| pinned.layer != Layer::Personal)
                && server.is_accepted
                && self
                    .own_pin(&name, Layer::Personal)?
                    .is_none_or(|copy| copy.trees != followed.pin.trees)
                && let Some(mut whole) = self.whole_pin(&name, followed.layer)?
            {
                whole.pin.is_copy = true;
                self.set_pin(&name, Layer::Personal, Some(whole))?;
            }
        }
        Ok(())
    }

    /// Sets a server's pin, or with `None` takes it out. The user asked for that, so it is accepted.
    pub fn set_pin(&mut self, name: &str, layer: Layer, pin: Option<WholePin>) -> Result<()> {
        self.pins_mut(layer)?.set(name, pin);
        if layer == Layer::TEAM {
            self.accept_pin(name)?;
        }
        Ok(())
    }

    /// Gives a server's pin to its new name too. The old name loses it along with its definition.
    pub fn copy_pin(&mut self, from: &str, to: &str, layer: Layer) -> Result<()> {
        match self.whole_pin(from, layer)? {
            Some(pin) => self.set_pin(to, layer, Some(pin)),
            None => Ok(()),
        }
    }

    /// A hash of the code that the team's lock lets the server run.
    pub fn team_pin_digest(&self, name: &str) -> Result<String> {
        let pin = self.own_pin(name, Layer::TEAM)?;
        Ok(pin
            .and_then(Pin::code_digest)
            .unwrap_or(UNLOCKED.to_owned()))
    }

    /// Whether the user has seen what the team's lock has for the server. That a locked server is no
    /// longer locked has to be seen too.
    pub fn is_pin_accepted(&self, name: &str) -> Result<bool> {
        let digest = self.team_pin_digest(name)?;
        let accepted = self
            .personal()
            .and_then(|personal| personal.state.accepted_pins.get(name));
        Ok(match accepted {
            Some(accepted) => accepted.digests.contains(&digest),
            None => digest == UNLOCKED,
        })
    }

    /// Notes that the user has seen what the team's lock has for the server now.
    pub fn accept_pin(&mut self, name: &str) -> Result<()> {
        let digest = self.team_pin_digest(name)?;
        let pin = self
            .own_pin(name, Layer::TEAM)?
            .cloned()
            .unwrap_or_default();
        let state = &mut self.personal_mut()?.state;
        if digest == UNLOCKED {
            // Whatever locks the server next has to be seen, which ends the acceptance of having no pin.
            state.accepted_pins.remove(name);
            return Ok(());
        }
        let accepted = state.accepted_pins.entry(name.to_owned()).or_default();
        accepted.digests.insert(digest);
        accepted.last_trees = pin.trees.into_iter().map(|tree| tree.id).collect();
        Ok(())
    }

    /// Whether this command has changed which servers the layer, or the one that shares its lock, defines.
    fn has_changed_names(&self, layer: Layer) -> Result<bool> {
        for list in self.open_lists() {
            let is_layers = Layer::List(list.kind).pin_holder() == layer;
            if is_layers && (list.is_changed() || list.is_lock_changed()?) {
                return Ok(true);
            }
        }
        let library = match layer {
            Layer::Store => Some(&self.library),
            Layer::Personal => self.personal().map(|personal| &personal.library),
            Layer::List(_) => None,
        };
        Ok(library.is_some_and(|library| library.changes().values().any(Option::is_none)))
    }

    fn defines(&self, layer: Layer, name: &str) -> Result<bool> {
        let is_in = |kind| -> Result<bool> {
            let list = self.list(kind)?;
            Ok(list.is_some_and(|list| list.servers.contains_key(name)))
        };
        Ok(match layer {
            Layer::Store => self.library.contains(name) || is_in(ListKind::Machine)?,
            Layer::List(kind) => is_in(kind)?,
            Layer::Personal => self
                .personal()
                .is_some_and(|personal| personal.library.contains(name)),
        })
    }

    /// Writes the layer's pins, without those of the servers that it has lost.
    pub(super) fn save_pins(&mut self, layer: Layer, txn: &mut Transaction) -> Result<()> {
        if self.has_changed_names(layer)? {
            for name in self.pins(layer)?.map(Pins::names).unwrap_or_default() {
                if !self.defines(layer, &name)? {
                    self.pins_mut(layer)?.set(&name, None);
                }
            }
        }
        let changed = self.changed_pins();
        let Some((_, pins)) = changed.iter().find(|(holder, _)| *holder == layer) else {
            return Ok(());
        };
        let current = txn.read(pins.path())?.unwrap_or_default();
        let empty = empty_section()?;
        let entries = match Sections::of(&current).entries.trim() {
            "" => empty.trim(),
            entries => entries,
        };
        let text = pins.splice(entries)?;
        match layer {
            Layer::List(kind) => self.require_list(kind)?.write(txn, pins.path(), text),
            _ if text == empty => txn.delete(pins.path(), 0),
            Layer::Personal => txn.write(pins.path(), text, Access::Private),
            Layer::Store => txn.write(pins.path(), text, Access::Shared),
        }
    }
}
