//! The operator's own set-up: theme, keys, and what the terminal can show.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use serde_yaml::Value;

use super::keymap::Keymap;
use super::theme::Theme;

pub(super) const ENDINGS: [&str; 2] = ["yml", "yaml"];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PreferenceError(pub(super) String);

impl PreferenceError {
    pub(super) fn in_file(file: &Path, why: impl Display) -> Self {
        Self(format!("{}: {why}", file.display()))
    }
}

#[derive(Debug, Clone)]
pub struct Preferences {
    pub(super) theme: Theme,
    pub(super) keymap: Keymap,
    pub(super) themes_folder: Option<PathBuf>,
    /// Draw with ASCII characters only.
    pub ascii: bool,
    pub zone: TimeZone,
}

impl Default for Preferences {
    fn default() -> Self {
        Self {
            theme: Theme::default(),
            keymap: Keymap::default(),
            themes_folder: None,
            ascii: false,
            zone: TimeZone::UTC,
        }
    }
}

impl Preferences {
    /// Reads `keys.yml` and `themes/` in the user's config folder, and the conventions of the environment.
    pub fn load(theme: Option<&str>) -> Result<Self, PreferenceError> {
        let folder = directories::ProjectDirs::from("", "", "parkes").map(|dirs| dirs.config_dir().to_owned());
        let themes_folder = folder.as_ref().map(|folder| folder.join("themes"));
        let theme = theme.unwrap_or(if variable("NO_COLOR").is_some() { "mono" } else { "dark" });
        let mut keys_files = folder.iter().flat_map(|folder| ENDINGS.map(|end| folder.join(format!("keys.{end}"))));
        let keymap = match keys_files.find(|file| file.exists()) {
            Some(file) => Keymap::rebound(read_pairs(&file)?).map_err(|why| PreferenceError::in_file(&file, why))?,
            None => Keymap::default(),
        };
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
        Ok(Self {
            theme: Theme::load(theme, themes_folder.as_deref())?,
            keymap,
            themes_folder,
            ascii: locale.is_some_and(|locale| !locale.to_lowercase().contains("utf")),
            zone: TimeZone::system(),
        })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads a YAML file of `name: words` lines. The words may be a list too.
pub(super) fn read_pairs(file: &Path) -> Result<BTreeMap<String, String>, PreferenceError> {
    let text = std::fs::read_to_string(file).map_err(|error| PreferenceError::in_file(file, error))?;
    let pairs: BTreeMap<String, Value> =
        serde_yaml::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            PreferenceError::in_file(
                file,
                format!("{error}; write `name: value` lines, with quotes around punctuation"),
            )
        })?;
    let no_value = |name| PreferenceError::in_file(file, format!("{name} needs a value; quote one that starts with #"));
    pairs.into_iter().map(|(name, value)| Ok((name.clone(), words(value).ok_or_else(|| no_value(name))?))).collect()
}

fn words(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(number) => Some(number.to_string()),
        Value::Sequence(items) => items.into_iter().map(words).collect::<Option<Vec<_>>>().map(|all| all.join(" ")),
        _ => None,
    }
}
