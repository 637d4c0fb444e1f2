//! Which keys run which commands.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use itertools::Itertools;
use strum::IntoEnumIterator;

use super::command::Command;

const NAMED: [(&str, KeyCode); 15] = [
    ("up", KeyCode::Up),
    ("down", KeyCode::Down),
    ("left", KeyCode::Left),
    ("right", KeyCode::Right),
    ("pageup", KeyCode::PageUp),
    ("pagedown", KeyCode::PageDown),
    ("home", KeyCode::Home),
    ("end", KeyCode::End),
    ("tab", KeyCode::Tab),
    ("backtab", KeyCode::BackTab),
    ("enter", KeyCode::Enter),
    ("esc", KeyCode::Esc),
    ("space", KeyCode::Char(' ')),
    ("backspace", KeyCode::Backspace),
    ("delete", KeyCode::Delete),
];
const PREFIXES: [(&str, KeyModifiers); 2] = [("ctrl-", KeyModifiers::CONTROL), ("alt-", KeyModifiers::ALT)];

/// A key as `keys.yml` and the help spell it: `j`, `G`, `ctrl-d`, `enter`, `f5`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key(KeyCode, KeyModifiers);

impl From<KeyEvent> for Key {
    fn from(event: KeyEvent) -> Self {
        // Shift is already in the character.
        Self(event.code, event.modifiers - KeyModifiers::SHIFT)
    }
}

impl From<Key> for KeyEvent {
    fn from(key: Key) -> Self {
        Self::new(key.0, key.1)
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(character) = text.parse() {
            return Ok(Self(KeyCode::Char(character), KeyModifiers::NONE));
        }
        let lower = text.to_lowercase();
        if let Some((prefix, modifier)) = PREFIXES.into_iter().find(|(prefix, _)| lower.starts_with(prefix)) {
            // A terminal cannot tell Ctrl-X from Ctrl-x, but does tell Alt-X from Alt-x.
            let rest = if modifier == KeyModifiers::CONTROL { &lower } else { text }.get(prefix.len()..);
            return rest.unwrap_or_default().parse().map(|Self(code, others)| Self(code, others | modifier));
        }
        let named = NAMED.iter().find(|(name, _)| *name == lower).map(|(_, code)| *code);
        let code = named.or_else(|| lower.strip_prefix('f')?.parse().ok().map(KeyCode::F));
        code.map(|code| Self(code, KeyModifiers::NONE))
            .ok_or_else(|| format!("{text:?} is not a key; write one like j, G, ctrl-d, enter or f5"))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (prefix, _) in PREFIXES.iter().filter(|(_, modifier)| self.1.contains(*modifier)) {
            out.write_str(prefix)?;
        }
        match NAMED.iter().find(|(_, code)| *code == self.0) {
            Some((name, _)) => out.write_str(name),
            None => write!(out, "{}", self.0),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Keymap {
    /// By command.
    keys: Vec<Vec<Key>>,
    rebound: Vec<Command>,
}

impl Default for Keymap {
    fn default() -> Self {
        let keys = Command::iter().map(|command| parse_keys(command.default_keys()).expect("default keys parse"));
        Self { keys: keys.collect(), rebound: Vec::new() }
    }
}

impl Keymap {
    /// The default keys, except for the commands that `bindings` names.
    pub fn rebound(bindings: BTreeMap<String, String>) -> Result<Self, String> {
        let mut keymap = Self::default();
        for (name, keys) in bindings {
            let is_named =
                |it: &Command| it.name().replace('-', "").eq_ignore_ascii_case(&name.replace(['-', '_'], ""));
            let command = Command::iter().find(is_named);
            let command =
                command.ok_or_else(|| format!("{name:?} is not a command; the console's help (?) lists them"))?;
            keymap.keys[command as usize] = parse_keys(&keys).map_err(|why| format!("{name}: {why}"))?;
            keymap.rebound.push(command);
        }
        // Commands of different screens may share a key. One that works everywhere may not, which also keeps
        // the key that confirms apart from every key that asks.
        for (global, other) in Command::iter().filter(|it| it.is_global()).cartesian_product(Command::iter()) {
            let shared = keymap.keys(global).iter().find(|key| global != other && keymap.keys(other).contains(key));
            if let Some(key) = shared {
                return Err(format!("{key} would run both {} and {}; rebind one", global.name(), other.name()));
            }
        }
        Ok(keymap)
    }

    pub fn keys(&self, command: Command) -> &[Key] {
        &self.keys[command as usize]
    }

    /// The shortest way to tell the operator how to run `command`.
    pub fn hint(&self, command: Command) -> String {
        self.keys(command).first().map_or_else(|| format!(":{}", command.name()), Key::to_string)
    }

    /// Where a screen has two commands on one key, the one that the operator put there wins.
    pub fn resolve(&self, key: Key, among: impl IntoIterator<Item = Command>) -> Option<Command> {
        let bound = among.into_iter().filter(|command| self.keys(*command).contains(&key));
        bound.min_by_key(|command| !self.rebound.contains(command))
    }
}

fn parse_keys(text: &str) -> Result<Vec<Key>, String> {
    text.split_whitespace().map(str::parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rebound(command: &str, keys: &str) -> Result<Keymap, String> {
        Keymap::rebound([(command.to_owned(), keys.to_owned())].into())
    }

    #[test]
    fn keys_print_as_they_parse() {
        for text in ["j", "G", "ctrl-d", "alt-enter", "alt-G", "space", "F5", ":"] {
            assert_eq!(text.parse::<Key>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn rebinding_replaces_the_default() {
        let keymap = rebound("quit", "Q Ctrl-X").unwrap();
        assert_eq!(keymap.resolve("ctrl-x".parse().unwrap(), Command::iter()), Some(Command::Quit));
        assert_eq!(keymap.resolve("q".parse().unwrap(), Command::iter()), None);
    }

    #[test]
    fn an_own_key_wins_over_a_default_on_the_same_screen() {
        let keymap = rebound("Reset_Cursor", "w").unwrap();
        let offered = [Command::Watch, Command::ResetCursor];
        assert_eq!(keymap.resolve("w".parse().unwrap(), offered), Some(Command::ResetCursor));
    }

    #[test]
    fn the_key_that_asks_cannot_also_confirm() {
        assert_eq!(rebound("delete", "y").unwrap_err(), "y would run both confirm and delete; rebind one");
    }
}
