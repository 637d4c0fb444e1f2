//! `broker.conf`, with Pulsar's keys.
//!
//! Each part of the node takes the keys of its own settings struct, and [`BrokerConf::finish`] accounts for the rest.

mod leftovers;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use java_properties::{LineContent, PropertiesIter};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Error, read_text};

/// What a new data folder gets: every key that has an effect, commented out at its default.
pub const TEMPLATE: &str = include_str!("../../../conf/broker.conf");

/// Where to listen. The command line overrides it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listen {
    pub bind_address: Option<IpAddr>,
    pub broker_service_port: Option<u16>,
    pub web_service_port: Option<u16>,
}

#[derive(Debug)]
pub struct BrokerConf {
    path: PathBuf,
    /// Those not taken yet, by [`fold`]ed key. The last line for a key wins, as in Pulsar.
    lines: BTreeMap<String, Line>,
    taken_keys: Vec<&'static str>,
}

#[derive(Debug)]
struct Line {
    number: usize,
    key: String,
    value: String,
}

impl BrokerConf {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(path, &read_text(path).map_err(|cause| Error::new(path, cause))?)
    }

    fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        // A byte order mark makes the parser read UTF-8, where it would assume Windows-1252.
        let marked = format!("\u{feff}{text}");
        let mut lines = BTreeMap::new();
        for line in PropertiesIter::new(marked.as_bytes()) {
            let line = line.map_err(|cause| Error::new(path, cause))?;
            let number = line.line_number();
            if let LineContent::KVPair(key, value) = line.consume_content() {
                lines.insert(
                    fold(&key),
                    Line { number, key, value: unquote(without_comment(&value).trim()).to_owned() },
                );
            }
        }
        Ok(Self { path: path.to_owned(), lines, taken_keys: Vec::new() })
    }

    /// Whether a key that is not taken yet has a line with no value.
    pub fn is_blank(&self, key: &str) -> bool {
        self.lines.get(&fold(key)).is_some_and(|line| line.value.is_empty())
    }

    /// Reads the keys that name `T`'s fields. A key that is absent or empty leaves the field at its default.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        T::deserialize(value::Struct(self)).map_err(|cause| Error::new(&self.path, cause))
    }

    /// Refuses a safeguard that Parkes cannot give. Otherwise returns what to tell the operator, a line each:
    /// likely misspellings, then the keys that have no effect.
    pub fn finish(self) -> Result<Vec<String>, Error> {
        let notes = leftovers::account_for(self.lines.into_values(), &self.taken_keys);
        let notes = notes.map_err(|cause| Error::new(&self.path, cause))?;
        Ok(notes.iter().map(|note| format!("{}: {note}", self.path.display())).collect())
    }
}

/// Letter case and word separators make no difference to a key or to a value from a fixed list.
fn fold(word: &str) -> String {
    word.chars().filter(|c| !matches!(c, '_' | '-' | '.')).flat_map(char::to_lowercase).collect()
}

/// People put comments after values, though Java would take them for part of the value.
fn without_comment(value: &str) -> &str {
    let starts_comment = |before: &&str| {
        before.chars().next_back().is_none_or(char::is_whitespace) && before.matches('"').count().is_multiple_of(2)
    };
    value.match_indices('#').map(|(at, _)| &value[..at]).find(starts_comment).unwrap_or(value)
}

fn unquote(value: &str) -> &str {
    ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value)
}
