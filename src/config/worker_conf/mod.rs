//! `functions_worker.yml`: Pulsar's keys, and `functionDefaults`.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_yaml::{Mapping, Value as Yaml};
use yaml_edit::YamlFile;

use super::{BYTE_ORDER_MARK, Error, parse_yaml, read_text, read_whole, replace};
use crate::defaults::{PartialSettings, Setting, Settings, Value};

const SECTION: &str = "functionDefaults";
/// Keys that promise protection. Starting without it would be a silent difference.
const SECURITY_SWITCHES: [&str; 3] = ["authenticationEnabled", "authorizationEnabled", "tlsEnabled"];

#[derive(Debug, Clone, PartialEq)]
pub struct WorkerConf {
    pub path: PathBuf,
    pub defaults: Settings,
    others: Mapping,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Section {
    function_defaults: Option<PartialSettings>,
}

impl WorkerConf {
    pub const TEMPLATE: &str = include_str!("../../../conf/functions_worker.yml");

    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = read_text(path).map_err(|error| Error::new(path, error))?;
        Self::parse(path, &text).map_err(|cause| Error::new(path, cause))
    }

    /// Whether the file says nothing at all, as it does for a moment while some editors save.
    pub fn is_blank(&self) -> bool {
        self.others.is_empty() && fs::metadata(&self.path).is_ok_and(|file| file.len() == 0)
    }

    /// The value of another top-level key.
    pub fn other<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let value = self.others.get(key).cloned().unwrap_or_default();
        serde_yaml::from_value(value).map_err(|error| Error::new(&self.path, format!("{key}: {error}")))
    }

    fn parse(path: &Path, text: &str) -> Result<Self, String> {
        let mut others: Mapping = parse_yaml::<Option<_>>(text)?.unwrap_or_default();
        others.remove(SECTION);
        for (key, value) in others.iter().filter_map(|(key, value)| Some((key.as_str()?, value))) {
            check_other(key, value).map_err(|problem| format!("`{key}`{} {problem}", at_line(text, key)))?;
        }
        let section: Option<Section> = serde_yaml::from_str(text).map_err(|error| error.to_string())?;
        let defaults = Settings::default().with(&section.unwrap_or_default().function_defaults.unwrap_or_default());
        let line = || at_line(text, Setting::ChunkingEnabled.key());
        defaults.validate().map_err(|invalid| format!("{SECTION}{}: {invalid}", line()))?;
        Ok(Self { path: path.to_owned(), defaults, others })
    }

    /// Changes the defaults in the file and nothing else in it. Fails unless it still holds `expected`.
    pub fn save_defaults(path: &Path, expected: &Settings, settings: &Settings) -> Result<(), Error> {
        let save = || -> Result<(), Box<dyn std::error::Error>> {
            let target = fs::canonicalize(path)?;
            let (whole, metadata) = (read_whole(&target)?, fs::metadata(&target)?);
            if metadata.permissions().readonly() {
                return Err("it is read-only".into());
            }
            let text = whole.trim_start_matches(BYTE_ORDER_MARK);
            let before = Self::parse(path, text)?;
            if before.defaults != *expected {
                return Err("it is being edited".into());
            }
            let mut edited = edit(&text.replace("\r\n", "\n"), &settings.changed_from(expected))?;
            if text.contains("\r\n") {
                edited = edited.replace('\n', "\r\n");
            }
            if Self::parse(path, &edited).ok() != Some(Self { defaults: *settings, ..before }) {
                return Err(
                    format!("its layout cannot be edited safely; write {SECTION} as plain `key: value` lines").into()
                );
            }
            let mark = &whole[..whole.len() - text.len()];
            Ok(replace(&target, &format!("{mark}{edited}"), Some(metadata))?)
        };
        save().map_err(|cause| Error::new(path, cause))
    }
}

/// Pulsar's many other keys pass, but not one that was meant for the defaults.
fn check_other(key: &str, value: &Yaml) -> Result<(), String> {
    if strsim::damerau_levenshtein(&key.to_lowercase(), &SECTION.to_lowercase()) <= 3 {
        return Err(format!("is not a key; did you mean `{SECTION}`?"));
    }
    if Setting::from_str(key).is_ok() {
        return Err(format!("must be indented under `{SECTION}:`"));
    }
    let is_on = value.as_bool().or_else(|| value.as_str().map(|text| text.eq_ignore_ascii_case("true"))) == Some(true);
    if is_on && SECURITY_SWITCHES.contains(&key) {
        return Err("is true, but this version of Parkes does not support it; set it to false".into());
    }
    Ok(())
}

fn at_line(text: &str, key: &str) -> String {
    let has_key =
        |line: &str| line.split_once(':').is_some_and(|(name, _)| name.trim().trim_matches(['"', '\'']) == key);
    text.lines().position(has_key).map_or_else(String::new, |index| format!(" at line {}", index + 1))
}

fn edit(text: &str, changes: &PartialSettings) -> Result<String, Box<dyn std::error::Error>> {
    let file = YamlFile::from_str(text)?;
    let Some(section) = file.document().and_then(|document| document.get_mapping(SECTION)) else {
        return Ok(with_new_section(text, changes));
    };
    for (setting, value) in changes.iter() {
        // The file may spell the key in another case.
        let mut keys = section.keys().filter_map(|key| Some(key.as_scalar()?.as_string()));
        let key = keys.find(|key| key.parse() == Ok(setting)).unwrap_or_else(|| setting.to_string());
        match value {
            Value::Flag(flag) => section.set(key.as_str(), flag),
            Value::Millis(millis) => section.set(key.as_str(), i64::from(millis)),
            name => section.set(key.as_str(), name.to_string().as_str()),
        }
    }
    Ok(file.to_string())
}

/// For a file whose section is missing, or is a heading with nothing under it.
fn with_new_section(text: &str, changes: &PartialSettings) -> String {
    let heading = format!("{SECTION}:");
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    let index = lines.iter().position(|line| line.starts_with(&heading)).unwrap_or_else(|| {
        lines.extend([String::new(), heading]);
        lines.len() - 1
    });
    lines.splice(index + 1..index + 1, changes.iter().map(|(setting, value)| format!("  {setting}: {value}")));
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests;
